"""Rows in time: each one's series and period, and which row lies some periods from it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.dataset.repeats import comparable, first_occurrences
from nnspec.diagnostics import SpecError, error
from nnspec.plan import Time
from nnspec.table import Column, Table, TextColumn
from nnspec.table.dates import HALF_SECOND, YEAR, weekday
from nnspec.wording import as_column, escaped

MONTH = YEAR / 12
MOST_PERIODS = 2**31
SLACK = 0.25  # of a step, by which a time may be off its period
LEAST_SINGLE_STEPS = 0.1  # of the distances, for the shortest to count as the step
DAYS_TO_SHOW_A_WEEK = 21
MOST_SERIES_COLUMNS = 20  # among which a `time` line is looked for
_HOURS = re.compile(r"(?:.*[\W_])?(?:hr|hour)s?(?:[\W_].*)?", re.IGNORECASE)
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


@dataclass(frozen=True, eq=False)
class Timeline:
    """Each row's series, and its period from that series' first. A row with no time has -1."""

    series: Indexes
    periods: Indexes
    members: Indexes  # the rows that others may look back to

    @staticmethod
    def of(table: Table, time: Time | None, files: Indexes | None = None) -> "Timeline":
        """Goes by `time`, or else by the order of the rows. No series runs across `files`."""
        files = np.zeros(len(table), np.intp) if files is None else files
        return _by_time(table, time, files) if time and time.step else _by_position(table, files)

    def rows_at(self, series: Indexes, periods: Indexes) -> Indexes:
        """The row of each series and period, or -1."""
        keys, rows = self._index
        wanted = _key(series, periods)
        places = np.searchsorted(keys[:-1], wanted)
        return np.where((keys[places] == wanted) & (periods >= 0), rows[places], -1)

    def before(self, steps: int) -> Indexes:
        return self.rows_at(self.series, self.periods - steps)

    def among(self, marked: Array) -> "Timeline":
        """The timeline on which only the marked rows can be found."""
        return replace(self, members=self.members[marked[self.members]])

    def latest(self, series: Indexes, periods: Indexes) -> Indexes:
        """The last row that is in each series and not after each period, or -1."""
        keys, rows = self._index
        found = rows[np.searchsorted(keys[:-1], _key(series, periods), side="right") - 1]
        return np.where((found >= 0) & (self.series[found] == series) & (periods >= 0), found, -1)

    @cached_property
    def _index(self) -> tuple[Indexes, Indexes]:
        """The members' keys in order and their rows, with one more for whatever is not found."""
        keys = _key(self.series[self.members], self.periods[self.members])
        order = np.argsort(keys, kind="stable")
        return np.append(keys[order], -1), np.append(self.members[order], -1)


def _key(series: Indexes, periods: Indexes) -> Indexes:
    return series.astype(np.int64) * 2 * MOST_PERIODS + periods


def _by_position(table: Table, files: Indexes) -> Timeline:
    """Rows of empty cells are no step, unless they end the table."""
    counts = np.ones(len(table), bool) if table.empty is None else ~table.empty
    counts[np.flatnonzero(counts).max(initial=-1) + 1 :] = True
    ranks = np.cumsum(counts) - counts
    return Timeline(files, ranks - ranks[np.searchsorted(files, files)], np.flatnonzero(counts))


def _by_time(table: Table, time: Time, files: Indexes) -> Timeline:
    assert time.step is not None
    series = series_of(table, time, files)
    rows, distances = _distances(_open_days(table[time.column], time), series)
    steps = distances / time.step
    is_first = np.isnan(steps)
    whole = np.where(is_first, 0, np.rint(steps))
    if (faults := ~is_first & ((whole == 0) | (np.abs(steps - whole) > SLACK))).any():
        at = int(faults.argmax())
        raise _misplaced(table, time, rows[at - 1], rows[at], is_repeat=not distances[at])
    if whole.sum() >= MOST_PERIODS:
        message = f"`{time.column}` spans more periods than the limit of {MOST_PERIODS:,}"
        raise error("too-large", message, table[time.column].span(int(rows[whole.argmax()])))
    counted, periods = np.cumsum(whole).astype(np.int64), np.full(len(table), -1)
    periods[rows] = counted - np.maximum.accumulate(counted * is_first)
    return Timeline(series, periods, rows)


