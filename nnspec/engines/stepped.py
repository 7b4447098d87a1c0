"""The epoch loop in Python, over either engine's machine.

It serves the NumPy engine always, and the native one when a plugin must act between epochs.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count, pairwise
from typing import Any

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.encoding.examples import Examples
from nnspec.engines import backpropagation, randomness, totals
from nnspec.engines.machine import Halt, Halted, Machine, Presentation, Signals
from nnspec.engines.objective import TrainingObjective
from nnspec.engines.randomness import Purpose, words
from nnspec.engines.referee import Referee
from nnspec.engines.reference import ReferenceMachine
from nnspec.engines.run import SLICE_SECONDS, Job, Run, Snapshot, examples_of, under
from nnspec.formula import Formula
from nnspec.protocols import BatchOptimiser, Finished, State

Augment = Callable[[np.random.Generator], tuple[Floats, Floats]]


@dataclass(frozen=True, eq=False)
class Step:
    """One update, as the engine made it."""

    epoch: int  # from 1
    rows: Indexes  # the batch's examples
    inputs: Floats
    targets: Floats
    layers: Mapping[str, Signals]
    loss: float
    rate_multiple: float
    before: Floats
    after: Floats
    state_before: State
    state_after: State


class SteppedRun(Run):
    def __init__(
        self,
        referee: Referee,
        job: Job,
        watch: bool,
        machine: Machine,
        examples: Examples,
        known: Mapping[str, float],
        augment: Augment | None,
    ) -> None:
        super().__init__(referee, job, watch, known)
        self.machine, self.examples, self.augment = machine, examples, augment
        self.rows = job.examples(examples)
        self.kept = machine.weights.copy()
        self.fed = examples.inputs, examples.targets
        self._key = randomness.run_key(job.seed, job.restarts[0])
        self._ledger = {name: np.array([value]) for name, value in referee.start.items()}
        self._rules = {label: dict(rule.start) for label, rule in referee.python_rules.items()}
        self._optimiser = self.task.optimiser
        self._is_whole = isinstance(self._optimiser, BatchOptimiser)
        self._objective = TrainingObjective(self.task, machine, examples, self.rows["train"])
        self._state: State | None = None  # a batch optimiser's

    @property
    def ledger(self) -> Mapping[str, Floats]:
        return self._ledger

    def steps(self) -> Iterator[Step]:
        """Trains one update at a time, for as long as the stop condition allows."""
        halt = Halt()
        self._judge(0.0, halt)
        for epoch in count():
            if self.done:
                return
            running = 0.0
            for batch in self._batches(epoch):
                step = self._observe(batch, halt)
                running += step.loss * (len(step.rows) if self.task.averaged else 1)
                if self.finished:
                    return
                yield step
            self._judge(running, halt)

    def _batches(self, epoch: int) -> Iterator[Presentation]:
        whole = self._presentation(epoch)
        for bounds in pairwise(whole.bounds):
            yield Presentation(whole.examples, np.array(bounds), epoch, whole.key)

    def _observe(self, batch: Presentation, halt: Halt) -> Step:
        rows = batch.examples[slice(*batch.bounds)]
        before, state = self.machine.weights.copy(), dict(self._state or self.machine.state)
        if self._is_whole:
            loss = self.machine.loss_and_gradient(rows, halt)[0]
            signals = self.machine.signals(len(rows))
            self._step_whole(batch.epoch, halt)
        else:
            loss = self.machine.present(batch, halt) / (len(rows) if self.task.averaged else 1)
            signals = self.machine.signals(len(rows))
        multiple = self.task.rate_multiple(batch.epoch, batch.bounds[0] / len(batch.examples))
        after, new_state = self.machine.weights.copy(), dict(self._state or self.machine.state)
        inputs, targets = (values[rows] for values in self.fed)
        return Step(
            batch.epoch + 1, rows, inputs, targets, signals, loss, float(multiple),
            before, after, state, new_state,
        )  # fmt: skip

    def _advance(self, halt: Halt, most: int | None) -> None:
        until = self.clock() + SLICE_SECONDS
        curves: list[list[float]] = []
        with suppress(Halted):
            while not self.done and len(curves) != most and self.clock() < until:
                halt.check()
                running = self._train(int(self._ledger["epoch"][0]), halt)
                if self.finished:
                    break
                self._judge(running, halt)
                rate = (self._state or {}).get("rate", np.nan)
                names = ("epoch", "train", "validation")
                curves.append([*(self._ledger[name][0] for name in names), float(np.mean(rate))])
        self._record(np.reshape(curves, (-1, 4, 1)))

    def _train(self, epoch: int, halt: Halt) -> float:
        if epoch < 0 or self._optimiser is None:
            return 0.0
        if self._is_whole:
            return self._step_whole(epoch, halt)
        return self.machine.present(self._presentation(epoch), halt)

    def _step_whole(self, epoch: int, halt: Halt) -> float:
        assert isinstance(self._optimiser, BatchOptimiser)
        objective, weights = self._objective, self.machine.weights[self.task.free].astype(float)
        objective.halt, objective.epoch = halt, epoch
        try:
            if self._state is None:
                self._state = self._optimiser.begin(objective, weights.copy())
            weights, self._state = self._optimiser.step(objective, weights.copy(), self._state)
        except Finished as finish:
            self.finished = str(finish)
        finally:
            self.machine.weights = objective.whole(weights)
        if self.finished:
            self._ledger["stopped"][:] = 1
            if not self.referee.restores_best:
                self.kept, self._ledger["kept_epoch"][:] = self.machine.weights.copy(), epoch
        return 0.0

    def _presentation(self, epoch: int) -> Presentation:
        seed, restart = self.job.seed, self.job.restarts[0]
        if self.augment:
            self.fed = self.augment(randomness.generator(seed, restart, Purpose.AUGMENT, epoch))
            self.machine.feed(*self.fed)
        rows, starts = self.job.train[self._order(epoch)], self.examples.starts
        bounds = np.append(np.arange(0, len(rows), self.task.batch or len(rows)), len(rows))
        if starts is not None:
            bounds = np.append(0, np.cumsum(starts[rows + 1] - starts[rows]))[bounds]
        return Presentation(examples_of(rows, starts), np.unique(bounds), epoch, self._key)

    def _order(self, epoch: int) -> Indexes:
        order, rows = self.task.order, self.job.train
        if order == "fixed":
            return np.arange(len(rows))
        if order == "shuffled":
            key = randomness.epoch_key(words(self._key), words(epoch), words(Purpose.ORDER))
            return randomness.shuffle(len(rows), key)
        assert not isinstance(order, str)
        random = randomness.generator(self.job.seed, self.job.restarts[0], Purpose.ORDER, epoch)
        firsts = rows if self.examples.starts is None else self.examples.starts[rows]
        classed = [n for n, target in enumerate(self.task.criteria) if target.kind == "category"]
        classes = self.examples.actual[firsts, classed[0]] if classed else np.zeros(len(rows))
        return order.arrange(random, classes.astype(np.int64), self._row_errors)

    def _row_errors(self) -> Floats:
        network, examples, weights = self.task.network, self.examples, self.machine.weights
        losses = []
        for block in backpropagation.blocks(self.rows["train"], backpropagation.row_width(network)):
            last = network.forward(weights, examples.inputs[block])[network.output.name]
            losses.append(
                backpropagation.output_deltas(self.task, last, examples.targets[block])[0]
            )
        rows = np.arange(len(self.job.train))
        if examples.starts is not None:
            rows = np.repeat(rows, np.diff(examples.starts)[self.job.train])
        return np.bincount(rows, np.concatenate(losses), len(self.job.train)).astype(float)

    def _judge(self, running: float, halt: Halt) -> None:
        weights, referee = self.machine.weights, self.referee
        values = {name: float(value[0]) for name, value in self._ledger.items()} | self.known
        values |= {"running": running, "broken": float(weights @ np.zeros_like(weights))}
        values["seconds"] = self.clock()
        evaluate = partial(self._evaluate, values, weights, halt)
        for label in referee.python_rules:
            values[label] = self._consult(label, values["epoch"] + 1, evaluate)
        for name, value in evaluate(referee.formula).items():
            self._ledger[name][0] = value
        if self._ledger["keep"][0]:
            self.kept = weights.copy()

    def _evaluate(
        self, values: dict[str, float], weights: Floats, halt: Halt, formula: Formula
    ) -> dict[str, Any]:
        """A formula over the scores, after measuring the totals that it still lacks."""
        for name in sorted(formula.variables):
            part, _, what = name.partition(":")
            if name not in values and what == "gradient":
                plain = ReferenceMachine(self.task, self.examples, weights)
                gradient = plain.loss_and_gradient(self.rows[part], halt)[1]
                values[name] = float(np.linalg.norm(gradient[self.task.free]))
            elif name not in values:
                values |= totals.measure(
                    self.task, weights, self.examples, part, self.rows[part], halt
                )
        return formula(**values)

    def _consult(self, label: str, epoch: float, evaluate: Callable[[Formula], Any]) -> bool:
        def lookup(name: str) -> Any:
            if name == "names":
                return self.referee.score_names
            score = evaluate(Formula({name: self.referee.score(name).node}))[name]
            return int(score) if name == "epoch" else score

        rule = self.referee.python_rules[label]
        if epoch == 0 and not rule.from_start:
            return False
        results = dict(rule.formula(lookup=lookup, **self._rules[label]))
        stop = bool(results.pop("stop"))
        self._rules[label] = results
        return stop

    def _arrays(self) -> Snapshot:
        arrays = {"weights": self.machine.weights, "kept": self.kept, **self.machine.state}
        arrays |= {f"optimiser:{name}": value for name, value in (self._state or {}).items()}
        for label, state in self._rules.items():
            arrays |= {f"{label}:{name}": value for name, value in state.items()}
        return {name: np.array([value]) for name, value in arrays.items()}

    def _restore(self, snapshot: Mapping[str, Array]) -> None:
        def plain(prefix: str) -> dict[str, Any]:
            arrays = under(prefix, snapshot).items()
            return {name: value[0] if value.ndim > 1 else value.item() for name, value in arrays}

        self.machine.weights, self.kept = snapshot["weights"][0], snapshot["kept"][0]
        self.machine.state = {name: np.asarray(snapshot[name][0]) for name in self.machine.state}
        self._state = plain("optimiser:") or None
        self._rules = {label: plain(f"{label}:") for label in self._rules}
