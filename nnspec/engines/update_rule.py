"""An optimiser for one weight at a time, and the formulas that go with any update."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from typing import Any

import numpy as np

from nnspec.formula import Formula, Node, Untraced
from nnspec.formula.node import ONE, ZERO, apply, fold, variable, variables, walk
from nnspec.formula.tracer import symbol
from nnspec.protocols import CurvatureSampling
from nnspec.tracing.formulas import RATE


def _trace_formula(function: Callable[..., Any]) -> Formula:
    return Formula({"value": function(*map(symbol, signature(function).parameters)).node})


# The gradient's factor, from the sum of its squares.
CLIPPING = _trace_formula(lambda square, most: np.minimum(most / np.sqrt(square), 1))
PULLED = _trace_formula(lambda weight, pull: weight - np.clip(weight, -pull, pull))
SIGNED = _trace_formula(lambda weight, sign: np.where(weight * sign < 0, 0, weight))
AVERAGED = _trace_formula(lambda mean, weight, share: mean + share * (weight - mean))


@dataclass(frozen=True, eq=False)
class Update:
    """An optimiser that was traced to a formula for one weight, with its starting state."""

    formula: Formula | Untraced
    start: Mapping[str, Any]  # each part of the state: a number, or one for each weight
    rate: float | None
    paced: bool  # whether the rate is a variable of the formula, or one of its settings
    uneven: bool  # whether the rate differs between weights
    ignores_slope: bool
    sampling: CurvatureSampling | None = None  # if it takes the curvature, which is in its state

    @cached_property
    def _dependencies(self) -> dict[str, set[str]]:
        """The variables that each output depends on, directly or through earlier steps' state."""
        assert isinstance(self.formula, Formula)
        reads = {name: set(variables(node)) for name, node in self.formula.outputs.items()}
        for middle in self.start:
            for names in reads.values():
                if middle in names:
                    names |= reads[middle]
        return reads

    @cached_property
    def shared(self) -> tuple[str, ...]:
        """The names of the state that all weights share, such as Adam's count of steps."""
        particular = {"weight", "gradient", *[RATE] * self.uneven}
        particular |= {name for name, value in self.start.items() if hasattr(value, "__len__")}
        reads = self._dependencies
        return tuple(name for name in self._used_state if not particular & {name, *reads[name]})

    @cached_property
    def per_weight(self) -> tuple[str, ...]:
        """The names of the state that is kept for each weight, such as its momentum."""
        return tuple(name for name in self._used_state if name not in self.shared)

    @property
    def _used_state(self) -> list[str]:
        return [name for name in self.start if name in self._dependencies["weight"]]

    @cached_property
    def counts(self) -> bool:
        """Whether the state has an integer counter, which single precision would stall at 2²⁴."""
        names = self.per_weight if isinstance(self.formula, Formula) else self.start
        return any(type(self.start[name]) is int for name in names)

    @cached_property
    def regrouped_formula(self) -> Formula:
        """The formula rearranged to do less work per weight, which changes only its rounding.

        The gradient becomes `vector` × `factor`, so that a rate can multiply the factor of a whole
        row. A division by what all weights share becomes a multiplication.
        """
        assert isinstance(self.formula, Formula)
        steady = {*self.shared, *self.formula.settings}
        vector, factor = variable("vector"), variable("factor")
        gradient = apply("multiply", vector, factor)

        def is_steady(node: Node) -> bool:
            return node.varies and variables(node) <= steady

        def rewrite(node: Node, arguments: list[Node]) -> Node:
            match node.operation, arguments:
                case "multiply", [a, b] if b is gradient and is_steady(a):
                    return apply("multiply", apply("multiply", a, factor), vector)
                case "divide", [a, b] if is_steady(b) and vector in walk([a]) and not self.counts:
                    return apply("multiply", a, apply("divide", ONE, b))
                case _, []:
                    return gradient if node is variable("gradient") else node
            return apply(node.operation, *arguments)

        nodes = fold(self._weight_outputs.values(), rewrite)
        outputs = {name: nodes[node] for name, node in self._weight_outputs.items()}
        outputs |= {name: self.formula.outputs[name] for name in self.shared}
        return Formula(outputs, self.formula.settings)

    @cached_property
    def rests(self) -> bool:
        """Whether a zero gradient provably leaves a weight and its state as they were."""
        resting = fold(self._weight_outputs.values(), _simplify_for_zero_gradient)
        return all(resting[node] is variable(name) for name, node in self._weight_outputs.items())

    @property
    def _weight_outputs(self) -> dict[str, Node]:
        assert isinstance(self.formula, Formula)
        return {name: self.formula.outputs[name] for name in ("weight", *self.per_weight)}


def _simplify_for_zero_gradient(node: Node, arguments: list[Node]) -> Node:
    if not arguments:
        return ZERO if node is variable("gradient") else node
    if node.operation in ("multiply", "negative") and ZERO in arguments:
        return ZERO
    if node.operation in ("add", "subtract") and arguments[1] is ZERO:
        return arguments[0]
    return apply(node.operation, *arguments)
