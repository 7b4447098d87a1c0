"""A table as the numbers that a network trains on."""

from dataclasses import dataclass

from nnspec.arrays import Floats, Indexes


@dataclass(frozen=True, eq=False)
class Examples:
    """One example for each row of a table or, with `window`, for each character."""

    inputs: Floats  # examples × input units
    targets: Floats  # examples × output units
    actual: Floats  # examples × targets, in double: a class's index, or a number in its own units
    starts: Indexes | None = None  # with `window`: where each row's examples begin, then the end
    importance: Floats | None = None  # with `balance`: each example's weight in the loss
