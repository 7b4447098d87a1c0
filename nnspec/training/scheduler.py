"""Deciding when and where each network trains: on which core or worker, or not yet.

Folds, trials and restarts are nested, and any number of their items may be at work at once.
The first running loop is the one that a single core would be training. Stepping advances it.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import TYPE_CHECKING, Literal

from nnspec.arrays import Floats, Indexes
from nnspec.compiler import Compiled
from nnspec.dataset import Partition, fit_encoding
from nnspec.diagnostics import Diagnostic
from nnspec.encoding import Encoding
from nnspec.engines import EpochLoop, Halt, TrainedNetwork
from nnspec.engines.epoch_loop import Job
from nnspec.plan import Plan
from nnspec.support.resources import Cores, Position
from nnspec.training.checkpoint import Checkpoint
from nnspec.training.prepare import PreparedPlan, Workspace, prepare

if TYPE_CHECKING:
    from nnspec.training.cluster import Cluster

FRAME_SECONDS = 1 / 60  # between copies of the weights, where they can be read
# Bounds on the restarts whose first weights are drawn together.
RESTARTS_AT_ONCE, WEIGHTS_AT_ONCE = 256, 2**16

Phase = Literal["running", "paused", "cancelling", "cancelled", "finished", "failed"]


@dataclass(frozen=True)
class TrainingStatus:
    """A run's progress. `network`, `epoch` and `scores` describe the first network in training."""

    state: Phase
    networks: int  # that there are to train, over all restarts, folds and trials
    finished: int
    share: float | None  # of the work, if no loop stops early; None if nothing bounds it
    diagnostics: tuple[Diagnostic, ...]  # the warnings and notes of training so far
    network: str | None
    epoch: int | None
    scores: Mapping[str, float]  # the latest losses
    candidate: str | None = None  # the name that the spec gives that loop's candidate


@dataclass(frozen=True, eq=False)
class WeightsSnapshot:
    """A network's weights at the end of an epoch, with what is needed to score them."""

    setup: PreparedPlan
    rows: Partition
    weights: Floats


@dataclass(eq=False)
class ActiveEpochLoop:
    """An epoch loop that is in progress, with its latest weights and its pause state."""

    name: str
    loop: EpochLoop
    view: WeightsSnapshot | None
    allowed: int = 0  # the epoch up to which it may train during a pause
    is_waiting: bool = False

    @property
    def label(self) -> str:
        """The name of the loop's furthest-trained restart, as in `fold2/restart0`."""
        return f"{self.name}/restart{self.loop.job.restarts[_furthest_restart_index(self.loop)]}"

    @property
    def is_paused(self) -> bool:
        """Whether the loop has reached the epoch at which it must wait during a pause."""
        return self.loop.seconds > 0 and self.loop.epoch >= self.allowed


