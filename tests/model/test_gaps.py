"""Closed times, holidays and gaps: an earlier value always comes from its own series."""

import numpy as np
import pandas as pd
import pytest

import nnspec
from nnspec.model import model as model_module

LINE = "network { output linear }; train { optimiser levenberg_marquardt }; stop when epoch >= 20\n"
UNTRAINED = "network { output linear }; stop when epoch >= 0\n"
RISING = "time t; predict y as number; inputs lags(y, 2)\n"

pytestmark = pytest.mark.filterwarnings("ignore:.*far outside")


def rising(times):
    """A series that gains 1 from each row to the next."""
    return pd.DataFrame({"t": times, "y": 100.5 + np.arange(len(times))})


def train(text, frame):
    return nnspec.compile(f"{text}\n{LINE}", data=frame).run(engine="numpy")


def forecasts(model, frame, count):
    """The answers for the last rows, once their targets are emptied."""
    ahead = frame.assign(y=frame.y.mask(np.arange(len(frame)) >= len(frame) - count))
    return model.predict(ahead).iloc[-count:]


def note(program, code="periods"):
    [found] = [each for each in program.diagnostics if each.code == code]
    return found


def opening_hours(days, hours, freq="B"):
    return [
        day + pd.Timedelta(hours=x)
        for day in pd.date_range("2023-02-06", periods=days, freq=freq)
        for x in hours
    ]


WORKING = pd.bdate_range("2023-02-06", periods=120)
CLOSED = {
    "holidays": (WORKING.delete([9, 40, 41, 77, 117]), "Monday to Friday; 4 absent days as"),
    "one Saturday": (WORKING.union([pd.Timestamp("2023-04-15")]), "open Monday to Friday; no gaps"),
    "hours": (opening_hours(21, range(8, 17))[:-7], "Monday to Friday, 08:00 to 16:00; no gaps"),
    "few days": (opening_hours(8, np.arange(9.5, 16), "D"), "Monday to Sunday, 09:30 to 15:30"),
    "lunch": (opening_hours(25, [9, 10, 11, 14, 15]), "09:00 to 11:00 and 14:00 to 15:00"),
    "nights": (opening_hours(30, [22, 23, 24, 25], "D"), "00:00 to 01:00 and 22:00 to 23:00"),
    "short Saturday": (
        sorted([*opening_hours(25, range(9, 15)), *opening_hours(5, [9, 10], "W-SAT")]),
        "Friday, 09:00 to 14:00; Saturday, 09:00 to 10:00",
    ),
    "three days": (WORKING[WORKING.day_of_week % 2 == 0], "open Monday; Wednesday; Friday"),
    "summer": (
        [x for x in pd.date_range("2010-01", periods=94, freq="ME") if x.month not in (7, 8)],
        "1 month; open January to June and September to December",
    ),
    "zoned hours": (
        pd.DatetimeIndex(opening_hours(50, range(24))).tz_localize("Europe/Oslo"),
        "1 hour; open Monday to Friday; no gaps",
    ),
}


@pytest.mark.parametrize("name", CLOSED)
def test_closed_times_are_no_gaps_and_no_steps(name, tmp_path):
    times, described = CLOSED[name]
    frame, text = rising(times), f"{RISING}forecast 4; split {{ test 20% }}"
    result = train(text, frame[:-4])
    assert described in note(result).message
    assert result.scores["test"]["rmse"] < 1e-4
    steps = [step["rmse"] for step in result.baselines["last_row"]["test"]["steps"]]
    assert steps == pytest.approx([1, 2, 3, 4])
    result.model.save(tmp_path / "m.safetensors")
    found = forecasts(nnspec.load(tmp_path / "m.safetensors"), frame[-9:], 4)
    assert found.predicted_y.tolist() == pytest.approx(frame.y[-4:].tolist(), abs=1e-3)


@pytest.mark.parametrize("name", [name for name in CLOSED if name != "holidays"])
def test_a_forecast_goes_through_the_open_periods_that_are_left_out(name):
    frame = rising(CLOSED[name][0])
    frame["y"] += frame.t.dt.day * 3 + frame.t.dt.hour
    text = (
        "time t; let part = day(t) * 3 + hour(t); predict y; inputs lag(y, 1), part, lag(part, 1)"
    )
    model = train(text, frame).model
    found = forecasts(model, frame.drop(frame.index[-12:-1]), 1)
    assert found.predicted_y.item() == pytest.approx(frame.y.iloc[-1], abs=0.01)


