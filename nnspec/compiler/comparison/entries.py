"""One spec of a comparison, and the entries that it stands for."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from nnspec.compiler import search
from nnspec.compiler.compilation import Compiled, Terms, compile_for_comparison
from nnspec.compiler.context import Memo
from nnspec.compiler.overlay import overlay
from nnspec.diagnostics import Diagnostic, Span, SpecError, error
from nnspec.language.parser import parse
from nnspec.language.tree import Spec
from nnspec.plan import Plan
from nnspec.registry import Registry

MOST_ENTRIES = 100  # of one spec
_SHARED = "<shared split>"  # the file that lines from other specs are said to come from


@dataclass(frozen=True, eq=False)
class Entry:
    """One row of a comparison: a spec, or one of its candidates."""

    spec: "ComparedSpec"
    compiled: Compiled  # which has no search but the recipe's
    choice: dict[str, str]  # each setting that its spec varies, as the spec writes it

    @property
    def plan(self) -> Plan:
        return self.compiled.plan

    def with_seed(self, seed: int) -> Compiled:
        def seeded(plan: Plan) -> Plan:
            return replace(plan, train=replace(plan.train, seed=seed))

        if space := self.compiled.search:
            build = space.build
            space = replace(space, build=lambda choice: seeded(build(choice)))
        return replace(self.compiled, plan=seeded(self.plan), search=space)

    def place(self, setting: str) -> Span:
        """The spec's line for this statement or this setting of `split`, or else the whole spec."""
        lines = (*self.spec.tree.block("split"), *self.spec.tree.statements)
        return next((x.span for x in lines if x.keyword.key == setting), Span(self.spec.name))


@dataclass(frozen=True, eq=False)
class ComparedSpec:
    text: str
    name: str
    folder: Path
    registry: Registry
    lent: tuple[str, ...] = ()  # lines of `split` that replace its own; later ones win
    terms: Terms = field(default_factory=Terms)
    memo: Memo = field(default_factory=Memo)

    def with_line(self, line: str) -> Self:
        return replace(self, lent=(*self.lent, line))

    @cached_property
    def tree(self) -> Spec:
        return parse(self.text, self.name)

    @cached_property
    def compiled(self) -> Compiled:
        """Nothing is judged or chosen, so `expect` and the `search` of its choices are left out."""
        unused = ("expect", "search") if self._dimensions else ("expect",)
        statements = tuple(x for x in self.tree.statements if x.keyword.key not in unused)
        for line in self.lent:
            statements = overlay(parse(f"split {{ {line} }}", _SHARED).statements, statements)
        spec, given = replace(self.tree, statements=statements), (self.registry, self.memo)
        return compile_for_comparison(spec, self.text, self.folder, *given, self.terms)

    @property
    def entries(self) -> list[Entry]:
        return self._built[0]

    @property
    def diagnostics(self) -> list[Diagnostic]:
        found = [*self.compiled.diagnostics, *self._built[1]]
        if self._dimensions and (block := self.tree.first("search")):
            message = "a comparison trains every candidate and keeps none, so it ignores `search`"
            found.append(Diagnostic("no-search", message, block.keyword.span, severity="note"))
        return found

    @cached_property
    def _dimensions(self) -> list[search.Dimension]:
        found = search.find_dimensions(self.tree)
        for each in (each for each in found if not each.options):
            message = "a comparison lists its candidates, and `between` has no end of them"
            advice = f"name some values, as in `choose({each.low:g}, {each.high:g})`"
            raise error("unlisted", message, each.span, advice)
        if (count := search.combinations(found)) > MOST_ENTRIES:
            message = f"the choices make {count:,} candidates, and the limit is {MOST_ENTRIES}"
            raise error("too-large", message, found[-1].span, "`nnspec run` can search that many")
        return found

    @cached_property
    def _built(self) -> tuple[list[Entry], list[Diagnostic]]:
        """The entries, and a warning for each candidate whose choices do not go together."""
        if not (self._dimensions and (space := self.compiled.search)):
            return [Entry(self, self.compiled, {})], []
        entries, warnings = [], []
        for choice in space.grid():
            described = space.described(choice)
            try:
                own = replace(self.compiled, plan=space.build(choice), search=None, candidates={})
                entries.append(Entry(self, own, described))
            except SpecError as fault:
                cause = fault.diagnostics[0]
                message = f"left out `{search.settings_text(described)}`: {cause.message}"
                warnings.append(Diagnostic("bad-candidate", message, cause.span, None, "warning"))
        return entries, warnings
