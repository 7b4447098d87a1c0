"""Layers with a formula and parameters of their own. Each `forward` is for one example."""

from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.random import Generator

from nnspec.arrays import Floats
from nnspec.formula import sigmoid
from nnspec.hookspecs import Definitions, hookimpl
from nnspec.protocols import Count, Positive, State, Value


@dataclass(frozen=True)
class LayerNorm:
    """Standardises each example's inputs among themselves, then applies a gain and a bias."""

    epsilon: Positive = 1e-5

    def start(self, inputs: int, random: Generator) -> State:
        return {"gains": np.ones(inputs), "biases": np.zeros(inputs)}

    def forward(self, x: Value, p: State) -> Value:
        standard = (x - x.mean()) / np.sqrt(x.var() + self.epsilon)
        return p["gains"] * standard + p["biases"]


@dataclass(frozen=True)
class Scale:
    """Multiplies each input by a factor of its own, which starts at 1."""

    def start(self, inputs: int, random: Generator) -> State:
        return {"factors": np.ones(inputs)}

    def forward(self, x: Value, p: State) -> Value:
        return p["factors"] * x


@dataclass(frozen=True)
class RadialBasis:
    """Each unit is a Gaussian bump, with its own centre and width."""

    units: Count = 32

    def start(self, inputs: int, random: Generator) -> State:
        centres = random.normal(size=(self.units, inputs))
        return {"centres": centres, "log_widths": np.zeros(self.units)}

    def forward(self, x: Value, p: State) -> Value:
        # A mean, since a sum would put every example far from every centre when inputs are many.
        distances = np.mean((x - p["centres"]) ** 2, axis=1)
        return np.exp(-0.5 * distances * np.exp(-2 * p["log_widths"]))


@dataclass(frozen=True)
class Maxout:
    """Each unit gives the largest of several linear pieces."""

    units: Count = 32
    pieces: Count = 2

    def start(self, inputs: int, random: Generator) -> State:
        return _linear(random, self.pieces * self.units, inputs)

    def forward(self, x: Value, p: State) -> Value:
        net = p["weights"] @ x + p["biases"]
        return net.reshape(self.pieces, self.units).max(axis=0)


@dataclass(frozen=True)
class Glu:
    """Gated linear units: each is one linear function times the sigmoid of another."""

    units: Count = 32

    def start(self, inputs: int, random: Generator) -> State:
        return _linear(random, 2 * self.units, inputs)

    def forward(self, x: Value, p: State) -> Value:
        value, gate = np.split(p["weights"] @ x + p["biases"], 2)
        return value * sigmoid(gate)


@dataclass(frozen=True)
class Embedding:
    """A learned vector for each category of a one-hot input. Those of several inputs are added."""

    units: Count = 8

    def start(self, inputs: int, random: Generator) -> State:
        return {"table": random.normal(0, 0.1, (self.units, inputs))}

    def forward(self, x: Value, p: State) -> Value:
        return p["table"] @ x


@dataclass(frozen=True)
class Periodic:
    """Turns each number into `units` rectifiers, of its sines and cosines at learned frequencies.

    The frequencies start with a standard deviation of `spread`, in cycles for each unit of input.
    """

    units: Count = 4
    _: KW_ONLY
    frequencies: Count = 8
    spread: Positive = 0.1

    # The inputs are the last axis throughout, so that machine code takes many of them at once.
    def start(self, inputs: int, random: Generator) -> State:
        waves = 2 * self.frequencies
        return {
            "frequencies": random.normal(0, self.spread, (self.frequencies, inputs)),
            "weights": _uniform(random, waves, (self.units, waves, inputs)),
            "biases": _uniform(random, waves, (self.units * inputs,)),
        }

    def forward(self, x: Value, p: State) -> Value:
        angles = 2 * np.pi * p["frequencies"] * x
        waves = np.concatenate([np.cos(angles), np.sin(angles)])
        net = np.sum(p["weights"] * waves, axis=1).ravel() + p["biases"]
        return np.where(net <= 0, 0.0, net)


def _linear(random: Generator, units: int, inputs: int) -> State:
    return {"weights": _uniform(random, inputs, (units, inputs)), "biases": np.zeros(units)}


def _uniform(random: Generator, fan_in: int, shape: tuple[int, ...]) -> Floats:
    return random.uniform(-(fan_in**-0.5), fan_in**-0.5, shape)


@hookimpl
def nnspec_layers() -> Definitions:
    return [LayerNorm, Scale, RadialBasis, Maxout, Glu, Embedding, Periodic]
