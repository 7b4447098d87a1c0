"""A task as graphs: each example's loss, and the gradients of that loss, which both engines run."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import groupby

import numpy as np

from nnspec.committee import ALONE, Committee
from nnspec.encoding import Examples, Units
from nnspec.engines.task import Task
from nnspec.formula import Formula
from nnspec.formula.node import ONE, variable
from nnspec.graph import Operation, Parameter
from nnspec.graph.builder import apply, detached, elementwise, part, reduce, zeros
from nnspec.graph.gradients import gradients
from nnspec.graph.operations import Connection, Dense, Input, Weights, is_indexes, learns, walk
from nnspec.network import Activity

IMPORTANCE = Input("importance", 1)
SCALE = Input("scale", 1)  # of each example's gradient: 1 over the batch's size, for a mean loss

# The perceptron's rule takes the error of an output for that of its net input.
_WITHOUT_SLOPE = Formula({"value": variable("y"), "slope": ONE})


class TrainingGraph:
    """The forward pass with its dropout, the loss, and the gradients of that loss."""

    def __init__(self, task: Task, examples: Examples) -> None:
        inputs = examples.encoded_inputs.units("inputs")
        self.layers = task.network.forward(inputs, task.dropout)
        net = self.layers[task.network.output.name].net
        self.loss = weighted(total(losses(task, examples, net, training=True)), examples)
        self._found = gradients(self.loss, SCALE)
        self.learners = learners(self.layers, self._found)

    @cached_property
    def signals(self) -> dict[str, tuple[Operation, Operation, Operation]]:
        """Each layer's net inputs, its outputs, and the gradient of those net inputs."""
        return {
            name: (net, output, self._found.get(net) or zeros(net.size))
            for name, (net, output) in self.layers.items()
        }

    def needed(self, observed: bool = False) -> list[Operation]:
        """What an update reads besides the loss. To be `observed`, the `signals` are kept too."""
        factors = [x for each in self.learners for x in each.sources if not is_indexes(x)]
        shown = [x for own in self.signals.values() for x in own] if observed else []
        unread = [each for each in self.learners if each not in self._found]  # they still decay
        return [*self.learners.values(), *factors, *unread, *shown]


def learners(
    layers: Mapping[str, Activity], found: Mapping[Operation, Operation]
) -> dict[Operation, Operation]:
    """Each operation that reads parameters, with its gradient. That is 0 if nothing reads it."""
    order = walk(output for _, output in layers.values())
    return {each: found.get(each) or zeros(each.size) for each in order if learns(each)}


def added(learner: Operation) -> Parameter | None:
    """The parameter whose gradient is the operation's own: its biases, or what it reads."""
    if isinstance(learner, Dense):
        return learner.biases if isinstance(learner.biases, Parameter) else None
    assert isinstance(learner, Weights)
    return learner.parameter


def multiplied(learner: Operation) -> Iterator[tuple[Operation, Connection, Parameter]]:
    """Each source that it multiplies by a matrix, with its connection and that matrix."""
    if isinstance(learner, Dense):
        for source, connection in zip(learner.sources, learner.connections, strict=True):
            assert isinstance(connection.matrix, Parameter)
            yield source, connection, connection.matrix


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
        is_alone = apart or task.network.output.heads[number].learned
        return number if is_alone else (id(criterion.loss), criterion.target.start in coded)

    found = []
    for _, group in groupby(range(len(task.criteria)), likeness):
        numbers = list(group)
        first, last, head = task.criteria[numbers[0]], task.criteria[numbers[-1]], numbers[0]
        units = range(first.target.units.start, last.target.units.stop)
        x = first.argument(task.network, head, part(net, units), committee)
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
