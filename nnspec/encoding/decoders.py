"""Decoders, which turn a target's output units into a class's index or a number, and back.

`encode` and `decode` each add their operations to a graph.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nnspec.arrays import Floats
from nnspec.encoding.own_scale import Past
from nnspec.graph import Operation
from nnspec.graph.builder import dense, elementwise, indicate, part, reduce, row

AMBIGUOUS = -1.0
_LARGEST_LOGARITHM = math.log(1e100)  # so that an error's square stays finite


class Decoded(NamedTuple):
    """The operations that give a target's answer, class strengths and interval from its units."""

    value: Operation  # a number, or a class's index, or AMBIGUOUS
    strengths: Operation | None = None  # one for each class; the higher, the likelier
    extremes: tuple[float, float] | None = None  # the strengths of "never" and "surely", if any
    confidence: Operation | None = None  # where it is not the highest strength less the next
    bounds: tuple[Operation, Operation] | None = None  # the low and high ends of an interval


@dataclass(frozen=True)
class Winner:
    """A decoder with one unit for each class. The highest wins, and ties go to the first."""

    units: int
    off: float = 0.0
    on: float = 1.0

    def encode(self, actual: Operation) -> Operation:
        return indicate("target", actual, range(self.units), self.off, self.on)

    def decode(self, name: str, units: Operation) -> Decoded:
        return Decoded(reduce(f"{name}_class", "argmax", units), units, _strength_range(self))


@dataclass(frozen=True)
class Threshold:
    """A decoder of two classes from one unit, cut halfway between `off` and `on`."""

    off: float = 0.0
    on: float = 1.0
    units = 1

    def encode(self, actual: Operation) -> Operation:
        return indicate("target", actual, 1, self.off, self.on)

    def decode(self, name: str, units: Operation) -> Decoded:
        both = self.off + self.on
        choice = elementwise(f"{name}_class", np.greater_equal, units, both / 2, double=True)
        # The first class has the mirror image of the one unit.
        strengths = elementwise(
            f"{name}_strength", _apply_scale_and_offset, units, [-1, 1], [both, 0]
        )
        return Decoded(choice, strengths, _strength_range(self))


@dataclass(frozen=True)
class Linear:
    """A decoder of a number from one unit, as unit × scale + offset."""

    scale: float = 1.0
    offset: float = 0.0
    units = 1

    def encode(self, actual: Operation) -> Operation:
        return elementwise("target", _undo_scale_and_offset, actual, self.scale or 1.0, self.offset)

    def decode(self, name: str, units: Operation) -> Decoded:
        # In single precision, a large offset would swallow the last digits.
        value = elementwise(
            f"{name}_value", _apply_scale_and_offset, units, self.scale, self.offset, double=True
        )
        return Decoded(value)


@dataclass(frozen=True)
class Floored(Linear):
    """A linear decoder whose answers are never negative: below `least`, they tend to 0."""

    least: float = 0.0
    TINY = 1e-300  # spreadsheets and some processors take numbers near this for 0

    def decode(self, name: str, units: Operation) -> Decoded:
        value = super().decode(name, units).value
        floor, least = (
            (_level_off_towards_zero, self.least) if self.least > self.TINY else (np.maximum, 0.0)
        )
        return Decoded(elementwise(f"{name}_positive", floor, value, least, double=True))


@dataclass(frozen=True)
class Bounded(Linear):
    """A linear decoder whose answers stop at `low` and at `high`."""

    low: float = 0.0
    high: float = 1.0

    def decode(self, name: str, units: Operation) -> Decoded:
        return Decoded(self.confine(f"{name}_bounded", super().decode(name, units).value))

    def confine(self, name: str, value: Operation) -> Operation:
        """Moves a value that lies beyond a bound to that bound."""
        return elementwise(name, np.clip, value, self.low, self.high, double=True)


@dataclass(frozen=True)
class Rescaled:
    """A decoder of a number on its series' own scale, as unit × scale.

    `Output` converts between that and the user's units, by the measures of the series' `past`.
    """

    past: Past
    scale: float = 1.0
    floored: bool = False  # an answer is negative only after a negative value
    units = 1

    def encode(self, actual: Operation) -> Operation:
        return Linear(self.scale).encode(actual)

    def decode(self, name: str, units: Operation) -> Decoded:
        return Linear(self.scale).decode(f"{name}_own_scale", units)


