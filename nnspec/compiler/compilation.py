"""One spec's text to its checked plan, and to its search if it has one."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from nnspec.compiler import findings, search
from nnspec.compiler.block import Block
from nnspec.compiler.context import Context, need
from nnspec.compiler.data import read_data
from nnspec.compiler.fitting import Fitted, fit
from nnspec.compiler.memo import Memo
from nnspec.compiler.planner import Planner
from nnspec.compiler.search import Choice, Dimension, Search
from nnspec.compiler.statements import check_statements, without_settings
from nnspec.compiler.values import NOT_WHOLE
from nnspec.compiler.writer import plan_to_spec
from nnspec.dataset import Dataset
from nnspec.diagnostics import Diagnostic, SpecError
from nnspec.language.formatter import format_spec
from nnspec.language.parser import parse
from nnspec.language.tree import Spec
from nnspec.plan import Plan
from nnspec.registry import Registry
from nnspec.table import Table, table_from

MAX_TRIALS = 100_000


@dataclass(frozen=True, eq=False)
class Compiled:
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
    """Raises SpecError with every error. A `memo` saves reading unchanged files again."""
    table = data if data is None or isinstance(data, Table) else table_from(data)
    spec = parse(text, name)
    compiler = _Compiler(spec, Path(folder), registry, table, seed, memo or Memo())
    top = compiler.context(spec)
    check_statements(top)
    found = tuple(search.find_dimensions(spec))
    dimensions = tuple(compiler.settle(found, index) for index in range(len(found)))
    trials = _trials(top, dimensions)
    attempts = [compiler.attempt(dimensions, choice) for choice in search.probes(dimensions)]
    first, diagnostics = _first_sound(attempts, top.diagnostics, len(dimensions))
    space = Search(dimensions, trials, lambda choice: compiler.build(dimensions, choice))
    return Compiled(
        *need(first.outcome),
        search=space if dimensions else None,
        diagnostics=(*registry.diagnostics, *diagnostics),
        text=text,
        name=name,
        folder=Path(folder),
        registry=registry,
        files=tuple(dict.fromkeys(file for each in attempts for file in each.context.files)),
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
            spec = without_settings(spec, last.context.idle_places)
            last = self._plan(spec, searches=bool(dimensions))
            first.context.diagnostics += last.context.diagnostics
        return replace(first, outcome=last.outcome)

    def _plan(self, spec: Spec, searches: bool) -> _Attempt:
        planner = Planner(self.context(spec), self.table, searches)
        planner.run()
        plan, fitted = planner.optional(lambda: planner.plan), planner.context.attempt(fit, planner)
        if plan is None or fitted is None or planner.context.errors:
            return _Attempt(planner.context, None)
        if self.seed is not None:
            defaults = tuple(name for name in plan.defaults if name != "train.seed")
            plan = replace(plan, train=replace(plan.train, seed=self.seed), defaults=defaults)
        return _Attempt(planner.context, (plan, planner.dataset, fitted))

    def build(self, dimensions: tuple[Dimension, ...], choice: Choice) -> Plan:
        attempt = self.attempt(dimensions, choice)
        if attempt.outcome is None:
            raise SpecError(*(d for d in attempt.context.diagnostics if d.severity == "error"))
        return attempt.outcome[0]

    def settle(self, dimensions: tuple[Dimension, ...], index: int) -> Dimension:
        """`between(0, 1)` draws whole numbers only if its place takes no others."""
        dimension = dimensions[index]
        if not dimension.whole:
            return dimension
        loose = (*dimensions[:index], replace(dimension, whole=False), *dimensions[index + 1 :])
        found = self.attempt(loose, search.reaching(loose, index, dimension.low + 0.5)).context
        whole = any((d.code, d.span) == (NOT_WHOLE, dimension.span) for d in found.diagnostics)
        return replace(dimension, whole=whole)


def _first_sound(
    attempts: list[_Attempt], others: list[Diagnostic], dimensions: int
) -> tuple[_Attempt, list[Diagnostic]]:
    """The first candidate with a plan, and the spec's warnings. Raises the spec's errors."""
    first = next((attempt for attempt in attempts if attempt.outcome), attempts[0])
    may_clash = dimensions > 1 and first.outcome is not None
    found = findings.of_candidates([attempt.context for attempt in attempts], may_clash)
    diagnostics = findings.in_order(first.context.spec, [*others, *found])
    if any(each.severity == "error" for each in diagnostics):
        raise SpecError(*diagnostics)
    if first.outcome is None:  # each candidate that was tried fails in a way of its own
        raise SpecError(*findings.in_order(first.context.spec, first.context.diagnostics))
    return first, diagnostics


def _trials(context: Context, dimensions: tuple[Dimension, ...]) -> int | None:
    block = Block(context, "search", context.spec.block("search"))
    trials = block.whole("trials", 0, most=MAX_TRIALS) or None
    if (statement := context.spec.first("search")) and not dimensions:
        context.idle(statement, "search", "without a `choose` or a `between`")
    if "trials" in block:
        return trials
    advice = "add `search { trials 20 }`"
    if ranges := [dimension for dimension in dimensions if not dimension.options]:
        context.error("missing-value", "`between` needs a number of trials", ranges[0].span, advice)
    elif math.prod(len(dimension.options) for dimension in dimensions) > MAX_TRIALS:
        message = f"the choices have more combinations than the limit of {MAX_TRIALS:,}"
        context.error("too-large", message, dimensions[-1].span, advice)
    return None
