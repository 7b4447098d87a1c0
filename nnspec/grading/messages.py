"""A submission's errors as one line, which a student may be shown."""

import re
from collections.abc import Sequence

from nnspec.diagnostics import Diagnostic
from nnspec.grading.admission import SUBMISSION
from nnspec.wording import brief, visible

MOST_ERRORS, LONGEST_ERROR = 3, 300

# The errors that quote only the spec, the language and the columns' names. Any other may quote a
# held-out cell, so only its code is given. Even its line could tell which of many guesses is right.
_ABOUT_THE_TEXT = {
    *("not-allowed", "not-a-spec", "syntax", "misplaced", "repeated", "cycle", "conflict"),
    *("too-deep", "too-large", "too-many-weights", "unsearchable", "unbounded-schedule"),
    *("missing-value", "missing-part", "missing-statement", "missing-plugin", "extra-value"),
    *("wrong-value", "wrong-argument", "wrong-condition", "wrong-size", "wrong-shape"),
    *("wrong-name", "wrong-kind", "whole-number", "no-slope", "no-inputs", "not-an-input"),
    *("target-as-input", "ambiguous-column", "diverged", "limit-too-low"),
    *("unknown-statement", "unknown-setting", "unknown-argument", "unknown-value"),
    *("unknown-column", "unknown-source", "unknown-target", "unknown-score", "unknown-candidate"),
    *("unknown-function", "unknown-activation", "unknown-layer", "unknown-encoder"),
    *("unknown-initialiser", "unknown-loss", "unknown-optimiser", "unknown-order"),
    *("unknown-schedule", "unknown-pace", "unknown-balance", "unknown-augmentation"),
    *("unknown-stopping-rule", "unknown-rule"),
}
_ADVICE_QUOTES_CELLS = {"wrong-kind"}
_EDIT_OF_THE_LINE = re.compile(r"(^|[,;] (or )?)(remove|write) .*")
_HIDDEN = "`{}`, whose details may quote held-out rows, so run `nnspec check` on your own data"


def describe_errors(diagnostics: Sequence[Diagnostic], hides_data: bool) -> str:
    """Describes the first few errors, in the order of the submission's lines."""
    errors = sorted((x for x in diagnostics if x.severity == "error"), key=_find_line)
    hidden = {x.code for x in errors if hides_data and x.code not in _ABOUT_THE_TEXT}
    texts = list(dict.fromkeys(_describe(x, hides_data) for x in errors if x.code not in hidden))
    texts += [_HIDDEN.format(min(hidden))] if hidden else []
    rest = [f"and {len(texts) - MOST_ERRORS} more"] if texts[MOST_ERRORS:] else []
    return join_messages([*texts[:MOST_ERRORS], *rest])


def join_messages(messages: Sequence[str]) -> str:
    return " | ".join(visible(brief(text.replace("\n", ", "), LONGEST_ERROR)) for text in messages)


def _find_line(fault: Diagnostic) -> int:
    """Returns the submission's line that an error points at, or 0 if it points elsewhere."""
    spans = filter(None, (fault.span, fault.used_at))
    return next((span.line for span in spans if span.file == SUBMISSION), 0)


def _describe(fault: Diagnostic, hides_data: bool) -> str:
    place = f"line {line}: " if (line := _find_line(fault)) else ""
    advice = None if hides_data and fault.code in _ADVICE_QUOTES_CELLS else fault.help
    if fault.code == "missing-part" and "split" in (advice or ""):
        advice = "only the rules may state `split`"
    elif advice and not line and fault.span and fault.span.line:  # it points into the rules
        advice = _EDIT_OF_THE_LINE.sub("", advice)
    return f"{place}{fault.message}" + (f" ({advice})" if advice else "")
