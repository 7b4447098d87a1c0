"""Backpropagation, as more operations of the same graph.

An operation's gradient is the derivative of the loss by each of its elements. Each rule takes that,
and gives what one source's gradient gains by it. The gradient of a weight is then the gradient of
its Dense times the element that it multiplies, which the engines add up over a batch.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import singledispatch
from typing import Any

import numpy as np

from nnspec.formula import Formula, Untraced
from nnspec.formula.derivative import derivative
from nnspec.formula.node import ONE, substitute, variable, variables
from nnspec.formula.tracer import Tracer, symbol
from nnspec.graph import builder
from nnspec.graph import operations as op
from nnspec.graph.builder import apply, elementwise, join, part, reduce, take, zeros
from nnspec.graph.operations import Operation, Transposed, learned, walk
from nnspec.graph.views import View, factors, members, multiplied, reduced


def gradients(output: Operation, seed: Operation, *inputs: Operation) -> dict[Operation, Operation]:
    """Returns the gradient of each operation from the parameters or `inputs` to the output.

    `seed` is the output's own.
    """
    return propagate({output: seed}, pass_back, inputs)


def propagate(
    seeds: Mapping[Operation, Operation],
    rule: Callable[[Operation, Operation, int], Operation],
    inputs: Iterable[Operation] = (),
) -> dict[Operation, Operation]:
    """Passes the seeds back by a rule like `pass_back`, and adds up what each operation gets."""
    order = walk(seeds)
    wanted = {step for step in learned(order, inputs) if not step.detached}
    terms = defaultdict(list, {output: [seed] for output, seed in seeds.items()})
    gradient_of = {}
    for step in reversed(order):
        if step in terms:
            name = f"{step.name}_gradient"
            gradient_of[step] = elementwise(name, lambda x, *rest: sum(rest, x), *terms[step])
            for place, source in enumerate(step.sources):
                if source in wanted:
                    terms[source].append(rule(step, gradient_of[step], place))
    return gradient_of


@singledispatch
def pass_back(operation: Operation, gradient: Operation, place: int) -> Operation:
    """Returns the share of the gradient that goes to the source in this place."""
    raise NotImplementedError(f"{operation} has no gradient")


@pass_back.register
def _dense(dense: op.Dense, gradient: Operation, place: int) -> Operation:
    source, connection = dense.sources[place], dense.connections[place]
    return Transposed(f"{source.name}_gradient", source.size, (gradient,), connection=connection)


@pass_back.register
def pass_back_map(map: op.Map, gradient: Operation, place: int, squared: bool = False) -> Operation:
    """Multiplies the gradient by the formula's derivative or, if `squared`, by its square."""

    def chain(gradient: Tracer, slope: Tracer) -> Any:
        return gradient * slope * slope if squared else gradient * slope

    source, formula = map.sources[place], map.formula
    name = f"{source.name}_gradient"
    is_x = map.variables[place] == "x"
    if isinstance(formula, Untraced) or (is_x and "slope" in formula.outputs):
        if isinstance(formula, Formula) and formula.outputs["slope"] is ONE:
            return gradient
        slope = replace(map, name=f"{map.name}_slope", output="slope")
        return elementwise(name, chain, gradient, slope)
    value = formula.outputs[map.output]
    partial = derivative(Tracer(value), symbol(map.variables[place])).node
    # Where the derivative holds the value, as that of exp does, the value is read back.
    node = chain(symbol("gradient"), Tracer(substitute(partial, {value: variable("value")}))).node
    known = {**map.operands, "gradient": gradient, "value": map}
    read = {key: x for key, x in known.items() if key in variables(node)}
    chained = Formula({"value": node}, formula.settings)
    share = gradient if partial is ONE else apply(name, chained, read, size=map.size)
    return reduce(name, "sum", share, source.size)  # a source of size 1 served every element