@dataclass(frozen=True)
class Exponential:
    """A decoder of a number from one unit that holds log(number + `shift`), scaled."""

    scale: float = 1.0
    offset: float = 0.0
    shift: float = 0.0
    units = 1

    def encode(self, actual: Operation) -> Operation:
        def take_log(x: Any, shift: Any) -> Any:
            return np.log(np.maximum(x + shift, 1e-300))

        plain = Linear(self.scale, self.offset)
        return plain.encode(elementwise("target_log", take_log, actual, self.shift))

    def decode(self, name: str, units: Operation) -> Decoded:
        def undo_log(x: Any, shift: Any) -> Any:
            return np.exp(np.minimum(x, _LARGEST_LOGARITHM)) - shift

        logarithm = Linear(self.scale, self.offset).decode(f"{name}_log", units).value
        return Decoded(elementwise(f"{name}_value", undo_log, logarithm, self.shift, double=True))


@dataclass(frozen=True)
class Bands:
    """One unit with a level for each class. The nearest level wins, and ties go to the first.

    With a margin, an output that lies between two levels, further than that from both, is
    AMBIGUOUS.
    """

    levels: tuple[float, ...]
    margin: float | None = None
    units = 1

    def encode(self, actual: Operation) -> Operation:
        return row("target", self.levels, actual)

    def decode(self, name: str, units: Operation) -> Decoded:
        """Picks the nearest level. A class's strength is 1 at its level, and 0 a range away."""
        low, high, margin = min(self.levels), max(self.levels), self.margin

        def negate_distance(x: Any, level: Any) -> Any:
            return -abs(np.clip(x, low, high) - level)

        def mark_ambiguous(index: Any, nearest: Any) -> Any:
            return np.where(-nearest > margin, AMBIGUOUS, index)

        nearness = elementwise(f"{name}_nearness", negate_distance, units, self.levels, double=True)
        choice = reduce(f"{name}_class", "argmax", nearness)
        if margin is not None:
            nearest = reduce(f"{name}_nearest", "max", nearness)
            choice = elementwise(f"{name}_clear_class", mark_ambiguous, choice, nearest)
        strengths = elementwise(f"{name}_strength", lambda x: 1 + x / (high - low), nearness)
        return Decoded(choice, strengths)


@dataclass(frozen=True)
class Codebook:
    """A code for each class. The one at the smallest angle wins, and ties go to the first."""

    codes: tuple[tuple[float, ...], ...]

    @property
    def units(self) -> int:
        return len(self.codes[0])

    def encode(self, actual: Operation) -> Operation:
        return row("target", self.codes, actual)

    def decode(self, name: str, units: Operation) -> Decoded:
        """Picks the nearest code. A class's strength is the cosine of the angle to its code."""
        directions = np.array(self.codes) / np.linalg.norm(self.codes, axis=1, keepdims=True)
        first = np.sort(np.unique(directions, axis=0, return_index=True)[1])
        products = dense(f"{name}_product", directions, np.zeros(len(directions)), units)
        if len(first) == len(directions):
            choice = reduce(f"{name}_class", "argmax", products)
        else:  # equal codes are scored once, because their products may be rounded differently
            distinct = dense(f"{name}_distinct", directions[first], np.zeros(len(first)), units)
            choice = row(f"{name}_class", first, reduce(f"{name}_code", "argmax", distinct))
        square = reduce(f"{name}_norm", "sum", elementwise(f"{name}_square", np.square, units))
        cosines = elementwise(
            f"{name}_strength", lambda x, s: x / np.where(s > 0, np.sqrt(s), 1), products, square
        )
        return Decoded(choice, cosines)


