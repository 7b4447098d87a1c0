"""An optimiser with a scope, as one more graph in the kernel for each group of weights.

A group's weights and gradient are copied into the workspace without their padding, in the order of
their addresses. The graph is traced for that order, so a norm costs no rearranging.
"""

from collections.abc import Iterator

import numpy as np

from nnspec.arrays import Indexes
from nnspec.engines import randomness
from nnspec.engines.native import products
from nnspec.engines.native.ir import WORD, Cell, Value
from nnspec.engines.native.links import Link, Links, Shared
from nnspec.engines.native.passes import Block, Pass
from nnspec.engines.native.products import Gradient
from nnspec.formula import Formula
from nnspec.formula.node import variable
from nnspec.graph import Operation
from nnspec.graph.builder import apply, take
from nnspec.graph.operations import Input, rewritten
from nnspec.tensors.optimisers import NOISE, Group, ScopedUpdate, lying

_COPY = Formula({"value": variable("x")})


class ScopedUpdates:
    def __init__(self, update: ScopedUpdate, links: Links) -> None:
        self.groups = [_GroupUpdate(update, group, links) for group in update.groups]
        # The array that holds each part of the state, and the places in it.
        self.state = {name: x for group in self.groups for name, x in group.state.items()}

    def apply(self, chunk: Block | None, shared: Shared) -> None:
        """Updates the weights from the gradient of a whole batch's chunk, or the one in memory."""
        for number, group in enumerate(self.groups):
            group.apply(chunk, shared, number)


class _GroupUpdate:
    def __init__(self, update: ScopedUpdate, group: Group, links: Links) -> None:
        self.links, self.layout, self.code = links, links.layout, links.code
        is_network = update.traits.scope == "network"
        self.own = (
            links.moving if is_network else [x for x in links.all if x.parameter == group.name]
        )
        flat = np.concatenate([_by_address(link) for link in self.own])
        inside = np.isin(flat, group.places)  # a network's one vector has no masked weights
        ranks = np.argsort(flat[inside])
        order = ranks[np.searchsorted(flat[inside], group.places, sorter=ranks)]
        graph = update.graph(group, order)

        whole = {name: Input(name, len(flat)) for name in ("weight", "gradient")}
        chosen = {name: take(each, np.flatnonzero(inside)) for name, each in whole.items()}
        self.inputs: dict[str, Operation] = {
            **{group.key(k): Input(k, x.size, double=x.size == 1) for k, x in group.state.items()},
            **{name: each for name, each in graph.inputs.items() if name not in ("loss", "rate")},
            **whole,
        }
        done = rewritten(
            graph.outputs.values(),
            lambda each: chosen.get(each.name, each) if isinstance(each, Input) else each,
        )
        results = {name: done[each] for name, each in graph.outputs.items()}
        results["weight"] = take(results["weight"], np.maximum(np.cumsum(inside) - 1, 0))
        # An input may be overwritten before its turn, so a result that is one is copied first.
        self.results = {
            name: apply(name, _COPY, {"x": each}) if isinstance(each, Input) else each
            for name, each in results.items()
        }
        layout, kept = self.layout, self.results.values()
        areas = {x: layout.area(x.size, layout.kind(x), rows=1) for x in self.inputs.values()}
        replaced = {each: self.inputs[name] for name, each in self.results.items()}
        self.step = Pass(layout, links.memory, kept, given=areas, once=True, replaced=replaced)
        self.state: dict[str, tuple[str, Indexes]] = {}
        for part, start in group.state.items():
            area = areas[self.inputs[group.key(part)]]
            places = area.start + lying(start.shape, order)
            self.state[group.key(part)] = f"workspace.{area.kind}", places

    def apply(self, chunk: Block | None, shared: Shared, number: int) -> None:
        links, step, lanes = self.links, self.step, self.layout.lanes
        self._gather(chunk, shared)
        for name, each in self.inputs.items():
            if name.startswith(NOISE):
                self._draw(each, randomness.draw(shared["noise"], self.code.constant(number, WORD)))
        step.emit(Block(links.memory.plain("order", "i32"), 0, 1, scalars=shared))
        new, position = step.view(self.results["weight"]), Cell(self.code.index(0))
        for link in self.own:
            for address, _, valid, _ in links.places(link):
                if link.pace != 0:
                    moved = new.vector(position.value).to(lanes.kind)
                    links.move(link, shared, address, valid, moved)
                position.value += valid
        for name in self.state:
            old, result = self.inputs[name], self.results[name]
            if step.areas[old] != step.areas[result]:
                for unit in self.code.range(0, old.size, lanes.units):
                    step.view(old).put(unit, step.view(result).vector(unit))

    def _gather(self, chunk: Block | None, shared: Shared) -> None:
        links, lanes, position = self.links, self.layout.lanes, Cell(self.code.index(0))
        weights, gradients = (self.step.view(self.inputs[x]) for x in ("weight", "gradient"))
        for link in self.own:
            for gradient in self._gradients(link, chunk):
                weight = links.memory.units("weights").vector(gradient.address)
                address, vector, valid, factor = links.penalised(link, shared, gradient, weight)
                free = links.free(link, address, vector * factor, 0)
                weights.put(position.value, weight)
                gradients.put(position.value, lanes.only(valid, free))
                position.value += valid

    def _gradients(self, link: Link, chunk: Block | None) -> Iterator[Gradient]:
        links = self.links
        if chunk and link.pace != 0:
            if not (link.one_hot or links.is_shared(link)):
                return links.batched(link, 0, link.edge.matrix.rows, chunk.count)
            links.accumulate(link, chunk)
        return products.stored(links.gradients, links.places(link))

    def _draw(self, noise: Operation, key: Value) -> None:
        code, lanes = self.code, self.layout.lanes
        stream = code.constant(int(noise.name.removeprefix(NOISE)), WORD)
        for unit in code.range(0, noise.size, lanes.units):
            whole: Value = randomness.noise(key, stream, lanes.numbers(code, unit))
            self.step.view(noise).put(unit, whole.to(lanes.kind) / randomness.NOISE_RANGE)


def _by_address(link: Link) -> Indexes:
    """The place of each of the link's weights among the flat weights, in the kernel's order."""
    assert link.edge.flat is not None
    return link.edge.flat.ravel()[np.argsort(link.edge.addresses, axis=None)]
