"""C99 that allocates nothing and needs only the standard library."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from nnspec.arrays import Floats
from nnspec.formula.infix import ARITHMETIC, Dialect
from nnspec.graph import Operation
from nnspec.graph import operations as op
from nnspec.model.export import steps
from nnspec.model.export.names import Names
from nnspec.model.export.program import program_of
from nnspec.model.export.steps import ExportProgram, ProgramColumn, ProgramResult
from nnspec.model.parts import ModelParts
from nnspec.wording import wrapped

# Only those that a program calls are written, because an unused one draws a warning.
HELPERS = {
    "sigmoid": """static double sigmoid(double x) {
    const double small = exp(-fabs(x));
    return (x >= 0 ? 1 : small) / (1 + small);
}""",
    "softplus": """static double softplus(double x) {
    return fmax(x, 0) + log1p(exp(-fabs(x)));
}""",
    "sum_of": """static double sum_of(const double *values, long count) {
    double sum = 0;
    for (long i = 0; i < count; i++) sum += values[i];
    return sum;
}""",
    "argmax_of": """static long argmax_of(const double *values, long count) {
    long best = 0;
    for (long i = 1; i < count; i++)
        if (values[i] > values[best]) best = i;
    return best;
}""",
    "max_of": """static double max_of(const double *values, long count) {
    double highest = values[0];
    for (long i = 1; i < count; i++) highest = fmax(highest, values[i]);
    return highest;
}""",
    "second_of": """static double second_of(const double *values, long count) {
    double highest = values[0], next = -INFINITY;
    for (long i = 1; i < count; i++) {
        next = fmax(next, fmin(highest, values[i]));
        highest = fmax(highest, values[i]);
    }
    return next;
}""",
    "code_of": """/* A category's code. A label that is a number also matches by its value.
 * `codes` has one for each spelling, and then one for each value. */
static long code_of(const char *text, const long *codes, const char *const *spellings, long count,
                    const double *values, long value_count, long unseen) {
    const char *const spaces = " \\t\\n\\v\\f\\r";
    text = text ? text + strspn(text, spaces) : "";
    size_t length = strlen(text);
    while (length && strchr(spaces, text[length - 1])) length--;
    for (long i = 0; i < count; i++)
        if (!strncmp(text, spellings[i], length) && !spellings[i][length]) return codes[i];
    if (!length || strspn(text, "0123456789+-.eE") < length) return unseen;
    char *end;
    const double value = strtod(text, &end);
    for (long i = 0; i < value_count && end == text + length; i++)
        if (value == values[i]) return codes[count + i];
    return unseen;
}""",
    "letter_of": """/* The index of a UTF-8 string's letter. Beyond both ends stand spaces. */
