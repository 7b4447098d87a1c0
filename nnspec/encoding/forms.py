"""The closed forms of input units, and the operations that work them out from raw values."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.encoding.own_scale import Past
from nnspec.formula import Formula
from nnspec.graph import Operation
from nnspec.graph.builder import dense, elementwise, indicate, inlined, row
from nnspec.plan import Call
from nnspec.table import Column, NumberColumn, Style

Matrix = tuple[tuple[float, ...], ...]
Measure = tuple[str, ...]  # a number target's name, or a target's name and one of its classes
PADDING = " "
NEAR = 0.1  # of the training range
USUAL_GAPS = 0.05  # of the training rows; fewer hardly show a network what a gap means


# A category's column, or a window's column and the distance of one letter from the current one.
CodeKey = str | tuple[str, int]


@dataclass(frozen=True)
class Field:
    """An input column's name, kind and style, with its categories or range from training."""

    name: str
    kind: Literal["number", "category", "string"]  # a string is read through a window
    categories: tuple[str, ...] = ()  # a number has them too, if its values are looked up
    fill: float = 0.0  # the training median, which stands for a missing number
    low: float = 0.0
    high: float = 0.0
    style: Style = Style()  # noqa: RUF009 (frozen)
    gap_share: float = 0.0  # of the training rows
    commonest: str | None = None  # of the categories, against which a row is explained
    floor: float | None = None  # its encoder takes only numbers above this

    @property
    def labels(self) -> tuple[str, ...]:
        """Gives the categories, unless the column holds numbers."""
        return () if self.kind == "number" else self.categories

    @property
    def expects_gaps(self) -> bool:
        return self.gap_share >= USUAL_GAPS

    @property
    def usual_range(self) -> tuple[float, float]:
        """Gives the limits beyond which a number counts as far outside the training range."""
        margin = NEAR * (self.high - self.low)
        least = -math.inf if self.floor is None else math.nextafter(self.floor, math.inf)
        return max(self.low - margin, least), self.high + margin

    def indexes(self, column: Column) -> Indexes:
        """Gives each row's index among the categories, or MISSING, or UNSEEN."""
        return column.lookup(self.categories, any_case=not self.style.exact_case)


class NumberAsCategory(Field):
    """A number's values as the categories of a look-up, which are matched by value."""

    def indexes(self, column: Column) -> Indexes:
        values = NumberColumn(column.name, column.numbers(self.style), column.places)
        return values.lookup(self.categories)


def as_category_field(field: Field) -> Field:
    """Returns the field that reads a column's code among its categories."""
    if field.kind != "number":
        return field
    return NumberAsCategory(
        field.name, "category", field.categories, style=field.style, gap_share=field.gap_share
    )


class RawValues(Protocol):
    """A source of graph operations that read raw columns, with one element for each name."""

    def numbers(self, names: Sequence[str]) -> Operation:
        """Gives the numbers, with the missing ones filled in."""

    def gaps(self, names: Sequence[str]) -> Operation:
        """Gives 1 where a number is missing, and else 0."""

    def codes(self, keys: Sequence[CodeKey]) -> Operation:
        """Gives each label's index among n categories: n if missing, and n + 1 if unseen."""


class Indicators(NamedTuple):
    """A block of `size` input units that one-hot encodes one label; at most one is on."""

    key: CodeKey
    size: int
    off: float = 0.0
    on: float = 1.0


@dataclass(frozen=True)
class Affine:
    """A form that encodes numbers as units: curve(weights · (numbers − centres) + offsets)."""

    columns: tuple[str, ...]
    centres: tuple[float, ...]  # one for each column
    weights: Matrix  # units × columns
    offsets: tuple[float, ...]  # one for each unit
    curve: Formula | None = None  # the output `value` of the variable `x`
    label: str = ""  # tells the units apart by name from others of the same column

    @staticmethod
    def scaling(column: str, centre: float, weight: float, offset: float = 0.0) -> Affine:
        return Affine((column,), (float(centre),), ((float(weight),),), (float(offset),))

    @property
    def names(self) -> list[str]:
        stem = f"{self.columns[0]}..{self.columns[-1]}" if self.columns[1:] else self.columns[0]
        if len(self.offsets) == 1 and not self.label:
            return [stem]
        return [f"{stem}:{self.label}{unit + 1}" for unit in range(len(self.offsets))]

    @property
    def size(self) -> int:
        return len(self.offsets)


