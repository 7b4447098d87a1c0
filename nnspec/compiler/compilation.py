"""One spec through the three stages, to its checked plan, its search and its diagnostics."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Literal, NamedTuple, Self, cast

from nnspec.compiler.common.settings import Settings
from nnspec.compiler.context import Context, Memo, need
from nnspec.compiler.planning import continuing
from nnspec.compiler.planning.dry_run import Fitted, dry_run
from nnspec.compiler.planning.planner import Draft
from nnspec.compiler.problem.data import read_data
from nnspec.compiler.problem.lets import read_columns
from nnspec.compiler.problem.posing import Problem, RowTerms, pose
from nnspec.compiler.problem.roles import read_roles, read_targets
from nnspec.compiler.recipe.expansion import find_recipe, lay_over_recipe, wants_recipe
from nnspec.compiler.recipe.portfolio import Recipe
from nnspec.compiler.search.agreement import PlannedCandidate, find_disagreements
from nnspec.compiler.search.block import check_search, settle_search
from nnspec.compiler.search.candidates import (
    VARIED,
    check_candidates,
    lay_candidates,
    merge_candidates,
    merge_choices,
)
from nnspec.compiler.search.dimensions import (
    Choice,
    Dimension,
    Search,
    choose,
    find_dimensions,
    lowest,
    probes,
    reaching,
)
from nnspec.compiler.settings.inherited import inherited_settings
from nnspec.compiler.settings.reading import read_settings, resolve
from nnspec.compiler.writer import blend_to_spec, plan_to_spec
from nnspec.dataset import Dataset, Samples
from nnspec.diagnostics import Diagnostic, SpecError, capped
from nnspec.language.formatter import format_spec
from nnspec.language.parser import parse
from nnspec.language.tree import Spec
from nnspec.lowering import EarlierModel
from nnspec.plan import Call, Plan
from nnspec.registry import Registry
from nnspec.table import Table, table_from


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
            plans = {name: candidate for name, (candidate, _) in self.candidates.items()}
            return blend_to_spec(plans, self.search.settings(), self.columns, self.registry)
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
    compilation = Compilation.from_text(text, name, folder, registry, memo)
    return replace(compilation, table=table, seed=seed, earlier=earlier).compiled


def data_table(spec: Spec, folder: Path, registry: Registry, memo: Memo) -> Table | None:
    """Returns the table of a spec's `data` statement, if it can be read."""
    return read_source(spec, folder, registry, memo).table


class DataSource(NamedTuple):
    """What a `data` statement gives: its reader's call, and its table or else its errors."""

    reader: Call | None
    table: Table | None
    diagnostics: list[Diagnostic]


def read_source(spec: Spec, folder: Path, registry: Registry, memo: Memo) -> DataSource:
    """Reads a spec's `data` statement alone."""
    settings = read_settings(spec.all("data"), registry)
    context = Context(registry, settings, spec.name, folder, memo, reads_files=True)
    _, table = context.attempt(read_data, context, None) or (None, None)
    return DataSource(context.reader, table, context.diagnostics)


