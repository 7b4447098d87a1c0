"""Putting a series on its own scale: its level and its size, from the earlier values in a row."""

from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from nnspec.arrays import Floats
from nnspec.encoding.decomposition import remove_outliers
from nnspec.encoding.padded_window import PaddedWindow, divide_by_count
from nnspec.encoding.simple_forecasts import (
    Combination,
    combine_forecasts,
    count_forecasters,
    remove_spike,
)
from nnspec.graph import Operation, computed
from nnspec.graph.builder import elementwise, join, part, reduce
from nnspec.graph.operations import Input

FEWEST_TO_BE_CONSTANT = 6  # fewer values may all be equal by chance
FEWEST_RECENT = 8
LONGEST_THRICE = 24  # periods; of a longer season, two are recent and not three
MOST_CROSSINGS = 0.01  # of the rows near 0, that may be negative in series that stop there
FARTHEST = 5.0  # where a unit stops, in errors of the base or in its own standard deviations
UNLIKE = 1.5  # times the widest swing in training, from which the simple forecast stands alone
LEAST_DIVISOR = 0.05  # of a series' size


@dataclass(frozen=True)
class Past:
    """The input columns that hold a series' earlier values, the latest first."""

    columns: tuple[str, ...]
    season: int = 1  # the first so many give the level
    forecasts: bool = False  # a target is measured from a simple forecast, and not from the level
    divides: bool = False  # a target is a multiple of that, and not a distance from it
    widest: float = 0.0  # the most swing in training, if the network is not trusted beyond it
    decomposes: bool = False  # the simple forecast takes the season out, and smooths the rest
    span: int = 0  # the first so many, if not all, are consecutive and give the simple forecast

    @property
    def distances(self) -> tuple[int, ...]:
        """The distances between values at which the series' roughness is measured."""
        return tuple(x for x in dict.fromkeys((1, self.season)) if x < len(self.columns))

    @property
    def summaries(self) -> list[str]:
        """Gives the names of the units that follow those of the values."""
        names = [f"roughness{x}" for x in self.distances]
        if self.forecasts:
            count = count_forecasters(self.season, self.span or len(self.columns), self.decomposes)
            names += ["base", "error", *(f"forecast{x + 1}" for x in range(count))]
        return names

    def build_measures(self, values: Operation) -> Operation:
        """Builds what a target is measured from, its unit, and how far an answer may stray.

        Those are the level and the size, or else a simple forecast and its error. The answer
        strays in that unit, unless the series is constant or has fallen to 0. The last measure is
        how far below 0 the lowest value lies.
        """
        values, _, level, size, combination = summary = self._summarise(values)
        divisor, unit = size, size
        if combination:
            level, unit = combination.forecast, combination.error
            divisor = elementwise(
                "divisor", lambda x, y: np.maximum(x, LEAST_DIVISOR * y), level, size
            )
        reach = divisor if self.divides else unit
        if self.widest:
            swing = _build_swing(summary)
            # A multiple cannot fade towards the forecast, so it is kept or dropped whole.
            limit = _drop if self.divides else _fade
            reach = elementwise("trusted", limit, reach, swing, self.widest)
        if self.forecasts and values.size >= max(FEWEST_TO_BE_CONSTANT, self.season + 1):
            life = self._build_life(values)
            level, reach = (elementwise("alive", _keep_if, x, life) for x in (level, reach))
        if values.size >= FEWEST_TO_BE_CONSTANT:
            largest = reduce("largest_change", "max", _build_changes(values, 1))
            reach = elementwise("reach", _keep_if, reach, largest)
            # Rounding must not make a constant series move, once its forecasts are fed back.
            level = elementwise("constant", _choose, largest, level, part(values, range(1)))
        if self.divides:
            level = elementwise("origin", lambda x, y: np.where(y > 0, 0, x), level, reach)
        depth = reduce("depth", "max", elementwise("negated", np.negative, values))
        return join("measures", [level, unit, reach, depth])

    def _build_life(self, values: Operation) -> Operation:
        """Builds a number that is 0 if a series has died, and otherwise positive."""
        sizes, few = elementwise("sizes", np.abs, values), FEWEST_TO_BE_CONSTANT
        life = reduce("life", "max", part(sizes, range(max(few, self.season + 1))))
        if not (self.decomposes and few <= self.season <= values.size - few):
            return life
        # Zeros in periods that all had a value the year before are no closed season.
        gaps = elementwise("gaps", lambda x: np.where(x > 0, 0.0, 1.0), sizes)
        signs = part(sizes, range(few)), part(gaps, range(self.season, self.season + few))
        return elementwise("life", _keep_if, life, reduce("signs", "max", join("signs", signs)))

    def _summarise(self, values: Operation) -> "_Summary":
        return _summarise(values, self.season, self.forecasts, self.decomposes, self.span)

    def build_units(self, values: Operation, count: int) -> Operation:
        """Builds the first `count` values on their own scale, and then their summaries."""
        values, recent, level, size, combination = self._summarise(values)
        units = [elementwise("own_scale", _relate, part(values, range(count)), level, size)]
        for distance in self.distances:
            changes = _build_changes(recent, distance)
            # Padding repeats a value, and must not make a short series look smooth.
            moves = elementwise("moves", lambda x: np.where(x > 0, 1.0, 0.0), changes)
            totals = reduce("changes", "sum", changes), reduce("moves", "sum", moves)
            units.append(elementwise("roughness", _find_roughness, *totals, size))
        if combination:
            base, error, members = combination
            units.append(elementwise("base", _relate, base, level, size))
            units.append(
                elementwise("error", lambda x, y: np.log(_relate(x, 0, y) + 1e-3), error, size)
            )
            units.append(self.confine(elementwise("forecasts", _relate, members, base, error)))
        return join("own_scale", units)

    def confine(self, units: Operation) -> Operation:
        """Keeps a series that is unlike any in training from moving a simple forecast far."""
        if not self.forecasts:
            return units
        return elementwise("confined", np.clip, units, -FARTHEST, FARTHEST)

    def compute_units(self, values: Floats, count: int) -> Floats:
        """Works out `build_units` for values that are laid out as rows × columns."""
        return computed(partial(self.build_units, count=count), values)

    def compute_widest(self, values: Floats) -> float:
        """Works out the largest swing in any row of `values`."""
        swings = computed(lambda x: _build_swing(self._summarise(x)), values)
        return float(swings.max())

    def compute_targets(self, actual: Floats, values: Floats) -> Floats:
        """Works out each row's actual value on the scale of that row's earlier `values`."""

        def relate(row: Operation) -> Operation:
            measures = self.build_measures(part(row, range(1, row.size)))
            return to_own_scale(part(row, range(1)), measures)

        return computed(relate, np.column_stack([actual, values]))[:, 0]


