"""Putting a series on its own scale: its level and its size, from the earlier values in a row."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from nnspec.arrays import Floats
from nnspec.graph import Operation, computed
from nnspec.graph.builder import elementwise, join, part, reduce
from nnspec.graph.operations import Input

FEWEST_TO_BE_CONSTANT = 6  # fewer values may all be equal by chance
MOST_CROSSINGS = 0.01  # of the rows near 0, that may be negative in series that stop there


@dataclass(frozen=True)
class Past:
    """The input columns that hold a series' earlier values, the latest first."""

    columns: tuple[str, ...]
    season: int = 1  # the first so many give the level

    @property
    def distances(self) -> tuple[int, ...]:
        """The distances between values at which the series' roughness is measured."""
        return tuple(x for x in dict.fromkeys((1, self.season)) if x < len(self.columns))

    def build_measures(self, values: Operation) -> Operation:
        """Builds the values' level, their size, and how far an answer may stray from the level.

        The size is their mean absolute value. The answer strays in units of that size, unless the
        series is constant. The last measure is how far below 0 the lowest value lies.
        """
        level = _average("level", part(values, range(self.season)))
        reach = size = _average("size", elementwise("sizes", np.abs, values))
        if values.size >= FEWEST_TO_BE_CONSTANT:
            largest = reduce("largest_change", "max", _build_changes(values, 1))
            reach = elementwise("reach", lambda size, x: np.where(x > 0, size, 0), size, largest)
        depth = reduce("depth", "max", elementwise("negated", np.negative, values))
        return join("measures", [level, size, reach, depth])

    def build_units(self, values: Operation, count: int) -> Operation:
        """Builds the first `count` values on their own scale, and then their roughness."""
        level, size, *_ = split_measures(self.build_measures(values))
        units = [elementwise("own_scale", _relate, part(values, range(count)), level, size)]
        for distance in self.distances:
            changes = _build_changes(values, distance)
            # Padding repeats a value, and must not make a short series look smooth.
            moves = elementwise("moves", lambda x: np.where(x > 0, 1.0, 0.0), changes)
            totals = reduce("changes", "sum", changes), reduce("moves", "sum", moves)
            units.append(elementwise("roughness", _find_roughness, *totals, size))
        return join("own_scale", units)

    def compute_units(self, values: Floats, count: int) -> Floats:
        """Works out `build_units` for values that are laid out as rows × columns."""
        return computed(partial(self.build_units, count=count), values)

    def compute_targets(self, actual: Floats, values: Floats) -> Floats:
        """Works out each row's actual value on the scale of that row's earlier `values`."""

        def relate(row: Operation) -> Operation:
            measures = self.build_measures(part(row, range(1, row.size)))
            return to_own_scale(part(row, range(1)), measures)

        return computed(relate, np.column_stack([actual, values]))[:, 0]


@cache
def measures_input(place: int) -> Input:
    """Returns the graph input with the measures of the target whose output unit is at `place`."""
    return Input(f"measures{place}", 4, double=True)


def split_measures(measures: Operation) -> list[Operation]:
    """Returns the level, the size, the reach and the depth that `Past.build_measures` joins."""
    return [part(measures, range(at, at + 1)) for at in range(measures.size)]


def to_own_scale(number: Operation, measures: Operation) -> Operation:
    """Builds how far a number lies from its series' level, in units of the series' size."""
    level, _, reach, _ = split_measures(measures)
    return elementwise("own_scale", _relate, number, level, reach)


def from_own_scale(name: str, value: Operation, measures: Operation, floored: bool) -> Operation:
    """Undoes `to_own_scale`. If `floored`, an answer is below 0 only if an earlier value is."""

    def restore(x: Any, level: Any, reach: Any, depth: Any) -> Any:
        number = level + reach * x
        return np.where(depth > 0, number, np.maximum(number, 0)) if floored else number

    level, _, reach, depth = split_measures(measures)
    return elementwise(name, restore, value, level, reach, depth, double=True)


def stops_at_zero(actual: Floats, values: Floats) -> bool:
    """Tells whether series that come near 0 from above hardly ever go on below it.

    Counts with a rare refund do stop, and temperatures do not. `values` has each row's lags.
    """
    lowest = values.min(axis=1)
    changes = np.abs(np.diff(np.column_stack([actual, values]), axis=1)).mean(axis=1)
    near = np.count_nonzero((lowest >= 0) & (lowest <= changes))
    return bool(np.count_nonzero((lowest >= 0) & (actual < 0)) <= MOST_CROSSINGS * near)


def _average(name: str, values: Operation) -> Operation:
    return elementwise(name, np.divide, reduce(f"{name}_sum", "sum", values), values.size)


def _build_changes(values: Operation, distance: int) -> Operation:
    later, earlier = range(values.size - distance), range(distance, values.size)
    return elementwise(
        "changes", lambda x, y: abs(x - y), part(values, later), part(values, earlier)
    )


def _relate(x: Any, level: Any, size: Any) -> Any:
    return np.where(size > 0, (x - level) / np.where(size > 0, size, 1), 0)


def _find_roughness(total: Any, count: Any, size: Any) -> Any:
    return _relate(total / np.maximum(count, 1), 0, size)
