"""Chooses an engine for a task, and starts epoch loops on it."""

from collections.abc import Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from nnspec.arrays import Floats, Indexes, Partition
from nnspec.diagnostics import Diagnostic, error
from nnspec.encoding.examples import Examples
from nnspec.engines import randomness, totals
from nnspec.engines.engine import Engine
from nnspec.engines.epoch_loop import EpochLoop, Job
from nnspec.engines.numpy_engine import NumpyEngine
from nnspec.engines.python_loop import Augment, PythonLoop, TotalsMeasurer
from nnspec.engines.randomness import Purpose
from nnspec.engines.starting import first_weights
from nnspec.engines.stopping import StopFormula
from nnspec.engines.task import Task
from nnspec.network import scores

if TYPE_CHECKING:
    from nnspec.engines.native.kernels import KernelCompiler

DIVERGED = 1e8  # times the starting loss; Adam's steps are bounded, so its loss never overflows
SAMPLE = 32  # examples that estimate the starting loss


class CompiledTask:
    """A task that is compiled once, and then starts epoch loops from any thread.

    With `watch`, the training loss is measured afresh after each epoch, and weights are recorded
    along the way. `threads` may share the work of a large batch, and never changes a result.
    Tasks of one plan may be given one list as `shared_kernels`, and then compile less.
    """

    def __init__(
        self,
        task: Task,
        examples: Examples,
        engine: str = "native",
        augment: Augment | None = None,
        watch: bool = False,
        threads: int = 1,
        shared_kernels: list[Any] | None = None,
    ) -> None:
        self.task, self.augment, self.watch = task, augment, watch
        self.examples = examples
        self._trained = augment.unchanged() if augment else examples  # as the engine is fed them
        self.notes: list[Diagnostic] = task.notes
        self._stopping = cache(partial(StopFormula, task, watch=watch))
        compiles = engine == "native" and not task.refusals
        shared = [] if shared_kernels is None else shared_kernels
        self._native = self._native_engine(threads, shared) if compiles else None
        self.engine = "native" if self._native else "numpy"
        self.measurer = TotalsMeasurer(task, self.examples, may_compile=bool(self._native))
        self._sampler = TotalsMeasurer(task, self.examples, may_compile=False)
        self.group_size = 1
        if self._native:
            entry = self._native.entry(self._stopping(task.validates))
            self.group_size = self._native.group_size(entry)

    def make_jobs(self, seed: int, restarts: Sequence[int], rows: Partition) -> list[Job]:
        """Draws the restarts' first weights, and returns a job for every `group_size` restarts.

        Making many jobs in one call is much quicker than making them one by one.
        """
        task, size, train = self.task, self.group_size, self.examples.of_rows(rows.train)
        randoms = [randomness.generator(seed, restart, Purpose.WEIGHTS) for restart in restarts]
        weights = first_weights(task, randoms, self.examples.encoded_inputs, train)
        if task.inherited is not None:
            inherited = task.inherited.take(restarts, axis=0, mode="wrap")
            if task.signs is not None:
                inherited[inherited * task.signs < 0] = 0
            weights = np.where(np.isnan(inherited), weights, inherited)
        known = self._totals_fixed_by_rows(rows)
        ceilings = self._divergence_limits(weights[::size], train)
        groups = (slice(first, first + size) for first in range(0, len(restarts), size))
        return [
            Job(seed, restarts[group], rows, weights[group], known | {"ceiling": ceiling})
            for group, ceiling in zip(groups, ceilings, strict=True)
        ]

    def start(self, job: Job, spent: EpochLoop | None = None) -> EpochLoop:
        """Returns the quickest loop that can do the job. It may take a `spent` loop's memory."""
        stopping = self._stopping(len(job.rows.validation) > 0)
        if self._native and self._native.entry(stopping) is stopping:
            from nnspec.engines.native.kernel_loop import KernelLoop

            if isinstance(spent, KernelLoop) and spent.stopping is stopping:
                spent.engine.arrays.clear()
                return KernelLoop(stopping, job, self.watch, spent.engine)
            return KernelLoop(stopping, job, self.watch, self._native.engine(stopping))
        return self.start_in_python(job)

    def start_in_python(self, job: Job, observed: bool = False) -> PythonLoop:
        """Returns a Python loop for one restart. If `observed`, it records each unit's values."""
        (weights,) = job.weights
        engine: Engine
        if self._native:
            engine = self._native.engine(self._native.entry(None), observed)
            engine.begin(weights)
        else:
            engine = NumpyEngine(self.task, self._trained, weights, observed)
        stopping = self._stopping(len(job.rows.validation) > 0)
        return PythonLoop(stopping, job, self.watch, engine, self.measurer, self.augment)

    def listing(self, form: Literal["ir", "assembly"]) -> str:
        """Returns the training kernel as text."""
        if self._native is None:
            causes = "; ".join(note.message for note in self.notes)
            raise error("no-kernel", "this spec runs on the NumPy engine", help=causes or None)
        return self._native.listing(self._native.entry(self._stopping(self.task.validates)), form)

    def _native_engine(self, threads: int, shared: list[Any]) -> "KernelCompiler | None":
        try:
            from nnspec.engines.native.kernels import KernelCompiler

            augments = self.augment is not None
            native = KernelCompiler(self.task, self._trained, augments, threads, shared)
            native.compiled(native.entry(self._stopping(self.task.validates)))
        except (ImportError, OSError) as fault:
            message = f"machine code cannot run here ({fault}), so the NumPy engine trains"
            self.notes.append(Diagnostic("no-native-engine", message, severity="note"))
            return None
        return native

    def _totals_fixed_by_rows(self, rows: Partition) -> dict[str, float]:
        stopping, known = self._stopping(len(rows.validation) > 0), dict[str, float]()
        read = None if stopping.python_rules else stopping.formula.variables
        for part in stopping.parts:
            chosen = self.examples.of_rows(getattr(rows, part))
            known |= totals.fixed_totals(self.task, self.examples, part, chosen, read)
        return known

    def _divergence_limits(self, weights: Floats, train: Indexes) -> list[float]:
        """Returns, for each row of first weights, the training loss that means divergence."""
        sample, averaged = train[:: -(-len(train) // SAMPLE)], self.task.averaged
        [terms] = self._sampler.terms_by_example(("loss",), weights, sample)
        losses = abs(scores.loss(terms["loss"].sum(axis=(1, 2)), len(sample), averaged))
        targets = self.examples.encoded_targets.numbers[train]
        size = float(np.square(targets, dtype=np.float64).sum()) / len(train)
        rows_summed = 1 if averaged else len(train)
        return [min(DIVERGED * max(1, loss, size) * rows_summed, 1e300) for loss in losses.tolist()]
