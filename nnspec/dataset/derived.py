"""Columns made from earlier rows: `change` and `lags`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from nnspec.arrays import Array
from nnspec.plan import Derived
from nnspec.table import Column, NumberColumn, Table, TextColumn, join


def history(derived: Sequence[Derived]) -> int:
    """How many rows must come before one that has all its derived values."""
    depth: dict[str, int] = {}
    for each in derived:
        depth[each.name] = depth.get(each.source, 0) + each.steps
    return max(depth.values(), default=0)


def with_derived(table: Table, derived: Sequence[Derived]) -> Table:
    """All the same rows. The first `history` of them lack some of the new values."""
    made: dict[str, Column] = {}
    for each in derived:
        source = made[each.source] if each.source in made else table[each.source]
        made[each.name] = _derive(each, source)
    kept = [column for column in table.columns if column.name not in made]
    return replace(table, columns=(*kept, *made.values()))


def with_derived_chunks(chunks: Iterable[Table], derived: Sequence[Derived]) -> Iterator[Table]:
    """`with_derived` of a stream: each chunk draws on the rows before it."""
    depth = history(derived)
    tail: list[Table] = []
    for chunk in chunks:
        rows = join([*tail, chunk])
        yield with_derived(rows, derived).take(slice(len(rows) - len(chunk), None))
        tail = [rows.take(slice(-depth, None))] if depth else []


def _derive(derived: Derived, source: Column) -> Column:
    if derived.operation == "change":
        values = source.numbers()
        changes = values - _earlier(values, derived.steps, np.nan)
        return NumberColumn(derived.name, changes, source.places)
    if isinstance(source, TextColumn):
        blank, words = source.vocabulary.with_blank
        cells = _earlier(source.cells, derived.steps, blank)
        return replace(source, name=derived.name, cells=cells, vocabulary=words)
    return replace(
        source, name=derived.name, cells=_earlier(source.numbers(), derived.steps, np.nan)
    )


def _earlier(values: Array, steps: int, nothing: float) -> Array:
    moved = np.full_like(values, nothing)
    moved[steps:] = values[:-steps]
    return moved
