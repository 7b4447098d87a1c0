"""The Jacobian of an acyclic network against finite differences of the forward pass."""

import random

import numpy as np
import pytest

from nnspec.engines.objective import TrainingObjective
from tests.by_hand import outputs_of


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


@pytest.mark.parametrize("engine", ["native", "numpy"])
@pytest.mark.parametrize("output", ["linear", "softmax"])
def test_the_normal_equations_are_those_of_the_measured_jacobian(start, table, output, engine):
    text = f"""
        predict kind; inputs x0..x2, colour
        network {{ {acyclic(random.Random(0), "sigmoid", output)} }}
        train {{ loss sse; optimiser levenberg_marquardt }}; stop when epoch >= 1
    """
    run = start(text, table(rows=9), engine)
    weights, examples, network = run.engine.weights, run.examples, run.task.network
    jacobian = differences(lambda w: outputs_of(network, w, examples.inputs).ravel(), weights).T
    errors = (examples.targets - outputs_of(network, weights, examples.inputs)).ravel()
    objective = TrainingObjective(run.measurer.jacobian, run.engine, run.job.rows.train)
    curvature, pull = objective.normal_equations(weights)
    np.testing.assert_allclose(curvature, jacobian.T @ jacobian, atol=1e-7)
    np.testing.assert_allclose(pull, jacobian.T @ errors, atol=1e-7)
