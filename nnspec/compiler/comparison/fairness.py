"""Checks that two entries of a comparison answer the same question on the same rows."""

from collections.abc import Iterator

import numpy as np

from nnspec.arrays import Array, Indexes
from nnspec.compiler.comparison.entries import Entry
from nnspec.dataset import Lineage, files_of, folds
from nnspec.diagnostics import SpecError, error
from nnspec.protocols import BalanceTraits
from nnspec.table import Column
from nnspec.wording import counted, listing


def check_question(first: Entry, other: Entry) -> None:
    """Refuses entries whose scores would mean different things."""
    for (setting, what, ours), (_, _, theirs) in zip(_terms(first), _terms(other), strict=True):
        if ours != theirs:
            raise unlike(first, other, setting, what, ours, theirs)


def _terms(entry: Entry) -> Iterator[tuple[str, str, str]]:
    """Each statement that settles what the scores mean, what it settles, and how."""
    plan, balance = entry.plan, entry.plan.train.balance
    targets = sorted(plan.targets, key=lambda each: each.name)
    yield "predict", "targets", listing([name for each in targets for name in each.columns])
    for each in targets:
        kind = "a class" if each.kind == "category" else "a number"
        yield "predict", f"kind of `{each.name}`", kind
    yield "forecast", "`forecast`", counted(plan.forecast, "step") if plan.forecast else "none"
    traits = BalanceTraits.of(balance and entry.compiled.registry.create("balance", balance))
    yield "train", "weights for the rows", listing(filter(None, [traits.weight_column])) or "none"


def unlike(
    first: Entry, other: Entry, setting: str, what: str, ours: str, theirs: str
) -> SpecError:
    names = [f"`{each.spec.name}`" for each in (first, other)]
    one, another = ("one candidate", "another") if first.spec is other.spec else names
    message = f"a comparison needs the same {what}, but {one} has {ours} and {another} has {theirs}"
    return error("unlike-specs", message, other.place(setting), "give them the same")


def check_rows(first: Entry, other: Entry) -> None:
    """Refuses entries whose `data` differs, by more than the rows that serve only as history."""
    fewer, more = sorted((first, other), key=lambda each: -history(each))
    few, many = _own_positions(fewer), _own_positions(more)
    is_later = history(fewer) > history(more) and np.isin(few, many).all() and few[-1] == many[-1]
    picks_alike = first.plan.data.where == other.plan.data.where
    if not ((is_later and picks_alike) or np.array_equal(few, many)):
        ours, theirs = (counted(len(_own_positions(each)), "row") for each in (first, other))
        setting = "where" if other.plan.data.where else "data"
        raise unlike(first, other, setting, "data", ours, "others" if ours == theirs else theirs)
    _check_cells(first, other, few)


def history(entry: Entry) -> int:
    return Lineage(entry.plan.data.derived).history


def _own_positions(entry: Entry) -> Indexes:
    dataset = entry.compiled.dataset
    return np.sort(dataset.positions[dataset.own_rows])


def _check_cells(first: Entry, other: Entry, positions: Indexes) -> None:
    """Compares the targets and, unless they read the same files, the other columns of both."""
    names = [name for each in first.plan.targets for name in each.columns]
    if _sources(first) != _sources(other):
        made = {each.name for entry in (first, other) for each in entry.plan.data.derived}
        ours, theirs = (each.compiled.dataset.table for each in (first, other))
        names += [name for name in ours.names if name in theirs and name not in made]
    rows = [_rows_at(each, positions) for each in (first, other)]
    for name in dict.fromkeys(names):
        one, another = (
            each.compiled.dataset.table[name].take(own)
            for each, own in zip((first, other), rows, strict=True)
        )
        if len(unequal := np.flatnonzero(_differences(one, another))):
            at = slice(unequal[0], unequal[0] + 1)
            ours_is, theirs_is = (f"`{each.take(at).texts()[0]}`" for each in (one, another))
            cell = f"{ours_is} for `{name}` at {one.places.span(at.start)}"
            raise unlike(first, other, "data", "data", cell, theirs_is)


def _sources(entry: Entry) -> list[object]:
    """The files that its rows come from or, where there are none, what makes the rows."""
    plan, compiled = entry.plan, entry.compiled
    parts = filter(None, (plan.split.validation, plan.split.test))
    found: list[object] = [plan.data.rows]
    for call in filter(None, (plan.data.reader, *(part.reader for part in parts))):
        files = files_of("reader", call, compiled.registry, compiled.folder).values()
        found.append([file.resolve() for file in files] or call)
    return found


def _rows_at(entry: Entry, positions: Indexes) -> Indexes:
    own = entry.compiled.dataset.positions
    order = own.argsort()
    return order[np.searchsorted(own, positions, sorter=order)]


def _differences(one: Column, another: Column) -> Array:
    if one.kind == another.kind == "number":
        ours, theirs = one.loose_numbers(), another.loose_numbers()
        return np.asarray((ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs)))
    labels = (each.labels() for each in (one, another))
    ours, theirs = (np.array([*each.names, ""], object)[each.indexes] for each in labels)
    return np.asarray(ours != theirs)


def check_parts(first: Entry, other: Entry) -> None:
    """The last word: every part and fold of both must hold the very same rows."""
    ours, theirs = _parts(first), _parts(other)
    if len(ours) != len(theirs) or not all(map(np.array_equal, ours, theirs)):
        names = listing(dict.fromkeys(each.spec.name for each in (first, other)))
        message = f"the rows of {names} cannot be divided in the same way"
        advice = "give them the same `split` and `time`, and their targets in the same order"
        raise error("unlike-specs", message, other.place("split"), advice)
    _check_cells(first, other, np.concatenate(ours[:3]))


def _parts(entry: Entry) -> list[Indexes]:
    plan, dataset, rows = entry.plan, entry.compiled.dataset, entry.compiled.fitted.rows
    parts = [rows.train, rows.validation, rows.test]
    if plan.split.folds:
        pool = np.union1d(rows.train, rows.validation)
        parts += [held_out for _, held_out in folds(plan, dataset, pool, plan.split.folds)]
    return [np.sort(dataset.positions[each]) for each in parts]
