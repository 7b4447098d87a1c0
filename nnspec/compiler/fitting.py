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
    check_held_out,
    fit_encoding,
    folds,
    importance,
    partition,
    pieces,
)
from nnspec.diagnostics import error
from nnspec.encoding import Encoding
from nnspec.encoding.actual import actual_values
from nnspec.lowering import build_network, lower
from nnspec.network import Network
from nnspec.plan import LONE_TURNS, Plan, Split, Train
from nnspec.table.wording import counted


@dataclass(frozen=True)
class Fitted:
    """A plan's partition, the encoding fitted to its training rows, and the network that suits it.

    Training starts from these. A search's candidates share the rows, but each candidate and each
    fold fits an encoding of its own.
    """

    rows: Partition
    encoding: Encoding
    network: Network


def fit(planner: Planner) -> Fitted:
    """Sizes are checked as far as they are known, whatever else holds an error."""
    context, dataset = planner.context, planner.dataset
    plan = planner.optional(lambda: planner.plan) or _outline(planner)
    codes = [(target.columns, target.kind, target.encoder) for target in plan.targets]
    key = dataset, repr((plan.split, plan.inputs, codes))
    rows, encoding = context.memo.recall("fit", key, lambda: _encode(context, plan, dataset))
    network_checks.check_output_size(planner.output, encoding)
    plan = replace(plan, inputs=planner.inputs, layers=tuple(x.layer for x in planner.layers))
    fitted = Fitted(rows, encoding, build_network(plan, encoding, context.registry))
    sized = network_checks.Sized(
        context,
        plan,
        dataset.table,
        rows.train,
        encoding,
        fitted.network,
        planner.layers,
        planner.block,
    )
    network_checks.check_sizes(sized)
    network_checks.check_outputs(sized)
    _check_divisions(planner, plan, rows)
    if plan.inputs and plan.data.rows is None:
        context.report(
            *context.memo.recall("held", key, lambda: [*check_held_out(plan, dataset, rows)])
        )
    if plan.train.optimiser and not context.errors:
        network_checks.check_learning(sized)
    if not context.errors and not context.idle_places:
        with blaming(context.place("train", "stop", "network")):
            _try_plugins(context, planner.plan, dataset, fitted)
    return fitted


def _outline(planner: Planner) -> Plan:
    inputs = planner.optional(lambda: planner.inputs) or ()
    split = planner.optional(lambda: planner.dealing) or Split()
    return Plan(planner.data, inputs, tuple(planner.targets), split, (), Train(None), at_epoch(0))


def _encode(context: Context, plan: Plan, dataset: Dataset) -> tuple[Partition, Encoding]:
    table = dataset.table
    with blaming(context.place("split", "data")):
        rows = partition(plan, dataset)
    with blaming(context.place("encode", "data")):
        encoding = fit_encoding(plan, table, rows.train, context.registry, context.folder)
        for target in encoding.targets if plan.inputs else ():
            actual_values(table, target, encoding.starts(table))
    return rows, encoding


def _check_divisions(planner: Planner, plan: Plan, rows: Partition) -> None:
    """Folds and rotations need enough rows, or groups, in the smallest set that they divide."""
    context, split, smallest = planner.context, plan.split, rows.train
    drawn = split.validation and not (split.validation.reader or split.validation.declared)
    rest = np.union1d(rows.train, rows.validation) if drawn and split.folds else rows.train
    if split.folds and (split.group or split.folds >= pieces(plan, planner.dataset, rest)):
        with blaming(context.place("split")):
            divisions = folds(plan, planner.dataset, rest, split.folds)
        smallest = min((train for train, _ in divisions), key=len)
    count = pieces(plan, planner.dataset, smallest)
    has_repeats = count < len(smallest) and not split.group
    noun = "group" if split.group else "row"
    found = counted(count, f"distinct training {noun}" if has_repeats else f"training {noun}")
    if (rule := fold_rule(context, plan.stop)) and rule.folds > count:
        message = f"{rule.folds:,} folds are more than the {found}"
        raise error("bad-split", message, context.place("stop"), "use fewer folds")
    turns = plan.train.restarts if plan.train.restarts > 1 else LONE_TURNS
    if split.validation and split.validation.rotating and (2 if has_repeats else turns) > count:
        message = f"validation cannot rotate in {turns:,} turns over {found}"
        advice = "write `split { validation 20% }`"
        raise error("bad-split", message, context.place("split"), advice)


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
