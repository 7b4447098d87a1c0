"""The mean and the deviation of several networks' scores, as over restarts, folds or seeds."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import filterfalse
from typing import Any, Final, TypeVar, cast

import numpy as np

from nnspec.arrays import Array
from nnspec.model.scoring.classes import COUNTS, add_precision_recall
from nnspec.network.scores import PartScores, TargetScores

_LABELS: Final = ("classes", "positive", "sought")

Statistic = Callable[[Sequence[float]], float]
Scores = TypeVar("Scores", bound=Mapping[str, object])


def mean(values: Sequence[float]) -> float:
    """Returns the mean of the values that are not NaN, or NaN if there are none."""
    defined = list(filterfalse(math.isnan, values))
    return math.fsum(defined) / len(defined) if defined else math.nan


def deviation(values: Sequence[float]) -> float:
    """Returns the sample standard deviation of the values that are not NaN; 0 for one value."""
    defined = list(filterfalse(math.isnan, values))
    with np.errstate(all="ignore"):
        return float(np.std(defined, ddof=len(defined) > 1)) if defined else math.nan


def summarise_scores(statistic: Statistic, networks: Sequence[Scores]) -> Scores:
    """Returns a statistic, such as the mean, of each numeric score over several networks."""
    summary: dict[str, object] = {}
    for name, first in networks[0].items() if networks else ():
        values: list[Any] = [scores[name] for scores in networks if name in scores]
        if isinstance(first, dict):
            summary[name] = summarise_scores(statistic, values)
        elif isinstance(first, float) or name == "rows":
            summary[name] = statistic(values)
    return cast(Scores, summary)


def pool_fold_scores(folds: Sequence[PartScores]) -> PartScores:
    """Returns the folds' mean scores, with the counts of rows and of classes summed instead."""
    total = summarise_scores(mean, folds)
    total["rows"] = sum(fold["rows"] for fold in folds)
    if "steps" in folds[0]:
        steps = zip(*(fold["steps"] for fold in folds), strict=True)
        total["steps"] = [{"step": step[0]["step"], **pool_fold_scores(step)} for step in steps]
    for name, target in total["targets"].items():
        by_fold = [fold["targets"][name] for fold in folds]
        if "confusion" in (first := by_fold[0]):
            counts: dict[str, Array] = {
                x: np.sum([fold[x] for fold in by_fold], 0) for x in COUNTS if x in first
            }
            target |= cast(TargetScores, {x: first[x] for x in _LABELS if x in first})
            target |= add_precision_recall(counts)
    return total
