"""The first updates that `run` would make, kept for a trace."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from nnspec.compiler import Compiled
from nnspec.diagnostics import Diagnostic
from nnspec.engines import Step
from nnspec.engines.numpy_engine import NumpyEngine, UpdateDetails
from nnspec.table import Table
from nnspec.training.prepare import PreparedPlan, Workspace, prepare
from nnspec.training.restarts import split_rows_for_restarts, with_epoch_limits
from nnspec.training.scoring import record_forward_pass
from nnspec.training.search import describe_first_candidate


class TraceContext:
    """The plan, the task and the examples that a trace needs to explain weight updates."""

    def __init__(self, setup: PreparedPlan, table: Table) -> None:
        self.plan, self.task, self.encoding = setup.plan, setup.task, setup.encoding
        self.table, self.examples, self.engine = table, setup.examples, setup.compiled_task.engine
        self._replayer: NumpyEngine | None = None

    def replay(self, step: Step) -> UpdateDetails:
        """Recomputes and returns the values within an update that the engine did not keep."""
        if step.batch is None or step.fed is None:
            return UpdateDetails(np.zeros_like(step.before), {}, (), None)
        engine = self._replayer = self._replayer or NumpyEngine(self.task, step.fed, step.before)
        engine.feed(step.fed)
        # A kernel leaves out the state that nothing reads.
        engine.weights, engine.state = step.before, {**engine.state, **step.state_before}
        return engine.replay(step.batch, step.rate_factor)

    def describe(self, example: int) -> str:
        """Returns an example's label, such as "Row 3" or, with `window`, "Row 3, character 5"."""
        if (starts := self.examples.starts) is None:
            return f"Row {example + 1}"
        row = int(np.searchsorted(starts, example, side="right"))
        return f"Row {row}, character {example - starts[row - 1] + 1}"

    def row_weight(self, step: Step, row: int) -> float:
        """Returns the factor by which one row's error is multiplied in its batch's loss."""
        sample_weights = self.examples.sample_weights
        weight = 1.0 if sample_weights is None else float(sample_weights[step.rows[row]])
        return weight / len(step.rows) if self.task.averaged else weight


class Recording(TraceContext):
    """The first `count` weight updates of a spec's first network, for the trace to show."""

    def __init__(self, compiled: Compiled, count: int, engine: str) -> None:
        self.name, self.count = compiled.name, count
        plan = with_epoch_limits(compiled.plan, compiled.registry)
        workspace = Workspace.of(compiled, engine)
        rows, encoding = compiled.fitted.rows, compiled.fitted.encoding
        first_rows = split_rows_for_restarts(compiled.dataset, plan, rows)[0]
        setup = prepare(workspace, plan, rows.train, encoding=encoding).for_restart(first_rows)
        self._setup = setup
        super().__init__(setup, compiled.dataset.table)
        [self._job] = setup.compiled_task.make_jobs(plan.train.seed, [0], first_rows)
        self.notes = list(setup.compiled_task.notes)
        if compiled.search:
            self._add_trace_note(f"this is {describe_first_candidate(compiled.search)}")
        if plan.train.restarts > 1:
            self._add_trace_note(f"this is the first of {plan.train.restarts} restarts")

    def steps(self) -> Iterator[Step]:
        """Yields the updates, or one forward pass if nothing is trained. It may add to `notes`."""
        loop, done = self._setup.compiled_task.start_in_python(self._job, observed=True), 0
        for step in islice(iter(loop.step, None), self.count):
            done += 1
            yield step
        if not done:
            yield record_forward_pass(self._setup, self._job.rows.train, self._job.weights[0])
        elif done < self.count:
            self._add_trace_note(f"training ends after step {done}")

    def _add_trace_note(self, message: str) -> None:
        note = Diagnostic("trace", message, severity="note")
        self.notes += [] if note in self.notes else [note]
