"""`time` and forecasts, against loops written by hand."""

import numpy as np
import pandas as pd
import pytest

import nnspec
from nnspec.model import model as model_module

LINE = "network { output linear }; train { optimiser levenberg_marquardt }; stop when epoch >= 30\n"
UNTRAINED = "network { output linear }; stop when epoch >= 0\n"
SALES = "time month per city; predict sales; inputs lags(sales, 2), price\n"

pytestmark = pytest.mark.filterwarnings("ignore:.*(far outside|training had none)")


@pytest.fixture(scope="module")
def shops():
    """Three cities' sales over 60 months, one city after another."""
    random, parts = np.random.default_rng(0), []
    for city, start in (("Oslo", 100), ("Bern", 20), ("Riga", 300)):
        sales, prices = [start, start], random.uniform(1, 2, 60)
        for price in prices[2:]:
            sales.append(0.6 * sales[-1] + 0.3 * sales[-2] + 9 * price + random.normal())
        months = pd.date_range("2010-01-31", periods=60, freq="ME")
        parts.append(pd.DataFrame({"month": months, "city": city, "price": prices, "sales": sales}))
    return pd.concat(parts, ignore_index=True)


@pytest.fixture(scope="module")
def result(shops):
    text = f'{SALES}forecast 3; split {{ test from "2014-01-01" }}\n{LINE}'
    return nnspec.compile(text, data=shops).run()


def answers(model, frame, target="sales"):
    return model.predict(frame)[f"predicted_{target}"]


def emptied(frame, rows, target="sales"):
    return frame.assign(**{target: frame[target].mask(rows)})


def table_of(text, frame):
    return nnspec.compile(f"{text}\n{UNTRAINED}", data=frame).compiled.dataset.table


def test_earlier_rows_stay_within_their_series(shops):
    table = table_of(SALES, shops)
    expected = shops.assign(lag=shops.groupby("city").sales.shift(2)).dropna()
    assert table["lag(sales, 2)"].numbers().tolist() == [
        *expected.sort_values(["month", "city"]).lag
    ]


def test_shuffling_the_rows_changes_no_model_and_no_forecast(shops, result):
    shuffled = shops.sample(frac=1, random_state=0)
    again = nnspec.compile(result.text, data=shuffled).run()
    assert again.scores["test"] == result.scores["test"]
    ends = [emptied(each, each.month > "2014-06") for each in (shops, shuffled)]
    first, second = answers(result.model, ends[0]), answers(again.model, ends[1])
    assert second.sort_index().to_numpy() == pytest.approx(first.to_numpy(), 1e-12, nan_ok=True)
    assert first.isna().tolist() == (shops.month < "2010-03").tolist()


@pytest.mark.parametrize("column", ["sales", "price"])
def test_changing_a_later_row_changes_no_earlier_forecast(shops, result, column):
    frame = emptied(shops, shops.month > "2014-06")
    cut = "2014-03" if column == "sales" else "2014-09"
    changed = frame.assign(**{column: frame[column] + (frame.month > cut)})
    before, after = (answers(result.model, each).dropna() for each in (frame, changed))
    is_same = np.isclose(before, after, rtol=1e-12)
    # A row's own target is no input, so a change of it shows a month later.
    first_change = "2014-04" if column == "sales" else cut
    assert is_same.tolist() == (frame.month[before.index] < first_change).tolist()


def test_empty_rows_at_the_end_are_forecast_one_after_another(shops, result):
    frame = emptied(shops, shops.month > np.where(shops.city == "Bern", "2014-04", "2014-09"))
    found, filled = answers(result.model, frame), frame.copy()
    for month in sorted(set(frame.month[frame.sales.isna()])):
        rows = (frame.month == month) & frame.sales.isna()
        filled.loc[rows, "sales"] = answers(result.model, filled[filled.month <= month])
    rows = frame.sales.isna()
    assert found[rows].to_numpy() == pytest.approx(filled.sales[rows].to_numpy())


