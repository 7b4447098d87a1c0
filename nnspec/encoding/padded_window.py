"""The window of earlier values that a simple forecaster reads, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from nnspec.graph import Operation
from nnspec.graph.builder import constant, elementwise, part, reduce, take


class Forecast(NamedTuple):
    """One forecaster's next value, and its errors within the window."""

    value: Operation
    total_error: Operation
    free_errors: Operation  # their number, less one for each figure that was fitted to them
    spread: Operation = constant("even", 1)  # the next error's likely size, over their mean


@dataclass(frozen=True, eq=False)
class PaddedWindow:
    """A series' earlier values, the latest first. Any beyond the `known` ones repeat the oldest."""

    values: Operation
    known: Operation
    memory: float = 1.0  # the error at each value counts for this share of the next one's

    @classmethod
    def of(cls, values: Operation, memory: float = 1.0) -> Self:
        oldest = part(values, range(values.size - 1, values.size))
        places = np.arange(values.size) + 2.0
        ends = elementwise("ends", lambda x, y, n: np.where(x == y, 1.0, n), values, oldest, places)
        return cls(values, reduce("known", "max", ends), memory)

    @cached_property
    def places(self) -> Any:
        return np.arange(self.values.size, dtype=float)

    def mark_known(self, depth: int = 0) -> Operation:
        """Builds 1 for each value that has `depth` known ones before it, and 0 for the others."""
        return elementwise(
            "is_known", lambda at, n: np.where(at < n, 1.0, 0.0), self.places + depth, self.known
        )

    def weigh_errors(self, depth: int) -> Operation:
        """Builds what each error counts for, of a forecaster that reads `depth` periods back."""
        return elementwise("weights", np.multiply, self.mark_known(depth), self.memory**self.places)

    def shift(self, values: Operation, periods: int) -> Operation:
        """Builds the values so many periods before each, repeating the first or last at an end."""
        return take(values, np.clip(self.places + periods, 0, values.size - 1))


def add_up(function: Callable[..., Any], *operands: Any) -> Operation:
    """Builds the sum of a function's values at each element of the operands."""
    return reduce("sum", "sum", elementwise("each", function, *operands))


def divide_by_count(total: Any, count: Any) -> Any:
    """Returns a mean, or the total itself where the count is below 1."""
    return total / np.maximum(count, 1)
