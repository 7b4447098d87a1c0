"""Damped Gauss-Newton methods, for a squared error and up to a few thousand weights."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from nnspec.arrays import Floats
from nnspec.hookspecs import Definitions, hookimpl
from nnspec.protocols import Finished, Objective, Positive, Shrinkage, State

LEAST_MU = 1e-20


@dataclass(frozen=True, kw_only=True)
class LevenbergMarquardt:
    """Solves (J'J + mu I) change = J'e, raising the damping `mu` until the error falls."""

    mu: Positive = 0.001
    grow: Annotated[float, {"minimum": 1.1}] = 10.0
    shrink: Shrinkage = 0.1
    max_mu: Positive = 1e10
    second_order: ClassVar = True
    least_squares: ClassVar = True

    def __post_init__(self) -> None:
        if self.mu > self.max_mu:
            raise ValueError("`mu` must not be above `max_mu`")

    def begin(self, objective: Objective, weights: Floats) -> State:
        return {"mu": self.mu}

    def step(self, objective: Objective, weights: Floats, state: State) -> tuple[Floats, State]:
        curvature, descent = objective.normal_equations(weights)
        weights, mu = self.descend(objective.squared_error, weights, curvature, descent, state)
        return weights, {"mu": mu}

    def descend(
        self,
        cost: Callable[[Floats], float],
        weights: Floats,
        curvature: Floats,
        descent: Floats,
        state: State,
    ) -> tuple[Floats, float]:
        """The first damped step that lowers the cost, and the next epoch's damping."""
        before, mu = cost(weights), float(state["mu"])
        while mu <= self.max_mu:
            with suppress(np.linalg.LinAlgError):
                trial = weights + np.linalg.solve(plus_diagonal(curvature, mu), descent)
                if cost(trial) < before:
                    return trial, max(mu * self.shrink, LEAST_MU)
            mu *= self.grow
        raise Finished("no step lowers the loss")


@dataclass(frozen=True, kw_only=True)
class Bayesian(LevenbergMarquardt):
    """Levenberg-Marquardt with a weight penalty that MacKay's evidence rule sets each epoch.

    It minimises beta × squared errors + alpha × squared weights, and needs no validation rows.
    """

    mu: Positive = 0.005
    restore: ClassVar = "last"

    def begin(self, objective: Objective, weights: Floats) -> State:
        return {"mu": self.mu, "moved": 0, **evidence(objective, weights, len(weights))}

    def step(self, objective: Objective, weights: Floats, state: State) -> tuple[Floats, State]:
        curvature, descent = objective.normal_equations(weights)
        # The estimate that follows a step is made here, where its Jacobian is needed anyway.
        if state["moved"] and np.isfinite(curvature).all():
            strengths = state["beta"] * np.maximum(np.linalg.eigvalsh(curvature), 0)
            effective = float(np.sum(strengths / (strengths + state["alpha"])))
            state = {**state, **evidence(objective, weights, effective)}
        alpha, beta = state["alpha"], state["beta"]

        def cost(trial: Floats) -> float:
            return float(beta * objective.squared_error(trial) + alpha * (trial @ trial))

        curvature = plus_diagonal(beta * curvature, alpha)
        descent = beta * descent - alpha * weights
        weights, mu = self.descend(cost, weights, curvature, descent, state)
        return weights, {**state, "mu": mu, "moved": 1}


def evidence(objective: Objective, weights: Floats, effective: float) -> State:
    """The two coefficients, given the effective number of parameters."""

    def precision(count: float, squares: float) -> float:
        return count / (2 * squares) if count > 0 and squares > 0 else 1.0

    return {
        "alpha": precision(effective, float(weights @ weights)),
        "beta": precision(objective.residual_count - effective, objective.squared_error(weights)),
    }


def plus_diagonal(matrix: Floats, amount: float) -> Floats:
    result = matrix.copy()
    result[np.diag_indices_from(result)] += amount
    return result


@hookimpl
def nnspec_optimisers() -> Definitions:
    return [LevenbergMarquardt, Bayesian]
