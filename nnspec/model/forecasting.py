"""Scoring rows as forecasts of several steps, beside naive answers that see no later rows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.committee import Committee
from nnspec.dataset import Series
from nnspec.dataset.timeline import MONTH
from nnspec.encoding import Encoding, Output
from nnspec.engines import Halt
from nnspec.model.answers import AnswerGraph, Predictor
from nnspec.model.baselines import Naive, labelled_inputs, weights_of
from nnspec.model.parts import ModelParts
from nnspec.model.rows import Answering, forecaster
from nnspec.model.scores import Scorer, Scores
from nnspec.plan import Time
from nnspec.table import Table

Outputs = dict[str, Array]  # of a scorer's graph, for every row


def naive_answers(model: ModelParts, series: Series | None, step: int = 1) -> Naive:
    """The last known targets and those of the last season, from this many periods back."""
    if series is None or model.encoding.windows:
        return {}
    timeline, season = series.timeline, _season(model.source.data.time)
    own, periods = timeline.series[series.rows], timeline.periods[series.rows]
    found: dict[str, list[Floats]] = {"last_row": []}
    for target in model.encoding.targets:
        values = np.append(_known_values(series.table, target), np.nan)
        latest = values[timeline.among(~np.isnan(values)).latest(own, periods - step)]
        found["last_row"].append(latest)
        if 1 < season <= periods.max():
            alike = values[timeline.rows_at(own, periods - season * math.ceil(step / season))]
            found.setdefault("last_season", []).append(np.where(np.isnan(alike), latest, alike))
    return {name: np.array(each) for name, each in found.items()}


def _season(time: Time | None) -> int:
    """The periods of a week or, for longer ones, of a year. It is 0 if they make up neither."""
    if not (time and time.is_date and time.step):
        return 0
    if time.step == 7:
        return 52
    count = (len(time.weekdays) or 7) / time.step if time.step <= 1 else 12 * MONTH / time.step
    return round(count) if abs(count - round(count)) < 1e-6 else 0


def _known_values(table: Table, target: Output) -> Floats:
    """Each row's number or the index of its class, and NaN where it has none."""
    if target.kind == "number":
        return np.asarray(table[target.name].loose_numbers(), np.float64)
    if target.columns[1:]:
        code = np.array([table[name].loose_numbers() for name in target.columns])
        return np.where(np.isnan(code).any(axis=0), np.nan, code.argmax(axis=0))
    indexes = table[target.name].lookup(target.classes)
    return np.where(indexes < 0, np.nan, indexes)


def forecast_scores(
    model: ModelParts,
    series: Series,
    parts: Mapping[str, Indexes],
    weight_column: str | None,
    halt: Halt,
) -> dict[str, Scores]:
    """Each part's scores over all the steps, with each step's under `steps`, and `baselines`."""
    encoding, baselines = model.encoding, model.baselines
    rows = np.unique(np.concatenate(list(parts.values())))
    series = replace(series, rows=series.rows[rows])
    real = series.table.take(series.rows)
    weights = weights_of(encoding, real, np.arange(len(rows)), weight_column)
    score = partial(_pooled, {"actual": encoding.actual_values(real).T}, weights)

    scorers: dict[tuple[Output, ...], Scorer] = {}
    outputs = []
    for step, table in _ahead(model, _answering(model), series, halt):
        targets = tuple(each.ahead(step) for each in encoding.targets)
        if targets not in scorers:
            graph = AnswerGraph(model.network, model.committee, targets, encoding.units)
            scorers[targets] = Scorer(
                targets, graph.decoded, model.committee.members.dtype, graph.units
            )
        outputs.append(
            _outputs(scorers[targets], model.committee, labelled_inputs(encoding, table))
        )
    rivals: dict[str, list[Outputs]] = {}
    for step, table in _ahead(model, baselines.linear_answers, series, halt) if baselines else ():
        assert baselines is not None
        inputs = baselines.inputs(table, naive := naive_answers(model, series, step))
        for name, scorer in baselines.scorers(naive).items():
            rivals.setdefault(name, []).append(_outputs(scorer, baselines.committee, inputs))
    judges = baselines.scorers(rivals) if baselines else {}
    found = {}
    for part, own in parts.items():
        places = np.searchsorted(rows, own)
        others = {name: score(judges[name], each, places) for name, each in rivals.items()}
        found[part] = score(next(iter(scorers.values())), outputs, places) | {"baselines": others}
    return found