def test_each_series_keeps_its_own_open_days():
    days = pd.date_range("2023-02-06", periods=70)
    shops = {"mall": days, "bank": days[days.day_of_week < 5], "baker": days[days.day_of_week > 0]}
    frame = pd.concat([rising(own).assign(shop=name) for name, own in shops.items()])
    result = train(RISING.replace("time t", "time t per shop") + "forecast 3", frame)
    assert "1 of the series open Tuesday to Sunday" in note(result).message
    assert note(result).message.endswith("no gaps")
    for name in shops:
        own = frame[frame.shop == name][-14:]
        found = forecasts(result.model, own.drop(own.index[-9:-1]), 1)
        assert found.predicted_y.item() == pytest.approx(own.y.iloc[-1], abs=0.01)


def test_a_holiday_keeps_its_place_in_a_series_with_a_weekly_pattern():
    days = WORKING.delete([9, 40, 77, 100])
    frame = pd.DataFrame({"t": days, "y": np.array([5.5, 9, 2, 7, 20])[days.day_of_week]})
    result = train("time t; predict y; inputs lag(y, 5); split { test 30 }", frame)
    table = result.table
    assert np.count_nonzero(table["lag(y, 5)"].numbers() != table["y"].numbers()) == 4
    assert "4 gaps in `y`" in note(result).message


def test_last_season_is_the_same_weekday_whatever_the_holidays():
    frame = rising(WORKING.delete([9, 40, 100]))
    result = train(f"{RISING}split {{ test 30 }}", frame)
    by_date = frame.set_index("t").y
    before = by_date.reindex(by_date.index - pd.Timedelta(days=7)).to_numpy()
    errors = (by_date - np.where(np.isnan(before), by_date.shift(), before))[-30:]
    assert result.baselines["last_season"]["test"]["mae"] == pytest.approx(errors.mean())


@pytest.mark.parametrize("seed", range(12))
def test_removing_rows_or_closed_days_moves_no_forecast_by_more_than_a_few_steps(seed):
    random = np.random.default_rng(seed)
    times = pd.date_range("2021-03-01", periods=240, freq=["D", "B", "h", "MS"][seed % 4])
    waves = 9 * np.sin(np.arange(240) / random.uniform(8, 20)) + random.normal(0, 0.02, 240)
    frame = pd.DataFrame({"t": times, "y": 50 + random.uniform(-1, 1) * np.arange(240) + waves})
    text = f"time t; predict y; inputs lags(y, {random.integers(1, 7)})"
    gone = [*random.choice(range(10, 228), 5, replace=False), *random.choice(range(228, 236), 2)]
    holed = frame.drop(gone) if seed % 3 else frame.assign(y=frame.y.mask(frame.index.isin(gone)))
    whole, without = (forecasts(train(text, x[:-4]).model, x, 4) for x in (frame, holed))
    assert np.abs(whole - without).max(axis=None) < 3 * frame.y.diff().abs().max()


def test_a_gap_lies_between_its_neighbours_but_never_reads_the_row_itself():
    y = [0.5, 1.5, 2.5, 3.5, None, None, 12.5, 13.5]
    data = {"y": y, "sky": ["sun", "sun", "sun", "rain", *["sun"] * 4], "z": np.arange(8.0)}
    text = "predict z as number; inputs lags(y, 2), change(y)\n" + UNTRAINED
    table = nnspec.compile(text, data=data).compiled.dataset.table
    assert table["lag(y, 1)"].numbers().tolist() == [1.5, 2.5, 3.5, 3.5, 3.5, 12.5]
    assert table["lag(y, 2)"].numbers().tolist() == [0.5, 1.5, 2.5, 3.5, 3.5, 9.5]
    assert table["change(y)"].numbers()[-2:].tolist() == [3, 1]


def test_codes_and_labels_take_the_last_value_and_a_mostly_empty_column_stays_so():
    frame = rising(np.arange(60)).assign(
        code=np.arange(60) % 4, sky=list("abc") * 20, offer=[0.5, None, None] * 20
    )
    text = "time t; predict y; inputs lag(code, 2), lag(sky, 2), lag(offer, 1)\n" + UNTRAINED
    table = nnspec.compile(text, data=frame.drop(31)).compiled.dataset.table
    row = table["t"].numbers().tolist().index(33)
    assert [table[x].texts()[row] for x in ("lag(code, 2)", "lag(sky, 2)")] == ["2", "a"]
    assert table["lag(offer, 1)"].missing.mean() > 0.6


