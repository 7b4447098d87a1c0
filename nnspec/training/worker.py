"""What runs on a cluster's workers."""

from dataclasses import dataclass
from threading import Lock
from typing import Any

from distributed import WorkerPlugin, get_worker

from nnspec import __version__
from nnspec.arrays import Indexes
from nnspec.diagnostics import SpecError, error
from nnspec.encoding import Encoding
from nnspec.engines import Halt, Trainer
from nnspec.engines.run import Job, Snapshot
from nnspec.plan import Plan
from nnspec.training.prepare import Workspace, prepare

SLICE_SECONDS = 2.0  # of training for each round trip


@dataclass(frozen=True, eq=False)
class Order:
    """Which run to advance. Orders of one name share their plan, rows and encoding."""

    name: str
    plan: Plan
    rows: Indexes
    encoding: dict[str, Any]
    job: Job


class Store(WorkerPlugin):
    """A worker's copy of the table and the plugins, and the trainers that it used last."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.version = workspace, __version__

    def setup(self, worker: Any) -> None:
        self._address, self._most = worker.address, worker.state.nthreads + 1
        self._trainers: dict[str, Trainer] = {}
        self._lock = Lock()

    def trainer(self, order: Order) -> Trainer:
        if self.version != __version__:  # this worker joined after the others were checked
            raise mismatch(self._address, "nnspec", self.version, __version__)
        with self._lock:
            trainer = self._trainers.pop(order.name, None) or self._prepare(order)
            self._trainers[order.name] = trainer
            if len(self._trainers) > self._most:
                del self._trainers[next(iter(self._trainers))]
            return trainer

    def _prepare(self, order: Order) -> Trainer:
        encoding = Encoding.from_json(order.encoding)
        return prepare(self.workspace, order.plan, order.rows, encoding=encoding).trainer


def advance(store: str, order: Order, snapshot: Snapshot | None) -> Snapshot:
    plugin, job = get_worker().plugins[store], order.job
    assert isinstance(plugin, Store)
    run = plugin.trainer(order).start(job.seed, job.restarts, job.train, job.validation)
    if snapshot:
        run.restore({name: array.copy() for name, array in snapshot.items()})
    until, halt = run.seconds + SLICE_SECONDS, Halt()
    while not run.done and run.seconds < until:
        run.advance(halt)
    return run.snapshot()


def mismatch(place: str, package: str, ours: str, theirs: str | None) -> SpecError:
    has = f"{package} {theirs}" if theirs else f"no {package}"
    message = f"{place} has {has}, and this machine has {package} {ours}"
    return error("cluster", message, help=f'pip install "{package}=={ours}" there, and restart it')
