"""The scores of a class target that need more than sums: its confusion matrix and its ranking."""

import math
from collections.abc import Mapping
from typing import Final, cast

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.encoding import Output
from nnspec.network.scores import TargetScores, target_key

COUNTS: Final = ("confusion", "support", "ambiguous", "weighted_confusion", "weighted_support")


class ClassCounter:
    """Gathers one target's confusion matrix and ranking, without holding every strength.

    `count` sees every block of examples, and then `rank` does. A block is a slice of `actual`.
    """

    def __init__(self, target: Output, actual: Floats, weights: Floats | None) -> None:
        self._target, self._actual, self._weights = target, actual.astype(np.intp), weights
        classes = len(target.classes)
        # A row for each actual class. The first column is for the ambiguous answers.
        self.counts = np.zeros((classes, classes + 1), np.int64)
        self.weighted = self.counts if weights is None else np.zeros(self.counts.shape)
        self._true_strengths: list[Floats] = []  # that each example gives its actual class
        self._positives: list[tuple[Floats, Floats]] = []
        self._wins = np.zeros(classes)
        # For each of a class's examples, how many of all give that class at least its strength.
        self._rivals: dict[int, Floats] = {}

    def count(self, block: slice, predicted: Floats, strengths: Floats | None) -> None:
        """Adds a block of answers to the confusion matrix. `strengths` is classes × examples."""
        actual = self._actual[block]
        cells = actual * self.counts.shape[1] + predicted.astype(np.intp) + 1
        np.add.at(self.counts.ravel(), cells, 1)
        if self._weights is not None:
            np.add.at(self.weighted.ravel(), cells, self._weights[block])
        if strengths is not None:
            self._true_strengths.append(strengths[actual, np.arange(len(actual))])

    def rank(self, block: slice, strengths: Floats) -> None:
        """Adds a block's strengths to the rank counts behind AUC and average precision."""
        self._positives = self._positives or self._split_strengths_by_class()
        support = self.weighted.sum(axis=1)
        classes = np.union1d(
            _choose_classes_to_average(support), _choose_classes_to_score(self._target, support)
        )
        for index in classes.tolist():
            positives, amounts = self._positives[index]
            if self._weights is None:
                ranked, below = np.sort(strengths[index]), np.arange(strengths.shape[1] + 1.0)
            else:
                order = np.argsort(strengths[index])
                ranked = strengths[index][order]
                below = np.append(0, np.cumsum(self._weights[block][order]))
            beaten, met = (below[np.searchsorted(ranked, positives, x)] for x in ("left", "right"))
            self._wins[index] += (beaten + met) @ amounts / 2  # a tie counts a half
            self._rivals[index] = self._rivals.get(index, 0) + (below[-1] - beaten)

    def auc(self) -> float:
        """Returns the area under the ROC curve, or its mean for each class against the rest."""
        support = self.weighted.sum(axis=1, dtype=float)
        if np.count_nonzero(support) < 2:
            return math.nan
        if not self._true_strengths:  # they are the same for every example
            return 0.5
        positive = support[classes := _choose_classes_to_average(support)]
        wins = self._wins[classes] - positive**2 / 2  # without those within the class
        return float(np.mean(np.clip(wins / (positive * (support.sum() - positive)), 0, 1)))

    def average_precision(self) -> float:
        """Returns the mean precision, with each of a class's examples in turn as the threshold."""
        support = self.weighted.sum(axis=1, dtype=float)
        sought = _choose_classes_to_score(self._target, support)
        if not (len(sought) and support[sought].all()):
            return math.nan
        if not self._true_strengths:
            return float(np.mean(support[sought] / support.sum()))

        def of_class(index: int) -> float:
            positives, amounts = self._positives[index]
            hits = np.cumsum(amounts[::-1])[::-1][np.searchsorted(positives, positives)]
            precisions = np.minimum(hits / self._rivals[index], 1)
            return float(np.average(precisions[amounts > 0], weights=amounts[amounts > 0]))

        return float(np.mean([of_class(index) for index in sought.tolist()]))

    def _split_strengths_by_class(self) -> list[tuple[Floats, Floats]]:
        """Returns, for each class, the sorted strengths that its examples gave it, and weights."""
        strengths = np.concatenate(self._true_strengths)
        order = np.argsort(strengths)
        order = order[np.argsort(self._actual[order].astype(np.int16), kind="stable")]
        amounts = np.ones(len(order)) if self._weights is None else self._weights[order]
        ends = np.cumsum(self.counts.sum(axis=1))[:-1]
        return list(zip(np.split(strengths[order], ends), np.split(amounts, ends), strict=True))


def confusion_scores(target: Output, counts: Array, weighted: Floats | None) -> TargetScores:
    """Returns the scores that follow from the matrices of a `ClassCounter`.

    The overall ones are the positive class's or, with more classes, means over those present.
    """
    totals = {"confusion": counts[:, 1:], "support": counts.sum(1), "ambiguous": counts[:, 0].sum()}
    if weighted is not None:
        totals |= {"weighted_confusion": weighted[:, 1:], "weighted_support": weighted.sum(axis=1)}
    labels: TargetScores = {"classes": list(target.classes)}
    if target.positive is not None:
        labels |= {"positive": target.classes[target.positive], "sought": target.is_sought}
    confusion = totals.get("weighted_confusion", totals["confusion"])
    support = totals.get("weighted_support", totals["support"]).astype(float)
    sought, rule = _choose_classes_to_score(target, support), target.decision
    hits, said = confusion.diagonal()[sought], confusion.sum(axis=0)[sought]
    by_class = {
        # Among several, a class that is never said must count against the mean.
        "precision": hits / said if len(target.classes) == 2 else np.nan_to_num(hits / said),
        "recall": hits / support[sought],
        "f1": 2 * hits / (said + support[sought]),
    }
    if rule and rule.threshold is None:
        costs = rule.miss * (support[sought] - hits) + rule.false_alarm * (said - hits)
        by_class["cost"] = costs / support.sum()
    overall = {target_key(name): float(x.sum() / len(x)) for name, x in by_class.items()}
    return labels | add_precision_recall(totals) | cast(TargetScores, overall)


def add_precision_recall(counts: Mapping[str, Array]) -> TargetScores:
    """Returns the confusion matrix and other counts as lists, with precision and recall."""
    confusion = counts.get("weighted_confusion", counts["confusion"])
    with np.errstate(invalid="ignore"):
        precision = confusion.diagonal() / confusion.sum(axis=0)
        recall = confusion.diagonal() / counts.get("weighted_support", counts["support"])
    arrays = {**counts, "precision": precision, "recall": recall}
    return cast(TargetScores, {name: values.tolist() for name, values in arrays.items()})


def _choose_classes_to_average(support: Array) -> Indexes:
    """Returns the indexes of the classes to average over: those present, or the second of two."""
    return np.flatnonzero(support)[1 if len(support) == 2 else 0 :]


def _choose_classes_to_score(target: Output, support: Array) -> Indexes:
    """Returns the positive class, or else all classes present, for precision and recall."""
    return (
        _choose_classes_to_average(support)
        if target.positive is None
        else np.array([target.positive])
    )
