"""`test last`, `mase` and `smape`, against the competitions' own definitions."""

import numpy as np
import pandas as pd
import pytest

import nnspec
from nnspec.compiler.comparison import compile_comparison
from nnspec.diagnostics import SpecError
from nnspec.registry import Registry
from nnspec.views.scores import main_score_name

SALES = "time quarter per shop; predict sales; inputs lags(sales, 4)\n"
LINE = "network { output linear }; train { optimiser levenberg_marquardt }; stop when epoch >= 5\n"

pytestmark = pytest.mark.filterwarnings("ignore:.*(far outside|training had none|too few rows)")


@pytest.fixture(scope="module")
def shops():
    """Shops of unlike size that end at different times. One has a gap, and one is too short."""
    random, parts = np.random.default_rng(0), []
    for shop, size, length in (("a", 10, 40), ("b", 200, 33), ("c", 50, 37), ("new", 20, 8)):
        pattern = 1 + np.arange(length) / 30 + np.resize([0, 0.3, -0.2, 0.1], length)
        quarters = pd.date_range("2010-01-01", periods=length, freq="QS")
        sales = size * (pattern + random.normal(0, 0.05, length))
        parts.append(pd.DataFrame({"quarter": quarters, "shop": shop, "sales": sales}))
    return pd.concat(parts, ignore_index=True).drop(index=37)


def run(text, frame):
    return nnspec.compile(text, data=frame).run(engine="numpy")


@pytest.fixture(scope="module")
def result(shops):
    return run(f"{SALES}split {{ test last 6; validation last 4 }}; interval 80%\n{LINE}", shops)


def split_by_hand(frame):
    frame = frame[frame.shop != "new"]
    is_held = frame.quarter > frame.groupby("shop").quarter.transform("max") - pd.DateOffset(
        months=18
    )
    return frame[~is_held], frame[is_held]


def score_by_hand(past, pairs):
    scales = past.groupby("shop").sales.apply(lambda x: x.diff(4).abs().mean())
    errors = (pairs.sales - pairs.predicted_sales).abs()
    return {
        "mase": (errors.groupby(pairs.shop).mean() / scales).mean(),
        "smape": (2 * errors / (pairs.sales.abs() + pairs.predicted_sales.abs())).mean(),
        "r2": 1 - (errors**2).mean() / pairs.sales.var(ddof=0),
        "rows": len(pairs),
    }


def test_the_last_periods_are_scored_as_forecasts_from_one_origin(shops, result):
    past, held = split_by_hand(shops)
    pairs = result.model.forecast(past, 6)
    pairs = pairs.assign(step=pairs.groupby("shop").cumcount() + 1).merge(held)
    expected = score_by_hand(past, pairs)
    expected["coverage"] = pairs.sales.between(pairs.low_sales, pairs.high_sales).mean()
    expected["width"] = (pairs.high_sales - pairs.low_sales).mean()
    scores = result.scores["test"]
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    by_step = [score_by_hand(past, rows)["mase"] for _, rows in pairs.groupby("step")]
    assert [step["mase"] for step in scores["steps"]] == pytest.approx(by_step, rel=1e-4)
    assert main_score_name(scores) == "mase"


@pytest.mark.parametrize(("name", "season"), [("last_row", 1), ("last_season", 4)])
def test_the_baselines_start_from_the_same_origin(shops, result, name, season):
    past, held = split_by_hand(shops)
    pairs = result.model.forecast(past, 6)
    repeated = [np.resize(x.to_numpy()[-season:], 6) for _, x in past.groupby("shop").sales]
    expected = score_by_hand(past, pairs.assign(predicted_sales=np.ravel(repeated)).merge(held))
    scores = result.baselines[name]["test"]
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_a_saved_model_is_evaluated_as_it_was_tested(shops, result, tmp_path):
    result.model.save(tmp_path / "model.safetensors")
    scores = nnspec.load(tmp_path / "model.safetensors").evaluate(shops, by="shop")
    for name in ("rows", "mase", "smape", "coverage"):
        assert scores[name] == pytest.approx(result.scores["test"][name], rel=1e-5)
    assert np.mean([x["mase"] for x in scores["groups"].values()]) == pytest.approx(scores["mase"])


def test_the_test_rows_teach_nothing(shops, result):
    is_held = shops.index.isin(split_by_hand(shops)[1].index)
    other = run(result.text, shops.assign(sales=shops.sales.mask(is_held, 1.0)))
    pd.testing.assert_frame_equal(other.model.forecast(shops, 6), result.model.forecast(shops, 6))


def test_a_short_series_is_noted_and_the_plan_repeats_the_split(shops, result):
    compiled = nnspec.compile(result.text, data=shops).compiled
    notes = [x.message for x in compiled.diagnostics if x.code == "short-series"]
    assert notes[0] == "1 of the series has too few rows before the last 6 periods"
    assert compiled.plan.forecast == 6
    again = nnspec.compile(compiled.to_spec(), data=shops).compiled
    assert again.plan.split == compiled.plan.split


def test_a_lone_series_has_the_scores_too_and_leads_with_its_own_units(shops):
    lone = shops[shops.shop == "b"]
    text = "time quarter; predict sales; inputs lags(sales, 4); split { test last 6 }\n"
    result = run(f"{text}{LINE}expect test.mase < 9 and test.smape < 50%", lone)
    past, held = split_by_hand(lone)
    expected = score_by_hand(past, result.model.forecast(past, 6).merge(held))
    assert {x: result.scores["test"][x] for x in expected} == pytest.approx(expected, rel=1e-4)
    assert main_score_name(result.scores["test"]) == "rmse"


def test_a_step_with_no_row_has_no_scores(shops):
    lone = shops[shops.shop == "a"]  # whose third quarter from the end has no row
    result = run(f"{SALES}split {{ test last 3 }}\n{LINE}", lone)
    assert [step["rows"] for step in result.scores["test"]["steps"]] == [0, 1, 1]
    errors = result.model.forecast(lone[:-2], 3).predicted_sales[1:].to_numpy() - lone.sales[-2:]
    assert result.scores["test"]["mae"] == pytest.approx(errors.abs().mean(), rel=1e-4)


def test_smape_ranks_candidates(shops):
    text = f"{SALES}split {{ validation last 4 }}; search {{ by validation.smape }}\n"
    text += "network { output linear }; train { optimiser plain(rate = choose(1e-9, 0.1)) }\n"
    result = run(f"{text}stop when epoch >= 5", shops)
    assert result.plan.train.optimiser.arguments["rate"] == 0.1


def test_compared_specs_share_the_last_periods(shops, tmp_path):
    shops.to_csv(tmp_path / "shops.csv", index=False)
    start = f'data "shops.csv"; forecast 6\n{LINE}'
    texts = f"{start}{SALES}split {{ test last 6 }}", start + SALES.replace("4", "2")
    lineup = compile_comparison([(x, str(n), tmp_path) for n, x in enumerate(texts)], Registry())
    assert [len(x.compiled.fitted.rows.test) for x in lineup.entries.values()] == [17, 17]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("forecast 2; split { test last 6 }", "needs forecasts of 6 steps"),
        ("split { test last 37 }", "no series has enough rows before its last 37"),
        ("split { test last }", "`last` needs a number of periods"),
        ("split { test last 0 }", "the number of periods"),
    ],
)
def test_a_wrong_count_is_refused(shops, text, message):
    with pytest.raises(SpecError, match=message):
        nnspec.compile(f"{SALES}{LINE}{text}", data=shops)
