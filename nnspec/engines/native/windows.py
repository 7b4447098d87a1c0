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

import numpy as np

from nnspec.arrays import Indexes
from nnspec.engines.native.ir import Cell, Index, Value
from nnspec.engines.native.memory import Buffer, Lanes
from nnspec.engines.native.products import CHAINS, TileAccumulators, pair_scalars_with_vectors
from nnspec.graph import operations as op
from nnspec.graph.windows import Windows

MOST_VECTORS = 3  # across a tile; more leave no register for the values that they multiply
UNROLLED_TAPS = 3  # along each side of a pooling's window


class TileAxis(NamedTuple):
    """One dimension of a tile: its number of rows, and their stride in each of two arrays."""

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
        axes = TileAxis(down, row_step, across * filters), TileAxis(across, step, filters)
        for tile in self._loop_over_result_tiles(*axes, filters):
            sums = self._make_tile_accumulators(tile)
            for row in self.code.range(0, self.windows.size[0]):
                pixels = picture.offset_by(tile.read + row * self.pitch)
                weights = kernels.offset_by(row * self.run * filters + tile.column)
                for k in self.code.range(0, self.run):
                    self._add_products_to_sums(
                        sums, tile, pixels.offset_by(k), weights.offset_by(k * filters)
                    )
            for place, valid, total in self._list_tile_totals(tile, sums):
                self._store_valid_lanes(self.result, place, total, valid)

    def backpropagate_convolution(self, gradient: Buffer, kernels: Buffer, filters: int) -> None:
        """Emits the gradient of a convolution's input picture.

        Each position's gradient, times the kernels (filters × depth), is added to its window.
        """
        windows, (down, across), (row_step, step) = self.windows, self.windows.grid, self.steps
        fill_with_zeros(self.result, windows.picture_size, self.lanes)
        # A tile runs down the picture, so that its rows' windows do not overlap in memory.
        axes = TileAxis(across, filters, step), TileAxis(down, across * filters, row_step)
        for row in self.code.range(0, windows.size[0]):
            reached = self.result.offset_by(row * self.pitch)
            for tile in self._loop_over_result_tiles(*axes, self.run):
                sums, weights = (
                    self._make_tile_accumulators(tile),
                    kernels.offset_by(row * self.run + tile.column),
                )
                slopes = gradient.offset_by(tile.read)
                for k in self.code.range(0, filters):
                    self._add_products_to_sums(
                        sums, tile, slopes.offset_by(k), weights.offset_by(k * windows.depth)
                    )
                for place, valid, total in self._list_tile_totals(tile, sums):
                    reached.put(place, reached.vector(place) + self.lanes.only(valid, total))

    def sum_kernel_gradient(
        self, picture: Buffer, gradient: Buffer, filters: int, adds: Value | None
    ) -> None:
        """Emits the kernels' gradient, as the sum of each window times its output's gradient.

        Where the condition `adds` is true, the sum is added to the existing result.
        """
        (down, across), (row_step, step) = self.windows.grid, self.steps
        axes = (
            TileAxis(self.windows.size[0], self.pitch, self.run * filters),
            TileAxis(self.run, 1, filters),
        )
        for tile in self._loop_over_result_tiles(*axes, filters):
            sums = self._make_tile_accumulators(tile)
            for row in self.code.range(0, down):
                pixels = picture.offset_by(tile.read + row * row_step)
                slopes = gradient.offset_by(row * across * filters + tile.column)
                for k in self.code.range(0, across):
                    self._add_products_to_sums(
                        sums, tile, pixels.offset_by(k * step), slopes.offset_by(k * filters)
                    )
            totals = list(self._list_tile_totals(tile, sums))
            for place, valid, total in totals:
                earlier = self.zero if adds is None else adds.choose(self.result.vector(place), 0)
                self._store_valid_lanes(self.result, place, total + earlier, valid)

    def pool(self, picture: Buffer, results: Sequence[tuple[str, Buffer]]) -> None:
        """Emits one pass over the windows that computes every pooling named in `results`."""
        ways = {reduction for reduction, _ in results}
        for corner, place, valid in self._loop_over_window_channels():
            start = -0.0 if "sum" in ways else -math.inf
            total, winner = Cell(self.code.constant(start, self.lanes.type)), Cell(self.zero)
            for tap, offset in self._loop_over_window_pixels():
                value = picture.vector(corner + offset)
                if "argmax" in ways:
                    winner.value = (value > total.value).choose(tap, winner.value)
                total.value = (Value.__add__ if "sum" in ways else _max_propagating_nan)(
                    total.value, value
                )
            for reduction, result in results:
                self._store_valid_lanes(
                    result, place, (winner if reduction == "argmax" else total).value, valid
                )

    def unpool(self, gradient: Buffer, winners: Buffer | None = None) -> None:
        windows = self.windows
        overlaps = any(a > b for a, b in zip(windows.size, windows.stride, strict=True))
        if overlaps or windows.positions * windows.depth < windows.picture_size:
            fill_with_zeros(self.result, windows.picture_size, self.lanes)
        for corner, place, valid in self._loop_over_window_channels():
            slope, winner = gradient.vector(place), winners.vector(place) if winners else None
            for tap, offset in self._loop_over_window_pixels():
                share = slope if winner is None else winner.equals(tap).choose(slope, 0)
                if overlaps:
                    share += self.result.vector(corner + offset)
                self._store_valid_lanes(self.result, corner + offset, share, valid)

    def _loop_over_window_channels(self) -> Iterator[tuple[Index, Index, int]]:
        """Emits a loop over each window's channels, a SIMD vector at a time.

        It yields the window's corner, the index in the result and the count of lanes in use.
        """
        (down, across), channels = self.windows.grid, self.windows.channels
        for row in self.code.range(0, down):
            for column in self.code.range(0, across):
                corner = row * self.steps[0] + column * self.steps[1]
                for channel, valid in self.code.tile_loop(channels, self.lanes.units):
                    yield corner + channel, (row * across + column) * channels + channel, valid

    def _loop_over_window_pixels(self) -> Iterator[tuple[Value, Index]]:
        """Emits a loop over a window's pixels, and yields each one's number and its offset."""
        height, width = self.windows.size
        for row in self.code.range(0, height, unroll=UNROLLED_TAPS):
            for column in self.code.range(0, width, unroll=UNROLLED_TAPS):
                number = self.code.index(row * width + column).to(self.lanes.kind)
                yield number, row * self.pitch + column * self.windows.channels

    def _loop_over_result_tiles(
        self, outer: TileAxis, inner: TileAxis, columns: int
    ) -> Iterator[Tile]:
        """Loops over the tiles of a result that has a row of `columns` for each outer × inner."""
        code, units = self.code, self.lanes.units
        counts = outer.length, inner.length, -(-columns // units)
        height, width, breadth = _choose_tile_extents(counts, self.lanes.accumulators)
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

    def _make_tile_accumulators(self, tile: Tile) -> TileAccumulators:
        return TileAccumulators([self.zero] * len(tile.rows) * len(tile.vectors), terms=1)

    def _add_products_to_sums(
        self, sums: TileAccumulators, tile: Tile, scalars: Buffer, vectors: Buffer
    ) -> None:
        loaded = [vectors.vector(offset).spread(self.zero.type.width) for offset, _ in tile.vectors]
        sums.add(pair_scalars_with_vectors((scalars.each(read) for read, _ in tile.rows), loaded))

    def _list_tile_totals(
        self, tile: Tile, sums: TileAccumulators
    ) -> Iterable[tuple[Index, int, Value]]:
        """Yields (index in the result, count of lanes in use, sum) for each sum of a tile."""
        first, cells = tile.write + tile.column, product(tile.rows, tile.vectors)
        for ((_, write), (offset, valid)), total in zip(cells, sums.totals(), strict=True):
            yield first + (write + offset), valid, total

    def _store_valid_lanes(self, result: Buffer, place: Index, vector: Value, valid: int) -> None:
        result.store_first_lanes(place, vector, valid * self.lanes.copies)


def _max_propagating_nan(largest: Value, value: Value) -> Value:
    """Returns the larger of two values, or NaN if the newer one is."""
    return value.at_least(largest)


@cache
def _choose_tile_extents(counts: tuple[int, int, int], accumulators: int) -> Sequence[int]:
    """Returns the tile size that covers `counts` rows, columns and vectors most quickly."""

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


def merge_positions(convolution: op.Convolution, units: int) -> tuple[Windows, Indexes]:
    """Restates a convolution with wider windows, so that few filters still fill `units` lanes.

    A wider window has a copy of the filters for each position that it covers, so the results lie
    as before. Gives the windows, and each new weight's place among the old, or -1 for a zero.
    """
    windows, filters = convolution.windows, convolution.filters
    (height, width), across = windows.size, windows.grid[1]

    def count_products(count: int) -> int:
        merged = windows.merge_neighbours(count)
        return merged.positions * merged.depth * -(-count * filters // units)

    count = min((n for n in range(1, units + 1) if across % n == 0), key=count_products)
    merged = windows.merge_neighbours(count)
    old = np.arange(windows.depth * filters).reshape(height, width, windows.channels, filters)
    places = np.full((*merged.size, windows.channels, count, filters), -1)
    for position in range(count):
        left = position * windows.stride[1]
        places[:, left : left + width, :, position] = old
    return merged, places.ravel()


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
        result = result.offset_by(top * new_pitch + left * channels)
    else:
        picture = picture.offset_by(-top * old_pitch - left * channels)
    for row in code.range(0, height):
        for unit, valid in code.tile_loop(width * channels, lanes.units):
            vector = picture.vector(row * old_pitch + unit).spread(lanes.type.width)
            result.store_first_lanes(row * new_pitch + unit, vector, valid * lanes.copies)
