"""Decides how a graph lies in vectors and in memory. No instruction is emitted here.

A kernel has three kinds of array, in each of which a vector is one load:

    weights    │ biases │ panel 0: row 0, row 1, ... │ panel 1: ... │ biases │ ...
    workspace  │ area of one operation: example 0, example 1, ... │ area of the next │ ...
    constants  │ the values of a Constant │ a Take's places │ a fixed matrix │ ...

A panel is as many columns of a matrix as a product keeps in registers. Rows and panels are padded
to whole vectors. The weights' padding is always 0, so an area's padding adds nothing.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.engines.native.ir import BITS, Code, Index, Value
from nnspec.engines.native.memory import Buffer, Lanes
from nnspec.graph.operations import Connection, Dense, Operation, Parameter, unvarying

BLOCK_ROWS = 32  # examples that go through the layers together
FEWEST_BLOCKS = 4  # in a batch of pictures, so that threads can share it
CHUNK_ROWS = 256  # examples whose activity is held at once
CHUNK_CELLS = 2**24  # in the activity of those; a very large graph holds fewer examples
DTYPES = {"float": np.float32, "double": np.float64, "i32": np.int32}


class Panel(NamedTuple):
    """A strip of a matrix's adjacent columns, stored contiguously row by row."""

    start: Index
    address: Index
    width: int
    vectors: list[tuple[int, int]]  # each one's offset, and how many of its units are real

    def at(self, row: Index, offset: int) -> Index:
        return self.address + row * self.width + offset

    def load(self, row: Buffer) -> list[Value]:
        """Loads the vectors of the panel's columns from a row as wide as the matrix."""
        return [row.vector(self.start + offset) for offset, _ in self.vectors]


@dataclass(frozen=True)
class Matrix:
    """Where a matrix of weights lies in a kernel's array, as panels of columns."""

    offset: int
    rows: int
    columns: int
    lanes: Lanes
    panel_width: int

    @property
    def padded_row_count(self) -> int:
        """The row count with padding, since panels a power of two apart compete for cache lines."""
        is_simple = self.columns <= self.panel_width or self.rows < 8
        return self.rows if is_simple else self.rows + (4 - self.rows) % 8

    @property
    def size(self) -> int:
        return self.padded_row_count * self.lanes.round_up_to_whole_vectors(self.columns)

    def panels(self, code: Code) -> Iterator[Panel]:
        units = self.lanes.units
        for start, count in code.tile_loop(self.columns, self.panel_width):
            vectors = [(offset, min(units, count - offset)) for offset in range(0, count, units)]
            yield Panel(
                start,
                self.offset + start * self.padded_row_count,
                self.lanes.round_up_to_whole_vectors(count),
                vectors,
            )

    def addresses(self) -> Indexes:
        column = np.arange(self.columns)
        start = column - column % self.panel_width
        width = np.minimum(
            self.panel_width, self.lanes.round_up_to_whole_vectors(self.columns) - start
        )
        first_row = self.offset + start * self.padded_row_count + column - start
        addresses: Indexes = first_row + np.arange(self.rows)[:, None] * width
        return addresses


class WorkspaceArea(NamedTuple):
    """Where an operation's values lie in the workspace, with a row for each example of a chunk."""

    kind: str
    start: int
    stride: int
    examples: int = 1  # that share one row


@dataclass(frozen=True, eq=False)
class Edge:
    """Where the weights of one connection, or a layer's biases, lie in the kernel."""

    matrix: Matrix
    along_inputs: bool  # whether the matrix has a row for each unit, or for each input
    flat: Indexes | None  # units × inputs: where each lies in the flat weights; None for constants

    @property
    def addresses(self) -> Indexes:
        """Units × inputs: where each weight lies in the kernel's array."""
        return self.matrix.addresses() if self.along_inputs else self.matrix.addresses().T