@dataclass(frozen=True, eq=False)
class Compilation:
    """A spec's settings, and all that they are compiled against. Each later stage is run once."""

    text: str
    tree: Spec
    settings: Settings
    folder: Path
    registry: Registry
    memo: Memo
    table: Table | None = None  # in place of the `data` statement
    seed: int | None = None  # in place of `train { seed }`
    earlier: EarlierModel | None = None  # that training starts from
    begun: Plan | None = None  # of a checkpoint in format 3 or before, which is being resumed
    recipe: Recipe | Literal["auto"] | None = "auto"  # for a spec that wants one
    tolerated: Collection[str] = ()  # the codes of errors that are to be only warnings
    ranks: bool = True  # any candidates, which then need validation rows
    terms: RowTerms = field(default_factory=RowTerms)

    @classmethod
    def from_text(
        cls, text: str, name: str, folder: Path, registry: Registry, memo: Memo | None = None
    ) -> Self:
        """Parses a spec and reads its settings."""
        tree = parse(text, name)
        settings = read_settings(tree.statements, registry)
        return cls(text, tree, settings, Path(folder), registry, memo or Memo())

    @property
    def name(self) -> str:
        return self.tree.name

    @cached_property
    def dimensions(self) -> tuple[Dimension, ...]:
        """What the spec itself varies, without the recipe's candidates."""
        return find_dimensions(lay_candidates(self.settings), self.registry)

    @cached_property
    def posed(self) -> "Posed":
        """The second stage: the problem, with the candidates that are to be planned on it."""
        registry, settings, recipe = self.registry, self.settings, None
        given = self.name, self.folder, self.memo, self.earlier, self.begun, self.tolerated
        context = Context(registry, settings, *given, reads_files=True)
        if self.dimensions and self.earlier:
            raise continuing.refuse_search(context, self.earlier)
        if wants_recipe(settings) and self.recipe:
            context.default("recipe", None)
        source = context.attempt(read_data, context, self.table)
        if self.earlier:
            inherited = inherited_settings(context, self.earlier, source[1] if source else None)
            settings = context.settings = settings.over(inherited)
        context.columns = source and context.attempt(read_columns, context, *source)
        predicted = context.attempt(read_targets, context)
        if context.columns:
            context.columns.targets = predicted
        roles = context.attempt(read_roles, context)

        candidates, dimensions = lay_candidates(settings), self.dimensions
        if "recipe" in context.defaults:
            first = context.fork(choose(candidates, dimensions, lowest(dimensions), registry))
            is_held = isinstance(self.recipe, Recipe)
            recipe = (
                cast(Recipe, self.recipe)
                if is_held
                else find_recipe(first, roles, bool(dimensions))
            )
            candidates = lay_over_recipe(settings, recipe, registry)
            dimensions = find_dimensions(candidates, registry)
        check_candidates(context, settings, candidates)
        errors = tuple(dict.fromkeys(x for candidate in candidates for x in candidate.errors))
        shared = resolve(context, replace(candidates[0].without(*VARIED), errors=errors))
        context.settings = shared.over(candidates[0].only(*VARIED))
        readings: dict[Choice, Context] = {
            tuple(choice): _read_choice(context, choose(candidates, dimensions, choice, registry))
            for choice in probes(dimensions)
        }
        ranks = self.ranks and bool(dimensions)
        problem = pose(context, roles, list(readings.values()), ranks, self.terms)
        return Posed(context, problem, recipe, candidates, dimensions, readings)

    @property
    def problem(self) -> Problem:
        """The problem, whole. It raises SpecError if the data or the shared settings are wrong."""
        if self.posed.context.errors:
            raise SpecError(*_in_order(self.tree, self.posed.context.diagnostics))
        return self.posed.problem

    @cached_property
    def compiled(self) -> Compiled:
        """The third stage: a plan for each option. It raises SpecError with every error."""
        posed, samples = self.posed, Samples() if self.posed.dimensions else None
        context, dimensions = posed.context.fork(posed.context.settings), posed.dimensions
        tried = {choice: self._plan(reading, samples) for choice, reading in posed.readings.items()}
        sound = {choice: planned for choice, (_, planned) in tried.items() if planned}
        names = tuple(x["candidate"].value for x in posed.candidates if "candidate" in x)
        block = settle_search(context, dimensions, names)
        if dimensions:
            check_search(block, list(sound.values()))
        contexts = {choice: own for choice, (own, _) in tried.items()}
        findings = [*posed.context.diagnostics, *context.diagnostics, *posed.merge(contexts, sound)]
        diagnostics = _in_order(self.tree, findings)
        if any(diagnostic.severity == "error" for diagnostic in diagnostics):
            raise SpecError(*diagnostics)
        if not sound:  # each candidate that was tried fails in a way of its own
            raise SpecError(*_in_order(self.tree, next(iter(contexts.values())).diagnostics))
        first, named = next(iter(sound.values())), dict[str, tuple[Plan, Fitted]]()
        for choice, planned in sound.items() if names else ():
            named.setdefault(names[int(choice[0])], (planned.plan, planned.fitted))
        build = partial(self._build, {x: y.plan for x, y in sound.items()}, first, block["keep"])
        return Compiled(
            plan=first.plan,
            dataset=need(posed.problem.dataset),
            fitted=first.fitted,
            search=Search(dimensions, build=build, names=names, **block.values)
            if dimensions
            else None,
            diagnostics=(*self.registry.diagnostics, *diagnostics),
            text=self.text,
            name=self.name,
            folder=self.folder,
            registry=self.registry,
            files=tuple(dict.fromkeys(file for own in contexts.values() for file in own.files)),
            columns=need(context.columns).table.names,
            candidates={name: named[name] for name in names},
            recipe=posed.recipe,
            with_recipe=(lambda x: replace(self, recipe=x).compiled)
            if wants_recipe(self.settings)
            else None,
            as_begun=lambda begun: replace(self, begun=begun, recipe=posed.recipe).compiled,
        )

    def _plan(
        self, reading: Context, samples: Samples | None = None
    ) -> tuple[Context, PlannedCandidate | None]:
        """Plans one choice. Returns its context, and the candidate unless it has an error."""
        context = self.posed.context.fork(reading.settings)
        context.report(*reading.diagnostics)
        context.files += reading.files
        draft = Draft(context, self.posed.problem, self.ranks and bool(self.posed.dimensions))
        if self.earlier:
            context.attempt(continuing.adopt, draft, self.earlier)
        is_adrift = self.earlier and context.errors
        if is_adrift or not (outcome := context.attempt(dry_run, draft, samples)):
            return context, None
        plan, fitted = outcome
        if self.seed is not None:
            defaults = tuple(name for name in plan.defaults if name != "train.seed")
            plan = replace(plan, train=replace(plan.train, seed=self.seed), defaults=defaults)
        return context, PlannedCandidate(context, plan, fitted)

    def _build(
        self, plans: Mapping[Choice, Plan], first: PlannedCandidate, keep: str, choice: Choice
    ) -> Plan:
        """Returns the plan of any choice. Those among `plans` are not planned again."""
        if plan := plans.get(tuple(choice)):
            return plan
        posed = self.posed
        settings = choose(posed.candidates, posed.dimensions, choice, self.registry)
        context, planned = self._plan(_read_choice(posed.context, settings))
        if planned is None:
            raise SpecError(*(x for x in context.diagnostics if x.severity == "error"))
        if faults := list(find_disagreements(first, planned, keep == "blend")):
            raise SpecError(*faults)
        return planned.plan


