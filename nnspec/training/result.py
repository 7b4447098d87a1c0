"""What training found, as data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from nnspec.arrays import Floats, Indexes
from nnspec.diagnostics import Diagnostic
from nnspec.engines import History, Task
from nnspec.model import Model
from nnspec.plan import Plan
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
    history: History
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
    history: History
    path: tuple[tuple[int, Floats], ...] = ()


@dataclass(frozen=True, eq=False)
class Ranking:
    """A search's candidates, the best first."""

    score: str  # what ranks them, on the validation rows; higher is better
    candidates: tuple[Candidate, ...]
    spec: str = ""  # the winner, written out

    def to_json(self) -> dict[str, Any]:
        fields = ("trial", "choice", "score", "mean", "deviation")
        rows = [{name: getattr(each, name) for name in fields} for each in self.candidates]
        return {"score": self.score, "candidates": rows, "spec": self.spec}


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    plan: Plan  # the winner's, after a search
    task: Task
    table: Table  # every row of the spec's files
    rows: Mapping[str, Indexes]  # the rows of `train`, and of `validation` and `test` if any
    model: Model | None  # None if every run diverged
    engine: str
    scores: Scores
    runs: tuple[RunResult, ...]  # the restarts, then the folds
    seconds: Mapping[str, float] = field(default_factory=dict)
    mean: Scores = field(default_factory=dict)  # over the restarts that did not diverge
    deviation: Scores = field(default_factory=dict)  # likewise; for `folds`, over the folds
    baselines: Mapping[str, Scores] = field(default_factory=dict)  # by the baseline's name
    expectations: tuple[Expectation, ...] = ()
    search: Ranking | None = None
    diagnostics: tuple[Diagnostic, ...] = ()
    interrupted: bool = False
    name: str = ""  # of the spec
    text: str = ""
    digests: Mapping[Path, str | None] = field(default_factory=dict)  # of its files, as read

    @property
    def restarts(self) -> tuple[RunResult, ...]:
        return tuple(run for run in self.runs if run.fold is None)

    @property
    def folds(self) -> tuple[RunResult, ...]:
        return tuple(run for run in self.runs if run.fold is not None)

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

    def to_json(self, *, weights: bool = False) -> dict[str, Any]:
        optional = {
            "mean": self.mean,
            "deviation": self.deviation,
            "search": self.search and self.search.to_json(),
        }
        return {
            "engine": self.engine,
            "passed": self.passed,
            "interrupted": self.interrupted,
            "stopped": asdict(self.stopped),
            "scores": self.scores,
            **{name: value for name, value in optional.items() if value},
            "baselines": self.baselines,
            "expectations": [asdict(each) for each in self.expectations],
            "diverged": self.diverged,
            "runs": [run.to_json() for run in self.runs],
            **(self._weights() if weights else {}),
            "diagnostics": [each.to_json() for each in self.diagnostics],
            "seconds": self.seconds,
        }

    def __repr__(self) -> str:
        if self.model is None:
            return f"<Result of {self.name!r}: diverged at epoch {self.stopped.epoch}>"
        score = "accuracy" if "accuracy" in self.scores["train"] else "r2"
        scores = ", ".join(f"{part}.{score} {own[score]:.4g}" for part, own in self.scores.items())
        return f"<Result of {self.name!r}: {scores}>"

    def _repr_html_(self) -> str:
        from nnspec.report.notebook import result_html

        return result_html(self)

    def _weights(self) -> dict[str, Any]:
        """`layers` are those of a committee's first member, and `members` has everyone's."""
        network = self.task.network
        members = [
            [
                {"name": layer.name, "weights": matrix.tolist(), "biases": biases.tolist()}
                for layer, (matrix, biases) in zip(
                    network.layers, network.unpack(flat), strict=True
                )
            ]
            for flat in (self.model.committee.members if self.model else ())
        ]
        first = {"layers": members[0] if members else []}
        return first | {"members": members} if len(members) > 1 else first
