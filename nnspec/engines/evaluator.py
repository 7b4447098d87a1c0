"""Runs a graph forwards over many examples: in machine code where that repays, else in NumPy."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from nnspec.arrays import Array, Floats, Indexes, batches
from nnspec.formula import Untraced
from nnspec.graph import Graph, Operation
from nnspec.graph import operations as op
from nnspec.graph.evaluation import Columns

if TYPE_CHECKING:
    from nnspec.engines.native.forward import ForwardKernel

# From the inputs, and the examples wanted (None for all), to each output as units × examples.
Forward = Callable[[Mapping[str, Columns], Indexes | None], dict[str, Array]]

# Rough costs in seconds. Being fixed, they make the same choice on every run of a job.
_COMPILING, _COMPILING_AN_OPERATION = 0.12, 0.002
_NUMPY_STEP = 1.5e-9
_BLOCK_SECONDS, _BLOCK_CELLS = 0.2, 2**21
_MOST_KERNEL_CELLS = 2**23  # for one example, of which each thread's kernel holds up to 64


class Evaluator:
    """Machine code multiplies in the precision `dtype`, and NumPy in double."""

    def __init__(self, outputs: Mapping[str, Operation], dtype: Any) -> None:
        self.graph, self.dtype = Graph(outputs), np.dtype(dtype)

    def repays(self, examples: float, members: int = 1) -> bool:
        """Whether NumPy would take longer over this many examples than compiling does."""
        compiling = _COMPILING + _COMPILING_AN_OPERATION * len(self.graph.order)
        return examples * members * self._numpy_seconds > compiling

    def forward(
        self, weights: Floats, votes: Floats | None, compiled: bool, threads: int | None = None
    ) -> Forward:
        """The graph as a function, with these weights.

        Even if it is to be `compiled`, NumPy serves for untraced code and for a huge graph. It
        also does so, with a warning, where compiling fails.
        """
        if compiled and self._kernel:
            return self._kernel.bind(weights, votes, threads)
        return partial(self.graph, weights=weights.astype(np.float64), votes=votes)

    def blocks(self, examples: Indexes, members: int = 1) -> Iterator[Indexes]:
        """Few enough at a time to bound the outputs' memory, and the wait for Ctrl-C."""
        width = sum(each.size for each in self.graph.outputs.values())
        size = min(_BLOCK_CELLS / width, _BLOCK_SECONDS / self._numpy_seconds) / members
        return batches(examples, max(256, int(size)))

    @cached_property
    def _kernel(self) -> "ForwardKernel | None":
        if any(isinstance(x, op.Map) and isinstance(x.formula, Untraced) for x in self.graph.order):
            return None
        if self.graph.cells > _MOST_KERNEL_CELLS:
            return None
        try:
            from nnspec.engines.native.forward import ForwardKernel

            return ForwardKernel(self.graph, self.dtype)
        except (ImportError, OSError, MemoryError, RecursionError) as fault:
            message = f"no machine code could be made ({fault!r}), so NumPy works out the answers"
            warnings.warn(message, RuntimeWarning, stacklevel=1)  # an error in the tests
            return None

    @property
    def _numpy_seconds(self) -> float:
        """For one example."""
        return self.graph.work * _NUMPY_STEP
