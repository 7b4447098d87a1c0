"""The numbers in the plots of series over time."""

import numpy as np
import pandas as pd
import pytest

import nnspec
from nnspec.report.html.drawing import render_svg_file
from nnspec.table import table_from
from nnspec.views import series as series_view
from nnspec.views.report import report_on_result
from nnspec.views.series import plot_series
from nnspec.views.subject import Subject

LINE = "network { output linear }; train { optimiser levenberg_marquardt }; stop when epoch >= 5\n"

pytestmark = pytest.mark.filterwarnings("ignore:.*(far outside|training had none)")


@pytest.fixture(scope="module")
def shops():
    random, parts = np.random.default_rng(0), []
    for shop, size in zip("abcde", (30, 40, 200, 50, 60), strict=True):
        sales = size * (np.resize([1, 1.3, 0.8, 1.1], 40) + random.normal(0, 0.05, 40))
        sales[-3:] *= 1.6 if shop == "b" else 1
        quarters = pd.date_range("2010-01-01", periods=40, freq="QS")
        parts.append(pd.DataFrame({"quarter": quarters, "shop": shop, "sales": sales}))
    return pd.concat(parts, ignore_index=True)


def run(text, frame):
    return nnspec.compile(f"{text}\n{LINE}", data=frame).run(engine="numpy")


@pytest.fixture(scope="module")
def result(shops):
    text = "time quarter per shop; predict sales; inputs lags(sales, 4); interval 80%\n"
    return run(text + "split { test last 6 }", shops)


def draw(subject):
    with np.errstate(all="ignore"):
        return list(plot_series(subject))


def marks_of(plot):
    return {mark.name: mark for mark in plot.marks}


def test_lags_are_never_taken_for_a_picture():
    # Lags a season apart are as alike as the pixels of neighbouring rows.
    sales = np.resize([10, 30, 60, 90, 60, 30], 90) + np.random.default_rng(0).random(90)
    subject = Subject.of_result(run("predict sales; inputs lags(sales, 36)", {"sales": sales}))
    assert subject.image is None


def test_the_typical_the_largest_and_the_worst_series_are_drawn(shops, result):
    groups = result.model.evaluate(shops, by="shop")["groups"]
    ranked = sorted(groups, key=lambda shop: groups[shop]["mase"])
    expected = {"a typical": ranked[2], "the largest": "c", "the worst": "b"}
    plots = draw(Subject.of_result(result))
    for role, shop in expected.items():
        [plot] = (plot for plot in plots if role in plot.title)
        assert plot.caption.startswith(f"{shop}: the last 6 periods of the test rows")
        assert f"MASE is {groups[shop]['mase']:.3f}" in plot.caption
    assert report_on_result(result).main.title == plots[0].title


def test_a_plot_has_the_history_the_forecast_its_interval_and_the_baselines(shops, result):
    plot, own = draw(Subject.of_result(result))[-1], shops[shops.shop == "b"]
    marks, coming = marks_of(plot), result.model.forecast(own[:-6], 6)
    days = (own.quarter - pd.Timestamp(0)).dt.days
    assert marks["actual"].points == pytest.approx(np.c_[days, own.sales])
    assert marks["forecast"].points == pytest.approx(np.c_[days[-6:], coming.predicted_sales])
    band = marks["80% interval"]
    assert np.c_[band.low, band.high] == pytest.approx(np.c_[coming.low_sales, coming.high_sales])
    assert list(marks["same as last season"].points[:, 1]) == list(np.resize(own.sales[-10:-6], 6))
    assert set(marks["same as the last row"].points[:, 1]) == {own.sales.iloc[-7]}
    assert marks[""].x == days.iloc[-7]
    assert b"same as last season" in render_svg_file(plot)


def test_the_other_plots_quote_the_scores_of_all_their_rows_one_step_ahead(shops, result):
    errors = (result.model.predict(shops).predicted_sales - shops.sales).groupby(shops.shop).tail(6)
    scores = Subject.of_result(result).score_one_step_ahead()["network"]
    assert scores["mae"] == pytest.approx(errors.abs().mean())


def test_a_sample_of_many_series_has_the_largest(shops, result, monkeypatch):
    monkeypatch.setattr(series_view, "MOST_SERIES", 2)
    dataset = result.model.labelled_dataset(table_from(shops))
    plots = draw(Subject.of_model(result.model, "saved", dataset, {}))
    [largest] = (plot for plot in plots if "largest" in plot.title)
    assert largest.caption.startswith("c: ") and "among 2 of the 5 series" in largest.caption


def test_a_lone_series_without_forecast_is_drawn_as_its_level_one_step_ahead(shops):
    lone = shops.loc[shops.shop == "a", ["sales"]]
    result = run("predict change(sales); inputs lags(sales, 4); split { test 8 }", lone)
    [plot] = draw(Subject.of_result(result))
    expected = np.c_[range(33, 41), result.model.predict(lone).predicted_sales[-8:]]
    assert marks_of(plot)["forecast"].points == pytest.approx(expected)
    assert (plot.title, plot.y.title) == ("Forecast", "sales") and "one step" in plot.caption


def test_a_table_has_no_such_plot(shops):
    assert not draw(Subject.of_result(run("predict sales; inputs shop", shops)))
