"""The numbers in a report's plots, and which plots it leaves out."""

from itertools import combinations

import numpy as np
import pytest
from matplotlib.colors import to_rgb

import nnspec
from nnspec.report.html import write_report
from nnspec.support.examples import bundled
from nnspec.views.curves import plot_gradients, plot_training
from nnspec.views.fit import plot_and_tabulate_fit
from nnspec.views.images import plot_images
from nnspec.views.influence import plot_input_influence
from nnspec.views.plots import PALETTE, Curves, Dots, Note, Plot, Raster
from nnspec.views.report import report_on_result
from nnspec.views.subject import Subject
from nnspec.views.weights import plot_and_tabulate_weights


def watched(text, data=None):
    return nnspec.compile(text, data=data).run(engine="numpy", watch=True)


def example(name, *changes):
    """A bundled example, cut short by the changes."""
    text = bundled()[name].read_text("utf-8")
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    return watched(text)


def by_title(exhibits):
    return {exhibit.title: exhibit for exhibit in exhibits}


def marks_of(plot, kind):
    """The plot's marks of one kind, at the kept epoch."""
    return [mark for mark in plot.without_slider.marks if isinstance(mark, kind)]


@pytest.fixture(scope="module")
def xor():
    return example("xor.nn", ("restarts 16", "seed 2"), ("5000", "40"))


def test_xors_weights_in_its_own_units_give_the_drawn_lines(xor):
    [dashes] = (mark for mark in marks_of(report_on_result(xor).main, Curves) if mark.dashes)
    layer = xor.to_json(weights=True)["layers"][0]
    sheet = by_title(report_on_result(xor).all_exhibits)[
        "Weights of hidden1, in the data's own units"
    ]
    assert sheet.headings == ["unit", "a", "b", "bias"] and len(dashes.lines) == 2
    for unit, ends in enumerate(dashes.lines):
        *weights, bias = map(float, sheet.rows[unit][1:])
        assert ends @ weights + bias == pytest.approx(0, abs=0.01)
        raw = ends @ layer["raw"]["weights"][unit] + layer["raw"]["biases"][unit]
        assert raw == pytest.approx(0, abs=1e-4)
        assert np.abs(ends @ layer["weights"][unit] + layer["biases"][unit]).max() > 0.5
    assert by_title(report_on_result(xor).all_exhibits)["Encoding"].rows == [
        ("a", "(a − 0.5) / 0.5"),
        ("b", "(b − 0.5) / 0.5"),
    ]


def test_xors_hidden_codes_are_its_units_outputs(xor):
    layer, plot = (
        xor.to_json(weights=True)["layers"][0],
        by_title(report_on_result(xor).all_exhibits)["Hidden codes"],
    )
    inputs = np.array([[-1, -1], [1, 1], [-1, 1], [1, -1]])  # by class
    drawn = np.vstack([dots.points for dots in marks_of(plot, Dots)])
    codes = np.tanh(inputs @ np.transpose(layer["weights"]) + layer["biases"])
    assert drawn == pytest.approx(codes, abs=1e-5)


def test_four_rows_get_no_filler(xor):
    plots = {
        title
        for title, piece in by_title(report_on_result(xor).all_exhibits).items()
        if isinstance(piece, Plot)
    }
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
    assert {each.title for each in plot_and_tabulate_fit(subject)} == {"Confusion matrix", *titles}
    assert not list(plot_input_influence(subject))


def test_a_changing_rate_is_drawn_and_candidates_are_named_by_their_settings():
    result = watched("""
        data sine(rows = 30); predict y; split { validation 30% }
        network { hidden choose(2, 3) tanh }; stop when epoch >= 3
        train { optimiser plain(rate = choose(0.1, 0.01)); schedule cosine }
    """)
    plots = by_title(plot_training(result))
    rates = plots["Learning rate"].marks[0].points[:, 1]
    assert rates[0] == result.plan.train.optimiser.arguments["rate"] > rates[1] > rates[-1]
    assert {mark.name for mark in plots["Every candidate"].marks} == {
        f"hidden1 size {size}, plain.rate {rate}" for size in (2, 3) for rate in (0.1, 0.01)
    }


