"""Wires the stated layers within the limits, and finds what training can do with each."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from nnspec.compiler.context import Context, cite_caller_in_errors
from nnspec.compiler.planning.encode import PIXELS
from nnspec.compiler.planning.layers import ProbedActivation, StatedLayer
from nnspec.compiler.planning.shapes import advise_on_sources
from nnspec.compiler.settings.layers import MAX_UNITS
from nnspec.dataset import Dataset
from nnspec.diagnostics import Diagnostic, SpecError, error
from nnspec.encoding import Encoding
from nnspec.formula import Formula
from nnspec.formula.derivative import derivative
from nnspec.formula.node import Node, variables
from nnspec.formula.tracer import Tracer, symbol
from nnspec.graph import Operation
from nnspec.graph.operations import Input, Map, MatMul, Pooling, Reduce
from nnspec.graph.windows import Shape
from nnspec.lowering import wire_layers
from nnspec.lowering.wiring import locate_sources
from nnspec.network.layers import Head, Layer, LayerSource, Network
from nnspec.plan import Plan, PlannedInput, PlannedLayer
from nnspec.protocols import LayerTraits
from nnspec.tracing.layers import SMALLER_PICTURES, measure_layer
from nnspec.wording import counted, describe_shape, joined

MAX_WEIGHTS = 50_000_000
MAX_TOTAL_UNITS = 10_000_000

Response = Literal["flat", "linear", "curved"]  # of a function to its inputs


def check_first_layer(
    context: Context, inputs: Sequence[PlannedInput], shape: Shape, stated: list[StatedLayer]
) -> None:
    """Refuses a first layer that is too large for the picture, before any pixel is encoded."""
    first, size = stated[0], math.prod(shape)
    layer, columns = first.layer, sum(len(source.columns) for source in inputs)
    if not shape or columns != size or [source.kind for source in layer.sources] != ["input"]:
        return
    plugin = context.create("layer", layer.plugin)
    if plugin and LayerTraits.of(plugin).shaped:
        with cite_caller_in_errors(first.line.span):
            try:
                axes = measure_layer(plugin, [shape])
            except SpecError as fault:
                if any(x.code == "too-large" for x in fault.diagnostics):
                    raise
                return  # `wire` reports it, with advice that needs the encoding
        _check_unit_limit(first, math.prod(axes), axes if axes[1:] else ())
    elif layer.size and [call.name for x in inputs for call in x.encoders] == [PIXELS]:
        dense = Layer(layer.name, (range(size),), (Head(layer.size, "", None),))
        _check_weight_count(Network(size, (dense,), shape), stated)


def wire(
    context: Context, plan: Plan, dataset: Dataset, encoding: Encoding, stated: list[StatedLayer]
) -> Network:
    """Builds the network, checking the size limits before each plugin makes its parameters."""
    network = Network(encoding.input_size, (), plan.input_shape)
    layers = wire_layers(plan, encoding, context.registry)
    for declared in stated:
        if declared.layer.plugin:
            _check_weight_count(network, stated)
            _check_unit_limit(declared, declared.layer.plugin.arguments.get("units"))
        with cite_caller_in_errors(declared.line.span):
            try:
                layer = next(layers)
            except SpecError as fault:
                traits = LayerTraits.of(context.create("layer", declared.layer.plugin))
                if not (traits.shaped or traits.stacked):
                    raise
                sources = locate_sources(declared.layer.sources, encoding)
                advise = partial(_add_shape_advice, traits, network, sources, dataset, encoding)
                raise SpecError(*map(advise, fault.diagnostics)) from fault
        if declared.layer.plugin:
            _check_unit_limit(declared, layer.size, layer.axes)
        network = replace(network, layers=(*network.layers, layer))
        if (units := sum(network.sizes.values())) > MAX_TOTAL_UNITS:
            message = (
                f"the layers so far have {units:,} units, and the limit is {MAX_TOTAL_UNITS:,}"
            )
            raise error("too-large", message, declared.line.span, "use fewer or smaller layers")
    _check_weight_count(network, stated)
    return network


def _add_shape_advice(
    traits: LayerTraits,
    network: Network,
    sources: Sequence[LayerSource],
    dataset: Dataset,
    encoding: Encoding,
    fault: Diagnostic,
) -> Diagnostic:
    """Returns the error of a layer that works with shapes, with advice on those of its sources."""
    if fault.code not in ("wrong-shape", "plugin-failed"):
        return fault
    names = (f"`{source}`" if isinstance(source, str) else "the input" for source in sources)
    shapes = map(describe_shape, network.source_shapes(sources))
    given = joined([f"{name} is {shape}" for name, shape in zip(names, shapes, strict=True)], "and")
    advice = fault.help
    is_one = len(sources) == 1 or not any(isinstance(source, str) for source in sources)
    if is_one and not traits.stacked:
        advice = advise_on_sources(network, sources, dataset, encoding) or advice
    is_told = fault.code == "wrong-shape" and is_one
    return replace(fault, help=advice if is_told else "; ".join(filter(None, [given, advice])))


def _check_unit_limit(declared: StatedLayer, units: object, shape: Shape = ()) -> None:
    if isinstance(units, int) and units > MAX_UNITS:
        size = f"{describe_shape(shape)} = {units:,}" if shape else f"{units:,}"
        message = f"`{declared.layer.name}` has {size} units, and the limit is {MAX_UNITS:,}"
        advice = SMALLER_PICTURES if shape else "use a smaller layer"
        raise error("too-large", message, declared.line.span, advice)


def _check_weight_count(network: Network, stated: list[StatedLayer]) -> None:
    counts = [network.count(layer) for layer in network.layers]
    if sum(counts) > MAX_WEIGHTS:
        total = f"{'over ' if len(counts) < len(stated) else ''}{sum(counts):,}"
        message = f"the network has {total} weights, and the limit is {MAX_WEIGHTS:,}"
        largest = stated[counts.index(max(counts))]
        raise error("too-large", message, largest.line.span, "use smaller layers")


def check_hand_set(context: Context, declared: StatedLayer, units: int, fan_in: int) -> None:
    """Checks that the weights, biases, mask and paces that the spec sets fit the layer's size."""
    layer, block = declared.layer, declared.block
    unit, source = ("filter", "weight") if layer.plugin else ("unit", "source")
    order = "by row, column and channel" if layer.plugin else "in the order of `from`"
    matrices = {"weights": layer.weights, "mask": layer.mask}
    wrong = {name: x for name, x in matrices.items() if x and np.shape(x) != (units, fan_in)}
    for name, rows in wrong.items():
        has = f"{counted(len(rows), 'row')} of {len(rows[0])}"
        needs = f"{counted(units, unit)} with {counted(fan_in, source)} each"
        advice = f"give each {unit} a row, with a number for each {source} {order}"
        message = f"`{name}` has {has}, but `{layer.name}` has {needs}"
        context.error("wrong-size", message, block.line(name).values[0].span, advice)
    for name, numbers in (("biases", layer.biases), ("pace", layer.pace)):
        if isinstance(numbers, tuple) and len(numbers) != units:
            has, needs = counted(len(numbers), "number"), counted(units, unit)
            message = f"`{name}` has {has}, but `{layer.name}` has {needs}"
            advice = f"give one for each {unit}"
            context.error("wrong-size", message, block.line(name).values[0].span, advice)
    if layer.weights and layer.mask and not wrong and np.where(layer.mask, 0, layer.weights).any():
        message = "the mask removes connections whose weights are set, so those stay 0"
        context.warn("masked-weight", message, block.line("mask").span)


