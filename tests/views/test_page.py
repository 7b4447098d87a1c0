import hashlib
from html import escape

import numpy as np
import pytest

import nnspec
from nnspec.engines.epoch_loop import Stopped
from nnspec.report.html import write_report
from nnspec.views.curves import plot_learning_curve
from nnspec.views.summary import tabulate_candidates
from tests.model.cases import csv_text, rows_of, trained

NAME, LABELS = (
    "<script>x=1</script>",
    ["<img src=x onerror=x=1>", "$\\nope$ 日本", "_</svg>{{7*7}}"],
)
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
    needed = page.evaluate("document.documentElement.scrollWidth")
    page.emulate_media(media="screen")  # the other tests share the page
    assert needed <= width


def test_on_a_phone_the_main_picture_is_legible_and_figures_stay_on_their_cards(page):
    page.set_viewport_size({"width": 390, "height": 700})
    pixels = "x => parseFloat(getComputedStyle(x).fontSize) * x.ownerSVGElement.getScreenCTM().a"
    texts = page.locator("figure").first.locator("text")
    assert min(texts.evaluate_all(f"all => all.map({pixels})")) > 8.5
    boxes = page.locator(".scroll:has(table):not(:has(td[style]))")  # a shaded matrix may scroll
    assert boxes.evaluate_all("all => all.every(x => x.scrollWidth <= x.clientWidth)")
    assert page.locator(".broad").count() > 0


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
    assert "<script" not in shown and shown.count("<img") == shown.count('<img src="data:image')


def test_an_optimisers_own_reason_for_stopping_reads_as_a_sentence(hostile):
    stopped = Stopped(8, 8, "no step lowers the loss")
    caption = plot_learning_curve(hostile.kept.history, stopped).caption
    assert caption.endswith("Training stopped at epoch 8: no step lowers the loss.")


def test_only_a_candidate_that_the_model_is_made_of_is_bold():
    def list_styles(rates):
        text = "data sine(rows = 20); predict y; network { hidden 2 linear }; stop when epoch >= 9"
        text += "; split { validation 25% }"
        search = watched(f"{text}; train {{ optimiser plain(rate = choose({rates})) }}").search
        return [row[0].style for row in tabulate_candidates(search).cells]

    assert (list_styles("0.01, 1e9"), list_styles("1e8, 1e9")) == (["bold", ""], ["", ""])
