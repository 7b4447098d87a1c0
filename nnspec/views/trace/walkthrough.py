"""A recording as a document, or as JSON."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from nnspec.arrays import Floats
from nnspec.engines.engine import AVERAGE
from nnspec.model.raw_weights import RawLayer, unscaled_json, unscaled_layers
from nnspec.network.layers import Network
from nnspec.training.recording import Recording
from nnspec.views.maths import verbatim
from nnspec.views.numbering import NumberedDense, NumberedLayer, Numbering, reshape_to_matrix
from nnspec.views.trace.blocks import Block, Givens, Heading, Prose, WorkedTable
from nnspec.views.trace.changes import UpdateWorkings
from nnspec.views.trace.encoded import describe_encoding, encoding_formulas_json, example_cells_json
from nnspec.views.trace.flow import StepFlow
from nnspec.views.trace.grids import describe_convolution_or_pool, write_kernels
from nnspec.views.trace.notation import Notation
from nnspec.views.trace.passes import BackwardWorkings, ForwardWorkings
from nnspec.views.trace.plugin_layers import build_plugin_graphs
from nnspec.wording import describe_shape, spelt_call

WHOLE, SAMPLE = 10, 3  # a network up to this wide is shown whole, and a wider one this much
WHOLE_PICTURE = 100  # units, of a network whose layers keep a picture's shape


def choose_most_units_to_show(network: Network, otherwise: int) -> int:
    """Returns how many units and terms to show: all for a small network, else `otherwise`."""
    whole = WHOLE_PICTURE if any(len(layer.shape) == 3 for layer in network.layers) else WHOLE
    return whole if _measure_widest_layer_side(network) <= whole else otherwise


def write_walkthrough(
    recording: Recording, digits: int, limit: int | None, limit_name: str = "--limit"
) -> Iterator[Block]:
    """Yields headings, prose and worked tables that show the recorded steps' arithmetic."""
    write = Notation(digits, limit or choose_most_units_to_show(recording.task.network, SAMPLE))
    most_rows = limit or min(write.limit, WHOLE)
    yield Heading(1, f"Trace of {recording.name}")
    for number, flow in enumerate(_replay_training_steps(recording), 1):
        if number == 1:
            yield from _introduce_network(recording, write, flow, limit_name)
        step, trains = flow.step, flow.step.epoch > 0
        yield Heading(2, f"Step {number}, in epoch {step.epoch}" if trains else "No training")
        for row, example in enumerate(step.rows[:most_rows]):
            yield Heading(3, recording.describe(example))
            for direction in (ForwardWorkings, BackwardWorkings) if trains else (ForwardWorkings,):
                yield from direction(flow, write, row).write_out()
        if (hidden := len(step.rows) - most_rows) > 0:
            yield Prose(f"The batch has {hidden:,} more; a higher {limit_name} shows them.")
        if trains:
            yield Heading(3, "Update")
            losses = ", ".join(dict.fromkeys(target.loss.name for target in recording.plan.targets))
            yield WorkedTable(f"The batch's loss ({losses})", [], [write.line("E", "", step.loss)])
            yield from UpdateWorkings(flow, write).write_out()


def _replay_training_steps(recording: Recording) -> Iterator[StepFlow]:
    numbering = Numbering(recording.encoding, recording.task.network, recording.plan.layers)
    plugins = build_plugin_graphs(recording.task.network, numbering)
    return (StepFlow(recording, numbering, plugins, step) for step in recording.steps())


def _introduce_network(
    recording: Recording, write: Notation, first: StepFlow, limit_name: str
) -> Iterator[Block]:
    numbering = first.numbering
    names = recording.encoding.unit_names[: write.limit]
    inputs = ", ".join(f"{number} is {name}" for number, name in enumerate(names, 1))
    outputs = numbering.layers[-1].units
    shown = recording.encoding.targets[: write.limit]
    spans = ((x.name, outputs[x.units.start : x.units.stop]) for x in shown)
    targets = ", ".join(f"{_describe_unit_range(units)} for {name}" for name, units in spans)
    yield Prose(f"Input units: {inputs}. Outputs: {targets}.")
    yield Prose(
        "A weight's subscripts are the unit it leaves and the unit it feeds. A bias is a weight "
        "whose input is 1. A delta is minus the slope of the loss E by a unit's net input."
    )
    if first.plugins:
        yield Prose(
            "A plugin layer with no transfer function has no net inputs, so its deltas are by its "
            "outputs before any dropout. A parameter's elements are counted from 1 along each axis."
        )
    if any(len(layer.layer.shape) == 3 for layer in numbering.layers):
        yield Prose(
            "The units of a picture or a feature map count row by row, with each position's "
            "channels together. A sum that is too long to show whole leaves out its terms of 0."
        )
    if _measure_widest_layer_side(recording.task.network) > write.limit:
        yield Prose(
            f"Only the first {write.limit} units and terms are shown; {limit_name} sets that."
        )
    if call := recording.plan.train.optimiser:
        yield Prose(f"Optimiser: {spelt_call(call.name, call.arguments)}.")
    if notice := describe_encoding(recording.encoding):
        yield Prose(f"{notice} Each row shows that step first.")
    raw = unscaled_layers(recording.encoding, recording.task.network, first.step.before)
    for layer, stated in zip(numbering.layers, recording.plan.layers, strict=True):
        if call := stated.plugin:
            yield from _introduce_plugin_layer(
                layer, spelt_call(call.name, call.arguments), write, first
            )
        weights, values = numbering.weights(layer, write.limit), first.step.before
        equations = [f"{x.symbol} = {write.number(values[x.place])}" for x in weights]
        if equations:
            caption = f"Starting weights of {layer.name} ({_describe_unit_range(layer.units)})"
            yield Givens(caption, equations)
        yield from write_kernels(write, layer, values, is_given=True)
        if layer.name in raw:
            yield _write_unscaled_weights(layer, raw[layer.name], write)


