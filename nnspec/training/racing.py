"""Deciding which candidates of a blend deserve more restarts, and when none does.

Only held-out losses decide, and never a clock, so a race repeats exactly.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from nnspec.arrays import Floats
from nnspec.plan import Plan
from nnspec.training.blending import (
    HeldOutByRestart,
    TargetAnswers,
    draw_half_samples,
    gather_answers,
    select_shares_greedily,
)
from nnspec.training.ensemble import TrainedPlan

# With few rows the halves disagree, so more candidates reach this share in one of them.
LEAST_SHARE = 0.2
PICKS = 10  # in each half; the shares need not be as fine as those of the final blend
TIE = 0.005  # losses that differ by less than this fraction are as good as equal
# A race ends early only with enough held-out rows to trust a tie, and to calibrate on.
FEWEST_RESTARTS, FEWEST_ROWS, FEWEST_OF_A_CLASS = 2, 2000, 100


def count_restarts_by_round(first: int | None, plan: Plan) -> Iterator[int]:
    """Yields how many restarts a candidate has after each round: `first`, and then twice as many.

    With no race there is one round.
    """
    restarts = plan.train.restarts
    count = first or restarts
    while count < restarts:
        yield count
        count *= 2
    yield restarts


def find_contenders(
    held_out: Mapping[TrainedPlan, HeldOutByRestart], preferred: str | None
) -> list[TrainedPlan]:
    """Returns the candidates that are worth more restarts, or none if the race is over.

    The keys of `held_out` are the candidates, the best first. The `preferred` one is never dropped.
    """
    if not any(held_out.values()):
        return []
    candidates, answers = gather_answers(held_out, note=lambda _: None)
    with np.errstate(all="ignore"):
        shares = [_select_shares_on_halves(target) for target in answers]
        has_members = len(held_out[candidates[0]]) >= FEWEST_RESTARTS
        if has_members and all(map(_is_tie, answers, shares)):
            return []
    least = min(LEAST_SHARE, 1 / len(candidates))
    pairs = zip(candidates, np.max(np.vstack(shares), axis=0), strict=True)
    return [x for x, share in pairs if share >= least or x.name == preferred]


def _select_shares_on_halves(target: TargetAnswers) -> Floats:
    """Returns the shares that each random half of the held-out rows would give, as a row each."""
    halves = draw_half_samples(len(target.examples))
    return np.array([select_shares_greedily(target.nets, target.losses, x, PICKS) for x in halves])


def _is_tie(target: TargetAnswers, shares: Floats) -> bool:
    """Tells whether the blend hardly beats its two best candidates, on enough rows to know.

    The second counts too, since one that leads by far may still gain from its own restarts.
    """
    has_rows = len(target.examples) >= FEWEST_ROWS and target.rarest_class_rows >= FEWEST_OF_A_CLASS
    if not (has_rows and target.nets[1:]):
        return False
    pairs = zip(shares.mean(axis=0), target.nets, strict=True)
    blended = target.losses(np.sum([share * net for share, net in pairs if share], axis=0)).mean()
    second = np.sort([target.losses(net).mean() for net in target.nets])[1]
    return bool(second - blended <= TIE * abs(blended))