def with_growth(model: ModelParts, series: Series, halt: Halt) -> Encoding:
    """The encoding, whose intervals widen from step to step as the errors on these rows do."""
    encoding, answer = model.encoding, _answering(model)
    if not any(target.interval for target in encoding.targets):
        return encoding
    actual = encoding.actual_values(series.table.take(series.rows)).T
    reaches: dict[int, list[float]] = {}
    for _, table in _ahead(model, answer, series, halt):
        for number, (target, found) in enumerate(zip(encoding.targets, answer(table), strict=True)):
            if target.interval:
                errors, (low, high) = actual[number] - found.value, found.bounds
                room = np.where(errors < 0, found.value - low, high - found.value)
                shares = np.abs(errors) / np.maximum(room, 1e-100)
                reach = np.quantile(np.nan_to_num(shares), target.interval.share, method="higher")
                reaches.setdefault(number, []).append(float(reach))

    def grown(number: int, target: Output) -> Output:
        if not target.interval:
            return target
        first, *_ = own = np.maximum.accumulate(reaches[number])
        growth = tuple(np.clip(own[1:] / (first or 1), 1, 1e100).tolist())
        return replace(target, interval=replace(target.interval, growth=growth))

    return replace(encoding, targets=tuple(map(grown, range(len(actual)), encoding.targets)))


def _answering(model: ModelParts) -> Answering:
    predictor = Predictor(model.encoding, model.network, model.committee)
    return lambda table: predictor(table)[0]


def _ahead(
    model: ModelParts, answer: Answering, series: Series, halt: Halt
) -> Iterator[tuple[int, Table]]:
    """For each step, the series' rows with the inputs of a forecast from so far back."""
    timeline, steps = series.timeline, np.arange(1, (model.source.forecast or 1) + 1)
    own, periods = timeline.series[series.rows], timeline.periods[series.rows]
    # Of a run of rows, each but the first adds just one more period to start from.
    order = np.lexsort((periods, own))
    own, periods = own[order], periods[order]
    is_first = np.diff(own, prepend=-1) != 0
    counts = np.where(is_first, steps[-1], np.minimum(np.diff(periods, prepend=0), steps[-1]))
    origins = np.repeat(periods - np.cumsum(counts), counts) + np.arange(counts.sum())
    source = forecaster(model.encoding, model.source.data, answer, series.table, timeline)
    for step, rows, table in source.steps(np.repeat(own, counts), origins, steps.tolist()):
        halt.check()
        places = np.empty(len(series.table), np.intp)
        places[rows] = np.arange(len(rows))
        yield step, table.take(places[series.rows])


def _outputs(scorer: Scorer, committee: Committee, inputs: Mapping[str, Any]) -> Outputs:
    count = inputs["actual"].shape[1]
    return dict(scorer.forward(committee, count)(inputs, np.arange(count)))


def _pooled(
    inputs: Mapping[str, Any],
    weights: Floats | None,
    scorer: Scorer,
    steps: Sequence[Outputs],
    rows: Indexes,
) -> Scores:
    def replay(outputs: Outputs, _: Any, block: Indexes | None) -> Outputs:
        return {name: values[..., block] for name, values in outputs.items()}

    turns = [(partial(replay, each), rows) for each in steps]
    each = [{"step": at, **scorer(inputs, [turn], weights)} for at, turn in enumerate(turns, 1)]
    return scorer(inputs, turns, weights) | {"rows": len(rows), "steps": each}
