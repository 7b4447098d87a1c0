"""Descent that tries each epoch's step before it takes it."""

from dataclasses import dataclass

import numpy as np

from nnspec.arrays import Floats
from nnspec.hookspecs import Definitions, hookimpl
from nnspec.protocols import Finished, Fraction, Growth, Objective, Positive, Shrinkage, State


@dataclass(frozen=True)
class Adaptive:
    """Smoothed momentum whose rate grows while the loss falls.

    A step that takes the loss above `max_rise` times its old value is undone; the rate shrinks,
    and the next trial has no momentum.
    """

    rate: Positive = 0.01
    momentum: Fraction = 0.9
    grow: Growth = 1.05
    shrink: Shrinkage = 0.7
    max_rise: Growth = 1.04

    def begin(self, objective: Objective, weights: Floats) -> State:
        loss, gradient = objective.loss_and_gradient(weights)
        return {
            "rate": self.rate,
            "momentum": self.momentum,
            "change": np.zeros_like(weights),
            "loss": loss,
            "gradient": gradient,
        }

    def step(self, objective: Objective, weights: Floats, state: State) -> tuple[Floats, State]:
        rate, momentum = state["rate"], state["momentum"]
        if not np.any(state["gradient"]):
            raise Finished("the gradient is zero")
        descent = rate * objective.pace * state["gradient"]
        change = momentum * state["change"] - (1 - momentum) * descent
        loss, gradient = objective.loss_and_gradient(weights + change)
        if not loss <= self.max_rise * state["loss"]:  # so written that NaN is refused
            return weights, {**state, "rate": rate * self.shrink, "momentum": 0.0}
        return weights + change, {
            "rate": rate * self.grow if loss < state["loss"] else rate,
            "momentum": self.momentum,
            "change": change,
            "loss": loss,
            "gradient": gradient,
        }


@hookimpl
def nnspec_optimisers() -> Definitions:
    return [Adaptive]
