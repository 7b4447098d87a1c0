"""Choosing each candidate's share of a blend, for one target."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nnspec.arrays import Floats

ROUNDS = 20
STANDARD_ERRORS = 2.0  # by which a blend must beat the preferred candidate


def choose_shares(
    nets: Sequence[Floats], losses: Callable[[Floats], Floats], preferred: int | None = None
) -> Floats:
    """Gives shares that add up to 1, by greedy forward selection (Caruana et al., 2004).

    `nets` has each candidate's net inputs on held-out examples, and `losses` gives each example's
    loss for such net inputs. Each round adds the candidate that helps most, perhaps once more, and
    the best round is kept. Ties go to the earlier candidate and the earlier round.
    """
    alone, counts, total = np.eye(len(nets)), np.zeros(len(nets)), np.zeros(nets[0].shape)
    shares, blended, least = alone[0], nets[0], math.inf
    for size in range(1, ROUNDS + 1):
        tried = np.array([losses((total + own) / size).mean() for own in nets])
        best = int(np.where(np.isnan(tried), math.inf, tried).argmin())
        counts, total = counts + alone[best], total + nets[best]
        if tried[best] < least:
            shares, blended, least = counts / size, total / size, tried[best]
    if preferred is None or _is_clear(losses(nets[preferred]) - losses(blended)):
        return np.asarray(shares)
    return np.asarray(alone[preferred])


def _is_clear(gains: Floats) -> bool:
    """Whether the mean of the examples' gains is beyond what chance would give."""
    if not np.isfinite(gains).all():
        return True
    error = gains.std(ddof=1) / math.sqrt(len(gains)) if len(gains) > 1 else math.inf
    return bool(gains.mean() > STANDARD_ERRORS * error)
