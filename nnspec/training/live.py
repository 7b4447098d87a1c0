"""One network of a spec, trained by hand: some epochs or one update at a time."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nnspec.arrays import Floats
from nnspec.compiler import Compiled
from nnspec.engines import EpochLoop, Step
from nnspec.engines.epoch_loop import Outcome, Snapshot
from nnspec.engines.python_loop import PythonLoop
from nnspec.engines.update_rule import Update
from nnspec.model import Model
from nnspec.plan import Call, Comparison, Junction, Plan
from nnspec.training.folds import model_of
from nnspec.training.prepare import Workspace
from nnspec.training.recording import StepSource
from nnspec.training.restarts import at_limits, restart_rows
from nnspec.training.result import Fit, TrainedNetwork
from nnspec.training.scheduler import Scheduler

MOST_PATH_POINTS = 5000


class LiveRun:
    """One restart of a plan. It takes the same course as in a whole run of the spec."""

    def __init__(self, compiled: Compiled, plan: Plan, restart: int = 0) -> None:
        self.compiled, self.plan, self.restart = compiled, plan, restart
        workspace = Workspace.of(compiled, watch=True)
        alone: dict[str, Any] = {"checkpoint": None, "cluster": None, "jobs": 1, "networks": 1}
        self._scheduler = Scheduler(compiled, workspace, paused=False, readable=False, **alone)
        rows = compiled.fitted.rows
        self.setup = self._scheduler.prepare(at_limits(plan, compiled.registry), rows.train)
        self.rows = restart_rows(compiled.dataset, plan, rows)[restart]
        self.source = StepSource(self.setup, compiled.dataset.table)
        self.has_two_weights = np.count_nonzero(self.setup.task.free) == 2
        self.reset()

    def reset(self) -> None:
        """Goes back to the starting weights."""
        self._loop, self._is_observed = self._start(observed=False), False
        self._loop.advance(self._scheduler.halt, until=0)
        self.first_weights = self.weights
        self.changes: list[int] = []  # the epochs at which the plan was changed
        self.path: list[Floats] = []  # of the free weights, if there are just two
        self._extend_path()

    @property
    def epoch(self) -> int:
        return self._loop.epoch

    @property
    def done(self) -> bool:
        return self._loop.done

    @property
    def has_begun(self) -> bool:
        return self.epoch > 0 or self._is_within_epoch

    @property
    def weights(self) -> Floats:
        """As they stand; or, once training has ended well, those that it keeps."""
        outcome = self.outcome() if self.done else None
        if outcome and not outcome.stopped.diverged:
            return outcome.weights
        weights: Floats = self._loop.weights[0]
        return weights

    def outcome(self) -> Outcome:
        return self._loop.outcomes()[0]

    def advance(self, until: int) -> None:
        """Trains for a short while, but not beyond the epoch `until`."""
        if not self._is_within_epoch:
            self._switch(observed=False)
        is_followed = self.has_two_weights and len(self.path) < MOST_PATH_POINTS
        last = self.epoch + 1 if is_followed or self._is_observed else until
        self._loop.advance(self._scheduler.halt, last)
        self._extend_path()

    def step(self) -> Step | None:
        """Makes one update, unless training has ended."""
        self._switch(observed=True)
        assert isinstance(self._loop, PythonLoop)
        step = self._loop.step(self._scheduler.halt)
        self._extend_path()
        return step

    def take_over(self, earlier: "LiveRun") -> None:
        """Goes on from where another run stands, if that is well defined.

        The plans may differ in the optimiser's numbers, the decay and the bounds of `stop`. A run
        that has ended goes on only if nothing but `stop` has changed.
        """
        old, new = earlier.plan, self.plan
        is_alike = earlier.restart == self.restart and _lasting(old) == _lasting(new)
        is_changed = (old.train, old.stop) != (new.train, new.stop)
        has_ended = earlier.done and (old.train != new.train or earlier.outcome().stopped.diverged)
        if not (is_alike and earlier.has_begun) or (has_ended and is_changed):
            return
        if not self._has_rows_of(earlier):  # its file has changed
            return
        self._is_observed = earlier._is_within_epoch
        self._loop = self._start(self._is_observed)
        snapshot = earlier._loop.snapshot()
        if is_changed:
            snapshot = self._adapted(snapshot, earlier)
        self._loop.restore(snapshot)
        self.path, self.changes = earlier.path, earlier.changes + [self.epoch] * is_changed

    def model(self) -> Model | None:
        """The model of `weights`, unless training has diverged."""
        outcome = self.outcome()
        own = TrainedNetwork(
            self.restart, self.rows, self.weights, outcome.stopped, outcome.history, ()
        )
        return model_of(self._scheduler, Fit(self.plan, self.setup, (own,)))

    def _has_rows_of(self, other: "LiveRun") -> bool:
        ours, theirs = ([x.rows.train, *x.setup.examples.arrays.values()] for x in (self, other))
        return all(map(partial(np.array_equal, equal_nan=True), ours, theirs))

    def _adapted(self, snapshot: Snapshot, earlier: "LiveRun") -> Snapshot:
        """State that a changed setting starts, such as an adaptive rate, starts again from it."""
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

    def _start(self, observed: bool) -> EpochLoop:
        task, seed, rows = self.setup.compiled_task, self.plan.train.seed, self.rows
        if observed:
            return task.observed(seed, self.restart, rows.train, rows.validation)
        return task.start(seed, [self.restart], rows.train, rows.validation)

    def _switch(self, observed: bool) -> None:
        """Moves between the loop that trains quickly and the one that shows every unit's part."""
        if observed != self._is_observed:
            loop = self._start(observed)
            loop.restore(loop.snapshot() | self._loop.snapshot())
            self._loop, self._is_observed = loop, observed

    def _extend_path(self) -> None:
        if self.has_two_weights:
            self.path[MOST_PATH_POINTS:] = [self._loop.weights[0][self.setup.task.free]]


def _lasting(plan: Plan) -> object:
    """What cannot change while a network trains."""

    def shape(condition: Any) -> object:
        if isinstance(condition, Junction):
            return condition.operator, *map(shape, condition.conditions)
        return condition.name if isinstance(condition, Comparison) else condition.call

    call = plan.train.optimiser
    fixed = call and Call(
        call.name, {k: v for k, v in call.arguments.items() if type(v) is not float}
    )
    train = replace(plan.train, optimiser=fixed, decay=0.0)
    return plan.data, plan.inputs, plan.targets, plan.split, plan.layers, train, shape(plan.stop)
