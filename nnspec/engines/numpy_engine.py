"""The NumPy engine: one batch after another, with nothing clever."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from nnspec.arrays import Floats, Indexes, batches
from nnspec.encoding import Examples
from nnspec.engines import randomness
from nnspec.engines.allowance import check_halt
from nnspec.engines.backpropagation import (
    SCALE,
    TrainingGraph,
    biases_or_parameter,
    matrix_products,
)
from nnspec.engines.engine import AVERAGE, EpochBatches, Signals
from nnspec.engines.randomness import Purpose, words
from nnspec.engines.task import Task
from nnspec.engines.update_rule import AVERAGED, CLIPPING, PULLED, SIGNED, Update
from nnspec.graph import Graph, Operation
from nnspec.graph.evaluation import Values
from nnspec.graph.operations import Dropout
from nnspec.network.layers import BATCH_SIZE
from nnspec.tracing.formulas import RATE
from nnspec.tracing.optimisers import ScopedUpdate, Uniform

NoiseKeys = Callable[[int], Any]  # gives the random key of each group of weights in one update


class UpdateDetails(NamedTuple):
    """An update's intermediate values, which NumPy recomputes because no kernel keeps them."""

    gradient: Floats  # of the loss alone
    kept: Mapping[int, Floats]  # dropout's multipliers, examples × units, by the layer's number
    draws: Sequence[Uniform]  # for each group of a scoped update
    unpulled: Floats | None  # the new weights before any L1 pull, and before signs are restored


class NumpyEngine:
    """Trains one network in NumPy. If `observed`, it keeps each layer's values for `signals`."""

    def __init__(
        self, task: Task, examples: Examples, weights: Floats, observed: bool = False
    ) -> None:
        self.task, self.examples, self.observed = task, examples, observed
        self.training = TrainingGraph(task, examples)
        needed = [self.training.loss, *self.training.needed(observed)]
        self.graph = Graph({str(number): value for number, value in enumerate(needed)})
        self._values: Values = {}
        self._dropouts = [step for step in self.graph.order if isinstance(step, Dropout)]
        start = task.update.start if task.update else {}
        self.state: Mapping[str, Floats] = {name: np.array(x, float) for name, x in start.items()}
        self.begin(weights)

    def begin(self, weights: Floats) -> None:
        self.weights = weights
        if self.task.average:
            self.state = {**self.state, AVERAGE: weights.copy()}

    def feed(self, examples: Examples) -> None:
        self.examples = examples

    def present(self, epoch: EpochBatches) -> float:
        total = 0.0
        for start, end in pairwise(epoch.bounds.tolist()):
            loss, gradient = self._backpropagate(epoch.examples[start:end], epoch, start)
            factor = self.task.rate_factor(epoch.epoch, start / len(epoch.examples))
            self._update(gradient, loss, float(factor), partial(_noise_key, epoch, start))
            total += loss * (end - start if self.task.averaged else 1)
        return total

    def loss_and_gradient(self, examples: Indexes) -> tuple[float, Floats]:
        return self._backpropagate(examples)

    def signals(self, count: int) -> dict[str, Signals]:
        def rows(value: Any) -> Floats:
            return np.broadcast_to(self._values[value], (value.size, count)).T

        return self.training.read_signals(rows)

    def replay(self, batch: EpochBatches, factor: float) -> UpdateDetails:
        """Recomputes one batch's update, at `factor` times the rate, and returns its workings."""
        (start, end), update = batch.bounds.tolist(), self.task.update
        loss, gradient = self._backpropagate(batch.examples[start:end], batch, start)
        kept = {x.layer: _dropout_mask(x, batch, np.arange(start, end)).T for x in self._dropouts}
        groups = range(len(update.groups) if isinstance(update, ScopedUpdate) else 0)
        key_of = partial(_noise_key, batch, start)
        draws = [partial(_draw_uniform, key_of(number)) for number in groups]
        pulls = any(penalty.l1 for penalty in self.task.penalties.values())
        is_altered = pulls or self.task.signs is not None
        unpulled = self._update(gradient, loss, factor, key_of) if is_altered else None
        return UpdateDetails(gradient, kept, draws, unpulled)

    def _backpropagate(
        self, batch: Indexes, epoch: EpochBatches | None = None, position: int = 0
    ) -> tuple[float, Floats]:
        """Returns a batch's loss and gradient. `position` is where it starts in the epoch."""
        loss, gradient = 0.0, np.zeros_like(self.weights)
        scale = 1 / len(batch) if self.task.averaged else 1.0
        is_whole = self.observed or self.task.by_batch
        for rows in batches(batch, len(batch) if is_whole else self.graph.block_size):
            check_halt()
            inputs = self.examples.transposed_at(rows)
            inputs[SCALE.name], inputs[BATCH_SIZE.name] = np.array([[[scale]], [[len(batch)]]])
            for x in self._dropouts:
                inputs[x.name] = _dropout_mask(x, epoch, position + np.arange(len(rows)))
            self._values = self.graph.values(inputs, self.weights, dtype=self.task.dtype)
            loss += scale * float(self._values[self.training.loss].sum(dtype=np.float64))
            self._add_gradient(gradient, len(rows))
            position += len(rows)
        return loss, gradient

    def _add_gradient(self, flat: Floats, count: int) -> None:
        for learner, gradient in self.training.learners.items():
            by_net = np.broadcast_to(self._values[gradient], (learner.size, count))
            sources = [np.broadcast_to(self._values[x], (x.size, count)) for x in learner.sources]
            add_weight_gradients(flat, learner, by_net, sources)

    def _update(self, gradient: Floats, loss: float, factor: float, key_of: NoiseKeys) -> Floats:
        """Updates the weights and the state, and returns the new weights before any L1 pull."""
        task, update, average = self.task, self.task.update, self.state.get(AVERAGE)
        assert update
        if task.clip:
            square = np.square(gradient[task.free]).sum(dtype=np.float64)
            gradient = gradient * CLIPPING.evaluate("value", square=square, most=task.clip)
        if any(penalty.decay for penalty in task.penalties.values()):
            gradient = gradient + task.weight_decays * self.weights
        rate = (update.rate or 0) * factor
        if isinstance(update, Update):
            weights, state = self._update_each_weight(update, gradient, loss, rate)
        else:
            weights, state = self._update_each_group(update, gradient, loss, rate, key_of)
        unpulled = weights
        if any(penalty.l1 for penalty in task.penalties.values()):
            weights = PULLED.evaluate("value", weight=weights, pull=rate * task.pulls)
        if task.signs is not None:
            weights = SIGNED.evaluate("value", weight=weights, sign=task.signs)
        self.weights = np.where(task.free, weights, self.weights).astype(task.dtype)
        for parameter, running in self.training.moments.items():
            parameter.view(self.weights)[:] = self._values[running][:, 0]
        if average is not None:
            values = {"mean": average, "weight": self.weights, "share": 1 - (task.average or 0)}
            state[AVERAGE] = AVERAGED.evaluate("value", **values)
        self.state = {name: np.asarray(part) for name, part in state.items()}
        return unpulled

    def _update_each_weight(
        self, update: Update, gradient: Floats, loss: float, rate: float
    ) -> tuple[Floats, dict[str, Any]]:
        precision = np.float64 if update.counts else self.task.dtype
        gradient = gradient.astype(precision, copy=False)
        values: dict[str, Any] = {"weight": self.weights, "gradient": gradient, "loss": loss}
        for name in update.start.keys() & self.state.keys():
            part = self.state[name]
            values[name] = part.astype(precision, copy=False) if part.ndim else part.item()
        if update.paced and update.rate is not None:
            values[RATE] = self.task.pace * rate
        results = dict(update.formula(**values))
        return results.pop("weight"), results

    def _update_each_group(
        self, update: ScopedUpdate, gradient: Floats, loss: float, rate: float, key_of: NoiseKeys
    ) -> tuple[Floats, dict[str, Any]]:
        weights, state = self.weights.copy(), dict[str, Any]()
        gradient = np.where(self.task.free, gradient, 0)
        for number, group in enumerate(update.groups):
            values = {name: self.state[name] for name in map(group.key, group.state)}
            values |= {"weight": weights[group.places], "gradient": gradient[group.places]}
            key = key_of(number)
            uniform, rest = partial(_draw_uniform, key), partial(np.random.default_rng, key)
            with update.blamed():
                results = update.step(group, values | {"loss": loss, "rate": rate}, uniform, rest)
                weights[group.places] = results.pop("weight")
                state |= {k: x + np.zeros_like(self.state[k]) for k, x in results.items()}
        return weights, state


