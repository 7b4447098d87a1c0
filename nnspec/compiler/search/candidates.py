"""`candidate`: the named variants of a spec, and what is found in several, said once."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Self

from nnspec.compiler.common import values
from nnspec.compiler.common.settings import ENCODING, Setting, Settings
from nnspec.compiler.common.values import repeated
from nnspec.compiler.context import NO_EFFECT, Context
from nnspec.compiler.search.dimensions import (
    Choice,
    choice_with,
    find_dimensions,
    is_dimension_active,
    spans_within,
)
from nnspec.compiler.settings.reading import is_searched, read_setting
from nnspec.diagnostics import Diagnostic, error
from nnspec.language.tree import Number, Syntax, rewrite
from nnspec.language.vocabulary import BLOCKS, VARIED
from nnspec.registry import Registry
from nnspec.wording import listing

MAX_CANDIDATES = 50
_OF_COMBINATIONS = ("conflict", "no-slope", "out-of-range")


class Candidates:
    """The settings of each named candidate, or of the spec alone, and their search dimensions."""

    def __init__(self, settings: Sequence[Settings], registry: Registry) -> None:
        self.settings, self.registry = settings, registry
        self.names = tuple(x["candidate"].value for x in settings if "candidate" in x)
        self.dimensions = find_dimensions(settings, registry)

    @classmethod
    def of(cls, spec: Settings, registry: Registry) -> Self:
        """Builds the candidates: each `candidate` block merged with the spec's shared settings."""
        named, shared = spec.all("candidate"), spec.without("candidate")
        if len(named) > MAX_CANDIDATES:
            message = f"the spec has more than the limit of {MAX_CANDIDATES} named candidates"
            raise error("too-large", message, named[MAX_CANDIDATES].span)
        return cls([x.block.over(shared).over(Settings((x,))) for x in named] or [spec], registry)

    def choose(self, choice: Choice) -> Settings:
        """Returns the chosen candidate's settings, with a value for each `choose` and `between`."""
        settings = self.settings[int(choice[0]) if self.names else 0]
        chosen = {
            dimension.span: (dimension, choice[index])
            for index, dimension in enumerate(self.dimensions)
            if is_dimension_active(self.dimensions, choice, index)
        }

        def substitute(node: Syntax) -> Syntax:
            if not is_searched(node):
                return node
            dimension, value = chosen[node.span]
            if dimension.options:
                return substitute(node.arguments[int(value)])
            return Number(node.span, repr(round(value) if dimension.whole else float(value)))

        def settle(setting: Setting) -> Setting:
            line = rewrite(setting.line, substitute)
            settled = read_setting(setting.name, line, self.registry, "spec")
            return replace(settled, yields=setting.yields)

        entries = (settle(setting) if setting.varies else setting for setting in settings.entries)
        return replace(settings, entries=tuple(entries))

    def check(self, context: Context) -> None:
        """Refuses two candidates of one name, and warns of shared lines that all override."""
        firsts: dict[str, Setting] = {}
        for named in context.settings.all("candidate"):
            if (first := firsts.setdefault(named.value.lower(), named)) is not named:
                what, advice = f"candidate {named.value}", "give each its own name"
                context.report(repeated(what, named.line.values[0], first.line, advice))
        if firsts:
            taken = {node.span for x in self.settings for _, node in _list_replaceable_lines(x)}
            for what, node in _list_replaceable_lines(context.settings):
                if node.span not in taken:
                    context.idle(node, what, "here, because every candidate replaces it")

    def merge_diagnostics(
        self, contexts: Mapping[Choice, Context], sound: Collection[Choice]
    ) -> Iterable[Diagnostic]:
        """Merges the diagnostics of all the choices. `sound` lists the choices that gave a plan."""
        dimensions = self.dimensions
        if not self.names:
            return _merge_choices(list(contexts.values()), len(dimensions) > 1 and bool(sound))
        uses, findings = Counter(dimension.span for dimension in dimensions), []
        owners = {at: choice_with(dimensions, at, 0)[0] for at in range(1, len(dimensions))}
        for option in range(len(self.names)):
            choices = [choice for choice in contexts if choice[0] == option]
            # A shared choice may clash with a candidate, as two choices may with each other.
            may_clash = sum(uses[dimensions[at].span] for at in owners if owners[at] == option) > 1
            may_clash &= any(choice in sound for choice in choices)
            findings.append(_merge_choices([contexts[choice] for choice in choices], may_clash))
        return _merge_candidate_diagnostics(self.settings, findings)


def _list_replaceable_lines(settings: Settings) -> Iterator[tuple[str, Syntax]]:
    """Yields each line, or column of `encode`, that a candidate may replace, with its name."""
    for setting in settings.entries:
        if setting.name == ENCODING:
            yield from ((str(value), value) for value in setting.encoding.columns)
        elif setting.keyword in VARIED and setting.name not in BLOCKS:
            yield values.setting_name(setting.line), setting.line


def _merge_choices(contexts: Sequence[Context], may_clash: bool) -> list[Diagnostic]:
    """Merges the diagnostics of one candidate's choices; "no effect" stays only if true of all.

    If the choices `may_clash`, the errors of a combination are left for the search to skip.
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


def _merge_candidate_diagnostics(
    candidates: Sequence[Settings], findings: Sequence[Sequence[Diagnostic]]
) -> Iterator[Diagnostic]:
    """Merges the named candidates' diagnostics, naming the candidates where not all agree."""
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
