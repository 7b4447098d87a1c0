import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.preprocessing import StandardScaler

import nnspec
from nnspec.formula import softmax
from nnspec.model import baselines
from nnspec.model.linear import Axes

UNTRAINED = "\nsplit { test 25%; by sequential }\nstop when epoch >= 0"


def applied(weights, inputs):
    return inputs @ weights[:-1] + weights[-1]


@pytest.mark.parametrize("shape", [(300, 6), (20, 50)])
def test_logistic_regression_matches_scikit_learn(shape):
    random = np.random.default_rng(0)
    inputs = random.normal(size=shape) @ random.normal(size=(shape[1],) * 2) * 100 + 7
    classes = (inputs[:, :3] + random.normal(size=(len(inputs), 3)) * 100).argmax(axis=1)
    standard = StandardScaler().fit_transform(inputs)
    theirs = LogisticRegression(tol=1e-10, max_iter=1000).fit(standard, classes)
    ours = softmax(applied(Axes(inputs).logistic(classes, 3), inputs))
    assert ours == pytest.approx(theirs.predict_proba(standard), abs=2e-3)


def test_the_linear_model_stays_linear_beside_bins_and_learns_from_training_rows(run_text):
    random = np.random.default_rng(0)
    x = random.normal(size=(400, 2))
    y = 3 * x[:, 0] + x[:, 1] ** 2
    spec = "predict y\nencode { numbers: robust, bins(8) }" + UNTRAINED
    result = run_text(spec, data={"a": x[:, 0], "b": x[:, 1], "y": y}, engine="numpy")
    theirs = LinearRegression().fit(x[:300], y[:300]).score(x[300:], y[300:])
    assert result.baselines["linear"]["test"]["r2"] == pytest.approx(theirs, abs=3e-3)
    trivial = metrics.root_mean_squared_error(y[300:], np.full(100, y[:300].mean()))
    assert result.baselines["trivial"]["test"]["rmse"] == pytest.approx(trivial)
    assert "last_row" not in result.baselines


def test_an_exact_line_is_fitted_exactly_despite_repeated_and_constant_columns():
    x = np.linspace(0, 1, 50)
    inputs = np.column_stack([x, x, np.full(50, 0.1)])
    assert applied(Axes(inputs).ridge(5e5 + 1e5 * x), inputs)[:, 0] == pytest.approx(5e5 + 1e5 * x)


def test_a_wide_table_of_noise_is_not_interpolated():
    random = np.random.default_rng(0)
    inputs, values = random.normal(size=(30, 200)), random.normal(size=30)
    assert metrics.r2_score(values, applied(Axes(inputs).ridge(values), inputs)) < 0.9


def test_the_trivial_model_gives_the_training_shares(run_text):
    data = {"x": np.sin(np.arange(40)), "y": list("aab" * 10 + "b" * 10)}
    scores = run_text("predict y" + UNTRAINED, data=data, engine="numpy").baselines["trivial"][
        "test"
    ]
    assert (scores["accuracy"], scores["log_loss"]) == (0, pytest.approx(np.log(3)))


def test_lagged_rows_are_scored_beside_the_last_row(run_text):
    series = np.cumsum(np.random.default_rng(0).normal(size=42))
    result = run_text(
        "predict y\ninputs lags(y, 2)" + UNTRAINED, data={"y": series}, engine="numpy"
    )
    assert result.baselines["last_row"]["test"]["mae"] == pytest.approx(
        np.abs(np.diff(series)[-10:]).mean()
    )


def test_a_long_table_is_sampled_for_the_linear_model_alone(run_text, monkeypatch):
    monkeypatch.setattr(baselines, "MOST_EXAMPLES", 50)
    seen = []
    monkeypatch.setattr(baselines, "Axes", lambda x, _: seen.append(len(x)) or Axes(x))
    x = np.sin(np.arange(400))
    model = run_text("predict y" + UNTRAINED, data={"x": x, "y": 2 * x + 1}, engine="numpy").model
    assert seen == [50]
    assert model.baselines.trivial == pytest.approx([(2 * x[:300] + 1).mean()])


@pytest.mark.parametrize("shape", [(300, 6), (20, 50)])
def test_weighted_logistic_regression_matches_scikit_learn(shape):
    random = np.random.default_rng(0)
    inputs, weights = random.normal(size=shape) * 100 + 7, random.exponential(size=shape[0])
    classes = (inputs[:, :3] + random.normal(size=(len(inputs), 3)) * 100).argmax(axis=1)
    standard = StandardScaler().fit_transform(inputs, sample_weight=weights)
    theirs = LogisticRegression(tol=1e-10, max_iter=1000)
    theirs.fit(standard, classes, sample_weight=weights / weights.mean())
    ours = softmax(applied(Axes(inputs, weights).logistic(classes, 3), inputs))
    assert ours == pytest.approx(theirs.predict_proba(standard), abs=2e-3)


def test_a_weight_column_weights_the_fit_and_the_scores(run_text):
    random = np.random.default_rng(0)
    x, w = random.normal(size=400), random.choice([0, 1, 30], 400)
    y = np.where(w == 30, 3 * x + 2, -x) + 0.1 * random.normal(size=400)
    data = {"x": x, "w": w, "y": y, "kind": np.where(w == 30, "a", "b")}
    result = run_text(
        "predict y, kind; inputs x; train { balance rows(w) }" + UNTRAINED,
        data=data,
        engine="numpy",
    )
    encoding, table, rows = result.model.encoding, result.table, np.arange(300, 400)
    fitted = baselines.fit_baselines(encoding, table, np.arange(300), weight_column="w")
    share = np.average(w[:300] == 30, weights=w[:300])
    mean = np.average(y[:300], weights=w[:300])
    assert fitted.trivial == pytest.approx([mean, share, 1 - share])
    scores = fitted.scores(table, rows, "w")
    theirs = LinearRegression().fit(x[:300, None], y[:300], w[:300])
    r2 = theirs.score(x[300:, None], y[300:], w[300:])
    assert scores["linear"]["targets"]["y"]["r2"] == pytest.approx(r2, abs=1e-3)


def test_a_run_and_its_saved_model_weight_the_baselines_alike(run_text, tmp_path):
    random = np.random.default_rng(0)
    x, w = random.normal(size=200), random.choice([1, 30], 200)
    data = {"x": x, "w": w, "y": np.where(w == 30, 3 * x + 2, -x) + random.normal(size=200)}
    result = run_text("predict y; train { balance rows(w) }; stop when epoch >= 0", data=data)
    result.model.save(tmp_path / "model")
    model, y = nnspec.load(tmp_path / "model"), data["y"]
    linear = LinearRegression().fit(x[:, None], y, w).score(x[:, None], y, w)
    scores, answers = model.evaluate(data), model.predict(data)["predicted_y"]
    assert result.baselines["linear"]["train"]["r2"] == pytest.approx(linear, abs=1e-3)
    assert scores["baselines"]["linear"]["r2"] == pytest.approx(linear, abs=1e-3)
    assert scores["mse"] == pytest.approx(np.average((answers - y) ** 2, weights=w))
    with pytest.warns(UserWarning, match="no column `w`"):
        assert model.evaluate({"x": x, "y": y})["mse"] == pytest.approx(np.mean((answers - y) ** 2))
