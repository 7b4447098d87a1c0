"""The five worked examples, as specs, against values that were computed independently."""

import json
from pathlib import Path

import numpy as np
import pytest

SPECS = Path(__file__).parents[2] / "specs"
FILES = {
    "banana_orange": "banana.nn",
    "han_kamber_6_9": "han_kamber.nn",
    "mazur": "mazur.nn",
    "hagan_1_2_1": "hagan_sine.nn",
    "hagan_xor": "xor_by_hand.nn",
}


@pytest.fixture(scope="module")
def worked(shared):
    return json.loads((shared / "reference/worked.json").read_text())["examples"]


@pytest.fixture(params=["numpy", "native"])
def on_engine(request, cli_json, write):
    """Calls a command on an example, after replacing some of its words."""

    def on_engine(command, name, *options, replacing=None):
        text = (SPECS / FILES[name]).read_text().partition("\nexpect")[0]
        for old, new in (replacing or {}).items():
            assert old in text
            text = text.replace(old, new)
        printed = cli_json(command, write("spec.nn", text), "--engine", request.param, *options)
        assert printed["engine"] == request.param
        return printed

    return on_engine


def distance(ours, theirs):
    return np.abs(np.concatenate(ours, axis=None) - np.concatenate(theirs, axis=None)).max()


def weights_apart(layers, reference, prefix=""):
    ours = [layer[prefix + key] for layer in layers for key in ("weights", "biases")]
    return distance(ours, [layer[key] for layer in reference for key in ("W", "b")])


def assert_same_step(step, reference):
    keys = {"nets": "net", "outputs": "out", "deltas": "delta"}
    for ours, theirs in (keys | {"weight_changes": "dW", "bias_changes": "db"}).items():
        assert distance([layer[ours] for layer in step["layers"]], reference[theirs]) < 1e-12
    assert step["loss"] == pytest.approx(reference["E_before"], abs=1e-12)
    assert weights_apart(step["layers"], reference["layers_after"], "new_") < 1e-12


@pytest.mark.parametrize("name", list(FILES)[:4])
def test_every_number_of_every_step(on_engine, worked, name):
    expected = worked[name]["steps"]
    steps = on_engine("trace", name, "--steps", len(expected))["steps"]
    for step, reference in zip(steps, expected, strict=True):
        assert_same_step(step, reference)


@pytest.mark.parametrize("name", ["banana_orange", "han_kamber_6_9", "hagan_1_2_1"])
def test_a_run_ends_where_the_trace_does(on_engine, worked, name):
    layers = on_engine("run", name, "--weights")["layers"]
    assert weights_apart(layers, worked[name]["steps"][-1]["layers_after"]) < 1e-12


def test_the_threshold_network(on_engine, worked):
    [step] = on_engine("trace", "hagan_xor")["steps"]
    for row, reference in enumerate(worked["hagan_xor"]["forward"]):
        assert [layer["nets"][row] for layer in step["layers"]] == reference["net"]
        assert [layer["outputs"][row] for layer in step["layers"]] == reference["out"]


@pytest.mark.parametrize(
    ("on_engine", "updates", "run"),
    [("numpy", 1, 0), ("native", 1, 0), ("native", 10_000, 1)],
    indirect=["on_engine"],
)
def test_hidden_deltas_do_not_come_from_the_new_weights(on_engine, worked, updates, run):
    mazur = worked["mazur"]
    right = [mazur["steps"][0], mazur["long_runs"][1]][run]
    wrong = mazur["wrong_on_purpose"]["runs"][run]
    layers = on_engine("run", "mazur", "--weights", replacing={"10000": str(updates)})["layers"]
    assert weights_apart(layers, right["layers_after"]) < 1e-12
    assert weights_apart(layers, wrong["layers_after"]) > 1e-6


def test_the_wrong_deltas_and_the_misprints_are_not_copied(on_engine, worked):
    hidden, output = on_engine("trace", "banana_orange")["steps"][0]["layers"]
    wrong = worked["banana_orange"]["wrong_on_purpose"]["hidden_delta"]
    assert distance(hidden["deltas"], [wrong]) > 1e-4
    assert output["new_weights"][1][0] == pytest.approx(0.192, abs=5e-4)  # printed as -0.19
    assert output["new_biases"][0] == pytest.approx(-0.088, abs=5e-4)  # printed as -0.012


@pytest.mark.parametrize(
    ("variant", "rate"), [("batch_sum_one_epoch", "0.1"), ("batch_mean_one_epoch", "0.05")]
)
def test_the_batch_variants(on_engine, worked, variant, rate):
    changes = {"batch 1\n  order fixed": "batch full", "rate = 0.1": f"rate = {rate}"}
    layers = on_engine("run", "banana_orange", "--weights", replacing=changes)["layers"]
    reference = worked["banana_orange"]["variants_not_in_source"][variant]
    assert weights_apart(layers, reference["layers_after"]) < 1e-12


def test_the_momentum_variant(on_engine, worked):
    changes = {"plain(rate = 0.1)": "momentum(rate = 0.1, momentum = 0.9)"}
    step = on_engine("trace", "banana_orange", "--steps", 2, replacing=changes)["steps"][1]
    variants = worked["banana_orange"]["variants_not_in_source"]
    assert_same_step(step, variants["second_step_with_slide45_momentum_0.9"])
