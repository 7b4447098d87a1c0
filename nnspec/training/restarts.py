"""Training a plan's restarts on some rows."""

from dataclasses import dataclass, replace

import numpy as np

from nnspec.arrays import Indexes
from nnspec.dataset import Dataset, Partition, folds, pieces, rotation
from nnspec.diagnostics import Diagnostic
from nnspec.plan import LONE_TURNS, Comparison, Condition, Junction, Part, Plan, Rule, leaves
from nnspec.protocols import FoldRule
from nnspec.registry import Registry
from nnspec.training.prepare import Setup
from nnspec.training.runner import Group, Runner, Trained


@dataclass(frozen=True, eq=False)
class Restarts:
    plan: Plan  # as it was asked for; the setup's has a number of epochs for `cross_validated`
    setup: Setup
    networks: list[Trained]


def train_restarts(runner: Runner, name: str, plan: Plan, rows: Partition) -> Restarts:
    settled = plan
    for number, (leaf, rule) in enumerate(fold_rules(plan, runner.workspace.registry)):
        epochs = _choose_epochs(runner, f"{name}/rule{number}", plan, rule, rows.train)
        text = f"{leaf.text} chose {epochs} epochs"
        settled = replace(settled, stop=_with_deadline(settled.stop, leaf, epochs, text))
    setup = runner.prepare(settled, rows.train)
    return Restarts(
        plan, setup, runner.train(name, setup, groups(runner.workspace.dataset, plan, rows))
    )


def rotates(plan: Plan) -> bool:
    return plan.split.validation is not None and plan.split.validation.rotating


def network_count(plan: Plan, registry: Registry) -> int:
    """How many networks `train_restarts` trains."""
    return plan.train.restarts + sum(rule.folds for _, rule in fold_rules(plan, registry))


def fold_rules(plan: Plan, registry: Registry) -> list[tuple[Rule, FoldRule]]:
    rules = [leaf for leaf in leaves(plan.stop) if isinstance(leaf, Rule)]
    created = [(leaf, registry.create("stopping_rule", leaf.call)) for leaf in rules]
    return [(leaf, rule) for leaf, rule in created if isinstance(rule, FoldRule)]


def at_limits(plan: Plan, registry: Registry) -> Plan:
    """The plan with each rule like `cross_validated` replaced by its most epochs."""
    stop = plan.stop
    for leaf, rule in fold_rules(plan, registry):
        stop = _with_deadline(stop, leaf, rule.limit, leaf.text)
    return replace(plan, stop=stop)


def groups(dataset: Dataset, plan: Plan, rows: Partition) -> list[Group]:
    """The restarts, with the rows on which they train and validate."""
    count = plan.train.restarts
    if not rotates(plan):
        return [Group(range(count), rows.train, rows.validation)]
    turns = LONE_TURNS if count == 1 else count
    if plan.split.repeats == "together":  # with too few distinct rows, restarts share their turns
        turns = max(2, min(turns, pieces(plan, dataset, rows.train)))
    divisions = rotation(plan, dataset, rows.train, turns)
    if count == 1:  # the last turn, so that rows in time order are validated on the latest
        return [Group([0], *divisions[-1])]
    return [Group([restart], *divisions[restart % turns]) for restart in range(count)]


def _choose_epochs(runner: Runner, name: str, plan: Plan, rule: FoldRule, rows: Indexes) -> int:
    """Trains a fresh network, with fresh encoders, on each fold, and notes its best epoch."""
    trial = replace(
        at_limits(plan, runner.workspace.registry),
        split=replace(plan.split, validation=Part(share=1 / rule.folds)),
        train=replace(plan.train, restarts=1, restore="best"),
    )
    most = pieces(plan, runner.workspace.dataset, rows) - (plan.split.by == "sequential")
    divisions = folds(plan, runner.workspace.dataset, rows, max(2, min(rule.folds, most)))

    def best_epoch(fold: int) -> int | None:
        if runner.halt.is_set():
            return None
        setup = runner.prepare(trial, divisions[fold][0])
        [trained] = runner.train(f"{name}/fold{fold}", setup, [Group([fold], *divisions[fold])])
        return None if trained.outcome.diverged else max(1, trained.outcome.kept_epoch)

    best = [epoch for epoch in runner.cores.map(best_epoch, range(len(divisions))) if epoch]
    if cut_short := np.count_nonzero(np.equal(best, rule.limit)):
        message = (
            f"{cut_short} of {len(divisions)} folds were still improving at epoch {rule.limit}"
        )
        advice = "raise the rule's `limit`"
        runner.notes.append(Diagnostic("limit-too-low", message, help=advice, severity="warning"))
    return rule.epochs(best) if best else rule.limit


def _with_deadline(condition: Condition, leaf: Rule, epochs: int, text: str) -> Condition:
    if isinstance(condition, Junction):
        parts = (_with_deadline(part, leaf, epochs, text) for part in condition.conditions)
        return replace(condition, conditions=tuple(parts))
    return Comparison("epoch", ">=", epochs, text) if condition is leaf else condition
