"""Made targets are forecast through the columns that they come from, and series count alike."""

import numpy as np
import pandas as pd
import pytest

import nnspec
from tests.model.test_gaps import LINE, UNTRAINED, forecasts, note, train

pytestmark = pytest.mark.filterwarnings("ignore:.*far outside")
GROWING = pd.DataFrame({"t": np.arange(50), "y": 20 * 1.03 ** np.arange(50), "staff": 4.0})


@pytest.mark.parametrize(
    "lines",
    [
        "let z = log(y); let a = log(lag(y, 1))",
        "let z = log10(y + 0); let a = log(lag(y, 1))",
        "let z = 3 - sqrt(y) / 2; let a = sqrt(lag(y, 1))",
        "let z = y ^ 0.25; let a = lag(y, 1) ^ 0.25",
        "let z = 100 / y; let a = 1 / lag(y, 1)",
        "let z = y / mean(lags(y, 3)); let a = t",
        "let z = change(y) / lag(y, 1); let a = t",
        "let z = change(log(y)); let a = t",
        "let z = change(change(y)); let a = lag(y, 1)",
        "let z = y / staff; let a = lag(y, 1)",
    ],
)
def test_a_made_target_is_turned_back_into_its_source_at_each_step(lines):
    text = f"time t; {lines}; predict z as number; inputs a; forecast 4; split {{ test 8 }}"
    result = train(text, GROWING[:45])
    assert result.scores["test"]["steps"][-1]["mape"] < 1e-3
    found = forecasts(result.model, GROWING, 5)
    assert found.predicted_y.tolist() == pytest.approx(GROWING.y[45:].tolist(), rel=1e-3)


def test_a_target_that_cannot_be_turned_back_is_not_forecast_from_a_frozen_source():
    text = "time t; let z = max(y, 30); predict z; inputs lag(y, 1)\n"
    with pytest.raises(nnspec.SpecError, match="the next step needs `y`") as caught:
        train(text + "forecast 3", GROWING)
    assert "`predict y`" in caught.value.diagnostics[0].help
    mended = train(text.replace("predict z", "predict y") + "forecast 3; split { test 5 }", GROWING)
    assert mended.scores["test"]["mape"] < 1e-4
    with pytest.warns(UserWarning, match="2 rows: this one needs later values of `y`"):
        found = forecasts(train(text, GROWING).model, GROWING, 3)
    assert found.predicted_z.isna().tolist() == [False, True, True]


def test_the_level_of_a_change_has_an_interval_of_its_own(tmp_path):
    walk = pd.DataFrame({"y": np.random.default_rng(1).normal(0.2, 1, 3000).cumsum()})
    text = "predict change(y); inputs lag(change(y), 1); forecast 4; interval 90%\n"
    train(text + "split { validation 1500; test 100 }", walk).model.save(tmp_path / "m.safetensors")
    found = forecasts(nnspec.load(tmp_path / "m.safetensors"), walk[:20], 4)
    changes = found["predicted_change(y)"]
    assert found.predicted_y.tolist() == pytest.approx((walk.y[15] + changes.cumsum()).tolist())
    widths = found.high_y - found.low_y
    assert widths.tolist() == pytest.approx(2 * 1.645 * np.sqrt([1, 2, 3, 4]), rel=0.12)
    assert np.ptp(found["high_change(y)"] - found["low_change(y)"]) < 0.3


def test_the_level_is_given_where_the_rows_have_it_though_no_input_reads_it():
    frame = GROWING.assign(y=GROWING.t.cumsum() + 0.5)
    model = train("time t; predict change(y) as number; inputs t", frame).model
    assert forecasts(model, frame, 3).predicted_y.tolist() == pytest.approx(frame.y[-3:].tolist())
    assert list(model.predict(frame[["t"]])) == ["predicted_change(y)"]


@pytest.fixture(scope="module")
def unlike():
    random, quarters = np.random.default_rng(0), pd.date_range("2015", periods=28, freq="QS")
    pattern = np.tile([1, 1.4, 1.9, 1.2], 7) + np.arange(28) / 40
    sales = {f"s{n}": 10**n * (pattern + random.normal(0, 0.04, 28)) for n in range(1, 6)}
    return pd.DataFrame(sales).assign(t=quarters).melt("t", var_name="shop", value_name="y")


