"""The forward and backward passes over a block of examples."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from nnspec.engines import randomness
from nnspec.engines.native import softmax
from nnspec.engines.native.ir import WORD, Cell, Index, Value
from nnspec.engines.native.layout import Area, Edge, Feed, Join, Layout
from nnspec.engines.native.memory import Buffer, Memory
from nnspec.engines.native.products import Product
from nnspec.engines.randomness import Purpose
from nnspec.formula import Formula
from nnspec.network import Layer

PassBack = Callable[[Edge, Product], None]


@dataclass(frozen=True)
class Block:
    """Examples that go through the layers together."""

    order: Buffer  # of examples; with several networks, each may have its own
    position: Index  # of the first one in `order`
    count: Index
    slot: Index = 0  # of the first one in the workspace

    def rows(self) -> Iterator[Index]:
        return self.order.pointer.code.range(0, self.count)

    def examples(self, row: Index) -> list[Value]:
        order, place = replace(self.order, copies=1), (self.position + row) * self.order.copies
        return [order.each(place + lane).to("i64") for lane in range(self.order.copies)]


class Passes:
    def __init__(self, layout: Layout, memory: Memory) -> None:
        self.layout, self.memory, self.task = layout, memory, layout.task
        self.code, self.lanes = memory.code, layout.lanes
        self.weights = memory.units("weights")

    def view(self, area: Area, slot: Index = 0) -> Buffer:
        return self.memory.units("workspace", *area).row(slot)

    def views(self, layer: Layer, slot: Index) -> list[Buffer]:
        """One example's net inputs, outputs, slopes and sensitivities."""
        return [self.view(area, slot) for area in self.layout.areas[layer.name]]

    def sensitivities(self, layer: str, slot: Index = 0) -> Buffer:
        return self.view(self.layout.areas[layer].sensitivity, slot)

    def source(self, edge: Edge, slot: Index = 0) -> Buffer | None:
        if isinstance(edge.source, str):
            return self.view(self.layout.areas[edge.source].output, slot)
        return self.view(edge.source.area, slot) if edge.source else None

    def vectors(self, size: int) -> Iterator[tuple[Index, int]]:
        """The start of each vector of units, and how many of them are real."""
        return self.code.tiles(size, self.lanes.units)

    def fetch(self, table: Buffer, examples: list[Value], column: Index, valid: int = 0) -> Value:
        """A vector of a table's values, with zeros past `valid`; or else one for each network."""
        if self.lanes.units == 1 or not valid:
            values = [table.row(example).each(column) for example in examples]
            return self.code.vector(values, len(values)).spread(self.lanes.networks)
        row, type = table.row(examples[0]), self.lanes.type
        if valid == self.lanes.units:
            return row.load(column, valid)
        mask = self.code.literal([unit < valid for unit in range(type.width)], "i1")
        load = f"@llvm.masked.load.{type.suffix}.p0"
        return self.code.call(type, load, row.address(column), mask, self.code.constant(0, type))

    def codes(self, feed: Feed, block: Block, row: Index) -> tuple[Buffer, Buffer]:
        """One example's one-hot codes: the unit of each that is on, and its value."""
        (example,), count = block.examples(row), len(feed.codes)
        indexes = self.memory.plain(f"{feed.name}.indexes", "i32", count)
        return indexes.row(example), self.memory.plain(feed.name, self.lanes.kind, count).row(
            example
        )

    def forward(self, block: Block, key: Value | None) -> None:
        """Up to the net inputs of the output layer. `key` is the epoch's, while training."""
        for feed in self.layout.feeds.values():
            if not feed.codes:
                self._gather(feed, block)
        for number, layer in enumerate(self.task.network.layers):
            self._net(layer, block)
            if layer is not self.task.network.output:
                for row in block.rows():
                    self._transfer(layer, block.slot + row, training=key is not None)
                    if key is not None and layer.name in self.task.dropout:
                        self._drop(number, block, row, key)

    def backward(self, block: Block, pass_back: PassBack | None = None) -> None:
        """From the output layer's sensitivities to every other layer's."""
        send = pass_back or partial(self.pass_back, block)
        begun: set[str] = set()  # the layers whose errors have their first term
        for layer in reversed(self.task.network.layers):
            if layer is not self.task.network.output:
                for row in block.rows():
                    self._through(layer, block.slot + row)
            for edge in self.layout.into(layer.name):
                if isinstance(edge.source, str):
                    errors = self.sensitivities(edge.source, block.slot)
                    send(
                        edge, self._product(edge, errors if edge.source in begun else None, errors)
                    )
                    begun.add(edge.source)
                elif isinstance(edge.source, Join):
                    send(edge, self._product(edge, None, self.view(edge.source.errors, block.slot)))
                    self._share_out(edge.source, block, begun)

    def pass_back(self, block: Block, edge: Edge, product: Product) -> None:
        later = self.sensitivities(edge.layer, block.slot)
        (product.combine if edge.along_inputs else product.dots)(later)

    def _joined(self, join: Join, block: Block) -> Iterator[tuple[Index, Index, Buffer, Buffer]]:
        """For each example and joined unit: its slot, its place, and its own output and error."""
        table, place = self.memory.plain("joined", "i64", stride=4), Cell(self.code.index(0))
        for number in self.code.range(join.first, join.first + len(join.layers)):
            outputs, errors, stride, size = map(table.row(number).each, range(4))
            for row in block.rows():
                for unit in self.code.range(0, size):
                    offset = stride * (block.slot + row) + unit
                    own = (self.memory.units("workspace", at + offset) for at in (outputs, errors))
                    yield block.slot + row, place.value + unit, next(own), next(own)
            place.value += size

    def _share_out(self, join: Join, block: Block, begun: set[str]) -> None:
        zero = self.code.constant(0, self.lanes.type)
        for name in [name for name in join.layers if name not in begun]:
            begun.add(name)
            for row in block.rows():
                for unit, _ in self.vectors(self.lanes.padded(self.task.network.sizes[name])):
                    self.sensitivities(name, block.slot + row).put(unit, zero)
        for slot, place, _, error in self._joined(join, block):
            error.put(0, error.each(0) + self.view(join.errors, slot).each(place))

    def _product(self, edge: Edge, start: Buffer | None, result: Buffer) -> Product:
        return Product(edge.matrix, self.weights, self.layout.batching.block, start, result)

    def _gather(self, feed: Feed, block: Block) -> None:
        table = self.memory.plain(feed.name, self.lanes.kind, len(feed.units))
        for row in block.rows():
            examples, copy = block.examples(row), self.view(feed.area, block.slot + row)
            for unit, valid in self.code.tiles(len(feed.units), self.lanes.units, unroll=8):
                copy.put(unit, self.fetch(table, examples, unit, valid))

    def _net(self, layer: Layer, block: Block) -> None:
        biases, *edges = self.layout.into(layer.name)
        net = self.view(self.layout.areas[layer.name].net, block.slot)
        start = replace(self.weights, start=biases.matrix.offset)
        for edge in edges:
            product, source = self._product(edge, start, net), self.source(edge, block.slot)
            if isinstance(edge.source, Join):
                for slot, place, output, _ in self._joined(edge.source, block):
                    self.view(edge.source.area, slot).put(place, output.each(0))
            if edge.one_hot:
                for row in block.rows():
                    product.look_up(row, *self.codes(edge.one_hot, block, row))
            elif source:
                (product.dots if edge.along_inputs else product.combine)(source)
            start = net

    def _transfer(self, layer: Layer, slot: Index, training: bool) -> None:
        net, output, slope, _ = self.views(layer, slot)
        function, kind = layer.heads[0].function, self.lanes.kind
        if not isinstance(function, Formula):
            for unit, valid, share, _ in softmax.shares(self.lanes, net, output, layer.size):
                output.put(unit, self.lanes.only(valid, share))
                slope.put(unit, self.lanes.only(valid, share))
            return
        settled = self.memory.vector_scope(function)
        for unit, valid in self.vectors(layer.size):
            scope = settled.given(kind, {"x": net.vector(unit)})
            output.put(unit, self.lanes.only(valid, scope.result("value", kind)))
            if training:
                slope.put(unit, self.lanes.only(valid, scope.result("slope", kind)))

    def _drop(self, number: int, block: Block, row: Index, epoch_key: Value) -> None:
        """A softmax needs only its outputs thinned: `_through` reads them."""
        layer, memory = self.task.network.layers[number], self.memory
        _, output, slope, _ = self.views(layer, block.slot + row)
        probability = self.task.dropout[layer.name]
        threshold = randomness.dropout_threshold(probability)
        limit = memory.argument(f"threshold{number}", threshold).to("i32")
        gain = memory.argument(f"gain{number}", 1 / (1 - probability)).to(self.lanes.kind)
        key = randomness.draw(epoch_key, self.code.constant(Purpose.DROPOUT + number, WORD))
        position = self.code.index(block.position + row).to("i32")
        for unit, _ in self.vectors(self.lanes.padded(layer.size)):
            kept = randomness.is_kept(key, position, self.lanes.numbers(self.code, unit), limit)
            for buffer in (output, slope) if layer.heads[0].function else (output,):
                buffer.put(unit, buffer.vector(unit) * kept.choose(gain, 0.0))

    def _through(self, layer: Layer, slot: Index) -> None:
        """Turns d loss / d output into d loss / d net."""
        _, output, slope, error = self.views(layer, slot)
        is_softmax = layer.heads[0].function is None
        total = Cell(self.code.constant(0, self.lanes.type))
        for unit, _ in self.vectors(self.lanes.padded(layer.size)):
            product = error.vector(unit) * (output if is_softmax else slope).vector(unit)
            error.put(unit, product)
            total.value += product
        if is_softmax:
            softmax.pass_back(self.lanes, slope, error, layer.size, total.value)
