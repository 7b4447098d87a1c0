"""Ridge and logistic regression, for the linear baseline.

Both work along the principal axes of the inputs, where ridge has a closed form for every penalty
and logistic regression is well conditioned. Both give weights with the biases as the last row.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.formula.softmax import log_softmax

PENALTIES = 10.0 ** np.arange(-8, 6)
MOST_STEPS = 60
TOLERANCE = 1e-7  # a step that lowers the loss by a smaller share of it is the last


class Axes:
    """Standardised inputs along their principal axes. Indicators keep their scale.

    The rows' `importance` must be above 0, and counts as if its mean were 1.
    """

    def __init__(self, inputs: Floats, importance: Floats | None = None) -> None:
        importance = np.ones(len(inputs)) if importance is None else importance
        self.importance = importance / importance.mean()
        self.centre = self._mean(inputs)
        as_it_is = ((inputs == 0) | (inputs == 1)).all(axis=0) | (inputs == inputs[0]).all(axis=0)
        standard = inputs - self.centre
        self.scale = np.where(as_it_is, 1.0, np.sqrt(self._mean(np.square(standard))))
        roots = np.sqrt(self.importance)[:, None]
        standard /= self.scale
        standard *= roots
        tall = len(standard) >= standard.shape[1]
        squares, vectors = np.linalg.eigh(standard.T @ standard if tall else standard @ standard.T)
        real = squares > 1e-12 * squares.max(initial=1.0)
        self.squares, vectors = squares[real], vectors[:, real]
        self.directions = vectors if tall else standard.T @ vectors / np.sqrt(self.squares)
        self.coordinates = standard @ self.directions
        self.coordinates /= roots

    def _mean(self, values: Floats) -> Floats:
        return np.asarray(self.importance @ values / len(values))

    def weights(self, along_axes: Floats, biases: Floats) -> Floats:
        slopes = self.directions @ along_axes / self.scale[:, None]
        return np.vstack([slopes, biases - self.centre @ slopes])

    def ridge(self, values: Floats) -> Floats:
        """Least squares, with the penalty that generalised cross-validation prefers."""
        mean = self._mean(values[:, None])
        deviations = values - mean
        products = self.coordinates.T @ (self.importance * deviations)
        shrunk = self.squares[:, None] + PENALTIES
        slopes = products[:, None] / shrunk
        errors = self.importance @ np.square(deviations[:, None] - self.coordinates @ slopes)
        # A whole degree of freedom is held back, or a wide table would always be interpolated.
        freedom = len(values) - 2 - (self.squares[:, None] / shrunk).sum(axis=0)
        best = np.argmin(errors / np.maximum(freedom, 1e-9) ** 2)
        return self.weights(slopes[:, [best]], mean)

    def logistic(self, classes: Indexes, count: int) -> Floats:
        """A softmax, minimising the summed log loss plus half the squared slopes."""
        rows = np.arange(len(classes))
        stride = 1 / np.sqrt(np.append(self.squares, len(rows)) / (2 * count) + 1)[:, None]

        def loss_and_gradient(flat: Floats) -> tuple[float, Floats]:
            weights = flat.reshape(-1, count) * stride
            slopes = weights[:-1]
            logs = log_softmax(self.coordinates @ slopes + weights[-1])
            errors = np.exp(logs)
            errors[rows, classes] -= 1
            errors *= self.importance[:, None]
            gradient = np.vstack([(errors.T @ self.coordinates).T + slopes, errors.sum(axis=0)])
            loss = np.square(slopes).sum() / 2 - self.importance @ logs[rows, classes]
            return float(loss), (gradient * stride).ravel()

        found = _minimise(loss_and_gradient, np.zeros(len(stride) * count))
        weights = found.reshape(-1, count) * stride
        return self.weights(weights[:-1], weights[-1])


def _minimise(function: Callable[[Floats], tuple[float, Floats]], point: Floats) -> Floats:
    """L-BFGS with backtracking, which suffices for a smooth convex function."""
    memory: deque[tuple[Floats, Floats]] = deque(maxlen=8)
    value, gradient = function(point)
    for _ in range(MOST_STEPS):
        step = _direction(gradient, memory)
        while (trial := function(point + step))[0] > value + 1e-4 * (gradient @ step):
            step = step / 2
        if step @ (trial[1] - gradient) > 0:
            memory.append((step, trial[1] - gradient))
        settled = not value - trial[0] > TOLERANCE * value
        point, (value, gradient) = point + step, trial
        if settled:
            break
    return point


def _direction(gradient: Floats, memory: deque[tuple[Floats, Floats]]) -> Floats:
    direction, shares = -gradient, []
    for step, change in reversed(memory):
        shares.append(step @ direction / (step @ change))
        direction = direction - shares[-1] * change
    if memory:
        step, change = memory[-1]
        direction = direction * (step @ change) / (change @ change)
    for (step, change), share in zip(memory, reversed(shares), strict=True):
        direction = direction + (share - change @ direction / (step @ change)) * step
    return direction
