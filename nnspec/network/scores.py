"""The names of the scores, and the one definition of those that are made from totals.

Each example adds its terms to the totals. A stop condition traces the formulas over totals that
either engine measures, and a finished model and its baselines evaluate them on numbers. Every mean
and sum is weighted where the rows have weights, as if those had a mean of 1 over the rows scored.
"""

import math
from collections.abc import Container, Mapping
from typing import Any, NamedTuple, TypedDict, cast

import numpy as np

from nnspec.arrays import Array, Floats
from nnspec.encoding import Decoded, Output
from nnspec.formula.tracer import where
from nnspec.graph import Operation, computed
from nnspec.graph.builder import elementwise, indicate, reduce

ERRORS = ("sse", "mse", "rmse", "mae", "r2")
EACH_EPOCH = ("loss", *ERRORS, "accuracy", "gradient")  # that `stop` can read
OF_FINDING = ("precision", "recall", "f1", "average_precision")  # of the positive class
OF_A_CLASS = ("accuracy", "auc", "log_loss", *OF_FINDING, "cost")
OF_AN_INTERVAL = ("coverage", "width")
OF_THE_MODEL = ("mase", *OF_AN_INTERVAL)  # which no restart or candidate has
OF_A_NUMBER = ("mape", "smape", *OF_THE_MODEL)
OF_A_TARGET = (*ERRORS, *OF_A_CLASS, *OF_A_NUMBER)
HIGHER_IS_BETTER = ("accuracy", "auc", "r2", *OF_FINDING)  # and none can pass 1
FINAL = ("loss", *OF_A_TARGET)  # that `expect` can read
LEAST_PROBABILITY = 1e-15

Number = Any  # a float, an array of them, or the tracer that stands for one


class _CommonScores(TypedDict, total=False):
    """The scores that `TargetScores` and `PartScores` share; a part's are means over targets."""

    sse: float
    mse: float
    rmse: float
    mae: float
    r2: float
    accuracy: float
    auc: float
    log_loss: float
    f1: float
    average_precision: float
    cost: float
    mape: float
    smape: float
    mase: float
    coverage: float
    width: float


class TargetScores(_CommonScores, total=False):
    """One target's scores on some rows. The lists have an item for each of its `classes`."""

    classes: list[str]
    positive: str
    sought: bool  # whether finding the positive class is the aim
    confusion: list[list[int]]  # actual classes × predicted classes
    support: list[int]
    ambiguous: int
    weighted_confusion: list[list[float]]
    weighted_support: list[float]
    precision: list[float]
    recall: list[float]
    overall_precision: float
    overall_recall: float
    series: int  # how many were scored, where there is a `mase`


class PartScores(_CommonScores, total=False):
    """A predictor's scores on some rows, such as the test rows, as a plain dict."""

    rows: int
    loss: float
    precision: float
    recall: float
    targets: dict[str, TargetScores]
    steps: "list[PartScores]"  # of a forecast, each with the `step` that it looks ahead
    step: int
    levels: dict[str, dict[str, list[float]]]  # by level and by predictor, the RMSE at each step
    baselines: "dict[str, PartScores]"  # on the same rows, from `Model.evaluate`
    by: str  # the column whose values make the `groups`
    groups: "dict[str, PartScores]"


ScoresByPart = dict[str, PartScores]  # `train`, `validation`, `test`, `folds`


def read_score(scores: PartScores | TargetScores, name: str) -> float:
    """Returns the score with this name, or NaN if there is none."""
    return cast(Mapping[str, float], scores).get(name, math.nan)


def parts_to_judge_by(parts: Container[str]) -> list[str]:
    """Returns those `parts` whose scores best estimate the scores on new rows, best first."""
    unseen, suspect = ("test", "folds"), ("suspect_test", "suspect_folds")
    ranks = unseen, suspect, ("validation", "suspect_validation")
    present = ([part for part in rank if part in parts] for rank in ranks)
    return next(filter(None, present), ["train"])


class ScoreName(NamedTuple):
    """The pieces of a score's name, such as `mean.test.species.accuracy`."""

    part: str
    score: str
    target: str | None = None
    mean: bool = False

    @staticmethod
    def named(name: str) -> "ScoreName":
        mean = name.lower().startswith("mean.")
        part, _, rest = (name[len("mean.") :] if mean else name).partition(".")
        target, _, score = rest.rpartition(".")
        return ScoreName(part.lower(), score.lower(), target or None, mean)

    def __str__(self) -> str:
        name = ".".join(filter(None, [self.part, self.target, self.score]))
        return f"mean.{name}" if self.mean else name


