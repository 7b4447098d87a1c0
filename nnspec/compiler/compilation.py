"""One spec's text to its checked plan, its search if it has one, and its diagnostics."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Self

from nnspec.arrays import Indexes
from nnspec.compiler import candidates, continuing, search
from nnspec.compiler.agreement import Rival
from nnspec.compiler.context import NO_EFFECT, Context, Memo, need
from nnspec.compiler.data import read_data
from nnspec.compiler.dry_run import Fitted, dry_run
from nnspec.compiler.inheriting import with_inherited
from nnspec.compiler.planner import Draft
from nnspec.compiler.recipe.expansion import find_recipe, wants_recipe, with_recipe
from nnspec.compiler.recipe.portfolio import Recipe
from nnspec.compiler.search import Choice, Dimension, Search
from nnspec.compiler.search_block import StatedSearch, check_search, read_search
from nnspec.compiler.settings import repeated
from nnspec.compiler.values import NOT_WHOLE
from nnspec.compiler.writer import blend_to_spec, plan_to_spec
from nnspec.dataset import Dataset, Samples
from nnspec.diagnostics import Diagnostic, Span, SpecError, capped
from nnspec.language.formatter import format_spec
from nnspec.language.parser import parse
from nnspec.language.tree import Spec, Statement
from nnspec.lowering import EarlierModel
from nnspec.plan import Plan
from nnspec.registry import Registry
from nnspec.table import Table, table_from

_OF_COMBINATIONS = ("conflict", "no-slope", "out-of-range")
_REPEATABLE = ("let", "predict", "expect", "candidate")
_MERGING_ADVICE = {
    "data": 'name a test file in `split { test "file" }`',
    "stop": "join the conditions with `or`",
    "where": "join the conditions with `and`",
}


@dataclass(frozen=True, eq=False)
class Compiled:
    """A spec that has passed every check, with all that training starts from."""

    plan: Plan  # with a search, its first candidate
    dataset: Dataset
    fitted: Fitted  # of that plan
    search: Search | None
    diagnostics: tuple[Diagnostic, ...]  # warnings and notes
    text: str
    name: str
    folder: Path
    registry: Registry
    files: tuple[Path, ...]  # that the spec reads
    columns: tuple[str, ...]  # all those of its data
    candidates: Mapping[str, tuple[Plan, Fitted]]  # the named ones, each with its first choices
    recipe: Recipe | None  # that filled in the spec
    # Compiles the spec again with another recipe, or none. Only for a spec that wants one.
    with_recipe: Callable[[Recipe | None], "Compiled"] | None
    # Compiles it again with the reading of the data that a run in format 3 or before began with.
    as_begun: Callable[[Plan], "Compiled"]

    @property
    def searches_by_recipe(self) -> bool:
        """Whether its candidates are the recipe's, so that the spec itself states no search."""
        return bool(self.candidates) and "recipe" in self.plan.defaults

    def to_spec(self, plan: Plan | None = None) -> str:
        """The plan, or a candidate's, with every default written out. A stated search stays."""
        if plan is None and self.search and self.searches_by_recipe:
            texts = {name: self.to_spec(own) for name, (own, _) in self.candidates.items()}
            return blend_to_spec(texts, self.search)
        if plan is None and self.search:
            return format_spec(self.text, self.name)
        return plan_to_spec(plan or self.plan, self.columns, self.registry)


def compile_spec(
    text: str,
    name: str,
    folder: Path,
    registry: Registry,
    data: object = None,
    seed: int | None = None,
    memo: Memo | None = None,
    earlier: EarlierModel | None = None,
) -> Compiled:
    """Compiles a spec, or raises SpecError with every error. A `memo` saves reading files again."""
    table = data if data is None or isinstance(data, Table) else table_from(data)
    spec = parse(text, name)
    compiler = _Compiler(spec, Path(folder), registry, table, seed, memo or Memo(), earlier)
    if earlier and search.find_dimensions(spec):
        raise continuing.refuse_search(compiler.context(spec), earlier)
    if earlier:
        scratch = compiler.context(spec)
        _, rows = scratch.attempt(read_data, scratch, table) or (None, None)
        compiler = replace(compiler, spec=with_inherited(scratch, earlier, rows))
    return _compile(text, compiler, compiler.find_recipe() if wants_recipe(spec) else None)


