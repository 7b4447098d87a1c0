"""From the plan's layers to a network with every size known."""

from collections.abc import Iterable, Mapping

from nnspec import plan as planned
from nnspec.encoding import Encoding
from nnspec.formula import Formula, Untraced
from nnspec.network import Head, Layer, LayerSource, Network
from nnspec.plan import Call, Plan
from nnspec.registry import Registry
from nnspec.tracing import activation_formula


def build_network(plan: Plan, encoding: Encoding, registry: Registry) -> Network:
    functions: dict[str, Formula | Untraced | None] = {}

    def head(size: int, call: Call) -> Head:
        if repr(call) not in functions:
            functions[repr(call)] = activation_formula(registry.create("activation", call))
        return Head(size, call.name, functions[repr(call)])

    outputs = tuple(
        head(fitted.decoder.units, target.function)
        for target, fitted in zip(plan.targets, encoding.targets, strict=True)
    )
    auto = max(1, (encoding.input_size + sum(output.size for output in outputs)) // 2)
    layers = (
        Layer(
            layer.name,
            _sources(layer.sources, encoding.input_size, encoding.input_units),
            (head(layer.size or auto, layer.function),) if layer.function else outputs,
        )
        for layer in plan.layers
    )
    return Network(encoding.input_size, tuple(layers))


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
