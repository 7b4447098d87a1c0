"""What a report shows a class, and what it leaves out. Nothing here is drawn, which is slow."""

from itertools import combinations

import numpy as np
import pytest
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb

import nnspec
from nnspec.examples import bundled
from nnspec.report.html import curves, gradients, images, influence, quality, write_report
from nnspec.report.html.canvas import PALETTE
from nnspec.report.html.contents import of_result
from nnspec.report.html.subject import Subject


def watched(text, data=None):
    return nnspec.compile(text, data=data).run(engine="numpy", watch=True)


def example(name, *changes):
    """A bundled example, cut short by the changes."""
    text = bundled()[name].read_text("utf-8")
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    return watched(text)


def pieces_of(contents):
    return {piece.title: piece for piece in contents.pieces}


def kept_frame(plot):
    artists = (each for axes in plot.figure.axes for each in axes.get_children())
    return [each for each in artists if each.get_gid() == f"frame-{plot.slider.kept}"]


@pytest.fixture(scope="module")
def xor():
    return of_result(example("xor.nn", ("restarts 16", "seed 2"), ("5000", "40")))


def test_xors_weights_in_its_own_units_give_the_drawn_lines(xor):
    [dashes] = (x for x in kept_frame(xor.main) if isinstance(x, LineCollection) and x.zorder > 3)
    layer = xor.result.to_json(weights=True)["layers"][0]
    sheet = pieces_of(xor)["Weights of hidden1, in the data's own units"]
    assert sheet.header == ["unit", "a", "b", "bias"] and len(dashes.get_segments()) == 2
    for unit, ends in enumerate(dashes.get_segments()):
        *weights, bias = map(float, sheet.rows[unit][1:])
        assert ends @ weights + bias == pytest.approx(0, abs=0.01)
        raw = ends @ layer["raw"]["weights"][unit] + layer["raw"]["biases"][unit]
        assert raw == pytest.approx(0, abs=1e-4)
        assert np.abs(ends @ layer["weights"][unit] + layer["biases"][unit]).max() > 0.5
    assert pieces_of(xor)["Encoding"].rows == [("a", "(a − 0.5) / 0.5"), ("b", "(b − 0.5) / 0.5")]


def test_xors_hidden_codes_are_its_units_outputs(xor):
    layer, lines = xor.result.to_json(weights=True)["layers"][0], pieces_of(xor)["Hidden codes"]
    inputs = np.array([[-1, -1], [1, 1], [-1, 1], [1, -1]])  # by class
    drawn = np.vstack([line.get_xydata() for line in lines.figure.axes[0].lines])
    codes = np.tanh(inputs @ np.transpose(layer["weights"]) + layer["biases"])
    assert drawn == pytest.approx(codes, abs=1e-5)


def test_four_rows_get_no_filler(xor):
    plots = {title for title, piece in pieces_of(xor).items() if hasattr(piece, "figure")}
    assert plots == {
        *("Decision regions", "Learning curve", "Gradients by layer", "Hidden codes", "Diagram")
    }


@pytest.mark.parametrize(
    ("rows", "noise", "titles"), [(60, 2, {"ROC"}), (30, 2, set()), (60, 0, set())]
)
def test_a_roc_needs_rows_and_a_bend(rows, noise, titles):
    x, luck = np.random.default_rng(0).normal(size=(2, rows))
    spec = "predict y; network { output 1 sigmoid { weights [[1]] } }; stop when epoch >= 0"
    subject = Subject.of_result(watched(spec, {"x": x, "y": x + noise * luck > 0}))
    assert {each.title for each in quality.quality(subject)} == {"Confusion matrix", *titles}
    assert not list(influence.influence(subject))


def test_a_changing_rate_is_drawn_and_candidates_are_named_by_their_settings():
    result = watched("""
        data sine(rows = 30); predict y; split { validation 30% }
        network { hidden choose(2, 3) tanh }; stop when epoch >= 3
        train { optimiser plain(rate = choose(0.1, 0.01)); schedule cosine }
    """)
    plots = {each.title: each for each in curves.training(result)}
    assert "Learning rate" in plots
    assert {text.get_text() for text in plots["Every candidate"].figure.legends[0].texts} == {
        f"hidden1 size {size}, plain.rate {rate}" for size in (2, 3) for rate in (0.1, 0.01)
    }


