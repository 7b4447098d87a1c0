"""Rows that occur more than once in a table."""

from collections.abc import Iterable

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.table import Column, Table
from nnspec.table.column import Rows
from nnspec.table.dates import to_utc

MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that multiplying by it loses nothing
_HALF_WIDTH = np.array(32, np.uint64)  # an array, since NumPy would make a scalar one at each use
_FEW_LEVELS = 20
_FEW_COLUMNS = 4
_OFTEN = 0.1


def comparison_keys(column: Column, rows: Rows = slice(None), as_doubles: bool = False) -> Floats:
    """Gives a number for each cell, equal where the cells mean the same, and NaN for a gap."""
    if column.kind == "number" and (as_doubles or not column.has_rounding_collisions):
        return to_utc(np.asarray(column.loose_numbers(), np.float64), column.offsets())[rows]
    indexes = column.labels().indexes[rows]
    return np.where(indexes < 0, np.nan, indexes)


def mix_into_hashes(hashes: Array, keys: Array) -> None:
    """Mixes one key into each row's hash, in place. Saved models depend on these very bits."""
    hashes ^= keys
    hashes *= MIXER
    hashes ^= hashes >> _HALF_WIDTH


def first_occurrences(table: Table) -> Indexes:
    """Finds, for each row, the first row that equals it, going by a 64-bit hash."""
    hashes, values = np.zeros(len(table), np.uint64), np.zeros(len(table))
    bits = values.view(np.uint64)
    for count, column in enumerate(table.columns, 1):
        np.add(comparison_keys(column), 0.0, out=values)  # which makes 0.0 of -0.0
        values[np.isnan(values)] = np.nan  # NaN has many bit patterns
        mix_into_hashes(hashes, bits)
        # Usually all rows differ, which is much quicker to find, and a few columns often show it.
        if count in (_FEW_COLUMNS, len(table.columns)):
            bits[:] = hashes
            bits.sort()
            if (bits[1:] != bits[:-1]).all():
                return np.arange(len(table))
    order = hashes.argsort()
    starts = np.flatnonzero(np.append(True, bits[1:] != bits[:-1]))
    firsts = np.empty_like(order)
    firsts[order] = np.minimum.reduceat(order, starts).repeat(np.diff(starts, append=len(order)))
    return firsts


def are_duplicates_expected(inputs: Iterable[Column]) -> bool:
    """Tells whether duplicate rows are to be expected, as the inputs have few combinations.

    New rows will then repeat the training rows too, so a score on repeats is a fair one.
    """
    combinations = 1.0
    for column in inputs:
        combinations *= _estimate_distinct_values(column)
        if combinations > len(column) + 0.5:
            return False
    return True


def have_conflicting_targets(inputs: Table, first_equal_row: Indexes) -> bool:
    """Tells whether rows with equal inputs often differ in their targets, which copies never do."""
    first_inputs = first_occurrences(inputs)
    is_shared = np.bincount(first_inputs)[first_inputs] > 1
    has_other_target = first_equal_row != first_equal_row[first_inputs]
    is_disputed = np.isin(first_inputs, first_inputs[has_other_target])
    return bool(is_disputed.sum() >= _OFTEN * is_shared.sum() > 0)


def _estimate_distinct_values(column: Column) -> float:
    """Estimates how many different values a column can take, discounting rare ones."""
    values, counts = np.unique(comparison_keys(column), return_counts=True)
    values = values[~np.isnan(values)]
    if len(values) > _FEW_LEVELS and (values % 1).any():
        return float(np.ptp(values)) / float(np.diff(values).min()) + 1
    shares = counts / len(column)
    return float(np.exp(-shares @ np.log(shares)))
