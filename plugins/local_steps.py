"""Full-batch optimisers in which each weight learns its own step from successive gradients."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal

import numpy as np

from nnspec.hookspecs import Definitions, hookimpl
from nnspec.plugins.scaled_descent import running_mean
from nnspec.protocols import Fraction, Growth, NotNegative, Positive, Shrinkage, State, Value


@dataclass(frozen=True)
class DeltaBarDelta:
    """Jacobs's rule: a weight's rate rises while its gradient keeps its sign, and else shrinks.

    In his symbols, `increase` is kappa, `shrink` is 1 - phi and `smoothing` is theta.
    """

    rate: Positive = 0.1
    _: KW_ONLY
    increase: NotNegative = 0.01
    shrink: Shrinkage = 0.5
    smoothing: Fraction = 0.7
    full_batch: ClassVar = True

    def start(self) -> State:
        return {"share": 1.0, "added": 0.0, "mean": 0.0}

    def update(self, weight: Value, gradient: Value, state: State) -> tuple[Value, State]:
        # The weight's own rate is share × rate + added, so that a schedule can reach `rate`.
        agreement = np.sign(state["mean"]) * np.sign(gradient)
        factor = np.where(agreement < 0, self.shrink, 1.0)
        share = factor * state["share"]
        added = factor * state["added"] + np.where(agreement > 0, self.increase, 0.0)
        mean = running_mean(state["mean"], gradient, self.smoothing)
        step = (share * self.rate + added) * gradient
        return weight - step, {"share": share, "added": added, "mean": mean}


@dataclass(frozen=True)
class Rprop:
    """Resilient backpropagation: a step that grows while the gradient keeps its sign.

    When the sign turns, "rprop-" steps on, "irprop-" waits, "rprop+" takes its last change back,
    and "irprop+" takes it back only if the loss rose.
    """

    variant: Literal["irprop-", "irprop+", "rprop-", "rprop+"] = "irprop-"
    step: Positive = 0.1
    _: KW_ONLY
    grow: Growth = 1.2
    shrink: Shrinkage = 0.5
    min_step: NotNegative = 1e-6
    max_step: Positive = 50.0
    full_batch: ClassVar = True

    def __post_init__(self) -> None:
        if not self.min_step <= self.step <= self.max_step:
            raise ValueError("`step` must lie between `min_step` and `max_step`")

    def start(self) -> State:
        return {"step": self.step, "sign": 0.0, "change": 0.0, "loss": 0.0}

    def update(
        self, weight: Value, gradient: Value, state: State, loss: Value
    ) -> tuple[Value, State]:
        sign = np.sign(gradient)
        agreement = sign * state["sign"]  # a product of gradients could underflow
        turned = agreement < 0
        factor = np.where(turned, self.shrink, np.where(agreement > 0, self.grow, 1.0))
        step = np.clip(factor * state["step"], self.min_step, self.max_step)
        if self.variant != "rprop-":
            sign = np.where(turned, 0.0, sign)
        change = -sign * step
        if self.variant.endswith("+"):
            undo = turned if self.variant == "rprop+" else turned & (loss > state["loss"])
            change = np.where(undo, -state["change"], change)
        return weight + change, {"step": step, "sign": sign, "change": change, "loss": loss}


@dataclass(frozen=True)
class Quickprop:
    """Fahlman's rule: jump to the bottom of the parabola through the last two slopes.

    A jump is at most `max_growth` times the last. With `sse`, divide `rate` by the row count.
    """

    rate: Positive = 0.35
    _: KW_ONLY
    max_growth: Growth = 1.75
    decay: NotNegative = 1e-4
    full_batch: ClassVar = True

    def start(self) -> State:
        return {"slope": 0.0, "change": 0.0}

    def update(self, weight: Value, gradient: Value, state: State) -> tuple[Value, State]:
        slope, before, last = gradient + self.decay * weight, state["slope"], state["change"]
        backwards = -np.sign(last)
        steep = backwards * slope >= self.max_growth / (1 + self.max_growth) * backwards * before
        secant = slope / np.where(before == slope, np.inf, before - slope)
        jump = last * np.where(steep, self.max_growth, secant)
        downhill = (last == 0) | (backwards * slope > 0)
        change = jump - np.where(downhill, self.rate * slope, 0.0)
        return weight + change, {"slope": slope, "change": change}


@hookimpl
def nnspec_optimisers() -> Definitions:
    return [DeltaBarDelta, Rprop, Quickprop]
