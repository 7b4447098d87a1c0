"""Scoring the restarts, and keeping the best of them or a committee."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.engines.run import examples_of
from nnspec.model import Committee, calibrate
from nnspec.model.committee import outputs_of
from nnspec.training.cores import Cores
from nnspec.training.hurry import sampled
from nnspec.training.marking import Marker
from nnspec.training.prepare import Setup
from nnspec.training.restarts import Restarts, rotates
from nnspec.training.result import RunResult, Scores, Stopped
from nnspec.training.runner import Group, Runner, Trained

CALIBRATING_ROWS = 20_000  # from each member; plenty for one temperature
WORTH_A_THREAD = 10**7  # examples × weights; smaller passes would only fight over the interpreter


@dataclass(frozen=True, eq=False)
class Kept:
    committee: Committee | None  # None if every restart diverged
    rows: dict[str, Indexes]  # that its scores are of, but for rotating validation rows
    scores: Scores
    runs: tuple[RunResult, ...]

    @property
    def first(self) -> RunResult:
        return next((run for run in self.runs if run.kept), self.runs[0])


@dataclass(frozen=True, eq=False)
class Entrant:
    """A restart that did not diverge."""

    trained: Trained
    weights: Floats  # after calibration
    nets: Floats  # of the output layer, by example; only those that are scored are filled in
    markers: Mapping[str, Marker]
    scores: Scores


def keep(runner: Runner, restarts: Restarts, held_out: Mapping[str, Indexes]) -> Kept:
    """`held_out` parts are scored, and have no say in what is kept."""
    if runner.halt.is_set():
        restarts, held_out = sampled(restarts, held_out)
    setup, how = restarts.setup, restarts.plan.train.keep
    scores: dict[Trained, Scores] = {}
    members: list[Entrant] = []
    for entrant in _entrants(restarts, held_out, runner.cores):
        scores[entrant.trained] = entrant.scores
        members.append(entrant)
        if how == "best":
            members = [min(members, key=lambda each: _merit(each.scores, "loss", math.inf))]
    # An interrupted committee is better off without the members that had barely begun.
    members = [each for each in members if each.trained.outcome.reason != "interrupted"] or members
    chosen = {each.trained for each in members}
    runs = tuple(_run(each, scores.get(each, {}), each in chosen) for each in restarts.networks)
    if not members:
        return Kept(None, {"train": setup.rows, **held_out}, {}, runs)
    accuracies = [_merit(each.scores, "accuracy", 0.0) for each in members]
    committee = Committee.of([each.weights for each in members], how, accuracies)
    if rotates(restarts.plan) and len(members) > 1:
        final = _rotating_scores(setup, committee, members)
        return Kept(committee, {"train": setup.rows, **held_out}, final, runs)
    final = _scores(committee, members, members[0].markers)
    return Kept(committee, _parts(members[0].trained.group, held_out), final, runs)


def _entrants(
    restarts: Restarts, held_out: Mapping[str, Indexes], cores: Cores
) -> Iterator[Entrant]:
    """A few at a time, so that the outputs of those that lose need not stay in memory."""
    setup, network = restarts.setup, restarts.setup.task.network
    healthy = [each for each in restarts.networks if not each.outcome.diverged]

    needed = _needed(restarts, held_out)
    inputs = setup.examples.inputs[needed]

    @cache
    def markers(group: Group) -> dict[str, Marker]:
        return {part: Marker(setup, rows) for part, rows in _parts(group, held_out).items()}

    def enter(pair: tuple[Trained, Floats]) -> Entrant:
        trained, weights = pair
        nets, own = np.zeros(setup.examples.targets.shape), markers(trained.group)
        nets[needed] = outputs_of(network, weights, inputs, net=True)
        scores = {part: marker.restart(nets) for part, marker in own.items()}
        return Entrant(trained, weights, nets, own, scores)

    pairs = list(zip(healthy, _calibrated(setup, healthy), strict=True))
    is_heavy = len(inputs) * network.weight_count > WORTH_A_THREAD
    step = 1 + max(0, cores.spare) * is_heavy
    for start in range(0, len(pairs), step):
        yield from cores.map(enter, pairs[start : start + step])


def _needed(restarts: Restarts, held_out: Mapping[str, Indexes]) -> Indexes | slice:
    """The examples to be scored; or all of them, where that saves copying most of the inputs."""
    examples, wanted = restarts.setup.examples, np.zeros(len(restarts.setup.examples.inputs), bool)
    for group in {each.group for each in restarts.networks}:
        for rows in (restarts.setup.rows, *_parts(group, held_out).values()):
            wanted[examples_of(rows, examples.starts)] = True
    return slice(None) if wanted.mean() > 0.5 else np.flatnonzero(wanted)


def _parts(group: Group, held_out: Mapping[str, Indexes]) -> dict[str, Indexes]:
    parts = {"train": group.train, "validation": group.validation, **held_out}
    return {part: rows for part, rows in parts.items() if len(rows)}


def _scores(committee: Committee, members: list[Entrant], markers: Mapping[str, Marker]) -> Scores:
    nets = [each.nets for each in members]
    return {part: marker.committee(committee, nets) for part, marker in markers.items()}


def _rotating_scores(setup: Setup, committee: Committee, members: list[Entrant]) -> Scores:
    """Every row trained some members, so each is validated by the one that it did not train."""
    scores = _scores(committee, members, {**members[0].markers, "train": Marker(setup, setup.rows)})
    pooled = Marker(setup, np.concatenate([each.trained.group.validation for each in members]))
    turns = [each.markers["validation"] for each in members]
    return scores | {"validation": pooled.in_turn([each.nets for each in members], turns)}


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

    def sample(rows: Indexes) -> Indexes:
        chosen = examples_of(rows, examples.starts)
        return chosen[:: math.ceil(len(chosen) / CALIBRATING_ROWS)]

    importance = examples.importance if setup.task.weight_column else None
    calibrated: list[Floats] = []
    for team in [[each] for each in networks] if train.keep == "best" else [list(networks)]:
        samples = [sample(each.group.validation) for each in team]
        held_out = [(examples.inputs[chosen], examples.actual[chosen]) for chosen in samples]
        row_weights = None if importance is None else importance[np.concatenate(samples)]
        members = [each.outcome.weights for each in team]
        calibrated += calibrate(setup.task.network, members, held_out, row_weights)
    return calibrated
