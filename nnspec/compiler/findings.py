"""Which diagnostics a user is shown, and in what order."""

import re
from collections.abc import Iterable
from dataclasses import replace

from nnspec.compiler.context import NO_EFFECT, Context
from nnspec.diagnostics import Diagnostic, capped
from nnspec.language.tree import Spec

_OF_COMBINATIONS = ("conflict", "no-slope", "out-of-range")


def of_candidates(contexts: list[Context], may_clash: bool) -> Iterable[Diagnostic]:
    """A search may hold settings that suit only some candidates, and choices that clash."""
    idle = ({each.span for each in x.diagnostics if each.code == NO_EFFECT} for x in contexts)
    always_idle = set.intersection(*idle)

    def stands(diagnostic: Diagnostic) -> bool:
        if diagnostic.code == NO_EFFECT:
            return diagnostic.span in always_idle
        return not (may_clash and diagnostic.code in _OF_COMBINATIONS)

    seen: set[object] = set()
    for context in contexts:
        news = [each for each in context.diagnostics if (each.code, each.span) not in seen]
        yield from filter(stands, news)
        seen.update((each.code, each.span) for each in news)


def in_order(spec: Spec, diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """The data's findings first, and then the spec's from top to bottom."""

    def place(diagnostic: Diagnostic) -> tuple[int, int]:
        span = diagnostic.span
        return (span.line, span.column) if span and span.file == spec.name else (0, 0)

    ordered = sorted(dict.fromkeys(diagnostics), key=place)
    errors = [each for each in ordered if each.severity == "error"]
    ordered = capped(errors) or ordered  # advice can wait until the spec is right
    return [_with_source(each, spec.opening_comment) for each in ordered]


def _with_source(diagnostic: Diagnostic, comment: str) -> Diagnostic:
    """A missing file's error repeats the spec's opening comment, which says where to get it."""
    if diagnostic.code != "missing-file" or not comment:
        return diagnostic
    source = re.search(r"^Source:.*", comment, re.MULTILINE | re.DOTALL)
    quoted = source[0] if source else f"the spec says: {comment}"
    return replace(diagnostic, help="\n".join(filter(None, [diagnostic.help, quoted])))
