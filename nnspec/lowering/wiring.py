"""Turns the plan's layers into a network with every size known."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache

from nnspec import plan as planned
from nnspec.encoding import Encoding
from nnspec.network.layers import AnyLayer, Head, Layer, LayerSource, PluginLayer
from nnspec.plan import Call, Plan
from nnspec.registry import Registry
from nnspec.tracing.formulas import activation_formula, learned_settings
from nnspec.tracing.layers import trace_layer


def wire_layers(plan: Plan, encoding: Encoding, registry: Registry) -> Iterator[AnyLayer]:
    """Yields the plan's layers with their sizes known, tracing each one's plugins on demand."""

    @cache
    def make_head(size: int, call: Call) -> Head:
        function = registry.create("activation", call)
        return Head(size, call.name, activation_formula(function), learned_settings(function))

    targets = zip(encoding.targets, plan.targets, strict=True)
    outputs = [(fitted.decoder.units, target.function) for fitted, target in targets]
    auto = max(1, (encoding.input_size + sum(size for size, _ in outputs)) // 2)
    layers: dict[str, AnyLayer] = {}
    for layer in plan.layers:
        sources = _locate_sources(layer.sources, encoding.input_size, encoding.input_units)
        if layer.plugin:
            inputs = sum(layers[x].size if isinstance(x, str) else len(x) for x in sources)
            steps = trace_layer(registry.create("layer", layer.plugin), inputs)
            layers[layer.name] = PluginLayer(layer.name, sources, layer.plugin.name, steps)
        else:
            parts = [(layer.size or auto, layer.function)] if layer.function else outputs
            heads = tuple(make_head(size, function) for size, function in parts)
            layers[layer.name] = Layer(layer.name, sources, heads)
        yield layers[layer.name]


def _locate_sources(
    sources: Iterable[planned.LayerSource], inputs: int, units: Mapping[str, range]
) -> tuple[LayerSource, ...]:
    """Returns a layer's sources as layer names and ranges of input units, merging neighbours."""
    runs: list[LayerSource] = []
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
