"""The operations of a graph. Each gives one vector of `size` numbers for every example."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Literal, TypeVar, dataclass_transform

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.formula import Formula, Node, Untraced
from nnspec.formula.node import post_order
from nnspec.graph.windows import Windows

T = TypeVar("T")
Reduction = Literal["sum", "max", "second", "argmax"]


@dataclass(frozen=True)
class Parameter:
    """An array that training sets. All of a network's lie one after another in a flat array."""

    name: str
    shape: tuple[int, ...]
    start: int
    transposed: bool = False  # it is a matrix that lies there column by column

    @property
    def stop(self) -> int:
        return self.start + math.prod(self.shape)

    def view(self, flat: Array) -> Array:
        """Views its part of the flat weights. Any leading axes, as of members, stay."""
        values, members = flat[..., self.start : self.stop], flat.shape[:-1]
        if self.transposed:
            return values.reshape(members + self.shape[::-1]).swapaxes(-1, -2)
        return values.reshape(members + self.shape)

    @property
    def places(self) -> Indexes:
        """Where each of its elements lies in the flat weights."""
        return replace(self, start=0).view(np.arange(self.start, self.stop))


@dataclass(frozen=True, eq=False)
class Connection:
    """The columns of a matrix (units × fan-in) that one source of a Dense multiplies.

    A `one_hot` source is not multiplied. Each of its elements is the place in `columns` of a unit
    that is 1, or -1 for none, and the other units are 0.
    """

    matrix: Parameter | Floats
    columns: Indexes
    one_hot: bool = False

    @cached_property
    def key(self) -> Hashable:
        """The same for the same weights, in every graph of a network."""
        owner = self.matrix if isinstance(self.matrix, Parameter) else id(self.matrix)
        return owner, self.columns.tobytes()

    @cached_property
    def selection(self) -> slice | Indexes:
        """`columns`, as a slice where they are neighbours, so that NumPy makes no copy."""
        first = int(self.columns[0])
        return slice(first, first + len(self.columns)) if is_run(self.columns) else self.columns


@dataclass(frozen=True, eq=False, repr=False)
class Operation:
    name: str  # for people; it need not be unique
    size: int
    sources: tuple[Operation, ...] = ()
    _: KW_ONLY
    double: bool = False  # in double precision, whatever the network's own
    detached: bool = False  # no gradient passes back through it

    @property
    def source(self) -> Operation:
        (only,) = self.sources
        return only

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name} of {self.size}>"


@dataclass_transform(frozen_default=True, eq_default=False, kw_only_default=True)
def operation(kind: type[T]) -> type[T]:
    """Declares a kind of operation, whose own fields are given by name."""
    return dataclass(frozen=True, eq=False, repr=False, kw_only=True)(kind)


@operation
class Input(Operation):
    """The values that the caller supplies under this name."""

    whole: bool = False  # they are 32-bit integers


@operation
class Constant(Operation):
    """The same values for every example."""

    values: Floats


@operation
class Weights(Operation):
    """The elements of a parameter, which are the same for every example."""

    parameter: Parameter


@operation
class Dropout(Operation):
    """For each unit of a layer, 0 if it is dropped and 1 / (1 - probability) if it is kept."""

    probability: float
    layer: int  # its number, which picks its random stream


@operation
class Slice(Operation):
    """Neighbouring elements of the source."""

    start: int


@operation
class Take(Operation):
    """Any elements of the source."""

    places: Indexes

    @cached_property
    def runs(self) -> tuple[Indexes, int]:
        """The places as equal runs, in each of which they rise by a step of 1 or of 0.

        Gives the first place of each run, and that step.
        """
        steps = np.diff(self.places)
        step = int(len(steps) > 0 and steps[0] == 1)
        length = np.gcd.reduce([self.size, *np.flatnonzero(steps != step) + 1])
        return self.places[::length], step

    @cached_property
    def is_tiling(self) -> bool:
        """Whether it is the whole source again and again, as a bias for each channel is."""
        firsts, step = self.runs
        return step == 1 and not firsts.any() and self.size == len(firsts) * self.source.size


@operation
class Join(Operation):
    """The sources, one after another."""


@operation
class Row(Operation):
    """The row of a table that the source, one whole number, names."""

    table: Floats


@operation
class Map(Operation):
    """One output of a formula, element by element. A source of size 1 stands for all elements.

    An output `slope` is the formula's own derivative by its variable `x`.
    """

    formula: Formula | Untraced
    variables: tuple[str, ...]  # one for each source
    output: str = "value"

    @property
    def operands(self) -> dict[str, Operation]:
        return dict(zip(self.variables, self.sources, strict=True))

    @cached_property
    def node(self) -> Node:
        """The output of a traced formula, with its settings as constants."""
        assert isinstance(self.formula, Formula)
        return self.formula.bound(self.output)


