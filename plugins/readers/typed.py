"""Formats whose cells carry their types: workbooks and Parquet."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Annotated, Any, ClassVar

import numpy as np

from nnspec.diagnostics import Advice, Diagnostic, ReaderOption, Span, SpecError, error
from nnspec.resources import require_spare_memory
from nnspec.table import Column, Places, Table, grid, join
from nnspec.table.frames import column_from, spell_cell
from nnspec.table.limits import MOST_CELLS
from nnspec.table.merges import spread_merges
from nnspec.table.options import CellOptions, GridOptions
from nnspec.table.sheets import Sheet, Unreadable, read_sheets
from nnspec.table.table import check_names
from nnspec.table.text import open_bytes
from nnspec.wording import listed

_LONGEST_GAP = 100
_MOST_ROOM_PER_CELL = 1000


@dataclass(frozen=True, kw_only=True)
class Excel(GridOptions):
    """A sheet of a workbook, by its name or its number from 1; formulas give their saved values.

    The sheet need not be named where only one holds a table. The other options are those of `csv`.
    """

    suffixes: ClassVar = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
    shows_marks: ClassVar = False
    sheet: Annotated[str | int | None, {"minimum": 1}] = None

    def read(self) -> Table:
        return grid.for_training(self._table())

    def chunks(self, rows: int) -> Iterator[Table]:
        return self._table().chunks(rows)

    def _table(self) -> Table:
        sheet = self._sheet()
        columns = self._columns(sheet)
        spread_merges(sheet, self.skip, self.header)
        records = (
            (row + 1, [self._spell(sheet.rows.get(row, {}).get(column, "")) for column in columns])
            for row in _with_short_gaps(sorted(sheet.rows))
        )
        try:
            table = grid.grid_table(records, self)
        except SpecError as fault:
            raise SpecError(*(_moved(each, columns) for each in fault.diagnostics)) from None
        placed = (replace(each, position=columns[each.position - 1] + 1) for each in table.columns)
        return replace(table, columns=tuple(placed))

    def _spell(self, cell: Any) -> str:
        if isinstance(cell, bool):
            return str(cell).upper()
        text = spell_cell(cell)
        if isinstance(cell, float) and text[-4:-3] == "." and "e" not in text:
            text += "0"  # so that it cannot pass for thousands beside text such as 1,5
        return text.replace(".", self.decimal or ".") if isinstance(cell, float) else text

    def _columns(self, sheet: Sheet) -> list[int]:
        """Those that hold something, and short runs of empty ones before them."""
        columns = _with_short_gaps(sheet.columns)
        cells = sum(map(len, sheet.rows.values()))
        if len(sheet.rows) * len(columns) > _MOST_ROOM_PER_CELL * cells:
            message = f"the sheet's {cells:,} cells are too scattered to be a table"
            raise error("not-a-table", message, Span(self.path), "copy the table to a new sheet")
        return columns

    def _sheet(self) -> Sheet:
        with open_bytes(self.path) as file:
            content = file.read()
        try:
            filled = [sheet for sheet in read_sheets(content, self._named) if sheet.rows]
        except Unreadable as fault:
            message = f"the file is not a workbook that can be read: {fault}"
            raise error("not-a-table", message, Span(self.path)) from fault
        tables = [sheet for sheet in filled if len(sheet.rows) > 1 and len(sheet.columns) > 1]
        if not filled:
            raise error("no-rows", "the sheet is empty", Span(self.path))
        first, *others = tables or filled
        if others:
            message = f"several sheets hold data: {listed([s.name for s in (first, *others)])}"
            advice = Advice("to read the first, ", ReaderOption("sheet", first.name))
            raise error("several-sheets", message, Span(self.path), advice)
        return first

    def _named(self, names: list[str]) -> list[str]:
        if self.sheet is None:
            return []
        if isinstance(self.sheet, int):
            found = names[self.sheet - 1 : self.sheet]
        else:
            found = [
                name for name in names if name.strip().casefold() == self.sheet.strip().casefold()
            ]
        if not found:
            message = f"the workbook has no sheet `{self.sheet}`"
            raise error("missing-sheet", message, Span(self.path), f"it has {listed(names, 10)}")
        return found[:1]


def _with_short_gaps(filled: list[int]) -> list[int]:
    """These rows or columns, and the short runs of empty ones before them."""
    return [
        each
        for before, index in pairwise([-1, *filled])
        for each in range(before + 1 if index - before <= _LONGEST_GAP else index, index + 1)
    ]


def _moved(problem: Diagnostic, columns: list[int]) -> Diagnostic:
    """The diagnostic at the sheet's own column."""
    span = problem.span
    if span is None or not span.column:
        return problem
    return replace(problem, span=replace(span, column=columns[span.column - 1] + 1))


@dataclass(frozen=True)
class Parquet(CellOptions):
    """An Apache Parquet file. A row's number stands for its line."""

    suffixes: ClassVar = (".parquet", ".pq")

    def read(self) -> Table:
        return join(list(self.chunks(MOST_CELLS - 1)))

    def chunks(self, rows: int) -> Iterator[Table]:
        require_spare_memory()
        import pyarrow as pa
        from pyarrow.parquet import ParquetFile

        done = 0
        try:
            with open_bytes(self.path) as file:
                # In nanoseconds, the default, a year after 2262 would wrap round.
                stored = ParquetFile(file, coerce_int96_timestamp_unit="us")
                check_names(stored.schema_arrow.names, Span(self.path))
                for batch in stored.iter_batches(min(rows, stored.metadata.num_rows or 1)):
                    places = Places.within(self.path, np.arange(len(batch)) + done + 1)
                    named = zip(batch.schema, batch.columns, strict=True)
                    yield Table(tuple(self._column(*pair, places) for pair in named), places)
                    done += len(batch)
        except MemoryError:
            raise
        except pa.ArrowException as fault:
            message = "the file is not Parquet, or is damaged"
            raise error("not-a-table", message, Span(self.path)) from fault
        if not done:
            raise error("no-rows", "the file has no rows", Span(self.path))

    def _column(self, field: Any, values: Any, places: Places) -> Column:
        return self.applied(column_from(field.name.strip(), values, places, field))
