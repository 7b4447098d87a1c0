"""Checks that a compiled submission sees no more than the rules allow, and is scored alike."""

import numpy as np

from nnspec.arrays import Indexes, Partition
from nnspec.compiler import Compilation, Compiled
from nnspec.compiler.context import need
from nnspec.compiler.writer import SpecWriter
from nnspec.dataset import Lineage, folds
from nnspec.dataset.derived import count_lag_steps
from nnspec.diagnostics import SpecError, error
from nnspec.encoding import Encoding
from nnspec.grading.rules import Rules, find_weight_column
from nnspec.network.scores import ERRORS, OF_FINDING
from nnspec.plan import Plan, Target
from nnspec.wording import as_column

_PLAIN_CODES = ("onehot", "binary")  # whose mean errors agree, given the same `off` and `on`


def check_columns(spec: Compilation, rules: Rules) -> None:
    """Refuses a submission that reads a column, by any route, which the rules withhold."""
    problem, columns = spec.problem, need(spec.posed.context.columns)
    lineage = Lineage(need(problem.data).derived)
    if lineage.max_lag and not rules.is_series:
        raise _refuse("the rules do not put the rows in time, so earlier rows may not be read")
    targets = (name for target in rules.plan.targets for name in target.columns)
    present, offered = set(rules.inputs), set(rules.columns.table.names)
    earlier = {rules.columns.origin(name) for name in (*rules.inputs, *targets)}
    roles = need(problem.roles).without_weight_column(rules.plan.train.balance)
    named = (name for name in columns.extra if name not in rules.columns.extra)
    waiting = [(name, False) for name in (*named, *roles.inputs)]
    seen = set[tuple[str, bool]]()
    while waiting:
        name, is_earlier = item = waiting.pop()
        if item in seen or name in (earlier if is_earlier else present):
            continue
        seen.add(item)
        if (made := lineage.by_name.get(name)) is None or name in offered:
            raise _refuse(f"the rules do not allow `{name}` as an input")
        waiting += [(source, is_earlier or count_lag_steps(made) > 0) for source in made.sources]


def check_rows(compiled: Compiled, rules: Rules) -> None:
    """Refuses a submission whose rows differ from the rules' in any part that is scored."""
    for part in dict.fromkeys(score.part for score in rules.scores):
        theirs = _list_rows(compiled, compiled.fitted.rows, part)
        ours = _list_rows(rules.compiled, rules.rows, part)
        if len(theirs) != len(ours) or not all(map(np.array_equal, theirs, ours)):
            advice = "look back as far as the rules do" if rules.is_series else None
            raise _refuse(f"`{part}` would have other rows than under the rules", advice)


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
        if wanted.classes and not _has_same_errors(target, wanted, scores & {*ERRORS}):
            encoder = SpecWriter(rules.plan, plugins=rules.registry).call(need(wanted.encoder))
            message = f"the errors of `{target.name}` depend on its codes, which must be the rules'"
            raise _refuse(message, f"write `encode {{ {as_column(target.name)}: {encoder} }}`")
    if read & {*OF_FINDING} and _list_positives(encoding) != _list_positives(ours):
        raise _refuse("the positive class must be the one that it is under the rules")


def _has_same_errors(target: Target, wanted: Target, scores: set[str]) -> bool:
    """Tells whether a class's `scores`, which compare units with codes, mean the same for both."""
    if not (scores and target.encoder and wanted.encoder):
        return True
    one, other = target.encoder, wanted.encoder
    if one.name not in _PLAIN_CODES or other.name not in _PLAIN_CODES:
        return one == other
    has_same_codes = all(one.arguments[key] == other.arguments[key] for key in ("off", "on"))
    return has_same_codes and (one.name == other.name or "sse" not in scores)


def _list_positives(encoding: Encoding) -> list[str]:
    return [x.classes[x.positive] for x in encoding.targets if x.positive is not None]


def _refuse(message: str, advice: str | None = None) -> SpecError:
    return error("not-allowed", message, help=advice)
