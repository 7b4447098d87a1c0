"""A recording as a document, or as JSON."""

from collections.abc import Iterator
from typing import Any

from nnspec.engines import Step
from nnspec.report.trace.changes import Changes
from nnspec.report.trace.document import Block, Givens, Heading, Prose, WorkedTable
from nnspec.report.trace.notation import Notation
from nnspec.report.trace.numbering import Numbering
from nnspec.report.trace.passes import Backward, Forward
from nnspec.training.recording import Recording
from nnspec.wording import spelt_call

WHOLE, SAMPLE = 10, 3  # a network up to this wide is shown whole, and a wider one this much


def walkthrough(recording: Recording, digits: int, limit: int | None) -> Iterator[Block]:
    write = Notation(digits, limit or (WHOLE if _width(recording) <= WHOLE else SAMPLE))
    numbering = Numbering(recording.plan, recording.task)
    yield Heading(1, f"Trace of {recording.name}")
    for number, step in enumerate(recording.steps(), 1):
        if number == 1:
            yield from _network(recording, numbering, write, step)
        trains = step.epoch > 0
        yield Heading(2, f"Step {number}, in epoch {step.epoch}" if trains else "No training")
        for row, example in enumerate(step.rows[: write.limit]):
            yield Heading(3, recording.describe(example))
            for direction in (Forward, Backward) if trains else (Forward,):
                yield from direction(recording, numbering, write, step, row).blocks()
        if (hidden := len(step.rows) - write.limit) > 0:
            yield Prose(f"The batch has {hidden:,} more; a higher --limit shows them.")
        if trains:
            yield Heading(3, "Update")
            losses = ", ".join(dict.fromkeys(target.loss.name for target in recording.plan.targets))
            yield WorkedTable(f"The batch's loss ({losses})", [], [write.line("E", "", step.loss)])
            yield from Changes(recording, numbering, write, step).blocks()


def _network(
    recording: Recording, numbering: Numbering, write: Notation, first: Step
) -> Iterator[Block]:
    names = recording.encoding.unit_names[: write.limit]
    inputs = ", ".join(f"{number} is {name}" for number, name in enumerate(names, 1))
    outputs = numbering.layers[-1].units
    targets = ", ".join(
        f"{_span(outputs[target.units.start : target.units.stop])} for {target.name}"
        for target in recording.encoding.targets[: write.limit]
    )
    yield Prose(f"Input units: {inputs}. Outputs: {targets}.")
    yield Prose(
        "A weight's subscripts are the unit it leaves and the unit it feeds. A bias is a weight "
        "whose input is 1. A delta is minus the slope of the loss E by a unit's net input."
    )
    if _width(recording) > write.limit:
        yield Prose(f"Only the first {write.limit} units and terms are shown; --limit sets that.")
    if call := recording.plan.train.optimiser:
        yield Prose(f"Optimiser: {spelt_call(call.name, call.arguments)}.")
    for layer in numbering.layers:
        equations = [
            f"{weight.symbol} = {write.number(first.before[weight.place])}"
            for weight in numbering.weights(layer, write.limit)
        ]
        yield Givens(f"Starting weights of {layer.name} ({_span(layer.units)})", equations)


def _width(recording: Recording) -> int:
    network = recording.task.network
    return max(max(layer.size, network.fan_in(layer)) for layer in network.layers)


def _span(units: range) -> str:
    return f"unit {units[0]}" if len(units) == 1 else f"units {units[0]} to {units[-1]}"


def trace_json(recording: Recording) -> dict[str, Any]:
    """Every number, in full. Weights have a row for each unit, as in a spec."""
    return {
        "engine": recording.engine,
        "inputs": recording.encoding.unit_names,
        "steps": [_step_json(recording, step) for step in recording.steps()],
    }


def _step_json(recording: Recording, step: Step) -> dict[str, Any]:
    network = recording.task.network
    layers: list[dict[str, Any]] = [
        {
            "name": name,
            "nets": step.layers[name].net.tolist(),
            "outputs": step.layers[name].output.tolist(),
            "deltas": step.layers[name].delta.tolist() if step.epoch else None,
        }
        for name in network.sizes
    ]
    for keys, flat in (
        (("weights", "biases"), step.before),
        (("weight_changes", "bias_changes"), step.after.astype(float) - step.before),
        (("new_weights", "new_biases"), step.after),
    ):
        for layer, parts in zip(layers, network.unpack(flat).values(), strict=True):
            layer |= {key: part.tolist() for key, part in zip(keys, parts.values(), strict=False)}
    return {
        "epoch": step.epoch,
        "examples": (step.rows + 1).tolist(),
        "inputs": step.inputs.tolist(),
        "targets": step.targets.tolist(),
        "loss": step.loss,
        "layers": layers,
    }
