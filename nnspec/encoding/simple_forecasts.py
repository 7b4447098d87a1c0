"""Simple forecasters of a series' next value, combined by how well each fits its earlier ones.

Every window here has its latest value first.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from functools import reduce as fold
from typing import Any, NamedTuple

import numpy as np

from nnspec.graph import Operation
from nnspec.graph.builder import elementwise, join, part, reduce, take, tile

SMOOTHINGS = (1.0, 0.3, 0.06)  # the shares of the latest value in a level
SEASON_MEMORY = 0.8  # each season counts for this share of the one after it
SHARPNESS = 6  # a forecaster's share falls with this power of its error
DOUBT = 0.5  # each forecaster is taken to have made so many more errors of the first one's size
SPIKE = 4  # times the next largest value
LEAST_ERROR, FIRST_ERROR = 0.002, 0.1  # of the series' size: at any length, and with one value


class Forecast(NamedTuple):
    """One forecaster's next value, and its errors within the window."""

    value: Operation
    total_error: Operation
    free_errors: Operation  # their number, less one for each figure that was fitted to them


class Combination(NamedTuple):
    """The operations that give the combined forecast, its likely error and its members."""

    forecast: Operation
    error: Operation
    members: Operation
    known: Operation  # the number of values that they were made from


@dataclass(frozen=True, eq=False)
class PaddedWindow:
    """A series' earlier values, of which any beyond the `known` ones repeat the oldest."""

    values: Operation
    known: Operation

    @cached_property
    def places(self) -> Any:
        return np.arange(self.values.size, dtype=float)

    def mark_known(self, depth: int = 0) -> Operation:
        """Builds 1 for each value that has `depth` known ones before it, and 0 for the others."""
        return elementwise("is_known", _is_below, self.places + depth, self.known)

    def shift(self, values: Operation, periods: int) -> Operation:
        """Builds the values so many periods before each, repeating the first or last at an end."""
        return take(values, np.clip(self.places + periods, 0, values.size - 1))


def count_forecasters(season: int, length: int) -> int:
    """Counts the forecasters that a window of this length can judge."""
    return 2 * len(SMOOTHINGS) + len(_list_seasonal_rules(season, length))


