"""Emits a graph over a block of examples, operation by operation, as its Schedule orders them."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

from nnspec.arrays import Array
from nnspec.engines import randomness
from nnspec.engines.native.ir import WORD, Cell, Index, Type, Value
from nnspec.engines.native.layout import Edge, Layout, WorkspaceArea
from nnspec.engines.native.memory import Buffer, Memory
from nnspec.engines.native.products import OneHotCodes, ProductEmitter, emit_matmul
from nnspec.engines.native.schedule import FusedLoop, Schedule
from nnspec.engines.native.scope import Scope
from nnspec.engines.native.warp import emit_warp
from nnspec.engines.native.windows import WindowEmitter, emit_pad
from nnspec.formula import Formula
from nnspec.graph import operations as op
from nnspec.graph.operations import Operation

# Each reduction's start, and its step.
_REDUCTIONS: dict[str, tuple[float, Callable[[Value, Value], Value]]] = {
    "sum": (-0.0, Value.__add__),
    "max": (-math.inf, Value.at_least),
}


@dataclass(frozen=True)
class Block:
    """Examples that go through the layers together."""

    order: Buffer  # of examples; with several networks, each may have its own
    position: Index  # of the first one in `order`
    count: Index
    slot: Index = 0  # of the first one in the workspace
    scalars: Mapping[str, Value] = field(default_factory=dict)  # `scale`, dropout's `key`, `vote`
    member: Index = 0  # where its network's weights start
    weights: str = "weights"  # the array that holds them

    def rows(self) -> Iterator[Index]:
        return self.order.pointer.code.range(0, self.count)

    def examples(self, row: Index) -> list[Value]:
        order, place = replace(self.order, copies=1), (self.position + row) * self.order.copies
        return [order.each(place + lane).to("i64") for lane in range(self.order.copies)]


class PassEmitter:
    """Emits the machine code of a graph's operations, for a block of examples.

    The arguments are those of `Schedule`, with a workspace area for each `given` operation. With
    `once`, the code runs once a batch, and not for each example. It then stores a result over the
    given operation that it has `replaced`, where that is safe.
    """

    def __init__(
        self,
        layout: Layout,
        memory: Memory,
        kept: Iterable[Operation],
        summed: Collection[Operation] = (),
        given: Mapping[Operation, WorkspaceArea] = {},
        once: bool = False,
        replaced: Mapping[Operation, Operation] = {},
        totalled: Collection[Operation] = (),
    ) -> None:
        self.layout, self.memory, self.code, self.lanes = layout, memory, memory.code, layout.lanes
        batching = layout.batching
        is_single = once or batching.is_single
        self.schedule = Schedule(kept, summed, given, is_single, totalled, layout.lanes.units)
        self.summed = summed
        self.areas = dict(given)
        self._constants: dict[tuple[Operation, str], int] = {}
        order = self.schedule.order
        sent_back = {x.connection.key for x in order if isinstance(x, op.Transposed)}
        for operation in order:
            if isinstance(operation, op.Weights):
                layout.row(operation, operation.parameter)
        for operation in self.schedule.times:
            if isinstance(operation, op.Dense):
                layout.place_biases(operation)
                for connection in operation.connections:
                    layout.place_connection(operation, connection, connection.key in sent_back)
            elif isinstance(operation, op.Transposed):  # no Dense need share its weights
                layout.place_connection(operation, operation.connection, passes_back=True)
            if operation in replaced and self.schedule.may_overwrite(
                replaced[operation], operation
            ):
                self.areas[operation] = given[replaced[operation]]
            elif self.schedule.is_result_stored(operation):
                sharing = batching.block if self.schedule.shares_one_result_row(operation) else 1
                if once or isinstance(operation, op.BatchMean):
                    sharing = batching.chunk
                self.areas[operation] = layout.reserve_workspace_area(
                    operation.size, layout.choose_precision(operation), sharing
                )

    def emit(
        self,
        block: Block,
        stages: slice = slice(None),
        transposed: Callable[[op.Transposed, Block], None] | None = None,
    ) -> dict[Operation, Value]:
        """Emits the stages, and returns each `summed` operation's total over the block."""
        zero = self.code.constant(-0.0, Type("double", self.lanes.copies))
        totals = {operation: Cell(zero) for operation in self.summed}
        for _, shared, products, steps in self.schedule.stages[stages]:
            for step in shared:
                _ExampleEmitter(self, block, 0).run(step)
            for operation in products:
                if isinstance(operation, op.Dense):
                    self._emit_dense_layer(operation, block)
                elif isinstance(operation, op.Transposed):
                    (transposed or self.emit_transposed_product)(operation, block)
            for row in block.rows() if steps else ():
                example = _ExampleEmitter(self, block, row)
                for step in steps:
                    example.run(step)
                    for operation in filter(totals.__contains__, step.operations):
                        totals[operation].value += example.scalar(operation).to("double")
        return {operation: total.value for operation, total in totals.items()}

    def emit_batch_means(self, means: Iterable[Operation], count: Index) -> None:
        """Emits each BatchMean, for a chunk that holds a whole batch of `count` examples."""
        lanes, examples = self.lanes, self.code.index(count).to("double")
        for mean in means:
            for unit, valid in self.code.tile_loop(mean.size, lanes.units):
                total = Cell(self.code.constant(0, lanes.type._replace(kind="double")))
                for row in self.code.range(0, count):
                    total.value += self.view(mean.source, row).vector(unit).to("double")
                self.view(mean).put(unit, lanes.only(valid, total.value / examples))

    def view(self, operation: Operation, slot: Index = 0) -> Buffer:
        area = self.areas[operation]
        return self.buffer(area).row(slot if area.examples == 1 else slot // area.examples)

    def buffer(self, area: WorkspaceArea) -> Buffer:
        return self.memory.units(f"workspace.{area.kind}", area.start, area.stride, area.kind)

    def get_input_buffer(self, source: op.Input) -> Buffer:
        """Returns a buffer over a graph input's array, with a row for each example."""
        kind = "i32" if source.whole else self.layout.choose_precision(source)
        return self.memory.make_plain_buffer(source.name, kind, source.size)

    def get_constant_buffer(self, owner: Operation, values: Array, kind: str) -> Buffer:
        if (owner, kind) not in self._constants:
            self._constants[owner, kind] = self.layout.store_constant(values, kind)
        return self.memory.make_buffer_shared_by_copies(
            f"constants.{kind}", kind, self._constants[owner, kind]
        )

    def codes(self, source: Operation, block: Block, row: Index) -> OneHotCodes:
        if isinstance(source, op.Input) and source not in self.areas:
            return OneHotCodes(
                self.get_input_buffer(source).row(block.examples(row)[0]), source.size
            )
        return OneHotCodes(self.view(source, block.slot + row), source.size)

    def make_product_emitter(
        self, edge: Edge, block: Block, start: Buffer | None, result: Operation
    ) -> ProductEmitter:
        weights, examples = self._get_weight_buffer(edge, block), self.layout.batching.block
        return ProductEmitter(edge.matrix, weights, examples, start, self.view(result, block.slot))

    def emit_transposed_product(self, operation: op.Transposed, block: Block) -> None:
        edge = self.layout.placement_of(operation.connection)
        product = self.make_product_emitter(edge, block, None, operation)
        multiply = product.multiply_by_matrix if edge.along_inputs else product.multiply_transposed
        multiply(self.view(operation.source, block.slot))

    def get_parameter_buffer(self, operation: op.Weights, block: Block) -> Buffer:
        edge = self.layout.row(operation, operation.parameter)
        return self._get_weight_buffer(edge, block).offset_by(edge.matrix.offset)

    def _get_weight_buffer(self, edge: Edge, block: Block) -> Buffer:
        kind = edge.matrix.lanes.kind
        if edge.flat is None:
            return self.memory.make_buffer_shared_by_copies(f"constants.{kind}", kind)
        if self.layout.many_examples:
            return self.memory.make_buffer_shared_by_copies("weights", kind, block.member)
        return self.memory.units(block.weights)

    def _emit_dense_layer(self, dense: op.Dense, block: Block) -> None:
        biases = self.layout.place_biases(dense)
        start = self._get_weight_buffer(biases, block).offset_by(biases.matrix.offset)
        for source, connection in zip(dense.sources, dense.connections, strict=True):
            edge = self.layout.placement_of(connection)
            product = self.make_product_emitter(edge, block, start, dense)
            if connection.one_hot:
                is_per_lane = self.layout.many_examples and self.lanes.units == 1
                look_up = (
                    product.sum_one_hot_rows_per_lane if is_per_lane else product.sum_one_hot_rows
                )
                for row in block.rows():
                    look_up(row, self.codes(source, block, row))
            else:
                multiply = (
                    product.multiply_transposed if edge.along_inputs else product.multiply_by_matrix
                )
                multiply(self.view(source, block.slot))
            start = product.result


@dataclass
class _UnitPosition:
    """A position in an operation's result, as the first `unit` and a count of `valid` units.

    A count of 0 stands for a scalar.
    """

    unit: Index
    valid: int = 0
    values: dict[Operation, Value] = field(default_factory=dict)
    scopes: dict[object, Scope] = field(default_factory=dict)

    def load(self, buffer: Buffer) -> Value:
        return buffer.vector(self.unit) if self.valid else buffer.each(self.unit)


class _ExampleEmitter:
    """Emits a stage's loops for one example, whose scalars stay in registers throughout."""

    def __init__(self, owner: PassEmitter, block: Block, row: Index) -> None:
        self.owner, self.block, self.row = owner, block, row
        self.code, self.lanes, self.inline = owner.code, owner.lanes, owner.schedule.inline
        self.layout, self.memory, self.scalars = owner.layout, owner.memory, _UnitPosition(0)
        self._prepared: dict[Operation, Scope] = {}

    def scalar(self, operation: Operation) -> Value:
        return self.value(operation, self.scalars)

    def value(self, operation: Operation, at: _UnitPosition, kind: str = "") -> Value:
        """Returns the operation's scalar or vector at `at`. A constant has the precision `kind`."""
        at = self.scalars if operation.size == 1 else at
        if operation in self.inline and operation not in at.values:
            at.values[operation] = self._emit_elementwise_value(operation, at, kind)
        elif operation not in at.values:
            at.values[operation] = at.load(self._get_example_result_buffer(operation))
        return at.values[operation]

    def run(self, step: FusedLoop) -> None:
        for operation in step.operations:
            if step.length != 0:
                self._hoist_loop_invariants(operation)
                continue
            self.scalars.values[operation] = self._emit_elementwise_value(operation, self.scalars)
            self._store_result(operation, self.scalars)
        if isinstance(first := step.operations[0], op.Windowed):
            self._emit_window_operation(first, step.operations)
        elif step.length is None:
            self._emit_unfused_operation(first)
        elif step.length:
            self._emit_fused_loop(step.length, step.operations)

    def _hoist_loop_invariants(self, operation: Operation) -> None:
        for source in operation.sources:
            if source.size == 1:
                self.scalar(source)
            elif source in self.inline:
                self._hoist_loop_invariants(source)
        if isinstance(operation, op.Map):
            self._prepared[operation] = self._bind_sources_to_formula(
                operation, self.scalars, scalars=True
            )

    def _emit_fused_loop(self, length: int, operations: list[Operation]) -> None:
        sums = {x: self._start_reduction(x) for x in operations if isinstance(x, op.Reduce)}
        vectors = [operation for operation in operations if operation not in sums]
        for at in self._loop_over_unit_positions(length):
            for operation in vectors:
                at.values[operation] = self._emit_elementwise_value(operation, at)
                self._store_result(operation, at)
            for operation, total in sums.items():
                self._add_to_reduction(operation, total, at)
        for operation, total in sums.items():
            self.scalars.values[operation] = self._finish_reduction(operation, total)
            self._store_result(operation, self.scalars)

    def _emit_unfused_operation(self, operation: Operation) -> None:
        """Emits an operation that moves elements about, and so has loops of its own."""
        code, result = self.code, self._get_example_result_buffer(operation)
        match operation:
            case op.Join():
                for part in operation.sources:  # in order, since each one's padding covers the next
                    for at in self._loop_over_unit_positions(part.size):
                        value = self.value(part, at, result.kind).to(result.kind)
                        result.put(at.unit, self.lanes.only(at.valid, value))
                    result = result.offset_by(part.size)
            case op.Take():
                self._emit_take(operation, result)
            case op.Row():
                table = self.owner.get_constant_buffer(operation, operation.table, result.kind)
                first = self.scalar(operation.source).to("i64") * operation.size
                for unit in code.range(0, operation.size):
                    result.put(unit, table.gather(first + unit))
            case op.Reduce() if operation.stride == 1:
                length = operation.source.size // operation.size
                for piece in code.range(0, operation.size):
                    total = self._start_reduction(operation)
                    for at in self._loop_over_unit_positions(length, piece * length):
                        self._add_to_reduction(operation, total, at)
                    result.put(piece, self._finish_reduction(operation, total))
            case op.Reduce():
                self._emit_strided_reduction(operation, result)
            case op.Pad():
                emit_pad(
                    operation, self._get_matmul_operand_buffer(operation.source), result, self.lanes
                )
            case op.Warp():
                picture, maps = map(self._get_matmul_operand_buffer, operation.sources)
                places = self.owner.get_constant_buffer(
                    operation, operation.coordinates, result.kind
                )
                emit_warp(operation, picture, maps, places, result, self.lanes)
            case op.MatMul():
                left, right = map(self._get_matmul_operand_buffer, operation.sources)
                lanes = replace(self.lanes, kind=result.kind)
                emit_matmul(operation, left, right, result, lanes)

    def _emit_window_operation(self, operation: op.Windowed, together: list[Operation]) -> None:
        """Emits an operation on a picture's windows, and any poolings that share its loop."""
        windows, sources = (
            operation.windows,
            list(map(self._get_matmul_operand_buffer, operation.sources)),
        )
        emitter = WindowEmitter(windows, self.lanes, self._get_example_result_buffer(operation))
        match operation:
            case op.Convolution():
                emitter.convolve(sources[0], sources[1], operation.filters)
            case op.TransposedConvolution(sources=(_, kernels)):
                emitter.backpropagate_convolution(
                    sources[0], sources[1], kernels.size // windows.depth
                )
            case op.KernelGradient():
                is_summed = operation in self.owner.schedule.accumulated
                adds = self.code.index(self.row) > 0 if is_summed else None
                filters = operation.size // windows.depth
                emitter.sum_kernel_gradient(sources[0], sources[1], filters, adds)
            case op.Pooling():
                poolings = [x for x in together if isinstance(x, op.Pooling)]
                emitter.pool(
                    sources[0],
                    [(x.reduction, self._get_example_result_buffer(x)) for x in poolings],
                )
            case op.Unpooling():
                emitter.unpool(*sources)

    def _emit_take(self, operation: op.Take, result: Buffer) -> None:
        """Emits a Take's copies in order, since each run's padding overwrites the next run."""
        firsts, step = operation.runs
        table, length = (
            self.owner.get_constant_buffer(operation, firsts, "i32"),
            operation.size // len(firsts),
        )
        for run in self.code.range(0, len(firsts)):
            first, start = table.load(run, 1).to("i64"), run * length
            same = None if step else self.value(operation.source, _UnitPosition(first), result.kind)
            if same is not None and length == 1:
                result.put(start, same)
                continue
            for unit, valid in self.code.tile_loop(length, self.lanes.units):
                at = _UnitPosition(first + unit, valid)
                value = self.value(operation.source, at, result.kind) if same is None else same
                result.put(start + unit, self.lanes.only(valid, value.to(result.kind)))

    def _emit_strided_reduction(self, operation: op.Reduce, result: Buffer) -> None:
        length = operation.source.size // operation.size
        _, combine = _REDUCTIONS[operation.reduction]
        for first in self.code.range(0, operation.size, operation.stride):
            for unit, valid in self.code.tile_loop(operation.stride, self.lanes.units):
                # Several totals hide the wait for each step of a long reduction.
                totals = [self._start_reduction(operation) for _ in range(4 if length > 32 else 1)]
                for top, rows in self.code.tile_loop(length, len(totals)):
                    for row, total in enumerate(totals[:rows]):
                        place = first * length + (top + row) * operation.stride + unit
                        value = self.value(operation.source, _UnitPosition(place, valid))
                        value = value.to(result.kind).spread(self.lanes.type.width)
                        total.value = combine(value, total.value)
                whole = reduce(combine, (total.value for total in totals))
                result.put(first + unit, self.lanes.only(valid, whole))

    def _get_matmul_operand_buffer(self, source: Operation) -> Buffer:
        if isinstance(source, op.Weights):
            return self.owner.get_parameter_buffer(source, self.block)
        if isinstance(source, op.Constant):
            return self.owner.get_constant_buffer(source, source.values, self.lanes.kind)
        return self._get_example_result_buffer(source)

    def _loop_over_unit_positions(self, length: int, first: Index = 0) -> Iterator[_UnitPosition]:
        tiles = self.code.tile_loop(length, self.lanes.units)
        return (_UnitPosition(first + unit, valid) for unit, valid in tiles)

    def _start_reduction(self, operation: op.Reduce) -> Cell:
        type = Type(self.layout.choose_precision(operation), self.lanes.type.width)
        return Cell(self.code.constant(_REDUCTIONS[operation.reduction][0], type))

    def _add_to_reduction(self, operation: op.Reduce, total: Cell, at: _UnitPosition) -> None:
        nothing, combine = _REDUCTIONS[operation.reduction]
        value = self.value(operation.source, at).to(self.layout.choose_precision(operation))
        total.value = combine(self.lanes.only(at.valid, value, nothing), total.value)

    def _finish_reduction(self, operation: op.Reduce, total: Cell) -> Value:
        return self.lanes.reduce_units(total.value, _REDUCTIONS[operation.reduction][1])

    def _get_example_result_buffer(self, operation: Operation) -> Buffer:
        return self.owner.view(operation, self.block.slot + self.row)

    def _store_result(self, operation: Operation, at: _UnitPosition) -> None:
        if operation in self.owner.areas:
            self._get_example_result_buffer(operation).put(
                at.unit, self.lanes.only(at.valid or 1, at.values[operation])
            )

    def _emit_elementwise_value(
        self, operation: Operation, at: _UnitPosition, kind: str = ""
    ) -> Value:
        own_kind = self.layout.choose_precision(operation)
        match operation:
            case op.Input() if operation.name in self.block.scalars:
                return self.block.scalars[operation.name]
            case op.Input():
                return self._load_input(self.owner.get_input_buffer(operation), at).to(own_kind)
            case op.Constant():
                values = self.owner.get_constant_buffer(
                    operation, operation.values, kind or own_kind
                )
                return values.vector(at.unit) if at.valid else values.load(at.unit, 1)
            case op.Weights():
                return at.load(self.owner.get_parameter_buffer(operation, self.block))
            case op.Dropout():
                return self._emit_dropout_mask(operation, at)
            case op.Slice(source=source, start=start):
                return self.value(source, _UnitPosition(at.unit + start, at.valid), kind)
            case op.Take(source=source):
                return self.value(source, _UnitPosition(at.unit % source.size, at.valid), kind)
            case op.Tally():
                x, total = (
                    self.value(operation.source, at),
                    at.load(self._get_example_result_buffer(operation)),
                )
                given = {"total": total, "x": x, "vote": self.block.scalars["vote"]}
                scope = self.memory.make_formula_scope(operation.formula).given(own_kind, given)
                return scope.result("value", own_kind)
        assert isinstance(operation, op.Map)
        key = id(operation.formula), operation.sources  # a function and its slope share their work
        if key not in at.scopes:
            at.scopes[key] = self._bind_sources_to_formula(operation, at, scalars=False)
        return at.scopes[key].result(operation.output, own_kind)

    def _bind_sources_to_formula(
        self, operation: op.Map, at: _UnitPosition, scalars: bool
    ) -> Scope:
        """Returns a Map's formula with its variables bound to its sources' values.

        With `scalars`, only the scalar sources are bound.
        """
        assert isinstance(operation.formula, Formula)
        is_double = any(x.double for x in (operation, *operation.sources))
        kind = "double" if is_double else self.lanes.kind
        read = {k: x for k, x in operation.operands.items() if x.size == 1 or not scalars}
        values = {name: self.value(source, at, kind) for name, source in read.items()}
        scope = self._prepared.get(operation) or self.memory.make_scope_in_precision(
            operation.formula, kind
        )
        return scope.given(kind, values)

    def _load_input(self, table: Buffer, at: _UnitPosition) -> Value:
        """Loads part of an input without reading past its last unit, where its table may end."""
        rows = [table.row(example) for example in self.block.examples(self.row)]
        if self.lanes.units == 1 or not at.valid:
            return self.code.vector([row.each(at.unit) for row in rows])
        if at.valid == self.lanes.units:
            return rows[0].load(at.unit, at.valid)
        return rows[0].load_first_lanes(at.unit, self.lanes.units, at.valid)

    def _emit_dropout_mask(self, dropout: op.Dropout, at: _UnitPosition) -> Value:
        code, memory, layer = self.code, self.memory, dropout.layer
        threshold = randomness.dropout_threshold(dropout.probability)
        limit = memory.argument(f"threshold{layer}", threshold).to("i32")
        gain = memory.argument(f"gain{layer}", 1 / (1 - dropout.probability)).to(self.lanes.kind)
        purpose = code.constant(randomness.Purpose.DROPOUT + layer, WORD)
        key = randomness.draw(self.block.scalars["key"], purpose)
        position = code.index(self.block.position + self.row).to("i32")
        units = (
            self.lanes.make_unit_index_vector(code, at.unit) if at.valid else code.constant(0, WORD)
        )
        kept: Value = randomness.is_kept(key, position, units, limit)
        return kept.choose(gain, 0.0)
