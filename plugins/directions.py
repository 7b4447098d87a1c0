"""Full-batch optimisers that build each search direction from the earlier gradients."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np

from nnspec.arrays import Floats
from nnspec.hookspecs import Definitions, hookimpl
from nnspec.plugins.line_search import Point, search
from nnspec.protocols import Count, Finished, Objective, Positive, State
from nnspec.support import lbfgs

STUCK = "no step lowers the loss"


@dataclass(frozen=True, kw_only=True)
class ConjugateGradient:
    """Line searches along conjugate directions, starting afresh after as many steps as weights."""

    variant: Literal["polak_ribiere", "fletcher_reeves"] = "polak_ribiere"
    second_order: ClassVar = True

    def begin(self, objective: Objective, weights: Floats) -> State:
        return self.afresh(*objective.loss_and_gradient(weights))

    def afresh(self, loss: float, gradient: Floats) -> State:
        fall = float(np.linalg.norm(gradient))  # makes the first trial one unit long
        return {"loss": loss, "gradient": gradient, "direction": -gradient, "fall": fall, "age": 0}

    def step(self, objective: Objective, weights: Floats, state: State) -> tuple[Floats, State]:
        direction = state["direction"]
        end = start = origin(state, direction)
        if start.slope < 0:
            trial = float(state["fall"]) / -start.slope
            end = search(objective, weights, direction, start, trial, 0.1, thorough=True)
        if end is start:
            if state["age"] == 0:
                raise Finished(STUCK)
            return self.step(objective, weights, self.afresh(start.loss, start.gradient))
        age = (state["age"] + 1) % len(weights)
        beta = self.beta(start.gradient, end.gradient) if age else 0.0
        return weights + end.step * direction, {
            "loss": end.loss,
            "gradient": end.gradient,
            "direction": beta * direction - end.gradient,
            "fall": -end.step * start.slope,
            "age": age,
        }

    def beta(self, old: Floats, new: Floats) -> float:
        other = new if self.variant == "fletcher_reeves" else new - old
        return max(0.0, float(new @ other / (old @ old)))


@dataclass(frozen=True, kw_only=True)
class ScaledConjugateGradient:
    """Møller's method: conjugate directions, with a damped curvature in place of a line search.

    `sigma` is the length of the probe that measures curvature, and `damping` is his lambda.
    """

    sigma: Positive = 5e-5
    damping: Positive = 5e-7
    second_order: ClassVar = True

    def begin(self, objective: Objective, weights: Floats) -> State:
        loss, gradient = objective.loss_and_gradient(weights)
        known = {"loss": loss, "gradient": gradient, "direction": -gradient}
        return {**known, "damping": self.damping, "curvature": 0.0, "moved": 1, "steps": 0}

    def step(self, objective: Objective, weights: Floats, state: State) -> tuple[Floats, State]:
        direction, gradient, damping = state["direction"], state["gradient"], state["damping"]
        length2, fall = direction @ direction, -(direction @ gradient)
        if not (fall * fall > 0 and damping < 1e100):
            raise Finished(STUCK)
        # Keeping the undamped curvature does the work of Møller's lambda-bar.
        bare = self.curvature(objective, weights, state) if state["moved"] else state["curvature"]
        curvature = bare + damping * length2
        if curvature <= 0:
            curvature, damping = -bare, 2 * (damping - curvature / length2)
            bare = curvature - damping * length2
        trial = weights + fall / curvature * direction
        loss, new_gradient = objective.loss_and_gradient(trial)
        quality = 2 * curvature * (state["loss"] - loss) / fall**2 if math.isfinite(loss) else -1
        if quality >= 0.75:
            damping /= 4
        elif quality < 0.25:
            damping += curvature * (1 - quality) / length2
        steps = state["steps"] + 1
        state = {**state, "damping": damping, "curvature": bare, "moved": 0, "steps": steps}
        if quality < 0:
            return weights, state
        beta = new_gradient @ (new_gradient - gradient) / fall if steps % len(weights) else 0.0
        moved = {"loss": loss, "gradient": new_gradient, "moved": 1}
        return trial, {**state, **moved, "direction": beta * direction - new_gradient}

    def curvature(self, objective: Objective, weights: Floats, state: State) -> float:
        direction = state["direction"]
        probe = self.sigma / np.linalg.norm(direction)
        _, nearby = objective.loss_and_gradient(weights + probe * direction)
        return float(direction @ (nearby - state["gradient"]) / probe)


@dataclass(frozen=True, kw_only=True)
class Lbfgs:
    """A quasi-Newton method that estimates curvature from its last `memory` steps."""

    memory: Annotated[Count, {"maximum": 1000}] = 10
    second_order: ClassVar = True

    def begin(self, objective: Objective, weights: Floats) -> State:
        loss, gradient = objective.loss_and_gradient(weights)
        nothing = np.zeros((0, len(weights)), weights.dtype)
        return {"loss": loss, "gradient": gradient, "moves": nothing, "turns": nothing}

    def step(self, objective: Objective, weights: Floats, state: State) -> tuple[Floats, State]:
        gradient, moves, turns = state["gradient"], state["moves"], state["turns"]
        direction = lbfgs.direction(gradient, moves, turns)
        end = start = origin(state, direction)
        if start.slope < 0:
            trial = 1.0 if len(moves) else min(1.0, 1 / float(np.abs(gradient).sum()))
            end = search(objective, weights, direction, start, trial, 0.9)
        if end is start:
            if not len(moves):
                raise Finished(STUCK)
            return self.step(objective, weights, self.begin(objective, weights))
        move, turn = end.step * direction, end.gradient - gradient
        if move @ turn > 1e-10:
            moves = np.vstack([moves, move])[-self.memory :]
            turns = np.vstack([turns, turn])[-self.memory :]
        known = {"loss": end.loss, "gradient": end.gradient}
        return weights + move, {**known, "moves": moves, "turns": turns}


def origin(state: State, direction: Floats) -> Point:
    gradient = state["gradient"]
    return Point(0.0, float(state["loss"]), float(gradient @ direction), gradient)


@hookimpl
def nnspec_optimisers() -> Definitions:
    return [ConjugateGradient, ScaledConjugateGradient, Lbfgs]
