"""The next periods of each series, against future rows that are built by hand."""

import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import nnspec
from nnspec.cli import main
from nnspec.diagnostics import SpecError

UNTRAINED = "network { output linear }; split { test none; validation none }; stop when epoch >= 0"

pytestmark = pytest.mark.filterwarnings("ignore:.*(far outside|training had none|unchanged)")


def train(text, frame, rest=UNTRAINED):
    return nnspec.compile(f"{text}\n{rest}", data=frame).run(engine="numpy").model


def with_sales(**columns):
    frame = pd.DataFrame(columns)
    return frame.assign(sales=np.random.default_rng(0).normal(50, 5, len(frame)))


@pytest.fixture(scope="module")
def shops():
    """Two shops' months, with 3 more of planned prices. One ends half a year before the other."""
    months = pd.date_range("2020-01-31", periods=48, freq="ME")
    frame = with_sales(month=[*months, *months[:42]], shop=[7] * 48 + [9] * 42)
    frame = frame.assign(price=frame.sales.to_numpy()[::-1].round(1), area=frame.shop * 10)
    return frame.assign(sales=frame.sales.mask(frame.groupby("shop").cumcount(False) < 3))


@pytest.fixture(scope="module")
def priced(shops):
    text = "time month per shop; predict sales; inputs lags(sales, 2), price, area; forecast 3"
    rest = "interval 80%; network { output linear }; stop when epoch >= 3"
    return train(text, shops, rest)


def test_the_forecasts_are_those_of_rows_with_an_empty_target(shops, priced):
    expected = shops.join(priced.predict(shops))[shops.sales.isna()].drop(columns="sales")
    given = shops.assign(area=shops.area.mask(shops.sales.isna())).sample(frac=1, random_state=0)
    coming = priced.forecast(given, 3)
    pd.testing.assert_frame_equal(coming, expected.reset_index(drop=True), check_dtype=False)
    assert len(priced.forecast(shops, 2)) == 4


def test_an_input_that_changes_must_have_its_rows(shops, priced):
    with pytest.raises(SpecError, match="needs `price` in each period, and there is no row for 2"):
        priced.forecast(shops, 4)


def test_new_rows_continue_each_series_from_its_own_end(shops):
    model = train("time month per shop; predict sales; inputs lags(sales, 2), area, month", shops)
    expected = shops.join(model.predict(shops))[shops.sales.isna()].drop(columns=["sales", "price"])
    coming = model.forecast(shops.dropna(), 3)
    pd.testing.assert_frame_equal(coming, expected.reset_index(drop=True), check_dtype=False)


def dates(start, frequency, layout, count=40):
    return list(pd.date_range(start, periods=count, freq=frequency).strftime(layout))


OFFICE_HOURS = pd.date_range(end="2024-03-04 10:00", periods=200, freq="bh")
QUARTERS = pd.period_range("2010Q1", periods=40, freq="Q")


@pytest.mark.parametrize(
    "times",
    [
        dates("2020-11-30", "ME", "%Y-%m-%d"),
        dates("2021-03-31", "BME", "%Y-%m-%d"),
        dates("2020-02-01", "MS", "%Y-%m-28"),
        dates("2020-11-01", "MS", "%Y-%m"),
        dates("2020-11-01", "MS", "%b-%y"),
        dates("2020-04-01", "MS", "%B %Y"),
        dates("2023-11-08", "B", "%d/%m/%Y"),
        dates("2023-11-23", "D", "%-m/%-d/%Y"),
        dates("2023-11-23", "D", "%a, %d %b %Y"),
        dates("2020-04-06", "W-MON", "%G-W%V"),
        dates("2024-02-28 10:00", "h", "%Y-%m-%dT%H:%M:%S+02:00"),
        dates("2024-02-28 10:00", "h", "%m/%d/%Y %I:%M %p"),
        list(OFFICE_HOURS.strftime("%Y-%m-%d %H:%M")),
        list(QUARTERS.astype(str)),
        list(QUARTERS.strftime("Q%q %Y")),
        [str(year) for year in range(1980, 2020)],
        [f"{1990 + quarter / 4:g}" for quarter in range(40)],
    ],
    ids=lambda times: times[-1],
)
def test_the_times_go_on_as_the_file_writes_them(times, tmp_path):
    frame = with_sales(when=times[:-3])
    frame.to_csv(data := tmp_path / "sales.csv", index=False)
    text = f'data "{data}"; time when; predict sales; inputs lag(sales, 1)'
    train(text, None).save(model := tmp_path / "model.safetensors")
    done = CliRunner().invoke(main, ["predict", str(model), str(data), "--ahead", "3"])
    coming = pd.read_csv(io.StringIO(done.stdout), dtype={"when": str})
    assert list(coming) == ["when", "predicted_sales"]
    assert list(coming.when) == times[-3:]
    assert coming.predicted_sales.notna().all()


