"""One or more networks of the same wiring, and what they answer together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnspec.arrays import Floats
from nnspec.encoding import Decoded, Output
from nnspec.encoding.decoders import AMBIGUOUS
from nnspec.graph import Operation
from nnspec.graph.builder import elementwise, indicate, reduce, tally

_LOG_ZERO = -1e300  # finite, so that a first member with no say leaves it as it is


@dataclass(frozen=True, eq=False)
class Committee:
    """Networks whose outputs are averaged. With `voting`, their votes decide the classes."""

    members: Floats  # members × weights, each flat as `Network` lays them out
    votes: Floats  # each member's say
    voting: bool = False

    @staticmethod
    def of(
        members: Sequence[Floats], keep: str = "best", accuracies: Sequence[float] | None = None
    ) -> Committee:
        """Returns a committee that averages or votes, by `keep`. For `best`, pass one member."""
        weighted = keep == "weighted_vote" and accuracies is not None and any(accuracies)
        votes = np.array(accuracies, np.float64) if weighted else np.ones(len(members))
        return Committee(np.stack(members), votes, voting=keep in ("vote", "weighted_vote"))

    @property
    def weights(self) -> Floats:
        """The members' weights as members × weights, or as one flat array for a lone member."""
        return self.members if len(self.members) > 1 else self.members[0]

    def mean(self, name: str, values: Operation) -> Operation:
        """Returns the mean of the members' values, weighted by their votes."""
        if len(self.members) == 1:
            return values
        total = tally(f"{name}_sum", lambda total, x, vote: total + vote * x, 0, values)
        return elementwise(f"{name}_mean", np.divide, total, self.votes.sum())

    def log_mean(self, logs: Operation) -> Operation:
        """Returns the logarithm of the members' mean probability, given each one's logarithm."""
        if len(self.members) == 1:
            return logs
        total = tally(
            "logs", lambda total, x, vote: np.logaddexp(total, np.log(vote) + x), _LOG_ZERO, logs
        )
        return elementwise("logs", np.subtract, total, np.log(self.votes.sum()))

    def decide(
        self, target: Output, units: Operation, measures: Operation | None = None
    ) -> tuple[Operation, Decoded]:
        """Returns the members' mean output units for a target, and their answer.

        In a vote, ties go to the first class, and an ambiguous member abstains.
        """
        name, mean = target.name, self.mean(target.name, units)
        if not self.voting or target.kind == "number":
            return mean, target.decode(mean, measures)
        choice = target.decoder.decode(name, units).value
        shares = self.mean(name, indicate(f"{name}_vote", choice, range(len(target.classes))))
        winner = reduce(f"{name}_winner", "argmax", shares)
        if target.may_be_ambiguous:
            most = reduce(f"{name}_most", "max", shares)
            winner = elementwise(
                f"{name}_class", lambda x, votes: np.where(votes > 0, x, AMBIGUOUS), winner, most
            )
        return mean, Decoded(winner, shares, (0.0, 1.0))


ALONE = Committee.of([np.empty(0)])  # for the graph of any one network