class PauseController:
    """Tracks the running epoch loops, so that they can be paused, stepped and reported on."""

    def __init__(self, cores: Cores, halt: Halt, networks: int, paused: bool) -> None:
        self.seconds = 0.0  # in which anything was training
        self._cores, self._changed, self._halt = cores, cores.changed, halt
        self._networks, self._finished = networks, 0
        self._paused, self.has_ended = paused, False
        self._loops: dict[Position, ActiveEpochLoop] = {}
        self._candidates: dict[Position, str | None] = {}
        self._last_view: WeightsSnapshot | None = None
        self._since = 0.0

    # For the threads that train.

    @contextmanager
    def tracking_loop(self, active: ActiveEpochLoop) -> Iterator[None]:
        """Counts the loop as in progress within a `with` block, and afterwards as finished."""
        with self._lock_for_state_change():
            self._loops[self._cores.position] = active
        try:
            yield
        finally:
            with self._lock_for_state_change():
                del self._loops[self._cores.position]
                self._finished += len(active.loop.job.restarts)
                self._last_view = active.view

    def forgo(self, networks: int) -> None:
        """Lowers the count of networks to train by this many, which turn out not to be needed."""
        with self._changed:
            self._networks -= networks

    def add_network(self) -> None:
        """Counts one more network to train than was known at the start."""
        with self._changed:
            self._networks += 1

    def name_candidate(self, name: str | None) -> None:
        """Records the name of the candidate that the calling thread trains, for the status."""
        with self._changed:
            self._candidates[self._cores.position] = name

    def wait_while_paused(self, active: ActiveEpochLoop) -> int | None:
        """Blocks while the loop is paused. Returns the epoch of its next pause, or None."""
        with self._changed:
            if self._is_pausing and active.is_paused:
                with self._lock_for_state_change():
                    active.is_waiting = True
                self._changed.wait_for(lambda: not (self._is_pausing and active.is_paused))
                with self._lock_for_state_change():
                    active.is_waiting = False
            return active.allowed if self._paused else None

    def end(self) -> None:
        with self._lock_for_state_change():
            self.has_ended = True

    # For the handle.

    def pause(self) -> None:
        with self._lock_for_state_change():
            self._paused = True
            for active in self._loops.values():
                active.allowed = 0
        self.step(0)

    def resume(self) -> None:
        with self._lock_for_state_change():
            self._paused = False

    def cancel(self) -> None:
        with self._lock_for_state_change():
            self._halt.set()

    def step(self, epochs: int) -> None:
        """Pauses training, runs the first active loop for `epochs` more, and waits for it."""
        with self._changed:
            self._paused = True
            self._await_pause()
            if self._is_fully_paused:
                front = self._loops[self._cores.front]
                front.allowed = front.loop.epoch + epochs
                self._changed.notify_all()
                try:
                    self._await_pause()
                except KeyboardInterrupt:
                    front.allowed = 0
                    raise

    def latest_weights(self) -> WeightsSnapshot | None:
        """Returns the latest weights of the first running loop, or else of the last to end."""
        with self._changed:
            self._changed.wait_for(lambda: self._loops or self._finished or self.has_ended)
            return self._loops[min(self._loops)].view if self._loops else self._last_view

    def status(self, notes: Sequence[Diagnostic]) -> TrainingStatus:
        with self._changed:
            position = min(self._loops, default=())
            front = self._loops.get(position)
            names = [name for at, name in self._candidates.items() if position[: len(at)] == at]
            loops, finished = [active.loop for active in self._loops.values()], self._finished
            state: Phase = "paused" if self._is_fully_paused else "running"
        bounded = [(loop, bound) for loop in loops if (bound := loop.task.epoch_bound)]
        begun = [len(loop.job.restarts) * loop.epoch / bound for loop, bound in bounded]
        share = min(1.0, (finished + sum(begun)) / self._networks) if begun or finished else None
        return TrainingStatus(
            state="cancelling" if self._halt.is_set() else state,
            networks=self._networks,
            finished=finished,
            share=share,
            diagnostics=tuple(notes),
            network=front.label if front else None,
            epoch=front.loop.epoch if front else None,
            scores=front.loop.latest if front else {},
            candidate=names[0] if names else None,
        )

    @property
    def _is_pausing(self) -> bool:
        return self._paused and not self._halt.is_set()

    @property
    def _is_fully_paused(self) -> bool:
        """Whether every epoch loop is paused, and no thread is about to begin another."""
        all_held = all(x.is_waiting and x.is_paused for x in self._loops.values())
        in_loops = bool(self._loops) and self._cores.innermost == self._loops.keys()
        return self._is_pausing and all_held and in_loops

    def _await_pause(self) -> None:
        self._changed.wait_for(lambda: self._is_fully_paused or self.has_ended or not self._paused)

    @contextmanager
    def _lock_for_state_change(self) -> Iterator[None]:
        """Holds the lock, brings `seconds` up to date, and afterwards wakes those who wait."""
        with self._changed:
            now = time.perf_counter()
            if not all(active.is_waiting for active in self._loops.values()):
                self.seconds += now - self._since
            self._since = now
            yield
            self._changed.notify_all()


