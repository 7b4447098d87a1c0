"""`candidate`: the named variants of a spec, each laid over the statements that they share."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from nnspec.compiler.context import NO_EFFECT, Context
from nnspec.compiler.overlay import overlay
from nnspec.compiler.settings import repeated, setting_name
from nnspec.diagnostics import Diagnostic, Span, error
from nnspec.language.tree import Spec, Statement, Syntax
from nnspec.language.vocabulary import SETTINGS
from nnspec.wording import listing

MAX_CANDIDATES = 50


def name_of(candidate: Statement) -> str:
    return str(candidate.values[0])


def shared_spec(spec: Spec) -> Spec:
    shared = (each for each in spec.statements if each.keyword.key != "candidate")
    return replace(spec, statements=tuple(shared))


def candidate_spec(spec: Spec, candidate: Statement) -> Spec:
    """The spec of one candidate. Its `candidate` statement stays, emptied, to name it."""
    statements = overlay(candidate.block, shared_spec(spec).statements)
    return replace(spec, statements=(*statements, replace(candidate, block=())))


def check_candidates(context: Context) -> None:
    """Checks their number and names, and warns of shared lines that none of them takes."""
    spec, candidates = context.spec, context.spec.all("candidate")
    if len(candidates) > MAX_CANDIDATES:
        message = f"the spec has more than the limit of {MAX_CANDIDATES} named candidates"
        raise error("too-large", message, candidates[MAX_CANDIDATES].span)
    firsts: dict[str, Statement] = {}
    for each in candidates:
        if (first := firsts.setdefault(name_of(each).lower(), each)) is not each:
            what = f"candidate {name_of(each)}"
            context.report(repeated(what, each.values[0], first, "give each its own name"))
    taken = {span for each in candidates for span in _spans(candidate_spec(spec, each).statements)}
    for what, line in _replaceable(spec) if candidates else ():
        if line.span not in taken:
            context.idle(line, what, "here, because every candidate replaces it")


def merge_diagnostics(spec: Spec, found: Sequence[Sequence[Diagnostic]]) -> Iterator[Diagnostic]:
    """Merges the findings of each candidate. A shared line is idle only if it is so in all."""
    candidates = spec.all("candidate")
    held = [_spans(candidate_spec(spec, each).statements) for each in candidates]
    inside = _spans(candidates)
    finders: dict[Diagnostic, list[int]] = {}
    for index, own in enumerate(found):
        for diagnostic in dict.fromkeys(own):
            finders.setdefault(diagnostic, []).append(index)
    idle = [{each.span for each in own if each.code == NO_EFFECT} for own in found]
    seen: set[Span | None] = set()
    for diagnostic, indexes in finders.items():
        span = diagnostic.used_at or diagnostic.span
        holders = [index for index, spans in enumerate(held) if span in spans]
        if diagnostic.code == NO_EFFECT:
            if span not in seen and all(span in idle[index] for index in holders):
                yield diagnostic
            seen.add(span)
        elif span in inside or len(indexes) == len(candidates):
            yield diagnostic
        else:
            names = listing([name_of(candidates[index]) for index in indexes], most=5)
            noun = "candidates" if indexes[1:] else "candidate"
            yield replace(diagnostic, message=f"in {noun} {names}, {diagnostic.message}")


def _replaceable(spec: Spec) -> Iterator[tuple[str, Syntax]]:
    for statement in spec.statements:
        if statement.keyword.key == "stop":
            yield "stop", statement
        elif statement.keyword.key in SETTINGS["candidate"]:
            yield from ((setting_name(line), line) for line in statement.block)
            yield from ((str(each), each) for x in statement.encodings for each in x.columns)


def _spans(parts: Iterable[object]) -> set[Span]:
    """The places of these nodes, and of all within them but a table's rows."""
    found: set[Span] = set()
    for part in parts:
        if isinstance(part, tuple):
            found |= _spans(part)
        elif isinstance(part, Syntax):
            found |= {part.span} | _spans(child for _, child in part.children())
    return found
