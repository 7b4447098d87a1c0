"""What scoring a series needs: the inputs of forecasts, naive answers, and the scales of `mase`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, repeat

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.dataset import TimeSeriesTable
from nnspec.dataset.derived import with_derived
from nnspec.dataset.forecasts import Forecaster
from nnspec.dataset.levels import add_inversion_lags, levels_of
from nnspec.dataset.open_times import Cycle
from nnspec.dataset.timeline import MOST_PERIODS, Timeline
from nnspec.encoding import Encoding, Output
from nnspec.model.answers import Answer, Predictor
from nnspec.model.baselines import Naive
from nnspec.model.parts import ModelParts
from nnspec.model.predicting.rows import (
    append_level_answers,
    make_forecaster,
    make_recovered_level_outputs,
)
from nnspec.plan import Time
from nnspec.table import Table, join


def forecast_inputs(
    model: ModelParts, predictor: Predictor, series: TimeSeriesTable, steps: int
) -> Iterator[Table]:
    """Yields a table of the rows' inputs as they would be known 1, 2... `steps` periods before.

    The predictor's own answers stand in for the targets that such a forecast has not seen.
    If the series have their `origins`, every step yields the rows as they are forecast from there.
    """
    timeline, encoding = series.timeline, model.encoding
    names = ([column.name for column in side] for side in (encoding.fields, encoding.targets))
    data = add_inversion_lags(model.source.data, levels_of(model.source.data, *names))
    table = with_derived(series.table, data.derived[len(model.source.data.derived) :], timeline)
    owners, periods = timeline.series[series.rows], timeline.periods[series.rows]
    if series.origins is not None:
        forecaster = make_forecaster(predictor, predictor.bind(len(owners)), data, table, timeline)
        yield from repeat(_forecast_from_origins(forecaster, series, steps), steps)
        return
    # Of a run of rows, each but the first adds just one more period to start from.
    order = np.lexsort((periods, owners))
    owners, periods = owners[order], periods[order]
    is_first = np.diff(owners, prepend=-1) != 0
    counts = np.where(is_first, steps, np.minimum(np.diff(periods, prepend=0), steps))
    origins = np.repeat(periods - np.cumsum(counts), counts) + np.arange(counts.sum())
    owners = np.repeat(owners, counts)
    lengths = np.minimum(timeline.last_periods[owners] - origins, steps)
    forecaster = make_forecaster(predictor, predictor.bind(lengths.sum()), data, table, timeline)
    for _, rows, inputs in forecaster.steps(owners, origins, lengths):
        places = np.empty(len(table), np.intp)
        places[rows] = np.arange(len(rows))
        yield inputs.take(places[series.rows])


def _forecast_from_origins(forecaster: Forecaster, series: TimeSeriesTable, steps: int) -> Table:
    assert series.origins is not None
    owners = np.unique(series.timeline.series[series.rows])
    made = list(forecaster.steps(owners, series.origins[owners], np.full(len(owners), steps)))
    rows, places = (
        np.concatenate([rows for _, rows, _ in made]),
        np.empty(len(series.table), np.intp),
    )
    places[rows] = np.arange(len(rows))
    return join([inputs for _, _, inputs in made if len(inputs)]).take(places[series.rows])


def mark_rows_at_step(model: ModelParts, series: TimeSeriesTable, step: int) -> Array:
    """Marks the rows that are forecast so many steps ahead: from their origin, or from any."""
    periods = series.timeline.periods[series.rows]
    if series.origins is not None:
        return np.asarray(periods - series.origins[series.timeline.series[series.rows]] == step)
    return (step == 1) | (max_forecast_steps(model, series) >= step)


def max_forecast_steps(model: ModelParts, series: TimeSeriesTable) -> Indexes:
    """Returns, for each row, the most steps ahead at which it can be forecast, given the lags."""
    lag, periods = model.source.lineage.history, series.timeline.periods[series.rows]
    return periods - lag + 1 if lag else np.full_like(periods, MOST_PERIODS)


def _undifferenced_answers(model: ModelParts, inputs: Table, steps: int = 1) -> list[Answer]:
    """Returns the answers for the targets, then for columns recovered from them, such as prices."""
    answers, _ = model.predictor.answer(inputs, model.predictor.bind(len(inputs) * steps))
    return append_level_answers(
        make_recovered_level_outputs(model, model.source.data), model.encoding, inputs, answers
    )


class UndifferencedRmse:
    """Collects each forecast step's RMSE in undifferenced units: of a price, not of its change."""

    def __init__(self, model: ModelParts, series: TimeSeriesTable) -> None:
        self._model = model
        self._names = [
            level.name for level in make_recovered_level_outputs(model, model.source.data)
        ]
        columns = [series.table[name].numbers() for name in self._names]
        self._actual = [values[series.rows] for values in columns]
        self._naive = naive_forecasts(model, series, columns)
        self.by_group: dict[int, dict[str, dict[str, list[float]]]] = {}

    def add_step(self, inputs: Table, groups: Sequence[Indexes]) -> None:
        """Adds each group's errors at the next step, whose rows have these inputs."""
        if not self._names:
            return
        answers = _undifferenced_answers(self._model, inputs)[-len(self._names) :]
        network, last_row = np.array([x.value for x in answers]), next(self._naive)["last_row"]
        for predictor, values in (("network", network), ("last_row", last_row)):
            for name, squares in zip(self._names, (values - self._actual) ** 2, strict=True):
                for group, rows in enumerate(groups):
                    errors = self.by_group.setdefault(group, {}).setdefault(name, {})
                    rmse = math.sqrt(squares[rows].mean()) if len(rows) else math.nan
                    errors.setdefault(predictor, []).append(rmse)