@operation
class Reduce(Operation):
    """One number from each of `size` equal pieces of the source.

    `argmax` gives the place of the first largest element, and `second` the largest of the others.
    With a `stride`, that many pieces are interleaved, as the columns of a matrix are.
    """

    reduction: Reduction
    stride: int = 1


@operation
class MatMul(Operation):
    """The products of two stacks of matrices, each of which lies row by row.

    If the left ones are turned, they lie column by column.
    """

    shape: tuple[int, int, int, int]  # how many; then each is rows × depth, times depth × columns
    is_turned: bool = False


@operation
class Dense(Operation):
    """The biases, plus each source times the weights of its connection."""

    connections: tuple[Connection, ...]  # one for each source
    biases: Parameter | Floats


@operation
class Transposed(Operation):
    """The source times the transpose of a connection's weights, which passes a gradient back."""

    connection: Connection


@operation
class Pad(Operation):
    """A picture within a border of zeros. Negative margins crop it instead."""

    shape: tuple[int, int, int]  # of the source
    margins: tuple[int, int, int, int]  # top, bottom, left and right, all of one sign

    @property
    def padded_shape(self) -> tuple[int, int, int]:
        (height, width, channels), (top, bottom, left, right) = self.shape, self.margins
        return height + top + bottom, width + left + right, channels


@operation
class Warp(Operation):
    """A picture, resampled by the six numbers of the second source. No gradient passes through it.

    The pixel in column x and row y comes from column ax + by + c and row dx + ey + f. Between
    pixels it is bilinear, and beyond an edge it is the edge.
    """

    shape: tuple[int, int, int]

    @cached_property
    def coordinates(self) -> Indexes:
        """Each pixel's column, and then each one's row."""
        return np.indices(self.shape[:2]).reshape(2, -1)[::-1]


@operation
class Windowed(Operation):
    """An operation that works on each window of a picture. Its results have channels last too."""

    windows: Windows


@operation
class Convolution(Windowed):
    """Each window of a picture times one matrix of kernels, which is depth × filters.

    With windows of one pixel, it is any matrix of weights that serves many rows.
    """

    @property
    def filters(self) -> int:
        return self.size // self.windows.positions


@operation
class TransposedConvolution(Windowed):
    """The gradient of a Convolution's picture, from its own and its kernels as filters × depth."""


@operation
class KernelGradient(Windowed):
    """The gradient of a Convolution's kernels, from its picture and its own gradient."""


@operation
class Pooling(Windowed):
    """For each channel of each window: its sum, its largest, or the first tap that has that."""

    reduction: Literal["sum", "max", "argmax"]


@operation
class Unpooling(Windowed):
    """The gradient of a Pooling's picture, which gives each value to all the taps of its window.

    With a second source, an `argmax`, only the tap that it names gets the value.
    """


@operation
class BatchMean(Operation):
    """The mean of the source over all the examples of a batch."""


@operation
class Tally(Operation):
    """Gathers the source over a committee's members, each of which has its own weights.

    From `start`, each member in turn updates a `total` by the formula, with its `x` and `vote`.
    """

    formula: Formula
    start: float


def is_run(places: Indexes) -> bool:
    return bool((np.diff(places) == 1).all())


def walk(outputs: Iterable[Operation], given: Collection[Operation] = ()) -> list[Operation]:
    """Lists the operations that the outputs need, each after its sources, up to those `given`."""
    return post_order(outputs, lambda x: () if x in given else x.sources)


def is_indexes(operation: Operation) -> bool:
    """Tells whether it is whole numbers from the caller, which a product reads in place."""
    return isinstance(operation, Input) and operation.whole


def learns(operation: Operation) -> bool:
    """Tells whether the operation reads parameters itself."""
    if isinstance(operation, Dense):
        arrays = operation.biases, operation.connections[0].matrix
        return any(isinstance(x, Parameter) for x in arrays)
    return isinstance(operation, Weights)


def learned(order: Iterable[Operation], also: Iterable[Operation] = ()) -> set[Operation]:
    """Returns the operations that depend on one network's parameters, or on those in `also`."""
    dependent = set(also)
    for step in order:
        if learns(step) or (not isinstance(step, Tally) and not dependent.isdisjoint(step.sources)):
            dependent.add(step)
    return dependent


def unvarying(order: Iterable[Operation]) -> set[Operation]:
    """Returns the operations of weights and constants alone, which no example changes."""
    fixed: set[Operation] = set()
    for step in order:
        if isinstance(step, Weights | Constant) or (
            step.sources and fixed.issuperset(step.sources)
        ):
            fixed.add(step)
    return fixed


def rewritten(
    outputs: Iterable[Operation], rule: Callable[[Operation], Operation]
) -> dict[Operation, Operation]:
    """Returns what each operation becomes when `rule` is applied to it, after its sources."""
    done: dict[Operation, Operation] = {}
    for step in walk(outputs):
        sources = tuple(done[source] for source in step.sources)
        done[step] = rule(step if sources == step.sources else replace(step, sources=sources))
    return done