@dataclass(frozen=True, eq=False)
class Terms:
    """What a spec takes over from those that it is compared with."""

    columns: tuple[str, ...] = ()  # to load too, so that the same rows count as repeats
    positions: Indexes | None = None  # of the only rows to use


def compile_for_comparison(
    spec: Spec, text: str, folder: Path, registry: Registry, memo: Memo, terms: Terms
) -> Compiled:
    """Compiles a spec whose own candidates will not be ranked, and so need no validation rows."""
    compiler = _Compiler(spec, folder, registry, None, None, memo, None, terms.columns)
    compiler = replace(compiler, positions=terms.positions, ranks=not search.find_dimensions(spec))
    return _compile(text, compiler, compiler.find_recipe() if wants_recipe(spec) else None)


def _compile(text: str, given: "_Compiler", recipe: Recipe | None) -> Compiled:
    compiler = given.with_recipe(recipe) if recipe else given
    spec, registry = compiler.spec, compiler.registry
    top = compiler.context(spec)
    _check_statements(top, given.spec.statements)
    candidates.check_candidates(top)
    found = tuple(search.find_dimensions(spec))
    dimensions = tuple(compiler.settle(found, index) for index in range(len(found)))
    stated = read_search(top, dimensions)
    compiler, attempts = compiler.probe(dimensions)
    sound = {choice: attempt for choice, attempt in attempts.items() if attempt.outcome}
    first = next(iter((sound or attempts).values()))
    if dimensions:
        check_search(top, stated, [attempt.rival for attempt in sound.values()])
    diagnostics = _in_order(spec, [*top.diagnostics, *_findings(spec, dimensions, attempts)])
    if any(each.severity == "error" for each in diagnostics):
        raise SpecError(*diagnostics)
    if first.outcome is None:  # each candidate that was tried fails in a way of its own
        raise SpecError(*_in_order(spec, first.context.diagnostics))
    names = tuple(map(candidates.name_of, spec.all("candidate")))
    build = _Builder(compiler, dimensions, stated, sound)
    space = Search(dimensions, stated.trials, build, stated.by, stated.keep, stated.prefer, names)
    plan, dataset, fitted = first.outcome
    return Compiled(
        plan=plan,
        dataset=dataset,
        fitted=fitted,
        search=space if dimensions else None,
        diagnostics=(*registry.diagnostics, *diagnostics),
        text=text,
        name=spec.name,
        folder=compiler.folder,
        registry=registry,
        files=tuple(dict.fromkeys(x for each in attempts.values() for x in each.context.files)),
        columns=need(first.context.columns).table.names,
        candidates=_named(names, sound),
        recipe=recipe,
        with_recipe=partial(_compile, text, given) if wants_recipe(given.spec) else None,
        as_begun=lambda begun: _compile(text, replace(given, begun=begun), recipe),
    )


def data_table(spec: Spec, folder: Path, registry: Registry, memo: Memo) -> Table | None:
    """The table of a spec's `data` statement, if it can be read."""
    context = Context(spec, registry, folder, memo)
    found = context.attempt(read_data, context, None)
    return found[1] if found else None


@dataclass(frozen=True)
class _Attempt:
    context: Context
    outcome: tuple[Plan, Dataset, Fitted] | None

    @property
    def rival(self) -> Rival:
        plan, _, fitted = need(self.outcome)
        return Rival(self.context, plan, fitted.network)


