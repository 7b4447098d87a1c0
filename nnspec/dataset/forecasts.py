"""The inputs of rows several steps ahead, each made from the forecasts before it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from nnspec.arrays import Array, Indexes
from nnspec.dataset.dataset import filled_target_sources, time_columns
from nnspec.dataset.derived import FindColumn, Lineage, count_lag_steps, derive_columns, look_back
from nnspec.dataset.levels import TargetInversion, levels_of
from nnspec.dataset.timeline import Lookback, Timeline, advance_times
from nnspec.plan import Data, Derived
from nnspec.table import Column, NumberColumn, Places, Table, join

MOST_STEPS = 10_000
LONGEST_FORECAST_GAP = 30  # a longer gap takes the last known value

# By step: the columns that later steps look back at, and each origin's row in them.
Past = dict[int, tuple[Table, Indexes]]


def find_unknown_ahead(data: Data, inputs: Sequence[str], targets: Sequence[str]) -> dict[str, int]:
    """Returns the columns that a forecast cannot know ahead, each with its smallest lag.

    One that is read in the row itself, as a price or a holiday is, counts as known ahead.
    """
    lineage = Lineage(data.derived)
    settled = (name for level in levels_of(data, inputs, targets) for name in level.settled)
    known = {*targets, *settled, *time_columns(data)}
    nearest = dict.fromkeys(inputs, 0)
    for made in reversed(data.derived):
        if made.name in nearest and made.name not in known:
            back = nearest[made.name] + count_lag_steps(made)
            for name in made.sources:
                nearest[name] = min(nearest.get(name, back), back)
    unknown = (name for name in nearest if name not in lineage.by_name and name not in known)
    return {name: nearest[name] for name in unknown if nearest[name]}


@dataclass(frozen=True, eq=False)
class Forecaster:
    """Forecasts several steps ahead, feeding each step's answers into the next step's inputs."""

    data: Data
    inputs: Sequence[str]
    targets: Sequence[str]  # that `answer` gives
    answer: Callable[[Table], Mapping[str, Column]]
    table: Table
    timeline: Timeline

    def steps(
        self, series: Indexes, origins: Indexes, counts: Indexes, reads_ahead: bool = False
    ) -> Iterator[tuple[int, Indexes, Table]]:
        """Yields each step ahead, the table's rows at that step, and the inputs for those rows.

        Each origin goes on for its count of steps, through any periods that have no row. Unless it
        `reads_ahead`, it sees no later cell of a target or of a held column, save in the first
        rows of a series, which have too little before them to be forecast. An origin in a gap
        starts where the gap does, at a step of 0 or less, which is not yielded.
        """
        past: Past = {}
        depth, needed = self._lineage.max_lag, set(self._needed_columns)
        firsts = 1 - self._count_gap_periods(series, origins)
        for step in range(firsts.min(initial=1), counts.max(initial=0) + 1):
            live = np.flatnonzero((firsts <= step) & (step <= counts) & (origins + step >= 0))
            if not len(live):
                continue
            members, periods = series[live], origins[live] + step
            rows = self.timeline.latest(members, periods)
            is_absent = self.timeline.periods[rows] < periods
            real = self._rows_at(rows, periods) if is_absent.any() else self.table.take(rows)
            seen = (
                periods
                if reads_ahead
                else np.clip(self._lineage.history - 1, origins[live], periods)
            )
            earlier = partial(self._read_earlier_cells, past, step, live, members, periods, seen)
            given = {name: real[name] for name in time_columns(self.data)}
            for name in self._columns_unknown_ahead:
                latest = self._lookback.known(self.table[name])[1].latest(members, seen)
                given[name] = _pick_cells(self.table[name], latest, real.places)
            made = derive_columns(real, self._input_lineage.derived, earlier, given)
            given |= self._forecast_targets(made, real, (seen == periods) & ~is_absent)
            known = derive_columns(real, self._lagged_lineage.derived, earlier, given)
            places = np.full(len(origins), -1)
            places[live] = np.arange(len(live))
            sources = {name: known[name] for name in self._lags_by_source}
            for name, before in self._lags_by_source.items():
                if before.fill != "none":
                    sources[name] = _fill_gaps(
                        known[name], partial(earlier, known.__getitem__, before)
                    )
            past[step] = Table(tuple(sources.values()), real.places), places
            past.pop(step - depth, None)
            if step > 0:
                columns = (made[x.name] if x.name in needed else x for x in real.columns)
                ahead = replace(real, columns=tuple(columns))
                yield step, rows[~is_absent], ahead.take(~is_absent) if is_absent.any() else ahead

    def _count_gap_periods(self, series: Indexes, origins: Indexes) -> Indexes:
        """Counts the periods of gap up to each origin, or 0 where they cannot be forecast."""
        if not (names := filled_target_sources(self._lineage, self.targets)):
            return np.zeros_like(origins)
        is_known = ~np.any([self.table[name].missing for name in names], axis=0)
        rows = self.timeline.among(is_known).latest(series, origins)
        lasts = np.where(rows < 0, -1, self.timeline.periods[rows])
        earliest = np.maximum(origins - LONGEST_FORECAST_GAP, self._lineage.history - 1)
        return np.where(lasts >= earliest, origins - lasts, 0)

    def _rows_at(self, rows: Indexes, periods: Indexes) -> Table:
        """Returns a copy of each of `rows`, with its time moved forward to the given period."""
        table, time = self.table.take(rows), self.timeline.time
        if time is None:
            return table
        ahead, column = periods - self.timeline.periods[rows], table[time.column]
        times = np.where(ahead > 0, advance_times(table, time, ahead), column.numbers())
        moved = NumberColumn(time.column, times, table.places, is_date=time.is_date)
        moved = replace(moved, utc_offsets=column.offsets())
        return replace(table, columns=tuple(moved if x is column else x for x in table.columns))

    def _read_earlier_cells(
        self,
        past: Past,
        step: int,
        live: Indexes,
        series: Indexes,
        periods: Indexes,
        seen: Indexes,
        find: FindColumn,
        made: Derived,
    ) -> Column:
        """Returns a lag's values: real data up to the forecast's start, and forecasts after it."""
        read = partial(self._lookback.earlier, series=series, periods=periods, seen=seen)
        read_real = partial(look_back, self._lineage, read, self.table.__getitem__, made)
        column = find(made.source)
        if step - made.steps not in past:
            return replace(read_real(), places=column.places)
        table, places = past[step - made.steps]
        cells = _pick_cells(table[made.source], places[live], column.places)
        return cells if step > made.steps else _fill_gaps(cells, read_real)

    def _forecast_targets(self, made: Table, real: Table, is_seen: Array) -> dict[str, Column]:
        """Returns the targets and their source columns: real where `is_seen`, else forecast."""
        visible = np.where(is_seen, np.arange(len(real)), -1)

        def preferring_real(name: str, forecast: Column) -> Column:
            forecast = replace(forecast, name=name)
            if not is_seen.any():
                return forecast
            return _fill_gaps(real[name].moved(visible), lambda: forecast)

        cells = {name: preferring_real(name, column) for name, column in self.answer(made).items()}
        for level in self._levels:
            recovered = level.recover(made, cells[level.target])
            cells |= {name: preferring_real(name, forecast) for name, forecast in recovered.items()}
        return cells

    @cached_property
    def _lookback(self) -> Lookback:
        return Lookback(self.timeline)

    @cached_property
    def _levels(self) -> list[TargetInversion]:
        return levels_of(self.data, self.inputs, self.targets)

    @cached_property
    def _needed_columns(self) -> list[str]:
        """Gives the inputs, and the columns needed to undo the making of each made target."""
        return [*self.inputs, *(name for level in self._levels for name in level.operands)]

    @cached_property
    def _lineage(self) -> Lineage:
        return Lineage(self.data.derived).of([*self._needed_columns, *self.targets])

    @cached_property
    def _input_lineage(self) -> Lineage:
        """The made columns that must be worked out for the model's inputs."""
        return self._lineage.of(self._needed_columns)

    @cached_property
    def _lags_by_source(self) -> dict[str, Derived]:
        """Gives a one-period lag of each column that later rows look back at, by its name."""
        lags = self._lineage.lagging_columns
        return {made.source: replace(made, operation="lag", steps=1) for made in lags}

    @cached_property
    def _lagged_lineage(self) -> Lineage:
        return self._lineage.of(self._lags_by_source)

    @cached_property
    def _columns_unknown_ahead(self) -> list[str]:
        def read_now(names: Iterable[str]) -> set[str]:
            return set(self._lineage.origins(names, present=True))

        known_ahead = read_now([*self.inputs, *time_columns(self.data)])
        only_for_levels = read_now(self._needed_columns) - known_ahead
        held = {*find_unknown_ahead(self.data, self.inputs, self.targets), *only_for_levels}
        return sorted(held - set(self.targets))


def _pick_cells(column: Column, rows: Indexes, places: Places) -> Column:
    """Returns the column's cells at these rows, with a missing value where a row is -1."""
    return replace(column.moved(rows), places=places)


def _fill_gaps(column: Column, make_other: Callable[[], Column]) -> Column:
    """Returns the column with its missing cells taken from the column that `make_other` makes."""
    gaps = column.missing
    if not gaps.any():
        return column
    other = replace(make_other(), name=column.name)
    if gaps.all():
        return other
    both = join([Table((part,), column.places) for part in (column, other)])
    return both.take(np.arange(len(gaps)) + len(gaps) * gaps).columns[0]