class Scheduler:
    """Trains networks on threads or a cluster, and resumes them from any checkpoint.

    A `name` says where in the whole procedure a piece of work is: `fold2/trial5`.
    """

    def __init__(
        self,
        compiled: Compiled,
        workspace: Workspace,
        *,
        jobs: int = 1,
        networks: int = 1,
        checkpoint: Checkpoint | None = None,
        cluster: Cluster | None = None,
        paused: bool = False,
        readable: bool = False,
        halt: Halt | None = None,
    ) -> None:
        self.compiled, self.workspace = compiled, workspace
        self.checkpoint, self._cluster, self._readable = checkpoint, cluster, readable
        self.halt = halt or Halt()
        self.cores = Cores(jobs, on_failure=lambda: self.pacer.cancel())
        self.pacer: PauseController = PauseController(self.cores, self.halt, networks, paused)
        self.notes: list[Diagnostic] = list(checkpoint.notes) if checkpoint else []
        self.compile_seconds: list[float] = []

    def note(self, diagnostic: Diagnostic) -> None:
        """Adds a warning or a note to the run's notes, unless it is already there."""
        if diagnostic not in self.notes:
            self.notes.append(diagnostic)

    def fit_encoding(self, plan: Plan, rows: Indexes) -> Encoding:
        """Returns the plan's encoders fitted to `rows`, or else a starting model's."""
        fitted, workspace = self.compiled.fitted, self.workspace
        if fitted.inherited:
            return fitted.encoding
        if rows is fitted.fitter.train_rows:
            return fitted.fitter.encoding(plan)
        return fit_encoding(
            plan, workspace.dataset.table, rows, workspace.registry, workspace.folder
        )

    def prepare(self, plan: Plan, rows: Indexes, encoding: Encoding | None = None) -> PreparedPlan:
        """Returns the plan compiled and ready to train, with its encoders fitted to `rows`."""
        encoding = encoding or self.fit_encoding(plan, rows)
        # A large batch may use the cores that the restarts, and all other work, leave idle.
        threads = 1 if self._cluster else max(1, self.cores.at_hand // plan.train.restarts)
        setup = prepare(self.workspace, plan, rows, threads, encoding)
        for note in setup.compiled_task.notes:
            self.note(note)
        self.compile_seconds.append(setup.compile_seconds)
        return setup

    def train(
        self, name: str, setup: PreparedPlan, rows: Mapping[int, Partition]
    ) -> list[TrainedNetwork]:
        """Trains each restart on its rows, and returns the trained networks."""
        size = setup.compiled_task.group_size
        most = min(RESTARTS_AT_ONCE, WEIGHTS_AT_ONCE // max(1, setup.task.network.weight_count))
        step = size * max(1, most // size)
        alike = [tuple(restarts) for _, restarts in groupby(rows, rows.get)]
        batches = [run[at : at + step] for run in alike for at in range(0, len(run), step)]
        loops = [(batch, index) for batch in batches for index in range(-(-len(batch) // size))]

        thread = threading.local()  # holds each thread's last loop, whose memory its next takes

        @lru_cache(maxsize=2)  # loops start in order, so older batches are done with
        def make_jobs(batch: tuple[int, ...]) -> tuple[PreparedPlan, list[Job]]:
            parts = rows[batch[0]]
            prepared = setup.for_restart(parts)
            return prepared, prepared.compiled_task.make_jobs(setup.plan.train.seed, batch, parts)

        def train_loop(place: tuple[tuple[int, ...], int]) -> list[TrainedNetwork]:
            # The first starts even after a halt, so that there are some weights.
            if self.halt.is_set() and place is not loops[0]:
                return []
            batch, index = place
            prepared, jobs = make_jobs(batch)
            loop = prepared.compiled_task.start(jobs[index], getattr(thread, "loop", None))
            thread.loop = loop
            return self._run_epoch_loop_to_end(name, setup, loop)

        return [network for trained in self.cores.map(train_loop, loops) for network in trained]

    def _run_epoch_loop_to_end(
        self, name: str, setup: PreparedPlan, loop: EpochLoop
    ) -> list[TrainedNetwork]:
        """Advances the loop, from where any checkpoint left it, until it ends or is halted."""
        key = f"{name}/restarts{loop.job.restarts[0]}-{loop.job.restarts[-1]}"
        if self.checkpoint:
            self.checkpoint.resume(key, loop)
        active = ActiveEpochLoop(name, loop, self._take_weights_snapshot(setup, loop))
        with self.pacer.tracking_loop(active):
            while not loop.done:
                until = self.pacer.wait_while_paused(active)
                if not self.halt.is_set():
                    self._advance_epoch_loop(name, setup, loop, until)
                # A halt may cut an epoch short, and only whole epochs can be resumed exactly.
                if self.halt.is_set():
                    break
                active.view = self._take_weights_snapshot(setup, loop)
                if self.checkpoint:
                    self.checkpoint.record(key, loop)
            return loop.networks()

    def _advance_epoch_loop(
        self, name: str, setup: PreparedPlan, loop: EpochLoop, until: int | None
    ) -> None:
        if self._cluster and not setup.is_local:
            self._cluster.advance(name, setup, loop, until, self.halt, self.note)
            return
        if self._readable and loop.seconds:
            frame_end = loop.epoch + max(1, int(FRAME_SECONDS * loop.epoch / loop.seconds))
            until = frame_end if until is None else min(until, frame_end)
        loop.advance(self.halt, until)

    def _take_weights_snapshot(
        self, setup: PreparedPlan, loop: EpochLoop
    ) -> WeightsSnapshot | None:
        if not self._readable:
            return None
        return WeightsSnapshot(setup, loop.job.rows, loop.weights[_furthest_restart_index(loop)])


def _furthest_restart_index(loop: EpochLoop) -> int:
    return int(loop.stop_state["epoch"].argmax())