HOURS = pd.date_range("2024-01-29", "2024-02-01 01:00", freq="h")
MONTHS = pd.date_range("2020-01-01", "2023-02-01", freq="MS")
DAYS = pd.date_range("2023-06-01", "2024-01-02")


@pytest.mark.parametrize(
    ("formula", "columns"),
    [
        ("day + hr / 24", {"day": HOURS.normalize(), "hr": HOURS.hour}),
        ("date(year, month)", {"year": MONTHS.year, "month": MONTHS.month}),
        ("date(y, m, d)", {"y": DAYS.year, "m": DAYS.month, "d": DAYS.day}),
        ("y + (q - 1) / 4", {"y": QUARTERS.year[:-2], "q": QUARTERS.quarter[:-2]}),
        (
            "date(floor(ym / 100), ym - 100 * floor(ym / 100))",
            {"ym": MONTHS.year * 100 + MONTHS.month},
        ),
    ],
)
def test_the_columns_behind_a_made_time_go_on(formula, columns):
    frame = with_sales(**columns)
    text = f"let moment = {formula}; time moment; predict sales; inputs lag(sales, 1)"
    model = train(f"{text}, {[*columns][-1]}", frame[:-4])
    by_hand = frame.assign(sales=frame.sales[:-4])
    expected = frame.drop(columns="sales").join(model.predict(by_hand))[-4:].reset_index(drop=True)
    pd.testing.assert_frame_equal(model.forecast(frame[:-4], 4), expected, check_dtype=False)


@pytest.mark.parametrize(
    "times",
    [QUARTERS, pd.date_range(end="2024-03-31 04:00", periods=60, freq="h", tz="Europe/Berlin")],
)
def test_a_frames_periods_and_zones_come_back_as_they_were(times):
    frame = with_sales(when=times)[:-3]
    model = train("time when; predict sales; inputs lag(sales, 1)", frame)
    for given in (frame, frame.set_index("when")):
        assert list(model.forecast(given, 3).when) == list(times[-3:])


def test_rows_with_no_time_are_counted_in_steps():
    frame = with_sales(other=range(30))
    model = train("predict sales; inputs lags(sales, 2)", frame)
    coming = model.forecast(frame, 2)
    expected = model.predict(frame.reindex(range(32))).predicted_sales[30:]
    assert list(coming.step) == [1, 2]
    assert list(coming.predicted_sales) == pytest.approx(list(expected))


def test_a_model_with_no_earlier_rows_goes_on_by_its_dates():
    frame = with_sales(day=DAYS)
    coming = train("time day; predict sales; inputs day", frame[:-2]).forecast(frame[:-2], 2)
    assert list(coming.day) == list(DAYS[-2:])


def test_a_table_has_no_next_periods_and_a_series_needs_a_count(shops, priced):
    with pytest.raises(SpecError, match="has no next periods"):
        train("predict sales; inputs price", shops).forecast(shops, 1)
    for periods in (0, 2.5, 10_001):
        with pytest.raises(SpecError, match="the number of periods must be"):
            priced.forecast(shops, periods)


def test_a_later_forecast_may_replace_an_earlier_one(shops, priced, tmp_path):
    shops.to_csv(data := tmp_path / "shops.csv", index=False)
    priced.save(model := tmp_path / "model.safetensors")
    for ahead in (3, 1):
        words = ["predict", model, data, "--ahead", ahead, "-o", tmp_path / "next.csv"]
        assert CliRunner().invoke(main, list(map(str, words))).exit_code == 0
        assert len(pd.read_csv(tmp_path / "next.csv")) == 2 * ahead
