"""One network of a spec, trained by hand: some epochs or one update at a time."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nnspec.arrays import Floats
from nnspec.compiler import Compiled
from nnspec.engines import EpochLoop, Step, TrainedNetwork
from nnspec.engines.epoch_loop import Snapshot
from nnspec.engines.python_loop import PythonLoop
from nnspec.engines.update_rule import Update
from nnspec.network.scores import ScoresByPart, parts_to_judge_by
from nnspec.plan import Call, Comparison, Junction, Plan
from nnspec.training.diagnosis import with_diagnostics
from nnspec.training.ensemble import TrainedPlan
from nnspec.training.finishing import build_result, complete_final_result
from nnspec.training.prepare import Workspace
from nnspec.training.recording import TraceContext
from nnspec.training.restarts import as_trained_plan, split_rows_for_restarts, with_epoch_limits
from nnspec.training.result import Result
from nnspec.training.scheduler import Scheduler
from nnspec.training.scoring import rows_by_part
from nnspec.training.selection import select_ensemble

MOST_PATH_POINTS = 5000


class LiveRun:
    """One network that the live page trains step by step, just as `nnspec run` would train it."""

    def __init__(self, compiled: Compiled, plan: Plan, restart: int = 0) -> None:
        self.compiled, self.plan, self.restart = compiled, plan, restart
        self._scheduler = Scheduler(compiled, Workspace.of(compiled, watch=True))
        rows = compiled.fitted.rows
        limited = with_epoch_limits(plan, compiled.registry)
        self._prepared = self._scheduler.prepare(limited, rows.train)
        self.rows = split_rows_for_restarts(compiled.dataset, plan, rows)[restart]
        self.setup = self._prepared.for_restart(self.rows)
        self.parts = rows_by_part(self.rows, "test")
        # Whoever watches is still tuning, so test rows serve only where none are for validation.
        self.judged_part = parts_to_judge_by(self.parts.keys() & {"validation"} or self.parts)[0]
        [self._job] = self.setup.compiled_task.make_jobs(plan.train.seed, [restart], self.rows)
        self.source = TraceContext(self.setup, compiled.dataset.table)
        self.has_two_weights = np.count_nonzero(self.setup.task.free) == 2
        self.reset()

    def reset(self) -> None:
        """Restarts training from the starting weights."""
        self._loop, self._is_observed = self._start_epoch_loop(observed=False), False
        self._loop.advance(self._scheduler.halt, until=0)
        self.first_weights = self.weights
        self.changes: list[int] = []  # the epochs at which the plan was changed
        self.earlier_plans: list[Plan] = []  # that trained it before those changes
        self.path: list[Floats] = []  # of the free weights, if there are just two
        self._record_weight_history()

    @property
    def epoch(self) -> int:
        return self._loop.epoch

    @property
    def done(self) -> bool:
        return self._loop.done

    @property
    def has_diverged(self) -> bool:
        return self.done and self.network().stopped.diverged

    @property
    def weights(self) -> Floats:
        """The current weights or, once training has ended without diverging, the kept weights."""
        if self.done and not (network := self.network()).stopped.diverged:
            return network.weights
        weights: Floats = self._loop.weights[0]
        return weights

    def network(self) -> TrainedNetwork:
        """Returns the network as it would be if training ended now."""
        return self._loop.networks()[0]

    def advance(self, until: int) -> None:
        """Trains for a short while, but not beyond the epoch `until`."""
        if not self._is_within_epoch:
            self._set_unit_recording(observed=False)
        is_followed = self.has_two_weights and len(self.path) < MOST_PATH_POINTS
        last = self.epoch + 1 if is_followed or self._is_observed else until
        self._loop.advance(self._scheduler.halt, last)
        self._record_weight_history()

    def step(self) -> Step | None:
        """Makes one weight update and returns its record, or None if training has ended."""
        self._set_unit_recording(observed=True)
        assert isinstance(self._loop, PythonLoop)
        step = self._loop.step()
        self._record_weight_history()
        return step

    def preview_step(self) -> Step | None:
        """Returns the weight update that `step` would make, without making it."""
        loop = self._copy_epoch_loop(observed=True)
        assert isinstance(loop, PythonLoop)
        return loop.step()

    def can_continue_with(self, plan: Plan) -> bool:
        """Tells whether training can continue from its present state under a changed plan.

        The plans may differ in the optimiser's numbers, the decay and the bounds of `stop`. A run
        that has ended goes on only if nothing but `stop` has changed.
        """
        is_retuned, has_new_stop = self.plan.train != plan.train, self.plan.stop != plan.stop
        has_ended = self.done and (is_retuned or (has_new_stop and self.has_diverged))
        has_begun = self.epoch > 0 or self._is_within_epoch
        return (
            has_begun
            and not has_ended
            and _extract_unchangeable_settings(self.plan) == _extract_unchangeable_settings(plan)
        )

    def continue_from(self, earlier: "LiveRun") -> None:
        """Continues from an earlier run's training state, if its plan and rows allow that."""
        if earlier.restart != self.restart or not earlier.can_continue_with(self.plan):
            return
        is_changed = (earlier.plan.train, earlier.plan.stop) != (self.plan.train, self.plan.stop)
        if not self._has_same_rows_as(earlier):  # its file has changed
            return
        self._is_observed = earlier._is_within_epoch
        self._loop = self._start_epoch_loop(self._is_observed)
        snapshot = earlier._loop.snapshot()
        if is_changed:
            snapshot = self._reset_changed_settings_state(snapshot, earlier)
        self._loop.restore(snapshot)
        self.path, self.changes = earlier.path, earlier.changes + [self.epoch] * is_changed
        has_trained = is_changed and earlier.changes[-1:] != [self.epoch]
        self.earlier_plans = earlier.earlier_plans + [earlier.plan] * has_trained

    def result(self, weights: Floats) -> Result:
        """Returns the `Result`, with model and scores, of a run that ended with these weights."""
        result = build_result(self._scheduler, [self._as_trained_plan(weights)], "test")
        result = complete_final_result(self._scheduler.compiled, result)
        result = replace(result, seconds={"train": self._loop.seconds})
        return with_diagnostics(result, (), self.compiled.registry)

    def scores(self, weights: Floats) -> ScoresByPart:
        """Returns the scores at these weights. It builds a whole model only to forecast."""
        series, halt = self.compiled.dataset.series, self._scheduler.halt
        if self.plan.forecast or (series and series.has_gaps):
            return self.result(weights).scores
        return select_ensemble([self._as_trained_plan(weights)], halt, "test").scores

    def calibrated_weights(self, weights: Floats) -> Floats:
        """Returns the weights with any calibration folded in, as a saved model would have them."""
        if not self.plan.train.calibrate:
            return weights
        return self._as_trained_plan(weights).restarts[0].weights

    def _as_trained_plan(self, weights: Floats) -> TrainedPlan:
        network = replace(self.network(), weights=weights, path=())
        return as_trained_plan(self.plan, self._prepared, [network], self._scheduler.halt)

    def _has_same_rows_as(self, other: "LiveRun") -> bool:
        ours, theirs = ([x.rows.train, *x.setup.examples.arrays.values()] for x in (self, other))
        return all(map(partial(np.array_equal, equal_nan=True), ours, theirs))

    def _reset_changed_settings_state(self, snapshot: Snapshot, earlier: "LiveRun") -> Snapshot:
        """Returns an earlier run's snapshot, with the state of each changed setting reset."""
        fresh, old, new = self._loop.snapshot(), earlier.setup.task.update, self.setup.task.update
        renewed = {"ledger:stopped", "finished"}
        if earlier.plan.train != self.plan.train:
            snapshot = {k: v for k, v in snapshot.items() if not k.startswith("optimiser:")}
        if isinstance(old, Update) and isinstance(new, Update):
            renewed |= {k for k, start in new.start.items() if np.any(start != old.start.get(k))}
        return fresh | {name: value for name, value in snapshot.items() if name not in renewed}

    @property
    def _is_within_epoch(self) -> bool:
        return isinstance(self._loop, PythonLoop) and self._loop.is_within_epoch

    def _start_epoch_loop(self, observed: bool) -> EpochLoop:
        task = self.setup.compiled_task
        return task.start_in_python(self._job, observed) if observed else task.start(self._job)

    def _set_unit_recording(self, observed: bool) -> None:
        """Turns the recording of each unit's values on or off, by replacing the epoch loop."""
        if observed != self._is_observed:
            self._loop, self._is_observed = self._copy_epoch_loop(observed), observed

    def _copy_epoch_loop(self, observed: bool) -> EpochLoop:
        loop = self._start_epoch_loop(observed)
        loop.restore(loop.snapshot() | self._loop.snapshot())
        return loop

    def _record_weight_history(self) -> None:
        if self.has_two_weights:
            self.path[MOST_PATH_POINTS:] = [self._loop.weights[0][self.setup.task.free]]


def _extract_unchangeable_settings(plan: Plan) -> object:
    """Returns the parts of a plan that cannot change while a network trains."""

    def shape(condition: Any) -> object:
        if isinstance(condition, Junction):
            return condition.operator, *map(shape, condition.conditions)
        return condition.name if isinstance(condition, Comparison) else condition.call

    if call := plan.train.optimiser:
        call = Call(call.name, {k: v for k, v in call.arguments.items() if type(v) is not float})
    train = replace(plan.train, optimiser=call, decay=0.0)
    return plan.data, plan.inputs, plan.targets, plan.split, plan.layers, train, shape(plan.stop)
