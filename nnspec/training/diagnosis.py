"""Judging a finished run: whether each `expect` holds, which scores to doubt, what to warn of."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from nnspec.dataset.seen import PriorRowUse, RowUse
from nnspec.diagnostics import Diagnostic
from nnspec.encoding import Encoding
from nnspec.encoding.targets import actual_values
from nnspec.engines.stopping import COMPARISONS
from nnspec.lowering import epoch_bound
from nnspec.model.fitting.conformal import FEWEST_MISSES
from nnspec.network.scores import ScoreName, read_score, target_key
from nnspec.plan import Comparison, Condition, Junction, leaves
from nnspec.protocols import EncoderTraits
from nnspec.registry import Registry
from nnspec.training.result import Expectation, Result
from nnspec.wording import counted, listed, listing


def with_diagnostics(result: Result, notes: Iterable[Diagnostic], registry: Registry) -> Result:
    """Returns the result with its `expect` conditions judged, and its notes and warnings added."""
    judged = result.plan.expect if result.model and not result.interrupted else ()
    expectations = tuple(_check_expectation(condition, result) for condition in judged)
    diagnostics = (*sorted(set(notes), key=str), *_find_run_warnings(result, registry))
    return replace(result, expectations=expectations, diagnostics=diagnostics)


def mark_leaked_parts(
    result: Result, exposure: PriorRowUse, note: Callable[[Diagnostic], None]
) -> Result:
    """Renames a held-out part to `suspect_…`, and warns, if the starting model saw its rows."""
    held_out = {
        "validation": ([network.rows.validation for network in result.restarts], RowUse.VALIDATED),
        "test": ([network.rows.test for network in result.restarts], RowUse.NONE),
        "folds": ([network.rows.test for network in result.folds], RowUse.NONE),
    }
    names = {
        part: f"suspect_{part}"
        for part, (turns, most) in held_out.items()
        if part in result.scores and any((exposure.uses[rows] > most).any() for rows in turns)
    }
    if not names:
        return result

    def rename(by_part: Mapping[str, Any]) -> dict[str, Any]:
        return {names.get(part, part): value for part, value in by_part.items()}

    marked = replace(
        result,
        rows=rename(result.rows),
        scores=rename(result.scores),
        mean=rename(result.mean),
        deviation=rename(result.deviation),
        baselines={name: rename(scores) for name, scores in result.baselines.items()},
        runs=tuple(replace(network, scores=rename(network.scores)) for network in result.runs),
    )
    cause = exposure.doubt or "has already used too many of these rows"
    message = f"the starting model {cause}, so {listing(names.values())} may flatter it"
    if "validation" in names and any(target.interval for target in result.plan.targets):
        message += ", and the interval may be too narrow"
    cure = "`nnspec evaluate` scores rows that you know to be new, or train afresh"
    advice = f"no `expect` reads such scores; {cure}"
    note(Diagnostic("suspect-scores", message, help=advice, severity="warning"))
    return marked


def _check_expectation(condition: Condition, result: Result) -> Expectation:
    names = [leaf.name for leaf in leaves(condition) if isinstance(leaf, Comparison)]
    values = {name: _read_expectation_value(name, result) for name in names}
    return judge_condition(condition, values)


def judge_condition(condition: Condition, values: Mapping[str, float]) -> Expectation:
    """Decides whether an `expect` condition holds, given the value of each name in it."""

    def holds(part: Condition) -> bool:
        if isinstance(part, Junction):
            return (all if part.operator == "and" else any)(map(holds, part.conditions))
        assert isinstance(part, Comparison)
        value = values[part.name]
        # A mean of shares may miss its exact value, such as 90%, by a rounding error.
        value = part.value if math.isclose(value, part.value, rel_tol=1e-14) else value
        return not math.isnan(value) and bool(COMPARISONS[part.operator](value, part.value))

    return Expectation(condition.text, holds(condition), values)


def _read_expectation_value(name: str, result: Result) -> float:
    """Returns the run's value for a name in an `expect`, or NaN, which fails, if it has none."""
    if name == "epoch":
        return result.stopped.epoch
    if name == "seconds":
        return result.seconds["train"]
    if name == "weights":
        return result.weight_count
    part, score, target, is_mean = ScoreName.named(name)
    over_restarts = is_mean and part in result.mean
    scores = (result.mean if over_restarts else result.scores).get(part, {})
    if target:
        return float(read_score(scores.get("targets", {}).get(target, {}), target_key(score)))
    return float(read_score(scores, score))