@pytest.mark.parametrize("line", ["", "forecast 3"])
def test_with_several_series_the_result_leads_with_a_score_in_which_each_counts_alike(
    unlike, line, cli, write
):
    text = f'time t per shop; predict y; inputs lags(y, 4); split {{ test from "2021-01" }}\n{line}'
    result = train(text + "\nencode { y: standard }; expect test.mase < 1", unlike)
    is_test, seasonal = unlike.t >= "2021", unlike.groupby("shop").y.diff(4).abs()
    scales = seasonal[~is_test].groupby(unlike.shop).mean()
    errors = (result.model.predict(unlike).predicted_y - unlike.y).abs()

    def mase(errors):
        return (errors[is_test].groupby(unlike.shop).mean() / scales).mean()

    scores = result.scores["test"]
    assert scores.get("steps", [scores])[0]["mase"] == pytest.approx(mase(errors), rel=1e-4)
    assert result.baselines["last_season"]["test"]["mase"] == pytest.approx(mase(seasonal))
    assert scores["r2"] > 0.98 and not result.passed
    assert result.model.evaluate(unlike, by="shop")["groups"]["s1"]["mase"] > 3
    write("t.csv", unlike.to_csv(index=False))
    write("t.nn", f'data "t.csv"\n{text}\n{LINE}')
    assert "rows MASE sMAPE RMSE" in " ".join(cli("run", "t.nn").stdout.split())


def test_mase_needs_rows_in_time():
    with pytest.raises(nnspec.SpecError, match="needs rows in time"):
        train("predict y; inputs lag(y, 1); split { test 5 }; expect test.mase < 1", GROWING)


@pytest.fixture(scope="module")
def walk():
    level = np.random.default_rng(0).normal(size=100).cumsum()
    return pd.DataFrame({"day": pd.date_range("2020-01-01", periods=100), "y": level})


@pytest.mark.parametrize(
    ("arrange", "lines"),
    [
        (lambda f: f, ""),
        (lambda f: f[::-1], ""),
        (lambda f: pd.concat([f.assign(shop=x, y=f.y + x) for x in (1, 2)]), ""),
        (lambda f: f.assign(day=f.day.mask(f.index == 5)), ""),
        (lambda f: f, 'let age = day - "2020-01-01"; inputs age'),
    ],
)
def test_the_latest_rows_are_held_out_of_a_table_in_date_order(walk, arrange, lines):
    frame = arrange(walk)
    program = nnspec.compile(f"predict y; {lines}\nsplit {{ test 20% }}\n{UNTRAINED}", data=frame)
    assert "so the latest are held out" in note(program, "dated-rows").message
    for own in (program, nnspec.compile(program.compiled.to_spec(), data=frame)):
        table, rows = own.compiled.dataset.table, own.compiled.fitted.rows
        assert len(table) == len(frame)
        assert sorted(table["y"].numbers()[rows.test]) == sorted(frame.y[frame.day > "2020-03-20"])


@pytest.mark.parametrize(
    ("arrange", "lines"),
    [
        (lambda f: f, "split { test 20%; by stratified }"),
        (lambda f: f.sample(frac=1, random_state=0), "split { test 20% }"),
        (lambda f: f.assign(x=f.y**2), "inputs x; split { test 20% }"),
        (lambda f: f, "split { test none }"),
    ],
)
def test_other_tables_are_split_as_before(walk, arrange, lines):
    plan = nnspec.compile(f"predict y; {lines}\n{UNTRAINED}", data=arrange(walk)).plan
    assert (plan.split.by, plan.data.time) == ("stratified", None)


def test_the_level_is_scored_at_each_step_beside_the_last_row(cli, write):
    walk = pd.DataFrame({"y": np.random.default_rng(2).normal(0.5, 1, 300).cumsum()})
    text = "predict change(y); inputs lag(change(y), 1); forecast 3; split { test 40 }\n"
    result = train(text, walk)
    errors = [
        forecasts(result.model, walk[:end], 3).predicted_y.iloc[-1] - walk.y[end - 1]
        for end in range(261, 301)
    ]
    found = result.scores["test"]["levels"]["y"]
    assert found["network"][2] == pytest.approx(np.sqrt(np.mean(np.square(errors))))
    assert found["last_row"][2] == pytest.approx(np.sqrt(np.mean(walk.y.diff(3)[-40:] ** 2)))
    write("t.csv", walk.to_csv(index=False))
    write("t.nn", f'data "t.csv"\n{text}{LINE}')
    assert "RMSE of y itself (test)" in cli("run", "t.nn").stdout


def test_a_level_that_cannot_be_had_is_reported_and_one_takes_the_name_of_its_let():
    model = train("time t; let z = y / lag(y, 1); predict z as number; inputs t", GROWING).model
    with pytest.warns(UserWarning, match="`y` cannot be had"):
        forecasts(model, GROWING.assign(y=GROWING.y.mask(GROWING.t == 48, 0)), 1)
    model = train("time t; let z = y * y; predict change(z); inputs t", GROWING).model
    assert list(model.predict(GROWING)) == ["predicted_change(z)", "predicted_z"]


def test_a_series_that_is_constant_before_the_test_has_no_scale(unlike):
    text = 'time t per shop; predict y; inputs lag(y, 1); split { test from "2021-01" }'
    new = unlike[unlike.shop == "s1"].assign(shop="new", y=lambda f: f.y * (f.t >= "2021"))
    without, together = (train(text, pd.concat([unlike, *more])) for more in ([], [new]))
    assert together.baselines["last_row"]["test"]["mase"] == pytest.approx(
        without.baselines["last_row"]["test"]["mase"]
    )
