"""Makes operations, with their formulas written as ordinary NumPy.

An operation is in double precision if a source is, unless it is told otherwise.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from nnspec.arrays import Floats
from nnspec.formula import Formula, Untraced
from nnspec.formula.node import as_number, substitute, variable, variables
from nnspec.formula.tracer import Tracer, symbol, traced
from nnspec.graph import operations as op
from nnspec.graph.operations import Operation, Reduction, is_run
from nnspec.graph.windows import Windows


def elementwise(
    name: str,
    function: Callable[..., Any],
    *arguments: Operation | ArrayLike,
    double: bool | None = None,
) -> Operation:
    """Applies a function to the elements of operations and arrays.

    An array of equal numbers becomes a setting of the formula, so that one kernel serves any value.
    """
    size = max(x.size if isinstance(x, Operation) else np.size(x) for x in arguments)
    sources: dict[str, Operation] = {}
    settings: dict[str, float] = {}

    def stand_in(place: int, argument: Operation | ArrayLike) -> Tracer | float:
        key = f"v{place}"
        if isinstance(argument, Operation):
            sources[key] = argument
        elif ((numbers := np.ravel(argument)) != numbers[0]).any():
            sources[key] = constant(f"{name}_constants", numbers)
        elif numbers[0] in (0, 1):  # these often simplify the formula
            return float(numbers[0])
        else:
            settings[key] = float(numbers[0])
        return symbol(key)

    node = as_number(traced(function(*(stand_in(*pair) for pair in enumerate(arguments)))).node)
    used = variables(node)
    read = {key: source for key, source in sources.items() if key in used}
    result = apply(name, Formula({"value": node}, settings), read, size=size, double=double)
    same = read.get(node.value) if node.operation == "variable" else None
    return same if same and (same.size, same.double) == (size, result.double) else result


def apply(
    name: str,
    formula: Formula | Untraced,
    sources: Mapping[str, Operation],
    output: str = "value",
    size: int = 0,
    double: bool | None = None,
) -> op.Map:
    """Applies a formula, such as a plugin's, with an operation for each variable."""
    return op.Map(
        name,
        size or max(source.size for source in sources.values()),
        tuple(sources.values()),
        double=_any_double(*sources.values()) if double is None else double,
        formula=formula,
        variables=tuple(sources),
        output=output,
    )


def inlined(formula: Formula, x: Any) -> Tracer:
    """Applies a traced function to `x`, as part of another formula."""
    return Tracer(substitute(formula.bound("value"), {variable("x"): traced(x).node}))


def widened(source: Operation) -> Operation:
    return elementwise(source.name, np.positive, source, double=True)


def detached(source: Operation) -> Operation:
    return replace(source, detached=True)


def constant(name: str, values: ArrayLike, double: bool = False) -> Operation:
    numbers = np.ravel(values).astype(np.float64)
    return op.Constant(name, len(numbers), double=double, values=numbers)


def zeros(size: int) -> Operation:
    return constant("zeros", np.zeros(size))


def part(source: Operation, units: range | slice) -> Operation:
    size = units.stop - units.start
    if size == source.size:
        return source
    if isinstance(source, op.Join):  # a whole part of a join needs no copy
        start = 0
        for piece in source.sources:
            if start <= units.start and units.stop <= start + piece.size:
                return part(piece, range(units.start - start, units.stop - start))
            start += piece.size
    name = f"{source.name}_part"
    return op.Slice(name, size, (source,), double=source.double, start=units.start)


def take(source: Operation, places: ArrayLike) -> Operation:
    chosen = np.asarray(places, np.intp)
    if source.size == 1:
        return repeat(source, len(chosen))
    if is_run(chosen):
        return part(source, range(int(chosen[0]), int(chosen[-1]) + 1))
    return op.Take(source.name, len(chosen), (source,), double=source.double, places=chosen)


