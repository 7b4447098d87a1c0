"""What both engines offer: the weights, and passes over the examples."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding import Examples

AVERAGE = "average"  # the name, in an engine's state, of the running mean of the weights


class Halt:
    """A flag that any thread may set, and that kernels read between batches."""

    def __init__(self) -> None:
        self.cell = np.zeros(1, np.int32)

    def set(self) -> None:
        self.cell[0] = 1

    def is_set(self) -> bool:
        return bool(self.cell[0])

    def check(self) -> None:
        if self.cell[0]:
            raise Halted


class Halted(Exception):
    """Unwinds an epoch that a Halt cut short."""


@dataclass(frozen=True, eq=False)
class Presentation:
    """Examples in the order of an epoch, and where each batch begins and the last one ends."""

    examples: Indexes
    bounds: Indexes
    epoch: int  # the number of epochs done
    key: int


@dataclass(frozen=True, eq=False)
class Signals:
    """A layer's values for each example of a batch; a delta is -d loss / d net."""

    net: Floats
    output: Floats
    delta: Floats


class Engine(Protocol):
    """One network. Weights and state are flat, as `Network` lays them out."""

    weights: Floats
    state: Mapping[str, Floats]

    def begin(self, weights: Floats) -> None:
        """Sets the first weights, from which any running mean starts too."""

    def feed(self, examples: Examples) -> None:
        """Trains on these from now on. They have the shape of the first ones."""

    def present(self, epoch: Presentation, halt: Halt) -> float:
        """Updates the weights after each batch, and adds up the errors met on the way."""

    def loss_and_gradient(self, examples: Indexes, halt: Halt) -> tuple[float, Floats]: ...

    def signals(self, count: int) -> dict[str, Signals]:
        """Of the last batch, which had this many examples. Needs an observed engine."""