@dataclass(frozen=True)
class Hill:
    """A Gaussian bump whose centre runs from the first unit at `low` to the last at `high`.

    With `fit`, the centre is the candidate whose profile is nearest the outputs in least squares,
    moved to the lowest point of the parabola through it and its two neighbours. Otherwise it is
    the centre of mass of the highest unit and its neighbours, negative outputs counting as zero.
    """

    units: int
    low: float
    high: float
    deviation: float  # in units
    fit: bool = True
    STEP = 0.125  # between candidates, in units

    @cached_property
    def profiles(self) -> Floats:
        """The units' ideal outputs for each centre that decoding tries, as centres × units."""
        centres = np.arange(-1, round((self.units - 1) / self.STEP) + 2) * self.STEP
        return np.asarray(self._gaussian_bump(np.arange(self.units), centres[:, None]))

    @property
    def scale(self) -> float:
        """Gives the distance from one output unit to the next, in the target's own units."""
        return (self.high - self.low) / (self.units - 1)

    def encode(self, actual: Operation) -> Operation:
        low, high, scale = self.low, self.high, self.scale
        centre = elementwise("centre", lambda x: (np.clip(x, low, high) - low) / scale, actual)
        return elementwise("target", self._gaussian_bump, range(self.units), centre)

    def decode(self, name: str, units: Operation) -> Decoded:
        centre = (self._fit_hill_centre if self.fit else self._find_centre_of_mass)(name, units)
        within = elementwise(f"{name}_place", np.clip, centre, 0, self.units - 1)
        return Linear(self.scale, self.low).decode(name, within)

    def _gaussian_bump(self, unit: Any, centre: Any) -> Any:
        return np.exp(-0.5 * ((unit - centre) / self.deviation) ** 2)

    def _fit_hill_centre(self, name: str, units: Operation) -> Operation:
        count = len(self.profiles) - 2  # the first and the last never win
        fit = dense(f"{name}_fit", 2 * self.profiles, -(self.profiles**2).sum(axis=1), units)
        before, inner, after = (part(fit, range(side, side + count)) for side in range(3))
        best = reduce(f"{name}_best", "argmax", inner)

        def pick_at_best(side: str, fits: Operation) -> Operation:
            chosen = indicate(f"{name}_{side}", best, range(count), on=fits)
            return reduce(f"{name}_fit_{side}", "sum", chosen)

        def find_vertex(best: Any, a: Any, b: Any, c: Any) -> Any:
            shift = np.where(2 * b - a - c > 0, (c - a) / (2 * (2 * b - a - c)), 0)
            return (best + np.clip(shift, -0.5, 0.5)) * self.STEP

        top = reduce(f"{name}_best_fit", "max", inner)
        left, right = pick_at_best("before", before), pick_at_best("after", after)
        return elementwise(f"{name}_centre", find_vertex, best, left, top, right)

    def _find_centre_of_mass(self, name: str, units: Operation) -> Operation:
        places = np.arange(self.units, dtype=np.float64)
        winner = reduce(f"{name}_winner", "argmax", units)

        def keep_near_top(x: Any, top: Any, place: Any) -> Any:
            return np.where(abs(place - top) <= 1, np.maximum(x, 0), 0)

        mass = elementwise(f"{name}_mass", keep_near_top, units, winner, places)
        return elementwise(
            f"{name}_centre",
            lambda moment, total, top: np.where(total > 0, moment / total, top),
            dense(f"{name}_moment", places[None, :], np.zeros(1), mass),
            reduce(f"{name}_total", "sum", mass),
            winner,
        )


def _apply_scale_and_offset(x: Any, scale: Any, offset: Any) -> Any:
    return x * scale + offset


def _undo_scale_and_offset(x: Any, scale: Any, offset: Any) -> Any:
    return (x - offset) / scale


def _level_off_towards_zero(x: Any, least: Any) -> Any:
    """Returns x if it is at least `least`, and else least² / (2 least − x), which tends to 0."""
    return np.maximum(x, least * (least / (2 * least - np.minimum(x, least))))


def _strength_range(code: Winner | Threshold) -> tuple[float, float]:
    return min(code.off, 0.0), max(code.on, 1.0)


Decoder = (
    Winner
    | Threshold
    | Linear
    | Floored
    | Bounded
    | Rescaled
    | Exponential
    | Bands
    | Codebook
    | Hill
)
