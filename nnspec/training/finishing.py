"""From trained candidates to a result: the model, its baselines, and the scores of both."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnspec.compiler import Compiled
from nnspec.compiler.planning.weight_limit import DISTIL_ADVICE, make_excess_error
from nnspec.dataset import TimeSeriesTable
from nnspec.dataset.seen import NO_ROWS
from nnspec.dataset.synthetic import column_weights
from nnspec.encoding.forms import Selection
from nnspec.engines.allowance import until_halted
from nnspec.model import Model, fit_baselines
from nnspec.model.baselines import UNLIMITED
from nnspec.model.fitting.target_loss import TargetLoss
from nnspec.model.scoring.evaluation import Evaluation
from nnspec.model.scoring.forecasts import fit_interval_growth, naive_answers, reports_mase
from nnspec.model.source import count_labels
from nnspec.network.scores import PartScores, ScoresByPart
from nnspec.plan import Plan
from nnspec.training.averaging import deviation, mean, summarise_scores
from nnspec.training.distilling import Distiller, count_students
from nnspec.training.ensemble import Ensemble, TrainedPlan, first_kept, rotates
from nnspec.training.intervals import MOST_ROWS, sample_calibration_rows
from nnspec.training.merging import merge_plans
from nnspec.training.result import Distillation, Ranking, Result
from nnspec.training.scheduler import Scheduler
from nnspec.training.selection import select_ensemble

MOST_GROWTH_ROWS = 4000  # of series on their own scales, each of which is forecast at every step


def complete_final_result(
    compiled: Compiled, result: Result, ranking: Ranking | None = None
) -> Result:
    """Returns a run's result, with its search's ranking and its restarts' mean scores added."""
    model = result.model and _with_seen_rows(result.model, compiled, result.plan.split.group)
    if ranking and not ranking.is_blend:
        winner = ranking.chosen[0].plan if result.distillation else result.plan
        ranking = replace(ranking, spec=compiled.to_spec(winner))
    elif ranking and model:
        ranking = replace(ranking, spec=compiled.to_spec() if compiled.searches_by_recipe else None)
        parts = [(candidate.name, candidate.shares, candidate.plan) for candidate in ranking.chosen]
        model = model if result.distillation else replace(model, source=model.source.blended(parts))
    scores = [run.scores for run in result.runs if run.scores] if len(result.runs) > 1 else []
    means, deviations = summarise_scores(mean, scores), summarise_scores(deviation, scores)
    return replace(result, model=model, search=ranking, mean=means, deviation=deviations)


def build_result(
    scheduler: Scheduler,
    candidates: Sequence[TrainedPlan],
    test_part: str,
    scores_only: bool = False,
) -> Result:
    """Chooses the members, builds the model, and returns it with its scores as a `Result`.

    Test scores are stored under the name `test_part`, the only part on which a fold scores its
    baselines and forecasts. Cancelling skips both of those, and `scores_only` skips baselines.
    """
    ensemble = select_ensemble(candidates, scheduler.halt, test_part)
    return _pack_result(scheduler, candidates, ensemble, ensemble, test_part, scores_only)


def build_result_within_limit(
    scheduler: Scheduler,
    name: str,
    candidates: Sequence[TrainedPlan],
    test_part: str,
    scores_only: bool = False,
) -> Result:
    """Does as `build_result`, but a model with more than `max_weights` gives way to its student."""
    train = candidates[0].plan.train
    if train.max_weights is None:
        return build_result(scheduler, candidates, test_part, scores_only)
    teacher = select_ensemble(candidates, scheduler.halt, test_part)
    unlimited = _pack_result(scheduler, candidates, teacher, teacher, test_part, scores_only=True)
    if unlimited.model is None or unlimited.weight_count <= train.max_weights:
        scheduler.pacer.forgo(count_students(scheduler.compiled))
        kept = _pack_result(scheduler, candidates, teacher, teacher, test_part, scores_only)
        # Another fold's model may not fit, and the folds' baselines are pooled.
        is_pooled = train.distil and test_part == "folds"
        return _with_unlimited_scores(kept, kept.scores) if is_pooled else kept
    if not train.distil:
        counts = unlimited.weight_count, train.max_weights
        raise make_excess_error("the model has", *counts, None, DISTIL_ADVICE)
    distilled = Distiller(scheduler, name, candidates, teacher, test_part).distil()
    result = _pack_result(
        scheduler, [distilled.student], distilled.ensemble, teacher, test_part, scores_only
    )
    if result.model is None:
        return result
    dropped = [name for name in unlimited.model.columns if name not in result.model.columns]
    lost = (*dropped,), _find_trimmed_columns(result), _find_lost_crosses(unlimited.model, result)
    record = Distillation(train.max_weights, unlimited.weight_count, *lost)
    result, scores = replace(result, distillation=record), dict(unlimited.scores)
    if scheduler.halt.is_set():  # the two may have been scored on different rows
        return result
    if distilled.teacher_validation:
        scores["validation"] = distilled.teacher_validation
    return _with_unlimited_scores(result, scores)


