"""What a run's model is made of: members and shares, over the restarts of one plan or several."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from nnspec.arrays import Floats, Indexes
from nnspec.engines import TrainedNetwork
from nnspec.network.committee import Committee
from nnspec.network.scores import ScoresByPart
from nnspec.plan import Plan
from nnspec.training.scoring import Evaluator


@dataclass(frozen=True, eq=False)
class TrainedPlan:
    """A plan with the calibrated networks of its restarts, trained on one split of the rows."""

    plan: Plan  # as it was asked for, so `cross_validated` is not yet a number of epochs
    evaluator: Evaluator
    restarts: tuple[TrainedNetwork, ...]
    engine: str  # that trained them
    name: str  # which starts the names of its layers in a blend
    shares: Floats  # of each target's net inputs


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A model before it is packed for use, with its scores.

    A member is one restart of every candidate, and adds up their net inputs by their shares.
    So a lone network has one candidate and one member, a committee has several members, and a
    blend has several candidates.
    """

    evaluator: Evaluator  # of one restart of every candidate, as one network
    restarts: tuple[TrainedNetwork, ...]  # with their scores; the members are those `kept`
    committee: Committee | None  # the members' weights and votes; None if every restart diverged
    rows: Mapping[str, Indexes]  # by part, but for validation rows that the members took in turn
    scores: ScoresByPart


def usable_restarts(restarts: Iterable[TrainedNetwork]) -> list[TrainedNetwork]:
    """Returns the restarts that neither diverged nor were interrupted.

    If that leaves none, it returns the interrupted restarts that did not diverge.
    """
    healthy = [network for network in restarts if not network.stopped.diverged]
    return [network for network in healthy if not network.stopped.interrupted] or healthy


def first_kept(restarts: tuple[TrainedNetwork, ...]) -> TrainedNetwork:
    """Returns the first member of the model, or the first restart if there is no model."""
    return next((network for network in restarts if network.kept), restarts[0])


def rotates(plan: Plan) -> bool:
    """Tells whether the plan's restarts take turns to hold out the validation rows."""
    return plan.split.validation is not None and plan.split.validation.rotating
