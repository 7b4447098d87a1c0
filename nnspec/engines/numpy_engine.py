"""The NumPy engine: one batch after another, with nothing clever."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from nnspec.arrays import Floats, Indexes, batches
from nnspec.encoding import Examples
from nnspec.engines import randomness
from nnspec.engines.backpropagation import TrainingGraph
from nnspec.engines.engine import Halt, Presentation, Signals
from nnspec.engines.randomness import Purpose, words
from nnspec.engines.task import Task
from nnspec.engines.update_rule import Update
from nnspec.graph.evaluation import Values
from nnspec.graph.operations import Dropout
from nnspec.tracing import RATE


class NumpyEngine:
    def __init__(
        self, task: Task, examples: Examples, weights: Floats, observed: bool = False
    ) -> None:
        self.task, self.examples, self.weights, self.observed = task, examples, weights, observed
        self.training = TrainingGraph(task, examples)
        self.graph = self.training.graph(observed)
        self.state: Mapping[str, Floats] = {}
        self._values: Values = {}
        self._dropouts = [each for each in self.graph.order if isinstance(each, Dropout)]
        if isinstance(task.optimiser, Update):
            self.state = {name: np.array(x, float) for name, x in task.optimiser.start.items()}

    def feed(self, examples: Examples) -> None:
        self.examples = examples

    def present(self, epoch: Presentation, halt: Halt) -> float:
        total = 0.0
        for start, end in pairwise(epoch.bounds.tolist()):
            loss, gradient = self._batch(epoch.examples[start:end], halt, epoch, start)
            factor = self.task.rate_factor(epoch.epoch, start / len(epoch.examples))
            self._update(gradient, loss, factor)
            total += loss * (end - start if self.task.averaged else 1)
        return total

    def loss_and_gradient(self, examples: Indexes, halt: Halt) -> tuple[float, Floats]:
        return self._batch(examples, halt)

    def signals(self, count: int) -> dict[str, Signals]:
        def rows(each: Any) -> Floats:
            return np.broadcast_to(self._values[each], (each.size, count)).T

        return {
            name: Signals(rows(net), rows(output), -rows(self.training.gradients[name]))
            for name, (net, output) in self.training.layers.items()
        }

    def _batch(
        self, batch: Indexes, halt: Halt, epoch: Presentation | None = None, position: int = 0
    ) -> tuple[float, Floats]:
        """The loss and its gradient. `position` is that of the batch in the epoch."""
        loss, gradient = 0.0, np.zeros_like(self.weights)
        scale = 1 / len(batch) if self.task.averaged else 1.0
        for rows in batches(batch, len(batch) if self.observed else self.graph.block_size):
            halt.check()
            inputs = {name: array[rows].T for name, array in self.examples.arrays.items()}
            inputs["scale"] = np.array([[scale]])
            for dropout in self._dropouts:
                inputs[dropout.name] = _kept(dropout, epoch, position + np.arange(len(rows)))
            self._values = self.graph.values(inputs, self.weights, dtype=self.task.dtype)
            loss += scale * float(self._values[self.training.loss].sum(dtype=np.float64))
            self._add_gradient(gradient, len(rows))
            position += len(rows)
        return loss, gradient

    def _add_gradient(self, flat: Floats, count: int) -> None:
        """d loss / d weight = d loss / d net × the input that the weight carries."""
        for name, (weights, biases) in self.task.network.parameters.items():
            net = self.training.layers[name].net
            by_net = np.broadcast_to(self._values[self.training.gradients[name]], (net.size, count))
            biases.view(flat)[:] += by_net.sum(axis=1)
            for source, connection in zip(net.sources, net.connections, strict=True):
                carried = self._values[source]
                if not connection.one_hot:
                    weights.view(flat)[:, connection.selection] += by_net @ carried.T
                    continue
                for code in carried.astype(np.intp):
                    on = code >= 0
                    np.add.at(weights.view(flat).T, connection.columns[code[on]], by_net.T[on])

    def _update(self, gradient: Floats, loss: float, factor: float) -> None:
        task, update = self.task, self.task.optimiser
        assert isinstance(update, Update)
        if task.decay:
            gradient = gradient + task.decays * self.weights
        precision = np.float64 if update.counts else task.dtype
        gradient = gradient.astype(precision, copy=False)
        values: dict[str, Any] = {"weight": self.weights, "gradient": gradient, "loss": loss}
        values |= {
            name: part.astype(precision, copy=False) if part.ndim else part.item()
            for name, part in self.state.items()
        }
        if update.paced and update.rate is not None:
            values[RATE] = task.pace * (update.rate * float(factor))
        results = dict(update.formula(**values))
        self.weights = np.where(task.free, results.pop("weight"), self.weights).astype(task.dtype)
        self.state = {name: np.asarray(part) for name, part in results.items()}


def _kept(dropout: Dropout, epoch: Presentation | None, positions: Indexes) -> Floats:
    """Units × examples. Outside an epoch, nothing is dropped."""
    if epoch is None:
        return np.ones((dropout.size, 1))
    purpose = words(Purpose.DROPOUT + dropout.layer)
    key = randomness.epoch_key(words(epoch.key), words(epoch.epoch), purpose)
    threshold = randomness.dropout_threshold(dropout.probability)
    kept = randomness.is_kept(key, words(positions), words(range(dropout.size))[:, None], threshold)
    return np.asarray(kept / (1 - dropout.probability))