def _find_trimmed_columns(student: Result) -> tuple[str, ...]:
    """Finds the columns with training values that a student cannot tell apart.

    One value may lack a unit, as `no` may beside `yes`, since all the units are then off.
    """
    trimmed = []
    for form in (x for x in student.encoding.forms if isinstance(x, Selection)):
        labels = student.table[form.column].take(student.rows["train"]).labels()
        if len(np.unique(labels.indexes)) > form.size + 1:
            trimmed.append(form.column)
    return tuple(trimmed)


def _find_lost_crosses(teacher: Model, student: Result) -> tuple[str, ...]:
    """Finds the crosses that a teacher reads and its student does not."""
    kept = {field.name for field in student.encoding.fields}
    lost = (field.name for field in teacher.encoding.fields if field.name not in kept)
    return tuple(name for name in lost if teacher.source.lineage.find_cross(name))


def _with_unlimited_scores(result: Result, scores: ScoresByPart) -> Result:
    return replace(result, baselines={UNLIMITED: scores, **result.baselines})


def _pack_result(
    scheduler: Scheduler,
    candidates: Sequence[TrainedPlan],
    ensemble: Ensemble,
    validated: Ensemble,
    test_part: str,
    scores_only: bool,
) -> Result:
    """Returns an ensemble's result. It was `validated` itself or, if a student, its teacher was."""
    compiled, halt, leader = scheduler.compiled, scheduler.halt, candidates[0]
    series = compiled.dataset.series
    model = _make_model_from_ensemble(scheduler, merge_plans(candidates), ensemble, scores_only)
    result = Result(
        name=compiled.name,
        text=compiled.text,
        plan=leader.plan,
        task=leader.evaluator.task,
        network=ensemble.evaluator.network,
        encoding=ensemble.evaluator.encoding,
        table=compiled.dataset.table,
        rows=ensemble.rows,
        row_positions=compiled.dataset.positions,
        model=model,
        engine=leader.engine,
        scores=ensemble.scores,
        runs=ensemble.restarts,
        naive=naive_answers(model, series) if model else {},
        series=series,
    )
    if model is None:
        return result
    parts = list(result.rows) if test_part == "test" else [test_part]
    column, held_out = result.task.weight_column, result.rows.get(test_part)
    last = model.source.test_last if test_part == "test" else None
    evaluation = Evaluation(model, compiled.dataset, column, held_out, last)
    with until_halted(halt):
        result = replace(result, baselines=_score_baselines(result, evaluation, parts))
    if not (series and (evaluation.steps or reports_mase(model))):
        return result
    with until_halted(halt):
        return _with_forecast_scores(result, model, validated, evaluation, test_part, parts)
    if not result.plan.forecast:
        return result
    # One step's scores must not pass for those of several.
    scores = {part: scores for part, scores in result.scores.items() if part != test_part}
    rows = {part: rows for part, rows in result.rows.items() if part != test_part}
    model = replace(model, source=replace(model.source, forecast=None, test_last=None))
    return replace(result, scores=scores, rows=rows, model=model, baselines={})


