"""The arrays that a kernel works on, and calls into it."""

import ctypes
import sys
from collections.abc import Callable, Mapping
from threading import Thread
from typing import Any

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.encoding.decoders import Decoder, Linear, Threshold
from nnspec.encoding.examples import Examples
from nnspec.engines.machine import Halt, Presentation, Signals
from nnspec.engines.native import team
from nnspec.engines.native.jit import Library
from nnspec.engines.native.kernel import Source
from nnspec.engines.native.layout import Layout
from nnspec.engines.update_rule import Update

ALIGNMENT = 4096
STAGGER = 448  # arrays that are read side by side must not start at the same place in a page


def pack_inputs(layout: Layout, inputs: Floats) -> dict[str, Array]:
    """The inputs as the layout's feeds, with no copy where one feed is all of them."""
    arrays: dict[str, Array] = {}
    for feed in layout.feeds.values():
        if feed.codes:
            arrays[f"{feed.name}.indexes"], arrays[feed.name] = _codes(inputs, feed.codes)
        elif np.array_equal(feed.units, np.arange(inputs.shape[1])):
            arrays[feed.name] = np.ascontiguousarray(inputs, layout.task.dtype)
        else:
            arrays[feed.name] = np.ascontiguousarray(inputs.take(feed.units, 1), layout.task.dtype)
    return arrays


def _codes(inputs: Floats, codes: tuple[range, ...]) -> tuple[Indexes, Floats]:
    indexes = np.empty((len(inputs), len(codes)), np.int32)
    values, first = np.empty(indexes.shape, inputs.dtype), 0
    for number, code in enumerate(codes):
        units = inputs[:, code.start : code.stop]
        indexes[:, number] = first + (units != 0).argmax(axis=1)
        values[:, number] = units.sum(axis=1)
        first += len(code)
    return indexes, values


def pack(layout: Layout, examples: Examples) -> dict[str, Array]:
    """What kernels only read, and so all runs share."""
    task = layout.task
    decoders = [_recall(criterion.decoder) for criterion in task.criteria]
    arrays = {
        **pack_inputs(layout, examples.inputs),
        "targets": examples.targets,
        "actual": np.ascontiguousarray(examples.actual, np.float64),
        "joined": np.array(layout.joined, np.int64),
        "decoders": np.array(decoders, np.float64),
    }
    if examples.importance is not None:
        arrays["importance"] = np.ascontiguousarray(examples.importance, task.dtype)
    return arrays


def _recall(decoder: Decoder) -> tuple[float, float]:
    if isinstance(decoder, Linear):
        return decoder.scale, decoder.offset
    return decoder.halfway if isinstance(decoder, Threshold) else 0, 0


