"""A cell of new rows means the same, whatever stands above and below it."""

import datetime
import io

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

import nnspec
from nnspec.report.console import render_table
from nnspec.views.text import TextTable

LINEAR = "network { output linear }\nstop when epoch >= 0\n"
IDENTITY = """
split { test none; validation none }
network { output linear { weights [[1]]; biases [0] } }
stop when epoch >= 0
"""


def train(spec, data):
    return nnspec.compile(spec, data=data).run(jobs=1, engine="numpy").model


def make_shops(*names):
    walk = np.random.default_rng(0).normal(size=(len(names), 40)).cumsum(axis=1)
    days = pd.date_range("2024-01-01", periods=40)
    return pd.concat(
        [pd.DataFrame({"day": days, "shop": x, "y": y}) for x, y in zip(names, walk, strict=True)],
        ignore_index=True,
    )


@pytest.mark.parametrize("name", ["Oslo", "Paris"])
def test_a_series_may_be_spelt_in_any_case(name, tmp_path):
    spec = "time day per shop\npredict y\ninputs lags(y, 2)\n" + LINEAR
    train(spec, make_shops("Oslo", "Rome")).save(tmp_path / "m.safetensors")
    model, rows = nnspec.load(tmp_path / "m.safetensors"), make_shops(name)
    rows.loc[39, "y"] = np.nan
    untidy = rows.copy()
    untidy.loc[[10, 38], "shop"] = name.lower(), name.upper()
    np.testing.assert_array_equal(
        model.predict(untidy).predicted_y, model.predict(rows).predicted_y
    )
    assert model.evaluate(untidy)["rmse"] == model.evaluate(rows)["rmse"]


@pytest.mark.filterwarnings("ignore::nnspec.SpecWarning")
def test_series_that_training_told_apart_by_case_stay_apart():
    rows = make_shops("a", "A")
    model = train("time day per shop\npredict y\ninputs lags(y, 1)\n" + LINEAR, rows)
    with pytest.warns(nnspec.SpecWarning, match="kept apart"):
        together = model.predict(rows).predicted_y
    np.testing.assert_array_equal(together[40:], model.predict(rows[40:]).predicted_y)
    with pytest.warns(nnspec.SpecWarning, match="kept apart"):
        model.evaluate(rows)


@pytest.mark.filterwarnings("ignore::nnspec.SpecWarning")
@pytest.mark.parametrize(
    ("formula", "expected"),
    [  # y is i², without 20 and 21: so 361 there as seen from 22, and later 402 and 443
        ("lag(change(y), 1)", [0, 41, 45]),
        ("lag(change(y), 2)", [0, 41, 41]),
        ("lag(step, 3)", [37, 41, 41]),
        ("lag(lag(y, 1), 2)", [361, 402, 443]),
        ("change(lag(y, 1))", [0, 41, 45]),
        ("lag(change(change(y)), 3)", [2, 4, 0]),
    ],
)
def test_a_gap_is_filled_only_in_the_column_beneath(formula, expected):
    rows = pd.DataFrame({"i": range(60), "y": np.arange(60.0) ** 2, "t": np.sin(range(60))})
    lets = f"let step = change(y)\nlet q = {formula}"
    model = train(f"time i\n{lets}\npredict t\ninputs q" + IDENTITY, rows)
    for gappy in rows.drop(index=[20, 21]), rows.assign(y=rows.y.mask(rows.i.isin([20, 21]))):
        np.testing.assert_allclose(model.predict(gappy).predicted_t.loc[22:24], expected, atol=1e-4)


@pytest.fixture(scope="module")
def model():
    random = np.random.default_rng(0)
    columns = {"x": random.normal(size=60), "y": random.normal(size=60)}
    columns |= {"bit": random.integers(0, 2, 60), "garage": ["None", "Single", "Single"] * 20}
    columns["at"] = [f"{hour:02}:30" for hour in random.integers(0, 24, 60)]
    return train("predict y\n" + LINEAR, columns)


