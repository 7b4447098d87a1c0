"""Finding which candidate and which restart a run keeps, by training them all if that is quick."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from nnspec.compiler import Compiled, Search
from nnspec.diagnostics import SpecError
from nnspec.engines import EpochLoop
from nnspec.plan import Plan
from nnspec.support.resources import measure_thread_seconds
from nnspec.training.ensemble import first_kept
from nnspec.training.prepare import PreparedPlan, Workspace
from nnspec.training.procedure import train_candidates
from nnspec.training.scheduler import Scheduler
from nnspec.training.search import count_search_trials
from nnspec.training.selection import select_ensemble

SECONDS = 1.5  # of the processor's time in training, after which a rehearsal is given up
MOST_EPOCH_WORK = 5e7  # examples × weights × restarts; more could not end in that time
MOST_CANDIDATES = 12  # each of which may need a kernel of its own


class KeptNetwork(NamedTuple):
    """The plan and the restart number that `nnspec run` would keep as its model."""

    plan: Plan
    restart: int


class Rehearsal(NamedTuple):
    """The candidate that a run keeps and its kept restart, each by its number or else None."""

    candidate: int | None = None
    restart: int | None = None  # of that candidate, or else of the first


Rehearsed = Mapping[str, Rehearsal]  # that were made beforehand, by the text of their specs


class KeptNetworkFinder:
    """Finds which candidate and restart a whole run would keep, by quickly training them all.

    An answer is None where a run keeps no single one, or where finding it would take long.
    The last answers are remembered, and with `recall_only` nothing is trained.
    """

    def __init__(self, patience: float = 1) -> None:
        """`patience` multiplies the usual limits on time and work."""
        self._patience = patience
        self._answers: dict[
            bool, tuple[object, KeptNetwork | None]
        ] = {}  # by whether it is a search
        self._slow: list[object] = []

    def rehearse(self, compiled: Compiled, plans: Sequence[Plan]) -> Rehearsal:
        """Returns what a run keeps, in a form that another finder can `adopt`."""
        candidate = self.kept_candidate(compiled, plans, recall_only=False)
        restart = self.kept_restart(compiled, plans[candidate or 0], recall_only=False)
        return Rehearsal(candidate, restart)

    def adopt(self, compiled: Compiled, plans: Sequence[Plan], rehearsal: Rehearsal) -> None:
        """Remembers the outcome of a rehearsal of this spec, so that none need be made here."""
        plan = plans[rehearsal.candidate or 0]
        kept = KeptNetwork(replace(plan, expect=()), rehearsal.restart or 0)
        question = _make_question(compiled, [plan], None)
        self._answers[False] = question, None if rehearsal.restart is None else kept
        question = _make_question(compiled, plans, compiled.search)
        self._answers[True] = question, None if rehearsal.candidate is None else kept

    def kept_candidate(
        self, compiled: Compiled, plans: Sequence[Plan], recall_only: bool
    ) -> int | None:
        """Returns the index in `plans` of the candidate that the search would keep, or None."""
        space = compiled.search
        if not (space and space.keep == "best" and all(x.options for x in space.dimensions)):
            return None
        if not 1 < len(plans) <= count_search_trials(space) <= MOST_CANDIDATES:
            return None
        kept = self._find_kept_network(compiled, plans, space, recall_only)
        return _without_expect(plans).index(kept.plan) if kept else None

    def kept_restart(self, compiled: Compiled, plan: Plan, recall_only: bool) -> int | None:
        """Returns the number of the restart that a run of this plan keeps."""
        if plan.train.restarts == 1 or plan.train.keep != "best":
            return None
        kept = self._find_kept_network(compiled, [plan], None, recall_only)
        return kept.restart if kept else None

    def _find_kept_network(
        self, compiled: Compiled, plans: Sequence[Plan], space: Search | None, recall_only: bool
    ) -> KeptNetwork | None:
        question = _make_question(compiled, plans, space)
        asked, kept = self._answers.get(bool(space), (None, None))
        if asked == question:
            return kept
        # What was too slow stays so while only such things as its rate change.
        size = [(plan.data, plan.stop, plan.train.restarts) for plan in plans]
        if recall_only or size in self._slow:
            return None
        run = replace(compiled, plan=plans[0], search=space)
        scheduler, kept = _TimeLimitedScheduler(run, Workspace.of(compiled)), None
        scheduler.patience = self._patience
        with suppress(SpecError):  # the network in view meets it too, if it is at fault
            [winner], _ = train_candidates(scheduler, "final", compiled.fitted.rows)
            model = None if scheduler.halt.is_set() else select_ensemble([winner], scheduler.halt)
            if model and model.committee:
                kept = KeptNetwork(
                    replace(winner.plan, expect=()), first_kept(model.restarts).restart
                )
        if scheduler.halt.is_set():
            self._slow, kept = [*self._slow[-1:], size], None
        self._answers[bool(space)] = question, kept
        return kept


def _make_question(compiled: Compiled, plans: Sequence[Plan], space: Search | None) -> object:
    """Returns all that decides which of these plans' networks a run keeps."""
    return compiled.dataset.table, _without_expect(plans), space and space.by


def _without_expect(plans: Sequence[Plan]) -> list[Plan]:
    """Returns the plans without `expect`, which does not affect what a run keeps."""
    return [replace(plan, expect=()) for plan in plans]


class _TimeLimitedScheduler(Scheduler):
    """A scheduler that halts training after `SECONDS` of CPU time, or if the job is too large."""

    patience = 1.0  # multiplies both limits
    _spent = 0.0

    def _advance_epoch_loop(
        self, name: str, setup: PreparedPlan, loop: EpochLoop, until: int | None
    ) -> None:
        work = len(setup.examples) * setup.task.network.weight_count * setup.plan.train.restarts
        if work > self.patience * MOST_EPOCH_WORK or self._spent > self.patience * SECONDS:
            self.halt.set()
            return
        began = measure_thread_seconds()
        super()._advance_epoch_loop(name, setup, loop, until)
        self._spent += measure_thread_seconds() - began
