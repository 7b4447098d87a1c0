"""How well answers match the actual values. A score that is undefined is NaN."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.encoding import Examples, Output
from nnspec.model.answers import Answer, Recall, own_units
from nnspec.scores import OF_A_TARGET, Errors, accuracy, error_sums, scaled, spread, weighted_sum

Scores = dict[str, Any]

COUNTS = ("confusion", "support", "ambiguous", "weighted_confusion", "weighted_support")


def score(
    targets: Sequence[Output],
    recall: Recall,
    examples: Examples,
    weights: Floats | None = None,
    *,
    brief: bool = False,
) -> Scores:
    """Each score's mean over the targets that have it, and each target's own under `targets`.

    `weights` has one for each example, on any scale. `brief` leaves out AUC, log loss and
    the figures for each class.
    """
    each: dict[str, Scores] = {}
    for target, answer, actual in zip(targets, recall.answers, examples.actual.T, strict=True):
        each[target.name] = score_answer(target, answer, actual, weights, brief=brief)
        if target.kind == "category":
            codes = own_units(target, examples.targets)
            each[target.name] |= error_scores(own_units(target, recall.outputs), codes, weights)
    return summarise(each, len(examples.actual))


def summarise(each: dict[str, Scores], rows: int) -> Scores:
    found = {name: [own[name] for own in each.values() if name in own] for name in OF_A_TARGET}
    means = {name: sum(values) / len(values) for name, values in found.items() if values}
    return {"rows": rows, **means, "targets": each}


def score_answer(
    target: Output, answer: Answer, actual: Floats, weights: Floats | None = None, *, brief: bool
) -> Scores:
    if target.kind == "number":
        return error_scores(answer.value[:, None], actual[:, None], weights)
    weights = scaled(weights)
    wrong = weighted_sum(answer.value != actual, weights)
    scores: Scores = {"accuracy": float(accuracy(wrong, len(actual)))}
    if brief:
        return scores
    classes = actual.astype(np.intp)
    if answer.strengths is not None:
        scores["auc"] = auc(answer.strengths, classes, weights)
    if (chances := answer.probabilities) is not None:
        scores["log_loss"] = log_loss(chances, classes, weights)
    return scores | class_scores(answer.value.astype(np.intp), classes, target.classes, weights)


def error_scores(predicted: Floats, actual: Floats, weights: Floats | None) -> Scores:
    """The errors over all rows and units."""
    weights = scaled(weights)
    with np.errstate(all="ignore"):
        squared, absolute = error_sums(predicted, actual, weights)
        errors = Errors(actual.size, squared, absolute, spread(actual, weights))
        return {name: float(value) for name, value in errors.scores().items()}


def class_scores(
    predicted: Indexes, actual: Indexes, classes: Sequence[str], weights: Floats | None
) -> Scores:
    """`confusion` has a row for each actual class. `ambiguous` rows are in none of its cells.

    It counts rows. With weights, `weighted_confusion` and `weighted_support` add those up too.
    """
    count = len(classes)

    def tally(amounts: Floats | None) -> Array:
        """The first column is for the ambiguous answers."""
        cells = actual * (count + 1) + predicted + 1
        return np.bincount(cells, amounts, count * (count + 1)).reshape(count, -1)

    rows = tally(None)
    counts = {"confusion": rows[:, 1:], "support": rows.sum(axis=1), "ambiguous": rows[:, 0].sum()}
    if weights is not None:
        sums = tally(weights)
        counts |= {"weighted_confusion": sums[:, 1:], "weighted_support": sums.sum(axis=1)}
    return {"classes": list(classes)} | with_shares(counts)


def with_shares(counts: Mapping[str, Array]) -> Scores:
    """The counts as lists, with each class's precision and recall."""
    confusion = counts.get("weighted_confusion", counts["confusion"])
    with np.errstate(invalid="ignore"):
        precision = confusion.diagonal() / confusion.sum(axis=0)
        recall = confusion.diagonal() / counts.get("weighted_support", counts["support"])
    found = {**counts, "precision": precision, "recall": recall}
    return {name: values.tolist() for name, values in found.items()}


def log_loss(probabilities: Floats, actual: Indexes, weights: Floats | None) -> float:
    given = probabilities[np.arange(len(actual)), actual]
    return weighted_sum(-np.log(given), weights) / len(actual) + 0.0


def auc(strengths: Floats, actual: Indexes, weights: Floats | None) -> float:
    """The area under the ROC curve; for more classes, the mean of each one against the rest."""
    present = np.flatnonzero(np.bincount(actual, weights))
    if len(present) < 2:
        return math.nan
    judged = present[1:] if strengths.shape[1] == 2 else present
    curves = (roc_curve(strengths[:, index], actual == index, weights) for index in judged)
    return float(np.mean([np.trapezoid(true, false) for false, true in curves]))


def roc_curve(strength: Floats, positive: Array, weights: Floats | None) -> tuple[Floats, Floats]:
    """The false and true positive rates, as the threshold falls past each distinct strength."""
    order = np.argsort(-strength)
    ends = np.append(np.flatnonzero(np.diff(strength[order])), len(order) - 1)
    ranked, amounts = positive[order], 1 if weights is None else weights[order]
    false, true = (np.append(0, np.cumsum(side * amounts)[ends]) for side in (~ranked, ranked))
    return false / false[-1], true / true[-1]
