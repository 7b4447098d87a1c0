"""A traced formula: named results over variables, which NumPy can evaluate and JSON can hold."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nnspec.formula.node import PRIMITIVES, Node, apply, constant, substitute, variable, walk
from nnspec.formula.node import variables as variables_of

MOST_NODES = 10_000


@dataclass(frozen=True)
class Formula:
    """`settings` are variables with known values; a kernel takes them as arguments."""

    outputs: Mapping[str, Node]
    settings: Mapping[str, float] = field(default_factory=dict)

    @cached_property
    def variables(self) -> frozenset[str]:
        """The variables that a caller must supply."""
        return variables_of(*self.outputs.values()) - self.settings.keys()

    @cached_property
    def _orders(self) -> dict[str | None, list[Node]]:
        orders: dict[str | None, list[Node]] = {None: walk(self.outputs.values())}
        orders.update((name, walk([node])) for name, node in self.outputs.items())
        return orders

    def __call__(self, **values: Any) -> dict[str, Any]:
        results = self._run(self._orders[None], values)
        return {name: results[node] for name, node in self.outputs.items()}

    def evaluate(self, output: str, /, **values: Any) -> Any:
        return self._run(self._orders[output], values)[self.outputs[output]]

    def _run(self, order: list[Node], values: Mapping[str, Any]) -> dict[Node, Any]:
        known = {**self.settings, **values}
        arrays = [value.dtype for value in values.values() if isinstance(value, np.ndarray)]
        precision = np.result_type(*arrays, 0.0)
        results: dict[Node, Any] = {}
        with np.errstate(all="ignore"):
            for node in order:
                if node.arguments:
                    meaning = PRIMITIVES[node.operation][1]
                    result = meaning(*[results[argument] for argument in node.arguments])
                    # Python's scalars leave the precision of the arrays alone; NumPy's do not.
                    if not result.ndim:
                        result = result.item()
                    elif not node.is_boolean:
                        result = result.astype(precision, copy=False)
                else:
                    result = node.value if node.operation == "constant" else known[node.value]
                results[node] = result
        return results

    def bound(self, output: str) -> Node:
        """One output, with the settings as constants."""
        numbers = {variable(name): constant(value) for name, value in self.settings.items()}
        return substitute(self.outputs[output], numbers)

    def to_json(self) -> dict[str, Any]:
        """Each node is its operation and then its arguments' positions, its name or its number."""
        position = {node: index for index, node in enumerate(self._orders[None])}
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
                nodes[len(nodes)] = _stored_node(operation, operands, nodes)
            outputs = {str(name): nodes[index] for name, index in stored["outputs"].items()}
            return Formula(outputs, {str(k): float(v) for k, v in stored["settings"].items()})
        except (LookupError, TypeError, AttributeError, OverflowError) as fault:
            raise ValueError("a formula is malformed") from fault


def _stored_node(operation: str, operands: list[Any], earlier: Mapping[int, Node]) -> Node:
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
