"""Forecasts of a series' next value by exponential smoothing, with its season taken out."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from nnspec.encoding.padded_window import Forecast, PaddedWindow, add_up, divide_by_count
from nnspec.graph import Operation
from nnspec.graph.builder import elementwise, part, reduce, take, tile

SMOOTHINGS = (1.0, 0.3, 0.06)  # the shares of the latest value in a level
OUTLIER = 4  # times the values round it
SEASON_MEMORY = 0.8  # each season counts for this share of the one after it


def forecast_by_decomposition(
    window: PaddedWindow, season: int, deepest: Operation
) -> Iterator[Forecast]:
    """Yields two forecasts for each of `SMOOTHINGS`. `deepest` is minus the least value."""
    is_seasonal = season > 1 and window.values.size > 2 * season
    return _smooth_out_of_season(window, season, deepest) if is_seasonal else _smooth(window)


def remove_outliers(window: PaddedWindow, season: int) -> Operation:
    """Builds the values with each lone spike or dip replaced by that of the season before.

    Such a value is far above, or far below, the two beside it and those round it in the seasons
    before and after. A dip counts only among values that are positive and alike.
    """
    values, places, known = window.values, window.places, window.known

    def find_largest_neighbour(values: Operation) -> Operation:
        later, earlier = (window.shift(values, x) for x in (-1, 1))
        beside = elementwise("beside", _pick_larger, earlier, later, places)
        round_it = elementwise("round_it", np.maximum, beside, values)
        before, after = (window.shift(round_it, x) for x in (season, -season))
        nearer = elementwise("nearer", _pick_larger, beside, after, 1.0 * (places >= season))
        return elementwise("neighbours", _pick_larger, nearer, before, has_season_before)

    def mend(
        x: Any, high: Any, depth: Any, before: Any, after: Any, has_before: Any, is_tried: Any
    ) -> Any:
        is_spike = (x > OUTLIER * high) & (high > 0)
        is_dip = (OUTLIER * x < -depth) & (high < -OUTLIER * depth)
        return np.where(
            (is_spike | is_dip) & (is_tried > 0), np.where(has_before > 0, before, after), x
        )

    has_season_before = window.mark_known(season)
    high, depth = map(find_largest_neighbour, (values, elementwise("depths", np.negative, values)))
    before, after = (window.shift(values, x) for x in (season, -season))
    is_tried = elementwise(
        "is_tried", lambda x, n: np.where(n < 2 * season, 0, x), window.mark_known(1), known
    )
    return elementwise(
        "mended", mend, values, high, depth, before, after, has_season_before, is_tried
    )


def _pick_larger(x: Any, other: Any, counts: Any) -> Any:
    """Returns `x`, or else `other` if that is larger and `counts` is above 0."""
    return np.where(counts > 0, np.maximum(x, other), x)


def _smooth(window: PaddedWindow, factors: Operation | float = 1.0) -> Iterator[Forecast]:
    """Yields the forecasts of exponential smoothing, each without and with the window's slope.

    Each value's error is multiplied by its factor.
    """
    values, known, places = window.values, window.known, window.places
    oldest = part(values, range(values.size - 1, values.size))
    heights = elementwise("heights", np.subtract, values, oldest)  # so the padding is 0
    moment = add_up(lambda x, at, n: x * ((n - 1) / 2 - at), heights, places, known)
    slope = elementwise("slope", lambda x, n: divide_by_count(12 * x, n**3 - n), moment, known)
    count = reduce("count", "sum", weights := window.weigh_errors(1))
    weights = elementwise("factors", np.multiply, weights, factors)
    for share in SMOOTHINGS:
        levels = _sum_with_decay(window, heights, 1 - share)

        def lag_behind(count: Any, share: float = share) -> Any:
            """Returns the periods by which a level of so many values trails a line's next value."""
            return 1 if share == 1 else (1 - np.exp(count * math.log(1 - share))) / share

        misses = elementwise(
            "misses", lambda x, y, by: x - by * y, heights, window.shift(levels, 1), share
        )
        level = elementwise(
            "level", lambda x, y, by: x + by * y, oldest, part(levels, range(1)), share
        )
        total = add_up(lambda x, by: by * abs(x), misses, weights)
        yield Forecast(level, total, count)
        yield Forecast(
            elementwise("drifted", lambda x, by, n: x + by * lag_behind(n), level, slope, known),
            add_up(
                lambda x, by, n, at, counts: (
                    counts * abs(x - by * lag_behind(np.maximum(n - at, 0)))
                ),
                *(misses, slope, known, places + 1, weights),
            ),
            elementwise("free", np.subtract, count, 1),
        )


