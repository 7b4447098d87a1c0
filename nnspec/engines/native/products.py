"""The loop forms of matrix products. Each keeps a tile of its result in registers.

`multiply_by_matrix` and `multiply_transposed` each serve the forward pass of one layout and the
backward pass of the other. The outer products give gradients.
`emit_matmul` is for the products within one example, whose matrices are not laid out in panels.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from nnspec.engines.native.elementary import fused_multiply_add
from nnspec.engines.native.ir import Cell, Index, Operand, Value
from nnspec.engines.native.layout import Matrix, Panel
from nnspec.engines.native.memory import Buffer, Lanes
from nnspec.graph.operations import MatMul

CHAINS = 8  # independent multiply-adds that keep a processor busy
SMALL = 16  # vectors in a loop that is worth unrolling


class Gradient(NamedTuple):
    """The gradient, `vector` × `factor`, of the SIMD vector of weights at `address`."""

    address: Index
    vector: Value
    valid: int
    factor: Operand = 1


class TileAccumulators:
    """Accumulators for a tile of a product. A small tile splits each sum, to hide latency."""

    def __init__(self, first: Sequence[Value], terms: Index) -> None:
        wanted = CHAINS // len(first)
        ways = max(1, min(wanted, terms // 2)) if isinstance(terms, int) else 1
        zeros = [value.code.constant(-0.0, value.type) for value in first]
        self.parts = [[Cell(value) for value in part] for part in [first, *[zeros] * (ways - 1)]]

    def add(self, pairs: Iterable[tuple[Value, Value]]) -> None:
        for cell, (a, b) in zip(self.parts[0], pairs, strict=True):
            cell.value = fused_multiply_add(a, b, cell.value)
        self.parts.append(self.parts.pop(0))

    def totals(self) -> list[Value]:
        return [_add_pairwise([x.value for x in cells]) for cells in zip(*self.parts, strict=True)]


def _add_pairwise(terms: Sequence[Value]) -> Value:
    half = len(terms) // 2
    return _add_pairwise(terms[:half]) + _add_pairwise(terms[half:]) if half else terms[0]


def pair_scalars_with_vectors(
    scalars: Iterable[Value], vectors: Sequence[Value]
) -> Iterator[tuple[Value, Value]]:
    """Yields each scalar, spread over a vector, with each of the vectors."""
    for scalar in scalars:
        spread = scalar.spread(vectors[0].type.width)
        yield from ((spread, vector) for vector in vectors)


def _make_negative_zero_vector(matrix: Matrix, near: Buffer) -> Value:
    """Returns a vector of -0.0 to start a sum. LLVM can drop adding -0.0, but not adding 0.0."""
    return near.pointer.code.constant(-0.0, matrix.lanes.type)


def _choose_tile_height(matrix: Matrix, panel: Panel) -> int:
    return max(1, matrix.lanes.accumulators // len(panel.vectors))


class OneHotCodes(NamedTuple):
    """One example's one-hot codes: for each, the row of the matrix that it picks, or -1."""

    indexes: Buffer
    size: int

    def pick(self, number: Index, kind: str) -> tuple[Value, Value]:
        """Returns the matrix row that one code selects, and a factor to multiply it by.

        The factor is 1. If the code selects no row, the row and the factor are both 0.
        """
        index = self.indexes.each(number)
        return index.at_least(0).to("i64"), (index >= 0).to(kind)


