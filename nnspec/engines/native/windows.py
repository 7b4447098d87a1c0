"""The loops of a convolution, a pooling, a padding and their gradients, for one example.

Vectors run along the channels or the filters. No window is copied: a product reads each pixel
where it lies, and keeps a tile of its result in registers, as those of `products.py` do. Pictures
and kernels are unpadded, so a row's last vector may read past its end, but never writes there.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

from nnspec.engines.native.ir import Cell, Index, Value
from nnspec.engines.native.memory import Buffer, Lanes
from nnspec.engines.native.products import CHAINS, Sums, pair_up
from nnspec.graph import operations as op
from nnspec.graph.windows import Windows

MOST_VECTORS = 3  # across a tile; more leave no register for the values that they multiply
UNROLLED_TAPS = 3  # along each side of a pooling's window


class Axis(NamedTuple):
    """One direction of a tile's rows: how many there are, and their distance in two arrays."""

    length: int
    read_step: int  # in the array whose values are spread over a vector
    write_step: int  # in the result


class Tile(NamedTuple):
    """The part of a product's result that is summed in registers at one time."""

    read: Index  # where its first row's values start
    write: Index  # where its first row's results start
    column: Index
    rows: list[tuple[int, int]]  # each one's distance from `read`, and from `write`
    vectors: list[tuple[int, int]]  # each one's distance from `column`, and its real lanes


