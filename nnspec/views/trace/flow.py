"""One step's numbers by unit: the engine's signals, and the slopes that lie between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.engines import Step
from nnspec.engines.update_rule import CLIPPING
from nnspec.formula import Formula
from nnspec.formula.derivative import derivative
from nnspec.formula.tracer import Tracer, symbol
from nnspec.graph import Graph, Operation
from nnspec.graph.operations import Input
from nnspec.network.layers import Head
from nnspec.training.recording import TraceContext
from nnspec.views.numbering import NumberedDense, NumberedLayer, Numbering
from nnspec.views.trace.plugin_layers import PluginGraphs, Slopes, Values


@dataclass(frozen=True, eq=False)
class BatchMoments:
    """What a layer that normalises by its batch measured, and the errors of those measures."""

    columns: Indexes  # positions × channels, among the layer's inputs
    samples: Floats  # each channel's inputs in the whole batch, as count × channels
    means: Floats
    variances: Floats
    mean_errors: Floats  # −∂E/∂mean
    variance_errors: Floats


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
        self.moments: dict[str, BatchMoments] = {}
        self.forward_weights = self.weights.copy()  # with the batch's moments for the running ones
        self._values: dict[tuple[str, int], Values] = {}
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
        else:
            self.passed_back[layer.name] = self._backpropagate_plugin(layer)
            back = self.passed_back[layer.name][:, hidden]
        np.add.at(self.error.T, layer.sources[hidden], back.T)

    def _backpropagate_plugin(self, layer: NumberedLayer) -> Floats:
        """Sets a plugin layer's deltas, and returns the errors that it passes to its inputs."""
        plugin, units, inputs = self.plugins[layer.name], layer.units, self.inputs(layer)
        # An engine works out no delta that no weight needs.
        deltas = plugin.find_deltas(self.net[:, units], self.error[:, units], self.weights)
        self.delta[:, units] = deltas
        if not (layer.layer.moments and layer.name in self.task.by_batch and self.step.epoch):
            return plugin.backpropagate(inputs, deltas, self.weights)[0]
        columns = self.task.network.arrange_channels(layer.layer)
        samples = inputs[:, columns].reshape(-1, columns.shape[1])
        means, variances = samples.mean(axis=0), samples.var(axis=0)
        for name, measured in zip(layer.layer.moments[:2], (means, variances), strict=True):
            layer.parameters[name].view(self.forward_weights)[:] = measured
        back, *errors = plugin.backpropagate(inputs, deltas, self.forward_weights)
        by_mean, by_variance = (error.sum(axis=0) for error in errors)
        back[:, columns] += (by_mean + 2 * (inputs[:, columns] - means) * by_variance) / len(
            samples
        )
        moments = BatchMoments(columns, samples, means, variances, by_mean, by_variance)
        self.moments[layer.name] = moments
        return back

    def inputs(self, layer: NumberedLayer) -> Floats:
        return self.output[:, layer.sources]

    def name_result(self, layer: NumberedLayer) -> str:
        """Returns the symbol for what a plugin gives: "net", "f" before dropout, and else "o"."""
        return "net" if layer.layer.heads else "f" if layer.name in self.task.dropout else "o"

    def values_within(self, layer: NumberedLayer, row: int) -> Values:
        """Returns the value of each of a plugin layer's steps for one row."""
        if (layer.name, row) not in self._values:
            graph, inputs = self.plugins[layer.name].forward, self.output[row, layer.sources, None]
            self._values[layer.name, row] = graph.values({"x": inputs}, self.forward_weights)
        return self._values[layer.name, row]

    def slopes(self, layer: NumberedLayer, row: int, leaf: Operation, index: int) -> Slopes:
        """Returns a plugin layer's slopes, for one row, by an element of its inputs or weights."""
        return self.plugins[layer.name].differentiate(self.values_within(layer, row), leaf, index)

    def chain_to_weight(self, layer: NumberedLayer, place: int, most: int) -> tuple[Floats, Floats]:
        """Returns the deltas that reach a plugin's weight in the first rows, and their slopes."""
        parameter = next(x for x in layer.parameters.values() if place < x.stop)
        leaf, deltas, slopes = self.task.network.values[parameter], [], []
        for row in range(min(len(self.step.rows), most)):
            units, values = self.slopes(layer, row, leaf, place - parameter.start)
            deltas.append(self.delta[row, layer.units.start + units])
            slopes.append(values)
        return np.concatenate(deltas), np.concatenate(slopes)

    def errors_passed_back_by_plugins(self, number: int, row: int) -> Iterator[float]:
        """Yields the part of unit `number`'s error that each plugin layer it feeds passes back."""
        for layer in self.numbering.layers:
            if layer.name in self.passed_back:
                yield from self.passed_back[layer.name][row, layer.sources == number]

    def transfer_arguments(self, layer: NumberedLayer, unit: int, row: int) -> dict[str, float]:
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

    def head_of(self, layer: NumberedLayer, unit: int) -> tuple[int, Head, slice]:
        """Returns the head that a unit belongs to, as (index, head, slice of units)."""
        spans = enumerate(layer.layer.spans())
        return next((index, head, span) for index, (head, span) in spans if unit < span.stop)

    def unit_error(self, layer: NumberedLayer, unit: int, row: int) -> float:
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
        if self.task.signs is not None:
            within = np.where(
                self.replay.unpulled * self.task.signs < 0, self.replay.unpulled, within
            )
        return np.where(after != 0, after + np.sign(after) * self.pulls, within)


def derive_by_setting(head: Head, setting: str) -> Formula:
    """Returns the derivative of a transfer function by a learned setting, named `slope`."""
    assert isinstance(head.function, Formula)
    slope = derivative(Tracer(head.function.outputs["value"]), symbol(f"setting:{setting}"))
    return Formula({"slope": slope.node}, head.function.settings)
