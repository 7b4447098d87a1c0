"""What both engines offer: the weights, and passes over the examples."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from nnspec.arrays import Floats, Indexes
from nnspec.encoding import Examples

AVERAGE = "average"  # the name, in an engine's state, of the running mean of the weights


@dataclass(frozen=True, eq=False)
class EpochBatches:
    """One epoch's examples in training order, with the bounds that cut them into batches."""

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
    """Holds one network's weights and optimiser state, flat as `Network` lays them out."""

    weights: Floats
    state: Mapping[str, Floats]

    def begin(self, weights: Floats) -> None:
        """Sets the initial weights, and starts any running average of the weights from them."""

    def feed(self, examples: Examples) -> None:
        """Replaces the training examples with others of the same shape."""

    def present(self, epoch: EpochBatches) -> float:
        """Updates the weights after each batch, and returns the sum of the examples' losses."""

    def loss_and_gradient(self, examples: Indexes) -> tuple[float, Floats]:
        """Returns the loss on these examples and its gradient, and changes no weight."""

    def signals(self, count: int) -> dict[str, Signals]:
        """Returns each layer's values for the `count` examples of the last observed batch."""