@dataclass(frozen=True, eq=False)
class Posed:
    """A problem, and the settings of the candidates that are to be planned on it."""

    context: Context  # with what was found in the data and in the shared settings
    problem: Problem
    recipe: Recipe | None
    candidates: Sequence[Settings]  # each named one or each of the recipe's, or else the spec's own
    dimensions: tuple[Dimension, ...]
    readings: Mapping[Choice, Context]  # of choices that between them reach every option

    def merge(
        self, contexts: Mapping[Choice, Context], sound: Collection[Choice]
    ) -> Iterable[Diagnostic]:
        """Merges what was found in each choice into what concerns the whole spec."""
        dimensions = self.dimensions
        if "candidate" not in self.candidates[0]:
            return merge_choices(list(contexts.values()), len(dimensions) > 1 and bool(sound))
        uses, findings = Counter(dimension.span for dimension in dimensions), []
        for option in range(len(self.candidates)):
            choices = [choice for choice in contexts if choice[0] == option]
            inner = (
                at for at in range(1, len(dimensions)) if reaching(dimensions, at, 0)[0] == option
            )
            # A shared choice may clash with a candidate, as two choices may with each other.
            may_clash = sum(uses[dimensions[at].span] for at in inner) > 1
            may_clash &= any(choice in sound for choice in choices)
            findings.append(merge_choices([contexts[choice] for choice in choices], may_clash))
        return merge_candidates(self.candidates, findings)


def _read_choice(shared: Context, settings: Settings) -> Context:
    """Resolves the settings in which candidates may differ, and adds those that all share."""
    context = shared.fork(settings)
    varied = resolve(context, settings.only("candidate", *VARIED))
    context.settings = varied.over(shared.settings.without(*VARIED))
    return context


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
