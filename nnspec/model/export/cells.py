"""A program as spreadsheet formulas: one row for each example, and a column for each number."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, groupby

import numpy as np
from xlsxwriter.utility import xl_col_to_name

from nnspec.formula.infix import ARITHMETIC, Dialect
from nnspec.graph import Operation
from nnspec.graph import operations as op
from nnspec.model.export import steps
from nnspec.model.export.steps import ExportProgram, ProgramColumn, ProgramResult
from nnspec.table.dates import DAYS_TO_1970
from nnspec.table.labels import TRUTHS

LAST_DAY = 2958465  # of the year 9999
MOST_COLUMNS = 16_384  # of one sheet
LONG_FORMULA, MOST_ARGUMENTS = 4000, 200  # Excel takes 8,192 characters and 255 arguments


def _format_excel_number(number: float) -> str:
    return repr(number).removesuffix(".0").upper().replace("INF", "9E+307").replace("NAN", "NA()")


# A spreadsheet has no infinity, so exponentials stop just short of overflowing.
DIALECT = Dialect(
    {name: template.upper().replace(" ", "") for name, template in ARITHMETIC.items()}
    | {name: f"{name.upper()}({{0}})" for name in ("sqrt", "sin", "cos", "tanh", "erf", "not")}
    | {
        "equal": "{0}={1}",
        "power": "POWER({0},{1})",
        "floor": "INT({0})",
        "exp": "EXP(MAX(MIN({0},700),-700))",
        "expm1": "(EXP(MAX(MIN({0},700),-700))-1)",
        "log": "LN({0})",
        "log1p": "LN(1+({0}))",
        "sigmoid": "(1/(1+EXP(-MAX(MIN({0},700),-700))))",
        "softplus": "(MAX({0},0)+LN(1+EXP(-MIN(ABS({0}),700))))",
        "and": "AND({0},{1})",
        "or": "OR({0},{1})",
        "where": "IF({0},{1},{2})",
    },
    _format_excel_number,
)
REDUCTIONS = {
    "sum": "SUM({0})",
    "max": "MAX({0})",
    "second": "LARGE({0},2)",
    "argmax": "MATCH(MAX({0}),{0},0)-1",
}
_UNWORKED = op.Constant | op.Slice | op.Take | op.Join
ListOwner = Operation | ProgramColumn | ProgramResult


@dataclass(frozen=True)
class FormulaCell:
    """A cell of one row: its column, that column's title, and its formula."""

    column: int
    title: str
    formula: str


class SheetLayout:
    """Assigns the workbook's columns: the inputs, the answers, and then the intermediate values.

    Columns are counted on from one sheet to the next, where those values need several. The sheet
    `Model` has a row for each list of labels or numbers, with its title first.
    """

    def __init__(self, program: ExportProgram) -> None:
        self.program = program
        self.inputs = [column.name for column in program.columns]
        if program.strings:
            self.inputs.append("letter number")
        self.first_working = len(self.inputs) + sum(len(x.titles) for x in program.results)
        self.lists: list[tuple[str, Sequence[str] | Sequence[float]]] = []
        self.first_list: dict[ListOwner, int] = {}
        self.places: dict[Operation, Sequence[int]] = {}
        self.width = self.first_working
        self._assign_columns_to_steps()
        self._place_constant_lists()

    def _assign_columns_to_steps(self) -> None:
        """Assigns sheet columns to each step. A join's parts are adjacent, to form one range."""
        joins = [step for step in self.program.steps if isinstance(step, op.Join)]
        joined = {source for join in joins for source in join.sources}
        for step in self.program.steps:
            if step in joined and not isinstance(step, op.Join):
                continue
            parts = dict.fromkeys(step.sources if isinstance(step, op.Join) else [step])
            worked = [x for x in parts if not isinstance(x, _UNWORKED) and x not in self.places]
            room = MOST_COLUMNS - self.width % MOST_COLUMNS
            if room < sum(step.size for step in worked) <= MOST_COLUMNS:
                self.width += room  # a range cannot run on to another sheet
            for part in worked:
                self.places[part] = range(self.width, self.width + part.size)
                self.width += part.size

    @cached_property
    def columns(self) -> dict[Operation, Sequence[int]]:
        """The sheet columns of every step's elements, including slices, takes and joins."""
        columns = dict(self.places)
        for step in self.program.steps:
            if isinstance(step, op.Slice | op.Take | op.Join):
                columns[step] = steps.pick_source_elements(step, columns)
        return columns

    def _place_constant_lists(self) -> None:
        owners: list[ProgramColumn | ProgramResult] = [*self.program.columns, *self.program.results]
        for owner in owners:
            if owner.labels:
                self.first_list[owner] = len(self.lists)
                self.lists.append((owner.name, owner.labels))
                if isinstance(owner, ProgramColumn):
                    exact = {text: code for text, code in owner.exact_codes.items() if text}
                    # LibreOffice may keep a truth value as the number 1 or 0.
                    for word in (word for word in TRUTHS if word in owner.caseless_codes):
                        exact.setdefault(f"{TRUTHS[word]:g}", owner.caseless_codes[word])
                    for title, codes in ("spellings", exact), ("in any case", owner.caseless_codes):
                        self.lists.append((f"{owner.name}: {title}", list(codes)))
                        self.lists.append((f"{owner.name}: their codes", list(codes.values())))
        for step in self.program.steps:
            self.first_list[step] = len(self.lists)
            if isinstance(step, steps.FixedDense):
                titles = (f"{name}: weights, bias" for name in steps.titles(step))
                rows = np.column_stack([step.weights, step.biases]).tolist()
                self.lists += zip(titles, rows, strict=True)
            elif isinstance(step, op.Row):
                self.lists += zip(steps.titles(step), step.table.T.tolist(), strict=True)

    def format_constant_list_range(
        self, owner: ListOwner, index: int = 0, span: range | None = None
    ) -> str:
        """Returns the cell range of a list of labels or weights on the sheet `Model`."""
        row = self.first_list[owner] + index
        span = span or range(len(self.lists[row][1]))
        ends = dict.fromkeys(f"${xl_col_to_name(n + 1)}${row + 1}" for n in (span[0], span[-1]))
        return "Model!" + ":".join(ends)


