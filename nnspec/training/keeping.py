"""Scoring the restarts, and keeping the best of them or a committee."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding import Examples
from nnspec.engines.run import examples_of
from nnspec.model import Committee, Recall, calibrate, score
from nnspec.model.answers import answer
from nnspec.model.committee import outputs_of
from nnspec.training.prepare import Setup
from nnspec.training.restarts import Restarts, rotates
from nnspec.training.result import RunResult, Scores, Stopped
from nnspec.training.runner import Trained

CALIBRATING_ROWS = 20_000  # from each member; plenty for one temperature


@dataclass(frozen=True, eq=False)
class Kept:
    committee: Committee | None  # None if every restart diverged
    rows: dict[str, Indexes]  # that its scores are of, but for rotating validation rows
    scores: Scores
    runs: tuple[RunResult, ...]

    @property
    def first(self) -> RunResult:
        return next((run for run in self.runs if run.kept), self.runs[0])


def keep(restarts: Restarts, held_out: Mapping[str, Indexes]) -> Kept:
    """`held_out` parts are scored, and have no say in what is kept."""
    setup, how = restarts.setup, restarts.plan.train.keep
    healthy = [each for each in restarts.networks if not each.outcome.diverged]
    weights = dict(zip(healthy, _calibrated(setup, healthy), strict=True))
    marker = Marker(setup)
    scores: dict[Trained, Scores] = {}
    outputs: dict[Trained, Floats] = {}
    for each in healthy:
        outputs[each] = outputs_of(setup.task.network, weights[each], setup.examples.inputs)
        parts = _parts(each) | dict(held_out)
        scores[each] = {part: marker.lone(outputs[each], rows) for part, rows in parts.items()}
        if how == "best":
            best = min(outputs, key=lambda rival: _merit(scores[rival], "loss", math.inf))
            outputs = {best: outputs[best]}
    # An interrupted committee is better off without the members that had barely begun.
    members = [each for each in outputs if each.outcome.reason != "interrupted"] or list(outputs)
    runs = tuple(_run(each, scores.get(each, {}), each in members) for each in restarts.networks)
    if not members:
        return Kept(None, {"train": setup.rows, **held_out}, {}, runs)

    accuracies = [_merit(scores[each], "accuracy", 0.0) for each in members]
    committee = Committee.of([weights[each] for each in members], how, accuracies)
    pooled = rotates(restarts.plan) and len(members) > 1
    parts = ({"train": setup.rows} if pooled else _parts(members[0])) | dict(held_out)
    own = [outputs[each] for each in members]
    final = {part: marker.together(committee, own, rows) for part, rows in parts.items()}
    if pooled:
        validation = marker.in_turn(own, [each.group.validation for each in members])
        final = {"train": final["train"], "validation": validation} | final
    return Kept(committee, parts, final, runs)


def _parts(trained: Trained) -> dict[str, Indexes]:
    parts = {"train": trained.group.train, "validation": trained.group.validation}
    return {part: rows for part, rows in parts.items() if len(rows)}


def _merit(scores: Scores, name: str, worst: float) -> float:
    """A score on the validation rows, else on the training rows."""
    value = float(scores.get("validation", scores["train"]).get(name, worst))
    return worst if math.isnan(value) else value


def _run(trained: Trained, scores: Scores, kept: bool) -> RunResult:
    outcome = trained.outcome
    stopped = Stopped(
        outcome.epoch, outcome.kept_epoch, outcome.reason, outcome.diverged, outcome.limited
    )
    return RunResult(trained.restart, None, stopped, scores, outcome.history, kept, outcome.path)


def _calibrated(setup: Setup, networks: Sequence[Trained]) -> list[Floats]:
    """A committee shares its temperatures; rivals for `best` each have their own."""
    train, examples = setup.plan.train, setup.examples
    if not train.calibrate or not networks:
        return [each.outcome.weights for each in networks]

    def sample(rows: Indexes) -> tuple[Floats, Floats]:
        chosen = examples_of(rows, examples.starts)
        chosen = chosen[:: math.ceil(len(chosen) / CALIBRATING_ROWS)]
        return examples.inputs[chosen], examples.actual[chosen]

    calibrated: list[Floats] = []
    for team in [[each] for each in networks] if train.keep == "best" else [list(networks)]:
        held_out = [sample(each.group.validation) for each in team]
        calibrated += calibrate(setup.task.network, [e.outcome.weights for e in team], held_out)
    return calibrated


@dataclass(frozen=True)
class Marker:
    """Scores some of the table's rows, given a network's outputs for all of them."""

    setup: Setup

    def lone(self, outputs: Floats, rows: Indexes) -> dict[str, Any]:
        """Only the scores that are quick to find, unless an `expect` needs more of each restart."""
        chosen = self._examples(rows)
        return self._score(self._recall(outputs[chosen]), chosen, brief=self._is_brief)

    def together(
        self, committee: Committee, outputs: Sequence[Floats], rows: Indexes
    ) -> dict[str, Any]:
        chosen = self._examples(rows)
        recall = committee.combine(self.setup.encoding.targets, (each[chosen] for each in outputs))
        return self._score(recall, chosen)

    def in_turn(self, outputs: Sequence[Floats], rows: Sequence[Indexes]) -> dict[str, Any]:
        """Each member answers for the rows that it did not train on."""
        chosen = [self._examples(each) for each in rows]
        pooled = np.vstack([own[at] for own, at in zip(outputs, chosen, strict=True)])
        return self._score(self._recall(pooled), np.concatenate(chosen))

    @property
    def _is_brief(self) -> bool:
        texts = (condition.text for condition in self.setup.plan.expect)
        return not any(".auc" in text or ".log_loss" in text for text in texts)

    def _examples(self, rows: Indexes) -> Indexes:
        return examples_of(rows, self.setup.examples.starts)

    def _recall(self, outputs: Floats) -> Recall:
        targets = self.setup.encoding.targets
        return Recall(outputs, tuple(answer(target, outputs) for target in targets))

    def _score(self, recall: Recall, chosen: Indexes, brief: bool = False) -> dict[str, Any]:
        every = self.setup.examples
        wanted: Examples = replace(
            every, targets=every.targets[chosen], actual=every.actual[chosen]
        )
        importance = None if every.importance is None else every.importance[chosen]
        with np.errstate(all="ignore"):
            loss = self.setup.task.mean_loss(recall.outputs, wanted.targets, importance)
        scores = score(self.setup.encoding.targets, recall, wanted, brief=brief)
        return {"rows": scores["rows"], "loss": loss} | scores
