"""What the distinct spellings of a column mean as numbers, dates or times."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Literal

import numpy as np

from nnspec.arrays import Array, Floats
from nnspec.table import dates, numerals
from nnspec.table.dates import ORDERS, DateOrder, Zone, format_date, format_duration, parse_time
from nnspec.table.numerals import ABSENT, MARKS, Mark, parse_formatted_numbers, plain_numbers, spell
from nnspec.table.stamps import TURNING_YEAR, Form, ParsedDates, is_date

_PROBES = 50
_FEW_SPELLINGS = 2000


@dataclass(frozen=True)
class Style:
    """A column's number or date format, such as its decimal mark. None means not yet known."""

    is_date: bool = False
    decimal: Mark | None = None
    dates: DateOrder | None = None
    is_time: bool = False  # times of day or durations, counted in days
    sign: str | None = ""  # the currency or percent sign of its numbers
    whole: bool = False  # training saw only whole numbers, so 2.400 is no obvious decimal
    zone: Zone | None = None  # whose clock its dates show, if they have offsets
    first_year: int | None = None  # of the hundred in which a two-digit year lies
    short_periods: bool = False  # Feb-15 is a month, and no day
    exact_case: bool = False  # `Yes` never stands for the label `yes`, nor `1` for `true`
    binary_singles: bool = False  # a formula takes a single-precision 0.2 as 0.200000003

    @property
    def noun(self) -> Literal["number", "date", "time"]:
        return "date" if self.is_date else "time" if self.is_time else "number"

    def spell(self, value: float) -> str:
        """Formats a value as a date, a time or a number, and NaN as empty text."""
        return (format_date if self.is_date else format_duration if self.is_time else spell)(value)

    @property
    def convention(self) -> Mark | DateOrder | None:
        """Gives the date order or the decimal mark, whichever applies."""
        return self.dates if self.is_date else self.decimal