def combine_forecasts(values: Operation, size: Operation, season: int) -> Combination:
    """Builds the combination for two or more values of this mean `size`."""
    window = PaddedWindow(values, _count_known(values))
    deepest = reduce("deepest", "max", elementwise("depths", np.negative, values))
    is_seasonal = season > 1 and values.size > 2 * season
    built = [*(_smooth_out_of_season(window, season, deepest) if is_seasonal else _smooth(window))]
    built += [_apply_rule(window, *rule) for rule in _list_seasonal_rules(season, values.size)]
    members, totals, counts = (join("simple", list(x)) for x in zip(*built, strict=True))
    usual = elementwise("usual", _divide, part(totals, range(1)), part(counts, range(1)))
    errors = elementwise("errors", _estimate_error, totals, counts, usual, size)
    merits = elementwise("merits", _find_merit, errors, part(errors, range(1)), counts)
    shares = elementwise("shares", np.divide, merits, reduce("merit", "sum", merits))
    forecast, error = (_add_up(np.multiply, shares, x) for x in (members, errors))
    return Combination(
        elementwise("base", lambda x, y: np.where(y > 0, x, np.maximum(x, 0)), forecast, deepest),
        elementwise(
            "error", lambda x, y, n: x + FIRST_ERROR * y / (n * n), error, size, window.known
        ),
        members,
        window.known,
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


def _smooth(window: PaddedWindow) -> Iterator[Forecast]:
    """Yields the forecasts of exponential smoothing, each without and with the window's slope."""
    values, known, places = window.values, window.known, window.places
    oldest = part(values, range(values.size - 1, values.size))
    heights = elementwise("heights", np.subtract, values, oldest)  # so the padding is 0
    moment = _add_up(lambda x, at, n: x * ((n - 1) / 2 - at), heights, places, known)
    slope = elementwise("slope", lambda x, n: _divide(12 * x, n**3 - n), moment, known)
    is_tried = window.mark_known(1)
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
        total = _add_up(np.abs, misses)
        yield Forecast(level, total, elementwise("free", np.subtract, known, 1))
        yield Forecast(
            elementwise("drifted", lambda x, by, n: x + by * lag_behind(n), level, slope, known),
            _add_up(
                lambda x, by, n, at, counts: (
                    counts * abs(x - by * lag_behind(np.maximum(n - at, 0)))
                ),
                *(misses, slope, known, places + 1, is_tried),
            ),
            elementwise("free", np.subtract, known, 2),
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
    oldest = _add_up(lambda x, at, n: np.where(at == n, x, 0), adjusted, window.places + 1, known)
    padded = elementwise("padded", _choose, window.mark_known(), adjusted, oldest)
    coming = part(effects, range(season - 1, season))
    # The effects were fitted to the same values, which flatters the errors where there are few.
    doubt = elementwise("doubt", lambda x, n: 1 + _divide(x, n / season - 1), strength, known)
    for value, total, free in _smooth(PaddedWindow(padded, known)):
        restored = elementwise("restored", add, value, coming, deepest)
        yield Forecast(restored, elementwise("doubted", np.multiply, total, doubt), free)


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
    noise = _add_up(lambda x, y, by: by * (x - y) ** 2, rests, tile(means, values.size), is_centred)
    effects = elementwise(
        "effects", lambda x, y: x - y / season, means, reduce("all", "sum", means)
    )

    def find_strength(noise: Any, signal: Any, count: Any) -> Any:
        chance = _divide(_divide(noise, count - season) * season * (season - 1), count)
        is_clear = (count > season) & (signal > chance)
        return np.where(is_clear, 1 - chance / np.where(is_clear, signal, 1), 0)

    strength = elementwise("strength", find_strength, noise, _add_up(np.square, effects), count)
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


def _list_seasonal_rules(season: int, length: int) -> list[tuple[Mapping[int, float], bool]]:
    """Lists rules that need just one season: weights by the periods back, and whether it drifts."""
    rules = [({season: 1.0}, False), ({season: 1.0}, True)]
    rules.append(({1: 0.6, season: 1.0, season + 1: -0.6}, False))
    return [rule for rule in rules if season > 1 and max(rule[0]) < length]


def _apply_rule(window: PaddedWindow, weights: Mapping[int, float], drifts: bool) -> Forecast:
    """Builds the forecast of a weighted sum. If it `drifts`, its mean error so far is added."""
    values, tried = window.values, window.values.size - max(weights)

    def weigh(start: int, count: int) -> Operation:
        terms = (
            elementwise("term", np.multiply, part(values, range(start + x, start + x + count)), y)
            for x, y in weights.items()
        )
        return fold(lambda x, y: elementwise("terms", np.add, x, y), terms)

    is_tried = part(window.mark_known(max(weights)), range(tried))
    count = reduce("count", "sum", is_tried)
    misses = elementwise("misses", np.subtract, part(values, range(tried)), weigh(0, tried))
    drift: Operation | float = 0.0
    if drifts:
        drift = elementwise("drift", _divide, _add_up(np.multiply, misses, is_tried), count)
        count = elementwise("free", np.subtract, count, 1.0)
    total = _add_up(lambda x, y, counts: counts * abs(x - y), misses, drift, is_tried)
    return Forecast(elementwise("forecast", np.add, weigh(-1, 1), drift), total, count)


def _add_up(function: Any, *operands: Any) -> Operation:
    return reduce("sum", "sum", elementwise("each", function, *operands))


def _is_below(x: Any, limit: Any) -> Any:
    return np.where(x < limit, 1.0, 0.0)


def _choose(sign: Any, yes: Any, no: Any) -> Any:
    return np.where(sign > 0, yes, no)


def _divide(total: Any, count: Any) -> Any:
    return total / np.maximum(count, 1)


def _estimate_error(total: Any, count: Any, usual: Any, size: Any) -> Any:
    return (total + DOUBT * usual) / (np.maximum(count, 0) + DOUBT) + LEAST_ERROR * size


def _find_merit(error: Any, first: Any, count: Any) -> Any:
    """Returns a forecaster's share before scaling. One that is untried has almost none."""
    ratio = np.where(error > 0, first / np.where(error > 0, error, 1), 1)
    return np.where(count > 0, ratio**SHARPNESS, 1e-9)
