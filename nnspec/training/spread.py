"""The mean and the deviation of several runs' scores, in the same shape as each."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnspec.model.scores import COUNTS, with_shares

Tree = dict[str, Any]


def mean(scores: Sequence[Tree]) -> Tree:
    return _reduce(scores, lambda values: math.fsum(values) / len(values))


def deviation(scores: Sequence[Tree]) -> Tree:
    """The sample deviation, which is 0 for one run."""
    return _reduce(scores, lambda values: float(np.std(values, ddof=len(values) > 1)))


def over_folds(scores: Sequence[Tree]) -> Tree:
    """The means; but the rows, and the counts for each class, are those of all the folds."""
    total = mean(scores)
    total["rows"] = sum(each["rows"] for each in scores)
    for name, target in total["targets"].items():
        own = [each["targets"][name] for each in scores]
        if "confusion" in own[0]:
            target |= _class_totals(own)
    return total


def _class_totals(folds: Sequence[Tree]) -> Tree:
    names = [name for name in COUNTS if name in folds[0]]
    totals = {name: np.sum([fold[name] for fold in folds], axis=0) for name in names}
    return {"classes": folds[0]["classes"]} | with_shares(totals)


def _reduce(trees: Sequence[Tree], summary: Callable[[list[float]], float]) -> Tree:
    """A score that is undefined in a run, like the AUC of one class, is summed up without it."""
    found: Tree = {}
    for name, first in trees[0].items():
        values = [tree[name] for tree in trees if name in tree]
        if isinstance(first, dict):
            found[name] = _reduce(values, summary)
        elif isinstance(first, float) or name == "rows":
            defined = [value for value in values if not math.isnan(value)]
            with np.errstate(all="ignore"):
                found[name] = summary(defined) if defined else math.nan
    return found
