"""When a series is open: the times of the week, or the months of the year, that have periods.

Open times are spans of a cycle. A *position* counts days from a Monday's start or, for a series
of months, months from a January. A row at a position covers one `stride` from there on.
"""

import calendar
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.plan import OpenTimes, Time
from nnspec.table import Table
from nnspec.table.dates import HALF_SECOND, YEAR, format_duration, from_civil, to_civil, weekday
from nnspec.wording import joined

MONTH = YEAR / 12
PARTS_OF_MONTH = (2, 3)  # into which a month may be cut, as by the 1st and the 15th
MOST_SLOTS = 10**6  # periods in a cycle, above which no time counts as closed
MOST_SPANS = 50  # more are chance, and no timetable
MOST_TIMETABLES = 200
# A series has open times of its own once it has this many cycles, and fills this share of them.
FEWEST_OWN_CYCLES, LEAST_OWN_FILL = 6, 0.8


@dataclass(frozen=True)
class Cycle:
    """The week or the year over which a time series' opening hours or months repeat."""

    step: float  # days

    @cached_property
    def is_year(self) -> bool:
        return self.step >= MONTH and abs(self.step / MONTH - round(self.step / MONTH)) < 1e-9

    @property
    def parts_of_month(self) -> int:
        """Gives 2 or 3 if a period is a half or a third of a month, and else 0."""
        return next((x for x in PARTS_OF_MONTH if abs(x * self.step - MONTH) < 1e-9), 0)

    @property
    def length(self) -> int:
        return 12 if self.is_year else 7

    @property
    def stride(self) -> float:
        return round(self.step / MONTH) if self.is_year else self.step

    @property
    def slots(self) -> int:
        """Gives the number of periods in the week or year, or 0 if that is not a whole number."""
        count = self.length / self.stride
        return round(count) if abs(count - round(count)) < 1e-6 * count else 0

    def positions(self, times: Floats) -> Floats:
        if self.is_year:
            years, months, _ = to_civil(times)
            return np.asarray(12 * years + months - 1)
        return np.asarray((np.floor(times + HALF_SECOND) if self.step == 1 else times) + weekday(0))

    def moved(self, times: Floats, distances: Floats) -> Floats:
        """Returns the times plus `distances` in days or months. A month's end stays an end."""
        if not self.is_year:
            return times + distances
        years, months, days = to_civil(times)
        is_last = from_civil(years, months, days + 1) == from_civil(years, months + 1, 1)
        later = months + np.rint(distances)
        ends = from_civil(years, later + 1, 0)
        dates = np.where(is_last, ends, np.minimum(from_civil(years, later, days), ends))
        return np.asarray(dates + times - from_civil(years, months, days))


