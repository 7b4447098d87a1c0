"""An optimiser for one weight at a time, applied to each gradient while it is in the cache."""

from collections.abc import Iterator

from nnspec.engines.native import products
from nnspec.engines.native.ir import Index, Value
from nnspec.engines.native.links import GradientEmitter, Link, Shared
from nnspec.engines.native.passes import Block
from nnspec.engines.native.products import Gradient
from nnspec.engines.native.scope import Scope
from nnspec.engines.update_rule import Update
from nnspec.graph.operations import Transposed
from nnspec.tracing.formulas import RATE


class WeightUpdate:
    """Emits a per-weight optimiser's update and, for a batch of one, the backward pass too."""

    def __init__(self, rule: Update, links: GradientEmitter, backward: slice) -> None:
        self.rule, self.links, self.backward, self.training = rule, links, backward, links.training
        self.layout, self.memory, self.code = links.layout, links.memory, links.code

    def apply(self, chunk: Block | None, shared: Shared) -> None:
        """Emits the update from the gradient of `chunk`, or if None from the accumulated one."""
        links = self.links
        shared = shared | {name: self.memory[name] for name in self.rule.shared}
        scope = self._emit_weight_independent_terms(shared)
        if chunk and self.layout.batching.is_single:
            self._emit_single_example_update(chunk, scope, shared)
        else:
            for link in links.moving:
                if chunk and link.one_hot:
                    links.accumulate(link, chunk)
                    if self._may_skip_inactive_rows(link):
                        gradients = links.drain_gradients(links.one_hot_gradients(link, chunk))
                        self._apply_rule_to_link_weights(link, scope, shared, gradients)
                        continue
                self._update_weights_by_row_band(link, chunk, scope, shared)
        for name in self.rule.shared:
            self.memory[name] = scope.result(name, "double")

    def _emit_single_example_update(self, example: Block, scope: Scope, shared: Shared) -> None:
        """Emits one example's backward pass and its updates, in shared loops where possible."""
        waiting = {link.edge: link for link in self.links.moving}

        def pass_back(transposed: Transposed, block: Block) -> None:
            edge = self.layout.placement_of(transposed.connection)
            if not (edge.along_inputs and edge in waiting):
                self.training.emit_transposed_product(transposed, block)
                return
            link, product = (
                waiting.pop(edge),
                self.training.make_product_emitter(edge, block, None, transposed),
            )
            left, right = self.links.outer_factors(link)
            assert left
            self._apply_rule_to_link_weights(
                link, scope, shared, product.multiply_with_gradient(left, right)
            )

        self.training.emit(example, self.backward, pass_back)
        # The first layer comes last, so that the next example finds it still in registers.
        for link in reversed(waiting.values()):
            self._apply_rule_to_link_weights(
                link, scope, shared, self._emit_example_gradients(link, example)
            )

    def _may_skip_inactive_rows(self, link: Link) -> bool:
        return self.rule.rests and not (any(link.penalty) or self.links.task.average)

    def _emit_weight_independent_terms(self, shared: Shared) -> Scope:
        """Emits, in double precision, the part of the rule that is the same for every weight."""
        rule = self.rule
        scope = self.memory.make_formula_scope(rule.regrouped_formula, without=RATE * rule.paced)
        is_even = "rate" in shared and rule.paced and not rule.uneven
        return scope.given("double", shared | ({RATE: shared["rate"]} if is_even else {}))

    def _emit_example_gradients(self, link: Link, example: Block) -> Iterator[Gradient]:
        matrix, lanes = link.edge.matrix, self.layout.lanes
        if not (link.source and link.one_hot):
            return products.outer(matrix, *self.links.outer_factors(link))
        if self._may_skip_inactive_rows(link):
            return self.links.one_hot_gradients(link, example)
        # Every weight moves, so the codes are written out in full.
        units = self.training.buffer(self.layout.reserve_workspace_area(matrix.rows, lanes.kind))
        codes = self.training.codes(link.source, example, 0)
        for unit in self.code.range(0, matrix.rows, lanes.units):
            units.put(unit, self.code.constant(0, lanes.type))
        for k in self.code.range(0, codes.size):
            unit, value = codes.pick(k, lanes.kind)
            units.put(unit, units.load(unit, 1) + value)
        return products.outer(matrix, units, self.training.view(link.gradient))

    def _update_weights_by_row_band(
        self, link: Link, chunk: Block | None, scope: Scope, shared: Shared
    ) -> None:
        links = self.links

        def update_band(first: Index, last: Index, count: Index, *values: Value) -> None:
            passed = dict(zip(shared, values, strict=True))
            # A shared task is a function of its own, which cannot see the leader's values.
            visible = (
                self._emit_weight_independent_terms(passed) if links.is_shared(link) else scope
            )
            if chunk and not link.one_hot:
                gradients = links.sum_batch(link, first, last, count)
            else:
                gradients = links.drain_gradients(links.zeros(link, first, last))
            self._apply_rule_to_link_weights(link, visible, passed, gradients)

        links.for_each_row_band(link, update_band, chunk.count if chunk else 0, *shared.values())

    def _apply_rule_to_link_weights(
        self, link: Link, scope: Scope, shared: Shared, gradients: Iterator[Gradient]
    ) -> None:
        rule, links, memory, lanes = self.rule, self.links, self.memory, self.layout.lanes
        kind = "double" if rule.counts else lanes.kind
        weights, paces = memory.units("weights"), memory.units("paces")
        states = {x: memory.units(f"state{n}", kind=kind) for n, x in enumerate(rule.per_weight)}
        if rule.uneven and link.pace is not None:
            pace = memory.argument(f"pace{links.all.index(link)}", link.pace)
            scope = scope.given("double", {RATE: shared["rate"] * pace})
        scope = scope.converted_to(lanes.type._replace(kind=kind))
        for gradient in gradients:
            weight = weights.vector(gradient.address)
            address, vector, valid, factor = links.penalise(link, shared, gradient, weight)
            values = {name: state.vector(address) for name, state in states.items()}
            if rule.uneven and link.pace is None:
                values[RATE] = paces.vector(address) * shared["rate"].to(lanes.kind)
            vector, factor = self.code.broadcast_operands(vector, factor)
            new = scope.given(kind, values | {"weight": weight, "vector": vector, "factor": factor})
            links.store(link, shared, address, valid, new.result("weight", lanes.kind))
            for name, state in states.items():
                # A momentum that fades would stay a denormal for ever, and slow every update.
                state.put(
                    address, new.result(name, kind).spread(lanes.type.width).flush_denormals()
                )
