"""Tables with a column for each period, against the same series as rows."""

import re

import numpy as np
import pandas as pd
import pytest

import nnspec
from nnspec.diagnostics import SpecError

SPEC = """time month per shop; predict sales; inputs lags(sales, 2)
network { output linear }; stop when epoch >= 2; split { test last 2; validation none }"""
MONTHS = pd.period_range("2020-01", periods=14, freq="M")

pytestmark = pytest.mark.filterwarnings("ignore:.*(far outside|training had none)")


def make_wide(headings):
    sales = np.random.default_rng(0).uniform(10, 90, (3, len(headings))).round(1)
    sales[1, :3] = sales[2, 6] = np.nan
    wide = pd.DataFrame(sales, columns=list(headings))
    return pd.concat([pd.DataFrame({"shop": ["a", "b", "c"]}), wide], axis=1)


def run(text):
    return nnspec.compile(text).run(engine="numpy")


@pytest.mark.parametrize(
    "headings",
    [
        MONTHS.astype(str),
        MONTHS.strftime("%b-%y"),
        MONTHS.strftime("%d/%m/%Y")[::-1],
        pd.period_range("2020Q1", periods=14, freq="Q").strftime("Q%q %Y"),
        [str(year) for year in range(2005, 2019)],
    ],
    ids=lambda headings: headings[0],
)
def test_the_refusals_line_reads_the_table_as_its_rows_would_be(headings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wide = make_wide(headings)
    wide.to_csv("wide.csv", index=False)
    wide.melt("shop", var_name="month", value_name="sales").dropna().to_csv("long.csv", index=False)
    with pytest.raises(SpecError, match="but one for each period") as refusal:
        run(f'data "wide.csv"\n{SPEC}')
    [line] = re.findall("`(data .*)`", str(refusal.value))
    ours, theirs = run(f"{line}\n{SPEC}"), run(f'data "long.csv"\n{SPEC}')
    assert ours.scores["test"]["mase"] == pytest.approx(theirs.scores["test"]["mase"])
    ours.model.save("model.safetensors")
    model, expected = nnspec.load("model.safetensors"), theirs.model.forecast("long.csv", 2)
    for data in ("wide.csv", "long.csv", wide):
        coming = model.forecast(data, 2)
        assert list(coming["month"]) == list(expected["month"])
        assert list(coming["predicted_sales"]) == pytest.approx(expected["predicted_sales"])
    is_newest_first = "/" in headings[0]  # and then the empty cells end their series
    assert len(model.predict("wide.csv")) == 3 * 14 - 3 * (not is_newest_first)


def test_a_total_is_no_input_and_a_period_may_still_be_a_target(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wide = make_wide(MONTHS.astype(str))
    wide.assign(total=wide.sum(axis=1, numeric_only=True)).to_excel("wide.xlsx", index=False)
    start = 'data excel("wide.xlsx", periods = [month, sales]); predict sales; network { output }'
    assert nnspec.compile(start).plan.input_columns == ["shop", "month"]
    plain = 'data "wide.xlsx"; predict "2021-02"; inputs "2021-01"; network { output }'
    assert nnspec.compile(plain).plan.input_columns == ["2021-01"]


@pytest.mark.parametrize(
    ("option", "message"),
    [("[month]", "periods"), ("[month, value]", "no heading is a date"), ("[x, x]", "periods|`x`")],
)
def test_a_wrong_option_is_refused(option, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"shop": ["a", "b"], "sales": [1, 2]}).to_csv("t.csv", index=False)
    with pytest.raises(SpecError, match=message):
        nnspec.compile(f'data csv("t.csv", periods = {option}); predict sales')


def test_a_frame_is_refused_with_what_to_do():
    with pytest.raises(SpecError, match="as `melt` does"):
        nnspec.compile(SPEC, data=make_wide(MONTHS.astype(str)))
