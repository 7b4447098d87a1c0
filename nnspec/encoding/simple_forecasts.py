"""Simple forecasters of a series' next value, combined by how well each fits its earlier ones."""

from collections.abc import Mapping
from functools import reduce as fold
from typing import Any, NamedTuple

import numpy as np

from nnspec.graph import Operation
from nnspec.graph.builder import elementwise, join, part, reduce

SHARPNESS = 4  # a forecaster's share falls with this power of its error
DOUBT = 0.5  # each forecaster is taken to have made so many more errors of the last value's size
SPIKE = 4  # times the next largest value
LEAST_ERROR, FIRST_ERROR = 0.002, 0.1  # of the series' size: at any length, and with one value


class Forecaster(NamedTuple):
    """A weighted sum of earlier values. If it `drifts`, its mean error so far is added."""

    weights: Mapping[int, float]  # by the periods back
    drifts: bool = False


class Combination(NamedTuple):
    """The operations that give the combined forecast, its likely error and its members."""

    forecast: Operation
    error: Operation
    members: Operation


def list_forecasters(season: int, length: int) -> list[Forecaster]:
    """Lists the forecasters that a window of this length can judge. The first is the last value."""
    last = {1: 1.0}
    found = [Forecaster(last), Forecaster(last, True), Forecaster({}, True)]
    found.append(Forecaster(dict.fromkeys((1, 2, 3), 1 / 3)))
    if season > 1:
        found += [Forecaster({season: 1.0}), Forecaster({season: 1.0}, True)]
        found.append(Forecaster({1: 0.6, season: 1.0, season + 1: -0.6}))
        found.append(Forecaster({season: 0.5, 2 * season: 0.5}, True))
    return [x for x in found if max(x.weights, default=0) < length]


def combine_forecasts(values: Operation, size: Operation, season: int) -> Combination:
    """Builds the combination for two or more values, the latest first, of this mean `size`."""
    known = _count_known(values)
    built = [_build_forecast(x, values, known) for x in list_forecasters(season, values.size)]
    members, totals, counts = (join("simple", list(x)) for x in zip(*built, strict=True))
    usual = elementwise("usual", _divide, part(totals, range(1)), part(counts, range(1)))
    errors = elementwise("errors", _estimate_error, totals, counts, usual, size)
    merits = elementwise("merits", _find_merit, errors, part(errors, range(1)), counts)
    shares = elementwise("shares", np.divide, merits, reduce("merit", "sum", merits))
    forecast, error = (
        reduce("combined", "sum", elementwise("shared", np.multiply, shares, x))
        for x in (members, errors)
    )
    deepest = reduce("deepest", "max", elementwise("depths", np.negative, values))
    return Combination(
        elementwise("base", lambda x, y: np.where(y > 0, x, np.maximum(x, 0)), forecast, deepest),
        elementwise("error", lambda x, y, n: x + FIRST_ERROR * y / (n * n), error, size, known),
        members,
    )


def remove_spike(values: Operation) -> Operation:
    """Builds the values with one that dwarfs all the others replaced by the others' mean."""

    def mend(x: Any, size: Any, largest: Any, second: Any, peaks: Any, total: Any) -> Any:
        is_spike = (size > SPIKE * second) & (second > 0) & (peaks < 2) & (size >= largest)
        return np.where(is_spike, (total - x) / (values.size - 1), x)

    sizes = elementwise("sizes", np.abs, values)
    largest = reduce("largest", "max", sizes)
    is_peak = elementwise("is_peak", lambda x, top: np.where(x < top, 0.0, 1.0), sizes, largest)
    second = reduce("second", "max", elementwise("rest", lambda x, y: x * (1 - y), sizes, is_peak))
    peaks, total = reduce("peaks", "sum", is_peak), reduce("total", "sum", values)
    return elementwise("mended", mend, values, sizes, largest, second, peaks, total)


def _count_known(values: Operation) -> Operation:
    """Builds the number of values that are no padding, which repeats the oldest."""
    oldest = part(values, range(values.size - 1, values.size))
    places = np.arange(values.size) + 2.0
    ends = elementwise("ends", lambda x, y, at: np.where(x == y, 1.0, at), values, oldest, places)
    return reduce("known", "max", ends)


def _build_forecast(
    forecaster: Forecaster, values: Operation, known: Operation
) -> tuple[Operation, Operation, Operation]:
    """Builds a forecast, the sum of the sizes of its earlier errors, and how many are free."""
    depth = max(forecaster.weights, default=0)
    tried = values.size - depth

    def weigh(start: int, count: int) -> Operation | float:
        terms = [
            elementwise("term", np.multiply, part(values, range(start + x, start + x + count)), y)
            for x, y in forecaster.weights.items()
        ]
        return fold(lambda x, y: elementwise("terms", np.add, x, y), terms) if terms else 0.0

    def add_up(function: Any, *operands: Operation | float) -> Operation:
        each = elementwise("each", function, *operands)
        return reduce("sum", "sum", elementwise("counted", np.multiply, each, is_known))

    places = np.arange(tried) + float(depth)
    is_known = elementwise("is_known", lambda at, n: np.where(at < n, 1.0, 0.0), places, known)
    count, actual = reduce("count", "sum", is_known), part(values, range(tried))
    errors = elementwise("misses", np.subtract, actual, weigh(0, tried))
    drift: Operation | float = 0.0
    if forecaster.drifts:
        drift = elementwise("drift", _divide, add_up(lambda x: x, errors), count)
        count = elementwise("free", np.subtract, count, 1.0)
    forecast = elementwise("forecast", np.add, weigh(-1, 1), drift)
    return forecast, add_up(lambda x, y: abs(x - y), errors, drift), count


def _divide(total: Any, count: Any) -> Any:
    return total / np.maximum(count, 1)


def _estimate_error(total: Any, count: Any, usual: Any, size: Any) -> Any:
    return (total + DOUBT * usual) / (np.maximum(count, 0) + DOUBT) + LEAST_ERROR * size


def _find_merit(error: Any, first: Any, count: Any) -> Any:
    """Returns a forecaster's share before scaling. One that is untried has almost none."""
    ratio = np.where(error > 0, first / np.where(error > 0, error, 1), 1)
    return np.where(count > 0, ratio**SHARPNESS, 1e-9)
