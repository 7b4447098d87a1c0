"""Chooses an engine and a loop for a task, and starts runs on them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from typing import TYPE_CHECKING, Literal

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.diagnostics import Diagnostic, error
from nnspec.encoding.examples import Examples
from nnspec.engines import randomness, totals
from nnspec.engines.machine import Machine
from nnspec.engines.randomness import Purpose
from nnspec.engines.referee import Referee
from nnspec.engines.reference import ReferenceMachine
from nnspec.engines.run import Job, Run
from nnspec.engines.starting import first_weights
from nnspec.engines.stepped import Augment, Step, SteppedRun
from nnspec.engines.task import Task

if TYPE_CHECKING:
    from nnspec.engines.native.engine import NativeEngine

DIVERGED = 1e8  # times the starting loss; Adam's steps are bounded, so its loss never overflows
SAMPLE = 32  # examples that estimate the starting loss


class Trainer:
    """Compiles once; `start` may then be called from any thread.

    With `watch`, the training loss is measured afresh after each epoch, and weights are recorded
    along the way. `threads` may share the work of a large batch, and never changes a result.
    """

    def __init__(
        self,
        task: Task,
        examples: Examples,
        engine: str = "native",
        augment: Augment | None = None,
        watch: bool = False,
        threads: int = 1,
    ) -> None:
        self.task, self.augment, self.watch = task, augment, watch
        self.examples = replace(
            examples,
            inputs=np.ascontiguousarray(examples.inputs, task.dtype),
            targets=np.ascontiguousarray(examples.targets, task.dtype),
        )
        self.notes: list[Diagnostic] = task.notes
        self._referee = cache(partial(Referee, task, watch=watch))
        # A least-squares method needs Jacobians, which only NumPy works out.
        compiles = engine == "native" and not task.untraced and not task.least_squares
        self._native = self._native_engine(threads) if compiles else None
        self.engine = "native" if self._native else "numpy"
        self.group_size = 1
        if self._native:
            entry = self._native.entry(self._referee(task.validates))
            self._native.kernel(entry)
            self.group_size = self._native.group_size(entry)

    def start(
        self, seed: int, restarts: Sequence[int], train: Indexes, validation: Indexes | None = None
    ) -> Run:
        """At most `group_size` restarts."""
        job = _job(seed, restarts, train, validation)
        referee = self._referee(job.validation is not None)
        if self._native and self._native.entry(referee) is referee:
            weights = self._first_weights(job)
            return self._native.run(referee, job, self.watch, weights, self._known(job, weights[0]))
        return self._stepped(job, observed=False)

    def steps(
        self, count: int, seed: int, train: Indexes, validation: Indexes | None = None
    ) -> Iterator[Step]:
        """The first updates of the first restart."""
        return islice(
            self._stepped(_job(seed, [0], train, validation), observed=True).steps(), count
        )

    def listing(self, form: Literal["ir", "assembly"]) -> str:
        if self._native is None:
            causes = "; ".join(note.message for note in self.notes)
            if self.task.least_squares:
                causes = "a least-squares optimiser spends its time in NumPy's matrix products"
            raise error("no-kernel", "this spec runs on the NumPy engine", help=causes or None)
        return self._native.listing(self._native.entry(self._referee(self.task.validates)), form)

    def _native_engine(self, threads: int) -> "NativeEngine | None":
        try:
            from nnspec.engines.native.engine import NativeEngine

            return NativeEngine(self.task, self.examples, self.augment is not None, threads)
        except (ImportError, OSError) as fault:
            message = f"machine code cannot run here ({fault}), so the NumPy engine trains"
            self.notes.append(Diagnostic("no-native-engine", message, severity="note"))
            return None

    def _stepped(self, job: Job, observed: bool) -> SteppedRun:
        (weights,) = self._first_weights(job)
        machine: Machine
        if self._native:
            machine = self._native.stepping_machine(observed)
            machine.weights = weights
        else:
            machine = ReferenceMachine(self.task, self.examples, weights, observed)
        referee, known = self._referee(job.validation is not None), self._known(job, weights)
        return SteppedRun(referee, job, self.watch, machine, self.examples, known, self.augment)

    def _first_weights(self, job: Job) -> Floats:
        rows = job.examples(self.examples)["train"]
        randoms = (randomness.generator(job.seed, n, Purpose.WEIGHTS) for n in job.restarts)
        inputs = self.examples.inputs
        return np.array([first_weights(self.task, random, inputs, rows) for random in randoms])

    def _known(self, job: Job, weights: Floats) -> dict[str, float]:
        """What the referee needs that no epoch changes."""
        task, examples, parts = self.task, self.examples, job.examples(self.examples)
        known: dict[str, float] = {}
        for part, rows in parts.items():
            known |= totals.fixed_totals(task, examples, part, rows)
        rows = parts["train"]
        sample = rows[:: -(-len(rows) // SAMPLE)]
        with np.errstate(all="ignore"):
            loss = abs(task.loss_at(weights, examples.inputs[sample], examples.targets[sample]))
        spread = float(np.square(examples.targets[rows], dtype=np.float64).mean(axis=0).sum())
        rows_summed = 1 if task.averaged else len(rows)
        return known | {"ceiling": min(DIVERGED * max(1, loss, spread) * rows_summed, 1e300)}


def _job(seed: int, restarts: Sequence[int], train: Indexes, validation: Indexes | None) -> Job:
    held_out = None if validation is None or not len(validation) else np.array(validation, np.int64)
    return Job(seed, tuple(restarts), np.array(train, np.int64), held_out)
