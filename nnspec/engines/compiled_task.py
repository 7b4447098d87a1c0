"""Chooses an engine for a task, and starts epoch loops on it."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import islice
from typing import TYPE_CHECKING, Literal

import numpy as np

from nnspec import scores
from nnspec.arrays import Floats, Indexes
from nnspec.diagnostics import Diagnostic, error
from nnspec.encoding.examples import Examples
from nnspec.engines import randomness, totals
from nnspec.engines.engine import Engine
from nnspec.engines.epoch_loop import EpochLoop, Job
from nnspec.engines.numpy_engine import NumpyEngine
from nnspec.engines.python_loop import Augment, Measurer, PythonLoop, Step
from nnspec.engines.randomness import Purpose
from nnspec.engines.starting import first_weights
from nnspec.engines.stopping import Stopping
from nnspec.engines.task import Task

if TYPE_CHECKING:
    from nnspec.engines.native.kernels import Kernels

DIVERGED = 1e8  # times the starting loss; Adam's steps are bounded, so its loss never overflows
SAMPLE = 32  # examples that estimate the starting loss


class CompiledTask:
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
        # An augmentation may change any unit, so it trains on them all, written out.
        self.examples = examples.fed(examples.inputs, examples.targets) if augment else examples
        self.notes: list[Diagnostic] = task.notes
        self._stopping = cache(partial(Stopping, task, watch=watch))
        compiles = engine == "native" and not task.refusals
        self._native = self._native_engine(threads) if compiles else None
        self.engine = "native" if self._native else "numpy"
        self.measurer = Measurer(task, self.examples, may_compile=bool(self._native))
        self._sampler = Measurer(task, self.examples, may_compile=False)
        self.group_size = 1
        if self._native:
            entry = self._native.entry(self._stopping(task.validates))
            self._native.compiled(entry)
            self.group_size = self._native.group_size(entry)

    def start(
        self, seed: int, restarts: Sequence[int], train: Indexes, validation: Indexes | None = None
    ) -> EpochLoop:
        """At most `group_size` restarts."""
        job = _job(seed, restarts, train, validation)
        stopping = self._stopping(job.validation is not None)
        if self._native and self._native.entry(stopping) is stopping:
            from nnspec.engines.native.kernel_loop import KernelLoop

            engine, weights = self._native.engine(stopping), self._first_weights(job)
            known = self._known(stopping, job, weights[0])
            return KernelLoop(stopping, job, self.watch, engine, weights, known)
        return self._stepped(job, observed=False)

    def observed(
        self, seed: int, restart: int, train: Indexes, validation: Indexes | None = None
    ) -> PythonLoop:
        """A loop whose `step` makes one update, and gives every unit's part in it."""
        return self._stepped(_job(seed, [restart], train, validation), observed=True)

    def steps(
        self, count: int, seed: int, train: Indexes, validation: Indexes | None = None
    ) -> Iterator[Step]:
        """The first updates of the first restart."""
        loop = self.observed(seed, 0, train, validation)
        return islice(iter(loop.step, None), count)

    def listing(self, form: Literal["ir", "assembly"]) -> str:
        if self._native is None:
            causes = "; ".join(note.message for note in self.notes)
            raise error("no-kernel", "this spec runs on the NumPy engine", help=causes or None)
        return self._native.listing(self._native.entry(self._stopping(self.task.validates)), form)

    def _native_engine(self, threads: int) -> "Kernels | None":
        try:
            from nnspec.engines.native.kernels import Kernels

            return Kernels(self.task, self.examples, self.augment is not None, threads)
        except (ImportError, OSError) as fault:
            message = f"machine code cannot run here ({fault}), so the NumPy engine trains"
            self.notes.append(Diagnostic("no-native-engine", message, severity="note"))
            return None

    def _stepped(self, job: Job, observed: bool) -> PythonLoop:
        (weights,) = self._first_weights(job)
        engine: Engine
        if self._native:
            engine = self._native.engine(self._native.entry(None), observed)
            engine.begin(weights)
        else:
            engine = NumpyEngine(self.task, self.examples, weights, observed)
        stopping = self._stopping(job.validation is not None)
        known = self._known(stopping, job, weights)
        return PythonLoop(stopping, job, self.watch, engine, self.measurer, known, self.augment)

    def _first_weights(self, job: Job) -> Floats:
        if (members := self.task.inherited) is not None:
            return members.take(job.restarts, axis=0, mode="wrap")
        rows = job.examples(self.examples)["train"]
        randoms = [randomness.generator(job.seed, n, Purpose.WEIGHTS) for n in job.restarts]
        return first_weights(self.task, randoms, self.examples.encoded_inputs, rows)

    def _known(self, stopping: Stopping, job: Job, weights: Floats) -> dict[str, float]:
        """What the stop condition needs that no epoch changes."""
        task, examples, parts = self.task, self.examples, job.examples(self.examples)
        read = None if stopping.python_rules else stopping.formula.variables
        known: dict[str, float] = {}
        for part, rows in parts.items():
            known |= totals.fixed_totals(task, examples, part, rows, read)
        rows = parts["train"]
        sample = rows[:: -(-len(rows) // SAMPLE)]
        total = self._sampler.totals(("loss",), weights, sample)["loss"]
        loss = abs(scores.loss(total, len(sample), task.averaged))
        targets = examples.encoded_targets.numbers[rows]
        size = float(np.square(targets, dtype=np.float64).sum()) / len(rows)
        rows_summed = 1 if task.averaged else len(rows)
        return known | {"ceiling": min(DIVERGED * max(1, loss, size) * rows_summed, 1e300)}


def _job(seed: int, restarts: Sequence[int], train: Indexes, validation: Indexes | None) -> Job:
    held_out = None if validation is None or not len(validation) else np.array(validation, np.int64)
    return Job(seed, tuple(restarts), np.array(train, np.int64), held_out)
