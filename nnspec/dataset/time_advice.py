"""Which column orders a table's rows, and the lines of a spec that would say so."""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from nnspec.arrays import Floats
from nnspec.dataset.repeats import comparison_keys, first_occurrences
from nnspec.diagnostics import SpecError, error
from nnspec.plan import Time
from nnspec.table import Column, Table, TextColumn
from nnspec.wording import as_column, escaped

MOST_SERIES_COLUMNS = 20  # among which a `time` line is looked for
FEWEST_MOVES = 10  # from one date to the next, which show that a table is in date order
_HOURS = re.compile(r"(?:.*[\W_])?(?:hr|hour)s?(?:[\W_].*)?", re.IGNORECASE)
_PART_OF_A_DAY = re.compile(
    r"he|hh|.*(?:time|period|slot|interval|stunde|heure|hora)", re.IGNORECASE
)
_PART_OF_A_YEAR = re.compile(r".*(?:month|mon|quarter|qtr|week|season|period|day).*", re.IGNORECASE)
YEARS = re.compile(r"(?:.*[\W_])?(?:year|yr|jahr|annee|année|año)s?", re.IGNORECASE)


def dates_of(table: Table) -> list[Column]:
    return [x.materialised for x in table.columns if x.kind == "number" and x.style.is_date]


