"""Checks that need every size: the layers against the encoded data and the optimiser."""

import math
from dataclasses import dataclass

import numpy as np

from nnspec.arrays import Indexes
from nnspec.compiler.block import Block
from nnspec.compiler.context import Context, blaming, is_stated, need
from nnspec.compiler.functions import Function
from nnspec.compiler.layers import Declared, OutputLine
from nnspec.compiler.optimiser import optimiser_of
from nnspec.compiler.recipe import FEW_ROWS
from nnspec.diagnostics import Span, error
from nnspec.encoding import Encoding, Output
from nnspec.formula import Formula
from nnspec.formula.node import variables
from nnspec.language.advice import listing
from nnspec.network import Layer as SizedLayer
from nnspec.network import Network
from nnspec.plan import Call, Layer, LayerSource, Matrix, Plan, Target
from nnspec.table import Table
from nnspec.table.wording import as_column, counted
from nnspec.tracing import RATE, trace_optimiser

MAX_WEIGHTS = 50_000_000
MAX_WEIGHTS_OF_ALL_RESTARTS = 500_000_000
MAX_MATRIX_BYTES = 2 * 10**9
_SQUARE_MATRICES = 4  # that a least-squares step holds at once


@dataclass(frozen=True)
class Sized:
    """A plan with its encoding fitted, and the parts of the spec that declared its network."""

    context: Context
    plan: Plan
    table: Table
    train_rows: Indexes
    encoding: Encoding
    network: Network
    layers: list[Declared]
    train: Block

    @property
    def pairs(self) -> list[tuple[Declared, SizedLayer]]:
        return list(zip(self.layers, self.network.layers, strict=True))

    def place(self, setting: str) -> Span:
        return self.train[setting].span if setting in self.train else self.layers[-1].line.span


def check_output_size(output: OutputLine, encoding: Encoding) -> None:
    stated, needed = output.size, encoding.output_size
    if stated and stated.value != needed:
        needs = [_needs(target) for target in encoding.targets]
        message = f"the output has {counted(int(stated.value), 'unit')}, but needs {needed}"
        advice = f"{', and '.join(needs[:3])}; leave the size out to take it from the data"
        raise error("wrong-size", message, stated.span, advice)


def check_sizes(sized: Sized) -> None:
    network = sized.network
    largest = max(sized.pairs, key=lambda pair: pair[1].size * network.fan_in(pair[1]))[0]
    if network.weight_count > MAX_WEIGHTS:
        message = (
            f"the network has {network.weight_count:,} weights, and the limit is {MAX_WEIGHTS:,}"
        )
        raise error("too-large", message, largest.line.span, "use smaller layers")
    total = network.weight_count * sized.plan.train.restarts
    if total > MAX_WEIGHTS_OF_ALL_RESTARTS:
        message = (
            f"the restarts have {total:,} weights, and the limit is {MAX_WEIGHTS_OF_ALL_RESTARTS:,}"
        )
        raise error("too-large", message, sized.place("restarts"), "use fewer, or smaller layers")
    for declared, layer in sized.pairs:
        _check_hand_set(sized.context, declared, layer.size, network.fan_in(layer))


def _needs(target: Output) -> str:
    what = f"has {len(target.classes)} classes and " if target.classes else ""
    return f"`{target.name}` {what}takes {counted(len(target.units), 'unit')}"


def _check_hand_set(context: Context, declared: Declared, units: int, fan_in: int) -> None:
    layer, block = declared.layer, declared.block
    matrices = {"weights": layer.weights, "mask": layer.mask}
    wrong = {
        name: rows for name, rows in matrices.items() if rows and _shape(rows) != (units, fan_in)
    }
    for name, rows in wrong.items():
        has = f"{counted(len(rows), 'row')} of {len(rows[0])}"
        needs = f"{counted(units, 'unit')} with {counted(fan_in, 'source')} each"
        advice = "give each unit a row, with a number for each source in the order of `from`"
        message = f"`{name}` has {has}, but `{layer.name}` has {needs}"
        context.error("wrong-size", message, block[name].values[0].span, advice)
    for name, numbers in (("biases", layer.biases), ("pace", layer.pace)):
        if isinstance(numbers, tuple) and len(numbers) != units:
            has, needs = counted(len(numbers), "number"), counted(units, "unit")
            message = f"`{name}` has {has}, but `{layer.name}` has {needs}"
            advice = "give one for each unit"
            context.error("wrong-size", message, block[name].values[0].span, advice)
    if layer.weights and layer.mask and not wrong and np.where(layer.mask, 0, layer.weights).any():
        message = "the mask removes connections whose weights are set, so those stay 0"
        context.warn("masked-weight", message, block["mask"].span)


