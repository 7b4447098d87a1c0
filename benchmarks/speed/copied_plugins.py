"""Four built-ins, as a user would write them from a textbook."""

from dataclasses import dataclass

import numpy as np

from nnspec import hookimpl


def my_sigmoid(x):
    return 1 / (1 + np.exp(-x))


def my_relu(x):
    return np.maximum(x, 0)


@dataclass(frozen=True)
class MyMomentum:
    rate: float = 0.1
    momentum: float = 0.9

    def start(self):
        return {"change": 0.0}

    def update(self, weight, gradient, state):
        change = self.momentum * state["change"] - self.rate * gradient
        return weight + change, {"change": change}


@dataclass(frozen=True)
class MyAdam:
    rate: float = 0.001

    def start(self):
        return {"t": 0, "m": 0.0, "v": 0.0}

    def update(self, weight, gradient, state):
        t = state["t"] + 1
        m = 0.9 * state["m"] + 0.1 * gradient
        v = 0.999 * state["v"] + 0.001 * gradient**2
        step = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        return weight - self.rate * step, {"t": t, "m": m, "v": v}


@hookimpl
def nnspec_activations():
    return [my_sigmoid, my_relu]


@hookimpl
def nnspec_optimisers():
    return [MyMomentum, MyAdam]
