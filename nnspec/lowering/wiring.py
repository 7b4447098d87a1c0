"""From the plan's layers to a network with every size known."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from nnspec import plan as planned
from nnspec.encoding import Encoding
from nnspec.network import AnyLayer, Head, Layer, LayerSource, Network, PluginLayer
from nnspec.plan import Call, Plan
from nnspec.registry import Registry
from nnspec.tensors import trace_layer
from nnspec.tracing import activation_formula, learned_settings


def build_network(plan: Plan, encoding: Encoding, registry: Registry) -> Network:
    return Network(encoding.input_size, tuple(wire_layers(plan, encoding, registry)))


def wire_layers(plan: Plan, encoding: Encoding, registry: Registry) -> Iterator[AnyLayer]:
    """Each layer in turn. Its plugins are traced only when it is asked for."""
    heads: dict[str, Head] = {}

    def head(size: int, call: Call) -> Head:
        if repr(call) not in heads:
            function = registry.create("activation", call)
            formula = activation_formula(function)
            heads[repr(call)] = Head(size, call.name, formula, learned_settings(function))
        return replace(heads[repr(call)], size=size)

    targets = zip(encoding.targets, plan.targets, strict=True)
    outputs = [(fitted.decoder.units, target.function) for fitted, target in targets]
    auto = max(1, (encoding.input_size + sum(size for size, _ in outputs)) // 2)
    layers: dict[str, AnyLayer] = {}
    for layer in plan.layers:
        sources = _sources(layer.sources, encoding.input_size, encoding.input_units)
        if layer.plugin:
            inputs = sum(layers[x].size if isinstance(x, str) else len(x) for x in sources)
            steps = trace_layer(registry.create("layer", layer.plugin), inputs)
            layers[layer.name] = PluginLayer(layer.name, sources, layer.plugin.name, steps)
        else:
            own = [(layer.size or auto, layer.function)] if layer.function else outputs
            layers[layer.name] = Layer(layer.name, sources, tuple(head(*each) for each in own))
        yield layers[layer.name]


def _sources(
    sources: Iterable[planned.LayerSource], inputs: int, units: Mapping[str, range]
) -> tuple[LayerSource, ...]:
    """Neighbouring columns become one run of input units."""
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
