"""Starting weights."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nnspec.arrays import Floats
from nnspec.hookspecs import Definitions, hookimpl
from nnspec.protocols import LayerShape, Positive

Distribution = Literal["uniform", "normal"]


@dataclass(frozen=True)
class Uniform:
    """Weights and biases spread evenly from `low` to `high`."""

    low: float = -1.0
    high: float = 1.0

    def __post_init__(self) -> None:
        if not self.low < self.high:
            raise ValueError("`low` must be below `high`")
        if math.isinf(self.high - self.low):
            raise ValueError("`low` and `high` are too far apart")

    def draw(self, random: np.random.Generator, layer: LayerShape) -> tuple[Floats, Floats]:
        weights = random.uniform(self.low, self.high, (layer.units, layer.fan_in))
        return weights, random.uniform(self.low, self.high, layer.units)


@dataclass(frozen=True)
class Normal:
    """Weights and biases from a normal distribution about zero."""

    deviation: Positive = 0.1

    def draw(self, random: np.random.Generator, layer: LayerShape) -> tuple[Floats, Floats]:
        weights = random.normal(0, self.deviation, (layer.units, layer.fan_in))
        return weights, random.normal(0, self.deviation, layer.units)


@dataclass(frozen=True)
class Zeros:
    """All zero. It suits output layers and biases; hidden units would all learn the same."""

    def draw(self, random: np.random.Generator, layer: LayerShape) -> tuple[Floats, Floats]:
        return np.zeros((layer.units, layer.fan_in)), np.zeros(layer.units)


@dataclass(frozen=True, kw_only=True)
class Lecun:
    """Weights of variance 1 / fan-in, and zero biases."""

    distribution: Distribution = "uniform"

    def variance(self, layer: LayerShape) -> float:
        return 1 / layer.fan_in

    def draw(self, random: np.random.Generator, layer: LayerShape) -> tuple[Floats, Floats]:
        deviation = math.sqrt(self.variance(layer))
        edge, size = math.sqrt(3) * deviation, (layer.fan_in + 1, layer.units)
        is_normal = self.distribution == "normal"
        # The last row is unused, so that a seed draws as it does for `uniform` and `normal`.
        drawn = (
            random.normal(0, deviation, size) if is_normal else random.uniform(-edge, edge, size)
        )
        return drawn[:-1].reshape(layer.units, layer.fan_in), np.zeros(layer.units)


@dataclass(frozen=True)
class Glorot(Lecun):
    """Weights of variance 2 / (fan-in + units), and zero biases."""

    def variance(self, layer: LayerShape) -> float:
        return 2 / (layer.fan_in + layer.units)


@dataclass(frozen=True, kw_only=True)
class He(Lecun):
    """Weights of variance 2 / fan-in, for rectifiers, and zero biases."""

    distribution: Distribution = "normal"

    def variance(self, layer: LayerShape) -> float:
        return 2 / layer.fan_in


@dataclass(frozen=True)
class NguyenWidrow:
    """Spreads the units' steep regions evenly over the range of their inputs.

    Units whose function does not level off at both ends take `uniform(-1, 1)`.
    """

    def draw(self, random: np.random.Generator, layer: LayerShape) -> tuple[Floats, Floats]:
        weights, biases = Uniform().draw(random, layer)
        squashing, centre, half_width = active_regions(layer)
        if not squashing.any():
            return weights, biases
        low, high = layer.source_range()
        varies = high > low
        if not varies.any():
            return weights, biases
        tiled, offsets = tile_unit_cube(weights[:, varies])
        placed = np.zeros_like(weights)
        placed[:, varies] = tiled * half_width[:, None] * 2 / (high - low)[varies]
        offsets = offsets * half_width + centre - placed @ ((low + high) / 2)
        return np.where(squashing[:, None], placed, weights), np.where(squashing, offsets, biases)


def tile_unit_cube(directions: Floats) -> tuple[Floats, Floats]:
    """Nguyen and Widrow's weights and biases for inputs and active regions from -1 to 1."""
    units, inputs = directions.shape
    length = 0.7 * units ** (1 / inputs)
    weights = length * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    places = np.linspace(-1, 1, units) if units > 1 else np.zeros(1)
    return weights, length * places * np.sign(weights[:, 0])


def active_regions(layer: LayerShape) -> tuple[Floats, Floats, Floats]:
    """For each unit: whether it is S-shaped, where it is steepest, and its active half-width.

    The half-width is the function's height over its steepest slope: 2 for tanh, 4 for sigmoid.
    """

    def at(nets: Floats) -> Floats:
        return layer.function(np.repeat(nets[:, None], layer.units, axis=1))

    nets, nudge = np.linspace(-8, 8, 161), 1e-5
    with np.errstate(all="ignore"):
        farther_left, left, right, farther_right = at(np.array([-1e12, -1e9, 1e9, 1e12]))
        slopes = np.abs(at(nets + nudge) - at(nets - nudge)) / (2 * nudge)
        half_width = np.abs(right - left) / slopes.max(axis=0)
    levels_off = np.isclose(farther_left, left) & np.isclose(farther_right, right)
    squashing = levels_off & np.isfinite(half_width) & (half_width > 100 * nudge)
    return squashing, nets[slopes.argmax(axis=0)], np.where(squashing, half_width, 1)


@hookimpl
def nnspec_initialisers() -> Definitions:
    return [Uniform, Normal, Zeros, Lecun, Glorot, He, NguyenWidrow]
