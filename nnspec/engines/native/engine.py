"""The native engine: the weights in a kernel's own layout, and calls into that kernel."""

import ctypes
import sys
from collections.abc import Callable, Mapping
from functools import cache
from threading import Thread
from typing import Any

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding import Examples
from nnspec.engines.allowance import allowance, check_halt
from nnspec.engines.engine import AVERAGE, EpochBatches, Signals
from nnspec.engines.native import team
from nnspec.engines.native.arrays import Kernel, KernelArrays
from nnspec.engines.native.epochs import MOST_TOTALS, EpochEmitter
from nnspec.engines.native.scoped import GroupUpdate
from nnspec.engines.native.target import Library
from nnspec.engines.update_rule import Update
from nnspec.graph import Operation


class NativeEngine:
    """Trains by calling a kernel, on one network or on several that share its vectors."""

    def __init__(
        self,
        kernel: Kernel,
        epochs: EpochEmitter,
        library: Library,
        examples: Examples,
        threads: int,
    ) -> None:
        self.epochs, self.task, self.places = epochs, epochs.task, kernel.places[1]
        self.networks, self.arrays = epochs.networks, KernelArrays(kernel, examples.arrays)
        self._train = library.function("train")
        self._assist = library.function("assist") if epochs.team.is_used else None
        self._assistants = threads - 1 if self._assist else 0
        task, allocate, space = self.task, self.arrays.allocate, kernel.layout.weight_space
        allocate("totals", MOST_TOTALS * epochs.batching.chunk // epochs.batching.block, np.float64)
        allocate("team", team.SIZE, np.int64)
        spare = kernel.layout.lanes.units  # a vector may be read from any element of a parameter
        for name in dict.fromkeys(["weights", "kept", "gradients", epochs.scored]):
            allocate(name, space + spare, task.dtype)
        self._has_paces = any(link.pace is None for link in epochs.links.moving)
        if self._has_paces:
            allocate("paces", space, task.dtype)
        if task.signs is not None:
            allocate("signs", space + spare, task.dtype)
        # The parts of the state that are in arrays, with their places; and those in registers.
        self._held: dict[str, tuple[str, Indexes]] = {}
        self._shared: tuple[str, ...] = ()
        if isinstance(task.optimiser, Update):
            parts, self._shared = task.optimiser.per_weight, task.optimiser.shared
            self._held = {name: (f"state{n}", self.places) for n, name in enumerate(parts)}
            for array, _ in self._held.values():
                allocate(array, space, np.float64 if task.optimiser.counts else task.dtype)
        for update in epochs.updates:
            self._held |= update.state if isinstance(update, GroupUpdate) else {}
        if task.average:
            self._held[AVERAGE] = AVERAGE, self.places

    def begin(self, weights: Floats) -> None:
        """Sets the first weights, the paces and the optimiser's state in new or cleared arrays."""
        if self._assist:
            self.arrays["team"][team.YIELD] = _sched_yield_address()
        if self._has_paces:
            self.write("paces", self.task.pace)
        if self.task.signs is not None:
            self.write("signs", self.task.signs)
        if update := self.task.update:
            self.write_state({**update.start, AVERAGE: weights})
        for array in {"weights", "kept", self.epochs.scored}:
            self.write(array, weights)

    def read(self, array: str, places: Indexes | None = None) -> Floats:
        """Returns an array's flat weights, or its values at `places`, in a row per network."""
        return self.arrays[array].T.take(self.places if places is None else places, axis=1)

    def write(self, array: str, values: Any, places: Indexes | None = None) -> None:
        """Writes flat weights, or values at `places`, to an array. Too few rows are repeated."""
        places = self.places if places is None else places
        rows = np.array(values, ndmin=places.ndim + 1)
        if len(rows) not in (1, self.networks):
            rows = rows[np.arange(self.networks) % len(rows)]
        self.arrays[array].T[:, places] = rows

    def read_state(self) -> dict[str, Floats]:
        held = {name: self.read(array, places) for name, (array, places) in self._held.items()}
        return held | {name: self.arrays.register(name).copy() for name in self._shared}

    def write_state(self, state: Mapping[str, Any]) -> None:
        for name, (array, places) in self._held.items():
            self.write(array, state[name], places)
        for name in self._shared:
            self.arrays.register(name)[:] = np.resize(state[name], self.networks)

    def call(self, clock: Callable[[], float] | None = None, **numbers: float) -> None:
        """Runs the kernel with these numbers in its registers, beside any assisting threads."""
        self.arrays.set(**numbers)
        self.arrays.update({"halt": allowance().halt.cell})
        if clock:
            callback = ctypes.CFUNCTYPE(ctypes.c_double)(clock)
            address = ctypes.cast(callback, ctypes.c_void_p).value
            self.arrays.update({"clock": np.array([address], np.uintp)})
        board, arguments = self.arrays["team"], (self.arrays.table,)
        board[team.DISMISSED] = 0
        assistants = [Thread(target=self._assist, args=arguments) for _ in range(self._assistants)]
        try:
            for assistant in assistants:
                assistant.start()
            self._train(*arguments)
        finally:
            board[team.DISMISSED] = 1
            for assistant in filter(Thread.is_alive, assistants):
                assistant.join()

    @property
    def weights(self) -> Floats:
        return np.asarray(self.read("weights")[0])

    @weights.setter
    def weights(self, flat: Floats) -> None:
        self.write("weights", flat)

    @property
    def state(self) -> Mapping[str, Floats]:
        return {name: rows[0] for name, rows in self.read_state().items()}

    @state.setter
    def state(self, state: Mapping[str, Floats]) -> None:
        self.write_state(state)

    def feed(self, examples: Examples) -> None:
        self.arrays.update(examples.arrays)

    def present(self, epoch: EpochBatches) -> float:
        order, bounds = epoch.examples.astype(np.int32), epoch.bounds.astype(np.int64)
        self.arrays.update({"order": order, "bounds": bounds})
        self.arrays.register("train:count")[:] = len(order)
        self.call(batches=len(bounds) - 1, epoch=epoch.epoch, key=epoch.key)
        check_halt()
        return float(self.arrays.register("running")[0])

    def loss_and_gradient(self, examples: Indexes) -> tuple[float, Floats]:
        self.arrays.update({"order": examples.astype(np.int32)})
        self.call(count=len(examples))
        gradient = self.read("gradients")[0]
        self.arrays["gradients"][:] = 0
        check_halt()
        rows = len(examples) if self.task.averaged else 1
        return float(self.arrays.register("running")[0]) / rows, gradient

    def signals(self, count: int) -> dict[str, Signals]:
        def rows(value: Operation) -> Floats:
            kind, start, stride, _ = self.epochs.training.areas[value]
            area = self.arrays[f"workspace.{kind}"][start : start + count * stride]
            return area.reshape(count, stride)[:, : value.size].copy()

        return self.epochs.graph.read_signals(rows)


@cache
def _sched_yield_address() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0
