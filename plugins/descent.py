"""Gradient descent, with and without momentum."""

from dataclasses import dataclass
from typing import ClassVar

from nnspec.hookspecs import Definitions, hookimpl
from nnspec.protocols import Fraction, Positive, State, Value


@dataclass(frozen=True)
class Plain:
    """Steepest descent: the delta rule, and backpropagation as first published."""

    rate: Positive = 0.1

    def start(self) -> State:
        return {}

    def update(self, weight: Value, gradient: Value, state: State) -> tuple[Value, State]:
        return weight - self.rate * gradient, {}


@dataclass(frozen=True)
class Perceptron(Plain):
    """Rosenblatt's rule for a single layer: add rate × (target - output) × input."""

    rate: Positive = 1.0
    ignores_slope: ClassVar = True


@dataclass(frozen=True)
class Momentum:
    """Steepest descent, plus a share of the previous change."""

    rate: Positive = 0.1
    momentum: Fraction = 0.9

    def start(self) -> State:
        return {"change": 0.0}

    def update(self, weight: Value, gradient: Value, state: State) -> tuple[Value, State]:
        change = self.momentum * state["change"] - self.rate * gradient
        return weight + change, {"change": change}


@dataclass(frozen=True)
class SmoothedMomentum(Momentum):
    """Momentum as a low-pass filter: the gradient's share is 1 - momentum."""

    def update(self, weight: Value, gradient: Value, state: State) -> tuple[Value, State]:
        change = self.momentum * state["change"] - (1 - self.momentum) * self.rate * gradient
        return weight + change, {"change": change}


@dataclass(frozen=True)
class Nesterov(Momentum):
    """Momentum that looks one step ahead."""

    def update(self, weight: Value, gradient: Value, state: State) -> tuple[Value, State]:
        descent = self.rate * gradient
        change = self.momentum * state["change"] - descent
        return weight + (self.momentum * change - descent), {"change": change}


@hookimpl
def nnspec_optimisers() -> Definitions:
    return [Plain, Perceptron, Momentum, SmoothedMomentum, Nesterov]