@dataclass(frozen=True)
class Timetable:
    """The times of the week or year at which a series is open, with arithmetic on open time."""

    cycle: Cycle
    edges: tuple[float, ...]  # the positions at which it opens and closes, in turn

    @cached_property
    def _edges_and_open_totals(self) -> tuple[Floats, Floats]:
        """Gives each opening and closing as time since the first, and the open time up to it."""
        edges = np.array(self.edges) - self.edges[0]
        lengths = np.diff(edges) * (np.arange(len(edges) - 1) % 2 == 0)
        return edges, np.append(0, np.cumsum(lengths))

    @property
    def periods(self) -> int:
        """Gives how many open periods a cycle has."""
        return round(float(self._edges_and_open_totals[1][-1]) / self.cycle.stride)

    @cached_property
    def open_weekday_count(self) -> int:
        """Counts the days of the week on which the series is open at all."""
        lengths = np.diff(self._open_time_until(np.arange(8.0)))
        return int(np.count_nonzero(lengths > self.cycle.stride / 2))

    def count_closed_periods(self, earlier: Floats, later: Floats) -> Floats:
        """Counts the closed periods between the rows at these pairs of times."""
        starts = self.cycle.positions(earlier) + self.cycle.stride
        ends = self.cycle.positions(later)
        closed = ends - starts - (self._open_time_until(ends) - self._open_time_until(starts))
        return np.asarray(np.maximum(closed, 0) / self.cycle.stride)

    def is_closed(self, times: Floats) -> Array:
        """Returns a mask of the times whose period falls while the series is closed."""
        starts, stride = self.cycle.positions(times), self.cycle.stride
        open_time = self._open_time_until(starts + stride) - self._open_time_until(starts)
        return np.asarray(open_time < stride / 2)

    def absent_days(self, earlier: Floats, later: Floats) -> tuple[Floats, Floats]:
        """Returns the whole open days between each pair of times, and those days' period counts."""
        starts, ends = (np.floor(times + HALF_SECOND) + weekday(0) for times in (earlier, later))
        length = np.maximum(self._open_time_until(ends) - self._open_time_until(starts + 1), 0)
        days = np.ceil(length * self.open_weekday_count / self._edges_and_open_totals[1][-1] - 0.25)
        return days, length / self.cycle.stride

    def later(self, times: Floats, periods: Indexes) -> Floats:
        """Returns `times` moved forward by `periods`, skipping the periods that are closed."""
        (edges, totals), stride = self._edges_and_open_totals, self.cycle.stride
        positions = self.cycle.positions(times)
        # The middle of a period is never on an edge, where open time stands still.
        middles = self._open_time_until(positions + stride) + (periods - 0.5) * stride
        turns, within = np.divmod(middles, totals[-1])
        middle = self.edges[0] + turns * self.cycle.length + np.interp(within, totals, edges)
        return self.cycle.moved(times, middle - stride / 2 - positions)

    def _open_time_until(self, positions: Floats) -> Floats:
        edges, totals = self._edges_and_open_totals
        turns, within = np.divmod(positions - self.edges[0], self.cycle.length)
        return np.asarray(turns * totals[-1] + np.interp(within, edges, totals))

    def __str__(self) -> str:
        """Describes the open times, as in "Monday to Friday, 09:00 to 16:00"."""
        spans = list(zip(self.edges[::2], self.edges[1::2], strict=True))
        if self.cycle.is_year:
            names, stride = calendar.month_name[1:], self.cycle.stride
            months = [_spell_range(names[int(a)], names[int(b - stride)]) for a, b in spans]
            return joined(months, "and")
        phrases = []
        for hours, days in groupby(range(7), lambda day: self._spell_open_hours(spans, day)):
            names = [calendar.day_name[day] for day in days]
            if hours is not None:
                phrases.append(", ".join(filter(None, [_spell_range(names[0], names[-1]), hours])))
        return "; ".join(phrases)

    def _spell_open_hours(self, spans: list[tuple[float, float]], day: int) -> str | None:
        """Returns a day's open hours as text: "" if it is open all day, and None if closed."""
        stride, phase = self.cycle.stride, self.edges[0] % self.cycle.stride
        phase = 0 if stride - phase < HALF_SECOND else phase
        cut = [(max(start - day, phase), min(end - day, 1 + phase)) for start, end in spans]
        if not (cut := [(start, end) for start, end in cut if end - start > stride / 2]):
            return None
        if cut[0][1] - cut[0][0] > 1 - stride / 2:
            return ""
        clocks = ([format_duration(x).removesuffix(":00") for x in (a, b - stride)] for a, b in cut)
        return joined([_spell_range(*pair) for pair in clocks], "and")


def find_days_of_month(times: Floats, count: int) -> Floats | None:
    """Returns the `count` days of the month on which all the times fall, if there are such days.

    A day that a month lacks stands for its last, so 31 is the end of every month.
    """
    years, months, days = to_civil(np.unique(np.floor(times[~np.isnan(times)] + HALF_SECOND)))
    is_end = from_civil(years, months, days) == from_civil(years, months + 1, 0)
    found = np.unique(days[~is_end])
    if is_end.any() and days[is_end].max() > found.max(initial=0):
        found = np.append(found, 31)
    return found if len(found) == count else None


