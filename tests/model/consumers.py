"""Runs each exported format in the program that is meant to read it.

Each function gives, for every example that has an answer, its values in the order of `predict`.
"""

import json
import math
import re
import shutil
import subprocess
import sys
from contextlib import closing
from datetime import date, datetime, timedelta

import numpy as np
import pytest

from nnspec.model.export.names import UniqueNames
from nnspec.model.export.program import program_of

EPOCH = datetime(1970, 1, 1)


def examples_of(program, rows):
    """Each example's row and letter."""
    indexes = range(program.history, len(rows))
    if not program.strings:
        return [(index, None) for index in indexes]
    return [(i, letter) for i in indexes for letter in range(len(rows[i][program.strings[0].name]))]


def raw(column, row):
    if column.pixels:
        return np.reshape([float(row[name] or "nan") for name in column.pixels], column.shape)
    text = row[column.name]
    if column.kind in ("category", "string"):
        return text
    if text in ("", "?"):
        return math.nan
    if column.kind == "date":
        return (datetime.fromisoformat(text) - EPOCH) / timedelta(1)
    return float(text)


def onnx(model, rows, folder, precision="double"):
    import onnx
    import onnxruntime

    model.export(path := folder / "model.onnx", precision)
    onnx.checker.check_model(path, full_check=True)
    session, program = onnxruntime.InferenceSession(path), program_of(model)
    batches = [rows]
    if program.strings:
        name = program.strings[0].name
        batches = [[row | {name: letter} for letter in row[name]] for row in rows]
    answers = []
    for batch in batches:
        feed = {each.name: np.array([raw(each, row) for row in batch]) for each in program.columns}
        singles = [each.name for each in session.get_inputs() if each.type == "tensor(float)"]
        feed |= {name: feed[name].astype(np.float32) for name in singles}
        outputs = [each.reshape(len(each), -1).astype(object) for each in session.run(None, feed)]
        answers += np.hstack(outputs).tolist()
    return answers


def c(model, rows, folder, precision="double"):
    def literal(value):
        if isinstance(value, str):
            return '"' + "".join(f"\\{byte:03o}" for byte in value.encode()) + '"' if value else "0"
        if isinstance(value, np.ndarray):
            return "{" + ", ".join(map(literal, value.ravel().tolist())) + "}"
        return "NAN" if math.isnan(value) else repr(value)

    model.export(folder / "net.c", precision)
    program, names, prints = program_of(model), UniqueNames(), []
    for result in program.results:
        field = "answer." + names.reserve(result.name)
        parts = [f"{field}[{n}]" for n in range(len(result.titles))] if result.by_class else [field]
        prints += [f'printf("{"%s" if result.labels else "%.17g"}\\t", {each});' for each in parts]
    table = ",\n".join(
        "{" + ", ".join(literal(raw(c, row)) for c in program.columns) + "}" for row in rows
    )
    calls = [
        f"net_predict(rows + {index}, {'' if letter is None else f'{letter}, '}&answer); show();"
        for index, letter in examples_of(program, rows)
    ]
    (folder / "main.c").write_text(f"""
        #include <math.h>
        #include <stdio.h>
        #define NET_DECLARATIONS_ONLY
        #include "net.c"
        static const net_row rows[] = {{{table}}};
        static net_answer answer;
        static void show(void) {{ {" ".join(prints)} puts(""); }}
        int main(void) {{ {" ".join(calls)} return 0; }}
    """)
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["gcc", *strict, "main.c", "net.c", "-lm", "-o", "main"], cwd=folder, check=True)
    printed = subprocess.check_output([folder / "main"], encoding="utf-8")
    return [line.split("\t")[:-1] for line in printed.splitlines()]


def calls_of(program, rows):
    """The arguments of `predict` for each example, in Python or JavaScript."""
    calls = [
        [rows[index], *[rows[:index]] * bool(program.history), *[letter] * (letter is not None)]
        for index, letter in examples_of(program, rows)
    ]
    if picture := program.picture:
        for call in calls:
            cells = {name: x for name, x in call[0].items() if name not in picture.pixels}
            pixels = raw(picture, call[0])
            call[0] = cells | {picture.name: np.where(np.isnan(pixels), None, pixels).tolist()}
    return calls


def python(model, rows, folder):
    model.export(folder / "net.py")
    calls = calls_of(program_of(model), rows)
    script = """
import datetime, json, runpy, sys
predict = runpy.run_path("net.py")["predict"]
days = lambda moment: (moment - datetime.datetime(1970, 1, 1)).total_seconds() / 86400
print(json.dumps([list(predict(*call).values()) for call in json.load(sys.stdin)], default=days))
"""
    packages = [] if model.network.input_shape else ["-S"]  # only pictures may need any
    command = [sys.executable, "-I", *packages, "-W", "error", "-c", script]
    return json.loads(
        subprocess.check_output(command, input=json.dumps(calls).encode(), cwd=folder)
    )


