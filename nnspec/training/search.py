"""Searching the candidates of `choose` and `between`, which validation rows alone rank."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from threading import Lock
from typing import Any

from nnspec.compiler import Search
from nnspec.compiler.search import Choice, probes
from nnspec.dataset import Partition
from nnspec.diagnostics import Diagnostic, SpecError
from nnspec.extras import Silence, require
from nnspec.plan import Plan
from nnspec.protocols import LossTraits
from nnspec.registry import Registry
from nnspec.training import scoring
from nnspec.training.restarts import train_restarts
from nnspec.training.result import Candidate, Fit, Ranking
from nnspec.training.scheduler import Scheduler
from nnspec.training.selection import select
from nnspec.wording import counted

SIGNIFICANT_DIGITS = 3  # so that the table of candidates shows exactly what was trained
MOST_REDRAWS = 50

_quiet = Silence("optuna")  # it announces each new study


def search(scheduler: Scheduler, name: str, space: Search, rows: Partition, seed: int) -> Fit:
    """Trains the candidates, and gives the winner's restarts with the ranking of them all."""
    contest = Contest(scheduler, name, space, rows)
    if grid := _full_grid(space):
        contest.hold(grid)
    else:
        assert space.trials is not None
        sampler = Sampler(space, seed)
        for size in _waves(space.trials):
            sampler.tell(contest.hold(sampler.ask(size)))
            if scheduler.halt.is_set():
                break
    return contest.outcome()


def _full_grid(space: Search) -> list[Choice] | None:
    """Every combination, if the search allows that many."""
    if not all(dimension.options for dimension in space.dimensions):
        return None
    grid: list[Choice] = list(islice(space.grid(), space.trials and space.trials + 1))
    return grid if space.trials is None or len(grid) <= space.trials else None


def trial_count(space: Search) -> int:
    return len(_full_grid(space) or ()) or space.trials or 0


def _ranking_score(space: Search, first: Plan, registry: Registry) -> str:
    """The name of the score that ranks candidates: a loss that judges, if they all share it."""
    losses = (registry.create("loss", target.loss) for target in first.targets)
    if any(LossTraits.of(loss).judges for loss in losses) and _share_their_loss(space):
        return "loss"
    names = {"accuracy" if target.kind == "category" else "r2" for target in first.targets}
    return " and ".join(sorted(names))


def _share_their_loss(space: Search) -> bool:
    """Whether the score `loss` means the same for every candidate."""
    meanings = set()
    for choice in probes(space.dimensions):
        with suppress(SpecError):
            plan = space.build(choice)
            meanings.add(repr([plan.train.balance, *((t.loss, t.encoder) for t in plan.targets)]))
    return len(meanings) == 1