def _find_run_warnings(result: Result, registry: Registry) -> Iterator[Diagnostic]:
    advice = _advise_on_divergence(result, registry)
    if result.model is None:
        who = "every restart" if len(result.restarts) > 1 else "training"
        who = "every candidate" if result.search else who
        when = f"at epoch {result.stopped.epoch}"
        when = f" {when}" if who == "training" else f", the first {when}"
        yield Diagnostic("diverged", f"{who} diverged{when}, so there is no model", help=advice)
        return
    stop = result.plan.stop
    if result.stopped.epoch == 0 and result.stopped.met and epoch_bound(stop) != 0:
        message = f"`{result.stopped.reason}` held before the first epoch, so nothing was trained"
        hint = "`stop when` says when to end, not how long to go on"
        yield Diagnostic("untrained", message, help=hint, severity="warning")
    for noun, networks in (("restarts", result.restarts), ("folds", result.folds)):
        if count := sum(network.stopped.diverged for network in networks):
            message = f"left out {count} of {len(networks)} {noun} that diverged"
            yield Diagnostic("diverged", message, help=advice, severity="warning")
    growths = (network.history.runaway_growth for network in result.restarts if network.kept)
    if growth := max(filter(None, growths), default=None):
        message = f"training was diverging: its loss grew {growth:,.0f}-fold"
        yield Diagnostic("diverging", message, help=advice, severity="warning")
    yield from _note_disabled_recipe(result)
    yield from _warn_of_untested_classes(result, result.model.encoding)
    yield from _warn_of_rough_intervals(result.model.encoding)


def _note_disabled_recipe(result: Result) -> Iterator[Diagnostic]:
    """Yields a note that the hidden layers are a default, because a line turned the recipe off.

    There is no note if the spec states a hidden layer, or its layers and how they get weights.
    """
    plan, defaults = result.plan, result.plan.defaults
    has_candidates = result.search and "candidate" in result.search.candidates[0].choice
    if "recipe" in defaults or has_candidates or result.task.inherited is not None:
        return
    names_optimiser = "train.optimiser" not in defaults and plan.train.optimiser
    is_stated = names_optimiser or any(x.function or x.weights for x in plan.layers)
    if names_optimiser and "network.hidden" in defaults:
        units = counted(result.network.layers[0].size, "`tanh` unit")
        line, effect = "optimiser", f"the network has one hidden layer of {units}"
        cure = "choose the layers, as in `network { hidden 64 relu }`"
    elif not is_stated:
        line = "layer" if plan.layers[1:] else "output"
        effect = "the network has no `hidden` layer" if plan.layers[1:] else "no layer is hidden"
        cure = "add `hidden 64 relu` before the output; if none is wanted, name an `optimiser`"
    else:
        return
    message = f"the `{line}` line turns the tuned recipe off, and {effect}"
    advice = f"remove it to get the recipe, or {cure}"
    yield Diagnostic("recipe-off", message, help=advice, severity="note")


def _warn_of_rough_intervals(encoding: Encoding) -> Iterator[Diagnostic]:
    """Yields a warning for each prediction interval that was calibrated on too few rows."""
    intervals = (target.interval for target in encoding.targets if target.interval)
    for share, rows in dict.fromkeys((interval.share, interval.rows) for interval in intervals):
        if rows * (1 - share) >= FEWEST_MISSES - 1e-9:
            continue
        if not rows:  # a row whose lags are all 0 has no scale to measure an error in
            message = "the interval has no width, since the held-out rows follow only zeros"
            advice = "train again once the series has other values"
            yield Diagnostic("rough-interval", message, help=advice, severity="note")
            continue
        if (most := rows / (rows + 1)) < share:
            effect = f"can be expected to hold only {most:.1%} of new values"
        else:
            off = 200 * math.sqrt(share * (1 - share) / rows)
            effect = f"may hold {off:.2g} points more or less than {100 * share:g}% of new values"
        message = f"the interval rests on {counted(rows, 'held-out row')}, so it {effect}"
        cure = "hold out more validation rows, or ask for a smaller share"
        advice = f"it needs about {FEWEST_MISSES / (1 - share):,.0f}: {cure}"
        yield Diagnostic("rough-interval", message, help=advice, severity="warning")


def _warn_of_untested_classes(result: Result, encoding: Encoding) -> Iterator[Diagnostic]:
    if "test" not in result.rows:
        return
    table = result.table.take(result.rows["test"])
    for target in (target for target in encoding.targets if target.kind == "category"):
        tested = set(actual_values(table, target, encoding.starts(table)).tolist())
        if untested := [name for index, name in enumerate(target.classes) if index not in tested]:
            which = "that class was" if len(untested) == 1 else "those classes were"
            message = f"no test row has `{target.name}` {listed(untested)}, so {which} not tested"
            advice = "hold out more rows, or score every row with `split { folds 5 }`"
            yield Diagnostic("untested-class", message, help=advice, severity="warning")


def _advise_on_divergence(result: Result, registry: Registry) -> str:
    plan, optimiser = result.plan, result.plan.train.optimiser
    rate = optimiser.arguments.get("rate") if optimiser else None
    cures = ["start from smaller weights, or try another optimiser"]
    if optimiser and rate:
        lower = min(rate / 10, 0.01) if rate > 1 else rate / 10
        cures = [f"lower the rate, as in `optimiser {optimiser.name}(rate = {lower:.3g})`"]
    calls = (call for column in plan.inputs for call in column.encoders)
    encoders = [registry.find("encoder", call.name) for call in calls]
    if any(plugin and EncoderTraits.of(plugin.definition).unscaled for plugin in encoders):
        cures.append("scale the inputs with `encode { numbers: standard }`")
    if plan.train.batch != 1 and not result.task.averaged:
        cures.append("use `loss mse`, which does not grow with the batch")
    return "; or ".join(cures)
