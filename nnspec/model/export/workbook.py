"""An Excel workbook whose formulas are live."""

import math
from datetime import datetime
from io import BytesIO
from typing import Any

from xlsxwriter import Workbook

from nnspec.diagnostics import error
from nnspec.model.export.cells import (
    MOST_COLUMNS,
    FormulaCell,
    RowFormulaWriter,
    SheetLayout,
    sheet_name,
)
from nnspec.model.export.program import program_without_loops
from nnspec.model.parts import ModelParts

MOST_ROWS, LONGEST_TEXT = 1_048_576, 32_767
MOST_SHEETS = 16  # for one row's working
MOST_READY_ROWS, MOST_READY_CELLS = 200, 20_000
DATE, TIME = "yyyy-mm-dd", "[h]:mm:ss"
CELL_FORMATS = {"number": "General", "share": "0.00%", "date": DATE, "time": TIME}
CELL_FORMATS |= {"offset": "0.00", "category": "@", "string": "@"}
_ADVICE = "export it as ONNX, C, Python or JavaScript"

Rows = dict[int, list[FormulaCell]]  # by the row's index


def write(model: ModelParts, name: str) -> bytes:
    """Returns the model as an Excel file."""
    layout = SheetLayout(program_without_loops(model, "a row of the workbook"))
    _check_excel_limit("columns", layout.first_working, MOST_COLUMNS)
    _count_sheets(layout.width)
    _check_excel_limit("rows", len(layout.lists), MOST_ROWS)
    _check_excel_limit("columns", 1 + max(len(items) for _, items in layout.lists), MOST_COLUMNS)
    rows = _make_formula_rows(layout, names_sheets=layout.width > MOST_COLUMNS)
    if layout.width <= MOST_COLUMNS < _count_columns(rows):  # the parts of long formulas run over
        rows = _make_formula_rows(layout, names_sheets=True)
    sheets = _count_sheets(_count_columns(rows))
    stream = BytesIO()
    with Workbook(stream, {"in_memory": True}) as book:
        # A fixed date, so that the same model gives the same bytes.
        book.set_properties({"title": name, "created": datetime(2000, 1, 1)})
        _write_predict_sheets(book, layout, rows, sheets)
        _write_model_sheet(book, layout)
        _write_help_sheet(book, layout, sheets)
    return stream.getvalue()


def _check_excel_limit(what: str, needed: int, most: int) -> None:
    if needed > most:
        message = f"a worksheet holds {most:,} {what}, and this model needs {needed:,}"
        raise error("export-limit", message, help=_ADVICE)


def _make_formula_rows(layout: SheetLayout, names_sheets: bool) -> Rows:
    first = 1 + layout.program.history
    ready = max(1, min(MOST_READY_ROWS, MOST_READY_CELLS // layout.width))
    rows = range(first, first + ready)
    return {row: RowFormulaWriter(layout, row + 1, names_sheets).cells() for row in rows}


def _count_columns(rows: Rows) -> int:
    return 1 + max(cell.column for cells in rows.values() for cell in cells)


def _count_sheets(columns: int) -> int:
    if columns > MOST_SHEETS * MOST_COLUMNS:
        message = f"this model needs {columns:,} columns, which is over {MOST_SHEETS} worksheets"
        raise error("export-limit", message, help=_ADVICE)
    return math.ceil(columns / MOST_COLUMNS)


def _write_text_cell(sheet: Any, row: int, column: int, text: str, style: Any = None) -> None:
    _check_excel_limit("characters in a cell", len(text), LONGEST_TEXT)
    if text.startswith("<r>"):  # XlsxWriter would take it for its own markup
        pieces = [text[:1], text[1:2], text[2:]]
        sheet.write_rich_string(row, column, *([*pieces, style] if style else pieces))
    else:
        sheet.write_string(row, column, text, style)


def _write_predict_sheets(book: Any, layout: SheetLayout, rows: Rows, count: int) -> None:
    """Writes the sheet `Predict`, and any further sheets that its formulas overflow into."""
    sheets = [book.add_worksheet(sheet_name(number)) for number in range(count)]
    sheet, program = sheets[0], layout.program
    heading = book.add_format({"bold": True, "bottom": 1})
    faint = book.add_format({"font_color": "#808080"})
    _format_input_columns(book, sheet, layout)
    sheet.set_column(len(layout.inputs), layout.first_working - 1, 20)
    sheet.freeze_panes(1, 0)
    patterns = {x.name: DATE if x.is_date else TIME for x in program.results if x.unit}
    formats = {name: book.add_format({"num_format": x}) for name, x in patterns.items()}
    for row, cells in rows.items():
        for cell in cells:
            is_working = cell.column >= layout.first_working
            style = faint if is_working else formats.get(cell.title)
            # With no stored value, a spreadsheet program has to work the cell out.
            number, column = divmod(cell.column, MOST_COLUMNS)
            sheets[number].write_formula(row, column, cell.formula, style, "")
    for column, title in [*enumerate(layout.inputs), *((c.column, c.title) for c in cells)]:
        _write_text_cell(sheets[column // MOST_COLUMNS], 0, column % MOST_COLUMNS, title, heading)


def _format_input_columns(book: Any, sheet: Any, layout: SheetLayout) -> None:
    kinds = [column.kind for column in layout.program.columns]
    if layout.program.strings:
        kinds.append("number")  # of the letter
    styles = {
        kind: book.add_format({"num_format": pattern, "bg_color": "#FFF8DC", "border": 7})
        for kind, pattern in CELL_FORMATS.items()
    }
    for index, kind in enumerate(kinds):
        sheet.set_column(index, index, 14, styles[kind])
    for index, column in enumerate(layout.program.columns):
        if column.kind == "category" and column.labels:
            choices = {
                "source": f"={layout.format_constant_list_range(column)}",
                "error_type": "warning",
            }
            sheet.data_validation(1, index, MOST_ROWS - 1, index, {"validate": "list", **choices})


def _write_model_sheet(book: Any, layout: SheetLayout) -> None:
    sheet, bold = book.add_worksheet("Model"), book.add_format({"bold": True})
    sheet.set_column(0, 0, 36)
    for row, (title, items) in enumerate(layout.lists):
        _write_text_cell(sheet, row, 0, title, bold)
        for column, item in enumerate(items, 1):
            if isinstance(item, str):
                _write_text_cell(sheet, row, column, item)
            else:
                sheet.write_number(row, column, item)


def _write_help_sheet(book: Any, layout: SheetLayout, sheets: int) -> None:
    lines = [
        "A neural network exported by nnspec.",
        "On the sheet Predict, put raw values in the shaded columns, one case to a row.",
        "Text in a column of numbers or dates gives #N/A.",
        "An empty cell is a missing value. The answers follow, and then the working, in grey.",
        "For more rows, copy the last row that has formulas downwards.",
        "The sheet Model holds the categories and the weights.",
    ]
    if sheets > 1:
        lines.append("The working goes on in the sheets called Working. Copy their rows down too.")
    if history := layout.program.history:
        lines.append(f"Rows are successive periods. The first {history} get no answers.")
    if layout.program.strings:
        lines.append("Each row answers for one letter of the string; the first is number 1.")
    book.add_worksheet("Help").write_column(0, 0, lines)
