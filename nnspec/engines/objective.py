"""The training loss as a function of the free weights, for optimisers that need all of them."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from nnspec.arrays import Array, Floats, Indexes, batches
from nnspec.encoding import Examples
from nnspec.engines.allowance import override_allowance
from nnspec.engines.backpropagation import (
    biases_or_parameter,
    map_learners_to_gradients,
    matrix_products,
)
from nnspec.engines.engine import Engine
from nnspec.engines.runner import Forward, Runner
from nnspec.engines.task import Task
from nnspec.graph import Operation
from nnspec.graph.gradients import gradients
from nnspec.graph.operations import Input

_JACOBIAN_CELLS = 2**21


class Jacobian:
    """Works out d output / d weight for each example. Its passes are compiled if `may_compile`."""

    def __init__(self, task: Task, examples: Examples, may_compile: bool) -> None:
        self.task, self.examples, self.may_compile = task, examples, may_compile

    def bind(self, runner: Runner, weights: Floats) -> Forward:
        """Returns the runner as a function with these weights, compiled if that is allowed."""
        with override_allowance(may_compile=self.may_compile):
            return runner.bind(weights, job_examples=np.inf)

    @cached_property
    def _output_and_gradient_operations(self) -> tuple[Operation, dict[Operation, Operation]]:
        """The network's output, and the gradient of each operation that reads parameters."""
        network = self.task.network
        layers = network.forward(self.examples.encoded_inputs[:0].expand_one_hot().units("inputs"))
        output = layers[network.output.name].output
        return output, map_learners_to_gradients(
            layers, gradients(output, Input("seed", output.size))
        )

    @cached_property
    def forward(self) -> Runner:
        return Runner({"output": self._output_and_gradient_operations[0]}, self.task.dtype)

    @cached_property
    def backward(self) -> Runner:
        output, gradient_of = self._output_and_gradient_operations
        outputs = {"output": output}
        for number, (learner, gradient) in enumerate(gradient_of.items()):
            outputs[f"gradient{number}"] = gradient
            outputs |= {f"source{number}.{n}": source for n, source in enumerate(learner.sources)}
        return Runner(outputs, self.task.dtype)

    def compute_output_derivatives(self, values: Mapping[str, Array], count: int) -> Floats:
        """Returns d output / d weight as weights × examples, given the outputs of `backward`."""
        slopes = np.empty((self.task.network.weight_count, count))
        for number, learner in enumerate(self._output_and_gradient_operations[1]):
            gradient = values[f"gradient{number}"]
            if direct := biases_or_parameter(learner):
                slopes[direct.start : direct.stop] = gradient
            for n, (_, connection, matrix) in enumerate(matrix_products(learner)):
                by_unit = matrix.view(slopes.T).transpose(1, 2, 0)
                by_unit[:, connection.selection] = gradient[:, None] * values[f"source{number}.{n}"]
        return slopes


class TrainingObjective:
    """The training loss as a function of the free weights, for a batch optimiser to minimise."""

    def __init__(self, jacobian: Jacobian, engine: Engine, rows: Indexes) -> None:
        self._jacobian, self.task, self.examples = jacobian, jacobian.task, jacobian.examples
        self.engine, self.rows = engine, rows
        self.fixed = engine.weights.copy()
        self.epoch = 0

    @property
    def residual_count(self) -> int:
        return len(self.rows) * self.task.network.output.size

    @property
    def pace(self) -> Floats:
        paces = self.task.pace[self.task.free].astype(np.float64)
        return paces * float(self.task.rate_factor(self.epoch))

    def fill_in_frozen_weights(self, weights: Floats) -> Floats:
        """Returns all the network's weights, given the free ones."""
        whole = self.fixed.copy()
        whole[self.task.free] = weights
        return whole

    def loss(self, weights: Floats) -> float:
        return self.loss_and_gradient(weights)[0]

    def loss_and_gradient(self, weights: Floats) -> tuple[float, Floats]:
        self.engine.weights = self.fill_in_frozen_weights(weights)
        loss, gradient = self.engine.loss_and_gradient(self.rows)
        pull = self.task.weight_decays[self.task.free] * weights
        return loss + float(pull @ weights) / 2, gradient[self.task.free] + pull

    def squared_error(self, weights: Floats) -> float:
        forward, total = (
            self._jacobian.bind(self._jacobian.forward, self.fill_in_frozen_weights(weights)),
            0.0,
        )
        for rows in batches(self.rows, forward.block_size):
            errors = self._compute_output_errors(
                forward(self._get_graph_inputs_for_rows(rows)), rows
            )
            total += float(np.square(errors * self._sqrt_sample_weights(rows)).sum())
        return total

    def normal_equations(self, weights: Floats) -> tuple[Floats, Floats]:
        """Returns JᵀJ and Jᵀe, for the Jacobian J of the outputs and their errors e."""
        whole, count = self.fill_in_frozen_weights(weights), len(weights)
        curvature, pull = np.zeros((count, count)), np.zeros(count)
        for rows in batches(self.rows, max(16, _JACOBIAN_CELLS // len(whole))):
            for jacobian, errors in self.jacobians(whole, rows):
                scaled = jacobian[self.task.free] * self._sqrt_sample_weights(rows)
                curvature += scaled @ scaled.T
                pull += scaled @ (errors * self._sqrt_sample_weights(rows))
        return curvature, pull

    def jacobians(self, whole: Floats, rows: Indexes) -> Iterator[tuple[Floats, Floats]]:
        """Yields, for each output unit, d output / d weight by example, and the unit's errors."""
        jacobian, inputs = self._jacobian, self._get_graph_inputs_for_rows(rows)
        backward = jacobian.bind(jacobian.backward, whole)
        for unit, seed in enumerate(np.eye(self.task.network.output.size)):
            seeds = np.broadcast_to(seed[:, None], (len(seed), len(rows)))
            values = backward(inputs | {"seed": seeds})
            yield (
                jacobian.compute_output_derivatives(values, len(rows)),
                self._compute_output_errors(values, rows)[unit],
            )

    def _get_graph_inputs_for_rows(self, rows: Indexes) -> dict[str, Array]:
        return {"inputs.numbers": self.examples.encoded_inputs[rows].expand_one_hot().numbers.T}

    def _compute_output_errors(self, values: Mapping[str, Array], rows: Indexes) -> Floats:
        targets = self.examples.encoded_targets[rows].expand_one_hot().numbers
        return np.asarray(targets.T - values["output"])

    def _sqrt_sample_weights(self, rows: Indexes) -> Floats:
        sample_weights = self.examples.sample_weights
        return np.ones(1) if sample_weights is None else np.sqrt(sample_weights[rows])
