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
from nnspec.engines.native import target
from nnspec.engines.native.arrays import Kernel, KernelArrays
from nnspec.engines.native.ir import BITS, Cell, Code, Index, Type, Value
from nnspec.engines.native.layout import DTYPES, Batching, Layout
from nnspec.engines.native.memory import Buffer, Lanes, Memory
from nnspec.engines.native.passes import Block, PassEmitter
from nnspec.engines.native.schedule import lower_to_sums_and_maxima
from nnspec.engines.native.windows import merge_positions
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


class _InputStrip(NamedTuple):
    """A run of adjacent input units held in one array, as a row of `sources` describes it."""

    address: Any
    type: Any  # its place in `_READABLE`
    units: Any
    unit_step: Any
    example_step: Any


class ForwardKernel:
    """The machine code of a graph. Making one raises OSError where it cannot run."""

    def __init__(self, graph: Graph, dtype: np.dtype[Any]) -> None:
        processor = target.find_processor()
        kind = "float" if dtype == np.float32 else "double"
        width, vectors = processor.vector_bits // BITS[kind], BLOCK_VECTORS
        lanes = Lanes(kind, 1, width, processor.accumulators)
        if any(isinstance(step, op.Windowed) for step in graph.order):
            lanes, vectors = replace(lanes, units=width, copies=1), 1
        layout = Layout(lanes, Batching(vectors, vectors), many_examples=True)
        memory = Memory(Code(), lanes, ARRAYS)
        with memory.function("run", flushes_denormals=True):
            emitter = _ForwardEmitter(graph, layout, memory)
            emitter.emit()
        self.rearranged = emitter.rearranged
        self.graph, self.kernel = graph, Kernel(processor.write(memory.code), layout, memory)
        self.function = self.kernel.module.load().function("run")
        self.block = vectors * lanes.copies
        ends = np.cumsum([x.size for x in graph.outputs.values()]).tolist()
        self.spans = list(zip(graph.outputs, map(slice, [0, *ends], ends), strict=False))
        self.width = ends[-1]
        steps = (x for x in graph.order if not isinstance(x, op.Weights))
        self.work = sum(count_multiplications(x) + 20 * x.size for x in steps)

    def bind(self, weights: Floats, votes: Floats | None) -> KernelWithWeights:
        return KernelWithWeights(self, np.atleast_2d(weights), votes)


