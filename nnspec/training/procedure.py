"""The whole procedure of a run: training the final model, and doing the same on each fold."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from nnspec.arrays import Indexes, Partition
from nnspec.compiler import Compiled
from nnspec.dataset import folds, for_validation, hold_out
from nnspec.engines.allowance import override_allowance
from nnspec.support.resources import visible_cores
from nnspec.training.averaging import deviation, mean, pool_fold_scores, summarise_scores
from nnspec.training.diagnosis import mark_leaked_parts
from nnspec.training.distilling import count_students
from nnspec.training.ensemble import TrainedPlan
from nnspec.training.finishing import build_result_within_limit, complete_final_result
from nnspec.training.restarts import count_plan_networks, train_restarts
from nnspec.training.result import Ranking, Result, RunSummary
from nnspec.training.scheduler import Scheduler
from nnspec.training.search import count_search_trials, search


def count_networks(compiled: Compiled) -> int:
    """Counts the networks that a run trains, over all its restarts, trials and folds."""
    plan, trials = compiled.plan, count_search_trials(compiled.search) if compiled.search else 1
    each_fit = count_plan_networks(plan, compiled.registry) * trials + count_students(compiled)
    return each_fit * (1 + (plan.split.folds or 0))


def train_with_folds(scheduler: Scheduler, scores_only: bool = False) -> Result:
    """Trains the final model and then any cross-validation folds, and returns the result.

    With `scores_only`, as in a comparison, no baselines are fitted and only the scores are of use.
    """
    compiled, cores = scheduler.compiled, scheduler.cores

    def train_final() -> Result:
        candidates, ranking = train_candidates(scheduler, "final", compiled.fitted.rows)
        result = build_result_within_limit(scheduler, "final", candidates, "test", scores_only)
        if scores_only:
            return replace(result, search=ranking)
        return complete_final_result(compiled, result, ranking)

    def train_fold(number: int, rows: Partition) -> RunSummary | None:
        if scheduler.halt.is_set():
            return None
        candidates, _ = train_candidates(scheduler, name := f"fold{number}", rows)
        if scheduler.halt.is_set():
            return None
        fold = build_result_within_limit(scheduler, name, candidates, "folds", scores_only)
        return None if scheduler.halt.is_set() else fold.summary(number)

    steps: list[Callable[[], Result | RunSummary | None]] = [train_final]
    steps += [partial(train_fold, *fold) for fold in enumerate(_split_into_folds(compiled))]
    is_native = scheduler.workspace.engine == "native"
    with override_allowance(
        may_compile=is_native, count_threads=lambda: min(visible_cores(), cores.at_hand)
    ):
        final, *others = cores.map(lambda step: step(), steps)
    assert isinstance(final, Result)
    result = _with_fold_scores(final, [fold for fold in others if isinstance(fold, RunSummary)])
    if exposure := compiled.dataset.exposure:
        result = mark_leaked_parts(result, exposure, scheduler.note)
    seconds = {"compile": sum(scheduler.compile_seconds), "train": scheduler.pacer.seconds}
    return replace(result, seconds=seconds, interrupted=scheduler.halt.is_set())


def train_candidates(
    scheduler: Scheduler, name: str, rows: Partition
) -> tuple[list[TrainedPlan], Ranking | None]:
    """Trains on one split. Returns the plans that make the model, and any search's ranking."""
    if space := scheduler.compiled.search:
        return search(scheduler, name, space, rows)
    return [train_restarts(scheduler, name, scheduler.compiled.plan, rows)], None


def _split_into_folds(compiled: Compiled) -> list[Partition]:
    """Returns each fold's rows, with validation rows taken from that fold's training rows."""
    plan, dataset, rows = compiled.plan, compiled.dataset, compiled.fitted.rows
    if not plan.split.folds:
        return []
    pool = np.union1d(rows.train, rows.validation)

    def with_validation(train: Indexes, held_out: Indexes) -> Partition:
        if not len(rows.validation):
            return Partition(train, rows.validation, held_out)
        count = max(1, round(len(train) * len(rows.validation) / len(pool)))
        return Partition(*hold_out(for_validation(plan), dataset, train, count), held_out)

    return [with_validation(*fold) for fold in folds(plan, dataset, pool, plan.split.folds)]


def _with_fold_scores(result: Result, finished: list[RunSummary]) -> Result:
    """Returns the result with the folds among its runs, and their scores as the part `folds`."""
    result = replace(result, runs=(*result.runs, *finished))
    scored = [fold for fold in finished if fold.scores]
    if not scored or result.model is None:
        return result
    held_out = [{"folds": fold.scores["folds"]} for fold in scored]
    restarts = [{"folds": scores["folds"]} for fold in scored for scores in fold.restart_scores]
    baselines = {
        name: result.baselines.get(name, {})
        | {"folds": pool_fold_scores([fold.baselines[name]["folds"] for fold in scored])}
        for name in scored[0].baselines
    }
    scores = result.scores | {"folds": pool_fold_scores([fold.scores["folds"] for fold in scored])}
    means = result.mean and result.mean | summarise_scores(mean, restarts)
    deviations = result.deviation | summarise_scores(deviation, held_out)
    return replace(result, scores=scores, mean=means, deviation=deviations, baselines=baselines)
