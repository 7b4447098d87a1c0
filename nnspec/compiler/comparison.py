"""Several specs, or one spec's candidates, made ready to train on the same rows.

What one spec states of `split` holds for those that leave it out. Where only their defaults
differ, the most careful default holds for all. What two specs state differently is an error.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nnspec.arrays import Array, Indexes
from nnspec.compiler.common.settings import Setting, Settings
from nnspec.compiler.compilation import Compilation, Compiled
from nnspec.compiler.context import Memo, SharedTerms, need
from nnspec.compiler.problem.split import deals_rows, declared_share
from nnspec.compiler.search.dimensions import count_combinations, describe_candidate
from nnspec.compiler.search.ranking import have_common_loss
from nnspec.compiler.settings.split import SplitMethod, StatedPart
from nnspec.compiler.settings.supplied import column, statement
from nnspec.compiler.writer import SpecWriter
from nnspec.dataset import Dataset, Lineage, folds, locate_call_files
from nnspec.diagnostics import Diagnostic, Span, SpecError, error
from nnspec.plan import Call, Part, Plan
from nnspec.protocols import BalanceTraits
from nnspec.registry import Registry
from nnspec.table import Column
from nnspec.wording import counted, listing

T = TypeVar("T")
MOST_ENTRIES = 100  # of one spec
Specs = Sequence[Compilation]
_WHY = "the specs of a comparison train and are scored on the same rows"
_REPEATS = ("independent", "together_in_test", "together")  # from the least careful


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
    """The specs of a comparison and their entries, all of which use the same rows."""

    specs: Sequence[Compilation]
    entries: dict[str, Entry]  # by name
    shared: list[Diagnostic]  # notes on what was changed to make the rows the same
    diagnostics: list[Diagnostic]  # those notes, after the specs' own warnings

    @property
    def has_common_loss(self) -> bool:
        """Whether the score `loss`, and so the height of a curve, means the same for all."""
        return have_common_loss([x.plan for x in self.entries.values()], self.specs[0].registry)


def compile_comparison(sources: Sequence[tuple[str, str, Path]], registry: Registry) -> Lineup:
    """Compiles specs, each given as its text, name and folder, so that they share their rows.

    It raises SpecError if one is wrong, or if their rows cannot be made the same.
    """
    memo = Memo(kept=3 * len(sources))
    read = partial(Compilation.from_text, registry=registry, memo=memo)
    alone = _map_or_raise(lambda source: _prepare_for_comparison(read(*source)), sources)
    try:
        specs, notes = _unify_split_and_rows(alone)
    except SpecError:  # what is wrong with one spec, or with what they ask, is the deeper cause
        _list_entries(alone, [])
        raise
    diagnostics: list[Diagnostic] = []
    entries = _list_entries(specs, diagnostics)
    for other in specs[1:]:
        _check_same_parts_and_folds(specs[0], other)
    _check_same_rotating_validation(entries)
    named = {}
    for entry in entries:
        name, settings = entry.spec.name, describe_candidate(entry.choice)
        named[f"{name}: {settings}" if settings and specs[1:] else settings or name] = entry
    return Lineup(specs, named, notes, [*dict.fromkeys(diagnostics), *notes])


def _map_or_raise(step: Callable[[Any], T], specs: Iterable[Any]) -> list[T]:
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
    """Drops a spec's `expect` and `search`, and refuses `between` or too many candidates."""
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
    for spec, compiled in zip(specs, _map_or_raise(lambda spec: spec.compiled, specs), strict=True):
        diagnostics += compiled.diagnostics
        if not (spec.dimensions and (space := compiled.search)):
            entries.append(Entry(spec, compiled, {}))
            continue
        for choice in space.grid():
            described = space.describe_choice(choice)
            try:
                alone = replace(compiled, plan=space.build(choice), search=None, candidates={})
                entries.append(Entry(spec, alone, described))
            except SpecError as fault:
                cause = fault.diagnostics[0]
                message = f"left out `{describe_candidate(described)}`: {cause.message}"
                diagnostics += [Diagnostic("bad-candidate", message, cause.span, None, "warning")]
        if block := spec.tree.first("search"):
            message = "a comparison trains every candidate and keeps none, so it ignores `search`"
            diagnostics += [Diagnostic("no-search", message, block.keyword.span, severity="note")]
    for other in entries[1:]:
        _check_comparable(entries[0].spec, entries[0].plan, other.spec, other.plan)
    return entries


