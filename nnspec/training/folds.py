"""The whole procedure: training the final model, and doing the same once more on each fold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import or_
from typing import NamedTuple

import numpy as np

from nnspec.arrays import Indexes
from nnspec.compiler import Compiled, Search
from nnspec.dataset import Dataset, Partition, Series, folds, for_validation, hold_out, partition
from nnspec.engines import TrainedNetwork
from nnspec.engines.allowance import until_halted
from nnspec.model import Model
from nnspec.model.baselines import Naive
from nnspec.model.forecasting import (
    forecast_scores,
    has_scaled_errors,
    naive_answers,
    with_growth,
    with_scaled_errors,
)
from nnspec.plan import Plan
from nnspec.registry import Registry
from nnspec.scores import PartScores, ScoresByPart
from nnspec.training import scoring
from nnspec.training.exposure import mark_suspect_parts, remember_rows
from nnspec.training.intervals import MOST_ROWS
from nnspec.training.restarts import network_count, train_restarts
from nnspec.training.result import Fit, Result
from nnspec.training.scheduler import Scheduler
from nnspec.training.search import search, trial_count
from nnspec.training.selection import select


@dataclass(frozen=True, eq=False)
class FoldScores:
    """What remains of a fold once its examples and its model are freed."""

    network: TrainedNetwork  # the one that it kept, with the scores of its whole model
    restarts: list[PartScores]  # each one's scores on the held-out rows
    baselines: dict[str, PartScores]  # on the held-out rows, by the baseline's name


def total_networks(plan: Plan, space: Search | None, registry: Registry) -> int:
    trials = trial_count(space) if space else 1
    return network_count(plan, registry) * trials * (1 + (plan.split.folds or 0))


def train_with_folds(scheduler: Scheduler) -> Result:
    """Trains the final model and the folds. The final one starts first, for the sake of Ctrl-C."""
    compiled, saved = scheduler.compiled, scheduler.checkpoint
    plan, space = (saved.plan, saved.space) if saved else (compiled.plan, compiled.search)
    rows = _final_rows(compiled, plan)
    steps: list[Callable[[], Result | FoldScores | None]]
    steps = [partial(_train_final, scheduler, plan, space, rows)]
    for number, own in enumerate(_fold_partitions(plan, compiled.dataset, rows)):
        steps.append(partial(_train_fold, scheduler, plan, space, own, number))
    final, *others = scheduler.cores.map(lambda step: step(), steps)
    assert isinstance(final, Result)
    result = _with_folds(final, [each for each in others if isinstance(each, FoldScores)])
    if exposure := compiled.dataset.exposure:
        result, warnings = mark_suspect_parts(result, exposure)
        for warning in warnings:
            scheduler.note(warning)
    return replace(result, interrupted=scheduler.halt.is_set())


def _final_rows(compiled: Compiled, plan: Plan) -> Partition:
    is_dealt = plan.split == compiled.plan.split  # a checkpoint of version 1 may deal otherwise
    return compiled.fitted.rows if is_dealt else partition(plan, compiled.dataset)


def train_networks(
    scheduler: Scheduler, name: str, plan: Plan, space: Search | None, rows: Partition
) -> Fit:
    """Trains on one partition, and gives the restarts of the plan, or of what a search keeps."""
    if space:
        return search(scheduler, name, space, rows, plan.train.seed)
    return train_restarts(scheduler, name, plan, rows)


def _selected(scheduler: Scheduler, fit: Fit, part: str) -> Fit:
    """Selects among the networks, and only then scores their test rows, as `part`."""
    fit = select(scheduler, fit, part)
    if fit.committee is None or scheduler.halt.is_set():
        return fit
    table = scheduler.workspace.dataset.table
    return replace(fit, baselines=scoring.baselines_of(fit, table, scheduler.halt))


class Finished(NamedTuple):
    fit: Fit
    model: Model | None
    naive: Naive
    baselines: dict[str, ScoresByPart]


def _finished(scheduler: Scheduler, fit: Fit, held_out: str, parts: Sequence[str]) -> Finished:
    """Makes the model, and scores the baselines on the parts, and any forecasts on one of them."""
    setup, dataset, halt = fit.setup, scheduler.workspace.dataset, scheduler.halt
    if fit.committee is None:
        return Finished(fit, None, {}, {})
    model = Model.trained(
        setup.plan if fit.ranking and fit.ranking.is_blend else fit.plan,
        dataset.table,
        setup.rows,
        setup.encoding,
        setup.task.network,
        fit.committee,
        fit.baselines,
        scheduler.compiled.registry,
        setup.task.weight_column,
    )
    naive = naive_answers(model, series := dataset.series)
    baselines = scoring.score_baselines(fit, dataset.table, parts, naive, halt)
    if not (series and (fit.plan.forecast or has_scaled_errors(model))):
        return Finished(fit, model, naive, baselines)
    with until_halted(halt):
        return _score_series(Finished(fit, model, naive, baselines), series, held_out, parts)
    # One step's scores must not pass for those of several.
    scores = {part: own for part, own in fit.scores.items() if part != held_out}
    rows = {part: own for part, own in fit.rows.items() if part != held_out}
    model = replace(model, source=replace(model.source, forecast=None))
    return Finished(replace(fit, scores=scores, rows=rows), model, naive, {})


def _score_series(
    finished: Finished, series: Series, held_out: str, parts: Sequence[str]
) -> Finished:
    """Widens the intervals by step, scores the held-out part's forecasts, and adds any `mase`."""
    fit, model, naive, baselines = finished
    assert model is not None
    plan, scores, column = fit.plan, dict(fit.scores), fit.setup.task.weight_column
    if plan.forecast:
        validated = np.unique(np.concatenate([each.rows.validation for each in fit.networks]))
        growing = replace(series, rows=series.rows[validated[-MOST_ROWS:]])
        model = replace(model, encoding=with_growth(model, growing))
    rotates = plan.split.validation and plan.split.validation.rotating
    for part in parts:
        steps = plan.forecast if part == held_out else None
        # Each rotating row is scored by one member, and the whole model has trained on it.
        if not (steps or has_scaled_errors(model)) or (part == "validation" and rotates):
            continue
        rows, later = {part: fit.rows[part]}, fit.rows.get(held_out)
        found = forecast_scores(model, series, rows, column, steps or 1, later)[part]
        merge = or_ if steps else with_scaled_errors
        rivals = found.pop("baselines")
        scores[part] = merge(scores[part], found)
        for name in rivals.keys() & baselines.keys():
            baselines[name][part] = merge(baselines[name][part], rivals[name])
    return Finished(replace(fit, scores=scores), model, naive, baselines)


