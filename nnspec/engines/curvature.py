"""Estimates each weight's curvature between epochs, for an optimiser whose `update` takes it."""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.encoding import Examples
from nnspec.engines.allowance import check_halt, override_allowance
from nnspec.engines.backpropagation import map_learners_to_gradients
from nnspec.engines.numpy_engine import add_weight_gradients
from nnspec.engines.runner import Runner
from nnspec.engines.task import Task, TracedLoss
from nnspec.formula import Formula
from nnspec.formula.derivative import derivative
from nnspec.formula.tracer import Tracer, symbol
from nnspec.graph import Operation
from nnspec.graph.builder import apply, elementwise, part, reduce, softmax
from nnspec.graph.curvatures import curvatures, with_squares
from nnspec.graph.operations import Dense
from nnspec.protocols import CurvatureSampling

_BLOCK_CELLS = 2**21  # of the outputs of one block of examples


class CurvatureEstimator:
    """Estimates the loss's second derivative by each weight, as a running mean over examples.

    It uses machine code only if `may_compile`.
    """

    def __init__(self, task: Task, examples: Examples, may_compile: bool, epochs: int) -> None:
        self.task, self.examples, self.may_compile = task, examples, may_compile
        self._expected_epochs = epochs

    def refresh(
        self,
        earlier: Floats | None,
        weights: Floats,
        rows: Indexes,
        sampling: CurvatureSampling,
        random: np.random.Generator,
    ) -> Floats:
        """Returns the `earlier` curvature estimate, updated with a sample of training examples.

        With no earlier estimate, it is the sample's mean. Like the gradient, it is for a batch's
        loss.
        """
        sample = random.choice(rows, min(sampling.sample, len(rows)), replace=False)
        count, fading = len(sample), 1 - sampling.gamma
        shares = np.full(count, 1 / count)
        if earlier is not None:
            shares = sampling.gamma * fading ** np.arange(count)[::-1]
        estimate: Floats = self.task.weight_decays.astype(np.float64) * shares.sum()
        if earlier is not None:
            estimate += earlier * fading**count
        if not self.task.averaged:
            shares *= self._estimate_examples_per_batch(rows)
        if self.examples.sample_weights is not None:
            shares *= self.examples.sample_weights[sample]
        for block, values in self._evaluate_sample_in_blocks(weights, sample, sampling.every):
            for number, learner in enumerate(self._curvature_by_learner):
                sources = [values[f"source{number}.{n}"] for n in range(len(learner.sources))]
                by_net = values[f"curvature{number}"] * shares[block]
                add_weight_gradients(estimate, learner, by_net, sources)
        return estimate

    def _estimate_examples_per_batch(self, rows: Indexes) -> float:
        """Returns the usual number of examples in a batch, of which a row may have several."""
        starts, batch = self.examples.starts, self.task.batch
        per_row = 1 if starts is None else np.diff(starts).mean()
        return min(len(rows), batch * per_row) if batch else len(rows)

    def _evaluate_sample_in_blocks(
        self, weights: Floats, sample: Indexes, every: int
    ) -> Iterator[tuple[Indexes, dict[str, Array]]]:
        """Yields each block's places in the sample, and the graph's outputs for it."""
        graph, weights = self._curvature_runner.graph, with_squares(weights)
        if self.task.by_batch:  # each block is a batch, with moments of its own
            size, run = (
                self.task.batch or len(sample),
                partial(self._evaluate_graph_on_batch, weights),
            )
        else:
            size = max(1, _BLOCK_CELLS // sum(x.size for x in graph.outputs.values()))
            job = len(sample) * self._expected_epochs / every
            with override_allowance(may_compile=self.may_compile):
                run = partial(
                    self._curvature_runner.bind(weights, job_examples=job), self.examples.columns
                )
        for block in np.array_split(np.arange(len(sample)), max(1, len(sample) // size)):
            check_halt()
            yield block, run(sample[block])

    def _evaluate_graph_on_batch(self, weights: Floats, batch: Indexes) -> dict[str, Array]:
        graph, inputs = self._curvature_runner.graph, self.examples.transposed_at(batch)
        values = graph.values(inputs, weights, dtype=self.task.dtype, outputs_only=True)
        outputs = graph.outputs.items()
        return {name: np.broadcast_to(values[x], (x.size, len(batch))) for name, x in outputs}

    @cached_property
    def _curvature_by_learner(self) -> dict[Operation, Operation]:
        """The curvature of each operation that reads parameters, without dropout."""
        network, inputs = self.task.network, self.examples.encoded_inputs.units("inputs")
        layers = network.forward(inputs, by_batch=self.task.by_batch)
        seeds = dict(self._list_output_curvatures(layers[network.output.name].net))
        return map_learners_to_gradients(layers, curvatures(seeds, network.weight_count))

    @cached_property
    def _curvature_runner(self) -> Runner:
        """The runner that computes each trained operation's curvature and squared inputs."""
        outputs = {}
        for number, (learner, curvature) in enumerate(self._curvature_by_learner.items()):
            outputs[f"curvature{number}"] = curvature
            for n, x in enumerate(learner.sources):
                is_code = isinstance(learner, Dense) and learner.connections[n].one_hot
                outputs[f"source{number}.{n}"] = x if is_code else elementwise(x.name, np.square, x)
        return Runner(outputs, self.task.dtype)

    def _list_output_curvatures(self, net: Operation) -> Iterator[tuple[Operation, Operation]]:
        """Yields, for each target, the operation that its loss reads and the curvature there."""
        network, targets = self.task.network, self.examples.encoded_targets.units("targets")
        for number, criterion in enumerate(self.task.criteria):
            own_net = part(net, criterion.target.units)
            start = criterion.argument(network, number, own_net)
            operands = {"x": start, "target": targets.write_out(criterion.target.units)}
            seed: Operation = apply(
                "bend", _derive_loss_second_derivative(criterion.loss), operands, "bend"
            )
            if network.output.heads[number].function is None:
                start, seed = own_net, _build_softmax_curvature(criterion, own_net, operands, seed)
            # Where a loss bends downwards, a step by its curvature would go uphill.
            scaled = elementwise("bend", lambda x, k: k * np.maximum(x, 0), seed, criterion.share)
            yield start, scaled


def has_curvature(criterion: TracedLoss) -> bool:
    """Tells whether a loss's second derivative is positive anywhere."""
    if criterion.reads == "log_probability":  # the softmax bends it
        return True
    misses, targets = np.geomspace(1e-9, 1e3, 50), np.array([[0.0], [1.0]])
    outputs = targets + np.append(misses, -misses)
    bends = _derive_loss_second_derivative(criterion.loss).evaluate(
        "bend", x=outputs, target=targets
    )
    return bool(np.any(bends > 0))


def _derive_loss_second_derivative(loss: Formula) -> Formula:
    """Returns the formula of `bend`, a loss's second derivative by its `x`."""
    bend = derivative(Tracer(loss.outputs["slope"]), symbol("x")).node
    return Formula({"bend": bend}, loss.settings)


def _build_softmax_curvature(
    criterion: TracedLoss, net: Operation, operands: dict[str, Operation], bend: Operation
) -> Operation:
    """Returns the curvature of a softmax's net inputs, with all the paths through its total.

    For the cross-entropy it is p (1 - p).
    """
    p = softmax("output", net)[0]
    if criterion.reads == "output":
        weighted = elementwise("bend", lambda bend, p: bend * p * p, bend, p)
        total = reduce("bend", "sum", weighted)
        return elementwise("bend", lambda w, p, t: w * (1 - 2 * p) + p * p * t, weighted, p, total)
    slopes = reduce("slope", "sum", apply("slope", criterion.loss, operands, "slope"))
    return elementwise(
        "bend",
        lambda bend, p, bends, slopes: bend * (1 - 2 * p) + p * p * bends - slopes * p * (1 - p),
        *(bend, p, reduce("bend", "sum", bend), slopes),
    )
