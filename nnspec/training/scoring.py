"""Scoring networks and baselines on the table's rows, and summing up the scores of several."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Final, cast

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.committee import Committee
from nnspec.dataset import Partition
from nnspec.engines import Halt, Step, Task
from nnspec.engines.allowance import until_halted
from nnspec.engines.numpy_engine import NumpyEngine
from nnspec.graph.operations import Input
from nnspec.model import Answer, Baselines, Scorer, fit_baselines
from nnspec.model.answers import ModelGraph
from nnspec.model.baselines import Naive, actual_values_at, example_weights
from nnspec.model.fitting.target_loss import TargetLoss
from nnspec.model.scoring.scorer import COUNTS, Turn, with_shares
from nnspec.plan import Comparison, leaves
from nnspec.scores import OF_A_CLASS, PartScores, ScoresByPart, TargetScores, scaled, weighted_sum
from nnspec.scores import loss as loss_of
from nnspec.table import Table
from nnspec.training.prepare import Testbed
from nnspec.training.result import Fit

_LABELS: Final = ("classes", "positive", "sought")

# Bounds on the networks that go through NumPy together.
MEMBERS_AT_ONCE = 256
CELLS_AT_ONCE = 2**22  # of their weights, or of any one score of their examples


def named_parts(rows: Partition, test_part: str | None) -> dict[str, Indexes]:
    """The parts that have rows. The test rows are among them only if `test_part` names them."""
    parts = {"train": rows.train, "validation": rows.validation, test_part: rows.test}
    return {part: own for part, own in parts.items() if part and len(own)}


def score_restarts(
    setup: Testbed,
    teams: Sequence[tuple[Sequence[Floats], Mapping[str, Indexes]]],
    ranked_by: str = "",
) -> list[ScoresByPart]:
    """Scores each network by itself, on the parts that its team shares.

    Of a class's scores only its accuracy and errors are given, unless something reads another.
    """
    expected = (leaf for condition in setup.plan.expect for leaf in leaves(condition))
    names = (leaf.name for leaf in expected if isinstance(leaf, Comparison))
    read = [ranked_by, *(name for name in names if name.startswith("mean."))]
    needs_all = any(name.rpartition(".")[2] in set(OF_A_CLASS) - {"accuracy"} for name in read)
    needs_all |= any(target.is_sought for target in setup.encoding.targets)
    scorer, found = setup.scorer(brief=not needs_all), []
    work = sum(
        len(members) * len(setup.examples.of_rows(rows))
        for members, parts in teams
        for rows in parts.values()
    )
    for members, parts in teams:
        score = partial(_score_each, setup, scorer, np.array(members), work)
        found += _apart({part: score(rows) for part, rows in parts.items()}, len(members))
    return found


def score_committee(
    setup: Testbed, committee: Committee, parts: Mapping[str, Indexes]
) -> ScoresByPart:
    scorer = setup.scorer(committee)
    chosen = {part: setup.examples.of_rows(rows) for part, rows in parts.items()}
    count = sum(map(len, chosen.values()))
    forward = scorer.forward(committee, count)
    return {part: _score(setup, scorer, [(forward, own)]) for part, own in chosen.items()}


def score_in_turn(setup: Testbed, turns: Sequence[tuple[Floats, Indexes]]) -> PartScores:
    """Scores as one part the rows of several networks, each of which answers for its own."""
    scorer, count = setup.scorer(), sum(len(rows) for _, rows in turns)
    forwards = [
        (scorer.runner.bind(own, job_examples=count), setup.examples.of_rows(rows))
        for own, rows in turns
    ]
    return _score(setup, scorer, forwards)


def score_weights(setup: Testbed, rows: Partition, weights: Floats) -> ScoresByPart:
    """Scores one network on its training and validation rows."""
    return score_committee(setup, Committee.of([weights]), named_parts(rows, None))


def score_nets(setup: Testbed, parts: Sequence[tuple[Indexes, Floats]]) -> list[PartScores]:
    """Scores each of some examples and their output net inputs, which are units × examples."""
    net = Input("net", setup.encoding.output_size, double=True)
    scorer = setup.scorer_of(ModelGraph(setup.task.network, setup.encoding.targets, net))
    forward = scorer.runner.bind(job_examples=sum(len(examples) for examples, _ in parts))

    def score(examples: Indexes, nets: Floats) -> PartScores:
        columns = setup.examples.columns_at(examples)
        weights = columns["importance"][0] if setup.task.weight_column else None
        turn = forward, np.arange(len(examples))
        return scorer(columns | {"net": nets}, [turn], weights)

    return [score(*each) for each in parts]


def _score_each(
    setup: Testbed, scorer: Scorer, members: Floats, work: int, rows: Indexes
) -> list[PartScores]:
    """Scores each network on these rows, as part of a job of `work` examples."""
    examples = setup.examples.of_rows(rows)

    def score(weights: Floats) -> PartScores:
        networks = len(weights) if weights.ndim > 1 else 1
        forward = scorer.runner.bind(weights, job_examples=work / networks)
        return _score(setup, scorer, [(forward, examples)])

    if not scorer.brief:
        return [score(weights) for weights in members]
    size = max(1, min(MEMBERS_AT_ONCE, CELLS_AT_ONCE // max(members.shape[1], len(examples))))
    groups = np.split(members, range(size, len(members), size))
    return [each for group in groups for each in _apart(score(group), len(group))]


def _score(setup: Testbed, scorer: Scorer, turns: Sequence[Turn]) -> PartScores:
    weights = setup.examples.importance if setup.task.weight_column else None
    return scorer(setup.columns, turns, weights)


def _apart(tree: Any, count: int) -> list[Any]:
    """Turns a tree whose leaves are lists into one tree for each of their places."""
    if not isinstance(tree, dict):
        return tree if isinstance(tree, list) else [tree] * count
    columns = [_apart(value, count) for value in tree.values()]
    return [dict(zip(tree, values, strict=True)) for values in zip(*columns, strict=True)]


def forward_step(setup: Testbed, rows: Indexes, weights: Floats) -> Step:
    """Makes one forward pass, and records it as a step of epoch 0 that changes nothing."""
    examples, chosen = setup.examples, setup.examples.of_rows(rows)
    engine = NumpyEngine(setup.task, examples, weights, observed=True)
    engine.loss_and_gradient(chosen)
    layers, (inputs, targets) = engine.signals(len(chosen)), examples.written_out(chosen)
    loss = score_committee(setup, Committee.of([weights]), {"train": rows})["train"]["loss"]
    return Step(0, chosen, inputs, targets, layers, loss, 0.0, weights, weights, {}, {})


def baselines_of(fit: Fit, table: Table, halt: Halt) -> Baselines | None:
    """Fits the baselines to the rows that the model learnt from, unless it is interrupted."""
    setup, rows = fit.setup, fit.rows["train"]
    column, judges = setup.task.weight_column, TargetLoss.of_targets(setup.task)
    with until_halted(halt):
        return fit_baselines(setup.encoding, table, rows, column, judges)
    return None


def score_baselines(
    fit: Fit, table: Table, parts: Sequence[str], naive: Naive, halt: Halt
) -> dict[str, ScoresByPart]:
    """Scores the baselines, by their names and then by part, unless it is interrupted."""
    setup, rows = fit.setup, {part: fit.rows[part] for part in parts}
    if fit.baselines:
        with until_halted(halt):
            found = fit.baselines.scores(table, rows, setup.task.weight_column, naive)
            for part, own in rows.items():
                losses = _baseline_losses(setup.task, fit.baselines, table, own, naive)
                for name, loss in losses.items():
                    found[name][part]["loss"] = loss
            return found
    return {}


def _baseline_losses(
    task: Task, baselines: Baselines, table: Table, rows: Indexes, naive: Naive
) -> dict[str, float]:
    """Each baseline's score `loss`, which it has where every target's loss judges."""
    judges, encoding = TargetLoss.of_targets(task), baselines.encoding
    if len(judges) < len(task.criteria):
        return {}
    actual = actual_values_at(encoding, table, rows).T
    weights = example_weights(encoding, table, rows, task.weight_column)

    def score(answers: Sequence[Answer]) -> float:
        errors = sum(
            criterion.share * judges[criterion.target.name].errors(answer.value, own)
            for criterion, answer, own in zip(task.criteria, answers, actual, strict=True)
        )
        total = weighted_sum(np.asarray(errors), scaled(weights))
        return float(loss_of(total, len(rows), task.averaged))

    return {name: score(answers) for name, answers in baselines.answers(table, rows, naive).items()}


def mean_and_deviation(values: Sequence[float]) -> tuple[float, float]:
    """Returns the mean and the sample deviation of the values that are not NaN."""
    return _summarise(values, _mean), _summarise(values, _deviation)


def mean(scores: Sequence[PartScores]) -> PartScores:
    """Averages several networks' scores, in the same shape as each."""
    return cast(PartScores, _reduce(scores, _mean))


