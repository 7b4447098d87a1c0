"""Driving the engine's runs to their end: on threads or a cluster, and from a checkpoint."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nnspec.arrays import Indexes
from nnspec.diagnostics import Diagnostic
from nnspec.engines import Halt, Outcome, Run
from nnspec.plan import Plan
from nnspec.training.cores import Cores
from nnspec.training.prepare import Setup, Workspace, prepare
from nnspec.training.progress import Progress

if TYPE_CHECKING:
    from nnspec.training.checkpoint import Checkpoint
    from nnspec.training.cluster import Cluster


@dataclass(frozen=True, eq=False)
class Group:
    """Restarts that learn from the same rows."""

    restarts: Sequence[int]
    train: Indexes
    validation: Indexes  # may be empty


@dataclass(frozen=True, eq=False)
class Trained:
    """One network, and the rows that it saw."""

    restart: int
    group: Group
    outcome: Outcome


class Runner:
    """A `name` says where in the whole procedure a piece of work is: `fold2/trial5`."""

    def __init__(
        self,
        workspace: Workspace,
        jobs: int,
        networks: int,
        checkpoint: Checkpoint | None = None,
        cluster: Cluster | None = None,
    ) -> None:
        self.workspace, self.checkpoint, self.cluster = workspace, checkpoint, cluster
        self.halt = Halt()
        self.cores = Cores(jobs, on_failure=self.halt.set)
        self.progress = Progress(networks)
        self.notes: list[Diagnostic] = []
        self.compile_seconds: list[float] = []

    def note(self, diagnostic: Diagnostic) -> None:
        if diagnostic not in self.notes:
            self.notes.append(diagnostic)

    def prepare(self, plan: Plan, rows: Indexes) -> Setup:
        """The trainer may use the cores that its restarts, and all other work, leave idle."""
        threads = 1 if self.cluster else max(1, (1 + self.cores.spare) // plan.train.restarts)
        setup = prepare(self.workspace, plan, rows, threads)
        self.notes += setup.trainer.notes
        self.compile_seconds.append(setup.compile_seconds)
        return setup

    def train(self, name: str, setup: Setup, groups: Sequence[Group]) -> list[Trained]:
        """After a halt no more runs start, but for the first, so that there are some weights."""
        size = setup.trainer.group_size
        batches = [
            (group, group.restarts[at : at + size])
            for group in groups
            for at in range(0, len(group.restarts), size)
        ]

        def train_batch(batch: tuple[Group, Sequence[int]]) -> list[Trained]:
            if self.halt.is_set() and batch is not batches[0]:
                return []
            group, restarts = batch
            outcomes = zip(restarts, self._finish(name, setup, *batch), strict=True)
            return [Trained(restart, group, outcome) for restart, outcome in outcomes]

        return [each for trained in self.cores.map(train_batch, batches) for each in trained]

    def _finish(
        self, name: str, setup: Setup, group: Group, restarts: Sequence[int]
    ) -> list[Outcome]:
        run = setup.trainer.start(setup.plan.train.seed, restarts, group.train, group.validation)
        key = f"{name}/restarts{restarts[0]}-{restarts[-1]}"
        with self.progress.following(run):
            if self.checkpoint:
                self.checkpoint.resume(key, run)
            while not run.done and not self.halt.is_set():
                self._advance(name, setup, run)
                # A halt may cut an epoch short, and only whole epochs can be resumed exactly.
                if self.checkpoint and not self.halt.is_set():
                    self.checkpoint.record(key, run)
            return run.outcomes()

    def _advance(self, name: str, setup: Setup, run: Run) -> None:
        if self.cluster:
            self.cluster.advance(name, setup, run, self.halt, self.note)
        else:
            run.advance(self.halt)
