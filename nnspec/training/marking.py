"""Scoring some of the table's rows, given the output layer's net inputs for all of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding import Examples
from nnspec.engines.run import examples_of
from nnspec.model import Committee, score
from nnspec.plan import Comparison, leaves
from nnspec.training.prepare import Setup

_ALONE = Committee.of([np.empty(0)])


class Marker:
    """Holds the right answers for one part's rows."""

    def __init__(self, setup: Setup, rows: Indexes) -> None:
        every, self._task, self._targets = setup.examples, setup.task, setup.encoding.targets
        chosen = examples_of(rows, every.starts)
        is_every = np.array_equal(chosen, np.arange(len(every.inputs)))
        self.chosen = at = slice(None) if is_every else chosen  # a slice makes no copies
        importance = None if every.importance is None else every.importance[at]
        inputs = every.inputs[at, :0]
        self._wanted = Examples(inputs, every.targets[at], every.actual[at], importance=importance)
        self._weights = importance if self._task.weight_column else None
        expected = (leaf for condition in setup.plan.expect for leaf in leaves(condition))
        self._needs_all = any(
            leaf.name.startswith("mean.") and leaf.name.endswith((".auc", ".log_loss"))
            for leaf in expected
            if isinstance(leaf, Comparison)
        )

    def restart(self, nets: Floats) -> dict[str, Any]:
        """Only the scores that are quick to find, unless an `expect` needs the others."""
        return self._score(_ALONE, [nets[self.chosen]], brief=not self._needs_all)

    def committee(self, committee: Committee, nets: Sequence[Floats]) -> dict[str, Any]:
        return self._score(committee, [own[self.chosen] for own in nets])

    def in_turn(self, nets: Sequence[Floats], turns: Sequence["Marker"]) -> dict[str, Any]:
        """For rows that are those of the `turns`, each answered by its own network."""
        pooled = np.vstack([own[turn.chosen] for own, turn in zip(nets, turns, strict=True)])
        return self._score(_ALONE, [pooled])

    def _score(
        self, committee: Committee, nets: Sequence[Floats], brief: bool = False
    ) -> dict[str, Any]:
        wanted, task = self._wanted, self._task
        with np.errstate(all="ignore"):
            loss = task.loss(nets, wanted.targets, wanted.importance, committee.votes)
            recall = committee.combine(self._targets, map(task.network.output.transfer, nets))
        scores = score(self._targets, recall, wanted, self._weights, brief=brief)
        return {"rows": scores["rows"], "loss": loss} | scores
