"""Emits a graph over a block of examples, operation by operation, as its Schedule orders them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from nnspec.arrays import Array
from nnspec.engines import randomness
from nnspec.engines.native.ir import WORD, Cell, Index, Type, Value
from nnspec.engines.native.layout import Area, Edge, Layout
from nnspec.engines.native.memory import Buffer, Memory
from nnspec.engines.native.products import Codes, Product, multiply_stacks
from nnspec.engines.native.schedule import Loop, Schedule
from nnspec.engines.native.scope import Scope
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


class Pass:
    """One graph in a kernel. The arguments are a Schedule's, with the areas of what is `given`.

    One that runs `once` for a batch, not for each example, stores a result over the given
    operation that it has `replaced`, where that is safe.
    """

    def __init__(
        self,
        layout: Layout,
        memory: Memory,
        kept: Iterable[Operation],
        summed: Collection[Operation] = (),
        given: Mapping[Operation, Area] = {},
        once: bool = False,
        replaced: Mapping[Operation, Operation] = {},
    ) -> None:
        self.layout, self.memory, self.code, self.lanes = layout, memory, memory.code, layout.lanes
        self.schedule = Schedule(kept, summed, given, once or layout.batching.is_single)
        self.summed = summed
        self.areas = dict(given)
        self._constants: dict[tuple[Operation, str], int] = {}
        order = self.schedule.order
        sent_back = {each.connection.key for each in order if isinstance(each, op.Transposed)}
        for each in order:
            if isinstance(each, op.Weights):
                layout.row(each, each.parameter)
        for each in self.schedule.times:
            if isinstance(each, op.Dense):
                layout.biases(each)
                for connection in each.connections:
                    layout.edge(each, connection, connection.key in sent_back)
            if each in replaced and self.schedule.is_replaced(replaced[each], each):
                self.areas[each] = given[replaced[each]]
            elif self.schedule.is_stored(each):
                self.areas[each] = layout.area(each.size, layout.kind(each), int(once))

    def emit(
        self,
        block: Block,
        stages: slice = slice(None),
        transposed: Callable[[op.Transposed, Block], None] | None = None,
    ) -> dict[Operation, Value]:
        """Gives the total of each `summed` operation over the block, in double precision."""
        zero = self.code.constant(-0.0, Type("double", self.lanes.copies))
        totals = {each: Cell(zero) for each in self.summed}
        for products, steps in self.schedule.stages[stages]:
            for each in products:
                if isinstance(each, op.Dense):
                    self._dense(each, block)
                elif isinstance(each, op.Transposed):
                    (transposed or self.transposed)(each, block)
            for row in block.rows() if steps else ():
                example = _Example(self, block, row)
                for step in steps:
                    example.run(step)
                    for each in filter(totals.__contains__, step.operations):
                        totals[each].value += example.scalar(each).to("double")
        return {each: total.value for each, total in totals.items()}

    def view(self, operation: Operation, slot: Index = 0) -> Buffer:
        return self.buffer(self.areas[operation]).row(slot)

    def buffer(self, area: Area) -> Buffer:
        return self.memory.units(f"workspace.{area.kind}", area.start, area.stride, area.kind)

    def table(self, source: op.Input) -> Buffer:
        """An input's values, with a row for each example."""
        kind = "i32" if source.whole else self.layout.kind(source)
        return self.memory.plain(source.name, kind, source.size)

    def constant(self, owner: Operation, values: Array, kind: str) -> Buffer:
        if (owner, kind) not in self._constants:
            self._constants[owner, kind] = self.layout.constant(values, kind)
        return self.memory.shared(f"constants.{kind}", kind, self._constants[owner, kind])

    def codes(self, source: Operation, block: Block, row: Index) -> Codes:
        if isinstance(source, op.Input) and source not in self.areas:
            return Codes(self.table(source).row(block.examples(row)[0]), source.size)
        return Codes(self.view(source, block.slot + row), source.size)

    def product(self, edge: Edge, block: Block, start: Buffer | None, result: Operation) -> Product:
        weights, examples = self._weights(edge, block), self.layout.batching.block
        return Product(edge.matrix, weights, examples, start, self.view(result, block.slot))

    def transposed(self, each: op.Transposed, block: Block) -> None:
        edge = self.layout.placed(each.connection)
        product = self.product(edge, block, None, each)
        (product.combine if edge.along_inputs else product.dots)(self.view(each.source, block.slot))

    def parameter(self, each: op.Weights, block: Block) -> Buffer:
        edge = self.layout.row(each, each.parameter)
        return self._weights(edge, block).moved(edge.matrix.offset)

    def _weights(self, edge: Edge, block: Block) -> Buffer:
        kind = edge.matrix.lanes.kind
        if edge.flat is None:
            return self.memory.shared(f"constants.{kind}", kind)
        if self.layout.many_examples:
            return self.memory.shared("weights", kind, block.member)
        return self.memory.units(block.weights)

    def _dense(self, dense: op.Dense, block: Block) -> None:
        biases = self.layout.biases(dense)
        start = self._weights(biases, block).moved(biases.matrix.offset)
        for source, connection in zip(dense.sources, dense.connections, strict=True):
            edge = self.layout.placed(connection)
            product = self.product(edge, block, start, dense)
            if connection.one_hot:
                look_up = product.look_up_apart if self.layout.many_examples else product.look_up
                for row in block.rows():
                    look_up(row, self.codes(source, block, row))
            else:
                multiply = product.dots if edge.along_inputs else product.combine
                multiply(self.view(source, block.slot))
            start = product.result


