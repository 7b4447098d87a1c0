"""Scoring some of the table's rows, given networks' outputs for all of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding import Examples
from nnspec.engines.run import examples_of
from nnspec.model import Committee, Recall, score
from nnspec.model.answers import answer
from nnspec.plan import Comparison, leaves
from nnspec.training.prepare import Setup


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
        expected = (leaf for condition in setup.plan.expect for leaf in leaves(condition))
        self._needs_all = any(
            leaf.name.startswith("mean.") and leaf.name.endswith((".auc", ".log_loss"))
            for leaf in expected
            if isinstance(leaf, Comparison)
        )

    def restart(self, outputs: Floats) -> dict[str, Any]:
        """Only the scores that are quick to find, unless an `expect` needs the others."""
        return self._score(self._recall(outputs[self.chosen]), brief=not self._needs_all)

    def committee(self, committee: Committee, outputs: Sequence[Floats]) -> dict[str, Any]:
        return self._score(committee.combine(self._targets, (own[self.chosen] for own in outputs)))

    def in_turn(self, outputs: Sequence[Floats], turns: Sequence["Marker"]) -> dict[str, Any]:
        """For rows that are those of the `turns`, each answered by its own network."""
        pooled = np.vstack([own[turn.chosen] for own, turn in zip(outputs, turns, strict=True)])
        return self._score(self._recall(pooled))

    def _recall(self, outputs: Floats) -> Recall:
        return Recall(outputs, tuple(answer(target, outputs) for target in self._targets))

    def _score(self, recall: Recall, brief: bool = False) -> dict[str, Any]:
        wanted = self._wanted
        with np.errstate(all="ignore"):
            loss = self._task.mean_loss(recall.outputs, wanted.targets, wanted.importance)
        scores = score(self._targets, recall, wanted, brief=brief)
        return {"rows": scores["rows"], "loss": loss} | scores
