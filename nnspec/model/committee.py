"""One or more networks of the same wiring, and what they answer together."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnspec.arrays import Floats
from nnspec.encoding import Output
from nnspec.model.answers import Answer, Recall, answer
from nnspec.network import Network

BLOCK_UNITS = 2**18  # the activity of a block of rows stays in the processor's cache


@dataclass(frozen=True, eq=False)
class Committee:
    """Outputs are a weighted mean. With `voting`, the members' votes decide the classes."""

    members: Floats  # members × weights, each flat as `Network` lays them out
    votes: Floats  # each member's say
    voting: bool = False

    @staticmethod
    def of(
        members: Sequence[Floats], keep: str = "best", accuracies: Sequence[float] | None = None
    ) -> Committee:
        """The committee that `keep` names. For `best`, pass the best member alone."""
        weighted = keep == "weighted_vote" and accuracies is not None and any(accuracies)
        votes = np.array(accuracies, np.float64) if weighted else np.ones(len(members))
        return Committee(np.stack(members), votes, voting=keep in ("vote", "weighted_vote"))

    def recall(self, network: Network, targets: Sequence[Output], inputs: Floats) -> Recall:
        """The answers for encoded inputs, worked out in double precision."""
        return self.combine(targets, (outputs_of(network, each, inputs) for each in self.members))

    def combine(self, targets: Sequence[Output], members: Iterable[Floats]) -> Recall:
        """The answers, given each member's outputs."""
        total: Any = 0.0
        voted = [target for target in targets if self.voting and target.kind == "category"]
        tallies: dict[str, Any] = {target.name: 0.0 for target in voted}
        for outputs, vote in zip(members, self.votes, strict=True):
            total += vote * outputs
            for target in voted:
                choices = answer(target, outputs).value[:, None]
                tallies[target.name] += vote * (choices == np.arange(len(target.classes)))
        mean = total / self.votes.sum()
        answers = [
            self._count(tallies[target.name]) if target.name in tallies else answer(target, mean)
            for target in targets
        ]
        return Recall(mean, tuple(answers))

    def _count(self, tally: Floats) -> Answer:
        """Ties go to the first class. An ambiguous member abstains."""
        winners = np.where(tally.any(axis=1), tally.argmax(axis=1), -1.0)
        return Answer(winners, tally / self.votes.sum(), extremes=(0.0, 1.0))


def outputs_of(network: Network, weights: Floats, inputs: Floats, *, net: bool = False) -> Floats:
    """One network's outputs, or their net inputs, in memory that the hidden layers do not grow."""
    weights = weights.astype(np.float64, copy=False)
    outputs = np.empty((len(inputs), network.output.size))
    step = max(32, BLOCK_UNITS // (network.inputs + sum(network.sizes.values())))
    with np.errstate(all="ignore"):
        for start in range(0, len(inputs), step):
            block = inputs[start : start + step].astype(np.float64, copy=False)
            last = network.forward(weights, block)[network.output.name]
            outputs[start : start + step] = last.net if net else last.output
    return outputs
