"""The five worked examples, as specs, against values that were computed independently.

`worked.json` has each example's numbers in double precision, worked out without nnspec from the
starting weights in its source. PyTorch gives the same to 5e-16. The sources print them rounded:

- `banana_orange`: Irena Koprinska's COMP3308 lectures. The second step, and the variants with a
  batch and with momentum, are not printed there.
- `han_kamber_6_9`: Han and Kamber, "Data Mining", second edition, example 6.9.
- `mazur`: Matt Mazur, "A Step by Step Backpropagation Example" (2015).
- `hagan_1_2_1`: Hagan, Demuth and Beale, "Neural Network Design", chapter 11.
- `hagan_xor`: the usual threshold network for XOR, of an OR, a NAND and an AND.

The values named `wrong` take the hidden deltas from weights that were already changed.
"""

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
def worked():
    return json.loads(Path(__file__).with_name("worked.json").read_text())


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
    right = [mazur["steps"][0], mazur["after_10000"]][run]
    wrong = mazur["wrong_runs"][run]
    layers = on_engine("run", "mazur", "--weights", replacing={"10000": str(updates)})["layers"]
    assert weights_apart(layers, right["layers_after"]) < 1e-12
    assert weights_apart(layers, wrong["layers_after"]) > 1e-6


def test_the_wrong_deltas_and_the_misprints_are_not_copied(on_engine, worked):
    hidden, output = on_engine("trace", "banana_orange")["steps"][0]["layers"]
    wrong = worked["banana_orange"]["wrong_hidden_delta"]
    assert distance(hidden["deltas"], [wrong]) > 1e-4
    assert output["new_weights"][1][0] == pytest.approx(0.192, abs=5e-4)  # printed as -0.19
    assert output["new_biases"][0] == pytest.approx(-0.088, abs=5e-4)  # printed as -0.012


@pytest.mark.parametrize(("variant", "rate"), [("batch_sum", "0.1"), ("batch_mean", "0.05")])
def test_the_batch_variants(on_engine, worked, variant, rate):
    changes = {"batch 1\n  order fixed": "batch full", "rate = 0.1": f"rate = {rate}"}
    layers = on_engine("run", "banana_orange", "--weights", replacing=changes)["layers"]
    reference = worked["banana_orange"][variant]
    assert weights_apart(layers, reference["layers_after"]) < 1e-12


def test_the_momentum_variant(on_engine, worked):
    changes = {"plain(rate = 0.1)": "momentum(rate = 0.1, momentum = 0.9)"}
    step = on_engine("trace", "banana_orange", "--steps", 2, replacing=changes)["steps"][1]
    assert_same_step(step, worked["banana_orange"]["second_step_with_momentum"])
