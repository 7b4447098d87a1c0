"""Scoring rows as forecasts of several steps, beside naive answers that see no later rows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.committee import Committee
from nnspec.dataset import Series
from nnspec.dataset.derived import with_derived
from nnspec.dataset.levels import levels_of, with_helpers
from nnspec.dataset.open_times import Cycle
from nnspec.dataset.timeline import MOST_PERIODS, Timeline
from nnspec.encoding import Encoding, Output
from nnspec.engines.runner import Forward
from nnspec.model.answers import Predictor
from nnspec.model.baselines import Naive, example_weights, labelled_inputs
from nnspec.model.parts import ModelParts
from nnspec.model.predicting.rows import Answering, forecaster, shown_levels, with_levels
from nnspec.model.scoring.scorer import Scorer
from nnspec.plan import Time
from nnspec.scores import PartScores
from nnspec.table import Table

Outputs = dict[str, Array]  # of a scorer's graph, for every row


def naive_answers(model: ModelParts, series: Series | None, step: int = 1) -> Naive:
    """Gives the last known targets and those of the last season, from this many periods back."""
    if series is None or model.encoding.windows:
        return {}
    timeline, history = series.timeline, model.source.lineage.history
    own, periods = timeline.series[series.rows], timeline.periods[series.rows]
    seen = np.maximum(periods - step, history - 1)  # as the model does, they see the first rows
    alike = _last_season(series, model.source.data.time, seen)
    found: dict[str, list[Floats]] = {"last_row": []}
    for target in model.encoding.targets:
        values = np.append(_known_values(series.table, target), np.nan)
        latest = values[timeline.among(~np.isnan(values)).latest(own, seen)]
        found["last_row"].append(latest)
        if alike is not None:
            seasonal = np.where(np.isnan(values[alike]), latest, values[alike])
            found.setdefault("last_season", []).append(seasonal)
    return {name: np.array(each) for name, each in found.items()}


def _last_season(series: Series, time: Time | None, seen: Indexes) -> Indexes | None:
    """Finds the last row at the same point of the season that is not after `seen`, or gives -1."""
    timeline, (clock, season) = series.timeline, _by_clock(series, time)
    if not 1 < season <= clock.periods.max():
        return None
    own, ticks = timeline.series[series.rows], clock.periods[series.rows]
    apart = ticks - clock.periods[timeline.latest(own, seen)]
    return clock.rows_at(own, ticks - season * np.maximum(-(-apart // season), 1))


def _by_clock(series: Series, time: Time | None) -> tuple[Timeline, int]:
    """Counts periods with the closed ones, and gives those of a season, or 0 if there is none.

    The season is a week or, for periods of a week or more, a year.
    """
    timeline = series.timeline
    if not (time and time.is_date and time.step):
        return timeline, 0
    cycle = Cycle(time.step)
    season = 52 if time.step == 7 else cycle.slots if cycle.is_year or time.step <= 1 else 0
    times = series.table[time.column].numbers()
    starts = times[timeline.rows_at(timeline.series, np.zeros_like(timeline.periods))]
    ticks = np.rint(np.nan_to_num((times - starts) / time.step, nan=-1)).astype(np.int64)
    return replace(timeline, periods=ticks), season


def _series_scales(model: ModelParts, series: Series, held_out: Indexes) -> Floats:
    """Gives each series' mean change over a season, or else over a period, as targets × series.

    It reads the rows before those that are held out, or all where a series has too few before.
    """
    timeline, (clock, season) = series.timeline, _by_clock(series, model.source.data.time)
    own, count = timeline.series, timeline.series.max() + 1
    ends = np.full(count, MOST_PERIODS)
    np.minimum.at(ends, own[held_out], timeline.periods[held_out])
    earlier = [timeline.latest(own, timeline.periods - 1)]
    earlier = [clock.rows_at(own, clock.periods - season), *earlier] if season > 1 else earlier
    scales = np.full((len(model.encoding.targets), count), np.nan)
    for scale, target in zip(scales, model.encoding.targets, strict=True):
        values = np.append(_known_values(series.table, target), np.nan)
        is_open = np.ones(count, bool)
        for is_read in (timeline.periods < ends[own], True):
            for rows in earlier:
                changes = np.abs(values[:-1] - values[rows])
                known = timeline.in_order[(is_read & ~np.isnan(changes))[timeline.in_order]]
                totals, counts = (np.bincount(own[known], x, count) for x in (changes[known], None))
                is_found = is_open & np.isnan(scale) & (totals > 0)
                scale[is_found] = totals[is_found] / counts[is_found]
            is_open = counts == 0  # a constant series has no scale, whatever comes later
    return scales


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
    steps: int,
    held_out: Indexes | None = None,
) -> dict[str, PartScores]:
    """Gives each part's scores over all the steps, with each step's under `steps`, and `baselines`.

    Several series get `mase` too, whose scales come from the rows before those `held_out`.
    """
    encoding, baselines = model.encoding, model.baselines
    rows, scaling = np.unique(np.concatenate(list(parts.values()))), None
    if has_scaled_errors(model):
        later = series.rows[:0] if held_out is None else series.rows[held_out]
        scaling = series.timeline.series[series.rows[rows]], _series_scales(model, series, later)
    series = replace(series, rows=series.rows[rows])
    real = series.table.take(series.rows)
    weights = example_weights(encoding, real, np.arange(len(rows)), weight_column)
    score = partial(_pooled, {"actual": encoding.actual_values(real).T}, weights, scaling)

    scorers: dict[tuple[Output, ...], Scorer] = {}
    outputs, levels = [], _LevelErrors(model, series)
    for step, table in _ahead(model, _answering(model), series, steps):
        targets = tuple(each.ahead(step) for each in encoding.targets)
        if targets not in scorers:
            graph = replace(model.graph, targets=targets)
            scorers[targets] = Scorer(
                targets, graph.decoded, model.committee.members.dtype, graph.units
            )
        outputs.append(
            _outputs(scorers[targets], model.committee, labelled_inputs(encoding, table))
        )
        levels.add(step, table)
    rivals: dict[str, list[Outputs]] = {}
    linear = _ahead(model, baselines.linear_answers, series, steps) if baselines else ()
    for step, table in linear:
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
        found[part] |= {"levels": levels.scores(places)} if levels.errors else {}
    return found


class _LevelErrors:
    """Gathers, step by step, the errors in the levels that made targets lead to."""

    def __init__(self, model: ModelParts, series: Series) -> None:
        self._model, self._series, self._answer = model, series, _answering(model)
        self._levels = list(shown_levels(model, model.source.data))
        self.errors: dict[str, list[dict[str, Floats]]] = {x.name: [] for x in self._levels}

    def add(self, step: int, table: Table) -> None:
        if not self._levels:
            return
        (model, series), timeline = (self._model, self._series), self._series.timeline
        answers = with_levels(self._levels, model.encoding, table, self._answer(table))
        seen = np.maximum(timeline.periods[series.rows] - step, model.source.lineage.history - 1)
        for level, answer in zip(self._levels, answers[-len(self._levels) :], strict=True):
            values = series.table[level.name].numbers()
            latest = timeline.among(~np.isnan(values)).latest(timeline.series[series.rows], seen)
            forecasts = {"network": answer.value, "last_row": values[latest]}
            self.errors[level.name].append(
                {k: x - values[series.rows] for k, x in forecasts.items()}
            )

    def scores(self, rows: Indexes) -> dict[str, dict[str, list[float]]]:
        """Gives each level's RMSE at each step, for the network and for repeating the last row."""
        return {
            name: {
                who: [math.sqrt(np.mean(np.square(step[who][rows]))) for step in steps]
                for who in steps[0]
            }
            for name, steps in self.errors.items()
        }


