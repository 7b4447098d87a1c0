import hashlib
from html import escape

import numpy as np
import pytest

import nnspec
from nnspec.report.html import influence, wiring, write_report
from nnspec.report.html.contents import of_result
from nnspec.report.html.subject import Subject
from nnspec.report.plotted import TrainingSample
from tests.model.cases import csv_text, rows_of, trained

NAME, LABELS = (
    "<script>x=1</script>",
    ["<img src=x onerror=x=1>", "$\\nope$ 日本", "_</svg>{{7*7}}"],
)
SQUARE = "train { optimiser adam(0.1); batch full; restarts 2 }\nstop when epoch >= 5\n"
OVERSHOOTING = """
    split { validation 25% }; network { hidden 3 tanh }
    train { optimiser adam(1); batch full; restarts 2; restore best }; stop when epoch >= 8
"""


def watched(text, data=None):
    return nnspec.compile(text, data=data).run(engine="numpy", watch=True)


@pytest.fixture(scope="module")
def hostile():
    x = np.random.default_rng(0).normal(size=(2, 40))
    data = {
        NAME: x[0],
        "=1+1": x[1],
        "*/": np.array(LABELS)[np.digitize(x.sum(axis=0), [-0.5, 0.5])],
    }
    return watched('# </pre><script>x=1</script>\npredict "*/"' + OVERSHOOTING, data)


@pytest.fixture(scope="module")
def page(browser, hostile, tmp_path_factory):
    """The report in a browser, with `.complaints`: errors and requests for anything else."""
    write_report(hostile, path := tmp_path_factory.mktemp("report") / "report.html")
    with browser.new_page(offline=True) as page:
        page.complaints = []
        page.on("console", lambda message: page.complaints.append(message.text))
        page.on("pageerror", lambda fault: page.complaints.append(fault))
        page.on(
            "request",
            lambda r: r.url.startswith(("data:", path.as_uri())) or page.complaints.append(r),
        )
        page.goto(path.as_uri())
        yield page


def titles(result):
    return {piece.title for piece in of_result(result).pieces}


def test_the_page_loads_alone_and_without_errors(page):
    assert {*page.locator("h3").all_inner_texts()} >= {
        *("Scores", "Decision regions", "Confusion matrix", "Learning curve", "Diagram", "Spec"),
        *("Every restart", "Gradients by layer", "Hidden codes", "Encoding", "Resolved plan"),
    }
    assert page.complaints == []


def test_hostile_labels_stay_text(page):
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
    assert page.evaluate("window.x") is None
    assert {NAME, *LABELS} <= {*page.locator("svg text").all_text_contents()}
    assert {*LABELS} <= {*page.locator("th").all_text_contents()}
    assert "# </pre><script>" in page.locator("pre").first.inner_text()


def test_the_main_picture_fills_the_first_screen(page):
    page.set_viewport_size({"width": 1280, "height": 720})
    figure = page.locator("figure").first
    box = figure.locator("svg").bounding_box()
    assert figure.locator("h3").inner_text() == "Decision regions"
    assert box["width"] > 640 and box["height"] > 400 and box["y"] + box["height"] < 680


def test_the_slider_runs_to_the_last_epoch_and_marks_the_kept_one(page, hostile):
    figure, kept = page.locator("figure:has(input)"), str(hostile.stopped.kept_epoch)
    slider, shown = figure.locator("input"), "[data-frame]:not(.off)"

    def frames(part):
        return set(part.locator(shown).evaluate_all("all => all.map(x => x.dataset.frame)"))

    assert figure.locator("output").inner_text() == kept != "8"
    at_first = figure.locator("svg").screenshot()
    slider.press("End")
    assert figure.locator("output").inner_text() == "8"
    assert frames(figure) == frames(page.locator(".beside")) == {"8"}
    assert figure.locator(f"image{shown}, {shown} image").count() == 1
    assert figure.locator("svg").screenshot() != at_first
    figure.get_by_text("kept", exact=True).press("Enter")
    assert (frames(figure), slider.get_attribute("aria-valuetext")) == ({kept}, f"{kept}, kept")
    assert page.complaints == []


