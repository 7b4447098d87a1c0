"""Keeping a model's untraced activations the functions that it was trained with."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from nnspec.arrays import Floats
from nnspec.formula import Formula, Untraced
from nnspec.network.layers import Head, Network
from nnspec.support.copies import PickledCopy

_NET_INPUTS = (-30.0, -7.0, -3.0, -1.0, -0.3, -0.01, 0.01, 0.3, 0.7, 1.6, 3.0, 7.0, 30.0)


def copy_untraced_activations(network: Network) -> Network:
    """Returns the network with its own copy of each untraced activation and of what that reads."""
    if not any(isinstance(x.function, Untraced) for layer in network.layers for x in layer.heads):
        return network
    layers = (replace(x, heads=tuple(map(_copy_function, x.heads))) for x in network.layers)
    return replace(network, layers=tuple(layers))


def _copy_function(head: Head) -> Head:
    if isinstance(head.function, Untraced):
        with suppress(Exception):  # it reads what cannot be copied, such as an open file
            copy = PickledCopy(head.function.function)
            return replace(head, function=replace(head.function, function=copy))
    return head


def sample_activation(function: Untraced) -> list[list[float]]:
    """Gives pairs of a net input and its output, or none if the function draws random numbers."""
    first, second = (_apply(function, np.array(_NET_INPUTS)) for _ in range(2))
    if not np.array_equal(first, second, equal_nan=True):
        return []
    return [
        [x, float(f"{y:.9g}")] for x, y in zip(_NET_INPUTS, first, strict=True) if np.isfinite(y)
    ]


def matches_samples(function: Formula | Untraced, samples: list[list[float]]) -> bool:
    """Tells whether an activation still gives the outputs that `sample_activation` found."""
    nets, outputs = np.array(samples, float).reshape(-1, 2).T
    return not samples or np.allclose(_apply(function, nets), outputs, rtol=1e-6, atol=1e-9)


def _apply(function: Formula | Untraced, nets: Floats) -> Floats:
    return np.asarray(function.evaluate("value", x=nets[:, None]), float).ravel()
