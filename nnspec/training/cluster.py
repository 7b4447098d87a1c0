"""Advancing epoch loops on the workers of a dask.distributed cluster.

A worker takes a loop's snapshot, trains for a few seconds and returns the next snapshot. So a lost
worker costs only those seconds, and progress, Ctrl-C and checkpoints work as they do locally.
"""

import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from importlib import metadata
from threading import Lock
from typing import Any

import distributed

from nnspec.arrays import Indexes
from nnspec.diagnostics import Diagnostic, SpecError, error
from nnspec.encoding.column_runs import pack_encoding, unpack_encoding
from nnspec.engines import CompiledTask, EpochLoop, Halt
from nnspec.engines.allowance import override_allowance
from nnspec.engines.epoch_loop import Job, Snapshot
from nnspec.plan import Plan
from nnspec.support.extras import Silence
from nnspec.support.resources import Background
from nnspec.support.version import __version__
from nnspec.training.prepare import PreparedPlan, Workspace, prepare

SLICE_SECONDS = 2.0  # of training for each round trip
CONNECT_SECONDS = 3
WORKER_SECONDS = 10  # to wait for a first worker
RETURN_SECONDS = 30  # to wait for another, once the last has left
CENSUS_SECONDS = 1.0  # between asking whether any are left
POLL_SECONDS = 0.1

_RESUMING = "with `--checkpoint`, the same command resumes"
# Dask logs a traceback for each fault that it also raises.
_quiet = Silence("distributed", "distributed.client", "tornado", "asyncio")


class Cluster(ExitStack):
    """A connection to a Dask scheduler, whose workers each hold a copy of the workspace."""

    def __init__(self, address: str, workspace: Workspace) -> None:
        super().__init__()
        self.address, self._name = address, f"nnspec-{uuid.uuid4().hex}"
        self._awaited: set[Background[Snapshot]] = set()
        with ExitStack() as stack:
            stack.enter_context(_quiet)
            stack.callback(self._await_fetching_threads)
            self._client = self._connect_to_scheduler()
            stack.callback(self._client.close)  # which, unlike `with`, any thread may call
            self._check_workers()
            # The scheduler hands a plugin to each worker once, and to any that joins later.
            self._client.register_plugin(WorkerStore(workspace), name=self._name)
            stack.callback(self._unregister_worker_store)
            self.threads: int = sum(self._client.nthreads().values())
            self.push(stack.pop_all())

    def advance(
        self,
        name: str,
        setup: PreparedPlan,
        loop: EpochLoop,
        until: int | None,
        halt: Halt,
        tell: Callable[[Diagnostic], None],
    ) -> None:
        """Trains the loop on a worker for a few seconds, and updates `loop` with the result."""
        order = WorkOrder(
            name, setup.plan, setup.train_rows, pack_encoding(setup.encoding), loop.job
        )
        snapshot = loop.snapshot() if loop.seconds else None
        try:
            future = self._client.submit(
                _train_loop_on_worker, self._name, order, snapshot, until, pure=False
            )
            # Fetching the answer may wait too, if the worker that holds it has just left.
            answer, checked = Background(future.result), time.monotonic()
            self._awaited.add(answer)
            while not answer.wait(POLL_SECONDS):
                if halt.is_set():
                    return
                if time.monotonic() - checked >= CENSUS_SECONDS:
                    self._await_worker(halt, tell)
                    checked = time.monotonic()
            self._awaited.remove(answer)
            loop.restore(answer.result())
        except distributed.KilledWorker:
            advice = "see the workers' logs; they may have too little memory"
            raise error("cluster", "several workers died on the same run", help=advice) from None
        except (OSError, distributed.CancelledError, distributed.client.ClosedClientError):
            message = f"lost the scheduler at `{self.address}`"
            raise error("cluster", message, help=_RESUMING) from None

    def _await_worker(self, halt: Halt, tell: Callable[[Diagnostic], None]) -> None:
        deadline = time.monotonic() + RETURN_SECONDS
        while not self._client.nthreads() and not halt.is_set():
            advice = f"start `dask worker {self.address}`"
            if time.monotonic() > deadline:
                message = f"the scheduler at `{self.address}` has no workers left"
                raise error("cluster", message, help=f"{advice}; {_RESUMING}")
            message = f"the last worker left; training waits {RETURN_SECONDS} seconds for another"
            tell(Diagnostic("cluster", message, help=advice, severity="warning"))
            time.sleep(CENSUS_SECONDS)

    def _connect_to_scheduler(self) -> Any:
        if not self.address.strip():
            raise error("cluster", "the scheduler's address is empty")
        client: Any = distributed.Client
        try:
            return client(self.address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, RuntimeError):
            advice = "start `dask scheduler --host ADDRESS`, and give the address that it prints"
            message = f"no scheduler answers at `{self.address}`"
            raise error("cluster", message, help=advice) from None

    def _check_workers(self) -> None:
        try:
            self._client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError:
            message = f"the scheduler at `{self.address}` has no workers"
            raise error("cluster", message, help=f"start `dask worker {self.address}`") from None
        for package in ("nnspec", "numpy", "distributed"):
            ours = __version__ if package == "nnspec" else metadata.version(package)
            versions = self._client.run(metadata.version, package, on_error="return")
            versions["the scheduler"] = self._scheduler_version(package)
            for place, theirs in versions.items():
                if theirs != ours:
                    raise _make_version_mismatch_error(place, package, ours, theirs)

    def _scheduler_version(self, package: str) -> str | None:
        with suppress(metadata.PackageNotFoundError):
            return str(self._client.run_on_scheduler(metadata.version, package))
        return None

    def _await_fetching_threads(self) -> None:
        """Waits for the threads that fetch workers' answers, which end when the client closes."""
        for answer in list(self._awaited):
            answer.wait(CONNECT_SECONDS)

    def _unregister_worker_store(self) -> None:
        if self._client.status == "running":
            with suppress(OSError):
                self._client.unregister_worker_plugin(self._name)