def run_node(script, given, folder):
    """Runs a module's text with the value `given`, and returns what it gives to `report`."""
    if not shutil.which("node"):
        pytest.skip("needs Node")
    preamble = """
        const given = JSON.parse((await import("node:fs")).readFileSync(0, "utf8"));
        const report = (value) => console.log(JSON.stringify(value));
    """
    command = ["node", "--input-type=module", "--eval", preamble + script]
    return json.loads(
        subprocess.check_output(command, input=json.dumps(given).encode(), cwd=folder)
    )


def javascript_answers(models, rows, folder):
    """Each model's answers as the objects that Node gives, from one process for them all."""
    calls = []
    for number, model in enumerate(models):
        model.export(folder / f"net{number}.mjs")
        calls.append(calls_of(program_of(model), rows))
    script = """
        report(await Promise.all(given.map(async (calls, number) => {
          const { predict } = await import(`./net${number}.mjs`);
          return calls.map((call) => predict(...call));
        })));
    """
    return run_node(script, calls, folder)


def javascript_batch(models, rows, folder):
    def value(result, cell):
        if cell is None:
            return "" if result.labels else math.nan
        return (datetime.fromisoformat(cell) - EPOCH) / timedelta(1) if result.is_date else cell

    found = []
    for model, answers in zip(models, javascript_answers(models, rows, folder), strict=True):
        titled = [(x, title) for x in program_of(model).results for title in x.titles]
        found.append([[value(x, answer[title]) for x, title in titled] for answer in answers])
    return found


def javascript(model, rows, folder):
    return javascript_batch([model], rows, folder)[0]


def equations(model, rows, folder):
    """Works each line as its notation says."""
    model.export(path := folder / "net.txt")
    lines = [line for line in path.read_text("utf-8").splitlines() if line and line[0] != "#"]
    string = r'"(?:[^"\\]|\\.)*"'
    renamed = {"if(": "choose("}
    code = "\n".join(re.sub(rf"^({string}) =", r"answers[\1] =", line) for line in lines)
    code = re.sub(
        rf"{string}|\bif\(|(?<=\w)\[(\d+)\]",
        lambda found: f"__{found[1]}" if found[1] else renamed.get(found[0], found[0]),
        code,
    )
    program = program_of(model, by_column=True)
    compiled, answers = compile(code, "net.txt", "exec"), []
    for index, letter in examples_of(program, rows):
        names = _notation({each.name: each for each in program.columns}, rows, index, letter)
        with np.errstate(all="ignore"):
            exec(compiled, names)
        answers.append(list(names["answers"].values()))
    return answers


def _notation(columns, rows, index, letter):
    def code(value, *labels):
        return labels.index(value) if value in labels else len(labels) + (value not in ("", "?"))

    def back(name, count):
        value = raw(columns[name], rows[index - count])
        return value if isinstance(value, str) else np.float64(value)

    functions = ["exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "sqrt", "floor", "pow"]
    return {name: getattr(np, name) for name in functions} | {
        "answers": {},
        "back": back,
        "column": lambda name: back(name, 0),
        "code": code,
        "letter": lambda text, n: text[letter + n] if 0 <= letter + n < len(text) else " ",
        "missing": lambda x: float(math.isnan(x)),
        "choose": lambda test, a, b: a if test else b,
        "pick": lambda i, *options: options[int(i)],
        "argmax": lambda *values: np.argmax(values),
        "second": lambda *values: sorted(values)[-2],
        "sum": lambda *values: sum(values),
        "max": lambda *values: max(values),
        "erf": math.erf,
        "inf": math.inf,
        "nan": math.nan,
        "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "softplus": lambda x: np.logaddexp(0, x),
    }


def fill_workbook(model, rows, path):
    """Types the rows in, as a user would."""
    import openpyxl

    model.export(path)
    book, program = openpyxl.load_workbook(path), program_of(model, by_column=True)
    typed = [(index, None) for index in range(program.history)] + examples_of(program, rows)
    for line, (index, letter) in enumerate(typed, 2):
        for place, column in enumerate(program.columns, 1):
            text, cell = rows[index][column.name], book["Predict"].cell(line, place)
            if column.kind in ("category", "string") or text == "?":
                cell.value, cell.data_type = text, "s"
            elif text:
                cell.value = datetime.fromisoformat(text) if column.kind == "date" else float(text)
        if letter is not None:
            book["Predict"].cell(line, len(program.columns) + 1, letter + 1)
    book["Predict"].delete_rows(len(typed) + 2, 1000)
    book.save(path)


def recalculate(paths, folder):
    profile = f"-env:UserInstallation={(folder / 'profile').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", "xlsx", "--outdir", folder, *paths]
    subprocess.run(command, check=True, capture_output=True)


def read_workbook(model, path):
    import openpyxl

    def value(cell):
        if isinstance(cell, date):
            return (datetime.fromisoformat(cell.isoformat()) - EPOCH).total_seconds() / 86400
        return cell

    program = program_of(model, by_column=True)
    first = len(program.columns) + bool(program.strings)
    count = sum(len(result.titles) for result in program.results)
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
        lines = list(book["Predict"].values)
    return [list(map(value, line[first : first + count])) for line in lines[1 + program.history :]]