@pytest.mark.parametrize(
    "lines",
    [
        "predict y; inputs lags(y, 2)",
        "predict change(y); inputs lags(y, 2)",
        "let d = change(y); predict d; inputs lags(d, 1), lag(y, 1)",
    ],
)
@pytest.mark.parametrize("cells", [2**19, 20])
def test_a_sine_goes_on_without_time_in_chunks_of_any_size(lines, cells, write, monkeypatch):
    monkeypatch.setattr(model_module, "CHUNK_CELLS", cells)
    wave = 10 + 5 * np.sin(np.arange(84) * np.pi / 6.5)
    model = nnspec.compile(f"{lines}\n{LINE}", data={"y": wave[:60]}).run().model
    rows = [f"{at},{value if at < 60 else ''}" for at, value in enumerate(wave)]
    found = model.predict(write("new.csv", "\n".join(["t,y", *rows])))
    expected = wave[60:] if lines.startswith("predict y") else np.diff(wave)[59:]
    assert found[found.dtype.names[0]][60:] == pytest.approx(expected, abs=1e-4)


def test_classes_are_forecast_from_the_classes_before():
    text = "predict y; inputs lag(y, 1); train { optimiser lbfgs }; stop when epoch >= 30"
    model = nnspec.compile(text, data={"y": list("abc" * 9)}).run().model
    assert answers(model, {"y": ["a", "b", *[None] * 4]}, "y")[1:].tolist() == list("bcabc")


def test_forecast_scores_each_step_beside_baselines_that_see_no_later_row(shops, result):
    errors = {name: [[], [], []] for name in ("network", "last_row", "last_season")}
    months, sales = sorted(set(shops.month)), shops.groupby("city").sales
    for origin in range(45, 59):
        found = answers(result.model, emptied(shops, shops.month > months[origin]))
        for step in (step for step in (1, 2, 3) if 48 <= origin + step < 60):
            rivals = {
                "network": found,
                "last_row": sales.shift(step),
                "last_season": sales.shift(12),
            }
            for name, own in rivals.items():
                errors[name][step - 1] += [
                    *(own - shops.sales)[shops.month == months[origin + step]]
                ]
    scored = {
        "network": result.scores["test"],
        **{k: v["test"] for k, v in result.baselines.items()},
    }
    for name, own in errors.items():
        by_step = np.sqrt(np.mean(np.square(own), axis=1))
        assert [step["rmse"] for step in scored[name]["steps"]] == pytest.approx(by_step)
        assert scored[name]["rmse"] == pytest.approx(np.sqrt(np.mean(np.square(own))))
    assert scored["network"]["rows"] == 36
    assert scored["linear"]["rmse"] == pytest.approx(scored["network"]["rmse"], rel=0.1)


def test_a_saved_model_is_evaluated_as_its_test_rows_were(shops, result, tmp_path, cli):
    result.model.save(tmp_path / "m.safetensors")
    shops[shops.month > "2013-11"].to_csv(tmp_path / "late.csv", index=False)
    scores = nnspec.load(tmp_path / "m.safetensors").evaluate(tmp_path / "late.csv", by="city")
    assert scores["steps"][0]["rmse"] == pytest.approx(result.scores["test"]["steps"][0]["rmse"])
    assert [len(own["steps"]) for own in scores["groups"].values()] == [3, 3, 3]
    assert "MASE by steps ahead" in cli("evaluate", "m.safetensors", "late.csv").stdout


def test_a_column_that_is_not_known_ahead_is_not_read_ahead():
    x = np.random.default_rng(0).normal(size=80)
    text = f"predict y; inputs lag(x, 1); forecast 2; split {{ test 30 }}\n{LINE}"
    result = nnspec.compile(text, data={"x": x, "y": np.roll(x, 1)}).run()
    repeated = np.abs(np.diff(x))[-31:-1].mean()
    steps = [step["mae"] for step in result.scores["test"]["steps"]]
    assert steps == pytest.approx([0, repeated], abs=1e-6)
    assert "held-column" in [each.code for each in result.diagnostics]


def test_a_missing_period_is_a_gap(shops, result):
    gone = (shops.month == "2012-05-31") & (shops.city == "Oslo")
    without = answers(result.model, shops[~gone])
    blank = answers(result.model, emptied(emptied(shops, gone, "price").ffill(), gone))
    assert without.to_numpy() == pytest.approx(blank[~gone].to_numpy(), nan_ok=True)
    filled = table_of(SALES, shops[~gone])["lag(sales, 2)"].numbers()
    assert np.isclose(filled, shops.sales[[27, 29]].mean()).sum() == 1


