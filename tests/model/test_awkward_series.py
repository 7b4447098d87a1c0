"""Series with unusual periods or values, and the rows that test their forecasts."""

import numpy as np
import pandas as pd
import pytest

import nnspec
from nnspec.diagnostics import SpecError
from nnspec.encoding import stops_at_zero
from nnspec.sklearn import SpecRegressor

LINE = "network { output linear }; stop when epoch >= 0\n"
LAGS = f"time t; predict y; inputs lags(y, 2); forecast 4; {LINE}"
SCALED = "inputs lags(y, 8); encode { lags(y, 8), y: own_scale(season = 8) }; interval 90%\n"

pytestmark = pytest.mark.filterwarnings("ignore::nnspec.diagnostics.SpecWarning")


def make_series(times):
    return pd.DataFrame({"t": times, "y": np.random.default_rng(0).normal(50, 5, len(times))})


def run(text, frame, **options):
    return nnspec.compile(text, data=frame, **options).run(engine="numpy")


DAYS = pd.date_range("2021-01-01", "2024-12-31")


@pytest.mark.parametrize(
    "times",
    [
        DAYS[DAYS.day.isin([1, 15])],
        DAYS[DAYS.day.isin([5, 20])] + pd.Timedelta(hours=18),
        DAYS[(DAYS.day == 15) | DAYS.is_month_end],
        DAYS[DAYS.day.isin([1, 11, 21])],
        DAYS[::14],
        DAYS[::15],
    ],
)
def test_the_coming_dates_keep_to_their_days(times):
    past = make_series(times[:-29])
    coming = run(LAGS, past).model.forecast(past, 29)
    assert list(pd.to_datetime(coming.t)) == list(times[-29:])


def test_half_months_with_no_fixed_days_are_not_guessed():
    times = DAYS[DAYS.day.isin([1, 16])]
    frame = make_series(times + pd.to_timedelta(np.resize([0, 0, 1], len(times)), "D"))
    with pytest.raises(SpecError, match="2 fixed days"):
        run(LAGS, frame).model.forecast(frame, 2)


@pytest.mark.parametrize(("values", "kind"), [([0, 0, 1, 3], "number"), ([0, 1], "category")])
def test_a_few_whole_numbers_are_forecast_as_amounts(values, kind):
    frame = make_series(range(60)).assign(y=np.resize(values, 60))
    assert nnspec.compile(LAGS, data=frame).plan.targets[0].kind == kind


def test_further_training_keeps_the_last_periods_as_its_test(tmp_path):
    frame, path = make_series(range(80)), tmp_path / "first.safetensors"
    run(f"{LAGS}split {{ test last 4 }}", frame[:70]).model.save(path)

    def go_on(text, rows=frame):
        return run(f"predict y; stop when epoch >= 0; {text}", rows, from_model=path)

    assert go_on("").scores["test"]["rows"] == 4
    assert go_on("forecast 2").scores["test"]["rows"] == 2
    assert go_on("split { test 10% }").model.source.test_last is None
    assert "dropped-line" in [x.code for x in go_on("", frame[-8:]).diagnostics]
    assert "test" not in go_on("", frame[:50]).scores  # it trained on those rows


def test_a_note_says_which_rows_test_by_default():
    frame, spec = make_series(range(80)), LAGS.replace("stop when epoch >= 0", "")

    def list_codes(text):
        return [x.code for x in nnspec.compile(text, data=frame).diagnostics]

    assert "test-rows" in list_codes(spec)
    assert "test-rows" not in list_codes(f"{spec}split {{ test 15% }}")


def test_a_negative_series_leaves_the_floor_of_the_others():
    random = np.random.default_rng(0)
    counts = random.poisson(0.4, (10, 80)).astype(float)
    counts[0, 30], counts[1] = -1, random.normal(0, 5, 80)
    frame = pd.DataFrame({"t": np.tile(range(80), 10), "id": np.repeat(range(10), 80)})
    frame = frame.assign(y=counts.ravel())
    model = run(f"time t per id; predict y; forecast 3; {SCALED}{LINE}", frame).model
    coming = model.forecast(frame, 3)
    assert coming[coming.id != 1][["predicted_y", "low_y"]].min().min() == 0
    assert (coming[coming.id == 1].low_y < 0).all()


def test_temperatures_do_not_stop_at_zero():
    days = np.arange(2000)
    degrees = 8 + 10 * np.sin(days / 58) + np.random.default_rng(0).normal(0, 2, len(days))
    windows = np.lib.stride_tricks.sliding_window_view(degrees, 24)[:, ::-1]
    assert not stops_at_zero(windows[:, 0], windows[:, 1:])


def test_a_series_of_zeros_says_why_its_interval_has_no_width():
    frame = make_series(range(80)).assign(y=0.0)
    result = run(f"time t; predict y; forecast 3; {SCALED}{LINE}", frame)
    [note] = (x for x in result.diagnostics if x.code == "rough-interval")
    assert note.severity == "note"
    assert "only zeros" in note.message


def test_an_estimator_says_how_to_forecast():
    frame = make_series(range(60))
    fitted = SpecRegressor(LAGS, engine="numpy").fit(frame[["t"]], frame.y)
    with pytest.raises(SpecError, match=r"model_\.forecast\(rows, 4\)"):
        fitted.predict(frame[["t"]])
    assert len(fitted.model_.forecast(frame, 4)) == 4
