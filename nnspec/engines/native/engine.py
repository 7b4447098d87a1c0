"""The native engine for one task and its examples: kernels, compiled as they are needed."""

from collections.abc import Hashable, Mapping
from threading import Lock

from nnspec.arrays import Array, Floats
from nnspec.encoding.examples import Examples
from nnspec.engines.native import jit, kernel
from nnspec.engines.native.compiled import CompiledRun, can_compile
from nnspec.engines.native.jit import Library
from nnspec.engines.native.kernel import Entry, Source
from nnspec.engines.native.machine import NativeMachine, pack
from nnspec.engines.referee import Referee
from nnspec.engines.run import Job
from nnspec.engines.task import Task
from nnspec.protocols import BatchOptimiser


class NativeEngine:
    """Raises OSError where generated code cannot run."""

    def __init__(self, task: Task, examples: Examples, augments: bool, threads: int) -> None:
        self.task, self.examples, self.augments, self.threads = task, examples, augments, threads
        self.processor = jit.host()
        self._kernels: dict[Hashable, tuple[Source, Library, dict[str, Array]]] = {}
        self._lock = Lock()

    def entry(self, referee: Referee) -> Entry:
        if can_compile(referee) and not self.augments and self.examples.starts is None:
            return referee
        return self._stepping_entry

    @property
    def _stepping_entry(self) -> Entry:
        return "gradient" if isinstance(self.task.optimiser, BatchOptimiser) else "present"

    def group_size(self, entry: Entry) -> int:
        return (
            kernel.networks_per_vector(self.task, self.examples, self.processor)
            if isinstance(entry, Referee)
            else 1
        )

    def kernel(
        self, entry: Entry, observed: bool = False
    ) -> tuple[Source, Library, dict[str, Array]]:
        with self._lock:
            if (entry, observed) not in self._kernels:
                source = self._emit(entry, observed)
                library = jit.load(source.module, self.processor)
                self._kernels[entry, observed] = source, library, pack(source.layout, self.examples)
            return self._kernels[entry, observed]

    def stepping_machine(self, observed: bool) -> NativeMachine:
        return NativeMachine(*self.kernel(self._stepping_entry, observed), self.threads)

    def run(
        self, referee: Referee, job: Job, watch: bool, weights: Floats, known: Mapping[str, float]
    ) -> CompiledRun:
        machine = NativeMachine(*self.kernel(referee), self.threads)
        return CompiledRun(referee, job, watch, machine, weights, known)

    def listing(self, entry: Entry, form: str) -> str:
        module = self.kernel(entry)[0].module
        return module.ir if form == "ir" else jit.assembly(module, self.processor)

    def _emit(self, entry: Entry, observed: bool) -> Source:
        task, examples, processor = self.task, self.examples, self.processor
        networks = self.group_size(entry)
        layout = kernel.lay_out(task, examples, processor, networks, not self.augments, observed)
        return kernel.emit(layout, entry, examples.importance is not None, processor)
