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
from nnspec.views.trace.flow import StepFlow
from nnspec.views.trace.notation import Notation


class GroupWorkings:
    """Writes out one call of the optimiser's `update`, on one group of weights."""

    def __init__(self, flow: StepFlow, write: Notation, update: ScopedUpdate, number: int) -> None:
        self.flow, self.write, self.group = flow, write, update.groups[number]
        group, step = self.group, flow.step
        self.places = places = group.places.ravel()
        self.parts = {group.key(part): part for part in group.state}
        self.shared_state_is_shown = False
        order = np.arange(len(places)).reshape(group.places.shape)
        self.graph = graph = None if update.refusal else update.graph(group, order)
        self.draws = {
            name: flow.replay.draws[number](int(name.removeprefix(NOISE)), (operation.size,))
            for name, operation in (graph.inputs if graph else {}).items()
            if name.startswith(NOISE)
        }
        inputs = {"weight": flow.weights[places], "gradient": flow.gradient[places], **self.draws}
        inputs |= {"loss": step.loss, "rate": flow.rate, **step.state_before}
        read = {name: inputs[name] for name in graph.inputs} if graph else {}
        self.elements = graph and ElementWorkings(write, graph, read, flow.weights, self._name)

    def write_out(self, weights: list[Weight], optimiser: str) -> Iterator[Block]:
        """Yields the draws and the changes for those of these weights that are in the group."""
        flow, write, name = self.flow, self.write, self.group.name
        indexes = np.flatnonzero(np.isin(self.places, [x.place for x in weights])).tolist()
        if not indexes:
            return
        if self.draws and self.elements and self.elements.is_short:
            equations = [
                f"{self._write_symbol(key, index)} = {write.number(draws[index])}"
                for key, draws in self.draws.items()
                for index in self._choose_elements(len(draws), indexes)
            ]
            yield Givens(f"Uniform draws for {name}", equations)
        pairs: list[tuple[Calculation, str]] = []
        for key in self.parts:
            after = np.ravel(flow.step.state_after[key])
            if len(after) == len(self.places) or not self.shared_state_is_shown:
                for index in self._choose_elements(len(after), indexes):
                    symbol = self._write_symbol(key, index, "'")
                    pairs += self._work_out(symbol, key, index, after[index])
        self.shared_state_is_shown = True
        for index, place in zip(indexes, self.places[indexes], strict=True):
            change = flow.unpulled[place] - flow.weights[place]
            symbol = f"Δ{self._write_symbol('weight', index)}"
            pairs += self._work_out(symbol, "weight", index, change)
        formulas = [formula for _, formula in pairs if formula]
        lines = [line for line, _ in pairs]
        yield WorkedTable(f"Changes in {name} ({optimiser})", _keep_patterns(formulas), lines)

    def _choose_elements(self, size: int, indexes: list[int]) -> list[int]:
        """Returns which elements to show of an array of this size, beside these weights."""
        return indexes if size == len(self.places) else list(range(min(size, self.write.limit)))

    def _work_out(
        self, symbol: str, key: str, index: int, value: float
    ) -> Iterator[tuple[Calculation, str]]:
        old = self.graph.inputs.get("weight") if self.graph and key == "weight" else None
        if not (self.graph and self.elements) or (key == "weight" and not old):
            return iter([(self.write.line(symbol, "", value), "")])
        less = (old, index) if old else None
        return self.elements.lines(symbol, (self.graph.outputs[key], index), value, less)

    def _name(self, operation: Operation, index: int) -> str:
        return self._write_symbol(operation.name, index)

    def _write_symbol(self, key: str, index: int, prime: str = "") -> str:
        """Writes the symbol for an element of one of the arrays that `update` reads."""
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


def _keep_patterns(formulas: list[str]) -> list[str]:
    """Keeps the first formula of each kind, which the others follow."""
    kinds: dict[str, str] = {}
    for formula in formulas:
        kinds.setdefault("Δ" if formula[0] == "Δ" else re.split(r"[(\[ ]", formula)[0], formula)
    return list(kinds.values())