@pytest.mark.parametrize(("media", "width"), [("screen", 360), ("print", 720)])
def test_it_fits_a_phone_and_paper(page, media, width):
    page.emulate_media(media=media)
    page.set_viewport_size({"width": width, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.filterwarnings("ignore:Glyph")
def test_two_free_weights_have_a_surface_and_a_path_for_each_optimiser():
    result = watched("""
        data table { x y; 0 1; 1 3; 2 5.5; 3 7 }
        predict y
        split { validation 1; by sequential }
        network { output linear { weights [[0]]; biases [0] } }
        train { loss sse; batch full; optimiser choose(plain(0.1), momentum(0.1, 0.5)) }
        stop when epoch >= 9
    """)
    sample = TrainingSample(result.task, result.model.encoding, result.table, result.rows["train"])
    losses = sample.losses_over(result.kept.weights, np.array([0.0, 2]), np.array([1.0]))
    assert losses.tolist() == [[(4 + 4.5**2) / 2, 0.5**2 / 2]]
    contents = of_result(result)
    assert (contents.main.title, contents.curve.title) == ("Error surface", "Every candidate")
    for plot in (contents.main, contents.curve):
        names = {text.get_text() for text in plot.figure.legends[0].texts}
        assert names == {"plain(0.1)", "momentum(0.1, 0.5)"}
    assert {piece.title for piece in contents.pieces} >= {"Fitted curve", "Candidates"}


def test_a_blend_has_its_shares_and_each_candidates_curve_and_plan():
    a, b = np.random.default_rng(0).normal(size=(2, 80))
    spec = """
        predict y; split { validation 30% }; train { optimiser plain(0.1) }
        candidate left { network { output from a }; stop when epoch >= 4 }
        candidate right { network { output from b }; stop when epoch >= 12 }
        search { keep blend }
    """
    result = watched(spec, {"a": a, "b": b, "y": a + b})
    kinds = ("Learning curve", "Resolved plan")
    own = {f"{kind} of {name}" for kind in kinds for name in ("left", "right")}
    found = titles(result)
    assert found >= {"Blend", "Fitted surface", *own} and found.isdisjoint(kinds)


def test_importance_and_responses_are_those_of_a_known_function():
    x = np.random.default_rng(0).normal(size=(3, 4000))
    spec = "predict y\ninputs a, b, c\nsplit { test 50% }\n"
    spec += "network { output linear { weights [[3, 1, 0]]; biases [0] } }"
    data = {"a": x[0], "b": x[1], "c": x[2], "y": 3 * x[0] + x[1]}
    subject = Subject.of_result(watched(spec + "\nstop when epoch >= 0", data))
    bars = next(influence.influence(subject)).figure.axes[0]
    assert [text.get_text() for text in bars.get_yticklabels()] == ["a", "b", "c"]
    assert [bar.get_width() for bar in bars.patches] == pytest.approx([2 * 9, 2, 0], rel=0.1)
    places, [means] = influence.responses(subject, subject.model.encoding.fields[0])
    assert np.diff(means[:, 0]) == pytest.approx(3 * np.diff(places))


def test_the_response_to_many_categories_fills_its_axis():
    data = {"shop": [f"s{n % 300}" for n in range(900)], "y": np.linspace(0, 1, 900)}
    data |= {"a": np.sin(data["y"] * 99), "b": np.cos(data["y"] * 99)}
    spec = "predict y\ninputs shop, a, b\nencode { shop: onehot }\nnetwork { output linear }\n"
    plots = influence.influence(Subject.of_result(watched(spec + SQUARE, data)))
    [plot] = (each for each in plots if each.title == "Response to shop")
    assert "the first 50 of 300 categories" in plot.caption
    assert plot.figure.axes[0].get_xlim()[1] < 55


@pytest.mark.parametrize(("axes", "width"), [((1, 2), 12), ((2,), None)])
def test_images_are_told_from_other_wide_tables(axes, width):
    pixels = np.random.default_rng(0).normal(size=(30, 8, 12))
    for axis in axes * 3:
        pixels += np.roll(pixels, 1, axis)
    data = {f"p{n}": own for n, own in enumerate(pixels.reshape(30, -1).T)} | {
        "y": np.arange(30) / 7
    }
    subject = Subject.of_result(
        watched("predict y\nnetwork { hidden 2 tanh }\nstop when epoch >= 0", data)
    )
    assert subject.image_width == width
    assert ("What the units look for" in {each.title for each in wiring.network(subject)}) == bool(
        width
    )


def test_a_saved_model_gets_what_can_be_drawn(cli, write, tmp_path):
    trained("window").save(tmp_path / "model")
    data = write("rows.csv", csv_text(rows_of(30, 1)).encode())
    cli("report", "model", "rows.csv", "-o", "page.html")
    text = (tmp_path / "page.html").read_text("utf-8")
    assert hashlib.sha256(data.read_bytes()).hexdigest() in text
    assert all(words in text for words in ("Confusion matrix", "word[-1]", "linear model"))
    assert "Learning curve" not in text
    assert str(tmp_path) not in text
    cli("report", "model", "rows.csv", "-o", "rows.csv", status=2)


def test_a_notebook_shows_scores_and_labels_as_text(hostile):
    shown, model = hostile._repr_html_(), hostile.model._repr_html_()
    assert all(words in shown for words in ("validation", "linear model", "Confusion", model))
    assert escape(NAME) in model
    assert "<script" not in shown and "<img" not in shown
