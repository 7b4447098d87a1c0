"""From the records of a text file or a sheet to a table, with every line accounted for."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from nnspec.arrays import Array
from nnspec.diagnostics import Diagnostic, error
from nnspec.table.column import Column, Places, TextColumn
from nnspec.table.layout import Layout, Record, find_layout, is_blank
from nnspec.table.options import GridOptions
from nnspec.table.table import Table
from nnspec.table.wording import counted, shown

_HEAD_ROWS = 500
_BATCH_ROWS = 4096
_TOTAL = re.compile(r"(?:grand |sub)?totals?:?|sum|summe|gesamt|average|mean", re.IGNORECASE)


def lay_out(records: Iterable[Record], options: GridOptions) -> tuple[Layout, Iterator[Record]]:
    """The table's layout, and its rows."""
    filled = (each for each in records if each[0] > options.skip and not is_blank(each[1]))
    head = list(islice(filled, _HEAD_ROWS))
    layout = find_layout(head, options)
    return layout, chain((each for each in head if each[0] >= layout.first_line), filled)


def grid_table(layout: Layout, rows: Iterator[Record], options: GridOptions) -> Table:
    vocabularies: list[dict[str, int]] = [{} for _ in layout.names]
    codes: list[list[Array]] = [[] for _ in layout.names]
    lines: list[int] = []
    while batch := list(islice(rows, _BATCH_ROWS)):
        for record in batch:
            if len(record[1]) != len(layout.names):
                raise layout.ragged(options.path, record)
        lines += [line for line, _ in batch]
        by_column = zip(*(cells for _, cells in batch), strict=True)
        for seen, parts, cells in zip(vocabularies, codes, by_column, strict=True):
            parts.append(np.array([seen.setdefault(cell, len(seen)) for cell in cells], np.int32))
    places = Places.within(options.path, lines)
    columns = [
        options.text_column(name or "", np.concatenate(parts), list(seen), places, at)
        for at, (name, parts, seen) in enumerate(
            zip(layout.names, codes, vocabularies, strict=True), 1
        )
    ]
    return finished(layout, columns, places)


def grid_chunks(
    layout: Layout, rows: Iterator[Record], options: GridOptions, size: int
) -> Iterator[Table]:
    seen_commas = False
    while batch := list(islice(rows, size)):
        table = grid_table(layout, iter(batch), options)
        seen_commas = seen_commas or has_decimal_commas(table)
        yield with_doubts(table, seen_commas)
        layout = replace(layout, notes=())


def finished(layout: Layout, columns: Sequence[Column], places: Places) -> Table:
    """The table without its blank margins, and without repeats of its header."""
    for column in columns:
        if not column.name and not column.missing.all():
            span = column.span(int(column.missing.argmin()))
            raise error("ragged-row", "this cell lies outside the table's columns", span)
    table = Table(tuple(c for c in columns if c.name), places, None, layout.notes, layout.unnamed)
    repeats = rows_spelt(columns, layout.header) if layout.header else np.zeros(len(table), bool)
    if repeats.all():
        raise error("no-rows", "the file has no rows under its header", table.span)
    if repeats.any():
        message = f"skipped {counted(int(repeats.sum()), 'repeat')} of the header"
        note = Diagnostic(
            "repeated-header", message, places.span(int(repeats.argmax())), severity="note"
        )
        table = replace(table.take(~repeats), notes=(*table.notes, note))
    return table


def rows_spelt(columns: Sequence[Column], cells: Sequence[str]) -> Array:
    """Which rows hold exactly these cells."""
    matches = np.ones(len(columns[0]), bool)
    for column, cell in zip(columns, cells, strict=True):
        if not isinstance(column, TextColumn):
            matches &= False if cell else column.missing
        elif cell in column.vocabulary.spellings:
            matches &= column.cells == column.vocabulary.spellings.index(cell)
        else:
            matches[:] = False
        if not matches.any():
            break
    return matches


def has_decimal_commas(table: Table) -> bool:
    def has_commas(column: Column) -> bool:
        return not isinstance(column, TextColumn) or "," in "".join(column.vocabulary.spellings)

    return any(
        has_commas(column) and column.style.decimal == "," and column.kind == "number"
        for column in table.columns
    )


def with_doubts(table: Table, seen_commas: bool = False) -> Table:
    """Where one column has decimal commas, a point in another may be grouping thousands."""
    if not (seen_commas or has_decimal_commas(table)):
        return table
    columns = (
        column.with_vocabulary(among_decimal_commas=True)
        if isinstance(column, TextColumn)
        else column
        for column in table.columns
    )
    return replace(table, columns=tuple(columns))


def refuse_totals(table: Table) -> Table:
    """A last row of totals would pass for an example, and outweigh all the others."""
    last = table.take(slice(-1, None))
    label = next((column for column in last.columns if column.texts()[0]), last.columns[0])
    text = label.texts()[0]
    if len(table) > 2 and _TOTAL.fullmatch(text) and table[label.name].texts().count(text) == 1:
        message = f"the last row, {shown(text)}, looks like a summary of the others"
        raise error(
            "total-row", message, label.span(0), "remove it; if it is a real row, move it up"
        )
    return table
