"""A new head, or further layers, on a saved model."""

import numpy as np
import pytest
from PIL import Image

import nnspec
from nnspec.diagnostics import SpecError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

DENSE = "hidden 5 tanh; hidden 4 tanh"
SHAPED = "shape [4, 4]; layer conv(3) as first; layer batch_norm relu; hidden 4 tanh"
STILL = "stop when epoch >= 0"


def table(classes="abc", seed=0, rows=48):
    random = np.random.default_rng(seed)
    indexes = np.arange(rows) % len(classes)
    x = random.normal(size=(rows, 16)) + 2 * np.eye(16)[[ord(c) % 16 for c in classes]][indexes]
    columns = {f"x{at}": values for at, values in enumerate(x.T, 1)}
    return columns | {"y": np.array([*classes])[indexes]}


def run(text, data, model=None):
    return nnspec.compile(text, data=data, from_model=model).run(engine="numpy")


def train(layers, more=""):
    settings = f"train {{ optimiser adam(0.05); {more} }}; stop when epoch >= 4"
    return run(f"predict y; network {{ {layers} }}; {settings}", table()).model


@pytest.fixture(scope="module")
def dense():
    return train(DENSE, "restarts 2; keep vote")


@pytest.fixture(scope="module")
def shaped():
    return train(SHAPED)


def weights(model):
    return model.network.unpack(model.committee.members)


def kept_layers(later, model):
    """Names the layers with parameters that are all the model's."""
    old = weights(model)
    return [
        name
        for name, arrays in weights(later).items()
        if arrays and name in old
        if all(np.array_equal(values, old[name].get(key)) for key, values in arrays.items())
    ]


def told(result, code):
    return next((x for x in result.diagnostics if x.code == code), None)


@pytest.mark.parametrize("network", ["", f"network {{ {DENSE} }}"])
def test_an_output_of_the_same_size_for_other_classes_starts_afresh(dense, network):
    result = run(f"predict y; {STILL}; {network}", table("def"), dense)
    assert result.model.encoding.targets[0].classes == tuple("def")
    assert kept_layers(result.model, dense) == ["hidden1", "hidden2"]
    assert not np.isin(weights(result.model)["output"]["weights"], dense.committee.members).any()
    assert told(result, "fresh-layers").message == "`output` starts afresh"
    assert result.model.encoding.forms == dense.encoding.forms


def test_a_shared_class_keeps_its_unit_and_a_lost_one_is_a_warning(dense):
    result = run(f"predict y; {STILL}", table("c0d"), dense)
    new, old = (weights(model)["output"]["weights"] for model in (result.model, dense))
    assert result.model.encoding.targets[0].classes == tuple("0cd")
    assert (new[:, 1] == old[:, 2]).all()
    assert not new[:, [0, 2]].any()
    assert "knows `a`, `b`, which" in told(result, "dropped-classes").message
    assert not told(run(f"predict y; {STILL}", table("abcd"), dense), "dropped-classes")


def test_frozen_layers_keep_their_weights_and_moments_while_a_new_head_learns(shaped):
    frozen = SHAPED.replace("first", "first { freeze weights; freeze biases }")
    frozen = frozen.replace("relu", "relu { freeze weights }")
    text = f"predict y; network {{ {frozen}; hidden 6 relu }}; stop when epoch >= 2"
    result = run(text, table("de"), shaped)
    assert kept_layers(result.model, shaped) == ["first", "batch_norm1"]
    assert told(result, "fresh-layers").message == "`hidden2` and `output` start afresh"


def test_two_lines_keep_the_shape_and_the_moments_and_learn_another_target(shaped):
    data = table(seed=1)
    data["z"] = 100 + data["x1"] + np.random.default_rng(0).normal(size=48)
    still = run(f"predict z; {STILL}", data, shaped)
    assert kept_layers(still.model, shaped) == ["first", "batch_norm1", "hidden1"]
    assert still.model.network.input_shape == (4, 4, 1)
    moved = run("predict z; split { validation none }; stop when epoch >= 9", data, shaped)
    assert moved.scores["train"]["rmse"] < still.scores["train"]["rmse"]


def test_two_lines_train_harder_for_new_classes_than_for_the_old(shaped):
    new, old = (
        nnspec.compile("predict y", data=table(classes, seed=1), from_model=shaped).plan.train
        for classes in ("de", "ab")
    )
    assert (new.optimiser.name, new.restore) == ("muon", "last")
    assert (old.optimiser.name, old.restore) == ("adam", "best")


