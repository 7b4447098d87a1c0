"""A traced formula: named results over variables, which NumPy can evaluate and JSON can hold."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np

from nnspec.formula.node import PRIMITIVES, Node, apply, constant, substitute, variable, walk
from nnspec.formula.node import variables as variables_of

MOST_NODES = 10_000


@dataclass(frozen=True)
class Formula:
    """Named outputs over variables. `settings` are variables whose values are known."""

    outputs: Mapping[str, Node]
    settings: Mapping[str, float] = field(default_factory=dict)

    @cached_property
    def variables(self) -> frozenset[str]:
        """The variables that a caller must supply."""
        return variables_of(*self.outputs.values()) - self.settings.keys()

    @cached_property
    def order(self) -> list[Node]:
        """Every node, each after its arguments."""
        return walk(self.outputs.values())

    @cached_property
    def _programs(self) -> dict[str | None, _Program]:
        """The program of each output, and under None that of them all."""
        roots: dict[str | None, list[Node]] = {None: list(self.outputs.values())}
        roots.update((name, [node]) for name, node in self.outputs.items())
        return {name: _Program(nodes) for name, nodes in roots.items()}

    @property
    def size(self) -> int:
        """How many nodes it has."""
        return len(self.order)

    def __call__(self, **values: Any) -> dict[str, Any]:
        return dict(zip(self.outputs, self._programs[None].run(self.settings, values), strict=True))

    def evaluate(self, output: str, /, **values: Any) -> Any:
        return self._programs[output].run(self.settings, values)[0]

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the programs, whose functions cannot be pickled."""
        return {"outputs": self.outputs, "settings": self.settings}

    def bound(self, output: str) -> Node:
        """Returns one output, with the settings as constants."""
        numbers = {variable(name): constant(value) for name, value in self.settings.items()}
        return substitute(self.outputs[output], numbers)

    def to_json(self) -> dict[str, Any]:
        """Writes each node as its operation, then its arguments' positions, its name or number."""
        position = {node: index for index, node in enumerate(self.order)}
        nodes = [
            [node.operation, *(position[part] for part in node.arguments)]
            if node.arguments
            else [node.operation, str(node.value)]
            for node in position
        ]
        outputs = {name: position[node] for name, node in self.outputs.items()}
        return {"nodes": nodes, "outputs": outputs, "settings": dict(self.settings)}

    @staticmethod
    def from_json(stored: Any) -> Formula:
        """Raises ValueError for anything that `to_json` could not have written."""
        try:
            if len(stored["nodes"]) > MOST_NODES:
                raise ValueError(f"a formula has more than {MOST_NODES} operations")
            nodes: dict[int, Node] = {}
            for operation, *operands in stored["nodes"]:
                nodes[len(nodes)] = _restore_node(operation, operands, nodes)
            outputs = {str(name): nodes[index] for name, index in stored["outputs"].items()}
            return Formula(outputs, {str(k): float(v) for k, v in stored["settings"].items()})
        except (LookupError, TypeError, AttributeError, OverflowError) as fault:
            raise ValueError("a formula is malformed") from fault


class _Program:
    """The NumPy calls that work out some nodes, each reading earlier results by their places."""

    def __init__(self, roots: list[Node]) -> None:
        order = sorted(
            walk(roots), key=lambda node: (bool(node.arguments), node.varies and not node.arguments)
        )
        places = {node: place for place, node in enumerate(order)}
        self._constants = [node.value for node in order if node.operation == "constant"]
        self._variables = [node.value for node in order if node.operation == "variable"]
        self._calls = [
            (PRIMITIVES[x.operation][1], _getter([places[y] for y in x.arguments]), x.is_boolean)
            for x in order
            if x.arguments
        ]
        self._roots = [places[root] for root in roots]

    def run(self, settings: Mapping[str, float], values: Mapping[str, Any]) -> list[Any]:
        known = {**settings, **values}
        dtypes = {value.dtype for value in values.values() if isinstance(value, np.ndarray)}
        precision = np.result_type(*dtypes, 0.0)
        results = self._constants + [known[name] for name in self._variables]
        with np.errstate(all="ignore"):
            for meaning, arguments, is_boolean in self._calls:
                result = meaning(*arguments(results))
                # Python's scalars leave the precision of the arrays alone; NumPy's do not.
                if not result.ndim:
                    result = result.item()
                elif not is_boolean and result.dtype is not precision:
                    result = result.astype(precision, copy=False)
                results.append(result)
        return [results[place] for place in self._roots]


def _getter(places: list[int]) -> Callable[[list[Any]], Any]:
    """Returns a function that picks these items of a list, even one alone, as a sequence."""
    return itemgetter(*places) if places[1:] else itemgetter(slice(places[0], places[0] + 1))


def _restore_node(operation: str, operands: list[Any], earlier: Mapping[int, Node]) -> Node:
    if operation == "constant":
        return constant(operands[0])
    if operation == "variable":
        return variable(str(operands[0]))
    if len(operands) != PRIMITIVES[operation][0]:
        raise ValueError(f"`{operation}` has the wrong number of arguments")
    return apply(operation, *(earlier[index] for index in operands))


@dataclass(frozen=True)
class Untraced:
    """A plugin's own Python, standing where its formula would."""

    function: Callable[..., Mapping[str, Any]]
    reason: str  # which formula, and how to rewrite it

    def __call__(self, **values: Any) -> Mapping[str, Any]:
        with np.errstate(all="ignore"):
            return self.function(**values)

    def evaluate(self, output: str, /, **values: Any) -> Any:
        return self(**values)[output]
