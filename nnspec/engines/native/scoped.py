"""An optimiser with a scope, as one more graph in the kernel for each group of weights.

A group's weights and gradient are copied into the workspace without their padding, in the order of
their addresses. The graph is traced for that order, so a norm costs no rearranging.
"""

from collections.abc import Iterator

import numpy as np

from nnspec.arrays import Indexes
from nnspec.engines import randomness
from nnspec.engines.native.ir import WORD, Cell, Value
from nnspec.engines.native.links import GradientEmitter, Link, Shared
from nnspec.engines.native.passes import Block, PassEmitter
from nnspec.engines.native.products import Gradient
from nnspec.formula import Formula
from nnspec.formula.node import variable
from nnspec.graph import Operation
from nnspec.graph.builder import apply, take
from nnspec.graph.operations import Input, rewritten
from nnspec.tracing.optimisers import NOISE, ScopedUpdate, lying

_COPY = Formula({"value": variable("x")})


class GroupUpdate:
    """Emits a scoped optimiser's update for the group of weights with this `number`."""

    def __init__(self, update: ScopedUpdate, number: int, links: GradientEmitter) -> None:
        self.links, self.layout, self.code, self.number = links, links.layout, links.code, number
        group = update.groups[number]
        named = [link for link in links.all if link.parameter == group.name]
        self.members = links.moving if update.traits.scope == "network" else named
        flat = np.concatenate([_flat_indexes_by_address(link) for link in self.members])
        inside = np.isin(flat, group.places)  # a network's one vector has no masked weights
        ranks = np.argsort(flat[inside])
        order = ranks[np.searchsorted(flat[inside], group.places, sorter=ranks)]
        graph = update.graph(group, order)

        whole = {name: Input(name, len(flat)) for name in ("weight", "gradient")}
        chosen = {name: take(value, np.flatnonzero(inside)) for name, value in whole.items()}
        self.inputs: dict[str, Operation] = {
            **{group.key(k): Input(k, x.size, double=x.size == 1) for k, x in group.state.items()},
            **{name: value for name, value in graph.inputs.items() if name not in ("loss", "rate")},
            **whole,
        }
        outputs = graph.outputs.values()
        done = rewritten(outputs, lambda x: chosen.get(x.name, x) if isinstance(x, Input) else x)
        results = {name: done[value] for name, value in graph.outputs.items()}
        results["weight"] = take(results["weight"], np.maximum(np.cumsum(inside) - 1, 0))
        # An input may be overwritten before its turn, so a result that is one is copied first.
        self.results = {
            name: apply(name, _COPY, {"x": value}) if isinstance(value, Input) else value
            for name, value in results.items()
        }
        layout, memory, kept = self.layout, links.memory, self.results.values()
        chunk = layout.batching.chunk
        areas = {
            x: layout.reserve_workspace_area(x.size, layout.choose_precision(x), chunk)
            for x in self.inputs.values()
        }
        replaced = {value: self.inputs[name] for name, value in self.results.items()}
        self.step = PassEmitter(layout, memory, kept, given=areas, once=True, replaced=replaced)
        self.state: dict[str, tuple[str, Indexes]] = {}  # each part's array, and its places there
        for part, start in group.state.items():
            area = areas[self.inputs[group.key(part)]]
            places = area.start + lying(start.shape, order)
            self.state[group.key(part)] = f"workspace.{area.kind}", places

    def apply(self, chunk: Block | None, shared: Shared) -> None:
        """Emits the update from the gradient of `chunk`, or if None from the accumulated one."""
        links, step, lanes = self.links, self.step, self.layout.lanes
        self._copy_group_to_workspace(chunk, shared)
        for name, noise in self.inputs.items():
            if name.startswith(NOISE):
                self._draw_noise(noise, shared["noise"])
        step.emit(Block(links.memory.make_plain_buffer("order", "i32"), 0, 1, scalars=shared))
        new, position = step.view(self.results["weight"]), Cell(self.code.index(0))
        for link in self.members:
            for address, _, valid, _ in links.zeros(link):
                if link.pace != 0:
                    moved = new.vector(position.value).to(lanes.kind)
                    links.store(link, shared, address, valid, moved)
                position.value += valid
        for name in self.state:
            old, result = self.inputs[name], self.results[name]
            if step.areas[old] != step.areas[result]:
                for unit in self.code.range(0, old.size, lanes.units):
                    step.view(old).put(unit, step.view(result).vector(unit))

    def _copy_group_to_workspace(self, chunk: Block | None, shared: Shared) -> None:
        links, lanes, position = self.links, self.layout.lanes, Cell(self.code.index(0))
        weights, gradients = (self.step.view(self.inputs[x]) for x in ("weight", "gradient"))
        for link in self.members:
            for gradient in self._emit_link_gradients(link, chunk):
                weight = links.memory.units("weights").vector(gradient.address)
                address, vector, valid, factor = links.penalise(link, shared, gradient, weight)
                free = links.where_trainable(link, address, vector * factor, 0)
                weights.put(position.value, weight)
                gradients.put(position.value, lanes.only(valid, free))
                position.value += valid

    def _emit_link_gradients(self, link: Link, chunk: Block | None) -> Iterator[Gradient]:
        links = self.links
        if chunk and link.pace != 0:
            if not (link.one_hot or links.is_shared(link)):
                return links.sum_batch(link, 0, link.edge.matrix.rows, chunk.count)
            links.accumulate(link, chunk)
        return links.drain_gradients(links.zeros(link))

    def _draw_noise(self, noise: Operation, key: Value) -> None:
        code, lanes = self.code, self.layout.lanes
        key = randomness.draw(key, code.constant(self.number, WORD))
        stream = code.constant(int(noise.name.removeprefix(NOISE)), WORD)
        for unit in code.range(0, noise.size, lanes.units):
            whole: Value = randomness.noise(key, stream, lanes.make_unit_index_vector(code, unit))
            self.step.view(noise).put(unit, whole.to(lanes.kind) / randomness.NOISE_RANGE)


def _flat_indexes_by_address(link: Link) -> Indexes:
    assert link.edge.flat is not None
    return link.edge.flat.ravel()[np.argsort(link.edge.addresses, axis=None)]