def series_of(table: Table, time: Time, files: Indexes) -> Indexes:
    """Numbers each row's series, in an order that does not depend on that of the rows."""
    series = files.astype(np.intp)
    for name in time.series:
        labels = np.unique(comparable(table[name]), return_inverse=True)[1]
        series = np.unique(series * len(table) + labels, return_inverse=True)[1]
    return series


def _distances(times: Floats, series: Indexes) -> tuple[Indexes, Floats]:
    """The rows that have a time, by series and time, and how long after the row before each is."""
    rows = np.flatnonzero(~np.isnan(times))
    rows = rows[np.lexsort((times[rows], series[rows]))]
    is_first = np.diff(series[rows], prepend=-1) != 0
    return rows, np.where(is_first, np.nan, np.diff(times[rows], prepend=np.nan))


def _open_days(column: Column, time: Time) -> Floats:
    """The times, with the weekdays that have no periods cut out."""
    times = column.numbers()
    if not time.weekdays:
        return times
    days = weekday(times)
    if (is_closed := ~np.isin(days, time.weekdays) & ~np.isnan(times)).any():
        row = int(is_closed.argmax())
        name = _WEEKDAYS[int(days[row])]
        message = f"`{column.name}` is a {name} here, which the training rows never were"
        raise error("uneven-time", message, column.span(row), "correct the date, or remove the row")
    weeks = np.floor((times + HALF_SECOND - days + 3) / 7)
    closed = np.setdiff1d(np.arange(7), time.weekdays)
    return np.asarray(times - weeks * len(closed) - np.searchsorted(closed, days))


def _misplaced(table: Table, time: Time, earlier: int, row: int, is_repeat: bool) -> SpecError:
    column = table[time.column]
    first, second = (column.style.spell(float(x)) for x in column.numbers()[[earlier, row]])
    line = table.places.lines[earlier]
    if is_repeat:
        message = f"`{column.name}` is {second} both here and in line {line}"
        advice = "a series has one row for each period: remove one, or name the series with `per`"
        if lines := _lines_for(table, column):
            advice = f"a series has one row for each period: {as_advice(lines)}"
        return error("repeated-time", message, column.span(int(row)), advice)
    message = f"`{column.name}` goes from {first} in line {line} to {second} here, off its steps"
    advice = "earlier rows need evenly spaced times: correct it, or order by a column that counts"
    return error("uneven-time", message, column.span(int(row)), advice)


def with_step(table: Table, time: Time) -> Time:
    """Finds the length of a period, and the weekdays that have any."""
    column, series = table[time.column], series_of(table, time, np.zeros(len(table), np.intp))
    times = column.numbers()
    known = times[~np.isnan(times)]
    _refuse_coded_dates(column, known)
    step = _step(_distances(times, series)[1], time.is_date)
    if time.is_date and step < 1 + SLACK and len(known) and np.ptp(known) >= DAYS_TO_SHOW_A_WEEK:
        days = tuple(map(int, np.unique(weekday(known))))
        time = replace(time, weekdays=days if len(days) < 7 else ())
    return replace(time, step=step)


def _step(distances: Floats, is_date: bool) -> float:
    """The usual distance; or the shortest, if it is no rarity and most periods are missing."""
    distances = np.sort(distances[distances > 0])
    if not len(distances):
        return 1.0
    usual = distances[int(LEAST_SINGLE_STEPS * len(distances))]
    singles = distances[np.abs(distances / usual - 1) <= SLACK]
    step = float(singles.mean())
    if not is_date:
        return float(f"{step:.9g}")
    months = round(step / MONTH)
    is_fixed = np.ptp(singles) == 0 and step % 7 == 0  # four weeks are no month
    if months and abs(step / (months * MONTH) - 1) < SLACK / 2 and not is_fixed:
        return months * MONTH
    return float(np.round(np.median(singles) * 86400, 3)) / 86400 or step


