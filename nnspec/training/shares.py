"""Choosing each candidate's share of a blend, for one target."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nnspec.arrays import Floats

ROUNDS = 20
# A blend must beat the preferred candidate by one of these. A few rows with huge errors inflate
# the standard error, however plain the gain is.
STANDARD_ERRORS = 2.0
CLEAR_SHARE = 1 / 3  # of its loss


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
    if preferred is None or _is_clear(losses(nets[preferred]), losses(blended)):
        return np.asarray(shares)
    return np.asarray(alone[preferred])


def _is_clear(before: Floats, after: Floats) -> bool:
    """Whether the examples' losses fall by more than chance would give."""
    gains = before - after
    if not np.isfinite(gains).all():
        return True
    error = gains.std(ddof=1) / math.sqrt(len(gains)) if len(gains) > 1 else math.inf
    return bool(gains.mean() > min(STANDARD_ERRORS * error, CLEAR_SHARE * abs(before.mean())))
