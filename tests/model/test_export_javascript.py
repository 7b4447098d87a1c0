"""The JavaScript export reads a cell as `predict` does, or throws where `predict` refuses."""

import json
import math
from datetime import date, timedelta

import numpy as np
import pytest

import nnspec
from nnspec.diagnostics import SpecError
from nnspec.model.export.javascript.library import load_library
from tests.model import consumers
from tests.model.cases import trained

BRIEFLY = "\nnetwork { hidden 3 tanh; init normal(0.3) }\nstop when epoch >= 0"
NAMES = [
    "__proto__",
    "constructor",
    "</script><!--",
    "a\"b'c\\",
    "`${x}`",
    "l\u2028m",
    "dense",
    "let",
]
NUMERALS = [
    *("2.400", "2,400", "1,5", "1.5", "1.234,5", "1,234.5", "1 200", "12,34,567", "−3", "(4)"),
    *("$1,200", "7 €", "12%", "0.5%", "0.1", "1e2", "1e999", "0x10", "1_000", "inf", "abc", "--1"),
    *("NA", " ? ", "", "true", "-200", "-200,0", "2020-01-01", 3, 0.25, -200, None),
]
DATES = [
    *("2021-03-04", "03/04/2021", "13/04/2021", "04/13/2021", "3.4.21", "21-03-04", "20210304"),
    *("4 March 2021", "Mar 4th, 2021", "4 de marzo de 2021", "4. März 2021", "Thu, 04 Mar 21"),
    *("2021-03", "2021Q2", "H2 2020", "2020-W53", "2021-W53", "2021-W09-4", "Feb-15", "Q1-21"),
    *("2021-03-04T10:30:15.5", "2021-03-04 7:05 pm", "2021-03-04 24:00", "2021-03-04 25:00"),
    *("2021-07-04T10:30Z", "2021-07-04T10:30+01:00", "2021-01-04 10:30 EST", "2021-01-04 1:30 CST"),
    *("2021-02-30", "2021", "soon", "", "NaT", 20210304, 18690),
]
TIMES = ["7:30", "07:30:15", "7:30 pm", "13:30 pm", "-1:15", "26:10:30", "7:61", "730", "", 0.5]
DAYS = [date(2020, 12, 20) + timedelta(9 * n) for n in range(30)]
# The reader's options, a column's cells in training, and the new cells.
COLUMNS = {
    "plain": ("", [f"{n}.25" for n in range(30)], NUMERALS),
    "whole": (", missing = [-200]", [f"{n * 99}" for n in range(30)], NUMERALS),
    "commas": ("", [f"1.{n % 10}50,5" for n in range(30)], NUMERALS),
    "stated": (', decimal = ","', [f"{n},5" for n in range(30)], NUMERALS),
    "dollars": ("", [f"$1,{n % 10}50.5" for n in range(30)], NUMERALS),
    "shares": ("", [f"{n}%" for n in range(30)], NUMERALS),
    "flags": ("", [f"{n % 2}" for n in range(30)], NUMERALS),
    "iso": ("", DAYS, DATES),
    "day first": ("", [f"{day:%d/%m/%Y}" for day in DAYS], DATES),
    "months": ("", [f"{date(2018 + n // 12, n % 12 + 1, 1):%b-%y}" for n in range(30)], DATES),
    "utc": (", zone = utc", [f"{day}T09:00+02:00" for day in DAYS], DATES),
    "local": ("", [f"{day}T09:00+02:00" for day in DAYS], DATES),
    "times": ("", [f"{n % 24}:{n + 10}" for n in range(30)], TIMES),
}
TRY_EACH = """
    const attempt = (call) => { try { return call(); } catch (error) { return error.message; } };
"""


def train(spec, **options):
    return nnspec.compile(spec + BRIEFLY, **options).run(engine="numpy").model


def test_cells_are_read_or_refused_as_predict_does(tmp_path):
    def answer(model, cell):
        rows = [{"x": cell}]
        if model.source.options.decimal and isinstance(cell, str):  # which is an option of files
            (rows := tmp_path / "new.csv").write_text(f"x;z\n{cell};z\n", "utf-8")
        try:
            return pytest.approx(model.predict(rows)["predicted_y"][0], abs=2e-6)
        except SpecError:
            return "refused"

    wanted = {}
    for name, (options, known, cells) in COLUMNS.items():
        lines = (f"{cell};{n * n % 31}\n" for n, cell in enumerate(known))
        (tmp_path / "rows.csv").write_text("x;y\n" + "".join(lines), "utf-8")
        spec = f'data csv("rows.csv"{options})\npredict y as number\ninputs x'
        model = train(spec + "\ntrain { precision double }", data_dir=tmp_path)
        model.export(tmp_path / f"{name}.mjs")
        wanted |= {(name, cell): answer(model, cell) for cell in cells}
    script = """
        report(await Promise.all(given.map(async ([name, x]) => {
          const { predict } = await import(`./${name}.mjs`);
          return attempt(() => predict({ x }).predicted_y);
        })));
    """
    answers = consumers.run_node(TRY_EACH + script, list(wanted), tmp_path)
    found = ["refused" if 'in column "x"' in str(x) else x for x in answers]
    pairs = zip(wanted.items(), found, strict=True)
    assert not [(case, right, x) for (case, right), x in pairs if x != right]


