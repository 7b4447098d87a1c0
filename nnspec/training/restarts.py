"""Training a plan's restarts on one partition of the rows, once their epochs are settled."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnspec.dataset import Dataset, Partition, folds, for_validation, pieces, rotation
from nnspec.dataset.partition import split_off_always_trained
from nnspec.diagnostics import Diagnostic
from nnspec.engines import Halt, TrainedNetwork
from nnspec.plan import Comparison, Condition, Junction, Part, Plan, Rule, leaves
from nnspec.protocols import FoldRule
from nnspec.registry import Registry
from nnspec.training.ensemble import TrainedPlan, rotates
from nnspec.training.prepare import PreparedPlan
from nnspec.training.scheduler import Scheduler
from nnspec.training.selection import calibrate_restarts


def train_restarts(scheduler: Scheduler, name: str, plan: Plan, rows: Partition) -> TrainedPlan:
    """Trains and calibrates a plan's restarts. Any cross-validated stop rule is settled first."""
    return RestartTrainer(scheduler, name, plan, rows).train_up_to(plan.train.restarts)


class RestartTrainer:
    """Trains a plan's restarts in order, some at a time. Between calls it holds only weights."""

    def __init__(self, scheduler: Scheduler, name: str, plan: Plan, rows: Partition) -> None:
        self._scheduler, self._name, self._plan, self._rows = scheduler, name, plan, rows
        self._settled_plan = _settle_epochs(scheduler, name, plan, rows)
        # Made once, since restarts that share a turn are known by sharing its `Partition`.
        self._splits = split_rows_for_restarts(scheduler.workspace.dataset, plan, rows)
        self._uncalibrated: list[TrainedNetwork] = []
        self.count = 0  # of the restarts that were asked for so far

    def train_up_to(self, count: int) -> TrainedPlan:
        """Trains what is missing of the first `count` restarts, and calibrates them all afresh."""
        scheduler, plan = self._scheduler, self._plan
        setup = scheduler.prepare(self._settled_plan, self._rows.train)
        missing = {restart: self._splits[restart] for restart in range(self.count, count)}
        self._uncalibrated += scheduler.train(self._name, setup, missing)
        self.count = count
        return as_trained_plan(plan, setup, self._uncalibrated, scheduler.halt)


def _settle_epochs(scheduler: Scheduler, name: str, plan: Plan, rows: Partition) -> Plan:
    """Returns the plan with each cross-validated stop rule replaced by the epochs it chooses."""
    stop = plan.stop
    for number, (leaf, rule) in enumerate(fold_rules(plan, scheduler.workspace.registry)):
        epochs = _cross_validate_epoch_count(scheduler, f"{name}/rule{number}", plan, rule, rows)
        stop = _with_epoch_limit(stop, leaf, epochs, f"{leaf.text} chose {epochs} epochs")
    return replace(plan, stop=stop)


def as_trained_plan(
    plan: Plan, setup: PreparedPlan, networks: Sequence[TrainedNetwork], halt: Halt
) -> TrainedPlan:
    """Calibrates the networks, and returns them as a `TrainedPlan` whose shares are all 1."""
    engine, whole = setup.compiled_task.engine, np.ones(len(plan.targets))
    setup = replace(setup, splits={network.restart: network.rows for network in networks})
    return calibrate_restarts(TrainedPlan(plan, setup, tuple(networks), engine, "", whole), halt)


def count_plan_networks(plan: Plan, registry: Registry) -> int:
    """Counts the networks that `train_restarts` trains."""
    return plan.train.restarts + sum(rule.folds for _, rule in fold_rules(plan, registry))


def fold_rules(plan: Plan, registry: Registry) -> list[tuple[Rule, FoldRule]]:
    """Returns the stopping rules that choose epochs by cross-validation, with their plugins."""
    rules = [leaf for leaf in leaves(plan.stop) if isinstance(leaf, Rule)]
    created = [(leaf, registry.create("stopping_rule", leaf.call)) for leaf in rules]
    return [(leaf, rule) for leaf, rule in created if isinstance(rule, FoldRule)]


def with_epoch_limits(plan: Plan, registry: Registry) -> Plan:
    """Returns the plan with each cross-validated stopping rule replaced by its epoch limit."""
    stop = plan.stop
    for leaf, rule in fold_rules(plan, registry):
        stop = _with_epoch_limit(stop, leaf, rule.limit, leaf.text)
    return replace(plan, stop=stop)


def split_rows_for_restarts(dataset: Dataset, plan: Plan, rows: Partition) -> dict[int, Partition]:
    """Returns each restart's split of the rows. The splits differ only if validation rotates."""
    count = plan.train.restarts
    if plan.split.validation is None or not rotates(plan):
        return dict.fromkeys(range(count), rows)
    turns, always, rotating = plan.split.validation.turns(count), rows.train[:0], rows.train
    if share := plan.split.always_train:
        always, rotating = split_off_always_trained(plan, dataset, rows.train, share)
        turns = max(2, min(round(turns * (1 - share)), pieces(plan, dataset, rotating)))
    if plan.split.repeats == "together":  # with too few distinct rows, restarts share their turns
        turns = max(2, min(turns, pieces(plan, dataset, rotating)))
    divisions = rotation(for_validation(plan), dataset, rotating, turns)
    whole = ((np.sort(np.append(always, train), kind="stable"), held) for train, held in divisions)
    turned = [Partition(train, validation, rows.test) for train, validation in whole]
    if count == 1:
        return {0: turned[plan.split.validation.lone_turn]}
    return {restart: turned[restart % turns] for restart in range(count)}


def _cross_validate_epoch_count(
    scheduler: Scheduler, name: str, plan: Plan, rule: FoldRule, rows: Partition
) -> int:
    """Returns the epochs to train for, chosen from a fresh network's best epoch on each fold."""
    split = replace(plan.split, validation=Part(share=1 / rule.folds))
    settings = replace(plan.train, restarts=1, restore="best")
    limited = with_epoch_limits(plan, scheduler.workspace.registry)
    trial = replace(limited, split=split, train=settings)
    dataset, dealing = scheduler.workspace.dataset, for_validation(plan)
    most = pieces(dealing, dataset, rows.train) - (plan.split.by == "sequential")
    divisions = folds(dealing, dataset, rows.train, max(2, min(rule.folds, most)))

    def best_epoch(fold: int) -> int | None:
        if scheduler.halt.is_set():
            return None
        train, validation = divisions[fold]
        setup, parts = scheduler.prepare(trial, train), Partition(train, validation, rows.test)
        [network] = scheduler.train(f"{name}/fold{fold}", setup, {fold: parts})
        return None if network.stopped.diverged else max(1, network.stopped.kept_epoch)

    best = [epoch for epoch in scheduler.cores.map(best_epoch, range(len(divisions))) if epoch]
    if cut_short := best.count(rule.limit):
        which, advice = f"{cut_short} of {len(divisions)} folds", "raise the rule's `limit`"
        message = f"{which} were still improving at epoch {rule.limit}"
        scheduler.note(Diagnostic("limit-too-low", message, help=advice, severity="warning"))
    return rule.epochs(best) if best else rule.limit


def _with_epoch_limit(condition: Condition, leaf: Rule, epochs: int, text: str) -> Condition:
    """Returns the condition with `epoch >= epochs` in the place of one rule."""
    if isinstance(condition, Junction):
        parts = (_with_epoch_limit(part, leaf, epochs, text) for part in condition.conditions)
        return replace(condition, conditions=tuple(parts))
    return Comparison("epoch", ">=", epochs, text) if condition is leaf else condition
