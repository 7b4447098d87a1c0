"""Numbers such as -9999 that stand for a missing value."""

import re
from itertools import product

import numpy as np

from nnspec.arrays import Floats
from nnspec.table.column import Column
from nnspec.table.numerals import spell

# Nines, eights and sevens, a round negative number, and the ends of the integer types.
_CUSTOMARY = re.compile(
    r"-?(?:9+\.?9+[78]?|8{3,}|7{3,})|-(?:[19]|99+0+|[1-9]00+|3276[78]|214748364[78])"
    r"|32767|65535|2147483647"
)
_MOST_AT_AN_END = 2
_FEWEST_OTHERS = 5  # distinct values, to tell what is usual
_ROWS_FOR_FEW = 20  # that show fewer values to be all there are, as with a flag's 0 and 1
_FAR_FROM_FEW = 20  # widths of their range


def missing_codes(column: Column) -> list[float]:
    """The values at the ends of a column's range that lie too far out to be measurements."""
    if column.kind != "number" or column.style.noun != "number":
        return []
    numbers = column.loose_numbers()
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    fewest = 2 if counts.sum() >= _ROWS_FOR_FEW else _FEWEST_OTHERS
    # Most first, since one code hides another by widening the range.
    for low, high in product(range(_MOST_AT_AN_END, -1, -1), repeat=2):
        others = values[low : len(values) - high]
        ends = [*range(low), *range(len(values) - high, len(values))]
        if len(others) >= fewest and all(
            _is_code(float(values[end]), counts[end] > 1, others) for end in ends
        ):
            return [float(values[end]) for end in ends]
    return []


def input_codes(column: Column) -> list[float]:
    """The codes in an input. A lone outlier that is no usual code is left to its encoder."""
    if column.kind != "number":
        return []
    numbers = np.ascontiguousarray(column.loose_numbers())
    low, high = float(np.fmin.reduce(numbers)), float(np.fmax.reduce(numbers))
    holds_bytes = low >= 0 and high <= 255  # such as pixels, whose bright ones may be rare

    def is_suspect(value: float) -> bool:
        return is_customary(value) or (
            not holds_bytes and int(np.count_nonzero(numbers == value)) > 1
        )

    if not low < high or not (is_suspect(low) or is_suspect(high)):
        return []
    return list(filter(is_suspect, missing_codes(column)))


def is_customary(code: float) -> bool:
    return bool(_CUSTOMARY.fullmatch(spell(code)))


def _is_code(value: float, is_repeated: bool, others: Floats) -> bool:
    """`others` are distinct and sorted, so that a mass of zeros does not narrow their spread."""
    low, high = float(others[0]), float(others[-1])
    distance = max(low - value, value - high) / (high - low)  # in widths of their range
    if len(others) < _FEWEST_OTHERS:
        return is_customary(value) and bool(distance > _FAR_FROM_FEW)
    if is_customary(value) and is_repeated:
        is_only_negative = value < -1 and low >= 0
        return is_only_negative or distance > (0.5 if value < 0 else 2)
    if is_customary(value):
        return distance > 10
    middle_half = float(others[3 * len(others) // 4]) - float(others[len(others) // 4])
    has_light_tails = len(others) >= 2 * _FEWEST_OTHERS and high - low < 10 * middle_half
    return bool(value != 0 and has_light_tails and distance > (20 if is_repeated else 200))
