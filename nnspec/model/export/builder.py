"""Makes a program's steps, so that their formulas can be written as ordinary NumPy.

A step's name is only a wish, until `finish` makes it a unique identifier.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnspec.arrays import Floats
from nnspec.formula import Formula
from nnspec.formula.node import as_number, substitute, variable, variables
from nnspec.formula.tracer import Tracer, symbol, traced
from nnspec.model.export.names import Names
from nnspec.model.export.steps import (
    Constant,
    Dense,
    Join,
    Map,
    Reduce,
    Reduction,
    Row,
    Slice,
    Vector,
    operands,
)


def elementwise(name: str, formula: Callable[..., Any], *arguments: Vector | ArrayLike) -> Vector:
    """`formula` of the elements of vectors and arrays. An array of one number is that number."""
    size = max(x.size if isinstance(x, Vector) else np.size(x) for x in arguments)
    vectors: dict[str, Vector] = {}

    def stand_in(argument: Vector | ArrayLike) -> Tracer | float:
        if not isinstance(argument, Vector):
            numbers = np.asarray(argument, np.float64).ravel()
            if (numbers == numbers[0]).all():
                return float(numbers[0])
            argument = Constant(f"{name}_constants", len(numbers), numbers)
        key = f"v{len(vectors)}"
        vectors[key] = argument
        return symbol(key)

    node = as_number(traced(formula(*map(stand_in, arguments))).node)
    if node.operation == "variable" and vectors[node.value].size == size:
        return vectors[node.value]
    used = variables(node)
    return Map(name, size, node, {key: vector for key, vector in vectors.items() if key in used})


def curve(formula: Formula, x: Tracer) -> Tracer:
    """A traced function of `x`, as part of another formula."""
    return Tracer(substitute(formula.bound("value"), {variable("x"): traced(x).node}))


def plus(x: Any, number: Any) -> Any:
    """x + number, as a person would write it."""
    if isinstance(number, Tracer) or number > 0:
        return x + number
    return x - -number if number else x


def part(source: Vector, units: range | slice) -> Vector:
    size = units.stop - units.start
    return (
        source if size == source.size else Slice(f"{source.name}_part", size, source, units.start)
    )


def join(name: str, parts: Sequence[Vector]) -> Vector:
    size = sum(each.size for each in parts)
    return parts[0] if len(parts) == 1 else Join(name, size, tuple(parts))


def row(name: str, table: ArrayLike, index: Vector) -> Vector:
    rows = np.asarray(table, np.float64).reshape(np.shape(table)[0], -1)
    return Row(name, rows.shape[1], rows, index)


def dense(name: str, weights: Floats, biases: Floats, source: Vector) -> Vector:
    return Dense(name, len(biases), weights, biases, source)


def reduce(name: str, operation: Reduction, source: Vector) -> Vector:
    return Reduce(name, 1, operation, source)


def indicate(name: str, index: Vector, size: int, off: float = 0, on: float = 1) -> Vector:
    """`on` at the index, and `off` elsewhere."""
    return elementwise(name, lambda x, own: np.where(x == own, on, off), index, np.arange(size))


def finish(roots: Sequence[Vector], names: Names) -> dict[Vector, Vector]:
    """Each step that the roots need, in order, and its copy under a unique name."""
    done: dict[Vector, Vector] = {}
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        step, expanded = stack.pop()
        if step in done:
            continue
        if expanded:
            done[step] = replace(step, name=names.claim(step.name), **_rewired(step, done))
        else:
            stack += [(step, True), *((each, False) for each in reversed(operands(step)))]
    return done


def _rewired(step: Vector, done: dict[Vector, Vector]) -> dict[str, Any]:
    match step:
        case Slice() | Dense() | Reduce():
            return {"source": done[step.source]}
        case Join():
            return {"parts": tuple(done[each] for each in step.parts)}
        case Row():
            return {"index": done[step.index]}
        case Map():
            return {"operands": {key: done[each] for key, each in step.operands.items()}}
    return {}
