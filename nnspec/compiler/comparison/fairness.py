"""Checks that two specs of a comparison answer the same question on the same rows."""

from collections.abc import Iterator

import numpy as np

from nnspec.arrays import Array, Indexes
from nnspec.compiler.compilation import Compilation
from nnspec.compiler.context import need
from nnspec.dataset import Dataset, Lineage, files_of, folds
from nnspec.diagnostics import Span, SpecError, error
from nnspec.plan import Plan
from nnspec.protocols import BalanceTraits
from nnspec.registry import Registry
from nnspec.table import Column
from nnspec.wording import counted, listing


def check_question(first: Compilation, ours: Plan, other: Compilation, theirs: Plan) -> None:
    """Refuses two specs' plans if their scores would mean different things."""
    pairs = zip(_terms(ours, first.registry), _terms(theirs, other.registry), strict=True)
    for (setting, what, one), (_, _, another) in pairs:
        if one != another:
            raise unlike(first, other, setting, what, one, another)


def _terms(plan: Plan, registry: Registry) -> Iterator[tuple[str, str, str]]:
    """Each statement that settles what the scores mean, what it settles, and how."""
    balance = plan.train.balance
    targets = sorted(plan.targets, key=lambda each: each.name)
    yield "predict", "targets", listing([name for each in targets for name in each.columns])
    for each in targets:
        kind = "a class" if each.kind == "category" else "a number"
        yield "predict", f"kind of `{each.name}`", kind
    yield "forecast", "`forecast`", counted(plan.forecast, "step") if plan.forecast else "none"
    traits = BalanceTraits.of(balance and registry.create("balance", balance))
    yield "train", "weights for the rows", listing(filter(None, [traits.weight_column])) or "none"


def unlike(
    first: Compilation, other: Compilation, setting: str, what: str, ours: str, theirs: str
) -> SpecError:
    """Makes the error that two specs differ in `what`, at the other's line for the setting."""
    names = f"`{first.name}`", f"`{other.name}`"
    one, another = ("one candidate", "another") if first is other else names
    message = f"a comparison needs the same {what}, but {one} has {ours} and {another} has {theirs}"
    return error("unlike-specs", message, place(other, setting), "give them the same")


def place(spec: Compilation, setting: str) -> Span:
    """Returns the spec's line for a statement or a setting of `split`, or else the whole spec."""
    written = (*spec.tree.block("split"), *spec.tree.statements)
    return next((line.span for line in written if line.keyword.key == setting), Span(spec.name))


def dataset_of(spec: Compilation) -> Dataset:
    return need(spec.problem.dataset)


def check_rows(first: Compilation, other: Compilation) -> None:
    """Refuses specs whose targets differ, or their `data` by more than the rows of history."""
    if sorted(_target_columns(first)) != sorted(_target_columns(other)):
        ours, theirs = (listing(_target_columns(spec)) for spec in (first, other))
        raise unlike(first, other, "predict", "targets", ours, theirs)
    fewer, more = sorted((first, other), key=count_history, reverse=True)
    few, many = _own_positions(fewer), _own_positions(more)
    is_later = count_history(fewer) > count_history(more) and np.isin(few, many).all()
    wheres = [need(spec.problem.data).where for spec in (first, other)]
    if not (
        np.array_equal(few, many) or (is_later and few[-1] == many[-1] and len({*wheres}) == 1)
    ):
        ours, theirs = (counted(len(_own_positions(spec)), "row") for spec in (first, other))
        setting = "where" if wheres[1] else "data"
        raise unlike(first, other, setting, "data", ours, "others" if ours == theirs else theirs)
    _check_cells(first, other, few)


def _target_columns(spec: Compilation) -> tuple[str, ...]:
    return need(spec.problem.roles).target_columns


def count_history(spec: Compilation) -> int:
    """Counts the first rows, which the spec needs only to look back at."""
    return Lineage(need(spec.problem.data).derived).history


def _own_positions(spec: Compilation) -> Indexes:
    dataset = dataset_of(spec)
    return np.sort(dataset.positions[dataset.own_rows])


def _check_cells(first: Compilation, other: Compilation, positions: Indexes) -> None:
    """Compares the targets and, unless they read the same files, the other columns of both."""
    names = list(_target_columns(first))
    if _sources(first) != _sources(other):
        made = {each.name for spec in (first, other) for each in need(spec.problem.data).derived}
        ours, theirs = (dataset_of(each).table for each in (first, other))
        names += [name for name in ours.names if name in theirs and name not in made]
    rows = [_rows_at(each, positions) for each in (first, other)]
    for name in dict.fromkeys(names):
        one, another = (
            dataset_of(each).table[name].take(own)
            for each, own in zip((first, other), rows, strict=True)
        )
        if len(unequal := np.flatnonzero(_differences(one, another))):
            at = slice(unequal[0], unequal[0] + 1)
            ours_is, theirs_is = (f"`{each.take(at).texts()[0]}`" for each in (one, another))
            cell = f"{ours_is} for `{name}` at {one.places.span(at.start)}"
            raise unlike(first, other, "data", "data", cell, theirs_is)


def _sources(spec: Compilation) -> list[object]:
    """The files that its rows come from or, where there are none, what makes the rows."""
    plan = spec.problem.outline()
    parts = filter(None, (plan.split.validation, plan.split.test))
    found: list[object] = [plan.data.rows]
    for call in filter(None, (plan.data.reader, *(part.reader for part in parts))):
        files = files_of("reader", call, spec.registry, spec.folder).values()
        found.append([file.resolve() for file in files] or call)
    return found


def _rows_at(spec: Compilation, positions: Indexes) -> Indexes:
    own = dataset_of(spec).positions
    order = own.argsort()
    return order[np.searchsorted(own, positions, sorter=order)]


def _differences(one: Column, another: Column) -> Array:
    if one.kind == another.kind == "number":
        ours, theirs = one.loose_numbers(), another.loose_numbers()
        return np.asarray((ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs)))
    labels = (each.labels() for each in (one, another))
    ours, theirs = (np.array([*each.names, ""], object)[each.indexes] for each in labels)
    return np.asarray(ours != theirs)


def check_parts(first: Compilation, other: Compilation) -> None:
    """The last word: every part and fold of both must hold the very same rows."""
    ours, theirs = _parts(first), _parts(other)
    if len(ours) != len(theirs) or not all(map(np.array_equal, ours, theirs)):
        names = listing(dict.fromkeys(each.name for each in (first, other)))
        message = f"the rows of {names} cannot be divided in the same way"
        advice = "give them the same `split` and `time`, and their targets in the same order"
        raise error("unlike-specs", message, place(other, "split"), advice)
    _check_cells(first, other, np.concatenate(ours[:3]))


def _parts(spec: Compilation) -> list[Indexes]:
    plan, dataset, rows = spec.compiled.plan, dataset_of(spec), spec.compiled.fitted.rows
    parts = [rows.train, rows.validation, rows.test]
    if plan.split.folds:
        pool = np.union1d(rows.train, rows.validation)
        parts += [held_out for _, held_out in folds(plan, dataset, pool, plan.split.folds)]
    return [np.sort(dataset.positions[each]) for each in parts]
