"""Ranking the candidates of `choose` and `between`, on validation rows alone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from threading import Lock
from typing import Any

from nnspec.dataset import Partition
from nnspec.diagnostics import Diagnostic, SpecError
from nnspec.plan import Plan
from nnspec.table.wording import counted
from nnspec.training import spread
from nnspec.training.keeping import Kept, keep
from nnspec.training.restarts import Restarts, train_restarts
from nnspec.training.result import Candidate
from nnspec.training.runner import Runner
from nnspec.training.sampling import Choice, Sampler, Space, described


@dataclass(frozen=True, eq=False)
class Found:
    winner: Restarts
    candidates: tuple[Candidate, ...]  # the best first


def search(runner: Runner, name: str, space: Space, rows: Partition, seed: int) -> Found:
    contest = Contest(runner, name, space, rows)
    if grid := full_grid(space):
        contest.hold(grid)
    else:
        assert space.trials is not None
        sampler = Sampler(space, seed)
        for size in _waves(space.trials):
            sampler.tell(contest.hold(sampler.ask(size)))
            if runner.halt.is_set():
                break
    return contest.outcome()


def full_grid(space: Space) -> list[Choice] | None:
    """Every combination, if the search allows that many."""
    if not all(dimension.options for dimension in space.dimensions):
        return None
    grid: list[Choice] = list(islice(space.grid(), space.trials and space.trials + 1))
    return grid if space.trials is None or len(grid) <= space.trials else None


def trial_count(space: Space) -> int:
    return len(full_grid(space) or ()) or space.trials or 0


def ranking_score(plan: Plan) -> str:
    """The name of the score that ranks candidates. It is the same whatever their losses."""
    names = {"accuracy" if target.kind == "category" else "r2" for target in plan.targets}
    return " and ".join(sorted(names))


def _waves(trials: int) -> Iterator[int]:
    """How many trials run side by side. The cores have no say, or they would change the result."""
    size = max(4, trials // 8)
    return (min(size, trials - done) for done in range(0, trials, size))


def _merit(scores: dict[str, Any]) -> float:
    """The mean over targets of a class's accuracy, or a number's R²."""
    if "validation" not in scores:
        return math.nan
    each = [own.get("accuracy", own["r2"]) for own in scores["validation"]["targets"].values()]
    return math.fsum(each) / len(each)


class Contest:
    """Trains candidates, and keeps the weights of only the best so far."""

    def __init__(self, runner: Runner, name: str, space: Space, rows: Partition) -> None:
        self.runner, self.name, self.space, self.rows = runner, name, space, rows
        self.standings: dict[Candidate, tuple[float, ...]] = {}
        self.refusals: dict[int, SpecError] = {}
        self.winner: Restarts | None = None
        self._best: tuple[float, ...] = ()
        self._trials = 0
        self._lock = Lock()

    def hold(self, choices: Sequence[Choice]) -> list[float]:
        """Each choice's score, or NaN if it has none."""
        trials = list(enumerate(choices, self._trials))
        self._trials += len(choices)
        return self.runner.cores.map(lambda trial: self._try(*trial), trials)

    def outcome(self) -> Found:
        if self.refusals:
            first = self.refusals[min(self.refusals)]
            if self.winner is None:
                raise first
            count = counted(len(self.refusals), "candidate")
            message = f"left out {count} whose choices do not go together"
            advice = f"in the first, {first.diagnostics[0].message}"
            self.runner.notes.append(Diagnostic("bad-candidate", message, None, advice, "warning"))
        assert self.winner is not None
        return Found(self.winner, tuple(sorted(self.standings, key=self.standings.__getitem__)))

    def _try(self, trial: int, choice: Choice) -> float:
        if self.runner.halt.is_set() and self.winner is not None:
            return math.nan
        name = f"{self.name}/trial{trial}{list(choice)}"
        try:
            restarts = train_restarts(self.runner, name, self.space.build(choice), self.rows)
        except SpecError as refusal:
            if self.runner.halt.is_set():  # it came from a run, and has ended all the others
                raise
            self.refusals[trial] = refusal
            return math.nan
        kept = keep(self.runner, restarts, {})
        candidate = _candidate(trial, described(self.space, choice), kept)
        with self._lock:
            standing = _standing(candidate, kept)
            if self.winner is None or standing < self._best:
                self.winner, self._best = restarts, standing
            self.standings[candidate] = standing
        return candidate.score


def _candidate(trial: int, choice: dict[str, str], kept: Kept) -> Candidate:
    merits = [{"merit": _merit(run.scores)} for run in kept.runs]
    mean, deviation = spread.mean(merits)["merit"], spread.deviation(merits)["merit"]
    run = kept.first
    score = _merit(kept.scores)
    return Candidate(trial, choice, score, mean, deviation, run.stopped, run.history, run.path)


def _standing(candidate: Candidate, kept: Kept) -> tuple[float, ...]:
    """Lower is better. Accuracies often tie, and then the AUC and the restarts' mean decide."""
    auc = kept.scores.get("validation", {}).get("auc", 0.0)
    merits = (candidate.score, auc, candidate.mean)
    return (*(math.inf if math.isnan(merit) else -merit for merit in merits), candidate.trial)
