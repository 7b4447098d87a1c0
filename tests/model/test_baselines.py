from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

import nnspec
from nnspec.encoding import Encoded
from nnspec.engines.allowance import Halt, Halted, allowance, override_allowance
from nnspec.formula import softmax
from nnspec.model import fit_baselines
from nnspec.model.fitting import baselines
from nnspec.model.fitting.linear import PENALTIES, Regression
from nnspec.model.scoring.evaluation import Evaluation
from nnspec.training import finishing

UNTRAINED = "\nsplit { test 25%; by sequential }\nnetwork { output }\nstop when epoch >= 0"


def regression(numbers, sample_weights=None):
    return Regression(Encoded.of(numbers), sample_weights)


def applied(weights, inputs):
    return inputs @ weights[:-1] + weights[-1]


@pytest.mark.parametrize("shape", [(300, 6), (20, 50)])
def test_logistic_regression_matches_scikit_learn(shape):
    random = np.random.default_rng(0)
    inputs = random.normal(size=shape) @ random.normal(size=(shape[1],) * 2) * 100 + 7
    classes = (inputs[:, :3] + random.normal(size=(len(inputs), 3)) * 100).argmax(axis=1)
    standard = StandardScaler().fit_transform(inputs)
    theirs = LogisticRegression(tol=1e-10, max_iter=1000).fit(standard, classes)
    ours = softmax(applied(regression(inputs).logistic(classes, 3), inputs))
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
    assert applied(regression(inputs).fit_ridge(5e5 + 1e5 * x[:, None]), inputs)[
        :, 0
    ] == pytest.approx(5e5 + 1e5 * x)


def test_a_wide_table_of_noise_is_not_interpolated():
    random = np.random.default_rng(0)
    inputs, values = random.normal(size=(30, 200)), random.normal(size=30)
    assert (
        metrics.r2_score(values, applied(regression(inputs).fit_ridge(values[:, None]), inputs))
        < 0.9
    )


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
    monkeypatch.setattr(baselines, "MOST_EXAMPLES", 150)
    seen = []
    monkeypatch.setattr(
        baselines,
        "Regression",
        lambda x, *rest, **named: seen.append(len(x.numbers)) or Regression(x, *rest, **named),
    )
    x = np.sin(np.arange(400))
    model = run_text("predict y" + UNTRAINED, data={"x": x, "y": 2 * x + 1}, engine="numpy").model
    assert seen == [150]
    assert model.baselines.trivial == pytest.approx([(2 * x[:300] + 1).mean()])


@pytest.mark.parametrize("shape", [(300, 6), (20, 50)])
def test_weighted_logistic_regression_matches_scikit_learn(shape):
    random = np.random.default_rng(0)
    inputs, weights = random.normal(size=shape) * 100 + 7, random.exponential(size=shape[0])
    classes = (inputs[:, :3] + random.normal(size=(len(inputs), 3)) * 100).argmax(axis=1)
    standard = StandardScaler().fit_transform(inputs, sample_weight=weights)
    theirs = LogisticRegression(tol=1e-10, max_iter=1000)
    theirs.fit(standard, classes, sample_weight=weights / weights.mean())
    ours = softmax(applied(regression(inputs, weights).logistic(classes, 3), inputs))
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
    fitted = fit_baselines(encoding, table, np.arange(300), weight_column="w")
    share = np.average(w[:300] == 30, weights=w[:300])
    mean = np.average(y[:300], weights=w[:300])
    assert fitted.trivial == pytest.approx([mean, share, 1 - share])
    model = replace(result.model, baselines=fitted)
    scores = model.evaluate({name: values[rows] for name, values in data.items()})["baselines"]
    theirs = LinearRegression().fit(x[:300, None], y[:300], w[:300])
    r2 = theirs.score(x[300:, None], y[300:], w[300:])
    assert scores["linear"]["targets"]["y"]["r2"] == pytest.approx(r2, abs=1e-3)


def test_a_run_and_its_saved_model_weight_the_baselines_alike(run_text, tmp_path):
    random = np.random.default_rng(0)
    x, w = random.normal(size=200), random.choice([1, 30], 200)
    data = {"x": x, "w": w, "y": np.where(w == 30, 3 * x + 2, -x) + random.normal(size=200)}
    text = "predict y; network { hidden 2 tanh }; train { balance rows(w) }; stop when epoch >= 0"
    result = run_text(text, data=data)
    result.model.save(tmp_path / "model")
    model, y = nnspec.load(tmp_path / "model"), data["y"]
    linear = LinearRegression().fit(x[:, None], y, w).score(x[:, None], y, w)
    scores, answers = model.evaluate(data), model.predict(data)["predicted_y"]
    assert result.baselines["linear"]["train"]["r2"] == pytest.approx(linear, abs=1e-3)
    assert scores["baselines"]["linear"]["r2"] == pytest.approx(linear, abs=1e-3)
    assert scores["mse"] == pytest.approx(np.average((answers - y) ** 2, weights=w))
    with pytest.warns(UserWarning, match="no column `w`"):
        assert model.evaluate({"x": x, "y": y})["mse"] == pytest.approx(np.mean((answers - y) ** 2))


