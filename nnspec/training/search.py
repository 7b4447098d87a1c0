"""Searching the candidates of `choose` and `between`, which validation rows alone rank."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from threading import Lock
from typing import Any

import numpy as np

from nnspec.arrays import Floats
from nnspec.compiler import Search
from nnspec.compiler.search import Choice, probes
from nnspec.dataset import Partition
from nnspec.diagnostics import Diagnostic, SpecError
from nnspec.engines import TrainedNetwork
from nnspec.extras import Silence, require
from nnspec.scores import PartScores
from nnspec.training import scoring
from nnspec.training.blending import Entrant, blend
from nnspec.training.ranking import merit, ranking_score, value_of
from nnspec.training.restarts import train_restarts
from nnspec.training.result import Candidate, Fit, Ranking
from nnspec.training.scheduler import Scheduler
from nnspec.training.selection import select
from nnspec.wording import counted

SIGNIFICANT_DIGITS = 3  # so that the table of candidates shows exactly what was trained
MOST_REDRAWS = 50
MOST_BLENDED = 20  # of the best candidates, which with the preferred one may have a share

_NUMBER = r"-?(?:0|[1-9]\d{0,19})(?:\.\d+)?(?:e[-+]\d+)?"
_TRIAL_NAME = rf"/trial(\d{{1,9}})(\[{_NUMBER}(?:, {_NUMBER})*\])"

_quiet = Silence("optuna")  # it announces each new study


def search(scheduler: Scheduler, name: str, space: Search, rows: Partition, seed: int) -> Fit:
    """Trains the candidates, and gives the restarts of the winner or the blend, with a ranking."""
    contest = Contest(scheduler, name, space, rows)
    if grid := _full_grid(space):
        contest.hold(grid)
    else:
        assert space.trials is not None
        sampler = Sampler(space, seed, contest.earlier_choices())
        for size in _waves(space.trials):
            contest.record(choices := sampler.ask(size))
            sampler.tell(contest.hold(choices))
            if scheduler.halt.is_set():
                break
    return contest.outcome()


def _full_grid(space: Search) -> list[Choice] | None:
    """Every combination, if the search allows that many."""
    if not all(dimension.options for dimension in space.dimensions):
        return None
    grid: list[Choice] = list(islice(space.grid(), space.trials and space.trials + 1))
    return grid if space.trials is None or len(grid) <= space.trials else None


def _is_choice_of(space: Search, choice: Choice) -> bool:
    return len(choice) == len(space.dimensions) and all(
        value in range(len(dimension.options))
        if dimension.options
        else dimension.low <= value <= dimension.high
        for value, dimension in zip(choice, space.dimensions, strict=True)
    )


def trial_count(space: Search) -> int:
    return len(_full_grid(space) or ()) or space.trials or 0


def _waves(trials: int) -> Iterator[int]:
    """How many trials run side by side. The cores have no say, or they would change the result."""
    size = max(4, trials // 8)
    return (min(size, trials - done) for done in range(0, trials, size))


class Contest:
    """Trains candidates, and keeps the weights of only those that may still be chosen."""

    def __init__(self, scheduler: Scheduler, name: str, space: Search, rows: Partition) -> None:
        self.scheduler, self.name, self.space, self.rows = scheduler, name, space, rows
        self.score = ranking_score(space, scheduler.compiled)
        self.standings: dict[Candidate, tuple[float, ...]] = {}
        self.refusals: dict[int, SpecError] = {}
        self._leaders: dict[Candidate, Entrant] = {}  # the best first
        self._trials = 0
        self._lock = Lock()

    def hold(self, choices: Sequence[Choice]) -> list[float]:
        """Trains the choices side by side, and gives each one's merit, or NaN if it has none."""
        trials = dict(enumerate(choices, self._trials))
        self._trials += len(choices)
        return self.scheduler.cores.map(lambda trial: self._try(trial, trials[trial]), list(trials))

    def record(self, choices: Sequence[Choice]) -> None:
        """Notes the choices of the next trials in any checkpoint."""
        if checkpoint := self.scheduler.checkpoint:
            for trial, choice in enumerate(choices, self._trials):
                checkpoint.record_trial(self._trial_name(trial, choice))

    def earlier_choices(self) -> dict[int, Choice]:
        """Reads the choices of each trial that a checkpoint holds from the names of its loops."""
        checkpoint, pattern = self.scheduler.checkpoint, re.escape(self.name) + _TRIAL_NAME
        matches = (re.match(pattern, name) for name in (checkpoint.names if checkpoint else ()))
        choices = {int(match[1]): tuple(json.loads(match[2])) for match in matches if match}
        return {trial: x for trial, x in choices.items() if _is_choice_of(self.space, x)}

    def outcome(self) -> Fit:
        if self.refusals:
            first = self.refusals[min(self.refusals)]
            if not self._leaders:
                raise first
            count = counted(len(self.refusals), "candidate")
            message = f"left out {count} whose choices do not go together"
            advice = f"in the first, {first.diagnostics[0].message}"
            self.scheduler.note(Diagnostic("bad-candidate", message, None, advice, "warning"))
        fit, shares = self._kept()
        targets = [target.name for target in fit.plan.targets]
        ranked = (
            replace(each, shares=dict(zip(targets, shares[each.name].tolist(), strict=True)))
            if each.name in shares
            else each
            for each in sorted(self.standings, key=self.standings.__getitem__)
        )
        ranking = Ranking(self.score, tuple(ranked), self.space.keep, self.space.prefer)
        return replace(fit, ranking=ranking)

    def _kept(self) -> tuple[Fit, dict[str, Floats]]:
        """The restarts of the model, and the shares of each target by the candidate's name."""
        if self.space.keep == "blend":
            entrants = {each.name: entrant for each, entrant in self._leaders.items()}
            preferred = self._preferred(self._leaders)
            return blend(self.scheduler, entrants, preferred.name if preferred else None)
        [(winner, entrant)] = self._leaders.items()
        whole = np.ones(len(winner.plan.targets))
        return entrant.fit, {} if winner.stopped.diverged else {winner.name: whole}

    def _preferred(self, ranked: Iterable[Candidate]) -> Candidate | None:
        """The best of those that `prefer` names, which are several if it has choices of its own."""
        name = self.space.prefer if self.space.keep == "blend" else None
        return next((x for x in ranked if name and x.choice.get("candidate") == name), None)

    def _trial_name(self, trial: int, choice: Choice) -> str:
        return f"{self.name}/trial{trial}{list(choice)}"

    def _try(self, trial: int, choice: Choice) -> float:
        scheduler, described = self.scheduler, self.space.described(choice)
        if scheduler.halt.is_set() and self._leaders:
            return math.nan
        name = self._trial_name(trial, choice)
        try:
            with scheduler.pacer.naming(described.get("candidate")):
                restarts = train_restarts(scheduler, name, self.space.build(choice), self.rows)
        except SpecError as refusal:
            if scheduler.halt.is_set():  # it came from training, and has ended all the others
                raise
            self.refusals[trial] = refusal
            return math.nan
        entrant, kept, whole, each = self._judged(restarts)
        values = [value_of(own, self.score) for own in each]
        candidate = Candidate(
            trial,
            described,
            value_of(whole, self.score),
            *scoring.mean_and_deviation(values),
            kept.stopped,
            kept.history,
            kept.path,
            restarts.plan,
            _name(trial, described),
        )
        if whole and math.isnan(candidate.score):
            message = f"a candidate has no `validation.{self.score}`, so it is ranked last"
            advice = "rank by another score, as in `search { by validation.accuracy }`"
            scheduler.note(Diagnostic("no-score", message, None, advice, "warning"))
        self._enter(candidate, entrant, whole.get("auc", 0.0))
        return merit(self.score, candidate.score)

    def _judged(self, fit: Fit) -> tuple[Entrant, TrainedNetwork, PartScores, list[PartScores]]:
        """What is kept of it, the restart that stands for it, its scores, and each restart's."""
        if self.space.keep == "blend":
            entrant = Entrant.of(fit, self.scheduler.halt)
            kept = next((x for x in fit.networks if x.restart in entrant.held_out), fit.kept)
            return entrant, kept, *entrant.scores()
        selected = select(self.scheduler, fit, ranked_by=self.score)
        each = [own.scores.get("validation", {}) for own in selected.networks]
        return Entrant(fit, {}), selected.kept, selected.scores.get("validation", {}), each

    def _enter(self, candidate: Candidate, entrant: Entrant, auc: float) -> None:
        """A lower standing is better. Where scores tie, the AUC and the restarts' mean decide."""
        merits = (merit(self.score, candidate.score), auc, merit(self.score, candidate.mean))
        standing = (math.inf if math.isnan(each) else -each for each in merits)
        with self._lock:
            self.standings[candidate] = (candidate.stopped.diverged, *standing, candidate.trial)
            entrants = self._leaders | {candidate: entrant}
            ranked = sorted(entrants, key=self.standings.__getitem__)
            most = MOST_BLENDED if self.space.keep == "blend" else 1
            kept = {*ranked[:most], self._preferred(ranked)}
            self._leaders = {each: entrants[each] for each in ranked if each in kept}


