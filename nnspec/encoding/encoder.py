"""What an encoder plugin provides: a frozen dataclass, whose fields are its settings.

Its class attribute `kind` is "number" or "category", the columns that it takes. It encodes inputs
if it has `encode_input`, and targets if it has `encode_target`. With `together = True` it is given
all the columns of its line at once. With `by_character = True` each character of its column is an
example. A method `classes(found)` may settle the order and the list of a target's classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from nnspec.arrays import Floats
from nnspec.encoding.decoders import Decoder
from nnspec.encoding.forms import Form


@dataclass(frozen=True, eq=False)
class Sample:
    """All that an encoder may know of a column: its training rows."""

    name: str
    numbers: Floats  # of a number column, without the missing ones
    categories: tuple[str, ...] = ()  # of a category column, in order; a target's classes
    has_gaps: bool = False

    @property
    def is_constant(self) -> bool:
        """Whether the numbers differ by no more than rounding."""
        low, high = float(self.numbers.min()), float(self.numbers.max())
        return high - low <= max(4e-16 * max(abs(low), abs(high)), 1e-300)


@runtime_checkable
class InputEncoder(Protocol):
    def encode_input(self, *samples: Sample) -> Sequence[Form]: ...


@runtime_checkable
class TargetEncoder(Protocol):
    def encode_target(self, sample: Sample) -> Decoder: ...
