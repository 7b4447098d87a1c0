"""Orders in which an epoch presents the training rows."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from nnspec.arrays import Indexes
from nnspec.hookspecs import Definitions, hookimpl
from nnspec.protocols import Errors, Positive, keep_rows, shuffle_rows


@dataclass(frozen=True)
class Shuffled:
    """A new random order in each epoch."""

    arrange = staticmethod(shuffle_rows)


@dataclass(frozen=True)
class Fixed:
    """The order of the data."""

    arrange = staticmethod(keep_rows)


@dataclass(frozen=True)
class Alternating:
    """Shuffled so that the classes take turns, each spread evenly over the epoch."""

    needs_classes: ClassVar = True
    permutes: ClassVar = True

    def arrange(self, random: np.random.Generator, classes: Indexes, errors: Errors) -> Indexes:
        shuffled = random.permutation(len(classes))
        by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
        sizes = np.unique(classes, return_counts=True)[1]
        times = [(np.arange(size) + random.random()) / size for size in sizes]
        return by_class[np.argsort(np.concatenate(times))]


@dataclass(frozen=True)
class Emphasis:
    """Draws rows with replacement: the share `strength` by their errors, and the rest evenly.

    Outliers are drawn most of all, so it suits clean data.
    """

    strength: Annotated[Positive, {"maximum": 1}] = 0.5

    def arrange(self, random: np.random.Generator, classes: Indexes, errors: Errors) -> Indexes:
        rows, losses = len(classes), errors().astype(np.float64)
        total = losses.sum()
        if not 0 < total < np.inf:
            return random.integers(rows, size=rows)
        chances = (1 - self.strength) / rows + self.strength * losses / total
        return random.choice(rows, rows, p=chances)


@hookimpl
def nnspec_orders() -> Definitions:
    return [Shuffled, Fixed, Alternating, Emphasis]
