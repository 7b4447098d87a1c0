"""Proves from a formula's structure that its value never falls as `x` rises.

The line is cut at 0 and wherever the formula compares with a constant. On each piece, rules such as
"a sum of rising terms rises" give each node's direction. What they cannot prove counts as false.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nnspec.arrays import Floats
from nnspec.formula.node import PRIMITIVES, Node, fold, walk

_FARTHEST = 1e150  # whose square is finite
_COMPARISONS = ("less", "less_equal")
# These follow their operands, if no two of those go opposite ways.
_RISING = {"add", "minimum", "maximum", "and", "or", "floor", "sqrt", "log", "log1p"}
_RISING |= {"exp", "expm1", "tanh", "erf", "sigmoid", "softplus"}


class Trend(NamedTuple):
    """How a node moves across one piece of the line."""

    direction: float  # 1 if it never falls, -1 if it never rises, and 0 if it is constant
    ends: Floats  # its first value and its last

    @property
    def sign(self) -> float:
        """The sign that its values share, or NaN if they have both."""
        return 1 if self.ends.min() >= 0 else -1 if self.ends.max() <= 0 else math.nan


def never_falls(root: Node) -> bool:
    """Tells whether a formula of the one variable `x` is provably non-decreasing."""
    values: list[float] = []
    for piece in _cut_line(root):
        with np.errstate(all="ignore"):
            trend = fold([root], partial(_find_trend, piece))[root]
        if trend is None or trend.direction < 0:
            return False
        values += trend.ends.tolist()
    return all(before <= after for before, after in pairwise(values))


def _cut_line(root: Node) -> Iterator[Floats]:
    """Yields the ends of each piece in order. Each cut is a piece by itself."""
    compared = (
        x for node in walk([root]) if node.operation in _COMPARISONS for x in node.arguments
    )
    cuts = {x.value for x in compared if x.operation == "constant" and abs(x.value) < _FARTHEST}
    for start, end in pairwise([-_FARTHEST, *sorted(cuts | {0.0}), _FARTHEST]):
        yield np.nextafter([start, end], [end, start])
        yield np.array([end, end])


def _find_trend(piece: Floats, node: Node, operands: list[Trend | None]) -> Trend | None:
    """Returns a node's trend on a piece, given those of its operands, or None if it is unknown."""
    if node.operation == "constant":
        return Trend(0, np.full(2, node.value))
    if node.operation == "variable":
        return Trend(float(piece[0] < piece[1]), piece) if node.value == "x" else None
    if node.operation == "where":
        test, if_true, if_false = operands
        return None if test is None or test.direction else if_true if test.ends[0] else if_false
    known = [operand for operand in operands if operand is not None]
    if len(known) < len(operands):
        return None
    ends = np.asarray(PRIMITIVES[node.operation][1](*(x.ends for x in known)), np.float64)
    moves = {move for move in _list_moves(node, known) if move}
    if len(moves) > 1 or np.isnan([*ends, *moves]).any():
        return None
    is_settled = node.is_boolean and ends[0] == ends[1]
    return Trend(moves.pop() if moves and not is_settled else 0, ends)


def _list_moves(node: Node, operands: Sequence[Trend]) -> Iterator[float]:
    """Yields the direction in which each operand that varies moves the node; NaN if unknown."""
    first, last = operands[0], operands[-1]
    effects: Sequence[float] = [1 if node.operation in _RISING else math.nan] * len(operands)
    match node.operation:
        case "negative" | "not":
            effects = [-1]
        case "absolute":
            effects = [first.sign]
        case "subtract":
            effects = 1, -1
        case "less" | "less_equal":
            effects = -1, 1
        case "multiply":
            effects = last.sign, first.sign
        case "divide" if _is_squashing(*node.arguments):
            effects = 1, 0
        case "divide" if last.ends.all():
            effects = last.sign, -first.sign * abs(last.sign)
    return (
        x.direction * effect for x, effect in zip(operands, effects, strict=True) if x.direction
    )


def _is_squashing(top: Node, bottom: Node) -> bool:
    """Tells whether a quotient is u / (a + |u|) or u / √(a + u² / b), with a and b above 0."""
    match bottom:
        case Node("add", (Node("constant", _, a), Node("absolute", (u,)))):
            return u is top and a > 0
        case Node("sqrt", (Node("add", (Node("constant", _, a), Node("divide", (square, b)))),)):
            is_square = square.operation == "multiply" and square.arguments == (top, top)
            return is_square and b.operation == "constant" and min(a, b.value) > 0
    return False
