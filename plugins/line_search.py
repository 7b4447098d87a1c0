"""A search along one direction for a step that meets the strong Wolfe conditions."""

import math
from typing import NamedTuple

from nnspec.arrays import Floats
from nnspec.protocols import Objective

SUFFICIENT_FALL = 1e-4
MOST_TRIALS = 30


class Point(NamedTuple):
    step: float
    loss: float
    slope: float  # along the direction
    gradient: Floats


def search(
    objective: Objective,
    weights: Floats,
    direction: Floats,
    start: Point,
    step: float,
    flatness: float,
    thorough: bool = False,
) -> Point:
    """A lower point, at most `flatness` times as steep as the start; else the lowest one seen.

    A `thorough` search accepts only an interpolated minimum, so on a quadratic it is exact.
    """
    low = previous = start
    high: Point | None = None  # once it is known, a minimum lies between `low` and `high`
    interpolated = False
    for _ in range(MOST_TRIALS):
        loss, gradient = objective.loss_and_gradient(weights + step * direction)
        trial = Point(step, float(loss), float(gradient @ direction), gradient)
        needed = flatness if interpolated or not thorough else 1e-9
        if not (loss < low.loss and loss <= start.loss + SUFFICIENT_FALL * step * start.slope):
            high = trial
        elif abs(trial.slope) <= -needed * start.slope:
            return trial
        else:
            if trial.slope * (high.step - low.step if high else 1) >= 0:
                high = low
            previous, low = low, trial
        guess = cubic_minimum(low, high or previous)
        step = safeguarded(guess, low, high)
        interpolated = step == guess
    return low


def safeguarded(guess: float, low: Point, high: Point | None) -> float:
    """Keeps a trial away from the ends of the bracket or, before there is one, moving outwards."""
    if high is None:
        return min(max(guess, 1.1 * low.step), 10 * low.step) if guess > low.step else 4 * low.step
    left, right = sorted((low.step, high.step))
    margin = (right - left) / 10
    if math.isnan(guess):
        return low.step + (high.step - low.step) / 4
    return min(max(guess, left + margin), right - margin)


def cubic_minimum(a: Point, b: Point) -> float:
    """The minimum of the cubic with both points' losses and slopes; NaN if there is none."""
    width = b.step - a.step
    try:
        bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width
        root = math.copysign(math.sqrt(bend * bend - a.slope * b.slope), width)
        return b.step - width * (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ZeroDivisionError, ValueError):
        return math.nan
