"""One submission's grade, worked out in this process."""

import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nnspec.api import Program
from nnspec.compiler import Compiled
from nnspec.diagnostics import SpecError
from nnspec.grading.admission import admit
from nnspec.grading.fairness import check_columns, check_measures, check_rows
from nnspec.grading.messages import describe_errors, join_messages
from nnspec.grading.rules import Rules
from nnspec.support.resources import has_spare_memory
from nnspec.training import Result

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
        spec, remarks = admit(text, rules)
        check_columns(spec, rules)
        check_measures(spec.compiled.plan, spec.compiled.fitted.encoding, rules)
        check_rows(spec.compiled, rules)
        result = train(spec.compiled, engine)
        # A search may have kept another plan than its first.
        check_measures(result.plan, result.encoding, rules)
        return _judge(result, rules, remarks)
    except SpecError as fault:
        cause = describe_errors(fault.diagnostics, rules.has_held_out_rows)
    except Exception as fault:
        # Short of memory, a library may fail to load or a thread to start, with any error.
        is_short = isinstance(fault, MemoryError) or not has_spare_memory()
        cause = OUT_OF_MEMORY if is_short else _describe_bug(fault)
    return Grade(False, " | ".join([cause, *remarks]))


def train(compiled: Compiled, engine: str) -> Result:
    """Trains on one core, so that no submission takes another's."""
    program = Program(compiled, diagnostics=(), files=(), digests={}, seconds=0)
    return program.run(engine=engine, jobs=1, progress=False)


def _judge(result: Result, rules: Rules, remarks: list[str]) -> Grade:
    if result.model is None:
        return Grade(False, join_messages(["training diverged, so there is no model", *remarks]))
    # A score leaves out what diverged, and so would be of other rows or of the luckier restarts.
    reads_mean = any(score.mean for score in rules.scores)
    scored = *(result.folds * rules.reads_part("folds")), *(result.restarts * reads_mean)
    if any(network.stopped.diverged for network in scored):
        return Grade(
            False, join_messages(["a fold or a restart that is scored diverged", *remarks])
        )
    scores = {name: value for x in result.expectations for name, value in x.found.items()}
    failures = [f"`{x.text}` does not hold" for x in result.expectations if not x.passed]
    return Grade(result.passed, join_messages([*failures, *remarks]), scores)


def _describe_bug(fault: Exception) -> str:
    """Names an exception and its place, but not its text, which might quote a cell."""
    frame = traceback.extract_tb(fault.__traceback__)[-1]
    place = f"{Path(frame.filename).name}:{frame.lineno}"
    return join_messages([f"nnspec or a plugin has a bug: {type(fault).__name__} at {place}"])