def test_the_encoder_leads_with_the_code_of_each_letter():
    result = example("encoder.nn", ("1000", "20"))
    plot = of_result(result).main
    layer = result.to_json(weights=True)["layers"][0]
    codes = 1 / (1 + np.exp(-np.transpose(layer["weights"]) - layer["biases"]))
    shown = kept_frame(plot)
    assert (plot.title, plot.slider.epochs[-1]) == ("Hidden codes", 20)
    assert shown[0].get_array().data == pytest.approx(codes, abs=1e-5)
    assert [each.get_text() for each in shown[1:25]] == [f"{x:.2f}" for x in codes.ravel()]
    assert "".join(x.get_text() for x in plot.figure.axes[0].get_yticklabels()) == "abcdefgh"


def test_gradients_fade_through_sigmoids_and_the_caption_says_so():
    result = example("vanishing.nn", ("200", "2"))
    [plot] = gradients.gradients(result)
    starts = [line.get_ydata()[0] for line in plot.figure.axes[0].lines]
    assert len(starts) == 7 and starts == sorted(starts) and starts[-1] > 1000 * starts[0]
    assert plot.is_striking and "times smaller than that of output" in plot.caption


def test_a_gradients_size_is_that_of_the_slopes():
    result = watched("""
        data table { x y; 2 1.5 }; predict y; train { loss sse; optimiser plain(0.01) }
        network { hidden 1 linear { weights [[1]]; biases none }
                  output linear { weights [[3]]; biases [0] } }
        stop when epoch >= 1
    """)
    epochs, sizes = gradients.sizes_by_layer(result)
    miss = 2 * 3 - 1.5
    assert epochs == [0, 1]
    assert sizes["hidden1"][0] == pytest.approx(miss * 3 * 2)
    assert sizes["output"][0] == pytest.approx(miss * np.sqrt((2**2 + 1) / 2))


@pytest.fixture(scope="module")
def pixels():
    pixels = np.random.default_rng(0).normal(size=(12, 6, 6))
    for axis in (1, 2) * 3:
        pixels += np.roll(pixels, 1, axis)
    return pixels


def columns(pixels):
    return {f"p{n}": own for n, own in enumerate(pixels.reshape(len(pixels), -1).T)}


def holds(plot, picture):
    """The place of the picture within the plot's one image."""
    sheet = plot.figure.axes[0].images[0].get_array().filled(np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(sheet, picture.shape)
    return np.argwhere(np.isclose(windows, picture, atol=1e-4).all(axis=(2, 3))).tolist()


def test_misclassified_images_come_surest_first(pixels):
    corner = pixels[:, 0, 0]
    surest, _, other = np.argsort(-corner)[:3]
    labels = np.where(corner > 0, "up", "down")
    labels[[other, surest]] = "down"
    layer = f"output 1 sigmoid {{ weights [{[0.05] + [0] * 35}]; biases [0] }}"
    spec = f"predict y; network {{ {layer} }}; stop when epoch >= 0"
    result = watched(spec, columns(pixels) | {"y": labels})
    [plot] = images.images(Subject.of_result(result))
    assert [text.get_text() for text in plot.figure.axes[0].texts] == ["down → up"] * 2
    assert [] < holds(plot, pixels[surest]) < holds(plot, pixels[other])
    assert "2 of 12 were wrong" in plot.caption


def test_an_autoencoder_of_images_shows_each_above_its_copy(pixels):
    spec = "inputs p0..p35; predict p0..p35; network { hidden 2 tanh }; stop when epoch >= 0"
    result = watched(spec, columns(pixels))
    [plot] = images.images(Subject.of_result(result))
    copy = np.reshape([each.value[0] for each in result.model.answers(result.table)], (6, 6))
    [(top, left)], [(under, same)] = holds(plot, pixels[0]), holds(plot, copy)
    assert (under - top, same) == (7, left)


@pytest.mark.parametrize("rate", [1, 1e30])
def test_a_diverged_run_gets_its_curve(tmp_path, rate):
    spec = f"""
        data table {{ x y; 0 1; 1 3; 2 5.5; 3 7 }}; predict y; network {{ hidden 2 linear }}
        train {{ loss sse; optimiser plain({rate}) }}; stop when epoch >= 99
    """
    result = nnspec.compile(spec).run(engine="numpy")
    write_report(result, tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text("utf-8")
    assert result.model is None
    assert f"diverged: {result.stopped.epoch}</text>" in text and "lower the rate" in text


# Machado, Oliveira and Fernandes (2009), for the whole loss of each kind of cone.
COLOUR_BLINDNESS = [
    [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
]


@pytest.mark.parametrize("sight", COLOUR_BLINDNESS)
def test_colour_blind_readers_can_tell_the_colours_apart(sight):
    light = np.array([to_rgb(each) for each in PALETTE]) ** 2.2 @ np.transpose(sight)
    seen = np.clip(light, 0, 1) ** (1 / 2.2)
    assert min(np.linalg.norm(a - b) for a, b in combinations(seen, 2)) > 0.1
