"""The target encoder `bounded`. Its exports are among the cases of `test_export` too."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nnspec
from nnspec.diagnostics import SpecError
from nnspec.encoding.stored import restore_encoding, store
from tests.model import consumers

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X = np.linspace(0.2, 0.6, 60)
NOISY = {"x": X, "y": X + np.random.default_rng(0).uniform(-0.05, 0.05, 60)}
FAR = [-1e12, -3, 0.12, 0.4, 0.68, 3, 1e12]
LINE = "network { output linear }; train { optimiser levenberg_marquardt }; stop when epoch >= 5"
INTERVAL = "interval 80%; split { validation 40% }"


def compile_line(encoder, data=NOISY, more=INTERVAL, **options):
    encode = f"encode {{ y: {encoder} }}" if encoder else ""
    return nnspec.compile(
        f"predict y as number; inputs x; {encode}; {LINE}; {more}", data=data, **options
    )


def answer_far_rows(model):
    found = model.predict({"x": FAR})
    return np.c_[found["predicted_y"], found["low_y"], found["high_y"]]


@pytest.fixture(scope="module")
def model():
    return compile_line("bounded(0.1, 0.7)").run(engine="numpy").model


def test_answers_and_intervals_are_those_of_standard_stopped_at_the_bounds(model, tmp_path):
    plain = answer_far_rows(compile_line("standard").run(engine="numpy").model)
    model.save(tmp_path / "model")
    found = answer_far_rows(nnspec.load(tmp_path / "model"))
    assert_array_equal(found[[0, -1], 0], [0.1, 0.7])
    assert_array_equal(found[2:5], plain[2:5].clip(0.1, 0.7))
    assert plain[2, 1] < found.min() == 0.1 and plain[4, 2] > found.max() == 0.7


@pytest.mark.parametrize(
    ("consumer", "options"),
    [
        ("python", ()),
        ("javascript", ()),
        ("equations", ()),
        ("onnx", ("single",)),
        ("c", ("single",)),
    ],
)
def test_no_export_passes_a_bound_even_by_rounding(model, consumer, options, tmp_path):
    if consumer == "c" and not shutil.which("gcc"):
        pytest.skip("needs gcc")
    rows = [{"x": str(x)} for x in FAR]
    found = np.array(getattr(consumers, consumer)(model, rows, tmp_path, *options), float)
    assert_allclose(found, answer_far_rows(model), rtol=1e-5)
    assert found.min() >= 0.1 and found.max() <= 0.7


def test_targets_at_the_bounds_are_learnt(run_text):
    data = {"x": X, "y": np.clip(500 * X - 150, 0, 100)}
    spec = f"predict y; inputs x; encode {{ y: bounded(0, 100) }}; {LINE}"
    found = run_text(spec, data=data, engine="numpy").model.predict({"x": [0.2, 0.6]})
    assert found["predicted_y"].tolist() == [0, 100]


def test_the_recipe_keeps_its_candidates(compile_text):
    plain, bounded = (
        compile_text(f"predict y; inputs x; encode {{ y: {name} }}", data=NOISY).compiled.to_spec()
        for name in ("standard", "bounded(0, 1)")
    )
    assert "candidate linear" in bounded
    assert plain.count("candidate") == bounded.count("y: bounded(low = 0, high = 1)")


def test_a_forecast_keeps_its_interval_within_the_bounds(run_text):
    walk = np.abs(np.cumsum(np.random.default_rng(1).normal(size=200)) % 20 - 10)
    spec = "time t; predict y; inputs lag(y, 1); encode { y: bounded(0, 10) }; forecast 5"
    split = "interval 90%; split { validation 30%; test 20% }"
    data = {"t": np.arange(200), "y": walk}
    model = run_text(f"{spec}; {split}; {LINE}", data=data, engine="numpy").model
    found = model.predict({"t": np.arange(6), "y": [9.9, *[np.nan] * 5]})[1:]
    assert found["high_y"].tolist() == [10] * 5
    assert found["low_y"][-1] < found["low_y"][0]


@pytest.mark.parametrize(
    ("encoder", "cause"),
    [
        ("bounded(0.3, 1)", r"`y` is `bounded` from 0.3 to 1, but it is 0.2\d* here"),
        ("bounded(0, 0.5)", r"from 0 to 0.5, but it is 0.5\d* here"),
        ("bounded(1, 1)", "`low` must be below `high`"),
        ("bounded(1)", "high"),
    ],
)
def test_wrong_bounds_are_refused(encoder, cause):
    with pytest.raises(SpecError, match=cause):
        compile_line(encoder)


def test_training_further_keeps_the_bounds_unless_the_spec_states_others(model):
    higher = {"x": X, "y": NOISY["y"] + 0.3}
    with pytest.raises(SpecError, match=r"from 0\.1 to 0\.7"):
        compile_line("", higher, from_model=model)
    wider = compile_line("bounded(0, 2)", higher, from_model=model).run(engine="numpy").model
    assert_array_equal(answer_far_rows(wider)[[0, -1], 0], [0, 2])


def test_stored_bounds_are_checked(model):
    stored = store(model.encoding)
    stored["targets"][0]["decoder"]["low"] = 0.9
    with pytest.raises(ValueError, match="do not fit"):
        restore_encoding(stored)
