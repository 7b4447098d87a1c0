"""The records of what training found: the result of a run, and a search's candidates."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from nnspec.arrays import Floats, Indexes
from nnspec.dataset import TimeSeriesTable
from nnspec.diagnostics import Diagnostic
from nnspec.encoding import Encoding
from nnspec.engines import History, Task, TrainedNetwork
from nnspec.engines.epoch_loop import Stopped
from nnspec.model import Model
from nnspec.model.baselines import Naive
from nnspec.model.raw_weights import convert_weights_to_json
from nnspec.network.layers import Network
from nnspec.network.scores import ScoresByPart, parts_to_judge_by, read_score
from nnspec.plan import Plan
from nnspec.table import Table
from nnspec.training.ensemble import first_kept


@dataclass(frozen=True)
class Expectation:
    """One `expect` condition, and whether it held."""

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
    path: tuple[tuple[int, Floats], ...]
    plan: Plan
    name: str  # which starts the names of its layers in a blend
    shares: Mapping[str, float] = field(default_factory=dict)  # by target; empty if it has none
    dropped_after: int | None = None  # its restarts, if a race left it behind

    @property
    def share(self) -> float:
        """The candidate's share of the model, averaged over the targets."""
        return math.fsum(self.shares.values()) / max(1, len(self.shares))


@dataclass(frozen=True, eq=False)
class Ranking:
    """A search's candidates, the best first."""

    score: str  # what ranks them, on the validation rows
    candidates: tuple[Candidate, ...]
    keep: str = "best"
    prefer: str | None = None
    spec: str | None = None  # gives the same model; None for a blend of several that a spec states

    @property
    def chosen(self) -> list[Candidate]:
        """The candidates that the model is made of, the largest share first."""
        return sorted((x for x in self.candidates if x.shares), key=lambda x: -x.share)

    @property
    def is_blend(self) -> bool:
        return len(self.chosen) > 1

    def to_json(self) -> dict[str, Any]:
        scores = "score", "mean", "deviation"
        fields = "trial", "name", "choice", *scores, "share", "shares", "dropped_after"
        rows = [{name: getattr(x, name) for name in fields} for x in self.candidates]
        return {"score": self.score, "keep": self.keep, "candidates": rows, "spec": self.spec}


@dataclass(frozen=True)
class Distillation:
    """What a student gave up to keep to `max_weights`. Its teacher's scores are a baseline."""

    max_weights: int
    unlimited_weights: int  # of the teacher
    dropped: tuple[str, ...]  # the data's columns that only the teacher reads
    trimmed: tuple[str, ...]  # the inputs of which the student tells only some values apart
    lost_crosses: tuple[str, ...]  # that only the teacher reads


