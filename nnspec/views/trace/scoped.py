"""The changes that an optimiser makes when it takes whole arrays, or draws random numbers."""

import re
from collections.abc import Iterator

import numpy as np

from nnspec.graph import Operation
from nnspec.tensors import ScopedUpdate
from nnspec.tensors.optimisers import NOISE
from nnspec.views.maths import verbatim
from nnspec.views.numbering import Weight, subscript
from nnspec.views.trace.blocks import Block, Calculation, Givens, WorkedTable
from nnspec.views.trace.elements import ElementWorkings
from nnspec.views.trace.flow import StepValues
from nnspec.views.trace.notation import Notation


class ArrayUpdateWorkings:
    def __init__(self, flow: StepValues, write: Notation) -> None:
        assert isinstance(flow.task.optimiser, ScopedUpdate)
        update = flow.task.optimiser
        self._groups = [_GroupWorkings(flow, write, update, n) for n in range(len(update.groups))]

    def blocks(self, weights: list[Weight], optimiser: str) -> Iterator[Block]:
        """A table for each group that has some of these weights."""
        for group in self._groups:
            if own := group.indexes(weights):
                yield from group.blocks(own, optimiser)


class _GroupWorkings:
    """One call of the optimiser's `update`."""

    def __init__(
        self, flow: StepValues, write: Notation, update: ScopedUpdate, number: int
    ) -> None:
        self.flow, self.write, self.group = flow, write, update.groups[number]
        group, step = self.group, flow.step
        self.places = places = group.places.ravel()
        self.parts = {group.key(part): part for part in group.state}
        self.shared_state_is_shown = False
        order = np.arange(len(places)).reshape(group.places.shape)
        self.graph = graph = None if update.refusal else update.graph(group, order)
        self.draws = {
            name: flow.replay.draws[number](int(name.removeprefix(NOISE)), (each.size,))
            for name, each in (graph.inputs if graph else {}).items()
            if name.startswith(NOISE)
        }
        inputs = {"weight": flow.weights[places], "gradient": flow.gradient[places], **self.draws}
        inputs |= {"loss": step.loss, "rate": flow.rate, **step.state_before}
        read = {name: inputs[name] for name in graph.inputs} if graph else {}
        self.elements = (
            ElementWorkings(write, graph, read, flow.weights, self._input) if graph else None
        )

    def indexes(self, weights: list[Weight]) -> list[int]:
        """Where those of the weights that it has lie in it. Its places are in rising order."""
        places = np.array([each.place for each in weights])
        return list(np.searchsorted(self.places, places[np.isin(places, self.places)]))

    def blocks(self, indexes: list[int], optimiser: str) -> Iterator[Block]:
        flow, write, name = self.flow, self.write, self.group.name
        if self.draws and self.elements and self.elements.is_short:
            equations = [
                f"{self._symbol(key, index)} = {write.number(draws[index])}"
                for key, draws in self.draws.items()
                for index in self._shown(len(draws), indexes)
            ]
            yield Givens(f"Uniform draws for {name}", equations)
        found: list[tuple[Calculation, str]] = []
        for key in self.parts:
            after = np.ravel(flow.step.state_after[key])
            if len(after) == len(self.places) or not self.shared_state_is_shown:
                for index in self._shown(len(after), indexes):
                    found += self._lines(self._symbol(key, index, "'"), key, index, after[index])
        self.shared_state_is_shown = True
        for index, place in zip(indexes, self.places[indexes], strict=True):
            change = flow.unpulled[place] - flow.weights[place]
            found += self._lines(f"Δ{self._symbol('weight', index)}", "weight", index, change)
        formulas = [formula for _, formula in found if formula]
        lines = [line for line, _ in found]
        yield WorkedTable(f"Changes in {name} ({optimiser})", _patterns(formulas), lines)

    def _shown(self, size: int, indexes: list[int]) -> list[int]:
        """The elements to show of an array of this size, beside the weights at these indexes."""
        return indexes if size == len(self.places) else list(range(min(size, self.write.limit)))

    def _lines(
        self, symbol: str, key: str, index: int, value: float
    ) -> Iterator[tuple[Calculation, str]]:
        old = self.graph.inputs.get("weight") if self.graph and key == "weight" else None
        if not (self.graph and self.elements) or (key == "weight" and not old):
            return iter([(self.write.line(symbol, "", value), "")])
        less = (old, index) if old else None
        return self.elements.lines(symbol, (self.graph.outputs[key], index), value, less)

    def _input(self, each: Operation, index: int) -> str:
        return self._symbol(each.name, index)

    def _symbol(self, key: str, index: int, prime: str = "") -> str:
        """For an element of one of the arrays that `update` reads."""
        if key in ("loss", "rate"):
            return "E" if key == "loss" else "η"
        if key in self.draws:
            name, shape = f"u_{{{int(key.removeprefix(NOISE)) + 1}}}", self.draws[key].shape
        elif key in self.parts:
            name, shape = verbatim(self.parts[key]) + prime, self.group.state[self.parts[key]].shape
        else:
            name, shape = "g", self.places.shape
        if np.prod(shape) != len(self.places):
            return name + subscript(shape, index)
        weight = self.flow.numbering.weight(int(self.places[index])).symbol
        return weight if key == "weight" else f"{name}({weight})"


def _patterns(formulas: list[str]) -> list[str]:
    """The first formula of each kind, which the others follow."""
    kinds: dict[str, str] = {}
    for formula in formulas:
        kinds.setdefault("Δ" if formula[0] == "Δ" else re.split(r"[(\[ ]", formula)[0], formula)
    return list(kinds.values())