def test_the_encoder_leads_with_the_code_of_each_letter():
    result = example("encoder.nn", ("1000", "20"))
    plot = report_on_result(result).main
    layer = result.to_json(weights=True)["layers"][0]
    codes = 1 / (1 + np.exp(-np.transpose(layer["weights"]) - layer["biases"]))
    assert (plot.title, plot.slider.epochs[-1]) == ("Hidden codes", 20)
    assert marks_of(plot, Raster)[0].values == pytest.approx(codes, abs=1e-5)
    assert [note.text for note in marks_of(plot, Note)] == [f"{x:.2f}" for x in codes.ravel()]
    assert "".join(plot.y.ticks.values()) == "abcdefgh"


def test_gradients_fade_through_sigmoids_and_the_caption_says_so():
    result = example("vanishing.nn", ("200", "2"))
    [plot] = plot_gradients(result)
    starts = [curve.points[0, 1] for curve in plot.marks]
    assert len(starts) == 7 and starts == sorted(starts) and starts[-1] > 1000 * starts[0]
    assert report_on_result(result).curve.title == plot.title
    assert "times smaller than that of output" in plot.caption


def test_a_gradients_size_is_that_of_the_slopes():
    result = watched("""
        data table { x y; 2 1.5 }; predict y; train { loss sse; optimiser plain(0.01) }
        network { hidden 1 linear { weights [[1]]; biases none }
                  output linear { weights [[3]]; biases [0] } }
        stop when epoch >= 1
    """)
    [plot] = plot_gradients(result)
    sizes = {curve.name: curve.points[:, 1] for curve in plot.marks}
    miss = 2 * 3 - 1.5
    assert plot.marks[0].points[:, 0].tolist() == [0, 1]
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


def holds(plot, picture, pixels):
    """The place of the picture within the plot's one image, on which the pixels span 0 to 1."""
    sheet = plot.marks[-1].values * np.ptp(pixels) + pixels.min()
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
    [plot] = plot_images(Subject.of_result(result))
    assert [note.text for note in marks_of(plot, Note)] == ["down → up"] * 2
    assert [] < holds(plot, pixels[surest], pixels) < holds(plot, pixels[other], pixels)
    assert "2 of 12 were wrong" in plot.caption


def test_an_autoencoder_of_images_shows_each_above_its_copy(pixels):
    spec = "inputs p0..p35; predict p0..p35; network { hidden 2 tanh }; stop when epoch >= 0"
    result = watched(spec, columns(pixels))
    [plot] = plot_images(Subject.of_result(result))
    copy = np.reshape([each.value[0] for each in result.model.answers(result.table)], (6, 6))
    [(top, left)], [(under, same)] = holds(plot, pixels[0], pixels), holds(plot, copy, pixels)
    assert (under - top, same) == (7, left)


@pytest.mark.parametrize(("axes", "shape"), [((1, 2), (8, 12, 1)), ((2,), None)])
def test_images_are_told_from_other_wide_tables(axes, shape):
    pixels = np.random.default_rng(0).normal(size=(30, 8, 12))
    for axis in axes * 3:
        pixels += np.roll(pixels, 1, axis)
    spec = "predict y; network { hidden 2 tanh }; stop when epoch >= 0"
    subject = Subject.of_result(watched(spec, columns(pixels) | {"y": np.arange(30) / 7}))
    assert (subject.image and subject.image.shape) == shape
    assert ("What the units look for" in by_title(plot_and_tabulate_weights(subject))) == bool(
        shape
    )


def test_two_free_weights_have_a_surface_and_a_path_for_each_optimiser():
    result = watched("""
        data table { x y; 0 1; 1 3; 2 5.5; 3 7 }; predict y
        split { validation 1; by sequential }
        network { output linear { weights [[0]]; biases [0] } }
        train { loss sse; batch full; optimiser choose(plain(0.1), momentum(0.1, 0.5)) }
        stop when epoch >= 9
    """)
    report = report_on_result(result)
    assert (report.main.title, report.curve.title) == ("Error surface", "Every candidate")
    surface, rows = report.main.marks[-1], [(0, 1), (1, 3), (2, 5.5)]
    losses = sum((y - surface.x * x - surface.y[:, None]) ** 2 for x, y in rows) / 2
    assert surface.heights == pytest.approx(losses, rel=1e-5)
    for plot in (report.main, report.curve):
        assert {x.name for x in plot.marks if x.name} == {"plain(0.1)", "momentum(0.1, 0.5)"}
    [path] = (mark for mark in report.main.marks if mark.name == "plain(0.1)")
    assert path.points[:2] == pytest.approx(np.array([[0, 0], [1.4, 0.95]]))
    assert by_title(report.all_exhibits).keys() >= {"Fitted curve", "Candidates"}


