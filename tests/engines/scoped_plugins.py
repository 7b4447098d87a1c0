"""Optimisers that take whole arrays or draw random numbers, as their users might write them."""

from dataclasses import dataclass

import numpy as np

from nnspec import hookimpl


@dataclass(frozen=True)
class Lars:
    rate: float = 0.02
    scope = "tensor"

    def start(self):
        return {"mean": 0.0, "steps": 0}

    def update(self, weight, gradient, state):
        mean = state["mean"]
        mean *= 0.9
        mean += gradient * (np.linalg.norm(weight) + 0.1) / (np.linalg.norm(gradient) + 1e-9)
        steps = state["steps"] + 1
        return weight - self.rate * mean / np.sqrt(steps), {"mean": mean, "steps": steps}


@dataclass(frozen=True)
class Factored:
    """Its state has other shapes than the weights, and two parts of it change places."""

    rate: float = 0.02
    scope = "tensor"

    def start(self):
        return {"rows": 1.0, "last": 0.0, "older": 0.0}

    def update(self, weight, gradient, state, loss):
        rows = 0.9 * state["rows"] + np.square(gradient).mean(axis=-1, keepdims=True)
        step = (gradient + state["older"] / 2) / np.sqrt(rows)
        if weight.ndim == 2:
            step = step - step.mean(axis=0) / 2 + (step @ step.T @ state["last"]) / 10
        new = {"rows": rows, "last": gradient, "older": state["last"]}
        return weight - self.rate * step / (1 + loss), new


@dataclass(frozen=True)
class Together:
    """It tells the weights apart by their places in the one vector."""

    rate: float = 0.05
    scope = "network"

    def start(self):
        return {"mean": 0.0}

    def update(self, weight, gradient, state):
        mean = state["mean"] / 2 + gradient * np.linspace(1, 2, len(weight))
        step = mean / np.sqrt(mean @ mean) + weight.mean() / 100
        return weight - self.rate * step, {"mean": mean}


@dataclass(frozen=True)
class Langevin:
    rate: float = 0.01
    heat: float = 0.01

    def start(self):
        return {}

    def update(self, weight, gradient, state, random):
        noise = random.normal(size=np.shape(weight)) + random.uniform(-1, 1)
        return weight - self.rate * gradient + self.heat * noise, {}


@dataclass(frozen=True)
class Laplace(Langevin):
    def update(self, weight, gradient, state, random):
        return weight + random.laplace(0, self.heat), {}


@dataclass(frozen=True)
class Spectral(Lars):
    def update(self, weight, gradient, state):
        size = np.linalg.svd(np.atleast_2d(gradient))[1][0]
        return weight - self.rate * gradient / size, state


@dataclass(frozen=True)
class Flattening(Lars):
    def update(self, weight, gradient, state):
        return (weight - gradient).ravel(), state


@hookimpl
def nnspec_optimisers():
    return [Lars, Factored, Together, Langevin, Laplace, Spectral, Flattening]