def target_key(score: str) -> str:
    """Returns a score's key in a target's scores, where `precision` and `recall` are lists."""
    return f"overall_{score}" if score in ("precision", "recall") else score


def terms(
    target: Output, units: Operation | None, decoded: Decoded, actual: Operation
) -> dict[str, Operation]:
    """Returns what one example adds to a target's totals.

    A number's errors are in its own units. A class's are those of its output `units`, if any.
    """
    added = {}
    got, wanted = decoded.value, actual
    if target.kind == "category":
        added["wrong"] = elementwise("wrong", np.not_equal, decoded.value, actual)
        if units is None:
            return added
        got, wanted = units, target.decoder.encode(actual)
    error = elementwise("error", np.subtract, got, wanted)
    for name, size in (("squared", np.square), ("absolute", np.abs)):
        added[name] = reduce(name, "sum", elementwise(name, size, error))
    return added


def number_terms(decoded: Decoded, actual: Operation) -> dict[str, Operation]:
    """Returns one example's terms for a number's MAPE, sMAPE, and any coverage and width."""

    def relative(x: Any, actual: Any) -> Any:
        return np.where(actual == 0, 0, abs(x - actual) / abs(actual))

    def symmetric(x: Any, actual: Any) -> Any:
        size = abs(x) + abs(actual)
        return np.where(size == 0, 0, 2 * abs(x - actual) / size)

    def holds(low: Any, high: Any, actual: Any) -> Any:
        return (low <= actual) & (actual <= high)

    added = {"mape": elementwise("relative", relative, decoded.value, actual)}
    added["smape"] = elementwise("symmetric", symmetric, decoded.value, actual)
    if decoded.bounds:
        added["coverage"] = elementwise("covered", holds, *decoded.bounds, actual, double=True)
        added["width"] = elementwise("width", lambda low, high: high - low, *decoded.bounds)
    return added


def probabilities(extremes: tuple[float, float], strengths: Operation) -> Operation:
    """Returns class probabilities: the strengths scaled from `extremes` to 0..1, and normalised."""
    never, span, least = extremes[0], extremes[1] - extremes[0], LEAST_PROBABILITY
    chances = elementwise("chances", lambda x: np.clip((x - never) / span, least, 1), strengths)
    return elementwise("probabilities", np.divide, chances, reduce("total", "sum", chances))


def of_class(values: Operation, actual: Operation) -> Operation:
    """Returns the element of `values`, which has one per class, for the example's actual class."""
    return reduce("own", "sum", indicate("own", actual, range(values.size), on=values))


def error_scores(
    count: Number, squared: Number, absolute: Number, spread: Number
) -> dict[str, Number]:
    """Returns the scores of a target's errors, given their totals over `count` rows × units.

    `sse` is halved, like the loss. The R² of a constant, which has no `spread`, is 1 or 0.
    """
    return {
        "sse": squared / 2,
        "mse": squared / count,
        "rmse": np.sqrt(squared / count),
        "mae": absolute / count,
        "r2": where(spread == 0, squared == 0, 1 - squared / spread),
    }


def accuracy(wrong: Number, rows: Number) -> Number:
    """Returns the share of right answers: exactly 1 if none is wrong, however weights round."""
    return np.maximum(rows - wrong, 0) / rows


def loss(total: Number, rows: Number, averaged: bool) -> Number:
    """Returns the score `loss`, given the total of the rows' losses."""
    return total / rows if averaged else total


def spread(target: Output, actual: Floats, weights: Floats | None) -> float:
    """Returns a target's sum of squares about its mean, the divisor of R²; 0 for a constant."""
    values, amounts = actual[:, None], np.ones(len(actual)) if weights is None else weights
    if target.kind == "category":
        classes = np.arange(len(target.classes), dtype=float)[:, None]
        values = computed(target.decoder.encode, classes)
        amounts = np.bincount(actual.astype(np.intp), amounts, len(values)).astype(float)
    values, amounts = values[amounts != 0], amounts[amounts != 0]
    if (values == values[:1]).all():
        return 0.0
    return weighted_sum(np.square(values - amounts @ values / amounts.sum()), amounts)


def weighted_sum(values: Array, weights: Floats | None) -> float:
    """Returns the sum of all the values, each times the weight of its row."""
    return float(np.sum(values if weights is None else weights @ values, dtype=np.float64))


def scaled(weights: Floats | None) -> Floats | None:
    """Scales the weights to a mean of 1. If all are 0 they become NaN, and so do the scores."""
    if weights is None or not len(weights):
        return weights
    with np.errstate(invalid="ignore"):
        return np.asarray(weights / weights.mean(dtype=np.float64), np.float64)
