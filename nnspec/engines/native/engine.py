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
from nnspec.engines.engine import Halt, Presentation, Signals
from nnspec.engines.native import team
from nnspec.engines.native.arrays import Arrays, Kernel
from nnspec.engines.native.epochs import Epochs
from nnspec.engines.native.jit import Library
from nnspec.engines.update_rule import Update
from nnspec.graph import Operation


class NativeEngine:
    """Holds one network for each copy in a vector; as an `Engine`, it has just one."""

    def __init__(self, kernel: Kernel, epochs: Epochs, library: Library, threads: int) -> None:
        self.epochs, self.task, self.places = epochs, epochs.task, kernel.places[1]
        self.networks, self.arrays = epochs.networks, Arrays(kernel, epochs.examples.arrays)
        self._train = library.function("train")
        self._assist = library.function("assist") if epochs.team.is_used else None
        self._assistants = threads - 1 if self._assist else 0
        task, allocate, space = self.task, self.arrays.allocate, kernel.layout.weight_space
        allocate("losses", epochs.batching.chunk, np.float64)
        allocate("team", team.SIZE, np.int64)[team.YIELD] = _yield_address()
        for name in ("weights", "kept", "gradients"):
            allocate(name, space, task.dtype)
        if any(link.pace is None for link in epochs.updates.links):
            allocate("paces", space, task.dtype)
            self.write("paces", task.pace)
        self._own: dict[str, str] = {}
        self._shared: tuple[str, ...] = ()
        if isinstance(task.optimiser, Update):
            self._own = {name: f"state{n}" for n, name in enumerate(task.optimiser.own)}
            self._shared = task.optimiser.shared
            for array in self._own.values():
                allocate(array, space, np.float64 if task.optimiser.counts else task.dtype)
            self.write_state(task.optimiser.start)

    def read(self, array: str) -> Floats:
        """Flat weights, or values like them, in a row for each network."""
        return np.ascontiguousarray(self.arrays[array].take(self.places, axis=0).T)

    def write(self, array: str, flat: Any) -> None:
        """Where there are fewer rows than networks, they are repeated."""
        rows = np.atleast_2d(flat)
        self.arrays[array][self.places] = rows[np.arange(self.networks) % len(rows)].T

    def read_state(self) -> dict[str, Floats]:
        own = {name: self.read(array) for name, array in self._own.items()}
        return own | {name: self.arrays.register(name).copy() for name in self._shared}

    def write_state(self, state: Mapping[str, Any]) -> None:
        for name, array in self._own.items():
            self.write(array, state[name])
        for name in self._shared:
            self.arrays.register(name)[:] = np.resize(state[name], self.networks)

    def call(self, halt: Halt, clock: Callable[[], float] | None = None, **numbers: float) -> None:
        self.arrays.set(**numbers)
        self.arrays.update({"halt": halt.cell})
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
        weights: Floats = self.read("weights")[0]
        return weights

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

    def present(self, epoch: Presentation, halt: Halt) -> float:
        order, bounds = epoch.examples.astype(np.int32), epoch.bounds.astype(np.int64)
        self.arrays.update({"order": order, "bounds": bounds})
        self.arrays.register("train:count")[:] = len(order)
        self.call(halt, batches=len(bounds) - 1, epoch=epoch.epoch, key=epoch.key)
        halt.check()
        return float(self.arrays.register("running")[0])

    def loss_and_gradient(self, examples: Indexes, halt: Halt) -> tuple[float, Floats]:
        self.arrays.update({"order": examples.astype(np.int32)})
        self.call(halt, count=len(examples))
        gradient = self.read("gradients")[0]
        self.arrays["gradients"][:] = 0
        halt.check()
        rows = len(examples) if self.task.averaged else 1
        return float(self.arrays.register("running")[0]) / rows, gradient

    def signals(self, count: int) -> dict[str, Signals]:
        def rows(each: Operation) -> Floats:
            kind, start, stride = self.epochs.training.areas[each]
            area = self.arrays[f"workspace.{kind}"][start : start + count * stride]
            return area.reshape(count, stride)[:, : each.size].copy()

        graph = self.epochs.graph
        return {
            name: Signals(rows(net), rows(output), -rows(graph.gradients[name]))
            for name, (net, output) in graph.layers.items()
        }


@cache
def _yield_address() -> int:
    """Of the system's function that lets another thread have this core."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0
