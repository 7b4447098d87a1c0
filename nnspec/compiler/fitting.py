"""Tries a plan on its rows as far as can be done without training: split, encode, wire, lower."""

from dataclasses import dataclass, replace

import numpy as np

from nnspec.compiler import network_checks
from nnspec.compiler.conditions import at_epoch
from nnspec.compiler.context import Context, blaming
from nnspec.compiler.planner import Planner
from nnspec.compiler.stopping import fold_rule
from nnspec.dataset import (
    Dataset,
    Material,
    Partition,
    augmenter,
    fit_encoding,
    folds,
    importance,
    partition,
)
from nnspec.diagnostics import error
from nnspec.encoding import Encoding
from nnspec.lowering import build_network, lower
from nnspec.network import Network
from nnspec.plan import Plan, Train
from nnspec.table.wording import counted


@dataclass(frozen=True)
class Fitted:
    """The sizes of a plan on its own partition. Each fold resolves them afresh."""

    rows: Partition
    encoding: Encoding
    network: Network


def fit(planner: Planner) -> Fitted:
    """The shapes are checked even where `train`, `stop` or `expect` holds an error."""
    context, dataset = planner.context, planner.dataset
    plan = planner.optional(lambda: planner.plan) or _shapes_only(planner)
    key = (
        dataset,
        repr((plan.split, plan.inputs, [replace(t, loss=t.function) for t in plan.targets])),
    )
    planner.values_are_sound  # noqa: B018 (skips if a cell is wrong)
    rows, encoding = context.memo.recall("fit", key, lambda: _encode(context, plan, dataset))
    network = build_network(plan, encoding, context.registry)
    declared = planner.layers, planner.output, planner.block
    sized = network_checks.Sized(
        context, plan, dataset.table, rows.train, encoding, network, *declared
    )
    network_checks.check_sizes(sized)
    network_checks.check_outputs(sized)
    if plan.train.optimiser and not context.errors:
        network_checks.check_learning(sized)
    _check_divisions(planner, plan, rows)
    fitted = Fitted(rows, encoding, network)
    if not context.errors and not context.has_idle_settings:
        with blaming(context.place("train", "stop", "network")):
            _try_plugins(context, planner.plan, dataset, fitted)
    return fitted


def _shapes_only(planner: Planner) -> Plan:
    layers, targets = tuple(each.layer for each in planner.layers), tuple(planner.targets)
    return Plan(
        planner.data, planner.inputs, targets, planner.split, layers, Train(None), at_epoch(0)
    )


def _encode(context: Context, plan: Plan, dataset: Dataset) -> tuple[Partition, Encoding]:
    with blaming(context.place("split", "data")):
        rows = partition(plan, dataset)
    with blaming(context.place("encode", "data")):
        return rows, fit_encoding(plan, dataset.table, rows.train, context.registry, context.folder)


def _check_divisions(planner: Planner, plan: Plan, rows: Partition) -> None:
    context, split, training = planner.context, plan.split, len(rows.train)
    if split.folds:
        drawn = split.validation and not (split.validation.reader or split.validation.declared)
        with blaming(context.place("split")):
            folds(
                plan,
                planner.dataset,
                np.union1d(rows.train, rows.validation) if drawn else rows.train,
                split.folds,
            )
    if (rule := fold_rule(context, plan.stop)) and rule.folds > training:
        message = f"{rule.folds:,} folds are more than the {counted(training, 'training row')}"
        raise error("bad-split", message, context.place("stop"), "use fewer folds")
    if split.validation and split.validation.rotating and max(plan.train.restarts, 5) > training:
        message = (
            f"{counted(training, 'training row')} are too few for each restart to have its own"
        )
        raise error("bad-split", message, context.place("split"), "write `validation 20%`")


def _try_plugins(context: Context, plan: Plan, dataset: Dataset, fitted: Fitted) -> None:
    if rule := fold_rule(context, plan.stop):
        plan = replace(plan, stop=at_epoch(rule.limit))
    context.report(*lower(plan, fitted.encoding, context.registry).notes)
    if plan.train.balance or plan.train.augment:
        key = fitted.rows, repr((plan.train.balance, plan.train.augment))
        context.memo.recall("synthetic", key, lambda: _try_rows(context, plan, dataset, fitted))


def _try_rows(context: Context, plan: Plan, dataset: Dataset, fitted: Fitted) -> None:
    examples = fitted.encoding.examples(dataset.table, np.float32)
    material = Material(dataset.table, fitted.encoding, examples, fitted.rows.train)
    importance(plan, material, context.registry)
    augmenter(plan, material, context.registry)
