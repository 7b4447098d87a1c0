"""Summary rows, labels in two cases and series of codes are found, and good rows are not."""

import re

import numpy as np
import pandas as pd
import pytest

import nnspec
from nnspec.table import table_from
from nnspec.table.missing_codes import input_missing_codes

RANDOM = np.random.default_rng(5)
SHOPS = pd.DataFrame(
    {
        "region": np.repeat(["North", "South", "West"], 8),
        "size": RANDOM.choice(["small", "large"], 24),
        "staff": RANDOM.integers(2, 30, 24),
        "sales": RANDOM.uniform(100, 900, 24).round(2),
    }
)
SPEC = "predict sales; network { hidden 2 tanh }; stop when epoch >= 1\n"


def summary(label, rows, how="sum"):
    return pd.DataFrame([{"region": label, **rows[["staff", "sales"]].agg(how).round(2)}])


def with_subtotals(label, how="sum", order=1):
    parts = ([x, summary(label.format(name), x, how)] for name, x in SHOPS.groupby("region"))
    return pd.concat([rows for part in parts for rows in part[::order]])


FOOTER = pd.DataFrame([{"region": "Source: the tills"}])
AVERAGE, COUNT = summary("Average", SHOPS, "mean"), summary("Count", SHOPS, "count")
UNTIDY = {
    "footer": (pd.concat([SHOPS, summary("Total", SHOPS), FOOTER]), 26),
    "no label": (pd.concat([SHOPS, summary("", SHOPS), FOOTER, FOOTER]), 26),
    "any label": (pd.concat([SHOPS, summary("Yhteensä", SHOPS), FOOTER]), 26),
    "more summaries": (pd.concat([SHOPS, summary("TOTAL:", SHOPS), AVERAGE, COUNT]), 26),
    "average": (pd.concat([SHOPS, AVERAGE, FOOTER]), 26),
    "first": (pd.concat([summary("Total", SHOPS), SHOPS]), 2),
    "subtotals": (with_subtotals("{} Total"), 10),
    "above": (with_subtotals("Subtotal", order=-1), 2),
    "averages": (with_subtotals("{} Average", "mean"), 10),
    "gaps": (with_subtotals("{}"), 10),
}


@pytest.mark.parametrize("name", UNTIDY)
def test_summary_rows_are_refused_with_advice_that_works(tmp_path, refusal, name):
    frame, line = UNTIDY[name]
    frame.to_csv(tmp_path / "a.csv", index=False)
    fault = refusal(nnspec.compile, f'data "a.csv"; {SPEC}', data_dir=tmp_path)
    assert (fault.code, fault.span.line) == ("total-row", line)
    assert refusal(nnspec.compile, SPEC, data=frame).code == "total-row"
    for where in re.findall("`(where .*)`", fault.help):
        result = nnspec.compile(f'data "a.csv"; {SPEC}{where}', data_dir=tmp_path).run(
            engine="numpy"
        )
        assert list(result.table["sales"].numbers()) == list(SHOPS.sales)


def test_a_spec_may_keep_the_subtotals_alone():
    frame = with_subtotals("Total")
    nnspec.compile(SPEC + 'inputs staff; where region == "Total"', data=frame)


def test_labels_and_gaps_that_only_resemble_summaries_are_kept():
    random = np.random.default_rng(1)
    for _ in range(60):
        count = random.integers(12, 200)
        labels = ["Total loss", "Average", "", "dent", "scratch"]
        damage = random.choice(labels, count, p=random.dirichlet([1, 1, 1, 5, 5]))
        frame = {"damage": damage, "cars": random.poisson(2, count), "sales": random.random(count)}
        nnspec.compile(SPEC + "inputs damage, cars", data=frame)


def test_labels_that_differ_only_in_case_get_one_warning_however_common():
    labels = np.tile(["Open", "open", "Shut", "shut"], 6)
    with pytest.warns(nnspec.SpecWarning, match="kept apart; likewise `shut`") as caught:
        nnspec.compile(SPEC, data=SHOPS.assign(size=labels))
    assert len(caught) == 1


@pytest.mark.parametrize(
    "codes",
    [
        [-999, -998, -997],
        [-999, -998, -997, -996, -995],
        [-9, -8, -7],
        [996, 997, 998, 999],
        [-999, -888, -777, -666],
        [-9999, -999, -99, 9999],
    ],
    ids=str,
)
def test_several_codes_in_one_column_are_all_found(codes):
    ages = np.concatenate([np.arange(18, 90), codes, codes[:1]])
    assert input_missing_codes(table_from({"age": ages})["age"]) == codes


@pytest.mark.parametrize("values", [range(-9, 40), range(60, 100), [-9, -8, -6, -3, *range(30)]])
def test_a_run_of_real_values_is_no_series_of_codes(values):
    assert input_missing_codes(table_from({"x": np.repeat(list(values), 2)})["x"]) == []