def _refuse_coded_dates(column: Column, times: Floats) -> None:
    """As plain numbers, 201412 and 201501 would be 89 periods apart."""
    name = as_column(escaped(column.name))
    month, day = f"mod({name}, 100)", f"mod(floor({name} / 100), 100), mod({name}, 100)"
    for scale, parts in ((100, month), (10_000, day)):
        years, months = times // scale, times // (scale // 100) % 100
        are_dates = (times % 1 == 0) & (years >= 1000) & (years < 3000) & (abs(months - 6.5) < 6)
        if are_dates.all() and (times % 100 <= 31).all() and len(np.unique(times // 100)) > 1:
            message = f"`{column.name}` holds dates as plain numbers, such as {times[0]:.0f}"
            lines = [f"let moment = date(floor({name} / {scale}), {parts})", "time moment"]
            raise error("uneven-time", message, column.span(0), as_advice(lines))


def dates_of(table: Table) -> list[Column]:
    return [each for each in table.columns if each.style.is_date and each.kind == "number"]


def first_fall(column: Column) -> int | None:
    """The first row whose date is no later than one before it, however 01/02/24 is read."""
    readings = [column.loose_numbers()]
    if isinstance(column, TextColumn):
        readings = [x.values[column.cells] for x in column.vocabulary.best_readings(column.style)]
    falls = [times[1:] <= np.fmax.accumulate(times)[:-1] for times in readings]
    return int(falls[0].argmax()) + 1 if all(map(np.any, falls)) else None


def out_of_order(table: Table, column: Column, row: int) -> SpecError:
    """The error for a table without `time`, whose earlier rows are not earlier."""
    times = column.loose_numbers()
    verb = "repeats" if times[row] in times[:row] else "goes back in time"
    message = f"`{column.name}` {verb} here, so the row before is not the period before"
    lines = _lines_for(table, column) or [f"time {as_column(escaped(column.name))}"]
    return error("unordered-rows", message, column.span(row), as_advice(lines))


def as_advice(lines: Sequence[str]) -> str:
    return f"write {' and '.join(f'`{line}`' for line in lines)} in the spec"


def time_lines(table: Table, targets: Sequence[str]) -> list[str]:
    """The lines that state the time of a table in date order, rising or falling; else none."""
    others = table.select([name for name in table.names if name not in targets])
    for column in dates_of(others):
        times = column.loose_numbers()
        moves = np.sign(np.diff(times[~np.isnan(times)]))
        rises, falls = (moves > 0).sum(), (moves < 0).sum()
        lines = _lines_for(others, column) if 2 * len(np.unique(times)) <= len(times) else []
        # One series after another turns back once for each.
        turns = len(times) / len(np.unique(times)) if lines else 0
        if max(rises, falls) > 2 * turns + 2 and min(rises, falls) <= 2 * turns:
            return lines or [f"time {as_column(escaped(column.name))}"]
    return []


def _lines_for(table: Table, date: Column) -> list[str]:
    """The lines by which each row has a period of its own, if any can be found."""
    name, dated = as_column(escaped(date.name)), table.take(~date.missing)
    for columns in _companions(dated, date):
        firsts = first_occurrences(dated.select([date.name, *(each.name for each in columns)]))
        if (firsts == np.arange(len(dated))).all():
            clocks = [each for each in columns if date.style.is_date and _is_clock(each)][:1]
            series = ", ".join(as_column(escaped(x.name)) for x in columns if x not in clocks)
            per = f" per {series}" if series else ""
            if not clocks:
                return [f"time {name}{per}"]
            days = as_column(escaped(clocks[0].name)) + ("" if clocks[0].style.is_time else " / 24")
            return [f"let moment = {name} + {days}", f"time moment{per}"]
    return []


def _companions(table: Table, date: Column) -> Iterator[tuple[Column, ...]]:
    """None, and then one or two columns with about as many values as a date has rows."""
    yield ()
    counts = np.unique(comparable(table[date.name]), return_counts=True)[1]
    # Where few dates repeat, any column would tell them apart by chance.
    most = 2 * counts.max(initial=0) if 1.5 * len(counts) <= len(table) else 0
    sizes = {
        each: size
        for each in table.columns
        if each.name != date.name and 1 < (size := len(np.unique(comparable(each)))) <= most
        if each.kind == "category" or each.style.is_time or _are_whole(each.loose_numbers()).all()
    }
    likely = sorted(sizes, key=lambda x: (x.kind != "category" and not _is_clock(x), sizes[x]))
    for count in (1, 2):
        yield from combinations(likely[:MOST_SERIES_COLUMNS], count)


def _are_whole(values: Floats) -> Array:
    return np.asarray(~(values % 1 > 0))


def _is_clock(column: Column) -> bool:
    """Whether it holds the time of day, or the hour."""
    if column.kind != "number" or column.style.is_time:
        return column.kind == "number"
    return bool(_HOURS.fullmatch(column.name) and np.nanmax(column.loose_numbers()) <= 24)