def deviation(scores: Sequence[PartScores]) -> PartScores:
    """The sample deviation, which is 0 for one network."""
    return cast(PartScores, _reduce(scores, _deviation))


def by_part(
    summary: Callable[[Sequence[PartScores]], PartScores], networks: Sequence[ScoresByPart]
) -> ScoresByPart:
    """Sums up several networks' scores on each part that the first of them has."""
    parts = networks[0] if networks else ()
    return {part: summary([x[part] for x in networks if part in x]) for part in parts}


def over_folds(scores: Sequence[PartScores]) -> PartScores:
    """The means; but the rows, and the counts for each class, are those of all the folds."""
    total = mean(scores)
    total["rows"] = sum(each["rows"] for each in scores)
    if "steps" in scores[0]:
        steps = zip(*(each["steps"] for each in scores), strict=True)
        total["steps"] = [{"step": own[0]["step"], **over_folds(own)} for own in steps]
    for name, target in total["targets"].items():
        own = [each["targets"][name] for each in scores]
        if "confusion" in own[0]:
            target |= _class_totals(own)
    return total


def _class_totals(folds: Sequence[TargetScores]) -> TargetScores:
    totals: dict[str, Array] = {
        x: np.sum([fold[x] for fold in folds], axis=0) for x in COUNTS if x in folds[0]
    }
    labels = {name: folds[0][name] for name in _LABELS if name in folds[0]}
    return cast(TargetScores, labels) | with_shares(totals)


def _mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def _deviation(values: Sequence[float]) -> float:
    return float(np.std(values, ddof=len(values) > 1))


def _summarise(values: Sequence[float], summary: Callable[[Sequence[float]], float]) -> float:
    defined = [value for value in values if not math.isnan(value)]
    with np.errstate(all="ignore"):
        return summary(defined) if defined else math.nan


def _reduce(
    trees: Sequence[Mapping[str, Any]], summary: Callable[[Sequence[float]], float]
) -> Mapping[str, object]:
    """A score that is undefined in a tree, like the AUC of one class, is summed up without it."""
    found: dict[str, object] = {}
    for name, first in trees[0].items():
        values = [tree[name] for tree in trees if name in tree]
        if isinstance(first, dict):
            found[name] = _reduce(values, summary)
        elif isinstance(first, float) or name == "rows":
            found[name] = _summarise(values, summary)
    return found
