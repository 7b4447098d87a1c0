"""Calibrating and scoring the restarts, and keeping the best of them or a committee."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.dataset import Partition
from nnspec.engines.run import examples_of
from nnspec.model import Committee, calibrate
from nnspec.training.prepare import Setup
from nnspec.training.restarts import rotates
from nnspec.training.result import Fit, ScoresByPart, TrainedNetwork
from nnspec.training.scheduler import Cores, Scheduler
from nnspec.training.scoring import OutputPass, Scorer, named_parts

CALIBRATING_ROWS = 20_000  # from each member; plenty for one temperature
WORTH_A_THREAD = 10**7  # examples × weights; smaller passes would only fight over the interpreter

# The size of the sample that is scored after Ctrl-C.
MOST_WORK = 5e8  # examples × weights × networks
UNIT_WORK = 200  # a transfer function costs about as much as this many weights
FEWEST_ROWS = 100  # of each part


def select(scheduler: Scheduler, fit: Fit, test_part: str | None = None) -> Fit:
    """Scores every restart, and makes a committee of those that `keep` asks for.

    The test rows have no say in that. They are scored only if `test_part` names them.
    """
    if scheduler.halt.is_set():
        fit = _sampled(fit)
    setup, how = fit.setup, fit.plan.train.keep
    networks = {each.restart: each for each in fit.networks}
    members: dict[TrainedNetwork, Floats] = {}  # with the net inputs of their output layers
    for network, nets in _scored(fit, test_part, scheduler.cores):
        networks[network.restart], members[network] = network, nets
        if how == "best":
            best = min(members, key=lambda each: _merit(each.scores, "loss", math.inf))
            members = {best: members[best]}
    # An interrupted committee is better off without the members that had barely begun.
    whole = {each: nets for each, nets in members.items() if each.stopped.reason != "interrupted"}
    members = whole or members
    marked = tuple(replace(each, kept=each in members) for each in networks.values())
    fit = replace(fit, networks=marked)

    rows = named_parts(fit.kept.rows, test_part)
    pools_validation = rotates(fit.plan) and len(members) > 1
    if pools_validation or not members:
        rows = {part: own for part, own in rows.items() if part != "validation"}
        rows["train"] = setup.rows
    if not members:
        return replace(fit, rows=rows)
    accuracies = [_merit(each.scores, "accuracy", 0.0) for each in members]
    committee = Committee.of([each.weights for each in members], how, accuracies)
    all_nets = list(members.values())
    scores = {part: Scorer(setup, own).committee(committee, all_nets) for part, own in rows.items()}
    if pools_validation:
        validation = _pooled_validation(setup, members)
        scores = {"train": scores["train"], "validation": validation} | scores
    return replace(fit, committee=committee, rows=rows, scores=scores)


def _scored(
    fit: Fit, test_part: str | None, cores: Cores
) -> Iterator[tuple[TrainedNetwork, Floats]]:
    """Calibrates and scores each restart that did not diverge, and gives its net inputs too.

    It does a few at a time, so that the net inputs of those that lose need not stay in memory.
    """
    setup = fit.setup
    partitions = {each.rows for each in fit.networks}
    wanted = [own for rows in partitions for own in named_parts(rows, test_part).values()]
    outputs = OutputPass(setup, [setup.rows, *wanted])

    @cache
    def scorers(rows: Partition) -> dict[str, Scorer]:
        return {part: Scorer(setup, own) for part, own in named_parts(rows, test_part).items()}

    def score(network: TrainedNetwork) -> tuple[TrainedNetwork, Floats]:
        nets = outputs.nets(network.weights)
        scores = {part: scorer.restart(nets) for part, scorer in scorers(network.rows).items()}
        return replace(network, scores=scores), nets

    networks = _calibrated(setup, [each for each in fit.networks if not each.stopped.diverged])
    at_once = 1 + max(0, cores.spare) if outputs.work > WORTH_A_THREAD else 1
    for start in range(0, len(networks), at_once):
        yield from cores.map(score, networks[start : start + at_once])


def _pooled_validation(setup: Setup, members: dict[TrainedNetwork, Floats]) -> dict[str, object]:
    """Scores each row by the one member that it did not train, where validation rotates."""
    turns = [each.rows.validation for each in members]
    nets = [Scorer(setup, each.rows.validation).own(nets) for each, nets in members.items()]
    return Scorer(setup, np.concatenate(turns)).network(np.vstack(nets))


def _merit(scores: ScoresByPart, name: str, worst: float) -> float:
    """A score on the validation rows, else on the training rows."""
    value = float(scores.get("validation", scores["train"]).get(name, worst))
    return worst if math.isnan(value) else value


def _calibrated(setup: Setup, networks: Sequence[TrainedNetwork]) -> Sequence[TrainedNetwork]:
    """Folds temperatures into the weights. A committee shares them; rivals each have their own."""
    train, examples = setup.plan.train, setup.examples
    if not train.calibrate or not networks:
        return networks

    def sample(rows: Indexes) -> Indexes:
        chosen = examples_of(rows, examples.starts)
        return chosen[:: math.ceil(len(chosen) / CALIBRATING_ROWS)]

    importance = examples.importance if setup.task.weight_column else None
    calibrated: list[Floats] = []
    for team in [[each] for each in networks] if train.keep == "best" else [list(networks)]:
        samples = [sample(each.rows.validation) for each in team]
        held_out = [(examples.inputs[chosen], examples.actual[chosen]) for chosen in samples]
        row_weights = None if importance is None else importance[np.concatenate(samples)]
        members = [each.weights for each in team]
        calibrated += calibrate(setup.task.network, members, held_out, row_weights)
    return [replace(each, weights=own) for each, own in zip(networks, calibrated, strict=True)]


def _sampled(fit: Fit) -> Fit:
    """Thins the rows of a large table, so that the result comes at once after Ctrl-C."""
    setup, network = fit.setup, fit.setup.task.network
    each_example = network.weight_count + UNIT_WORK * sum(network.sizes.values())
    share = MOST_WORK / (len(setup.examples.inputs) * each_example * len(fit.networks))
    if share > 0.25:
        return fit
    # One order of preference for all the parts, so that their samples overlap where they do.
    luck = np.random.default_rng(0).random(len(setup.examples.inputs))

    def sample(rows: Indexes) -> Indexes:
        count = max(FEWEST_ROWS, math.ceil(share * len(rows)))
        return rows if count >= len(rows) else np.sort(rows[luck[rows].argpartition(count)[:count]])

    @cache
    def thinned(rows: Partition) -> Partition:
        return Partition(sample(rows.train), sample(rows.validation), sample(rows.test))

    networks = tuple(replace(each, rows=thinned(each.rows)) for each in fit.networks)
    return replace(fit, setup=replace(setup, rows=sample(setup.rows)), networks=networks)
