"""The training kernels of one task: chooses their vectors, emits them, and compiles them once."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cache, cached_property, partial
from threading import Lock
from typing import Any, Literal

import numpy as np

from nnspec.encoding import Examples
from nnspec.engines.backpropagation import TrainingGraph
from nnspec.engines.engine import AVERAGE
from nnspec.engines.native import target
from nnspec.engines.native.arrays import Kernel
from nnspec.engines.native.engine import NativeEngine
from nnspec.engines.native.epochs import MOST_TOTALS, EpochEmitter
from nnspec.engines.native.ir import BITS, Code
from nnspec.engines.native.layout import DTYPES, Batching, Layout, count_examples_that_fit
from nnspec.engines.native.memory import Lanes, Memory
from nnspec.engines.native.team import Team
from nnspec.engines.stopping import StopFormula
from nnspec.engines.task import Task
from nnspec.engines.update_rule import Update
from nnspec.graph.operations import Windowed, walk
from nnspec.protocols import BatchOptimiser

ARRAYS = (
    *("registers", "halt", "team", "clock", "rows", "order", "bounds", "curves", "totals"),
    *("weights", AVERAGE, "kept", "gradients", "paces", "signs"),
    *(f"{array}.{kind}" for array in ("workspace", "constants") for kind in DTYPES),
)
TINY_WEIGHTS = 400
LEAST_SHARED_STEPS = 500  # in an epoch of all the restarts; fewer seldom repay a longer compile
MOST_SHARED = 8  # kernels of one plan, whose folds may differ in their categories

# Whole epochs with their stopping, one epoch's batches, or the gradient of some rows.
Entry = StopFormula | Literal["present", "gradient"]
Compiled = tuple[Kernel, EpochEmitter, target.Library]


class KernelCompiler:
    """Compiles one task's kernels as they are needed. Raises OSError where they cannot run.

    `shared` holds those of other tasks of the same plan, as of other folds, which often serve.
    """

    def __init__(
        self, task: Task, examples: Examples, augments: bool, threads: int, shared: list[Any]
    ) -> None:
        self.task, self.examples, self.threads = task, examples, threads
        self._shared: list[tuple[object, Compiled]] = shared
        self.processor = target.find_processor()
        self._compiled: dict[Hashable, Compiled] = {}
        self.entry = cache(partial(_choose_entry, task, not augments and examples.starts is None))
        self._lock = Lock()

    def group_size(self, entry: Entry) -> int:
        """Counts the restarts that one kernel trains at once: several only for a tiny network."""
        width = self.processor.vector_bits // (8 * np.dtype(self.task.dtype).itemsize)
        enough = self.task.alike_restarts >= max(width, LEAST_SHARED_STEPS / len(self.examples))
        return width if isinstance(entry, StopFormula) and self._is_tiny_network and enough else 1

    def engine(self, entry: Entry, observed: bool = False) -> NativeEngine:
        examples = self._examples_for(entry)
        return NativeEngine(*self.compiled(entry, observed), examples, self.threads)

    def compiled(self, entry: Entry, observed: bool = False) -> Compiled:
        """Returns the kernel for this entry, which is compiled the first time."""
        with self._lock:
            if (entry, observed) not in self._compiled:
                self._compiled[entry, observed] = self._find_or_compile(entry, observed)
            return self._compiled[entry, observed]

    def _find_or_compile(self, entry: Entry, observed: bool) -> Compiled:
        """Returns a shared kernel if one fits, since emitting takes longer than a small fold."""
        signature = self._signature(entry, observed)
        for known, compiled in self._shared:
            if known == signature:
                return compiled
        kernel, epochs = self.emit(entry, observed)
        compiled = kernel, epochs, kernel.module.load()
        self._shared[MOST_SHARED - 1 :] = [(signature, compiled)]
        return compiled

    def _signature(self, entry: Entry, observed: bool) -> object:
        """Returns a key that is equal for tasks of one plan which can share a kernel."""
        task, examples = self.task, self.examples
        codes = examples.encoded_inputs.codes, examples.encoded_targets.codes, [*examples.arrays]
        losses = [(x.loss, x.scored, x.reads, x.share, x.target.units) for x in task.criteria]
        work: object = entry
        if isinstance(entry, StopFormula):
            totals = [entry.measured(part) for part in entry.parts]
            decodes = any(not name.startswith("loss") for names in totals for name in names)
            work = entry.formula, totals, decodes and [x.target for x in task.criteria]
        graph = task.network, codes, examples.warping and examples.warping.key, losses
        signs = None if task.signs is None else task.signs.astype(np.int8).tobytes()
        return graph, signs, work, self.group_size(entry), self._batching(observed)

    def listing(self, entry: Entry, form: str) -> str:
        return self.compiled(entry)[0].module.listing(form)

    def emit(self, entry: Entry, observed: bool = False) -> tuple[Kernel, EpochEmitter]:
        """Writes the kernel, and returns it with the emitter that knows its layout."""
        task, networks = self.task, self.group_size(entry)
        examples = self._examples_for(entry)[np.arange(0)]  # a shared kernel outlives its task
        graph = TrainingGraph(task, examples)
        order, batching = walk([graph.loss, *graph.needed()]), self._batching(observed)
        room, has_windows = (
            count_examples_that_fit(order),
            any(isinstance(x, Windowed) for x in order),
        )
        if task.by_batch:  # its means need the whole batch at once
            room = max(2, batching.most or batching.usual)
            batching = replace(batching, most=room)
        batching = replace(batching, room=room, has_windows=has_windows)
        layout = Layout(self._choose_lanes(networks), batching)
        parts = len(task.optimiser.per_weight) if isinstance(task.optimiser, Update) else 0
        states = [f"state{number}" for number in range(parts)]
        memory = Memory(Code(), layout.lanes, [*ARRAYS, *states, *examples.arrays])
        team = Team(memory, self.processor.has_threads)
        epochs = EpochEmitter(task, examples, graph, layout, team)
        with memory.function("train", shared=epochs.is_shared, flushes_denormals=True):
            if isinstance(entry, StopFormula):
                epochs.run(entry)
            else:
                getattr(epochs, entry)()
        if team.is_used:
            with memory.function("assist", shared=True, flushes_denormals=True):
                team.emit_worker()
        module = self.processor.write(memory.code, thorough=self._is_tiny_network)
        return Kernel(module, layout, memory), epochs

    @property
    def _is_tiny_network(self) -> bool:
        """Whether the network is small and trains on one example at a time."""
        network = self.task.network
        is_small = max(network.weight_count, *network.sizes.values()) <= TINY_WEIGHTS
        return self.task.batch == 1 and is_small

    def _examples_for(self, entry: Entry) -> Examples:
        return self.examples if self.group_size(entry) == 1 else self._one_hot_examples

    @cached_property
    def _one_hot_examples(self) -> Examples:
        """The examples with one-hot codes in full, since networks in one vector cannot look up."""
        return replace(self.examples, encoded_inputs=self.examples.encoded_inputs.expand_one_hot())

    def _choose_lanes(self, networks: int) -> Lanes:
        network, kind = self.task.network, "float" if self.task.dtype is np.float32 else "double"
        # Narrow vectors are quicker to add up, so a tiny network uses no more lanes than it fills.
        widest = max(2, network.inputs, *network.sizes.values())
        units = min(self.processor.vector_bits // BITS[kind], 1 << (widest - 1).bit_length())
        return Lanes(kind, units if networks == 1 else 1, networks, self.processor.accumulators)

    def _batching(self, observed: bool) -> Batching:
        count, starts, batch = len(self.examples), self.examples.starts, self.task.batch
        if batch is None:
            return Batching(count, max(2, count) if observed else None, observed)
        lengths = np.ones(1) if starts is None else np.diff(starts)
        usual, most = (min(count, int(batch * x)) for x in (np.ceil(lengths.mean()), lengths.max()))
        return Batching(usual, most, observed)


def _choose_entry(task: Task, is_plain: bool, stopping: StopFormula | None) -> Entry:
    """Chooses what one kernel call runs: epochs with stop tests, one epoch, or a gradient."""
    if isinstance(task.optimiser, BatchOptimiser):
        return "gradient"
    if isinstance(task.optimiser, Update) and task.optimiser.sampling:
        return "present"
    if stopping is None or stopping.python_rules or not isinstance(task.order, str):
        return "present"
    totals = {name for part in stopping.parts for name in stopping.measured(part)}
    fits = "gradient" not in totals and len(totals) <= MOST_TOTALS
    return stopping if is_plain and fits else "present"
