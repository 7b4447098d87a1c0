"""C99 that allocates nothing and needs only the standard library."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from nnspec.arrays import Array, Floats
from nnspec.formula.infix import ARITHMETIC, Dialect
from nnspec.formula.node import PRIMITIVES
from nnspec.graph import Operation
from nnspec.graph import operations as op
from nnspec.graph.strides import Strides, find_strides
from nnspec.model.export import steps
from nnspec.model.export.memory import assign_memory_offsets
from nnspec.model.export.names import UniqueNames
from nnspec.model.export.precision import PrecisionPlan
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
    "code_of": """/* A category's code. Each entry of the table is a code, a sign and a text:
 * `=` for a spelling, `~` for one in any case of the letters A to Z, and `#` for a number however
 * it is spelt. The last entry is the code of any other text. */
static long code_of(const char *text, const char *table) {
    const char *const spaces = " \\t\\n\\v\\f\\r";
    text = text ? text + strspn(text, spaces) : "";
    size_t length = strlen(text);
    while (length && strchr(spaces, text[length - 1])) length--;
    char *end = NULL;
    const double value = strspn(text, "0123456789+-.eE") < length ? 0 : strtod(text, &end);
    const int is_number = length && end == text + length;
    for (;; table += strlen(table) + 1) {
        long code = 0;
        while (*table >= '0' && *table <= '9') code = 10 * code + (*table++ - '0');
        const char sign = *table++;
        if (!sign || (sign == '#' && is_number && strtod(table, &end) == value && !*end))
            return code;
        size_t same = 0;
        for (; same < length; same++) {
            const char own = text[same], other = table[same];
            const int is_letter = (own | 32) >= 'a' && (own | 32) <= 'z';
            if (own != other && !(sign == '~' && is_letter && (own ^ 32) == other)) break;
        }
        if (sign != '#' && same == length && !table[length]) return code;
    }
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
_FUNCTIONS = "exp expm1 log log1p sin cos tanh erf sqrt floor pow fabs fmin fmax"
_MATHS = _FUNCTIONS.split()
# In single precision, a function's name ends in `f`.
_TYPED = [*_MATHS, *(name for name, code in HELPERS.items() if "double" in code)]
_TYPED_CALL = re.compile(rf"\b({'|'.join(_TYPED)})\(")


def _convert_code_to_float32(code: str) -> str:
    return _TYPED_CALL.sub(r"\1f(", code.replace("double", "float").replace("strtod", "strtof"))


HELPERS |= {
    f"{name}f": _convert_code_to_float32(code) for name, code in HELPERS.items() if name in _TYPED
}
_LIBRARY = [*_MATHS, *(f"{name}f" for name in _MATHS), "isnan", "memcpy"]
_HELPER_CALL = re.compile(rf"\b({'|'.join(HELPERS)})\(")
_NO_FAST_MATH = """#if defined(__FAST_MATH__) || defined(_M_FP_FAST) || \\
    (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "Fast math loses NAN, a missing number. Compile this file without -Ofast or -ffast-math."
#endif"""
RESERVED = (*HELPERS, *_LIBRARY, "row", "answer", "position", "i", "j")
_LARGEST_SINGLE = float(np.finfo(np.float32).max)
_LONGEST_LITERAL = 4095  # bytes of a string, that every C99 compiler takes
FEWEST_BATCHED = 10  # columns, which loops then encode in less code than a line for each
MOST_ON_STACK = 2**16  # numbers; half a megabyte, which the stack of any usual thread holds
FEWEST_SHARED = 256  # numbers, in an array whose memory later steps use again
_POINTERS = op.Constant | op.Slice | op.Row | steps.ReadPicture


def _format_double_literal(number: float) -> str:
    return repr(number).replace("inf", "INFINITY").replace("nan", "NAN")


def _format_float_literal(number: float) -> str:
    if abs(number) <= _LARGEST_SINGLE:
        return f"{np.float32(number)!s}f"
    return _format_double_literal(number * math.inf)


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
    _format_double_literal,
)
_CALLS = {name: f"{name}({{0}})" for name in _TYPED if name in PRIMITIVES} | dict(DIALECT.templates)
SINGLE_DIALECT = Dialect(
    {name: _convert_code_to_float32(x) for name, x in _CALLS.items()}, _format_float_literal
)


