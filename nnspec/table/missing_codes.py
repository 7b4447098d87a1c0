"""Numbers such as -9999 that stand for a missing value."""

import re
from collections.abc import Callable, Sequence
from itertools import product, takewhile

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.table.column import Column
from nnspec.table.numerals import spell, widened

# Nines, eights and sevens, a round negative number, and the ends of the integer types.
_CUSTOMARY = re.compile(
    r"-?(?:9+\.?9+[78]?|8{3,}|7{3,})|-(?:[19]|99+0+|[1-9]00+|3276[78]|214748364[78])"
    r"|32767|65535|2147483647"
)
_MOST_AT_AN_END = 2
_MOST_IN_A_SERIES = 9  # of codes for several kinds of gap, such as -999, -998 and -997
_REPEATED_DIGIT = re.compile(r"-?(\d)\1\1+")
_FEWEST_OTHERS = 5  # distinct values, to tell what is usual
_ROWS_FOR_FEW = 20  # that show fewer values to be all there are, as with a flag's 0 and 1
_FAR_FROM_FEW = 20  # widths of their range
_LIKELY_AMOUNTS = (-999, 9999)  # between these, it takes more than one series to show up a code
_MOST_SERIES = 25  # in which one value is judged


def missing_codes(column: Column) -> list[float]:
    """Returns a column's extreme values, such as -9999, that seem to stand for a missing value."""
    if column.kind != "number" or column.style.noun != "number":
        return []
    numbers = column.loose_numbers()
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    fewest = 2 if counts.sum() >= _ROWS_FOR_FEW else _FEWEST_OTHERS
    lowest, highest = (widened(x[:_MOST_IN_A_SERIES]).tolist() for x in (values, values[::-1]))
    most = (max(_MOST_AT_AN_END, len(_leading_missing_codes(end))) for end in (lowest, highest))
    # Most first, since one code hides another by widening the range.
    for low, high in product(*(range(count, -1, -1) for count in most)):
        others = values[low : max(0, len(values) - high)]
        low_end_fits = len(others) >= fewest and _are_codes(lowest[:low], counts[:low], others)
        if low_end_fits and _are_codes(highest[:high], counts[::-1][:high], others):
            return sorted(map(float, lowest[:low] + highest[:high]))
    return []


def _leading_missing_codes(end: Sequence[float]) -> list[float]:
    """Returns the first values of `end` that look like missing-value codes, like -999 or -997."""
    # Several round numbers are more likely to be amounts.
    usual = [value for value in end if value % 100 and is_common_missing_code(float(value))]

    def belongs(value: float) -> bool:
        is_near = any(abs(value - code) < _MOST_IN_A_SERIES for code in usual) and value % 1 == 0
        return value in usual or is_near or bool(_REPEATED_DIGIT.fullmatch(spell(float(value))))

    return list(takewhile(belongs, end)) if usual else []


def _are_codes(end: Sequence[float], counts: Indexes, others: Floats) -> bool:
    """Tells whether the values at one end of a column's range are all codes for missing values."""
    if len(end) > 1 and len(_leading_missing_codes(end)) == len(end):
        gap = min(abs(end[-1] - float(others[0])), abs(end[-1] - float(others[-1])))
        is_apart = gap > min(abs(end[0] - end[-1]) + 1, _MOST_IN_A_SERIES)
        if is_apart and _is_missing_code(float(end[-1]), True, counts.max() > 1, others):
            return True
    return len(end) <= _MOST_AT_AN_END and all(
        _is_missing_code(float(value), is_common_missing_code(float(value)), count > 1, others)
        for value, count in zip(end, counts, strict=True)
    )


def input_missing_codes(column: Column) -> list[float]:
    """Returns an input's `missing_codes`, except for outliers that are just unusual values."""
    if column.kind != "number":
        return []
    numbers = np.ascontiguousarray(column.loose_numbers())
    low, high = map(float, widened(column.extremes))
    holds_bytes = low >= 0 and high <= 255  # such as pixels, whose bright ones may be rare

    def is_suspect(value: float) -> bool:
        return is_common_missing_code(value) or (
            not holds_bytes and int(np.count_nonzero(numbers == value)) > 1
        )

    if not low < high or not (is_suspect(low) or is_suspect(high)):
        return []
    codes = missing_codes(column)
    in_series = _leading_missing_codes(codes) + _leading_missing_codes(codes[::-1])
    return [code for code in codes if code in in_series or is_suspect(code)]


def find_codes_within_series(
    column: Column, series: Indexes | None, judge: Callable[[Column], list[float]]
) -> list[float]:
    """Returns the values that `judge` takes for codes within most of the series that hold them.

    Series may differ in size, so what is far from all the others may be usual in its own.
    """
    overall = judge(column)
    if series is None or column.kind != "number":
        return overall
    numbers = widened(column.loose_numbers())
    ends = np.full((2, series.max() + 1), np.nan)
    np.fmin.at(ends[0], series, numbers)
    np.fmax.at(ends[1], series, numbers)
    is_large = (ends <= _LIKELY_AMOUNTS[0]) | (ends >= _LIKELY_AMOUNTS[1])
    large = np.unique(ends[is_large & (ends % 100 != 0)]).tolist()

    def is_code(value: float) -> bool:
        owners = np.unique(series[numbers == value])[:_MOST_SERIES]
        votes = sum(is_code_in(value, np.flatnonzero(series == owner)) for owner in owners)
        return 2 * votes > len(owners)

    def is_code_in(value: float, rows: Indexes) -> bool:
        others = np.setdiff1d(numbers[rows], [value, *overall])
        if np.count_nonzero(~np.isnan(others)) < _FEWEST_OTHERS:  # too few to tell what is usual
            return value in overall and any(map(is_common_missing_code, overall))
        return value in judge(column.take(rows))

    return sorted(filter(is_code, {*overall, *filter(is_common_missing_code, large)}))


def is_common_missing_code(code: float) -> bool:
    return bool(_CUSTOMARY.fullmatch(spell(code)))


def _is_missing_code(value: float, is_usual: bool, is_repeated: bool, others: Floats) -> bool:
    """Tells whether a value is so far from the sorted, distinct `others` that it codes a gap."""
    low, high = float(others[0]), float(others[-1])
    distance = max(low - value, value - high) / (high - low)  # in widths of their range
    if len(others) < _FEWEST_OTHERS:
        return is_usual and bool(distance > _FAR_FROM_FEW)
    if is_usual and is_repeated:
        is_only_negative = value < -1 and low >= 0
        return is_only_negative or distance > (0.5 if value < 0 else 2)
    if is_usual:
        return distance > 10
    middle_half = float(others[3 * len(others) // 4]) - float(others[len(others) // 4])
    has_light_tails = len(others) >= 2 * _FEWEST_OTHERS and high - low < 10 * middle_half
    return bool(value != 0 and has_light_tails and distance > (20 if is_repeated else 200))