def _shape(rows: Matrix) -> tuple[int, int]:
    return len(rows), len(rows[0])


def check_outputs(sized: Sized) -> None:
    heads = sized.network.output.heads
    for target, fitted, head in zip(sized.plan.targets, sized.encoding.targets, heads, strict=True):
        sized.context.attempt(_check_output, sized, target, fitted, Function(head.function))


def _check_output(sized: Sized, target: Target, fitted: Output, function: Function) -> None:
    name, span = target.function.name, sized.layers[-1].line.span
    if function.formula is None and len(fitted.units) == 1:
        advice = (
            "use `linear`" if target.kind == "number" else "use `sigmoid`, or a unit for each class"
        )
        raise error("conflict", "`softmax` over one unit always gives 1", span, advice)
    codes = fitted.decoder.encode(_extremes(sized, target))
    least, most = float(codes.min()), float(codes.max())
    low, high = function.bounds
    if least < low - 1e-9 or most > high + 1e-9:
        message = (
            f"`{name}` gives values from {low:g} to {high:g}, "
            f"but `{target.name}` is coded from {least:g} to {most:g}"
        )
        encoder = "minmax" if target.kind == "number" else "onehot"
        advice = f"use `output linear`, or `encode {{ {as_column(target.name)}: {encoder} }}`"
        raise error("out-of-range", message, span, advice)
    is_logarithmic = getattr(sized.context.create("loss", target.loss), "logarithmic", False)
    if is_logarithmic and (low < 0 or high > 1 or function.is_flat):
        message = f"`{target.loss.name}` needs probabilities, which a `{name}` output does not give"
        advice = "use `loss mse`" + ", or `output softmax`" * (target.kind == "category")
        raise error("conflict", message, sized.place("loss"), advice)


def _extremes(sized: Sized, target: Target) -> np.ndarray:
    if target.kind == "category":
        return np.arange(len(target.classes), dtype=float)
    numbers = sized.table[target.name].numbers()[sized.train_rows]
    return np.array([numbers.min(), numbers.max()])


def check_learning(sized: Sized) -> None:
    """Every weight that is free to change must be one that the optimiser can reach."""
    context, optimiser = sized.context, optimiser_of(sized.context, sized.plan.train.optimiser)
    free = {
        d.layer.name: _free_weights(d.layer, x.size, sized.network.fan_in(x))
        for d, x in sized.pairs
    }
    if not any(free.values()):
        advice = "to evaluate the weights as they are, write `stop when epoch >= 0`"
        raise error("conflict", "every weight is frozen", context.place("network"), advice)
    if not optimiser.ignores_slope:
        _check_slopes(sized, free, optimiser.name)
    elif hidden := [each for each in sized.layers[:-1] if free[each.layer.name]]:
        message = (
            f"`{optimiser.name}` trains a single layer, and cannot train `{hidden[0].layer.name}`"
        )
        raise error("conflict", message, hidden[0].line.span, "remove or freeze it, or use `plain`")
    if optimiser.least_squares:
        _check_least_squares(sized, sum(free.values()), optimiser.name)
    if sized.plan.train.schedule and not optimiser.takes_whole_steps:
        with blaming(sized.place("optimiser")):
            _check_schedule(sized, need(sized.plan.train.optimiser))
    _warn_of_shape(sized, sum(free.values()))