ROW = {"x": 0.5, "bit": 1, "at": datetime.time(6), "garage": "None"}


@pytest.mark.parametrize(
    ("name", "cell"),
    [("bit", True), ("bit", np.True_), ("bit", "True"), ("at", "06:00"), ("x", "0.5")],
)
def test_a_cell_that_is_accepted_alone_is_accepted_among_others(model, name, cell):
    [expected] = model.predict([ROW])["predicted_y"]
    for others in range(3):
        answers = model.predict([ROW | {name: cell}, *[ROW] * others])["predicted_y"]
        np.testing.assert_allclose(answers, expected, rtol=1e-6)


@pytest.mark.parametrize("cell", [True, np.True_, "True"])
@pytest.mark.parametrize("others", [0, 2])
def test_a_truth_is_never_an_amount(model, cell, others):
    with pytest.raises(nnspec.SpecError, match="`True` in column `x`") as fault:
        model.predict([*[ROW] * others, ROW | {"x": cell}])
    assert fault.value.diagnostics[0].span.line == others + 1


def test_a_typed_number_never_passes_for_thousands(model):
    with pytest.raises(nnspec.SpecError, match="not a number like the rest"):
        model.predict([ROW | {"x": 1.255}, ROW | {"x": "1,5"}])


def test_a_class_named_none_is_scored_even_alone():
    columns = {"x": np.sin(range(40)), "garage": ["None", "Single"] * 20}
    model = train("predict garage\nnetwork { hidden 2 tanh }\nstop when epoch >= 0", columns)
    assert model.evaluate({"x": [0.1, 0.2], "garage": ["None", "None"]})["rows"] == 2


def test_explain_shows_the_label_none(model, tmp_path, cli):
    model.save(tmp_path / "m.safetensors")
    values = ["None", "?", "Single"]
    pd.DataFrame([ROW | {"garage": x} for x in values]).to_csv(tmp_path / "new.csv", index=False)
    for row, value in enumerate(values, 1):
        text = cli("explain", "m.safetensors", "new.csv", "--row", row).stdout
        [line] = [line for line in text.splitlines() if line.startswith("garage")]
        assert line.split()[-2:] == [value, "Single"]


def test_predict_copies_the_numbers_of_a_workbook(model, tmp_path, cli):
    model.save(tmp_path / "m.safetensors")
    rows = [ROW | {"x": x, "at": "06:00"} for x in (6.096, 258, 1.255)]
    pd.DataFrame(rows).to_excel(tmp_path / "new.xlsx", index=False)
    lines = cli("predict", "m.safetensors", "new.xlsx").stdout.splitlines()
    assert [line.split(",")[0] for line in lines] == ["x", "6.096", "258", "1.255"]
    answers = [float(line.split(",")[-1]) for line in lines[1:]]
    np.testing.assert_allclose(answers, model.predict(rows)["predicted_y"], rtol=1e-5)


def test_a_bar_stays_on_one_line():
    bar, moment = " " * 10 + "│" + "█" * 10, "2020-07-28 20:00:00"
    table = TextTable([""] * 4, [["x", bar, moment, moment]], left_columns=2, drawn_columns=[1])
    console = Console(file=io.StringIO(), width=60)
    console.print(render_table(table))
    assert bar in console.file.getvalue()


@pytest.mark.parametrize(("gappy", "named"), [("b", "for `b`"), ("ab", "for one of `a`, `b`")])
def test_the_note_names_only_the_targets_that_have_gaps(gappy, named):
    columns = dict(zip("xabc", np.random.default_rng(0).normal(size=(4, 60)), strict=True))
    for start, name in enumerate(gappy):
        columns[name][start : 10 : len(gappy)] = np.nan
    notes = nnspec.compile("predict a, b, c\n" + LINEAR, data=columns).diagnostics
    assert f"left out 10 rows with no value {named}" in [note.message for note in notes]
