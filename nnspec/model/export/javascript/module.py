"""A program as JavaScript: a typed array for each step, and functions that fill them in turn."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from nnspec.arrays import Array, Floats
from nnspec.formula.infix import ARITHMETIC, Dialect
from nnspec.graph import Operation, builder
from nnspec.graph import operations as op
from nnspec.graph.windows import Windows
from nnspec.model.export import steps
from nnspec.model.export.javascript.library import load_library, select_declarations, to_literal
from nnspec.model.export.pictures import narrow_dtype_if_exact
from nnspec.model.export.program import program_of
from nnspec.model.export.steps import ExportProgram, ProgramColumn, ProgramResult
from nnspec.model.parts import ModelParts
from nnspec.table.stamps import TURNING_YEAR

LINES_IN_A_STAGE = 24  # engines optimise only short functions
_TAKEN = """
    arguments atob debugger eval extends function implements instanceof interface let null package
    super undefined var check earlier i position predict row stage
"""
_MATHS = ("sqrt", "floor", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh")
_READERS = {"share": "readNumber", "string": "readLetter"}  # others are named after their kind

DIALECT = Dialect(
    ARITHMETIC
    | {name: f"Math.{name}({{0}})" for name in _MATHS}
    | {name: f"Math.{ARITHMETIC[name]}" for name in ("absolute", "minimum", "maximum", "power")}
    | {
        "and": "({0} && {1})",
        "or": "({0} || {1})",
        "not": "!({0})",
        "where": "({0} ? {1} : {2})",
    },
    to_literal,
)


def build_program(
    model: ModelParts, withheld: Mapping[str, frozenset[str]] | None = None
) -> ExportProgram:
    """Returns the model's program without the `withheld` labels. It reads each cell only once."""

    @cache
    def read_cell(column: ProgramColumn, back: int) -> Operation:
        return steps.ReadCell(f"{column.name}_raw", 1, column=column, back=back)

    def share_reads(step: Operation) -> Operation:
        if isinstance(step, steps.Absent):
            return builder.elementwise(step.name, np.isnan, read_cell(step.column, step.back))
        return read_cell(step.column, step.back) if isinstance(step, steps.ReadCell) else step

    program = program_of(model, reads_text=True, batched=True, checked=True, withheld=withheld)
    return program.rewritten(share_reads, [*_TAKEN.split(), *load_library()])


def write_module(program: ExportProgram, name: str) -> str:
    """Returns the source of a module that exports `predict`, `check`, `COLUMNS` and `HISTORY`."""
    return _ModuleWriter(program).write(name)


def _write_map(entries: Mapping[Any, float]) -> str:
    return f"new Map({to_literal(list(entries.items())) if entries else ''})"


def _write_stages(lines: Sequence[str], signature: str) -> str:
    starts = range(0, len(lines), LINES_IN_A_STAGE)
    stages = ("\n    ".join(lines[start : start + LINES_IN_A_STAGE]) for start in starts)
    return "".join(f"  ({signature}) => {{\n    {stage}\n  }},\n" for stage in stages)


def _write_check(check: steps.ProgramCheck) -> str:
    facts = to_literal([check.name, check.kind, check.columns, *check.limits])
    return f"[{check.source.name}, {facts[1:]}"


def _name_reader(column: ProgramColumn) -> str:
    return _READERS.get(column.kind, f"read{column.kind.title()}")


def _list_reading_settings(column: ProgramColumn) -> dict[str, Any]:
    """Returns what the column's reader needs to know of training, besides its tables."""
    style = column.style
    if column.is_text:
        return {"labels": column.labels, "unseen": column.unseen}
    if column.kind == "date":
        first_year = style.first_year or 1900 + TURNING_YEAR
        dated = {"order": style.dates, "firstYear": first_year, "shortPeriods": style.short_periods}
        return dated | {"zone": column.zone}
    if column.kind == "time":
        return {}
    settings: dict[str, Any] = {
        "marks": column.marks,
        "decimal": column.stated_mark,
        "sign": style.sign,
    }
    largest_share = min(1, 2 * column.largest) if column.largest <= 1 else 0
    settings |= {"largestShare": largest_share, "takesTruths": column.takes_truths}
    return settings | ({"shape": column.shape, "pixels": column.pixels} if column.pixels else {})


