"""The first spec for a file of series."""

import numpy as np
import pandas as pd
import pytest

import nnspec


def make_series(times, shops=("",), **columns):
    frame = pd.concat([pd.DataFrame({"when": times, "shop": shop}) for shop in shops])
    frame = frame.drop(columns=[] if shops[0] else ["shop"]).reset_index(drop=True)
    sales = np.random.default_rng(0).uniform(10, 90, len(frame)).round(1)
    return frame.assign(**columns).assign(sales=sales)


def plan_first_spec(cli, frame, *options):
    frame.to_csv("sales.csv", index=False)
    text = cli("init", "sales.csv", *options).stdout
    return nnspec.compile(text).plan


@pytest.mark.parametrize(
    ("frequency", "count", "steps"),
    [
        ("h", 200, 24),
        ("B", 100, 14),
        ("W", 80, 13),
        ("ME", 70, 12),
        ("QS", 50, 8),
        ("YS", 40, 6),
        ("MS", 20, 4),
    ],
)
def test_the_forecast_suits_the_period_and_the_length(cli, frequency, count, steps):
    plan = plan_first_spec(cli, make_series(pd.date_range("1980", periods=count, freq=frequency)))
    assert (plan.forecast, plan.split.test.last, plan.data.time.column) == (steps, steps, "when")


MONTHS = pd.date_range("2015", periods=60, freq="MS")


def test_only_columns_that_are_known_ahead_are_inputs(cli):
    random = np.random.default_rng(1)
    frame = make_series(MONTHS, "abc", price=random.uniform(1, 2, 180), rain=random.random(180))
    frame.insert(2, "area", frame.shop.map({"a": 1.5, "b": 2.5, "c": 4.0}))
    frame.loc[frame.when == MONTHS[-1], ["rain", "sales"]] = np.nan
    plan = plan_first_spec(cli, frame)
    assert plan.data.time.series == ("shop",)
    assert {"price", "area", "rain"} & set(plan.input_columns) == {"price", "area"}


def test_a_last_column_that_names_the_series_is_no_target(cli):
    plan = plan_first_spec(cli, make_series(MONTHS, "abc")[["when", "sales", "shop"]])
    assert (plan.targets[0].columns, plan.data.time.series) == (("sales",), ("shop",))


def test_hours_beside_a_day_make_the_time(cli):
    hours = pd.date_range("2024", periods=480, freq="h")
    plan = plan_first_spec(cli, make_series(hours.normalize(), hour=hours.hour))
    assert (plan.forecast, plan.data.time.column) == (24, "moment")


@pytest.mark.parametrize(
    ("headings", "period"), [(MONTHS.strftime("%Y-%m"), "month"), (range(1960, 2020), "year")]
)
def test_a_column_for_each_period_is_read_as_series(cli, headings, period):
    wide = make_series(headings, "abc").pivot(index="shop", columns="when", values="sales")
    plan = plan_first_spec(cli, wide.reset_index(), "--predict", "units")
    assert list(plan.data.reader.arguments["periods"]) == [period, "units"]
    assert (plan.data.time.column, plan.data.time.series) == (period, ("shop",)) and plan.forecast


def test_events_at_uneven_times_are_no_series(cli):
    days = np.cumsum(np.random.default_rng(2).integers(1, 6, 80))
    frame = make_series(pd.Timestamp("2020") + pd.to_timedelta(days, "D"), size=days % 7 / 2)
    plan = plan_first_spec(cli, frame)
    assert plan.forecast is None and "size" in plan.input_columns


@pytest.mark.parametrize("layout", ["%d.%m.%Y", "%m/%d/%Y"])
def test_shuffled_months_are_read_in_the_order_that_spaces_them_evenly(cli, layout):
    frame = make_series(MONTHS.strftime(layout), ("a", "b")).sample(frac=1, random_state=0)
    plan = plan_first_spec(cli, frame)
    assert (plan.forecast, plan.data.time.series) == (12, ("shop",))
    assert plan.data.time.step == pytest.approx(30.44, abs=0.01)


def test_three_columns_may_name_a_series(cli):
    names = [a + b + c for a in "ab" for b in "cd" for c in "ef"]
    frame = make_series(MONTHS[:20], names, visits=np.arange(160) % 7)
    keys = {key: frame.shop.str[at] for at, key in enumerate(("state", "sex", "legal"))}
    plan = plan_first_spec(cli, frame.drop(columns="shop").assign(**keys), "--predict", "sales")
    assert (plan.forecast, plan.data.time.series) == (4, tuple(keys))


def test_series_may_start_late_and_have_two_names(cli):
    frame = make_series(MONTHS, "abc", title=np.repeat([*"xyz"], 60))
    frame.loc[(frame.shop != "a") & (frame.when < MONTHS[35]), "sales"] = np.nan
    plan = plan_first_spec(cli, frame)
    assert (plan.forecast, plan.data.time.series) == (5, ("shop",))
    assert "title" not in plan.input_columns


@pytest.mark.parametrize(
    ("start", "step", "steps"), [(1821, 1, 6), (1991.5, 1 / 12, 12), (0, 5, 6)]
)
def test_evenly_spaced_numbers_called_time_are_periods(cli, start, step, steps):
    times = start + step * np.arange(60)
    plan = plan_first_spec(cli, make_series(times).rename(columns={"when": "time"}))
    assert (plan.forecast, plan.data.time.column) == (steps, "time")


@pytest.mark.parametrize(("part", "stride", "steps"), [("month", 1, 12), ("quarter", 3, 4)])
def test_a_year_and_a_part_of_it_make_the_time(cli, part, stride, steps):
    frame = make_series(MONTHS[::stride], "ab")
    dates = frame.pop("when").dt
    frame = frame.assign(year=dates.year, **{part: getattr(dates, part)})
    plan = plan_first_spec(cli, frame.assign(date=dates.year + (dates.month - 1) / 12))
    assert (plan.forecast, plan.targets[0].name) == (steps, "sales")
    assert plan.data.time.step == pytest.approx(30.44 * stride, abs=0.02)


@pytest.mark.parametrize(
    "columns",
    [
        {"id": range(60), "size": np.arange(60) % 7 / 2},
        {"year": np.arange(60) // 5 + 2000, "size": np.arange(60) % 7 / 2},
        {"year": np.arange(60) % 4 + 2000, "month": np.arange(60) % 3 + 1},
        {"time": range(60), "heat": np.arange(60) % 7 / 2},
        {"day": np.arange(60) % 10, "mouse": np.repeat([*"abcdef"], 10)},
    ],
)
def test_an_ordinary_table_with_an_id_a_year_or_a_count_is_not_forecast(cli, columns):
    frame = make_series(range(60), **columns).drop(columns="when")
    assert plan_first_spec(cli, frame).forecast is None
