"""The arrays of one call into a kernel."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.engines.native.layout import DTYPES, Layout
from nnspec.engines.native.memory import Memory
from nnspec.engines.native.target import Module

ALIGNMENT = 4096
STAGGER = 448  # arrays that are read side by side must not start at the same place in a page


class Kernel:
    """A kernel's code, with what Python must know to call it."""

    def __init__(self, module: Module, layout: Layout, memory: Memory) -> None:
        self.module, self.layout, self.constants = module, layout, layout.collect_constant_arrays()
        self.arrays = {name: place for place, name in enumerate(memory.arrays)}
        self.slots, self.settings = memory.slots, memory.settings

    @cached_property
    def places(self) -> tuple[Indexes, Indexes]:
        return self.layout.list_weight_addresses()


class KernelArrays:
    """Holds a kernel's arrays by name, and the `table` of addresses that it is called with."""

    def __init__(self, kernel: Kernel, given: Mapping[str, Array]) -> None:
        self.kernel, self._arrays = kernel, dict[str, Array]()
        self.addresses = np.zeros(len(kernel.arrays), np.uintp)
        self.table = self.addresses.ctypes.data
        self.update({**kernel.constants, **given})
        self._allocated: list[Array] = []
        self._registers = self.allocate("registers", len(kernel.slots), np.float64)
        self.set(**kernel.settings)
        for kind, length in kernel.layout.workspace.items():
            self.allocate(f"workspace.{kind}", length + 64, DTYPES[kind])

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name]

    def update(self, arrays: Mapping[str, Array]) -> None:
        self._arrays.update(arrays)
        for name, array in arrays.items():
            self.addresses[self.kernel.arrays[name]] = array.ctypes.data

    def release(self, names: Iterable[str]) -> None:
        for name in names:
            del self._arrays[name]

    def allocate(self, name: str, length: int, dtype: Any) -> Array:
        """Adds and returns an array of zeros, with a column for each of `Lanes.copies`."""
        copies = self.kernel.layout.lanes.copies
        space = np.zeros(length * copies * np.dtype(dtype).itemsize + ALIGNMENT, np.uint8)
        start = (STAGGER * len(self._arrays) - space.ctypes.data) % ALIGNMENT
        self.update({name: np.ndarray((length, copies), dtype, space, start)})
        self._allocated.append(self[name])
        return self[name]

    def clear(self) -> None:
        """Zeroes the allocated arrays and resets the settings, which is quicker than new arrays."""
        for array in self._allocated:
            array.fill(0)
        self.set(**self.kernel.settings)

    def register(self, name: str) -> Floats:
        """Returns a view of the named register, or dummy zeros if the kernel does not use it."""
        slot = self.kernel.slots.get(name)
        return np.zeros(self._registers.shape[1]) if slot is None else self._registers[slot]

    def set(self, **numbers: float) -> None:
        """Writes each number to the register of its name, if the kernel has that register."""
        for name, number in numbers.items():
            if (slot := self.kernel.slots.get(name)) is not None:
                self._registers[slot] = number
