"""What a two-line spec achieves on tables whose right answers are known."""

import itertools

import numpy as np
import pytest
from scipy.special import expit

import nnspec
from nnspec.compiler.recipe import facts
from nnspec.support.examples import folder

pytestmark = pytest.mark.filterwarnings("ignore:.*far outside its training range")
# An exact fit trains for long. These lines keep every candidate, but train two networks of each.
FEWER = "train { restarts 2 }; stop when epoch >= 450"


@pytest.fixture(autouse=True)
def one_core(monkeypatch):
    """So that a budget buys the same networks on every machine."""
    monkeypatch.setattr(facts, "available_cores", lambda: 1)


def answers(result, **inputs):
    return result.model.predict(inputs)["predicted_y"]


@pytest.mark.parametrize(("bits", "kind"), [(2, "class"), (3, "class"), (2, "number")])
def test_a_truth_table_is_learnt(run_text, bits, kind):
    rows = [" ".join(map(str, (*x, sum(x) % 2))) for x in itertools.product((0, 1), repeat=bits)]
    spec = f"data table {{ {' '.join('abc'[:bits])} y; {'; '.join(rows)} }}; predict y as {kind}"
    scores = run_text(spec).scores["train"]
    assert scores["log_loss" if kind == "class" else "rmse"] < 0.05


def test_iris_is_learnt_and_its_model_saves_and_exports(run_text, tmp_path):
    result = run_text('data "iris.csv"; predict species', data_dir=folder())
    assert result.scores["test"]["rows"] == 30
    assert result.scores["test"]["accuracy"] >= 0.9
    flowers, exported = folder() / "iris.csv", {}
    said = result.model.predict(flowers)
    result.model.save(tmp_path / "saved")
    assert (nnspec.load(tmp_path / "saved").predict(flowers) == said).all()
    result.model.export(tmp_path / "net.py")
    exec((tmp_path / "net.py").read_text(), exported)
    names, *lines = (line.split(",")[:4] for line in flowers.read_text().splitlines())
    found = exported["predict"](dict(zip(names, map(float, lines[70]), strict=True)))
    assert found["species=versicolor"] == pytest.approx(said["species=versicolor"][70], abs=1e-4)


@pytest.mark.parametrize(
    ("rows", "noise", "scale", "more"),
    [(4, 0, 1, ""), (10, 1, 1e-6, ""), (100, 1, 1e9, FEWER), (30, 0, 1, "train { loss huber }")],
)
def test_a_straight_line_goes_on_both_ways(run_text, rows, noise, scale, more):
    x = np.linspace(100 / rows, 100, rows)
    y = x / 2 + noise * np.random.default_rng(rows).normal(size=rows)
    result = run_text(f"predict y; {more}", data={"x": x, "y": y * scale})
    assert answers(result, x=[190, -50]) / scale == pytest.approx([95, -25], abs=0.01 + 2 * noise)


def test_a_series_is_continued(run_text):
    series = np.arange(1.0, 101)
    result = run_text(f"predict y; inputs lags(y, 1); {FEWER}", data={"y": series})
    assert answers(result, y=[98, 99, 100, np.nan])[-1] == pytest.approx(101)


def test_a_smooth_function_is_fitted_as_well_as_levenberg_marquardt_fits_it(run_text):
    x, new = np.random.default_rng(0).uniform(-2, 2, 100), np.linspace(-1.5, 1.5, 50)
    classic = """split { test 20% }; network { hidden 10 tanh }
        train { optimiser levenberg_marquardt }; stop when epoch >= 200"""
    found, rival = (
        answers(run_text(f"predict y; {more}", data={"x": x, "y": np.sin(2 * x)}), x=new)
        for more in (FEWER, classic)
    )
    truth = np.sin(2 * new)
    assert np.linalg.norm(found - truth) < 2 * np.linalg.norm(rival - truth)
    assert np.diff(found) == pytest.approx(np.diff(truth), rel=0.1)


def test_prices_that_fall_towards_zero_stay_above_it(run_text):
    random = np.random.default_rng(0)
    age = random.uniform(0, 10, 100)
    prices = np.maximum(300, 18_000 - 2000 * age + random.normal(0, 1500, len(age)))
    result = run_text("predict y", data={"x": age, "y": prices})
    said = answers(result, x=np.arange(30.0))
    assert said.min() >= 0
    assert said[2:7] == pytest.approx(18_000 - 2000 * np.arange(2, 7), abs=1200)


@pytest.mark.parametrize("rows", [10, 200])
def test_identical_inputs_give_the_share_of_their_labels(run_text, rows):
    data = {"x": ["same"] * rows, "y": (["no"] * 9 + ["yes"]) * (rows // 10)}
    model = run_text("predict y; train { budget 1 }", data=data).model
    assert model.predict({"x": ["same"]})["y=yes"][0] == pytest.approx(0.1, abs=0.02)


def test_the_probabilities_of_a_rare_class_are_those_that_drew_its_labels(run_text):
    random = np.random.default_rng(0)
    inputs = dict(zip("ab", random.normal(size=(2, 8000)), strict=True))
    chances = expit(1.6 * inputs["a"] + 1.2 * inputs["b"] - 5.6)
    labels = np.where(random.random(len(chances)) < chances, "yes", "no")
    assert np.mean(labels == "yes") == pytest.approx(0.02, abs=0.004)
    result = run_text("predict y; train { budget 4 }", data=inputs | {"y": labels})
    said = result.model.predict(inputs)["y=yes"]
    for rows in (said > 0.2, chances > 0.2):
        assert said[rows].mean() == pytest.approx(chances[rows].mean(), rel=0.25)
    assert said[chances < 0.005].mean() < 0.004


def test_a_category_of_many_values(run_text):
    random = np.random.default_rng(0)
    shops = random.integers(100, size=1000)
    sales = random.normal(size=100)[shops] + random.normal(0, 0.1, len(shops))
    data = {"shop": [f"s{n}" for n in shops], "sales": sales}
    assert run_text("predict sales; train { budget 2 }", data=data).scores["test"]["r2"] > 0.95


def test_the_mortgage_example_beats_the_linear_model(shared, run_text):
    text = (shared / "examples" / "mortgage.nn").read_text()
    result = run_text(f"{text}\ntrain {{ budget 3 }}", data_dir=shared / "examples")
    assert result.scores["test"]["auc"] > result.baselines["linear"]["test"]["auc"] + 0.02
