"""What the distinct spellings of a column mean as numbers, dates or times."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from nnspec.arrays import Array, Floats
from nnspec.table.dates import (
    ORDERS,
    DateOrder,
    is_date,
    spell_date,
    spell_time,
    written_date,
    written_time,
)
from nnspec.table.numerals import (
    ABSENT,
    MARKS,
    Mark,
    may_group_by_points,
    plain_numbers,
    points_may_group,
    spell,
    written_number,
)

_PROBES = 50


@dataclass(frozen=True)
class Style:
    """How a column writes its values. None stands where nothing has shown or stated it."""

    is_date: bool = False
    decimal: Mark | None = None
    dates: DateOrder | None = None
    is_time: bool = False  # times of day or durations, counted in days
    sign: str | None = ""  # the currency or percent sign of its numbers
    whole: bool = False  # training saw only whole numbers, so 2.400 is no obvious decimal

    @property
    def noun(self) -> Literal["number", "date", "time"]:
        return "date" if self.is_date else "time" if self.is_time else "number"

    def spell(self, value: float) -> str:
        """A value's shortest plain text; nothing for a missing one."""
        return (spell_date if self.is_date else spell_time if self.is_time else spell)(value)

    @property
    def convention(self) -> Mark | DateOrder | None:
        """The date order or the decimal mark, whichever applies."""
        return self.dates if self.is_date else self.decimal


@dataclass(frozen=True, eq=False)
class Reading:
    """A value for each spelling, NaN where it has none; and another, if both are possible."""

    values: Floats
    style: Style
    rival: Floats | None = None
    signs: Array | None = None  # each spelling's currency or percent sign, if any has one


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A column's distinct spellings, trimmed. Every selection of its rows shares this."""

    spellings: tuple[str, ...]
    declared: bool = False  # the file says that these are categories, in this order
    missing: frozenset[str] = frozenset({"", "?"})
    stated: Style = Style()
    among_decimal_commas: bool = False  # so that 1.255 may be over a thousand
    are_strings: bool = False  # the source has types, and gave these as text
    _readings: dict[str, list[Reading]] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def blank(self) -> Array:
        """The spellings that are missing in any column."""
        return np.fromiter(map(self.missing.__contains__, self.spellings), bool)

    @cached_property
    def absent(self) -> Array:
        """The spellings that are missing in a column of numbers."""
        absent, words = self.blank.copy(), np.flatnonzero(np.isnan(self._plain))
        absent[words] |= np.array([self.spellings[at].lower() in ABSENT for at in words], bool)
        return absent

    @cached_property
    def with_blank(self) -> tuple[int, Vocabulary]:
        """The index of an empty cell, in a vocabulary that has one."""
        if "" in self.spellings:
            return self.spellings.index(""), self
        return len(self.spellings), replace(self, spellings=(*self.spellings, ""))

    @cached_property
    def reading(self) -> Reading:
        """As numbers, dates or times, whichever explains most spellings."""
        readings = [self.read_as(Style())]
        unread = np.flatnonzero(np.isnan(readings[0].values) & ~self.absent)
        probes = [self.spellings[index] for index in unread[:_PROBES]]
        if any(map(is_date, probes)):
            readings.append(self.read_as(Style(is_date=True)))
        if not np.isnan([written_time(text) for text in probes]).all():
            readings.append(self.read_as(Style(is_time=True)))
        return max(readings, key=_explained)

    def read_as(self, known: Style) -> Reading:
        """Reads the spellings as the numbers, dates or times of a column whose style is known.

        A known date order always holds, since one mistyped date must not turn all the others
        round. A known decimal mark settles only what the spellings leave open.
        """
        readings = self.readings(known)
        usual = [each for each in readings if each.style.convention == known.convention]
        if known.is_date and usual:
            return usual[0]
        first, *others = best = self.best_readings(known)
        rivals = [each for each in others if not _same(each.values, first.values)]
        is_belied = known.decimal == "." and self.among_decimal_commas
        if rivals and usual and usual[0] in best and not is_belied:
            return usual[0]
        if rivals and (known.is_date or self._doubts_points(known)):
            return replace(first, rival=rivals[0].values)
        if known.is_date:
            return replace(first, style=Style(is_date=True)) if others else first
        return replace(first, style=replace(first.style, decimal=self._mark_to_keep(first, best)))

    def readings(self, known: Style) -> list[Reading]:
        """A reading for each date order or decimal mark that could apply."""
        if known.noun not in self._readings:
            read = self._dates if known.is_date else self._times if known.is_time else self._numbers
            readings = read()
            for each in readings:
                each.values[self.absent] = np.nan
            self._readings[known.noun] = readings
        return self._readings[known.noun]

    def best_readings(self, known: Style) -> list[Reading]:
        """Those of the `readings` that explain most spellings."""
        most = max(map(_explained, self.readings(known)))
        return [each for each in self.readings(known) if _explained(each) == most]

    @cached_property
    def _plain(self) -> Floats:
        return plain_numbers(self.spellings)

    @cached_property
    def _has_commas(self) -> bool:
        return "," in "".join(self.spellings)

    def _doubts_points(self, known: Style) -> bool:
        """Whether there is a reason not to take the likes of 1.255 for decimals."""
        signs = (self._has_commas, self.among_decimal_commas, known.whole)
        return any(signs) or may_group_by_points(self.spellings)

    def _mark_to_keep(self, chosen: Reading, best: Sequence[Reading]) -> Mark | None:
        """The mark that settles later files. Plain decimals say nothing about 1,255."""
        if len(best) > 1:
            return "," if self.among_decimal_commas else None
        return chosen.style.decimal if self._has_commas or chosen.style.decimal == "," else None

    def _numbers(self) -> list[Reading]:
        marks = [self.stated.decimal] if self.stated.decimal else MARKS
        if (self.absent | ~np.isnan(self._plain)).all():  # as programs write them, which is quick
            if "." not in "".join(self.spellings).lower().replace("n.a.", ""):
                return [Reading(self._plain.copy(), Style(decimal=mark)) for mark in marks]
            if "," not in marks or ("." in marks and not points_may_group(self.spellings)):
                return [Reading(self._plain.copy(), Style(decimal="."))]
        return [self._with_mark(mark) for mark in marks]

    def _with_mark(self, mark: Mark) -> Reading:
        pairs = [written_number(text, mark) for text in self.spellings]
        values = np.array([value for value, _ in pairs], np.float64)
        signs = np.array([sign for _, sign in pairs], str)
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

    def _dates(self) -> list[Reading]:
        orders = [self.stated.dates] if self.stated.dates else ORDERS
        values = np.array([written_date(text, orders) for text in self.spellings], np.float64)
        return [
            Reading(values.reshape(-1, len(orders))[:, at], Style(is_date=True, dates=order))
            for at, order in enumerate(orders)
        ]

    def _times(self) -> list[Reading]:
        values = np.array([written_time(text) for text in self.spellings], np.float64)
        colons = np.array([text.count(":") for text in self.spellings], np.intp)
        if len(found := colons[~np.isnan(values)]):
            # Beside 1:02:10, 59:30 may be minutes and seconds, so the two forms do not mix.
            values[colons != np.bincount(found).argmax()] = np.nan
        return [Reading(values, Style(is_time=True))]


def _explained(reading: Reading) -> int:
    return int(np.count_nonzero(~np.isnan(reading.values)))


def _same(first: Floats, second: Floats) -> bool:
    return np.array_equal(first, second, equal_nan=True)