def repeat(source: Operation, size: int) -> Operation:
    """Repeats each element as many times as makes `size` in all."""
    if source.size in (1, size):
        return elementwise(source.name, lambda x, _: x, source, np.zeros(size))
    return take(source, np.arange(size) // (size // source.size))


def join(name: str, parts: Sequence[Operation]) -> Operation:
    if len(parts) == 1:
        return parts[0]
    return op.Join(name, sum(x.size for x in parts), tuple(parts), double=_any_double(*parts))


def row(name: str, table: ArrayLike, index: Operation) -> Operation:
    rows = np.asarray(table, np.float64).reshape(np.shape(table)[0], -1)
    return op.Row(name, rows.shape[1], (index,), double=True, table=rows)


def dense(name: str, weights: Floats, biases: Floats, source: Operation) -> op.Dense:
    """Builds weights · source + biases, with weights that training leaves alone."""
    connections = (op.Connection(weights, np.arange(source.size)),)
    return op.Dense(
        name, len(biases), (source,), double=source.double, connections=connections, biases=biases
    )


def reduce(name: str, reduction: Reduction, source: Operation, pieces: int = 1) -> Operation:
    if source.size == pieces and reduction == "sum":
        return source
    return op.Reduce(name, pieces, (source,), double=source.double, reduction=reduction)


def tile(source: Operation, size: int) -> Operation:
    """Repeats the whole source as many times as makes `size` in all."""
    return take(source, np.arange(size) % source.size)


def pad(
    source: Operation, shape: tuple[int, int, int], margins: tuple[int, int, int, int]
) -> Operation:
    padded = op.Pad(source.name, 0, (source,), shape=shape, margins=margins)
    return replace(padded, size=math.prod(padded.padded_shape)) if any(margins) else source


def convolve(name: str, picture: Operation, kernels: Operation, windows: Windows) -> Operation:
    size = windows.positions * kernels.size // windows.depth
    return op.Convolution(name, size, (picture, kernels), windows=windows)


def pool(
    name: str, reduction: Literal["sum", "max", "argmax"], picture: Operation, windows: Windows
) -> Operation:
    size = windows.positions * windows.channels
    return op.Pooling(name, size, (picture,), windows=windows, reduction=reduction)


def batch_mean(name: str, source: Operation) -> Operation:
    return op.BatchMean(name, source.size, (source,))


def tally(name: str, rule: Callable[..., Any], start: float, source: Operation) -> Operation:
    """Gathers the source over members. `rule(total, x, vote)` adds one member to the total."""
    formula = Formula({"value": rule(symbol("total"), symbol("x"), symbol("vote")).node})
    return op.Tally(name, source.size, (source,), double=True, formula=formula, start=start)


def indicate(
    name: str,
    index: Operation,
    places: ArrayLike,
    off: Operation | ArrayLike = 0,
    on: Operation | ArrayLike = 1,
) -> Operation:
    """Gives `on` where the index is equal to the element of `places`, and `off` elsewhere."""
    return elementwise(
        name, lambda x, place, *yes_no: np.where(x == place, *yes_no), index, places, on, off
    )


def softmax(name: str, net: Operation, pieces: int = 1) -> tuple[Operation, Operation]:
    """Builds the softmax of each of some equal pieces of the net inputs, and its logarithm."""

    def overall(label: str, reduction: Reduction, source: Operation) -> Operation:
        reduced = reduce(f"{name}_{label}", reduction, source, pieces)
        return reduced if pieces == 1 else repeat(reduced, net.size)

    # Taking off the highest keeps exp from overflowing, and changes neither value nor gradient.
    highest = detached(overall("highest", "max", net))
    powers = elementwise(f"{name}_exp", lambda x, top: np.exp(x - top), net, highest)
    total = overall("total", "sum", powers)
    logs = elementwise(f"{name}_log", lambda x, top, z: x - top - np.log(z), net, highest, total)
    return elementwise(name, np.divide, powers, total), logs


def _any_double(*sources: Operation) -> bool:
    return any(source.double for source in sources)