def test_the_row_after_a_long_gap_teaches_nothing():
    frame = rising(pd.date_range("2023-01-01", periods=150)).drop(range(50, 90))
    result = train(RISING, frame)
    assert "left out 1 row after a gap" in note(result, "long-gap").message
    assert result.scores["train"]["rmse"] < 1e-4


def test_a_series_whose_first_targets_are_empty_starts_later():
    frame = rising(np.arange(40))
    frame.loc[:9, "y"] = np.nan
    result = train(RISING, frame)
    assert len(result.table) == 28
    with pytest.warns(UserWarning, match="too few known rows"):
        assert result.model.predict(frame).predicted_y.isna().sum() == 12


def test_the_first_rows_of_a_file_are_not_forecast_from_nothing():
    frame = rising(np.arange(40))
    scores = train(f"{RISING}forecast 5; split {{ test 5 }}", frame).model.evaluate(frame[20:])
    assert scores["rmse"] < 1e-3


@pytest.mark.parametrize("cells", [2**19, 12])
def test_gaps_are_filled_alike_in_chunks_of_any_size(cells, write, monkeypatch):
    model = train("predict y; inputs lags(y, 2)", rising(np.arange(40))[["y"]]).model
    y = [np.nan if at % 11 in (4, 5, 6) else at * at / 7 for at in range(60)]
    expected = model.predict({"y": y})["predicted_y"]
    monkeypatch.setattr(model_module, "CHUNK_CELLS", cells)
    file = write("new.csv", pd.DataFrame({"n": range(60), "y": y}).to_csv(index=False))
    assert model.predict(file)["predicted_y"] == pytest.approx(expected, nan_ok=True)


@pytest.fixture(scope="module")
def priced():
    frame = rising(np.arange(80)).assign(price=np.random.default_rng(0).uniform(1, 2, 80))
    return frame.assign(price=frame.price.mask(frame.t % 5 == 2))


@pytest.mark.parametrize("lags", ["lag(y, 1), ", ""])
def test_an_input_that_is_left_empty_in_a_row_to_forecast_is_always_reported(priced, lags):
    model = train(f"time t; predict y; inputs {lags}price", priced).model
    model.predict(priced)  # its usual gaps raise no warning
    with pytest.warns(UserWarning, match="`price` is missing in 1 row to forecast"):
        forecasts(model, priced, 4)


def test_a_period_with_no_row_is_reported_where_it_lacks_an_input(priced):
    model = train("time t; predict y; inputs lag(y, 1), price", priced).model
    with pytest.warns(UserWarning, match="go through 2 periods with no row"):
        forecasts(model, priced.drop([77, 78]), 1)


def test_a_gap_is_reported_where_training_had_only_a_few():
    x = np.random.default_rng(0).normal(size=100)
    model = train(
        "predict y", {"x": np.where(np.arange(100) == 7, np.nan, x), "y": x + x * x}
    ).model
    with pytest.warns(UserWarning, match="`x` has 1 missing value, and training had few"):
        model.predict({"x": [np.nan]})


@pytest.mark.parametrize("freq", ["h", "15min"])
@pytest.mark.parametrize("order", [1, -1])
def test_the_hour_that_repeats_in_autumn_has_a_line_that_gets_through(freq, order):
    zoned = pd.date_range("2022-10-28", "2023-03-28", freq=freq, tz="Europe/Paris")
    frame = rising(zoned.tz_localize(None))[::order]
    with pytest.raises(nnspec.SpecError, match="when the clocks go back") as caught:
        nnspec.compile(RISING + UNTRAINED, data=frame)
    assert "`time local(t)`" in caught.value.diagnostics[0].help
    program = nnspec.compile(RISING.replace("time t", "time local(t)") + UNTRAINED, data=frame)
    table = program.compiled.dataset.table
    assert (table["y"].numbers() - table["lag(y, 2)"].numbers() == 2).all()
    assert note(program).message.endswith("no gaps")
    assert "time local(t)" in program.compiled.to_spec()


def test_a_repeat_at_another_hour_is_no_change_of_the_clocks():
    frame = rising(pd.date_range("2022-10-28", periods=99, freq="h"))
    twice = pd.concat([frame, frame[60:61]])
    with pytest.raises(nnspec.SpecError, match="both here and in line"):
        nnspec.compile(RISING.replace("time t", "time local(t)") + UNTRAINED, data=twice)


