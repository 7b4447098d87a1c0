"""A task as graphs: each example's loss, and the gradients of that loss, which both engines run."""

from collections.abc import Mapping
from itertools import groupby

import numpy as np

from nnspec.committee import ALONE, Committee
from nnspec.encoding import Examples, Units
from nnspec.engines.task import Task
from nnspec.formula import Formula
from nnspec.formula.node import ONE, variable
from nnspec.graph import Graph, Operation
from nnspec.graph.builder import apply, constant, detached, elementwise, part, reduce
from nnspec.graph.gradients import gradients
from nnspec.graph.operations import Input
from nnspec.network import Activity

IMPORTANCE = Input("importance", 1)
SCALE = Input("scale", 1)  # of each example's gradient: 1 over the batch's size, for a mean loss

# The perceptron's rule takes the error of an output for that of its net input.
_WITHOUT_SLOPE = Formula({"value": variable("y"), "slope": ONE})


class TrainingGraph:
    """The forward pass with its dropout, the loss, and d loss / d net for each layer."""

    def __init__(self, task: Task, examples: Examples) -> None:
        inputs = examples.encoded_inputs.units("inputs")
        self.layers = task.network.forward(inputs, task.dropout)
        net = self.layers[task.network.output.name].net
        self.loss = weighted(total(losses(task, examples, net, training=True)), examples)
        self.gradients = layer_gradients(self.layers, self.loss, SCALE)

    def graph(self, observed: bool = False) -> Graph:
        """What an update needs. To be `observed`, the layers' own values are outputs too."""
        outputs = {"loss": self.loss}
        for name, (net, output) in self.layers.items():
            outputs |= {f"{name}.gradient": self.gradients[name], f"{name}.net": net}
            if observed:
                outputs[f"{name}.output"] = output
        return Graph(outputs)


def layer_gradients(
    layers: Mapping[str, Activity], output: Operation, seed: Operation
) -> dict[str, Operation]:
    """The gradient of each layer's net inputs. It is 0 for a layer that nothing reads."""
    found = gradients(output, seed)
    return {
        name: found.get(net) or constant("zeros", np.zeros(net.size))
        for name, (net, _) in layers.items()
    }


def losses(
    task: Task,
    examples: Examples,
    net: Operation,
    *,
    training: bool = False,
    apart: bool = False,
    committee: Committee = ALONE,
) -> list[Operation]:
    """An example's loss on each run of alike targets, or on each target `apart`.

    `net` has the net inputs of the output layer. Unless it is for `training`, this is the score.
    """
    targets: Units = examples.encoded_targets.units("targets")
    coded = {code.start for code in targets.codes}

    def likeness(number: int) -> object:
        """Lowering gives alike targets the very same formulas."""
        criterion = task.criteria[number]
        return number if apart else (id(criterion.loss), criterion.target.start in coded)

    found = []
    for _, group in groupby(range(len(task.criteria)), likeness):
        numbers = list(group)
        first, last, head = task.criteria[numbers[0]], task.criteria[numbers[-1]], numbers[0]
        units = range(first.target.units.start, last.target.units.stop)
        x = first.argument(task.network.output.heads[head], part(net, units), committee)
        if training and task.ignores_slope and first.reads == "output":
            x = apply("output", _WITHOUT_SLOPE, {"x": part(net, units), "y": detached(x)})
        formula = first.loss if training else first.scored
        errors = apply("error", formula, {"x": x, "target": targets.written_out(units)}, "error")
        found.append(elementwise("loss", np.multiply, reduce("loss", "sum", errors), first.share))
    return found


def total(terms: list[Operation]) -> Operation:
    return elementwise("loss", lambda first, *rest: sum(rest, first), *terms)


def weighted(term: Operation, examples: Examples) -> Operation:
    if examples.importance is None:
        return term
    return elementwise(term.name, np.multiply, term, IMPORTANCE)