class _ModuleWriter:
    def __init__(self, program: ExportProgram) -> None:
        self.program = program
        self.columns = [column for column in program.columns if not column.date]
        self.places = {column.name: place for place, column in enumerate(self.columns)}
        self.tables: dict[str, str] = {}  # their names, by their code; no step's has a capital

    def write(self, name: str) -> str:
        program = self.program
        parameters = ["row", *["earlier"] * bool(program.history)]
        signature = ", ".join([*parameters, *["position"] * bool(program.strings)])
        arrays = [f"const {step.name} = {self._write_array(step)};" for step in program.steps]
        lines = {step: line for step in program.steps if (line := self._write_step(step))}
        checked = set(op.walk([check.source for check in program.checks]))
        first = _write_stages([x for step, x in lines.items() if step in checked], signature)
        later = _write_stages([x for step, x in lines.items() if step not in checked], signature)
        checks = "".join(f"  {_write_check(check)},\n" for check in program.checks)
        columns = "".join(f"  {self._write_column(column)},\n" for column in self.columns)
        predict = "\n".join([*self._write_predict(signature), *self._write_checker(signature)])
        parts = [
            "\n".join(f"const {table} = {code};" for code, table in self.tables.items()),
            f"export const COLUMNS = [\n{columns}];",
            f"export const HISTORY = {program.history};",
            "\n".join(arrays),
            f"const CHECKS = [\n{checks}];",
            f"const CHECKED_STAGES = [\n{first}];",
            f"const STAGES = [\n  ...CHECKED_STAGES,\n{later}];",
        ]
        code = "\n".join([*lines.values(), predict, "unpack", *map(_name_reader, self.columns)])
        helpers = select_declarations(code, load_library())
        title = f"// {name}: a neural network exported by nnspec, from raw values to answers."
        return "\n\n".join([title, predict, *helpers, *parts]) + "\n"

    def _write_predict(self, signature: str) -> Iterator[str]:
        program = self.program
        yield "// Gives the answers for a row, which has a string or a number for each of COLUMNS."
        yield "// A missing value is null, and so is an answer that cannot be given."
        if program.history:
            yield "// `earlier` has a row for each period before it, oldest first: HISTORY or more."
        if program.strings:
            yield "// The answers are for the letter at `position`, counted from 0."
        yield f"export function predict({signature}) {{"
        if program.history:
            yield "  checkHistory(earlier, HISTORY);"
        yield f"  for (const stage of STAGES) stage({signature});"
        yield "  return {"
        for result in program.results:
            for index, title in enumerate(result.titles):
                yield f"    {to_literal(title)}: {self._write_answer(result, index)},"
        yield "  };\n}"

    def _write_checker(self, signature: str) -> Iterator[str]:
        yield "\n// Lists the inputs whose values are unlike training's."
        yield f"export function check({signature}) {{"
        if self.program.history:
            yield "  checkHistory(earlier, HISTORY);"
        yield f"  for (const stage of CHECKED_STAGES) stage({signature});"
        yield "  return listSurprises(CHECKS);\n}"

    def _write_answer(self, result: ProgramResult, index: int) -> str:
        value = f"{result.source.name}[{index}]"
        if result.labels:
            return f"{self._declare('CLASSES', to_literal(result.labels))}[{value}] || null"
        if result.unit:
            return f"{'formatDate' if result.is_date else 'formatDuration'}({value})"
        return f"finiteOrNull({value})"

    def _write_column(self, column: ProgramColumn) -> str:
        kind = "picture" if column.pixels else "number" if column.kind == "share" else column.kind
        settings = {"name": column.name, "kind": kind, **_list_reading_settings(column)}
        entries = {key: to_literal(value) for key, value in settings.items()}
        tables: dict[str, Mapping[Any, float]]
        if column.is_text:
            entries["labels"] = labels = self._declare("LABELS", entries["labels"])
            others = to_literal([(text, int(code)) for text, code in column.spellings.items()])
            codes = f"new Map([...{labels}.map((label, code) => [label, code]), ...{others}])"
            entries["codes"], tables = self._declare("CODES", codes), {"alike": column.alike}
        else:
            tables = {"spellings": column.spellings, "swaps": column.swaps}
        entries |= {key: self._declare(key.upper(), _write_map(x)) for key, x in tables.items()}
        entries["read"] = _name_reader(column)
        return f"{{ {', '.join(f'{key}: {value}' for key, value in entries.items())} }}"

    def _write_array(self, step: Operation) -> str:
        if isinstance(step, op.Constant):
            return self._declare_numbers("VALUES", step.values)
        if isinstance(step, op.Slice):
            return f"{step.source.name}.subarray({step.start}, {step.start + step.size})"
        return f"new Float64Array({step.size})"

    def _write_step(self, step: Operation) -> str:
        """Returns the statement that fills a step's array, or nothing if it needs none."""
        if isinstance(step, op.Constant | op.Slice):
            return ""
        if isinstance(step, steps.CellLeaf):
            return self._write_cell_read(step)
        if not isinstance(step, op.Map):
            function, *arguments = self._list_call(step)
            return f"{function}({', '.join(map(str, [step.name, *arguments]))});"
        kept, expression = steps.write_map_loop_body(step, DIALECT)
        if step.size == 1 and not kept:
            return f"{step.name}[0] = {expression};"
        body = " ".join([*(f"const {line};" for line in kept), f"{step.name}[i] = {expression};"])
        return f"for (let i = 0; i < {step.size}; i++) {{ {body} }}"

    def _write_cell_read(self, step: steps.CellLeaf) -> str:
        name = step.column.date or step.column.name
        column = f"COLUMNS[{self.places[name]}]"
        if isinstance(step, steps.ReadPicture):
            return f"readPicture({step.name}, {column}, row);"
        row = f"earlier.at(-{step.back})" if step.back else "row"
        arguments = f"{column}, getCell({row}, {to_literal(name)})"
        if isinstance(step, steps.ReadLetter):
            arguments += f", position + {step.offset}".replace("+ -", "- ")
        return f"{step.name}[0] = {_name_reader(step.column)}({arguments});"

    def _list_call(self, step: Operation) -> tuple[str | int, ...]:
        """Returns the helper that works out a step, and its arguments after the step's array."""
        names = [source.name for source in step.sources]
        parts = f"[{', '.join(names)}]"
        match step:
            case op.Join():
                return "join", parts
            case steps.ChannelJoin():
                return "joinChannels", parts, step.positions
            case op.Take(runs=(firsts, rise)):
                return "takeRuns", *names, self._pack("FIRSTS", firsts.astype(np.int32)), rise
            case op.Row():
                return "takeRow", self._declare_numbers("TABLE", step.table), f"{names[0]}[0]"
            case steps.FixedDense():
                return "dense", *names, *self._declare_layer(step.weights.T, step.biases)
            case op.Reduce():
                return "reducePieces", *names, step.stride, f"{step.reduction}Of"
            case op.Pad(margins=(top, _, left, _), padded_shape=(rows, columns, _)):
                whole = Windows(step.padded_shape, (rows, columns))
                return (
                    "copyWindow",
                    *names,
                    self._declare_windows(whole, step.shape)[0],
                    -top,
                    -left,
                )
            case steps.FixedConvolution(margins=(top, _, left, _)):
                windows = self._declare_windows(step.windows, step.shape, top, left)
                return "convolve", *names, *windows, *self._declare_layer(step.kernels, step.biases)
            case op.Pooling():
                windows = self._declare_windows(step.windows, step.windows.shape)
                divisor = step.windows.taps if isinstance(step, steps.MeanPooling) else 1
                return "pool", *names, *windows, f"{step.reduction}Of", divisor
        assert isinstance(step, op.MatMul)
        return "multiplyMatrices", *names, *step.shape[1:], to_literal(bool(step.is_turned))

    def _declare_windows(
        self, windows: Windows, shape: tuple[int, ...], top: int = 0, left: int = 0
    ) -> tuple[str, str]:
        """Declares how windows slide over a picture of `shape`, and an array that holds one."""
        keys = "height width channels rows columns strideDown strideAcross across top left"
        values = map(int, (*shape, *windows.size, *windows.stride, windows.grid[1], top, left))
        geometry = to_literal(dict(zip(keys.split(), values, strict=True)))
        patch = f"new Float64Array({windows.depth})"
        return self._declare("WINDOWS", geometry), self._declare("PATCH", patch)

    def _declare_layer(self, weights: Floats, biases: Floats) -> tuple[str, str]:
        return self._declare_numbers("WEIGHTS", weights), self._declare_numbers("BIASES", biases)

    def _declare_numbers(self, role: str, values: Floats) -> str:
        return self._pack(role, narrow_dtype_if_exact(values.astype(float), np.dtype(np.float32)))

    def _pack(self, role: str, values: Array) -> str:
        """Declares a typed array, whose bytes are written in Base64, and returns its name."""
        packed = base64.b64encode(values.astype(values.dtype.newbyteorder("<")).tobytes())
        return self._declare(role, f'unpack({values.dtype.name.title()}Array, "{packed.decode()}")')

    def _declare(self, role: str, code: str) -> str:
        """Declares a constant, unless there is one with the same code, and returns its name."""
        return self.tables.setdefault(code, f"{role}_{len(self.tables) + 1}")