@dataclass(frozen=True, eq=False)
class Reading:
    """The value, or NaN, of each spelling in one style. `rival` holds equally likely values."""

    values: Floats
    style: Style
    rival: Floats | None = None
    signs: Array | None = None  # each spelling's currency or percent sign, if any has one
    offsets: Floats | None = None  # each date's hours ahead of UTC, if any has an offset
    short_years: Array | None = None  # marks the dates with two-digit years, if there are any


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A column's distinct cell texts, trimmed, which all selections of its rows share."""

    spellings: tuple[str, ...]
    declared: bool = False  # the file says that these are categories, in this order
    missing: frozenset[str] = frozenset({"", "?"})
    stated: Style = Style()
    among_decimal_commas: bool = False  # so that 1.255 may be over a thousand
    are_strings: bool = False  # the source has types, and gave these as text
    are_amounts: bool = False  # a model reads these as numbers, so long ones are no identifiers
    shows_marks: bool = True  # its decimal marks are the writer's, and not those of typed numbers
    # The spellings of cells that came as numbers or times, whose points and colons are in no doubt.
    typed: frozenset[str] = frozenset()
    _readings: dict[Hashable, list[Reading]] = field(default_factory=dict, init=False, repr=False)

    @property
    def is_small(self) -> bool:
        """Tells whether there are so few spellings that reading them all is cheap."""
        return self.declared or len(self.spellings) <= _FEW_SPELLINGS

    @cached_property
    def blank(self) -> Array:
        """Marks the spellings, such as `?`, that mean a missing value in a column of any kind."""
        return np.fromiter(map(self.missing.__contains__, self.spellings), bool)

    @cached_property
    def absent(self) -> Array:
        """Marks the spellings, such as `?` and `NA`, that mean a missing value among numbers."""
        is_absent = map(ABSENT.__contains__, map(str.lower, self.spellings))
        return np.asarray(self.blank | np.fromiter(is_absent, bool))

    @cached_property
    def blank_index_and_vocabulary(self) -> tuple[int, Vocabulary]:
        """Returns the index of the empty spelling, and the vocabulary with it added if need be."""
        if "" in self.spellings:
            return self.spellings.index(""), self
        return len(self.spellings), replace(self, spellings=(*self.spellings, ""))

    @cached_property
    def reading(self) -> Reading:
        """Returns the spellings parsed as numbers, dates or times, whichever fits most of them."""
        if self.stated.is_date:
            return self.read_as(self.stated)
        readings = [self.read_as(Style())]
        unread = np.flatnonzero(np.isnan(readings[0].values) & ~self.absent)
        probes = [self.spellings[index] for index in unread[:_PROBES]]
        if any(is_date(text, Form.SHORT_PERIOD) for text in probes):
            readings.append(self.read_as(Style(is_date=True)))
        if not np.isnan([parse_time(text) for text in probes]).all():
            readings.append(self.read_as(Style(is_time=True)))
        return max(readings, key=_count_parsed)

    def read_as(self, known: Style) -> Reading:
        """Reads the spellings as the numbers, dates or times of a column whose style is known.

        A known date order always holds, since one mistyped date must not turn all the others
        round. A known decimal mark settles only what the spellings leave open.
        """
        readings = self.readings(known)
        usual = [reading for reading in readings if reading.style.convention == known.convention]
        if known.is_date and usual:
            return usual[0]
        first, *others = best = self.best_parses(known)
        rivals = [x for x in others if not np.array_equal(x.values, first.values, equal_nan=True)]
        is_belied = known.decimal == "." and self.among_decimal_commas
        if rivals and usual and usual[0] in best and not is_belied:
            return usual[0]
        if rivals and (known.is_date or self._may_use_thousands_points(known)):
            return replace(first, rival=rivals[0].values)
        if known.is_date:
            return replace(first, style=replace(first.style, dates=None)) if others else first
        return replace(first, style=replace(first.style, decimal=self._mark_to_keep(first, best)))

    def readings(self, known: Style) -> list[Reading]:
        """Parses the spellings once for each date order or decimal mark that could apply."""
        key = known.noun, known.zone, known.first_year, known.short_periods
        if key not in self._readings:
            read = self._read_times if known.is_time else self._read_numbers
            readings = self._read_dates(known) if known.is_date else read()
            for reading in readings:
                reading.values[self.absent] = np.nan
            self._readings[key] = readings
        return self._readings[key]

    def best_parses(self, known: Style) -> list[Reading]:
        """Returns the `readings` that give a value to the most spellings."""
        readings = self.readings(known)
        counts = list(map(_count_parsed, readings))
        return [x for x, count in zip(readings, counts, strict=True) if count == max(counts)]

    @cached_property
    def _has_commas(self) -> bool:
        return "," in "".join(self.spellings)

    def _may_use_thousands_points(self, known: Style) -> bool:
        """Tells whether there is evidence that the point in a number like 1.255 marks thousands."""
        signs = (self._has_commas, self.among_decimal_commas, known.whole)
        return any(signs) or numerals.suggests_thousands_points(self.spellings)

    def _mark_to_keep(self, chosen: Reading, best: Sequence[Reading]) -> Mark | None:
        """Returns the decimal mark that a model should store, or None if the cells prove none."""
        if len(best) > 1:
            return "," if self.among_decimal_commas else None
        return chosen.style.decimal if self._has_commas or chosen.style.decimal == "," else None

    def _read_numbers(self) -> list[Reading]:
        marks = [self.stated.decimal] if self.stated.decimal else MARKS
        cells = tuple(compress(self.spellings, ~self.absent))
        if (numbers := plain_numbers(cells)) is not None:  # as programs write them, which is quick
            values = np.full(len(self.spellings), np.nan)
            values[~self.absent] = numbers
            if "." not in "".join(self.spellings).lower().replace("n.a.", ""):
                return [Reading(values.copy(), Style(decimal=mark)) for mark in marks]
            if "," not in marks or ("." in marks and not numerals.points_may_group(self.spellings)):
                return [Reading(values, Style(decimal="."))]
        return [self._parse_with_decimal_mark(mark) for mark in marks]

    def _parse_with_decimal_mark(self, mark: Mark) -> Reading:
        values, signs = parse_formatted_numbers(self.spellings, mark)
        if mark == "," and self.typed:
            values[["." in text and text in self.typed for text in self.spellings]] = np.nan
        counted = ~np.isnan(values) & ~self.absent & (values != 0)
        kinds, counts = np.unique(signs[counted], return_counts=True)
        if not any(kinds):
            return Reading(values, Style(decimal=mark))
        sign = kinds[-1]
        if len(kinds) > 1 and (len(kinds) > 2 or "" not in kinds or "%" in kinds):
            # Dollars among euros, or 5 among percentages, are not on one scale.
            sign = kinds[counts.argmax()]
            values[counted & (signs != sign)] = np.nan
        return Reading(values, Style(decimal=mark, sign=str(sign)), signs=signs)

    @cached_property
    def _stamps(self) -> ParsedDates:
        return ParsedDates.of(self.spellings, self._date_orders)

    @property
    def _date_orders(self) -> Sequence[DateOrder]:
        return [self.stated.dates] if self.stated.dates else ORDERS

    def _read_dates(self, known: Style) -> list[Reading]:
        """Returns a reading of the spellings as dates for each possible order of day and month."""
        stamps, zone = self._stamps, self.stated.zone or known.zone
        given_year = self.stated.first_year or known.first_year
        form = max(stamps.loosest_form(~self.absent), Form.PERIOD if given_year else Form.DATE)
        if known.short_periods or (self.stated.first_year and not self.stated.is_date):
            form = Form.SHORT_PERIOD
        is_read = (stamps.forms <= form) & ~self.absent
        has_short_periods = bool((stamps.forms[is_read] == Form.SHORT_PERIOD).any())
        short_years = stamps.has_short_year & is_read

        def reading(order: DateOrder, days: Floats) -> Reading:
            days = np.where(is_read, days, np.nan)
            first_year = given_year or stamps.first_year(days)
            days = stamps.expand_two_digit_years(days, first_year or 1900 + TURNING_YEAR)
            days, offsets = dates.convert_to_zone(days, stamps.offsets, zone)
            style = Style(True, dates=order, zone=zone, first_year=first_year)
            style = replace(style, short_periods=has_short_periods)
            marks = short_years if short_years.any() else None
            return Reading(days, style, offsets=offsets, short_years=marks)

        return list(map(reading, self._date_orders, stamps.days.T))

    def _read_times(self) -> list[Reading]:
        values = np.array([parse_time(text) for text in self.spellings], np.float64)
        colons = np.array([text.count(":") for text in self.spellings], np.intp)
        is_written = np.array([text not in self.typed for text in self.spellings], bool)
        if len(counts := colons[~np.isnan(values) & is_written]):
            # Beside 1:02:10, 59:30 may be minutes and seconds, so the two forms do not mix.
            values[is_written & (colons != np.bincount(counts).argmax())] = np.nan
        return [Reading(values, Style(is_time=True))]


def _count_parsed(reading: Reading) -> int:
    return int(np.count_nonzero(~np.isnan(reading.values)))