static long letter_of(const char *text, long position, const char *const *letters, long count) {
    for (; *text && position > 0; position--)
        do text++; while ((*text & 0xC0) == 0x80);
    if (position < 0 || !*text) text = " ";
    for (long i = 0; i < count; i++)
        if (!strncmp(text, letters[i], strlen(letters[i]))) return i;
    return count + 1;
}""",
}
_LIBRARY = "exp expm1 log log1p sin cos tanh erf sqrt floor pow fabs fmin fmax isnan memcpy"
_HELPER_CALL = re.compile(rf"\b({'|'.join(HELPERS)})\(")
_NO_FAST_MATH = """#if defined(__FAST_MATH__) || defined(_M_FP_FAST) || \\
    (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "Fast math loses NAN, a missing number. Compile this file without -Ofast or -ffast-math."
#endif"""
RESERVED = (*HELPERS, *_LIBRARY.split(), "row", "answer", "position", "i", "j")
MOST_ON_STACK = 2**16  # numbers; half a megabyte, which the stack of any usual thread holds


def _literal(number: float) -> str:
    return repr(number).replace("inf", "INFINITY").replace("nan", "NAN")


DIALECT = Dialect(
    ARITHMETIC
    | {
        "absolute": "fabs({0})",
        "minimum": "fmin({0}, {1})",
        "maximum": "fmax({0}, {1})",
        "and": "({0} && {1})",
        "or": "({0} || {1})",
        "not": "!({0})",
        "where": "({0} ? {1} : {2})",
    },
    _literal,
)


def write(model: ModelParts, name: str) -> bytes:
    """Writes the source. `name` begins every top-level name, so that models can share a file."""
    return _Source(program_of(model, RESERVED), name).text().encode()


def _string(text: str) -> str:
    """A literal, which is also safe inside a comment."""
    escaped = re.sub(rb"[^ !#-)+-.0->@-\[\]-~]", lambda byte: b"\\%03o" % byte[0][0], text.encode())
    return f'"{escaped.decode()}"'


def _term(source: Operation, piece: str, length: int, stride: int) -> str:
    """Element `j` of one of the source's equal pieces, of which `stride` are interleaved."""
    if stride == 1:
        return f"{source.name}[{piece} * {length} + j]"
    return f"{source.name}[({piece} / {stride} * {length} + j) * {stride} + {piece} % {stride}]"


class _Source:
    def __init__(self, program: ExportProgram, name: str) -> None:
        self.program, self.name = program, name
        inputs, outputs = Names(), Names()
        self.fields = {column: inputs.claim(column.name) for column in program.columns}
        self.answers = {result: outputs.claim(result.name) for result in program.results}
        self.tables: dict[str, str] = {}  # their names have capitals, unlike any step's
        arrays = (x for x in program.steps if not isinstance(x, op.Constant | op.Slice | op.Row))
        self.is_static = sum(each.size for each in arrays) > MOST_ON_STACK

    def text(self) -> str:
        lines = [line for step in self.program.steps for line in self._step(step)]
        lines += [self._answer(result) for result in self.program.results]
        body = "\n".join(f"    {line}" for line in lines)
        calls = set(_HELPER_CALL.findall(body))
        helpers = [self._prefixed(code) for name, code in HELPERS.items() if name in calls]
        parts = [
            "\n".join(self._declarations()),
            f"#ifndef {self.name.upper()}_DECLARATIONS_ONLY",
            _NO_FAST_MATH,
            "#include <math.h>\n#include <stdlib.h>\n#include <string.h>",
            *self.tables.values(),
            *helpers,
            f"{self._signature()} {{\n{self._prefixed(body)}\n}}",
            "#endif\n",
        ]
        return "\n\n".join(parts)

    def _prefixed(self, code: str) -> str:
        return _HELPER_CALL.sub(lambda call: f"{self.name}_{call[0].upper()}", code)

    def _declarations(self) -> Iterator[str]:
        yield "/* A neural network exported by nnspec, from raw values to answers. Link with -lm."
        yield f" * To include it as a header, define {self.name.upper()}_DECLARATIONS_ONLY."
        yield " * A missing number is NAN, and a missing category is NULL. Text is UTF-8."
        if history := self.program.history:
            yield f" * `row` points into an array in time order, after at least {history} others."
        if self.program.strings:
            yield " * Each call answers for the letter at `position`, counted from 0."
        if self.is_static:
            yield " * Its working is too large for a stack, so only one thread may call it at once."
        yield " */\n\ntypedef struct {"
        for column, field in self.fields.items():
            kind = "const char *" if column.is_text else "double "
            yield f"    {kind}{field}; /* {_string(column.name)}: {column.description} */"
        yield f"}} {self.name}_row;\n\ntypedef struct {{"
        for result, field in self.answers.items():
            kind = "const char *" if result.labels else "double "
            size = f"[{result.source.size}]" if result.by_class else ""
            unit = f": {result.unit}" if result.unit else ""
            yield f"    {kind}{field}{size}; /* {', '.join(map(_string, result.titles))}{unit} */"
        yield f"}} {self.name}_answer;\n\n{self._signature()};"

    def _signature(self) -> str:
        name, position = self.name, "long position, " if self.program.strings else ""
        return f"void {name}_predict(const {name}_row *row, {position}{name}_answer *answer)"

    def _step(self, step: Operation) -> Iterator[str]:
        name, size = step.name, step.size
        match step:
            case op.Constant():
                yield f"const double *const {name} = {self._numbers(name, 'VALUES', step.values)};"
            case op.Slice():
                yield f"const double *const {name} = {step.source.name} + {step.start};"
            case op.Row():
                table, index = self._numbers(name, "TABLE", step.table), step.source.name
                yield f"const double *const {name} = {table} + (long){index}[0] * {size};"
            case op.Map():
                yield from self._map(step)
            case steps.Cell() | op.Reduce(size=1):
                yield f"const double {name}[1] = {{{self._scalar(step)}}};"
            case op.Join():
                yield from [self._array(step), *self._join(step)]
            case _:
                yield from self._loop(step, self._element(step))

    def _array(self, step: Operation) -> str:
        return f"{'static ' if self.is_static else ''}double {step.name}[{step.size}];"

    def _loop(self, step: Operation, body: Iterable[str]) -> list[str]:
        start = f"for (long i = 0; i < {step.size}; i++) {{"
        return [self._array(step), start, *(f"    {line}" for line in body), "}"]

    def _scalar(self, step: Operation) -> str:
        if isinstance(step, op.Reduce):
            return f"{step.reduction}_of({step.source.name}, {step.source.size})"
        assert isinstance(step, steps.Cell)
        field = self.fields[step.column]
        if isinstance(step, steps.Letter):
            position = f"position + {step.offset}".replace("+ -", "- ")
            return f"letter_of(row->{field}, {position}, {self._labels(step.column)})"
        cell = f"row[-{step.back}].{field}" if step.back else f"row->{field}"
        if isinstance(step, steps.Absent):
            return f"isnan({cell}) ? 1 : 0"
        is_category = step.column.kind == "category"
        return f"code_of({cell}, {self._codes(step.column)})" if is_category else cell

    def _join(self, step: op.Join) -> Iterator[str]:
        start = 0
        for each in step.sources:
            yield f"memcpy({step.name} + {start}, {each.name}, {each.size} * sizeof(double));"
            start += each.size

    def _element(self, step: Operation) -> Iterator[str]:
        """The lines that work out element `i`."""
        own = f"{step.name}[i]"
        match step:
            case steps.FixedDense(source=source):
                weights = self._numbers(step.name, "WEIGHTS", step.weights)
                yield f"{own} = {self._numbers(step.name, 'BIASES', step.biases)}[i];"
                yield f"for (long j = 0; j < {source.size}; j++)"
                yield f"    {own} += {weights}[i * {source.size} + j] * {source.name}[j];"
            case op.Take(runs=(firsts, rise)):
                table = self._table("long", step.name, "FIRSTS", list(map(str, firsts.tolist())))
                length = step.size // len(firsts)
                within = f" + i % {length}" if rise else ""
                yield f"{own} = {step.source.name}[{table}[i / {length}]{within}];"
            case op.Reduce(source=source):
                length, is_sum = source.size // step.size, step.reduction == "sum"
                term = _term(source, "i", length, step.stride)
                yield f"{own} = {0 if is_sum else '-INFINITY'};"
                yield f"for (long j = 0; j < {length}; j++)"
                yield f"    {own} += {term};" if is_sum else f"    {own} = fmax({own}, {term});"
            case op.MatMul(sources=(left, right), shape=(_, rows, depth, columns)):
                yield f"const long ROW = i / {columns};"
                yield f"const long COLUMN = ROW / {rows} * {columns} + i % {columns};"
                yield f"{own} = 0;"
                yield f"for (long j = 0; j < {depth}; j++)"
                yield f"    {own} += {_term(left, 'ROW', depth, rows if step.is_turned else 1)}"
                yield f"        * {_term(right, 'COLUMN', depth, columns)};"

    def _map(self, step: op.Map) -> list[str]:
        kept, expression = steps.in_loop(step, DIALECT)
        if step.size == 1 and not kept:
            return [f"const double {step.name}[1] = {{{expression}}};"]
        body = [f"const double {assignment};" for assignment in kept]
        return self._loop(step, [*body, f"{step.name}[i] = {expression};"])

    def _answer(self, result: ProgramResult) -> str:
        field, source = f"answer->{self.answers[result]}", result.source.name
        if result.by_class:
            return f"memcpy({field}, {source}, sizeof {field});"
        if result.labels:
            table = self._strings(self.answers[result], "CLASSES", result.labels)
            return f"{field} = {table}[(long){source}[0]];"
        return f"{field} = {source}[0];"

    def _labels(self, column: ProgramColumn) -> str:
        table = self._strings(self.fields[column], "LABELS", column.labels or [""])
        return f"{table}, {len(column.labels)}"

    def _codes(self, column: ProgramColumn) -> str:
        """The arguments that `code_of` takes after the text."""
        owner, codes = self.fields[column], column.usual_codes
        values = {key: code for key, code in column.alike.items() if not isinstance(key, str)}
        spellings = self._strings(owner, "SPELLINGS", codes)
        every = [*codes.values(), *values.values()]
        table = self._table("long", owner, "CODES", list(map(str, every)))
        numbers = self._numbers(owner, "NUMERALS", np.array([*values])) if values else "NULL"
        return f"{table}, {spellings}, {len(codes)}, {numbers}, {len(values)}, {column.unseen}"

    def _strings(self, owner: str, role: str, labels: Iterable[str]) -> str:
        return self._table("char *const", owner, role, [_string(label) for label in labels])

    def _numbers(self, owner: str, role: str, values: Floats) -> str:
        """Declares an array and gives its name. Single-precision weights take half the room."""
        if values.dtype == np.float32:
            return self._table("float", owner, role, [f"{value!s}f" for value in values.flat])
        return self._table("double", owner, role, list(map(_literal, values.ravel().tolist())))

    def _table(self, kind: str, owner: str, role: str, items: list[str]) -> str:
        name = f"{self.name}_{role}_{owner}"
        self.tables[name] = f"static const {kind} {name}[] = {{\n{wrapped(items, '    ')}\n}};"
        return name