def _check_same_rotating_validation(entries: Sequence[Entry]) -> None:
    plans = [entry.plan for entry in entries]
    parts = [(plan.split.validation, plan.train.restarts) for plan in plans]
    rotating = [x for x, (part, _) in zip(entries, parts, strict=True) if part and part.rotating]
    if rotating and not (plans[0].split.test or plans[0].split.folds) and len(set(parts)) > 1:
        message = f"`{rotating[0].spec.name}` validates on rows of its own, and no rows test it"
        advice = "add `split { test 20% }` or `split { folds 5 }` to one of the specs"
        raise error("unlike-specs", message, _find_line(rotating[0].spec, "validation"), advice)


class _SplitValue(NamedTuple):
    """One spec's value for a `split` setting: as a key to compare, as text and as a typed value."""

    key: object  # equal wherever the setting gives the same rows
    text: str  # as a spec would write it
    value: Any  # as a setting holds it
    care: float = 0  # among defaults, the one with the most is taken


def _unify_split_and_rows(specs: Specs) -> tuple[Specs, list[Diagnostic]]:
    """Returns the specs changed to have the same split and rows, and notes on those changes."""
    for other in specs[1:]:
        _check_same_rows(specs[0], other)
    lent: dict[str, dict[str, str]] = {spec.name: {} for spec in specs}
    for name in ("folds", "test", "validation"):
        specs = _unify_split_setting(specs, name, lent)
    if deals_rows(need(specs[0].problem.split)):
        specs = _unify_split_setting(_unify_split_setting(specs, "by", lent), "seed", lent)
        specs = _unify_split_setting(_load_same_columns(specs), "repeats", lent)
    takers: dict[str, list[str]] = {}
    for name, texts in lent.items():
        takers.setdefault("; ".join(texts.values()), []).append(name)
    messages = (f"`split {{ {x} }}` is added to {listing(takers[x])}" for x in takers if x)
    notes = [Diagnostic("shared-split", message, None, _WHY, "note") for message in messages]
    return _keep_common_rows(specs, notes), notes


def _unify_split_setting(specs: Specs, name: str, lent: dict[str, dict[str, str]]) -> Specs:
    """Returns the specs with one common value of a `split` setting; `lent` logs each change."""
    values = {spec: _find_split_value(spec, name) for spec in specs}
    keyword = name.replace("repeats", "by")
    stating = [spec for spec in specs if f"split.{name}" not in spec.posed.context.defaults]
    leader = stating[0] if stating else max(specs, key=lambda spec: values[spec].care)
    key, text, value, _ = values[leader]
    for other in (spec for spec in stating if values[spec].key != key):
        ours, theirs = f"`{text}`", f"`{values[other].text}`"
        raise _mismatch_error(leader, other, keyword, "split", ours, theirs)
    shared = Settings((Setting(f"split.{keyword}", statement(keyword, text), "caller", value),))
    takers = [spec for spec in specs if values[spec].key != key]
    for spec in takers:
        lent[spec.name][keyword] = text
    return [replace(x, settings=shared.over(x.settings)) if x in takers else x for x in specs]


def _find_split_value(spec: Compilation, name: str) -> _SplitValue:
    split, writer = need(spec.problem.split), SpecWriter(spec.problem.outline(), (), spec.registry)
    method = SplitMethod(split.by, column(split.group) if split.group else None)
    if name in ("folds", "seed"):
        return _SplitValue(number := getattr(split, name), f"{name} {number}", number)
    if name == "by":
        text = f"by {writer.method() if split.group else split.by}"
        return _SplitValue(text, text, method, split.by == "sequential")
    if name == "repeats":
        method, care = replace(method, repeats=split.repeats), _REPEATS.index(split.repeats)
        return _SplitValue(split.repeats, f"by {writer.method()}", method, care)
    part: Part | None = getattr(split, name)
    key: object = None if part is None or part.rotating else part  # rotating rows train too
    if part and part.reader:  # its files are named so that a spec in any folder finds them
        files = locate_call_files("reader", part.reader, spec.registry, spec.folder)
        paths = {argument: str(file.resolve()) for argument, file in files.items()}
        part = replace(part, reader=Call(part.reader.name, {**part.reader.arguments, **paths}))
        key = paths.get("path", part)
    # By default, a part is a share or else what the data declares.
    share = part and not part.rotating and (part.share or declared_share(spec.posed.context, name))
    return _SplitValue(key, f"{name} {writer.part(part)}", StatedPart(part), share or 0)