class KernelWithWeights:
    """A forward kernel with its weights fixed. Any number of threads may call it."""

    def __init__(self, owner: ForwardKernel, members: Floats, votes: Floats | None) -> None:
        self.owner, layout = owner, owner.kernel.layout
        flat, addresses = owner.kernel.places
        # The spare row lets a vector be read from any of the last member's weights.
        space = max(layout.weight_space, layout.lanes.units)
        weights = np.zeros((len(members) + 1, space), DTYPES[layout.lanes.kind])[:-1]
        rearranged = np.where(owner.rearranged < 0, 0, members[:, owner.rearranged])
        weights[:, addresses] = np.hstack([members, rearranged])[:, flat]
        self.shared = {"weights": weights, "votes": np.array(1 if votes is None else votes, float)}
        self.step = owner.block * max(1, TASK_WORK // (owner.work * len(members) * owner.block))
        self._idle: list[KernelArrays] = []
        self._idle_blocks: list[tuple[KernelArrays, dict[str, Array], Array]] = []

    def __call__(self, inputs: Mapping[str, Columns], rows: Indexes | None) -> dict[str, Array]:
        owner, count = self.owner, example_count(inputs) if rows is None else len(rows)
        if count <= owner.block and rows is None:
            check_halt()
            results = self._predict_one_block(inputs, count)
        else:
            call = self._make_call_arguments(
                [inputs[name] for name in owner.graph.inputs], rows, count
            )
            run, starts = (
                partial(self._predict_example_range, call, count),
                range(0, count, self.step),
            )
            threads = allowance().count_threads() if len(starts) > 1 else 1
            for _ in overlapped(run, starts, threads) if threads > 1 else map(run, starts):
                check_halt()
            results = call["results"][:, :count]
        return {name: results[span] for name, span in owner.spans}

    def _predict_example_range(self, call: Call, count: int, first: int) -> None:
        arrays = _pop_idle_item_or_none(self._idle) or KernelArrays(self.owner.kernel, self.shared)
        self._store_call_arguments(arrays, call, count, first)
        self.owner.function(arrays.table)
        arrays.release(("sources", "rows", "results"))
        self._idle.append(arrays)

    def _predict_one_block(self, inputs: Mapping[str, Columns], count: int) -> Array:
        """Runs a few examples by copying them to reusable arrays, which is quickest for so few."""
        arrays, copies, results = spare = (
            _pop_idle_item_or_none(self._idle_blocks) or self._allocate_block_arrays()
        )
        for name, copy in copies.items():
            copy[:, :count] = inputs[name]
        self.owner.function(arrays.table)
        answers: Array = results[:, :count].copy()
        self._idle_blocks.append(spare)
        return answers

    def _allocate_block_arrays(self) -> tuple[KernelArrays, dict[str, Array], Array]:
        owner, arrays = self.owner, KernelArrays(self.owner.kernel, self.shared)
        copies = {name: np.zeros((x.size, owner.block)) for name, x in owner.graph.inputs.items()}
        call = self._make_call_arguments(list(copies.values()), None, owner.block)
        self._store_call_arguments(arrays, call, owner.block, 0)
        return arrays, copies, call["results"]

    def _make_call_arguments(
        self, columns: list[Columns], rows: Indexes | None, count: int
    ) -> Call:
        owner, columns = self.owner, list(map(_cast_to_kernel_readable_types, columns))
        return {
            "columns": columns,  # held, since `sources` has only their addresses
            "sources": np.array(
                [strip for x in columns for strip in _list_input_strips(x)], np.int64
            ),
            "rows": np.arange(0) if rows is None else np.ascontiguousarray(rows, np.int64),
            "results": np.empty((owner.width, -(-count // owner.block) * owner.block)),
        }

    def _store_call_arguments(
        self, arrays: KernelArrays, call: Call, count: int, first: int
    ) -> None:
        arrays.update({name: call[name] for name in ("sources", "rows", "results")})
        arrays.set(first=first, last=min(count, first + self.step), count=count)
        arrays.set(pitch=call["results"].shape[1], chosen=len(call["rows"]))
        arrays.set(members=len(self.shared["weights"]))


def _pop_idle_item_or_none(idle: list[T]) -> T | None:
    try:
        return idle.pop()
    except IndexError:  # asking first would let another thread take the last one
        return None


def _cast_to_kernel_readable_types(columns: Columns) -> Columns:

    def readable(array: Array) -> Array:
        return array if array.dtype in _TYPES and array.flags.aligned else array.astype(np.float64)

    return readable(columns) if isinstance(columns, np.ndarray) else list(map(readable, columns))


def _list_input_strips(columns: Columns) -> list[_InputStrip]:
    def describe(array: Array, units: int) -> _InputStrip:
        steps = array.strides[0] // array.itemsize, array.strides[-1] // array.itemsize
        return _InputStrip(array.ctypes.data, _TYPES[array.dtype], units, *steps)

    if isinstance(columns, np.ndarray):
        return [describe(columns, len(columns))] if len(columns) else []
    return [describe(column, 1) for column in columns]


class _ForwardEmitter:
    """Emits the kernel that predicts, for a range of examples or for a list of chosen ones."""

    def __init__(self, graph: Graph, layout: Layout, memory: Memory) -> None:
        self.layout, self.memory, self.code = layout, memory, memory.code
        self.copies = layout.lanes.copies
        self.graph, self.rearranged = graph, np.arange(0)
        done = op.rewritten(graph.outputs.values(), self._lower_operation_for_kernel)
        self.outputs = [done[step] for step in graph.outputs.values()]
        order = op.walk(self.outputs)
        self.inputs: list[op.Operation] = list(graph.inputs.values())
        areas = {
            x: layout.reserve_workspace_area(x.size, layout.choose_precision(x))
            for x in self.inputs
        }
        # The members take turns, after what they all read and before what is made of their tallies.
        self.tallies = [step for step in order if isinstance(step, op.Tally)]
        learned = op.learned(order) if self.tallies else set()
        read = [x for step in order if step in learned for x in step.sources if x not in learned]
        common = [source for source in read if not isinstance(source, op.Constant)]
        self.passes = []
        for kept in (common, self.tallies, self.outputs):
            self.passes.append(PassEmitter(layout, memory, kept, given=areas))
            areas = areas | {step: self.passes[-1].areas[step] for step in kept}

    def _lower_operation_for_kernel(self, step: op.Operation) -> op.Operation:
        if isinstance(step, op.Input):  # those of one name are read once
            return self.graph.inputs[step.name]
        if isinstance(step, op.Convolution) and isinstance(step.sources[1], op.Weights):
            return self._fill_vectors_with_positions(step, step.sources[1])
        if not (isinstance(step, op.Take) and isinstance(step.source, op.Weights)):
            return lower_to_sums_and_maxima(step)
        if step.is_tiling and step.source.size % self.layout.lanes.units == 0:
            return step
        return self._rearrange_weights(step.source, step.places)

    def _fill_vectors_with_positions(
        self, step: op.Convolution, kernels: op.Weights
    ) -> op.Convolution:
        windows, places = merge_positions(step, self.layout.lanes.units)
        if windows == step.windows:
            return step
        sources = step.sources[0], self._rearrange_weights(kernels, places)
        return replace(step, sources=sources, windows=windows)

    def _rearrange_weights(self, weights: op.Weights, places: Indexes) -> op.Weights:
        """Returns these elements of the weights as new weights, with a zero for the place -1.

        The weights are fixed, so they are rearranged once, and addressed from the array's end.
        """
        own = weights.parameter.start + np.arange(weights.size)
        own = self.rearranged[own] if weights.parameter.start < 0 else own
        self.rearranged = np.concatenate([np.append(own, -1)[places], self.rearranged])
        parameter = op.Parameter("", (len(places),), -len(self.rearranged))
        return op.Weights(weights.name, len(places), parameter=parameter)

    def emit(self) -> None:
        code, memory, vectors = self.code, self.memory, self.layout.batching.block
        before, member, after = self.passes
        block = Block(memory.make_plain_buffer("rows", "i64"), 0, vectors)
        size = vectors * self.copies
        for position in code.range(
            memory.read_integer_register("first"), memory.read_integer_register("last"), size
        ):
            for row in block.rows():
                self._copy_inputs_to_workspace(row, code.index(position + row * self.copies))
            before.emit(block)
            for tally in self.tallies:
                for row in block.rows():
                    for unit in code.range(0, tally.size):
                        member.view(tally, row).put(
                            unit, code.constant(tally.start, Type("double"))
                        )
            for number in (
                code.range(0, memory.read_integer_register("members")) if self.tallies else ()
            ):
                vote = {"vote": memory.make_plain_buffer("votes", "double").each(number)}
                member.emit(replace(block, scalars=vote, member=number * self.layout.weight_space))
            after.emit(block)
            # Each element of an output is a row of `results`, whose rows are `pitch` apart.
            results = memory.make_plain_buffer("results", "double").offset_by(position)
            for output in self.outputs:
                for unit in code.range(0, output.size):
                    for row in block.rows():
                        place = memory.read_integer_register("pitch") * unit + row * self.copies
                        results.put(place, after.view(output, row).each(unit))
                results = results.offset_by(memory.read_integer_register("pitch") * output.size)

    def _copy_inputs_to_workspace(self, row: Index, position: Value) -> None:
        """Copies one vector of examples to the workspace. Spare lanes repeat the last example."""
        code, memory = self.code, self.memory
        count, is_chosen = (
            memory.read_integer_register("count"),
            memory.read_integer_register("chosen") > 0,
        )
        wanted = (code.make_constant_vector(range(self.copies), "i64") + position).at_most(
            count - 1
        )
        examples = Cell(wanted)
        with code.when(is_chosen):
            examples.value = memory.make_plain_buffer("rows", "i64").gather(wanted)
        in_a_row = ~is_chosen & (position + self.copies <= count)
        sources = memory.make_plain_buffer("sources", "i64", stride=len(_InputStrip._fields))
        number, done = Cell(code.index(0)), Cell(code.index(0))

        def has_more(units: int) -> Value:
            return done.value < units

        for operation in self.inputs:
            area, done.value = self.passes[0].view(operation, row), code.index(0)
            with code.emit_while_loop(partial(has_more, operation.size)):
                fields = sources.row(number.value)
                strip = _InputStrip(*map(fields.each, range(len(_InputStrip._fields))))
                for place, kind in enumerate(_READABLE):
                    with code.when(strip.type.equals(place)):
                        # A pointer may be narrower than its field, whose low bytes come first.
                        array = Buffer(Buffer(fields.address(0), "ptr").each(0), kind)
                        is_run = in_a_row & strip.example_step.equals(1)
                        self._copy_strip_to_workspace(
                            strip, array, area.offset_by(done.value), examples.value, is_run
                        )
                done.value += strip.units
                number.value += 1

    def _copy_strip_to_workspace(
        self, strip: _InputStrip, array: Buffer, area: Buffer, examples: Value, is_run: Value
    ) -> None:
        """Copies a strip's input units to the workspace, in whole vectors where it can."""
        code, width = self.code, self.layout.lanes.type.width

        def put(unit: Index, values: Value) -> None:
            area.put(unit, values.to("i32") if array.kind == "i8" else values)

        if self.copies == 1:
            array = array.offset_by(examples * strip.example_step)
            copied = strip.unit_step.equals(1).choose(strip.units - strip.units % width, 0)
            for unit in code.range(0, copied, width):
                put(unit, array.load(unit, width))
        else:
            first, copied = examples.lane(0), is_run.choose(strip.units, 0)
            for unit in code.range(0, copied):
                column = array.offset_by(unit * strip.unit_step)
                put(unit, column.load(first, width))
                for ahead in range(0, width, 512 // BITS[array.kind]):
                    column.prefetch(first + BLOCK_VECTORS * width + ahead)
        places = examples * (0 if self.copies == 1 else strip.example_step)
        for unit in code.range(copied, strip.units):
            put(unit, array.offset_by(unit * strip.unit_step).gather(places))
