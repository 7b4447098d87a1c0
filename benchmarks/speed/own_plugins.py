"""Layers, a learned activation and a layer-wise optimiser, as a user would write them."""

from dataclasses import dataclass

import numpy as np

from nnspec import hookimpl
from nnspec.protocols import Learned


def my_prelu(x, *, slope: Learned = 0.25):
    return np.where(x > 0, x, slope * x)


@dataclass(frozen=True)
class MyNorm:
    def start(self, inputs, random):
        return {"gain": np.ones(inputs), "bias": np.zeros(inputs)}

    def forward(self, x, p):
        return (x - x.mean()) / np.sqrt(x.var() + 1e-5) * p["gain"] + p["bias"]


@dataclass(frozen=True)
class MyDense:
    units: int = 8

    def start(self, inputs, random):
        weights = random.normal(size=(self.units, inputs)) / np.sqrt(inputs)
        return {"w": weights, "b": np.zeros(self.units)}

    def forward(self, x, p):
        return np.tanh(p["w"] @ x + p["b"])


@dataclass(frozen=True)
class MyLamb:
    rate: float = 0.001
    scope = "tensor"

    def start(self):
        return {"t": 0, "m": 0.0, "v": 0.0}

    def update(self, weight, gradient, state):
        t = state["t"] + 1
        m = 0.9 * state["m"] + 0.1 * gradient
        v = 0.999 * state["v"] + 0.001 * gradient**2
        step = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-6) + 0.01 * weight
        size, length = np.linalg.norm(weight), np.linalg.norm(step)
        trust = np.where((size > 0) & (length > 0), size / length, 1.0)
        return weight - self.rate * trust * step, {"t": t, "m": m, "v": v}


@hookimpl
def nnspec_activations():
    return [my_prelu]


@hookimpl
def nnspec_layers():
    return [MyNorm, MyDense]


@hookimpl
def nnspec_optimisers():
    return [MyLamb]