def _train_final(scheduler: Scheduler, plan: Plan, space: Search | None, rows: Partition) -> Result:
    return result_of(scheduler, train_networks(scheduler, "final", plan, space, rows))


def result_of(scheduler: Scheduler, fit: Fit) -> Result:
    """Makes the model of trained networks, and scores it and the baselines."""
    fit = _selected(scheduler, fit, "test")
    fit, model, naive, baselines = _finished(scheduler, fit, "test", list(fit.rows))
    compiled, setup = scheduler.compiled, fit.setup
    table, ranking = compiled.dataset.table, fit.ranking
    is_blend = ranking is not None and ranking.is_blend
    if ranking and not is_blend:
        ranking = replace(ranking, spec=compiled.to_spec(fit.plan))
    elif ranking and compiled.searches_by_recipe:
        ranking = replace(ranking, spec=compiled.to_spec())
    if model:
        rows = _final_rows(compiled, fit.plan)
        model = remember_rows(model, compiled.dataset, rows, fit.plan.split.group)
    if model and ranking and is_blend:
        parts = [(each.name, each.shares, each.plan) for each in ranking.chosen]
        model = replace(model, source=model.source.blended(parts))
    each = [own.scores for own in fit.networks if own.scores] if len(fit.networks) > 1 else []
    return Result(
        name=compiled.name,
        text=compiled.text,
        plan=fit.plan,
        task=setup.task,
        encoding=setup.encoding,
        table=table,
        rows=fit.rows,
        row_positions=compiled.dataset.positions,
        model=model,
        engine=setup.engine,
        scores=fit.scores,
        runs=fit.networks,
        mean=scoring.by_part(scoring.mean, each),
        deviation=scoring.by_part(scoring.deviation, each),
        baselines=baselines,
        naive=naive,
        search=ranking,
    )


def _fold_partitions(plan: Plan, dataset: Dataset, rows: Partition) -> list[Partition]:
    """Deals the folds. Each takes the usual share of validation rows from its own training rows."""
    if not plan.split.folds:
        return []
    pool = np.union1d(rows.train, rows.validation)

    def carved(train: Indexes, held_out: Indexes) -> Partition:
        if not len(rows.validation):
            return Partition(train, rows.validation, held_out)
        count = max(1, round(len(train) * len(rows.validation) / len(pool)))
        train, validation = hold_out(for_validation(plan), dataset, train, count)
        return Partition(train, validation, held_out)

    divisions = folds(plan, dataset, pool, plan.split.folds)
    return [carved(train, held_out) for train, held_out in divisions]


def _train_fold(
    scheduler: Scheduler, plan: Plan, space: Search | None, rows: Partition, number: int
) -> FoldScores | None:
    """Gives None if it is interrupted."""
    if scheduler.halt.is_set():
        return None
    fit = train_networks(scheduler, f"fold{number}", plan, space, rows)
    fit = _selected(scheduler, fit, "folds")
    fit, _, _, baselines = _finished(scheduler, fit, "folds", ["folds"])
    if scheduler.halt.is_set():
        return None
    return FoldScores(
        replace(fit.kept, fold=number, scores=fit.scores, kept=False, path=()),
        [each.scores["folds"] for each in fit.networks if each.scores],
        {name: own["folds"] for name, own in baselines.items()},
    )


def _with_folds(result: Result, done: list[FoldScores]) -> Result:
    result = replace(result, runs=(*result.runs, *(fold.network for fold in done)))
    scored = [fold for fold in done if fold.network.scores]
    if not scored or result.model is None:
        return result
    held_out = [fold.network.scores["folds"] for fold in scored]
    restarts = [each for fold in scored for each in fold.restarts]
    baselines = {
        name: result.baselines.get(name, {})
        | {"folds": scoring.over_folds([fold.baselines[name] for fold in scored])}
        for name in scored[0].baselines
    }
    return replace(
        result,
        scores=result.scores | {"folds": scoring.over_folds(held_out)},
        mean=result.mean and result.mean | {"folds": scoring.mean(restarts)},
        deviation=result.deviation | {"folds": scoring.deviation(held_out)},
        baselines=baselines,
    )