def test_a_blend_has_its_shares_and_each_candidates_curve_and_plan():
    a, b = np.random.default_rng(0).normal(size=(2, 80))
    spec = """
        predict y; split { validation 30% }; train { optimiser plain(0.1) }
        candidate left { network { output from a }; stop when epoch >= 4 }
        candidate right { network { output from b }; stop when epoch >= 12 }
        search { keep blend }
    """
    titles = by_title(
        report_on_result(watched(spec, {"a": a, "b": b, "y": a + b})).all_exhibits
    ).keys()
    kinds = ("Learning curve", "Resolved plan")
    expected = {f"{kind} of {name}" for kind in kinds for name in ("left", "right")}
    assert titles >= {"Blend", "Fitted surface", *expected} and titles.isdisjoint(kinds)


def test_importance_responses_and_residuals_are_those_of_a_known_function():
    x = np.random.default_rng(0).normal(size=(3, 4000))
    spec = "predict y; inputs a, b, c; split { test 50% }; stop when epoch >= 0\n"
    spec += "network { output linear { weights [[3, 1, 0]]; biases [0.25] } }"
    result = watched(spec, {"a": x[0], "b": x[1], "c": x[2], "y": 3 * x[0] + x[1]})
    plots = by_title(report_on_result(result).all_exhibits)
    importance = plots["Permutation importance"]
    assert list(importance.y.ticks.values()) == ["a", "b", "c"]
    assert importance.marks[0].lengths == pytest.approx([2 * 9, 2, 0], rel=0.1)
    across, up = np.diff(plots["Response to a"].marks[0].points.T)
    assert up == pytest.approx(3 * across, rel=1e-4)
    assert plots["Residuals"].marks[1].points[:, 1] == pytest.approx(-0.25, abs=1e-4)
    actual, predicted = plots["Predicted against actual"].marks[1].points.T
    assert predicted == pytest.approx(actual + 0.25, abs=1e-4)


def test_the_response_to_many_categories_fills_its_axis():
    data = {"shop": [f"s{n % 300}" for n in range(900)], "y": np.linspace(0, 1, 900)}
    data |= {"a": np.sin(data["y"] * 99), "b": np.cos(data["y"] * 99)}
    spec = "predict y; inputs shop, a, b; encode { shop: onehot }; network { output linear }\n"
    spec += "train { optimiser adam(0.1); batch full }; stop when epoch >= 5"
    plot = by_title(plot_input_influence(Subject.of_result(watched(spec, data))))[
        "Response to shop"
    ]
    assert "the first 50 of 300 categories" in plot.caption
    assert max(plot.x.ticks) < len(plot.marks[0].points) == 50


def test_each_pixel_of_a_fitted_surface_is_the_answer_at_its_place():
    spec = "data table { a b y; 0 0 0.5; 0 4 1; 1 0 2; 1 4 0 }; predict y; stop when epoch >= 0\n"
    spec += "network { output linear { weights [[3, -1]]; biases [2] } }"
    [image] = marks_of(report_on_result(watched(spec)).main, Raster)
    (left, right, bottom, top), (rows, columns) = image.extent, image.values.shape
    a, b = np.linspace(left, right, columns), np.linspace(top, bottom, rows)[:, None]
    assert image.values == pytest.approx(3 * a - b + 2, abs=1e-4)


def test_the_checksum_of_rows_in_memory_follows_their_numbers_and_labels():
    def checksum(last_number, last_label):
        data = {"x": np.array([0.5, 2, last_number]), "y": ["a", "b", last_label]}
        result = watched("predict y; network { output sigmoid }; stop when epoch >= 0", data)
        return by_title(report_on_result(result).all_exhibits)["Data"].texts[0][1]

    assert checksum(3, "a") == checksum(3, "a")
    assert len({checksum(3, "a"), checksum(3 + 1e-12, "a"), checksum(3, "b")}) == 3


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