@dataclass
class _Place:
    """A vector that starts at `unit` and has `valid` real units; or that one unit, if that is 0."""

    unit: Index
    valid: int = 0
    values: dict[Operation, Value] = field(default_factory=dict)
    scopes: dict[object, Scope] = field(default_factory=dict)


class _Example:
    """The steps of a stage for one example. Its scalars stay in registers throughout."""

    def __init__(self, owner: Pass, block: Block, row: Index) -> None:
        self.owner, self.block, self.row = owner, block, row
        self.code, self.lanes, self.inline = owner.code, owner.lanes, owner.schedule.inline
        self.scalars = _Place(0)
        self._prepared: dict[Operation, Scope] = {}

    def scalar(self, each: Operation) -> Value:
        return self.value(each, self.scalars)

    def value(self, each: Operation, at: _Place, kind: str = "") -> Value:
        """An element or a vector of it. A constant takes the `kind` of its reader."""
        at = self.scalars if each.size == 1 else at
        if each not in at.values:
            is_inline = each in self.inline
            at.values[each] = self._compute(each, at, kind) if is_inline else self._load(each, at)
        return at.values[each]

    def run(self, step: Loop) -> None:
        for each in step.operations:
            if step.length != 0:
                self._prepare(each)
                continue
            self.scalars.values[each] = self._compute(each, self.scalars)
            self._store(each, self.scalars)
        if step.length is None:
            self._alone(step.operations[0])
        elif step.length:
            self._loop(step.length, step.operations)

    def _prepare(self, each: Operation) -> None:
        """Works out before a loop whatever is the same for all of its elements."""
        for source in each.sources:
            if source.size == 1:
                self.scalar(source)
            elif source in self.inline:
                self._prepare(source)
        if isinstance(each, op.Map):
            self._prepared[each] = self._given(each, self.scalars, scalars=True)

    def _loop(self, length: int, operations: list[Operation]) -> None:
        sums = {each: self._start(each) for each in operations if isinstance(each, op.Reduce)}
        vectors = [each for each in operations if each not in sums]
        for at in self._places(length):
            for each in vectors:
                at.values[each] = self._compute(each, at)
                self._store(each, at)
            for each, total in sums.items():
                self._add(each, total, at)
        for each, total in sums.items():
            self.scalars.values[each] = self._finish(each, total)
            self._store(each, self.scalars)

    def _alone(self, each: Operation) -> None:
        """The operations that move elements about."""
        code, result = self.code, self._view(each)
        match each:
            case op.Join():
                for part in each.sources:  # in order, since each one's padding covers the next
                    for at in self._places(part.size):
                        value = self.value(part, at, result.kind).to(result.kind)
                        result.put(at.unit, self.lanes.only(at.valid, value))
                    result = result.moved(part.size)
            case op.Take():
                self._take(each, result)
            case op.Row():
                table = self.owner.constant(each, each.table, result.kind)
                first = self.scalar(each.source).to("i64") * each.size
                for unit in code.range(0, each.size):
                    result.put(unit, table.gather(first + unit))
            case op.Reduce() if each.stride == 1:
                length = each.source.size // each.size
                for piece in code.range(0, each.size):
                    total = self._start(each)
                    for at in self._places(length, piece * length):
                        self._add(each, total, at)
                    result.put(piece, self._finish(each, total))
            case op.Reduce():
                self._reduce_columns(each, result)
            case op.MatMul():
                left, right = (self._factor(source) for source in each.sources)
                multiply_stacks(each, left, right, result, replace(self.lanes, kind=result.kind))

    def _take(self, each: op.Take, result: Buffer) -> None:
        """Run by run and in order, since each one's padding covers the next."""
        firsts, step = each.runs
        table, length = self.owner.constant(each, firsts, "i32"), each.size // len(firsts)
        for run in self.code.range(0, len(firsts)):
            first, start = table.load(run, 1).to("i64"), run * length
            same = None if step else self.value(each.source, _Place(first), result.kind)
            if same is not None and length == 1:
                result.put(start, same)
                continue
            for unit, valid in self.code.tiles(length, self.lanes.units):
                at = _Place(first + unit, valid)
                value = self.value(each.source, at, result.kind) if same is None else same
                result.put(start + unit, self.lanes.only(valid, value.to(result.kind)))

    def _reduce_columns(self, each: op.Reduce, result: Buffer) -> None:
        """Interleaved pieces lie along the vectors, so no lanes have to be combined."""
        length, combine = each.source.size // each.size, _REDUCTIONS[each.reduction][1]
        for first in self.code.range(0, each.size, each.stride):
            for unit, valid in self.code.tiles(each.stride, self.lanes.units):
                total = self._start(each)
                for row in self.code.range(0, length):
                    at = _Place(first * length + row * each.stride + unit, valid)
                    value = self.value(each.source, at).to(result.kind)
                    total.value = combine(value.spread(self.lanes.type.width), total.value)
                result.put(first + unit, self.lanes.only(valid, total.value))

    def _factor(self, source: Operation) -> Buffer:
        if isinstance(source, op.Weights):
            return self.owner.parameter(source, self.block)
        if isinstance(source, op.Constant):
            return self.owner.constant(source, source.values, self.lanes.kind)
        return self._view(source)

    def _places(self, length: int, first: Index = 0) -> Iterator[_Place]:
        tiles = self.code.tiles(length, self.lanes.units)
        return (_Place(first + unit, valid) for unit, valid in tiles)

    def _start(self, each: op.Reduce) -> Cell:
        type = Type(self.owner.layout.kind(each), self.lanes.type.width)
        return Cell(self.code.constant(_REDUCTIONS[each.reduction][0], type))

    def _add(self, each: op.Reduce, total: Cell, at: _Place) -> None:
        nothing, combine = _REDUCTIONS[each.reduction]
        value = self.value(each.source, at).to(self.owner.layout.kind(each))
        total.value = combine(self.lanes.only(at.valid, value, nothing), total.value)

    def _finish(self, each: op.Reduce, total: Cell) -> Value:
        return self.lanes.across(total.value, _REDUCTIONS[each.reduction][1])

    def _view(self, each: Operation) -> Buffer:
        return self.owner.view(each, self.block.slot + self.row)

    def _load(self, each: Operation, at: _Place) -> Value:
        return self._view(each).vector(at.unit) if at.valid else self._view(each).each(at.unit)

    def _store(self, each: Operation, at: _Place) -> None:
        if each in self.owner.areas:
            self._view(each).put(at.unit, self.lanes.only(at.valid or 1, at.values[each]))

    def _compute(self, each: Operation, at: _Place, kind: str = "") -> Value:
        own = self.owner.layout.kind(each)
        match each:
            case op.Input() if each.name in self.block.scalars:
                return self.block.scalars[each.name]
            case op.Input():
                return self._fetch(self.owner.table(each), at).to(own)
            case op.Constant():
                values = self.owner.constant(each, each.values, kind or own)
                return values.vector(at.unit) if at.valid else values.load(at.unit, 1)
            case op.Weights():
                values = self.owner.parameter(each, self.block)
                return values.vector(at.unit) if at.valid else values.each(at.unit)
            case op.Dropout():
                return self._kept(each, at)
            case op.Slice():
                return self.value(each.source, _Place(at.unit + each.start, at.valid), kind)
            case op.Pool():
                x = self.value(each.source, at)
                given = {"total": self._load(each, at), "x": x, "vote": self.block.scalars["vote"]}
                return self.owner.memory.scope(each.formula).given(own, given).result("value", own)
        assert isinstance(each, op.Map)
        key = id(each.formula), each.sources  # a function and its slope share their work
        if key not in at.scopes:
            at.scopes[key] = self._given(each, at, scalars=False)
        return at.scopes[key].result(each.output, own)

    def _given(self, each: op.Map, at: _Place, scalars: bool) -> Scope:
        """The formula with the values of its sources, or only of those of size 1."""
        assert isinstance(each.formula, Formula)
        kind = "double" if any(x.double for x in (each, *each.sources)) else self.lanes.kind
        values = {
            name: self.value(source, at, kind)
            for name, source in each.operands.items()
            if source.size == 1 or not scalars
        }
        scope = self._prepared.get(each) or self.owner.memory.narrowed_scope(each.formula, kind)
        return scope.given(kind, values)

    def _fetch(self, table: Buffer, at: _Place) -> Value:
        """Reads no further than the real units, since the table may end there."""
        rows = [table.row(example) for example in self.block.examples(self.row)]
        if self.lanes.units == 1 or not at.valid:
            return self.code.vector([row.each(at.unit) for row in rows], len(rows))
        if at.valid == self.lanes.units:
            return rows[0].load(at.unit, at.valid)
        type = Type(table.kind, self.lanes.units)
        mask = self.code.literal([unit < at.valid for unit in range(type.width)], "i1")
        load, address = f"@llvm.masked.load.{type.suffix}.p0", rows[0].address(at.unit)
        return self.code.call(type, load, address, mask, self.code.constant(0, type))

    def _kept(self, dropout: op.Dropout, at: _Place) -> Value:
        code, memory, layer = self.code, self.owner.memory, dropout.layer
        threshold = randomness.dropout_threshold(dropout.probability)
        limit = memory.argument(f"threshold{layer}", threshold).to("i32")
        gain = memory.argument(f"gain{layer}", 1 / (1 - dropout.probability)).to(self.lanes.kind)
        purpose = code.constant(randomness.Purpose.DROPOUT + layer, WORD)
        key = randomness.draw(self.block.scalars["key"], purpose)
        position = code.index(self.block.position + self.row).to("i32")
        units = self.lanes.numbers(code, at.unit) if at.valid else code.constant(0, WORD)
        kept: Value = randomness.is_kept(key, position, units, limit)
        return kept.choose(gain, 0.0)
