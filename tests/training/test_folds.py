"""`folds` and `cross_validated`."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import LeaveOneOut, cross_val_score

from nnspec.training.scheduler import Scheduler


@pytest.fixture
def trainings(monkeypatch):
    """The name, setup and trained networks of everything that trains."""
    seen, train = {}, Scheduler.train

    def recorded(self, name, setup, rows):
        seen[name] = setup, train(self, name, setup, rows)
        return seen[name][1]

    monkeypatch.setattr(Scheduler, "train", recorded)
    return seen


def test_leaving_one_out_agrees_with_scikit_learn(run_text):
    x = np.arange(8.0)
    y = 3 * x + np.sin(x)
    spec = """
        predict y; split { folds 8 }; network { output linear }
        train { optimiser levenberg_marquardt }; stop when epoch >= 20
    """
    result = run_text(spec, data={"x": x, "y": y}, engine="numpy")
    errors = -cross_val_score(
        LinearRegression(), x[:, None], y, cv=LeaveOneOut(), scoring="neg_mean_absolute_error"
    )
    assert result.scores["folds"]["mae"] == pytest.approx(errors.mean())
    assert result.deviation["folds"]["mae"] == pytest.approx(errors.std(ddof=1))
    assert result.scores["train"]["rows"] == result.scores["folds"]["rows"] == 8


def test_a_fold_learns_from_its_own_training_rows_alone(run_text, blobs, blob_spec, trainings):
    result = run_text(blob_spec(split="validation 20%; test 20%; folds 4"), data=blobs)
    pool = set(range(150)) - set(result.rows["test"])
    held_out = []
    for fold in range(4):
        setup, [trained] = trainings[f"fold{fold}"]
        train, validation = trained.rows.train, trained.rows.validation
        assert (len(train), len(validation)) == (68, 22)
        assert setup.examples.inputs[train].mean(axis=0) == pytest.approx([0, 0], abs=1e-6)
        held_out += pool - {*train, *validation}
    assert sorted(held_out) == sorted(pool)
    assert [run.fold for run in result.runs] == [None, 0, 1, 2, 3]
    assert np.sum(result.scores["folds"]["targets"]["kind"]["confusion"]) == 120
    assert result.baselines["trivial"]["folds"]["accuracy"] == pytest.approx(1 / 3, abs=0.05)


def test_cross_validated_trains_for_the_mean_best_epoch(run_text, blobs, blob_spec, trainings):
    spec = blob_spec(split="", stop="cross_validated(folds = 5, limit = 60)", rate=0.5)
    result = run_text(spec, data=blobs)
    curves = [trainings[f"final/rule0/fold{fold}"][1][0].history for fold in range(5)]
    best = [curve.epoch[1 + np.argmin(curve.validation[1:])] for curve in curves]
    assert len(set(best)) > 1
    assert result.stopped.epoch == result.stopped.kept_epoch == int(np.mean(best) + 0.5)
    assert result.stopped.reason.startswith("cross_validated(")
    assert result.scores["train"]["rows"] == 150


def test_cross_validated_warns_of_a_limit_that_is_too_low(run_text, blobs, blob_spec):
    result = run_text(blob_spec(split="", stop="cross_validated(5, 2)"), data=blobs)
    assert "still improving at epoch 2" in result.diagnostics[-1].message


@pytest.mark.parametrize("stop", ["epoch >= 3", "validation.rmse < 15 or epoch >= 30"])
def test_folds_that_share_a_kernel_train_as_they_would_alone(run_text, monkeypatch, stop):
    """Each fold scales the target otherwise, and one of them lacks a category."""
    x = np.linspace(0, 1, 40)
    data = {"x": x, "c": [*"ab" * 19, "a", "z"], "y": np.exp(5 * x)}
    spec = f"""
        predict y; inputs x, c; split {{ validation 25%; folds 4 }}; network {{ hidden 3 tanh }}
        train {{ optimiser adam(0.05); batch 4 }}; stop when {stop}
    """
    shared = run_text(spec, data=data)
    monkeypatch.setattr("nnspec.training.prepare.MOST_PLANS", 0)
    alone = run_text(spec, data=data)
    assert [run.to_json() for run in shared.runs] == [run.to_json() for run in alone.runs]
