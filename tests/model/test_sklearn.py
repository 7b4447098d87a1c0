import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_estimator,
    check_sample_weight_equivalence_on_dense_data,
)

from nnspec.api import Program
from nnspec.diagnostics import SpecError, SpecWarning
from nnspec.sklearn import SpecClassifier, SpecRegressor

QUICK = "train { optimiser adam(0.1); batch full }\nstop when epoch >= 25\n"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", [SpecClassifier, SpecRegressor])
def test_scikit_learns_own_checks_pass(kind):
    apart = {"check_sample_weight_equivalence_on_dense_data": "`standard` counts each row once"}
    estimator = kind(QUICK, engine="numpy", n_jobs=1)
    results = check_estimator(estimator, expected_failed_checks=apart, on_skip=None)
    passed = [each["check_name"] for each in results if each["status"] == "passed"]
    assert len(passed) > 50 and "check_sample_weights_shape" in passed


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("kind", "code"), [(SpecClassifier, "onehot"), (SpecRegressor, "minmax")])
def test_a_weight_trains_as_that_many_copies_of_the_row_do(kind, code):
    spec = QUICK.replace("batch full", "batch full; precision double")
    estimator = kind(f"{spec}encode {{ numbers: minmax; y: {code} }}", engine="numpy")
    check_sample_weight_equivalence_on_dense_data(kind.__name__, estimator)


def test_a_class_of_no_weight_is_never_predicted():
    x = pd.DataFrame({"sample_weight": [0.0, 1, 2] * 4})
    fitted = SpecClassifier(QUICK, engine="numpy").fit(x, [*"abc"] * 4, [1, 0, 1] * 4)
    assert fitted.predict(x)[:3:2].tolist() == ["a", "c"]
    assert not fitted.predict_proba(x)[:, 1].any()


def test_sample_weight_does_not_replace_the_specs_own_balance():
    with pytest.raises(SpecError, match="would both weight the rows"):
        SpecClassifier("train { balance classes }").fit([[0], [1]], [0, 1], sample_weight=[1, 2])


def test_a_grid_search_over_a_pipeline_finds_the_spec_that_can_learn():
    x = np.random.default_rng(0).uniform(-1, 1, (120, 1))
    specs = [QUICK + f"network {{ {layer} }}" for layer in ("output linear", "hidden 12 relu")]
    pipeline = make_pipeline(StandardScaler(), SpecRegressor(engine="numpy"))
    search = GridSearchCV(pipeline, {"specregressor__spec": specs}, cv=2).fit(x, abs(x[:, 0]))
    assert search.best_index_ == 1
    assert search.best_score_ > 0.8


def test_the_default_is_the_tuned_recipe_on_all_the_rows():
    x, y = load_iris(return_X_y=True)
    fitted = SpecClassifier().fit(x, y)
    assert fitted.score(x, y) > 0.95
    assert "test" not in fitted.scores_
    assert len(fitted.model_.committee.members) > 1


def test_a_frame_may_hold_text_and_gaps_and_the_spec_may_name_the_target():
    x = pd.DataFrame({"colour": ["red", "blue", None] * 4, "size": [1.5, np.nan, 2, 3] * 3})
    y = np.array(["stop", "go", "go"] * 4)
    spec = QUICK + "predict signal\nencode { signal: onehot(order = [stop, go]) }"
    fitted = SpecClassifier(spec, engine="numpy").fit(x, y)
    assert fitted.predict(x).tolist() == y.tolist()
    assert fitted.model_.predict(x)["predicted_signal"].tolist() == y.tolist()


def test_the_random_state_is_the_seed():
    x, y = load_iris(return_X_y=True)
    fits = (SpecRegressor(QUICK, random_state=n, engine="numpy").fit(x, y) for n in (1, 1, 2))
    one, same, other = (each.predict(x).tolist() for each in fits)
    assert one == same != other


def test_divergence_is_an_error():
    spec = "network { output linear }\ntrain { optimiser plain(1e6) }\nstop when epoch >= 99"
    with pytest.raises(SpecError, match=r"(?i)diverged"):
        SpecRegressor(spec, engine="numpy").fit([[1], [2], [4]], [1, 2, 3])


