"""A training range with few digits, so that its ends are no row's exact values."""

import math
from collections.abc import Callable

from nnspec.table import Style

_DIGITS = 3  # that are kept of a number, or of the range that it lies in
_MINUTE = 1 / 1440


def round_range(low: float, high: float, style: Style) -> tuple[float, float]:
    """Rounds a range outwards."""
    width = high - low
    return round_value(low, width, style, math.floor), round_value(high, width, style, math.ceil)


def round_value(value: float, width: float, style: Style, way: Callable[[float], int]) -> float:
    """Rounds a value from a range of this width to one that a person might type."""
    if style.noun != "number":
        unit = 1 if style.is_date and style.whole else _MINUTE
        return way(round(value / unit, 4)) * unit
    size = min(filter(None, (abs(value), width)), default=1)
    power = max(math.floor(math.log10(size)) + 1 - _DIGITS, 0 if style.whole else -300)
    return float(f"{way(round(value / 10.0**power, 4))}e{power}")