def _spell_range(first: str, last: str) -> str:
    return first if first == last else f"{first} to {last}"


def timetables(table: Table, time: Time, rows: Indexes) -> Iterator[tuple[Timetable, Array]]:
    """Yields each timetable that has closed times, with a mask of the `rows` that follow it."""
    followed = _timetable_index_per_row(table, time, rows)
    for at, opening in enumerate(time.open_times):
        if opening.edges and time.step:
            yield Timetable(Cycle(time.step), opening.edges), followed == at


def _timetable_index_per_row(table: Table, time: Time, rows: Indexes) -> Indexes:
    """Returns, for each row, the index in `time.open_times` of its series' timetable."""
    named = [(key, at) for at, opening in enumerate(time.open_times) for key in opening.series]
    if not named:
        return np.zeros(len(rows), np.intp)
    codes = []
    for place, name in enumerate(time.series):
        labels, wanted = np.unique([key[place] for key, _ in named], return_inverse=True)
        found = table[name].take(rows).lookup(labels.tolist(), name in time.any_case)
        codes.append(np.append(wanted, found))
    keys = np.zeros(len(named) + len(rows), np.int64)
    for column in codes:
        keys = keys.astype(np.int64) * (column.max() + 3) + column + 2
        keys = np.unique(keys, return_inverse=True)[1]
    by_key = np.zeros(keys.max() + 1, np.intp)
    by_key[keys[: len(named)]] = [at for _, at in named]
    return by_key[keys[len(named) :]]


def mark_closed_rows(table: Table, time: Time) -> Array:
    """Marks the rows that lie in their series' closed time."""
    times, marked = table[time.column].numbers(), np.zeros(len(table), bool)
    for timetable, follows in timetables(table, time, np.arange(len(table))):
        marked[follows] = timetable.is_closed(times[follows])
    return marked


def are_open_times_valid(time: Time) -> bool:
    """Tells whether open times loaded from a model file are well formed."""
    for opening in time.open_times:
        edges, cycle = np.array(opening.edges), Cycle(time.step or 1)
        if len(edges) % 2 or any(len(key) != len(time.series) or not key for key in opening.series):
            return False
        if len(edges) and not (np.diff(edges).min() > 1e-9 and np.ptp(edges) < cycle.length + 1e-9):
            return False
    return True


def find_open_times(table: Table, time: Time, series: Indexes) -> tuple[OpenTimes, ...]:
    """Returns the usual timetable, followed by those of any series that differ from it.

    Open times that `time` already has stand, so that new rows only add those of new series.
    """
    cycle, times = Cycle(time.step or 0), table[time.column].numbers()
    rows = np.flatnonzero(~np.isnan(times))
    fits = time.is_date and (cycle.is_year or (1 / cycle.step + 1e-6) % 1 < 2e-6)
    if not (fits and len(rows) and 1 < cycle.slots <= MOST_SLOTS):
        return time.open_times
    positions, series = cycle.positions(times[rows]), series[rows]
    phase = _find_usual_offset(positions, cycle.stride)
    ticks = np.rint((positions - phase) / cycle.stride).astype(np.int64)

    def edges(closed: Array) -> tuple[float, ...]:
        turns = np.flatnonzero(np.diff(closed, prepend=True, append=True))
        is_timetable = closed.any() and len(turns) <= 2 * MOST_SPANS
        return tuple((phase + turns * cycle.stride).tolist()) if is_timetable else ()

    known = time.open_times or (
        OpenTimes(edges(_mark_closed_slots(cycle, ticks, series, np.zeros_like(series))[0][0])),
    )
    others: dict[tuple[float, ...], Indexes] = {}
    firsts = np.zeros(series.max() + 1, np.intp)
    firsts[series] = rows
    if time.series and len(firsts) * cycle.slots <= 10 * len(rows):
        closed, is_settled = _mark_closed_slots(cycle, ticks, series, series)
        is_settled &= _timetable_index_per_row(table, time, firsts) == 0
        patterns, kinds = np.unique(closed[is_settled], axis=0, return_inverse=True)
        commonest = np.argsort(-np.bincount(kinds.ravel()), kind="stable")
        for kind in commonest[:MOST_TIMETABLES].tolist():
            others[edges(patterns[kind])] = firsts[is_settled][kinds.ravel() == kind]
    others.pop(known[0].edges, None)
    for pattern, members in others.items():
        labels = (table[name].take(members).texts() for name in time.series)
        known += (OpenTimes(pattern, tuple(zip(*labels, strict=True))),)
    return known