@pytest.mark.parametrize("labels", [["None", "NA"], ["1", "2", "None"], ["0", "1"]])
def test_any_text_is_a_class(labels):
    X, y = np.eye(len(labels)).repeat(4, axis=0), np.repeat(labels, 4)
    spec = "train { optimiser adam(0.1) }\nstop when epoch >= 60"
    fitted = SpecClassifier(spec, engine="numpy").fit(X, y)
    assert fitted.predict(X).tolist() == fitted.model_.predict(X)["predicted_y"].tolist() == [*y]


WIDTH, HEIGHT = np.random.default_rng(0).uniform(-1, 1, (2, 60))
SIDES = {"width": WIDTH, "height": HEIGHT}
LINE = "network { output linear }; train { optimiser levenberg_marquardt }; stop when epoch >= 5\n"


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_let_column_is_an_input_whatever_the_frame(frame):
    X, y = frame(SIDES), WIDTH * HEIGHT + np.sin(99 * WIDTH) / 100
    fitted = SpecRegressor(LINE + "let area = width * height", engine="numpy")
    assert fitted.fit(X, y, sample_weight=1 + WIDTH**2).score(X, y) > 0.99
    assert list(fitted.feature_names_in_) == ["width", "height"]


def test_free_text_is_refused_until_it_is_ignored():
    X, y = pd.DataFrame(SIDES | {"remark": [f"call {x}" for x in WIDTH]}), HEIGHT**2
    with pytest.raises(SpecError, match=r"free-text.*\n.*`ignore remark`"):
        SpecRegressor(LINE).fit(X, y)
    assert SpecRegressor(LINE + "ignore remark").fit(X, y).model_.columns == ("width", "height")


def test_a_copy_of_y_is_refused_in_a_frame_and_warned_of_in_an_array():
    X, estimator = pd.DataFrame(SIDES), SpecRegressor(LINE, engine="numpy")
    with pytest.raises(SpecError, match="`width` is a copy"):
        estimator.fit(X, WIDTH)
    with pytest.warns(SpecWarning, match="`x1` is a copy"):
        estimator.set_params(spec=LINE + "let z = x2 * x2; ignore x2").fit(X.to_numpy(), WIDTH)
    assert [field.name for field in estimator.model_.encoding.fields] == ["x1", "z"]


def test_a_failed_expect_is_a_warning_at_the_users_line():
    estimator = SpecRegressor(LINE + "expect train.r2 > 0.9", engine="numpy")
    with pytest.warns(
        SpecWarning, match=r"`expect train.r2 > 0.9` failed: train.r2 is 0\."
    ) as seen:
        make_pipeline(StandardScaler(), estimator).fit(pd.DataFrame(SIDES), WIDTH * HEIGHT)
    assert [each.filename for each in seen] == [__file__]


@pytest.mark.parametrize(
    ("n_jobs", "configured", "jobs"),
    [(None, None, 1), (None, 3, 3), (5, 3, 5), (-1, 3, 8), (-2, 3, 7)],
)
def test_n_jobs_means_what_it_does_in_scikit_learn(monkeypatch, n_jobs, configured, jobs):
    run, given = Program.run, []
    monkeypatch.setattr(Program, "run", lambda x, **y: given.append(y["jobs"]) or run(x, **y))
    monkeypatch.setattr("joblib._parallel_backends.cpu_count", lambda: 8)
    with joblib.parallel_config("threading", n_jobs=configured or 1):
        SpecRegressor(LINE, engine="numpy", n_jobs=n_jobs).fit(pd.DataFrame(SIDES), WIDTH**2)
    assert given == [jobs]


def test_a_frames_dated_index_can_be_the_time():
    X = pd.DataFrame(SIDES, index=pd.date_range("2020-01-01", periods=60, name="day"))[::-1]
    fitted = SpecRegressor(LINE + "time day; split { test 10 }", engine="numpy").fit(X, WIDTH**2)
    assert fitted.model_.columns == ("day", "width", "height") and len(fitted.predict(X)) == 60
    assert fitted.model_.source.data.time.column == "day"