def write(model: ModelParts, name: str, single: bool = False) -> bytes:
    """Returns the model as C source. `name` prefixes every top-level name, to avoid clashes."""
    program = program_of(model, RESERVED, batched=len(model.encoding.fields) >= FEWEST_BATCHED)
    return _CSourceWriter(program, name, PrecisionPlan.of(model, program, single)).text().encode()


def _quote_c_string(text: str) -> str:
    """Returns a string literal, which is also safe inside a comment."""
    escaped = re.sub(rb"[^ !#-)+-.0->@-\[\]-~]", lambda byte: b"\\%03o" % byte[0][0], text.encode())
    return f'"{escaped.decode()}"'


def _quote_c_character(byte: int) -> str:
    return f"'{chr(byte)}'" if bytes([byte]).isalnum() else f"'\\{byte:o}'"


def _choose_integer_type(values: Array) -> str | None:
    """Returns the narrowest C type that holds the values, if they are small counts."""
    if not (values < 2**16).all() or np.signbit(values).any() or (values % 1).any():
        return None
    return "unsigned char" if (values < 2**8).all() else "unsigned short"


def _find_narrow_constants(program: ExportProgram) -> dict[Operation, str]:
    """Returns an integer type for each constant that one can hold, and that only formulas read."""
    others = {x for step in program.steps if not isinstance(step, op.Map) for x in step.sources}
    constants = (x for x in program.steps if isinstance(x, op.Constant) and x not in others)
    return {x: kind for x in constants if (kind := _choose_integer_type(x.values))}


def _find_joined_cells(program: ExportProgram) -> set[Operation]:
    """Returns the cells that only one Join reads, and that so need no variable of their own."""
    reads = Counter(source for step in program.steps for source in step.sources)
    reads.update(result.source for result in program.results)
    parts = (x for step in program.steps if isinstance(step, op.Join) for x in step.sources)
    return {x for x in parts if isinstance(x, steps.ReadCell) and reads[x] == 1}


def _write_slice_element(source: Operation, piece: str, length: int, stride: int) -> str:
    """Returns the C expression for element `j` of the source's strided slice number `piece`."""
    if stride == 1:
        return f"{source.name}[{piece} * {length} + j]"
    return f"{source.name}[({piece} / {stride} * {length} + j) * {stride} + {piece} % {stride}]"


def _write_strided_place(strides: Strides) -> str:
    """Returns the C expression for the source index of element `i` of a strided selection."""
    terms = [str(strides.start)] if strides.start else []
    for axis, (length, step) in enumerate(zip(strides.shape, strides.steps, strict=True)):
        within = math.prod(strides.shape[axis + 1 :])
        index = "i" + f" / {within}" * (within > 1) + f" % {length}" * (axis > 0)
        terms += [index + f" * {step}" * (step != 1)] if step else []
    return " + ".join(terms) or "0"


def _write_window_origin(
    across: int, channels: int, stride: Sequence[int], margins: Sequence[int]
) -> Iterator[str]:
    """Yields C code that sets Y and X to the corner of the window that element `i` reads."""
    pixel = f"i / {channels}" if channels > 1 else "i"
    for name, operator, step, margin in zip("YX", "/%", stride, margins, strict=True):
        scaled = f"{pixel} {operator} {across}" + f" * {step}" * (step > 1)
        yield f"const long {name} = {scaled}{f' - {margin}' if margin else ''};"


def _write_channel_join(step: steps.ChannelJoin) -> Iterator[str]:
    start, total = 0, step.size // step.positions
    for part in step.sources:
        channels = part.size // step.positions
        place = f"i / {channels} * {total} + {start} + i % {channels}"
        yield f"for (long i = 0; i < {part.size}; i++) {step.name}[{place}] = {part.name}[i];"
        start += channels


