"""Arrays of any shape on top of the graph's flat vectors, with their sums and matrix products.

Reshaping, transposing and slicing change only a view's places. Elements move when something needs
them in another order than they have.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nnspec.arrays import Indexes
from nnspec.graph.builder import take
from nnspec.graph.operations import MatMul, Operation, Reduce, Reduction


class View(NamedTuple):
    """The array `source[places]`."""

    source: Operation
    places: Indexes

    @staticmethod
    def of(source: Operation, *shape: int) -> View:
        return View(source, np.arange(source.size).reshape(shape))

    @property
    def transposed(self) -> View:
        """With its last two axes exchanged."""
        return View(self.source, self.places.swapaxes(-1, -2))

    @property
    def is_in_order(self) -> bool:
        return np.array_equal(self.places.ravel(), np.arange(self.source.size))

    def flat(self) -> Operation:
        """Returns the operation that has the elements row by row."""
        return take(self.source, self.places.ravel())


def reduced(name: str, reduction: Reduction, groups: View) -> Operation:
    """Builds the sum or the maximum of each row of a matrix."""
    source, (size, length) = groups.source, groups.places.shape
    if length == 1:
        return groups.flat()
    places = np.sort(groups.places)
    stride = int(places[0, 1] - places[0, 0])
    is_tidy = places.size == source.size and stride > 0 and size % stride == 0
    if not (is_tidy and np.array_equal(places, members(size, length, stride))):
        source, stride = groups.flat(), 1
    return Reduce(name, size, (source,), double=source.double, reduction=reduction, stride=stride)


def members(size: int, length: int, stride: int) -> Indexes:
    """Returns, for each element of a Reduce, the places of those that it is made from."""
    return np.arange(size * length).reshape(-1, length, stride).swapaxes(1, 2).reshape(size, length)


def multiplied(name: str, left: View, right: View) -> View:
    """Multiplies two stacks of matrices, in the form that moves the fewest elements."""
    (count, rows, depth), columns = left.places.shape, right.places.shape[-1]
    is_turned = not left.is_in_order and left.transposed.is_in_order
    # A B is the transpose of Bᵀ Aᵀ.
    if (is_turned and columns == 1) or (left.transposed.is_in_order and not right.is_in_order):
        return multiplied(name, right.transposed, left.transposed).transposed
    sources = left.source if is_turned else left.flat(), right.flat()
    shape = count, rows, depth, columns
    product = MatMul(name, count * rows * columns, sources, shape=shape, is_turned=is_turned)
    return View.of(product, count, rows, columns)


def factors(product: MatMul) -> tuple[View, View]:
    """Returns the two stacks of matrices that a product multiplies."""
    (left, right), (count, rows, depth, columns) = product.sources, product.shape
    second = View.of(right, count, depth, columns)
    if product.is_turned:
        return View.of(left, count, depth, rows).transposed, second
    return View.of(left, count, rows, depth), second
