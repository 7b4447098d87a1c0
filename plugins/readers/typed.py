"""Formats whose cells carry their types: workbooks and Parquet."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np

from nnspec.diagnostics import Span, error
from nnspec.table import Column, Places, Table, grid, join
from nnspec.table.frames import column_from, spell_cell
from nnspec.table.limits import MOST_CELLS
from nnspec.table.options import CellOptions, GridOptions
from nnspec.table.table import check_names
from nnspec.table.text import open_bytes
from nnspec.table.wording import as_string, listed


@dataclass(frozen=True, kw_only=True)
class Excel(GridOptions):
    """A sheet of a workbook, by its name or its number from 1; formulas give their saved values.

    The sheet need not be named where only one holds a table. The other options are those of `csv`.
    """

    suffixes: ClassVar = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
    sheet: Annotated[str | int | None, {"minimum": 1}] = None

    def read(self) -> Table:
        records = ((line, [*map(self._spell, row)]) for line, row in enumerate(self._cells(), 1))
        table = grid.grid_table(*grid.lay_out(records, self), self)
        return grid.refuse_totals(grid.with_doubts(table))

    def _spell(self, cell: Any) -> str:
        if isinstance(cell, bool):
            return str(cell).upper()
        text = spell_cell(cell)
        if isinstance(cell, float) and text[-4:-3] == "." and "e" not in text:
            text += "0"  # so that it cannot pass for thousands beside text such as 1,5
        return text.replace(".", self.decimal or ".") if isinstance(cell, float) else text

    def _cells(self) -> list[list[Any]]:
        from xml.etree.ElementTree import ParseError
        from zipfile import BadZipFile

        from python_calamine import CalamineError, CalamineWorkbook

        from nnspec.plugins.readers.workbook_errors import Unreadable, failed_cells

        with open_bytes(self.path) as file:
            content = file.read()
        try:
            book = CalamineWorkbook.from_filelike(io.BytesIO(content))
            sheet = self._sheet(book)
            rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
            for row, column, text in failed_cells(io.BytesIO(content), sheet.name):
                if row < len(rows) and column < len(rows[row]):
                    rows[row][column] = text
        except (CalamineError, BadZipFile, ParseError, KeyError, Unreadable) as fault:
            message = f"the file is not a workbook that can be read: {str(fault).lower()}"
            raise error("not-a-table", message, Span(self.path)) from fault
        return rows

    def _sheet(self, book: Any) -> Any:
        from python_calamine import SheetVisibleEnum

        names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        names = self._named(book.sheet_names) or names
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        filled = [sheet for sheet in sheets if sheet.height and sheet.width]
        first, *others = [s for s in filled if s.height > 1 and s.width > 1] or filled or [None]
        if first is None:
            raise error("no-rows", "the sheet is empty", Span(self.path))
        if others:
            message = f"several sheets hold data: {listed([s.name for s in (first, *others)])}"
            advice = f"to read the first, give the reader `sheet = {as_string(first.name)}`"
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


@dataclass(frozen=True)
class Parquet(CellOptions):
    """An Apache Parquet file. A row's number stands for its line."""

    suffixes: ClassVar = (".parquet", ".pq")

    def read(self) -> Table:
        return join(list(self.chunks(MOST_CELLS - 1)))

    def chunks(self, rows: int) -> Iterator[Table]:
        import pyarrow as pa
        from pyarrow.parquet import ParquetFile

        done = 0
        try:
            with open_bytes(self.path) as file:
                stored = ParquetFile(file)
                check_names(stored.schema_arrow.names, Span(self.path))
                for batch in stored.iter_batches(min(rows, stored.metadata.num_rows or 1)):
                    places = Places.within(self.path, np.arange(len(batch)) + done + 1)
                    named = zip(batch.schema.names, batch.columns, strict=True)
                    yield Table(tuple(self._column(*pair, places) for pair in named), places)
                    done += len(batch)
        except pa.ArrowException as fault:
            message = "the file is not Parquet, or is damaged"
            raise error("not-a-table", message, Span(self.path)) from fault
        if not done:
            raise error("no-rows", "the file has no rows", Span(self.path))

    def _column(self, name: str, values: Any, places: Places) -> Column:
        declared = values.dictionary.to_pylist() if getattr(values.type, "ordered", False) else None
        if hasattr(values, "dictionary"):
            values = values.dictionary_decode()
        array = values.to_numpy(zero_copy_only=False)
        return self.applied(column_from(name.strip(), array, places, declared))
