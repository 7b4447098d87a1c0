"""Gradients, and the optimiser's formula applied to them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from nnspec.engines.backpropagation import TrainingGraph
from nnspec.engines.native import products
from nnspec.engines.native.ir import Index, Value
from nnspec.engines.native.layout import Edge
from nnspec.engines.native.memory import Buffer
from nnspec.engines.native.passes import Block, Pass
from nnspec.engines.native.products import Gradient
from nnspec.engines.native.scope import Scope
from nnspec.engines.native.team import Team
from nnspec.engines.task import Task
from nnspec.engines.update_rule import Update
from nnspec.graph import Operation
from nnspec.graph.operations import Transposed
from nnspec.tracing import RATE

BAND_ROWS = 48  # rows of a matrix in one item of work
SHARED_WORK = 1 << 20  # multiply-adds from which threads repay their meeting


@dataclass(frozen=True, eq=False)
class Link:
    """An edge, with the two operations whose outer product is its gradient."""

    edge: Edge
    source: Operation | None  # None for the biases
    gradient: Operation  # of the layer's net inputs
    one_hot: bool
    pace: float | None  # None where it differs from weight to weight


class Updates:
    def __init__(self, task: Task, graph: TrainingGraph, training: Pass, team: Team) -> None:
        self.task, self.training, self.team = task, training, team
        self.layout, self.memory, self.code = training.layout, training.memory, training.code
        self.links = [link for link in self._links(graph) if link.pace != 0]
        self.gradients = self.memory.units("gradients")
        # The loss comes first, since an optimiser may read it.
        self.last_forward_stage = training.schedule.times[graph.loss][0]

    def _links(self, graph: TrainingGraph) -> Iterator[Link]:
        for name, (net, _) in graph.layers.items():
            pairs = zip(net.sources, net.connections, strict=True)
            edges = [(self.layout.placed(own), source, own.one_hot) for source, own in pairs]
            for edge, source, one_hot in [(self.layout.biases(net), None, False), *edges]:
                paces = self.task.pace[edge.flat]
                pace = float(paces.flat[0]) if (paces == paces.flat[0]).all() else None
                yield Link(edge, source, graph.gradients[name], one_hot, pace)

    def accumulate(self, chunk: Block) -> None:
        """Adds the chunk's gradient to the one in memory."""
        for link in self.links:
            self._accumulate(link, chunk)

    def apply(self, chunk: Block | None, loss: Value, factor: Value) -> None:
        """Updates the weights from the gradient of a whole batch's chunk, or the one in memory."""
        rule = self._rule
        step = {"loss": loss, **{name: self.memory[name] for name in rule.shared}}
        if rule.paced and rule.rate is not None:
            step["rate"] = self.memory.argument("rate", rule.rate) * factor
        scope = self._step_scope(step)
        if chunk and self.layout.batching.is_single:
            self._learn_one(chunk, scope, step)
        else:
            for link in self.links:
                if chunk and link.one_hot:
                    self._accumulate(link, chunk)
                    if self._skips_unpicked_rows:
                        picked = self._picked(link, chunk)
                        self._update(link, scope, step, products.stored(self.gradients, picked))
                        continue
                task = partial(self._update_band, link, bool(chunk), scope, tuple(step))
                self._each_band(link, task, chunk.count if chunk else 0, *step.values())
        for name in rule.shared:
            self.memory[name] = scope.result(name, "double")

    def _learn_one(self, example: Block, scope: Scope, step: dict[str, Value]) -> None:
        """The backward pass too, since it can share a loop with some of the updates."""
        waiting = {link.edge: link for link in self.links}

        def pass_back(transposed: Transposed, block: Block) -> None:
            edge = self.layout.placed(transposed.connection)
            if not (edge.along_inputs and edge in waiting):
                self.training.transposed(transposed, block)
                return
            link, product = waiting.pop(edge), self.training.product(edge, block, None, transposed)
            left, right = self._sides(link)
            assert left
            self._update(link, scope, step, product.combine_beside_outer(left, right))

        self.training.emit(example, slice(self.last_forward_stage + 1, None), pass_back)
        # The first layer comes last, so that the next example finds it still in registers.
        for link in reversed(waiting.values()):
            self._update(link, scope, step, self._single(link, example))

    @property
    def _skips_unpicked_rows(self) -> bool:
        """Whether the weights of a one-hot input's other units stay as they are."""
        return self._rule.rests and not self.task.decay

    @property
    def _rule(self) -> Update:
        assert isinstance(self.task.optimiser, Update)
        return self.task.optimiser

    def _step_scope(self, step: dict[str, Value]) -> Scope:
        """All that is the same for every weight, in double precision."""
        rule = self._rule
        scope = self.memory.scope(rule.regrouped, without=RATE * rule.paced)
        even = {RATE: step["rate"]} if "rate" in step and not rule.uneven else {}
        return scope.given("double", step | even)

    def _is_shared(self, link: Link) -> bool:
        matrix, chunk = link.edge.matrix, self.layout.batching.chunk
        return matrix.rows * matrix.columns * chunk >= SHARED_WORK and matrix.rows > BAND_ROWS

    def _each_band(self, link: Link, task: partial[None], *values: Index) -> None:
        rows = link.edge.matrix.rows

        def band(item: Index, *values: Index) -> None:
            first = item * BAND_ROWS
            task(first, self.code.smaller(first + BAND_ROWS, rows), *values)

        self.team.each(-(-rows // BAND_ROWS), band, *values, shared=self._is_shared(link))

    def _sides(self, link: Link) -> tuple[Buffer | None, Buffer]:
        """What goes with the matrix's rows, and what with its columns."""
        source = self.training.view(link.source) if link.source else None
        gradient = self.training.view(link.gradient)
        return (gradient, source) if source and link.edge.along_inputs else (source, gradient)

    def _batched(self, link: Link, first: Index, last: Index, count: Index) -> Iterator[Gradient]:
        return products.accumulated_outer(link.edge.matrix, *self._sides(link), count, first, last)

    def _picked(self, link: Link, chunk: Block) -> Iterator[Gradient]:
        """Each example's gradient in the rows that its one-hot codes pick."""
        assert link.source
        for row in chunk.rows():
            codes = self.training.codes(link.source, chunk, row)
            gradient = self.training.view(link.gradient, row)
            yield from products.one_hot_outer(link.edge.matrix, codes, gradient)

    def _single(self, link: Link, example: Block) -> Iterator[Gradient]:
        matrix, lanes = link.edge.matrix, self.layout.lanes
        if not (link.source and link.one_hot):
            return products.outer(matrix, *self._sides(link))
        if self._skips_unpicked_rows:
            return self._picked(link, example)
        # Every weight moves, so the codes are written out in full.
        units = self.training.buffer(self.layout.area(matrix.rows, lanes.kind))
        codes = self.training.codes(link.source, example, 0)
        for unit in self.code.range(0, matrix.rows, lanes.units):
            units.put(unit, self.code.constant(0, lanes.type))
        for k in self.code.range(0, codes.size):
            unit, value = codes.pick(k, lanes.kind)
            units.put(unit, units.load(unit, 1) + value)
        return products.outer(matrix, units, self.training.view(link.gradient))

    def _accumulate(self, link: Link, chunk: Block) -> None:
        if link.one_hot:
            self._add(self._picked(link, chunk))
        else:
            self._each_band(link, partial(self._accumulate_band, link), chunk.count)

    def _accumulate_band(self, link: Link, first: Index, last: Index, count: Index) -> None:
        self._add(self._batched(link, first, last, count))

    def _add(self, gradients: Iterator[Gradient]) -> None:
        for address, vector, _, factor in gradients:
            self.gradients.put(address, self.gradients.vector(address) + vector * factor)

    def _update_band(
        self,
        link: Link,
        direct: bool,
        scope: Scope,
        names: tuple[str, ...],
        first: Index,
        last: Index,
        count: Index,
        *values: Value,
    ) -> None:
        step = dict(zip(names, values, strict=True))
        if self._is_shared(link):  # a function of its own, which cannot see the leader's values
            scope = self._step_scope(step)
        if direct and not link.one_hot:
            gradients = self._batched(link, first, last, count)
        else:
            gradients = products.stored(
                self.gradients, products.band(link.edge.matrix, self.gradients, first, last)
            )
        self._update(link, scope, step, gradients)

    def _update(
        self, link: Link, scope: Scope, step: dict[str, Value], gradients: Iterator[Gradient]
    ) -> None:
        rule, memory, lanes = self._rule, self.memory, self.layout.lanes
        kind = "double" if rule.counts else lanes.kind
        weights, paces = memory.units("weights"), memory.units("paces")
        states = {name: memory.units(f"state{n}", kind=kind) for n, name in enumerate(rule.own)}
        if rule.uneven and link.pace is not None:
            pace = memory.argument(f"pace{self.links.index(link)}", link.pace)
            scope = scope.given("double", {RATE: step["rate"] * pace})
        scope = scope.narrowed(lanes.type._replace(kind=kind))
        decay = memory.argument("decay", self.task.decay).to(lanes.kind)
        for address, vector, valid, factor in gradients:
            weight = weights.vector(address)
            if self.task.decay and link.source is not None:
                vector, factor = vector * factor + weight * decay, 1
            values = {name: state.vector(address) for name, state in states.items()}
            if rule.uneven and link.pace is None:
                values[RATE] = paces.vector(address) * step["rate"].to(lanes.kind)
            vector, factor = self.code.match(vector, factor)
            new = scope.given(kind, values | {"weight": weight, "vector": vector, "factor": factor})
            moved = new.result("weight", lanes.kind)
            if link.pace is None:
                moved = paces.vector(address).equals(0).choose(weight, moved)
            weights.put(address, lanes.only(valid, moved))
            for name, state in states.items():
                state.put(address, new.result(name, kind).spread(lanes.type.width))
