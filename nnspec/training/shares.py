"""Choosing each candidate's share of a blend, for one target."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nnspec.arrays import Floats
from nnspec.dataset import Partition
from nnspec.engines import History

ROUNDS = 20
# A blend must beat the preferred candidate by one of these. A few rows with huge errors inflate
# the standard error, however plain the gain is.
STANDARD_ERRORS = 2.0
CLEAR_SHARE = 1 / 3  # of its loss
CHANCE_ROWS = 12  # among n rows, the luckiest blend can divide the loss by about exp(this / n)


def choose_shares(
    nets: Sequence[Floats],
    losses: Callable[[Floats], Floats],
    preferred: int | None = None,
    optimisms: Sequence[float] | None = None,
) -> Floats:
    """Gives shares that add up to 1, by greedy forward selection (Caruana et al., 2004).

    `nets` has each candidate's net inputs on held-out examples, and `losses` gives each example's
    loss for such net inputs. Each round adds the candidate that helps most, perhaps once more, and
    the best round is kept. Ties go to the earlier candidate and the earlier round. The `preferred`
    one is kept alone unless the blend is clearly better, once each one's `optimism` is allowed for.
    """
    alone, counts, total = np.eye(len(nets)), np.zeros(len(nets)), np.zeros(nets[0].shape)
    shares, blended, least = alone[0], nets[0], math.inf
    for size in range(1, ROUNDS + 1):
        tried = np.array([losses((total + own) / size).mean() for own in nets])
        best = int(np.where(np.isnan(tried), math.inf, tried).argmin())
        counts, total = counts + alone[best], total + nets[best]
        if tried[best] < least:
            shares, blended, least = counts / size, total / size, tried[best]
    if preferred is None:
        return np.asarray(shares)
    factors = np.asarray(optimisms or np.ones(len(nets)))
    before, after = (
        losses(nets[preferred]) * factors[preferred],
        losses(blended) * (shares @ factors),
    )
    return np.asarray(shares if _is_clear(before, after) else alone[preferred])


def _is_clear(before: Floats, after: Floats) -> bool:
    """Whether the examples' losses fall by more than chance would give."""
    gains = before - after
    if not np.isfinite(gains).all():
        return True
    error = gains.std(ddof=1) / math.sqrt(len(gains)) if len(gains) > 1 else math.inf
    share = max(CLEAR_SHARE, 1 - math.exp(-CHANCE_ROWS / len(gains)))
    return bool(gains.mean() > min(STANDARD_ERRORS * error, share * abs(before.mean())))


def optimism(curves: Sequence[tuple[Partition, History]]) -> float:
    """How many times higher the restarts' validation loss is than their best epochs make it look.

    Each one's validation rows chose its epoch. Here they judge the epoch that other rows choose.
    """
    epochs = max((history.epoch for _, history in curves), key=len)
    losses = np.array([np.interp(epochs, own.epoch, own.validation) for _, own in curves])
    others = np.array([[rows is not own for rows, _ in curves] for own, _ in curves])
    least = losses.min(axis=1).sum()
    if not (others.any() and np.isfinite(losses).all() and least > 0):
        return 1.0
    chosen = (others @ losses).argmin(axis=1)
    return float(losses[np.arange(len(curves)), chosen].sum() / least)
