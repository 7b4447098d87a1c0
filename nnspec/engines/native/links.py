"""A kernel's trained weights, link by link: their gradients, and what goes with any update."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from nnspec.engines.backpropagation import TrainingGraph, biases_or_parameter, matrix_products
from nnspec.engines.engine import AVERAGE
from nnspec.engines.native import products
from nnspec.engines.native.ir import Cell, Index, Operand, Value
from nnspec.engines.native.layout import Edge
from nnspec.engines.native.memory import Buffer
from nnspec.engines.native.passes import Block, PassEmitter
from nnspec.engines.native.products import Gradient
from nnspec.engines.native.scope import Scope
from nnspec.engines.native.team import Team
from nnspec.engines.task import Penalty, Task
from nnspec.engines.update_rule import AVERAGED, CLIPPING, PULLED, SIGNED
from nnspec.formula import Formula
from nnspec.graph import Operation, Parameter

BAND_ROWS = 48  # rows of a matrix in one item of work
SHARED_WORK = 1 << 20  # multiply-adds from which threads repay their meeting

Shared = dict[str, Value]  # what is the same for all the weights in one update, such as its `rate`


@dataclass(frozen=True, eq=False)
class Link:
    """A trained matrix or row, with the two operations whose outer product is its gradient."""

    edge: Edge
    source: Operation | None  # None for a row of biases, or of other parameters
    gradient: Operation  # of the operation that reads the edge
    one_hot: bool
    pace: float | None  # None where it differs from weight to weight
    parameter: str
    penalty: Penalty
    is_signed: bool  # some of its weights must keep their signs


class GradientEmitter:
    """Emits the gradients, penalties and new values of a kernel's trained weights."""

    def __init__(self, task: Task, graph: TrainingGraph, training: PassEmitter, team: Team) -> None:
        self.task, self.training, self.team = task, training, team
        self.layout, self.memory, self.code = training.layout, training.memory, training.code
        self.all = [link for pair in graph.learners.items() for link in self._make_links(*pair)]
        self.moving = [link for link in self.all if link.pace != 0]
        self.gradients = self.memory.units("gradients")

    def _make_links(self, learner: Operation, gradient: Operation) -> Iterator[Link]:
        def link(edge: Edge, source: Operation | None, one_hot: bool, owner: Parameter) -> Link:
            paces = self.task.pace[edge.flat]
            pace = float(paces.flat[0]) if (paces == paces.flat[0]).all() else None
            penalty = self.task.penalties[owner.name]
            is_signed = self.task.signs is not None and bool(self.task.signs[edge.flat].any())
            return Link(edge, source, gradient, one_hot, pace, owner.name, penalty, is_signed)

        if direct := biases_or_parameter(learner):
            yield link(self.layout.row(learner, direct), None, False, direct)
        for source, connection, matrix in matrix_products(learner):
            yield link(self.layout.placement_of(connection), source, connection.one_hot, matrix)

    def is_shared(self, link: Link) -> bool:
        matrix, chunk = link.edge.matrix, self.layout.batching.chunk
        return matrix.rows * matrix.columns * chunk >= SHARED_WORK and matrix.rows > BAND_ROWS

    def for_each_row_band(self, link: Link, task: Callable[..., None], *values: Index) -> None:
        """Calls `task(first, last, *values)` for each band of the matrix's rows."""
        rows = link.edge.matrix.rows

        def band(item: Index, *values: Index) -> None:
            first = item * BAND_ROWS
            task(first, self.code.smaller(first + BAND_ROWS, rows), *values)

        self.team.each(-(-rows // BAND_ROWS), band, *values, shared=self.is_shared(link))

    def outer_factors(self, link: Link) -> tuple[Buffer | None, Buffer]:
        """Returns the two buffers whose outer product is the gradient: rows first, then columns."""
        source = self.training.view(link.source) if link.source else None
        gradient = self.training.view(link.gradient)
        return (gradient, source) if source and link.edge.along_inputs else (source, gradient)

    def zeros(self, link: Link, first: Index = 0, last: Index | None = None) -> Iterator[Gradient]:
        """Yields a zero gradient for each vector in the rows `first` to `last`, by address."""
        matrix = link.edge.matrix
        zero = self.code.constant(-0.0, matrix.lanes.type)
        for panel in matrix.panels(self.code):
            for row in self.code.range(first, matrix.rows if last is None else last):
                yield from (Gradient(panel.at(row, x), zero, valid) for x, valid in panel.vectors)

    def drain_gradients(self, places: Iterator[Gradient]) -> Iterator[Gradient]:
        """Yields the accumulated gradient at each of these addresses, and resets it to zero."""
        for address, _, valid, _ in places:
            vector = self.gradients.vector(address)
            yield Gradient(address, vector, valid)
            self.gradients.put(address, self.code.constant(-0.0, vector.type))

    def sum_batch(self, link: Link, first: Index, last: Index, count: Index) -> Iterator[Gradient]:
        """Yields the gradient of the rows `first` to `last`, summed over `count` examples."""
        matrix, factors = link.edge.matrix, self.outer_factors(link)
        if self.layout.batching.is_single and not self.is_shared(link):
            return products.outer(matrix, *factors)
        sharing = self.training.areas[link.gradient].examples  # they have added theirs together
        rows = count if sharing == 1 else (count + (sharing - 1)) // sharing
        return products.accumulated_outer(matrix, *factors, rows, first, last)

    def one_hot_gradients(self, link: Link, chunk: Block) -> Iterator[Gradient]:
        """Yields each example's gradient in the rows that its one-hot codes pick."""
        assert link.source
        for row in chunk.rows():
            codes = self.training.codes(link.source, chunk, row)
            gradient = self.training.view(link.gradient, row)
            yield from products.one_hot_outer(link.edge.matrix, codes, gradient)

    def accumulate(self, link: Link, chunk: Block) -> None:
        """Adds the chunk's gradient to the one in memory."""
        if link.one_hot:
            self._add_gradients(self.one_hot_gradients(link, chunk))
        elif self.is_shared(link):
            self.for_each_row_band(link, partial(self._accumulate_band, link), chunk.count)
        else:
            self._accumulate_band(link, 0, link.edge.matrix.rows, chunk.count)

    def _accumulate_band(self, link: Link, first: Index, last: Index, count: Index) -> None:
        self._add_gradients(self.sum_batch(link, first, last, count))

    def _add_gradients(self, gradients: Iterator[Gradient]) -> None:
        for address, vector, _, factor in gradients:
            self.gradients.put(address, self.gradients.vector(address) + vector * factor)

    def clipping(self, most: float) -> Value:
        """Returns the factor that limits the accumulated gradient's norm to `most`."""
        lanes = self.layout.lanes
        square = Cell(self.code.constant(0, lanes.type._replace(kind="double")))
        for link in self.moving:
            for address, _, valid, _ in self.zeros(link):
                vector = self.where_trainable(link, address, self.gradients.vector(address), 0)
                vector = lanes.only(valid, vector).to("double")
                square.value += vector * vector
        limit = self.memory.argument("clip", most)
        return self._evaluate(
            CLIPPING, "double", square=lanes.reduce_units(square.value), most=limit
        )

    def penalise(self, link: Link, shared: Shared, gradient: Gradient, weight: Value) -> Gradient:
        """Returns the gradient after clipping and decay."""
        kind, (address, vector, valid, factor) = self.layout.lanes.kind, gradient
        if "clipping" in shared:
            factor = shared["clipping"].to(kind) * factor
        if link.penalty.decay:
            decay = self.memory.argument("decay", link.penalty.decay).to(kind)
            vector, factor = vector * factor + weight * decay, 1
        return Gradient(address, vector, valid, factor)

    def where_trainable(self, link: Link, address: Index, value: Value, rest: Operand) -> Value:
        """Returns `value` in the lanes of trainable weights, and `rest` in those of masked ones."""
        if link.pace is not None:
            return value
        return self.memory.units("paces").vector(address).equals(0).choose(rest, value)

    def store(self, link: Link, shared: Shared, address: Index, valid: int, new: Value) -> None:
        """Stores new weights after any L1 pull and sign limit, and updates their running mean."""
        memory, lanes, weights = self.memory, self.layout.lanes, self.memory.units("weights")
        if link.penalty.l1:
            l1 = memory.argument(f"l1:{self.all.index(link)}", link.penalty.l1 * (link.pace or 1))
            pull = (shared["rate"] * l1).to(lanes.kind)
            if link.pace is None:
                pull = pull * memory.units("paces").vector(address)
            new = self._evaluate(PULLED, lanes.kind, weight=new, pull=pull)
        if link.is_signed:
            signs = memory.units("signs").vector(address)
            new = self._evaluate(SIGNED, lanes.kind, weight=new, sign=signs)
        self._put(address, valid, self.where_trainable(link, address, new, weights.vector(address)))

    def store_moments(self, moments: Mapping[Parameter, Operation]) -> None:
        """Stores the running means and variances that a batch has worked out."""
        for parameter, running in moments.items():
            first = self.layout.row(running, parameter).matrix.offset
            for unit, valid in self.code.tile_loop(running.size, self.layout.lanes.units):
                self._put(first + unit, valid, self.training.view(running).vector(unit))

    def _put(self, address: Index, valid: int, new: Value) -> None:
        memory, lanes = self.memory, self.layout.lanes
        new = lanes.only(valid, new)
        memory.units("weights").put(address, new)
        if self.task.average:
            means, share = memory.units(AVERAGE), memory.argument("share", 1 - self.task.average)
            values = {"mean": means.vector(address), "weight": new, "share": share}
            means.put(address, self._evaluate(AVERAGED, lanes.kind, **values))

    def _evaluate(self, formula: Formula, kind: str, **values: Value) -> Value:
        return Scope(self.code, formula).given(kind, values).result("value", kind)
