"""What a glance at the cells tells of a table whose targets are numbers."""

import math
from collections.abc import Sequence

import numpy as np

from nnspec.table import Column

NEARLY_EXACT = 0.99  # an R²
MOST_ROWS, MOST_INPUTS = 2000, 200  # to which a line is fitted


def is_measured(inputs: Sequence[Column], targets: Sequence[Column], rows: int) -> bool:
    """Whether most answers differ and some input is more than a switch, unlike a truth table."""
    return all(2 * _levels(x) > rows for x in targets) and any(_levels(x) > 2 for x in inputs)


def is_straight(inputs: Sequence[Column], target: Column) -> bool:
    """Whether least squares fits the target nearly exactly, on a sample of the whole rows."""
    if not 0 < len(inputs) <= MOST_INPUTS:
        return False
    sample = slice(None, None, math.ceil(len(target) / MOST_ROWS))
    cells = np.column_stack([each.take(sample).numbers() for each in (*inputs, target)])
    cells = cells[np.isfinite(cells).all(axis=1)]
    if (spare := len(cells) - len(inputs) - 1) < 1:
        return False
    cells = cells / np.maximum(np.abs(cells).max(axis=0), np.finfo(float).tiny)
    x, y = np.hsplit(cells - cells.mean(axis=0), [len(inputs)])
    left = y - x @ np.linalg.lstsq(x, y, rcond=None)[0]
    return bool(np.square(left).sum() / spare <= (1 - NEARLY_EXACT) * y.var(ddof=1))


def nears_zero(target: Column) -> bool:
    """Whether its values come within a deviation of 0, and yet none is negative."""
    values = target.numbers()[~target.missing]
    if not len(values) or values.min() < 0 or not values.max():
        return False
    return bool(values.min() / values.max() < (values / values.max()).std())


def _levels(column: Column) -> int:
    return len(np.unique(column.numbers()))
