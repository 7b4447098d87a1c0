"""One spec's text to its checked plan, its search if it has one, and its diagnostics."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from nnspec.compiler import candidates, search
from nnspec.compiler.context import NO_EFFECT, Context, Memo, need
from nnspec.compiler.data import read_data
from nnspec.compiler.dry_run import Fitted, dry_run
from nnspec.compiler.planner import Draft
from nnspec.compiler.search import Choice, Dimension, Search
from nnspec.compiler.search_block import check_ranking, read_search
from nnspec.compiler.settings import repeated
from nnspec.compiler.values import NOT_WHOLE
from nnspec.compiler.writer import plan_to_spec
from nnspec.dataset import Dataset
from nnspec.diagnostics import Diagnostic, Span, SpecError, capped
from nnspec.language.formatter import format_spec
from nnspec.language.parser import parse
from nnspec.language.tree import Spec, Statement
from nnspec.plan import Plan
from nnspec.registry import Registry
from nnspec.table import Table, table_from

_OF_COMBINATIONS = ("conflict", "no-slope", "out-of-range")
_REPEATABLE = ("predict", "expect", "candidate")
_MERGING_ADVICE = {
    "data": 'name a test file in `split { test "file" }`',
    "stop": "join the conditions with `or`",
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

    def to_spec(self, plan: Plan | None = None) -> str:
        """The plan, or a candidate's, with every default written out. A search stays as it is."""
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
) -> Compiled:
    """Compiles a spec, or raises SpecError with every error. A `memo` saves reading files again."""
    table = data if data is None or isinstance(data, Table) else table_from(data)
    spec = parse(text, name)
    compiler = _Compiler(spec, Path(folder), registry, table, seed, memo or Memo())
    top = compiler.context(spec)
    _check_statements(top, spec.statements)
    candidates.check_candidates(top)
    found = tuple(search.find_dimensions(spec))
    dimensions = tuple(compiler.settle(found, index) for index in range(len(found)))
    stated = read_search(top, dimensions)
    choices: Iterable[Choice] = map(tuple, search.probes(dimensions))
    attempts = {choice: compiler.attempt(dimensions, choice) for choice in choices}
    sound = [attempt for attempt in attempts.values() if attempt.outcome]
    first = next(iter(sound or attempts.values()))
    if first.outcome:
        check_ranking(top, stated, first.outcome[0])
    diagnostics = _in_order(spec, [*top.diagnostics, *_findings(spec, dimensions, attempts)])
    if any(each.severity == "error" for each in diagnostics):
        raise SpecError(*diagnostics)
    if first.outcome is None:  # each candidate that was tried fails in a way of its own
        raise SpecError(*_in_order(spec, first.context.diagnostics))
    plans = {choice: each.outcome[0] for choice, each in attempts.items() if each.outcome}
    space = Search(
        dimensions,
        stated.trials,
        lambda choice: plans.get(tuple(choice)) or compiler.build(dimensions, choice),
        stated.by,
        stated.keep,
        stated.prefer,
        tuple(map(candidates.name_of, spec.all("candidate"))),
    )
    plan, dataset, fitted = first.outcome
    return Compiled(
        plan=plan,
        dataset=dataset,
        fitted=fitted,
        search=space if dimensions else None,
        diagnostics=(*registry.diagnostics, *diagnostics),
        text=text,
        name=name,
        folder=Path(folder),
        registry=registry,
        files=tuple(dict.fromkeys(x for each in attempts.values() for x in each.context.files)),
        columns=need(first.context.columns).table.names,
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


@dataclass(frozen=True)
class _Compiler:
    spec: Spec
    folder: Path
    registry: Registry
    table: Table | None
    seed: int | None
    memo: Memo

    def context(self, spec: Spec) -> Context:
        return Context(spec, self.registry, self.folder, self.memo)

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
        draft = Draft(context, self.table, searches)
        plan, fitted = draft.plan, context.attempt(dry_run, draft)
        if plan is None or fitted is None or context.errors:
            return _Attempt(context, None)
        if self.seed is not None:
            defaults = tuple(name for name in plan.defaults if name != "train.seed")
            plan = replace(plan, train=replace(plan.train, seed=self.seed), defaults=defaults)
        return _Attempt(context, (plan, need(draft.dataset), fitted))

    def build(self, dimensions: tuple[Dimension, ...], choice: Choice) -> Plan:
        attempt = self.attempt(dimensions, choice)
        if attempt.outcome is None:
            raise SpecError(*(d for d in attempt.context.diagnostics if d.severity == "error"))
        return attempt.outcome[0]

    def settle(self, dimensions: tuple[Dimension, ...], index: int) -> Dimension:
        """Settles whether `between(0, 1)` draws whole numbers: only if it may draw no others."""
        dimension = dimensions[index]
        if not dimension.whole:
            return dimension
        loose = (*dimensions[:index], replace(dimension, whole=False), *dimensions[index + 1 :])
        found = self.attempt(loose, search.reaching(loose, index, dimension.low + 0.5)).context
        whole = any((d.code, d.span) == (NOT_WHOLE, dimension.span) for d in found.diagnostics)
        return replace(dimension, whole=whole)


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
