"""Choosing each candidate's share of a blend, for one target."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.dataset import Partition
from nnspec.engines import History

ROUNDS = 20
HALVINGS = 4
NOISY_EXAMPLES = range(40, 5000)  # fewer cannot be halved, and more choose well at once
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
    """Gives shares that add up to 1, by bagged forward selection (Caruana et al., 2004).

    `nets` has each candidate's net inputs on held-out examples, and `losses` gives each example's
    loss for such net inputs. The `preferred` candidate is kept alone unless the blend is clearly
    better, once each one's `optimism` is allowed for.
    """
    shares = np.mean([_selected(nets, losses, bag) for bag in _bags(nets[0].shape[-1])], axis=0)
    if preferred is None:
        return np.asarray(shares)
    blended = sum(share * own for share, own in zip(shares, nets, strict=True) if share)
    factors = np.asarray(optimisms or np.ones(len(nets)))
    before, after = (
        losses(nets[preferred]) * factors[preferred],
        losses(np.asarray(blended)) * (shares @ factors),
    )
    return np.asarray(shares if _is_clear(before, after) else np.eye(len(nets))[preferred])


def _bags(examples: int) -> list[Indexes]:
    """Random halves of the examples, so that the luck of a few cannot decide; or all of them."""
    if examples not in NOISY_EXAMPLES:
        return [np.arange(examples)]
    random = np.random.default_rng(0)
    return [x for _ in range(HALVINGS) for x in np.array_split(random.permutation(examples), 2)]


def _selected(nets: Sequence[Floats], losses: Callable[[Floats], Floats], bag: Indexes) -> Floats:
    """Each round adds the candidate that helps these examples most, perhaps once more.

    The best round is kept. Ties go to the earlier candidate and the earlier round.
    """
    alone, counts, total = np.eye(len(nets)), np.zeros(len(nets)), np.zeros(nets[0].shape)
    shares, least = alone[0], math.inf
    for size in range(1, ROUNDS + 1):
        tried = np.array([losses((total + own) / size)[bag].mean() for own in nets])
        best = int(np.where(np.isnan(tried), math.inf, tried).argmin())
        counts, total = counts + alone[best], total + nets[best]
        if tried[best] < least:
            shares, least = counts / size, tried[best]
    return np.asarray(shares)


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