def _check_schedule(sized: Sized, optimiser: Call) -> None:
    plugin = sized.context.create("optimiser", optimiser)
    update = trace_optimiser(plugin, True) if hasattr(plugin, "rate") else None
    if isinstance(update, Formula) and RATE not in variables(*update.outputs.values()):
        sized.train.idle("schedule", f"on `{optimiser.name}`, which uses its `rate` only to start")


def _free_weights(layer: Layer, units: int, fan_in: int) -> int:
    weights = int(np.sum(layer.mask)) if layer.mask else units * fan_in
    return weights * (not layer.frozen_weights) + units * (
        layer.has_biases and not layer.frozen_biases
    )


def _check_slopes(sized: Sized, free: dict[str, int], optimiser: str) -> None:
    reached, blocker = {sized.network.output.name}, None
    for declared, layer in reversed(sized.pairs):
        flat = [head.name for head in layer.heads if Function(head.function).is_flat]
        blocker = (flat[0], declared.line.span) if flat else blocker
        if layer.name in reached and not flat:
            reached.update(source for source in layer.sources if isinstance(source, str))
        elif free[layer.name] and blocker:
            message = f"`{blocker[0]}` has no slope, so `{optimiser}` cannot train `{layer.name}`"
            advice = "use `sigmoid` or, for a single layer, `optimiser perceptron`"
            raise error("no-slope", message, blocker[1], advice)


def _check_least_squares(sized: Sized, weights: int, optimiser: str) -> None:
    for target in sized.plan.targets:
        if not getattr(sized.context.create("loss", target.loss), "squared", False):
            message = (
                f"`{optimiser}` minimises only a plain squared error, not this `{target.loss.name}`"
            )
            advice = "write `loss mse`, or use `lbfgs`"
            raise error("conflict", message, sized.place("loss"), advice)
    needed = _SQUARE_MATRICES * 8 * weights**2
    if needed > MAX_MATRIX_BYTES:
        message = (
            f"`{optimiser}` would need {needed / 1e9:,.1f} GB of memory for {weights:,} weights, "
            f"and the limit is {MAX_MATRIX_BYTES / 1e9:g} GB"
        )
        advice = "use `scaled_conjugate_gradient` or `lbfgs`, or a smaller network"
        raise error("too-large", message, sized.place("optimiser"), advice)


def _warn_of_shape(sized: Sized, weights: int) -> None:
    context, hidden = sized.context, sized.network.layers[:-1]
    if hidden and all(Function(layer.heads[0].function).is_linear for layer in hidden):
        message = "every hidden layer is linear, so the network can do no more than a single layer"
        context.warn("linear-layers", message, sized.layers[0].line.span, "use `tanh` or `relu`")
    sources = {source for layer in sized.plan.layers for source in layer.sources}
    unread = [
        name for name in sized.encoding.input_units if LayerSource("column", name) not in sources
    ]
    if unread and LayerSource("input") not in sources:
        message = f"no layer reads {listing(unread, 'or', most=5)}"
        context.warn(
            "unread-input", message, context.place("network"), "leave it out with `ignore`"
        )
    network = context.spec.first("network")
    is_declared = network is not None and is_stated(sized.layers[0].line)
    starts = sized.encoding.starts(sized.table)
    rows = len(sized.train_rows) if starts is None else int(np.diff(starts)[sized.train_rows].sum())
    is_by_hand = all(layer.weights for layer in sized.plan.layers)
    if is_declared and weights > rows and not is_by_hand and not _is_toy(sized):
        message = f"the network has {weights:,} weights and only {counted(rows, 'training row')}"
        advice = "it can learn them by heart, so judge it on held-out rows"
        context.warn("few-rows", message, context.place("network"), advice)


def _is_toy(sized: Sized) -> bool:
    """Whether the rows are there to be learnt by heart: typed, a handful, or a truth table."""
    rows, names = len(sized.table), sized.encoding.input_units
    if sized.plan.data.rows is not None or rows < FEW_ROWS:
        return True
    if not 1 < len(names) <= math.log2(rows):
        return False
    cells = [sized.table[name].texts() for name in names]
    return len(set(zip(*cells, strict=True))) == math.prod(len(set(each)) for each in cells)