def is_coded_date(column: Column) -> bool:
    """Tells whether a column holds dates written as numbers, such as 20240131."""
    if column.kind != "number" or column.style.noun != "number":
        return False
    values = column.loose_numbers()
    for codes in (values[:20], values):  # the first few settle nearly every column
        (years, rest), known = np.divmod(codes.astype(float), 10_000), ~np.isnan(codes)
        is_day = (np.abs(rest // 100 - 6.5) < 6) & (np.abs(rest % 100 - 16) < 16) & (rest % 1 == 0)
        if not (known.any() and ((np.abs(years - 2000) <= 200) & is_day)[known].all()):
            return False
    return True


def find_numeric_time_columns(table: Table) -> list[Column]:
    """Finds the columns of years, or of coded dates, that order the rows."""

    def are_years(column: Column) -> bool:
        is_named = column.kind == "number" and YEARS.fullmatch(column.name)
        return bool(is_named and not (np.abs(column.loose_numbers() - 1900.0) > 300).any())

    return [x for x in table.columns if (are_years(x) or is_coded_date(x)) and is_in_order(x)]


def is_in_order(column: Column) -> bool:
    """Tells whether a column's dates mostly rise, or mostly fall, from row to row."""
    times = column.loose_numbers()
    moves = np.diff(times[~np.isnan(times)])
    against, along = sorted(int(marked.sum()) for marked in (moves > 0, moves < 0))
    return along >= max(FEWEST_MOVES, 4 * against)


def first_fall(column: Column, or_repeat: bool = True) -> int | None:
    """Returns the first row whose date is not after all earlier rows' dates, or None."""
    readings, is_fall = [column.loose_numbers()], np.less_equal if or_repeat else np.less
    if isinstance(column, TextColumn):
        readings = [x.values[column.cells] for x in column.vocabulary.best_parses(column.style)]
    falls = [is_fall(times[1:], np.fmax.accumulate(times)[:-1]) for times in readings]
    return int(falls[0].argmax()) + 1 if all(map(np.any, falls)) else None


def make_date_order_error(table: Table, column: Column, row: int) -> SpecError:
    """Returns the error for a date that repeats or goes back, in a spec without `time`."""
    times = column.loose_numbers()
    verb = "repeats" if times[row] in times[:row] else "goes back in time"
    message = f"`{column.name}` {verb} here, so the row before is not the period before"
    lines = time_lines_for(table, column) or [f"time {as_column(escaped(column.name))}"]
    return error("unordered-rows", message, column.span(row), advise_writing_lines(lines))


def advise_writing_lines(lines: Sequence[str]) -> str:
    return f"write {' and '.join(f'`{line}`' for line in lines)} in the spec"


class RowKeys(NamedTuple):
    """The columns that, with a date, tell each row from all the others."""

    clock: str | None  # the time of day
    series: tuple[str, ...]


def suggest_time_lines(table: Table, targets: Sequence[str]) -> list[str]:
    """Returns the spec lines that declare a table's time column, if its rows are in date order."""
    others = table.select([name for name in table.names if name not in targets])
    if (column := find_time_column(others)) is None:
        return []
    return time_lines_for(others, column) or [f"time {as_column(escaped(column.name))}"]


def find_time_column(table: Table) -> Column | None:
    """Finds the dates or years that order the rows, overall or within each series."""
    for column in dates_of(table):
        times = column.loose_numbers()
        moves = np.sign(np.diff(times[~np.isnan(times)]))
        rises, falls = (moves > 0).sum(), (moves < 0).sum()
        has_series = 2 * len(np.unique(times)) <= len(times) and find_row_keys(table, column)
        # One series after another turns back once for each.
        turns = len(times) / len(np.unique(times)) if has_series else 0
        is_short = max(rises, falls) > 2 * turns + 2 and min(rises, falls) <= 2 * turns
        if is_short or is_in_order(column):
            return column
    # A year may be no more than a trait, as a car's is, unless each row has its own.
    return next((x for x in find_numeric_time_columns(table) if find_row_keys(table, x)), None)


def find_row_keys(table: Table, date: Column) -> RowKeys | None:
    """Finds the columns that give each row of one date a period or a series of its own."""
    dated = table.take(~date.missing)
    for columns in _suggest_series_columns(dated, date):
        if _count_distinct_rows(dated, [date, *columns]) == len(dated):
            clocks = (x.name for x in columns if date.style.is_date and _is_time_of_day(x))
            clock = next(clocks, None)
            return RowKeys(clock, tuple(x.name for x in columns if x.name != clock))
    return None


def time_lines_for(table: Table, date: Column) -> list[str]:
    """Returns the `time` line, and any `let`, that give each row a distinct period, or else []."""
    if (keys := find_row_keys(table, date)) is None:
        return []
    if keys.clock is None:
        return [write_time_line(Time(date.name, keys.series))]
    clock, (name, days) = (
        table[keys.clock],
        (as_column(escaped(x)) for x in (date.name, keys.clock)),
    )
    days += "" if clock.style.is_time else f" / {_guess_slots_per_day(clock)}"
    return [f"let moment = {name} + {days}", write_time_line(Time("moment", keys.series))]


def count_clock_days(clock: Column) -> Floats:
    """Returns a column of clock times, hours or shorter slots as parts of a day."""
    return clock.numbers() / (1 if clock.style.is_time else _guess_slots_per_day(clock))


def _suggest_series_columns(table: Table, date: Column) -> Iterator[tuple[Column, ...]]:
    """Yields sets of columns, likeliest first, that may tell apart the rows of one date."""
    yield ()
    counts = np.unique(comparison_keys(table[date.name]), return_counts=True)[1]
    # Where few dates repeat, any column would tell them apart by chance.
    most = 2 * counts.max(initial=0) if 1.5 * len(counts) <= len(table) else 0
    others = (x for x in table.columns if x.name != date.name)
    sizes = {
        x: size
        for x in others
        if 1 < (size := len(np.unique(comparison_keys(x)))) <= most
        if x.kind == "category" or x.style.is_time or not (x.loose_numbers() % 1 > 0).any()
        if not _is_date_subdivision(x, date)
    }
    is_plain_number = {x: x.kind != "category" and not _is_time_of_day(x) for x in sizes}
    likely = sorted(sizes, key=lambda x: (is_plain_number[x], sizes[x]))[:MOST_SERIES_COLUMNS]
    yield from combinations(likely, 1)
    labels = [x for x in likely if not is_plain_number[x]]
    for pool in (labels, likely) if labels != likely else (likely,):
        yield from combinations(pool, 2)
        # Several flags are rather the dummies of a month or a quarter.
        keys = [x for x in pool if not is_plain_number[x] or sizes[x] > 2]
        needed = _drop_needless_keys(table, date, keys) if keys[2:] else []
        # Enough columns tell any rows apart, but then they make far too many series.
        if needed and _count_distinct_rows(table, needed) <= most:
            yield tuple(x for x in table.columns if x in needed)


def _drop_needless_keys(table: Table, date: Column, keys: list[Column]) -> list[Column]:
    """Returns the keys without those that the date can do without, trying the last ones first."""
    if _count_distinct_rows(table, [date, *keys]) < len(table):
        return []
    for column in keys[::-1]:
        fewer = [x for x in keys if x is not column]
        keys = fewer if _count_distinct_rows(table, [date, *fewer]) == len(table) else keys
    return keys


def _count_distinct_rows(table: Table, columns: Sequence[Column]) -> int:
    firsts = first_occurrences(table.select([column.name for column in columns]))
    return int(np.count_nonzero(firsts == np.arange(len(table))))


def _is_time_of_day(column: Column) -> bool:
    """Tells whether a column holds clock times, or numbers a day's hours or shorter slots."""
    return column.kind == "number" and (column.style.is_time or _guess_slots_per_day(column) > 0)


def _guess_slots_per_day(column: Column) -> int:
    """Returns 24, 48 or 96 if the column seems to count parts of a day, and else 0."""
    low, high = map(float, column.extremes)
    if _HOURS.fullmatch(column.name) and high <= 24:
        return 24
    span = high - low + 1
    return int(span) if span in (24, 48, 96) and _PART_OF_A_DAY.fullmatch(column.name) else 0


def _is_date_subdivision(column: Column, date: Column) -> bool:
    """Tells whether a column is named like a subdivision of `date` but cannot be added to it."""
    if not date.style.is_date and not is_coded_date(date):
        return bool(_PART_OF_A_YEAR.fullmatch(column.name))
    is_named = _HOURS.fullmatch(column.name) or _PART_OF_A_DAY.fullmatch(column.name)
    return bool(is_named and not (date.style.is_date and _is_time_of_day(column)))


def write_time_line(time: Time) -> str:
    """Writes the `time` statement."""
    name, *series = (as_column(escaped(name)) for name in (time.column, *time.series))
    per = f" per {', '.join(series)}" if series else ""
    return f"time local({name}){per}" if time.is_local else f"time {name}{per}"
