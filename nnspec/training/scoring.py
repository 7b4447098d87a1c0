"""Scoring networks and baselines on the table's rows, and summing up the scores of several."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.dataset import Partition
from nnspec.encoding import Examples
from nnspec.engines import Signals, Step
from nnspec.engines.run import examples_of
from nnspec.model import Baselines, Committee, fit_baselines, score
from nnspec.model.committee import outputs_of
from nnspec.model.scores import COUNTS, with_shares
from nnspec.plan import Comparison, leaves
from nnspec.table import Table
from nnspec.training.prepare import Setup
from nnspec.training.result import Fit, ScoresByPart

Tree = dict[str, Any]  # of scores

_ALONE = Committee.of([np.empty(0)])


def named_parts(rows: Partition, test_part: str | None) -> dict[str, Indexes]:
    """The parts that have rows. The test rows are among them only if `test_part` names them."""
    parts = {"train": rows.train, "validation": rows.validation, test_part: rows.test}
    return {part: own for part, own in parts.items() if part and len(own)}


class OutputPass:
    """Runs networks forwards over the examples of some rows."""

    def __init__(self, setup: Setup, parts: Iterable[Indexes]) -> None:
        self._network, examples = setup.task.network, setup.examples
        wanted = np.zeros(len(examples.inputs), bool)
        for rows in parts:
            wanted[examples_of(rows, examples.starts)] = True
        # Running over them all saves copying most of the inputs.
        self._chosen = slice(None) if wanted.mean() > 0.5 else np.flatnonzero(wanted)
        self._inputs, self._shape = examples.inputs[self._chosen], examples.targets.shape
        self.work = len(self._inputs) * self._network.weight_count

    def nets(self, weights: Floats) -> Floats:
        """The output layer's net inputs, with a row for every example of the table."""
        nets = np.zeros(self._shape)
        nets[self._chosen] = outputs_of(self._network, weights, self._inputs, net=True)
        return nets


class Scorer:
    """Scores one part's rows, given the output layer's net inputs."""

    def __init__(self, setup: Setup, rows: Indexes) -> None:
        every, self._task, self._targets = setup.examples, setup.task, setup.encoding.targets
        chosen = examples_of(rows, every.starts)
        is_every = np.array_equal(chosen, np.arange(len(every.inputs)))
        self._chosen = at = slice(None) if is_every else chosen  # a slice makes no copies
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

    def own(self, nets: Floats) -> Floats:
        """Picks this part's net inputs from those of the whole table."""
        return nets[self._chosen]

    def network(self, own_nets: Floats) -> Tree:
        return self._score(_ALONE, [own_nets])

    def restart(self, nets: Floats) -> Tree:
        """Finds only the scores that are quick, unless an `expect` needs the others."""
        return self._score(_ALONE, [self.own(nets)], brief=not self._needs_all)

    def committee(self, committee: Committee, nets: Sequence[Floats]) -> Tree:
        return self._score(committee, [self.own(each) for each in nets])

    def _score(self, committee: Committee, nets: Sequence[Floats], brief: bool = False) -> Tree:
        wanted, task = self._wanted, self._task
        with np.errstate(all="ignore"):
            loss = task.loss(nets, wanted.targets, wanted.importance, committee.votes)
            recall = committee.combine(self._targets, map(task.network.output.transfer, nets))
        scores = score(self._targets, recall, wanted, self._weights, brief=brief)
        return {"rows": scores["rows"], "loss": loss} | scores


def score_weights(setup: Setup, rows: Partition, weights: Floats) -> ScoresByPart:
    """Scores one network on its training and validation rows."""
    parts = named_parts(rows, None)
    scorers = {part: Scorer(setup, own) for part, own in parts.items()}
    with np.errstate(all="ignore"):  # it may be diverging
        nets = OutputPass(setup, parts.values()).nets(weights)
        return {part: scorer.network(scorer.own(nets)) for part, scorer in scorers.items()}


def forward_step(setup: Setup, rows: Indexes, weights: Floats) -> Step:
    """Makes one forward pass, and records it as a step of epoch 0 that changes nothing."""
    examples, network = setup.examples, setup.task.network
    chosen = examples_of(rows, examples.starts)
    inputs, targets = examples.inputs[chosen], examples.targets[chosen]
    layers = {
        name: Signals(each.net, each.output, np.zeros_like(each.net))
        for name, each in network.forward(weights, inputs).items()
    }
    importance = None if examples.importance is None else examples.importance[chosen]
    loss = setup.task.loss([layers[network.output.name].net], targets, importance)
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
