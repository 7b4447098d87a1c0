"""A Python module that needs only the standard library, or NumPy too for a model of pictures."""

from collections.abc import Iterator, Mapping
from typing import Any

from nnspec.arrays import Array
from nnspec.formula.infix import ARITHMETIC, Dialect
from nnspec.graph import Operation
from nnspec.graph import operations as op
from nnspec.model.export import python_arrays, steps
from nnspec.model.export.helpers import find_used_words
from nnspec.model.export.pictures import expand_picture_step
from nnspec.model.export.program import program_of
from nnspec.model.export.steps import ExportProgram, ProgramColumn, ProgramResult
from nnspec.model.parts import ModelParts
from nnspec.table.numerals import ABSENT
from nnspec.wording import wrapped

# Only those that a program needs are written. Those for cells raise for one that the model might
# read in another way; the rest, like NumPy, never raise for a number.
HELPERS = {
    "plain": '''def plain(cell):
    """A cell of NumPy, pandas or Arrow as one of Python's own, or None for a missing one."""
    kind = type(cell).__name__
    if kind in ("datetime64", "timedelta64"):
        cell = cell.astype(kind + "[us]").item()
    elif hasattr(cell, "as_py"):
        cell = cell.as_py()
    return None if kind in ("NAType", "MaskedConstant") or cell != cell else cell''',
    "spelt": r'''def spelt(cell):
    """A cell as text, without outer spaces. It is empty for a missing one."""
    cell = plain(cell)
    if isinstance(cell, datetime.date):
        return re.sub("T00:00:00$", "", cell.isoformat())
    text = unicodedata.normalize("NFC", "" if cell is None else str(cell))
    if isinstance(cell, numbers.Number):
        return re.sub(r"\.0+$", "", text)
    return re.sub("[\u200b\ufeff]", "", text).replace("\xa0", " ").strip()''',
    "numeral": r'''def numeral(text):
    """A finite number as programs write it, or else None."""
    is_plain = re.fullmatch(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", text, re.ASCII)
    return float(text) if is_plain and math.isfinite(float(text)) else None''',
    "number": f'''def number(name, row, read, special):
    """A column's value, or NaN for a missing one. `special` has what the reader was told."""
    cell, text = plain(row[name]), spelt(row[name])
    if text in special:
        value = special[text]
    elif text.lower() in {tuple(sorted(ABSENT))}:
        value = math.nan
    else:
        value = read(cell, text)
        if value in special and (math.isnan(special[value]) or not isinstance(cell, str)):
            value = special[value]
    if value is None or math.isinf(value):
        raise ValueError(f"{{cell!r}} cannot be read as {{name!r}}, which is {{COLUMNS[name]}}")
    return value''',
    "amount": '''def amount(cell, text):
    """A number, or the days in a duration or a time of day."""
    if isinstance(cell, datetime.time):
        cell = datetime.datetime.combine(datetime.date.min, cell) - datetime.datetime.min
    if isinstance(cell, datetime.timedelta):
        return cell / datetime.timedelta(days=1)
    return numeral(text)''',
    "clear_amount": r'''def clear_amount(cell, text):
    """An amount, unless it is text whose point may stand between thousands."""
    is_doubtful = isinstance(cell, str) and re.fullmatch(r"[+-]?[1-9]\d{0,2}\.\d{3}", text)
    return None if is_doubtful else amount(cell, text)''',
    "flag": """def flag(cell, text):
    return {"true": 1.0, "false": 0.0}.get(text.lower(), clear_amount(cell, text))""",
    "share": """def share(cell, text):
    # Without its sign, 12 may be meant as 12%.
    if text.endswith("%"):
        return clear_amount(cell, text[:-1]) and numeral(text[:-1] + "e-2")
    value = amount(cell, text)
    return value if value is not None and abs(value) <= 1 else None""",
    "clock": r'''def clock(cell, text):
    """The days in a time of day or a duration, or in text such as 07:50 or 26:10:30."""
    if isinstance(cell, (datetime.time, datetime.timedelta)):
        return amount(cell, text)
    found = re.fullmatch(r"(-?)(\d{1,6}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?", text, re.ASCII)
    seconds = found and int(found[2]) * 3600 + int(found[3]) * 60 + float(found[4] or 0)
    return found and (-seconds if found[1] else seconds) / 86400''',
    "duration": """def duration(days):
    return datetime.timedelta(seconds=round(days * 86400))""",
    "stamp": r'''def stamp(text, zone):
    """A date from its ISO spelling, or a period's first day; else None. `zone` is training's."""
    text = re.sub(r"^([12]\d{3})(\d\d)(\d\d)$", r"\1-\2-\3", text)
    if period := re.fullmatch(r"([12]\d{3})(-?Q|-?W|-?M|-(?=\d\d))(\d\d?)", text, re.ASCII):
        year, unit, count = int(period[1]), period[2][-1], int(period[3])
        if unit == "W":
            return datetime.datetime.fromisocalendar(year, count, 1)
        return datetime.datetime(year, 3 * count - 2 if unit == "Q" else count, 1)
    if not re.fullmatch(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?", text):
        return None
    date = datetime.datetime.fromisoformat(text)
    hours = date.utcoffset().total_seconds() / 3600 if date.tzinfo else None
    if hours == 0 and (zone == "local" or (zone == "british" and 3 < date.month < 10)):
        raise ValueError(f"{text!r} is in UTC, and training had local times")
    is_british_summer = hours == 1 and 3 <= date.month <= 10
    if hours and (zone == "utc" or (zone == "gmt" and not is_british_summer)):
        return date.astimezone(datetime.timezone.utc)
    return date''',
    "days": '''def days(cell, text, zone=None):
    """Days since 1970 by a date's own clock, from the date, its spelling, or that very number."""
    date = stamp(text, zone) if not hasattr(cell, "start_time") else cell.start_time
    if date is None:
        value = numeral(text) if isinstance(cell, numbers.Number) else None
        return value if value is not None and -719162 <= value < 2932897 else None
    return date.replace(tzinfo=datetime.timezone.utc).timestamp() / 86400''',
    "offset": '''def offset(cell, zone):
    """The hours by which a date is ahead of UTC, or NaN if it does not say."""
    date = stamp(spelt(cell), zone)
    return date.utcoffset().total_seconds() / 3600 if date and date.tzinfo else math.nan''',
    "moment": """def moment(days):
    return datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=round(days * 86400))""",
    "code": '''def code(cell, codes, alike, unseen):
    """A category's index. 1.0 may also stand for 1, and `alike` has the words of any case."""
    text = spelt(cell)
    value = numeral(text.replace(",", "."))
    found = codes.get(text, alike.get(value, alike.get(text.casefold(), unseen)))
    times = (datetime.date, datetime.time, datetime.timedelta)
    if found == unseen and isinstance(plain(cell), times):
        raise ValueError(f"give the category {cell!r} as text, spelt as it was in training")
    return found''',
    "letter": """def letter(cell, position):
    text = spelt(cell)
    return text[position] if 0 <= position < len(text) else " \"""",
    "dense": """def dense(weights, biases, source):
    return [sum(w * x for w, x in zip(row, source)) + b for row, b in zip(weights, biases)]""",
    "taken": """def taken(source, firsts, length, rise):
    return [source[first + n * rise] for first in firsts for n in range(length)]""",
    "pieces": '''def pieces(source, length, stride):
    """Lists of this length, of which `stride` at a time are interleaved."""
    span = length * stride
    starts = range(0, len(source), span)
    return [source[at + n : at + span : stride] for at in starts for n in range(stride)]''',
    "products": '''def products(left, right, rows, depth, columns, turned):
    """Multiplies two stacks of matrices. Each lies by rows, unless the left ones are turned."""
    across, down = pieces(left, depth, rows if turned else 1), pieces(right, depth, columns)
    return [
        sum(a * b for a, b in zip(row, down[n // rows * columns + column]))
        for n, row in enumerate(across)
        for column in range(columns)
    ]''',
    "guarded": """def guarded(function, *arguments):
    try:
        return function(*arguments)
    except OverflowError:
        return math.inf
    except ValueError:
        return math.nan""",
    "log": """def log(x):
    return math.log(x) if x > 0 else math.nan if x else -math.inf""",
    "divide": """def divide(a, b):
    return a / b if b else a * math.copysign(math.inf, b)""",
    "sigmoid": """def sigmoid(x):
    small = math.exp(-abs(x))
    return (1 if x >= 0 else small) / (1 + small)""",
    "softplus": """def softplus(x):
    return max(x, 0) + math.log1p(math.exp(-abs(x)))""",
}
_MODULES = ("datetime", "math", "numbers", "re", "unicodedata")
RESERVED = (*HELPERS, *_MODULES, "row", "earlier", "position", "i", "abs", "min", "max", "sum")
RESERVED += ("sorted", "range", "float", "len", "piece")
REDUCTIONS = {
    "sum": "sum({0})",
    "max": "max({0})",
    "second": "sorted({0})[-2]",
    "argmax": "{0}.index(max({0}))",
}


