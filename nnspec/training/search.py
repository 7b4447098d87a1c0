"""Searching the candidates of `choose` and `between`, which validation rows alone rank."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise
from threading import Lock
from typing import Any, NamedTuple

from nnspec.compiler import Search
from nnspec.compiler.search import Choice, probes
from nnspec.dataset import Partition
from nnspec.diagnostics import Diagnostic, SpecError
from nnspec.support.extras import Silence, require
from nnspec.training.averaging import deviation, mean
from nnspec.training.blending import HeldOutByRestart, blend, predict_held_out, score_held_out
from nnspec.training.ensemble import TrainedPlan, first_kept, usable_restarts
from nnspec.training.racing import count_restarts_by_round, find_contenders
from nnspec.training.ranking import higher_is_better_score, ranking_score_name, score_by_name
from nnspec.training.restarts import RestartTrainer
from nnspec.training.result import Candidate, Ranking
from nnspec.training.scheduler import Scheduler
from nnspec.training.selection import run_sampled_if_halted, select_ensemble
from nnspec.wording import counted

SIGNIFICANT_DIGITS = 3  # so that the table of candidates shows exactly what was trained
MOST_REDRAWS = 50
MOST_BLENDED = 20  # of the best candidates, which with the preferred one may have a share

_NUMBER = r"-?(?:0|[1-9]\d{0,19})(?:\.\d+)?(?:e[-+]\d+)?"
_TRIAL_NAME = rf"/trial(\d{{1,9}})(\[{_NUMBER}(?:, {_NUMBER})*\])"

_quiet = Silence("optuna")  # it announces each new study


class Networks(NamedTuple):
    """A candidate's trained restarts, their answers for a blend, and what can train more."""

    trained: TrainedPlan
    held_out: HeldOutByRestart
    trainer: RestartTrainer


def search(
    scheduler: Scheduler, name: str, space: Search, rows: Partition
) -> tuple[list[TrainedPlan], Ranking]:
    """Trains the candidates. Returns the winner or those of the blend, and the ranking of all."""
    trials = TrialRunner(scheduler, name, space, rows)
    if grid := _list_all_combinations(space):
        trials.train(grid)
    else:
        assert space.trials is not None
        seed = scheduler.compiled.plan.train.seed
        sampler = ChoiceSampler(space, seed, trials.recorded_choices())
        for size in _count_trials_per_wave(space.trials):
            trials.record(choices := sampler.ask(size))
            sampler.tell(trials.train(choices))
            if scheduler.halt.is_set():
                break
    trials.race()
    return trials.choose()


def _list_all_combinations(space: Search) -> list[Choice] | None:
    """Returns every combination of choices, if the search allows that many."""
    if not all(dimension.options for dimension in space.dimensions):
        return None
    grid: list[Choice] = list(islice(space.grid(), space.trials and space.trials + 1))
    return grid if space.trials is None or len(grid) <= space.trials else None


def _is_in_search_space(space: Search, choice: Choice) -> bool:
    return len(choice) == len(space.dimensions) and all(
        value in range(len(dimension.options))
        if dimension.options
        else dimension.low <= value <= dimension.high
        for value, dimension in zip(choice, space.dimensions, strict=True)
    )


def count_search_trials(space: Search) -> int:
    """Counts the candidates that the search trains."""
    return len(_list_all_combinations(space) or ()) or space.trials or 0


