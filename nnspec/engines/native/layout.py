"""Decides how a task lies in vectors and in memory. No instruction is emitted here."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nnspec.arrays import Indexes
from nnspec.engines.native.ir import BITS, Code, Index
from nnspec.engines.native.memory import Lanes
from nnspec.engines.task import Task
from nnspec.network import Layer

BLOCK_ROWS = 32  # examples that go through the layers together
CHUNK_ROWS = 256  # examples whose activity is held at once
MOST_PRODUCTS = 3  # from other layers into one; more would make the code grow with their square
LEAST_ONE_HOT = 6  # a narrower code is cheaper to multiply than to look up


class Panel(NamedTuple):
    """Some columns of a matrix, whose rows lie one after another."""

    start: Index
    address: Index
    width: int
    vectors: list[tuple[int, int]]  # each one's offset, and how many of its units are real

    def at(self, row: Index, offset: int) -> Index:
        return self.address + row * self.width + offset


@dataclass(frozen=True)
class Matrix:
    """Weights, in vectors along the columns. A single row, as of biases, is contiguous."""

    offset: int
    rows: int
    columns: int
    lanes: Lanes
    panel_width: int

    @property
    def height(self) -> int:
        """Panels must not lie a power of two apart, or they compete for the same cache lines."""
        is_simple = self.columns <= self.panel_width or self.rows < 8
        return self.rows if is_simple else self.rows + (4 - self.rows) % 8

    @property
    def size(self) -> int:
        return self.height * self.lanes.padded(self.columns)

    def panels(self, code: Code) -> Iterator[Panel]:
        units = self.lanes.units
        for start, count in code.tiles(self.columns, self.panel_width):
            vectors = [(offset, min(units, count - offset)) for offset in range(0, count, units)]
            yield Panel(start, self.offset + start * self.height, self.lanes.padded(count), vectors)

    def addresses(self) -> Indexes:
        column = np.arange(self.columns)
        start = column - column % self.panel_width
        width = np.minimum(self.panel_width, self.lanes.padded(self.columns) - start)
        first_row = self.offset + start * self.height + column - start
        addresses: Indexes = first_row + np.arange(self.rows)[:, None] * width
        return addresses


class Area(NamedTuple):
    """A row of the workspace for each example of a chunk."""

    start: int
    stride: int


@dataclass(frozen=True, eq=False)
class Feed:
    """Input units that are stored together: as values or, if one-hot, as an index per code."""

    name: str
    units: Indexes
    codes: tuple[range, ...]
    area: Area


@dataclass(frozen=True, eq=False)
class Join:
    """Many layers' outputs, copied side by side so that one product serves them all."""

    layers: tuple[str, ...]
    first: int  # its first row in `Layout.joined`
    area: Area
    errors: Area


Source = str | Feed | Join | None


@dataclass(frozen=True, eq=False)
class Edge:
    """The weights from one source into a layer."""

    layer: str
    source: Source  # None for the biases
    matrix: Matrix
    along_inputs: bool  # whether the matrix has a row for each unit, or for each input
    weights: Indexes  # units × inputs: where each lies in the flat weights
    pace: float | None  # None where it differs from weight to weight

    @property
    def one_hot(self) -> Feed | None:
        return self.source if isinstance(self.source, Feed) and self.source.codes else None


class Areas(NamedTuple):
    net: Area
    output: Area
    slope: Area
    sensitivity: Area  # d loss / d net; before that, d loss / d output


