"""Columns that would make a model look better than it is, or that hold slips of the keyboard."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from nnspec.dataset.dataset import Dataset
from nnspec.diagnostics import Diagnostic, error
from nnspec.table import Column, Table
from nnspec.table.limits import MOST_CATEGORIES
from nnspec.table.wording import as_column, as_string, counted, shown

_IDENTIFIER = re.compile(r"(?i:(?:.*[\W_])?id)|.*[a-z](?:Id|ID)")
_INDEX = re.compile(
    r"(?:.*[\W_])?(?:index|idx|no\.?|nr\.?|key)|#|row[\W_]?(?:names?|id|num(?:ber)?)?"
    r"|(?:(?:case|line|obs|record|sample|serial)[\W_]?)?num(?:ber)?|obs|serial|unnamed.*|__index.*",
    re.IGNORECASE,
)
_ENOUGH_ROWS = 20  # to tell a pattern from chance


def check_inputs(
    dataset: Dataset, names: Sequence[str], targets: Sequence[str], ignored: Sequence[str] = ()
) -> list[Diagnostic]:
    """For the inputs that a spec left unnamed: an error for each that it must name or ignore."""
    table = dataset.table
    table = table if len(dataset.own_rows) == len(table) else table.take(dataset.own_rows)
    alike = defaultdict(list)  # so that many inputs and many targets need not meet in every pair
    for target in targets:
        alike[_likeness(table[target])].append(target)
    objections = {name: objection(table, name, alike[_likeness(table[name])]) for name in names}
    reasons = {name: found for name, found in objections.items() if found}
    line = "ignore " + ", ".join(map(as_column, [*ignored, *reasons]))
    advice = f"write `{line}`; to use it anyway, name it in `inputs` or `encode`"
    return [
        Diagnostic(code, f"`{name}` {reason}", table.span, advice)
        for name, (code, reason) in reasons.items()
    ]


def objection(table: Table, name: str, targets: Sequence[str]) -> tuple[str, str] | None:
    """Why a column should not be an input, as a code and the end of a sentence."""
    column = table[name]
    for target in targets:
        # A file that marks its outputs has named its inputs too.
        if not table.outputs and _is_copy(column, table[target]):
            return "copy-of-target", f"is a copy of the target `{target}`"
    if column.kind == "number":
        if _is_index(column, name in table.unnamed):
            return "index-column", "looks like an index, which says nothing about new rows"
    elif distinct_share(column) >= 0.9:
        return "free-text", "is text that differs in nearly every row, so it has no categories"
    return None


def distinct_share(column: Column) -> float:
    """Distinct labels for each filled cell; 0 where there are too few to tell."""
    counts = column.labels().counts
    return np.count_nonzero(counts) / int(counts.sum()) if counts.sum() >= 8 else 0.0


def _is_index(column: Column, unnamed: bool) -> bool:
    identifies = _IDENTIFIER.fullmatch(column.name)
    if not (unnamed or identifies or _INDEX.fullmatch(column.name)) or column.style.is_date:
        return False
    values = column.loose_numbers()
    if len(values) < 3 or (values % 1).any():
        return False
    if identifies and len(values) >= _ENOUGH_ROWS:
        return len(np.unique(values)) == len(values)
    return bool((np.diff(values) > 0).all())


def _likeness(column: Column) -> object:
    """The same for a column and its copies, and for few others."""
    start = column.take(slice(100))
    if column.kind == "number":
        return tuple(np.nan_to_num(start.loose_numbers()).tolist())
    return tuple(text.casefold() for text in start.take(slice(1)).texts())


def _is_copy(column: Column, target: Column) -> bool:
    if column.kind != target.kind:
        return False
    if column.kind == "number":
        return np.array_equal(column.loose_numbers(), target.loose_numbers())
    if _likeness(column) != _likeness(target):  # which settles it for nearly every column
        return False
    ours, theirs = column.labels(), target.labels()
    names = [name.casefold() for name in theirs.names]
    if sorted(map(str.casefold, ours.present)) != sorted(map(str.casefold, theirs.present)):
        return False
    same = np.array([*map(str.casefold, ours.names), ""])[ours.indexes]
    return np.array_equal(same, np.array([*names, ""])[theirs.indexes])


def check_column(dataset: Dataset, name: str, kind: str) -> list[Diagnostic]:
    """Warnings on a column of a file, whether it is an input or a target.

    Raises SpecError if it cannot be read as this kind, "number" or "category".
    """
    column = dataset.table[name]
    if kind == "number":
        values = column.numbers()
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        distinct = 0 if np.isnan(low) else len({low, high})
        strays = []
    else:
        distinct = len(column.labels().present)
        check_categories(column, distinct)
        strays = list(_stray_labels(column))
    if distinct > 1 or (distinct and column.missing.any()):
        return strays
    message = f"`{name}` {'has the same value' if distinct else 'is empty'} in every row"
    return [Diagnostic("constant-column", message, dataset.table.span, severity="warning")]


def check_categories(column: Column, count: int) -> None:
    if count > MOST_CATEGORIES:
        message = f"`{column.name}` has {count:,} categories, and the limit is {MOST_CATEGORIES:,}"
        advice = "leave the column out, or merge its rare values"
        raise error("too-many-categories", message, help=advice)


def _stray_labels(column: Column) -> Iterator[Diagnostic]:
    """Rare labels that differ from a common one only in case, spacing or a final stop."""
    labels = column.labels()
    families = defaultdict(list)
    for index, name in enumerate(labels.names):
        families[" ".join(name.casefold().split()).rstrip(".")].append(index)
    for family in families.values():
        common = max(family, key=lambda index: labels.counts[index])
        for index in family:
            if 0 < 4 * labels.counts[index] <= labels.counts[common]:
                rare, usual = labels.names[index], labels.names[common]
                yield Diagnostic(
                    "stray-label",
                    f"`{column.name}` is {shown(rare)} in {counted(labels.counts[index], 'row')} "
                    f"and {shown(usual)} in {labels.counts[common]:,}, which are kept apart",
                    column.span(int((labels.indexes == index).argmax())),
                    "if they are one, give the reader "
                    f"`replace = [[{as_string(rare)}, {as_string(usual)}]]`",
                    "warning",
                )
