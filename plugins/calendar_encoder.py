"""The encoder of dates: a trend, and the cycles that the training rows can show."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nnspec.encoding import Affine, Sample, curve
from nnspec.hookspecs import Definitions, hookimpl
from nnspec.protocols import Value
from nnspec.table.dates import HALF_SECOND, YEAR, hour, weekday

ROWS_EACH = 10  # for every hour to have a unit of its own
ROWS_FOR_A_WAVE = 4
LONGEST_WEEKLY_STEP = 3  # days; monthly dates fall on every weekday, and show no week
MOST_SEASON_WAVES = 6  # which can give each month a level of its own


def _is_monday(x: Value) -> Value:
    return 1.0 * (weekday(x) == 0)


def _is_first_hour(x: Value) -> Value:
    return 1.0 * (hour(x) == 0)


def _wave(x: Value) -> Value:
    return np.sin(2 * np.pi * (x - np.floor(x)))


@dataclass(frozen=True)
class Calendar:
    """A date's trend, and those of its hour, weekday and season that the training rows can show."""

    kind: ClassVar = "number"

    def encode_input(self, sample: Sample) -> Sequence[Affine]:
        if sample.noun == "number":
            raise ValueError("`calendar` takes dates or times; make one with `let`, by `date(...)`")
        spread = 0 if sample.is_constant else 1 / sample.numbers.std()
        return [Affine.scaling(sample.name, sample.numbers.mean(), spread), *_cycles(sample)]


def _cycles(sample: Sample) -> Iterator[Affine]:
    """Yields the cycles that have rows in several phases, and from more than one turn."""
    name, times, span = sample.name, sample.numbers, sample.high - sample.low
    days = np.unique(np.floor(times + HALF_SECOND))
    if len(np.unique(hour(times))) > 2 and (span >= 2 or sample.noun == "time"):
        yield _waves(name, "day", 1, 2)
        if len(times) >= 24 * ROWS_EACH:
            yield _turns(name, "hour", np.arange(24) / 24, _is_first_hour)
    if sample.noun == "time":
        return
    if span >= 13 and np.median(np.diff(days)) <= LONGEST_WEEKLY_STEP:
        yield _turns(name, "weekday", np.arange(7), _is_monday)
    months = len(np.unique(np.rint(days / YEAR * 12) % 12))
    if span >= YEAR and months > 2:
        most = MOST_SEASON_WAVES if span >= 2 * YEAR else 2
        if count := min(most, months // 2, len(days) // (2 * ROWS_FOR_A_WAVE)):
            yield _waves(name, "season", YEAR, count)


def _turns(name: str, label: str, starts: Value, is_first: Callable[[Value], Value]) -> Affine:
    """A unit for each part of a cycle, which is 1 from that part's start."""
    offsets = tuple(-float(start) for start in starts)
    return Affine((name,), (0.0,), ((1.0,),) * len(offsets), offsets, curve(is_first), label)


def _waves(name: str, label: str, period: float, count: int) -> Affine:
    """A sine and a cosine of one turn in the period, of two turns, and so on."""
    weights = tuple((math.ceil(unit / 2) / period,) for unit in range(1, 2 * count + 1))
    return Affine((name,), (0.0,), weights, (0.0, 0.25) * count, curve(_wave), label)


@hookimpl
def nnspec_encoders() -> Definitions:
    return [Calendar]
