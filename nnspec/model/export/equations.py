"""The equations as text, one number to a line, in the order of working."""

import json
from collections.abc import Iterator, Sequence

import numpy as np

from nnspec.formula.infix import ARITHMETIC, Dialect
from nnspec.graph import Operation
from nnspec.graph import operations as op
from nnspec.model.export import steps
from nnspec.model.export.program import program_without_loops
from nnspec.model.export.steps import ExportProgram, ProgramColumn
from nnspec.model.parts import ModelParts
from nnspec.table.numerals import plain_number

NOTATION = {
    "if": "if(test, a, b) is a where the test holds, else b",
    "missing": "missing(x) is 1 where x is missing, else 0",
    "code": "code(x, a, b...) is 0 for a, 1 for b...; the next is for missing, then for any other",
    "letter": "letter(x, n) is n letters on from the current one; beyond the ends stand spaces",
    "pick": "pick(i, a, b...) is a for 0, b for 1...",
    "argmax": "argmax(a, b...) is 0 if a is the largest, 1 if b is...; ties go to the first",
    "second": "second(a, b...) is the second largest",
    "log": "log is the natural logarithm",
    "expm1": "expm1(x) = exp(x) - 1",
    "log1p": "log1p(x) = log(1 + x)",
    "sigmoid": "sigmoid(x) = 1 / (1 + exp(-x))",
    "softplus": "softplus(x) = log(1 + exp(x))",
    "back": 'back("name", n) is that column n rows earlier',
}
_FUNCTIONS = "column sum abs min max pow sqrt floor exp sin cos tanh erf inf nan"
RESERVED = (*NOTATION, *_FUNCTIONS.split())


def _format_number_literal(number: float) -> str:
    return repr(float(number)).removesuffix(".0")


DIALECT = Dialect(ARITHMETIC | {"where": "if({0}, {1}, {2})"}, _format_number_literal)


def write(model: ModelParts, name: str) -> bytes:
    """Returns the model's equations as a text file."""
    program = program_without_loops(model, "the equations", RESERVED)
    equations = _EquationWriter(program).text()
    columns = (line for column in program.columns for line in _describe_column(column))
    lines = [
        f"# {name}: a neural network exported by nnspec. Work from the top down.",
        "# It reads",
        *columns,
        "# Notation",
        *(f"#   {meaning}" for word, meaning in NOTATION.items() if f"{word}(" in equations),
    ]
    return "\n".join([*lines, "", equations, ""]).encode()


def _describe_column(column: ProgramColumn) -> Iterator[str]:
    yield f"#   column({_quote_text(column.name)}): {column.description}"
    if any(label.casefold() in column.alike for label in column.labels):
        yield "#     its labels match in any letter case"
    meanings = [*map(_quote_text, column.labels), "a missing value", "any other"]
    for text, meant in column.spellings.items():
        if column.kind == "category":
            meaning = meanings[int(meant)]
        else:
            meaning = "a missing value" if np.isnan(meant) else _format_number_literal(meant)
        is_plain = text in ("", "?") and meaning == "a missing value"
        if not (is_plain or np.isinf(meant) or plain_number(text) in column.swaps):
            yield f"#     {_quote_text(text)} stands for {meaning}"


def _quote_text(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())


class _EquationWriter:
    def __init__(self, program: ExportProgram) -> None:
        self.program = program
        self.lines: list[str] = []
        self.terms: dict[Operation, Sequence[str]] = {}  # how later lines refer to each element
        self.kept = 0

    def text(self) -> str:
        for step in self.program.steps:
            self.terms[step] = self._write_step(step)
        self.lines += ["", "# Answers"]
        for result in self.program.results:
            for title, term in zip(result.titles, self.terms[result.source], strict=True):
                value = (
                    _write_function_call("pick", term, *map(_quote_text, result.labels))
                    if result.labels
                    else term
                )
                unit = f"  # {result.unit}" if result.unit else ""
                self.lines.append(f"{_quote_text(title)} = {value}{unit}")
        return "\n".join(self.lines)

    def _write_step(self, step: Operation) -> Sequence[str]:
        match step:
            case op.Constant():
                return [_format_number_literal(value) for value in step.values.tolist()]
            case op.Slice() | op.Take() | op.Join():
                return steps.pick_source_elements(step, self.terms)
            case steps.Absent():
                return [_write_function_call("missing", _write_cell_reference(step))]
            case steps.ReadCell() if step.column.kind != "category":
                return [_write_cell_reference(step)]
            case steps.FixedDense():
                self.lines.append("")
        for name, expression in zip(
            steps.titles(step), self._write_step_expressions(step), strict=True
        ):
            self.lines.append(f"{name} = {expression}")
        return steps.titles(step)

    def _write_step_expressions(self, step: Operation) -> Iterator[str]:
        match step:
            case steps.ReadCell():
                yield _write_category_code_call(_write_cell_reference(step), step.column)
            case steps.ReadLetter():
                yield _write_category_code_call(
                    _write_function_call("letter", _write_cell_reference(step), str(step.offset)),
                    step.column,
                )
            case op.Reduce():
                for piece in steps.group_reduced_elements(step, self.terms[step.source]):
                    yield _write_function_call(step.reduction, *piece)
            case op.MatMul():
                for pairs in steps.pair_multiplied_elements(
                    step, *(self.terms[x] for x in step.sources)
                ):
                    yield _write_sum([f"{a} * {b}" for a, b in pairs])
            case op.Row():
                for options in step.table.T.tolist():
                    yield _write_function_call(
                        "pick", *self.terms[step.source], *map(_format_number_literal, options)
                    )
            case steps.FixedDense():
                digits = (
                    "{:.10g}".format if step.weights.dtype == np.float32 else _format_number_literal
                )
                for weights, bias in zip(step.weights.tolist(), step.biases.tolist(), strict=True):
                    terms = zip(weights, self.terms[step.source], strict=True)
                    products = [f"{digits(weight)} * {term}" for weight, term in terms if weight]
                    yield _write_sum([digits(bias), *products])
            case op.Map():
                for index in range(step.size):
                    values = {k: self.terms[v][index % v.size] for k, v in step.operands.items()}
                    yield DIALECT.write(step.node, values, self._assign_to_temporary)

    def _assign_to_temporary(self, expression: str) -> str:
        self.kept += 1
        self.lines.append(f"T{self.kept} = {expression}")
        return f"T{self.kept}"


def _write_function_call(function: str, *arguments: str) -> str:
    return f"{function}({', '.join(arguments)})"


def _write_cell_reference(step: steps.CellLeaf) -> str:
    name = _quote_text(step.column.name)
    return (
        _write_function_call("back", name, str(step.back))
        if step.back
        else _write_function_call("column", name)
    )


def _write_category_code_call(value: str, column: ProgramColumn) -> str:
    return _write_function_call("code", value, *map(_quote_text, column.labels))


def _write_sum(terms: Sequence[str]) -> str:
    signed = (f" - {term[1:]}" if term.startswith("-") else f" + {term}" for term in terms[1:])
    return terms[0] + "".join(signed)
