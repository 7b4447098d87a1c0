"""Simple forecasters of a series' next value, combined by how well each fits its earlier ones."""

from collections.abc import Mapping
from functools import partial
from functools import reduce as fold
from typing import Any, NamedTuple

import numpy as np

from nnspec.encoding.decomposition import SMOOTHINGS, forecast_by_decomposition
from nnspec.encoding.padded_window import Forecast, PaddedWindow, add_up, divide_by_count
from nnspec.graph import Operation
from nnspec.graph.builder import elementwise, join, part, reduce

SHARPNESS, SHARPNESS_IN_DECOMPOSITION = 4, 6  # a share falls with this power of the error
DOUBT = 0.5  # each forecaster is taken to have made so many more errors of the first one's size
SEASONS_TO_DECOMPOSE = 3  # beyond which only the plainest rule stands beside a decomposition
ERROR_MEMORY = 0.7  # beside a decomposition, of each season's errors against the next one's
SPIKE = 4  # times the next largest value
LEAST_ERROR, FIRST_ERROR = 0.002, 0.1  # of the series' size: at any length, and with one value


class Combination(NamedTuple):
    """The operations that give the combined forecast, its likely error and its members."""

    forecast: Operation
    error: Operation
    members: Operation


class Rule(NamedTuple):
    """A weighted sum of earlier values. If it `drifts`, its mean error so far is added."""

    weights: Mapping[int, float]  # by the periods back
    drifts: bool = False


def list_rules(season: int, length: int, decomposes: bool) -> list[Rule]:
    """Lists the rules that a window of this length can judge.

    Beside a decomposition, which needs over two seasons, they are those that need only one.
    """
    last, three = {1: 1.0}, dict.fromkeys((1, 2, 3), 1 / 3)
    rules = [] if decomposes else [Rule(last), Rule(last, True), Rule({}, True), Rule(three)]
    if season > 1:
        rules += [Rule({season: 1.0}), Rule({season: 1.0}, True)]
        rules.append(Rule({1: 0.6, season: 1.0, season + 1: -0.6}))
        rules += [] if decomposes else [Rule({season: 0.5, 2 * season: 0.5}, True)]
    return [x for x in rules if max(x.weights, default=0) < length]


def count_forecasters(season: int, length: int, decomposes: bool) -> int:
    return 2 * len(SMOOTHINGS) * decomposes + len(list_rules(season, length, decomposes))


def combine_forecasts(
    values: Operation, size: Operation, season: int, decomposes: bool
) -> Combination:
    """Builds the combination for two or more values of this mean `size`."""
    window = PaddedWindow.of(values, ERROR_MEMORY ** (1 / max(season, 2)) if decomposes else 1)
    deepest = reduce("deepest", "max", elementwise("depths", np.negative, values))
    built = list(forecast_by_decomposition(window, season, deepest)) if decomposes else []
    for rule in list_rules(season, values.size, decomposes):
        forecast = _apply_rule(window, *rule)
        # A rule that adds a change would swamp the trough of a strong season.
        if decomposes and (rule.drifts or len(rule.weights) > 1):
            forecast = _withdraw(forecast, window, SEASONS_TO_DECOMPOSE * season)
        built.append(forecast)
    members, totals, counts, spreads = (join("simple", list(x)) for x in zip(*built, strict=True))
    usual = elementwise("usual", divide_by_count, part(totals, range(1)), part(counts, range(1)))
    errors = elementwise("errors", _estimate_error, totals, counts, usual, size)
    sharpness = SHARPNESS_IN_DECOMPOSITION if decomposes else SHARPNESS
    merits = elementwise(
        "merits", partial(_find_merit, sharpness), errors, part(errors, range(1)), counts
    )
    shares = elementwise("shares", np.divide, merits, reduce("merit", "sum", merits))
    combined, error, spread = (add_up(np.multiply, shares, x) for x in (members, errors, spreads))
    return Combination(
        elementwise("base", lambda x, y: np.where(y > 0, x, np.maximum(x, 0)), combined, deepest),
        elementwise(
            "error",
            lambda x, y, n, by: by * (x + FIRST_ERROR * y / (n * n)),
            error,
            size,
            window.known,
            spread,
        ),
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


def _apply_rule(window: PaddedWindow, weights: Mapping[int, float], drifts: bool) -> Forecast:
    """Builds the forecast of a weighted sum. If it `drifts`, its mean error so far is added."""
    values, depth = window.values, max(weights, default=0)
    tried = values.size - depth

    def weigh(start: int, count: int) -> Operation | float:
        terms = [
            elementwise("term", np.multiply, part(values, range(start + x, start + x + count)), y)
            for x, y in weights.items()
        ]
        return fold(lambda x, y: elementwise("terms", np.add, x, y), terms) if terms else 0.0

    counts = part(window.weigh_errors(depth), range(tried))
    count = reduce("count", "sum", counts)
    misses = elementwise("misses", np.subtract, part(values, range(tried)), weigh(0, tried))
    drift: Operation | float = 0.0
    if drifts:
        drift = elementwise("drift", divide_by_count, add_up(np.multiply, misses, counts), count)
        count = elementwise("free", np.subtract, count, 1.0)
    total = add_up(lambda x, y, by: by * abs(x - y), misses, drift, counts)
    return Forecast(elementwise("forecast", np.add, weigh(-1, 1), drift), total, count)


def _withdraw(forecast: Forecast, window: PaddedWindow, most: int) -> Forecast:
    """Returns the forecast as an untried one, wherever over `most` values are known."""
    operands = forecast.free_errors, window.known, most
    free = elementwise("free", lambda x, known, most: np.where(known > most, 0, x), *operands)
    return forecast._replace(free_errors=free)


def _estimate_error(total: Any, count: Any, usual: Any, size: Any) -> Any:
    return (total + DOUBT * usual) / (np.maximum(count, 0) + DOUBT) + LEAST_ERROR * size


def _find_merit(sharpness: int, error: Any, first: Any, count: Any) -> Any:
    """Returns a forecaster's share before scaling. One that is untried has almost none."""
    ratio = np.where(error > 0, first / np.where(error > 0, error, 1), 1)
    return np.where(count > 0, ratio**sharpness, 1e-9)
