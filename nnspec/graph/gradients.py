"""Backpropagation, as more operations of the same graph.

An operation's gradient is the derivative of the loss by each of its elements. Each rule takes that,
and gives what one source's gradient gains by it. The gradient of a weight is then the gradient of
its Dense times the element that it multiplies, which the engines add up over a batch.
"""

from collections import defaultdict
from dataclasses import replace
from functools import singledispatch

import numpy as np

from nnspec.formula import Formula, Untraced
from nnspec.formula.derivative import derivative
from nnspec.formula.node import ONE, substitute, variable, variables
from nnspec.formula.tracer import Tracer, symbol
from nnspec.graph.builder import apply, constant, elementwise, join, part, reduce, repeat
from nnspec.graph.operations import (
    Dense,
    Join,
    Map,
    Operation,
    Reduce,
    Repeat,
    Slice,
    Transposed,
    learned,
    walk,
)


def gradients(output: Operation, seed: Operation) -> dict[Operation, Operation]:
    """The gradient of everything between the parameters and an output whose gradient is `seed`."""
    order = walk([output])
    wanted = {each for each in learned(order) if not each.detached}
    terms: defaultdict[Operation, list[Operation]] = defaultdict(list, {output: [seed]})
    found = {}
    for each in reversed(order):
        if each in terms:
            name = f"{each.name}_gradient"
            found[each] = elementwise(name, lambda x, *rest: sum(rest, x), *terms[each])
            for place, source in enumerate(each.sources):
                if source in wanted:
                    terms[source].append(pass_back(each, found[each], place))
    return found


@singledispatch
def pass_back(operation: Operation, gradient: Operation, place: int) -> Operation:
    """The share of the gradient that goes to the source in this place."""
    raise NotImplementedError(f"{operation} has no gradient")


@pass_back.register
def _dense(dense: Dense, gradient: Operation, place: int) -> Operation:
    source, connection = dense.sources[place], dense.connections[place]
    return Transposed(f"{source.name}_gradient", source.size, (gradient,), connection=connection)


@pass_back.register
def _map(map: Map, gradient: Operation, place: int) -> Operation:
    source, formula = map.sources[place], map.formula
    name = f"{source.name}_gradient"
    if isinstance(formula, Untraced) or "slope" in formula.outputs:
        if isinstance(formula, Formula) and formula.outputs["slope"] is ONE:
            return gradient
        slope = replace(map, name=f"{map.name}_slope", output="slope")
        return elementwise(name, np.multiply, gradient, slope)
    value = formula.outputs[map.output]
    partial = derivative(Tracer(value), symbol(map.variables[place])).node
    # Where the derivative holds the value, as that of exp does, the value is read back.
    node = (symbol("gradient") * Tracer(substitute(partial, {value: variable("value")}))).node
    known = {**map.operands, "gradient": gradient, "value": map}
    read = {key: each for key, each in known.items() if key in variables(node)}
    chained = Formula({"value": node}, formula.settings)
    share = gradient if partial is ONE else apply(name, chained, read, size=map.size)
    return reduce(name, "sum", share, source.size)  # a source of size 1 served every element


@pass_back.register
def _reduce(reduction: Reduce, gradient: Operation, place: int) -> Operation:
    if reduction.reduction != "sum":
        raise NotImplementedError(f"{reduction} has no gradient")
    return repeat(gradient, reduction.source.size)


@pass_back.register
def _repeat(repetition: Repeat, gradient: Operation, place: int) -> Operation:
    return reduce(gradient.name, "sum", gradient, repetition.source.size)


@pass_back.register
def _slice(piece: Slice, gradient: Operation, place: int) -> Operation:
    sizes = piece.start, piece.source.size - piece.start - piece.size
    before, after = (constant("zeros", np.zeros(size)) for size in sizes)
    return join(gradient.name, [each for each in (before, gradient, after) if each.size])


@pass_back.register
def _join(whole: Join, gradient: Operation, place: int) -> Operation:
    start = sum(each.size for each in whole.sources[:place])
    return part(gradient, range(start, start + whole.sources[place].size))
