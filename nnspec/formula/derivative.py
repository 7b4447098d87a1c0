"""Forward differentiation of formulas.

At a kink the slope is the one on the left, as in ReLU's slope of 0 at zero. Keeping to one side
also gives the true slope where two kinks cancel, as in max(x, 0) + log1p(exp(-|x|)).
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from nnspec.formula.node import ONE, ZERO, Node, apply, fold
from nnspec.formula.tracer import Tracer, primitive, sigmoid, traced, where

# The partial derivative by each argument, from the result and the arguments.
PARTIALS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "add": lambda y, a, b: (1, 1),
    "subtract": lambda y, a, b: (1, -1),
    "multiply": lambda y, a, b: (b, a),
    "chain": lambda y, a, b: (b, a),
    "divide": lambda y, a, b: (1 / b, -y / b),
    "power": lambda y, a, b: (b * a ** (b - 1), primitive("chain")(y, np.log(a))),
    "negative": lambda y, x: (-1,),
    "sqrt": lambda y, x: (0.5 / y,),
    "floor": lambda y, x: (0,),
    "exp": lambda y, x: (y,),
    "expm1": lambda y, x: (y + 1,),
    "log": lambda y, x: (1 / x,),
    "log1p": lambda y, x: (1 / (1 + x),),
    "sin": lambda y, x: (np.cos(x),),
    "cos": lambda y, x: (-np.sin(x),),
    "tanh": lambda y, x: (1 - y * y,),
    "erf": lambda y, x: (2 / math.sqrt(math.pi) * np.exp(-x * x),),
    "sigmoid": lambda y, x: (y * (1 - y),),
    "softplus": lambda y, x: (sigmoid(x),),
}


def derivative(result: Tracer, by: Tracer) -> Tracer:
    def slope_of(node: Node, slopes: list[Tracer]) -> Tracer:
        if node is by.node:
            return traced(1)
        if node.is_boolean or all(slope.node is ZERO for slope in slopes):
            return traced(0)
        return traced(_slope(node, [Tracer(argument) for argument in node.arguments], slopes))

    return fold([result.node], slope_of)[result.node]


def _slope(node: Node, arguments: list[Tracer], slopes: list[Tracer]) -> Any:
    match node.operation, arguments, slopes:
        case "where", [condition, _, _], [_, yes, no]:
            return where(condition, yes, no)
        case "maximum", [a, b], [da, db]:
            return _choose_by_side(a, b, da, db, np.minimum(da, db))
        case "minimum", [a, b], [da, db]:
            return _choose_by_side(b, a, da, db, np.maximum(da, db))
        case "absolute", [x], [dx]:
            return _choose_by_side(x, traced(0), dx, -dx, -abs(dx))
    partials = PARTIALS[node.operation](Tracer(node), *arguments)
    return _sum_products(zip(map(traced, partials), slopes, strict=True))


def _sum_products(products: Iterable[tuple[Tracer, Tracer]]) -> Any:
    """Adds up the products, and gathers like terms."""
    terms: dict[Node, float] = {}
    for partial, slope in products:
        if ZERO not in (partial.node, slope.node):
            (a, left), (b, right) = _split_factor(partial.node), _split_factor(slope.node)
            product = apply("chain", left, right)
            terms[product] = terms.get(product, 0) + a * b
    first, *rest = [factor * Tracer(term) for term, factor in terms.items()] or [traced(0)]
    return sum(rest, first)


def _split_factor(node: Node) -> tuple[float, Node]:
    """Splits a node into a plain number and what that multiplies."""
    if node.operation == "constant" and math.isfinite(node.value):
        return node.value, ONE
    if node.operation == "multiply" and node.arguments[0].operation == "constant":
        factor, rest = _split_factor(node.arguments[0])
        return (factor, node.arguments[1]) if rest is ONE else (1.0, node)
    return 1.0, node


def _choose_by_side(a: Tracer, b: Tracer, above: Tracer, below: Tracer, tie: Any) -> Any:
    return where(a > b, above, where(a < b, below, tie))
