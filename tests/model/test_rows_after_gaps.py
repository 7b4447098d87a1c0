"""A row after a gap has one answer: in `predict`, with or without its target, and in the scores."""

import numpy as np
import pandas as pd
import pytest

from nnspec.dataset.forecasts import LONGEST_FORECAST_GAP
from tests.model.test_gaps import RISING, rising, train

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

GAPS = [20, 47, 50, 51, 55]
SPECS = {
    "lags": "time t; predict y; inputs lags(y, 3), x, lag(z, 1)",
    "by position": "predict y; inputs lags(y, 3), x",
    "change": "time t; predict change(y); inputs lags(change(y), 2), lag(y, 1)",
    "two targets": "time t; predict y, z; inputs lags(y, 2), lag(z, 1)",
}


def wandering(has_rows_for_gaps=True):
    y, x, z = np.random.default_rng(4).normal(size=(3, 60)).cumsum(axis=1)
    frame = pd.DataFrame({"t": range(60), "x": x, "z": z, "y": y + 5 * np.sin(np.arange(60))})
    return frame.assign(y=frame.y.drop(GAPS)) if has_rows_for_gaps else frame.drop(GAPS)


def forecast(model, frame, row, steps=1):
    """The answer for a row from the file that ends there, with its last `steps` periods unknown."""
    cut = frame.loc[:row]
    hidden = {name: cut[name].mask(cut.t > row - steps) for name in ("y", "z")}
    return model.predict(cut.assign(**hidden)).predicted_y[row]


@pytest.mark.parametrize("has_rows_for_gaps", [True, False])
@pytest.mark.parametrize("name", ["lags", "change"])
def test_each_step_scores_the_forecasts_that_predict_gives(name, has_rows_for_gaps):
    frame = wandering(has_rows_for_gaps)
    result = train(f"{SPECS[name]}; forecast 3; split {{ test from 45 }}", frame)
    rows, scores = frame.dropna().loc[45:], result.scores["test"]
    for step in (1, 2, 3):
        errors = [forecast(result.model, frame, row, step) - rows.y[row] for row in rows.index]
        rmse = [x["rmse"] for x in scores["steps"]]
        rmse = scores["levels"]["y"]["network"] if name == "change" else rmse
        assert rmse[step - 1] == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=1e-4)


@pytest.mark.parametrize("name", SPECS)
def test_an_answer_does_not_depend_on_whether_its_target_is_filled_in(name):
    frame = wandering()
    model = train(f"{SPECS[name]}; split {{ test none }}", frame).model
    alone = [forecast(model, frame, row) for row in range(46, 60)]
    assert model.predict(frame).predicted_y[46:].tolist() == pytest.approx(alone, abs=1e-4)


def test_without_forecast_the_test_rows_are_scored_on_predicts_answers():
    frame = wandering()
    result = train(f"{SPECS['lags']}; split {{ test from 45 }}", frame)
    errors = (result.model.predict(frame).predicted_y - frame.y).abs()
    for scores in (result.scores["test"], result.model.evaluate(frame[42:])):
        assert scores["mae"] == pytest.approx(errors[45:].mean(), rel=1e-4)
        assert "steps" not in scores


@pytest.mark.parametrize("gap", [1, LONGEST_FORECAST_GAP, LONGEST_FORECAST_GAP + 1])
def test_only_a_long_gap_takes_the_last_known_value(gap):
    frame = rising(range(60))
    model = train(f"{RISING.replace('lags(y, 2)', 'lag(y, 1)')}split {{ test none }}", frame).model
    answer = model.predict(frame.drop(range(10, 10 + gap))).predicted_y[10 + gap]
    assert answer == pytest.approx(
        frame.y[10 if gap > LONGEST_FORECAST_GAP else 10 + gap], abs=0.01
    )


def test_a_row_after_a_gap_does_not_see_its_own_target():
    frame = wandering()
    model = train(SPECS["change"], frame).model
    changed = frame.assign(y=frame.y + 100 * (frame.t >= 52))
    assert model.predict(changed)[:53].equals(model.predict(frame)[:53])
