"""Warnings on new rows: one for each cause, in the user's own columns, and none without cause."""

import warnings

import numpy as np
import pandas as pd
import pytest

import nnspec

A, B, C = np.random.default_rng(0).uniform(1, 9, (3, 500))
ROWS = pd.DataFrame({"a": A, "b": A + B / 100, "c": C, "k": [*"pq"] * 250, "y": A * C})
ROWS["m"] = [*"rrss"] * 125
USUAL = {"a": 5.0, "b": 5.05, "c": 5.0, "k": "p", "m": "r"}
LETS = "let ratio = a / b; let gap = a - b; let pair = cross(k, m)"


def train(text, rows=ROWS):
    text = f"predict y; {text}; network {{ output linear }}; stop when epoch >= 1"
    with warnings.catch_warnings(action="ignore"):
        return nnspec.compile(text, data=rows).run(engine="numpy").model


def warned(call, rows):
    with warnings.catch_warnings(record=True, action="always") as found:
        call(rows)
    return [warning.message.diagnostic for warning in found]


@pytest.fixture(scope="module")
def model():
    return train(LETS)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"a": None}, "`a` has 1 missing value, and training had none"),
        ({"a": 900.0}, "`a` has 1 value far outside"),
        ({"k": None}, "`k` has 1 missing value"),
        ({"k": "new"}, "`k` has 1 value that training never saw"),
    ],
)
def test_one_cause_gives_one_warning(model, cells, message):
    row = USUAL | cells
    table = pd.DataFrame([row | {"y": 1.0}, USUAL | {"y": 2.0}])
    for call, rows in ((model.predict, row), (model.predict, table), (model.evaluate, table)):
        [found] = warned(call, rows)
        assert found.message.startswith(message)


def test_a_column_that_only_formulas_read_is_named_once():
    model = train(f"{LETS}; inputs ratio, gap")
    [found] = warned(model.predict, USUAL | {"a": None})
    assert found.message == "`a` has 1 missing value, and training had none"


def test_a_formula_that_fails_is_no_gap_as_well():
    [found] = warned(train("let r = a / b; inputs r").predict, {"a": 1, "b": 0})
    assert found.code == "not-computable"


def test_a_far_made_column_says_how_it_is_made(model):
    found = warned(model.predict, USUAL | {"b": 2.0})
    assert [x.help.partition(";")[0] for x in found] == [
        "it is made as `a / b`",
        "it is made as `a - b`",
    ]


def test_gaps_as_common_as_in_training_are_no_surprise(cli, tmp_path):
    rows = ROWS.assign(a=ROWS["a"].mask(ROWS.index % 50 == 1))
    model = train(LETS, rows)
    assert warned(model.evaluate, rows) == warned(model.predict, rows) == []
    rows.loc[100:200, "a"], rows.loc[5, "c"] = np.nan, 900
    assert [x.code for x in warned(model.evaluate, rows)] == ["unseen-gap", "far-value"]

    model.save(tmp_path / "m.safetensors")
    rows.to_csv(tmp_path / "rows.csv", index=False)
    for options in ((), ("--json",)):
        explain = "explain", "m.safetensors", "rows.csv", *options, "--row"
        assert "warning" not in cli(*explain, "3").stderr
        said = cli(*explain, "2").stderr
        assert "`a` has 1 missing value" in said and "`c`" not in said