def _count_trials_per_wave(trials: int) -> Iterator[int]:
    """Yields how many trials to train in each parallel wave. No size depends on the machine."""
    size = max(4, trials // 8)
    return (min(size, trials - done) for done in range(0, trials, size))


class TrialRunner:
    """Trains a search's candidates, and keeps the weights of those that may be chosen."""

    def __init__(self, scheduler: Scheduler, name: str, space: Search, rows: Partition) -> None:
        self.scheduler, self.name, self.space, self.rows = scheduler, name, space, rows
        self.score = ranking_score_name(space, scheduler.compiled)
        self.standings: dict[Candidate, tuple[float, ...]] = {}
        self.refusals: dict[int, SpecError] = {}
        self._leaders: dict[Candidate, Networks] = {}  # the best first
        self._dropped: dict[Candidate, int] = {}  # from a race, with the restarts that each had
        self._count = 0
        self._lock = Lock()

    def train(self, choices: Sequence[Choice]) -> list[float]:
        """Trains the choices in parallel. Returns their scores, signed so that higher is better."""
        trials = list(enumerate(choices, self._count))
        self._count += len(choices)
        return self.scheduler.cores.map(lambda trial: self._run_trial(*trial), trials)

    def race(self) -> None:
        """Trains the later rounds of any race, and before each drops those that earn no share."""
        scheduler, plan = self.scheduler, self.scheduler.compiled.plan
        for done, wanted in pairwise(count_restarts_by_round(self.space.race, plan)):
            if scheduler.halt.is_set():
                return
            racing = [x for x in self.standings if x not in self._dropped]
            contenders = find_contenders(*self._gather_leaders())
            scheduler.pacer.forgo((len(racing) - len(contenders)) * (plan.train.restarts - done))
            if not contenders:
                return
            self._leaders = {x: y for x, y in self._leaders.items() if y.trained in contenders}
            self._dropped |= {x: done for x in racing if x not in self._leaders}
            scheduler.cores.map(partial(self._train_further, restarts=wanted), [*self._leaders])

    def record(self, choices: Sequence[Choice]) -> None:
        """Records the next trials' choices in the checkpoint, if there is one."""
        if checkpoint := self.scheduler.checkpoint:
            for trial, choice in enumerate(choices, self._count):
                checkpoint.record_trial(self._trial_name(trial, choice))

    def recorded_choices(self) -> dict[int, Choice]:
        """Returns the choices that a checkpoint recorded, by trial number."""
        checkpoint, pattern = self.scheduler.checkpoint, re.escape(self.name) + _TRIAL_NAME
        matches = (re.match(pattern, name) for name in (checkpoint.names if checkpoint else ()))
        choices = {int(match[1]): tuple(json.loads(match[2])) for match in matches if match}
        return {trial: x for trial, x in choices.items() if _is_in_search_space(self.space, x)}

    def choose(self) -> tuple[list[TrainedPlan], Ranking]:
        """Returns the winning or blended candidates (the first if all diverged), and a ranking."""
        if self.refusals:
            first = self.refusals[min(self.refusals)]
            if not self._leaders:
                raise first
            count = counted(len(self.refusals), "candidate")
            message = f"left out {count} whose choices do not go together"
            advice = f"in the first, {first.diagnostics[0].message}"
            self.scheduler.note(Diagnostic("bad-candidate", message, None, advice, "warning"))
        held_out, preferred = self._gather_leaders()
        if self.space.keep == "blend":
            chosen = blend(held_out, preferred, self.scheduler.note)
        else:
            chosen = [winner for winner in held_out if usable_restarts(winner.restarts)]
        targets = [target.name for target in self.scheduler.compiled.plan.targets]
        shares = {x.name: dict(zip(targets, x.shares.tolist(), strict=True)) for x in chosen}
        # Scores compare only on the same rows, so those that stayed longer in a race come first.
        lasted = {x: self._dropped.get(x, math.inf) for x in self.standings}
        ranked = (
            replace(x, shares=shares.get(x.name, {}), dropped_after=self._dropped.get(x))
            for x in sorted(self.standings, key=lambda x: (-lasted[x], self.standings[x]))
        )
        ranking = Ranking(self.score, tuple(ranked), self.space.keep, self.space.prefer)
        return chosen or list(held_out)[:1], ranking

    def _gather_leaders(self) -> tuple[dict[TrainedPlan, HeldOutByRestart], str | None]:
        """Returns the leaders' held-out answers, the best first, and the preferred one's name."""
        preferred = self._find_preferred_candidate(self._leaders)
        held_out = {x.trained: x.held_out for x in self._leaders.values()}
        return held_out, preferred.name if preferred else None

    def _find_preferred_candidate(self, ranked: Iterable[Candidate]) -> Candidate | None:
        """Returns the best-ranked candidate that the setting `prefer` names, or None."""
        name = self.space.prefer if self.space.keep == "blend" else None
        return next((x for x in ranked if name and x.choice.get("candidate") == name), None)

    def _trial_name(self, trial: int, choice: Choice) -> str:
        return f"{self.name}/trial{trial}{list(choice)}"

    def _run_trial(self, trial: int, choice: Choice) -> float:
        """Trains and ranks one candidate. Returns its score, signed so that higher is better."""
        scheduler, described = self.scheduler, self.space.describe_choice(choice)
        if scheduler.halt.is_set() and self._leaders:
            return math.nan
        scheduler.pacer.name_candidate(described.get("candidate"))
        try:
            plan = self.space.build(choice)
            trainer = RestartTrainer(scheduler, self._trial_name(trial, choice), plan, self.rows)
            trained = trainer.train_up_to(next(count_restarts_by_round(self.space.race, plan)))
        except SpecError as refusal:
            if scheduler.halt.is_set():  # it came from training, and has ended all the others
                raise
            self.refusals[trial] = refusal
            return math.nan
        candidate = self._score_candidate(trial, described, trainer, trained)
        return higher_is_better_score(self.score, candidate.score)

    def _train_further(self, candidate: Candidate, restarts: int) -> None:
        """Gives a candidate this many restarts in all, and ranks it afresh."""
        if not self.scheduler.halt.is_set():
            self.scheduler.pacer.name_candidate(candidate.choice.get("candidate"))
            trainer = self._leaders[candidate].trainer
            trained = trainer.train_up_to(restarts)
            self._score_candidate(candidate.trial, candidate.choice, trainer, trained)

    def _score_candidate(
        self,
        trial: int,
        described: Mapping[str, str],
        trainer: RestartTrainer,
        trained: TrainedPlan,
    ) -> Candidate:
        """Scores a trial's networks on their validation rows, and ranks it among the others."""
        scheduler, trained = self.scheduler, replace(trained, name=_name_trial(trial, described))
        held_out: HeldOutByRestart = {}
        if self.space.keep == "blend":
            evaluator, restarts = trained.evaluator, trained.restarts
            held_out = run_sampled_if_halted(scheduler.halt, predict_held_out, evaluator, restarts)
            whole, *apart = score_held_out(evaluator, held_out)
            kept = (usable_restarts(restarts) or restarts)[0]
            table = scheduler.compiled.dataset.table
            trained = replace(trained, evaluator=evaluator.without_encoded_inputs(table))
        else:
            ensemble = select_ensemble([trained], scheduler.halt, ranked_by=self.score)
            whole = ensemble.scores.get("validation", {})
            apart = [network.scores.get("validation", {}) for network in ensemble.restarts]
            kept = first_kept(ensemble.restarts)
        values = [score_by_name(scores, self.score) for scores in apart]
        statistics = score_by_name(whole, self.score), mean(values), deviation(values)
        course = kept.stopped, kept.history, kept.path
        candidate = Candidate(trial, described, *statistics, *course, trained.plan, trained.name)
        if whole and math.isnan(candidate.score):
            message = f"a candidate has no `validation.{self.score}`, so it is ranked last"
            advice = "rank by another score, as in `search { by validation.accuracy }`"
            scheduler.note(Diagnostic("no-score", message, None, advice, "warning"))
        networks = Networks(trained, held_out, trainer)
        self._rank_candidate(candidate, networks, whole.get("auc", 0.0))
        return candidate

    def _rank_candidate(self, candidate: Candidate, networks: Networks, auc: float) -> None:
        """Ranks a candidate, and keeps only the best networks. AUC and mean score break ties."""
        mean_merit = higher_is_better_score(self.score, candidate.mean)
        merits = higher_is_better_score(self.score, candidate.score), auc, mean_merit
        standing = (math.inf if math.isnan(value) else -value for value in merits)
        with self._lock:
            self.standings = {x: y for x, y in self.standings.items() if x.trial != candidate.trial}
            leaders = {x: y for x, y in self._leaders.items() if x.trial != candidate.trial}
            self.standings[candidate] = (candidate.stopped.diverged, *standing, candidate.trial)
            leaders[candidate] = networks
            ranked = sorted(leaders, key=self.standings.__getitem__)
            most = MOST_BLENDED if self.space.keep == "blend" else 1
            kept = {*ranked[:most], self._find_preferred_candidate(ranked)}
            self._leaders = {leader: leaders[leader] for leader in ranked if leader in kept}


def _name_trial(trial: int, described: Mapping[str, str]) -> str:
    """Returns a candidate's name from the spec, with its trial number if that is ambiguous."""
    name = described.get("candidate")
    if name is None:
        return f"trial{trial}"
    return name if len(described) == 1 else f"{name}.trial{trial}"


def describe_first_candidate(space: Search) -> str:
    """Returns a phrase that describes the search's first valid candidate and its settings."""
    for choice in probes(space.dimensions):
        with suppress(SpecError):
            space.build(choice)
            break
    values = space.describe_choice(choice)
    name = values.pop("candidate", None)
    which = f"the candidate `{name}`" if name else "one candidate of the search"
    owner = f"{name} " if name else ""
    settings = ", ".join(f"{x.removeprefix(owner)} {value}" for x, value in values.items())
    return f"{which}, with {settings}" if settings else which


class ChoiceSampler:
    """Draws a search's choices with Optuna's TPE, reproducibly for the same seed and scores.

    Trials listed in `earlier` reuse those choices, since Optuna's versions draw different ones.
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
        """Returns `count` untried choices, or fewer once the search space is used up."""
        choices: list[Choice] = []
        repeats = 0
        while len(choices) < count and repeats < MOST_REDRAWS:
            trial = self._study.ask()
            drawn, earlier = self._draw_choice(trial), self._earlier.get(len(self._drawn))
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
        """Reports to Optuna the scores, higher being better, of the choices from the last `ask`."""
        for (trial, drawn, choice), score in zip(self._waiting, scores, strict=True):
            value = -math.inf if math.isnan(score) else score
            if choice == drawn:
                self._study.tell(trial, value)
            else:
                self._study.tell(trial, state=self._optuna.trial.TrialState.FAIL)
                self._study.add_trial(self._make_optuna_trial(choice, value))
        self._waiting = []

    def _make_optuna_trial(self, choice: Choice, value: float) -> Any:
        labelled = enumerate(zip(self.space.dimensions, choice, strict=True))
        active = {x.label: value for at, (x, value) in labelled if self.space.active(choice, at)}
        fixed = self._optuna.trial.FixedTrial(active)
        self._draw_choice(fixed)  # which gives it the distributions
        create_trial = self._optuna.trial.create_trial
        return create_trial(params=fixed.params, distributions=fixed.distributions, value=value)

    def _draw_choice(self, trial: Any) -> Choice:
        choice: list[float] = []
        for index, axis in enumerate(self.space.dimensions):
            if not self.space.active(choice, index):
                choice.append(axis.low)
            elif axis.options:
                choice.append(trial.suggest_categorical(axis.label, range(len(axis.options))))
            elif axis.whole:
                low, high = int(axis.low), int(axis.high)
                choice.append(trial.suggest_int(axis.label, low, high, log=axis.log))
            else:
                drawn = trial.suggest_float(axis.label, axis.low, axis.high, log=axis.log)
                choice.append(_round_within_range(drawn, axis.low, axis.high))
        return tuple(choice)


def _round_within_range(value: float, low: float, high: float) -> float:
    """Rounds a value to three digits, or more in a narrow range, and clips it to the range."""
    scale = min(abs(value), high - low) or high - low
    digits = SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(scale))
    return min(max(round(value, digits), low), high)