@pass_back.register
def _reduce(reduction: op.Reduce, gradient: Operation, place: int) -> Operation:
    source, size, name = reduction.source, reduction.size, gradient.name
    groups = members(size, source.size // size, reduction.stride)
    owners = np.argsort(groups, axis=None) // groups.shape[1]
    if reduction.reduction == "sum":
        return take(gradient, owners)
    if reduction.reduction != "max":
        raise NotImplementedError(f"{reduction} has no gradient")
    # Elements that tie for the largest share the gradient equally.
    is_top = elementwise(name, np.equal, source, take(reduction, owners))
    share = elementwise(name, np.divide, gradient, reduced(name, "sum", View(is_top, groups)))
    return elementwise(name, np.multiply, is_top, take(share, owners))


@pass_back.register
def _take(taken: op.Take, gradient: Operation, place: int) -> Operation:
    """Each element gets the sum over its copies. Those with as many copies are summed together."""
    counts = np.bincount(taken.places, minlength=taken.source.size)
    copies, firsts = np.argsort(taken.places, kind="stable"), np.cumsum(counts) - counts
    sums, where = list[Operation](), np.empty(len(counts), np.intp)
    for count in np.unique(counts):
        alike = np.flatnonzero(counts == count)
        where[alike] = sum(x.size for x in sums) + np.arange(len(alike))
        groups = View(gradient, copies[firsts[alike, None] + np.arange(count)])
        sums.append(reduced(gradient.name, "sum", groups) if count else zeros(len(alike)))
    return take(join(gradient.name, sums), where)


@pass_back.register
def _matmul(product: op.MatMul, gradient: Operation, place: int) -> Operation:
    (left, right), (count, rows, _, columns) = factors(product), product.shape
    by_product = View.of(gradient, count, rows, columns)
    if place == 1:
        return multiplied(gradient.name, left.transposed, by_product).flat()
    share = multiplied(gradient.name, by_product, right.transposed)
    return (share.transposed if product.is_turned else share).flat()


@pass_back.register
def _convolution(convolution: op.Convolution, gradient: Operation, place: int) -> Operation:
    (picture, kernels), windows = convolution.sources, convolution.windows
    name, size = f"{convolution.sources[place].name}_gradient", convolution.sources[place].size
    if place == 1:
        return op.KernelGradient(name, size, (picture, gradient), windows=windows)
    matrix = View.of(kernels, windows.depth, convolution.filters)
    if isinstance(kernels, op.Take):  # they may already lie transposed in its source
        matrix = View(kernels.source, kernels.places[matrix.places])
    sources = gradient, matrix.transposed.flat()
    return op.TransposedConvolution(name, size, sources, windows=windows)


@pass_back.register
def _pooling(pooling: op.Pooling, gradient: Operation, place: int) -> Operation:
    """Of the taps that tie for the largest, the first gets the gradient, as in PyTorch."""
    source = pooling.source
    winners = [replace(pooling, reduction="argmax")] if pooling.reduction == "max" else []
    name, sources = f"{source.name}_gradient", (gradient, *winners)
    return op.Unpooling(name, source.size, sources, windows=pooling.windows)


@pass_back.register
def _pad(padded: op.Pad, gradient: Operation, place: int) -> Operation:
    top, bottom, left, right = padded.margins
    return builder.pad(gradient, padded.padded_shape, (-top, -bottom, -left, -right))


@pass_back.register
def _batch_mean(mean: op.BatchMean, gradient: Operation, place: int) -> Operation:
    return builder.batch_mean(gradient.name, gradient)


@pass_back.register
def _slice(piece: op.Slice, gradient: Operation, place: int) -> Operation:
    sizes = piece.start, piece.source.size - piece.start - piece.size
    before, after = map(zeros, sizes)
    return join(gradient.name, [x for x in (before, gradient, after) if x.size])


@pass_back.register
def _join(whole: op.Join, gradient: Operation, place: int) -> Operation:
    start = sum(x.size for x in whole.sources[:place])
    return part(gradient, range(start, start + whole.sources[place].size))