def _sum_with_decay(window: PaddedWindow, heights: Operation, decay: float) -> Operation:
    """Builds each height plus `decay` times that sum for the one before. The oldest must be 0."""
    periods = 1  # each pass doubles the heights that a sum has taken in
    while decay and periods < heights.size:
        earlier = window.shift(heights, periods)
        heights = elementwise("sums", lambda x, y, by: x + by * y, heights, earlier, decay**periods)
        periods *= 2
    return heights


def _smooth_out_of_season(
    window: PaddedWindow, season: int, deepest: Operation
) -> Iterator[Forecast]:
    """Yields the forecasts of `_smooth` with the season taken out first, and put back after.

    The season is a factor in a window of positive values, and otherwise a term.
    """

    def add(x: Any, effect: Any, deepest: Any) -> Any:
        return np.where(deepest < 0, x * np.exp(np.where(deepest < 0, effect, 0)), x + effect)

    def take_log(x: Any, deepest: Any) -> Any:
        return np.where(deepest < 0, np.log(np.where(deepest < 0, x, 1)), x)

    values, known = window.values, window.known
    additive = PaddedWindow(elementwise("additive", take_log, values, deepest), known)
    effects, strength = _estimate_season(additive, season)
    each = tile(effects, values.size)
    adjusted = elementwise("adjusted", lambda x, y, z: add(x, -y, z), values, each, deepest)
    oldest = add_up(lambda x, at, n: np.where(at == n, x, 0), adjusted, window.places + 1, known)
    padded = elementwise(
        "padded", lambda x, y, by: np.where(by > 0, x, y), adjusted, oldest, window.mark_known()
    )
    factors = elementwise("factors", lambda x, y: np.exp(np.where(y < 0, x, 0)), each, deepest)
    coming = part(effects, range(season - 1, season))
    # The effects were fitted to the same values, which flatters the errors where there are few.
    doubt = elementwise(
        "doubt", lambda x, n: 1 + divide_by_count(x, n / season - 1), strength, known
    )
    usual, next_factor = (
        reduce("factors", "sum", part(factors, range(season))),
        part(factors, range(season - 1, season)),
    )
    spread = elementwise("spread", lambda x, y: x * season / y, next_factor, usual)
    for value, total, free, _ in _smooth(replace(window, values=padded), factors):
        restored = elementwise("restored", add, value, coming, deepest)
        yield Forecast(restored, elementwise("doubted", np.multiply, total, doubt), free, spread)


def _estimate_season(window: PaddedWindow, season: int) -> tuple[Operation, Operation]:
    """Builds the effects of the latest season's periods, by classical decomposition.

    They are shrunk by the share of their variance that is not noise, which is also returned.
    """
    values, places, half = window.values, window.places, season // 2
    sums = _sum_runs(window, values, season)
    around = window.shift(sums, -half), window.shift(sums, half + 1 - season)
    is_centred = elementwise(
        "is_centred", np.multiply, window.mark_known(half), 1.0 * (places >= half)
    )
    rests = elementwise("rests", lambda x, y, z: x - (y + z) / (2 * season), values, *around)
    weights = elementwise("weights", np.multiply, is_centred, SEASON_MEMORY ** (places / season))
    weighted = elementwise("weighted", np.multiply, rests, weights)
    totals, shares = (_sum_by_period(x, season) for x in (weighted, weights))
    means = elementwise("means", lambda x, y: x / np.maximum(y, 1e-9), totals, shares)
    count = reduce("count", "sum", is_centred)
    noise = add_up(lambda x, y, by: by * (x - y) ** 2, rests, tile(means, values.size), is_centred)
    effects = elementwise(
        "effects", lambda x, y: x - y / season, means, reduce("all", "sum", means)
    )

    def find_strength(noise: Any, signal: Any, count: Any) -> Any:
        chance = divide_by_count(
            divide_by_count(noise, count - season) * season * (season - 1), count
        )
        is_clear = (count > season) & (signal > chance)
        return np.where(is_clear, 1 - chance / np.where(is_clear, signal, 1), 0)

    strength = elementwise("strength", find_strength, noise, add_up(np.square, effects), count)
    return elementwise("shrunk", np.multiply, effects, strength), strength


def _sum_runs(window: PaddedWindow, values: Operation, length: int) -> Operation:
    """Builds the sum of each value and those before it, `length` in all."""
    if length == 1:
        return values
    halves = _sum_runs(window, values, length // 2)
    sums = elementwise("runs", np.add, halves, window.shift(halves, length // 2))
    return (
        elementwise("runs", np.add, sums, window.shift(values, length - 1)) if length % 2 else sums
    )


def _sum_by_period(values: Operation, season: int) -> Operation:
    """Builds a sum for each period of the season. The last value, which must be 0, fills it out."""
    places = np.arange(math.ceil(values.size / season) * season).reshape(-1, season).T
    return reduce(
        "periods", "sum", take(values, np.minimum(places.ravel(), values.size - 1)), season
    )
