"""One spec through the three stages, to its checked plan, its search and its diagnostics."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Self

from nnspec.compiler.common.columns import StatedTarget
from nnspec.compiler.common.settings import ADDED_INPUTS, Settings
from nnspec.compiler.context import Context, Memo, SharedTerms, need
from nnspec.compiler.planning import continuing
from nnspec.compiler.planning.dry_run import Fitted, dry_run
from nnspec.compiler.planning.planner import Draft
from nnspec.compiler.planning.weight_limit import check_candidates_limit
from nnspec.compiler.problem.data import read_data
from nnspec.compiler.problem.lets import build_columns
from nnspec.compiler.problem.picture import SHAPE, declare_picture
from nnspec.compiler.problem.posing import Problem, pose
from nnspec.compiler.problem.roles import ColumnRoles, read_roles, read_targets
from nnspec.compiler.recipe.expansion import (
    find_recipe,
    merge_with_recipe,
    wants_recipe,
    with_recipe_columns,
)
from nnspec.compiler.recipe.portfolio import Recipe
from nnspec.compiler.recipe.series import SeriesInputs, choose_series_inputs
from nnspec.compiler.recipe.unlike_sizes import choose_own_scales, warn_of_unlike_sizes
from nnspec.compiler.search.candidates import Candidates
from nnspec.compiler.search.dimensions import Choice, Dimension, Search, first_choice, probes
from nnspec.compiler.search.ranking import PlannedCandidate, find_incompatibilities, settle_search
from nnspec.compiler.settings.inherited import inherited_settings
from nnspec.compiler.settings.reading import read_settings, resolve_settings
from nnspec.compiler.writer import blend_to_spec, plan_to_spec
from nnspec.dataset import Dataset, Samples
from nnspec.diagnostics import Diagnostic, SpecError, capped
from nnspec.language.formatter import format_spec
from nnspec.language.parser import parse
from nnspec.language.tree import Spec
from nnspec.language.vocabulary import VARIED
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
    earlier: EarlierModel | None  # that training starts from
    # Compiles the spec again with another recipe, or none. Only for a spec that wants one.
    with_recipe: Callable[[Recipe | None], "Compiled"] | None
    # Compiles it again with the reading of the data that a run in format 3 or before began with.
    as_begun: Callable[[Plan], "Compiled"]
    # Compiles it again without `own_scale` by default, for a run that began before there was one.
    without_own_scales: Callable[[], "Compiled"]

    @property
    def searches_by_recipe(self) -> bool:
        """Whether the candidates come from the recipe, and not from the spec's own text."""
        return bool(self.candidates) and "recipe" in self.plan.defaults

    def to_spec(self, plan: Plan | None = None) -> str:
        """Returns the plan as spec text with its defaults. A user's search is left as written."""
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
    """Reads only the `data` statement, and returns its reader, table and diagnostics."""
    settings = read_settings(spec.all("data"), registry)
    context = Context(registry, settings, spec.name, folder, memo, reads_files=True)
    _, table = context.attempt(read_data, context, None) or (None, None)
    return DataSource(context.reader, table, context.diagnostics)


class ProblemWithCandidates:
    """A spec's loaded rows and split, with its candidates, from which each plan is made."""

    def __init__(
        self,
        context: Context,
        roles: ColumnRoles | None,
        candidates: Candidates,
        recipe: Recipe | None,
    ) -> None:
        """Resolves the settings of every option, and then loads and splits the rows."""
        self.context, self.candidates, self.recipe = context, candidates, recipe
        candidates.check(context)
        first, errors = candidates.settings[0], (x for y in candidates.settings for x in y.errors)
        shared = replace(first.without("candidate", *VARIED), errors=tuple(dict.fromkeys(errors)))
        context.settings = resolve_settings(context, shared).over(first.only("candidate", *VARIED))
        self.probes = {tuple(x): self.resolve(x) for x in probes(candidates.dimensions)}
        self.problem = pose(context, roles, list(self.probes.values()))

    def resolve(self, choice: Choice) -> Context:
        """Returns a context with the settings of one search choice, checked against the data."""
        context = self.context.fork(self.candidates.choose(choice))
        varied = resolve_settings(context, context.settings.only("candidate", *VARIED))
        context.settings = varied.over(self.context.settings.without("candidate", *VARIED))
        return context

    def plan(
        self, resolved: Context, seed: int | None, samples: Samples | None = None
    ) -> tuple[Context, PlannedCandidate | None]:
        """Makes a candidate's plan. Returns a context of diagnostics, and the result or None."""
        context = self.context.fork(resolved.settings)
        context.report(*resolved.diagnostics)
        context.files += resolved.files
        draft = Draft(context, self.problem)
        if context.earlier:
            context.attempt(continuing.inherit_from_model, draft, context.earlier)
            if context.errors:
                return context, None
        if not (outcome := context.attempt(dry_run, draft, samples)):
            return context, None
        plan, fitted = outcome
        if seed is not None:
            defaults = tuple(name for name in plan.defaults if name != "train.seed")
            plan = replace(plan, train=replace(plan.train, seed=seed), defaults=defaults)
        return context, PlannedCandidate(context, plan, fitted)