class NativeMachine:
    """Holds one network for each lane; as a `Machine`, it has just one."""

    def __init__(
        self, source: Source, library: Library, data: Mapping[str, Array], threads: int
    ) -> None:
        self.source, self.layout, self._library = source, source.layout, library
        self._train = library.function("train")
        self._assist = library.function("assist") if source.has_assistant else None
        self._assistants = (threads - 1) * source.has_assistant
        self.arrays: dict[str, Array] = dict(data)
        self._registers = self._allocate("registers", len(source.slots), np.float64)
        for name, value in source.settings.items():
            self.register(name)[:] = value
        layout, task = self.layout, self.layout.task
        self._allocate("workspace", layout.workspace + 64, task.dtype)
        self._allocate("losses", layout.batching.chunk, np.float64)
        self._allocate("team", team.SIZE, np.int64)[team.YIELD] = _yield_address()
        for name in ("weights", "kept", "gradients"):
            self._allocate(name, layout.weight_space, task.dtype)
        if any(edge.pace is None for edge in layout.edges):
            self._allocate("paces", layout.weight_space, task.dtype)
            self.write("paces", task.pace)
        self._own: dict[str, str] = {}
        self._shared: tuple[str, ...] = ()
        if isinstance(task.optimiser, Update):
            self._own = {name: f"state{n}" for n, name in enumerate(task.optimiser.own)}
            self._shared = task.optimiser.shared
            for array in self._own.values():
                self._allocate(
                    array, layout.weight_space, np.float64 if task.optimiser.counts else task.dtype
                )
            self.write_state(task.optimiser.start)

    def _allocate(self, name: str, length: int, dtype: Any) -> Array:
        networks = self.layout.lanes.networks
        size = length * networks * np.dtype(dtype).itemsize
        space = np.zeros(size + ALIGNMENT, np.uint8)
        start = (STAGGER * len(self.arrays) - space.ctypes.data) % ALIGNMENT
        self.arrays[name] = space[start : start + size].view(dtype).reshape(length, networks)
        return self.arrays[name]

    def register(self, name: str) -> Floats:
        """A view; a register that the kernel never uses is a throwaway."""
        slot = self.source.slots.get(name)
        return np.zeros(self.layout.lanes.networks) if slot is None else self._registers[slot]

    def read(self, array: str) -> Floats:
        """Flat weights, or values like them, in a row for each network."""
        return np.ascontiguousarray(self.arrays[array].take(self.layout.places, axis=0).T)

    def write(self, array: str, flat: Any) -> None:
        """Where there are fewer rows than networks, they are repeated."""
        rows = np.atleast_2d(flat)
        lanes = np.arange(self.layout.lanes.networks) % len(rows)
        self.arrays[array][self.layout.places] = rows[lanes].T

    def read_state(self) -> dict[str, Floats]:
        own = {name: self.read(array) for name, array in self._own.items()}
        return own | {name: self.register(name).copy() for name in self._shared}

    def write_state(self, state: Mapping[str, Any]) -> None:
        for name, array in self._own.items():
            self.write(array, state[name])
        for name in self._shared:
            self.register(name)[:] = np.resize(state[name], self.layout.lanes.networks)

    def call(self, halt: Halt, clock: Callable[[], float] | None = None, **numbers: float) -> None:
        for name, number in numbers.items():
            self.register(name)[:] = number
        addresses = {name: array.ctypes.data for name, array in self.arrays.items()}
        addresses["halt"] = halt.cell.ctypes.data
        if clock:
            callback = ctypes.CFUNCTYPE(ctypes.c_double)(clock)
            addresses["clock"] = ctypes.cast(callback, ctypes.c_void_p).value or 0
        table = np.array([addresses.get(name, 0) for name in self.source.arrays], np.uintp)
        board, arguments = self.arrays["team"], (table.ctypes.data,)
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

    def feed(self, inputs: Floats, targets: Floats) -> None:
        self.arrays |= pack_inputs(self.layout, inputs)
        self.arrays["targets"] = np.ascontiguousarray(targets, self.layout.task.dtype)

    def present(self, epoch: Presentation, halt: Halt) -> float:
        self.arrays["order"] = epoch.examples.astype(np.int32)
        self.arrays["bounds"] = epoch.bounds.astype(np.int64)
        self.register("train:count")[:] = len(epoch.examples)
        self.call(halt, batches=len(epoch.bounds) - 1, epoch=epoch.epoch, key=epoch.key)
        halt.check()
        return float(self.register("running")[0])

    def loss_and_gradient(self, examples: Indexes, halt: Halt) -> tuple[float, Floats]:
        self.arrays["order"] = examples.astype(np.int32)
        self.call(halt, count=len(examples))
        gradient = self.read("gradients")[0]
        self.arrays["gradients"][:] = 0
        halt.check()
        rows = len(examples) if self.layout.task.averaged else 1
        return float(self.register("running")[0]) / rows, gradient

    def signals(self, count: int) -> dict[str, Signals]:
        def rows(start: int, stride: int, size: int) -> Floats:
            area = self.arrays["workspace"][start : start + count * stride]
            return area.reshape(count, stride)[:, :size].copy()

        sizes = self.layout.task.network.sizes
        return {
            name: Signals(
                rows(*net, sizes[name]),
                rows(*output, sizes[name]),
                -rows(*sensitivity, sizes[name]),
            )
            for name, (net, output, _, sensitivity) in self.layout.areas.items()
        }


def _yield_address() -> int:
    """Of the system's function that lets another thread have this core."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0