def _load_same_columns(specs: Specs) -> Specs:
    """Returns the specs, each loading the others' columns too, so all find the same duplicates."""
    if all(need(spec.problem.split).repeats == "independent" for spec in specs):
        return specs
    used = dict.fromkeys(name for spec in specs for name in _dataset_of(spec).table.names)

    def widen(spec: Compilation) -> Compilation:
        known = set(need(spec.posed.context.columns).table.names)
        columns = tuple(name for name in used if name in known)
        has_them = all(name in _dataset_of(spec).table for name in columns)
        return spec if has_them else replace(spec, terms=SharedTerms(columns))

    return list(map(widen, specs))


def _keep_common_rows(specs: Specs, notes: list[Diagnostic]) -> Specs:
    """Returns the specs limited to the rows that all have left after lags, and adds a note."""
    if len(set(map(_count_lag_rows, specs))) == 1:
        return specs
    positions = [_dataset_of(spec).positions for spec in specs]
    common, longest = reduce(np.intersect1d, positions), max(specs, key=_count_lag_rows)
    count = counted(max(map(len, positions)) - len(common), "row")
    message = f"every spec leaves out {count} that `{longest.name}` needs as history"
    notes.append(Diagnostic("shared-split", message, severity="note"))
    return [replace(spec, terms=replace(spec.terms, positions=common)) for spec in specs]


def _check_comparable(first: Compilation, ours: Plan, other: Compilation, theirs: Plan) -> None:
    one_asks, other_asks = (_describe_scoring(plan, first.registry) for plan in (ours, theirs))
    for (setting, what, one), (_, _, another) in zip(one_asks, other_asks, strict=True):
        if one != another:
            raise _mismatch_error(first, other, setting, what, one, another)


def _describe_scoring(plan: Plan, registry: Registry) -> Iterator[tuple[str, str, str]]:
    """Yields (keyword, subject, value) for each setting that decides what the scores mean."""
    balance = plan.train.balance
    targets = sorted(plan.targets, key=lambda target: target.name)
    yield "predict", "targets", listing([name for target in targets for name in target.columns])
    for target in targets:
        kind = "a class" if target.kind == "category" else "a number"
        yield "predict", f"kind of `{target.name}`", kind
    yield "forecast", "`forecast`", counted(plan.forecast, "step") if plan.forecast else "none"
    traits = BalanceTraits.of(balance and registry.create("balance", balance))
    yield "train", "weights for the rows", listing(filter(None, [traits.weight_column])) or "none"


def _mismatch_error(
    first: Compilation, other: Compilation, setting: str, what: str, ours: str, theirs: str
) -> SpecError:
    """Makes the error that two specs differ in `what`, at the other's line for the setting."""
    names = f"`{first.name}`", f"`{other.name}`"
    one, another = ("one candidate", "another") if first is other else names
    message = f"a comparison needs the same {what}, but {one} has {ours} and {another} has {theirs}"
    return error("unlike-specs", message, _find_line(other, setting), "give them the same")


def _find_line(spec: Compilation, setting: str) -> Span:
    """Returns the spec's line for a statement or a setting of `split`, or else the whole spec."""
    written = (*spec.tree.block("split"), *spec.tree.statements)
    return next((line.span for line in written if line.keyword.key == setting), Span(spec.name))


def _dataset_of(spec: Compilation) -> Dataset:
    return need(spec.problem.dataset)


def _check_same_rows(first: Compilation, other: Compilation) -> None:
    """Refuses two specs whose targets or rows differ, apart from rows that lags use up."""
    if sorted(_target_columns(first)) != sorted(_target_columns(other)):
        ours, theirs = (listing(_target_columns(spec)) for spec in (first, other))
        raise _mismatch_error(first, other, "predict", "targets", ours, theirs)
    fewer, more = sorted((first, other), key=_count_lag_rows, reverse=True)
    few, many = _row_positions(fewer), _row_positions(more)
    is_later = _count_lag_rows(fewer) > _count_lag_rows(more) and np.isin(few, many).all()
    wheres = [need(spec.problem.data).where for spec in (first, other)]
    lacks_only_history = is_later and few[-1] == many[-1] and wheres[0] == wheres[1]
    if not (np.array_equal(few, many) or lacks_only_history):
        ours, theirs = (counted(len(_row_positions(spec)), "row") for spec in (first, other))
        setting, theirs = "where" if wheres[1] else "data", "others" if ours == theirs else theirs
        raise _mismatch_error(first, other, setting, "data", ours, theirs)
    _check_same_cells(first, other, few)


