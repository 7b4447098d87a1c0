"""Decides what kernels are written for: this machine's processor, or WebAssembly in a browser."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

from nnspec.support.resources import IN_BROWSER

if TYPE_CHECKING:
    from nnspec.engines.native.ir import Code


class Library(Protocol):
    """A kernel that is ready to run."""

    def function(self, name: str) -> Callable[[int], None]:
        """Returns the named function, which takes the address of a table of arrays."""


class Module(Protocol):
    """A kernel as it was written for one processor."""

    def load(self) -> Library:
        """Compiles the kernel, or finds it compiled. Raises OSError if it cannot run here."""

    def listing(self, form: str) -> str:
        """Returns the kernel as text, in the form `ir` or `assembly`."""


class Processor(Protocol):
    """What runs kernels, with the little that the emitters must know of it."""

    @property
    def vector_bits(self) -> int: ...

    @property
    def accumulators(self) -> int:
        """The number of vector registers that a matrix product may use for its running sums."""

    @property
    def has_threads(self) -> bool: ...

    def write(self, code: Code, thorough: bool = False) -> Module:
        """Writes recorded code as a module. A `thorough` one may take longer to compile."""


class Costs(NamedTuple):
    """Rough times in seconds. Being fixed, they lead to the same choice on every run of a job."""

    compiling: float  # any kernel
    compiling_an_operation: float
    numpy_step: float


# A browser compiles sooner than LLVM, and its NumPy has no fast matrix product.
COSTS = Costs(0.02, 0.001, 1e-8) if IN_BROWSER else Costs(0.12, 0.002, 1.5e-9)


def find_processor() -> Processor:
    """Returns what runs this process's kernels. Raises ImportError or OSError if nothing can."""
    if IN_BROWSER:
        from nnspec.engines.native.wasm import loader

        return loader.Processor()
    from nnspec.engines.native import jit

    return jit.host()
