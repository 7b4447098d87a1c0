"""Tries a plan on its rows as far as can be done without training: split, encode, wire, lower.

The checks that need every size are made on the way.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nnspec.compiler.context import BlockValues, Context, SkipCheck, locate_errors_at, need
from nnspec.compiler.planning import continuing
from nnspec.compiler.planning.layers import ProbedActivation, StatedLayer, states_network
from nnspec.compiler.planning.moments import check_batch_moments
from nnspec.compiler.planning.monotone import check_monotone
from nnspec.compiler.planning.planner import Draft
from nnspec.compiler.planning.shapes import fit_input_shape
from nnspec.compiler.planning.train import ChosenOptimiser
from nnspec.compiler.planning.transfer import inherit_network
from nnspec.compiler.planning.weight_limit import check_weight_limit
from nnspec.compiler.planning.wiring import (
    check_first_layer,
    check_hand_set,
    count_free_weights,
    find_linearity,
    wire,
)
from nnspec.compiler.problem.split import FEW_ROWS
from nnspec.compiler.settings.conditions import at_epoch, find_fold_rule
from nnspec.compiler.settings.layers import LayerLine
from nnspec.dataset import (
    Dataset,
    Fitter,
    Material,
    Partition,
    Samples,
    check_held_out_repeats,
    folds,
    for_validation,
    partition,
    pieces,
    weigh_examples,
)
from nnspec.dataset.last_periods import note_short_series
from nnspec.diagnostics import Diagnostic, Span, error
from nnspec.encoding import Encoding, Output, Winner
from nnspec.encoding.targets import actual_values
from nnspec.engines import Task
from nnspec.engines.curvature import has_curvature
from nnspec.engines.update_rule import Update
from nnspec.formula import Formula
from nnspec.formula.node import variables
from nnspec.graph import computed
from nnspec.lowering import InheritedNetwork, epoch_bound, lower
from nnspec.lowering.augmentation import only_moves_pictures, prepare_augmentations
from nnspec.network.layers import Head, Layer, Network
from nnspec.plan import LayerSource, Plan, Target
from nnspec.protocols import EncoderTraits, LossTraits
from nnspec.tracing.formulas import RATE, takes_arrays, trace_optimiser
from nnspec.wording import as_column, counted, listing

MAX_TOTAL_WEIGHTS = 500_000_000  # of all the restarts
MAX_MATRIX_BYTES = 2 * 10**9
_MOST_LEFT_OF_START = 0.1  # in the running mean of the weights, when training ends
_SQUARE_MATRICES = 4  # that a least-squares step holds at once


@dataclass(frozen=True)
class Fitted:
    """A plan's partition, the encoding fitted to its training rows, and the network that suits it.

    Training starts from these. A search's candidates share the rows and their `fitter`, but each
    fold fits encoders of its own.
    """

    rows: Partition
    encoding: Encoding
    network: Network
    fitter: Fitter
    inherited: InheritedNetwork | None = None  # with it, every fold has this encoding too


@dataclass(frozen=True)
class DryRun:
    """A plan with every size known, and the parts of the spec that its messages point at."""

    context: Context
    plan: Plan
    dataset: Dataset
    fitted: Fitted
    layers: list[StatedLayer]
    train: BlockValues

    @property
    def pairs(self) -> list[tuple[StatedLayer, Layer]]:
        return list(zip(self.layers, self.fitted.network.layers, strict=True))

    @property
    def examples(self) -> int:
        """The number of examples that the training rows make."""
        train, starts = self.fitted.rows.train, self.fitted.encoding.starts(self.dataset.table)
        return len(train) if starts is None else int(np.diff(starts)[train].sum())

    def place(self, setting: str) -> Span:
        """Returns the span of a `train` setting's line, or else of the output layer's line."""
        return self.train.line(setting).span if setting in self.train else self.layers[-1].line.span


def dry_run(draft: Draft, samples: Samples | None) -> tuple[Plan, Fitted]:
    """Checks a draft by doing all that precedes training. Returns its plan and what was fitted.

    `samples` holds the columns' training rows, while several candidates are being tried.
    """
    context, dataset = draft.context, need(draft.problem.dataset)
    whole, inputs = context.attempt(draft.assemble), draft.inputs or ()
    plan = whole or replace(draft.problem.outline(need(draft.targets)), inputs=inputs)
    strata = tuple((target.columns, target.kind, target.classes) for target in plan.targets)
    divide = partial(_partition_rows, context, plan, dataset)
    rows, fitter = context.memo.cached("split", (dataset, plan.split, strata), divide)
    context.report(*_note_short_series(plan, dataset, rows))
    if draft.layers and draft.input_shape and not context.earlier:
        check_first_layer(context, inputs, draft.input_shape, draft.layers)
    if any(EncoderTraits.of(context.create("encoder", x.encoder)).reads_past for x in plan.targets):
        need(draft.inputs)  # such a target cannot be fitted without its lags
    with locate_errors_at(context.place("encode", "data")):
        encoding = fitter.encoding(plan, samples)
        if context.earlier:
            encoding = continuing.reuse_model_encoding(context, encoding, context.earlier)
            encoding = continuing.fit_new_range(plan, dataset, rows, encoding, context.earlier)
        if plan.inputs:
            strings = [field.name for field in encoding.fields if field.kind == "string"]
            key = fitter, *(target.encoder for target in plan.targets), *strings
            context.memo.cached("targets", key, lambda: _check_target_values(dataset, encoding))
    _check_output_size(need(draft.lines)[-1].value, encoding)
    layers = need(draft.layers)
    plan = replace(plan, inputs=need(draft.inputs), layers=tuple(x.layer for x in layers))
    draft.input_shape = fit_input_shape(context, need(draft.input_shape), dataset, encoding)
    plan = replace(plan, input_shape=draft.input_shape)
    network, inherited = _build_or_inherit_network(context, plan, dataset, encoding, layers)
    fitted = Fitted(rows, encoding, network, fitter, inherited)
    run = DryRun(context, plan, dataset, fitted, layers, draft.train)
    _check_parameter_sizes(run)
    check_weight_limit(draft.train, plan, encoding, network, fitter, dataset.table)
    heads = fitted.network.output.heads
    for target, coded, head in zip(plan.targets, encoding.targets, heads, strict=True):
        context.attempt(_check_output_function, run, target, coded, head)
    _check_rows_suffice_for_folds_and_rotation(run)
    if plan.data.rows is None:
        read = rows, *(name for source in plan.inputs for name in source.columns)
        repeats = check_held_out_repeats(plan, dataset, rows)
        notes = context.memo.cached("held", read, lambda: list(repeats))
        context.report(*notes)
    if plan.monotone and not context.errors:
        check_monotone(context, plan, encoding, network, inherited, layers)
    if plan.train.optimiser and not context.errors:
        _check_optimiser_can_train(run)
    if context.errors:
        raise SkipCheck
    plan = draft.assemble()  # without the settings that the sizes have shown to be idle
    with locate_errors_at(context.place("train", "stop", "network")):
        _try_plugins(replace(run, plan=plan))
    return plan, fitted


def _build_or_inherit_network(
    context: Context, plan: Plan, dataset: Dataset, encoding: Encoding, layers: list[StatedLayer]
) -> tuple[Network, InheritedNetwork | None]:
    if context.earlier is None:
        return wire(context, plan, dataset, encoding, layers), None
    return inherit_network(context, plan, dataset, encoding, layers)


def _partition_rows(context: Context, plan: Plan, dataset: Dataset) -> tuple[Partition, Fitter]:
    with locate_errors_at(context.place("split", "data")):
        rows = partition(plan, dataset)
    return rows, Fitter(dataset.table, rows.train, context.registry, context.folder)


def _note_short_series(plan: Plan, dataset: Dataset, rows: Partition) -> Iterator[Diagnostic]:
    parts = (
        ("test", plan.split.test, rows.test),
        ("validation", plan.split.validation, rows.validation),
    )
    for name, part, held in parts:
        if part and part.last:
            yield from note_short_series(
                dataset, held, part.last, f"such a series has no {name} rows"
            )


def _check_target_values(dataset: Dataset, encoding: Encoding) -> None:
    for target in encoding.targets:
        actual_values(dataset.table, target, encoding.starts(dataset.table))


def _check_rows_suffice_for_folds_and_rotation(run: DryRun) -> None:
    context, plan, rows = run.context, run.plan, run.fitted.rows
    split, smallest = plan.split, rows.train
    drawn = split.validation and not (split.validation.reader or split.validation.declared)
    rest = np.union1d(rows.train, rows.validation) if drawn and split.folds else rows.train
    if split.folds and (split.group or split.folds >= pieces(plan, run.dataset, rest)):
        with locate_errors_at(context.place("split")):
            divisions = folds(plan, run.dataset, rest, split.folds)
        smallest = min((train for train, _ in divisions), key=len)
    dealing = for_validation(plan)
    count = context.memo.cached("pieces", rows, lambda: pieces(dealing, run.dataset, smallest))
    has_repeats = count < len(smallest) and not split.group
    noun = "group" if split.group else "row"
    available = counted(count, f"distinct training {noun}" if has_repeats else f"training {noun}")
    if (rule := find_fold_rule(context, plan.stop)) and rule.folds > count:
        message = f"{rule.folds:,} folds are more than the {available}"
        raise error("bad-split", message, context.place("stop"), "use fewer folds")
    turns = split.validation.turns(plan.train.restarts) if split.validation else 0
    if split.validation and split.validation.rotating and (2 if has_repeats else turns) > count:
        message = f"validation cannot rotate in {turns:,} turns over {available}"
        advice = "write `split { validation 20% }`"
        raise error("bad-split", message, context.place("split"), advice)


def _try_plugins(run: DryRun) -> None:
    """Lowers the plan, so that a plugin that cannot be traced or run fails before training."""
    context, plan, fitted = run.context, run.plan, run.fitted
    if rule := find_fold_rule(context, plan.stop):
        plan = replace(plan, stop=at_epoch(rule.limit))
    task = lower(plan, fitted.encoding, context.registry, fitted.inherited)
    context.report(*task.notes)
    if isinstance(task.optimiser, Update) and task.optimiser.sampling:
        _check_losses_bend(run, task)
    if task.by_batch:
        check_batch_moments(task, run.layers, run.train, run.examples)
    if plan.train.balance or plan.train.augment:
        encoded = (plan.inputs, plan.input_shape) if plan.train.augment else None
        key = fitted.rows, plan.train.balance, plan.train.augment, encoded
        context.memo.cached("synthetic", key, lambda: _try_balance_and_augment(run))


def _check_losses_bend(run: DryRun, task: Task) -> None:
    """Refuses a loss from which an optimiser that takes the curvature would get none."""
    assert run.plan.train.optimiser
    for target, criterion in zip(run.plan.targets, task.criteria, strict=True):
        if not has_curvature(criterion):
            optimiser, loss = run.plan.train.optimiser.name, target.loss.name
            message = f"`{optimiser}` steps by the loss's curvature, and `{loss}` has none"
            raise error("conflict", message, run.place("loss"), "write `loss huber`, or use `adam`")


def _try_balance_and_augment(run: DryRun) -> None:
    plan, registry, encoding = run.plan, run.context.registry, run.fitted.encoding
    table, rows = run.dataset.table, run.fitted.rows.train
    if not plan.train.balance and only_moves_pictures(plan, registry):
        table, rows = table.take(rows[:1]), np.arange(1)
    material = Material(table, encoding, encoding.examples(table, np.float32), rows)
    weigh_examples(plan, material, registry)
    with locate_errors_at(run.context.place("train.augment", "train")):
        prepare_augmentations(plan, material, registry)


def _check_output_size(output: LayerLine, encoding: Encoding) -> None:
    stated, needed = output.size, encoding.output_size
    if stated and stated.value != needed:
        needs = []
        for target in encoding.targets:
            classes = f"has {len(target.classes)} classes and " if target.classes else ""
            needs.append(f"`{target.name}` {classes}takes {counted(len(target.units), 'unit')}")
        message = f"the output has {counted(int(stated.value), 'unit')}, but needs {needed}"
        advice = f"{', and '.join(needs[:3])}; leave the size out to take it from the data"
        raise error("wrong-size", message, stated.span, advice)


def _check_parameter_sizes(run: DryRun) -> None:
    network = run.fitted.network
    total = network.weight_count * run.plan.train.restarts
    if total > MAX_TOTAL_WEIGHTS:
        message = f"the restarts have {total:,} weights, and the limit is {MAX_TOTAL_WEIGHTS:,}"
        raise error("too-large", message, run.place("restarts"), "use fewer, or smaller layers")
    for declared, layer in run.pairs:
        if declared.layer.has_matrix:
            check_hand_set(run.context, declared, *network.parameters[layer.name]["weights"].shape)
        for name in () if network.count(layer) else ("freeze weights", "pace", "l1"):
            declared.block.idle(name, "on a layer with no parameters")


def _check_output_function(run: DryRun, target: Target, fitted: Output, head: Head) -> None:
    name, span, function = head.name, run.layers[-1].line.span, ProbedActivation(head.function)
    if function.normalises and len(fitted.units) == 1:
        remedy = "`linear`" if target.kind == "number" else "`sigmoid`, or a unit for each class"
        raise error("conflict", f"`{name}` over one unit always gives 1", span, f"use {remedy}")
    if function.normalises and run.plan.train.calibrate and not isinstance(fitted.decoder, Winner):
        message = f"`calibrate` needs a unit for each class, and `{target.name}` has another code"
        raise error("conflict", message, run.place("calibrate"), "remove it")
    codes = computed(fitted.decoder.encode, _find_target_extremes(run, target)[:, None])
    least, most = float(codes.min()), float(codes.max())
    low, high = function.bounds
    may_stretch = head.learned and not run.plan.layers[-1].frozen_weights
    if (least < low - 1e-9 or most > high + 1e-9) and not may_stretch:
        coded = f"`{target.name}` is coded from {least:g} to {most:g}"
        message = f"`{name}` gives values from {low:g} to {high:g}, but {coded}"
        encoder = "minmax" if target.kind == "number" else "onehot"
        advice = f"use `output linear`, or `encode {{ {as_column(target.name)}: {encoder} }}`"
        raise error("out-of-range", message, span, advice)
    is_logarithmic = LossTraits.of(run.context.create("loss", target.loss)).logarithmic
    if is_logarithmic and (low < 0 or high > 1 or function.has_zero_slope):
        message = f"`{target.loss.name}` needs probabilities, which a `{name}` output does not give"
        advice = "use `loss mse`" + (", or `output softmax`" if target.kind == "category" else "")
        raise error("conflict", message, run.place("loss"), advice)


def _find_target_extremes(run: DryRun, target: Target) -> np.ndarray:
    if target.kind == "category":
        return np.arange(len(target.classes), dtype=float)
    numbers = run.dataset.table[target.name].numbers()[run.fitted.rows.train]
    return np.array([numbers.min(), numbers.max()])


def _check_optimiser_can_train(run: DryRun) -> None:
    """Checks that the optimiser can train every unfrozen weight, and warns of idle settings."""
    context, optimiser = run.context, ChosenOptimiser(run.context, run.plan.train.optimiser)
    network = run.fitted.network
    free = {layer.name: count_free_weights(x.layer, layer, network) for x, layer in run.pairs}
    if not any(free.values()):
        advice = "to evaluate the weights as they are, write `stop when epoch >= 0`"
        raise error("conflict", "every weight is frozen", context.place("network"), advice)
    if not optimiser.traits.ignores_slope:
        _check_gradient_flow(run, free, optimiser.name)
    elif hidden := [stated for stated in run.layers[:-1] if free[stated.layer.name]]:
        name = hidden[0].layer.name
        message = f"`{optimiser.name}` trains a single layer, and cannot train `{name}`"
        raise error("conflict", message, hidden[0].line.span, "remove or freeze it, or use `plain`")
    if optimiser.traits.least_squares:
        _check_least_squares(run, sum(free.values()), optimiser.name)
    heirs = (layer for layer in run.plan.layers if layer.l1 is None and not layer.frozen_weights)
    if not any(len(x.shape) > 1 for heir in heirs for x in network.parameters[heir.name].values()):
        run.train.idle("l1", "where every matrix is frozen, or has an `l1` of its own")
    _warn_of_slow_weight_average(run)
    is_pulled = run.train["l1"] or any(stated.layer.l1 for stated in run.layers)  # at each rate
    if (
        run.plan.train.schedule
        and optimiser.is_formula
        and not (optimiser.no_rate_reason or is_pulled)
    ):
        with locate_errors_at(run.place("optimiser")):
            plugin = context.create("optimiser", run.plan.train.optimiser)
            update = None if takes_arrays(plugin) else trace_optimiser(plugin, paced=True)
        if isinstance(update, Formula) and RATE not in variables(*update.outputs.values()):
            reason = f"on `{optimiser.name}`, which uses its `rate` only to start"
            run.train.idle("schedule", reason)
    _warn_of_architecture(run, sum(free.values()))


def _warn_of_slow_weight_average(run: DryRun) -> None:
    train, epochs = run.plan.train, epoch_bound(run.plan.stop) or run.plan.epoch_limit
    if train.average and epochs:
        updates = epochs * math.ceil(run.examples / (train.batch or run.examples))
        if (left := train.average**updates) > _MOST_LEFT_OF_START:
            count = counted(updates, "update")
            message = f"after {count}, the mean will still be {left:.0%} the starting weights"
            advice = "use a smaller `average`, or train for longer"
            run.context.warn("slow-average", message, run.place("average"), advice)


def _check_gradient_flow(run: DryRun, free: dict[str, int], optimiser: str) -> None:
    reached, blocker = {run.fitted.network.output.name}, None
    for declared, layer in reversed(run.pairs):
        flat = [name for name, x in find_linearity(declared.layer, layer).items() if x == "flat"]
        blocker = (flat[0], declared) if flat else blocker
        # A plugin's parameters may come after its flat part, but weights come before a function.
        is_cut_off = layer.name not in reached or set(flat) - {layer.plugin}
        if layer.name in reached and not flat:
            reached.update(source for source in layer.sources if isinstance(source, str))
        elif is_cut_off and free[layer.name] and blocker:
            message = f"`{blocker[0]}` has no slope, so `{optimiser}` cannot train `{layer.name}`"
            advice = "use `sigmoid` or, for a single layer, `optimiser perceptron`"
            if (plugin := blocker[1].layer.plugin) and plugin.name == blocker[0]:
                advice = f"give its `forward` a slope, or freeze `{layer.name}`"
            raise error("no-slope", message, blocker[1].line.span, advice)


def _check_least_squares(run: DryRun, weights: int, optimiser: str) -> None:
    for target in run.plan.targets:
        if not LossTraits.of(run.context.create("loss", target.loss)).squared:
            loss = target.loss.name
            message = f"`{optimiser}` minimises only a plain squared error, not this `{loss}`"
            raise error("conflict", message, run.place("loss"), "write `loss mse`, or use `lbfgs`")
    needed = _SQUARE_MATRICES * 8 * weights**2
    if needed > MAX_MATRIX_BYTES:
        memory = f"{needed / 1e9:,.1f} GB of memory for {weights:,} weights"
        limit = f"{MAX_MATRIX_BYTES / 1e9:g} GB"
        message = f"`{optimiser}` would need {memory}, and the limit is {limit}"
        advice = "use `scaled_conjugate_gradient` or `lbfgs`, or a smaller network"
        raise error("too-large", message, run.place("optimiser"), advice)


def _warn_of_architecture(run: DryRun, weights: int) -> None:
    context, encoding = run.context, run.fitted.encoding
    # A linear plugin, such as one that scales or embeds, has its uses with no hidden layer.
    hidden = [stated for stated in run.layers[:-1] if stated.layer.has_matrix]
    responses = (find_linearity(stated.layer, layer) for stated, layer in run.pairs[:-1])
    if hidden and all({*response.values()} <= {"linear"} for response in responses):
        message = "every hidden layer is linear, so the network can do no more than a single layer"
        advice = "end its line with `relu`" if hidden[0].layer.plugin else "use `tanh` or `relu`"
        context.warn("linear-layers", message, hidden[0].line.span, advice)
    sources = {source for layer in run.plan.layers for source in layer.sources}
    unread = [name for name in encoding.input_units if LayerSource("column", name) not in sources]
    if unread and LayerSource("input") not in sources:
        message = f"no layer reads {listing(unread, 'or', most=5)}"
        advice = "leave it out with `ignore`"
        context.warn("unread-input", message, context.place("network"), advice)
    split, rows = run.plan.split, run.examples
    is_declared = states_network(context.settings) and run.layers[0].setting.origin != "recipe"
    is_judged = split.validation or split.test or split.folds
    is_by_hand = all(layer.weights for layer in run.plan.layers)
    if is_declared and weights > rows and not (is_judged or is_by_hand or _is_toy_table(run)):
        message = f"the network has {weights:,} weights and only {counted(rows, 'training row')}"
        advice = "it can learn them by heart, so hold some out with `split { test 20% }`"
        context.warn("few-rows", message, context.place("network"), advice)


def _is_toy_table(run: DryRun) -> bool:
    """Tells whether the rows are there to be learnt by heart: typed, few, or a truth table."""
    rows, names = len(run.dataset.table), run.fitted.encoding.input_units
    if run.plan.data.rows is not None or rows < FEW_ROWS:
        return True
    if not 1 < len(names) <= math.log2(rows):
        return False
    cells = [run.dataset.table[name].texts() for name in names]
    return len(set(zip(*cells, strict=True))) == math.prod(len(set(texts)) for texts in cells)
