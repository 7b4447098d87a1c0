"""Encoders of categories. `order` lists them, where the file's order or sorting will not do."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, ClassVar

import numpy as np

from nnspec import encoding
from nnspec.diagnostics import Span, error
from nnspec.encoding import PADDING, Bands, Lookup, OneHot, Sample, Threshold, Winner
from nnspec.hookspecs import Definitions, hookimpl
from nnspec.protocols import FilePath, NotNegative
from nnspec.wording import listed, shown

Labels = tuple[str, ...]


def _put_in_order(found: Sequence[str], order: Sequence[str] | None, source: str) -> Labels:
    if order is None:
        return tuple(found)
    if repeated := [label for label, count in Counter(order).items() if count > 1]:
        raise ValueError(f"{source} has {listed(repeated)} twice")
    if lacking := sorted(set(found) - set(order)):
        raise ValueError(f"{source} lacks {listed(lacking)}")
    return tuple(order)


class _Ordered:
    kind: ClassVar = "category"
    order: Labels | None

    def classes(self, found: Sequence[str]) -> tuple[str, ...]:
        return _put_in_order(found, self.order, "`order`")


@dataclass(frozen=True)
class Onehot(_Ordered):
    """A unit for each category, and one for a missing value where training rows had any."""

    off: float = 0.0
    on: float = 1.0
    order: Labels | None = None

    def __post_init__(self) -> None:
        if self.off >= self.on:
            raise ValueError("`off` must be below `on`")

    @property
    def activation(self) -> str:
        """The output function that suits a target's codes."""
        return "softmax" if self.off >= 0 and self.on <= 1 else "linear"

    def encode_input(self, sample: Sample) -> Sequence[encoding.Form]:
        categories = self.classes(sample.categories)
        return [OneHot(sample.name, categories, self.off, self.on, sample.has_gaps)]

    def encode_target(self, sample: Sample) -> encoding.Decoder:
        return Winner(len(sample.categories), self.off, self.on)


@dataclass(frozen=True)
class Only:
    """A unit for each of these values, and with `missing` for a gap. Others leave them all off."""

    kind: ClassVar = "category"
    values: Labels
    missing: bool = False

    def __post_init__(self) -> None:
        if not (_put_in_order((), self.values, "`values`") or self.missing):
            raise ValueError("`values` is empty")

    def encode_input(self, sample: Sample) -> Sequence[encoding.Form]:
        return [encoding.Selection(sample.name, tuple(self.values), missing_unit=self.missing)]


@dataclass(frozen=True)
class Binary(Onehot):
    """One unit for two categories; the second is on. A missing or unseen input is halfway."""

    @property
    def activation(self) -> str:
        return "linear" if super().activation == "linear" else "sigmoid"

    def classes(self, found: Sequence[str]) -> tuple[str, ...]:
        categories = super().classes(found)
        if len(categories) > 2:
            raise ValueError(f"`binary` takes two categories, and it has {listed(categories)}")
        return categories

    def encode_input(self, sample: Sample) -> Sequence[encoding.Form]:
        categories = self.classes(sample.categories)
        codes = ((self.off,), (self.on,))[: len(categories)]
        return [Lookup(sample.name, categories, codes, ((self.off + self.on) / 2,))]

    def encode_target(self, sample: Sample) -> encoding.Decoder:
        return Threshold(self.off, self.on)


def _even_levels(count: int) -> tuple[float, ...]:
    return tuple(np.linspace(0, 1, count).tolist())


@dataclass(frozen=True)
class Ordinal(_Ordered):
    """One unit that rises evenly from 0 to 1 through the categories. A missing input is 0.5."""

    order: Labels | None = None

    def encode_input(self, sample: Sample) -> Sequence[Lookup]:
        categories = self.classes(sample.categories)
        codes = tuple((level,) for level in _even_levels(len(categories)))
        return [Lookup(sample.name, categories, codes, (0.5,))]

    def encode_target(self, sample: Sample) -> Bands:
        return Bands(_even_levels(len(sample.categories)))


@dataclass(frozen=True)
class Local:
    """For a target: one unit, with a level for each class, evenly from 0 to 1 unless stated.

    An output between two levels and further than `margin` from both is ambiguous.
    """

    kind: ClassVar = "category"
    levels: tuple[float, ...] | None = None
    margin: NotNegative = 0.2

    def encode_target(self, sample: Sample) -> Bands:
        levels = self.levels or _even_levels(len(sample.categories))
        if not len(set(levels)) == len(levels) == len(sample.categories):
            raise ValueError(
                f"`levels` needs a different number for each of {listed(sample.categories)}"
            )
        return Bands(levels, self.margin)


@dataclass(frozen=True)
class Codebook:
    """A code for each label, from a file whose lines hold a label and its units.

    A target is decoded by the smallest angle, and ties go to the first in the file.
    """

    kind: ClassVar = "category"
    path: FilePath

    @cached_property
    def _codes(self) -> dict[str, tuple[float, ...]]:
        from nnspec.plugins.readers.delimited import Csv

        table = Csv(self.path).read()
        labels, *units = table.columns
        if not units:
            raise error("bad-codebook", "each line needs a label and its units", Span(self.path))
        names = _put_in_order((), labels.texts(), f"`{self.path}`")
        codes = np.column_stack([column.numbers() for column in units])
        for row in np.flatnonzero(np.isnan(codes).any(axis=1) | ~codes.any(axis=1)):
            message = f"the code of {shown(names[row])} needs every unit, and one that is not 0"
            raise error("bad-codebook", message, table.places.span(int(row)))
        return dict(zip(names, map(tuple, codes.tolist()), strict=True))

    def classes(self, found: Sequence[str]) -> tuple[str, ...]:
        return _put_in_order(found, list(self._codes), f"`{self.path}`")

    def encode_input(self, sample: Sample) -> Sequence[Lookup]:
        codes = tuple(self._codes.values())
        neutral = tuple(np.mean(codes, axis=0).tolist())
        return [Lookup(sample.name, self.classes(sample.categories), codes, neutral)]

    def encode_target(self, sample: Sample) -> encoding.Codebook:
        return encoding.Codebook(tuple(self._codes[label] for label in sample.categories))


@dataclass(frozen=True)
class Window:
    """Makes an example of each character of a string, with its neighbours on both sides.

    Each position is one-hot over the alphabet, by default the characters of the training rows. A
    space stands beyond the string's ends, and is added to an alphabet that lacks it.
    """

    kind: ClassVar = "category"
    by_character: ClassVar = True
    width: Annotated[int, {"minimum": 1, "maximum": 101}] = 7
    alphabet: str | None = None

    def __post_init__(self) -> None:
        if self.width % 2 == 0:
            raise ValueError("`width` must be odd, so that the window has a centre")

    def encode_input(self, sample: Sample) -> Sequence[encoding.Window]:
        symbols = [symbol for symbol in sample.categories if symbol != PADDING]
        alphabet = "".join(_put_in_order(symbols, self.alphabet, "`alphabet`"))
        alphabet += "" if PADDING in alphabet else PADDING
        return [encoding.Window(sample.name, self.width, alphabet)]


@hookimpl
def nnspec_encoders() -> Definitions:
    return [Onehot, Only, Binary, Ordinal, Local, Codebook, Window]
