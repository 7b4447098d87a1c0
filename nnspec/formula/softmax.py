"""Softmax: the one transfer function that looks across its layer's units."""

import numpy as np

from nnspec.arrays import Floats


def log_softmax(x: Floats) -> Floats:
    shifted = x - x.max(axis=-1, keepdims=True)
    logs: Floats = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return logs


def softmax(x: Floats) -> Floats:
    """Probabilities that add up to 1: exp(x) over the sum of exp(x) across the units."""
    return np.exp(log_softmax(x))


softmax.normalises = True  # type: ignore[attr-defined]
