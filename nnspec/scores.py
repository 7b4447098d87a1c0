"""The names of the scores, and the one definition of those that are made from totals.

A stop condition traces these formulas, over totals that either engine measures. A finished model
and its baselines evaluate them on numbers. Every mean and sum is weighted where the rows have
weights, which are first scaled to a mean of 1 over the rows that are scored.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nnspec.arrays import Array, Floats, row_blocks
from nnspec.formula.tracer import where

ERRORS = ("sse", "mse", "rmse", "mae", "r2")
EACH_EPOCH = ("loss", *ERRORS, "accuracy", "gradient")  # that `stop` can read
OF_A_TARGET = (*ERRORS, "accuracy", "auc", "log_loss")
FINAL = ("loss", *OF_A_TARGET)  # that `expect` can read

Number = Any  # a float, or the tracer that stands for one


@dataclass(frozen=True)
class Errors:
    """One target's errors, added up over its rows and units."""

    count: Number  # rows × units
    squared: Number
    absolute: Number
    spread: Number  # the squared errors of always answering with the mean

    def scores(self) -> dict[str, Number]:
        """`sse` is halved, like the loss. A constant's R² is 1 if it is met exactly, else 0."""
        mse = self.squared / self.count
        return {
            "sse": self.squared / 2,
            "mse": mse,
            "rmse": np.sqrt(mse),
            "mae": self.absolute / self.count,
            "r2": where(self.spread == 0, self.squared == 0, 1 - self.squared / self.spread),
        }


def accuracy(wrong: Number, rows: Number) -> Number:
    """From the wrong answers, so that none gives exactly 1 however the weights round."""
    return np.maximum(rows - wrong, 0) / rows


def loss(total: Number, rows: Number, averaged: bool) -> Number:
    return total / rows if averaged else total


def error_sums(predicted: Floats, actual: Floats, weights: Floats | None) -> Floats:
    """The sums of the squared and of the absolute errors. Both arrays are rows × units."""
    sums = np.zeros(2)
    for rows in row_blocks(actual):
        errors = predicted[rows] - actual[rows].astype(np.float64)
        own = None if weights is None else weights[rows]
        sums += weighted_sum(np.square(errors), own), weighted_sum(np.abs(errors), own)
    return sums


def spread(actual: Floats, weights: Floats | None) -> float:
    """The sum of squares about each unit's mean; exactly 0 for a constant, whose mean may round."""
    counted = actual if weights is None else actual[weights != 0]
    if (counted == counted[:1]).all():
        return 0.0
    if weights is None:
        centre = actual.mean(axis=0, dtype=np.float64)
    else:
        centre = weights @ actual / weights.sum()
    return float(error_sums(np.broadcast_to(centre, actual.shape), actual, weights)[0])


def weighted_sum(values: Array, weights: Floats | None) -> float:
    """The sum of all the values, each times the weight of its row."""
    return float(np.sum(values if weights is None else weights @ values, dtype=np.float64))


def scaled(weights: Floats | None) -> Floats | None:
    """The weights with a mean of 1. Where all are 0 they become NaN, and so do the scores."""
    if weights is None:
        return None
    with np.errstate(invalid="ignore"):
        return np.asarray(weights / weights.mean(dtype=np.float64), np.float64)
