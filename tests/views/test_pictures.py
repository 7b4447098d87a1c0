"""The numbers in the pictures of a convolutional network, and its explanations."""

import numpy as np
import pytest
from PIL import Image

from nnspec.diagnostics import SpecError
from nnspec.report.html.drawing import render_svg_file
from nnspec.views.galleries import Gallery
from nnspec.views.influence import plot_input_influence
from nnspec.views.plots import BLUE, Curves, Note, Raster
from nnspec.views.subject import Subject
from nnspec.views.weights import plot_and_tabulate_weights
from tests.views.test_plots import by_title, marks_of, watched


def columns(pictures):
    return {f"x{n}": x for n, x in enumerate(pictures.reshape(len(pictures), -1).T, 1)}


def untrained(pictures, layers, y=None):
    """The result of a network with its starting weights, on cells as they are."""
    network = f"network {{ shape {list(pictures.shape[1:])}; {layers} }}"
    spec = f"predict y as number; encode {{ numbers: raw; y: raw }}; {network}"
    y = np.arange(len(pictures)) / 7 if y is None else y
    spec += "; train { precision double }; stop when epoch >= 0"
    return watched(spec, columns(pictures) | {"y": y})


def weights_of(result, layer):
    return result.model.network.unpack(result.model.committee.members[0])[layer]


def scaled(values):
    return values / np.abs(values).max()


def test_kernels_and_feature_maps_of_a_colour_picture():
    pictures = np.random.default_rng(0).uniform(size=(4, 6, 5, 3))
    result = untrained(pictures, "layer conv(3, size = 2) tanh; layer conv(4, size = [2, 3])")
    plots = by_title(plot_and_tabulate_weights(Subject.of_result(result)))
    first = weights_of(result, "conv1")["weights"].reshape(3, 2, 2, 3)
    [sheet] = marks_of(plots["Kernels of conv1"], Raster)
    assert np.allclose(sheet.values[1:3, 3:5], (1 + scaled(first[1])) / 2)
    # The second layer's three channels are no colours, so each has a row.
    second = weights_of(result, "conv2")["weights"].reshape(4, 2, 3, 3)
    [sheet] = marks_of(plots["Kernels of conv2"], Raster)
    assert np.allclose(sheet.values[7:9, 4:7], scaled(second[1])[..., 2])
    picture, *maps = marks_of(plots["Feature maps"], Raster)
    assert np.allclose(picture.values, (pictures[0] - pictures.min()) / np.ptp(pictures))
    nets = [[(pictures[0, y:, x:][:2, :2] * first[2]).sum() for x in range(4)] for y in range(5)]
    assert np.allclose(maps[2].values, scaled(np.tanh(nets)))
    assert [x.values.shape for x in maps] == [(5, 4)] * 3 + [(4, 2)] * 4
    texts = [note.text for note in marks_of(plots["Diagram"], Note)]
    assert texts[:4] == ["6 × 5 × 3", "5 × 4 × 3", "4 × 2 × 4", "1"]
    assert "conv1\nconv tanh\n39 weights" in texts
    assert render_svg_file(plots["Kernels of conv1"]).count(b"<image") == 1


def test_a_signals_kernels_are_curves():
    result = untrained(np.random.default_rng(0).normal(size=(4, 1, 30, 3)), "layer conv(2, 5)")
    plots = by_title(plot_and_tabulate_weights(Subject.of_result(result)))
    curves = [x for x in marks_of(plots["Kernels of conv1"], Curves) if x.colour == BLUE]
    kernel = weights_of(result, "conv1")["weights"].reshape(2, 5, 3)[1]
    assert np.allclose(1 - curves[1].lines[0][:, 1] / 0.45, scaled(kernel)[:, 0])
    assert not marks_of(plots["Feature maps"], Raster)


def test_a_long_signal_is_thinned_but_keeps_its_peaks():
    signal = np.zeros((1, 1, 5000, 1))
    signal[0, 0, 1234] = 1
    [points] = next(Gallery(signal, "Greys", is_signal=True).draw(0, 0, 0)).lines
    assert len(points) <= 300
    assert points[points[:, 1].argmin()] == pytest.approx([0.9 * 1234 / 5000, 0], abs=0.01)


