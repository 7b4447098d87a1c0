"""How well answers match the actual values. A score that is undefined is NaN."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnspec.arrays import Array, Floats, Indexes, row_blocks
from nnspec.encoding import Examples, Output
from nnspec.model.answers import Answer, Recall, own_units

Scores = dict[str, Any]

MEANS = ("sse", "mse", "rmse", "mae", "r2", "accuracy", "auc", "log_loss")


def score(
    targets: Sequence[Output], recall: Recall, examples: Examples, *, brief: bool = False
) -> Scores:
    """Each score's mean over the targets that have it, and each target's own under `targets`.

    `brief` leaves out AUC, log loss and the figures for each class.
    """
    each: dict[str, Scores] = {}
    for target, answer, actual in zip(targets, recall.answers, examples.actual.T, strict=True):
        each[target.name] = score_answer(target, answer, actual, brief=brief)
        if target.kind == "category":
            codes = own_units(target, examples.targets)
            each[target.name] |= error_scores(own_units(target, recall.outputs), codes)
    return summarise(each, len(examples.actual))


def summarise(each: dict[str, Scores], rows: int) -> Scores:
    found = {name: [own[name] for own in each.values() if name in own] for name in MEANS}
    means = {name: sum(values) / len(values) for name, values in found.items() if values}
    return {"rows": rows, **means, "targets": each}


def score_answer(target: Output, answer: Answer, actual: Floats, *, brief: bool) -> Scores:
    if target.kind == "number":
        return error_scores(answer.value[:, None], actual[:, None])
    scores: Scores = {"accuracy": float(np.mean(answer.value == actual))}
    if brief:
        return scores
    classes = actual.astype(np.intp)
    if answer.strengths is not None:
        scores["auc"] = auc(answer.strengths, classes)
    if (chances := answer.probabilities) is not None:
        scores["log_loss"] = log_loss(chances, classes)
    return scores | class_scores(answer.value.astype(np.intp), classes, target.classes)


def error_scores(predicted: Floats, actual: Floats) -> Scores:
    """The errors over all rows and units; `sse` is halved, like the loss."""
    squares = spread = distances = 0.0
    with np.errstate(all="ignore"):
        centre = actual.mean(axis=0, dtype=np.float64)
        for rows in row_blocks(actual):
            errors = predicted[rows] - actual[rows].astype(np.float64)
            squares += float(np.square(errors).sum())
            distances += float(np.abs(errors).sum())
            spread += float(np.square(actual[rows] - centre).sum())
    varies = spread > 0 and (actual != actual[0]).any()
    return {
        "sse": squares / 2,
        "mse": squares / actual.size,
        "rmse": math.sqrt(squares / actual.size),
        "mae": distances / actual.size,
        "r2": 1 - squares / spread if varies else float(squares == 0),
    }


def class_scores(predicted: Indexes, actual: Indexes, classes: Sequence[str]) -> Scores:
    """`confusion` has a row for each actual class. `ambiguous` rows are in none of its cells."""
    count, decided = len(classes), predicted >= 0
    cells = actual[decided] * count + predicted[decided]
    confusion = np.bincount(cells, minlength=count * count).reshape(count, count)
    support = np.bincount(actual, minlength=count)
    with np.errstate(invalid="ignore"):
        precision, recall = (confusion.diagonal() / n for n in (confusion.sum(axis=0), support))
    return {
        "classes": list(classes),
        "confusion": confusion.tolist(),
        "support": support.tolist(),
        "precision": precision.tolist(),
        "recall": recall.tolist(),
        "ambiguous": int(np.sum(~decided)),
    }


def log_loss(probabilities: Floats, actual: Indexes) -> float:
    given = probabilities[np.arange(len(actual)), actual]
    return float(-np.log(given).mean()) + 0.0


def auc(strengths: Floats, actual: Indexes) -> float:
    """The area under the ROC curve; for more classes, the mean of each one against the rest."""
    present = np.flatnonzero(np.bincount(actual))
    if len(present) < 2:
        return math.nan
    judged = present[1:] if strengths.shape[1] == 2 else present
    curves = (roc_curve(strengths[:, index], actual == index) for index in judged)
    return float(np.mean([np.trapezoid(true, false) for false, true in curves]))


def roc_curve(strength: Floats, positive: Array) -> tuple[Floats, Floats]:
    """The false and true positive rates, as the threshold falls past each distinct strength."""
    order = np.argsort(-strength)
    ends = np.append(np.flatnonzero(np.diff(strength[order])), len(order) - 1)
    true = np.append(0, np.cumsum(positive[order])[ends])
    false = np.append(0, ends + 1) - true
    return false / false[-1], true / true[-1]