@dataclass(frozen=True)
class Batching:
    """How many examples a batch has: usually, and at most (None if any number)."""

    usual: int
    most: int | None
    observed: bool = False  # the whole batch's activity is kept, to be read afterwards
    room: int = CHUNK_ROWS
    has_windows: bool = False  # so an example is much work, and small blocks share it better

    @property
    def is_single(self) -> bool:
        return self.most == 1

    @property
    def fits_one_chunk(self) -> bool:
        return self.most is not None and (self.observed or self.most <= self.room)

    @property
    def block(self) -> int:
        usual, most = min(self.usual, self.room), BLOCK_ROWS
        if self.has_windows:
            most = min(BLOCK_ROWS // 2, -(-usual // FEWEST_BLOCKS))
        elif self.usual >= 2 * CHUNK_ROWS and self.room == CHUNK_ROWS:
            return 2 * BLOCK_ROWS  # reads the weights less often, and a short last one matters less
        return -(-usual // -(-usual // most))

    @property
    def chunk(self) -> int:
        most = self.most if self.most and self.fits_one_chunk else min(self.usual, self.room)
        return -(-most // self.block) * self.block


def count_examples_that_fit(operations: Iterable[Operation]) -> int:
    """Returns how many examples' results of these operations fit in the workspace at once."""
    order = list(operations)
    fixed = unvarying(order)
    cells = sum(step.size for step in order if step.sources and step not in fixed)
    return max(2, min(CHUNK_ROWS, CHUNK_CELLS // cells))


class Layout:
    """Assigns addresses to a kernel's weights, constants and values, as emitters ask for them.

    With `many_examples`, any copies in a vector are examples that share one network's weights.
    """

    def __init__(self, lanes: Lanes, batching: Batching, many_examples: bool = False) -> None:
        self.lanes, self.batching, self.many_examples = lanes, batching, many_examples
        self.workspace: Counter[str] = Counter()  # its length, by the kind of number
        self.weight_space = 0
        self._edges: dict[Hashable, Edge] = {}
        self._constants: defaultdict[str, list[Array]] = defaultdict(list)
        self._constant_space: Counter[str] = Counter()

    def choose_precision(self, operation: Operation) -> str:
        return "double" if operation.double else self.lanes.kind

    def reserve_workspace_area(self, size: int, kind: str, examples: int = 1) -> WorkspaceArea:
        """Reserves workspace for rows of `size` values, enough for one chunk of examples.

        Each row is shared by `examples` examples.
        """
        # A spare vector lets a part start anywhere; an odd number of cache lines spreads the rows.
        line = max(1, 512 // BITS[kind] // self.lanes.copies)
        stride = (-(-(size + self.lanes.units) // line) | 1) * line
        area = WorkspaceArea(kind, self.workspace[kind], stride, examples)
        self.workspace[kind] += stride * (self.batching.chunk // examples)
        return area

    def store_constant(self, values: Array, kind: str) -> int:
        """Stores these values among the constants of their kind, and returns where they start."""
        padded = np.zeros(
            self.lanes.round_up_to_whole_vectors(values.size) + self.lanes.units, DTYPES[kind]
        )
        padded[: values.size] = values.ravel()
        self._constants[kind].append(padded)
        self._constant_space[kind] += len(padded)
        return self._constant_space[kind] - len(padded)

    def collect_constant_arrays(self) -> dict[str, Array]:
        return {f"constants.{kind}": np.concatenate(x) for kind, x in self._constants.items()}

    def place_biases(self, dense: Dense) -> Edge:
        """Returns where a layer's biases lie, as the weights of one input that is always 1."""
        if isinstance(dense.biases, Parameter):
            return self.row(dense, dense.biases)
        return self._reserve_connection_space(
            dense, _make_bias_connection(dense.biases[:, None]), False
        )

    def row(self, owner: Operation, parameter: Parameter) -> Edge:
        """Returns where a parameter lies, stored as one row in the order of the flat weights."""
        return self.place_connection(
            owner, _make_bias_connection(replace(parameter, shape=(owner.size, 1)))
        )

    def place_connection(
        self, owner: Operation, connection: Connection, passes_back: bool = False
    ) -> Edge:
        """Returns where a connection's weights lie, and reserves their space on the first call."""
        if connection.key not in self._edges:
            self._edges[connection.key] = self._reserve_connection_space(
                owner, connection, passes_back
            )
        return self._edges[connection.key]

    def placement_of(self, connection: Connection) -> Edge:
        return self._edges[connection.key]

    def list_weight_addresses(self) -> tuple[Indexes, Indexes]:
        """Returns each stored weight's index in the flat weights, and its address in the kernel."""
        learned: list[tuple[Indexes, Indexes]] = [(np.empty(0, np.intp), np.empty(0, np.intp))]
        learned += [(x.flat, x.addresses) for x in self._edges.values() if x.flat is not None]
        flat, addresses = (np.concatenate(arrays, None) for arrays in zip(*learned, strict=True))
        order = np.argsort(flat, kind="stable")
        return flat[order], addresses[order]

    def _reserve_connection_space(
        self, owner: Operation, connection: Connection, passes_back: bool
    ) -> Edge:
        values = connection.matrix
        units, inputs = values.shape[0], len(connection.columns)
        along_inputs = not connection.one_hot and self._should_vectorise_along_inputs(
            units, inputs, passes_back
        )
        rows, columns = (units, inputs) if along_inputs else (inputs, units)
        width = self._choose_panel_width(columns, along_inputs and passes_back)
        if connection.one_hot and self.many_examples and self.lanes.units == 1:
            width = columns
        lanes = replace(self.lanes, kind=self.choose_precision(owner))
        matrix = Matrix(0, rows, columns, lanes, width)
        if isinstance(values, Parameter):
            flat = values.places[:, connection.selection]
            self.weight_space += matrix.size
            return Edge(replace(matrix, offset=self.weight_space - matrix.size), along_inputs, flat)
        packed = np.zeros(matrix.size)
        packed[Edge(matrix, along_inputs, None).addresses] = values[:, connection.columns]
        return Edge(
            replace(matrix, offset=self.store_constant(packed, lanes.kind)), along_inputs, None
        )

    def _should_vectorise_along_inputs(self, units: int, inputs: int, passes_back: bool) -> bool:
        """Tells whether a product is cheaper with vectors along its inputs than along its units."""
        lanes = self.lanes
        by_units = inputs * (
            lanes.round_up_to_whole_vectors(units) / lanes.units + passes_back * 0.75
        )
        by_inputs = units * (lanes.round_up_to_whole_vectors(inputs) / lanes.units + 0.75)
        return lanes.units > 1 and by_inputs * (1 if self.batching.is_single else 1.1) < by_units

    def _choose_panel_width(self, columns: int, sums_as_it_learns: bool) -> int:
        """Counts the columns of one panel: as many as the registers can hold sums for."""
        if not self.batching.is_single:
            return self.lanes.accumulators // (4 if self.many_examples else 6) * self.lanes.units
        vectors = self.lanes.round_up_to_whole_vectors(columns) // self.lanes.units
        panels = -(-vectors // (5 if sums_as_it_learns else 10))
        return -(-vectors // panels) * self.lanes.units


def _make_bias_connection(matrix: Parameter | Floats) -> Connection:
    return Connection(matrix, np.arange(1), one_hot=True)
