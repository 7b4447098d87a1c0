"""All the rows of a spec's files as one table, with the columns that are made from earlier rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from pathlib import Path

import numpy as np

from nnspec.arrays import Indexes
from nnspec.dataset.reading import read
from nnspec.dataset.repeats import first_occurrences
from nnspec.diagnostics import Diagnostic, error
from nnspec.plan import Call, Derived
from nnspec.registry import Registry
from nnspec.table import Column, NumberColumn, Table, join
from nnspec.wording import counted, listed


class Origin(IntEnum):
    """Where a row came from. The first three are the values of `Table.parts`."""

    DATA = 0
    DECLARED_VALIDATION = 1
    DECLARED_TEST = 2
    VALIDATION_FILE = 3
    TEST_FILE = 4


@dataclass(frozen=True, eq=False)
class Dataset:
    table: Table
    origins: Indexes
    notes: tuple[Diagnostic, ...] = ()

    @property
    def own_rows(self) -> Indexes:
        """The rows of the `data` statement, rather than of a validation or test file."""
        return np.flatnonzero(self.origins < Origin.VALIDATION_FILE)

    @cached_property
    def first_occurrences(self) -> Indexes:
        """For each row, the first that equals it in every column that the spec uses."""
        return first_occurrences(self.table)


def load_dataset(
    table: Table,
    *,
    columns: Sequence[str],
    targets: Sequence[str],
    derived: Sequence[Derived] = (),
    validation: Call | None = None,
    test: Call | None = None,
    registry: Registry,
    folder: Path,
) -> Dataset:
    """Joins the files and keeps the usable rows. `columns` has all but the targets, derived too."""
    sources = {Origin.DATA: table}
    for origin, call in ((Origin.VALIDATION_FILE, validation), (Origin.TEST_FILE, test)):
        if call:
            sources[origin] = read(call, registry, folder)
    made = {each.name for each in derived}
    needed = [*columns, *targets, *(each.source for each in derived)]
    names = list(dict.fromkeys(name for name in needed if name not in made))
    # Joined first, the files settle together how their numbers and dates are written.
    whole = join([source.select(names) for source in sources.values()])
    origins = np.concatenate([_origins(origin, source) for origin, source in sources.items()])
    notes = list(whole.notes)
    whole = with_derived(whole, derived)

    # No file's first rows look back into another file.
    has_history = np.concatenate([np.arange(len(s)) >= history(derived) for s in sources.values()])
    has_targets = ~np.any([whole[name].missing for name in targets], axis=0)
    if derived:
        message = f"the first {counted(history(derived), 'row')} of a file serve only as history"
        notes.append(Diagnostic("history-rows", message, table.span, severity="note"))
    if len(lacking := np.flatnonzero(has_history & ~has_targets)):
        message = f"left out {counted(len(lacking), 'row')} with no value for {listed(targets)}"
        span = whole.places.span(int(lacking[0]))
        notes.append(Diagnostic("no-target", message, span, severity="note"))
    kept = has_history & has_targets
    ends = np.cumsum([len(source) for source in sources.values()])
    for source, end in zip(sources.values(), ends, strict=True):
        if not kept[end - len(source) : end].any():
            before = " and enough rows before it" if derived else ""
            raise error("no-rows", f"no row has a value for {listed(targets)}{before}", source.span)
    return Dataset(whole if kept.all() else whole.take(kept), origins[kept], tuple(notes))


def _origins(origin: Origin, table: Table) -> Indexes:
    if origin is Origin.DATA and table.parts is not None:
        return table.parts
    return np.full(len(table), origin, np.int8)


def history(derived: Sequence[Derived]) -> int:
    """How many rows must come before one that has all its derived values."""
    depth: dict[str, int] = {}
    for each in derived:
        depth[each.name] = depth.get(each.source, 0) + each.steps
    return max(depth.values(), default=0)


def with_derived(table: Table, derived: Sequence[Derived]) -> Table:
    """Adds the derived columns. The first `history` rows lack some of their values."""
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
