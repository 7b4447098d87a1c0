"""Rows in time: each one's series and period, and the values that lie some periods before it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.dataset.open_times import Cycle, find_open_times, mark_closed_rows, timetables
from nnspec.dataset.repeats import comparison_keys
from nnspec.dataset.time_advice import advise_writing_lines, time_lines_for
from nnspec.diagnostics import SpecError, error
from nnspec.plan import Derived, Time
from nnspec.table import Column, NumberColumn, Table
from nnspec.table.column import code_cells
from nnspec.table.dates import HALF_SECOND, hour, to_civil, weekday

MOST_PERIODS = 2**31
SLACK = 0.25  # of a step, by which a time may be off its period
HOUR = 1 / 24
_CHANGING_MONTHS = (3, 4, 9, 10, 11)  # in which clocks go back or forward somewhere


@dataclass(frozen=True, eq=False)
class Timeline:
    """An index of each row's time series and period number in it (-1 for a row with no period)."""

    series: Indexes
    periods: Indexes
    members: Indexes  # the rows that others may look back to
    time: Time | None = None  # with the open times of any new series

    @staticmethod
    def of(
        table: Table, time: Time | None, files: Indexes | None = None, filled: Sequence[str] = ()
    ) -> "Timeline":
        """Builds a table's timeline from `time`, or else row order. No series spans two `files`.

        A row in closed time is no period if it has no value in any of the `filled` columns.
        """
        files = np.zeros(len(table), np.intp) if files is None else files
        if time and time.step:
            return _timeline_by_time(table, time, files, filled)
        return _timeline_by_position(table, files)

    def rows_at(self, series: Indexes, periods: Indexes) -> Indexes:
        """Finds the row of each series and period, or gives -1."""
        keys, rows = self._sorted_keys_and_rows
        wanted = _search_key(series, periods)
        places = np.searchsorted(keys[:-1], wanted)
        return np.where((keys[places] == wanted) & (periods >= 0), rows[places], -1)

    def latest(self, series: Indexes, periods: Indexes) -> Indexes:
        """Finds the last row of each series that is not after each period, or gives -1."""
        keys, rows = self._sorted_keys_and_rows
        nearest = rows[np.searchsorted(keys[:-1], _search_key(series, periods), side="right") - 1]
        is_found = (nearest >= 0) & (self.series[nearest] == series) & (periods >= 0)
        return np.where(is_found, nearest, -1)

    def following(self, series: Indexes, periods: Indexes) -> Indexes:
        """Finds the first row of each series that is after each period, or gives -1."""
        keys, rows = self._sorted_keys_and_rows
        nearest = rows[np.searchsorted(keys[:-1], _search_key(series, periods), side="right")]
        return np.where((nearest >= 0) & (self.series[nearest] == series), nearest, -1)

    def among(self, marked: Array) -> "Timeline":
        """Returns a copy of the timeline whose searches find only the `marked` rows."""
        return replace(self, members=self.members[marked[self.members]])

    @cached_property
    def first_periods(self) -> Indexes:
        """Gives the period of each series' first row, or MOST_PERIODS if it has none."""
        first = np.full(self.series.max(initial=0) + 1, MOST_PERIODS)
        np.minimum.at(first, self.series[self.members], self.periods[self.members])
        return first

    @cached_property
    def last_periods(self) -> Indexes:
        """Gives the period of each series' last row, or -1 if it has none."""
        last = np.full(self.series.max(initial=0) + 1, -1)
        np.maximum.at(last, self.series[self.members], self.periods[self.members])
        return last

    @cached_property
    def in_order(self) -> Indexes:
        """Gives the rows that have a period, sorted by series and then by period."""
        return self._sorted_keys_and_rows[1][:-1]

    @cached_property
    def _sorted_keys_and_rows(self) -> tuple[Indexes, Indexes]:
        """Gives the sorted search keys and their rows, each ending in -1 for "not found"."""
        keys = _search_key(self.series[self.members], self.periods[self.members])
        order = np.argsort(keys, kind="stable")
        return np.append(keys[order], -1), np.append(self.members[order], -1)


def _search_key(series: Indexes, periods: Indexes) -> Indexes:
    return series.astype(np.int64) * 2 * MOST_PERIODS + periods


