"""The target encoder `positive`. Its exports are among the cases of `test_export`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import nnspec
from nnspec.diagnostics import SpecError
from nnspec.encoding import Floored
from nnspec.encoding.stored import restore_encoding, store
from nnspec.table import table_from
from tests.by_hand import decoded
from tests.model.cases import new_rows, trained

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X = np.arange(10.0, 30)
LINE = """
    predict y as number
    inputs x
    network {{ output linear }}
    encode {{ y: {} }}
    train {{ optimiser levenberg_marquardt }}
    stop when epoch >= 10
"""


@pytest.mark.parametrize(
    ("least", "plain", "wanted"),
    [
        (10, [25, 20, 10, 9, 0, -80], [25, 20, 10, 100 / 11, 5, 1]),
        (0, [3, 0, -3], [3, 0, 0]),
        (1, [2, 1, -2], [2, 1, 0.25]),
        (1e100, [3e100, 0, -8e100], [3e100, 5e99, 1e99]),
        (1e-200, [1, 0, -8e-200, -1], [1, 5e-201, 1e-201, 0]),
        (5e-324, [1, 0, -1], [1, 0, 0]),
    ],
)
def test_answers_level_off_below_the_least_value(least, plain, wanted):
    assert_allclose(decoded(Floored(2, 0, least), np.c_[plain] / 2), wanted, rtol=1e-14)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_line_is_exact_from_the_least_value_up(compiled, run_text):
    model = run_text(LINE.format("positive"), data={"x": X, "y": X}, engine="numpy").model
    for _ in range(25 if compiled else 1):  # a model that is in use is compiled
        found = model.predict({"x": [500, 10, 0, -80]})["predicted_y"]
    assert_allclose(found, [500, 10, 5, 1], rtol=1e-6)


def test_only_the_answers_differ_from_standard(run_text):
    plain, floored = (
        run_text(LINE.format(name), data={"x": X, "y": X}, engine="numpy").model
        for name in ("standard", "positive")
    )
    assert_array_equal(plain.committee.members, floored.committee.members)
    new = {"x": [0, -80], "y": [5, -2]}
    assert floored.evaluate(new)["mae"] == pytest.approx((0 + 3) / 2)
    assert floored.evaluate(new)["baselines"] == plain.evaluate(new)["baselines"]


@pytest.mark.parametrize("engine", ["numpy", "native"])
def test_a_stop_condition_reads_the_answers(engine, run_text):
    """The network answers 0 for 10 and 30, and `positive` makes that 5."""
    spec = """
        predict y as number
        inputs x
        encode { y: positive }
        network { output linear { weights [[0]]; biases [-2] } }
        stop when train.mae < 16 or epoch >= 1
    """
    result = run_text(spec, data={"x": [1.5, 2.5], "y": [10, 30]}, engine=engine)
    assert result.kept.stopped.epoch == 0
    assert result.scores["train"]["mae"] == pytest.approx(15)


@pytest.mark.parametrize(
    ("y", "like"),
    [
        (X, "standard"),
        (np.exp(X / 14), "standard"),
        (np.exp(X / 10), "positive"),
        (np.exp(X / 10) - np.e, "positive"),
        (np.exp(X / 10) - 3, "standard"),
        (30 - np.exp(X / 10), "standard"),
        (X * 0 + 2.5, "standard"),
    ],
    ids=["even", "slight", "skewed", "from zero", "negative", "to the left", "constant"],
)
def test_if_skewed_has_a_floor_only_for_amounts_that_crowd_against_zero(y, like, run_text):
    assert (like == "positive") == (y.min() >= 0 and y.std() > 0 and stats.skew(y) > 0.5)
    found, wanted = (
        run_text(LINE.format(name), data={"x": X, "y": y}, engine="numpy").model
        for name in ("positive(if_skewed = true)", like)
    )
    assert found.encoding.targets[0].decoder == wanted.encoding.targets[0].decoder
    new = {"x": [-500, 20, 500]}
    assert_array_equal(found.predict(new), wanted.predict(new))


@pytest.mark.parametrize("value", [0, 7.5])
def test_a_constant_target_is_answered_with_itself(value, run_text):
    model = run_text(LINE.format("positive"), data={"x": X, "y": X * 0 + value}).model
    assert model.predict({"x": [-99, 99]})["predicted_y"].tolist() == [value, value]


@pytest.mark.parametrize(
    ("target", "found", "line"), [("y", "`y` is -2", 5), ("change(y)", "`change(y)` is -1", 4)]
)
def test_a_negative_value_is_refused_with_its_row(target, found, line, compile_text, write):
    write("rows.csv", "x,y\n1.5,3\n0.5,5\n2.5,4\n0.1,-2\n")
    spec = f"predict {target} as number; inputs x; encode {{ {target}: positive }}"
    with pytest.raises(SpecError) as caught:
        compile_text(f'data "rows.csv"; {spec}; network {{ output linear }}')
    [fault] = caught.value.diagnostics
    assert fault.message == f"`positive` takes no negative target, but {found} here"
    assert fault.span.line == line


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("encode { x: positive }", "encodes only targets"),
        ("encode { y: positive }; train { loss poisson }", "encoded by `positive`"),
        ("encode { y: positive }; network { output sigmoid }", "gives values from 0 to 1"),
    ],
)
def test_it_is_refused_where_it_cannot_serve(text, cause, compile_text):
    with pytest.raises(SpecError, match=cause):
        compile_text(f"predict y as number; inputs x; {text}", data={"x": X, "y": X})


def test_a_quantile_keeps_its_loss_and_baselines(run_text):
    spec = "predict y; encode {{ y: {} }}; network {{ output linear }}; stop when epoch >= 2;"
    data = {"x": np.sin(X), "y": X + 0.5}
    plain, floored = (
        run_text(spec.format(name) + "train { loss quantile(0.1) }", data=data, engine="numpy")
        for name in ("standard", "positive")
    )
    assert floored.scores["train"]["loss"] == plain.scores["train"]["loss"]
    assert_array_equal(floored.model.baselines.linear, plain.model.baselines.linear)


def test_the_exported_case_meets_both_sides_of_each_floor(tmp_path):
    trained("positive").save(tmp_path / "model")
    model = nnspec.load(tmp_path / "model")
    answers = model.answers(table_from(new_rows()))
    for target, answer in zip(model.encoding.targets, answers, strict=True):
        assert 0 <= answer.value.min() <= target.decoder.least < answer.value.max()


@pytest.mark.parametrize("least", [-1, 1e308, float("nan"), "1", None])
def test_a_stored_floor_is_checked(least):
    stored = store(trained("positive").encoding)
    stored["targets"][0]["decoder"]["least"] = least
    with pytest.raises(ValueError, match=r"malformed|do not fit"):
        restore_encoding(stored)
