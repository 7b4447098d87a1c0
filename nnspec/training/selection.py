"""Calibrating and scoring the restarts, and keeping the best of them or a committee."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.dataset import Partition
from nnspec.engines import TrainedNetwork
from nnspec.engines.allowance import check_halt, until_halted
from nnspec.model import Committee, calibrate
from nnspec.scores import ScoresByPart, read_score
from nnspec.training.intervals import with_intervals
from nnspec.training.prepare import Testbed
from nnspec.training.restarts import rotates
from nnspec.training.result import Fit
from nnspec.training.scheduler import Scheduler
from nnspec.training.scoring import named_parts, score_committee, score_in_turn, score_restarts

CALIBRATING_ROWS = 20_000  # from each member; plenty for a temperature and offsets

# The size of the sample that is scored after Ctrl-C.
MOST_WORK = 5e8  # examples × weights × networks
UNIT_WORK = 200  # a transfer function costs about as much as this many weights
FEWEST_ROWS = 100  # of each part


def select(
    scheduler: Scheduler, fit: Fit, test_part: str | None = None, ranked_by: str = ""
) -> Fit:
    """Scores every restart, and makes a committee of those that `keep` asks for.

    The test rows have no say in that. They are scored only if `test_part` names them, and only then
    are intervals calibrated. A halt, before or meanwhile, has a large table scored on a sample.
    `ranked_by` is a search's score.
    """
    with until_halted(scheduler.halt):
        check_halt()
        return _select(fit, test_part, ranked_by)
    return _select(sampled(fit), test_part, ranked_by)


def _select(fit: Fit, test_part: str | None, ranked_by: str) -> Fit:
    setup, how = fit.setup, fit.plan.train.keep
    scored = _scored(fit, test_part, ranked_by)
    members = _members(scored, how)
    latest = {each.restart: each for each in (*fit.networks, *scored)}
    latest |= {each.restart: replace(each, kept=True) for each in members}
    fit = replace(fit, networks=tuple(latest.values()))

    rows = named_parts(fit.kept.rows, test_part)
    pools_validation = rotates(fit.plan) and len(members) > 1
    if pools_validation or not members:
        rows = {part: own for part, own in rows.items() if part != "validation"}
        rows["train"] = setup.rows
    if not members:
        return replace(fit, rows=rows)
    accuracies = [_merit(each.scores, "accuracy", 0.0) for each in members]
    committee = Committee.of([each.weights for each in members], how, accuracies)
    setup = with_intervals(setup, members) if test_part else setup
    is_scored = len(fit.networks) == 1 and setup is fit.setup
    scores = members[0].scores if is_scored else score_committee(setup, committee, rows)
    if pools_validation:
        turns = [(each.weights, each.rows.validation) for each in members]
        validation = score_in_turn(setup, turns)
        scores = {"train": scores["train"], "validation": validation} | scores
    return replace(fit, setup=setup, committee=committee, rows=rows, scores=scores)


def _scored(fit: Fit, test_part: str | None, ranked_by: str) -> list[TrainedNetwork]:
    """Calibrates and scores each restart that did not diverge. A lone one gets all its scores."""
    setup, healthy = fit.setup, [each for each in fit.networks if not each.stopped.diverged]
    networks = calibrated(setup, healthy)
    teams: defaultdict[Partition, list[TrainedNetwork]] = defaultdict(list)
    for each in networks:
        teams[each.rows].append(each)
    work = [
        ([each.weights for each in team], named_parts(rows, test_part))
        for rows, team in teams.items()
    ]
    if len(fit.networks) == 1:
        found = [score_committee(setup, Committee.of(own), parts) for own, parts in work]
    else:
        found = score_restarts(setup, work, ranked_by)
    scores = dict(zip((each for team in teams.values() for each in team), found, strict=True))
    return [replace(each, scores=scores[each]) for each in networks]


def _members(scored: list[TrainedNetwork], keep: str) -> list[TrainedNetwork]:
    if keep == "best" and scored:
        return [min(scored, key=lambda each: _merit(each.scores, "loss", math.inf))]
    return finished(scored)


def finished(networks: list[TrainedNetwork]) -> list[TrainedNetwork]:
    """An interrupted committee is better off without the members that had barely begun."""
    return [each for each in networks if not each.stopped.interrupted] or networks


def _merit(scores: ScoresByPart, name: str, worst: float) -> float:
    """A score on the validation rows, else on the training rows."""
    value = read_score(scores.get("validation", scores["train"]), name)
    return worst if math.isnan(value) else value


def calibrated(setup: Testbed, networks: Sequence[TrainedNetwork]) -> Sequence[TrainedNetwork]:
    """Folds a calibration into the weights. A committee shares one; rivals each have their own."""
    train, examples = setup.plan.train, setup.examples
    if not train.calibrate or not networks:
        return networks

    def sample(rows: Indexes) -> Indexes:
        chosen = examples.of_rows(rows)
        return chosen[:: math.ceil(len(chosen) / CALIBRATING_ROWS)]

    weighted, method = bool(setup.task.weight_column), train.calibrate
    adjusted: list[Floats] = []
    for team in [[each] for each in networks] if train.keep == "best" else [list(networks)]:
        check_halt()
        samples = [sample(each.rows.validation) for each in team]
        members = [each.weights for each in team]
        adjusted += calibrate(setup.task.network, members, examples, samples, weighted, method)
    return [replace(each, weights=own) for each, own in zip(networks, adjusted, strict=True)]


def sampled(fit: Fit) -> Fit:
    """Thins the rows of a large table, so that the result comes at once after Ctrl-C."""
    setup, network = fit.setup, fit.setup.task.network
    each_example = network.weight_count + UNIT_WORK * sum(network.sizes.values())
    share = MOST_WORK / (len(setup.examples) * each_example * len(fit.networks))
    if share > 0.25:
        return fit
    # One order of preference for all the parts, so that their samples overlap where they do.
    luck = np.random.default_rng(0).random(len(setup.examples))

    def sample(rows: Indexes) -> Indexes:
        count = max(FEWEST_ROWS, math.ceil(share * len(rows)))
        return rows if count >= len(rows) else np.sort(rows[luck[rows].argpartition(count)[:count]])

    @cache
    def thinned(rows: Partition) -> Partition:
        return Partition(sample(rows.train), sample(rows.validation), sample(rows.test))

    networks = tuple(replace(each, rows=thinned(each.rows)) for each in fit.networks)
    return replace(fit, setup=replace(setup, rows=sample(setup.rows)), networks=networks)
