"""`candidate`: the named variants of a spec, and what is found in several, said once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nnspec.compiler.common import values
from nnspec.compiler.common.settings import ENCODING, NOWHERE, Setting, Settings
from nnspec.compiler.common.values import repeated
from nnspec.compiler.context import NO_EFFECT, Context
from nnspec.diagnostics import Diagnostic, Span, error
from nnspec.language.tree import Syntax, nodes_in
from nnspec.language.vocabulary import BLOCKS, SETTINGS
from nnspec.wording import listing

MAX_CANDIDATES = 50
VARIED = tuple(SETTINGS["candidate"])  # the statements in which candidates may differ
_OF_COMBINATIONS = ("conflict", "no-slope", "out-of-range")


def lay_candidates(settings: Settings) -> list[Settings]:
    """Lays each named candidate over the shared settings, or else gives the spec's own alone."""
    named, shared = settings.all("candidate"), settings.without("candidate")
    if len(named) > MAX_CANDIDATES:
        message = f"the spec has more than the limit of {MAX_CANDIDATES} named candidates"
        raise error("too-large", message, named[MAX_CANDIDATES].span)
    return [x.block.over(shared).over(Settings((x,))) for x in named] or [settings]


def check_candidates(context: Context, spec: Settings, candidates: Sequence[Settings]) -> None:
    """Refuses a repeated name, and warns of the shared lines that no candidate takes."""
    firsts: dict[str, Setting] = {}
    for named in spec.all("candidate"):
        if (first := firsts.setdefault(named.value.lower(), named)) is not named:
            what, advice = f"candidate {named.value}", "give each its own name"
            context.report(repeated(what, named.line.values[0], first.line, advice))
    if firsts:
        taken = {node.span for settings in candidates for _, node in _replaceable(settings)}
        for what, node in _replaceable(spec):
            if node.span not in taken:
                context.idle(node, what, "here, because every candidate replaces it")


def _replaceable(settings: Settings) -> Iterator[tuple[str, Syntax]]:
    """Yields each line, or column of `encode`, that a candidate may replace, with its name."""
    for setting in settings.entries:
        if setting.name == ENCODING:
            yield from ((str(value), value) for value in setting.encoding.columns)
        elif setting.keyword in VARIED and setting.name not in BLOCKS:
            yield values.setting_name(setting.line), setting.line


def spans_within(*nodes: Syntax) -> set[Span]:
    return {part.span for node in nodes for part in nodes_in(node)} - {NOWHERE}


def merge_choices(contexts: Sequence[Context], may_clash: bool) -> list[Diagnostic]:
    """Merges the findings of one candidate's choices. A setting may suit only some of them.

    If they `may_clash`, the errors of a combination are left for the search to skip.
    """
    idle = ({x.span for x in context.diagnostics if x.code == NO_EFFECT} for context in contexts)
    always_idle = set.intersection(*idle)

    def stands(diagnostic: Diagnostic) -> bool:
        if diagnostic.code == NO_EFFECT:
            return diagnostic.span in always_idle
        return not (may_clash and diagnostic.code in _OF_COMBINATIONS)

    merged, seen = list[Diagnostic](), set[object]()
    for context in contexts:
        news = [x for x in context.diagnostics if (x.code, x.span) not in seen]
        merged += filter(stands, news)
        seen.update((diagnostic.code, diagnostic.span) for diagnostic in news)
    return merged


def merge_candidates(
    candidates: Sequence[Settings], findings: Sequence[Sequence[Diagnostic]]
) -> Iterator[Diagnostic]:
    """Merges the findings of the named candidates. A shared line is idle only if it is in all."""
    inside = spans_within(*(settings["candidate"].line for settings in candidates))
    finders: dict[Diagnostic, list[int]] = {}
    for index, diagnostics in enumerate(findings):
        for diagnostic in dict.fromkeys(diagnostics):
            finders.setdefault(diagnostic, []).append(index)
    idle = [{x.span for x in diagnostics if x.code == NO_EFFECT} for diagnostics in findings]
    effective = {
        span
        for settings, spans in zip(candidates, idle, strict=True)
        if any(idle)
        for span in spans_within(*settings.without("candidate").to_statements()) - spans
    }
    for diagnostic, indexes in finders.items():
        span = diagnostic.used_at or diagnostic.span
        if diagnostic.code == NO_EFFECT:
            if span and span not in effective:
                yield diagnostic
                effective.add(span)  # so that it is said once
        elif span in inside or len(indexes) == len(candidates):
            yield diagnostic
        else:
            names = listing([candidates[index]["candidate"].value for index in indexes], most=5)
            noun = "candidates" if indexes[1:] else "candidate"
            yield replace(diagnostic, message=f"in {noun} {names}, {diagnostic.message}")
