"""The training loss as a function of the free weights, for optimisers that need all of them."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from nnspec.arrays import Floats, Indexes, batches
from nnspec.encoding import Examples
from nnspec.engines.backpropagation import added, learners, multiplied
from nnspec.engines.engine import Engine, Halt
from nnspec.engines.task import Task
from nnspec.graph import Graph
from nnspec.graph.evaluation import Values
from nnspec.graph.gradients import gradients
from nnspec.graph.operations import Input

_JACOBIAN_CELLS = 2**21


class TrainingObjective:
    def __init__(self, task: Task, engine: Engine, examples: Examples, rows: Indexes) -> None:
        self.task, self.engine, self.examples, self.rows = task, engine, examples, rows
        self.fixed = engine.weights.copy()
        self.halt = Halt()
        self.epoch = 0

    @property
    def residual_count(self) -> int:
        return len(self.rows) * self.task.network.output.size

    @property
    def pace(self) -> Floats:
        paces = self.task.pace[self.task.free].astype(np.float64)
        return paces * float(self.task.rate_factor(self.epoch))

    def whole(self, weights: Floats) -> Floats:
        """The free weights among the fixed ones."""
        whole = self.fixed.copy()
        whole[self.task.free] = weights
        return whole

    def loss(self, weights: Floats) -> float:
        return self.loss_and_gradient(weights)[0]

    def loss_and_gradient(self, weights: Floats) -> tuple[float, Floats]:
        self.engine.weights = self.whole(weights)
        loss, gradient = self.engine.loss_and_gradient(self.rows, self.halt)
        pull = self.task.decays[self.task.free] * weights
        return loss + float(pull @ weights) / 2, gradient[self.task.free] + pull

    def squared_error(self, weights: Floats) -> float:
        graph, whole, total = self._jacobian.forward, self.whole(weights), 0.0
        for rows in batches(self.rows, graph.block_size):
            values = self._values(graph, whole, rows)
            total += float(np.square(self._errors(values, rows) * self._scale(rows)).sum())
        return total

    def normal_equations(self, weights: Floats) -> tuple[Floats, Floats]:
        whole, count = self.whole(weights), len(weights)
        curvature, pull = np.zeros((count, count)), np.zeros(count)
        for rows in batches(self.rows, max(16, _JACOBIAN_CELLS // len(whole))):
            for jacobian, errors in self.jacobians(whole, rows):
                scaled = jacobian[self.task.free] * self._scale(rows)
                curvature += scaled @ scaled.T
                pull += scaled @ (errors * self._scale(rows))
        return curvature, pull

    def jacobians(self, whole: Floats, rows: Indexes) -> Iterator[tuple[Floats, Floats]]:
        """For each output unit in turn: d output / d weight, by example, and its errors."""
        for unit, seed in enumerate(np.eye(self.task.network.output.size)):
            values = self._values(self._jacobian.backward, whole, rows, seed=seed[:, None])
            yield self._jacobian.by_weight(values, len(rows)), self._errors(values, rows)[unit]

    @cached_property
    def _jacobian(self) -> "_Jacobian":
        return _Jacobian(self.task, self.examples)

    def _values(self, graph: Graph, whole: Floats, rows: Indexes, **seed: Floats) -> Values:
        self.halt.check()
        inputs = {"inputs.numbers": self.examples.encoded_inputs[rows].expanded().numbers.T}
        return graph.values(inputs | seed, whole, dtype=self.task.dtype)

    def _errors(self, values: Values, rows: Indexes) -> Floats:
        targets = self.examples.encoded_targets[rows].expanded().numbers
        return np.asarray(targets.T - values[self._jacobian.output])

    def _scale(self, rows: Indexes) -> Floats:
        importance = self.examples.importance
        return np.ones(1) if importance is None else np.sqrt(importance[rows])


class _Jacobian:
    """Backpropagation from one output unit, with each example's gradient kept apart."""

    def __init__(self, task: Task, examples: Examples) -> None:
        self.network = network = task.network
        self.layers = network.forward(examples.encoded_inputs[:0].expanded().units("inputs"))
        self.output = self.layers[network.output.name].output
        seed = Input("seed", self.output.size)
        self.learners = learners(self.layers, gradients(self.output, seed))
        self.forward = Graph({"output": self.output})
        factors = [x for each, own in self.learners.items() for x in (own, *each.sources)]
        self.backward = Graph({"output": self.output} | {str(id(x)): x for x in factors})

    def by_weight(self, values: Values, count: int) -> Floats:
        """Weights × examples."""
        found = np.empty((self.network.weight_count, count))
        for each, own in self.learners.items():
            gradient, direct = values[own], added(each)
            if direct:
                found[direct.start : direct.stop] = gradient
            for source, connection, matrix in multiplied(each):
                by_unit = matrix.view(found.T).transpose(1, 2, 0)
                by_unit[:, connection.selection] = gradient[:, None] * values[source]
        return found