def _waves(trials: int) -> Iterator[int]:
    """How many trials run side by side. The cores have no say, or they would change the result."""
    size = max(4, trials // 8)
    return (min(size, trials - done) for done in range(0, trials, size))


def _score(scores: dict[str, Any], name: str) -> float:
    """The loss, or else the mean over targets of a class's accuracy and a number's R²."""
    if "validation" not in scores:
        return math.nan
    if name == "loss":
        return float(scores["validation"]["loss"])
    each = [own.get("accuracy", own["r2"]) for own in scores["validation"]["targets"].values()]
    return math.fsum(each) / len(each)


class Contest:
    """Trains candidates, and keeps the weights of only the best so far."""

    def __init__(self, scheduler: Scheduler, name: str, space: Search, rows: Partition) -> None:
        self.scheduler, self.name, self.space, self.rows = scheduler, name, space, rows
        self.score = _ranking_score(space, scheduler.compiled.plan, scheduler.workspace.registry)
        self.sign = -1 if self.score == "loss" else 1  # which makes a score a merit
        self.standings: dict[Candidate, tuple[float, ...]] = {}
        self.refusals: dict[int, SpecError] = {}
        self.winner: Fit | None = None
        self._best: tuple[float, ...] = ()
        self._trials = 0
        self._lock = Lock()

    def hold(self, choices: Sequence[Choice]) -> list[float]:
        """Trains the choices side by side, and gives each one's merit, or NaN if it has none."""
        trials = dict(enumerate(choices, self._trials))
        self._trials += len(choices)
        return self.scheduler.cores.map(lambda trial: self._try(trial, trials[trial]), list(trials))

    def outcome(self) -> Fit:
        if self.refusals:
            first = self.refusals[min(self.refusals)]
            if self.winner is None:
                raise first
            count = counted(len(self.refusals), "candidate")
            message = f"left out {count} whose choices do not go together"
            advice = f"in the first, {first.diagnostics[0].message}"
            self.scheduler.note(Diagnostic("bad-candidate", message, None, advice, "warning"))
        assert self.winner is not None
        ranked = tuple(sorted(self.standings, key=self.standings.__getitem__))
        return replace(self.winner, ranking=Ranking(self.score, ranked))

    def _try(self, trial: int, choice: Choice) -> float:
        if self.scheduler.halt.is_set() and self.winner is not None:
            return math.nan
        name = f"{self.name}/trial{trial}{list(choice)}"
        try:
            restarts = train_restarts(self.scheduler, name, self.space.build(choice), self.rows)
        except SpecError as refusal:
            if self.scheduler.halt.is_set():  # it came from training, and has ended all the others
                raise
            self.refusals[trial] = refusal
            return math.nan
        selected = select(self.scheduler, restarts)
        candidate = _candidate(trial, _described(self.space, choice), selected, self.score)
        with self._lock:
            standing = _standing(candidate, selected, self.sign)
            if self.winner is None or standing < self._best:
                self.winner, self._best = restarts, standing
            self.standings[candidate] = standing
        return self.sign * candidate.score


def _candidate(trial: int, choice: dict[str, str], selected: Fit, name: str) -> Candidate:
    each = [{name: _score(network.scores, name)} for network in selected.networks]
    mean, deviation = scoring.mean(each)[name], scoring.deviation(each)[name]
    kept = selected.kept
    score = _score(selected.scores, name)
    return Candidate(trial, choice, score, mean, deviation, kept.stopped, kept.history, kept.path)


def _standing(candidate: Candidate, selected: Fit, sign: int) -> tuple[float, ...]:
    """Lower is better. Accuracies often tie, and then the AUC and the restarts' mean decide."""
    auc = selected.scores.get("validation", {}).get("auc", 0.0)
    merits = (sign * candidate.score, auc, sign * candidate.mean)
    return (*(math.inf if math.isnan(merit) else -merit for merit in merits), candidate.trial)


def _described(space: Search, choice: Choice) -> dict[str, str]:
    """The value of each dimension that counts, as a spec writes it."""
    return {
        dimension.label: dimension.options[int(value)] if dimension.options else f"{value:.15g}"
        for index, (dimension, value) in enumerate(zip(space.dimensions, choice, strict=True))
        if space.active(choice, index)
    }


class Sampler:
    """Draws choices with Optuna's TPE. The same seed and scores give the same choices."""

    def __init__(self, space: Search, seed: int) -> None:
        self.space = space
        self._optuna = optuna = require("optuna", "search", "a search that is not a full grid")
        at_random = max(4, min(10, (space.trials or 0) // 3))
        sampler = optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=at_random)
        with _quiet:
            self._study = optuna.create_study(direction="maximize", sampler=sampler)
        self._waiting: list[Any] = []
        self._drawn: set[Choice] = set()

    def ask(self, count: int) -> list[Choice]:
        """Choices that are new. There are fewer than `count` once the space is used up."""
        choices: list[Choice] = []
        repeats = 0
        while len(choices) < count and repeats < MOST_REDRAWS:
            trial = self._study.ask()
            if (choice := self._draw(trial)) in self._drawn:
                # Pruned trials count against their region, which steers the next draw away.
                self._study.tell(trial, state=self._optuna.trial.TrialState.PRUNED)
                repeats += 1
                continue
            repeats = 0
            self._drawn.add(choice)
            self._waiting.append(trial)
            choices.append(choice)
        return choices

    def tell(self, scores: Sequence[float]) -> None:
        for trial, score in zip(self._waiting, scores, strict=True):
            self._study.tell(trial, -math.inf if math.isnan(score) else score)
        self._waiting = []

    def _draw(self, trial: Any) -> Choice:
        choice: list[float] = []
        for index, each in enumerate(self.space.dimensions):
            if not self.space.active(choice, index):
                choice.append(each.low)
            elif each.options:
                choice.append(trial.suggest_categorical(each.label, range(len(each.options))))
            elif each.whole:
                low, high = int(each.low), int(each.high)
                choice.append(trial.suggest_int(each.label, low, high, log=each.log))
            else:
                drawn = trial.suggest_float(each.label, each.low, each.high, log=each.log)
                choice.append(_rounded(drawn, each.low, each.high))
        return tuple(choice)


def _rounded(value: float, low: float, high: float) -> float:
    """To a few digits of the value, or of the range where that is narrower."""
    scale = min(abs(value), high - low) or high - low
    digits = SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(scale))
    return min(max(round(value, digits), low), high)