def _format_python_number(number: float) -> str:
    return repr(number).replace("inf", "math.inf").replace("nan", "math.nan")


DIALECT = Dialect(
    ARITHMETIC
    | {name: f"math.{name}({{0}})" for name in ("tanh", "erf")}
    | {x: f"guarded(math.{x}, {{0}})" for x in ("exp", "expm1", "log1p", "sqrt", "sin", "cos")}
    | {
        "power": "guarded(math.pow, {0}, {1})",
        "floor": "(({0}) // 1)",
        "divide": "divide({0}, {1})",
        "where": "({1} if {0} else {2})",
    },
    _format_python_number,
)


def write(model: ModelParts, name: str) -> bytes:
    """Returns the model as the source of a Python module."""
    program = program_of(model, reads_text=True)
    if program.picture or any(layer.axes for layer in model.network.layers):
        program = program.rewritten(lambda step: step, (*RESERVED, *python_arrays.RESERVED))
        return _ArrayModuleWriter(program, name).text().encode()
    return _ListModuleWriter(program.rewritten(expand_picture_step, RESERVED), name).text().encode()


class _ListModuleWriter:
    """Writes a module that works on lists of floats."""

    helpers, element = HELPERS, "{0}[{1}]"

    def __init__(self, program: ExportProgram, name: str) -> None:
        self.program, self.name = program, name
        self.tables: dict[str, str] = {}  # their names begin in capitals, unlike any step's
        self.numbers = {column: number for number, column in enumerate(program.columns, 1)}

    def text(self) -> str:
        lines = [line for step in self.program.steps for line in self._write_step(step)]
        results = self.program.results
        answers = [f"    {x}," for result in results for x in self._write_answer_entries(result)]
        body = "\n".join(f"    {line}" for line in [*lines, "return {", *answers, "}"])
        used = find_used_words(body, self.helpers)
        parts = [
            f'"""{self.name}: a neural network exported by nnspec, from raw values to answers."""',
            "\n".join(f"import {module}" for module in _MODULES if module in {*used, "math"}),
            self._write_preamble(),
            f"\n{self._write_signature()}\n{body}\n",
            *(f"{code}\n" for name, code in self.helpers.items() if name in used),
            *self.tables.values(),
        ]
        return "\n\n".join(parts) + "\n"

    def _write_preamble(self) -> str:
        given = [column for column in self.program.columns if not column.date]
        columns = (f"    {column.name!r}: {column.description!r}," for column in given)
        return "\n".join(["COLUMNS = {", *columns, "}"])

    def _write_signature(self) -> str:
        parameters, lines = ["row"], ["The answers for a mapping of COLUMNS. None is missing."]
        if history := self.program.history:
            parameters.append("earlier")
            earlier = "`earlier` has a row for each period before it in its series"
            lines.append(f"{earlier}, at least {history}.")
        if self.program.strings:
            parameters.append("position")
            lines.append("They are for the letter at `position`, counted from 0.")
        docstring = "\n\n    ".join(lines) + ("\n    " if len(lines) > 1 else "")
        return f'def predict({", ".join(parameters)}):\n    """{docstring}"""'

    def _write_step(self, step: Operation) -> list[str]:
        if not isinstance(step, op.Map):
            return [f"{step.name} = {self._write_expression(step)}"]
        kept, expression = steps.write_map_loop_body(step, DIALECT)
        if not kept:
            loop = f" for i in range({step.size})" if step.size > 1 else ""
            return [f"{step.name} = [{expression}{loop}]"]
        body = [f"    {line}" for line in [*kept, f"{step.name}.append({expression})"]]
        return [f"{step.name} = []", f"for i in range({step.size}):", *body]

    def _write_expression(self, step: Operation) -> str:
        match step:
            case op.Constant():
                return self._declare_list(f"VALUES_{step.name}", step.values)
            case op.Slice():
                return f"{step.source.name}[{step.start}:{step.start + step.size}]"
            case op.Join():
                parts = wrapped([f"*{source.name}" for source in step.sources], " " * 8)
                return f"[\n{parts}\n    ]"
            case op.Row():
                table = self._declare_list(f"TABLE_{step.name}", step.table)
                return f"{table}[int({step.source.name}[0])]"
            case steps.FixedDense():
                weights = self._declare_list(f"WEIGHTS_{step.name}", step.weights)
                biases = self._declare_list(f"BIASES_{step.name}", step.biases)
                return f"dense({weights}, {biases}, {step.source.name})"
            case op.Take(runs=(firsts, rise)):
                table = self._declare_list(f"FIRSTS_{step.name}", firsts)
                return f"taken({step.source.name}, {table}, {step.size // len(firsts)}, {rise})"
            case op.Reduce(size=1):
                return f"[{REDUCTIONS[step.reduction].format(step.source.name)}]"
            case op.Reduce(source=source):
                pieces = f"pieces({source.name}, {source.size // step.size}, {step.stride})"
                return f"[{REDUCTIONS[step.reduction].format('piece')} for piece in {pieces}]"
            case op.MatMul(sources=(left, right), shape=(_, rows, depth, columns)):
                shape = f"{rows}, {depth}, {columns}, turned={step.is_turned}"
                return f"products({left.name}, {right.name}, {shape})"
        assert isinstance(step, steps.CellLeaf)
        cell = self._write_cell_read(step)
        return f"[float(math.isnan({cell}))]" if isinstance(step, steps.Absent) else f"[{cell}]"

    def _write_cell_read(self, step: steps.CellLeaf) -> str:
        column = step.column
        row = f"earlier[-{step.back}]" if step.back else "row"
        if column.date:
            return f"offset({row}[{column.date!r}], {column.zone!r})"
        if not column.is_text:
            special = self._declare_dict("SPECIAL", column, {**column.spellings, **column.swaps})
            read = "clear_amount" if column.doubts_points else "amount"
            read = "flag" if column.takes_truths else read
            read = {"date": "days", "time": "clock", "share": "share"}.get(column.kind, read)
            if column.zone:
                read = f"lambda cell, text: days(cell, text, {column.zone!r})"
            return f"number({column.name!r}, {row}, {read}, {special})"
        cell, codes = f"{row}[{column.name!r}]", self._declare_dict("CODES", column, column.codes)
        if isinstance(step, steps.ReadLetter):
            position = f"position + {step.offset}".replace("+ -", "- ")
            return f"{codes}.get(letter({cell}, {position}), {column.unseen})"
        alike = self._declare_dict("ALIKE", column, column.alike)
        return f"code({cell}, {codes}, {alike}, {column.unseen})"

    def _declare_dict(self, role: str, column: ProgramColumn, entries: Mapping[Any, float]) -> str:
        name = f"{role}_{self.numbers[column]}"
        if name not in self.tables:
            items = wrapped(
                [f"{key!r}: {_format_python_number(x)}" for key, x in entries.items()], "    "
            )
            self.tables[name] = f"{name} = {{\n{items}\n}}" if entries else f"{name} = {{}}"
        return name

    def _write_answer_entries(self, result: ProgramResult) -> Iterator[str]:
        for index, title in enumerate(result.titles):
            value = self.element.format(result.source.name, index)
            if result.labels:
                labels = f"CLASSES_{self.program.results.index(result) + 1}"
                self.tables[labels] = f"{labels} = {list(result.labels)!r}"
                value = f"{labels}[int({value})]"
            elif result.unit:
                value = f"{'moment' if result.is_date else 'duration'}({value})"
            yield f"{title!r}: {value}"

    def _declare_list(self, name: str, values: Array) -> str:
        if values.ndim == 1:
            inside = wrapped(list(map(_format_python_number, values.tolist())), "    ")
        else:
            rows = (
                wrapped(list(map(_format_python_number, row)), " " * 5) for row in values.tolist()
            )
            inside = "\n".join(f"    [{row.strip(' ,')}]," for row in rows)
        self.tables[name] = f"{name} = [\n{inside}\n]"
        return name


class _ArrayModuleWriter(_ListModuleWriter):
    """Writes a module that works on NumPy's arrays, and may take a whole picture."""

    helpers, element = HELPERS | python_arrays.HELPERS, "float({0}[{1}])"

    def _write_preamble(self) -> str:
        return f"import numpy as np\n\n{super()._write_preamble()}"

    def _write_signature(self) -> str:
        signature = super()._write_signature()
        if self.program.columns == (self.program.picture,):
            signature = signature.replace("a mapping of", "a picture, or a mapping of")
        return f'@np.errstate(all="ignore")\n{signature}'

    def _write_step(self, step: Operation) -> list[str]:
        if isinstance(step, steps.ReadPicture):
            picture = step.column
            self.tables["PIXELS"] = f"PIXELS = [\n{wrapped(map(repr, picture.pixels), '    ')}\n]"
            return [f"{step.name} = pixels(row, {picture.name!r}, {picture.shape})"]
        if isinstance(step, steps.CellLeaf):
            return [f"{step.name} = np.array({self._write_expression(step)}, float)"]
        return python_arrays.write_step(step, self.tables)
