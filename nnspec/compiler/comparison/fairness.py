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
    pairs = zip(
        _describe_question(ours, first.registry),
        _describe_question(theirs, other.registry),
        strict=True,
    )
    for (setting, what, one), (_, _, another) in pairs:
        if one != another:
            raise refuse_difference(first, other, setting, what, one, another)


def _describe_question(plan: Plan, registry: Registry) -> Iterator[tuple[str, str, str]]:
    """Yields each statement that settles what the scores mean, what it settles, and how."""
    balance = plan.train.balance
    targets = sorted(plan.targets, key=lambda target: target.name)
    yield "predict", "targets", listing([name for target in targets for name in target.columns])
    for target in targets:
        kind = "a class" if target.kind == "category" else "a number"
        yield "predict", f"kind of `{target.name}`", kind
    yield "forecast", "`forecast`", counted(plan.forecast, "step") if plan.forecast else "none"
    traits = BalanceTraits.of(balance and registry.create("balance", balance))
    yield "train", "weights for the rows", listing(filter(None, [traits.weight_column])) or "none"


def refuse_difference(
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
        raise refuse_difference(first, other, "predict", "targets", ours, theirs)
    fewer, more = sorted((first, other), key=count_history, reverse=True)
    few, many = _own_positions(fewer), _own_positions(more)
    is_later = count_history(fewer) > count_history(more) and np.isin(few, many).all()
    wheres = [need(spec.problem.data).where for spec in (first, other)]
    if not (
        np.array_equal(few, many) or (is_later and few[-1] == many[-1] and len({*wheres}) == 1)
    ):
        ours, theirs = (counted(len(_own_positions(spec)), "row") for spec in (first, other))
        setting = "where" if wheres[1] else "data"
        raise refuse_difference(
            first, other, setting, "data", ours, "others" if ours == theirs else theirs
        )
    _check_cells(first, other, few)


def _target_columns(spec: Compilation) -> tuple[str, ...]:
    return need(spec.problem.roles).target_columns


def count_history(spec: Compilation) -> int:
    """Counts the first rows, which the spec needs only to look back at."""
    return Lineage(need(spec.problem.data).derived).max_lag


def _own_positions(spec: Compilation) -> Indexes:
    dataset = dataset_of(spec)
    return np.sort(dataset.positions[dataset.own_rows])


def _check_cells(first: Compilation, other: Compilation, positions: Indexes) -> None:
    """Compares the targets and, unless they read the same files, the other columns of both."""
    names = list(_target_columns(first))
    if _list_sources(first) != _list_sources(other):
        made = {
            derived.name for spec in (first, other) for derived in need(spec.problem.data).derived
        }
        ours, theirs = (dataset_of(spec).table for spec in (first, other))
        names += [name for name in ours.names if name in theirs and name not in made]
    rows = [_rows_at(spec, positions) for spec in (first, other)]
    for name in dict.fromkeys(names):
        one, another = (
            dataset_of(spec).table[name].take(indexes)
            for spec, indexes in zip((first, other), rows, strict=True)
        )
        if len(unequal := np.flatnonzero(_mark_unequal_cells(one, another))):
            at = slice(unequal[0], unequal[0] + 1)
            ours_is, theirs_is = (f"`{column.take(at).texts()[0]}`" for column in (one, another))
            cell = f"{ours_is} for `{name}` at {one.places.span(at.start)}"
            raise refuse_difference(first, other, "data", "data", cell, theirs_is)


def _list_sources(spec: Compilation) -> list[object]:
    """Lists the files that a spec's rows come from or, if there are none, what makes the rows."""
    plan = spec.problem.outline()
    parts = filter(None, (plan.split.validation, plan.split.test))
    sources: list[object] = [plan.data.rows]
    for call in filter(None, (plan.data.reader, *(part.reader for part in parts))):
        files = files_of("reader", call, spec.registry, spec.folder).values()
        sources.append([file.resolve() for file in files] or call)
    return sources


def _rows_at(spec: Compilation, positions: Indexes) -> Indexes:
    held = dataset_of(spec).positions
    order = held.argsort()
    return order[np.searchsorted(held, positions, sorter=order)]


def _mark_unequal_cells(one: Column, another: Column) -> Array:
    if one.kind == another.kind == "number":
        ours, theirs = one.loose_numbers(), another.loose_numbers()
        return np.asarray((ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs)))
    labels = (column.labels() for column in (one, another))
    ours, theirs = (np.array([*coded.names, ""], object)[coded.indexes] for coded in labels)
    return np.asarray(ours != theirs)


def check_scored_rows(first: Compilation, other: Compilation) -> None:
    """Checks that every part and fold of the two specs holds the very same rows."""
    ours, theirs = _list_part_positions(first), _list_part_positions(other)
    if len(ours) != len(theirs) or not all(map(np.array_equal, ours, theirs)):
        names = listing(dict.fromkeys(spec.name for spec in (first, other)))
        message = f"the rows of {names} cannot be divided in the same way"
        advice = "give them the same `split` and `time`, and their targets in the same order"
        raise error("unlike-specs", message, place(other, "split"), advice)
    _check_cells(first, other, np.concatenate(ours[:3]))


def _list_part_positions(spec: Compilation) -> list[Indexes]:
    plan, dataset, rows = spec.compiled.plan, dataset_of(spec), spec.compiled.fitted.rows
    parts = [rows.train, rows.validation, rows.test]
    if plan.split.folds:
        pool = np.union1d(rows.train, rows.validation)
        parts += [held_out for _, held_out in folds(plan, dataset, pool, plan.split.folds)]
    return [np.sort(dataset.positions[part]) for part in parts]
