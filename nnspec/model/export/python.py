"""A Python module that needs only the standard library."""

import re
from collections.abc import Iterator

from nnspec.arrays import Floats
from nnspec.model.export import steps
from nnspec.model.export.infix import ARITHMETIC, Dialect, wrap
from nnspec.model.export.program import program_of
from nnspec.model.export.steps import Program, Result, Vector
from nnspec.model.model import Model
from nnspec.table.numerals import ABSENT

# Only those that a program calls are written. Like NumPy, they never raise for a number.
HELPERS = {
    "number": f'''def number(value):
    """A float, which is NaN for a missing value."""
    if value is None or str(value).strip().lower() in {("", "?", *sorted(ABSENT))}:
        return math.nan
    return float(value)''',
    "days": '''def days(value):
    """Days since 1970, from a date, its ISO spelling, or that very number."""
    try:
        return number(value)
    except (TypeError, ValueError):
        moment = datetime.datetime.fromisoformat(str(value).strip())
        return moment.replace(tzinfo=moment.tzinfo or datetime.timezone.utc).timestamp() / 86400''',
    "moment": """def moment(days):
    return datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=round(days * 86400))""",
    "code": '''def code(value, codes, unseen):
    """A category's index. 1.0 also stands for 1, and True for true."""
    text = "" if value is None or value != value else str(value).strip()
    truths = [text.lower(), text.title(), text.upper()] * (text.lower() in ("true", "false"))
    whole = text[:-2] if text.endswith(".0") else text + ".0"
    return next((codes[each] for each in [text, whole, *truths] if each in codes), unseen)''',
    "letter": """def letter(text, position):
    return text[position] if 0 <= position < len(text) else " \"""",
    "dense": """def dense(weights, biases, source):
    return [sum(w * x for w, x in zip(row, source)) + b for row, b in zip(weights, biases)]""",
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
RESERVED = (*HELPERS, "math", "row", "earlier", "position", "i", "abs", "min", "max", "sum")
RESERVED += ("sorted", "range", "float", "len")
REDUCTIONS = {
    "sum": "sum({0})",
    "max": "max({0})",
    "second": "sorted({0})[-2]",
    "argmax": "{0}.index(max({0}))",
}


def _literal(number: float) -> str:
    return repr(number).replace("inf", "math.inf").replace("nan", "math.nan")


DIALECT = Dialect(
    ARITHMETIC
    | {name: f"math.{name}({{0}})" for name in ("tanh", "erf")}
    | {
        name: f"guarded(math.{name}, {{0}})"
        for name in ("exp", "expm1", "log1p", "sqrt", "sin", "cos")
    }
    | {
        "power": "guarded(math.pow, {0}, {1})",
        "floor": "(({0}) // 1)",
        "divide": "divide({0}, {1})",
        "and": "({0} and {1})",
        "or": "({0} or {1})",
        "not": "(not {0})",
        "where": "({1} if {0} else {2})",
    },
    _literal,
)


def write(model: Model, name: str) -> bytes:
    return _Module(program_of(model, RESERVED), name).text().encode()


class _Module:
    def __init__(self, program: Program, name: str) -> None:
        self.program, self.name = program, name
        self.tables: dict[str, str] = {}  # their names begin in capitals, unlike any step's

    def text(self) -> str:
        lines = [line for step in self.program.steps for line in self._step(step)]
        answers = [f"    {entry}," for each in self.program.results for entry in self._answer(each)]
        body = "\n".join(f"    {line}" for line in [*lines, "return {", *answers, "}"])
        calls = set(re.findall(r"(\w+)\(", body))
        calls |= {"number"} if "days" in calls else set()
        columns = (f"    {each.name!r}: {each.description!r}," for each in self.program.columns)
        parts = [
            f'"""{self.name}: a neural network exported by nnspec, from raw values to answers."""',
            "import datetime\nimport math" if calls & {"days", "moment"} else "import math",
            "\n".join(["COLUMNS = {", *columns, "}"]),
            f"\n{self._heading()}\n{body}\n",
            *(f"{code}\n" for name, code in HELPERS.items() if name in calls),
            *self.tables.values(),
        ]
        return "\n\n".join(parts) + "\n"

    def _heading(self) -> str:
        parameters, lines = ["row"], ["The answers for a mapping of COLUMNS. None is missing."]
        if history := self.program.history:
            parameters.append("earlier")
            lines.append(f"`earlier` lists the rows before it in time order, at least {history}.")
        if self.program.strings:
            parameters.append("position")
            lines.append("They are for the letter at `position`, counted from 0.")
        docstring = "\n\n    ".join(lines) + "\n    " * (len(lines) > 1)
        return f'def predict({", ".join(parameters)}):\n    """{docstring}"""'

    def _step(self, step: Vector) -> Iterator[str]:
        if not isinstance(step, steps.Map):
            yield f"{step.name} = {self._list(step)}"
            return
        kept, expression = DIALECT.in_loop(step)
        if kept:
            yield from [f"{step.name} = []", f"for i in range({step.size}):"]
            yield from (f"    {assignment}" for assignment in kept)
            yield f"    {step.name}.append({expression})"
        else:
            loop = f" for i in range({step.size})" if step.size > 1 else ""
            yield f"{step.name} = [{expression}{loop}]"

    def _list(self, step: Vector) -> str:
        match step:
            case steps.Constant():
                return self._numbers(f"VALUES_{step.name}", step.values)
            case steps.Slice():
                return f"{step.source.name}[{step.start}:{step.start + step.size}]"
            case steps.Join():
                return f"[\n{wrap([f'*{each.name}' for each in step.parts], ' ' * 8)}\n    ]"
            case steps.Row():
                table = self._numbers(f"TABLE_{step.name}", step.table)
                return f"{table}[int({step.index.name}[0])]"
            case steps.Dense():
                weights = self._numbers(f"WEIGHTS_{step.name}", step.weights)
                biases = self._numbers(f"BIASES_{step.name}", step.biases)
                return f"dense({weights}, {biases}, {step.source.name})"
            case steps.Reduce():
                return f"[{REDUCTIONS[step.operation].format(step.source.name)}]"
        assert isinstance(step, steps.Read | steps.Absent | steps.Letter)
        return f"[{self._read(step)}]"

    def _read(self, step: steps.Read | steps.Absent | steps.Letter) -> str:
        column = step.column
        back = 0 if isinstance(step, steps.Letter) else step.back
        cell = f"{f'earlier[-{back}]' if back else 'row'}[{column.name!r}]"
        if column.kind in ("number", "date"):
            value = f"{'days' if column.kind == 'date' else 'number'}({cell})"
            return f"float(math.isnan({value}))" if isinstance(step, steps.Absent) else value
        items = [f"{label!r}: {code}" for label, code in column.codes.items()]
        codes = f"CODES_{self.program.columns.index(column) + 1}"
        self.tables[codes] = f"{codes} = {{\n{wrap(items, '    ')}\n}}"
        if isinstance(step, steps.Letter):
            position = f"position + {step.offset}".replace("+ -", "- ")
            return f"{codes}.get(letter({cell}, {position}), {column.unseen})"
        return f"code({cell}, {codes}, {column.unseen})"

    def _answer(self, result: Result) -> Iterator[str]:
        for index, title in enumerate(result.titles):
            value = f"{result.source.name}[{index}]"
            if result.labels:
                labels = f"CLASSES_{self.program.results.index(result) + 1}"
                self.tables[labels] = f"{labels} = {list(result.labels)!r}"
                value = f"{labels}[int({value})]"
            yield f"{title!r}: {f'moment({value})' if result.is_date else value}"

    def _numbers(self, name: str, values: Floats) -> str:
        if values.ndim == 1:
            inside = wrap(list(map(_literal, values.tolist())), "    ")
        else:
            rows = (wrap(list(map(_literal, row)), " " * 5).strip(" ,") for row in values.tolist())
            inside = "\n".join(f"    [{row}]," for row in rows)
        self.tables[name] = f"{name} = [\n{inside}\n]"
        return name
