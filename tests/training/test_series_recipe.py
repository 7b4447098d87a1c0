"""The recipe for series, `own_scale` and padded lags, against NumPy and the exports' consumers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import nnspec
from nnspec.compiler import compilation
from nnspec.compiler.recipe.series_facts import find_season
from nnspec.dataset.forecasts import Forecaster
from nnspec.diagnostics import SpecError
from nnspec.engines.runner import Runner
from nnspec.training import intervals
from tests.model import consumers

SPEC = "time month per shop; predict sales; forecast 6\n"
BRIEF = "stop when epoch >= 2"
LINE = "network { output linear }; split { test none; validation none }; stop when epoch >= 2"
MONTHS = np.arange(60)

pytestmark = pytest.mark.filterwarnings("ignore::nnspec.SpecWarning")


def stack(series, frequency="MS"):
    def lay_out(number, values):
        months = pd.date_range(end="2024-12-01", periods=len(values), freq=frequency)
        return pd.DataFrame({"shop": f"s{number:03}", "month": months, "sales": values})

    return pd.concat([lay_out(*pair) for pair in enumerate(series)], ignore_index=True)


def draw_seasons(count, months=MONTHS):
    """Draws series that grow by 1% a month, with sizes from 1 to 100,000."""
    noise = np.random.default_rng(0).normal(1, 0.02, (count, len(months)))
    shape = 1.01**months * (1 + 0.2 * np.sin(months * np.pi / 6))
    return np.logspace(0, 5, count)[:, None] * shape * noise


def compile_spec(text, frame):
    return nnspec.compile(text, data=frame)


def forecast(model, series, steps=6):
    """Returns the forecasts and their intervals, as (value, low, high) × series × steps."""
    found = model.forecast(stack(series), steps).sort_values(["shop", "month"])
    return found.filter(like="_sales").to_numpy().T.reshape(-1, len(series), steps)


@pytest.fixture(scope="module")
def result():
    text = SPEC + "interval 90%; stop when epoch >= 12"
    return compile_spec(text, stack(draw_seasons(20))).run(engine="numpy", jobs=1)


@pytest.fixture(scope="module")
def model(result):
    return result.model


def test_four_lines_follow_seasons_and_trends_beyond_the_training_range(result, model):
    assert result.scores["test"]["mase"] < 0.4 * result.baselines["last_season"]["test"]["mase"]
    longer = 1000 * draw_seasons(20, np.arange(126))
    value, low, high = forecast(model, longer[:, :-6])
    assert np.abs(value / longer[:, -6:] - 1).mean(axis=1).max() < 0.06
    is_held = (low <= longer[:, -6:]) & (longer[:, -6:] <= high)
    assert min(is_held[:10].mean(), is_held[10:].mean()) > 0.75
    assert ((high - low) / value).max() < 0.3


def test_intervals_are_calibrated_on_the_latest_rows_of_each_series(monkeypatch):
    monkeypatch.setattr(intervals, "FEWEST_LATEST", 10)
    noise = np.random.default_rng(0).normal(size=(3, 120)) * np.repeat([10, 0.1], 60)
    frame = stack([100 + noise[0], 100 + noise[1], 100 + noise[2, ::2]])
    text = SPEC + "interval 90%; search { trials 1 }; split { test none }\n" + BRIEF
    model = compile_spec(text, frame).run(engine="numpy", jobs=1).model
    assert model.encoding.targets[0].interval.rows == (len(frame) - 3) // 8
    _, low, high = forecast(model, [100 + noise[0]], 1)
    assert 0.1 < (high - low).item() < 2


def test_scaling_a_series_scales_its_forecasts_and_intervals_and_no_others(model):
    series, factors = draw_seasons(3), np.array([[1], [1000], [1]])
    before, after = forecast(model, series), forecast(model, series * factors)
    np.testing.assert_allclose(after, before * factors, rtol=1e-5)
    np.testing.assert_array_equal(after[:, ::2], before[:, ::2])


def test_neither_later_rows_nor_the_order_of_the_file_change_a_forecast(model):
    frame = stack(draw_seasons(3))
    expected, is_later = model.predict(frame), frame.month >= "2020-06"
    changed = model.predict(frame.assign(sales=frame.sales.mask(is_later, 7.0)))
    is_unaffected = frame.month <= "2020-06"
    pd.testing.assert_frame_equal(changed[is_unaffected], expected[is_unaffected], rtol=1e-6)
    shuffled = model.predict(frame.sample(frac=1, random_state=0))
    pd.testing.assert_frame_equal(shuffled.sort_index(), expected, rtol=1e-6)


def test_awkward_series_get_sensible_forecasts(model):
    sparse = np.random.default_rng(0).poisson(0.3, 60).astype(float)
    late, falling = np.append([np.nan] * 55, [50, 52, 49, 51, 50]), 60.0 - MONTHS
    series = [np.full(60, 5.0), np.zeros(60), [7.0], [7.0, 8.0, 7.5], late, sparse, falling]
    value, low, high = forecast(model, series)
    assert ((low >= 0) & (low <= value) & (value <= high)).all()
    np.testing.assert_allclose(value[:3], np.repeat([[5], [0], [7]], 6, axis=1))
    np.testing.assert_allclose(value[3:5], np.repeat([[7.5], [50]], 6, axis=1), rtol=0.25)
    assert value[5].max() <= sparse.max() and (high - low)[2].min() > 0
    assert (forecast(model, [-draw_seasons(1)[0]])[0] < 0).all()


def test_ten_times_the_series_take_the_same_passes_over_ten_times_the_rows(model, monkeypatch):
    sizes, answer = [], Forecaster._forecast_targets

    def count_rows(self, made, *rest):
        sizes.append(len(made))
        return answer(self, made, *rest)

    monkeypatch.setattr(Forecaster, "_forecast_targets", count_rows)
    for count in (3, 30):
        forecast(model, draw_seasons(count))
    assert sizes == [3] * 6 + [30] * 6


@pytest.mark.parametrize("consumer", [consumers.python, consumers.javascript, consumers.c])
def test_the_exports_give_the_forecasts_of_predict(model, consumer, tmp_path):
    history = model.source.lineage.max_lag
    sales = draw_seasons(2)[1, :50]
    sales = np.append(sales, forecast(model, [sales], 3)[0])  # as a program feeds them back
    expected = model.predict(stack([sales])).to_numpy()
    np.testing.assert_allclose(expected[-3:, 0], sales[-3:], rtol=1e-5)
    rows = [{"sales": str(x)} for x in [""] * history + sales.tolist()]
    np.testing.assert_allclose(np.array(consumer(model, rows, tmp_path), float), expected, 1e-4)
    rows[-3]["sales"] = ""  # a gap is no padding
    assert np.isnan(np.array(consumer(model, rows, tmp_path), float)[-1]).all()


def test_a_saved_model_forecasts_alike(model, tmp_path):
    model.save(tmp_path / "model.safetensors")
    loaded, series = nnspec.load(tmp_path / "model.safetensors"), draw_seasons(2)
    np.testing.assert_array_equal(forecast(loaded, series), forecast(model, series))


def test_slopes_take_in_the_scale_that_the_lags_set(model):
    frame = stack(draw_seasons(1))
    slope = model.slopes(frame)["slope_lag(sales, 12, padded)"].iloc[-1]
    nudges = (frame.assign(sales=frame.sales + x * (frame.index == 47)) for x in (1e-3, -1e-3))
    higher, lower = (model.predict(x).predicted_sales.iloc[-1] for x in nudges)
    assert slope == pytest.approx((higher - lower) / 2e-3, rel=0.05)


def test_the_written_spec_gives_the_same_result():
    frame = stack(draw_seasons(4)).assign(price=np.random.default_rng(0).normal(size=240))
    program = compile_spec(SPEC + BRIEF, frame)
    text = program.compiled.to_spec()
    assert "inputs price, lags(sales, 60, padded), lags(price, 2, padded)" in text
    first, second = (x.run(engine="numpy", jobs=1) for x in (program, compile_spec(text, frame)))
    assert first.scores["test"] == second.scores["test"]


def test_an_input_that_is_known_ahead_moves_series_of_every_size():
    offers = np.random.default_rng(1).random((6, 60)) < 0.3
    frame = stack(draw_seasons(6) * (1 + 0.5 * offers)).assign(offer=1.0 * offers.ravel())
    text = SPEC + "train { restarts 1 }; search { trials 1 }; stop when epoch >= 25"
    model = compile_spec(text, frame).run(engine="numpy", jobs=1).model
    on, off = (
        model.predict(frame.assign(offer=frame.offer.mask(frame.month == "2024-12", x)))[59::60]
        for x in (1, 0)
    )
    np.testing.assert_allclose(on / off, 1.5, rtol=0.15)


@pytest.mark.parametrize(
    ("frequency", "periods", "expected"),
    [
        ("YS", 40, "inputs lags(sales, 10, padded)\n"),
        ("QS", 60, "lags(sales, 34, padded): own_scale(season = 4, units = 14, base = decomp"),
        ("YS", 9, "lags(sales, 9, padded): own_scale(season = 1, units = 4, base = decomposition)"),
        ("D", 200, "inputs month, lags(sales, 23, padded)\n"),
        ("h", 600, "lags(sales, 74, padded), lag(sales, 167, padded)"),
        ("h", 600, "sales: own_scale(season = 24, base = forecast, span = 74)"),
    ],
)
def test_the_window_follows_the_season_and_the_length(frequency, periods, expected):
    frame = stack(draw_seasons(4, np.arange(periods)), frequency)
    assert expected in compile_spec(SPEC, frame).compiled.to_spec()


def test_a_table_of_one_column_is_forecast_by_the_season_that_it_shows():
    frame = pd.DataFrame({"sales": np.tile([1.5, 9, 4, 4, 2], 20)})
    assert (
        "own_scale(season = 5, base = forecast)"
        in compile_spec("predict sales; forecast 3", frame).compiled.to_spec()
    )


@pytest.mark.parametrize("season", [1, 4, 7, 24])
def test_a_season_is_found_only_where_there_is_one(season):
    random = np.random.default_rng(season)
    values = random.normal(size=600).cumsum() + 8 * np.sin(2 * np.pi * np.arange(600) / season)
    assert find_season(values, np.arange(600) // 200) == season


def test_intermittent_series_are_forecast_by_their_mean():
    frame = stack(np.random.default_rng(0).poisson(0.3, (4, 60)))
    text = compile_spec(SPEC.replace("sales", "sales as number"), frame).compiled.to_spec()
    assert "loss mse" in text


@pytest.mark.parametrize(
    ("frame", "loss"),
    [
        (stack(draw_seasons(4)), "cautious_mae"),
        (stack(draw_seasons(1)), "mae"),
        (stack(draw_seasons(4), "D"), "mae"),
        (stack(draw_seasons(4)).assign(price=np.sin(np.arange(240))), "mae"),
    ],
)
def test_the_loss_is_cautious_only_for_several_series_with_nothing_but_their_past(frame, loss):
    assert f"loss {loss}" in compile_spec(SPEC, frame).compiled.to_spec()


@pytest.mark.parametrize(("spread", "least", "most"), [(1, 0.2, 0.4), (0.001, 0.499, 0.501)])
def test_caution_shrinks_a_doubtful_answer_and_leaves_a_sure_one(spread, least, most):
    values = 0.5 + spread * stats.laplace.ppf((np.arange(200) + 0.5) / 200)
    text = "predict y; encode { y: raw }; network { output linear }; stop when epoch >= 300\n"
    text += "split { test none; validation none }\n"
    text += "train { loss cautious_mae; optimiser adam(rate = 0.02); schedule cosine; batch full }"
    frame = pd.DataFrame({"x": [-1.0, 1.0] * 200, "y": np.repeat(values, 2)})
    answer = compile_spec(text, frame).run(engine="numpy").model.predict(frame).predicted_y.mean()
    grid = np.linspace(0, 1, 2001)
    losses = np.abs(values - grid[:, None]).mean(axis=1) + 0.4 * np.log1p(grid**2)
    assert least < answer < most and answer == pytest.approx(grid[losses.argmin()], abs=0.01)


def test_the_encoder_works_as_the_manual_says():
    [sales] = draw_seasons(1)
    text = "time month; predict sales; inputs lags(sales, 5, padded)\n"
    text += "encode { lags(sales, 5, padded), sales: own_scale(season = 2, units = 3) }\n" + LINE
    result = compile_spec(text, stack([sales])).run(engine="numpy")
    lags = sales[np.maximum(MONTHS[1:, None] - np.arange(1, 6), 0)]
    level, size = lags[:, :2].mean(axis=1), np.abs(lags).mean(axis=1)
    changes = (np.abs(lags[:, x:] - lags[:, :-x]) for x in (1, 2))
    roughness = [x.sum(axis=1) / np.maximum((x > 0).sum(axis=1), 1) for x in changes]
    units = np.column_stack([lags[:, :3] - level[:, None], *roughness]) / size[:, None]
    examples, [target] = result.encoding.examples(result.table), result.encoding.targets
    np.testing.assert_allclose(examples.inputs, (units - units.mean(0)) / units.std(0), atol=1e-9)
    np.testing.assert_allclose(
        examples.targets[:, 0] * target.decoder.scale, (sales[1:] - level) / size
    )


OWN_LAGS = "time month per shop; predict sales; inputs lags(sales, 12)\n"


def test_a_spec_with_its_own_lags_fits_small_series_as_well_as_large():
    frame = stack(draw_seasons(6))
    text = OWN_LAGS + "network { output linear }; train { optimiser levenberg_marquardt }\n" + BRIEF
    answers = compile_spec(text, frame).run(engine="numpy").model.predict(frame).predicted_sales
    assert (answers / frame.sales - 1).abs().groupby(frame.shop).mean().max() < 0.03


@pytest.mark.parametrize(
    ("lines", "is_scaled"),
    [
        ("", True),
        ("network { hidden 4 tanh }", True),
        ("where sales < 5", False),
        ("encode { sales: log }", False),
        ("encode { numbers: robust }", False),
        ("train { loss poisson }", False),
        ("train { augment noise(0.1) }", False),
        ("network { hidden 4 tanh; output sigmoid }", False),
        ("network { hidden 4 tanh from lag(sales, 1); output from all }", False),
    ],
)
def test_own_scale_is_the_default_only_where_the_spec_leaves_it_open(lines, is_scaled):
    text = compile_spec(OWN_LAGS + lines, stack(draw_seasons(3))).compiled.to_spec()
    assert ("own_scale" in text) == is_scaled


def test_series_of_like_size_keep_the_usual_encoders():
    frame = stack(draw_seasons(1) * [[1], [3]])
    assert "own_scale" not in compile_spec(OWN_LAGS, frame).compiled.to_spec()


@pytest.mark.parametrize("text", [OWN_LAGS + LINE, SPEC + BRIEF + "; train { restarts 1 }"])
def test_a_checkpoint_from_before_the_recipe_for_series_resumes(text, tmp_path, monkeypatch):
    def run():
        program = compile_spec(text, stack(draw_seasons(3)))
        return program.run(engine="numpy", jobs=1, checkpoint=tmp_path / "run.checkpoint")

    with monkeypatch.context() as patch:
        patch.setattr(compilation, "choose_series_inputs", lambda *_: None)
        patch.setattr(compilation, "choose_own_scales", lambda *_: None)
        before = run()
    assert replace(run().plan, defaults=()) == replace(before.plan, defaults=())


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("inputs month; encode { sales: own_scale }", "needs inputs that are lags of `sales`"),
        ("inputs lags(sales, 3); encode { sales: own_scale(season = 4) }", "has 3 earlier values"),
        ("inputs lags(sales, 3); encode { sales: own_scale(span = 2) }", "`span` needs a `base`"),
        ("inputs lags(shop, 2, padded)", "`padded` takes numbers"),
        ("inputs lags(change(sales), 2, padded)", "`padded` takes numbers"),
    ],
)
def test_a_wrong_use_is_refused(lines, message):
    with pytest.raises(SpecError, match=message):
        compile_spec(f"time month per shop; predict sales; {lines}\n{LINE}", stack(draw_seasons(2)))


@pytest.mark.parametrize(
    "line",
    [
        "encode { sales: log }; train { restarts 1 }",
        "encode { numbers: log }; train { restarts 1 }",
        "train { loss quantile(0.6); restarts 1 }",
        "train { loss poisson; restarts 1 }",
    ],
)
def test_the_lags_suit_a_stated_encoder_or_loss(line):
    series = draw_seasons(8)
    text = f"{SPEC}{line}\nsearch {{ trials 1 }}; stop when epoch >= 40"
    model = compile_spec(text, stack(series)).run(engine="numpy", jobs=1).model
    [value] = forecast(model, series[:, :-6])
    assert np.abs(value / series[:, -6:] - 1).mean(axis=1).max() < 0.25


@pytest.mark.parametrize("months", [18, 36])
def test_one_short_series_is_forecast_about_as_well_as_by_last_year(months):
    year = 10.0 * np.array([10, 10, 12, 15, 20, 30, 40, 38, 22, 14, 11, 50])
    clean = np.tile(year, 4)[: months + 6]
    sales = clean[:months] + np.random.default_rng(0).normal(0, 3, months)
    text = SPEC + "search { trials 1 }; stop when epoch >= 30"
    model = compile_spec(text, stack([sales])).run(engine="numpy", jobs=1).model
    assert np.abs(forecast(model, [sales])[0, 0] - clean[months:]).mean() < 6


def test_series_unlike_any_in_training_stay_where_they_are(model):
    steady = np.random.default_rng(0).normal(100, 3, 60)
    dead, dying = (np.where(x > MONTHS, steady, 0) for x in (44, 54))
    spiked, launched = np.where(MONTHS == 58, 10_000, steady), np.where(MONTHS > 54, steady, 0)
    value, low, high = forecast(model, [dead, dying, spiked, launched])
    assert not value[0].any() and value[1].max() < 30
    np.testing.assert_allclose(value[2:], 100, rtol=0.3)
    assert ((low[2] < 100) & (high[2] > 100)).mean() > 0.5


def test_a_price_is_read_against_its_own_series():
    offers = np.random.default_rng(1).random((8, 60)) < 0.2
    prices = np.logspace(0, 2, 8)[:, None] * (1 - 0.2 * offers)
    frame = stack(draw_seasons(8) * (1 + 0.5 * offers)).assign(price=prices.ravel())
    text = SPEC + "train { restarts 1 }; search { trials 1 }; stop when epoch >= 25"
    model = compile_spec(text, frame).run(engine="numpy", jobs=1).model
    usual, is_last = frame.groupby("shop").price.transform("max"), frame.month == "2024-12"
    cut, full = (
        model.predict(frame.assign(price=frame.price.mask(is_last, x * usual)))[59::60]
        for x in (0.8, 1)
    )
    np.testing.assert_allclose(cut / full, 1.5, rtol=0.2)


def test_outliers_falls_and_deep_seasons_are_forecast_soundly(model):
    shape = 100 * (1 + 0.3 * np.sin(np.arange(66) * np.pi / 6))
    usual = shape[:60] + np.random.default_rng(0).normal(0, 3, 60)
    spiked, stocked_out = usual * np.where(MONTHS % 30 == 28, 30, 1), usual * (MONTHS != 59)
    fallen, dead = usual * np.where(MONTHS < 54, 1, 0.1), usual * (MONTHS < 51)
    summer = np.tile([100, 800, 1200, 900, 100, 5, 0.1, 0.01, 0.01, 0.05, 1, 20], 5)
    noisy = summer * np.random.default_rng(0).lognormal(0, 0.2, (20, 60))
    value = forecast(model, [spiked, stocked_out, fallen, dead, *noisy])[0]
    np.testing.assert_allclose(value[:2], [shape[60:]] * 2, rtol=0.15)
    assert value[2].max() < 25 and not value[3].any()
    np.testing.assert_allclose(value[4:, 2], 1200, rtol=0.6)


def test_a_closed_season_is_not_taken_for_death(model):
    summer = np.tile([50, 100, 50, 0, 0, 0, 0, 0, 0, 0, 0, 0], 5)
    np.testing.assert_allclose(forecast(model, [summer])[0, 0, :3], [50, 100, 50], rtol=0.25)


def test_counts_of_many_rows_are_no_multiples_of_a_simple_forecast():
    texts = (compile_spec(SPEC + "train { loss poisson }", stack(draw_seasons(x))) for x in (4, 40))
    assert ["own_ratio(season = 12, base = level)" in x.compiled.to_spec() for x in texts] == [0, 1]


def test_a_spec_with_its_own_lags_trains_more_restarts_to_forecast():
    frame = stack(draw_seasons(1, np.arange(12_000) % 24), "h")
    texts = (compile_spec(OWN_LAGS + x, frame).compiled.to_spec() for x in ("", "forecast 2"))
    assert ["restarts 10" in text for text in texts] == [False, True]


def test_machine_code_encodes_a_window_as_numpy_does(result):
    bound = []

    def compile_graph(outputs, examples):
        bound.append(Runner(outputs).bind(job_examples=np.inf))
        return bound[-1]

    plain, compiled = (
        result.encoding.examples(result.table, bind=x) for x in (None, compile_graph)
    )
    assert [x.is_compiled for x in bound] == [True]
    for name, expected in plain.arrays.items():
        np.testing.assert_allclose(compiled.arrays[name], expected, rtol=1e-7, atol=1e-7)