def _target_columns(spec: Compilation) -> tuple[str, ...]:
    return need(spec.problem.roles).target_columns


def _count_lag_rows(spec: Compilation) -> int:
    return Lineage(need(spec.problem.data).derived).history


def _row_positions(spec: Compilation) -> Indexes:
    dataset = _dataset_of(spec)
    return np.sort(dataset.positions[dataset.main_rows])


def _check_same_cells(first: Compilation, other: Compilation, positions: Indexes) -> None:
    """Refuses two specs whose targets, or shared columns, differ in the rows at `positions`."""
    names = list(_target_columns(first))
    if _list_data_sources(first) != _list_data_sources(other):
        made = {x.name for spec in (first, other) for x in need(spec.problem.data).derived}
        ours, theirs = (_dataset_of(spec).table for spec in (first, other))
        names += [name for name in ours.names if name in theirs and name not in made]
    datasets = _dataset_of(first), _dataset_of(other)
    tables = [(dataset.table, _find_rows_at(dataset, positions)) for dataset in datasets]
    for name in dict.fromkeys(names):
        one, another = (table[name].take(rows) for table, rows in tables)
        if len(unequal := np.flatnonzero(_mark_unequal_cells(one, another))):
            at = slice(unequal[0], unequal[0] + 1)
            ours_is, theirs_is = (f"`{column.take(at).texts()[0]}`" for column in (one, another))
            cell = f"{ours_is} for `{name}` at {one.places.span(at.start)}"
            raise _mismatch_error(first, other, "data", "data", cell, theirs_is)


def _list_data_sources(spec: Compilation) -> list[object]:
    """Lists the files that a spec's rows come from or, if there are none, what makes the rows."""
    plan = spec.problem.outline()
    parts = filter(None, (plan.split.validation, plan.split.test))
    sources: list[object] = [plan.data.rows]
    for call in filter(None, (plan.data.reader, *(part.reader for part in parts))):
        files = locate_call_files("reader", call, spec.registry, spec.folder).values()
        sources.append([file.resolve() for file in files] or call)
    return sources


def _find_rows_at(dataset: Dataset, positions: Indexes) -> Indexes:
    order = dataset.positions.argsort()
    return order[np.searchsorted(dataset.positions, positions, sorter=order)]


def _mark_unequal_cells(one: Column, another: Column) -> Array:
    if one.kind == another.kind == "number":
        ours, theirs = one.loose_numbers(), another.loose_numbers()
        return np.asarray((ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs)))
    labels = (column.labels() for column in (one, another))
    ours, theirs = (np.array([*coded.names, ""], object)[coded.indexes] for coded in labels)
    return np.asarray(ours != theirs)


def _check_same_parts_and_folds(first: Compilation, other: Compilation) -> None:
    ours, theirs = _list_rows_by_part(first), _list_rows_by_part(other)
    if len(ours) != len(theirs) or not all(map(np.array_equal, ours, theirs)):
        names = listing(dict.fromkeys(spec.name for spec in (first, other)))
        message = f"the rows of {names} cannot be divided in the same way"
        advice = "give them the same `split` and `time`, and their targets in the same order"
        raise error("unlike-specs", message, _find_line(other, "split"), advice)
    _check_same_cells(first, other, np.concatenate(ours[:3]))


def _list_rows_by_part(spec: Compilation) -> list[Indexes]:
    plan, dataset, rows = spec.compiled.plan, _dataset_of(spec), spec.compiled.fitted.rows
    parts = [rows.train, rows.validation, rows.test]
    if plan.split.folds:
        pool = np.union1d(rows.train, rows.validation)
        parts += [held_out for _, held_out in folds(plan, dataset, pool, plan.split.folds)]
    return [np.sort(dataset.positions[part]) for part in parts]
