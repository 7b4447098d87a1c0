"""The diagonal of the Gauss-Newton Hessian, passed back through a graph as LeCun does it.

An operation's curvature estimates the second derivative of the loss by each of its elements. It is
passed back like a gradient, but with every slope and weight squared. That leaves out the products
of two different paths, such as two positions that share a weight.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from nnspec.arrays import Floats
from nnspec.graph import operations as op
from nnspec.graph.builder import elementwise, zeros
from nnspec.graph.gradients import pass_back, pass_back_map, propagate
from nnspec.graph.operations import Operation, Parameter


def curvatures(
    seeds: Mapping[Operation, Operation], weight_count: int
) -> dict[Operation, Operation]:
    """Returns the curvature of each operation between the parameters and those with `seeds`.

    The graph is to be run with the weights that `with_squares` gives.
    """
    return propagate(seeds, partial(_pass_back_squared, weight_count))


def with_squares(weights: Floats) -> Floats:
    """Returns the flat weights followed by their squares, which no example then has to work out."""
    return np.concatenate([weights, np.square(weights)])


def _pass_back_squared(count: int, step: Operation, curvature: Operation, place: int) -> Operation:
    """Returns the share of the curvature that goes to the source in this place."""
    match step:
        case op.Map():
            return pass_back_map(step, curvature, place, squared=True)
        case op.Dense():
            squares = (replace(x, matrix=_square_array(x.matrix, count)) for x in step.connections)
            step = replace(step, connections=tuple(squares))
        case op.MatMul() | op.Convolution():
            step = replace(step, sources=tuple(_square(x, count) for x in step.sources))
        case op.BatchMean():  # one example has little effect on it
            return zeros(step.size)
    # Any other operation only moves, picks or adds up elements, so its slopes are 0 or 1.
    return pass_back(step, curvature, place)


def _square(step: Operation, count: int) -> Operation:
    if isinstance(step, op.Weights):
        return replace(step, parameter=_square_parameter(step.parameter, count))
    if isinstance(step, op.Take):
        return replace(step, sources=(_square(step.source, count),))
    return elementwise(f"{step.name}_squared", np.square, step)


def _square_array(array: Parameter | Floats, count: int) -> Parameter | Floats:
    return _square_parameter(array, count) if isinstance(array, Parameter) else np.square(array)


def _square_parameter(parameter: Parameter, count: int) -> Parameter:
    return replace(parameter, name=f"{parameter.name}_squared", start=parameter.start + count)
