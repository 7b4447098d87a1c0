"""Excel's workbooks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.diagnostics import Advice, Diagnostic, ReaderOption, Span, SpecError, error
from nnspec.table import Column, Style, Table, TextColumn, grid
from nnspec.table.frames import cell_to_text, spell_typed_cells
from nnspec.table.options import GridOptions
from nnspec.table.sheets import Sheet, UncalculatedFormula, Unreadable, read_sheets, spread_merges
from nnspec.table.text import open_bytes
from nnspec.table.totals import total_row_error
from nnspec.wording import listed, shown, tidy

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
        sheet = self.find_sheet()
        table, last = grid.clean_for_training(self._table(sheet)), max(sheet.rows)
        # Where other rows have such formulas too, they are a moving average or the like.
        if {row for row, _ in sheet.totals} == {last}:
            span = Span(self.path, last + 1, sheet.totals[0][1] + 1)
            raise total_row_error("which has a formula over its own column,", span)
        return table

    def chunks(self, rows: int) -> Iterator[Table]:
        return self._table(self.find_sheet()).chunks(rows)

    def _table(self, sheet: Sheet) -> Table:
        columns = self._columns(sheet)
        spread_merges(sheet, self.skip, self.header)
        records = (
            (row + 1, [self._spell(sheet.rows.get(row, {}).get(column, "")) for column in columns])
            for row in _with_short_gaps(sorted(sheet.rows))
        )
        try:
            table = grid.grid_table(records, self)
        except SpecError as fault:
            raise SpecError(*(_at_sheet_column(x, columns) for x in fault.diagnostics)) from None
        placed = (_place_in_sheet(x, sheet, columns[x.position - 1]) for x in table.columns)
        cells = (cell for row in sheet.rows.values() for cell in row.values())
        formulas = frozenset(tidy(cell) for cell in cells if isinstance(cell, UncalculatedFormula))
        return replace(table, columns=tuple(_with_formulas(column, formulas) for column in placed))

    def _spell(self, cell: Any) -> str:
        if isinstance(cell, bool):
            return str(cell).upper()
        text = cell_to_text(cell)
        return text.replace(".", self.decimal or ".") if isinstance(cell, float) else text

    def _columns(self, sheet: Sheet) -> list[int]:
        """Lists the columns that hold something, and short runs of empty ones before them."""
        columns = _with_short_gaps(sheet.columns)
        cells = sum(map(len, sheet.rows.values()))
        if len(sheet.rows) * len(columns) > _MOST_ROOM_PER_CELL * cells:
            message = f"the sheet's {cells:,} cells are too scattered to be a table"
            raise error("not-a-table", message, Span(self.path), "copy the table to a new sheet")
        return columns

    def find_sheet(self) -> Sheet:
        """Returns the sheet that is named, or else the only one with a table."""
        with open_bytes(self.path) as file:
            content = file.read()
        try:
            filled = [sheet for sheet in read_sheets(content, self._choose_sheet) if sheet.rows]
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

    def _choose_sheet(self, names: list[str]) -> list[str]:
        if self.sheet is None:
            return []
        if isinstance(self.sheet, int):
            chosen = names[self.sheet - 1 : self.sheet]
        else:
            wanted = self.sheet.strip().casefold()
            chosen = [name for name in names if name.strip().casefold() == wanted]
        if not chosen:
            message = f"the workbook has no sheet `{self.sheet}`"
            raise error("missing-sheet", message, Span(self.path), f"it has {listed(names, 10)}")
        return chosen[:1]


@dataclass(frozen=True, eq=False)
class _UnworkedColumn(TextColumn):
    """A column with formulas that have no saved value, which are an error where they are used."""

    formulas: frozenset[str] = frozenset()

    @cached_property
    def kind(self) -> Literal["number", "category"]:
        return "number" if self._are_unworked.any() else super().kind

    def numbers(self, style: Style | None = None) -> Floats:
        self._refuse_unworked()
        return super().numbers(style)

    def lookup(self, categories: Sequence[str], any_case: bool = False) -> Indexes:
        self._refuse_unworked()
        return super().lookup(categories, any_case)

    @cached_property
    def _are_unworked(self) -> Array:
        words = self.vocabulary
        are_formulas = np.array([text in self.formulas for text in words.spellings], bool)
        return np.asarray((are_formulas & ~words.blank)[self.cells])

    def _refuse_unworked(self) -> None:
        if self._are_unworked.any():
            row = int(self._are_unworked.argmax())
            text = self.vocabulary.spellings[self.cells[row]]
            message = f"the formula {shown(text)} in column `{self.name}` has no saved value"
            advice = "open the workbook in a spreadsheet program, recalculate it all, and save it"
            raise error("not-a-number", message, self.span(row), advice)


def _place_in_sheet(column: Column, sheet: Sheet, at: int) -> Column:
    """Returns the column at its place in the sheet, knowing which of its cells are typed."""
    cells = (row.get(at) for row in sheet.rows.values())
    return replace(
        column.as_text().with_vocabulary(typed=spell_typed_cells(cells)), position=at + 1
    )


def _with_formulas(column: Column, formulas: frozenset[str]) -> Column:
    if not isinstance(column, TextColumn) or formulas.isdisjoint(column.vocabulary.spellings):
        return column
    place = column.places, column.position
    return _UnworkedColumn(column.name, column.cells, *place, column.vocabulary, formulas)


def _with_short_gaps(filled: list[int]) -> list[int]:
    """Adds to these rows or columns the short runs of empty ones before them."""
    return [
        place
        for before, index in pairwise([-1, *filled])
        for place in range(before + 1 if index - before <= _LONGEST_GAP else index, index + 1)
    ]


def _at_sheet_column(problem: Diagnostic, columns: list[int]) -> Diagnostic:
    """Gives the diagnostic at the sheet's own column."""
    span = problem.span
    if span is None or not span.column:
        return problem
    return replace(problem, span=replace(span, column=columns[span.column - 1] + 1))