@dataclass(frozen=True, eq=False, kw_only=True)
class RunSummary(TrainedNetwork):
    """The scores and curves of one fold, or of one seed in a comparison, without its model.

    The inherited fields describe the model's first member, but `scores` are the whole model's.
    """

    seed: int
    restart_scores: list[ScoresByPart]  # of each restart that did not diverge
    baselines: Mapping[str, ScoresByPart]
    seconds: float  # of training; NaN for a fold, since a run's folds are timed together
    diagnostics: tuple[Diagnostic, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The model that a run made, with its scores and the record of its training."""

    name: str  # of the spec
    text: str
    plan: Plan  # after a search, the winner's; in a blend, that of the largest share
    task: Task  # of that plan
    network: Network  # of the model, which in a blend has the layers of all its candidates
    encoding: Encoding  # that training used
    table: Table  # every row of the spec's files
    rows: Mapping[str, Indexes]  # the rows of `train`, and of `validation` and `test` if any
    row_positions: Indexes  # of each of the table's rows, among those of the data as it was read
    model: Model | None  # None if every restart diverged
    engine: str
    scores: ScoresByPart
    runs: tuple[TrainedNetwork, ...]  # the restarts, then the folds
    seconds: Mapping[str, float] = field(default_factory=dict)
    mean: ScoresByPart = field(default_factory=dict)  # over the restarts that did not diverge
    deviation: ScoresByPart = field(default_factory=dict)  # likewise; for `folds`, over the folds
    baselines: Mapping[str, ScoresByPart] = field(default_factory=dict)  # by the baseline's name
    naive: Naive = field(default_factory=dict)  # the answers of those that repeat earlier rows
    series: TimeSeriesTable | None = None  # the table's rows in time, where periods are counted
    expectations: tuple[Expectation, ...] = ()
    search: Ranking | None = None
    discovered: tuple[str, ...] = ()  # the lines for the recipe's own columns that the model reads
    distillation: Distillation | None = None  # if the model is a student, whose plan `plan` is
    diagnostics: tuple[Diagnostic, ...] = ()
    interrupted: bool = False
    digests: Mapping[Path, str | None] = field(default_factory=dict)  # of its files, as read
    display: Callable[[Result], str] | None = None  # writes it as HTML, for a notebook

    @property
    def positions(self) -> dict[str, Indexes]:
        """The row numbers of each part, such as `test`, counted from 0 in the original data."""
        return {part: self.row_positions[rows] for part, rows in self.rows.items()}

    @property
    def judged_parts(self) -> list[str]:
        """The names of the data parts whose scores are reported: one, or `test` and `folds`."""
        return parts_to_judge_by(self.scores)

    @property
    def judged_part(self) -> str:
        """The name of the part of the data, such as `test`, whose scores are reported."""
        return self.judged_parts[0]

    @property
    def plotted_part(self) -> str:
        """The name of the part whose rows the plots show. It is never `folds`."""
        return parts_to_judge_by(self.rows)[0]

    @property
    def restarts(self) -> tuple[TrainedNetwork, ...]:
        return tuple(network for network in self.runs if network.fold is None)

    @property
    def folds(self) -> tuple[TrainedNetwork, ...]:
        return tuple(network for network in self.runs if network.fold is not None)

    @property
    def kept(self) -> TrainedNetwork:
        """The network that became the model, or the first member of a committee."""
        return first_kept(self.runs)

    @property
    def stopped(self) -> Stopped:
        return self.kept.stopped

    @property
    def blended(self) -> list[Candidate]:
        """The candidates in the model, the largest share first; empty unless it is a blend."""
        is_blend = self.search and self.search.is_blend and not self.distillation
        return self.search.chosen if self.search and is_blend else []

    @property
    def diverged(self) -> int:
        """How many restarts diverged, and so were left out."""
        return sum(network.stopped.diverged for network in self.restarts)

    @property
    def weight_count(self) -> int:
        return self.model.weight_count if self.model else 0

    @property
    def passed(self) -> bool:
        """Whether there is a model, and every `expect` holds."""
        return self.model is not None and all(expected.passed for expected in self.expectations)

    def summary(self, fold: int | None = None) -> RunSummary:
        """Returns the scores and curves, without the model or the data."""
        kept = self.kept
        return RunSummary(
            *(kept.restart, kept.rows, kept.weights, kept.stopped, kept.make_history),
            path=(),
            scores=self.scores,
            fold=fold,
            seed=self.plan.train.seed,
            restart_scores=[restart.scores for restart in self.restarts if restart.scores],
            baselines=self.baselines,
            seconds=self.seconds.get("train", math.nan),
            diagnostics=self.diagnostics,
        )

    def to_json(self, *, weights: bool = False) -> dict[str, Any]:
        """Returns what `nnspec run --json` prints; with `weights`, the model's weights too."""
        members = list(self.model.committee.members) if self.model else []
        search = self.search and self.search.to_json()
        optional: dict[str, Any] = {"mean": self.mean, "deviation": self.deviation}
        optional |= {"search": search, "discovered": list(self.discovered)}
        optional["distillation"] = self.distillation and asdict(self.distillation)
        return {
            "engine": self.engine,
            "passed": self.passed,
            "interrupted": self.interrupted,
            "stopped": self.stopped.to_json(),
            "scores": self.scores,
            **{name: value for name, value in optional.items() if value},
            "baselines": self.baselines,
            "expectations": [asdict(expectation) for expectation in self.expectations],
            "diverged": self.diverged,
            "weight_count": self.weight_count,
            "runs": [network.to_json() for network in self.runs],
            **(convert_weights_to_json(self.encoding, self.network, members) if weights else {}),
            "diagnostics": [diagnostic.to_json() for diagnostic in self.diagnostics],
            "seconds": self.seconds,
        }

    def __repr__(self) -> str:
        if self.model is None:
            return f"<Result of {self.name!r}: diverged at epoch {self.stopped.epoch}>"
        score = "accuracy" if "accuracy" in self.scores["train"] else "r2"
        score = "auc" if all(target.is_sought for target in self.model.encoding.targets) else score
        values = {part: read_score(scores, score) for part, scores in self.scores.items()}
        scores = ", ".join(f"{part}.{score} {value:.4g}" for part, value in values.items())
        return f"<Result of {self.name!r}: {scores}>"

    def _repr_html_(self) -> str | None:
        return self.display(self) if self.display else None