@pytest.mark.parametrize(
    "times",
    [
        *(
            pd.date_range("1999-12-30", periods=90, freq=step)
            for step in ("10min", "h", "D", "B", "W", "28D", "MS", "ME", "QS", "YE")
        ),
        pd.date_range("2020-03-01", periods=90, freq="D", tz="Europe/Oslo"),
        np.round(1949 + np.arange(90) / 12, 3),
        np.arange(90) * 5,
    ],
)
def test_the_period_is_found_however_time_is_counted(times):
    frame = pd.DataFrame({"t": times, "y": np.arange(90.0)}).drop([7, 8, *range(20, 75)])[::-1]
    text = f"time t; predict y as number; inputs lag(y, 1)\n{UNTRAINED}"
    series = nnspec.compile(text, data=frame).compiled.dataset.series
    is_holiday = getattr(times, "freqstr", "") == "B"
    expected = np.where(series.table["y"].numbers() > 8, -2 * is_holiday, 0)
    assert (series.timeline.periods - series.table["y"].numbers() == expected).all()


def test_no_split_cuts_between_rows_of_one_time(shops):
    text = f"{SALES}split {{ validation 20; test 31; folds 4 }}; forecast 2\n{LINE}"
    result = nnspec.compile(text, data=shops).run()
    months = result.table["month"].numbers()
    train, validation, test = (months[result.rows[x]] for x in ("train", "validation", "test"))
    assert train.max() < validation.min() and validation.max() < test.min() and len(test) == 30
    assert all(fold.scores["folds"]["rows"] % 3 == 0 for fold in result.folds)
    assert [step["step"] for step in result.scores["folds"]["steps"]] == [1, 2]


def test_rotating_validation_begins_with_the_latest_rows(shops):
    text = f"{SALES}split {{ validation rotating 10% }}; train {{ restarts 2; keep average }}\n"
    first, second = nnspec.compile(text + UNTRAINED, data=shops).run().runs
    assert first.rows.validation.max() == 173 and second.rows.validation.min() > 173 * 0.75


def test_parts_start_at_their_dates_and_are_written_back(shops):
    text = f'{SALES}split {{ validation from "2013-07"; test from "1 Jan 2014" }}; forecast 2\n'
    program = nnspec.compile(text + LINE, data=shops)
    rows = program.compiled.fitted.rows
    assert (len(rows.validation), len(rows.test)) == (18, 36)
    again = nnspec.compile(program.compiled.to_spec(), data=shops).plan
    assert (again.data, again.split, again.forecast) == (program.plan.data, program.plan.split, 2)


@pytest.mark.parametrize(
    ("change", "lines"),
    [
        (lambda f: f, "`time month per city`"),
        (lambda f: f[f.city == "Oslo"][::-1], "`time month`"),
        (
            lambda f: f.assign(hr=f.city.factorize()[0]).drop(columns="city"),
            "`let moment = month + hr / 24` and `time moment`",
        ),
    ],
)
def test_dates_that_fall_or_repeat_need_the_time_line(shops, change, lines):
    with pytest.raises(nnspec.SpecError) as caught:
        table_of("predict sales; inputs lags(sales, 2)", change(shops))
    [fault] = caught.value.diagnostics
    assert (fault.code, fault.help) == ("unordered-rows", f"write {lines} in the spec")


def test_a_model_without_time_refuses_new_rows_that_come_newest_first(shops):
    oslo = shops[shops.city == "Oslo"]
    model = nnspec.compile(f"predict sales; inputs lag(sales, 1)\n{LINE}", data=oslo).run().model
    assert answers(model, oslo[["sales"]]).equals(answers(model, oslo))
    for method in (model.predict, model.evaluate):
        with pytest.raises(nnspec.SpecError, match="`month` goes back in time"):
            method(oslo[::-1])


def test_a_series_with_too_little_past_gets_no_forecast(shops, result):
    frame = emptied(shops, (shops.city == "Bern") & (shops.month > "2010-02"))
    with pytest.warns(UserWarning, match="59 rows: this one has too few known rows before it"):
        found = answers(result.model, frame)
    assert found[shops.city == "Bern"].isna().all() and found[shops.city == "Riga"].count() == 58


