"""The slopes within a plugin's layer, which no engine keeps, worked out again from its steps."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nnspec.arrays import Array, Floats, Indexes, batches
from nnspec.formula import Formula
from nnspec.formula.derivative import derivative
from nnspec.formula.node import as_number
from nnspec.formula.tracer import Tracer, symbol
from nnspec.graph import Graph, Operation
from nnspec.graph import operations as op
from nnspec.graph.builder import zeros
from nnspec.graph.evaluation import NO_WEIGHTS, evaluate_operation
from nnspec.graph.gradients import gradients
from nnspec.graph.views import members
from nnspec.network.layers import Network
from nnspec.views.numbering import NumberedLayer, Numbering

_MOST_CELLS = 2**20  # that one pass back through a layer holds

Values = Mapping[Operation, Array]  # of each of a layer's steps, for one example


class Slopes(NamedTuple):
    """The units of a layer that depend on one input or weight, and their derivatives by it."""

    units: Indexes
    values: Floats


class PluginGraphs:
    """A plugin layer's forward and gradient graphs, separate from the rest of the network."""

    def __init__(self, network: Network, layer: NumberedLayer) -> None:
        def use_network_weights(leaf: Operation) -> Operation:
            if isinstance(leaf, op.Weights):
                return network.values[layer.parameters[leaf.parameter.name]]
            return leaf

        last, seed = layer.layer.steps[-1], op.Input("seed", len(layer.units))
        self.net = op.rewritten([last], use_network_weights)[last]
        self.forward = Graph({"net": self.net})
        self.inputs = self.forward.inputs["x"]
        moments = layer.layer.moments[:2] if layer.layer.moments else ()
        leaves = [self.inputs, *(network.values[layer.parameters[name]] for name in moments)]
        slopes = gradients(self.net, seed, self.inputs)
        self._back = Graph({str(n): slopes.get(x) or zeros(x.size) for n, x in enumerate(leaves)})
        net = op.Input("net", seed.size)
        output = network.transfer(layer.layer, 0, net) if layer.layer.heads else net
        self._deltas = Graph({"deltas": gradients(output, seed, net).get(net) or zeros(net.size)})
        self._derive = cache(_differentiate_map_formula)

    def find_deltas(self, nets: Floats, errors: Floats, weights: Floats) -> Floats:
        """Returns the deltas as examples × units, given the errors of the layer's outputs."""
        return self._deltas({"net": nets.T, "seed": errors.T}, None, weights)["deltas"].T

    def backpropagate(self, inputs: Floats, deltas: Floats, weights: Floats) -> list[Floats]:
        """Passes each example's deltas back to the inputs, and then to any means and variances."""
        graph = self._back
        errors: list[Floats] = [np.empty((len(inputs), x.size)) for x in graph.outputs.values()]
        for rows in batches(np.arange(len(inputs)), max(1, _MOST_CELLS // graph.cells)):
            values = graph.values({"x": inputs[rows].T, "seed": deltas[rows].T}, weights)
            for error, output in zip(errors, graph.outputs.values(), strict=True):
                error[rows] = values[output].T
        return errors

    @np.errstate(all="ignore")
    def differentiate(self, values: Values, leaf: Operation, index: int) -> Slopes:
        """Returns the net inputs' slopes by one element of the inputs or of a parameter."""
        # A NaN reaches every unit that depends on the element, even by a slope of 0.
        slopes, marks = (
            self._propagate_change_to_net_inputs(values, leaf, index, x) for x in (1, np.nan)
        )
        units = np.flatnonzero(np.isnan(marks))
        return Slopes(units, slopes[units])

    def _propagate_change_to_net_inputs(
        self, values: Values, leaf: Operation, index: int, change: float
    ) -> Floats:
        changes = {leaf: np.zeros((leaf.size, 1))}
        changes[leaf][index] = change
        for step in self.forward.order:
            if not changes.keys().isdisjoint(step.sources):
                moved = self._compute_first_order_change(step, values, changes)
                changes[step] = np.broadcast_to(moved, (step.size, 1))
        return changes[self.net][:, 0]

    def _compute_first_order_change(self, step: Operation, values: Values, changes: Values) -> Any:
        """Returns the first-order change in an operation's result, given its sources' changes."""
        given = [values[source] for source in step.sources]
        moved = {n: changes[source] for n, source in enumerate(step.sources) if source in changes}
        match step:
            case op.Map(variables=names):
                operands = dict(zip(names, given, strict=True))
                slopes = {n: self._derive(step, names[n])(**operands)["value"] for n in moved}
                return sum(np.where(moved[n] != 0, slopes[n] * moved[n], 0) for n in moved)
            case op.MatMul() | op.Convolution():
                factors = ([*given[:n], moved[n], *given[n + 1 :]] for n in moved)
                return sum(_evaluate_operation_in_double(step, pair) for pair in factors)
            case op.Pooling(reduction="max"):
                return moved[0][find_max_pool_winners(step, values)]
            case op.Reduce(reduction="max"):  # whose ties share the slope
                groups = members(step.size, step.source.size // step.size, step.stride)
                is_top = given[0][groups] == values[step][:, None]
                return np.where(is_top, moved[0][groups], 0).sum(axis=1) / is_top.sum(axis=1)
        return _evaluate_operation_in_double(
            step, [moved.get(n, np.zeros(x.shape)) for n, x in enumerate(given)]
        )


def build_plugin_graphs(network: Network, numbering: Numbering) -> dict[str, PluginGraphs]:
    return {x.name: PluginGraphs(network, x) for x in numbering.layers if x.layer.plugin}


def find_max_pool_winners(pooling: op.Pooling, values: Values) -> Indexes:
    """Returns where in its picture the largest value of each window and channel lies."""
    windows = pooling.windows
    taps = _evaluate_operation_in_double(
        replace(pooling, reduction="argmax"), [values[pooling.source]]
    )
    chosen = taps.astype(np.intp).reshape(windows.positions, 1, windows.channels)
    return np.take_along_axis(windows.places, chosen, axis=1).ravel()


def _evaluate_operation_in_double(step: Operation, sources: list[Array]) -> Array:
    return np.asarray(evaluate_operation(step, sources, NO_WEIGHTS, None, np.float64))


def _differentiate_map_formula(step: op.Map, variable: str) -> Formula:
    return Formula({"value": as_number(derivative(Tracer(step.node), symbol(variable)).node)})