@dataclass(frozen=True, eq=False)
class Lookback:
    """Reads a column's values from earlier periods, filling gaps from the known values nearby."""

    timeline: Timeline
    _known: dict[str, tuple[Array, Timeline]] = field(default_factory=dict)

    def earlier(
        self, column: Column, made: Derived, series: Indexes, periods: Indexes, seen: Indexes
    ) -> Column:
        """Returns the values that a lag reads for these periods, using no period after `seen`.

        A gap takes the last known value. If `made` fills along a line and a later value is known
        too, it takes the value between the two.
        """
        wanted = periods - made.steps
        if made.padded:
            firsts = self.known(column)[1].first_periods[series]
            wanted = np.where(
                firsts <= np.minimum(seen, periods - 1), np.maximum(wanted, firsts), -1
            )
        rows = self.timeline.rows_at(series, wanted)
        if made.absent is not None:
            absent = np.where(wanted < 0, np.nan, made.absent)
            values = np.where(rows < 0, absent, column.numbers()[rows])
            return NumberColumn(column.name, values, column.places, column.position)
        if made.fill == "none":
            return column.moved(rows)
        is_missing, known = self.known(column)
        gaps = np.flatnonzero(((rows < 0) | is_missing[rows]) & (wanted >= 0))
        if not len(gaps):
            return column.moved(rows)
        rows[gaps] = before = known.latest(series[gaps], wanted[gaps])
        if made.fill == "last":
            return column.moved(rows)
        after, at = known.following(series[gaps], wanted[gaps]), self.timeline.periods
        # A lag must not see its own row, which may be the target.
        limit = np.minimum(seen[gaps], periods[gaps] - (made.operation == "lag"))
        is_between = (before >= 0) & (after >= 0) & (at[after] <= limit)
        gaps, before, after = gaps[is_between], before[is_between], after[is_between]
        numbers, shares = column.numbers(), (wanted[gaps] - at[before]) / (at[after] - at[before])
        values = np.where(rows < 0, np.nan, numbers[rows])
        values[gaps] += shares * (numbers[after] - numbers[before])
        return NumberColumn(column.name, values, column.places, column.position)

    def known(self, column: Column) -> tuple[Array, Timeline]:
        """Returns a mask of the column's missing cells, and the timeline of its other rows."""
        if column.name not in self._known:
            is_missing = column.missing
            self._known[column.name] = is_missing, self.timeline.among(~is_missing)
        return self._known[column.name]


def _timeline_by_position(table: Table, files: Indexes) -> Timeline:
    """Makes each row a period, skipping wholly empty rows unless they end the table."""
    counts = np.ones(len(table), bool) if table.empty is None else ~table.empty
    counts[np.flatnonzero(counts).max(initial=-1) + 1 :] = True
    ranks = np.cumsum(counts) - counts
    return Timeline(files, ranks - ranks[np.searchsorted(files, files)], np.flatnonzero(counts))


def _timeline_by_time(table: Table, time: Time, files: Indexes, filled: Sequence[str]) -> Timeline:
    series, skipped = series_of(table, time, files), None
    if filled and time.open_times:
        if time.series:
            time = replace(time, open_times=find_open_times(table, time, series))
        is_empty = np.all([table[name].missing for name in filled], axis=0)
        skipped = mark_closed_rows(table, time) & (is_empty | time.keeps_weeks)
    rows, steps, absent_days, absent_periods, _ = spacing(table, time, series, skipped)
    whole = np.rint(np.nan_to_num(steps - absent_periods * (absent_days <= time.holidays)))
    whole = np.where(np.isnan(steps), 0, np.maximum(whole, 1))
    if whole.sum() >= MOST_PERIODS:
        message = f"`{time.column}` spans more periods than the limit of {MOST_PERIODS:,}"
        raise error("too-large", message, table[time.column].span(int(rows[whole.argmax()])))
    counted, periods = np.cumsum(whole).astype(np.int64), np.full(len(table), -1)
    periods[rows] = counted - np.maximum.accumulate(counted * np.isnan(steps))
    return Timeline(series, periods, rows, time)


def series_of(table: Table, time: Time, files: Indexes) -> Indexes:
    """Numbers each row's series, in an order that does not depend on that of the rows."""
    series = files.astype(np.intp)
    for name in time.series:
        keys = _read_series_keys(table[name], name in time.any_case)
        labels = np.unique(keys, return_inverse=True)[1]
        series = np.unique(series.astype(np.int64) * len(table) + labels, return_inverse=True)[1]
    return series


def _read_series_keys(column: Column, any_case: bool) -> Array:
    """Gives a number for each cell, which is the same wherever the cells name one series."""
    if not any_case or column.kind == "number":
        return comparison_keys(column)
    labels = column.labels()
    codes, folded = code_cells(map(str.casefold, labels.names))
    return np.append(codes, len(folded))[labels.indexes]


class RowTimeGaps(NamedTuple):
    """Rows sorted by series and time, with the number of periods since each one's previous row."""

    rows: Indexes
    steps: Floats  # open periods; NaN for the first row of a series
    absent_days: Floats  # whole days between the two that are usually open
    absent_periods: Floats  # that those days have
    is_second: Array  # the row is in an hour that repeats, after the clocks went back