def coded(rows, sizes):
    """A standardised number between codes, some of whose labels have no unit, and their effect."""
    random = np.random.default_rng(0)
    starts = np.cumsum([0, *sizes])
    labels = random.integers(-1, sizes, (rows, len(sizes)))
    indexes = np.where(labels < 0, -1, labels + starts[:-1]).astype(np.int32)
    later = [range(start + 1, start + 1 + size) for start, size in zip(starts, sizes, strict=False)]
    numbers = StandardScaler().fit_transform(random.normal(size=(rows, 1)))
    inputs = Encoded(numbers, indexes, (range(sizes[0]), *later[1:]))
    whole = inputs.expand_one_hot().numbers
    return inputs, whole, whole @ random.normal(size=(whole.shape[1], 3))


def test_logistic_regression_on_indexes_matches_scikit_learn_on_the_units():
    inputs, whole, effects = coded(400, [7, 60, 12])
    classes = effects.argmax(axis=1)
    theirs = LogisticRegression(tol=1e-10, max_iter=1000).fit(whole, classes)
    ours = softmax(applied(Regression(inputs, None).logistic(classes, 3), whole))
    assert ours == pytest.approx(theirs.predict_proba(whole), abs=2e-3)


@pytest.mark.parametrize(("rows", "sizes"), [(900, [40]), (400, [7, 60, 12]), (200, [30] * 8)])
def test_ridge_on_indexes_has_the_penalty_that_exact_cross_validation_prefers(rows, sizes):
    inputs, whole, effects = coded(rows, sizes)
    values = effects[:, 0] + np.random.default_rng(1).normal(size=rows)
    squares = np.linalg.svd(whole - whole.mean(axis=0), compute_uv=False) ** 2

    def fitted(penalty):
        return Ridge(penalty, solver="svd").fit(whole, values).predict(whole)

    def criterion(penalty):
        freedom = max(1e-9, rows - 2 - np.sum(squares / (squares + penalty)))
        return np.square(fitted(penalty) - values).sum() / freedom**2

    ours = applied(Regression(inputs, None).fit_ridge(values[:, None]), whole)[:, 0]
    assert ours == pytest.approx(fitted(min(PENALTIES, key=criterion)), abs=1e-2)


def test_a_sample_has_enough_rows_for_each_value_of_a_category(run_text, monkeypatch):
    monkeypatch.setattr(baselines, "MOST_EXAMPLES", 100)
    random = np.random.default_rng(0)
    shops = random.integers(300, size=8000)
    data = {"shop": np.char.mod("s%d", shops), "y": random.normal(size=300)[shops]}
    result = run_text("predict y" + UNTRAINED, data=data)
    assert result.baselines["linear"]["test"]["r2"] == pytest.approx(1)


def test_a_halt_stops_fitting_and_scoring(run_text):
    x = np.sin(np.arange(40))
    result = run_text("predict y" + UNTRAINED, data={"x": x, "y": np.cos(x)}, engine="numpy")
    model, rows, halt = result.model, np.arange(40), Halt()
    begun = Regression(Encoded.of(x[:, None]), None)
    halt.set()
    for work in (
        lambda: begun.logistic(rows % 2, 2),
        lambda: fit_baselines(model.encoding, result.table, rows),
        lambda: model.evaluate({"x": x, "y": np.cos(x)}),
    ):
        with override_allowance(halt=halt), pytest.raises(Halted):
            work()


@pytest.mark.parametrize("step", ["fit_baselines", "Evaluation.score"])
def test_a_run_that_is_cancelled_at_the_baselines_keeps_its_model(monkeypatch, step):
    owner, name = (finishing, step) if step == "fit_baselines" else (Evaluation, "score")
    original = getattr(owner, name)

    def halting(*arguments, **options):
        allowance().halt.set()
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, halting)
    x = np.sin(np.arange(40))
    program = nnspec.compile("predict y" + UNTRAINED, data={"x": x, "y": np.cos(x)})
    result = program.start(engine="numpy").result()
    monkeypatch.undo()
    assert result.interrupted
    assert result.baselines == {}
    assert result.model.evaluate({"x": x, "y": np.cos(x)})["rows"] == 40


@pytest.mark.parametrize("has_codes", [False, True])
def test_each_number_target_gets_its_own_penalty(has_codes):
    inputs, whole, effects = coded(900, [40, 8])
    fitter = Regression(inputs if has_codes else Encoded.of(whole), None)
    noise = np.random.default_rng(1).normal(size=900)
    values = np.column_stack([1e-6 * effects[:, 0], 1e6 * noise, np.full(900, 0.1)])
    exact, shrunk, constant = applied(fitter.fit_ridge(values), whole).T
    assert exact * 1e6 == pytest.approx(effects[:, 0], abs=1e-2)
    assert shrunk.std() < 0.1e6
    assert constant == pytest.approx(0.1)
