"""Kernels that only run a graph forwards, to predict or to score.

Each lane of a vector is an example. So no lane is wasted on a narrow layer, and a frame's columns
are read where they lie. A picture is work enough to fill the vectors by itself, so a graph with
windows takes its examples one at a time, and one alone costs no more than it must.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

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
from nnspec.graph.evaluation import Columns, count_multiplications, example_count
from nnspec.support.resources import overlapped

T = TypeVar("T")
Call = dict[str, Any]  # the arrays that differ from one call to the next

BLOCK_VECTORS = 4  # of examples, which go through the layers together
TASK_WORK = 2**26  # multiply-adds in one call: a few milliseconds, which repay a thread
ARRAYS = (
    *("registers", "weights", "votes", "sources", "rows", "results"),
    *(f"{array}.{kind}" for array in ("workspace", "constants") for kind in DTYPES),
)
_READABLE = {**DTYPES, "i8": np.uint8}
_TYPES = {np.dtype(dtype): place for place, dtype in enumerate(_READABLE.values())}


class _Strip(NamedTuple):
    """A row of the array `sources`: neighbouring units of an input that one array holds."""

    address: Any
    type: Any  # its place in `_READABLE`
    units: Any
    unit_step: Any
    example_step: Any


class ForwardKernel:
    """The machine code of a graph. Making one raises OSError where it cannot run."""

    def __init__(self, graph: Graph, dtype: np.dtype[Any]) -> None:
        processor = jit.host()
        kind = "float" if dtype == np.float32 else "double"
        width, vectors = processor.vector_bits // BITS[kind], BLOCK_VECTORS
        lanes = Lanes(kind, 1, width, processor.accumulators)
        if any(isinstance(step, op.Windowed) for step in graph.order):
            lanes, vectors = replace(lanes, units=width, copies=1), 1
        layout = Layout(lanes, Batching(vectors, vectors), many_examples=True)
        memory = Memory(Code(), lanes, ARRAYS)
        with memory.function("run"), flush_denormals(memory.code, processor.triple):
            emitter = _ForwardEmitter(graph, layout, memory)
            emitter.emit()
        self.rearranged = np.concatenate([np.arange(0), *emitter.rearranged])
        self.graph, self.kernel = graph, Kernel(jit.Module(str(memory.code)), layout, memory)
        self.function = jit.load(self.kernel.module, processor).function("run")
        self.block = vectors * lanes.copies
        ends = np.cumsum([x.size for x in graph.outputs.values()]).tolist()
        self.spans = dict(zip(graph.outputs, map(slice, [0, *ends], ends), strict=False))
        self.width = ends[-1]
        steps = (x for x in graph.order if not isinstance(x, op.Weights))
        self.work = sum(count_multiplications(x) + 20 * x.size for x in steps)

    def bind(self, weights: Floats, votes: Floats | None) -> BoundKernel:
        return BoundKernel(self, np.atleast_2d(weights), votes)


class BoundKernel:
    """A forward kernel with its weights fixed. Any number of threads may call it."""

    def __init__(self, owner: ForwardKernel, members: Floats, votes: Floats | None) -> None:
        self.owner, layout = owner, owner.kernel.layout
        flat, addresses = owner.kernel.places
        # The spare row lets a vector be read from any of the last member's weights.
        space = max(layout.weight_space, layout.lanes.units)
        weights = np.zeros((len(members) + 1, space), DTYPES[layout.lanes.kind])[:-1]
        weights[:, addresses] = np.hstack([members, members[:, owner.rearranged]])[:, flat]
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
            "sources": np.array([strip for x in columns for strip in _list_strips(x)], np.int64),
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


def _list_strips(columns: Columns) -> list[_Strip]:
    def describe(array: Array, units: int) -> _Strip:
        steps = array.strides[0] // array.itemsize, array.strides[-1] // array.itemsize
        return _Strip(array.ctypes.data, _TYPES[array.dtype], units, *steps)

    if isinstance(columns, np.ndarray):
        return [describe(columns, len(columns))] if len(columns) else []
    return [describe(column, 1) for column in columns]


class _ForwardEmitter:
    """Emits the kernel that predicts examples `first` to `last`, or those `chosen` in `rows`."""

    def __init__(self, graph: Graph, layout: Layout, memory: Memory) -> None:
        self.layout, self.memory, self.code = layout, memory, memory.code
        self.copies = layout.lanes.copies
        self.graph, self.rearranged = graph, list[Indexes]()
        done = op.rewritten(graph.outputs.values(), self._rewrite)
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

    def _rewrite(self, step: op.Operation) -> op.Operation:
        if isinstance(step, op.Input):  # those of one name are read once
            return self.graph.inputs[step.name]
        if not (isinstance(step, op.Take) and isinstance(step.source, op.Weights)):
            return lowered(step)
        if step.is_tiling and step.source.size % self.layout.lanes.units == 0:
            return step
        # The weights are fixed, so these are rearranged once, and addressed from the array's end.
        self.rearranged.insert(0, step.source.parameter.start + step.places)
        start = -sum(map(len, self.rearranged))
        return op.Weights(step.name, step.size, parameter=op.Parameter("", (step.size,), start))

    def emit(self) -> None:
        code, memory, vectors = self.code, self.memory, self.layout.batching.block
        before, member, after = self.passes
        block = Block(memory.plain("rows", "i64"), 0, vectors)
        size = vectors * self.copies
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
                        results.put(place, after.view(output, row).each(unit))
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
        sources = memory.plain("sources", "i64", stride=len(_Strip._fields))
        number, done = Cell(code.index(0)), Cell(code.index(0))

        def has_more(units: int) -> Value:
            return done.value < units

        for operation in self.inputs:
            area, done.value = self.passes[0].view(operation, row), code.index(0)
            with code.repeat(partial(has_more, operation.size)):
                fields = sources.row(number.value)
                strip = _Strip(*map(fields.each, range(len(_Strip._fields))))
                for place, kind in enumerate(_READABLE):
                    with code.when(strip.type.equals(place)):
                        array = Buffer(replace(fields, kind="ptr").each(0), kind)
                        is_run = in_a_row & strip.example_step.equals(1)
                        self._read_strip(
                            strip, array, area.moved(done.value), examples.value, is_run
                        )
                done.value += strip.units
                number.value += 1

    def _read_strip(
        self, strip: _Strip, array: Buffer, area: Buffer, examples: Value, is_run: Value
    ) -> None:
        """Copies a strip's units, a vector at a time where those of a vector lie side by side."""
        code, width = self.code, self.layout.lanes.type.width

        def put(unit: Index, values: Value) -> None:
            area.put(unit, values.to("i32") if array.kind == "i8" else values)

        if self.copies == 1:
            array = array.moved(examples * strip.example_step)
            copied = strip.unit_step.equals(1).choose(strip.units - strip.units % width, 0)
            for unit in code.range(0, copied, width):
                put(unit, array.load(unit, width))
        else:
            first, copied = examples.lane(0), is_run.choose(strip.units, 0)
            for unit in code.range(0, copied):
                column = array.moved(unit * strip.unit_step)
                put(unit, column.load(first, width))
                for ahead in range(0, width, 512 // BITS[array.kind]):
                    column.prefetch(first + BLOCK_VECTORS * width + ahead)
        places = examples * (0 if self.copies == 1 else strip.example_step)
        for unit in code.range(copied, strip.units):
            put(unit, array.moved(unit * strip.unit_step).gather(places))
