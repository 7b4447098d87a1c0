"""Turns the plan's layers into a network with every size known."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import starmap

from nnspec import plan as planned
from nnspec.encoding import Encoding
from nnspec.network.layers import Head, Layer, LayerSource, Moments, Network
from nnspec.plan import Call, Plan
from nnspec.protocols import LayerTraits
from nnspec.registry import Registry
from nnspec.tracing.formulas import activation_formula, learned_settings
from nnspec.tracing.layers import trace_layer


def wire_layers(plan: Plan, encoding: Encoding, registry: Registry) -> Iterator[Layer]:
    """Yields the plan's layers with their sizes known, tracing each one's plugins on demand."""

    @cache
    def make_head(size: int, call: Call) -> Head:
        function = registry.create("activation", call)
        return Head(size, call.name, activation_formula(function), learned_settings(function))

    targets = zip(encoding.targets, plan.targets, strict=True)
    outputs = [(fitted.decoder.units, target.function) for fitted, target in targets]
    auto = max(1, (encoding.input_size + sum(size for size, _ in outputs)) // 2)
    network = Network(encoding.input_size, (), plan.input_shape)
    for planned_layer in plan.layers:
        name, function = planned_layer.name, planned_layer.function
        sources = locate_sources(planned_layer.sources, encoding)
        if call := planned_layer.plugin:
            plugin = registry.create("layer", call)
            steps, shape = trace_layer(plugin, network.source_shapes(sources))
            traits, axes = LayerTraits.of(plugin), shape if shape[1:] else ()
            moments = Moments(*traits.moments, traits.momentum) if traits.moments else None
            heads = (make_head(steps[-1].size, function),) if function else ()
            layer = Layer(name, sources, heads, call.name, steps, axes, moments)
        else:
            parts = [(planned_layer.size or auto, function)] if function else outputs
            layer = Layer(name, sources, tuple(starmap(make_head, parts)))
        network = replace(network, layers=(*network.layers, layer))
        yield layer


def locate_sources(
    sources: Iterable[planned.LayerSource], encoding: Encoding
) -> tuple[LayerSource, ...]:
    """Returns a layer's sources as layer names and ranges of input units, merging neighbours."""
    runs: list[LayerSource] = []
    inputs, units = encoding.input_size, encoding.input_units
    for source in sources:
        if source.kind == "layer":
            runs.append(source.name)
            continue
        run = range(inputs) if source.kind == "input" else units[source.name]
        if runs and isinstance(runs[-1], range) and runs[-1].stop == run.start:
            runs[-1] = range(runs[-1].start, run.stop)
        elif run not in runs:  # columns that are decorrelated together share their units
            runs.append(run)
    return tuple(runs)
