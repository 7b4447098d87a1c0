"""Between a target's output units and its class's index or its number, in a few closed forms."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnspec.arrays import Floats

AMBIGUOUS = -1.0


@dataclass(frozen=True)
class Winner:
    """One unit for each class; the highest wins, and ties go to the first."""

    units: int
    off: float = 0.0
    on: float = 1.0

    def encode(self, actual: Floats) -> Floats:
        return np.where(np.arange(self.units)[:, None] == actual, self.on, self.off).T

    def decode(self, outputs: Floats) -> Floats:
        return np.asarray(outputs.argmax(axis=1), np.float64)


@dataclass(frozen=True)
class Threshold:
    """One unit; the second class from halfway between the codes."""

    off: float = 0.0
    on: float = 1.0
    units = 1

    @property
    def halfway(self) -> float:
        return (self.off + self.on) / 2

    def encode(self, actual: Floats) -> Floats:
        return np.where(actual[:, None] == 1, self.on, self.off)

    def decode(self, outputs: Floats) -> Floats:
        return (outputs[:, 0] >= self.halfway).astype(np.float64)


@dataclass(frozen=True)
class Linear:
    """One unit, in the user's units after scaling."""

    scale: float = 1.0
    offset: float = 0.0
    units = 1

    def encode(self, actual: Floats) -> Floats:
        return (actual[:, None] - self.offset) / (self.scale or 1.0)

    def decode(self, outputs: Floats) -> Floats:
        return outputs[:, 0].astype(np.float64) * self.scale + self.offset


@dataclass(frozen=True)
class Bands:
    """One unit with a level for each class. The nearest level wins, and ties go to the first.

    With a margin, an output that lies between two levels, further than that from both, is
    AMBIGUOUS.
    """

    levels: tuple[float, ...]
    margin: float | None = None
    units = 1

    def encode(self, actual: Floats) -> Floats:
        return np.array(self.levels)[actual.astype(np.intp), None]

    def decode(self, outputs: Floats) -> Floats:
        within = np.clip(outputs.astype(np.float64), min(self.levels), max(self.levels))
        distances = np.abs(within - self.levels)
        nearest = np.asarray(distances.argmin(axis=1), np.float64)
        if self.margin is None:
            return nearest
        return np.where(distances.min(axis=1) > self.margin, AMBIGUOUS, nearest)


@dataclass(frozen=True)
class Codebook:
    """A code for each class. The one at the smallest angle wins, and ties go to the first."""

    codes: tuple[tuple[float, ...], ...]

    @property
    def units(self) -> int:
        return len(self.codes[0])

    @cached_property
    def directions(self) -> Floats:
        """Classes × units: the codes at length 1."""
        codes = np.array(self.codes)
        return np.asarray(codes / np.linalg.norm(codes, axis=1, keepdims=True))

    def encode(self, actual: Floats) -> Floats:
        return np.array(self.codes)[actual.astype(np.intp)]

    def decode(self, outputs: Floats) -> Floats:
        # Equal codes are scored once, because a matrix product may round them differently.
        first = np.sort(np.unique(self.directions, axis=0, return_index=True)[1])
        return np.asarray(first[(outputs @ self.directions[first].T).argmax(axis=1)], np.float64)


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
    def candidates(self) -> Floats:
        """From a step before the first unit to a step after the last; those two never win."""
        return np.arange(-1, round((self.units - 1) / self.STEP) + 2) * self.STEP

    @cached_property
    def profiles(self) -> Floats:
        """Candidates × units."""
        return self._bumps(self.candidates)

    @property
    def scale(self) -> float:
        """The user's units from one output unit to the next."""
        return (self.high - self.low) / (self.units - 1)

    def _bumps(self, centres: Floats) -> Floats:
        distances = (np.arange(self.units) - centres[:, None]) / self.deviation
        return np.asarray(np.exp(-0.5 * distances**2))

    def encode(self, actual: Floats) -> Floats:
        return self._bumps((np.clip(actual, self.low, self.high) - self.low) / self.scale)

    def decode(self, outputs: Floats) -> Floats:
        centres = (self._fitted if self.fit else self._centre_of_mass)(outputs.astype(np.float64))
        return np.asarray(self.low + np.clip(centres, 0, self.units - 1) * self.scale)

    def _fitted(self, outputs: Floats) -> Floats:
        errors = (self.profiles**2).sum(axis=1) - 2 * outputs @ self.profiles.T
        best = errors[:, 1:-1].argmin(axis=1) + 1
        before, at, after = (errors[np.arange(len(best)), best + side] for side in (-1, 0, 1))
        bend = before - 2 * at + after
        shift = np.divide(before - after, 2 * bend, out=np.zeros(len(best)), where=bend > 0)
        return np.asarray(self.candidates[best] + np.clip(shift, -0.5, 0.5) * self.STEP)

    def _centre_of_mass(self, outputs: Floats) -> Floats:
        units, winner = np.arange(self.units), outputs.argmax(axis=1)
        mass = np.maximum(outputs, 0) * (np.abs(units - winner[:, None]) <= 1)
        total = mass.sum(axis=1)
        return np.asarray(np.divide(mass @ units, total, out=winner * 1.0, where=total > 0))


Decoder = Winner | Threshold | Linear | Bands | Codebook | Hill