@pytest.mark.parametrize(
    ("freq", "code"),
    [
        ("W-MON", lambda x: 100 * x.isocalendar().year + x.isocalendar().week),
        ("W-MON", lambda x: x.isocalendar().year + x.isocalendar().week / 100),
        ("QS", lambda x: 10 * x.year + x.quarter),
        ("QS", lambda x: x.year + x.quarter / 10),
        ("MS", lambda x: 100 * x.year + x.month),
        ("MS", lambda x: x.year + x.month / 100),
        ("MS", lambda x: x.month + x.year / 10_000),
        ("MS", lambda x: x.month * 10_000 + x.year),
        ("D", lambda x: 1000 * x.year + x.day_of_year),
        ("D", lambda x: int(f"{x:%Y%m%d}")),
        ("D", lambda x: int(f"{x:%d%m%Y}")),
        ("h", lambda x: int(f"{x:%Y%m%d%H}")),
        ("30min", lambda x: int(f"{x:%Y%m%d%H%M}")),
    ],
)
def test_dates_coded_as_numbers_are_refused_with_lines_that_work(freq, code):
    frame = rising(list(map(code, pd.date_range("2020-11-20", periods=70, freq=freq))))
    with pytest.raises(nnspec.SpecError, match="as plain numbers") as caught:
        nnspec.compile(RISING + UNTRAINED, data=frame)
    lines = "\n".join(caught.value.diagnostics[0].help.split("`")[1::2])
    program = nnspec.compile(RISING.replace("time t", lines) + UNTRAINED, data=frame)
    table = program.compiled.dataset.table
    assert table["lag(y, 2)"].numbers().tolist() == frame.y[:-2].tolist()
    assert note(program).message.endswith("no gaps")


@pytest.mark.parametrize(
    "times",
    [
        np.arange(199_970, 200_040),
        np.arange(19_990, 20_060),
        2000 + np.arange(70) / 4,
        np.arange(1, 71) * 0.16,
    ],
)
def test_a_plain_count_is_no_code(times):
    assert note(nnspec.compile(RISING + UNTRAINED, data=rising(times))).message.endswith("no gaps")


def test_codes_of_one_year_are_refused_when_new_rows_reach_the_next():
    model = train(RISING, rising(np.arange(202301, 202353))).model
    with pytest.raises(nnspec.SpecError, match="years and weeks"):
        forecasts(model, rising([202350, 202351, 202352, 202401]), 1)


def test_plan_and_run_give_the_period_the_open_days_and_the_gaps(cli, write):
    frame = rising(WORKING)
    write("t.csv", frame.assign(y=frame.y.mask(frame.index == 30)).to_csv(index=False))
    write("t.nn", f'data "t.csv"\n{RISING}{UNTRAINED}')
    for command in ("plan", "run"):
        said = " ".join(cli(command, "t.nn").output.split())
        assert "the period of `t` is 1 day; open Monday to Friday; 1 gap in `y`" in said


def test_trading_days_are_forecast_as_well_as_by_the_last_row(shared, cli, cli_json, tmp_path):
    starter = cli("init", shared / "data/messy/vix-daily.csv.gz", "-o", "-").stdout
    kept = [x for x in starter.splitlines() if x.startswith(("data", "time", "predict"))]
    lines = [*kept, "inputs lags(CLOSE, 5)", "split { test 15% }", LINE]
    (tmp_path / "vix.nn").write_text("\n".join(lines))
    result = cli_json("run", "vix.nn")
    assert result["scores"]["test"]["rmse"] < 1.02 * result["baselines"]["last_row"]["test"]["rmse"]


def test_years_that_are_declared_as_categories_order_the_rows():
    frame = rising(pd.Categorical(np.arange(1990, 2020)))
    found = forecasts(train(RISING, frame[::-1]).model, frame, 2)
    assert found.predicted_y.tolist() == pytest.approx(frame.y[-2:].tolist())


WEEK = np.array([10.5, 20, 30, 40, 90, 70, 50])


def weekly(days, **more):
    return pd.DataFrame({"t": days, "y": WEEK[days.day_of_week], **more})


def test_a_new_series_keeps_its_own_open_days():
    days = pd.date_range("2023-02-06", periods=70)
    frame = pd.concat(weekly(days[days.day_of_week < 6], shop=name) for name in "ab")
    model = train("time t per shop; predict y as number; inputs lag(y, 6)", frame).model
    found = forecasts(model, weekly(days[days.day_of_week > 0], shop="new"), 6)
    assert found.predicted_y.tolist() == pytest.approx(WEEK[1:].tolist())