class _Summary(NamedTuple):
    """What the units and the measures of a series' earlier values are both made from."""

    values: Operation  # without any spike
    recent: Operation  # those that say how large and rough the series now is
    level: Operation  # the mean of the latest season
    size: Operation  # the mean absolute value of the recent ones
    combination: Combination | None


@lru_cache(maxsize=8)  # so that a graph has one, for the target and for every candidate's inputs
def _summarise(
    values: Operation, season: int, forecasts: bool, decomposes: bool, span: int
) -> _Summary:
    # In a shorter window, a season's peak would look like a spike.
    if forecasts and values.size >= max(FEWEST_TO_BE_CONSTANT, 2 * season):
        is_seasonal = decomposes and season > 1 and not span
        values = (
            remove_outliers(PaddedWindow.of(values), season)
            if is_seasonal
            else remove_spike(values)
        )
    run = part(values, range(span or values.size))
    recent = part(run, range(min(count_recent_values(season), run.size))) if decomposes else run
    level = _average("level", part(values, range(season)))
    size = _average("size", elementwise("sizes", np.abs, recent))
    combination = combine_forecasts(run, size, season, decomposes) if forecasts else None
    return _Summary(values, recent, level, size, combination)


def count_recent_values(season: int) -> int:
    """Counts the latest values that describe a series as it now is: about three seasons."""
    return max(FEWEST_RECENT, (3 if season <= LONGEST_THRICE else 2) * season + 2)