def test_a_layer_that_reads_only_other_columns_is_not_drawn_as_images():
    data = columns(np.random.default_rng(0).uniform(size=(4, 5, 5))) | {"age": [1.5, 2, 3, 4]}
    layers = "shape [5, 5]; layer conv(2) as maps from x1..x25; output from maps, age"
    spec = f"predict y; network {{ {layers} }}; stop when epoch >= 0"
    result = watched(spec, data | {"y": [0.1, 0.4, 0.2, 0.3]})
    titles = [x.title for x in plot_and_tabulate_weights(Subject.of_result(result))]
    assert titles[2:] == ["Kernels of maps", "Parameters of maps", "Weights of output"]


def test_a_stated_shape_needs_no_guess():
    noise = np.random.default_rng(0).uniform(size=(30, 4, 10))
    subject = Subject.of_result(untrained(noise, "hidden 2 tanh"))
    assert subject.image.shape == (4, 10, 1)
    [plot] = plot_input_influence(subject)
    assert marks_of(plot, Raster)[0].values.shape == (4, 10)


@pytest.fixture(scope="module")
def linear():
    """Pictures, and a model that gives twice the sum of those pixels that are in a corner."""
    pictures = np.random.default_rng(1).integers(0, 256, (21, 16, 16)).astype(float)
    corner = np.zeros((4, 4))
    corner[0, 3] = 16
    layers = "layer conv(1, size = 1) { weights [[2]] }; layer average_pool(4); "
    layers += f"output {{ weights [{corner.ravel().tolist()}]; biases [0] }}"
    return pictures, untrained(pictures, layers, 2 * pictures[:, :4, 12:].sum(axis=(1, 2))).model


def test_the_effects_of_pixels_add_up_patch_by_patch(linear):
    pictures, model = linear
    rows = columns(pictures[:1])
    [effects], [whole] = model.explain_pixels(rows)[..., 0], model.explain(rows)
    changes, true = pictures[0] - np.median(pictures, axis=0), np.zeros((16, 16))
    true[:4, 12:] = 2 * changes[:4, 12:]
    patches = (x.reshape(8, 2, 8, 2).sum(axis=(1, 3)) for x in (effects, true))
    np.testing.assert_allclose(*patches, atol=1e-6)
    assert whole["base"] + effects.sum() == pytest.approx(2 * pictures[0, :4, 12:].sum())
    assert whole["effect_x14"] == effects[0, 13]
    assert (changes == 0).any()
    assert not effects[changes == 0].any()
    with pytest.raises(SpecError, match="does not predict `z`"):
        model.explain_pixels(rows, "z")


def test_importance_slopes_and_activations_know_the_picture(linear):
    pictures, model = linear
    rows, corner = columns(pictures), np.zeros((16, 16), bool)
    corner[:4, 12:] = True
    rises = model.importance(rows | {"y": 2 * pictures[:, corner].sum(axis=1)})
    rises = np.reshape([rises[name] for name in rows], (16, 16))
    assert np.array_equal(rises > 1e-6, corner)
    assert np.ptp(rises[:2, 12:14]) == 0 < np.ptp(rises[corner])
    assert np.allclose(model.slopes(rows)[0].tolist(), 2 * corner.ravel())
    pooled = model.activations(rows, "average_pool1")["average_pool1_2_3_1"]
    assert np.allclose(pooled, 2 * pictures[:, 4:8, 8:12].mean(axis=(1, 2)))


def test_the_command_draws_a_map_of_one_picture(linear, cli, tmp_path):
    pictures, model = linear
    model.save(tmp_path / "model.safetensors")
    picture = np.median(pictures, axis=0).astype(np.uint8)
    picture[:2, 12:], picture[2:4, 12:] = 255, 0
    Image.fromarray(picture).save(tmp_path / "one.png")
    printed = cli("explain", "model.safetensors", "one.png").stdout
    drawn = [line[20:-1] for line in printed.splitlines() if line.startswith("|")]
    assert [
        set(line[12:]) <= signs for line, signs in zip(drawn, [{*"+#"}, {*"-="}], strict=False)
    ] == [True] * 2
    assert not "".join([*(line[:12] for line in drawn), *drawn[2:]]).strip()
    assert f"{2 * 8 * 255:,}" in printed
    for _ in range(2):  # an earlier map is replaced
        cli("explain", "model.safetensors", "one.png", "-o", "map.png")
    Image.fromarray(picture).save(tmp_path / "mine.png")
    refused = cli("explain", "model.safetensors", "one.png", "-o", "mine.png", status=None)
    assert "something other than an earlier map" in refused.stderr
