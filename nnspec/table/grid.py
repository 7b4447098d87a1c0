"""From the records of a text file or a sheet to a table, with every line accounted for."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from nnspec.arrays import Array
from nnspec.diagnostics import Diagnostic, error
from nnspec.table.column import Column, NumberColumn, Places, TextColumn, code_cells
from nnspec.table.layout import Record, TableLayout, find_layout, is_blank
from nnspec.table.numerals import ABSENT, is_number, plain_number
from nnspec.table.options import GridOptions
from nnspec.table.orange import apply_declarations
from nnspec.table.spelling import infer_decimal_marks
from nnspec.table.table import Table
from nnspec.table.totals import refuse_totals_row
from nnspec.wording import counted

_HEAD_ROWS = 500


def head_of(records: Iterable[Record], options: GridOptions) -> list[Record]:
    """Gives the first records that are not blank, from which the layout is found."""
    filled = (record for record in records if record[0] > options.skip and not is_blank(record[1]))
    return list(islice(filled, _HEAD_ROWS))


def grid_table(records: Iterable[Record], options: GridOptions) -> Table:
    """Builds a table from a sheet's records, which all have the same number of cells."""
    records = list(records)
    layout = find_layout(head_of(records, options), options)
    lines, rows = zip(*(pair for pair in records if pair[0] >= layout.first_line), strict=True)
    places = Places.within(options.path, lines)
    named = enumerate(zip(layout.names, zip(*rows, strict=True), strict=True), 1)
    columns = [
        options.text_column(name or "", *code_cells(cells), places, position)
        for position, (name, cells) in named
    ]
    return finished(layout, columns, places, mark_matching_rows(columns, [""] * len(columns)))


def finished(layout: TableLayout, columns: Sequence[Column], places: Places, empty: Array) -> Table:
    """Builds a table without blank margins or repeats of the header. `empty` marks empty rows."""
    repeats = np.zeros(len(places.lines), bool)
    for cells in layout.header_rows:
        repeats |= mark_matching_rows(columns, cells)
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
        table = apply_declarations(table, layout.declarations)
    if not repeats.any():
        return table
    message = f"skipped {counted(int(repeats.sum()), 'repeat')} of the header"
    span = places.span(int(repeats.argmax()))
    note = Diagnostic("repeated-header", message, span, severity="note")
    return replace(table.take(~repeats), notes=(*table.notes, note))


def mark_matching_rows(columns: Sequence[Column], cells: Sequence[str]) -> Array:
    """Marks the rows whose text is exactly `cells`, which has one for each column."""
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


def clean_for_training(table: Table) -> Table:
    """Drops a table's empty rows and infers its decimal marks. Refuses a last row of totals."""
    table = table.without_empty_rows()
    if not len(table):
        raise error("no-rows", "the file has no rows under its header", table.span)
    table = infer_decimal_marks(table)
    refuse_totals_row(table)
    return table