def spacing(table: Table, time: Time, series: Indexes, skipped: Array | None = None) -> RowTimeGaps:
    """Counts the periods between successive rows, and refuses repeated or irregular times."""
    assert time.step is not None
    column = table[time.column]
    clocks, instants = column.numbers(), column.to_utc_days()
    instants = instants if skipped is None else np.where(skipped, np.nan, instants)
    rows, distances = distances_between(instants, series)
    is_second = np.zeros(len(rows), bool)
    if time.is_date and time.step <= HOUR + HALF_SECOND and (instants[rows] == clocks[rows]).all():
        rows, distances, is_second = _undo_daylight_saving(time, clocks, series, rows, distances)
    later, steps = clocks[rows], distances / time.step
    earlier = np.where(np.isnan(steps), np.nan, np.roll(later, 1))
    by_clock = (later - earlier) / time.step
    # Days and longer periods follow the clock, and so do the likes of 00:00, 02:00, 04:00.
    steps = np.where(_is_off_step(steps) & (steps > 0), by_clock, steps)
    faults, absent = _is_off_step(steps), np.zeros((2, len(rows)))
    for timetable, follows in timetables(table, time, rows):
        apart = np.flatnonzero(follows & (steps > 1 + SLACK))
        closed = timetable.count_closed_periods(earlier[apart], later[apart])
        across = apart[closed > SLACK]
        steps[across], faults[across] = by_clock[across] - closed[closed > SLACK], False
        if not timetable.cycle.is_year:
            absent[:, apart] = timetable.absent_days(earlier[apart], later[apart])
    if faults.any():
        at = int(faults.argmax())
        raise _spacing_error(table, time, rows[at - 1], rows[at], is_repeat=not distances[at])
    return RowTimeGaps(rows, steps, absent[0], absent[1], is_second)


def _is_off_step(steps: Floats) -> Array:
    return np.asarray((steps < 0.5) | (np.abs(steps - np.rint(steps)) > SLACK))


def distances_between(times: Floats, series: Indexes) -> tuple[Indexes, Floats]:
    """Returns the rows sorted by series and time, and each one's time since the row before."""
    rows = np.flatnonzero(~np.isnan(times))
    rows = rows[np.lexsort((times[rows], series[rows]))]
    is_first = np.diff(series[rows], prepend=-1) != 0
    return rows, np.where(is_first, np.nan, np.diff(times[rows], prepend=np.nan))


def _undo_daylight_saving(
    time: Time, clocks: Floats, series: Indexes, rows: Indexes, distances: Floats
) -> tuple[Indexes, Floats, Array]:
    """Corrects `rows` and `distances` for clock changes, and also marks a repeated hour's rows."""
    assert time.step is not None
    is_second = distances == 0
    is_second[is_second] = _is_night_of_clock_change(clocks[rows[is_second]])
    if is_second.any():
        if np.nanmedian(np.diff(clocks)) < 0:  # the file is newest first
            at = np.flatnonzero(is_second)
            rows[at - 1], rows[at] = rows[at], rows[at - 1]
        hours = np.floor((clocks[rows] + HALF_SECOND) * 24)
        order = np.lexsort((clocks[rows], is_second, hours, series[rows]))
        rows, is_second = rows[order], is_second[order]
        went_back = is_second & ~np.roll(is_second, 1)
        gaps = np.diff(clocks[rows], prepend=np.nan) + HOUR * went_back
        distances = np.where(np.isnan(distances), np.nan, gaps)
    if time.is_local:
        skips = np.flatnonzero(np.abs(distances - time.step - HOUR) < SLACK * time.step)
        distances[skips] -= HOUR * _is_night_of_clock_change(clocks[rows[skips]] - HOUR)
    return rows, distances, is_second


def _is_night_of_clock_change(clocks: Floats) -> Array:
    """Marks the times from 23:00 on a Saturday to 04:00, in a month when clocks may change."""
    later = clocks + HOUR
    is_night: Array = (weekday(later) == 6) & (hour(later) < 5)
    return is_night & np.isin(to_civil(later)[1], _CHANGING_MONTHS) if is_night.any() else is_night


def _spacing_error(table: Table, time: Time, earlier: int, row: int, is_repeat: bool) -> SpecError:
    column = table[time.column]
    first, second = (column.style.spell(float(x)) for x in column.numbers()[[earlier, row]])
    line = table.places.lines[earlier]
    if is_repeat:
        message = f"`{column.name}` is {second} both here and in line {line}"
        advice = "a series has one row for each period: remove one, or name the series with `per`"
        if lines := time_lines_for(table, column):
            advice = f"a series has one row for each period: {advise_writing_lines(lines)}"
        return error("repeated-time", message, column.span(int(row)), advice)
    message = f"`{column.name}` goes from {first} in line {line} to {second} here, off its steps"
    advice = "earlier rows need evenly spaced times: correct it, or order by a column that counts"
    return error("uneven-time", message, column.span(int(row)), advice)


def advance_times(table: Table, time: Time, periods: Indexes) -> Floats:
    """Returns each row's time moved forward by `periods`, skipping closed periods."""
    assert time.step is not None
    times, cycle = table[time.column].numbers(), Cycle(time.step)
    later = times + periods * time.step
    if time.is_date:
        later = cycle.moved(times, periods * cycle.stride)
    for timetable, follows in timetables(table, time, np.arange(len(table))):
        later[follows] = timetable.later(times[follows], periods[follows])
    return later
