"""One step's numbers by unit: the engine's signals, and the slopes that lie between them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from nnspec.arrays import Floats, batches
from nnspec.engines import Step
from nnspec.engines.update_rule import CLIPPING
from nnspec.formula import Formula
from nnspec.formula.derivative import derivative
from nnspec.formula.tracer import Tracer, symbol
from nnspec.graph import Graph, Operation
from nnspec.graph.builder import zeros
from nnspec.graph.gradients import gradients
from nnspec.graph.operations import Input, Weights, rewritten
from nnspec.network.layers import Head
from nnspec.training.recording import TraceContext
from nnspec.views.numbering import NumberedDense, NumberedLayer, Numbering

_MOST_CELLS = 2**20  # that one pass back through a plugin layer holds


class PluginGraphs:
    """A plugin layer's forward and gradient graphs, separate from the rest of the network."""

    def __init__(self, placed: NumberedLayer) -> None:
        def use_network_weights(leaf: Operation) -> Operation:
            if isinstance(leaf, Weights):
                return replace(leaf, parameter=placed.parameters[leaf.parameter.name])
            return leaf

        assert placed.layer.plugin
        last = placed.layer.steps[-1]
        self.output = rewritten([last], use_network_weights)[last]
        self.forward = Graph({"output": self.output})
        leaves = [x for x in self.forward.order if isinstance(x, Input | Weights)]
        x = self.forward.inputs["x"]
        slopes = gradients(self.output, Input("seed", last.size), x)
        self._gradients = {leaf: slopes.get(leaf) or zeros(leaf.size) for leaf in leaves}
        self._to_inputs = Graph({"x": self._gradients[x]})
        self._to_all = Graph({str(n): leaf for n, leaf in enumerate(self._gradients.values())})

    def backpropagate(self, inputs: Floats, deltas: Floats, weights: Floats) -> Floats:
        """Returns examples × inputs: the layer's deltas, propagated back to its inputs."""
        sums, graph = np.empty(inputs.shape), self._to_inputs
        for rows in batches(np.arange(len(inputs)), max(1, _MOST_CELLS // _count_cells(graph))):
            values = graph.values({"x": inputs[rows].T, "seed": deltas[rows].T}, weights)
            sums[rows] = values[graph.outputs["x"]].T
        return sums

    def slopes(self, inputs: Floats, weights: Floats) -> dict[str | None, Floats] | None:
        """Returns the layer's Jacobians by parameter name, and by its inputs under None.

        Each is elements × units. The result is None for a large layer, which has too many.
        """
        size = self.output.size
        if size * _count_cells(self._to_all) > _MOST_CELLS:
            return None
        values = self._to_all.values({"x": inputs[:, None], "seed": np.eye(size)}, weights)
        jacobians: dict[str | None, Floats] = {}
        for leaf, gradient in self._gradients.items():
            name = leaf.parameter.name if isinstance(leaf, Weights) else None
            jacobians[name] = np.broadcast_to(values[gradient], (leaf.size, size))
        return jacobians


def build_plugin_graphs(numbering: Numbering) -> dict[str, PluginGraphs]:
    return {x.name: PluginGraphs(x) for x in numbering.layers if not isinstance(x, NumberedDense)}


def _count_cells(graph: Graph) -> int:
    return sum(operation.size for operation in graph.order)


class StepFlow:
    """The net inputs, outputs and deltas of one training step, as examples × units."""

    def __init__(
        self,
        recording: TraceContext,
        numbering: Numbering,
        plugins: dict[str, PluginGraphs],
        step: Step,
    ) -> None:
        self.recording, self.numbering, self.plugins = recording, numbering, plugins
        self.task, self.step, self.replay = recording.task, step, recording.replay(step)
        self.weights = step.before.astype(float)
        # Column by column, so that the zeros beside a wide table's inputs take no memory.
        shape = len(step.rows), numbering.count + 1
        self.output, self.net, self.delta = (np.zeros(shape, order="F") for _ in range(3))
        self.output[:, 1 : self.task.network.inputs + 1] = step.inputs
        for layer in numbering.layers:
            signals, units = step.layers[layer.name], layer.units
            self.output[:, units], self.net[:, units] = signals.output, signals.net
            self.delta[:, units] = signals.delta
        # What dropout multiplied each output by.
        self.kept = np.ones(shape) if self.replay.kept else np.broadcast_to(1.0, shape)
        for number, kept in self.replay.kept.items():
            self.kept[:, numbering.layers[number].units] = kept
        self.passed_back: dict[str, Floats] = {}  # by each plugin layer, to each of its sources
        self.error = np.zeros(shape, order="F")  # −∂E/∂f of a hidden unit, before its dropout
        self._slopes: dict[tuple[str, int], dict[str | None, Floats] | None] = {}
        for layer in reversed(numbering.layers):
            self._backpropagate(layer)
        # The learning rate is after the schedule, and before each weight's pace.
        self.rate = ((self.task.update and self.task.update.rate) or 0) * step.rate_factor
        # The furthest that `l1` moves each weight.
        self.pulls = np.multiply(self.rate, self.task.pulls, dtype=float)
        self.norm, self.clipping = 0.0, 1.0  # with `clip`: the gradient's length, and its factor
        if most := self.task.clip:
            self.norm = float(np.linalg.norm(self.replay.gradient[self.task.free].astype(float)))
            self.clipping = float(CLIPPING.evaluate("value", square=self.norm**2, most=most))

    def _backpropagate(self, layer: NumberedLayer) -> None:
        self.error[:, layer.units] *= self.kept[:, layer.units]
        hidden = layer.sources > self.task.network.inputs
        if isinstance(layer, NumberedDense):
            back = self.delta[:, layer.units] @ self.weights[layer.weights[:, hidden]]
        else:  # an engine works out no delta that no weight needs
            deltas = self.delta[:, layer.units] = self.error[:, layer.units]
            back = self.plugins[layer.name].backpropagate(self.inputs(layer), deltas, self.weights)
            self.passed_back[layer.name], back = back, back[:, hidden]
        np.add.at(self.error.T, layer.sources[hidden], back.T)

    def inputs(self, layer: NumberedLayer) -> Floats:
        return self.output[:, layer.sources]

    def slopes(self, layer: NumberedLayer, row: int) -> dict[str | None, Floats] | None:
        """Returns a plugin layer's Jacobians for one row, or None if the layer is too large."""
        if (layer.name, row) not in self._slopes:
            inputs = self.output[row, layer.sources]
            self._slopes[layer.name, row] = self.plugins[layer.name].slopes(inputs, self.weights)
        return self._slopes[layer.name, row]

    def errors_passed_back_by_plugins(self, number: int, row: int) -> Iterator[float]:
        """Yields the part of unit `number`'s error that each plugin layer it feeds passes back."""
        for layer in self.numbering.layers:
            if layer.name in self.passed_back:
                yield from self.passed_back[layer.name][row, layer.sources == number]

    def transfer_arguments(self, layer: NumberedDense, unit: int, row: int) -> dict[str, float]:
        """Returns a unit's net input `x` and its learned settings, by name, for one row."""
        learned = {f"setting:{name}": self.weights[at] for name, at in layer.learned(unit).items()}
        return {"x": self.net[row, layer.units[unit]], **learned}

    def loss_errors(self, index: int, row: int) -> tuple[Floats, float]:
        """Returns minus the loss's gradient at a target's units, and the row's loss weight."""
        criterion, network = self.task.criteria[index], self.task.network
        units = criterion.target.units
        net = self.step.layers[network.output.name].net[row, units, None]
        x = criterion.argument(network, index, Input("net", len(units), double=True))
        values = Graph({"x": x}).values({"net": net.astype(float)}, self.weights)[x][:, 0]
        slopes = criterion.loss.evaluate("slope", x=values, target=self.step.targets[row, units])
        scale = criterion.share * self.recording.row_weight(self.step, row)
        return -scale * np.broadcast_to(slopes, values.shape), scale

    def head_of(self, layer: NumberedDense, unit: int) -> tuple[int, Head, slice]:
        """Returns the head that a unit belongs to, as (index, head, slice of units)."""
        spans = enumerate(layer.layer.spans())
        return next((index, head, span) for index, (head, span) in spans if unit < span.stop)

    def unit_error(self, layer: NumberedDense, unit: int, row: int) -> float:
        """Returns −∂loss/∂f for one row, where f is a unit's output before any dropout."""
        if layer is not self.numbering.layers[-1]:
            return float(self.error[row, layer.units[unit]])
        index, _, span = self.head_of(layer, unit)
        reads_it = self.task.criteria[index].reads == "output" and not self.task.ignores_slope
        return float(self.loss_errors(index, row)[0][unit - span.start]) if reads_it else 0.0

    def weight_change(self, place: int) -> float:
        """Returns what the optimiser added to a weight, before any L1 shrinkage."""
        return float(self.weights_before_l1[place] - self.weights[place])

    @cached_property
    def gradient(self) -> Floats:
        """The gradient that the optimiser is given, after clipping and weight decay."""
        whole = self.clipping * self.replay.gradient + self.task.weight_decays * self.weights
        return np.where(self.task.free, whole, 0)

    @cached_property
    def weights_before_l1(self) -> Floats:
        """The weights after the optimiser's update, but before any L1 shrinkage."""
        after = self.step.after.astype(float)
        if self.replay.unpulled is None:
            return after
        within = np.clip(self.replay.unpulled, -self.pulls, self.pulls)
        return np.where(after != 0, after + np.sign(after) * self.pulls, within)


def derive_by_setting(head: Head, setting: str) -> Formula:
    """Returns the derivative of a transfer function by a learned setting, named `slope`."""
    assert isinstance(head.function, Formula)
    slope = derivative(Tracer(head.function.outputs["value"]), symbol(f"setting:{setting}"))
    return Formula({"slope": slope.node}, head.function.settings)
