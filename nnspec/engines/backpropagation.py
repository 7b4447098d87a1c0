"""A task as graphs: each example's loss, and the gradients of that loss, which both engines run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby

import numpy as np

from nnspec.arrays import Floats
from nnspec.encoding import Examples, Units
from nnspec.engines.engine import Signals
from nnspec.engines.task import Task
from nnspec.formula import Formula
from nnspec.formula.node import ONE, variable
from nnspec.graph import Operation, Parameter
from nnspec.graph.builder import apply, detached, elementwise, join, part, reduce, zeros
from nnspec.graph.gradients import gradients
from nnspec.graph.operations import Connection, Dense, Input, Weights, is_indexes, learns, walk
from nnspec.network.committee import ALONE, Committee
from nnspec.network.layers import LayerValues

SAMPLE_WEIGHTS = Input("sample_weights", 1)
SCALE = Input("scale", 1)  # of each example's gradient: 1 over the batch's size, for a mean loss

# The perceptron's rule takes the error of an output for that of its net input.
_WITHOUT_SLOPE = Formula({"value": variable("y"), "slope": ONE})


class TrainingGraph:
    """The forward pass with its dropout, the loss, and the gradients of that loss."""

    def __init__(self, task: Task, examples: Examples) -> None:
        self.layers = task.network.forward(examples.build_inputs(), task.dropout, task.by_batch)
        self.moments = {
            x: new for layer in self.layers.values() for x, new in layer.moments.items()
        }
        net = self.layers[task.network.output.name].net
        self.loss = apply_sample_weight(
            sum_loss_terms(build_loss_operations(task, examples, net, training=True)), examples
        )
        self._gradients = gradients(self.loss, SCALE)
        self.learners = map_learners_to_gradients(self.layers, self._gradients)

    @cached_property
    def signals(self) -> dict[str, tuple[Operation, Operation, Operation]]:
        """Each layer's net inputs, its outputs, and the gradient of those net inputs."""
        return {
            name: (net, output, self._gradients.get(net) or zeros(net.size))
            for name, (net, output, _) in self.layers.items()
        }

    def read_signals(self, read: Callable[[Operation], Floats]) -> dict[str, Signals]:
        """Returns each layer's `Signals`, using `read` to fetch an operation's values."""
        layers = self.signals.items()
        return {name: Signals(read(net), read(y), -read(slope)) for name, (net, y, slope) in layers}

    def needed(self, observed: bool = False) -> list[Operation]:
        """Lists the operations whose values a weight update reads.

        With `observed`, each layer's `signals` are listed too.
        """
        factors = [x for learner in self.learners for x in learner.sources if not is_indexes(x)]
        shown = [x for layer in self.signals.values() for x in layer] if observed else []
        unread = [x for x in self.learners if x not in self._gradients]  # they still decay
        return [*self.learners.values(), *factors, *unread, *self.moments.values(), *shown]


def map_learners_to_gradients(
    layers: Mapping[str, LayerValues], gradient_of: Mapping[Operation, Operation]
) -> dict[Operation, Operation]:
    """Maps each operation that reads parameters to its gradient; 0 if the loss ignores it."""
    order = walk(layer.output for layer in layers.values())
    return {step: gradient_of.get(step) or zeros(step.size) for step in order if learns(step)}


def biases_or_parameter(learner: Operation) -> Parameter | None:
    """Returns a `Weights` operation's parameter, or a `Dense`'s biases if they are trained."""
    if isinstance(learner, Dense):
        return learner.biases if isinstance(learner.biases, Parameter) else None
    assert isinstance(learner, Weights)
    return learner.parameter


def matrix_products(learner: Operation) -> Iterator[tuple[Operation, Connection, Parameter]]:
    """Yields the source, the connection and the matrix of each product in a Dense operation."""
    if isinstance(learner, Dense):
        for source, connection in zip(learner.sources, learner.connections, strict=True):
            assert isinstance(connection.matrix, Parameter)
            yield source, connection, connection.matrix


def build_loss_operations(
    task: Task,
    examples: Examples,
    net: Operation,
    *,
    training: bool = False,
    apart: bool = False,
    committee: Committee = ALONE,
    outputs: Sequence[Operation] = (),
) -> list[Operation]:
    """Builds the operations that give one example's loss.

    Targets with the same kind of loss share one operation, unless `apart` is set. `net` has the
    output layer's net inputs. Without `training`, the loss is the one that is scored. `outputs` has
    each target's output units, if the caller's graph works them out anyway.
    """
    targets: Units = examples.encoded_targets.units("targets")
    coded = {code.start for code in targets.codes}

    def same_loss_key(number: int) -> object:
        criterion = task.criteria[number]
        is_alone = apart or task.network.output.heads[number].learned
        return number if is_alone else (id(criterion.loss), criterion.target.start in coded)

    terms = []
    for _, group in groupby(range(len(task.criteria)), same_loss_key):
        numbers = list(group)
        first, last, head = task.criteria[numbers[0]], task.criteria[numbers[-1]], numbers[0]
        units = range(first.target.units.start, last.target.units.stop)
        if outputs and first.reads == "output":
            x = join("output", [outputs[number] for number in numbers])
        else:
            x = first.argument(task.network, head, part(net, units), committee)
        if training and task.ignores_slope and first.reads == "output":
            x = apply("output", _WITHOUT_SLOPE, {"x": part(net, units), "y": detached(x)})
        formula = first.loss if training else first.scored
        errors = apply("error", formula, {"x": x, "target": targets.write_out(units)}, "error")
        terms.append(elementwise("loss", np.multiply, reduce("loss", "sum", errors), first.share))
    return terms


def sum_loss_terms(terms: list[Operation]) -> Operation:
    return elementwise("loss", lambda first, *rest: sum(rest, first), *terms)


def apply_sample_weight(term: Operation, examples: Examples) -> Operation:
    """Multiplies an example's term by its sample weight, if the examples have any."""
    if examples.sample_weights is None:
        return term
    return elementwise(term.name, np.multiply, term, SAMPLE_WEIGHTS)
