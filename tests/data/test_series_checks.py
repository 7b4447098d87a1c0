"""Checks of the cells of series, which judge the user's own columns and each series by itself."""

import numpy as np
import pandas as pd
import pytest

import nnspec

pytestmark = pytest.mark.filterwarnings("ignore::nnspec.SpecWarning")

SIZES = (20000, *range(100, 500, 40))
LINES = "time month per shop; predict sales; forecast 4\n"
OWN = "inputs lags(sales, 3); network { output linear }; stop when epoch >= 1\n"


def make_shops(sizes=SIZES, months=24):
    random, times = np.random.default_rng(0), pd.date_range("2019", periods=months, freq="MS")
    sales = np.concatenate([random.normal(x, x / 20, months).round() for x in sizes])
    shops = np.repeat([f"s{n}" for n in range(len(sizes))], months)
    return pd.DataFrame({"shop": shops, "month": np.tile(times, len(sizes)), "sales": sales})


def list_warnings(frame, text):
    found = nnspec.compile(text, data=frame).diagnostics
    return [x for x in found if x.severity == "warning"]


def refuse(frame, text):
    with pytest.raises(nnspec.SpecError) as caught:
        nnspec.compile(text, data=frame)
    [problem] = caught.value.diagnostics
    assert "lag(" not in f"{problem.message} {problem.help}"
    return problem


def test_a_large_series_is_no_code_for_a_gap():
    frame = make_shops().assign(area=np.repeat(SIZES, 24) + 0.5)
    assert not list_warnings(frame, LINES)


@pytest.mark.parametrize(("row", "code"), [(24, -9999), (40, 9999)])
def test_a_code_is_found_once_within_its_series(row, code):
    frame = make_shops()
    frame.loc[row, "sales"] = code
    problem, rest = refuse(frame, LINES), frame.sales[24:48].drop(row)
    assert f"`sales` is {code} in 1 row, and from {rest.min():g} to {rest.max():g}" in str(problem)
    assert "where" not in problem.help
    for text in (LINES, LINES + OWN):  # to accept the value keeps each series on its own scale
        plan = nnspec.compile(text + refuse(frame, text).help.split("`")[-2], data=frame).plan
        assert plan.targets[0].encoder.name == plan.inputs[0].encoders[0].name == "own_scale"


def test_a_code_that_only_lags_read_is_said_of_its_column():
    frame = make_shops(SIZES[1:3]).assign(price=np.arange(48) / 10)
    frame.loc[0, "price"] = -999
    assert refuse(frame, LINES).help.endswith("`encode { price: robust }`")
    frame.loc[10, "price"] = -999
    made = "let usual = mean(lags(price, 2)); inputs usual"
    assert "`price` is -999 in 2 rows" in refuse(frame, LINES + made).message


def test_a_huge_number_that_only_lags_read_is_said_of_its_column():
    frame = make_shops(SIZES[1:3]).assign(price=np.arange(48) / 10)
    frame.loc[0, "price"] = 1e200
    assert refuse(frame, LINES).message.startswith("`price` holds a number beyond")


def test_a_price_of_nines_is_no_code():
    prices = np.concatenate([np.resize([x, x // 2, x // 2 + 10], 24) for x in (30000, 9999, 50)])
    assert not list_warnings(make_shops(SIZES[:3]).assign(price=prices), LINES)


def test_a_series_that_is_left_out_or_holds_only_the_code():
    frame = make_shops(SIZES[1:])
    frame.loc[frame.shop == "s0", "sales"] = -9999
    assert refuse(frame, LINES).code == "missing-code"
    assert nnspec.compile(LINES + 'where shop != "s0"', data=frame).plan


def test_only_the_file_s_own_columns_are_called_constant():
    frame = make_shops([100], 30).assign(tax=0.2)
    text = LINES + "split { test none }; let net = 1 - tax"
    assert [x.message for x in list_warnings(frame, text)] == [
        "`tax` has the same value in every row"
    ]


def test_stray_labels_are_reported_once_for_all_their_lags():
    frame = make_shops([100]).assign(sky=["sun", "rain", "Sun", "sun"] * 6)
    [warning] = list_warnings(frame, LINES + OWN.replace("sales", "sky"))
    assert warning.message.startswith("`sky` is `Sun` in 6 rows")


@pytest.mark.parametrize("row", [0, 10])
def test_a_number_that_log_cannot_take_is_blamed_on_its_own_cell(row, tmp_path):
    frame = make_shops([100])
    frame.loc[row, "sales"] = 0
    frame.to_csv(path := tmp_path / "sales.csv", index=False)
    problem = refuse(None, f'data "{path.as_posix()}"\n{LINES}encode {{ sales: log }}')
    assert problem.message.endswith("`sales` is 0 here") and problem.span.line == row + 2


def test_new_rows_get_one_warning_for_all_of_a_column_s_lags():
    frame = make_shops([100])
    model = nnspec.compile(LINES + OWN, data=frame).run(engine="numpy").model
    frame.loc[10, "sales"] = 50000
    with pytest.warns(UserWarning) as caught:
        model.predict(frame)
    [warning] = caught
    assert "`sales` has 1 value far outside" in str(warning.message)


def test_two_amounts_are_forecast_as_numbers_and_a_flag_says_how():
    frame = make_shops([100], 60)
    frame["sales"] = (frame.sales > 100) * 12
    assert nnspec.compile(LINES + "interval 90%", data=frame).plan.targets[0].kind == "number"
    frame["sales"] //= 12
    problem = refuse(frame, LINES + OWN + "interval 90%; split { validation 20% }")
    assert problem.help.endswith("write `predict sales as number`")


@pytest.mark.parametrize(
    ("lines", "remedy"),
    [
        ("encode { sales: robust }", "leave `sales` and its lags out"),
        ("encode { numbers: robust }", "in place of `numbers`"),
        (OWN + "train { augment noise(0.1) }", "remove `augment`"),
        (OWN.replace("linear", "sigmoid"), "a linear output"),
        (
            "inputs lags(sales, 3); train { loss poisson }",
            "lags(sales, 3), sales: own_ratio(",
        ),
        ("encode { sales: log }", None),
        ("encode { sales: standard }", None),
        (OWN, None),
    ],
)
def test_unlike_series_on_one_scale_get_a_warning(lines, remedy):
    found = list_warnings(make_shops(SIZES[:3]), LINES + lines)
    assert [x.code for x in found] == ["unlike-sizes"] * bool(remedy)
    assert all(remedy in x.help for x in found)


def test_each_remedy_for_many_windows_of_zeros_ends_the_warning():
    frame = make_shops((*SIZES[:3], 0))
    [warning] = list_warnings(frame, LINES + OWN)
    for line in warning.help.split("`")[1::2]:
        assert not list_warnings(frame, LINES + OWN + line)
    assert not list_warnings(make_shops((*SIZES[1:3], 0)), LINES + OWN)
