"""The NumPy engine: one batch after another, with nothing clever."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding.examples import Examples
from nnspec.engines import backpropagation, randomness
from nnspec.engines.machine import Halt, Presentation, Signals
from nnspec.engines.randomness import Purpose, words
from nnspec.engines.task import Task
from nnspec.engines.update_rule import Update
from nnspec.tracing import RATE


class ReferenceMachine:
    def __init__(
        self, task: Task, examples: Examples, weights: Floats, observed: bool = False
    ) -> None:
        self.task, self.observed = task, observed
        self.inputs, self.targets = examples.inputs, examples.targets
        self.importance = examples.importance
        self.weights = weights
        self.state: Mapping[str, Floats] = {}
        self._signals: dict[str, Signals] = {}
        if isinstance(task.optimiser, Update):
            self.state = {name: np.array(x, float) for name, x in task.optimiser.start.items()}

    def feed(self, inputs: Floats, targets: Floats) -> None:
        self.inputs, self.targets = inputs, targets

    def present(self, epoch: Presentation, halt: Halt) -> float:
        total = 0.0
        for start, end in pairwise(epoch.bounds.tolist()):
            loss, gradient = self._batch(epoch.examples[start:end], halt, epoch, start)
            multiple = self.task.rate_multiple(epoch.epoch, start / len(epoch.examples))
            self._update(gradient, loss, multiple)
            total += loss * (end - start if self.task.averaged else 1)
        return total

    def loss_and_gradient(self, examples: Indexes, halt: Halt) -> tuple[float, Floats]:
        return self._batch(examples, halt)

    def signals(self, count: int) -> dict[str, Signals]:
        return self._signals

    def _batch(
        self, batch: Indexes, halt: Halt, epoch: Presentation | None = None, position: int = 0
    ) -> tuple[float, Floats]:
        task, network = self.task, self.task.network
        loss, gradient = 0.0, np.zeros_like(self.weights)
        width = backpropagation.row_width(network)
        for rows in [batch] if self.observed else backpropagation.blocks(batch, width):
            halt.check()
            kept = self._dropout(epoch, position + np.arange(len(rows))) if epoch else {}
            activities = network.forward(self.weights, self.inputs[rows], kept)
            last = activities[network.output.name]
            losses, delta = backpropagation.output_deltas(task, last, self.targets[rows])
            scale = np.full(len(rows), 1 / len(batch) if task.averaged else 1.0)
            if self.importance is not None:
                scale *= self.importance[rows]
            delta *= scale[:, None].astype(task.dtype)
            deltas = backpropagation.backward(network, self.weights, activities, delta, kept)
            loss += float(losses @ scale)
            gradient += backpropagation.gradient(network, activities, deltas)
            position += len(rows)
            self._signals = {
                name: Signals(activity.net, activity.output, deltas[name])
                for name, activity in activities.items()
            }
        return loss, gradient

    def _dropout(self, epoch: Presentation, positions: Indexes) -> dict[str, Floats]:
        """For each layer with dropout, 0 for a dropped unit and 1 / (1 - p) for a kept one."""
        multipliers = {}
        for number, (name, size) in enumerate(self.task.network.sizes.items()):
            if probability := self.task.dropout.get(name):
                purpose = words(Purpose.DROPOUT + number)
                key = randomness.epoch_key(words(epoch.key), words(epoch.epoch), purpose)
                threshold = randomness.dropout_threshold(probability)
                kept = randomness.is_kept(
                    key, words(positions)[:, None], words(range(size)), threshold
                )
                multipliers[name] = (kept / (1 - probability)).astype(self.task.dtype)
        return multipliers

    def _update(self, gradient: Floats, loss: float, multiple: float) -> None:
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
            values[RATE] = task.pace * (update.rate * float(multiple))
        results = dict(update.formula(**values))
        self.weights = np.where(task.free, results.pop("weight"), self.weights).astype(task.dtype)
        self.state = {name: np.asarray(part) for name, part in results.items()}