def sheet_name(number: int) -> str:
    """Returns "Predict" for sheet 0, and "Working2", "Working3"... for the later ones."""
    return f"Working{number + 1}" if number else "Predict"


def _find_adjacent_column_runs(columns: Sequence[int]) -> list[range]:
    """Splits `columns` into runs that are adjacent on one sheet, as ranges of list indexes."""
    groups = groupby(range(len(columns)), lambda n: (columns[n] - n, columns[n] // MOST_COLUMNS))
    return [range(run[0], run[-1] + 1) for run in (list(group) for _, group in groups)]


class RowFormulaWriter:
    """Writes the formulas of one spreadsheet row, which is counted from 1."""

    def __init__(self, layout: SheetLayout, row: int, names_sheets: bool = False) -> None:
        self.layout, self.row, self.names_sheets = layout, row, names_sheets
        self.kept: list[FormulaCell] = []

    def cells(self) -> list[FormulaCell]:
        """Returns the row's answer cells, and then those of its intermediate values."""
        working: list[FormulaCell] = []
        for step, places in self.layout.places.items():
            described = zip(
                places, steps.titles(step), self._write_step_formulas(step), strict=True
            )
            working += (FormulaCell(*cell) for cell in described)
        return [*self._write_answer_cells(), *working, *self.kept]

    def _format_cell_address(self, column: int, back: int = 0) -> str:
        sheet = f"'{sheet_name(column // MOST_COLUMNS)}'!" if self.names_sheets else ""
        return sheet + self._format_address_within_sheet(column, back)

    def _format_address_within_sheet(self, column: int, back: int = 0) -> str:
        return f"{xl_col_to_name(column % MOST_COLUMNS)}{self.row - back}"

    def _format_cell_range(self, columns: Sequence[int]) -> str:
        end = f":{self._format_address_within_sheet(columns[-1])}" if columns[1:] else ""
        return self._format_cell_address(columns[0]) + end

    def _write_answer_cells(self) -> Iterator[FormulaCell]:
        layout = self.layout
        places, last = count(len(layout.inputs)), len(layout.inputs) - 1
        # With history, a row whose own cells are all empty may be the forecast.
        first_cell = self._format_cell_address(0, min(layout.program.history, 1))
        given = f"{first_cell}:{self._format_address_within_sheet(last)}"
        for result in layout.program.results:
            for title, column in zip(result.titles, layout.columns[result.source], strict=True):
                value = self._format_cell_address(column) + (
                    f"+{DAYS_TO_1970}" if result.is_date else ""
                )
                if result.labels:
                    value = f"INDEX({layout.format_constant_list_range(result)},1,{value}+1)"
                yield FormulaCell(next(places), title, f'IF(COUNTA({given})=0,"",{value})')

    def _write_step_formulas(self, step: Operation) -> Iterator[str]:
        layout = self.layout
        match step:
            case steps.CellLeaf():
                yield self._write_input_cell_formula(step)
            case op.Reduce():
                for piece in steps.group_reduced_elements(step, layout.columns[step.source]):
                    yield self._write_reduction_formula(REDUCTIONS[step.reduction], piece)
            case op.MatMul():
                for pairs in steps.pair_multiplied_elements(
                    step, *map(self._write_element_references, step.sources)
                ):
                    yield self._write_sum_formula(f"{a}*{b}" for a, b in pairs)
            case op.Row():
                index = self._format_cell_address(layout.columns[step.source][0])
                for unit in range(step.size):
                    yield f"INDEX({layout.format_constant_list_range(step, unit)},1,{index}+1)"
            case steps.FixedDense():
                yield from self._write_dense_formulas(step)
            case op.Map():
                terms = {
                    key: self._write_element_references(source)
                    for key, source in step.operands.items()
                }
                for unit in range(step.size):
                    values = {key: texts[unit % len(texts)] for key, texts in terms.items()}
                    yield DIALECT.write(step.node, values, self._add_helper_cell)

    def _write_element_references(self, step: Operation) -> list[str]:
        if isinstance(step, op.Constant):
            return [_format_excel_number(value) for value in step.values.tolist()]
        return [self._format_cell_address(column) for column in self.layout.columns[step]]

    def _add_helper_cell(self, formula: str) -> str:
        column = self.layout.width + len(self.kept)
        self.kept.append(FormulaCell(column, "part of a formula", formula))
        return self._format_cell_address(column)

    def _write_sum_formula(self, terms: Iterable[str]) -> str:
        total, *rest = terms
        for term in rest:
            total = f"{total if len(total) < LONG_FORMULA else self._add_helper_cell(total)}+{term}"
        return total

    def _write_reduction_formula(self, template: str, columns: Sequence[int]) -> str:
        """Returns the formula that applies a reduction's `template` to these columns."""
        # Only a sum or a maximum is ever of columns that stand apart.
        parts = [
            self._format_cell_range(columns[run.start : run.stop])
            for run in _find_adjacent_column_runs(columns)
        ]
        while len(parts) > MOST_ARGUMENTS:
            partial = template.format(",".join(parts[:MOST_ARGUMENTS]))
            parts[:MOST_ARGUMENTS] = [self._add_helper_cell(partial)]
        return template.format(",".join(parts))

    def _write_dense_formulas(self, step: steps.FixedDense) -> Iterator[str]:
        columns, weights = self.layout.columns[step.source], self.layout.format_constant_list_range
        sources = {
            run: self._format_cell_range(columns[run.start : run.stop])
            for run in _find_adjacent_column_runs(columns)
        }
        for unit in range(step.size):
            bias = weights(step, unit, range(len(columns), len(columns) + 1))
            products = (f"SUMPRODUCT({x},{weights(step, unit, run)})" for run, x in sources.items())
            yield self._write_sum_formula([bias, *products])

    def _write_input_cell_formula(self, step: steps.CellLeaf) -> str:
        column, inputs = step.column, self.layout.inputs
        cell = self._format_cell_address(inputs.index(column.name), step.back)
        if isinstance(step, steps.ReadLetter):
            place = f"{self._format_cell_address(len(inputs) - 1)}{step.offset:+}"
            letter = f'IF(OR({place}<1,{place}>LEN({cell}))," ",MID({cell},{place},1))'
            return self._write_category_lookup(column, letter, "EXACT({0},{1})")
        if column.kind == "category":
            # TRIM closes up inner spaces too, so FIND checks those.
            same = "EXACT(TRIM({0}),TRIM({1}))*ISNUMBER(FIND({1},{0}))"
            text = f'SUBSTITUTE({cell},"\u00a0"," ")'
            if not column.caseless_codes.keys().isdisjoint(TRUTHS):  # whose text goes by language
                text = f'IF(ISLOGICAL({cell}),IF({cell},"TRUE","FALSE"),{text})'
            category_code = self._write_category_lookup(column, text, same)
            return f'IF(TRIM({text})="",{column.codes[""]},{category_code})'
        gap = f'TRIM({cell})=""'
        if math.isnan(column.spellings[""]) and math.isnan(column.spellings["?"]):
            gap = f'OR({gap},TRIM({cell})="?")'
        if isinstance(step, steps.Absent):
            return f"IF({gap},1,0)"
        # Text is an error, since the number that it stands for would depend on the user's locale.
        if column.kind == "date":
            is_date = f"AND(ISNUMBER({cell}),{cell}>=0,{cell}<{LAST_DAY + 1})"
            return f"IF({gap},0,IF({is_date},{cell}-{DAYS_TO_1970},NA()))"
        other = "NA()"
        if column.takes_truths:
            spelt = f'IF(TRIM({cell})="true",1,IF(TRIM({cell})="false",0,NA()))'
            other = f"IF(ISLOGICAL({cell}),IF({cell},1,0),{spelt})"
        return f"IF({gap},0,IF(ISNUMBER({cell}),{cell},{other}))"

    def _write_category_lookup(self, column: ProgramColumn, text: str, same: str) -> str:
        """Returns a formula for the category code of `text`, avoiding Excel's inexact MATCH."""
        if not column.labels:
            return str(column.unseen)

        def find(text: str, first_list: int) -> str:
            spellings, codes = (
                self.layout.format_constant_list_range(column, first_list + n) for n in (0, 1)
            )
            return f"SUMPRODUCT({same.format(text, spellings)}*({codes}+1))"

        lookup = find(text, 1)
        if column.caseless_codes:
            lookup = f"IF({lookup}>0,{lookup},{find(f'LOWER({text})', 3)})"
        return f"MOD({lookup}-1,{column.unseen + 1})"