def has_scaled_errors(model: ModelParts) -> bool:
    """Tells whether a model predicts a number for several series, whose sizes may differ."""
    time, targets = model.source.data.time, model.encoding.targets
    has_numbers = not model.encoding.windows and any(x.kind == "number" for x in targets)
    return bool(time and time.series and time.step and has_numbers)


def with_scaled_errors(scores: PartScores, scaled: PartScores) -> PartScores:
    """Adds the `mase` of one tree of scores to another's."""
    targets = dict(scores["targets"])
    for name, target in scaled["targets"].items():
        if "mase" in target:
            targets[name] = targets[name] | {"mase": target["mase"]}
    found = scores | {"mase": scaled["mase"], "targets": targets}
    if rivals := scores.get("baselines"):
        own = scaled["baselines"]
        found["baselines"] = {name: with_scaled_errors(x, own[name]) for name, x in rivals.items()}
    return found


def with_growth(model: ModelParts, series: Series) -> Encoding:
    """Gives the encoding whose intervals widen from step to step as the errors on these rows do."""
    encoding, answer = model.encoding, _answering(model)
    if not any(target.interval for target in encoding.targets):
        return encoding
    levels, real = shown_levels(model, model.source.data), series.table.take(series.rows)
    outputs = [*encoding.targets, *levels.values()]
    actual = [*encoding.actual_values(real).T, *(real[level.name].numbers() for level in levels)]
    reaches: dict[str, list[float]] = {}
    for _, table in _ahead(model, answer, series, model.source.forecast or 1):
        answers = with_levels(levels, encoding, table, answer(table))
        for output, true, found in zip(outputs, actual, answers, strict=True):
            if output.interval:
                errors, (low, high) = true - found.value, found.bounds
                room = np.where(errors < 0, found.value - low, high - found.value)
                shares = np.abs(errors) / np.maximum(room, 1e-100)
                reach = np.quantile(np.nan_to_num(shares), output.interval.share, method="higher")
                reaches.setdefault(output.name, []).append(float(reach))

    def growth(name: str) -> tuple[float, ...]:
        first, *_ = own = np.maximum.accumulate(reaches.get(name, [1.0]))
        return tuple(np.clip(own[1:] / (first or 1), 1, 1e100).tolist())

    def grow(target: Output) -> Output:
        level = next((level.name for level in levels if level.target == target.name), "")
        interval = target.interval and replace(
            target.interval, growth=growth(target.name), level_growth=growth(level)
        )
        return replace(target, interval=interval)

    return replace(encoding, targets=tuple(map(grow, encoding.targets)))


