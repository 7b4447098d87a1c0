"""The main thread's part: it shows progress, writes the checkpoint and listens for Ctrl-C."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack
from pathlib import Path
from threading import Thread

from threadpoolctl import threadpool_limits

from nnspec.diagnostics import Diagnostic
from nnspec.extras import require
from nnspec.plan import Plan
from nnspec.training.cores import available_cores
from nnspec.training.prepare import Workspace
from nnspec.training.procedure import carry_out, total_networks
from nnspec.training.progress import Status
from nnspec.training.result import Result
from nnspec.training.runner import Runner
from nnspec.training.sampling import Space

TICK_SECONDS = 0.1

Observer = Callable[[Status], None]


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

            saved = stack.enter_context(Checkpoint(checkpoint, workspace, plan, space))
        if cluster is not None:
            require("distributed", "cluster", "training on a cluster")
            from nnspec.training.cluster import Cluster

            remote = stack.enter_context(Cluster(cluster, workspace))
        jobs = jobs or (remote.threads if remote else available_cores())
        networks = total_networks(plan, space, workspace.registry)
        runner = Runner(workspace, jobs, networks, saved, remote)
        if saved and saved.resumed:
            runner.notes.append(
                Diagnostic("resumed", f"resumed from `{checkpoint}`", severity="note")
            )
        stack.enter_context(threadpool_limits(1, "blas"))
        return _supervise(runner, lambda: carry_out(runner, plan, space), observer)


def _supervise(runner: Runner, work: Callable[[], Result], observer: Observer | None) -> Result:
    future: Future[Result] = Future()

    def deliver() -> None:
        try:
            future.set_result(work())
        except BaseException as failure:
            future.set_exception(failure)

    def attend() -> Result:
        while not wait([future], TICK_SECONDS).done:
            if observer:
                observer(runner.progress.status(runner.halt.is_set()))
            if runner.checkpoint:
                runner.checkpoint.write_when_due()
        return future.result()

    try:
        Thread(target=deliver, daemon=True).start()
        return attend()
    except KeyboardInterrupt:
        runner.halt.set()
        return attend()
    finally:
        runner.halt.set()