def count_free_weights(planned: PlannedLayer, layer: Layer, network: Network) -> int:
    """Counts the layer's parameters that training may change."""
    parameters = network.parameters[layer.name]
    biases = parameters["biases"].shape[0] if planned.has_matrix else 0
    moments = 2 * parameters[layer.moments.means].shape[0] if layer.moments else 0
    masked = np.size(planned.mask) - int(np.sum(planned.mask)) if planned.mask else 0
    others = 0 if planned.frozen_weights else network.count(layer) - biases - masked - moments
    return others + (biases if planned.has_biases and not planned.frozen_biases else 0)


def find_linearity(planned: PlannedLayer, layer: Layer) -> dict[str, Response]:
    """Finds whether the layer's plugin, or each of its activations, is flat, linear or curved."""
    heads = {head.name: _head_linearity(head, planned.frozen_weights) for head in layer.heads}
    return ({layer.plugin: _operations_linearity(layer.steps)} if layer.plugin else {}) | heads


def _head_linearity(head: Head, is_frozen: bool) -> Response:
    function = head.function
    if head.learned and not is_frozen and isinstance(function, Formula):
        # Training moves them off their starts, at which `prelu(slope = 1)` is a straight line.
        moved = (start + 0.37 for start in head.starts)
        settings = {f"setting:{name}": x for name, x in zip(head.learned, moved, strict=True)}
        function = replace(function, settings={**function.settings, **settings})
    shape = ProbedActivation(function)
    return "flat" if shape.has_zero_slope else "linear" if shape.is_linear else "curved"


def _operations_linearity(steps: tuple[Operation, ...]) -> Response:
    """Returns whether a plugin layer is flat, linear or curved, judged from its operations."""
    # Probing would not do, since a bump over many inputs is flat wherever it is tried.
    known: dict[Operation, Response] = {}  # of the steps that depend on the inputs
    for step in steps:
        varying = [known[source] for source in step.sources if source in known]
        if isinstance(step, Input):
            known[step] = "linear"
        elif varying and isinstance(step, Map):
            known[step] = _elementwise_linearity(step, known)
        elif set(varying) == {"flat"}:
            known[step] = "flat"
        elif varying:
            bends = isinstance(step, MatMul) and len(varying) > 1
            bends |= isinstance(step, Reduce | Pooling) and step.reduction != "sum"
            known[step] = "curved" if bends or set(varying) != {"linear"} else "linear"
    return known[steps[-1]]


def _elementwise_linearity(step: Map, known: dict[Operation, Response]) -> Response:
    varying = {name: known[source] for name, source in step.operands.items() if source in known}
    slopes = {name: derivative(Tracer(step.node), symbol(name)).node for name in varying}
    level = {name for name, slope in slopes.items() if _is_zero_almost_everywhere(slope)}
    if all(name in level or varying[name] == "flat" for name in varying):
        return "flat"
    bends = level or not varying.keys().isdisjoint(variables(*slopes.values()))
    return "curved" if bends or set(varying.values()) != {"linear"} else "linear"


def _is_zero_almost_everywhere(slope: Node) -> bool:
    random = np.random.default_rng(0)
    probes = {name: np.sinh(random.uniform(-8, 8, 1000)) for name in sorted(variables(slope))}
    return not np.any(Formula({"slope": slope}).evaluate("slope", **probes))
