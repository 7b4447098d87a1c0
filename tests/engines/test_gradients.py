"""Gradients of random acyclic networks against finite differences of the forward pass."""

import random

import numpy as np
import pytest

from nnspec.engines.objective import TrainingObjective
from nnspec.registry import load_registry

FUNCTIONS = sorted(set(load_registry().names("activation")) - {"hardlim"})
LOSSES = ["sse", "sse(tolerance = 0.3)", "mse", "mae", "huber(0.3)"]
LIKELIHOODS = ["cross_entropy", "cross_entropy(smoothing = 0.2)"]
CASES = [
    *((hidden, "linear", "mse") for hidden in FUNCTIONS),
    *(("tanh", output, "sse") for output in FUNCTIONS),
    *(("tanh", output, loss) for output in ("sigmoid", "softmax") for loss in LOSSES + LIKELIHOODS),
]


def acyclic(choose, hidden, output):
    names, lines = ["x0", "x1", "x2", "colour"], []
    for depth in range(3):
        sources = {*choose.sample(names, 2), names[-1]}
        ordered = sorted(sources, key=lambda name: (choose.random(), name))
        function = hidden if depth else "tanh"
        lines.append(
            f"hidden {choose.randint(2, 5)} {function} as h{depth} from {', '.join(ordered)}"
        )
        names.append(f"h{depth}")
    return "; ".join([*lines, f"output {output} from all", "init uniform(-1, 1)"])


def differences(function, weights):
    steps = np.eye(len(weights)) * 1e-6
    return np.array(
        [(function(weights + step) - function(weights - step)) / 2e-6 for step in steps]
    )


@pytest.mark.parametrize(("hidden", "output", "loss"), CASES)
def test_one_step_of_rate_one_is_minus_the_gradient(start, table, hidden, output, loss):
    text = f"""
        predict kind; inputs x0..x2, colour
        network {{ {acyclic(random.Random(hidden + output + loss), hidden, output)} }}
        train {{ loss {loss}; optimiser plain(1); batch full; precision double }}
        stop when epoch >= 1
    """
    runs = [start(text, table(rows=9), engine) for engine in ("numpy", "native")]
    steps = [next(run.trainer.steps(1, 0, run.job.train)) for run in runs]
    task, examples = runs[0].task, runs[0].examples
    smoothing = 0.2 * ("smoothing" in loss)
    targets = examples.targets * (1 - smoothing) + smoothing / (3 if output == "softmax" else 2)

    def loss_at(weights):
        return task.mean_loss(task.network.outputs(weights, examples.inputs), targets)

    measured = differences(loss_at, steps[0].before)
    for step in steps:
        np.testing.assert_allclose(step.before - step.after, measured, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("output", ["linear", "softmax"])
def test_the_normal_equations_are_those_of_the_measured_jacobian(start, table, output):
    text = f"""
        predict kind; inputs x0..x2, colour
        network {{ {acyclic(random.Random(0), "sigmoid", output)} }}
        train {{ loss sse; optimiser levenberg_marquardt }}; stop when epoch >= 1
    """
    run = start(text, table(rows=9), "numpy")
    weights, examples, network = run.machine.weights, run.examples, run.task.network
    jacobian = differences(lambda w: network.outputs(w, examples.inputs).ravel(), weights).T
    errors = (examples.targets - network.outputs(weights, examples.inputs)).ravel()
    objective = TrainingObjective(run.task, run.machine, examples, run.job.train)
    curvature, pull = objective.normal_equations(weights)
    np.testing.assert_allclose(curvature, jacobian.T @ jacobian, atol=1e-7)
    np.testing.assert_allclose(pull, jacobian.T @ errors, atol=1e-7)