class WindowEmitter:
    """Emits the operations that slide these windows over one example's picture."""

    def __init__(self, windows: Windows, lanes: Lanes, result: Buffer) -> None:
        self.windows, self.lanes, self.result = windows, lanes, result
        self.code = result.pointer.code
        self.zero = self.code.constant(-0.0, lanes.type)
        self.pitch = windows.shape[1] * windows.channels  # from one row of the picture to the next
        self.run = windows.size[1] * windows.channels  # the neighbouring values in a window's row
        self.steps = windows.stride[0] * self.pitch, windows.stride[1] * windows.channels

    def convolve(self, picture: Buffer, kernels: Buffer, filters: int) -> None:
        (down, across), (row_step, step) = self.windows.grid, self.steps
        axes = Axis(down, row_step, across * filters), Axis(across, step, filters)
        for tile in self._tiles(*axes, filters):
            sums = self._start_sums(tile)
            for row in self.code.range(0, self.windows.size[0]):
                pixels = picture.moved(tile.read + row * self.pitch)
                weights = kernels.moved(row * self.run * filters + tile.column)
                for k in self.code.range(0, self.run):
                    self._add_terms(sums, tile, pixels.moved(k), weights.moved(k * filters))
            for place, valid, total in self._totals(tile, sums):
                self._put(self.result, place, total, valid)

    def convolve_back(self, gradient: Buffer, kernels: Buffer, filters: int) -> None:
        """Adds each position's gradient times the kernels, as filters × depth, to its window."""
        windows, (down, across), (row_step, step) = self.windows, self.windows.grid, self.steps
        fill_with_zeros(self.result, windows.picture_size, self.lanes)
        # A tile runs down the picture, so that its rows' windows do not overlap in memory.
        axes = Axis(across, filters, step), Axis(down, across * filters, row_step)
        for row in self.code.range(0, windows.size[0]):
            reached = self.result.moved(row * self.pitch)
            for tile in self._tiles(*axes, self.run):
                sums, weights = self._start_sums(tile), kernels.moved(row * self.run + tile.column)
                slopes = gradient.moved(tile.read)
                for k in self.code.range(0, filters):
                    self._add_terms(sums, tile, slopes.moved(k), weights.moved(k * windows.depth))
                for place, valid, total in self._totals(tile, sums):
                    reached.put(place, reached.vector(place) + self.lanes.only(valid, total))

    def sum_kernel_gradient(
        self, picture: Buffer, gradient: Buffer, filters: int, adds: Value | None
    ) -> None:
        """Sums each window times its gradient. Where `adds` holds, that joins the result."""
        (down, across), (row_step, step) = self.windows.grid, self.steps
        axes = (
            Axis(self.windows.size[0], self.pitch, self.run * filters),
            Axis(self.run, 1, filters),
        )
        for tile in self._tiles(*axes, filters):
            sums = self._start_sums(tile)
            for row in self.code.range(0, down):
                pixels = picture.moved(tile.read + row * row_step)
                slopes = gradient.moved(row * across * filters + tile.column)
                for k in self.code.range(0, across):
                    self._add_terms(sums, tile, pixels.moved(k * step), slopes.moved(k * filters))
            totals = list(self._totals(tile, sums))
            for place, valid, total in totals:
                earlier = self.zero if adds is None else adds.choose(self.result.vector(place), 0)
                self._put(self.result, place, total + earlier, valid)

    def pool(self, picture: Buffer, results: Sequence[tuple[str, Buffer]]) -> None:
        """Reduces each window in all the ways that `results` names, in one pass."""
        ways = {reduction for reduction, _ in results}
        for corner, place, valid in self._window_vectors():
            start = -0.0 if "sum" in ways else -math.inf
            total, winner = Cell(self.code.constant(start, self.lanes.type)), Cell(self.zero)
            for tap, offset in self._taps():
                value = picture.vector(corner + offset)
                if "argmax" in ways:
                    winner.value = (value > total.value).choose(tap, winner.value)
                total.value = (Value.__add__ if "sum" in ways else _larger)(total.value, value)
            for reduction, result in results:
                self._put(result, place, (winner if reduction == "argmax" else total).value, valid)

    def unpool(self, gradient: Buffer, winners: Buffer | None = None) -> None:
        windows = self.windows
        overlaps = any(a > b for a, b in zip(windows.size, windows.stride, strict=True))
        if overlaps or windows.positions * windows.depth < windows.picture_size:
            fill_with_zeros(self.result, windows.picture_size, self.lanes)
        for corner, place, valid in self._window_vectors():
            slope, winner = gradient.vector(place), winners.vector(place) if winners else None
            for tap, offset in self._taps():
                share = slope if winner is None else winner.equals(tap).choose(slope, 0)
                if overlaps:
                    share += self.result.vector(corner + offset)
                self._put(self.result, corner + offset, share, valid)

    def _window_vectors(self) -> Iterator[tuple[Index, Index, int]]:
        """Loops over each window's channels, and yields its corner, its place and real lanes."""
        (down, across), channels = self.windows.grid, self.windows.channels
        for row in self.code.range(0, down):
            for column in self.code.range(0, across):
                corner = row * self.steps[0] + column * self.steps[1]
                for channel, valid in self.code.tile_loop(channels, self.lanes.units):
                    yield corner + channel, (row * across + column) * channels + channel, valid

    def _taps(self) -> Iterator[tuple[Value, Index]]:
        """Loops over a window's pixels, and yields each one's number and its distance."""
        height, width = self.windows.size
        for row in self.code.range(0, height, unroll=UNROLLED_TAPS):
            for column in self.code.range(0, width, unroll=UNROLLED_TAPS):
                number = self.code.index(row * width + column).to(self.lanes.kind)
                yield number, row * self.pitch + column * self.windows.channels

    def _tiles(self, outer: Axis, inner: Axis, columns: int) -> Iterator[Tile]:
        """Loops over the tiles of a result that has a row of `columns` for each outer × inner."""
        code, units = self.code, self.lanes.units
        counts = outer.length, inner.length, -(-columns // units)
        height, width, breadth = _choose_tile(counts, self.lanes.accumulators)
        for column, length in code.tile_loop(columns, breadth * units):
            vectors = [(offset, min(units, length - offset)) for offset in range(0, length, units)]
            for top, tall in code.tile_loop(outer.length, height):
                for left, wide in code.tile_loop(inner.length, width):
                    corner, *rows = (
                        (
                            i * outer.read_step + j * inner.read_step,
                            i * outer.write_step + j * inner.write_step,
                        )
                        for i, j in [(top, left), *product(range(tall), range(wide))]
                    )
                    yield Tile(*corner, column, rows, vectors)  # type: ignore[arg-type]

    def _start_sums(self, tile: Tile) -> Sums:
        return Sums([self.zero] * len(tile.rows) * len(tile.vectors), terms=1)

    def _add_terms(self, sums: Sums, tile: Tile, scalars: Buffer, vectors: Buffer) -> None:
        loaded = [vectors.vector(offset).spread(self.zero.type.width) for offset, _ in tile.vectors]
        sums.add(pair_up((scalars.each(read) for read, _ in tile.rows), loaded))

    def _totals(self, tile: Tile, sums: Sums) -> Iterable[tuple[Index, int, Value]]:
        """Yields each of a tile's sums, after its place in the result and its real lanes."""
        first, cells = tile.write + tile.column, product(tile.rows, tile.vectors)
        for ((_, write), (offset, valid)), total in zip(cells, sums.totals(), strict=True):
            yield first + (write + offset), valid, total

    def _put(self, result: Buffer, place: Index, vector: Value, valid: int) -> None:
        result.put_first_lanes(place, vector, valid * self.lanes.copies)


def _larger(largest: Value, value: Value) -> Value:
    """Returns the larger of two values, or NaN if the newer one is."""
    return value.at_least(largest)


@cache
def _choose_tile(counts: tuple[int, int, int], accumulators: int) -> Sequence[int]:
    """Returns the extents of the tile that covers so many rows, columns and vectors soonest."""

    def cut(count: int, size: int) -> list[tuple[int, int]]:
        return [(size, count // size), (count % size, int(count % size > 0))]

    def cost(extents: Sequence[int]) -> int:
        # A step waits for its multiplications, for its loads, or for the sums of the step before.
        return sum(
            i * j * k * (1 + max(tall * wide * vectors, tall * wide + vectors, CHAINS))
            for (tall, i), (wide, j), (vectors, k) in product(*map(cut, counts, extents))
        )

    limits = map(min, counts, (accumulators, accumulators, MOST_VECTORS))
    fitting = product(*(range(1, limit + 1) for limit in limits))
    return min((extents for extents in fitting if math.prod(extents) <= accumulators), key=cost)


def fill_with_zeros(result: Buffer, size: int, lanes: Lanes) -> None:
    code = result.pointer.code
    for unit in code.range(0, size, lanes.units):
        result.put(unit, code.constant(0, lanes.type))


def emit_pad(pad: op.Pad, picture: Buffer, result: Buffer, lanes: Lanes) -> None:
    """Emits a Pad, as a copy of the rows that the picture and the result have in common."""
    code, (top, _, left, _) = result.pointer.code, pad.margins
    height, width, channels = map(min, pad.shape, pad.padded_shape)
    old_pitch, new_pitch = pad.shape[1] * channels, pad.padded_shape[1] * channels
    if max(pad.margins) > 0:
        fill_with_zeros(result, pad.size, lanes)
        result = result.moved(top * new_pitch + left * channels)
    else:
        picture = picture.moved(-top * old_pitch - left * channels)
    for row in code.range(0, height):
        for unit, valid in code.tile_loop(width * channels, lanes.units):
            vector = picture.vector(row * old_pitch + unit).spread(lanes.type.width)
            result.put_first_lanes(row * new_pitch + unit, vector, valid * lanes.copies)
