"""The columns that may give the periods of a file's series, for a first spec."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nnspec.arrays import Floats
from nnspec.dataset.time_advice import YEARS, dates_of, find_time_column, is_in_order
from nnspec.table import Column, NumberColumn, Table
from nnspec.table.dates import from_civil
from nnspec.wording import as_column, escaped

_PREFIX = r"(?:.*[\W_])?"
_MONTHS = re.compile(rf"{_PREFIX}(?:month|mon|mnth|mo|monat|mois|mes)", re.IGNORECASE)
_QUARTERS = re.compile(rf"{_PREFIX}(?:quarter|qtr|quartal|trimestre)|q", re.IGNORECASE)
_DAYS = re.compile(rf"{_PREFIX}(?:day|tag|jour)", re.IGNORECASE)
_TIMES = re.compile(r"t|time|date|period|year|yr|quarter|month|week|day", re.IGNORECASE)
_MADE_NAMES = ("period", "period_start")


class PossibleTime(NamedTuple):
    """A column, of the file or made from some of its columns, that may count periods."""

    column: Column
    parts: tuple[str, ...]  # the file's columns that give it
    lets: tuple[str, ...] = ()  # the lines that make it
    is_calendar: bool = True  # and no mere count, which may as well be an input


def list_possible_times(table: Table, taken: Table) -> Iterator[PossibleTime]:
    """Yields what may count a table's periods, the likeliest first.

    A made column gets a name that no column of `taken` has.
    """
    ordering = find_time_column(table)
    for date in [ordering] if ordering and ordering.style.is_date else dates_of(table)[:1]:
        yield PossibleTime(date, (date.name,))
    if name := next((x for x in _MADE_NAMES if taken.find(x) is None), None):
        yield from _join_year_and_parts(table, name)
    if ordering and not ordering.style.is_date:
        yield PossibleTime(ordering, (ordering.name,))
    for column in filter(is_named_as_time, table.columns):
        is_calendar = holds_years(column) and is_in_order(column)
        yield PossibleTime(column.materialised, (column.name,), (), is_calendar)


def is_named_as_time(column: Column) -> bool:
    """Tells whether a column holds plain numbers under a name such as `time` or `week`."""
    return bool(_TIMES.fullmatch(column.name)) and column.holds_plain_numbers


def holds_years(column: Column) -> bool:
    low, high = map(float, column.extremes)
    return low >= 1600 and high <= 2200


def _join_year_and_parts(table: Table, name: str) -> Iterator[PossibleTime]:
    """Yields the dates that a year makes with a month, with a month and a day, or a quarter."""

    def find(pattern: re.Pattern[str], least: int, most: int) -> Column | None:
        named = (x for x in table.columns if pattern.fullmatch(x.name) and x.holds_plain_numbers)
        allowed = np.arange(least, most + 1)
        return next((x for x in named if np.isin(x.loose_numbers(), allowed).all()), None)

    def join(formula: str, days: Floats, *parts: Column) -> PossibleTime:
        names = tuple(part.name for part in parts)
        line = f"let {name} = {formula.format(*(as_column(escaped(x)) for x in names))}"
        return PossibleTime(NumberColumn(name, days, table.places, 0, True), names, (line,))

    if (year := find(YEARS, 1600, 2200)) is None:
        return
    years = year.numbers()
    if month := find(_MONTHS, 1, 12):
        if day := find(_DAYS, 1, 31):
            days = from_civil(years, month.numbers(), day.numbers())
            yield join("date({}, {}, {})", days, year, month, day)
        yield join("date({}, {})", from_civil(years, month.numbers(), 1), year, month)
    if quarter := find(_QUARTERS, 1, 4):
        days = from_civil(years, 3 * quarter.numbers() - 2, 1)
        yield join("date({}, 3 * {} - 2)", days, year, quarter)
