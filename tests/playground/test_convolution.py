"""A convolutional network on the live page."""

from base64 import b64decode

import numpy as np
import pytest

from tests.playground.test_rewriting import without_machine_code  # noqa: F401

PICTURES = np.random.default_rng(0).integers(0, 9, (6, 25))
ROWS = "\n".join(f"{' '.join(map(str, x))} {'ab'[n % 2]}" for n, x in enumerate(PICTURES))
LAYERS = """
  shape [5, 5]
  layer conv(2, size = 2) tanh  # edges
  layer batch_norm relu
  layer max_pool(2)
"""
SPEC = f"""data table {{\n{" ".join(f"p{n}" for n in range(25))} y\n{ROWS}\n}}
predict y
network {{{LAYERS}  hidden 3 tanh\n  output from hidden1\n}}
train {{ optimiser adam; batch 3 }}
stop when epoch >= 3
"""


def shades(gallery):
    values = np.frombuffer(b64decode(gallery["values"]["shades"]), np.int8) / 127
    return values.reshape(gallery["count"], -1)


def scaled(rows):
    return rows / np.abs(rows).max(axis=1, keepdims=True)


def test_the_page_draws_the_kernels_and_maps_of_the_model_that_it_gives(desk):
    model = desk.open(SPEC).finish().download()
    columns = desk["scene"]["diagram"]["columns"]
    assert [x["shape"] for x in columns] == ["5 × 5 × 1", *["4 × 4 × 2"] * 2, "2 × 2 × 2", "", ""]
    assert len(desk["scene"]["diagram"]["places"]) == 3 + 4 * 2  # none leaves a feature map
    [kernels], [maps, *_] = desk["frame"]["layers"].values()
    weights = model.network.unpack(model.committee.members[0])["conv1"]["weights"]
    assert shades(kernels) == pytest.approx(scaled(weights), abs=0.005)
    outputs = model.activations(PICTURES[:1], "conv1")[0].tolist()
    assert shades(maps) == pytest.approx(scaled(np.reshape(outputs, (-1, 2)).T), abs=0.005)
    # Once training has ended, a row goes forwards as in the model, with the running moments.
    blocks = desk("row")["arithmetic"]["blocks"]
    grid = next(
        x["grid"] for x in blocks if x.get("caption", "").startswith("Feature map of batch")
    )
    outputs = model.activations(PICTURES[:1], "batch_norm1")[0].tolist()[::2]
    assert [float(cell[0]) for row in grid for cell in row] == pytest.approx(outputs, abs=2e-3)


def test_a_step_shows_the_batchs_moments_and_the_new_kernels(desk):
    captions = [x.get("caption") for x in desk.open(SPEC)("row")["arithmetic"]["blocks"]]
    assert "The batch's means and variances in batch_norm1" in captions
    captions = [x.get("caption") for x in desk("batch")["arithmetic"]["blocks"]]
    assert "New kernel 2 of conv1" in captions


def test_the_controls_leave_the_layer_lines_alone(desk):
    desk.open(SPEC)
    changes = [("units", 4), ("activation", "relu"), ("optimiser", "momentum"), ("layers", -1)]
    for name, value in changes:
        assert desk("control", name=name, value=value, layer=0).run
        assert LAYERS in desk.text
    assert "output from max_pool1" in desk.text


def test_a_dragged_weight_keeps_the_kernels_that_were_learned(desk):
    learned = desk.open(SPEC)("epoch").run.weights.copy()
    place = desk["scene"]["diagram"]["places"][-1]
    start = desk("weights", places=[place], values=[1.5]).run.first_weights
    assert start[place] == 1.5
    assert start[:10] == pytest.approx(learned[:10], rel=1e-3)


def test_the_browser_draws_each_picture_and_the_grids(page):
    from tests.playground.using import expect, press

    page.fill("#spec", SPEC)
    for tab in ("Kernels", "Feature maps", "Images"):
        press(page, tab)
        expect(page.locator("#picture")).to_have_attribute("aria-label", tab)
    press(page, "Step a row")
    expect(page.locator("#arithmetic table").first.locator("td")).to_have_count(25)
