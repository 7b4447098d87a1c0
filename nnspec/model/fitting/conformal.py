"""Fitting an interval to held-out errors: normalised conformal prediction (Lei et al., 2018).

Boosted ramps predict the size of each error. The errors are divided by those sizes, each from a
fit that did not see it, and the quantiles of the quotients say how far the interval reaches.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.encoding.intervals import PREDICTION, Interval, Ramp, ramp_from_zero_to_one

FOLDS = 5
FEWEST_TO_SHAPE = 50  # rows; fewer give every row the same width
FEWEST_MISSES = 10  # expected among the rows; fewer cannot tell one side from the other
FEWEST_ON_A_RAMP = 10  # rows
MOST_RAMPS, MOST_ROUNDS, RATE = 300, 200, 0.5
LARGEST_PULL = 4.0  # times its expected size, that one error counts for
_KNOTS = (0.01, 0.25, 0.5, 0.75, 0.99)
_PREDICTION_KNOTS = (0.005, 0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95, 0.995)


@dataclass(frozen=True, eq=False)
class HeldOutErrors:
    """One target's errors on rows that did not train the networks that answered them."""

    errors: Floats  # actual less predicted
    units: Indexes  # those that a ramp may read
    readings: Floats  # those units × rows
    weights: Floats
    committee_errors: Floats  # of the whole committee, though some members trained on each row


def fit_interval(share: float, held_out: HeldOutErrors, floored: bool) -> Interval:
    """Returns the interval that should hold this `share` of new rows' actual values."""
    errors, weights = held_out.errors, held_out.weights
    if not errors.any():
        return Interval(share, len(errors), 0.0, 0.0, floored=floored)
    rows = round(weights.sum() ** 2 / (weights @ weights))  # Kish's effective sample size
    ramps, logarithms = _fit_width_ramps(held_out)
    errors, seen = errors / np.exp(logarithms), held_out.committee_errors / np.exp(logarithms)
    below = above = float(np.abs(errors).mean())
    if rows * (1 - share) >= FEWEST_MISSES:
        shortest = below / 20  # so that it holds the prediction, however one-sided the errors are
        below = max(_weighted_quantile(-errors, weights, (1 + share) / 2), shortest)
        above = max(_weighted_quantile(errors, weights, (1 + share) / 2), shortest)

    def reach(errors: Floats) -> float:
        level = math.ceil((rows + 1) * share - 1e-9) / rows
        return _weighted_quantile(np.maximum(-errors / below, errors / above), weights, level)

    # Members err more than their mean does, but that earns no narrowing: these rows chose their
    # epochs and shares, which hides about as much error. The mean errs more if a member is wild.
    factor = max(reach(errors), reach(seen))
    return Interval(share, rows, below * factor, above * factor, ramps, floored)


def _weighted_quantile(values: Floats, weights: Floats, level: float) -> float:
    """Returns the least value that has the share `level` of the weight at or below it.

    If no value has, it returns the largest.
    """
    order = np.argsort(values)
    place = np.searchsorted(np.cumsum(weights[order]), (level - 1e-12) * weights.sum())
    return float(values[order[min(place, len(values) - 1)]])


def _fit_width_ramps(held_out: HeldOutErrors) -> tuple[tuple[Ramp, ...], Floats]:
    """Fits how an interval's width varies. Returns its ramps, and each row's held-out log width."""
    count, sizes = len(held_out.errors), np.abs(held_out.errors)
    sizes = sizes / sizes.mean() + 1e-3  # an exact answer must not draw a width down without end
    pulls = np.minimum(sizes, LARGEST_PULL)
    pulls -= pulls.mean()
    offers = [
        (-abs(heights @ pulls) / heights.std(), place, ramp.start, ramp.end)
        for place, (unit, values) in enumerate(zip(held_out.units, held_out.readings, strict=True))
        for ramp, heights in _propose_width_ramps(int(unit), values)
    ]
    if count < FEWEST_TO_SHAPE or not offers:
        return (), np.zeros(count)
    best = sorted(offer[1:] for offer in sorted(offers)[:MOST_RAMPS])
    heights = np.array(
        [ramp_from_zero_to_one(held_out.readings[place], start, end) for place, start, end in best]
    )
    means = heights.mean(axis=1)
    heights -= means[:, None]
    folds = np.random.default_rng(0).permutation(count) % FOLDS
    # Of so many ramps that explain nothing, the best is about this many standard errors from 0.
    chance = max(2.0, math.sqrt(2 * math.log(len(offers))))
    weights = _boost_ramp_weights(heights, sizes, folds != np.arange(FOLDS)[:, None], chance)
    logarithms = (weights @ heights)[folds, np.arange(count)] + weights.mean(axis=0) @ means
    units, fitted = held_out.units, zip(best, weights.mean(axis=0).tolist(), strict=True)
    ramps = (Ramp(int(units[place]), start, end, weight) for (place, start, end), weight in fitted)
    return tuple(ramp for ramp in ramps if ramp.weight), logarithms


def _propose_width_ramps(unit: int, values: Floats) -> Iterator[tuple[Ramp, Floats]]:
    """Yields a Ramp for each usable pair of quantiles, with its centred outputs at `values`."""
    levels = _PREDICTION_KNOTS if unit == PREDICTION else _KNOTS
    knots = np.unique(np.quantile(values, levels, method="nearest")).tolist()
    for start, end in combinations(knots, 2):
        is_steep = end - start < 1e-3 * (knots[-1] - knots[0])  # rounding would decide its height
        if not is_steep and min(np.sum(values > start), np.sum(values < end)) >= FEWEST_ON_A_RAMP:
            heights = ramp_from_zero_to_one(values, start, end)
            yield Ramp(unit, start, end), heights - heights.mean()


def _boost_ramp_weights(heights: Floats, sizes: Floats, trains: Array, chance: float) -> Floats:
    """Fits the ramps' weights by boosting, and returns them as folds × ramps.

    The weighted ramps add up to the log of an error's expected size. Each round steps along the
    ramp that does most for the errors' Laplace likelihood. A new ramp must do more than `chance`,
    and one that is in use more than one standard error.
    """
    folds, counts = np.arange(len(trains)), trains.sum(axis=1, keepdims=True)
    squares = trains @ np.square(heights).T - np.square(trains @ heights.T) / counts + 1e-9
    weights, logarithms = np.zeros(squares.shape), np.zeros(trains.shape)
    for _ in range(MOST_ROUNDS):
        pulls = np.minimum(sizes * np.exp(-logarithms), LARGEST_PULL) * trains
        level = pulls.sum(axis=1, keepdims=True) / counts
        pulls = (pulls / level - 1) * trains
        slopes, variances = pulls @ heights.T, np.square(pulls).sum(axis=1, keepdims=True) / counts
        merits = np.abs(slopes) / np.sqrt(squares * variances + 1e-9)
        merits *= merits > np.where(weights == 0, chance, 1)
        if not merits.any():
            break
        best = merits.argmax(axis=1)
        steps = RATE * np.clip((slopes / squares * (merits > 0))[folds, best], -2, 2)
        weights[folds, best] += steps
        logarithms += np.log(level) + steps[:, None] * heights[best]
    return weights
