"""Runs a graph forwards over examples: in machine code where that repays, and else in NumPy.

Predictions, scores, explanations and pictures all come from here. The runner alone decides the
size of a block, the threads, when to look for a halt, and whether to compile.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from nnspec.arrays import Array, Floats, Indexes, batches
from nnspec.engines.allowance import allowance, check_halt
from nnspec.engines.native.target import COSTS
from nnspec.formula import Untraced
from nnspec.graph import Graph, Operation
from nnspec.graph import operations as op
from nnspec.graph.evaluation import NO_WEIGHTS, Columns, example_count
from nnspec.graph.revision import Changes, Revision, revised_share

if TYPE_CHECKING:
    from nnspec.engines.native.forward import ForwardKernel

Inputs = Mapping[str, Columns]  # by the name of each of the graph's inputs, units × examples
Outputs = dict[str, Array]  # by the name of each of its outputs, units × examples
Evaluate = Callable[[Inputs, Indexes | None], Outputs]

SERVING_CALLS = 20  # after which a service is taken to be in use for many more

_COMPILING, _COMPILING_AN_OPERATION, _NUMPY_STEP = COSTS
_COMPILED_GAIN = 10  # how many times as fast as NumPy machine code is, roughly
_MOST_HELD_CELLS = 2**23  # of all the values that are held while inputs vary
_BLOCK_CELLS = 2**21  # of the outputs of one block of examples
_MOST_KERNEL_CELLS = 2**23  # for one example, of which each thread's kernel holds up to 64


@dataclass(frozen=True, eq=False)
class Forward:
    """A graph with its weights, as a function of its inputs. Any number of threads may call it."""

    evaluate: Evaluate
    block_size: int
    is_compiled: bool

    def __call__(self, inputs: Inputs, examples: Indexes | None = None) -> Outputs:
        """Returns the outputs for these examples of the inputs, or for all of them."""
        return self.evaluate(inputs, examples)

    def blocks(self, inputs: Inputs, examples: Indexes) -> Iterator[tuple[Indexes, Outputs]]:
        """Yields each block of the examples with its outputs, so that memory stays bounded."""
        for block in batches(examples, self.block_size):
            yield block, self.evaluate(inputs, block)


class Runner:
    """Evaluates a graph's named outputs, by machine code in `dtype` or by NumPy in double.

    `weights` are one network's, or have a row for each of several. With `votes` those are the
    members of a committee, which the graph tallies. Without, each output gains an axis of networks.
    """

    def __init__(self, outputs: Mapping[str, Operation], dtype: DTypeLike = np.float64) -> None:
        self.graph, self.dtype = Graph(outputs), np.dtype(dtype)
        width = sum(output.size for output in outputs.values())
        self._block_size = max(256, _BLOCK_CELLS // max(1, width))

    def __call__(
        self,
        inputs: Inputs,
        examples: Indexes | None = None,
        weights: Floats = NO_WEIGHTS,
        votes: Floats | None = None,
    ) -> Outputs:
        """Runs the graph once, and returns its outputs for the chosen `examples` or for all."""
        count = example_count(inputs) if examples is None else len(examples)
        return self.bind(weights, votes, job_examples=count)(inputs, examples)

    def bind(
        self, weights: Floats = NO_WEIGHTS, votes: Floats | None = None, *, job_examples: float
    ) -> Forward:
        """Returns a function that evaluates the graph with these weights.

        It is compiled if the job's size, `job_examples`, repays that. A job that binds several
        times passes its whole count each time, so that the choice is always the same.
        """
        networks = len(weights) if weights.ndim > 1 else 1
        if not (self._is_worth_compiling(job_examples * networks) and (kernel := self._kernel)):
            doubles = weights.astype(np.float64)
            in_numpy = partial(self.graph, weights=doubles, votes=votes, after_block=check_halt)
            return Forward(in_numpy, self._block_size, is_compiled=False)
        if weights.ndim == 1 or votes is not None:
            return Forward(kernel.bind(weights, votes), self._block_size, is_compiled=True)
        side_by_side = partial(_evaluate_each_network, [kernel.bind(row, None) for row in weights])
        return Forward(side_by_side, self._block_size, is_compiled=True)

    def prepare_input_variations(
        self, inputs: Inputs, examples: Indexes, weights: Floats, votes: Floats | None, times: int
    ) -> Iterator[tuple[slice, Callable[[Changes], Outputs]]]:
        """Yields each block of examples, with a function from changed inputs to its outputs.

        Where reading the inputs is most of the work, only what the changes reach is worked out.
        """
        graph, networks = self.graph, len(weights) if weights.ndim > 1 else 1
        is_local = _COMPILED_GAIN * revised_share(graph, networks) < 1
        held = graph.order if is_local else graph.inputs.values()
        cells = networks * sum(x.size for x in held if not isinstance(x, op.Constant | op.Weights))
        step = math.ceil(len(examples) / math.ceil(len(examples) * cells / _MOST_HELD_CELLS))
        for block in (slice(start, start + step) for start in range(0, len(examples), step)):
            rows = examples[block]
            some = {x: np.array([unit[rows] for unit in inputs[x]], float) for x in graph.inputs}
            if is_local:
                yield block, Revision(graph, some, weights.astype(np.float64), votes)
            else:
                forward = self.bind(weights, votes, job_examples=len(examples) * times)
                yield block, partial(_evaluate_with_changed_inputs, forward, some)

    def _is_worth_compiling(self, examples: float) -> bool:
        """Tells whether the job may compile, and NumPy would take longer than compiling does."""
        compiling = _COMPILING + _COMPILING_AN_OPERATION * len(self.graph.order)
        return allowance().may_compile and examples * self.graph.work * _NUMPY_STEP > compiling

    @cached_property
    def _kernel(self) -> "ForwardKernel | None":
        """The machine code; or None for untraced code, for a huge graph, or if compiling fails."""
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


class AdaptiveRunner:
    """Runs a graph with fixed weights for job after job, compiling once their total repays it."""

    def __init__(self, runner: Runner, weights: Floats, votes: Floats | None = None) -> None:
        self._bind = partial(runner.bind, weights, votes)
        self._forward: Forward | None = None
        self._calls, self._examples = 0, 0.0

    def begin_job(self, examples: float) -> Forward:
        """Returns the forward function to use throughout a job of about this many examples."""
        if not (self._forward and self._forward.is_compiled):
            self._calls, self._examples = self._calls + 1, self._examples + examples
            so_far = np.inf if self._calls > SERVING_CALLS else self._examples
            self._forward = self._bind(job_examples=so_far)
        return self._forward


def _evaluate_with_changed_inputs(
    forward: Forward, inputs: dict[str, Array], changes: Changes
) -> Outputs:
    """Returns the outputs with these changes to the inputs, and then restores the inputs."""
    units = [(inputs[x][unit], new) for x in inputs for unit, new in changes.get(x, {}).items()]
    bases = [unit.copy() for unit, _ in units]
    for unit, new in units:
        unit[:] = new
    outputs = forward(inputs)
    for (unit, _), base in zip(units, bases, strict=True):
        unit[:] = base
    return outputs


def _evaluate_each_network(
    networks: list[Evaluate], inputs: Inputs, examples: Indexes | None
) -> Outputs:
    outputs = [evaluate(inputs, examples) for evaluate in networks]
    return {name: np.stack([one[name] for one in outputs]) for name in outputs[0]}
