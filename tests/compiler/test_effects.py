"""Each setting that is accepted changes the trained weights."""

import pytest

import nnspec

BASE = {"encode": "", "split": "validation 20%", "hidden": "", "network": "", "train": ""}

CHANGES = {
    "encode": ["numbers: minmax", "colour: binary", "species: onehot(0.1, 0.9)"],
    "split": [
        "validation 10",
        "test 10%",
        "by random",
        "by sequential",
        "by grouped(grade)",
        "seed 1",
    ],
    "hidden": [
        *("init he", "init biases normal(1)", "biases [1, 2]", "biases none"),
        *("weights [[1, 2, 3], [0, 1, 0]]", "mask [[1, 0, 1], [1, 1, 1]]"),
        *("freeze weights", "freeze biases", "dropout 20%", "pace 2", "pace biases 2"),
        "l1 0.1",
    ],
    "network": ["output sigmoid", "output softmax from all", "init he", "init biases normal(1)"],
    "train": [
        *("loss mse", "optimiser plain", "batch 8", "batch full", "order fixed", "seed 1"),
        *("restarts 8", "precision double", "schedule cosine", "decay 0.1", "pace fan_in"),
        *("balance rows(price)", "augment noise(0.5)", "calibrate temperature"),
        "calibrate platt",
        *("clip 0.01", "average 0.5", "l1 0.1"),
    ],
}


@pytest.fixture(scope="module")
def weights(data_folder):
    def weights(**changes):
        parts = BASE | changes
        held_out = "" if "validation" in parts["split"] else "validation 20%"
        spec = f"""
            data "fruit.csv"; predict species; inputs length, colour
            encode {{ {parts["encode"]} }}
            split {{ {parts["split"]}; {held_out} }}
            network {{ hidden 2 tanh {{ {parts["hidden"]} }}; {parts["network"]} }}
            train {{ {parts["train"]}; restore last }}
            stop when epoch >= 2
        """
        result = nnspec.compile(spec, data_dir=data_folder).run(engine="numpy", jobs=1)
        return result.to_json(weights=True)["layers"]

    return weights


@pytest.fixture(scope="module")
def usual_weights(weights):
    return weights()


@pytest.mark.parametrize("line", ["dropout 20%", "pace 2", "freeze weights", "l1 0.1"])
def test_a_plugin_layer_s_setting_has_an_effect(weights, line):
    assert weights(network=f"layer scale {{ {line} }}") != weights(network="layer scale")


def test_nothing_else_varies(weights, usual_weights):
    assert weights() == usual_weights


@pytest.mark.parametrize(("block", "line"), [(b, x) for b, lines in CHANGES.items() for x in lines])
def test_a_setting_has_an_effect(weights, usual_weights, block, line):
    assert weights(**{block: line}) != usual_weights
