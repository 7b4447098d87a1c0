"""Numbers such as -9999 that stand for a missing value."""

import re
from itertools import product

import numpy as np

from nnspec.arrays import Floats
from nnspec.table import Column
from nnspec.table.numerals import spell

# Nines, eights and sevens, a round negative number, and the ends of the integer types.
_CUSTOMARY = re.compile(
    r"-?(?:9+\.?9+[78]?|8{3,}|7{3,})|-(?:[19]|99+0+|[1-9]00+|3276[78]|214748364[78])"
    r"|32767|65535|2147483647"
)
_MOST_AT_AN_END = 2
_FEWEST_OTHERS = 5  # distinct values, to tell what is usual


def missing_codes(column: Column) -> list[float]:
    """The values at the ends of a column's range that lie too far out to be measurements."""
    if column.kind != "number" or column.style.noun != "number":
        return []
    numbers = column.loose_numbers()
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    # Most first, since one code hides another by widening the range.
    for low, high in product(range(_MOST_AT_AN_END, -1, -1), repeat=2):
        others = values[low : len(values) - high]
        ends = [*range(low), *range(len(values) - high, len(values))]
        if len(others) >= _FEWEST_OTHERS and all(
            _is_code(float(values[end]), counts[end] > 1, others) for end in ends
        ):
            return [float(values[end]) for end in ends]
    return []


def is_customary(code: float) -> bool:
    return bool(_CUSTOMARY.fullmatch(spell(code)))


def _is_code(value: float, is_repeated: bool, others: Floats) -> bool:
    """`others` are distinct and sorted, so that a mass of zeros does not narrow their spread."""
    low, high = float(others[0]), float(others[-1])
    distance = max(low - value, value - high) / (high - low)  # in widths of their range
    if is_customary(value) and is_repeated:
        is_only_negative = value < -1 and low >= 0
        return is_only_negative or distance > (0.5 if value < 0 else 2)
    if is_customary(value):
        return distance > 10
    middle_half = others[3 * len(others) // 4] - others[len(others) // 4]
    has_light_tails = len(others) >= 2 * _FEWEST_OTHERS and high - low < 10 * middle_half
    return bool(value != 0 and has_light_tails and distance > (20 if is_repeated else 200))
