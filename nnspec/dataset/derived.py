"""Columns made from earlier rows: `change` and `lags`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from nnspec.arrays import Indexes
from nnspec.plan import Derived
from nnspec.table import Column, NumberColumn, Table, join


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
        earlier = replace(source.moved(_rows_before(table, each.steps)), name=each.name)
        if each.operation == "change":
            earlier = NumberColumn(each.name, source.numbers() - earlier.numbers(), source.places)
        made[each.name] = earlier
    kept = [column for column in table.columns if column.name not in made]
    return replace(table, columns=(*kept, *made.values()))


def with_derived_chunks(chunks: Iterable[Table], derived: Sequence[Derived]) -> Iterator[Table]:
    """`with_derived` of a stream: each chunk draws on the rows before it."""
    depth = history(derived)
    tail: list[Table] = []
    for chunk in chunks:
        rows = join([*tail, chunk])
        yield with_derived(rows, derived).take(slice(len(rows) - len(chunk), None))
        tail = [rows.take(rows.filled_rows[-depth:])] if depth else []


def _rows_before(table: Table, steps: int) -> Indexes:
    """For each row, the one that many steps back, or -1. Rows of empty cells are no step."""
    filled = table.filled_rows
    ranks = np.searchsorted(filled, np.arange(len(table))) - steps
    return np.append(filled, -1)[np.maximum(ranks, -1)]
