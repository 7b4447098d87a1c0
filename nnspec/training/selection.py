"""Calibrating and scoring restarts, and choosing the members of an ensemble among them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from nnspec.arrays import Floats, Indexes, Partition
from nnspec.engines import Halt, TrainedNetwork
from nnspec.engines.allowance import check_halt, until_halted
from nnspec.model import calibrate
from nnspec.network.committee import Committee
from nnspec.network.scores import OF_A_CLASS, read_score
from nnspec.plan import Comparison, Plan, leaves
from nnspec.support.resources import Returned
from nnspec.training.ensemble import Ensemble, TrainedPlan, first_kept, rotates, usable_restarts
from nnspec.training.intervals import with_intervals
from nnspec.training.merging import merge
from nnspec.training.scoring import Evaluator, rows_by_part

CALIBRATING_ROWS = 20_000  # from each member; plenty for a temperature and offsets

# The size of the sample that is scored after Ctrl-C.
MOST_WORK = 5e8  # examples × weights × networks
UNIT_WORK = 200  # a transfer function costs about as much as this many weights
FEWEST_ROWS = 100  # of each part

Restarts = Sequence[TrainedNetwork]


def select_ensemble(
    candidates: Sequence[TrainedPlan], halt: Halt, test_part: str | None = None, ranked_by: str = ""
) -> Ensemble:
    """Scores every restart, and returns the ensemble of those that the setting `keep` asks for.

    Test rows never affect the choice. Only with a `test_part` name are they scored, and intervals
    calibrated. `ranked_by` names a score that a search needs for each restart.
    """
    # The candidates of a blend agree on all that is read of the plan here.
    work = partial(_score_and_select, candidates[0].plan, test_part, ranked_by)
    return run_sampled_if_halted(halt, work, *merge(candidates))


def _score_and_select(
    plan: Plan, test_part: str | None, ranked_by: str, evaluator: Evaluator, trained: Restarts
) -> Ensemble:
    healthy = [network for network in trained if not network.stopped.diverged]
    is_brief = len(trained) > 1 and not _needs_class_scores(plan, ranked_by)
    scores_of = evaluator.score_restarts(healthy, test_part, is_brief)

    def selection_score(name: str, worst: float, network: TrainedNetwork) -> float:
        by_part = scores_of[network]
        value = read_score(by_part.get("validation", by_part["train"]), name)
        return worst if math.isnan(value) else value

    members = usable_restarts(healthy)
    if plan.train.keep == "best" and healthy:
        members = [min(healthy, key=partial(selection_score, "loss", math.inf))]
    kept = set(members)
    restarts = tuple(
        network.copy_with_scores(scores_of.get(network, {}), network in kept) for network in trained
    )
    rows = rows_by_part(first_kept(restarts).rows, test_part)
    takes_turns = rotates(plan) and len(members) > 1
    if takes_turns or not members:
        rows["train"] = evaluator.train_rows
        rows.pop("validation", None)
    if not members:
        return Ensemble(evaluator, restarts, None, rows, {})

    if test_part and len(members) == 1:
        evaluator = evaluator.for_lone_member(members[0].restart)
    accuracies = [selection_score("accuracy", 0.0, member) for member in members]
    committee = Committee.of([member.weights for member in members], plan.train.keep, accuracies)
    shares = [target.interval for target in plan.targets]
    if test_part and any(shares):
        evaluator = with_intervals(evaluator, members, shares)
    elif len(trained) == 1:
        return Ensemble(evaluator, restarts, committee, rows, restarts[0].scores)
    scores = evaluator.score(committee, rows)
    if takes_turns:
        out_of_fold = evaluator.score_out_of_fold(members, plan.train.keep)
        scores = {"train": scores["train"], "validation": out_of_fold} | scores
    return Ensemble(evaluator, restarts, committee, rows, scores)


def _needs_class_scores(plan: Plan, ranked_by: str) -> bool:
    """Tells whether a search or an `expect` needs each restart's class scores beyond accuracy."""
    tests = (test for condition in plan.expect for test in leaves(condition))
    names = (test.name for test in tests if isinstance(test, Comparison))
    read = [ranked_by, *(name for name in names if name.startswith("mean."))]
    return any(name.rpartition(".")[2] in set(OF_A_CLASS) - {"accuracy"} for name in read)


def calibrate_restarts(trained: TrainedPlan, halt: Halt) -> TrainedPlan:
    """Returns the restarts with any calibration folded into their weights."""
    settings = trained.plan.train
    if not (method := settings.calibrate):
        return trained

    def fit_weights(evaluator: Evaluator, restarts: Restarts) -> dict[int, Floats]:
        healthy = [network for network in restarts if not network.stopped.diverged]
        groups = [[network] for network in healthy] if settings.keep == "best" else [healthy]
        examples, is_weighted = evaluator.examples, evaluator.row_weights is not None
        fitted: list[Floats] = []
        for group in filter(None, groups):
            check_halt()
            held_out = (examples.of_rows(network.rows.validation) for network in group)
            samples = [rows[:: math.ceil(len(rows) / CALIBRATING_ROWS)] for rows in held_out]
            members = [network.weights for network in group]
            given = examples, samples, is_weighted, method, evaluator.held_out_columns
            fitted += calibrate(evaluator.network, members, *given)
        return dict(zip((network.restart for network in healthy), fitted, strict=True))

    weights = run_sampled_if_halted(halt, fit_weights, trained.evaluator, trained.restarts)
    restarts = (replace(x, weights=weights.get(x.restart, x.weights)) for x in trained.restarts)
    return replace(trained, restarts=tuple(restarts))


def run_sampled_if_halted(
    halt: Halt,
    work: Callable[[Evaluator, Restarts], Returned],
    evaluator: Evaluator,
    restarts: Restarts,
) -> Returned:
    """Returns `work(evaluator, restarts)`, using only a sample of the rows if cancelled.

    If `halt` is set before or during the call, `work` is run on a sample of a large table's rows,
    so that the result comes at once after Ctrl-C.
    """
    with until_halted(halt):
        check_halt()
        return work(evaluator, restarts)
    network, count = evaluator.network, len(evaluator.examples)
    example_work = network.weight_count + UNIT_WORK * sum(network.sizes.values())
    share = MOST_WORK / (count * example_work * len(restarts))
    if share > 0.25:
        return work(evaluator, restarts)
    # One order of preference for all the parts, so that their samples overlap where they do.
    luck = np.random.default_rng(0).random(count)

    def sample(rows: Indexes) -> Indexes:
        size = max(FEWEST_ROWS, math.ceil(share * len(rows)))
        return rows if size >= len(rows) else np.sort(rows[luck[rows].argpartition(size)[:size]])

    @cache
    def sample_parts(rows: Partition) -> Partition:
        return Partition(sample(rows.train), sample(rows.validation), sample(rows.test))

    sampled = [replace(restart, rows=sample_parts(restart.rows)) for restart in restarts]
    return work(replace(evaluator, train_rows=sample(evaluator.train_rows)), sampled)
