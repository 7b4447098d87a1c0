"""The lessons run, and their cells show what their prose says."""

import json
from pathlib import Path

import numpy as np
import pytest

import nnspec

LESSONS = Path(__file__).parents[2] / "lessons"


@pytest.fixture
def study(shell):
    """Runs a lesson, and gives its variables."""

    def study(name):
        for cell in json.loads((LESSONS / f"{name}.ipynb").read_text("utf-8"))["cells"]:
            if cell["cell_type"] == "code":
                assert not cell["outputs"] and cell["execution_count"] is None
                outcome = shell.run("".join(cell["source"]))
                outcome.raise_error()
        page = outcome.result
        nnspec.compile(page.text, data=shell.user_ns.get("rows"))
        page.close()
        return shell.user_ns

    return study


def test_backpropagation(study):
    names = study("backpropagation")
    assert names["o"].round(2) == 0.52 and names["o"] < names["new_o"] < 0.56
    assert np.sign(names["delta1"]).tolist() == [1, -1]
    assert abs(names["result"].model.predict({"a": 1, "b": 0.5})["predicted_d"] - 0.9) < 0.02


def test_momentum(study):
    names = study("momentum")
    slow, zigzag, quick = (names[name].stopped.epoch for name in ("slow", "zigzag", "quick"))
    assert 480 < slow < 520 and zigzag < 100 and quick < 30
    assert 0.055 < 2 / names["steepest"] < 0.07 < 2 * 1.5 / names["steepest"]
    assert names["wild"].model is None
    changes = np.diff([weights[0] for _, weights in names["zigzag"].kept.path[:6]])
    assert np.sign(changes).tolist() == [1, -1, 1, -1, 1]
    epochs = names["epochs"]
    assert min(epochs, key=epochs.get) == 0.8 and epochs[0.99] > epochs[0] == slow


def test_overfitting(study):
    results = study("overfitting")["results"]
    overfitted, *cured = results.values()
    train, test = ([x.scores[part]["rmse"] for x in results.values()] for part in ("train", "test"))
    assert [len(rows) for rows in overfitted.rows.values()] == [20, 20, 300]
    assert round(overfitted.weight_count, -2) == 1000
    assert train[0] < 0.1 < min(train[1:]) and test[0] > 0.36 > max(test[1:])
    validation = overfitted.kept.history.losses["validation"]
    assert validation[0] > validation.min() < validation[-1] / 1.3
    assert cured[0].stopped.kept_epoch < 300 and abs(train[3] - 0.3) < 0.03