def _find_usual_offset(positions: Floats, stride: float) -> float:
    """Finds how far past the start of a period the rows usually are, such as half an hour."""
    angle = np.angle(np.exp(2j * np.pi * (positions % stride) / stride).sum())
    grain = max(round(stride * 86400) // 60, 1)  # seconds; a logger's jitter is no phase
    seconds = round(angle / (2 * np.pi) * stride * 86400 / grain) * grain
    return float(seconds % max(round(stride * 86400), 1) / 86400)


def _mark_closed_slots(
    cycle: Cycle, ticks: Indexes, series: Indexes, groups: Indexes
) -> tuple[Array, Array]:
    """Finds the slots of a cycle, such as Sundays, in which each group of series has no rows.

    It returns that mask, and one of the groups whose rows are regular enough to tell.
    """
    counts, chances = _count_rows_and_cycles(ticks, series, groups, cycle.slots)
    is_rare, is_sure, usual = _mark_rare_slots(counts, chances)
    if not cycle.is_year and cycle.stride < 1:  # a few days already show the nights
        daily = _count_rows_and_cycles(ticks, series, groups, cycle.slots // 7)
        nights = _mark_rare_slots(*daily)[1]
        is_sure |= np.tile(nights, 7)
    is_settled = (chances.min(axis=1) >= FEWEST_OWN_CYCLES) & (usual >= LEAST_OWN_FILL)
    return is_rare & is_sure, is_settled


def _count_rows_and_cycles(
    ticks: Indexes, series: Indexes, groups: Indexes, slots: int
) -> tuple[Indexes, Indexes]:
    """Counts each group's rows in each slot, and the cycles in which it could have had one.

    Those are the cycles that have any row of a series, between its first row and its last.
    """
    order = np.lexsort((ticks, series))
    (turns, within), series, groups = np.divmod(ticks[order], slots), series[order], groups[order]
    is_first = np.diff(series, prepend=-1) != 0
    is_last, size = np.roll(is_first, -1), groups.max() + 1

    def count(marked: Array) -> Indexes:
        cells = groups[marked] * slots + within[marked]
        return np.bincount(cells, minlength=size * slots).reshape(size, slots)

    cycles = np.bincount(groups[is_first | (np.diff(turns, prepend=0) != 0)], minlength=size)
    starts, ends = count(is_first), count(is_last)
    too_early = starts.sum(axis=1, keepdims=True) - starts.cumsum(axis=1)
    too_late = ends.cumsum(axis=1) - ends
    return count(np.ones(len(order), bool)), cycles[:, None] - too_early - too_late


def _mark_rare_slots(counts: Indexes, chances: Indexes) -> tuple[Array, Array, Floats]:
    """Returns masks of the rare and the significantly rare slots, and each group's usual fill."""
    shares = np.minimum(counts / np.maximum(chances, 1), 1)
    is_busy = shares >= shares.max(axis=1, keepdims=True) / 2
    usual = (shares * is_busy).sum(axis=1, keepdims=True) / is_busy.sum(axis=1, keepdims=True)
    expected, is_rare = chances * usual, shares < usual / 2
    # Three deviations, and three absences in a row where a series is otherwise whole.
    is_sure = expected - counts >= 3 * np.sqrt(np.maximum(expected * (1 - usual), 0)) + 2.5
    return is_rare, is_rare & is_sure, usual[:, 0]
