"""Checks that a compiled submission sees no more than the rules allow, and is scored alike."""

from dataclasses import replace
from typing import cast

import numpy as np

from nnspec.arrays import Indexes, Partition
from nnspec.compiler import Compilation, Compiled
from nnspec.dataset import Lineage, folds
from nnspec.diagnostics import SpecError, error
from nnspec.encoding import Encoding
from nnspec.grading.rules import Rules, find_weight_column
from nnspec.network.scores import ERRORS, OF_FINDING
from nnspec.plan import Call, Plan, Target
from nnspec.wording import as_column

_PLAIN_CODES = ("onehot", "binary")  # whose mean errors agree, given the same `off` and `on`


def check_columns(spec: Compilation, rules: Rules) -> None:
    """Refuses a submission that reads a column, by any route, which the rules withhold."""
    # This comes before the compiler's errors, which may depend on those columns' cells.
    problem, columns = spec.posed.problem, spec.posed.context.columns
    if not (problem.data and problem.roles and columns):
        return
    roles = problem.roles.without_weight_column(rules.plan.train.balance)
    named = (name for name in columns.extra if name not in rules.columns.extra)
    lineage = Lineage(problem.data.derived)
    if reason := rules.reach.explain_refusal(lineage, [*named, *roles.inputs]):
        raise _refuse(reason)


def compile_on_same_rows(spec: Compilation, rules: Rules) -> Compiled:
    """Compiles a submission so that each scored part has the rules' rows, or refuses it."""
    if _find_unlike_part(spec.compiled, rules):
        # Which rows of a series are usable depends on the lags, as it does after a gap.
        spec = replace(spec, terms=replace(spec.terms, positions=rules.compiled.dataset.positions))
    if part := _find_unlike_part(spec.compiled, rules):
        advice = "look back no further than the rules do" if rules.is_series else None
        raise _refuse(f"`{part}` would have other rows than under the rules", advice)
    return spec.compiled


def _find_unlike_part(compiled: Compiled, rules: Rules) -> str | None:
    """Returns a scored part whose rows differ from the rules', if there is one."""
    for part in dict.fromkeys(score.part for score in rules.scores):
        theirs = _list_rows(compiled, compiled.fitted.rows, part)
        ours = _list_rows(rules.compiled, rules.rows, part)
        if len(theirs) != len(ours) or not all(map(np.array_equal, theirs, ours)):
            return part
    return None


def _list_rows(compiled: Compiled, rows: Partition, part: str) -> list[Indexes]:
    """Lists the part's rows, or each fold's, by their positions in the files."""
    plan, dataset = compiled.plan, compiled.dataset
    if part != "folds":
        return [np.sort(dataset.positions[getattr(rows, part)])]
    divisions = folds(plan, dataset, np.union1d(rows.train, rows.validation), plan.split.folds or 0)
    return [np.sort(dataset.positions[held_out]) for _, held_out in divisions]


def check_measures(plan: Plan, encoding: Encoding, rules: Rules) -> None:
    """Refuses a plan under which a score would mean something else than under the rules."""
    ours, read = rules.compiled.fitted.encoding, {score.score for score in rules.scores}
    if find_weight_column(plan, rules.registry) != rules.weight_column:
        raise _refuse("only the rules may say how `balance` weights the rows in the scores")
    by_character = [any(x.kind == "string" for x in y.fields) for y in (encoding, ours)]
    if by_character[0] != by_character[1]:
        raise _refuse(f"the rules score each {'character' if by_character[1] else 'row'}")
    for target, wanted in zip(plan.targets, rules.plan.targets, strict=True):
        if set(target.classes) != set(wanted.classes):
            raise _refuse(f"`{target.name}` must have the classes that it has under the rules")
        scores = {x.score for x in rules.scores if x.target in (None, target.name)}
        if wanted.classes and scores & {*ERRORS}:
            _check_codes(target, wanted, scores & {*ERRORS})
    if read & {*OF_FINDING} and _list_positives(encoding) != _list_positives(ours):
        raise _refuse("the positive class must be the one that it is under the rules")


def _check_codes(target: Target, wanted: Target, scores: set[str]) -> None:
    """Refuses codes that make a class's errors smaller than both the rules' and 0 and 1 do."""
    own, ours = target.encoder, wanted.encoder
    if not (own and ours) or own == ours:
        return
    message = f"the errors of `{target.name}` depend on its codes, which would flatter them"
    if own.name not in _PLAIN_CODES:
        raise _refuse(message, "use `onehot`, with an output unit for each class")
    if "sse" in scores and own.name == "binary" != ours.name:
        raise _refuse("`sse` adds up the output units, so there must be one for each class")
    closest = min(1, _measure_spread(ours)) if ours.name in _PLAIN_CODES else 1
    if scores != {"r2"} and _measure_spread(own) < closest:
        line = f"encode {{ {as_column(target.name)}: {own.name}(off = 0, on = 1) }}"
        raise _refuse(message, f"write `{line}`")


def _measure_spread(encoder: Call) -> float:
    """Returns the distance between the two codes of `onehot` or `binary`."""
    on, off = (cast(float, encoder.arguments[key]) for key in ("on", "off"))
    return round(abs(on - off), 12)


def _list_positives(encoding: Encoding) -> list[str]:
    return [x.classes[x.positive] for x in encoding.targets if x.positive is not None]


def _refuse(message: str, advice: str | None = None) -> SpecError:
    return error("not-allowed", message, help=advice)
