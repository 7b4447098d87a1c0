"""The main thread's part: it shows progress, writes the checkpoint and listens for Ctrl-C."""

from collections.abc import Callable
from concurrent.futures import wait
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from threading import Lock

from threadpoolctl import threadpool_limits

from nnspec.diagnostics import Diagnostic, SpecError
from nnspec.extras import require
from nnspec.plan import Plan
from nnspec.resources import available_cores
from nnspec.training.cores import in_background
from nnspec.training.prepare import Workspace
from nnspec.training.procedure import carry_out, total_networks
from nnspec.training.progress import Status
from nnspec.training.result import Result
from nnspec.training.runner import Runner
from nnspec.training.sampling import Space

TICK_SECONDS = 0.1

Observer = Callable[[Status], None]

_limiting_blas = Lock()


def train(
    workspace: Workspace,
    plan: Plan,
    space: Space | None = None,
    *,
    jobs: int | None = None,
    cluster: str | None = None,
    checkpoint: Path | None = None,
    observer: Observer | None = None,
) -> Result:
    """After Ctrl-C the result has the best weights so far; a second Ctrl-C abandons it."""
    with ExitStack() as stack:
        saved = remote = None
        if checkpoint:
            from nnspec.training.checkpoint import Checkpoint

            saved = Checkpoint(checkpoint, workspace, plan, space)
        if cluster is not None:
            require("distributed", "cluster", "training on a cluster")
            from nnspec.training.cluster import Cluster

            remote = stack.enter_context(Cluster(cluster, workspace))
        jobs = jobs or (remote.threads if remote else available_cores())
        networks = total_networks(plan, space, workspace.registry)
        runner = Runner(workspace, jobs, networks, saved, remote)
        if saved and saved.resumed:
            runner.note(Diagnostic("resumed", f"resumed from `{checkpoint}`", severity="note"))
        try:
            result = _supervise(runner, lambda: carry_out(runner, plan, space), observer)
        finally:
            if saved:
                _try_to_write(saved.__exit__, runner)
    late = (each for each in runner.notes if each not in result.diagnostics)
    return replace(result, diagnostics=(*result.diagnostics, *dict.fromkeys(late)))


def _supervise(runner: Runner, work: Callable[[], Result], observer: Observer | None) -> Result:
    def attend() -> Result:
        while not wait([future], TICK_SECONDS).done:
            _limit_blas(stack)
            if observer:
                observer(runner.progress.status(runner.halt.is_set(), runner.notes))
            if runner.checkpoint:
                _try_to_write(runner.checkpoint.write_when_due, runner)
        return future.result()

    with ExitStack() as stack:
        stack.callback(runner.halt.set)
        _limit_blas(stack)
        future = in_background(work)
        try:
            return attend()
        except KeyboardInterrupt:
            runner.halt.set()
            return attend()


def _limit_blas(stack: ExitStack) -> None:
    """Keeps BLAS to one thread until `stack` closes, since the cores go to whole runs.

    The limit is the whole process's, and only the thread that set it can lift it. So of runs that
    overlap one holds it, and another takes over when that one ends.
    """
    if _limiting_blas.acquire(blocking=False):
        stack.callback(_limiting_blas.release)
        stack.enter_context(threadpool_limits(1, "blas"))


def _try_to_write(write: Callable[[], None], runner: Runner) -> None:
    """A checkpoint is there to keep the work, so failing to write one must not lose it."""
    try:
        write()
    except (SpecError, OSError, MemoryError) as fault:
        cause = fault.diagnostics[0].message if isinstance(fault, SpecError) else repr(fault)
        message = f"the checkpoint was not brought up to date: {cause}"
        advice = "training is not affected, but resuming would repeat some of it"
        runner.note(Diagnostic("checkpoint", message, help=advice, severity="warning"))
