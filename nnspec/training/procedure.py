"""The whole of training: the final model, and the same procedure once more on each fold."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from nnspec.arrays import Indexes
from nnspec.dataset import Dataset, Partition, folds, hold_out, partition
from nnspec.diagnostics import Diagnostic
from nnspec.model import Baselines, Model, fit_baselines
from nnspec.plan import Plan
from nnspec.registry import Registry
from nnspec.table import Table
from nnspec.training import spread
from nnspec.training.expectations import judge
from nnspec.training.keeping import Kept, keep
from nnspec.training.remarks import remarks
from nnspec.training.restarts import Restarts, network_count, train_restarts
from nnspec.training.result import Candidate, Ranking, Result, RunResult, Scores
from nnspec.training.runner import Runner
from nnspec.training.sampling import Space
from nnspec.training.search import ranking_score, search, trial_count


@dataclass(frozen=True, eq=False)
class Fit:
    """The procedure's outcome on one partition of the rows."""

    restarts: Restarts
    kept: Kept
    candidates: tuple[Candidate, ...]
    baselines: Baselines | None


@dataclass(frozen=True, eq=False)
class Fold:
    run: RunResult
    restarts: list[dict[str, Any]]  # each one's scores on the held-out rows
    baselines: Scores  # on its held-out rows, by the baseline's name


def total_networks(plan: Plan, space: Space | None, registry: Registry) -> int:
    trials = trial_count(space) if space else 1
    return network_count(plan, registry) * trials * (1 + (plan.split.folds or 0))


def carry_out(runner: Runner, plan: Plan, space: Space | None) -> Result:
    dataset = runner.workspace.dataset
    if saved := runner.checkpoint:
        plan, space = saved.plan, saved.space
        runner.notes += saved.notes
    rows = partition(plan, dataset)
    # The final model starts first, so that Ctrl-C leaves some weights.
    steps: list[Callable[[], Result | Fold | None]] = [partial(_final, runner, plan, space, rows)]
    for fold in enumerate(_fold_partitions(plan, dataset, rows)):
        steps.append(partial(_fold, runner, plan, space, *fold))
    final, *others = runner.cores.map(lambda step: step(), steps)
    assert isinstance(final, Result)
    result = _with_folds(final, [fold for fold in others if isinstance(fold, Fold)])
    seconds = {"compile": sum(runner.compile_seconds), "train": runner.progress.seconds}
    result = replace(result, seconds=seconds, interrupted=runner.halt.is_set())
    judged = result.plan.expect if result.model and not result.interrupted else ()
    notes: list[Diagnostic] = [*sorted(set(runner.notes), key=str), *remarks(result)]
    expectations = tuple(judge(condition, result) for condition in judged)
    return replace(result, expectations=expectations, diagnostics=tuple(notes))


def _fit(
    runner: Runner, name: str, plan: Plan, space: Space | None, rows: Partition, part: str
) -> Fit:
    """The partition's test rows are scored as `part`, once everything has been chosen."""
    if space:
        found = search(runner, name, space, rows, plan.train.seed)
        restarts, candidates = found.winner, found.candidates
    else:
        restarts, candidates = train_restarts(runner, name, plan, rows), ()
    kept = keep(runner, restarts, {part: rows.test} if len(rows.test) else {})
    if kept.committee is None or runner.halt.is_set():
        return Fit(restarts, kept, candidates, None)
    table, in_time_order = runner.workspace.dataset.table, bool(plan.data.derived)
    encoding, weight_column = restarts.setup.encoding, restarts.setup.task.weight_column
    baselines = fit_baselines(encoding, table, kept.rows["train"], in_time_order, weight_column)
    return Fit(restarts, kept, candidates, baselines)


def _final(runner: Runner, plan: Plan, space: Space | None, rows: Partition) -> Result:
    fit = _fit(runner, "final", plan, space, rows, "test")
    plan, setup, kept = fit.restarts.plan, fit.restarts.setup, fit.kept
    table, model = runner.workspace.dataset.table, None
    if kept.committee:
        network = setup.task.network
        model = Model.trained(
            plan,
            table,
            setup.encoding,
            network,
            kept.committee,
            fit.baselines,
            runner.workspace.registry,
            setup.task.weight_column,
        )
    each = [run.scores for run in kept.runs if run.scores] if len(kept.runs) > 1 else []
    return Result(
        plan=plan,
        task=setup.task,
        table=table,
        rows=kept.rows,
        model=model,
        engine=setup.trainer.engine,
        scores=kept.scores,
        runs=kept.runs,
        mean=spread.mean(each) if each else {},
        deviation=spread.deviation(each) if each else {},
        baselines=_baseline_scores(fit, table),
        search=Ranking(ranking_score(plan), fit.candidates) if space else None,
    )


def _baseline_scores(fit: Fit, table: Table) -> dict[str, Scores]:
    if fit.baselines is None:
        return {}
    column = fit.restarts.setup.task.weight_column
    by_part = {
        part: fit.baselines.scores(table, own, column) for part, own in fit.kept.rows.items()
    }
    return {name: {part: own[name] for part, own in by_part.items()} for name in by_part["train"]}


def _fold_partitions(plan: Plan, dataset: Dataset, rows: Partition) -> list[Partition]:
    """Each fold carves validation rows from its own training rows, in the same proportion."""
    if not plan.split.folds:
        return []
    pool = np.union1d(rows.train, rows.validation)

    def carved(train: Indexes, held_out: Indexes) -> Partition:
        if not len(rows.validation):
            return Partition(train, rows.validation, held_out)
        count = max(1, round(len(train) * len(rows.validation) / len(pool)))
        return Partition(*hold_out(plan, dataset, train, count), held_out)

    return [carved(*division) for division in folds(plan, dataset, pool, plan.split.folds)]


def _fold(
    runner: Runner, plan: Plan, space: Space | None, number: int, rows: Partition
) -> Fold | None:
    """None if it was interrupted."""
    if runner.halt.is_set():
        return None
    fit = _fit(runner, f"fold{number}", plan, space, rows, "folds")
    if runner.halt.is_set():
        return None
    run = replace(fit.kept.first, fold=number, scores=fit.kept.scores, kept=False, path=())
    table = runner.workspace.dataset.table
    restarts = [each.scores["folds"] for each in fit.kept.runs if each.scores]
    column = fit.restarts.setup.task.weight_column
    baselines = fit.baselines.scores(table, rows.test, column) if fit.baselines else {}
    return Fold(run, restarts, baselines)


def _with_folds(result: Result, done: list[Fold]) -> Result:
    result = replace(result, runs=(*result.runs, *(fold.run for fold in done)))
    scored = [fold for fold in done if fold.run.scores]
    if not scored or result.model is None:
        return result
    held_out = [fold.run.scores["folds"] for fold in scored]
    restarts = [each for fold in scored for each in fold.restarts]
    baselines = {
        name: result.baselines.get(name, {})
        | {"folds": spread.over_folds([fold.baselines[name] for fold in scored])}
        for name in scored[0].baselines
    }
    return replace(
        result,
        scores=result.scores | {"folds": spread.over_folds(held_out)},
        mean=result.mean and result.mean | {"folds": spread.mean(restarts)},
        deviation=result.deviation | {"folds": spread.deviation(held_out)},
        baselines=baselines,
    )
