"""Optimisers that divide each weight's step by the usual size of its gradient, or its curvature."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, ClassVar

import numpy as np

from nnspec.hookspecs import Definitions, hookimpl
from nnspec.protocols import (
    Count,
    CurvatureSampling,
    Fraction,
    Keywords,
    NotNegative,
    Positive,
    State,
    Value,
)


@dataclass(frozen=True)
class Adagrad:
    """Divides by the root of the sum of all the squared gradients so far."""

    rate: Positive = 0.01
    _: KW_ONLY
    epsilon: Positive = 1e-10

    def start(self) -> State:
        return {"squares": 0.0}

    def update(self, weight: Value, gradient: Value, state: State) -> tuple[Value, State]:
        squares = state["squares"] + gradient * gradient
        step = self.rate * gradient / (np.sqrt(squares) + self.epsilon)
        return weight - step, {"squares": squares}


@dataclass(frozen=True)
class Rmsprop:
    """Divides by the root of a running mean of the squared gradient."""

    rate: Positive = 0.01
    _: KW_ONLY
    smoothing: Fraction = 0.99
    epsilon: Positive = 1e-8

    def start(self) -> State:
        return {"square": 0.0}

    def update(self, weight: Value, gradient: Value, state: State) -> tuple[Value, State]:
        square = running_mean(state["square"], gradient * gradient, self.smoothing)
        step = self.rate * gradient / (np.sqrt(square) + self.epsilon)
        return weight - step, {"square": square}


@dataclass(frozen=True)
class Adam:
    """Running means of the gradient and of its square, corrected for starting at zero."""

    rate: Positive = 0.001
    _: KW_ONLY
    beta1: Fraction = 0.9
    beta2: Fraction = 0.999
    epsilon: Positive = 1e-8

    def start(self) -> State:
        return {"mean": 0.0, "square": 0.0, "power1": 1.0, "power2": 1.0}

    def update(self, weight: Value, gradient: Value, state: State) -> tuple[Value, State]:
        step, state = self.scaled(gradient, state, self.rate)
        return weight - step, state

    def scaled(self, gradient: Value, state: State, rate: Value) -> tuple[Value, State]:
        """The step at this rate, and the new state."""
        mean = running_mean(state["mean"], gradient, self.beta1)
        square = running_mean(state["square"], gradient * gradient, self.beta2)
        # The corrections are the same for every weight, so their divisions happen once a step.
        power1, power2 = state["power1"] * self.beta1, state["power2"] * self.beta2
        correction1, correction2 = 1 / (1 - power1), 1 / (1 - power2)
        step = rate * correction1 * mean / (np.sqrt(correction2 * square) + self.epsilon)
        return step, {"mean": mean, "square": square, "power1": power1, "power2": power2}


@dataclass(frozen=True, kw_only=True)
class Adamw(Adam):
    """Adam, after shrinking every weight and bias by rate × decay."""

    decay: NotNegative = 0.01

    def update(self, weight: Value, gradient: Value, state: State) -> tuple[Value, State]:
        return Adam.update(self, weight * (1 - self.rate * self.decay), gradient, state)


@dataclass(frozen=True)
class Lamb(Adamw):
    """AdamW's direction, with a step of rate × the norm of the matrix or vector that it changes."""

    rate: Positive = 0.01
    _: KW_ONLY
    epsilon: Positive = 1e-6
    scope: ClassVar = "tensor"

    def update(self, weight: Value, gradient: Value, state: State) -> tuple[Value, State]:
        direction, state = self.scaled(gradient, state, 1.0)
        direction = direction + self.decay * weight
        size, length = np.linalg.norm(weight), np.linalg.norm(direction)
        trust = np.where((size > 0) & (length > 0), size / length, 1.0)
        return weight - self.rate * trust * direction, state


@dataclass(frozen=True)
class Lion:
    """Equal steps, against the sign of a blend of the gradient and its running mean."""

    rate: Positive = 0.0003
    _: KW_ONLY
    beta1: Fraction = 0.9
    beta2: Fraction = 0.99
    decay: NotNegative = 0.0

    def start(self) -> State:
        return {"mean": 0.0}

    def update(self, weight: Value, gradient: Value, state: State) -> tuple[Value, State]:
        direction = np.sign(running_mean(state["mean"], gradient, self.beta1))
        mean = running_mean(state["mean"], gradient, self.beta2)
        return weight - self.rate * (direction + self.decay * weight), {"mean": mean}


@dataclass(frozen=True)
class StochasticLm:
    """LeCun's stochastic diagonal Levenberg-Marquardt: a weight's rate is rate / (curvature + mu).

    The curvature is a running mean, in which each example has the share `gamma`. It takes in
    `sample` random training examples before the first epoch, and again after `every` epochs.
    """

    rate: Positive = 0.02
    mu: Positive = 0.1
    _: KW_ONLY
    gamma: Annotated[Positive, Keywords(maximum=1)] = 0.01
    sample: Count = 500
    every: Count = 1

    @property
    def sampling(self) -> CurvatureSampling:
        return CurvatureSampling(self.sample, self.gamma, self.every)

    def start(self) -> State:
        return {}

    def update(
        self, weight: Value, gradient: Value, state: State, curvature: Value
    ) -> tuple[Value, State]:
        return weight - self.rate / (curvature + self.mu) * gradient, {}


def running_mean(mean: Value, latest: Value, smoothing: Value) -> Value:
    return smoothing * mean + (1 - smoothing) * latest


@hookimpl
def nnspec_optimisers() -> Definitions:
    return [Adagrad, Rmsprop, Adam, Adamw, Lamb, Lion, StochasticLm]
