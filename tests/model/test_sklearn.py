import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from nnspec.diagnostics import SpecError
from nnspec.sklearn import SpecClassifier, SpecRegressor

QUICK = "train { optimiser adam(0.1); batch full }\nstop when epoch >= 25\n"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", [SpecClassifier, SpecRegressor])
def test_scikit_learns_own_checks_pass(kind):
    results = check_estimator(kind(QUICK, engine="numpy", n_jobs=1), on_skip=None)
    assert sum(each["status"] == "passed" for each in results) > 45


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
