"""Temperature scaling (Guo et al. 2017), folded into the weights of the output layer."""

from collections.abc import Sequence

import numpy as np

from nnspec.arrays import Floats
from nnspec.formula.softmax import log_softmax
from nnspec.model.committee import outputs_of
from nnspec.network import Network
from nnspec.scores import scaled, weighted_sum

TEMPERATURES = (0.05, 20.0)
HALVINGS = 20


def calibrate(
    network: Network,
    members: Sequence[Floats],
    held_out: Sequence[tuple[Floats, Floats]],
    row_weights: Floats | None = None,
) -> list[Floats]:
    """The members, with each softmax's net inputs divided by a fitted temperature.

    `held_out` has each member's validation inputs and their `actual` values. The members share
    each temperature, so that it rests on all those rows, which `row_weights` takes in turn.
    """
    pairs = zip(members, held_out, strict=True)
    nets = np.vstack([outputs_of(network, each, inputs, net=True) for each, (inputs, _) in pairs])
    actual = np.vstack([classes for _, classes in held_out])
    calibrated = [weights.copy() for weights in members]
    for target, (head, units) in enumerate(network.output.spans()):
        if head.function is None:
            temperature = fit_temperature(nets[:, units], actual[:, target], row_weights)
            for weights in calibrated:
                for part in network.unpack(weights)[-1]:
                    part[units] /= temperature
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
