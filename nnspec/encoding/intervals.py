"""A range round a predicted number, whose width follows the inputs and the prediction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding.examples import Units
from nnspec.graph import Operation
from nnspec.graph.builder import elementwise, indicate, join, reduce, take

PREDICTION = -1  # in place of an input unit


@dataclass(frozen=True)
class Ramp:
    """A term of an interval's log width: 0 up to `start`, rising evenly to `weight` at `end`."""

    unit: int  # the input unit that it reads, or PREDICTION
    start: float
    end: float
    weight: float = 0.0


@dataclass(frozen=True)
class Interval:
    share: float  # of the actual values that it should hold
    rows: int  # that calibrated it
    below: float  # how far it reaches from the prediction where the ramps add up to 0
    above: float
    ramps: tuple[Ramp, ...] = ()
    floored: bool = False  # the target stops at 0
    growth: tuple[float, ...] = ()  # how many times as far it reaches 2, 3... steps ahead
    level_growth: tuple[float, ...] = ()  # likewise for the level that a made target leads to

    def factors(self, steps: Any) -> Any:
        """Returns the interval's width `steps` ahead over its one-step width, or NaN if unknown."""
        known = np.array([1, 1, *self.growth, np.nan])
        return known[np.minimum(steps, len(known) - 1)]

    def widen(self, value: Floats, bounds: Sequence[Floats], steps: Indexes) -> list[Floats]:
        """Returns the one-step `bounds`, widened for forecasts that are `steps` ahead."""
        low, high = (value + (end - value) * self.factors(steps) for end in bounds)
        ends = _floor_low_end_at_zero(low, bounds[0]) if self.floored else low, high
        return [np.where(steps > 1, *pair) for pair in zip(ends, bounds, strict=True)]

    def bounds(
        self,
        name: str,
        value: Operation,
        inputs: Units,
        size: Operation | None = None,
        depth: Operation | None = None,
    ) -> tuple[Operation, Operation]:
        """Builds the interval's low and high ends. It reaches in units of any series' `size`.

        A series with a `depth` has been below 0, so its low end has no floor.
        """
        logarithm: Operation | float = 0.0
        if self.ramps:
            units, *settings = np.array([(x.unit, x.start, x.end, x.weight) for x in self.ramps]).T
            read = gather_input_units(value, inputs, units.astype(np.intp))
            terms = elementwise(f"{name}_ramps", _ramp_term, read, *settings, double=True)
            logarithm = reduce(f"{name}_log_width", "sum", terms)
        below, above = (
            elementwise(f"{name}_reach", np.multiply, size, reach) if size else reach
            for reach in (-self.below, self.above)
        )
        low = elementwise(f"{name}_low", _interval_end, value, below, logarithm)
        if self.floored:
            least = value
            if depth:
                least = elementwise(f"{name}_least", lambda x, y: np.minimum(x, -y), value, depth)
            low = elementwise(f"{name}_floored_low", _floor_low_end_at_zero, low, least)
        return low, elementwise(f"{name}_high", _interval_end, value, above, logarithm)


def ramp_from_zero_to_one(x: Any, start: Any, end: Any) -> Any:
    return np.clip((x - start) / (end - start), 0, 1)


def gather_input_units(value: Operation, inputs: Units, units: Indexes) -> Operation:
    """Returns an operation that gathers input `units`; the index PREDICTION picks `value`."""
    is_prediction, is_coded = units == PREDICTION, np.isin(units, inputs.coded)
    groups: Sequence[Any] = (
        (is_prediction, lambda places: take(value, np.zeros(len(places)))),
        (is_coded, lambda coded: _gather_one_hot_units(inputs, coded)),
        (~is_prediction & ~is_coded, inputs.take_numeric_units),
    )
    parts = [read(units[chosen]) for chosen, read in groups if chosen.any()]
    places = np.concatenate([np.flatnonzero(chosen) for chosen, _ in groups])
    return take(join("readings", parts), np.argsort(places))


def _gather_one_hot_units(inputs: Units, units: Indexes) -> Operation:
    codes = np.searchsorted([code.start for code in inputs.codes], units, side="right") - 1
    return indicate("units", take(inputs.indexes, codes), np.searchsorted(inputs.coded, units))


def _ramp_term(x: Any, start: Any, end: Any, weight: Any) -> Any:
    return weight * ramp_from_zero_to_one(x, start, end)


def _interval_end(value: Any, reach: Any, logarithm: Any) -> Any:
    return value + reach * np.exp(logarithm)


def _floor_low_end_at_zero(low: Any, value: Any) -> Any:
    """Raises a low end to 0, unless `value` shows that the answer may be negative."""
    return np.where(value < 0, low, np.maximum(low, 0))