@cache
def measures_input(place: int) -> Input:
    """Returns the graph input with the measures of the target whose output unit is at `place`."""
    return Input(f"measures{place}", 4, double=True)


def split_measures(measures: Operation) -> list[Operation]:
    """Returns the level, the size, the reach and the depth that `Past.build_measures` joins."""
    return [part(measures, range(at, at + 1)) for at in range(measures.size)]


def to_own_scale(number: Operation, measures: Operation) -> Operation:
    """Builds how far a number lies from its series' level, in units of the series' size."""
    level, _, reach, _ = split_measures(measures)
    return elementwise("own_scale", _relate, number, level, reach)


def from_own_scale(name: str, value: Operation, measures: Operation, floored: bool) -> Operation:
    """Undoes `to_own_scale`. If `floored`, an answer is below 0 only if an earlier value is."""

    def restore(x: Any, level: Any, reach: Any, depth: Any) -> Any:
        number = level + reach * x
        return np.where(depth > 0, number, np.maximum(number, 0)) if floored else number

    level, _, reach, depth = split_measures(measures)
    return elementwise(name, restore, value, level, reach, depth, double=True)


def stops_at_zero(actual: Floats, values: Floats) -> bool:
    """Tells whether series that come near 0 from above hardly ever go on below it.

    Counts with a rare refund do stop, and temperatures do not. `values` has each row's lags.
    """
    lowest = values.min(axis=1)
    changes = np.abs(np.diff(np.column_stack([actual, values]), axis=1)).mean(axis=1)
    near = np.count_nonzero((lowest >= 0) & (lowest <= changes))
    return bool(np.count_nonzero((lowest >= 0) & (actual < 0)) <= MOST_CROSSINGS * near)


def _average(name: str, values: Operation) -> Operation:
    return elementwise(name, np.divide, reduce(f"{name}_sum", "sum", values), values.size)


def _build_changes(values: Operation, distance: int) -> Operation:
    later, earlier = range(values.size - distance), range(distance, values.size)
    return elementwise(
        "changes", lambda x, y: abs(x - y), part(values, later), part(values, earlier)
    )


def _build_swing(summary: _Summary) -> Operation:
    """Builds the greatest distance from the level plus the greatest step, in units of the size."""
    away = elementwise("away", lambda x, y: abs(x - y), summary.recent, summary.level)
    distance = reduce("distance", "max", away)
    step = reduce("step", "max", _build_changes(summary.recent, 1))
    return elementwise(
        "swing", lambda x, y, by: _relate(x + y, 0, by), distance, step, summary.size
    )


def _fade(reach: Any, swing: Any, widest: Any) -> Any:
    return reach * np.clip((UNLIKE - swing / widest) / (UNLIKE - 1), 0, 1)


def _drop(reach: Any, swing: Any, widest: Any) -> Any:
    return _keep_if(reach, UNLIKE * widest - swing)


def _keep_if(x: Any, sign: Any) -> Any:
    return _choose(sign, x, 0)


def _choose(sign: Any, if_positive: Any, otherwise: Any) -> Any:
    return np.where(sign > 0, if_positive, otherwise)


def _relate(x: Any, level: Any, size: Any) -> Any:
    return np.where(size > 0, (x - level) / np.where(size > 0, size, 1), 0)


def _find_roughness(total: Any, count: Any, size: Any) -> Any:
    return _relate(divide_by_count(total, count), 0, size)
