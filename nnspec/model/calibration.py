"""Temperature scaling (Guo et al. 2017), folded into the weights of the output layer."""

from collections.abc import Sequence

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding import Examples
from nnspec.formula.softmax import log_softmax
from nnspec.graph import Graph
from nnspec.network import Network
from nnspec.scores import scaled, weighted_sum

TEMPERATURES = (0.05, 20.0)
HALVINGS = 20


def calibrate(
    network: Network,
    members: Sequence[Floats],
    examples: Examples,
    held_out: Sequence[Indexes],
    weighted: bool = False,
) -> list[Floats]:
    """The members, with each softmax's net inputs divided by a fitted temperature.

    `held_out` has each member's validation examples, which may be `weighted` by their importance.
    The members share each temperature, so that it rests on all those examples.
    """
    inputs, every = examples.encoded_inputs.units("inputs"), np.concatenate(held_out)
    graph = Graph({"net": network.forward(inputs)[network.output.name].net})
    pairs = zip(held_out, members, strict=True)
    nets = np.vstack([graph(examples.columns, own, weights)["net"].T for own, weights in pairs])
    actual = examples.actual[every]
    row_weights = (
        examples.importance[every] if weighted and examples.importance is not None else None
    )
    calibrated = [weights.copy() for weights in members]
    for target, (head, units) in enumerate(network.output.spans()):
        if head.function is None:
            temperature = fit_temperature(nets[:, units], actual[:, target], row_weights)
            for weights in calibrated:
                own = network.unpack(weights)[network.output.name]
                own["weights"][units] /= temperature
                own["biases"][units] /= temperature
    return calibrated


def fit_temperature(nets: Floats, classes: Floats, row_weights: Floats | None = None) -> float:
    """The temperature with the least log loss, by bisection on the slope of that convex loss."""
    count, weights = nets.shape[1], scaled(row_weights)
    rows = len(nets) if weights is None else np.count_nonzero(weights)
    # Laplace's rule of succession: a few rows, all of them right, do not justify certainty.
    doubt = 1 / (rows + 2)
    right = weighted_sum(nets[np.arange(len(nets)), classes.astype(int)], weights)
    wanted = (1 - doubt) * right + doubt * (weighted_sum(nets, weights) - right) / max(count - 1, 1)
    low, high = TEMPERATURES
    for _ in range(HALVINGS):
        middle = (low * high) ** 0.5
        too_sure = weighted_sum(np.exp(log_softmax(nets / middle)) * nets, weights) > wanted
        low, high = (middle, high) if too_sure else (low, middle)
    return float((low * high) ** 0.5)
