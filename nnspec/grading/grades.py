"""One submission's grade, worked out in this process."""

import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from nnspec.api import Program
from nnspec.compiler import Compiled
from nnspec.compiler.context import need
from nnspec.compiler.recipe.expansion import wants_recipe
from nnspec.diagnostics import SpecError
from nnspec.encoding.forms import LearntLookup
from nnspec.grading.admission import Admitted, admit
from nnspec.grading.fairness import check_columns, check_measures, compile_on_same_rows
from nnspec.grading.messages import describe_errors, join_messages
from nnspec.grading.rules import Rules
from nnspec.language.tree import Number, String, Word, nodes_in
from nnspec.support.resources import has_spare_memory
from nnspec.training import Result
from nnspec.training.diagnosis import judge_condition
from nnspec.wording import counted, listing

OUT_OF_MEMORY = "it needs more memory than is allowed"


@dataclass(frozen=True)
class Grade:
    """Whether a submission passed, its scores by the names in `expect`, and what went wrong."""

    passed: bool
    message: str = ""
    scores: Mapping[str, float] = field(default_factory=dict)


def grade_text(text: str, rules: Rules, engine: str = "native") -> Grade:
    """Trains a submission under the rules. Whatever goes wrong becomes the grade's message."""
    remarks: list[str] = []
    try:
        admitted = admit(text, rules)
        spec, remarks = admitted.spec, admitted.remarks
        check_columns(spec, rules)
        check_measures(spec.compiled.plan, spec.compiled.fitted.encoding, rules)
        result = train(compile_on_same_rows(spec, rules), engine)
        # A search may have kept another plan than its first.
        check_measures(result.plan, result.encoding, rules)
        return _judge(result, rules, admitted)
    except SpecError as fault:
        cause = describe_errors(fault.diagnostics, rules.has_held_out_rows)
    except Exception as fault:
        # Short of memory, a library may fail to load or a thread to start, with any error.
        is_short = isinstance(fault, MemoryError) or not has_spare_memory()
        cause = OUT_OF_MEMORY if is_short else _describe_bug(fault)
    return Grade(False, " | ".join(filter(None, [cause, join_messages(remarks)])))


def train(compiled: Compiled, engine: str) -> Result:
    """Trains on one core, so that no submission takes another's."""
    program = Program(compiled, diagnostics=(), files=(), digests={}, seconds=0)
    return program.run(engine=engine, jobs=1, progress=False)


def _judge(result: Result, rules: Rules, admitted: Admitted) -> Grade:
    remarks = admitted.remarks
    if result.model is None:
        return Grade(False, join_messages(["training diverged, so there is no model", *remarks]))
    # A score leaves out what diverged, and so would be of other rows or of the luckier restarts.
    reads_mean = any(score.mean for score in rules.scores)
    scored = *(result.folds * rules.reads_part("folds")), *(result.restarts * reads_mean)
    if any(network.stopped.diverged for network in scored):
        return Grade(
            False, join_messages(["a fold or a restart that is scored diverged", *remarks])
        )
    extra = 0
    if "weights" in rules.score_names:
        extra, shortcuts = _count_shortcuts(result, admitted)
        remarks = [*shortcuts, *remarks]
    expectations = [
        judge_condition(condition, {k: v + extra * (k == "weights") for k, v in x.found.items()})
        for condition, x in zip(result.plan.expect, result.expectations, strict=True)
    ]
    scores = {name: value for x in expectations for name, value in x.found.items()}
    failures = [f"`{x.text}` does not hold" for x in expectations if not x.passed]
    return Grade(not failures, join_messages([*failures, *remarks]), scores)


def _count_shortcuts(result: Result, admitted: Admitted) -> tuple[int, list[str]]:
    """Counts the numbers that stand in for weights, and remarks on each way round a limit."""
    columns, used = need(admitted.spec.posed.context.columns), result.plan.data.derived
    lets = {cast(Word | String, let.values[0]).text: let for let in admitted.lets}
    made = {column.name for column in used}
    lets = {name: let for name, let in lets.items() if made & {*columns.columns_of_let(name)}}
    nodes = (node for let in lets.values() for node in nodes_in(need(let.expression)))
    typed = sum(isinstance(node, Number) for node in nodes)
    tables = (form for form in result.encoding.forms if isinstance(form, LearntLookup))
    learnt = sum(len(table.categories) * table.size for table in tables)
    remarks = []
    if wants_recipe(admitted.spec.settings):
        remarks.append("the recipe designed its network")
    if lets:
        remarks.append(f"it makes {listing(lets, most=3)} with `let`")
    if typed:
        remarks.append(f"`weights` counts {counted(typed, 'number')} in its formulas")
    if learnt:
        remarks.append(f"`weights` counts {counted(learnt, 'number')} that its encoders learnt")
    return typed + learnt, remarks


def _describe_bug(fault: Exception) -> str:
    """Names an exception and its place, but not its text, which might quote a cell."""
    frame = traceback.extract_tb(fault.__traceback__)[-1]
    place = f"{Path(frame.filename).name}:{frame.lineno}"
    return join_messages([f"nnspec or a plugin has a bug: {type(fault).__name__} at {place}"])
