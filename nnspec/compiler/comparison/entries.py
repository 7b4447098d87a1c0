"""The entries of a comparison: every spec and candidate, planned on the rows that they share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from nnspec.compiler.comparison import fairness
from nnspec.compiler.comparison.sharing import share_problem
from nnspec.compiler.compilation import Compilation, Compiled
from nnspec.compiler.context import Memo
from nnspec.compiler.search.agreement import share_their_loss
from nnspec.compiler.search.dimensions import count_combinations, settings_text
from nnspec.diagnostics import Diagnostic, SpecError, error
from nnspec.plan import Plan
from nnspec.registry import Registry

T = TypeVar("T")
MOST_ENTRIES = 100  # of one spec


@dataclass(frozen=True, eq=False)
class Entry:
    """One row of a comparison: a spec, or one of its candidates."""

    spec: Compilation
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


@dataclass(frozen=True, eq=False)
class Lineup:
    """Entries that train and are scored on the same rows."""

    specs: Sequence[Compilation]
    entries: dict[str, Entry]  # by name
    shared: list[Diagnostic]  # notes on what was changed to make the rows the same
    diagnostics: list[Diagnostic]  # those notes, after the specs' own warnings

    @property
    def share_their_loss(self) -> bool:
        """Whether the score `loss`, and so the height of a curve, means the same for all."""
        return share_their_loss([x.plan for x in self.entries.values()], self.specs[0].registry)


def line_up(sources: Sequence[tuple[str, str, Path]], registry: Registry) -> Lineup:
    """Compiles specs, each given as its text, name and folder, so that they share their rows.

    It raises SpecError if one is wrong, or if their rows cannot be made the same.
    """
    memo = Memo(kept=3 * len(sources))
    read = partial(Compilation.from_text, registry=registry, memo=memo)
    alone = _collect(lambda source: _prepare_for_comparison(read(*source)), sources)
    try:
        specs, notes = share_problem(alone)
    except SpecError:  # what is wrong with one spec, or with what they ask, is the deeper cause
        _list_entries(alone, [])
        raise
    diagnostics: list[Diagnostic] = []
    entries = _list_entries(specs, diagnostics)
    for other in specs[1:]:
        fairness.check_scored_rows(specs[0], other)
    _check_rotation(entries)
    named = {_name_entry(entry, is_alone=len(specs) == 1): entry for entry in entries}
    return Lineup(specs, named, notes, [*dict.fromkeys(diagnostics), *notes])


def _collect(step: Callable[[Any], T], specs: Iterable[Any]) -> list[T]:
    """Returns the step's result for each spec, or raises the errors of them all at once."""
    results, faults = [], list[Diagnostic]()
    for spec in specs:
        try:
            results.append(step(spec))
        except SpecError as fault:
            faults += fault.diagnostics
    if faults:
        raise SpecError(*dict.fromkeys(faults))
    return results


def _prepare_for_comparison(spec: Compilation) -> Compilation:
    """Leaves out `expect` and the `search` of the spec's choices, as nothing is judged or kept."""
    for dimension in (dimension for dimension in spec.dimensions if not dimension.options):
        message = "a comparison lists its candidates, and `between` has no end of them"
        advice = f"name some values, as in `choose({dimension.low:g}, {dimension.high:g})`"
        raise error("unlisted", message, dimension.span, advice)
    if (count := count_combinations(spec.dimensions)) > MOST_ENTRIES:
        message = f"the choices make {count:,} candidates, and the limit is {MOST_ENTRIES}"
        advice = "`nnspec run` can search that many"
        raise error("too-large", message, spec.dimensions[-1].span, advice)
    unused = ("expect", "search") if spec.dimensions else ("expect",)
    return replace(spec, settings=spec.settings.without(*unused), ranks=not spec.dimensions)


def _list_entries(specs: Sequence[Compilation], diagnostics: list[Diagnostic]) -> list[Entry]:
    """Plans every candidate of every spec, and adds their warnings to `diagnostics`."""
    entries = []
    for spec, compiled in zip(specs, _collect(lambda spec: spec.compiled, specs), strict=True):
        diagnostics += compiled.diagnostics
        if not (spec.dimensions and (space := compiled.search)):
            entries.append(Entry(spec, compiled, {}))
            continue
        for choice in space.grid():
            described = space.described(choice)
            try:
                alone = replace(compiled, plan=space.build(choice), search=None, candidates={})
                entries.append(Entry(spec, alone, described))
            except SpecError as fault:
                cause = fault.diagnostics[0]
                message = f"left out `{settings_text(described)}`: {cause.message}"
                diagnostics += [Diagnostic("bad-candidate", message, cause.span, None, "warning")]
        if block := spec.tree.first("search"):
            message = "a comparison trains every candidate and keeps none, so it ignores `search`"
            diagnostics += [Diagnostic("no-search", message, block.keyword.span, severity="note")]
    for other in entries[1:]:
        fairness.check_question(entries[0].spec, entries[0].plan, other.spec, other.plan)
    return entries


def _name_entry(entry: Entry, is_alone: bool) -> str:
    settings = settings_text(entry.choice)
    if not settings:
        return entry.spec.name
    return settings if is_alone else f"{entry.spec.name}: {settings}"


def _check_rotation(entries: Sequence[Entry]) -> None:
    """Refuses to score by rotating rows, unless the same ones take their turns in every entry."""
    plans = [entry.plan for entry in entries]
    parts = [(plan.split.validation, plan.train.restarts) for plan in plans]
    rotating = [x for x, (part, _) in zip(entries, parts, strict=True) if part and part.rotating]
    if rotating and not (plans[0].split.test or plans[0].split.folds) and len(set(parts)) > 1:
        message = f"`{rotating[0].spec.name}` validates on rows of its own, and no rows test it"
        advice = "add `split { test 20% }` or `split { folds 5 }` to one of the specs"
        raise error("unlike-specs", message, fairness.place(rotating[0].spec, "validation"), advice)