class _CSourceWriter:
    def __init__(self, program: ExportProgram, name: str, precision: PrecisionPlan) -> None:
        self.program, self.name, self.precision = program, name, precision
        inputs, outputs = UniqueNames(), UniqueNames()
        self.fields = {column: inputs.reserve(column.name) for column in program.columns}
        self.answers = {result: outputs.reserve(result.name) for result in program.results}
        self.tables: dict[str, str] = {}  # their names have capitals, unlike any step's
        self.code_tables: dict[bytes, str] = {}  # the name of each, by its contents
        self.narrow_types, self.joined_cells = (
            _find_narrow_constants(program),
            _find_joined_cells(program),
        )
        arrays = [x for x in program.steps if not isinstance(x, _POINTERS)]
        self.offsets: dict[Operation, int] = {}  # of the large arrays, in the block of their type
        self.blocks: dict[str, int] = {}  # the size of each type's
        for kind in ("double", "float"):
            large = [
                x for x in arrays if x.size >= FEWEST_SHARED and self._choose_c_type(x) == kind
            ]
            if offsets := assign_memory_offsets(program, large):
                self.offsets |= offsets
                self.blocks[kind] = max(at + step.size for step, at in offsets.items())
        small = sum(step.size for step in arrays if step not in self.offsets)
        self.is_static = small + sum(self.blocks.values()) > MOST_ON_STACK
        self.storage = "static " if self.is_static else ""

    def text(self) -> str:
        lines = [f"{self.storage}{x} {x.upper()}S[{size}];" for x, size in self.blocks.items()]
        named = (step for step in self.program.steps if step not in self.joined_cells)
        lines += [line for step in named for line in self._write_step(step)]
        lines += [self._write_answer(result) for result in self.program.results]
        body = "\n".join(f"    {line}" for line in lines)
        calls = set(_HELPER_CALL.findall(body))
        helpers = [
            self._prefix_helper_calls(code) for name, code in HELPERS.items() if name in calls
        ]
        parts = [
            "\n".join(self._write_header_declarations()),
            f"#ifndef {self.name.upper()}_DECLARATIONS_ONLY",
            _NO_FAST_MATH,
            "#include <math.h>\n#include <stdlib.h>\n#include <string.h>",
            *self.tables.values(),
            *helpers,
            f"{self._write_function_signature()} {{\n{self._prefix_helper_calls(body)}\n}}",
            "#endif\n",
        ]
        return "\n\n".join(parts)

    def _choose_c_type(self, what: Operation | str) -> str:
        """Returns the C type of a step's numbers, or of a column's."""
        return "double" if self.precision.is_double(what) else "float"

    def _name_function_for_precision(self, function: str, step: Operation) -> str:
        return function if self.precision.is_double(step) else f"{function}f"

    def _prefix_helper_calls(self, code: str) -> str:
        return _HELPER_CALL.sub(lambda call: f"{self.name}_{call[0].upper()}", code)

    def _write_header_declarations(self) -> Iterator[str]:
        yield "/* A neural network exported by nnspec, from raw values to answers. Link with -lm."
        yield f" * To include it as a header, define {self.name.upper()}_DECLARATIONS_ONLY."
        yield " * A missing number is NAN, and a missing category is NULL. Text is UTF-8."
        if history := self.program.history:
            yield f" * `row` is in an array of one series' periods, after {history} or more."
        if self.program.strings:
            yield " * Each call answers for the letter at `position`, counted from 0."
        if self.is_static:
            yield " * Its working is too large for a stack, so only one thread may call it at once."
        yield " */\n\ntypedef struct {"
        for column, field in self.fields.items():
            kind = "const char *" if column.is_text else f"{self._choose_c_type(column.name)} "
            size = f"[{len(column.pixels)}]" if column.pixels else ""
            quoted_name = _quote_c_string(column.name)
            yield f"    {kind}{field}{size}; /* {quoted_name}: {column.description} */"
        yield f"}} {self.name}_row;\n\ntypedef struct {{"
        for result, field in self.answers.items():
            kind = "const char *" if result.labels else f"{self._choose_c_type(result.source)} "
            size = f"[{result.source.size}]" if result.by_class else ""
            unit = f": {result.unit}" if result.unit else ""
            quoted_titles = ", ".join(map(_quote_c_string, result.titles))
            yield f"    {kind}{field}{size}; /* {quoted_titles}{unit} */"
        yield f"}} {self.name}_answer;\n\n{self._write_function_signature()};"

    def _write_function_signature(self) -> str:
        name, position = self.name, "long position, " if self.program.strings else ""
        return f"void {name}_predict(const {name}_row *row, {position}{name}_answer *answer)"

    def _write_step(self, step: Operation) -> Iterator[str]:
        name, size, kind = step.name, step.size, self._choose_c_type(step)
        match step:
            case op.Constant() if step in self.narrow_types:
                narrow, items = self.narrow_types[step], [f"{x:.0f}" for x in step.values]
                array_name = self._declare_constant_array(narrow, name, "VALUES", items)
                yield f"const {narrow} *const {name} = {array_name};"
            case op.Constant():
                array_name = self._declare_number_array(step, "VALUES", step.values)
                yield f"const {kind} *const {name} = {array_name};"
            case op.Slice():
                yield f"const {kind} *const {name} = {step.source.name} + {step.start};"
            case op.Row():
                table, index = (
                    self._declare_number_array(step, "TABLE", step.table),
                    step.source.name,
                )
                yield f"const {kind} *const {name} = {table} + (long){index}[0] * {size};"
            case op.Map():
                yield from self._write_map_step(step)
            case steps.ReadPicture():
                yield f"const {kind} *const {name} = row->{self.fields[step.column]};"
            case steps.FixedConvolution():
                yield from [self._declare_array(step), *self._write_convolution(step)]
            case steps.ChannelJoin():
                yield from [self._declare_array(step), *_write_channel_join(step)]
            case steps.CellLeaf() | op.Reduce(size=1):
                yield f"const {kind} {name}[1] = {{{self._write_scalar_expression(step)}}};"
            case op.Join():
                yield from [self._declare_array(step), *self._write_join_step(step)]
            case _:
                yield from self._write_loop(step, self._write_element_assignment(step))

    def _declare_array(self, step: Operation) -> str:
        kind = self._choose_c_type(step)
        if step in self.offsets:
            return f"{kind} *const {step.name} = {kind.upper()}S + {self.offsets[step]};"
        return f"{self.storage}{kind} {step.name}[{step.size}];"

    def _write_loop(self, step: Operation, body: Iterable[str]) -> list[str]:
        start = f"for (long i = 0; i < {step.size}; i++) {{"
        return [self._declare_array(step), start, *(f"    {line}" for line in body), "}"]

    def _write_scalar_expression(self, step: Operation) -> str:
        if isinstance(step, op.Reduce):
            helper = self._name_function_for_precision(f"{step.reduction}_of", step.source)
            return f"{helper}({step.source.name}, {step.source.size})"
        assert isinstance(step, steps.CellLeaf)
        field = self.fields[step.column]
        if isinstance(step, steps.ReadLetter):
            position = f"position + {step.offset}".replace("+ -", "- ")
            label_arguments = self._write_label_table_arguments(step.column)
            return f"letter_of(row->{field}, {position}, {label_arguments})"
        cell = f"row[-{step.back}].{field}" if step.back else f"row->{field}"
        if isinstance(step, steps.Absent):
            return f"isnan({cell}) ? 1 : 0"
        if step.column.kind != "category":
            return cell
        lookup_function = self._name_function_for_precision("code_of", step)
        return f"{lookup_function}({cell}, {self._declare_code_table(step.column)})"

    def _write_join_step(self, step: op.Join) -> Iterator[str]:
        start, kind = 0, self._choose_c_type(step)
        for part in step.sources:
            if part.size == 1:
                cast = "" if self._choose_c_type(part) == kind else f"({kind})"
                is_cell = part in self.joined_cells
                value = self._write_scalar_expression(part) if is_cell else f"{part.name}[0]"
                yield f"{step.name}[{start}] = {cast}{value};"
            elif self._choose_c_type(part) == kind:
                yield f"memcpy({step.name} + {start}, {part.name}, {part.size} * sizeof({kind}));"
            else:
                yield f"for (long i = 0; i < {part.size}; i++)"
                yield f"    {step.name}[{start} + i] = ({kind}){part.name}[i];"
            start += part.size

    def _write_element_assignment(self, step: Operation) -> Iterator[str]:
        element = f"{step.name}[i]"
        match step:
            case steps.FixedDense(source=source):
                weights = self._declare_number_array(step, "WEIGHTS", step.weights)
                yield f"{element} = {self._declare_number_array(step, 'BIASES', step.biases)}[i];"
                yield f"for (long j = 0; j < {source.size}; j++)"
                yield f"    {element} += {weights}[i * {source.size} + j] * {source.name}[j];"
            case op.Pad(shape=(height, width, channels), margins=(top, _, left, _)):
                yield from _write_window_origin(step.padded_shape[1], channels, (1, 1), (top, left))
                yield f"{element} = Y < 0 || Y >= {height} || X < 0 || X >= {width} ? 0"
                yield f"    : {step.source.name}[(Y * {width} + X) * {channels} + i % {channels}];"
            case op.Pooling():
                yield from self._write_pooling(step)
            case op.Take() if strides := find_strides(step.places):
                yield f"{element} = {step.source.name}[{_write_strided_place(strides)}];"
            case op.Take(runs=(firsts, rise)):
                table = self._declare_constant_array(
                    _choose_integer_type(firsts) or "long",
                    step.name,
                    "FIRSTS",
                    list(map(str, firsts.tolist())),
                )
                length = step.size // len(firsts)
                within = f" + i % {length}" if rise else ""
                run = f"i / {length}" if length > 1 else "i"
                yield f"{element} = {step.source.name}[{table}[{run}]{within}];"
            case op.Reduce(source=source):
                length, is_sum = source.size // step.size, step.reduction == "sum"
                term = _write_slice_element(source, "i", length, step.stride)
                yield f"{element} = {0 if is_sum else '-INFINITY'};"
                yield f"for (long j = 0; j < {length}; j++)"
                larger = f"{self._name_function_for_precision('fmax', step)}({element}, {term})"
                yield f"    {element} += {term};" if is_sum else f"    {element} = {larger};"
            case op.MatMul(sources=(left, right), shape=(_, rows, depth, columns)):
                yield f"const long ROW = i / {columns};"
                yield f"const long COLUMN = ROW / {rows} * {columns} + i % {columns};"
                yield f"{element} = 0;"
                yield f"for (long j = 0; j < {depth}; j++)"
                stride = rows if step.is_turned else 1
                yield f"    {element} += {_write_slice_element(left, 'ROW', depth, stride)}"
                yield f"        * {_write_slice_element(right, 'COLUMN', depth, columns)};"

    def _write_convolution(self, step: steps.FixedConvolution) -> Iterator[str]:
        """Yields loops whose innermost runs through the filters, which a compiler can vectorise."""
        windows, (height, width, channels), filters = step.windows, step.shape, step.filters
        kernels = self._declare_number_array(step, "KERNELS", step.kernels)
        biases, kind = (
            self._declare_number_array(step, "BIASES", step.biases),
            self._choose_c_type(step),
        )
        wide = windows.size[1]
        corner = _write_window_origin(windows.grid[1], 1, windows.stride, step.margins[::2])
        yield f"for (long i = 0; i < {windows.positions}; i++) {{"
        yield from (f"    {line}" for line in corner)
        yield f"    {kind} *const SUMS = {step.name} + i * {filters};"
        yield f"    for (long j = 0; j < {filters}; j++) SUMS[j] = {biases}[j];"
        yield f"    for (long TAP = 0; TAP < {windows.taps}; TAP++) {{"
        yield f"        const long ROW = Y + TAP / {wide}, COLUMN = X + TAP % {wide};"
        if any(step.margins):
            outside = f"ROW < 0 || ROW >= {height} || COLUMN < 0 || COLUMN >= {width}"
            yield f"        if ({outside}) continue;"
        yield f"        for (long C = 0; C < {channels}; C++) {{"
        place = f"(ROW * {width} + COLUMN) * {channels} + C"
        yield f"            const {kind} PIXEL = {step.source.name}[{place}];"
        yield f"            for (long j = 0; j < {filters}; j++)"
        weight = f"{kernels}[(TAP * {channels} + C) * {filters} + j]"
        yield f"                SUMS[j] += {weight} * PIXEL;"
        yield from ("        }", "    }", "}")

    def _write_pooling(self, step: op.Pooling) -> Iterator[str]:
        windows, element, is_sum = step.windows, f"{step.name}[i]", step.reduction == "sum"
        (_, width, channels), wide = windows.shape, windows.size[1]
        yield from _write_window_origin(windows.grid[1], channels, windows.stride, (0, 0))
        yield f"{element} = {0 if is_sum else '-INFINITY'};"
        yield f"for (long j = 0; j < {windows.taps}; j++) {{"
        yield f"    const long PIXEL = (Y + j / {wide}) * {width} + X + j % {wide};"
        term = f"{step.source.name}[PIXEL * {channels} + i % {channels}]"
        larger = f"{self._name_function_for_precision('fmax', step)}({element}, {term})"
        yield f"    {element} += {term};" if is_sum else f"    {element} = {larger};"
        yield "}"
        if isinstance(step, steps.MeanPooling):
            yield f"{element} /= {windows.taps};"

    def _write_map_step(self, step: op.Map) -> list[str]:
        kind = self._choose_c_type(step)
        casts = {x: f"({kind})" for x in step.sources if x in self.narrow_types}
        dialect = DIALECT if kind == "double" else SINGLE_DIALECT
        kept, expression = steps.write_map_loop_body(step, dialect, casts)
        if step.size == 1 and not kept:
            return [f"const {kind} {step.name}[1] = {{{expression}}};"]
        body = [f"const {kind} {assignment};" for assignment in kept]
        return self._write_loop(step, [*body, f"{step.name}[i] = {expression};"])

    def _write_answer(self, result: ProgramResult) -> str:
        field, source = f"answer->{self.answers[result]}", result.source.name
        if result.by_class:
            return f"memcpy({field}, {source}, sizeof {field});"
        if result.labels:
            table = self._declare_string_array(self.answers[result], "CLASSES", result.labels)
            return f"{field} = {table}[(long){source}[0]];"
        return f"{field} = {source}[0];"

    def _write_label_table_arguments(self, column: ProgramColumn) -> str:
        table = self._declare_string_array(self.fields[column], "LABELS", column.labels or [""])
        return f"{table}, {len(column.labels)}"

    def _declare_code_table(self, column: ProgramColumn) -> str:
        """Declares the table that `code_of` reads, and returns its name. Columns may share one."""
        cases = dict(column.caseless_codes)
        for text, code in column.caseless_codes.items():
            cases |= {} if text.isascii() else {text.upper(): code, text.title(): code}
        exact = column.exact_codes.items()
        needed = ((x, code) for x, code in exact if not x.isascii() or cases.get(x.lower()) != code)
        entries = [f"{code}={text}" for text, code in needed]
        entries += (f"{code}~{text}" for text, code in cases.items())
        entries += (f"{code}#{x!r}" for x, code in column.alike.items() if not isinstance(x, str))
        entries = [*(entry for entry in entries if "\0" not in entry), str(column.unseen)]
        packed, name = "\0".join(entries).encode(), f"{self.name}_CODES_{self.fields[column]}"
        if packed not in self.code_tables:
            if len(packed) < _LONGEST_LITERAL:
                literals = (_quote_c_string(entry)[:-1] for entry in entries)
                value = "\n    " + '\\0"\n    '.join(literals) + '"'
            else:
                value = f" {{\n{wrapped(map(_quote_c_character, [*packed, 0]), '    ')}\n}}"
            self.tables[name] = f"static const char {name}[] ={value};"
        return self.code_tables.setdefault(packed, name)

    def _declare_string_array(self, owner: str, role: str, labels: Iterable[str]) -> str:
        return self._declare_constant_array(
            "char *const", owner, role, [_quote_c_string(label) for label in labels]
        )

    def _declare_number_array(
        self, step: Operation, role: str, values: Floats, owner: str = ""
    ) -> str:
        """Declares a C array of `values`, as floats if they are float32, and returns its name."""
        kind = "float" if values.dtype == np.float32 else self._choose_c_type(step)
        literal = _format_float_literal if kind == "float" else _format_double_literal
        items = list(map(literal, values.ravel().tolist()))
        return self._declare_constant_array(kind, owner or step.name, role, items)

    def _declare_constant_array(self, kind: str, owner: str, role: str, items: list[str]) -> str:
        name = f"{self.name}_{role}_{owner}"
        self.tables[name] = f"static const {kind} {name}[] = {{\n{wrapped(items, '    ')}\n}};"
        return name
