"""What an encoder plugin provides: a frozen dataclass, whose fields are its settings.

Its class attribute `kind` is "number" or "category", the columns that it takes. It encodes inputs
if it has `encode_input`, and targets if it has `encode_target`. With `together = True` it is given
all the columns of its line at once. With `by_character = True` each character of its column is an
example. A method `classes(found)` may settle the order and the list of a target's classes.
To refuse a column, raise ValueError.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any, Protocol, runtime_checkable

import numpy as np

from nnspec.arrays import Array, Floats
from nnspec.encoding.decoders import Decoder
from nnspec.encoding.forms import Form
from nnspec.formula import Formula
from nnspec.formula.trace import trace
from nnspec.formula.tracer import Untraceable


@dataclass(frozen=True, eq=False)
class Sample:
    """A column's values in the training rows, which are all that an encoder is fitted to."""

    name: str
    cells: Array = field(default_factory=lambda: np.empty(0))  # the numbers, in any type
    categories: tuple[str, ...] = ()  # in order; of a target, its classes
    gaps: Array = field(default_factory=lambda: np.empty(0, bool))  # for each row
    noun: str = "number"  # or "date" or "time", which are counted in days

    @staticmethod
    def of_rows(names: Sequence[str], cells: Array) -> list["Sample"]:
        """Makes a sample of each row of a matrix without gaps, working out their ranges at once."""
        ordered = np.sort(cells, kind="stable" if cells.dtype == np.uint8 else None)  # by counting
        count = cells.shape[1]
        low, high, *middle = ordered[:, [0, -1, (count - 1) // 2, count // 2]].astype(float).T
        gaps = np.broadcast_to(False, count)
        samples = [Sample(name, row, (), gaps) for name, row in zip(names, cells, strict=True)]
        known = low.tolist(), high.tolist(), (np.add(*middle) / 2).tolist()
        for sample, least, most, median in zip(samples, *known, strict=True):
            vars(sample).update(low=least, high=most, median=median)  # fills the caches below
        return samples

    @property
    def numbers(self) -> Floats:
        """The numbers as doubles, without the missing ones."""
        return np.asarray(self.cells, np.float64)

    @property
    def has_gaps(self) -> bool:
        return bool(self.gaps.any())

    @cached_property
    def low(self) -> float:
        return float(self.cells.min())

    @cached_property
    def high(self) -> float:
        return float(self.cells.max())

    @cached_property
    def median(self) -> float:
        half = len(self.cells) // 2
        if self.cells.dtype == np.uint8:  # counting bytes is quicker than parting them
            middle = (len(self.cells) - 1) // 2, half
            values = np.bincount(self.cells).cumsum().searchsorted(middle, "right")
            return float(sum(values.tolist()) / 2)
        parted = np.partition(self.numbers, half)  # np.median asks for two places, and is slower
        return float(parted[half] + (parted[half] if len(parted) % 2 else parted[:half].max())) / 2

    @property
    def is_constant(self) -> bool:
        """Tells whether the numbers differ by no more than rounding."""
        return self.high - self.low <= max(4e-16 * max(-self.low, self.high), 1e-140)

    @property
    def filled(self) -> Floats:
        """Gives a number for each row, the median where it is missing."""
        values = np.full(len(self.gaps), self.median)
        values[~self.gaps] = self.numbers
        return values

    @cached_property
    def _sorted_numbers(self) -> Floats:
        return np.sort(self.numbers)

    def quantiles(self, shares: Sequence[float] | Floats) -> list[float]:
        """Interpolates quantiles as `np.quantile` does, from one sort for all the encoders."""
        position = np.asarray(shares) * (len(self.cells) - 1)
        below, above = (
            self._sorted_numbers[side(position).astype(int)] for side in (np.floor, np.ceil)
        )
        return [float(value) for value in below + (above - below) * (position % 1)]


@runtime_checkable
class InputEncoder(Protocol):
    def encode_input(self, *samples: Sample) -> Sequence[Form]: ...


@runtime_checkable
class TargetEncoder(Protocol):
    def encode_target(self, sample: Sample) -> Decoder: ...


def curve(function: Callable[[Any], Any]) -> Formula:
    """Traces a NumPy function of one array, to make the curve of an Affine form."""
    # A user's function is traced each time, since a notebook may change what it reads.
    is_fixed = getattr(function, "__module__", "numpy").startswith(("nnspec.", "numpy"))
    return (_trace_curve if is_fixed else _trace_curve.__wrapped__)(function)


@lru_cache(maxsize=256)
def _trace_curve(function: Callable[[Any], Any]) -> Formula:
    try:
        return trace(partial(function), lambda bound, read: {"value": bound(read("x"))})
    except Untraceable as refusal:
        raise ValueError(f"`{function.__name__}` is no formula: {refusal}") from refusal
