"""Emits a formula in stages, so that what does not change within a loop is computed before it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from nnspec.engines.native import elementary
from nnspec.engines.native.ir import DOUBLE, Code, Type, Value
from nnspec.formula import Formula, Node
from nnspec.formula.node import variable


def _is_nan(x: Value) -> Value:
    return ~x.equals(x)


def _multiply_with_absorbing_zero(a: Value, b: Value) -> Value:
    product = a * b
    return (_is_nan(product) & a.equals(a) & b.equals(b)).choose(0.0, product)


def _wrap_to_propagate_nan(
    limited: Callable[[Value, Value], Value],
) -> Callable[[Value, Value], Value]:
    """Wraps a minimum or a maximum so that NaN on either side gives NaN, as in NumPy."""

    def extreme(a: Value, b: Value) -> Value:
        return limited(a, b) if b.number is not None else _is_nan(b).choose(b, limited(a, b))

    return extreme


EMITTERS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "chain": _multiply_with_absorbing_zero,
    "minimum": _wrap_to_propagate_nan(Value.at_most),
    "maximum": _wrap_to_propagate_nan(Value.at_least),
    "negative": operator.neg,
    "absolute": abs,
    "sqrt": Value.sqrt,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": Value.equals,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "where": Value.choose,
    "power": elementary.power,
    "floor": elementary.floor,
    "exp": elementary.exp,
    "expm1": elementary.expm1,
    "log": elementary.log,
    "log1p": elementary.log1p,
    "sin": elementary.sin,
    "cos": elementary.cos,
    "tanh": elementary.tanh,
    "erf": elementary.erf,
    "sigmoid": elementary.sigmoid,
    "softplus": elementary.softplus,
}


@dataclass(frozen=True)
class Scope:
    """A partly emitted formula, with the values of the nodes whose variables are known so far."""

    code: Code
    formula: Formula
    known: Mapping[Node, Value] = field(default_factory=dict)

    def given(self, kind: str, values: Mapping[str, Value]) -> Scope:
        """Returns a scope with these variables bound, and emits each node that they determine."""
        known = {**self.known, **{variable(name): value for name, value in values.items()}}
        for node in self.formula.order:
            if node.operation == "constant":
                known[node] = self.code.constant(node.value, DOUBLE)
            elif node.arguments and node not in known and known.keys() >= set(node.arguments):
                operands = [known[x] if x.is_boolean else known[x].to(kind) for x in node.arguments]
                known[node] = EMITTERS[node.operation](*operands)
        return Scope(self.code, self.formula, known)

    def converted_to(self, type: Type) -> Scope:
        """Returns a scope whose known values are converted to `type`, ahead of a loop."""
        known = {
            node: value if node.is_boolean else value.to(type.kind).spread(type.width)
            for node, value in self.known.items()
        }
        return Scope(self.code, self.formula, known)

    def result(self, name: str, kind: str) -> Value:
        return self.known[self.formula.outputs[name]].to(kind)
