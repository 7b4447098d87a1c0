"""Gradients, and the optimiser's formula applied to them."""

from collections.abc import Iterator
from functools import partial

from nnspec.engines.native import products
from nnspec.engines.native.ir import Index, Value
from nnspec.engines.native.layout import Edge
from nnspec.engines.native.memory import Buffer
from nnspec.engines.native.passes import Block, Passes
from nnspec.engines.native.products import Gradient, Product
from nnspec.engines.native.scope import Scope
from nnspec.engines.native.team import Team
from nnspec.engines.update_rule import Update
from nnspec.tracing import RATE

BAND_ROWS = 48  # rows of a matrix in one item of work
SHARED_WORK = 1 << 20  # multiply-adds from which threads repay their meeting


class Updates:
    def __init__(self, passes: Passes, team: Team) -> None:
        self.passes, self.team, self.memory = passes, team, passes.memory
        self.layout, self.task, self.code = passes.layout, passes.task, passes.code
        self.edges = [edge for edge in self.layout.edges if edge.pace != 0]
        self.gradients = self.memory.units("gradients")

    def accumulate(self, chunk: Block) -> None:
        """Adds the chunk's gradient to the one in memory."""
        for edge in self.edges:
            self._accumulate(edge, chunk)

    def apply(self, chunk: Block | None, loss: Value, multiple: Value) -> None:
        """Updates the weights from the gradient of a whole batch's chunk, or the one in memory."""
        rule = self._rule
        step = {"loss": loss, **{name: self.memory[name] for name in rule.shared}}
        if rule.paced and rule.rate is not None:
            step["rate"] = self.memory.argument("rate", rule.rate) * multiple
        scope = self._step_scope(step)
        if chunk and self.layout.batching.is_single:
            self._learn_one(chunk, scope, step)
        else:
            for edge in self.edges:
                if chunk and edge.one_hot:
                    self._accumulate(edge, chunk)
                task = partial(self._update_band, edge, bool(chunk), scope, tuple(step))
                self._each_band(edge, task, chunk.count if chunk else 0, *step.values())
        for name in rule.shared:
            self.memory[name] = scope.result(name, "double")

    def _learn_one(self, example: Block, scope: Scope, step: dict[str, Value]) -> None:
        """The backward pass too, since it can share a loop with some of the updates."""
        waiting = list(self.edges)

        def pass_back(edge: Edge, product: Product) -> None:
            left, right = self._sides(edge)
            if left and edge.along_inputs and edge in waiting:
                waiting.remove(edge)
                self._update(edge, scope, step, product.combine_beside_outer(left, right))
            else:
                self.passes.pass_back(example, edge, product)

        self.passes.backward(example, pass_back)
        for edge in waiting:
            self._update(edge, scope, step, self._single(edge, example))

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

    def _is_shared(self, edge: Edge) -> bool:
        batching = self.layout.batching
        return edge.weights.size * batching.chunk >= SHARED_WORK and edge.matrix.rows > BAND_ROWS

    def _each_band(self, edge: Edge, task: partial[None], *values: Index) -> None:
        def band(item: Index, *values: Index) -> None:
            first = item * BAND_ROWS
            task(first, self.code.smaller(first + BAND_ROWS, edge.matrix.rows), *values)

        bands = -(-edge.matrix.rows // BAND_ROWS)
        self.team.each(bands, band, *values, shared=self._is_shared(edge))

    def _sides(self, edge: Edge) -> tuple[Buffer | None, Buffer]:
        """What goes with the matrix's rows, and what with its columns."""
        source, sensitivities = self.passes.source(edge), self.passes.sensitivities(edge.layer)
        return (sensitivities, source) if source and edge.along_inputs else (source, sensitivities)

    def _batched(self, edge: Edge, first: Index, last: Index, count: Index) -> Iterator[Gradient]:
        return products.accumulated_outer(edge.matrix, *self._sides(edge), count, first, last)

    def _single(self, edge: Edge, example: Block) -> Iterator[Gradient]:
        left, right = self._sides(edge)
        if edge.one_hot and left:
            indexes, values = self.passes.codes(edge.one_hot, example, 0)
            if self._rule.rests and not self.task.decay:
                return products.one_hot_outer(edge.matrix, indexes, values, right)
            # Every weight moves, so the codes are written out in full.
            for unit in self.code.range(0, edge.matrix.rows, self.layout.lanes.units):
                left.put(unit, self.code.constant(0, self.layout.lanes.type))
            for k in self.code.range(0, values.stride):
                left.put(indexes.each(k).to("i64"), values.each(k))
        return products.outer(edge.matrix, left, right)

    def _accumulate(self, edge: Edge, chunk: Block) -> None:
        if not edge.one_hot:
            self._each_band(edge, partial(self._accumulate_band, edge), chunk.count)
            return
        for row in chunk.rows():
            codes = self.passes.codes(edge.one_hot, chunk, row)
            sensitivities = self.passes.sensitivities(edge.layer, row)
            self._add(products.one_hot_outer(edge.matrix, *codes, sensitivities))

    def _accumulate_band(self, edge: Edge, first: Index, last: Index, count: Index) -> None:
        self._add(self._batched(edge, first, last, count))

    def _add(self, gradients: Iterator[Gradient]) -> None:
        for address, vector, _, factor in gradients:
            self.gradients.put(address, self.gradients.vector(address) + vector * factor)

    def _update_band(
        self,
        edge: Edge,
        direct: bool,
        scope: Scope,
        names: tuple[str, ...],
        first: Index,
        last: Index,
        count: Index,
        *values: Value,
    ) -> None:
        step = dict(zip(names, values, strict=True))
        if self._is_shared(edge):  # a function of its own, which cannot see the leader's values
            scope = self._step_scope(step)
        if direct and not edge.one_hot:
            gradients = self._batched(edge, first, last, count)
        else:
            gradients = products.stored(edge.matrix, self.gradients, first, last)
        self._update(edge, scope, step, gradients)

    def _update(
        self, edge: Edge, scope: Scope, step: dict[str, Value], gradients: Iterator[Gradient]
    ) -> None:
        rule, memory, lanes = self._rule, self.memory, self.layout.lanes
        kind = "double" if rule.counts else lanes.kind
        weights, paces = self.passes.weights, memory.units("paces")
        states = {name: memory.units(f"state{n}", kind=kind) for n, name in enumerate(rule.own)}
        if rule.uneven and edge.pace is not None:
            pace = memory.argument(f"pace{self.edges.index(edge)}", edge.pace)
            scope = scope.given("double", {RATE: step["rate"] * pace})
        scope = scope.narrowed(lanes.type._replace(kind=kind))
        decay = memory.argument("decay", self.task.decay).to(lanes.kind)
        for address, vector, valid, factor in gradients:
            weight = weights.vector(address)
            if self.task.decay and edge.source is not None:
                vector, factor = vector * factor + weight * decay, 1
            values = {name: state.vector(address) for name, state in states.items()}
            if rule.uneven and edge.pace is None:
                values[RATE] = paces.vector(address) * step["rate"].to(lanes.kind)
            vector, factor = self.code.match(vector, factor)
            new = scope.given(kind, values | {"weight": weight, "vector": vector, "factor": factor})
            moved = new.result("weight", lanes.kind)
            if edge.pace is None:
                moved = paces.vector(address).equals(0).choose(weight, moved)
            weights.put(address, lanes.only(valid, moved))
            for name, state in states.items():
                state.put(address, new.result(name, kind).spread(lanes.type.width))
