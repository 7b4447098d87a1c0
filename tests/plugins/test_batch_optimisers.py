"""The whole-vector optimisers, on problems whose answers are known."""

from contextlib import suppress

import numpy as np
import pytest
from scipy.optimize import LbfgsInvHessProduct
from sklearn.linear_model import BayesianRidge

from nnspec.plugins.line_search import Point, search
from nnspec.protocols import Finished
from nnspec.support import lbfgs

DESCENDING = [
    ("conjugate_gradient", {}),
    ("conjugate_gradient", {"variant": "fletcher_reeves"}),
    ("scaled_conjugate_gradient", {}),
    ("lbfgs", {}),
    ("levenberg_marquardt", {}),
]


def path(optimiser, objective, weights, steps):
    visited = [np.array(weights, float)]
    state = optimiser.begin(objective, visited[0])
    with suppress(Finished):
        for _ in range(steps):
            weights, state = optimiser.step(objective, visited[-1], state)
            visited.append(weights)
    return visited


@pytest.mark.parametrize(("name", "settings"), DESCENDING[:3])
@pytest.mark.parametrize("n", [2, 5, 8])
@pytest.mark.parametrize("scale", [0.05, 1, 1000])
def test_conjugate_directions_solve_a_quadratic_in_n_steps(
    make, linear_problem, name, settings, n, scale
):
    random = np.random.default_rng(n)
    inputs, targets = scale * random.normal(size=(30, n)), random.normal(size=30)
    answer = np.linalg.lstsq(inputs, targets)[0]
    optimiser = make("optimiser", name, **settings)
    visited = path(optimiser, linear_problem(inputs, targets), np.zeros(n), n)
    misses = np.linalg.norm(visited - answer, axis=1) / np.linalg.norm(answer)
    assert misses[n] < (1e-4 if name.startswith("scaled") else 1e-8)
    assert misses[n - 1] > 10 * misses[n]


@pytest.mark.parametrize(("name", "settings"), DESCENDING)
def test_they_follow_a_curved_valley_downhill_and_then_finish(make, rosenbrock, name, settings):
    visited = path(make("optimiser", name, **settings), rosenbrock, [-1.2, 1], 2000)
    assert np.all(np.diff([rosenbrock.loss(weights) for weights in visited]) <= 0)
    assert visited[-1] == pytest.approx([1, 1], abs=1e-5)
    # Steepest descent needs thousands of steps to arrive. After arriving, rounding sets the count.
    assert visited[:200][-1] == pytest.approx([1, 1], abs=1e-5)
    assert len(visited) <= 2000, "it never finished"


@pytest.mark.parametrize(("name", "settings"), [*DESCENDING, ("adaptive", {})])
def test_they_finish_at_once_at_a_minimum(make, rosenbrock, name, settings):
    assert len(path(make("optimiser", name, **settings), rosenbrock, [1, 1], 5)) == 1


@pytest.mark.parametrize(("name", "settings"), [*DESCENDING, ("adaptive", {"rate": 50})])
def test_they_back_away_from_a_loss_that_is_not_a_number(make, rosenbrock, name, settings):
    cliff = type(rosenbrock)(
        lambda w: np.where(np.abs(w) < 0.5, w**3, np.nan),
        lambda w: np.diag(3 * w**2),
        np.ones(1) / 27,
    )
    visited = path(make("optimiser", name, **settings), cliff, [0.1], 400)
    assert visited[-1] == pytest.approx([1 / 3], abs=1e-3)


@pytest.mark.parametrize("first_trial", [1e-9, 1e-3, 1, 100])
@pytest.mark.parametrize("flatness", [0.1, 0.9])
def test_the_line_search_meets_the_strong_wolfe_conditions(rosenbrock, first_trial, flatness):
    weights = np.array([-1.2, 1])
    loss, gradient = rosenbrock.loss_and_gradient(weights)
    start = Point(0, loss, -gradient @ gradient, gradient)
    found = search(rosenbrock, weights, -gradient, start, first_trial, flatness)
    assert found.loss <= loss + 1e-4 * found.step * start.slope
    assert abs(found.slope) <= flatness * abs(start.slope)


def test_the_two_loop_recursion_matches_scipy():
    random = np.random.default_rng(0)
    moves, vector = random.normal(size=(4, 6)), random.normal(size=6)
    turns = moves * random.uniform(0.5, 2, 6)
    scale = moves[-1] @ turns[-1] / (turns[-1] @ turns[-1])  # SciPy starts from the identity
    expected = scale * LbfgsInvHessProduct(moves, scale * turns).matvec(vector)
    assert -lbfgs.direction(vector, moves, turns) == pytest.approx(expected, abs=1e-12)


def test_bayesian_regularisation_finds_the_evidence_maximum(make, linear_problem):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(25, 10))
    targets = inputs @ random.normal(0, 0.4, 10) + random.normal(size=25)
    flat_priors = {"alpha_1": 0, "alpha_2": 0, "lambda_1": 0, "lambda_2": 0}
    ridge = BayesianRidge(fit_intercept=False, tol=1e-14, **flat_priors).fit(inputs, targets)
    visited = path(make("optimiser", "bayesian"), linear_problem(inputs, targets), np.ones(10), 99)
    assert visited[-1] == pytest.approx(ridge.coef_, abs=1e-6)
    assert visited[-1] != pytest.approx(np.linalg.lstsq(inputs, targets)[0], abs=0.02)


@pytest.mark.parametrize(
    ("rate", "weight", "next_rate"),
    [(1.0, 0.5, 1.05), (4.02, -1.01, 4.02), (4.1, 1.0, 2.87)],
    ids=["a fall", "a rise within 4%", "a greater rise"],
)
def test_adaptive_judges_each_trial(make, linear_problem, rate, weight, next_rate):
    bowl, start = linear_problem(np.eye(1), np.zeros(1)), np.ones(1)
    optimiser = make("optimiser", "adaptive", rate=rate, momentum=0.5)
    weights, state = optimiser.step(bowl, start, optimiser.begin(bowl, start))
    assert (weights[0], state["rate"]) == pytest.approx((weight, next_rate))


def test_adaptive_drops_its_momentum_for_one_trial_after_a_refusal(make, linear_problem):
    optimiser = make("optimiser", "adaptive", rate=5, momentum=0.5, shrink=0.1)
    visited = path(optimiser, linear_problem(np.eye(1), np.zeros(1)), [1], 3)
    assert np.ravel(visited) == pytest.approx([1, 1, 0.5, 0.5 - 0.5 * 0.5 - 0.5 * 0.525 * 0.5])