@dataclass(frozen=True, eq=False)
class Compilation:
    """One spec being compiled: its text, settings, folder and plugins. Each stage is cached."""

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
    scales_series: bool = True  # of unlike size, unless the spec states their encoders
    ranks: bool = True  # any candidates, which then need validation rows
    terms: SharedTerms = field(default_factory=SharedTerms)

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
        """The `candidate`, `choose` and `between` that the spec states, without the recipe's."""
        return Candidates.of(self.settings, self.registry).dimensions

    @cached_property
    def posed(self) -> ProblemWithCandidates:
        """The spec's loaded rows and split, with its candidates, which are not yet planned."""
        context = self._read_context()
        series = self._add_series_inputs(context)
        roles = context.attempt(read_roles, context)
        if roles and self.scales_series and ADDED_INPUTS not in context.settings:
            context.settings = context.settings.over(self._choose_own_scales(context, roles))
        candidates = Candidates.of(context.settings, self.registry)
        if roles and any(SHAPE in settings for settings in candidates.settings):
            for choice in probes(candidates.dimensions):
                declare_picture(context, roles, candidates.choose(choice))
        if recipe := self.recipe if wants_recipe(self.settings) else None:
            context.default("recipe", None)
        if isinstance(recipe, str):
            first = context.fork(candidates.choose(first_choice(self.dimensions)))
            recipe = find_recipe(first, roles, bool(self.dimensions), series)
        if recipe:
            candidates = merge_with_recipe(context.settings, recipe, self.registry)
        context.ranks = self.ranks and bool(candidates.dimensions)
        return ProblemWithCandidates(context, roles, candidates, recipe)

    def _add_series_inputs(self, context: Context) -> SeriesInputs | None:
        """Adds the earlier rows that the recipe reads, if it is to choose them."""
        if self.recipe != "auto" or not wants_recipe(self.settings) or context.errors:
            return None
        if "forecast" not in context.settings:
            return None
        trial = self._fork_first_choice(context)
        if series := trial.attempt(choose_series_inputs, trial):
            supplied = series.statements
            context.settings = with_recipe_columns(context.settings, supplied, self.registry)
        return series

    def _choose_own_scales(self, context: Context, roles: ColumnRoles) -> Settings:
        """Returns the default encoders for series of unlike size, if the candidates share them."""
        has_own = any("encode" in x.block for x in self.settings.all("candidate"))
        if has_own or not need(context.columns).lineage.max_lag:
            return Settings()
        trial = self._fork_first_choice(context)
        return trial.attempt(choose_own_scales, trial, roles) or Settings()

    def _fork_first_choice(self, context: Context) -> Context:
        """Returns a context with the first candidate's settings, whose errors go unreported."""
        candidates = Candidates.of(context.settings, self.registry)
        trial = context.fork(candidates.choose(first_choice(self.dimensions)))
        trial.settings = resolve_settings(trial, trial.settings)
        return trial

    def _read_context(self) -> Context:
        """Reads the data, and returns a context with all the settings, the columns and targets."""
        given = self.name, self.folder, self.memo, self.earlier, self.begun, self.tolerated
        settings = self.settings
        if isinstance(self.recipe, Recipe):
            settings = with_recipe_columns(settings, self.recipe.discovered, self.registry)
        context = Context(self.registry, settings, *given, self.terms, reads_files=True)
        if self.dimensions and self.earlier:
            raise continuing.cannot_search_error(context, self.earlier)
        source = context.attempt(read_data, context, self.table)
        table = source[1] if source else None
        self._inherit_settings(context, table, ())  # the columns need its `time`
        context.columns = source and context.attempt(build_columns, context, *source)
        predicted = context.attempt(read_targets, context)
        if context.columns:
            context.columns.targets = predicted
        self._inherit_settings(context, table, predicted or ())
        return context

    def _inherit_settings(
        self, context: Context, table: Table | None, targets: Sequence[StatedTarget]
    ) -> None:
        """Lays the spec's settings over those of any starting model."""
        if self.earlier:
            context.settings = self.settings
            inherited = inherited_settings(context, self.earlier, table, targets)
            context.settings = self.settings.over(inherited)

    @property
    def problem(self) -> Problem:
        """The spec's problem. It raises SpecError if the data or shared settings are wrong."""
        if self.posed.context.errors:
            raise SpecError(*self._sort(self.posed.context.diagnostics))
        return self.posed.problem

    @cached_property
    def compiled(self) -> Compiled:
        """The spec, planned and checked for each option. It raises SpecError with every error."""
        posed, dimensions = self.posed, self.posed.candidates.dimensions
        samples: Samples | None = {} if dimensions else None
        contexts, sound = dict[Choice, Context](), dict[Choice, PlannedCandidate]()
        for choice, resolved in posed.probes.items():
            contexts[choice], planned = posed.plan(resolved, self.seed, samples)
            sound |= {choice: planned} if planned else {}
        context, names = posed.context.fork(posed.context.settings), posed.candidates.names
        block = settle_search(context, dimensions, names, list(sound.values()))
        sized = [(x.plan, x.fitted.network) for x in sound.values()]
        check_candidates_limit(context, sized, block["keep"] == "blend")
        for leader in list(sound.values())[:1]:
            sizes = context.attempt(warn_of_unlike_sizes, leader.context, leader.plan)
            context.report(*filter(None, [sizes]))
        merged = posed.candidates.merge_diagnostics(contexts, sound)
        diagnostics = self._sort([*posed.context.diagnostics, *context.diagnostics, *merged])
        if any(diagnostic.severity == "error" for diagnostic in diagnostics):
            raise SpecError(*diagnostics)
        if not sound:  # each candidate that was tried fails in a way of its own
            raise SpecError(*self._sort(next(iter(contexts.values())).diagnostics))
        first, plans = next(iter(sound.values())), {x: y.plan for x, y in sound.items()}
        named = {x.context.settings.get("candidate"): x for x in reversed(sound.values())}

        def build(choice: Choice) -> Plan:
            if plan := plans.get(tuple(choice)):
                return plan
            context, planned = posed.plan(posed.resolve(choice), self.seed)
            if planned is None:
                raise SpecError(*(x for x in context.diagnostics if x.severity == "error"))
            if faults := list(find_incompatibilities(first, planned, block["keep"] == "blend")):
                raise SpecError(*faults)
            return planned.plan

        search = Search(dimensions, build=build, names=names, **block.values)
        return Compiled(
            plan=first.plan,
            dataset=need(posed.problem.dataset),
            fitted=first.fitted,
            search=search if dimensions else None,
            diagnostics=(*self.registry.diagnostics, *diagnostics),
            text=self.text,
            name=self.name,
            folder=self.folder,
            registry=self.registry,
            files=tuple(dict.fromkeys(file for x in contexts.values() for file in x.files)),
            columns=need(context.columns).table.names,
            candidates={name: (named[name].plan, named[name].fitted) for name in names},
            recipe=posed.recipe,
            earlier=self.earlier,
            with_recipe=self._compile_with_recipe if wants_recipe(self.settings) else None,
            # With a fresh memo, so that a table which was joined to another is not held twice.
            as_begun=replace(self, memo=Memo())._compile_as_begun,
            without_own_scales=replace(self, memo=Memo())._compile_without_own_scales,
        )

    def _compile_with_recipe(self, recipe: Recipe | None) -> Compiled:
        return replace(self, recipe=recipe).compiled

    def _compile_without_own_scales(self) -> Compiled:
        return replace(self, scales_series=False).compiled

    def _compile_as_begun(self, begun: Plan) -> Compiled:
        return replace(self, begun=begun).compiled

    def _sort(self, diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
        """Returns the diagnostics in line order. If there are any errors, only those are kept."""

        def place(diagnostic: Diagnostic) -> tuple[int, int]:
            span = diagnostic.used_at or diagnostic.span
            return (span.line, span.column) if span and span.file == self.name else (0, 0)

        ordered = sorted(dict.fromkeys(diagnostics), key=place)
        errors = [diagnostic for diagnostic in ordered if diagnostic.severity == "error"]
        ordered = capped(errors) or ordered  # advice can wait until the spec is right
        if self.table is not None and "data" in self.settings:
            ordered = list(map(_add_replacement_hint, ordered))
        return [_add_source_hint(diagnostic, self.tree.opening_comment) for diagnostic in ordered]


def _add_replacement_hint(diagnostic: Diagnostic) -> Diagnostic:
    """Returns an unknown-column error with a reminder that the spec's `data` line is not read."""
    if diagnostic.code != "unknown-column":
        return diagnostic
    reminder = "the table that was passed in takes the place of the `data` line"
    return replace(diagnostic, help="; ".join(filter(None, [diagnostic.help, reminder])))


def _add_source_hint(diagnostic: Diagnostic, comment: str) -> Diagnostic:
    """Returns a missing-file error with the spec's comment on the data's source in its help."""
    if diagnostic.code != "missing-file" or not comment:
        return diagnostic
    source = re.search(r"^Source:.*", comment, re.MULTILINE | re.DOTALL)
    quoted = source[0] if source else f"the spec says: {comment}"
    return replace(diagnostic, help="\n".join(filter(None, [diagnostic.help, quoted])))