def test_an_interval_widens_with_the_steps_ahead():
    walk = np.random.default_rng(0).normal(size=3000).cumsum()
    split = "split { validation 1000; test 1000 }"
    text = f"predict y; inputs lag(y, 1); forecast 4; interval 90%; {split}\n{LINE}"
    result = nnspec.compile(text, data={"y": walk}).run()
    assert all(0.85 < step["coverage"] < 0.95 for step in result.scores["test"]["steps"])
    with pytest.warns(UserWarning, match="more than 4 steps has no interval"):
        found = result.model.predict({"y": [walk[5], *[np.nan] * 5]})[1:]
    widths = found["high_y"] - found["low_y"]
    assert widths[:4] == pytest.approx(2 * 1.645 * np.sqrt([1, 2, 3, 4]), rel=0.15)
    assert np.isnan(widths[4]) and np.isfinite(found["predicted_y"]).all()


@pytest.mark.parametrize("ending", ["onnx", "xlsx"])
def test_an_export_of_whole_tables_refuses_several_series(result, tmp_path, ending):
    with pytest.raises(nnspec.SpecError, match="cannot keep the series of `city` apart"):
        result.model.export(tmp_path / f"m.{ending}")


@pytest.mark.parametrize(
    ("change", "line"),
    [
        (lambda f: f, "time month per city"),
        (lambda f: f.sort_values("month"), "time month per city"),
        (lambda f: f[f.city == "Oslo"][::-1], "time month"),
        (lambda f: f.sample(frac=1, random_state=0), "time month per city"),
        (lambda f: f.sample(frac=0.5, random_state=0), None),
    ],
)
def test_init_writes_the_time_line_for_a_table_in_date_order(shops, tmp_path, cli, change, line):
    change(shops).to_csv(tmp_path / "t.csv", index=False)
    cli("init", "t.csv", "-o", "t.nn")
    lines = (tmp_path / "t.nn").read_text().splitlines()
    assert next((each for each in lines if each.startswith("time")), None) == line
    cli("check", "t.nn")


@pytest.mark.parametrize("lines", [SALES, 'where city != "Bern"; predict sales; inputs price\n'])
def test_a_stray_spelling_of_a_series_or_of_a_compared_label_gets_a_warning(shops, lines):
    frame = shops.assign(city=shops.city.mask(shops.index == 70, "bern"))
    assert "stray-label" in [x.code for x in nnspec.compile(lines + LINE, data=frame).diagnostics]


@pytest.mark.parametrize("target", ["y", "change(y)"])
def test_a_step_scores_only_the_rows_that_have_enough_past_for_it(target):
    line = pd.DataFrame({"t": np.arange(80), "y": np.arange(80.0), "odd": np.arange(80) % 2})
    line["y"] += 0.5 * line.odd
    spec = f"time t\npredict {target}\ninputs lags(y, 3)\nforecast 6\nsplit {{ test 10 }}\n"
    spec += "network { output linear }\nstop when epoch >= 1"
    scores = nnspec.compile(spec, data=line).run().model.evaluate(line.tail(8), by="odd")
    assert [step["rows"] for step in scores["steps"]] == [5, 4, 3, 2, 1, 0]
    assert [step["rows"] for step in scores["groups"]["0"]["steps"]] == [2, 2, 1, 1, 0, 0]
    errors = [line.y.diff(step).tail(6 - step) for step in range(1, 6)]
    expected = [np.sqrt(np.mean(error**2)) for error in errors] + [np.nan]
    if target == "y":
        naive = scores["baselines"]["last_row"]
        assert naive["mae"] == pytest.approx(np.concatenate(errors).mean())
        by_step = [step["rmse"] for step in naive["steps"]]
    else:
        by_step = scores["levels"]["y"]["last_row"]
    assert by_step == pytest.approx(expected, nan_ok=True)


def test_classes_are_scored_where_no_row_reaches_the_last_step(cli, tmp_path):
    days = pd.DataFrame({"t": np.arange(90), "sky": ["sun", "rain", "rain"] * 30})
    spec = "time t\npredict sky\ninputs lags(sky, 2)\nforecast 5\nsplit { test 12 }\n"
    spec += "network { output softmax }\ntrain { optimiser lbfgs }\nstop when epoch >= 20"
    model = nnspec.compile(spec, data=days).run().model
    scores = model.evaluate(days.tail(6), by="sky")
    assert (scores["accuracy"], scores["steps"][0]["auc"], scores["steps"][4]["rows"]) == (1, 1, 0)
    model.save(tmp_path / "m.safetensors")
    days.tail(6).to_csv(tmp_path / "few.csv", index=False)
    assert "by steps ahead" in cli("evaluate", "m.safetensors", "few.csv").stdout
