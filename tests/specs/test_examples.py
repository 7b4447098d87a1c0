from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from nnspec.api import compile, compile_file
from nnspec.training.recording import Recording

SPECS = Path(__file__).parents[2] / "specs"


def near(loss):
    return approx(loss, rel=1e-3)


# Between processors these differ in the sixth digit. Where rounding can change
# the course of training, as in a long run or at the limit of precision, at most a bound is kept.
RECORDED = {
    "banana": {"epoch": 1, "train.loss": near(0.51365), "train.accuracy": 0.5},
    "convolution": {},
    "curve_fit": {"train.loss": near(0.0015026), "test.rmse": approx(0.0276, rel=0.02)},
    "delta_rule": {"epoch": 325, "train.loss": near(0.0535), "train.rmse": near(0.14629)},
    "digits": {"epoch": 57, "validation.loss": near(0.090455), "test.accuracy": 355 / 359},
    "encoder": {"epoch": 1000, "train.loss": near(0.008598)},
    "hagan_sine": {"epoch": 1, "train.loss": near(0.44916)},
    "han_kamber": {"epoch": 1, "train.loss": near(0.11749)},
    "iris": {"epoch": 303, "validation.loss": near(0.0054328), "test.accuracy": 27 / 30},
    "mazur": {"epoch": 10000, "train.loss": near(3.5102e-05)},
    "overfitting": {"epoch": 2000},
    "perceptron_and": {"epoch": 5, "train.loss": 0},
    "perceptron_xor": {"epoch": 100, "train.loss": 1, "train.accuracy": 0.5},
    "roads": {"epoch": 71, "validation.loss": near(0.78427), "test.rmse": near(0.25281)},
    "spirals": {},
    "valley": {"epoch": 300, "validation.rmse": approx(0, abs=1e-4)},
    "vanishing": {"epoch": 200, "train.accuracy": 0.5},
    "weather": {"epoch": 36, "train.loss": near(0.13415)},
    "xor": {"epoch": 82, "train.loss": near(0.0019785)},
    "xor_by_hand": {"epoch": 0, "train.loss": 0},
}


@pytest.mark.parametrize("path", sorted(SPECS.glob("*.nn")), ids=lambda path: path.name)
def test_an_example_meets_its_expectations(path):
    result = compile_file(path).run()
    assert result.expectations, "an example needs an `expect`"
    assert result.passed, result.expectations
    assert result.engine == "native"
    for name, recorded in RECORDED[path.stem].items():
        part, _, score = name.partition(".")
        assert (result.scores[part][score] if score else result.stopped.epoch) == recorded, name


def test_momentum_and_an_adaptive_rate_get_further_along_the_valley():
    candidates = compile_file(SPECS / "valley.nn").run().search.candidates
    names = [next(iter(each.choice.values())).partition("(")[0] for each in candidates]
    assert sorted(names[:2]) == ["adaptive", "momentum"]
    assert names[2] == "plain"


def test_the_encoder_gives_each_letter_its_own_corner_of_the_cube():
    result = compile_file(SPECS / "encoder.nn").run()
    assert [result.network.inputs, *result.network.sizes.values()] == [8, 3, 8]
    codes = result.model.activations({"letter": list("abcdefgh")}, "code").tolist()
    assert len(np.unique(np.round(codes), axis=0)) == 8


def test_overfitting_sends_the_validation_loss_up_while_the_training_loss_falls():
    history = compile_file(SPECS / "overfitting.nn").run().kept.history
    best = np.nanargmin(history.validation)
    assert history.epoch[best] < 500
    assert np.median(history.validation[-50:]) > 1.5 * history.validation[best]
    assert np.median(history.train[-50:]) < history.train[best] / 2


def test_gradients_vanish_through_sigmoids_and_not_through_tanh():
    def first_over_last(text):
        recording = Recording(compile(text).compiled, 1, "numpy")
        sizes = [np.linalg.norm(each.delta) for each in next(recording.steps()).layers.values()]
        return sizes[0] / sizes[-1]

    text = (SPECS / "vanishing.nn").read_text("utf-8")
    cured = text.replace("8 sigmoid", "8 tanh")
    assert first_over_last(text) < 0.001 and first_over_last(cured) > 0.1
    assert compile(cured).run().scores["train"]["accuracy"] > 0.98