def _name(trial: int, described: Mapping[str, str]) -> str:
    """The name that the spec gives a candidate, with its trial unless that name is enough."""
    name = described.get("candidate")
    if name is None:
        return f"trial{trial}"
    return name if len(described) == 1 else f"{name}.trial{trial}"


def first_candidate(space: Search) -> str:
    """Names the first choices that go together, which are those of the compiled plan."""
    for choice in probes(space.dimensions):
        with suppress(SpecError):
            space.build(choice)
            break
    values = space.described(choice)
    name = values.pop("candidate", None)
    which = f"the candidate `{name}`" if name else "one candidate of the search"
    owner = f"{name} " if name else ""
    settings = ", ".join(f"{x.removeprefix(owner)} {value}" for x, value in values.items())
    return f"{which}, with {settings}" if settings else which


class Sampler:
    """Draws choices with Optuna's TPE. The same seed and scores give the same choices.

    Another version of Optuna draws others, so a trial that has `earlier` choices keeps those.
    """

    def __init__(self, space: Search, seed: int, earlier: Mapping[int, Choice]) -> None:
        self.space, self._earlier = space, earlier
        self._optuna = optuna = require("optuna", "search", "a search that is not a full grid")
        at_random = max(4, min(10, (space.trials or 0) // 3))
        sampler = optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=at_random)
        with _quiet:
            self._study = optuna.create_study(direction="maximize", sampler=sampler)
        for option in range(len(space.names)):  # chance must not pass over a named candidate
            self._study.enqueue_trial({space.dimensions[0].label: option})
        self._waiting: list[tuple[Any, Choice, Choice]] = []  # a trial, as drawn and as tried
        self._drawn: set[Choice] = set()

    def ask(self, count: int) -> list[Choice]:
        """Choices that are new. There are fewer than `count` once the space is used up."""
        choices: list[Choice] = []
        repeats = 0
        while len(choices) < count and repeats < MOST_REDRAWS:
            trial = self._study.ask()
            drawn, earlier = self._draw(trial), self._earlier.get(len(self._drawn))
            if drawn in self._drawn and (earlier is None or repeats + 1 < MOST_REDRAWS):
                # Pruned trials count against their region, which steers the next draw away.
                self._study.tell(trial, state=self._optuna.trial.TrialState.PRUNED)
                repeats += 1
                continue
            repeats, choice = 0, earlier or drawn
            self._drawn.add(choice)
            self._waiting.append((trial, drawn, choice))
            choices.append(choice)
        return choices

    def tell(self, scores: Sequence[float]) -> None:
        for (trial, drawn, choice), score in zip(self._waiting, scores, strict=True):
            value = -math.inf if math.isnan(score) else score
            if choice == drawn:
                self._study.tell(trial, value)
            else:
                self._study.tell(trial, state=self._optuna.trial.TrialState.FAIL)
                self._study.add_trial(self._finished_trial(choice, value))
        self._waiting = []

    def _finished_trial(self, choice: Choice, value: float) -> Any:
        """Makes Optuna's record of a trial that it did not draw."""
        labelled = enumerate(zip(self.space.dimensions, choice, strict=True))
        trials = self._optuna.trial
        fixed = trials.FixedTrial(
            {each.label: x for index, (each, x) in labelled if self.space.active(choice, index)}
        )
        self._draw(fixed)  # which gives it the distributions
        return trials.create_trial(
            params=fixed.params, distributions=fixed.distributions, value=value
        )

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
