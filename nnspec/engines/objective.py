"""The training loss as a function of the free weights, for optimisers that need all of them."""

from collections.abc import Iterator

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding.examples import Examples
from nnspec.engines import backpropagation
from nnspec.engines.backpropagation import Activities
from nnspec.engines.machine import Halt, Machine
from nnspec.engines.task import Task


class TrainingObjective:
    def __init__(self, task: Task, machine: Machine, examples: Examples, rows: Indexes) -> None:
        self.task, self.machine, self.examples, self.rows = task, machine, examples, rows
        self.fixed = machine.weights.copy()
        self.halt = Halt()
        self.epoch = 0

    @property
    def residual_count(self) -> int:
        return len(self.rows) * self.task.network.output.size

    @property
    def pace(self) -> Floats:
        paces = self.task.pace[self.task.free].astype(np.float64)
        return paces * float(self.task.rate_multiple(self.epoch))

    def whole(self, weights: Floats) -> Floats:
        """The free weights among the fixed ones."""
        whole = self.fixed.copy()
        whole[self.task.free] = weights
        return whole

    def loss(self, weights: Floats) -> float:
        return self.loss_and_gradient(weights)[0]

    def loss_and_gradient(self, weights: Floats) -> tuple[float, Floats]:
        self.machine.weights = self.whole(weights)
        loss, gradient = self.machine.loss_and_gradient(self.rows, self.halt)
        pull = self.task.decays[self.task.free] * weights
        return loss + float(pull @ weights) / 2, gradient[self.task.free] + pull

    def squared_error(self, weights: Floats) -> float:
        passes = self._passes(self.whole(weights), backpropagation.row_width(self.task.network))
        return sum(float(np.square(errors).sum()) for _, errors, _ in passes)

    def normal_equations(self, weights: Floats) -> tuple[Floats, Floats]:
        whole, count = self.whole(weights), len(weights)
        curvature, pull = np.zeros((count, count)), np.zeros(count)
        for activities, errors, scale in self._passes(whole, len(whole)):
            jacobians = backpropagation.jacobians(self.task, whole, activities)
            for jacobian, error in zip(jacobians, errors.T, strict=True):
                self.halt.check()
                scaled = jacobian[:, self.task.free] * scale
                curvature += scaled.T @ scaled
                pull += error @ scaled
        return curvature, pull

    def _passes(self, whole: Floats, width: int) -> Iterator[tuple[Activities, Floats, Floats]]:
        """For each block of rows: its activities, weighted errors, and the weighting."""
        network, importance = self.task.network, self.examples.importance
        for rows in backpropagation.blocks(self.rows, width):
            self.halt.check()
            activities = network.forward(whole, self.examples.inputs[rows])
            scale = np.ones((1, 1)) if importance is None else np.sqrt(importance[rows, None])
            errors = self.examples.targets[rows] - activities[network.output.name].output
            yield activities, errors * scale, scale