def naive_answers(model: ModelParts, series: TimeSeriesTable | None) -> Naive:
    """Returns the last known targets and those of the last season, for each row of a series."""
    if series is None or model.encoding.windows:
        return {}
    return next(naive_forecasts(model, series))


def naive_forecasts(
    model: ModelParts, series: TimeSeriesTable, columns: list[Floats] | None = None
) -> Iterator[Naive]:
    """Yields the naive answers from 1, 2, 3... periods back, for the targets or other `columns`."""
    timeline, history = series.timeline, model.source.lineage.history
    owners, periods = timeline.series[series.rows], timeline.periods[series.rows]
    columns = columns or [
        _read_target_values(series.table, target) for target in model.encoding.targets
    ]
    values = np.pad(columns, [(0, 0), (0, 1)], constant_values=np.nan)  # for the row -1
    known = [timeline.among(~np.isnan(column)) for column in values]
    clock, season = _find_timeline_and_season(series, model.source.data.time)
    ticks = clock.periods[series.rows]
    for step in count(1):
        origins = periods - step if series.origins is None else series.origins[owners]
        seen = np.maximum(origins, history - 1)  # as the model does, they see the first rows
        rows = np.array([column.latest(owners, seen) for column in known])
        answers = {"last_row": np.take_along_axis(values, rows, axis=1)}
        if 1 < season <= clock.periods.max():
            apart = ticks - clock.periods[timeline.latest(owners, seen)]
            seasons = np.maximum(-(-apart // season), 1)
            seasonal = values[:, clock.rows_at(owners, ticks - season * seasons)]
            answers["last_season"] = np.where(np.isnan(seasonal), answers["last_row"], seasonal)
        yield answers


def _find_timeline_and_season(series: TimeSeriesTable, time: Time | None) -> tuple[Timeline, int]:
    """Returns a timeline that counts closed periods too, and the periods in a season or else 0.

    The season is a week or, for periods of a week or more, a year.
    """
    timeline = series.timeline
    if not (time and time.is_date and time.step):
        return timeline, 0
    cycle = Cycle(time.step)
    season = 52 if time.step == 7 else cycle.slots if cycle.is_year or time.step <= 1 else 0
    season = season or 12 * cycle.parts_of_month
    times = series.table[time.column].numbers()
    starts = times[timeline.rows_at(timeline.series, np.zeros_like(timeline.periods))]
    ticks = np.rint(np.nan_to_num((times - starts) / time.step, nan=-1)).astype(np.int64)
    return replace(timeline, periods=ticks), season


def mase_scales(
    model: ModelParts,
    series: TimeSeriesTable,
    held_out: Indexes,
    columns: list[Floats] | None = None,
) -> Floats:
    """Returns the divisors of the mean absolute scaled error, as targets or `columns` × series.

    Each is the series' mean change over a season, or else over a period. It comes from the rows
    before those that are held out, or from all where a series has too few before.
    """
    timeline, (clock, season) = (
        series.timeline,
        _find_timeline_and_season(series, model.source.data.time),
    )
    owners, total = timeline.series, timeline.series.max() + 1
    ends = np.full(total, MOST_PERIODS)
    np.minimum.at(ends, owners[held_out], timeline.periods[held_out])
    earlier = [find(owners, timeline.periods - 1) for find in (timeline.rows_at, timeline.latest)]
    earlier = [clock.rows_at(owners, clock.periods - season), *earlier] if season > 1 else earlier
    columns = columns or [_read_target_values(series.table, x) for x in model.encoding.targets]
    scales = np.full((len(columns), total), np.nan)
    for scale, column in zip(scales, columns, strict=True):
        values = np.append(column, np.nan)
        is_open = np.ones(total, bool)
        for is_read in (timeline.periods < ends[owners], True):
            for rows in earlier:
                changes = np.abs(values[:-1] - values[rows])
                known = timeline.in_order[(is_read & ~np.isnan(changes))[timeline.in_order]]
                totals = np.bincount(owners[known], changes[known], total)
                counts = np.bincount(owners[known], minlength=total)
                is_found = is_open & np.isnan(scale) & (totals > 0)
                scale[is_found] = totals[is_found] / counts[is_found]
            is_open = counts == 0  # a constant series has no scale, whatever comes later
    return scales


def _read_target_values(table: Table, target: Output) -> Floats:
    """Returns each row's number or the index of its class, and NaN where it has none."""
    if target.kind == "number":
        return np.asarray(table[target.name].loose_numbers(), np.float64)
    if target.columns[1:]:
        code = np.array([table[name].loose_numbers() for name in target.columns])
        return np.where(np.isnan(code).any(axis=0), np.nan, code.argmax(axis=0))
    indexes = table[target.name].lookup(target.classes)
    return np.where(indexes < 0, np.nan, indexes)


def reports_mase(model: ModelParts) -> bool:
    """Tells whether a model predicts a number for each period of one or more series."""
    time, targets = model.source.data.time, model.encoding.targets
    has_numbers = not model.encoding.windows and any(x.kind == "number" for x in targets)
    return bool(time and time.step and has_numbers)


def fit_interval_growth(model: ModelParts, series: TimeSeriesTable) -> Encoding:
    """Returns the encoding with each forecast step's interval width fitted to these rows."""
    encoding = model.encoding
    if not any(target.interval for target in encoding.targets):
        return encoding
    levels, real = (
        make_recovered_level_outputs(model, model.source.data),
        series.table.take(series.rows),
    )
    outputs = [*encoding.targets, *levels.values()]
    actual = [*encoding.actual_values(real).T, *(real[level.name].numbers() for level in levels)]
    reaches: dict[str, list[float]] = {}
    by_step = forecast_inputs(model, model.predictor, series, model.source.forecast or 1)
    for step, inputs in enumerate(by_step, 1):
        answers = _undifferenced_answers(model, inputs, model.source.forecast or 1)
        is_reached = max_forecast_steps(model, series) >= step
        for output, true, answer in zip(outputs, actual, answers, strict=True):
            if output.interval:
                errors, (low, high) = true - answer.value, answer.bounds
                room = np.where(errors < 0, answer.value - low, high - answer.value)
                shares = np.abs(errors) / np.maximum(room, 1e-100)
                # No growth can widen an interval of no width, as that of a series of zeros is.
                is_telling = is_reached & (low != high)
                shares = shares[is_telling] if is_telling.any() else shares
                reach = np.quantile(np.nan_to_num(shares), output.interval.share, method="higher")
                reaches.setdefault(output.name, []).append(float(reach))

    def growth(name: str) -> tuple[float, ...]:
        widest = np.maximum.accumulate(reaches.get(name, [1.0]))
        return tuple(np.clip(widest[1:] / (widest[0] or 1), 1, 1e100).tolist())

    def grow(target: Output) -> Output:
        level = next((level.name for level in levels if level.target == target.name), "")
        if interval := target.interval:
            interval = replace(interval, growth=growth(target.name), level_growth=growth(level))
        return replace(target, interval=interval)

    return replace(encoding, targets=tuple(map(grow, encoding.targets)))