def add_weight_gradients(
    flat: Floats, learner: Operation, by_net: Floats, sources: Sequence[Floats]
) -> None:
    """Adds to `flat` each weight's gradient: d loss / d net × the input that it carries."""
    if direct := biases_or_parameter(learner):
        flat[direct.start : direct.stop] += by_net.sum(axis=1)
    for carried, (_, connection, matrix) in zip(sources, matrix_products(learner), strict=True):
        if not connection.one_hot:
            matrix.view(flat)[:, connection.selection] += by_net @ carried.T
            continue
        for code in carried.astype(np.intp):
            on = code >= 0
            np.add.at(matrix.view(flat).T, connection.columns[code[on]], by_net.T[on])


def _noise_key(epoch: EpochBatches, position: int, group: int) -> Any:
    key = randomness.epoch_key(epoch.key, epoch.epoch, Purpose.NOISE)
    return randomness.draw(randomness.draw(key, words(position)), words(group))


def _draw_uniform(key: Indexes, stream: int, shape: tuple[int, ...]) -> Any:
    noise = randomness.noise(key, words(stream), words(np.arange(math.prod(shape))))
    return (noise / randomness.NOISE_RANGE).reshape(shape)[()]


def _dropout_mask(dropout: Dropout, epoch: EpochBatches | None, positions: Indexes) -> Floats:
    """Returns dropout's multipliers, as units × examples. Outside an epoch, none is dropped."""
    if epoch is None:
        return np.ones((dropout.size, 1))
    key = randomness.epoch_key(epoch.key, epoch.epoch, Purpose.DROPOUT + dropout.layer)
    threshold = randomness.dropout_threshold(dropout.probability)
    kept = randomness.is_kept(key, words(positions), words(range(dropout.size))[:, None], threshold)
    return np.asarray(kept / (1 - dropout.probability))
