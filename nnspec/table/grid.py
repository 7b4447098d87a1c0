"""From the records of a text file or a sheet to a table, with every line accounted for."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice, tee

import numpy as np

from nnspec.arrays import Array
from nnspec.diagnostics import Diagnostic, error
from nnspec.table.column import Column, NumberColumn, Places, TextColumn
from nnspec.table.layout import Record, TableLayout, find_layout, is_blank
from nnspec.table.numerals import ABSENT, is_number, plain_number
from nnspec.table.options import GridOptions
from nnspec.table.orange import as_declared
from nnspec.table.spelling import with_marks_settled
from nnspec.table.table import Table
from nnspec.table.totals import refuse_totals
from nnspec.wording import counted

_HEAD_ROWS = 500
_BATCH_ROWS = 4096


def head_of(records: Iterable[Record], options: GridOptions) -> list[Record]:
    """The first records that are not blank, from which the layout is found."""
    filled = (each for each in records if each[0] > options.skip and not is_blank(each[1]))
    return list(islice(filled, _HEAD_ROWS))


def grid_table(records: Iterable[Record], options: GridOptions) -> Table:
    """The table among a sheet's records, which all have the same number of cells."""
    probed, every = tee(records)
    layout = find_layout(head_of(probed, options), options)
    del probed  # or it would hold on to every record
    rows = (each for each in every if each[0] >= layout.first_line)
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
    return finished(layout, columns, places, rows_spelt(columns, [""] * len(columns)))


def finished(layout: TableLayout, columns: Sequence[Column], places: Places, empty: Array) -> Table:
    """The table without its blank margins or repeats of its header. `empty` marks rows."""
    repeats = np.zeros(len(places.lines), bool)
    for cells in layout.header_rows:
        repeats |= rows_spelt(columns, cells)
    for column in columns:
        if not column.name and (outside := ~column.missing & ~repeats).any():
            span = column.span(int(outside.argmax()))
            raise error("ragged-row", "this cell lies outside the table's columns", span)
    table = Table(
        tuple(column for column in columns if column.name),
        places,
        notes=layout.notes,
        unnamed=layout.unnamed,
        empty=empty if empty.any() else None,
        subheaders=layout.subheaders,
        headings=layout.headings,
    )
    if layout.declarations:
        table = as_declared(table, layout.declarations)
    if not repeats.any():
        return table
    message = f"skipped {counted(int(repeats.sum()), 'repeat')} of the header"
    span = places.span(int(repeats.argmax()))
    note = Diagnostic("repeated-header", message, span, severity="note")
    return replace(table.take(~repeats), notes=(*table.notes, note))


def rows_spelt(columns: Sequence[Column], cells: Sequence[str]) -> Array:
    """Which rows hold exactly these cells."""
    matches = np.ones(len(columns[0]), bool)
    pairs = list(zip(columns, cells, strict=True))
    for column, cell in pairs:  # these nearly always settle it, with no spellings to be listed
        if isinstance(column, TextColumn):
            matches &= column.spelt(cell)
        elif isinstance(column, NumberColumn):
            value = plain_number(cell.replace(",", "."))
            matches &= column.missing if np.isnan(value) else column.cells == value
            matches &= is_number(cell) or cell in ("", "?") or cell.lower() in ABSENT
        if not matches.any():
            return matches
    for column, cell in pairs:
        if len(rows := np.flatnonzero(matches)):
            matches[rows] = column.excerpt(rows).as_text().spelt(cell)
    return matches


def for_training(table: Table) -> Table:
    """A whole file's rows, without the empty ones. A last row of totals is refused."""
    table = table.without_empty_rows()
    if not len(table):
        raise error("no-rows", "the file has no rows under its header", table.span)
    table = with_marks_settled(table)
    refuse_totals(table)
    return table
