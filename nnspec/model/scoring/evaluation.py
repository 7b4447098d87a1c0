"""Scoring a model or a baseline on labelled rows, as they are or as forecasts of several steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import repeat
from typing import Any

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.dataset import Dataset, TimeSeriesTable
from nnspec.dataset.last_periods import find_origins
from nnspec.diagnostics import error
from nnspec.encoding.examples import find_example_indexes
from nnspec.engines import Task
from nnspec.engines.runner import Inputs
from nnspec.model.answers import Predictor
from nnspec.model.baselines import NAIVE, Naive, example_weights, read_inputs_for_scoring
from nnspec.model.fitting.target_loss import loss_of_answers
from nnspec.model.parts import ModelParts
from nnspec.model.scoring import forecasts
from nnspec.model.scoring.scorer import Scorer, Totals, Truth
from nnspec.network.scores import OF_AN_INTERVAL, PartScores
from nnspec.table import Column, Table

MOST_GROUPS = 1000
NO_VALUE = "?"  # the name of the group whose cells are missing


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A model with labelled rows, on which it and its baselines are scored alike.

    Series get `mase` too, whose scales come from the rows before those `held_out`. With `last`,
    those rows are so many periods at the end of each series, and are forecast from one origin.
    """

    model: ModelParts
    dataset: Dataset
    weight_column: str | None = None
    held_out: Indexes | None = None
    last: int | None = None

    @cached_property
    def naive(self) -> Naive:
        """The "same as the last row" and "same as last season" answers for every row."""
        return forecasts.naive_answers(self.model, self.dataset.series)

    @cached_property
    def series(self) -> TimeSeriesTable:
        """The rows in time, with the origins from which any `last` periods are forecast."""
        series = self.dataset.series
        assert series
        if not self.last or self.held_out is None:
            return series
        return replace(series, origins=find_origins(series.take(self.held_out), self.last))

    @property
    def baselines(self) -> dict[str, Predictor]:
        """The model's baselines that can answer these rows, by name."""
        return self.model.baselines.usable_predictors(self.naive) if self.model.baselines else {}

    @property
    def steps(self) -> int | None:
        """The number of steps ahead over which forecasts are scored, or None if they are not.

        It is `last`, or else the `forecast` setting. Without those, a series with gaps has 1.
        """
        if not self.dataset.series or self.model.encoding.windows:
            return None
        stated = self.last or self.model.source.forecast
        return stated or (1 if self.dataset.series.has_gaps else None)

    def score_all(self, by: str | None = None) -> PartScores:
        """Returns the model's scores on every row, with `baselines`, and `groups` by a column."""
        table = self.dataset.table
        named = {} if by is None else _group_rows_by_value(table[by])
        groups, steps = [np.arange(len(table)), *named.values()], self.steps
        whole, *others = parts = self.score(self.model.predictor, groups, steps)
        rivals = {name: self.score(x, groups, steps) for name, x in self.baselines.items()}
        for place, scores in enumerate(parts):
            scores["baselines"] = {name: rival[place] for name, rival in rivals.items()}
        if by is None:
            return whole
        return whole | {"by": by, "groups": dict(zip(named, others, strict=True))}

    def score(
        self,
        predictor: Predictor,
        groups: Sequence[Indexes],
        steps: int | None = None,
        task: Task | None = None,
    ) -> list[PartScores]:
        """Returns a predictor's scores on each group of rows. The groups may overlap.

        With `steps`, they are the scores of all the forecasts from 1 to so many steps ahead, and
        each step's own are under `steps`. A step leaves out rows with too little past for it.
        With a `task` whose loss the baselines were fitted to, they include that `loss`.
        """
        truth, scorer = self._read_truth(groups), self._make_scorer(predictor, task)
        if not steps:
            turn = scorer.forward(predictor.committee, len(truth.examples)), truth.examples
            inputs: Inputs = {**self._scoring_inputs, **self.naive}
            return scorer.summarise(truth, scorer.compute_totals(truth, inputs, [turn]))
        rows, places = np.unique(truth.examples, return_inverse=True)
        series = self.series.take(rows)
        levels = forecasts.UndifferencedRmse(self.model, series)
        actual, sums, by_step = {"actual": self._scoring_inputs["actual"][:, rows]}, Totals(), []
        has_intervals = any(target.interval for target in scorer.targets)
        whole, in_groups, overall = truth, [places[span] for span in truth.spans], Totals()
        for step, (inputs, table) in enumerate(
            self._inputs_by_forecast_step(predictor, series, steps), 1
        ):
            if self.last and step == 1:  # each row is forecast once, so one pass has them all
                turn = scorer.forward(predictor.committee, len(places)), places
                overall = scorer.compute_totals(whole, {**inputs, **actual}, [turn])
            is_reached = forecasts.mark_rows_at_step(self.model, series, step)
            by_group = [group[is_reached[group]] for group in in_groups]
            truth = whole if is_reached.all() else self._read_truth([rows[x] for x in by_group])
            if has_intervals:  # which differ at each step
                scorer = self._make_scorer(predictor, task, step)
            if table and predictor is self.model.predictor:
                levels.add_step(table, by_group)
            job = len(places) * (1 if has_intervals else steps)
            turn = scorer.forward(predictor.committee, job), np.concatenate(by_group)
            # These stand if no row is forecast at this step.
            totals = {key: 0 * total for key, total in (overall or sums).items()}
            totals |= scorer.compute_totals(truth, {**inputs, **actual}, [turn])
            sums = {key: sums.get(key, 0) + total for key, total in totals.items()}
            by_step.append(scorer.summarise(truth, totals))
        sums |= {key: total for key, total in overall.items() if key[0] not in OF_AN_INTERVAL}
        parts = scorer.summarise(whole, sums)
        for group, scores in enumerate(parts if self.model.source.forecast else ()):
            scores["steps"] = [{"step": n, **step[group]} for n, step in enumerate(by_step, 1)]
            if group in levels.by_group:
                scores["levels"] = levels.by_group[group]
        return parts

    def _inputs_by_forecast_step(
        self, predictor: Predictor, series: TimeSeriesTable, steps: int
    ) -> Iterator[tuple[Inputs, Table | None]]:
        """Yields the predictor's inputs for each forecast step, with their table if any."""
        if predictor.graph is None:
            is_naive = any(self.baselines.get(name) is predictor for name in NAIVE)
            naive = forecasts.naive_forecasts(self.model, series) if is_naive else repeat({})
            yield from zip(naive, repeat(None, steps), strict=False)
            return
        read = lru_cache(1)(predictor.encoding.raw.read)  # one origin has one table for all steps
        for table in forecasts.forecast_inputs(self.model, predictor, series, steps):
            yield read(table, None), table

    def _make_scorer(self, predictor: Predictor, task: Task | None, step: int = 1) -> Scorer:
        """Builds the predictor's scorer, with any intervals as wide as they are at this step."""
        targets, decoded, graph = predictor.encoding.targets, predictor.decoded, predictor.graph
        if step > 1 and graph:
            graph = replace(graph, targets=[x.widen_interval(step) for x in targets])
            decoded = graph.decoded
        # A baseline's classes are coded otherwise, so the errors of its units would not compare.
        units = graph.units if graph and predictor is self.model.predictor else ()
        loss, averaged = (loss_of_answers(task, decoded), task.averaged) if task else (None, True)
        return Scorer(targets, decoded, predictor.committee.members.dtype, units, loss, averaged)

    def _read_truth(self, groups: Sequence[Indexes]) -> Truth:
        encoding, table, series = self.model.encoding, self.dataset.table, self.dataset.series
        weights = example_weights(encoding, table, np.arange(len(table)), self.weight_column)
        examples = [find_example_indexes(rows, encoding.starts(table)) for rows in groups]
        truth = Truth(encoding.targets, self._scoring_inputs["actual"], examples, weights)
        if series and forecasts.reports_mase(self.model):
            owners = series.timeline.series[series.rows[truth.examples]]
            for number, target in enumerate(encoding.targets):
                if target.kind == "number":
                    truth.set_mase_scales(number, owners, self._mase_scales[number])
        return truth

    @cached_property
    def _scoring_inputs(self) -> dict[str, Any]:
        return read_inputs_for_scoring(self.model.encoding, self.dataset.table)

    @cached_property
    def _mase_scales(self) -> Floats:
        series = self.dataset.series
        assert series
        later = series.rows[:0] if self.held_out is None else series.rows[self.held_out]
        return forecasts.mase_scales(self.model, series, later)


def _group_rows_by_value(column: Column) -> dict[str, Indexes]:
    """Returns the rows that have each value, in the values' order. Those with none come last."""
    names = list(column.labels().present)
    if len(names) > MOST_GROUPS:
        has = f"`{column.name}` has {len(names):,} values"
        message = f"{has}, and the limit is {MOST_GROUPS:,} groups"
        raise error("too-many-groups", message, help="group by a column with fewer values")
    indexes, nameless = column.lookup(tuple(names)), NO_VALUE
    while nameless in names:
        nameless += NO_VALUE
    indexes = np.where(indexes < 0, len(names), indexes)
    ends = np.cumsum(np.bincount(indexes, minlength=len(names) + 1))
    parts = np.split(np.argsort(indexes, kind="stable"), ends[:-1])
    return {name: rows for name, rows in zip([*names, nameless], parts, strict=True) if len(rows)}
