"""The epoch loop in Python, over either engine.

It serves the NumPy engine always, and the native one when a plugin must act between epochs.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, Protocol

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.encoding import Examples
from nnspec.engines import randomness, totals
from nnspec.engines.allowance import Halted, check_halt, override_allowance
from nnspec.engines.curvature import CurvatureEstimator
from nnspec.engines.engine import AVERAGE, Engine, EpochBatches, Signals
from nnspec.engines.epoch_loop import (
    SLICE_SECONDS,
    EpochLoop,
    Job,
    Snapshot,
    select_arrays_with_prefix,
)
from nnspec.engines.numpy_engine import NumpyEngine
from nnspec.engines.objective import Jacobian, TrainingObjective
from nnspec.engines.randomness import Purpose
from nnspec.engines.runner import Runner
from nnspec.engines.stopping import StopFormula
from nnspec.engines.task import Task
from nnspec.engines.update_rule import Update
from nnspec.formula import Formula
from nnspec.protocols import BatchOptimiser, Finished, State
from nnspec.tracing.formulas import CURVATURE

USUAL_EPOCHS = 100  # for which a measurement is expected, where `stop` sets no bound


class Augment(Protocol):
    """Makes the examples that each epoch trains on."""

    def unchanged(self) -> Examples:
        """Returns the examples without augmentation, in the same layout as augmented ones."""

    def __call__(self, random: np.random.Generator) -> Examples: ...


@dataclass(frozen=True, eq=False)
class Step:
    """One update's record: its batch, each layer's values, and the weights before and after."""

    epoch: int  # from 1
    rows: Indexes  # the batch's examples
    inputs: Floats
    targets: Floats
    layers: Mapping[str, Signals]
    loss: float
    rate_factor: float
    before: Floats
    after: Floats
    state_before: State
    state_after: State
    batch: EpochBatches | None = None  # with `fed`, what the NumPy engine needs to replay it
    fed: Examples | None = None


class TotalsMeasurer:
    """Measures totals, such as the loss, by a fresh pass that is compiled if `may_compile`."""

    def __init__(self, task: Task, examples: Examples, may_compile: bool) -> None:
        self.task, self.examples, self.may_compile = task, examples, may_compile
        self.jacobian = Jacobian(task, examples, may_compile)
        self._passes = min(task.epoch_bound or USUAL_EPOCHS, USUAL_EPOCHS)
        self.curvature = CurvatureEstimator(task, examples, may_compile, self._passes)
        self._runner = cache(
            lambda names: Runner(totals.build_example_terms(task, examples, names), task.dtype)
        )

    def terms_by_example(
        self, names: tuple[str, ...], weights: Floats, rows: Indexes
    ) -> Iterator[dict[str, Floats]]:
        """Yields what each example adds to the named totals, a block of examples at a time."""
        with override_allowance(may_compile=self.may_compile):
            forward = self._runner(names).bind(weights, job_examples=len(rows) * self._passes)
        return (terms for _, terms in forward.blocks(self.examples.columns, rows))

    def totals(self, names: tuple[str, ...], weights: Floats, rows: Indexes) -> dict[str, float]:
        sums = np.zeros(len(names))
        for terms in self.terms_by_example(names, weights, rows):
            sums += [terms[name].sum() for name in names]
        return dict(zip(names, sums.tolist(), strict=True))


class PythonLoop(EpochLoop):
    """Trains one network, calling its engine for each epoch or, with `step`, for each update."""

    def __init__(
        self,
        stopping: StopFormula,
        job: Job,
        watch: bool,
        engine: Engine,
        measurer: TotalsMeasurer,
        augment: Augment | None,
    ) -> None:
        super().__init__(stopping, job, watch)
        self.engine, self.measurer, self.augment = engine, measurer, augment
        self.examples = self.fed = examples = measurer.examples
        self.rows = {x: examples.of_rows(getattr(job.rows, x)) for x in stopping.parts}
        self.kept = engine.weights.copy()
        self._key = randomness.derive_restart_key(job.seed, job.restarts[0])
        self.stop_state = {name: np.array([value]) for name, value in stopping.start.items()}
        self._rules = {label: dict(rule.start) for label, rule in stopping.python_rules.items()}
        optimiser = self.task.optimiser
        self._batch_optimiser = optimiser if isinstance(optimiser, BatchOptimiser) else None
        self._objective = TrainingObjective(measurer.jacobian, engine, self.rows["train"])
        self._optimiser_state: State | None = None
        self._epoch_begun: EpochBatches | None = None
        self._updates_made, self._errors_met = 0, 0.0  # by `step`, in this epoch

    @property
    def weights(self) -> Floats:
        return np.array([self.engine.state[AVERAGE] if self.task.average else self.engine.weights])

    @property
    def is_within_epoch(self) -> bool:
        return self._updates_made > 0

    def step(self) -> Step | None:
        """Makes the next update and returns its record, or returns None if training has ended."""
        if self.stop_state["epoch"][0] < 0:
            self._end_epoch(0.0)
        if self.done:
            return None
        self._refresh_curvature()
        whole = self._get_current_epoch_batches()
        step = self._update_and_record_step(
            replace(whole, bounds=whole.bounds[self._updates_made :][:2])
        )
        if self.finished:
            return None
        self._updates_made += 1
        self._errors_met += step.loss * (len(step.rows) if self.task.averaged else 1)
        if self._updates_made == len(whole.bounds) - 1:
            self._end_epoch(self._errors_met)
        return step

    def _get_current_epoch_batches(self) -> EpochBatches:
        if self._epoch_begun is None or self._epoch_begun.epoch != self.epoch:
            self._epoch_begun = self._make_batches(self.epoch)
        return self._epoch_begun

    def _refresh_curvature(self) -> None:
        """Updates the curvature estimate, if the optimiser uses one and an update is due."""
        update, epoch, job = self.task.update, self.epoch, self.job
        sampling = update.sampling if isinstance(update, Update) else None
        if not sampling or self.is_within_epoch or epoch % sampling.every:
            return
        state = self.engine.state
        earlier = state.get(CURVATURE) if epoch else None
        random = randomness.generator(job.seed, job.restarts[0], Purpose.CURVATURE, epoch)
        weights, rows = self.engine.weights, self.rows["train"]
        estimate = self.measurer.curvature.refresh(earlier, weights, rows, sampling, random)
        self.engine.state = {**state, CURVATURE: estimate.astype(self.task.dtype)}

    def _update_and_record_step(self, batch: EpochBatches) -> Step:
        """Makes one batch's update, and returns its record with every unit's values."""
        rows = batch.examples[slice(*batch.bounds)]
        before, state = self._copy_weights_and_state()
        if self._batch_optimiser is not None:
            loss = self.engine.loss_and_gradient(rows)[0]
            signals = self.engine.signals(len(rows))
            self._step_batch_optimiser(batch.epoch)
        else:
            loss = self.engine.present(batch) / (len(rows) if self.task.averaged else 1)
            signals = self.engine.signals(len(rows))
        factor = self.task.rate_factor(batch.epoch, batch.bounds[0] / len(batch.examples))
        after, new_state = self._copy_weights_and_state()
        inputs, targets = self.fed.write_out(rows)
        return Step(
            batch.epoch + 1, rows, inputs, targets, signals, loss, float(factor),
            before, after, state, new_state, batch, self.fed,
        )  # fmt: skip

    def _copy_weights_and_state(self) -> tuple[Floats, State]:
        return self.engine.weights.copy(), dict(self._optimiser_state or self.engine.state)

    def _advance(self, most: int | None) -> None:
        until = self.clock() + SLICE_SECONDS
        curves: list[list[float]] = []
        with suppress(Halted):
            while not self.done and len(curves) != most and self.clock() < until:
                check_halt()
                running = self._train_epoch(int(self.stop_state["epoch"][0]))
                if self.finished:
                    break
                curves.append(self._run_stop_test(running))
        self._append_thinned_loss_curves(np.reshape(curves, (-1, 4, 1)))

    def _end_epoch(self, running: float) -> None:
        self._append_thinned_loss_curves(np.reshape(self._run_stop_test(running), (1, 4, 1)))

    def _train_epoch(self, epoch: int) -> float:
        """Trains for the rest of the epoch, and returns the sum of its examples' losses."""
        if epoch < 0 or self.task.optimiser is None:
            return 0.0
        if self._batch_optimiser is not None:
            return self._step_batch_optimiser(epoch)
        self._refresh_curvature()
        whole = self._get_current_epoch_batches()
        rest = replace(whole, bounds=whole.bounds[self._updates_made :])
        return self._errors_met + self.engine.present(rest)

    def _step_batch_optimiser(self, epoch: int) -> float:
        optimiser, state = self._batch_optimiser, self._optimiser_state
        assert optimiser is not None
        objective, weights = self._objective, self.engine.weights[self.task.free].astype(float)
        objective.epoch = epoch
        try:
            if state is None:
                state = self._optimiser_state = optimiser.begin(objective, weights.copy())
            weights, self._optimiser_state = optimiser.step(objective, weights.copy(), state)
        except Finished as finish:
            self.finished = str(finish)
        finally:
            self.engine.weights = objective.fill_in_frozen_weights(weights)
        if self.finished:
            self.stop_state["stopped"][:] = 1
            if not self.stopping.restores_best:
                self.kept, self.stop_state["kept_epoch"][:] = self.engine.weights.copy(), epoch
        return 0.0

    def _make_batches(self, epoch: int) -> EpochBatches:
        seed, restart = self.job.seed, self.job.restarts[0]
        if self.augment:
            random = randomness.generator(seed, restart, Purpose.AUGMENT, epoch)
            self.fed = self.augment(random)
            self.engine.feed(self.fed)
        rows, starts = (
            self.job.rows.train[self._choose_epoch_row_order(epoch)],
            self.examples.starts,
        )
        bounds = np.append(np.arange(0, len(rows), self.task.batch or len(rows)), len(rows))
        if starts is not None:
            bounds = np.append(0, np.cumsum(starts[rows + 1] - starts[rows]))[bounds]
        return EpochBatches(self.examples.of_rows(rows), np.unique(bounds), epoch, self._key)

    def _choose_epoch_row_order(self, epoch: int) -> Indexes:
        order, rows = self.task.order, self.job.rows.train
        if order == "fixed":
            return np.arange(len(rows))
        if order == "shuffled":
            key = randomness.epoch_key(self._key, epoch, Purpose.ORDER)
            return randomness.draw_permutation(len(rows), key)
        assert not isinstance(order, str)
        random = randomness.generator(self.job.seed, self.job.restarts[0], Purpose.ORDER, epoch)
        firsts = rows if self.examples.starts is None else self.examples.starts[rows]
        classed = [n for n, x in enumerate(self.task.criteria) if x.target.kind == "category"]
        classes = self.examples.actual[firsts, classed[0]] if classed else np.zeros(len(rows))
        return order.arrange(random, classes.astype(np.int64), self._measure_training_row_errors)

    def _measure_training_row_errors(self) -> Floats:
        examples, weights = self.examples, self.engine.weights
        blocks = self.measurer.terms_by_example(("error",), weights, self.rows["train"])
        losses = [terms["error"][0] for terms in blocks]
        rows = np.arange(len(self.job.rows.train))
        if examples.starts is not None:
            rows = np.repeat(rows, np.diff(examples.starts)[self.job.rows.train])
        return np.bincount(rows, np.concatenate(losses), len(self.job.rows.train)).astype(float)

    def _run_stop_test(self, running: float) -> list[float]:
        """Runs the stop condition, keeps the best weights, and returns the curves' new point."""
        (weights,), stopping = self.weights, self.stopping
        self._updates_made, self._errors_met = 0, 0.0
        values = {name: float(value[0]) for name, value in self.stop_state.items()} | self.known
        values |= {"running": running, "broken": float(weights @ np.zeros_like(weights))}
        values["seconds"] = self.clock()
        evaluate = partial(self._evaluate_score_formula, values, weights)
        for label in stopping.python_rules:
            values[label] = self._rule_says_stop(label, values["epoch"] + 1, evaluate)
        for name, value in evaluate(stopping.formula).items():
            self.stop_state[name][0] = value
        if self.stop_state["keep"][0]:
            self.kept = weights.copy()
        rate = float(np.mean((self._optimiser_state or {}).get("rate", np.nan)))
        return [*(self.stop_state[name][0] for name in ("epoch", "train", "validation")), rate]

    def _evaluate_score_formula(
        self, values: dict[str, float], weights: Floats, formula: Formula
    ) -> dict[str, Any]:
        """Evaluates a formula over the scores, after measuring the totals that it still lacks."""
        for part, rows in self.rows.items():
            lacking = [
                x
                for x in totals.list_weight_dependent_totals(formula, part)
                if f"{part}:{x}" not in values
            ]
            if "gradient" in lacking:
                lacking.remove("gradient")
                self._gradient_engine.weights = weights
                gradient = self._gradient_engine.loss_and_gradient(rows)[1]
                values[f"{part}:gradient"] = float(np.linalg.norm(gradient[self.task.free]))
            if lacking:
                sums = self.measurer.totals(tuple(lacking), weights, rows)
                values |= {f"{part}:{name}": total for name, total in sums.items()}
        return formula(**values)

    @cached_property
    def _gradient_engine(self) -> NumpyEngine:
        return NumpyEngine(self.task, self.examples, self.engine.weights)

    def _rule_says_stop(self, label: str, epoch: float, evaluate: Callable[[Formula], Any]) -> bool:

        def lookup(name: str) -> Any:
            if name == "names":
                return self.stopping.score_names
            score = evaluate(Formula({name: self.stopping.score(name).node}))[name]
            return int(score) if name == "epoch" else score

        rule = self.stopping.python_rules[label]
        if epoch == 0 and not rule.from_start:
            return False
        results = dict(rule.formula(lookup=lookup, **self._rules[label]))
        stop = bool(results.pop("stop"))
        self._rules[label] = results
        return stop

    def _state_arrays(self) -> Snapshot:
        arrays: dict[str, Any] = {"weights": self.engine.weights, "kept": self.kept}
        arrays |= self.engine.state
        within = {"made": self._updates_made, "met": self._errors_met}
        states = {"optimiser": self._optimiser_state or {}}
        states["within"] = within if self.is_within_epoch else {}
        for label, state in (states | self._rules).items():
            arrays |= {f"{label}:{name}": value for name, value in state.items()}
        return {name: np.array([value]) for name, value in arrays.items()}

    def _restore(self, snapshot: Mapping[str, Array]) -> None:
        def plain(prefix: str) -> dict[str, Any]:
            arrays = select_arrays_with_prefix(prefix, snapshot).items()
            return {name: value[0] if value.ndim > 1 else value.item() for name, value in arrays}

        self.engine.weights, self.kept = snapshot["weights"][0], snapshot["kept"][0]
        self.engine.state = {name: np.asarray(snapshot[name][0]) for name in self.engine.state}
        self._optimiser_state = plain("optimiser:") or None
        if within := plain("within:"):
            self._updates_made, self._errors_met = within["made"], within["met"]
        self._rules = {label: plain(f"{label}:") for label in self._rules}
