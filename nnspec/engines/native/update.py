"""An optimiser for one weight at a time, applied to each gradient while it is in the cache."""

from collections.abc import Iterator

from nnspec.engines.native import products
from nnspec.engines.native.ir import Index, Value
from nnspec.engines.native.links import Link, Links, Shared
from nnspec.engines.native.passes import Block
from nnspec.engines.native.products import Gradient
from nnspec.engines.native.scope import Scope
from nnspec.engines.update_rule import Update
from nnspec.graph.operations import Transposed
from nnspec.tracing.formulas import RATE


class WeightUpdate:
    """Emits the update. For a batch of one, it also emits the pass's `backward` stages."""

    def __init__(self, rule: Update, links: Links, backward: slice) -> None:
        self.rule, self.links, self.backward, self.training = rule, links, backward, links.training
        self.layout, self.memory, self.code = links.layout, links.memory, links.code

    def apply(self, chunk: Block | None, shared: Shared) -> None:
        """Updates the weights from the gradient of a whole batch's chunk, or the one in memory."""
        links = self.links
        shared = shared | {name: self.memory[name] for name in self.rule.shared}
        scope = self._shared_scope(shared)
        if chunk and self.layout.batching.is_single:
            self._learn_one(chunk, scope, shared)
        else:
            for link in links.moving:
                if chunk and link.one_hot:
                    links.accumulate(link, chunk)
                    if self._skips_unpicked_rows(link):
                        self._update(link, scope, shared, links.drain(links.picked(link, chunk)))
                        continue
                self._update_bands(link, chunk, scope, shared)
        for name in self.rule.shared:
            self.memory[name] = scope.result(name, "double")

    def _learn_one(self, example: Block, scope: Scope, shared: Shared) -> None:
        """Emits the backward pass and the updates, some of which can share a loop with it."""
        waiting = {link.edge: link for link in self.links.moving}

        def pass_back(transposed: Transposed, block: Block) -> None:
            edge = self.layout.placed(transposed.connection)
            if not (edge.along_inputs and edge in waiting):
                self.training.transposed(transposed, block)
                return
            link, product = waiting.pop(edge), self.training.product(edge, block, None, transposed)
            left, right = self.links.sides(link)
            assert left
            self._update(link, scope, shared, product.combine_beside_outer(left, right))

        self.training.emit(example, self.backward, pass_back)
        # The first layer comes last, so that the next example finds it still in registers.
        for link in reversed(waiting.values()):
            self._update(link, scope, shared, self._gradient_of_one(link, example))

    def _skips_unpicked_rows(self, link: Link) -> bool:
        """Tells whether the weights of a one-hot input's other units stay as they are."""
        return self.rule.rests and not (any(link.penalty) or self.links.task.average)

    def _shared_scope(self, shared: Shared) -> Scope:
        """Works out all that is the same for every weight, in double precision."""
        rule = self.rule
        scope = self.memory.scope(rule.regrouped, without=RATE * rule.paced)
        is_even = "rate" in shared and rule.paced and not rule.uneven
        return scope.given("double", shared | ({RATE: shared["rate"]} if is_even else {}))

    def _gradient_of_one(self, link: Link, example: Block) -> Iterator[Gradient]:
        matrix, lanes = link.edge.matrix, self.layout.lanes
        if not (link.source and link.one_hot):
            return products.outer(matrix, *self.links.sides(link))
        if self._skips_unpicked_rows(link):
            return self.links.picked(link, example)
        # Every weight moves, so the codes are written out in full.
        units = self.training.buffer(self.layout.area(matrix.rows, lanes.kind))
        codes = self.training.codes(link.source, example, 0)
        for unit in self.code.range(0, matrix.rows, lanes.units):
            units.put(unit, self.code.constant(0, lanes.type))
        for k in self.code.range(0, codes.size):
            unit, value = codes.pick(k, lanes.kind)
            units.put(unit, units.load(unit, 1) + value)
        return products.outer(matrix, units, self.training.view(link.gradient))

    def _update_bands(self, link: Link, chunk: Block | None, scope: Scope, shared: Shared) -> None:
        links = self.links

        def update_band(first: Index, last: Index, count: Index, *values: Value) -> None:
            passed = dict(zip(shared, values, strict=True))
            # A shared task is a function of its own, which cannot see the leader's values.
            visible = self._shared_scope(passed) if links.is_shared(link) else scope
            if chunk and not link.one_hot:
                gradients = links.batched(link, first, last, count)
            else:
                gradients = links.drain(links.places(link, first, last))
            self._update(link, visible, passed, gradients)

        links.each_band(link, update_band, chunk.count if chunk else 0, *shared.values())

    def _update(
        self, link: Link, scope: Scope, shared: Shared, gradients: Iterator[Gradient]
    ) -> None:
        rule, links, memory, lanes = self.rule, self.links, self.memory, self.layout.lanes
        kind = "double" if rule.counts else lanes.kind
        weights, paces = memory.units("weights"), memory.units("paces")
        states = {x: memory.units(f"state{n}", kind=kind) for n, x in enumerate(rule.per_weight)}
        if rule.uneven and link.pace is not None:
            pace = memory.argument(f"pace{links.all.index(link)}", link.pace)
            scope = scope.given("double", {RATE: shared["rate"] * pace})
        scope = scope.narrowed(lanes.type._replace(kind=kind))
        for gradient in gradients:
            weight = weights.vector(gradient.address)
            address, vector, valid, factor = links.penalise(link, shared, gradient, weight)
            values = {name: state.vector(address) for name, state in states.items()}
            if rule.uneven and link.pace is None:
                values[RATE] = paces.vector(address) * shared["rate"].to(lanes.kind)
            vector, factor = self.code.match(vector, factor)
            new = scope.given(kind, values | {"weight": weight, "vector": vector, "factor": factor})
            links.move(link, shared, address, valid, new.result("weight", lanes.kind))
            for name, state in states.items():
                state.put(address, new.result(name, kind).spread(lanes.type.width))
