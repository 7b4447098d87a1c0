"""Scoring networks and baselines on the table's rows, and summing up the scores of several."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.committee import ALONE, Committee
from nnspec.dataset import Partition
from nnspec.engines import Halt, Step
from nnspec.engines.backpropagation import losses, total, weighted
from nnspec.engines.numpy_engine import NumpyEngine
from nnspec.model import Baselines, Scorer, fit_baselines
from nnspec.model.answers import AnswerGraph
from nnspec.model.scores import COUNTS, with_shares
from nnspec.plan import Comparison, leaves
from nnspec.table import Table
from nnspec.training.prepare import Setup
from nnspec.training.result import Fit, ScoresByPart

Tree = dict[str, Any]  # of scores


def named_parts(rows: Partition, test_part: str | None) -> dict[str, Indexes]:
    """The parts that have rows. The test rows are among them only if `test_part` names them."""
    parts = {"train": rows.train, "validation": rows.validation, test_part: rows.test}
    return {part: own for part, own in parts.items() if part and len(own)}


def score_restarts(
    setup: Setup, members: Sequence[Floats], parts: Mapping[str, Indexes]
) -> list[ScoresByPart]:
    """Scores each network by itself. Only the quick scores, unless an `expect` needs the others."""
    expected = (leaf for condition in setup.plan.expect for leaf in leaves(condition))
    needs_all = any(
        leaf.name.startswith("mean.") and leaf.name.endswith((".auc", ".log_loss"))
        for leaf in expected
        if isinstance(leaf, Comparison)
    )
    scorer, examples, stacked = (
        _scorer(setup, ALONE, not needs_all),
        setup.examples,
        np.stack(members),
    )
    by_part = [
        scorer.each(examples.columns, stacked, examples.of_rows(rows), *_options(setup))
        for rows in parts.values()
    ]
    return [dict(zip(parts, each, strict=True)) for each in zip(*by_part, strict=True)]


def score_committee(
    setup: Setup, committee: Committee, parts: Mapping[str, Indexes]
) -> ScoresByPart:
    scorer, examples, (weights, *options) = (
        _scorer(setup, committee),
        setup.examples,
        _options(setup),
    )
    chosen = {part: examples.of_rows(rows) for part, rows in parts.items()}
    forward = scorer.forward(committee, sum(map(len, chosen.values())), *options)
    return {
        part: scorer(examples.columns, [(forward, own)], weights) for part, own in chosen.items()
    }


def score_in_turn(setup: Setup, turns: Sequence[tuple[Floats, Indexes]]) -> Tree:
    """Scores as one part the rows of several networks, each of which answers for its own."""
    scorer, examples, (weights, *options) = _scorer(setup, ALONE), setup.examples, _options(setup)
    count = sum(len(rows) for _, rows in turns)
    forwards = [
        (scorer.forward(Committee.of([own]), count, *options), examples.of_rows(rows))
        for own, rows in turns
    ]
    return scorer(examples.columns, forwards, weights)


def score_weights(setup: Setup, rows: Partition, weights: Floats) -> ScoresByPart:
    """Scores one network on its training and validation rows."""
    return score_committee(setup, Committee.of([weights]), named_parts(rows, None))


def _scorer(setup: Setup, committee: Committee, brief: bool = False) -> Scorer:
    task, examples, targets = setup.task, setup.examples, setup.encoding.targets
    graph = AnswerGraph(task.network, committee, targets, examples.encoded_inputs.units("inputs"))
    loss = weighted(total(losses(task, examples, graph.net, committee=committee)), examples)
    return Scorer(targets, graph.decoded, task.dtype, graph.units, loss, task.averaged, brief)


def _options(setup: Setup) -> tuple[Any, ...]:
    weights = setup.examples.importance if setup.task.weight_column else None
    return weights, setup.compiled_task.compiles, setup.compiled_task.measurer.threads


def forward_step(setup: Setup, rows: Indexes, weights: Floats) -> Step:
    """Makes one forward pass, and records it as a step of epoch 0 that changes nothing."""
    examples, chosen = setup.examples, setup.examples.of_rows(rows)
    engine = NumpyEngine(setup.task, examples, weights, observed=True)
    engine.loss_and_gradient(chosen, Halt())
    layers, (inputs, targets) = engine.signals(len(chosen)), examples.written_out(chosen)
    loss = score_committee(setup, Committee.of([weights]), {"train": rows})["train"]["loss"]
    return Step(0, chosen, inputs, targets, layers, loss, 0.0, weights, weights, {}, {})


def baselines_of(fit: Fit, table: Table) -> Baselines:
    """Fits the baselines to the rows that the model learnt from."""
    setup, in_time_order = fit.setup, bool(fit.plan.data.derived)
    rows = fit.rows["train"]
    return fit_baselines(setup.encoding, table, rows, in_time_order, setup.task.weight_column)


def score_baselines(fit: Fit, table: Table, parts: Sequence[str]) -> dict[str, ScoresByPart]:
    """Scores the baselines, by their names and then by part."""
    if fit.baselines is None:
        return {}
    column = fit.setup.task.weight_column
    by_part = {part: fit.baselines.scores(table, fit.rows[part], column) for part in parts}
    return {name: {part: by_part[part][name] for part in parts} for name in by_part[parts[0]]}


def mean(scores: Sequence[Tree]) -> Tree:
    """Averages several runs' scores, in the same shape as each."""
    return _reduce(scores, lambda values: math.fsum(values) / len(values))


def deviation(scores: Sequence[Tree]) -> Tree:
    """The sample deviation, which is 0 for one run."""
    return _reduce(scores, lambda values: float(np.std(values, ddof=len(values) > 1)))


def over_folds(scores: Sequence[Tree]) -> Tree:
    """The means; but the rows, and the counts for each class, are those of all the folds."""
    total = mean(scores)
    total["rows"] = sum(each["rows"] for each in scores)
    for name, target in total["targets"].items():
        own = [each["targets"][name] for each in scores]
        if "confusion" in own[0]:
            target |= _class_totals(own)
    return total


def _class_totals(folds: Sequence[Tree]) -> Tree:
    names = [name for name in COUNTS if name in folds[0]]
    totals = {name: np.sum([fold[name] for fold in folds], axis=0) for name in names}
    return {"classes": folds[0]["classes"]} | with_shares(totals)


def _reduce(trees: Sequence[Tree], summary: Callable[[list[float]], float]) -> Tree:
    """A score that is undefined in a run, like the AUC of one class, is summed up without it."""
    found: Tree = {}
    for name, first in trees[0].items():
        values = [tree[name] for tree in trees if name in tree]
        if isinstance(first, dict):
            found[name] = _reduce(values, summary)
        elif isinstance(first, float) or name == "rows":
            defined = [value for value in values if not math.isnan(value)]
            with np.errstate(all="ignore"):
                found[name] = summary(defined) if defined else math.nan
    return found
