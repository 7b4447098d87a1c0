"""Kernels that only run a graph forwards, to predict or to score.

Each lane of a vector is an example. So no lane is wasted on a narrow layer, and a frame's columns
are read where they lie.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.engines.allowance import allowance, check_halt
from nnspec.engines.native import jit
from nnspec.engines.native.arrays import Kernel, KernelArrays
from nnspec.engines.native.ir import BITS, Cell, Code, Index, Type, Value
from nnspec.engines.native.layout import DTYPES, Batching, Layout
from nnspec.engines.native.memory import Buffer, Lanes, Memory, flush_denormals
from nnspec.engines.native.passes import Block, PassEmitter
from nnspec.engines.native.schedule import lowered
from nnspec.graph import Graph
from nnspec.graph import operations as op
from nnspec.graph.evaluation import Columns, example_count
from nnspec.support.resources import overlapped

T = TypeVar("T")
Call = dict[str, Any]  # the arrays that differ from one call to the next

BLOCK_VECTORS = 4  # of examples, which go through the layers together
TASK_WORK = 2**26  # multiply-adds in one call: a few milliseconds, which repay a thread
ARRAYS = (
    *("registers", "weights", "votes", "sources", "rows", "results"),
    *(f"{array}.{kind}" for array in ("workspace", "constants") for kind in DTYPES),
)
# A column in `sources` is its address, the distance between its values, and the place of its type.
_TYPES = {np.dtype(dtype): place for place, dtype in enumerate(DTYPES.values())}


class ForwardKernel:
    """The machine code of a graph. Making one raises OSError where it cannot run."""

    def __init__(self, graph: Graph, dtype: np.dtype[Any]) -> None:
        processor = jit.host()
        kind = "float" if dtype == np.float32 else "double"
        lanes = Lanes(kind, 1, processor.vector_bits // BITS[kind], processor.accumulators)
        layout = Layout(lanes, Batching(BLOCK_VECTORS, BLOCK_VECTORS), many_examples=True)
        memory = Memory(Code(), lanes, ARRAYS)
        with memory.function("run"), flush_denormals(memory.code, processor.triple):
            _ForwardEmitter(graph, layout, memory).emit()
        self.graph, self.kernel = graph, Kernel(jit.Module(str(memory.code)), layout, memory)
        self.function = jit.load(self.kernel.module, processor).function("run")
        self.block = BLOCK_VECTORS * lanes.copies
        ends = np.cumsum([x.size for x in graph.outputs.values()]).tolist()
        self.spans = dict(zip(graph.outputs, map(slice, [0, *ends], ends), strict=False))
        self.width = ends[-1]
        self.work = layout.weight_space + 20 * sum(x.size for x in graph.order)

    def bind(self, weights: Floats, votes: Floats | None) -> BoundKernel:
        return BoundKernel(self, np.atleast_2d(weights), votes)


class BoundKernel:
    """A forward kernel with its weights fixed. Any number of threads may call it."""

    def __init__(self, owner: ForwardKernel, members: Floats, votes: Floats | None) -> None:
        self.owner, layout = owner, owner.kernel.layout
        flat, addresses = owner.kernel.places
        weights = np.zeros((len(members), layout.weight_space), DTYPES[layout.lanes.kind])
        weights[:, addresses] = members[:, flat]
        self.shared = {"weights": weights, "votes": np.array(1 if votes is None else votes, float)}
        self.step = owner.block * max(1, TASK_WORK // (owner.work * len(members) * owner.block))
        self._idle: list[KernelArrays] = []
        self._idle_blocks: list[tuple[KernelArrays, dict[str, Array], Array]] = []

    def __call__(self, inputs: Mapping[str, Columns], rows: Indexes | None) -> dict[str, Array]:
        owner, count = self.owner, example_count(inputs) if rows is None else len(rows)
        if count <= owner.block and rows is None:
            check_halt()
            results = self._run_one_block(inputs, count)
        else:
            call = self._arguments([inputs[name] for name in owner.graph.inputs], rows, count)
            run, starts = partial(self._run_examples, call, count), range(0, count, self.step)
            threads = allowance().count_threads() if len(starts) > 1 else 1
            for _ in overlapped(run, starts, threads) if threads > 1 else map(run, starts):
                check_halt()
            results = call["results"][:, :count]
        return {name: results[span] for name, span in owner.spans.items()}

    def _run_examples(self, call: Call, count: int, first: int) -> None:
        arrays = _take_idle(self._idle) or KernelArrays(self.owner.kernel, self.shared)
        self._set_arguments(arrays, call, count, first)
        self.owner.function(arrays.table)
        arrays.release(("sources", "rows", "results"))
        self._idle.append(arrays)

    def _run_one_block(self, inputs: Mapping[str, Columns], count: int) -> Array:
        """Runs a few examples by copying them to reusable arrays, which is quickest for so few."""
        arrays, copies, results = spare = _take_idle(self._idle_blocks) or self._new_block_arrays()
        for name, copy in copies.items():
            copy[:, :count] = inputs[name]
        self.owner.function(arrays.table)
        answers: Array = results[:, :count].copy()
        self._idle_blocks.append(spare)
        return answers

    def _new_block_arrays(self) -> tuple[KernelArrays, dict[str, Array], Array]:
        owner, arrays = self.owner, KernelArrays(self.owner.kernel, self.shared)
        copies = {name: np.zeros((x.size, owner.block)) for name, x in owner.graph.inputs.items()}
        call = self._arguments(list(copies.values()), None, owner.block)
        self._set_arguments(arrays, call, owner.block, 0)
        return arrays, copies, call["results"]

    def _arguments(self, columns: list[Columns], rows: Indexes | None, count: int) -> Call:
        owner, columns = self.owner, list(map(_as_readable_types, columns))
        return {
            "columns": columns,  # held, since `sources` has only their addresses
            "sources": np.concatenate([_column_descriptors(x) for x in columns]),
            "rows": np.arange(0) if rows is None else np.ascontiguousarray(rows, np.int64),
            "results": np.empty((owner.width, -(-count // owner.block) * owner.block)),
        }

    def _set_arguments(self, arrays: KernelArrays, call: Call, count: int, first: int) -> None:
        arrays.update({name: call[name] for name in ("sources", "rows", "results")})
        arrays.set(first=first, last=min(count, first + self.step), count=count)
        arrays.set(pitch=call["results"].shape[1], chosen=len(call["rows"]))
        arrays.set(members=len(self.shared["weights"]))


def _take_idle(idle: list[T]) -> T | None:
    try:
        return idle.pop()
    except IndexError:  # asking first would let another thread take the last one
        return None


def _as_readable_types(columns: Columns) -> Columns:

    def readable(array: Array) -> Array:
        return array if array.dtype in _TYPES and array.flags.aligned else array.astype(np.float64)

    return readable(columns) if isinstance(columns, np.ndarray) else list(map(readable, columns))


def _column_descriptors(columns: Columns) -> Array:
    """Returns each column's address, stride and type code, as a row of the array `sources`."""

    def describe(array: Array) -> tuple[int, int, int]:
        return array.ctypes.data, array.strides[-1] // array.itemsize, _TYPES[array.dtype]

    if not isinstance(columns, np.ndarray):
        return np.array([describe(column) for column in columns], np.int64)
    table = np.full((len(columns), 3), describe(columns), np.int64)
    table[:, 0] += np.arange(len(columns)) * columns.strides[0]
    return table