def test_a_target_keeps_its_units_beside_a_new_one(dense):
    data = table(seed=1) | {"z": np.cos(np.arange(48))}
    later = run(f"predict z, y; {STILL}", data, dense).model
    new, old = (weights(model)["output"]["weights"] for model in (later, dense))
    assert (new[:, 1:] == old).all()
    assert not later.committee.voting


def test_a_rule_for_the_old_classes_is_left_behind():
    text = "predict y; network { hidden 2 tanh }; decide threshold(0.1, positive = a)"
    model = run(f"{text}; {STILL}", table("ab")).model
    assert run(f"predict y; {STILL}", table("cd"), model).model.encoding.targets[0].decision is None


@pytest.mark.parametrize(
    ("layers", "kept", "code", "message"),
    [
        ("hidden 5 tanh; hidden 3 tanh", "hidden1", "fresh-layers", "`hidden2` and `output` start"),
        ("hidden 5 tanh", "hidden1", "changed-layers", "it has no `hidden2`"),
        ("hidden 5 tanh; hidden 3 tanh { freeze weights }", "hidden1", "frozen-afresh", "hidden2"),
        ("hidden 5 tanh; hidden 4 relu as top", "hidden1 output", "fresh-layers", "`top` starts"),
        (
            "hidden 5 tanh; layer batch_norm; hidden 4 tanh",
            "hidden1 hidden2 output",
            "changed-layers",
            "`hidden2` reads other sources, and keeps its weights",
        ),
        ("hidden 5 tanh as p; hidden 4 tanh as q", "output", "from-model", "starts from"),
    ],
)
def test_each_change_to_the_layers_is_told(dense, layers, kept, code, message):
    result = run(f"predict y; network {{ {layers} }}; {STILL}", table(), dense)
    assert kept_layers(result.model, dense) == kept.split()
    assert message in told(result, code).message


@pytest.mark.parametrize(
    ("text", "change", "message"),
    [
        (f"predict y; network {{ {SHAPED.replace('relu', 'tanh')} }}", {}, "with `tanh`.* but"),
        ("predict y; network { hidden 9 relu }", {}, "no layer can keep the weights"),
        ("predict y; network { shape [2, 8] }", {}, "2 × 8 × 1, but .* 4 × 4 × 1"),
        ("predict y", {"y": np.sin(np.arange(48))}, "predicts `y` as a class"),
        ("predict x3", {}, "give away the target `x3`"),
        ("let z = 2 * x3; predict z", {}, "give away the target `z`"),
    ],
)
def test_what_would_mislead_is_still_an_error(shaped, text, change, message):
    with pytest.raises(SpecError, match=message):
        nnspec.compile(text, data=table() | change, from_model=shaped)


def test_the_inputs_are_checked_for_copies_of_a_new_target(dense):
    with pytest.raises(SpecError, match="`x3`"):
        nnspec.compile("predict z", data=table() | {"z": table()["x3"]}, from_model=dense)


def test_rows_that_trained_the_old_head_do_not_test_the_new_one(dense):
    data = table() | {"z": [*"pq"] * 24}
    result = run(f"predict z; split {{ test 25% }}; {STILL}", data, dense)
    assert "test" not in result.scores


def test_a_new_folder_is_read_as_the_models_pictures_were(tmp_path, compile_text):
    random = np.random.default_rng(0)
    for folder, classes, shape in (("old", "ab", (9, 7)), ("new", "cde", (5, 8, 3))):
        for number, label in enumerate(classes * 4):
            (place := tmp_path / folder / label).mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(0, 256, shape, np.uint8)).save(place / f"{number}.png")
    text = f"predict label; network {{ layer conv(2) relu }}; {STILL}"
    model = compile_text(f'data images("old", size = [6, 6]); {text}').run(engine="numpy").model
    later = compile_text(f'data "new"; predict label; {STILL}', from_model=model).run(
        engine="numpy"
    )
    assert later.model.network.input_shape == (6, 6, 1)
    assert not told(later, "unread-column")
    assert kept_layers(later.model, model) == ["conv1"]
    with pytest.raises(SpecError, match="9 × 4, and the training pictures are 6 × 6"):
        compile_text('data images("new", size = [9, 4]); predict label', from_model=model)
