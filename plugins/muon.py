"""Muon, an optimiser that steps equally far along every direction of a matrix."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np

from nnspec.hookspecs import Definitions, hookimpl
from nnspec.plugins.scaled_descent import Adamw, running_mean
from nnspec.protocols import Fraction, Positive, State, Value

# Of the quintic that drives singular values towards 1 (Jordan et al., 2024).
QUINTIC = 3.4445, -4.7750, 2.0315
NEWTON_SCHULZ_STEPS = 5


@dataclass(frozen=True)
class Muon(Adamw):
    """Nesterov's momentum, made nearly orthogonal, for each matrix; AdamW for other parameters."""

    rate: Positive = 0.003
    _: KW_ONLY
    momentum: Fraction = 0.95
    scope: ClassVar = "tensor"

    def update(self, weight: Value, gradient: Value, state: State) -> tuple[Value, State]:
        if np.ndim(weight) != 2:
            return Adamw.update(self, weight, gradient, state)
        mean = running_mean(state["mean"], gradient, self.momentum)
        direction = orthogonalised(running_mean(mean, gradient, self.momentum))
        # This makes the step about as large as AdamW's, so one rate serves both (Liu et al., 2025).
        step = self.rate * 0.2 * math.sqrt(max(weight.shape)) * direction
        return weight * (1 - self.rate * self.decay) - step, {**state, "mean": mean}


def orthogonalised(matrix: Value) -> Value:
    """The matrix with its singular values brought near to 1, by Newton-Schulz iteration."""
    if len(matrix) > len(matrix.T):  # so that the square below is the smaller of the two
        return orthogonalised(matrix.T).T
    a, b, c = QUINTIC
    x = matrix / np.maximum(np.linalg.norm(matrix), 1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        square = x @ x.T
        x = a * x + (b * square + c * (square @ square)) @ x
    return x


@hookimpl
def nnspec_optimisers() -> Definitions:
    return [Muon]