# What follows runs on the workers.


@dataclass(frozen=True, eq=False)
class WorkOrder:
    """The plan, rows, encoding and job that a Dask worker needs to train one epoch loop."""

    name: str
    plan: Plan
    rows: Indexes
    encoding: tuple[dict[str, Any], dict[str, Any]]  # its record and its tensors
    job: Job


class WorkerStore(distributed.WorkerPlugin):
    """A worker's copy of the table and the plugins, and the compiled tasks that it used last."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.version = workspace, __version__

    def setup(self, worker: Any) -> None:
        self._address, self._most = worker.address, worker.state.nthreads + 1
        self._tasks: dict[str, PreparedPlan] = {}
        self._lock = Lock()

    def compiled_task(self, order: WorkOrder) -> CompiledTask:
        if self.version != __version__:  # this worker joined after the others were checked
            raise _make_version_mismatch_error(self._address, "nnspec", self.version, __version__)
        with self._lock:
            setup = self._tasks.pop(order.name, None) or self._prepare(order)
            self._tasks[order.name] = setup
            if len(self._tasks) > self._most:
                del self._tasks[next(iter(self._tasks))]
        return setup.for_restart(order.job.rows).compiled_task

    def _prepare(self, order: WorkOrder) -> PreparedPlan:
        encoding = unpack_encoding(order.encoding[0], dict(order.encoding[1]))
        return prepare(self.workspace, order.plan, order.rows, encoding=encoding)


def _train_loop_on_worker(
    key: str, order: WorkOrder, snapshot: Snapshot | None, until: int | None
) -> Snapshot:
    """Trains an order's loop from a snapshot for a few seconds, and returns a new snapshot."""
    plugin = distributed.get_worker().plugins[key]
    assert isinstance(plugin, WorkerStore)
    loop = plugin.compiled_task(order).start(order.job)
    if snapshot:
        loop.restore({name: array.copy() for name, array in snapshot.items()})
    deadline = loop.seconds + SLICE_SECONDS
    while not loop.done and loop.seconds < deadline:
        with override_allowance(count_threads=lambda: 1):  # the worker's other threads train too
            loop.advance(Halt(), until)
        if loop.epoch == until:
            break
    return loop.snapshot()


def _make_version_mismatch_error(place: str, package: str, ours: str, theirs: object) -> SpecError:
    has = f"{package} {theirs}" if type(theirs) is str else f"no {package}"
    message = f"{place} has {has}, and this machine has {package} {ours}"
    advice = f'pip install "{package}=={ours}" there'
    if package == "nnspec":  # which no package index holds
        advice = 'check out the same commit of nnspec there, run `pip install ".[cluster]"` in it'
    return error("cluster", message, help=f"{advice}, and restart it")
