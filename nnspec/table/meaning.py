"""What the distinct spellings of a column mean as numbers or as dates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from nnspec.arrays import Array, Floats
from nnspec.table.dates import ORDERS, DateOrder, is_date, written_date
from nnspec.table.numerals import ABSENT, Mark, may_group_by_points, plain_numbers, written_number

_DATE_PROBES = 50


@dataclass(frozen=True)
class Style:
    """How a column writes its values. None stands where nothing has shown or stated it."""

    is_date: bool = False
    decimal: Mark | None = None
    dates: DateOrder | None = None


@dataclass(frozen=True, eq=False)
class Reading:
    """A value for each spelling, NaN where it has none; and another, if both are possible."""

    values: Floats
    style: Style
    rival: Floats | None = None


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A column's distinct spellings, trimmed. Every selection of its rows shares this."""

    spellings: tuple[str, ...]
    declared: bool = False  # the file says that these are categories, in this order
    missing: frozenset[str] = frozenset({"", "?"})
    stated: Style = Style()
    among_decimal_commas: bool = False  # so that 1.255 may be over a thousand
    _readings: dict[Style, Reading] = field(default_factory=dict, init=False, repr=False)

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
    def _plain(self) -> Floats:
        return plain_numbers(self.spellings)

    @cached_property
    def with_blank(self) -> tuple[int, Vocabulary]:
        """The index of an empty cell, in a vocabulary that has one."""
        if "" in self.spellings:
            return self.spellings.index(""), self
        return len(self.spellings), replace(self, spellings=(*self.spellings, ""))

    @cached_property
    def reading(self) -> Reading:
        """As numbers or as dates, whichever explains more spellings."""
        numbers = self.read_as(Style())
        unread = np.flatnonzero(np.isnan(numbers.values) & ~self.absent)
        if not any(is_date(self.spellings[index]) for index in unread[:_DATE_PROBES]):
            return numbers
        return max(numbers, self.read_as(Style(is_date=True)), key=lambda r: _known(r.values))

    def read_as(self, style: Style) -> Reading:
        """`style` says numbers or dates, and settles what the spellings leave open."""
        if style not in self._readings:
            reading = self._dates(style) if style.is_date else self._numbers(style)
            reading.values[self.absent] = np.nan
            self._readings[style] = reading
        return self._readings[style]

    def _numbers(self, known: Style) -> Reading:
        doubt = self.among_decimal_commas or may_group_by_points(self.spellings)
        if (
            not doubt
            and self.stated.decimal != ","
            and (self.absent | ~np.isnan(self._plain)).all()
        ):
            return Reading(self._plain.copy(), Style())
        has_commas = any("," in text for text in self.spellings)
        if self.stated.decimal:
            marks: Sequence[Mark] = [self.stated.decimal]
        elif has_commas or doubt:
            marks = [".", ","]
        else:
            marks = ["."]
        shown = has_commas or len(marks) > 1
        readings = [Reading(self._with_mark(m), Style(decimal=m if shown else None)) for m in marks]
        return _settle(readings, known)

    def _with_mark(self, mark: Mark) -> Floats:
        pairs = [written_number(text, mark) for text in self.spellings]
        values = np.array([value for value, _ in pairs], np.float64)
        signs = np.array([sign for _, sign in pairs], str)
        read = ~np.isnan(values) & ~self.absent
        kinds, counts = np.unique(signs[read & (values != 0)], return_counts=True)
        if len(kinds) > 1 and (len(kinds) > 2 or "" not in kinds or "%" in kinds):
            # Dollars among euros, or 5 among percentages, are not on one scale.
            values[(signs != kinds[counts.argmax()]) & (values != 0)] = np.nan
        return values

    def _dates(self, known: Style) -> Reading:
        orders = [self.stated.dates] if self.stated.dates else ORDERS
        values = np.array([written_date(text, orders) for text in self.spellings], np.float64)
        readings = [
            Reading(values.reshape(-1, len(orders))[:, at], Style(is_date=True, dates=order))
            for at, order in enumerate(orders)
        ]
        return _settle(readings, known)


def _settle(readings: Sequence[Reading], known: Style) -> Reading:
    """The reading that explains the most; among equals that differ, the known one or neither."""
    most = max(_known(reading.values) for reading in readings)
    first, *others = best = [reading for reading in readings if _known(reading.values) == most]
    rivals = [other.values for other in others if not _same(first.values, other.values)]
    if not rivals:
        return Reading(first.values, Style(is_date=first.style.is_date)) if others else first
    return next(
        (reading for reading in best if reading.style == known),
        Reading(first.values, first.style, rivals[0]),
    )


def _known(values: Floats) -> int:
    return int(np.count_nonzero(~np.isnan(values)))


def _same(first: Floats, second: Floats) -> bool:
    return np.array_equal(first, second, equal_nan=True)
