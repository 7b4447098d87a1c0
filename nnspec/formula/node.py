"""The one node type of a formula, and its primitive operations."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from threading import Lock
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

T = TypeVar("T")


def _sigmoid(x: Any) -> Any:
    with np.errstate(over="ignore"):
        y = np.asarray(-x, np.result_type(x, 0.0))
        # 1 / (1 + exp(-x)) in place, since fresh memory takes longer than the arithmetic.
        return np.reciprocal(np.add(np.exp(y, y), 1, y), y)[()]


def _erf(x: Any) -> Any:
    return np.vectorize(math.erf, otypes=[np.result_type(x, 0.0)])(x)


def _chain(a: Any, b: Any) -> Any:
    """A product in which zero times infinity is zero, for the chain rule alone."""
    product = a * b
    return np.where((a == 0) & np.isinf(b) | (b == 0) & np.isinf(a), 0, product)


# Each primitive's number of arguments, and its meaning.
PRIMITIVES: dict[str, tuple[int, Callable[..., Any]]] = {
    "add": (2, np.add),
    "subtract": (2, np.subtract),
    "multiply": (2, np.multiply),
    "divide": (2, np.divide),
    "chain": (2, _chain),
    "power": (2, np.power),
    "minimum": (2, np.minimum),
    "maximum": (2, np.maximum),
    "negative": (1, np.negative),
    "absolute": (1, np.absolute),
    "sqrt": (1, np.sqrt),
    "floor": (1, np.floor),
    "exp": (1, np.exp),
    "expm1": (1, np.expm1),
    "log": (1, np.log),
    "log1p": (1, np.log1p),
    "sin": (1, np.sin),
    "cos": (1, np.cos),
    "tanh": (1, np.tanh),
    "erf": (1, _erf),
    "sigmoid": (1, _sigmoid),
    "softplus": (1, lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))),
    "less": (2, np.less),
    "less_equal": (2, np.less_equal),
    "equal": (2, np.equal),
    "and": (2, np.logical_and),
    "or": (2, np.logical_or),
    "not": (1, np.logical_not),
    "where": (3, np.where),
}
LOGICAL = frozenset({"and", "or", "not"})
BOOLEAN = LOGICAL | {"less", "less_equal", "equal"}


@dataclass(frozen=True, eq=False)
class Node:
    """A number or a truth value. Equal nodes are one object, so repeated work merges."""

    operation: str  # "constant", "variable" or a primitive
    arguments: tuple[Node, ...] = ()
    value: Any = None  # a constant's number, or a variable's name
    varies: bool = False  # whether any variable lies beneath it

    @property
    def is_boolean(self) -> bool:
        return self.operation in BOOLEAN

    def __reduce__(self) -> tuple[Any, ...]:
        return _intern, (self.operation, self.arguments, self.value)

    def equals(self, number: float) -> bool:
        return self.operation == "constant" and bool(self.value == number)


_interned: WeakValueDictionary[tuple[object, ...], Node] = WeakValueDictionary()
_interning = Lock()  # a weak dictionary's `setdefault` is not atomic


def _intern(operation: str, arguments: tuple[Node, ...] = (), value: Any = None) -> Node:
    # repr keeps 0.0 and -0.0 apart, and makes NaN equal to itself.
    key = (operation, arguments, repr(value))
    varies = operation == "variable" or any(argument.varies for argument in arguments)
    with _interning:
        return _interned.setdefault(key, Node(operation, arguments, value, varies))


def constant(number: float) -> Node:
    return _intern("constant", value=float(number))


def variable(name: str) -> Node:
    return _intern("variable", value=name)


ZERO, ONE = constant(0), constant(1)


def as_number(node: Node) -> Node:
    return _intern("where", (node, ONE, ZERO)) if node.is_boolean else node


def as_boolean(node: Node) -> Node:
    if node.is_boolean:
        return node
    if node.operation == "where" and node.arguments[1:] == (ONE, ZERO):
        return node.arguments[0]
    return _intern("not", (_intern("equal", (node, ZERO)),))


def apply(operation: str, *arguments: Node) -> Node:
    """Applies a primitive, and simplifies only where that changes no result."""
    truths = len(arguments) if operation in LOGICAL else int(operation == "where")
    arguments = (*map(as_boolean, arguments[:truths]), *map(as_number, arguments[truths:]))
    if operation == "where" and not arguments[0].varies:
        return arguments[1] if _constant_value(arguments[0]) else arguments[2]
    if operation not in BOOLEAN and all(node.operation == "constant" for node in arguments):
        with np.errstate(all="ignore"):
            return constant(PRIMITIVES[operation][1](*(node.value for node in arguments)))
    if operation in ("multiply", "chain") and ONE in arguments:
        return arguments[1] if arguments[0] is ONE else arguments[0]
    if operation == "divide" and arguments[1] is ONE:
        return arguments[0]
    if operation == "where" and arguments[1] is arguments[2]:
        return arguments[1]
    return _intern(operation, arguments)


def _constant_value(node: Node) -> Any:
    def value(part: Node, arguments: list[Any]) -> Any:
        return PRIMITIVES[part.operation][1](*arguments) if arguments else part.value

    return fold([node], value)[node]


def walk(roots: Iterable[Node]) -> list[Node]:
    """Lists every node under the roots once, each after its arguments."""
    return post_order(roots, lambda node: node.arguments)


def post_order(roots: Iterable[T], children: Callable[[T], Sequence[T]]) -> list[T]:
    """Lists everything under the roots once, each after its children, without recursion."""
    order: dict[T, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        item, expanded = stack.pop()
        if expanded:
            order[item] = None
        elif item not in order:
            stack.append((item, True))
            stack.extend((child, False) for child in reversed(children(item)))
    return list(order)


def fold(roots: Iterable[Node], visit: Callable[[Node, list[T]], T]) -> dict[Node, T]:
    """Calls `visit` on each node, with what it returned for the node's arguments."""
    results: dict[Node, T] = {}
    for node in walk(roots):
        results[node] = visit(node, [results[argument] for argument in node.arguments])
    return results


def variables(*roots: Node) -> frozenset[str]:
    return frozenset(node.value for node in walk(roots) if node.operation == "variable")


def substitute(root: Node, replacements: Mapping[Node, Node]) -> Node:
    def rebuild(node: Node, arguments: list[Node]) -> Node:
        if node in replacements:
            return replacements[node]
        return apply(node.operation, *arguments) if arguments else node

    return fold([root], rebuild)[root]