@dataclass(frozen=True)
class Batching:
    """How many examples a batch has: usually, and at most (None if any number)."""

    usual: int
    most: int | None
    observed: bool = False  # the whole batch's activity is kept, to be read afterwards

    @property
    def is_single(self) -> bool:
        return self.most == 1

    @property
    def fits(self) -> bool:
        return self.most is not None and (self.observed or self.most <= CHUNK_ROWS)

    @property
    def block(self) -> int:
        if self.usual >= 2 * CHUNK_ROWS:
            return 2 * BLOCK_ROWS  # reads the weights less often, and a short last one matters less
        usual = min(self.usual, CHUNK_ROWS)
        return -(-usual // -(-usual // BLOCK_ROWS))

    @property
    def chunk(self) -> int:
        most = self.most if self.most and self.fits else min(self.usual, CHUNK_ROWS)
        return -(-most // self.block) * self.block


class Layout:
    def __init__(self, task: Task, lanes: Lanes, batching: Batching, one_hot: bool) -> None:
        self.task, self.lanes, self.batching = task, lanes, batching
        self.workspace = self.weight_space = 0
        self.areas = {
            name: Areas(*(self._area(size) for _ in Areas._fields))
            for name, size in task.network.sizes.items()
        }
        self.joined: list[tuple[int, int, int, int]] = []  # outputs, errors, stride and size
        self.feeds: dict[bytes, Feed] = {}
        self._codes = [code for code in task.one_hot if one_hot and len(code) >= LEAST_ONE_HOT]
        network = task.network
        places = network.unpack(np.arange(network.weight_count))
        self.edges = [
            edge
            for layer, (weights, biases) in zip(network.layers, places, strict=True)
            for edge in self._edges(layer, weights, biases)
        ]
        self.places = np.empty(network.weight_count, np.int64)  # of each flat weight
        for edge in self.edges:
            addresses = edge.matrix.addresses()
            self.places[edge.weights] = addresses if edge.along_inputs else addresses.T

    def into(self, layer: str) -> list[Edge]:
        """The biases come first."""
        return [edge for edge in self.edges if edge.layer == layer]

    def _area(self, size: int) -> Area:
        # A spare vector lets a head start anywhere; an odd number of cache lines spreads the rows.
        line = 512 // BITS[self.lanes.kind]
        stride = (-(-(size + self.lanes.units) // line) | 1) * line
        self.workspace += stride * self.batching.chunk
        return Area(self.workspace - stride * self.batching.chunk, stride)

    def _edges(self, layer: Layer, weights: Indexes, biases: Indexes) -> Iterator[Edge]:
        yield self._edge(layer, None, biases[:, None])
        spans = list(self.task.network.source_spans(layer))
        layers = {source: weights[:, span] for source, span in spans if isinstance(source, str)}
        if len(layers) > MOST_PRODUCTS:
            yield self._edge(layer, self._join(tuple(layers)), np.hstack(list(layers.values())))
        else:
            yield from (self._edge(layer, name, indexes) for name, indexes in layers.items())
        runs = [(source, weights[:, span]) for source, span in spans if isinstance(source, range)]
        if runs:
            units = [unit for run, _ in runs for unit in run]
            yield from self._input_edges(layer, units, np.hstack([part for _, part in runs]))

    def _join(self, layers: tuple[str, ...]) -> Join:
        first, sizes = len(self.joined), self.task.network.sizes
        for name in layers:
            _, output, _, errors = self.areas[name]
            self.joined.append((output.start, errors.start, output.stride, sizes[name]))
        size = sum(sizes[name] for name in layers)
        return Join(layers, first, self._area(size), self._area(size))

    def _input_edges(self, layer: Layer, units: list[int], weights: Indexes) -> Iterator[Edge]:
        column_of = {unit: column for column, unit in enumerate(units)}
        repeats = len(column_of) < len(units)
        codes = [code for code in self._codes if not repeats and code[0] in column_of]
        hot = [unit for code in codes for unit in code]
        if hot:
            picked = [column_of[unit] for unit in hot]
            yield self._edge(layer, self._feed(hot, codes), weights[:, picked])
        dense = np.flatnonzero(~np.isin(units, hot))
        if len(dense):
            feed = self._feed([units[index] for index in dense], [])
            yield self._edge(layer, feed, weights[:, dense])

    def _feed(self, units: list[int], codes: list[range]) -> Feed:
        key = np.array([len(codes), *units]).tobytes()
        if key not in self.feeds:
            name = f"inputs{len(self.feeds)}"
            self.feeds[key] = Feed(name, np.array(units), tuple(codes), self._area(len(units)))
        return self.feeds[key]

    def _edge(self, layer: Layer, source: Source, indexes: Indexes) -> Edge:
        units, inputs = indexes.shape
        fixed_form = source is None or (isinstance(source, Feed) and bool(source.codes))
        along_inputs = not fixed_form and self._prefers_inputs(
            units, inputs, isinstance(source, str | Join)
        )
        rows, columns = (units, inputs) if along_inputs else (inputs, units)
        width = self._panel_width(columns, along_inputs and isinstance(source, str | Join))
        matrix = Matrix(self.weight_space, rows, columns, self.lanes, width)
        self.weight_space += matrix.size
        paces = self.task.pace[indexes]
        pace = float(paces.flat[0]) if (paces == paces.flat[0]).all() else None
        return Edge(layer.name, source, matrix, along_inputs, indexes, pace)

    def _prefers_inputs(self, units: int, inputs: int, passes_back: bool) -> bool:
        """Counts vectors. A product along the vectors also has to add up each vector's lanes."""
        lanes = self.lanes
        by_units = inputs * (lanes.padded(units) / lanes.units + passes_back * 0.75)
        by_inputs = units * (lanes.padded(inputs) / lanes.units + 0.75)
        return lanes.units > 1 and by_inputs * (1 if self.batching.is_single else 1.1) < by_units

    def _panel_width(self, columns: int, sums_as_it_learns: bool) -> int:
        """As many vectors as the registers can accumulate beside the tile's other rows."""
        if not self.batching.is_single:
            return 2 * self.lanes.units
        vectors = self.lanes.padded(columns) // self.lanes.units
        panels = -(-vectors // (5 if sums_as_it_learns else 10))
        return -(-vectors // panels) * self.lanes.units