def test_names_stay_text_and_the_columns_are_those_of_predict(tmp_path):
    random = np.random.default_rng(0)
    data = {name: random.permutation(NAMES * 3).tolist() for name in NAMES}
    data["constructor"] = [n / 7 for n in range(24)]
    model = train('predict "</script><!--"', data=data)
    rows = [{name: cells[n] for name, cells in data.items()} for n in range(3)]
    [found] = consumers.javascript_answers([model], rows, tmp_path)
    wanted = model.predict([{name: row[name] for name in model.columns} for row in rows])
    assert found == [
        pytest.approx(dict(zip(wanted.dtype.names, row, strict=True)), abs=1e-6)
        for row in wanted.tolist()
    ]
    source = (tmp_path / "net0.mjs").read_text("ascii")
    assert "</" not in source and "<!" not in source
    script = """
        const { predict } = await import("./net0.mjs");
        const cells = Object.entries(given);
        const without = (name) => Object.fromEntries(cells.filter(([x]) => x !== name));
        const calls = [without("__proto__"), without("constructor"), new Map(cells)];
        report(calls.map((row) => attempt(() => predict(row))));
    """
    *errors, mapped = consumers.run_node(TRY_EACH + script, rows[0], tmp_path)
    assert [x.partition(";")[0] for x in errors] == [
        f"a row lacks the column {json.dumps(name)}" for name in NAMES[:2]
    ]
    assert mapped == found[0]


def test_a_wrong_call_throws_an_error_that_says_what_to_give(tmp_path):
    for name in ("lags", "window", "made"):
        trained(name).export(tmp_path / f"{name}.mjs")
    calls = {
        "lags.predict({}, [{}])": "earlier rows, oldest first: at least 3",
        "letters.predict({ word: 'ab', a: 1 })": "the position of a letter",
        "letters.predict(null, 0)": "a row must be an object",
        "letters.predict({ word: 'ab', a: [1] }, 0)": "must be a string or a number",
        "letters.predict({ word: 'ab', a: Infinity }, 0)": 'Infinity in column "a" is not a number',
        "made.predict({ ...given, when: new Date(0) })": "depends on the time zone",
    }
    script = f"""
        const lags = await import("./lags.mjs"), made = await import("./made.mjs");
        const letters = await import("./window.mjs");
        report([{", ".join(f"attempt(() => {call})" for call in calls)}]);
    """
    row = dict.fromkeys(trained("made").columns, "")
    messages = consumers.run_node(TRY_EACH + script, row, tmp_path)
    for message, part in zip(messages, calls.values(), strict=True):
        assert part in message


def test_a_picture_may_be_flat_or_nested_or_named_or_a_canvas_image(tmp_path):
    from PIL import Image

    random = np.random.default_rng(0)
    pixels = [f"p{n}" for n in range(12)]
    data = dict(zip([*pixels, "y"], random.uniform(0, 255, (13, 20)), strict=True))
    spec = "predict y\nnetwork { shape [3, 4]; layer conv(2, size = 2) }\nstop when epoch >= 0"
    model = nnspec.compile(spec, data=data).run(engine="numpy").model
    model.export(tmp_path / "net.mjs")
    image = Image.fromarray(random.integers(0, 256, (3, 4, 4), np.uint8))
    grey = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("L")
    row = dict(zip(pixels, np.ravel(grey).tolist(), strict=True))
    script = """
        const { predict } = await import("./net.mjs");
        const [row, rgba] = given, flat = Object.values(row);
        const nest = (n) => Array.from({ length: 12 / n }, (_, i) => flat.slice(i * n, i * n + n));
        const image = { width: 4, height: 3, data: Uint8ClampedArray.from(rgba) };
        const pictures = [row, Uint8Array.from(flat), { picture: nest(4) }, image, nest(3), {}];
        report(pictures.map((picture) => attempt(() => predict(picture).predicted_y)));
    """
    given = row, np.ravel(image).tolist()
    *found, turned, lacking = consumers.run_node(TRY_EACH + script, given, tmp_path)
    assert found == pytest.approx([model.predict([row])["predicted_y"][0]] * 4, rel=1e-5)
    assert turned.endswith("shape 4 by 3, and must be 3 by 4 by 1") and '"picture"' in lacking


def test_erf_has_nearly_every_digit(tmp_path):
    values = [0, 1e-300, *np.linspace(-7, 7, 141)]
    found = consumers.run_node(load_library()["erf"] + "report(given.map(erf))", values, tmp_path)
    assert found == pytest.approx(list(map(math.erf, values)), rel=4e-15, abs=0)


def test_a_module_holds_only_the_helpers_that_it_calls(tmp_path):
    trained("perceptron").export(tmp_path / "net.js")
    source = (tmp_path / "net.js").read_text()
    assert "function dense" in source
    assert not any(word in source for word in ("import ", "convolve", "parseDate"))