@dataclass(frozen=True)
class ScaledPast:
    """A form that encodes a series' latest values on its own scale, and then its summaries."""

    past: Past
    centres: tuple[float, ...]  # one for each unit
    weights: tuple[float, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        return self.past.columns

    @property
    def shown(self) -> tuple[str, ...]:
        """Gives the columns that have a unit each."""
        return self.columns[: self.size - len(self.past.summaries)]

    @property
    def names(self) -> list[str]:
        stem = f"{self.columns[0]}..{self.columns[-1]}"
        return [*self.shown, *(f"{stem}:{x}" for x in self.past.summaries)]

    @property
    def size(self) -> int:
        return len(self.centres)


@dataclass(frozen=True)
class Gap:
    """An input unit that is 1 where a column's number is missing, and else 0."""

    column: str
    size = 1

    @property
    def names(self) -> list[str]:
        return [f"{self.column}=?"]


@dataclass(frozen=True)
class OneHot:
    """One unit for each category, then perhaps one for missing. Any other leaves them all off."""

    column: str
    categories: tuple[str, ...]
    off: float = 0.0
    on: float = 1.0
    missing_unit: bool = False

    @property
    def names(self) -> list[str]:
        return [f"{self.column}={name}" for name in (*self.categories, "?")[: self.size]]

    @property
    def size(self) -> int:
        return len(self.categories) + self.missing_unit


@dataclass(frozen=True)
class Selection(OneHot):
    """A one-hot code of only some of a column's values, so that any other is no surprise."""


@dataclass(frozen=True)
class Lookup:
    """A code for each category, and a neutral one for a missing or unseen category."""

    column: str
    categories: tuple[str, ...]
    codes: Matrix  # categories × units
    neutral: tuple[float, ...]

    @property
    def names(self) -> list[str]:
        units = range(1, len(self.neutral) + 1)
        return [f"{self.column}:{unit}" for unit in units] if len(units) > 1 else [self.column]

    @property
    def size(self) -> int:
        return len(self.neutral)

    @cached_property
    def table(self) -> Floats:
        """Gives the units of each category, then of a missing one, and then of an unseen one."""
        return np.array([*self.codes, self.neutral, self.neutral])


@dataclass(frozen=True)
class LearntLookup(Lookup):
    """Codes that an encoder learnt from the targets. A missing value has a code of its own."""

    missing: tuple[float, ...]
    labels: tuple[str, ...]  # of the units
    encoder: Call  # which training needs, to learn them again without some rows
    measures: tuple[Measure, ...]  # that it is given

    @property
    def names(self) -> list[str]:
        return [f"{self.column}:{label}" for label in self.labels]

    @cached_property
    def table(self) -> Floats:
        return np.array([*self.codes, self.missing, self.neutral])


@dataclass(frozen=True)
class Window:
    """A sliding window on a string: each character and its neighbours, one-hot encoded.

    The unit is position × symbols + symbol. PADDING, which the alphabet holds, stands beyond both
    ends of the string. A character outside the alphabet leaves its position's units at 0.
    """

    column: str
    width: int  # odd
    alphabet: str

    @property
    def offsets(self) -> range:
        return range(-(self.width // 2), self.width // 2 + 1)

    @property
    def names(self) -> list[str]:
        return [f"{self.column}[{at:+}]={char}" for at in self.offsets for char in self.alphabet]

    @property
    def size(self) -> int:
        return self.width * len(self.alphabet)

    def symbols(self, strings: list[str]) -> Array:
        """Returns the alphabet index at each position of the window, as width × characters."""
        margin = PADDING * (self.width // 2)
        index = {symbol: position for position, symbol in enumerate(self.alphabet)}
        text = margin + margin.join(strings) + margin
        symbols = np.array([index.get(symbol, len(index) + 1) for symbol in text], np.int32)
        rows = np.repeat(np.arange(len(strings)), [len(string) for string in strings])
        first = np.arange(len(rows)) + rows * len(margin)
        return np.asarray(symbols[first + np.arange(self.width)[:, None]])


Form = Affine | ScaledPast | Gap | OneHot | Selection | Lookup | LearntLookup | Window
Piece = Affine | ScaledPast | Gap | Indicators | Lookup


def columns_of(form: Form) -> tuple[str, ...]:
    return form.columns if isinstance(form, Affine | ScaledPast) else (form.column,)


def split_form(form: Form) -> Sequence[Piece]:
    """Returns a one-hot or window form as a list of `Indicators`, and any other as [form]."""
    if isinstance(form, OneHot):
        return [Indicators(form.column, form.size, form.off, form.on)]
    if isinstance(form, Window):
        return [Indicators((form.column, at), len(form.alphabet)) for at in form.offsets]
    return [form]


def batch_key(piece: Piece) -> Hashable:
    """Returns a key that is equal for the forms whose units one operation can compute together."""
    if isinstance(piece, Affine) and len(piece.columns) == 1:
        return piece.curve and piece.curve.bound("value")
    return type(piece).__name__ if isinstance(piece, Gap | Indicators) else id(piece)


def build_batched_units(pieces: Sequence[Any], raw: RawValues) -> Operation:
    """Returns one operation for the units of several forms that share a `batch_key`."""

    def for_each_unit(read: Callable[[Any], Any]) -> list[Any]:
        return [read(piece) for piece in pieces for _ in range(piece.size)]

    def list_keys(read: Callable[[Any], Any]) -> list[Any]:
        return for_each_unit(read) if len(pieces) > 1 else [read(pieces[0])]

    match first := pieces[0]:
        case Gap():
            return raw.gaps([piece.column for piece in pieces])
        case ScaledPast(past, centres, weights):
            units = past.build_units(raw.numbers(past.columns), len(first.shown))
            return past.confine(
                elementwise("scaled", lambda x, mean, by: (x - mean) * by, units, centres, weights)
            )
        case Lookup(name):
            return row(f"{name}_units", first.table, raw.codes([name]))
        case Indicators():
            code = raw.codes(list_keys(lambda piece: piece.key))
            places = np.concatenate([np.arange(piece.size) for piece in pieces])
            off, on = for_each_unit(lambda piece: piece.off), for_each_unit(lambda piece: piece.on)
            return indicate(f"{code.name}_is", code, places, off, on)

    def apply_curve(x: Any) -> Any:
        return inlined(first.curve, x) if first.curve else x

    name = f"{first.columns[0]}_{first.label or 'scaled'}"
    if len(first.columns) > 1:
        numbers = raw.numbers(first.columns)
        centred = elementwise(f"{name}_centred", np.subtract, numbers, first.centres)
        mixed = dense(f"{name}_mixed", np.array(first.weights), np.array(first.offsets), centred)
        return elementwise(name, apply_curve, mixed)
    names = [piece.columns[0] for piece in pieces for _ in piece.offsets]
    return elementwise(
        name if len({*names}) == 1 else first.label or "scaled",
        lambda x, centre, weight, offset: apply_curve((x - centre) * weight + offset),
        raw.numbers(names if len(pieces) > 1 else names[:1]),
        [piece.centres[0] for piece in pieces for _ in piece.offsets],
        np.array([weight for piece in pieces for (weight,) in piece.weights]),
        np.array([offset for piece in pieces for offset in piece.offsets]),
    )
