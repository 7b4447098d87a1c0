"""A space of choices, and drawing from it with Optuna."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from nnspec.extras import require
from nnspec.plan import Plan
from nnspec.training.silence import Silence

Choice = Sequence[float]  # for each dimension, an option's index or a number

SIGNIFICANT_DIGITS = 3  # so that the table of candidates shows exactly what was trained
MOST_REDRAWS = 50

_quiet = Silence("optuna")  # it announces each new study


class Space(Protocol):
    """What the compiler makes of `choose`, `between` and `search`."""

    @property
    def dimensions(self) -> Sequence[Any]:
        """Each has a `label`, and either `options` or `low`, `high`, `log` and `whole`."""

    @property
    def trials(self) -> int | None: ...

    def build(self, choice: Choice, /) -> Plan: ...

    def active(self, choice: Choice, index: int) -> bool: ...

    def grid(self) -> Iterator[Choice]: ...


def described(space: Space, choice: Choice) -> dict[str, str]:
    """The value of each dimension that counts, as a spec writes it."""
    return {
        dimension.label: dimension.options[int(value)] if dimension.options else f"{value:.15g}"
        for index, (dimension, value) in enumerate(zip(space.dimensions, choice, strict=True))
        if space.active(choice, index)
    }


class Sampler:
    """A tree-structured Parzen estimator. The same seed and scores give the same choices."""

    def __init__(self, space: Space, seed: int) -> None:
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