def _write_unscaled_weights(layer: NumberedLayer, raw: RawLayer, write: Notation) -> Givens:
    equations = []
    for unit, q in enumerate(layer.units[: write.limit]):
        pairs = zip(raw.weights[unit], raw.sources, strict=True)
        terms = write.sum(f"{write.factor(w)} × {verbatim(name)}" for w, name in pairs if w)
        terms = " + ".join(filter(None, [terms, write.factor(raw.biases[unit])]))
        symbol = verbatim(raw.targets[unit]) if unit in raw.targets else f"net_{{{q}}}"
        equations.append(f"{symbol} = {terms}")
    return Givens("The same in the data's own units", equations)


def _introduce_plugin_layer(
    layer: NumberedLayer, call: str, write: Notation, first: StepFlow
) -> Iterator[Block]:
    """Yields a description of a plugin layer: which units it reads, and its formulas."""
    runs = np.split(layer.sources, np.flatnonzero(np.diff(layer.sources) != 1) + 1)
    reads = write.sum((_describe_unit_range(range(run[0], run[-1] + 1)) for run in runs), ", ")
    shape = f", as {describe_shape(layer.layer.axes)}" if layer.layer.axes else ""
    call = " ".join([call, *(head.name for head in layer.layer.heads)])
    yield Prose(
        f"{layer.name} is {call}, from {reads} to {_describe_unit_range(layer.units)}{shape}."
    )
    yield from describe_convolution_or_pool(layer)
    workings = ForwardWorkings(first, write, 0).work_out_plugin_units(layer)
    # Every position of a shaped layer has much the same formulas as its first.
    shown = islice(workings, layer.layer.shape[-1] + 1)
    every = [formula for _, formula in chain(*shown)]
    if formulas := list(filter(None, every)):
        yield WorkedTable(f"Formulas of {layer.name}", formulas, [])
        if not all(every):
            yield Prose("Its other formulas are too long to write out.")
    else:
        yield Prose("Its formula is too long to write out, so only its answers are shown.")


def _measure_widest_layer_side(network: Network) -> int:
    """Returns the largest number of units, sources or weights along one side of any layer."""
    sides = (
        side for parameter in network.values for side in reshape_to_matrix(parameter.places).shape
    )
    return int(max(*sides, *network.sizes.values(), *map(network.fan_in, network.layers)))


def _describe_unit_range(units: range) -> str:
    return f"unit {units[0]}" if len(units) == 1 else f"units {units[0]} to {units[-1]}"


def trace_json(recording: Recording) -> dict[str, Any]:
    """Returns every recorded step's signals, gradients and weights, as data for JSON."""
    return {
        "engine": recording.engine,
        "inputs": recording.encoding.unit_names,
        "encoding": encoding_formulas_json(recording.encoding),
        "steps": [_training_step_to_json(flow) for flow in _replay_training_steps(recording)],
    }


def _training_step_to_json(flow: StepFlow) -> dict[str, Any]:
    step, layers = flow.step, flow.numbering.layers
    arrays: dict[str, Floats] = {"values": step.before}
    arrays |= {"gradients": flow.gradient} if step.epoch else {}
    arrays |= {"changes": step.after - flow.weights, "new_values": step.after}
    arrays |= {"averages": step.state_after[AVERAGE]} if step.epoch and flow.task.average else {}
    raw = unscaled_layers(flow.recording.encoding, flow.task.network, step.before)
    return {
        "epoch": step.epoch,
        "examples": (step.rows + 1).tolist(),
        **example_cells_json(flow.recording, step.rows),
        "inputs": step.inputs.tolist(),
        "targets": step.targets.tolist(),
        "loss": step.loss,
        **({"gradient_norm": flow.norm, "clipping": flow.clipping} if flow.task.clip else {}),
        "layers": [
            _layer_signals_to_json(flow, x, arrays) | unscaled_json(raw.get(x.name)) for x in layers
        ],
    }


def _layer_signals_to_json(
    flow: StepFlow, layer: NumberedLayer, arrays: dict[str, Floats]
) -> dict[str, Any]:
    """Returns one layer's signals and parameters in one training step, as data for JSON."""

    def if_trained(array: Floats) -> Any:
        return array.tolist() if flow.step.epoch else None

    fields: dict[str, Any] = {"name": layer.name}
    parameters = {
        name: {key: parameter.view(flat).tolist() for key, flat in arrays.items()}
        for name, parameter in layer.parameters.items()
    }
    if layer.layer.plugin:
        fields |= {"plugin": layer.layer.plugin, "inputs": flow.inputs(layer).tolist()}
    if layer.layer.axes:
        fields["shape"] = list(layer.layer.axes)
    if moments := flow.moments.get(layer.name):
        fields |= {"batch_means": moments.means.tolist()}
        fields |= {"batch_variances": moments.variances.tolist()}
    if layer.layer.heads:
        fields["nets"] = flow.net[:, layer.units].tolist()
    fields["outputs"] = flow.output[:, layer.units].tolist()
    fields["deltas"] = if_trained(flow.delta[:, layer.units])
    if isinstance(layer, NumberedDense):
        for name, one in (("weights", "weight"), ("biases", "bias")):
            views = parameters.pop(name)
            fields |= {name: views.pop("values"), f"new_{name}": views.pop("new_values")}
            fields |= {f"{one}_{key}": values for key, values in views.items()}
    else:
        fields["passed_back"] = if_trained(flow.passed_back[layer.name])
    return fields | {"parameters": parameters}
