"""Stopping rules. Those with a `strip` are Prechelt's, and judge only at the end of each strip."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from nnspec.hookspecs import Definitions, hookimpl
from nnspec.protocols import Count, NotNegative, Positive, State, Value

# Progress is measured between the epochs of a strip, so a strip of one has none.
LongStrip = Annotated[int, {"minimum": 2}]
TINY = 1e-300


@dataclass(frozen=True)
class Patience:
    """Stop after `n` epochs without a new best validation loss."""

    n: Count = 50
    from_start: ClassVar = True

    def start(self) -> State:
        return {"best": math.inf, "waited": 0}

    def update(self, scores: State, state: State) -> tuple[Value, State]:
        improved = scores["validation.loss"] < state["best"]
        best = np.where(improved, scores["validation.loss"], state["best"])
        waited = np.where(improved, 0, state["waited"] + 1)
        return waited >= self.n, {"best": best, "waited": waited}


@dataclass(frozen=True)
class AllCorrect:
    """Stop when every training row is classified correctly."""

    from_start: ClassVar = True

    def start(self) -> State:
        return {}

    def update(self, scores: State, state: State) -> tuple[Value, State]:
        return scores["train.accuracy"] >= 1, {}


@dataclass(frozen=True)
class Rising:
    """Stop when the validation loss has risen over `n` strips in a row."""

    n: Count = 5
    strip: Count = 5
    from_start: ClassVar = True

    def start(self) -> State:
        return {"previous": math.inf, "rises": 0}

    def update(self, scores: State, state: State) -> tuple[Value, State]:
        loss, due = scores["validation.loss"], strip_ends(scores, self.strip)
        rises = np.where(loss > state["previous"], state["rises"] + 1, 0)
        return due & (rises >= self.n), {
            "previous": np.where(due, loss, state["previous"]),
            "rises": np.where(due, rises, state["rises"]),
        }


@dataclass(frozen=True)
class GeneralisationLoss:
    """Stop when the validation loss is more than `percent` above its best: 5 means 5%."""

    percent: NotNegative = 5.0
    strip: Count = 5
    from_start: ClassVar = True

    def start(self) -> State:
        return {"best": math.inf}

    def update(self, scores: State, state: State) -> tuple[Value, State]:
        excess, best = generalisation_loss(scores, state, self.strip)
        return strip_ends(scores, self.strip) & (excess > self.percent), best


@dataclass(frozen=True)
class Progress:
    """Stop when a strip's mean training loss is under `threshold` per thousand above its least."""

    threshold: Positive = 0.1
    strip: LongStrip = 5
    from_start: ClassVar = True

    def start(self) -> State:
        return {"total": 0.0, "least": math.inf}

    def update(self, scores: State, state: State) -> tuple[Value, State]:
        due, progress, sums = strip_progress(scores, state, self.strip)
        return due & (progress < self.threshold), sums


@dataclass(frozen=True)
class ProgressQuotient:
    """Stop when the generalisation loss is more than `threshold` times the progress."""

    threshold: Positive = 0.75
    strip: LongStrip = 5
    from_start: ClassVar = True

    def start(self) -> State:
        return {"best": math.inf, "total": 0.0, "least": math.inf}

    def update(self, scores: State, state: State) -> tuple[Value, State]:
        excess, best = generalisation_loss(scores, state, self.strip)
        due, progress, sums = strip_progress(scores, state, self.strip)
        stalled = progress < 1e-9  # none, but for rounding
        return due & (stalled | (excess > self.threshold * progress)), {**best, **sums}


@dataclass(frozen=True)
class CrossValidated:
    """Train on all the rows for the mean of the folds' best epochs, each at most `limit`."""

    folds: Annotated[int, {"minimum": 2}] = 10
    limit: Count = 500

    def epochs(self, best_epochs: list[int]) -> int:
        return math.floor(sum(best_epochs) / len(best_epochs) + 0.5)


def strip_ends(scores: State, strip: int) -> Value:
    return np.floor(scores["epoch"] / strip) * strip == scores["epoch"]


def excess_over(least: Value, loss: Value) -> Value:
    return (loss - least) / np.maximum(least, TINY)


def generalisation_loss(scores: State, state: State, strip: int) -> tuple[Value, State]:
    """How far the validation loss is above its best at a strip's end, and the new state."""
    loss = scores["validation.loss"]
    best = np.where(strip_ends(scores, strip), np.minimum(state["best"], loss), state["best"])
    return 100 * excess_over(best, loss), {"best": best}


def strip_progress(scores: State, state: State, strip: int) -> tuple[Value, Value, State]:
    """Whether a whole strip has just ended, its progress per thousand, and the new state."""
    ends = strip_ends(scores, strip)
    total = state["total"] + scores["train.loss"]
    least = np.minimum(state["least"], scores["train.loss"])
    sums = {"total": np.where(ends, 0.0, total), "least": np.where(ends, math.inf, least)}
    return ends & (scores["epoch"] > 0), 1000 * excess_over(least, total / strip), sums


@hookimpl
def nnspec_stopping_rules() -> Definitions:
    prechelt = (Rising, GeneralisationLoss, Progress, ProgressQuotient)
    return [Patience, AllCorrect, *prechelt, CrossValidated]