@dataclass(frozen=True)
class _Compiler:
    spec: Spec
    folder: Path
    registry: Registry
    table: Table | None
    seed: int | None
    memo: Memo
    earlier: EarlierModel | None
    others: tuple[str, ...] = ()
    samples: Samples | None = None
    has_recipe: bool = False
    positions: Indexes | None = None
    ranks: bool = True  # any candidates, on validation rows
    begun: Plan | None = None

    def find_recipe(self) -> Recipe:
        dimensions = search.find_dimensions(self.spec)
        first = search.choose(self.spec, dimensions, search.lowest(dimensions))
        return find_recipe(self.context(first), self.table, bool(dimensions))

    def with_recipe(self, recipe: Recipe) -> Self:
        return replace(self, spec=with_recipe(self.spec, recipe), has_recipe=True)

    def context(self, spec: Spec) -> Context:
        lent = self.others, self.samples, self.earlier, self.positions, self.begun
        return Context(spec, self.registry, self.folder, self.memo, None, *lent)

    def attempt(self, dimensions: tuple[Dimension, ...], choice: Choice) -> _Attempt:
        spec = search.choose(self.spec, dimensions, choice) if dimensions else self.spec
        first = last = self._plan(spec, searches=bool(dimensions))
        while last.context.idle_places:  # leaving one setting out may make another idle
            spec = _without_settings(spec, last.context.idle_places)
            last = self._plan(spec, searches=bool(dimensions))
            first.context.diagnostics += last.context.diagnostics
        return replace(first, outcome=last.outcome)

    def _plan(self, spec: Spec, searches: bool) -> _Attempt:
        context = self.context(spec)
        if self.has_recipe:
            context.default("recipe", None)
        draft = Draft(context, self.table, searches and self.ranks)
        if self.earlier:
            context.attempt(continuing.adopt, draft, self.earlier)
            if context.errors:
                return _Attempt(context, None)
        plan, fitted = draft.plan, context.attempt(dry_run, draft)
        if plan is None or fitted is None or context.errors:
            return _Attempt(context, None)
        if self.seed is not None:
            defaults = tuple(name for name in plan.defaults if name != "train.seed")
            plan = replace(plan, train=replace(plan.train, seed=self.seed), defaults=defaults)
        return _Attempt(context, (plan, need(draft.dataset), fitted))

    def probe(self, dimensions: tuple[Dimension, ...]) -> tuple[Self, dict[Choice, _Attempt]]:
        """Attempts each option. Gives a compiler whose dataset holds the columns of them all."""
        choices: list[Choice] = list(map(tuple, search.probes(dimensions)))
        samples: Samples = {}
        sharing = replace(self, samples=samples if choices[1:] else None)
        attempts = {choice: sharing.attempt(dimensions, choice) for choice in choices}
        samples.clear()  # they are as large as the table
        loaded = [each.outcome[1].table.names for each in attempts.values() if each.outcome]
        uses, columns = Counter(chain(*loaded)), attempts[choices[0]].context.columns
        others = tuple(x for x in uses if uses[x] < len(loaded) and x in need(columns).table)
        if others and not self.others:
            return replace(self, others=others).probe(dimensions)
        return self, attempts

    def settle(self, dimensions: tuple[Dimension, ...], index: int) -> Dimension:
        """Settles whether `between(0, 1)` draws whole numbers: only if it may draw no others."""
        dimension = dimensions[index]
        if not dimension.whole:
            return dimension
        loose = (*dimensions[:index], replace(dimension, whole=False), *dimensions[index + 1 :])
        found = self.attempt(loose, search.reaching(loose, index, dimension.low + 0.5)).context
        whole = any((d.code, d.span) == (NOT_WHOLE, dimension.span) for d in found.diagnostics)
        return replace(dimension, whole=whole)


class _Builder:
    """Gives each choice's plan. Those that were checked with the spec are not planned again."""

    def __init__(
        self,
        compiler: _Compiler,
        dimensions: tuple[Dimension, ...],
        stated: StatedSearch,
        sound: Mapping[Choice, _Attempt],
    ) -> None:
        self._compiler, self._dimensions, self._stated = compiler, dimensions, stated
        self._first = next(iter(sound.values())).rival
        self._plans = {choice: attempt.rival.plan for choice, attempt in sound.items()}

    def __call__(self, choice: Choice) -> Plan:
        if plan := self._plans.get(tuple(choice)):
            return plan
        attempt = self._compiler.attempt(self._dimensions, choice)
        if attempt.outcome is None:
            raise SpecError(*(d for d in attempt.context.diagnostics if d.severity == "error"))
        if faults := list(self._stated.disagreements(self._first, attempt.rival)):
            raise SpecError(*faults)
        return attempt.rival.plan