def test_rows_at_closed_times_do_not_shift_a_week():
    stray = WORKING.union([pd.Timestamp("2023-07-16")])
    result = train("time t; predict y as number; inputs lag(y, 5)", weekly(stray))
    assert "left out 1 row" in note(result, "closed-time").message
    every = weekly(stray.union(pd.date_range("2023-07-22", periods=7)))
    with pytest.warns(UserWarning, match="is at a time when its series is closed"):
        found = forecasts(result.model, every, 7).predicted_y
    assert found.tolist() == pytest.approx([np.nan, np.nan, *WEEK[:5]], nan_ok=True)


def test_a_formula_reads_a_period_with_no_row_as_it_does_an_empty_cell():
    frame = rising(np.arange(40)).drop([20, 21])
    text = "time t; let z = if(missing(y), 0, y); let gone = missing(y); predict y\n"
    program = nnspec.compile(f"{text}inputs lag(z, 2), lag(gone, 1)\n{UNTRAINED}", data=frame)
    table = program.compiled.dataset.table
    assert table["lag(z, 2)"].numbers()[17:21].tolist() == [117.5, 0, 0, 122.5]
    assert table["lag(gone, 1)"].numbers()[17:21].tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize(
    ("change", "lines"),
    [
        (lambda f: f, "`time year per land`"),
        (lambda f: f[f.land == "a"][::-1], "`time year`"),
        (lambda f: f.assign(year=f.year * 10_000 + 131), "`time year per land`"),
    ],
)
def test_years_that_go_back_need_the_time_line(change, lines, cli, write):
    years = np.arange(1990, 2010)
    frame = change(
        pd.concat(rising(years).assign(land=x) for x in "ab").rename(columns={"t": "year"})
    )
    with pytest.raises(nnspec.SpecError) as caught:
        nnspec.compile(f"predict y; inputs lag(y, 1)\n{UNTRAINED}", data=frame)
    assert caught.value.diagnostics[0].help == f"write {lines} in the spec"
    write("t.csv", frame.to_csv(index=False))
    assert lines.strip("`") in cli("init", "t.csv", "-o", "-").stdout.splitlines()


def test_a_year_that_is_a_trait_or_has_months_does_not_order_the_rows_alone(cli, write):
    frame = pd.DataFrame({"year": np.repeat(range(1990, 2002), 12), "month": [*range(1, 13)] * 12})
    frame = frame.assign(year_built=np.arange(144) * 37 % 50 + 1950, y=np.arange(144) ** 1.5)
    nnspec.compile(f"predict y; inputs lag(y, 1)\n{UNTRAINED}", data=frame)
    write("t.csv", frame[["year", "month", "y"]].to_csv(index=False))
    assert "date(year, month)\ntime period\n" in cli("init", "t.csv", "-o", "-").stdout


@pytest.mark.parametrize(("name", "count"), [("HE", 24), ("period", 48)])
def test_the_parts_of_a_day_are_no_series(name, count):
    frame = rising(pd.date_range("2023-01-01", periods=5).repeat(count))
    with pytest.raises(nnspec.SpecError) as caught:
        data = frame.assign(**{name: [*range(1, count + 1)] * 5})
        nnspec.compile(f"predict y; inputs lag(y, 1)\n{UNTRAINED}", data=data)
    assert f"`let moment = t + {name} / {count}`" in caught.value.diagnostics[0].help


def test_a_lone_network_validates_on_the_latest_rows_and_says_which_they_are():
    frame = rising(np.arange(102))[::-1]
    result = train(f"{RISING}split {{ validation rotating 10%; test 20 }}", frame)
    times = {part: sorted(frame.t.iloc[rows]) for part, rows in result.positions.items()}
    assert (times["validation"], times["test"]) == ([*range(74, 82)], [*range(82, 102)])


def test_rows_that_cannot_be_forecast_as_they_are_get_a_warning():
    frame = rising(pd.date_range("2023-01-01", periods=200)).assign(shop="Oslo")
    model = train(RISING.replace("time t", "time t per shop"), frame).model
    with pytest.warns(UserWarning, match="2 rows: this one has too few known rows"):
        forecasts(model, frame.assign(shop=["Oslo"] * 198 + ["Olso"] * 2), 2)
    with pytest.warns(UserWarning, match="30 periods or more apart"):
        model.predict(frame[::30])