def _make_model_from_ensemble(
    scheduler: Scheduler, plan: Plan, ensemble: Ensemble, scores_only: bool
) -> Model | None:
    """Returns the ensemble as a model, or None if it has no members."""
    if ensemble.committee is None:
        return None
    evaluator, table = ensemble.evaluator, scheduler.compiled.dataset.table
    encoding, column, baselines = evaluator.encoding, evaluator.task.weight_column, None
    if not (scores_only or scheduler.halt.is_set()):
        with until_halted(scheduler.halt):
            losses = TargetLoss.of_targets(evaluator.task)
            rows, made = ensemble.rows["train"], plan.data.derived
            baselines = fit_baselines(encoding, table, rows, column, losses, made)
    rows, network, registry = evaluator.train_rows, evaluator.network, scheduler.compiled.registry
    model = Model.trained(
        plan, table, rows, encoding, network, ensemble.committee, baselines, registry, column
    )
    if scores_only:
        return model
    if (earlier := scheduler.compiled.earlier) is not None:  # whose labels and tables it keeps
        counts = earlier.label_counts
    else:
        weighed = rows[column_weights(table[column])[rows] > 0] if column else rows
        counts = count_labels(encoding, model.source.typical, table, weighed)
    return replace(model, source=replace(model.source, label_counts=counts))


def _with_seen_rows(model: Model, compiled: Compiled, group: str | None) -> Model:
    """Returns the model with a record of the rows that it, or its starting model, has seen."""
    dataset, rows = compiled.dataset, compiled.fitted.rows
    seen = dataset.exposure.seen if dataset.exposure else NO_ROWS
    columns = model.columns, model.target_columns
    spared = max(0, len(dataset.main_rows) - len(rows.train) - len(rows.validation))
    seen = seen.joined(dataset.table, *columns, rows.train, rows.validation, spared, group)
    return replace(model, source=replace(model.source, seen=seen))


def _score_baselines(
    result: Result, evaluation: Evaluation, parts: Sequence[str]
) -> dict[str, ScoresByPart]:
    groups = [result.rows[part] for part in parts]
    return {
        name: dict(zip(parts, evaluation.score(predictor, groups, task=result.task), strict=True))
        for name, predictor in evaluation.baselines.items()
    }


def _with_forecast_scores(
    result: Result,
    model: Model,
    ensemble: Ensemble,
    evaluation: Evaluation,
    test_part: str,
    parts: Sequence[str],
) -> Result:
    """Returns the result with its forecasts' scores, any `mase`, and intervals for each step."""
    plan, scores, series = result.plan, dict(result.scores), evaluation.dataset.series
    if plan.forecast and series:
        model = _with_interval_growth(model, ensemble, series)
        evaluation = replace(evaluation, model=model)
    for part in parts:
        groups = [result.rows[part]]
        if (steps := evaluation.steps) and part == test_part:
            scores[part] = scores[part] | evaluation.score(model.predictor, groups, steps)[0]
            for name, by_part in result.baselines.items():
                by_part[part] |= evaluation.score(evaluation.baselines[name], groups, steps)[0]
        # Each rotating row is scored by one member, and the whole model has trained on it.
        elif reports_mase(model) and not (part == "validation" and rotates(plan)):
            scores[part] = _with_mase(scores[part], evaluation.score(model.predictor, groups)[0])
    return replace(result, model=model, scores=scores)


def _with_interval_growth(model: Model, ensemble: Ensemble, series: TimeSeriesTable) -> Model:
    """Returns the model with each step's interval fitted on the validation rows."""
    networks, judged = ensemble.restarts, model
    if model.encoding.learnt:  # its tables may hold those rows' targets, so one member's serve
        networks = (first_kept(networks),)
        forms = ensemble.evaluator.for_lone_member(networks[0].restart).encoding.forms
        judged = replace(model, encoding=replace(model.encoding, forms=forms))
    validated = np.unique(np.concatenate([network.rows.validation for network in networks]))
    if ensemble.evaluator.examples.measures:
        validated = sample_calibration_rows(ensemble.evaluator, validated)
        validated = validated[:: 1 + len(validated) // MOST_GROWTH_ROWS]
    grown = fit_interval_growth(judged, series.take(validated[-MOST_ROWS:]))
    return replace(model, encoding=replace(model.encoding, targets=grown.targets))


def _with_mase(scores: PartScores, scaled: PartScores) -> PartScores:
    """Returns `scores` with the `mase` values of `scaled` added, overall and by target."""
    targets = dict(scores["targets"])
    for name, target in scaled["targets"].items():
        if "mase" in target:
            targets[name] = targets[name] | {"mase": target["mase"], "series": target["series"]}
    return scores | {"mase": scaled["mase"], "targets": targets}