class _ForwardEmitter:
    """Emits the kernel that predicts examples `first` to `last`, or those `chosen` in `rows`."""

    def __init__(self, graph: Graph, layout: Layout, memory: Memory) -> None:
        self.layout, self.memory, self.code = layout, memory, memory.code
        self.copies = layout.lanes.copies
        # Inputs of one name are read once, however many times the graph declares them.
        done = op.rewritten(
            graph.outputs.values(),
            lambda step: graph.inputs[step.name] if isinstance(step, op.Input) else lowered(step),
        )
        self.outputs = [done[step] for step in graph.outputs.values()]
        order = op.walk(self.outputs)
        self.inputs: list[op.Operation] = list(graph.inputs.values())
        areas = {x: layout.area(x.size, layout.kind(x)) for x in self.inputs}
        # The members take turns, after what they all read and before what is made of their tallies.
        self.tallies = [step for step in order if isinstance(step, op.Tally)]
        learned = op.learned(order) if self.tallies else set()
        read = [x for step in order if step in learned for x in step.sources if x not in learned]
        common = [source for source in read if not isinstance(source, op.Constant)]
        self.passes = []
        for kept in (common, self.tallies, self.outputs):
            self.passes.append(PassEmitter(layout, memory, kept, given=areas))
            areas = areas | {step: self.passes[-1].areas[step] for step in kept}

    def emit(self) -> None:
        code, memory = self.code, self.memory
        before, member, after = self.passes
        block = Block(memory.plain("rows", "i64"), 0, BLOCK_VECTORS)
        size = BLOCK_VECTORS * self.copies
        for position in code.range(memory.count("first"), memory.count("last"), size):
            for row in block.rows():
                self._read_inputs(row, code.index(position + row * self.copies))
            before.emit(block)
            for tally in self.tallies:
                for row in block.rows():
                    for unit in code.range(0, tally.size):
                        member.view(tally, row).put(
                            unit, code.constant(tally.start, Type("double"))
                        )
            for number in code.range(0, memory.count("members")) if self.tallies else ():
                vote = {"vote": memory.plain("votes", "double").each(number)}
                member.emit(replace(block, scalars=vote, member=number * self.layout.weight_space))
            after.emit(block)
            # Each element of an output is a row of `results`, whose rows are `pitch` apart.
            results = memory.plain("results", "double").moved(position)
            for output in self.outputs:
                for unit in code.range(0, output.size):
                    for row in block.rows():
                        place = memory.count("pitch") * unit + row * self.copies
                        results.put(place, after.view(output, row).vector(unit))
                results = results.moved(memory.count("pitch") * output.size)

    def _read_inputs(self, row: Index, position: Value) -> None:
        """Copies one vector of examples to the workspace. Spare lanes repeat the last example."""
        code, memory = self.code, self.memory
        count, is_chosen = memory.count("count"), memory.count("chosen") > 0
        wanted = (code.literal(range(self.copies), "i64") + position).at_most(count - 1)
        examples = Cell(wanted)
        with code.when(is_chosen):
            examples.value = memory.plain("rows", "i64").gather(wanted)
        in_a_row = ~is_chosen & (position + self.copies <= count)
        sources = memory.plain("sources", "i64", stride=3)
        for operation in self.inputs:
            area = self.passes[0].view(operation, row)
            for unit in code.range(0, operation.size):
                source = sources.row(unit)
                step, is_plain = source.each(1), in_a_row & source.each(1).equals(1)
                for place, kind in enumerate(DTYPES):
                    column = Buffer(replace(source, kind="ptr").each(0), kind)
                    with code.when(source.each(2).equals(place)):
                        with code.when(is_plain):
                            area.put(unit, column.load(position, self.copies))
                            for ahead in range(0, self.copies, 512 // BITS[kind]):
                                column.prefetch(position + BLOCK_VECTORS * self.copies + ahead)
                        with code.when(~is_plain):
                            area.put(unit, column.gather(examples.value * step))
            sources = sources.row(operation.size)