def _named(
    names: tuple[str, ...], sound: Mapping[Choice, _Attempt]
) -> dict[str, tuple[Plan, Fitted]]:
    found: dict[str, tuple[Plan, Fitted]] = {}
    for choice, attempt in sound.items() if names else ():
        plan, _, fitted = need(attempt.outcome)
        found.setdefault(names[int(choice[0])], (plan, fitted))
    return {name: found[name] for name in names}


def _findings(
    spec: Spec, dimensions: tuple[Dimension, ...], attempts: Mapping[Choice, _Attempt]
) -> Iterable[Diagnostic]:
    """What the attempts found, as it concerns the whole spec."""
    if not spec.first("candidate"):
        return _of_choices(list(attempts.values()), len(dimensions) > 1)
    uses, found = Counter(each.span for each in dimensions), []
    for option in range(len(dimensions[0].options)):
        own = [attempt for choice, attempt in attempts.items() if choice[0] == option]
        places = range(1, len(dimensions))
        inner = [at for at in places if search.reaching(dimensions, at, 0)[0] == option]
        # A shared choice may clash with a candidate, as two choices may with each other.
        found.append(_of_choices(own, sum(uses[dimensions[at].span] for at in inner) > 1))
    return candidates.merge_diagnostics(spec, found)


def _of_choices(attempts: list[_Attempt], may_clash: bool) -> list[Diagnostic]:
    is_sound = any(attempt.outcome for attempt in attempts)
    return list(_of_candidates([each.context for each in attempts], may_clash and is_sound))


def _of_candidates(contexts: list[Context], may_clash: bool) -> Iterable[Diagnostic]:
    """Merges a search's diagnostics. A setting may suit only some candidates, and choices clash."""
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


def _in_order(spec: Spec, diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Sorts the findings: the data's first, and then the spec's from top to bottom."""

    def place(diagnostic: Diagnostic) -> tuple[int, int]:
        span = diagnostic.used_at or diagnostic.span
        return (span.line, span.column) if span and span.file == spec.name else (0, 0)

    ordered = sorted(dict.fromkeys(diagnostics), key=place)
    errors = [each for each in ordered if each.severity == "error"]
    ordered = capped(errors) or ordered  # advice can wait until the spec is right
    return [_with_source(each, spec.opening_comment) for each in ordered]


def _with_source(diagnostic: Diagnostic, comment: str) -> Diagnostic:
    """Adds the spec's opening comment, which says where to get it, to a missing file's error."""
    if diagnostic.code != "missing-file" or not comment:
        return diagnostic
    source = re.search(r"^Source:.*", comment, re.MULTILINE | re.DOTALL)
    quoted = source[0] if source else f"the spec says: {comment}"
    return replace(diagnostic, help="\n".join(filter(None, [diagnostic.help, quoted])))


def _check_statements(context: Context, statements: Iterable[Statement]) -> None:
    firsts: dict[str, Statement] = {}
    for statement in statements:
        keyword = statement.keyword.key
        first = firsts.setdefault(keyword, statement)
        if first is not statement and keyword not in _REPEATABLE:
            advice = _MERGING_ADVICE.get(keyword, "merge the two")
            context.report(repeated(keyword, statement.keyword, first, advice))
        if keyword == "candidate":
            _check_statements(context, statement.block)


def _without_settings(spec: Spec, spans: Collection[Span]) -> Spec:
    """The spec without the settings at these places."""

    def pruned(statement: Statement) -> Statement:
        kept = (line for line in statement.block if line.span not in spans)
        return replace(statement, block=tuple(map(pruned, kept)))

    return replace(spec, statements=tuple(map(pruned, spec.statements)))