def _answering(model: ModelParts) -> Answering:
    predictor = Predictor(model.encoding, model.graph)
    return lambda table: predictor(table)[0]


def _ahead(
    model: ModelParts, answer: Answering, series: Series, steps: int
) -> Iterator[tuple[int, Table]]:
    """For each step, gives the series' rows with the inputs of a forecast from so far back."""
    timeline, encoding = series.timeline, model.encoding
    names = ([each.name for each in own] for own in (encoding.fields, encoding.targets))
    data = with_helpers(model.source.data, levels_of(model.source.data, *names))
    table = with_derived(series.table, data.derived[len(model.source.data.derived) :], timeline)
    own, periods = timeline.series[series.rows], timeline.periods[series.rows]
    # Of a run of rows, each but the first adds just one more period to start from.
    order = np.lexsort((periods, own))
    own, periods = own[order], periods[order]
    is_first = np.diff(own, prepend=-1) != 0
    counts = np.where(is_first, steps, np.minimum(np.diff(periods, prepend=0), steps))
    origins = np.repeat(periods - np.cumsum(counts), counts) + np.arange(counts.sum())
    own = np.repeat(own, counts)
    lengths = np.minimum(timeline.last_periods[own] - origins, steps)
    source = forecaster(encoding, data, answer, table, timeline)
    for step, rows, found in source.steps(own, origins, lengths):
        places = np.empty(len(table), np.intp)
        places[rows] = np.arange(len(rows))
        yield step, found.take(places[series.rows])


def _outputs(scorer: Scorer, committee: Committee, inputs: Mapping[str, Any]) -> Outputs:
    count = inputs["actual"].shape[1]
    return dict(scorer.forward(committee, count)(inputs, np.arange(count)))


def _pooled(
    inputs: Mapping[str, Any],
    weights: Floats | None,
    scaling: tuple[Indexes, Floats] | None,
    scorer: Scorer,
    steps: Sequence[Outputs],
    rows: Indexes,
) -> PartScores:
    def replay(outputs: Outputs, _: Any, block: Indexes | None) -> Outputs:
        return {name: values[..., block] for name, values in outputs.items()}

    def score(chosen: Sequence[Outputs]) -> PartScores:
        scores = scorer(
            inputs,
            [(Forward(partial(replay, each), len(rows), False), rows) for each in chosen],
            weights,
        )
        if scaling is None:
            return scores
        (series, scales), targets = scaling, scores["targets"]
        amounts = np.ones(len(rows)) if weights is None else weights[rows]
        for number, target in enumerate(scorer.targets):
            if target.kind == "number":
                errors = np.mean([each[f"absolute{number}"][0, rows] for each in chosen], axis=0)
                targets[target.name]["mase"] = _mase(errors, amounts, series[rows], scales[number])
        return scores | {"mase": fmean(own["mase"] for own in targets.values() if "mase" in own)}

    each: list[PartScores] = [
        {"step": at, **score([outputs])} for at, outputs in enumerate(steps, 1)
    ]
    return score(steps) | {"rows": len(rows), "steps": each}


def _mase(errors: Floats, weights: Floats, series: Indexes, scales: Floats) -> float:
    """Averages, over the series that have a scale, each one's mean error divided by that scale."""
    totals, amounts = (np.bincount(series, x, len(scales)) for x in (errors * weights, weights))
    known = (amounts > 0) & (scales > 0)
    return (
        float(np.mean(totals[known] / amounts[known] / scales[known])) if known.any() else math.nan
    )
