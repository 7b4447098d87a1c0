"""What training found, as data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from nnspec.arrays import Array, Floats, Indexes
from nnspec.diagnostics import Diagnostic
from nnspec.plan import Plan

if TYPE_CHECKING:
    from nnspec.model import Model
    from nnspec.table import Table

# By part (`train`, `validation`, `test`, `folds`), then by score.
Scores = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Stopped:
    epoch: int
    kept_epoch: int
    reason: str
    diverged: bool = False
    limited: bool = False  # by the default epoch limit


@dataclass(frozen=True, eq=False)
class RunResult:
    """One restart of the final model, or the whole procedure on one fold."""

    restart: int
    fold: int | None
    stopped: Stopped
    scores: Scores  # empty if it diverged
    history: Mapping[str, Array]  # `epoch`, `train`, `validation` and `rate`
    kept: bool = False  # it is the final model, or a member of it
    path: tuple[tuple[int, Floats], ...] = ()  # with `watch`: epochs and their weights

    def to_json(self) -> dict[str, Any]:
        return {
            "restart": self.restart,
            "fold": self.fold,
            "kept": self.kept,
            "stopped": asdict(self.stopped),
            "scores": self.scores,
        }


@dataclass(frozen=True)
class Expectation:
    text: str
    passed: bool
    found: Mapping[str, float]  # the value of each name in the condition


@dataclass(frozen=True, eq=False)
class Candidate:
    """One trial of a search. Its score is on validation rows, and NaN if it diverged."""

    trial: int
    choice: Mapping[str, str]  # each searched setting's value, as a spec writes it
    score: float
    mean: float  # over its restarts
    deviation: float
    stopped: Stopped
    history: Mapping[str, Array]


@dataclass(frozen=True, eq=False)
class Ranking:
    """A search's candidates, the best first."""

    score: str  # the name of what ranks them; lower is better
    candidates: tuple[Candidate, ...]
    spec: str  # the winner, written out

    def to_json(self) -> dict[str, Any]:
        fields = ("trial", "choice", "score", "mean", "deviation")
        rows = [{name: getattr(each, name) for name in fields} for each in self.candidates]
        return {"score": self.score, "candidates": rows, "spec": self.spec}


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    plan: Plan  # the winner's, after a search
    text: str  # of the spec
    table: Table  # every row of the spec's files
    rows: Mapping[str, Indexes]  # the rows of `train`, and of `validation` and `test` if any
    model: Model | None  # None if every run diverged
    engine: str
    scores: Scores
    runs: tuple[RunResult, ...]  # the restarts, then the folds
    seconds: Mapping[str, float]
    mean: Scores = field(default_factory=dict)  # over the restarts that did not diverge
    deviation: Scores = field(default_factory=dict)  # likewise; for `folds`, over the folds
    baselines: Mapping[str, Scores] = field(default_factory=dict)  # by the baseline's name
    expectations: tuple[Expectation, ...] = ()
    search: Ranking | None = None
    diagnostics: tuple[Diagnostic, ...] = ()
    interrupted: bool = False

    @property
    def restarts(self) -> tuple[RunResult, ...]:
        return tuple(run for run in self.runs if run.fold is None)

    @property
    def kept(self) -> RunResult:
        """The run that became the model, or the first member of a committee."""
        return next((run for run in self.restarts if run.kept), self.runs[0])

    @property
    def stopped(self) -> Stopped:
        return self.kept.stopped

    @property
    def diverged(self) -> int:
        """How many restarts were left out."""
        return sum(run.stopped.diverged for run in self.restarts)

    @property
    def passed(self) -> bool:
        return self.model is not None and all(each.passed for each in self.expectations)
