"""The closed forms of input units. Predicting and every exporter interpret these five."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nnspec.arrays import Array, Floats
from nnspec.formula import Formula
from nnspec.table import MISSING, UNSEEN

Matrix = tuple[tuple[float, ...], ...]
PADDING = " "


@dataclass(frozen=True)
class Values:
    """What the forms read, with one entry for each example."""

    numbers: Mapping[str, Floats]  # a missing one is filled in
    gaps: Mapping[str, Array]  # where it was missing
    indexes: Mapping[str, Array]  # a category's index, MISSING or UNSEEN
    windows: Mapping[str, Array]  # width × examples: an index into the alphabet, or UNSEEN


@dataclass(frozen=True)
class Affine:
    """unit = curve(weights · (numbers − centres) + offset), for each row of weights."""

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
        stem = (
            self.columns[0] if len(self.columns) == 1 else f"{self.columns[0]}..{self.columns[-1]}"
        )
        if len(self.offsets) == 1 and not self.label:
            return [stem]
        return [f"{stem}:{self.label}{unit + 1}" for unit in range(len(self.offsets))]

    def apply(self, values: Values) -> Floats:
        centred = np.array([values.numbers[name] for name in self.columns])
        centred -= np.array(self.centres)[:, None]
        weights = np.array(self.weights)
        units = weights * centred if len(self.columns) == 1 else weights @ centred
        units += np.array(self.offsets)[:, None]
        return np.asarray(self.curve.evaluate("value", x=units) if self.curve else units)


@dataclass(frozen=True)
class Gap:
    """1 where a number is missing, else 0."""

    column: str

    @property
    def names(self) -> list[str]:
        return [f"{self.column}=?"]

    def apply(self, values: Values) -> Floats:
        return values.gaps[self.column][None, :].astype(np.float64)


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
        return [f"{self.column}={name}" for name in self.categories + ("?",) * self.missing_unit]

    def apply(self, values: Values) -> Floats:
        wanted = np.array([*range(len(self.categories)), *[MISSING] * self.missing_unit], np.int32)
        is_on = values.indexes[self.column] == wanted[:, None]
        if (self.off, self.on) == (0, 1):  # several times quicker than choosing
            return np.asarray(is_on, np.float32)
        return np.where(is_on, self.on, self.off)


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

    def apply(self, values: Values) -> Floats:
        codes = np.array([*self.codes, self.neutral, self.neutral])  # UNSEEN and MISSING count back
        return np.asarray(codes[values.indexes[self.column]].T)


@dataclass(frozen=True)
class Window:
    """An example for each character: it and its neighbours, each one-hot over the alphabet.

    The unit is position × symbols + symbol. PADDING, which the alphabet holds, stands beyond both
    ends of the string. A character outside the alphabet leaves its position's units at 0.
    """

    column: str
    width: int  # odd
    alphabet: str

    @property
    def names(self) -> list[str]:
        offsets = range(-(self.width // 2), self.width // 2 + 1)
        return [f"{self.column}[{at:+}]={symbol}" for at in offsets for symbol in self.alphabet]

    def symbols(self, strings: list[str]) -> Array:
        """Width × characters: what each position of the window sees."""
        margin = PADDING * (self.width // 2)
        index = {symbol: position for position, symbol in enumerate(self.alphabet)}
        text = margin + margin.join(strings) + margin
        symbols = np.array([index.get(character, UNSEEN) for character in text], np.int32)
        rows = np.repeat(np.arange(len(strings)), [len(string) for string in strings])
        first = np.arange(len(rows)) + rows * len(margin)
        return np.asarray(symbols[first + np.arange(self.width)[:, None]])

    def apply(self, values: Values) -> Floats:
        on = values.windows[self.column][:, None, :] == np.arange(len(self.alphabet))[:, None]
        return np.asarray(on.reshape(self.width * len(self.alphabet), -1), np.float32)


Form = Affine | Gap | OneHot | Lookup | Window


def columns_of(form: Form) -> tuple[str, ...]:
    return form.columns if isinstance(form, Affine) else (form.column,)
