import numpy as np
import pytest

from nnspec.plan import Call
from nnspec.registry import load_registry


@pytest.fixture(scope="session")
def make():
    """Makes a built-in plugin from its kind, name and settings."""
    registry = load_registry()
    return lambda kind, name, /, **settings: registry.create(kind, Call(name, settings))


class LeastSquares:
    """An objective of half the squared residuals, given the model and its Jacobian."""

    pace = 1.0

    def __init__(self, model, jacobian, targets):
        self.model, self.jacobian, self.targets = model, jacobian, targets
        self.residual_count = len(targets)

    def squared_error(self, weights):
        return float(np.sum((self.targets - self.model(weights)) ** 2))

    def loss(self, weights):
        return self.squared_error(weights) / 2

    def loss_and_gradient(self, weights):
        return self.loss(weights), -self.normal_equations(weights)[1]

    def normal_equations(self, weights):
        jacobian = self.jacobian(weights)
        return jacobian.T @ jacobian, jacobian.T @ (self.targets - self.model(weights))


@pytest.fixture(scope="session")
def linear_problem():
    return lambda inputs, targets: LeastSquares(lambda w: inputs @ w, lambda w: inputs, targets)


@pytest.fixture(scope="session")
def rosenbrock():
    """Its one minimum is at (1, 1), at the end of a curved valley."""
    return LeastSquares(
        lambda w: np.array([10 * (w[1] - w[0] ** 2), w[0]]),
        lambda w: np.array([[-20 * w[0], 10], [1, 0]]),
        np.array([0.0, 1.0]),
    )