class ProductEmitter(NamedTuple):
    """Emits `result = start + left × matrix`, or with the transpose, for each example."""

    matrix: Matrix
    weights: Buffer
    examples: int
    start: Buffer | None
    result: Buffer

    def _make_initial_sums(self, rows: Sequence[Index], panel: Panel) -> list[Value]:
        zero = _make_negative_zero_vector(self.matrix, self.result)
        if not self.start:
            return [zero] * len(rows) * len(panel.vectors)
        return [
            self.start.row(row).vector(panel.start + offset).spread(zero.type.width)
            for row in rows
            for offset, _ in panel.vectors
        ]

    def _store_sums(self, rows: Sequence[Index], panel: Panel, sums: TileAccumulators) -> None:
        totals = iter(sums.totals())
        for row in rows:
            for offset, _ in panel.vectors:
                self.result.row(row).put(panel.start + offset, next(totals))

    def _load_panel_row(self, panel: Panel, row: Index) -> list[Value]:
        places = (panel.at(row, offset) for offset, _ in panel.vectors)
        return [self.weights.vector(place).spread(self.matrix.lanes.type.width) for place in places]

    def multiply_by_matrix(self, left: Buffer) -> None:
        """Emits `left` × the matrix, as a sum of the matrix's rows times the values of `left`."""
        code, depth = left.pointer.code, self.matrix.rows
        for panel in self.matrix.panels(code):
            for first, height in code.tile_loop(
                self.examples, _choose_tile_height(self.matrix, panel)
            ):
                rows = [first + row for row in range(height)]
                lefts = [left.row(row) for row in rows]
                sums = TileAccumulators(self._make_initial_sums(rows, panel), depth)
                unroll = SMALL // (len(panel.vectors) * height * len(sums.parts))
                for start, steps in code.tile_loop(depth, len(sums.parts), max(1, unroll)):
                    for k in (start + step for step in range(steps)):
                        factors = (row.each(k) for row in lefts)
                        sums.add(pair_scalars_with_vectors(factors, self._load_panel_row(panel, k)))
                self._store_sums(rows, panel, sums)

    def multiply_with_gradient(self, left: Buffer, right: Buffer) -> Iterator[Gradient]:
        """Emits one example's `left` × the matrix, and yields the gradient from the same loop."""
        for panel in self.matrix.panels(left.pointer.code):
            sums = TileAccumulators(self._make_initial_sums([0], panel), terms=1)
            vectors = panel.load(right)
            for row in _emit_unrolled_row_loop(self.matrix, vectors):
                factor = left.each(row)
                sums.add(pair_scalars_with_vectors([factor], self._load_panel_row(panel, row)))
                yield from _list_panel_row_gradients(panel, row, factor, vectors)
            self._store_sums([0], panel, sums)

    def sum_one_hot_rows(self, row: Index, codes: OneHotCodes) -> None:
        """Emits the sum of the matrix's rows that one example's one-hot codes pick."""
        code = self.result.pointer.code
        for panel in self.matrix.panels(code):
            sums = TileAccumulators(self._make_initial_sums([row], panel), codes.size)
            for start, steps in code.tile_loop(codes.size, len(sums.parts)):
                for k in (start + step for step in range(steps)):
                    picked, factor = codes.pick(k, self.matrix.lanes.kind)
                    sums.add(
                        pair_scalars_with_vectors([factor], self._load_panel_row(panel, picked))
                    )
            self._store_sums([row], panel, sums)

    def sum_one_hot_rows_per_lane(self, row: Index, codes: OneHotCodes) -> None:
        """Emits `sum_one_hot_rows` for several examples at once, one in each SIMD lane."""
        assert self.start
        code, matrix, result = self.result.pointer.code, self.matrix, self.result.row(row)
        for unit in code.range(0, matrix.columns):
            result.put(unit, self.start.row(row).vector(unit))
        for k in code.range(0, codes.size):
            picked, factor = codes.pick(k, matrix.lanes.kind)
            for unit in code.range(0, matrix.columns):
                weights = self.weights.gather(picked * matrix.columns + (matrix.offset + unit))
                result.put(unit, fused_multiply_add(weights, factor, result.vector(unit)))

    def multiply_transposed(self, left: Buffer) -> None:
        """Emits `left` × the matrix's transpose, as dot products of their rows."""
        code, matrix = left.pointer.code, self.matrix
        units = matrix.lanes.units
        group = min(units, CHAINS if self.examples == 1 else 4)
        for first_unit, size in code.tile_loop(matrix.rows, group):
            for first, height in code.tile_loop(self.examples, matrix.lanes.accumulators // group):
                lefts = [left.row(first + row) for row in range(height)]
                sums = TileAccumulators(
                    [_make_negative_zero_vector(matrix, left)] * height * size,
                    -(-matrix.columns // units),
                )
                for panel in matrix.panels(code):
                    for offset, _ in panel.vectors:
                        values = [row.vector(panel.start + offset) for row in lefts]
                        places = (panel.at(first_unit + unit, offset) for unit in range(size))
                        sums.add(
                            pair_scalars_with_vectors(map(self.weights.vector, places), values)
                        )
                totals = sums.totals()
                for row in range(height):
                    vectors = totals[row::height] + [_make_negative_zero_vector(matrix, left)] * (
                        group - size
                    )
                    self._store_dot_products(first + row, first_unit, vectors)

    def _store_dot_products(self, row: Index, first_unit: Index, vectors: list[Value]) -> None:
        result = _sum_lanes_of_each_vector(vectors) if self.matrix.lanes.units > 1 else vectors[0]
        if self.start:
            result = result + self.start.row(row).load(first_unit, result.type.width)
        self.result.row(row).put(first_unit, result)


def _sum_lanes_of_each_vector(vectors: list[Value]) -> Value:
    """Returns a vector whose lane i is the sum of the lanes of vector i."""
    count, width, distance = len(vectors), vectors[0].type.width, 1
    while len(vectors) > 1:
        stay = [lane + width * bool(lane & distance) for lane in range(width)]
        cross = [lane ^ distance for lane in stay]
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [a.shuffle(stay, b) + a.shuffle(cross, b) for a, b in pairs]
        distance *= 2
    (merged,) = vectors
    while (half := merged.type.width // 2) >= count:
        merged = merged.shuffle(range(half)) + merged.shuffle(range(half, 2 * half))
    return merged


def outer(matrix: Matrix, left: Buffer | None, right: Buffer) -> Iterator[Gradient]:
    """Yields the gradient for one example. Biases have no `left`: their input is 1."""
    for panel in matrix.panels(right.pointer.code):
        vectors = panel.load(right)
        for row in _emit_unrolled_row_loop(matrix, vectors):
            yield from _list_panel_row_gradients(panel, row, left.each(row) if left else 1, vectors)


def _emit_unrolled_row_loop(matrix: Matrix, vectors: list[Value]) -> Iterator[Index]:
    return vectors[0].code.range(0, matrix.rows, unroll=max(1, SMALL // 2 // len(vectors)))


def one_hot_outer(matrix: Matrix, codes: OneHotCodes, right: Buffer) -> Iterator[Gradient]:
    """Yields the gradient for one example, in the rows that its one-hot codes pick."""
    code = right.pointer.code
    for panel in matrix.panels(code):
        vectors = panel.load(right)
        for k in code.range(0, codes.size):
            yield from _list_panel_row_gradients(panel, *codes.pick(k, matrix.lanes.kind), vectors)


def _list_panel_row_gradients(
    panel: Panel, row: Index, factor: Operand, vectors: list[Value]
) -> Iterator[Gradient]:
    for (offset, valid), vector in zip(panel.vectors, vectors, strict=True):
        yield Gradient(panel.at(row, offset), vector, valid, factor)


def accumulated_outer(
    matrix: Matrix, left: Buffer | None, right: Buffer, examples: Index, first: Index, last: Index
) -> Iterator[Gradient]:
    """Yields the gradient of some rows of the matrix, summed over the examples.

    The last tile may reach past the rows; its extra sums are dropped. A tile goes through the
    stack, so that the code which uses it is not repeated for each of its rows.
    """
    code, lanes = right.pointer.code, matrix.lanes
    one = code.constant(1, lanes.type)
    for panel in matrix.panels(code):
        height = min(matrix.rows, _choose_tile_height(matrix, panel))
        space = code.allocate_on_stack(lanes.type, lanes.accumulators)
        tile = replace(right, pointer=space, start=0, stride=panel.width)
        for top in code.range(first, last, height):
            sums = TileAccumulators(
                [_make_negative_zero_vector(matrix, right)] * height * len(panel.vectors),
                code.index(examples),
            )
            for example in code.range(0, examples):
                along, down = right.row(example), left.row(example) if left else None
                vectors = panel.load(along)
                scalars = (down.each(top + row) if down else one for row in range(height))
                sums.add(pair_scalars_with_vectors(scalars, vectors))
            for number, total in enumerate(sums.totals()):
                tile.put(number * lanes.units, total)
            for row in code.range(0, code.smaller(height, last - top)):
                for offset, valid in panel.vectors:
                    yield Gradient(panel.at(top + row, offset), tile.row(row).vector(offset), valid)


def emit_matmul(product: MatMul, left: Buffer, right: Buffer, result: Buffer, lanes: Lanes) -> None:
    """Emits a MatMul as a call. Products of one shape share their code, which compiles sooner."""
    buffers = left, right, result

    def emit_body(*pointers: Value) -> None:
        a, b, out = (replace(x, pointer=y, start=0) for x, y in zip(buffers, pointers, strict=True))
        _emit_matmul_loops(product, a, b, out, lanes)

    layouts = tuple((x.kind, x.copies, x.lanes) for x in buffers)
    key = product.shape, product.is_turned, lanes, layouts
    result.pointer.code.call_subroutine(key, emit_body, *(x.address(0) for x in buffers))


def _emit_matmul_loops(
    product: MatMul, left: Buffer, right: Buffer, result: Buffer, lanes: Lanes
) -> None:
    """Emits the loops. The matrices are unpadded, so a row's last vector reaches the next row."""
    count, rows, depth, columns = product.shape
    for number in result.pointer.code.range(0, count):
        a, b = left.offset_by(number * rows * depth), right.offset_by(number * depth * columns)
        out = replace(result.offset_by(number * rows * columns), stride=columns)
        if columns == 1 < lanes.units and not product.is_turned:
            _emit_row_dot_products(replace(a, stride=depth), b, out, lanes, rows, depth)
        else:
            _sum_scaled_rows(product, a, replace(b, stride=columns), out, lanes)


def _emit_row_dot_products(
    a: Buffer, b: Buffer, result: Buffer, lanes: Lanes, rows: int, depth: int
) -> None:
    code = result.pointer.code
    zero, group = code.constant(-0.0, lanes.type), min(4, lanes.units)
    for first, height in code.tile_loop(rows, group):
        sums = TileAccumulators([zero] * height, terms=1)
        for k, valid in code.tile_loop(depth, lanes.units):
            vectors = [b.vector(k), *(a.row(first + row).vector(k) for row in range(height))]
            shared, *across = (lanes.only(valid, x.to(lanes.kind)) for x in vectors)
            sums.add((shared, x) for x in across)
        result.store_first_lanes(
            first, _sum_lanes_of_each_vector(sums.totals() + [zero] * (group - height)), height
        )


def _sum_scaled_rows(product: MatMul, a: Buffer, b: Buffer, result: Buffer, lanes: Lanes) -> None:
    code, (_, rows, depth, columns) = result.pointer.code, product.shape
    down, along = (1, rows) if product.is_turned else (depth, 1)
    zero, units = code.constant(-0.0, lanes.type), lanes.units
    for start, width in code.tile_loop(columns, units * (lanes.accumulators // min(rows, 6))):
        offsets = range(0, width, units)
        for first, height in code.tile_loop(rows, lanes.accumulators // len(offsets)):
            sums = TileAccumulators([zero] * height * len(offsets), terms=1)
            for k in code.range(0, depth):
                vectors = [b.row(k).vector(start + offset).to(lanes.kind) for offset in offsets]
                scalars = (a.each((first + row) * down + k * along) for row in range(height))
                wide = [x.spread(lanes.type.width) for x in vectors]
                sums.add(pair_scalars_with_vectors((x.to(lanes.kind) for x in scalars), wide))
            totals = iter(sums.totals())
            for row in range(height):
                for offset in offsets:
                    valid = min(units, width - offset) * lanes.copies
                    result.row(first + row).store_first_lanes(start + offset, next(totals), valid)
