"""`nnspec run --figures`."""

import os
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from nnspec.report.html.folder import write_figure_files

SVG = "{http://www.w3.org/2000/svg}"
NAME = "../<b>&--$x$ 日"
DRAWING = b"<svg/>\n"


def test_a_diverged_run_has_its_page_its_plots_and_its_animation(cli, write, tmp_path):
    spec = f"""
        data table {{ "{NAME}" y; 0 1; 1 3; 2 5.5; 3 7 }}; predict y
        network {{ output linear {{ weights [[0]]; biases [0] }} }}
        train {{ loss sse; optimiser plain(5) }}; stop when epoch >= 99
    """
    options = ("--figures", "plots", "--report", "plots/page.html", "--engine", "numpy")
    printed = cli("run", write("a.nn", spec), *options, status=1).stdout
    plots = tmp_path / "plots"
    assert {each.name for each in plots.iterdir()} == {
        *("page.html", "error-surface.svg", "learning-curve.svg", "training.gif")
    }
    drawing = ElementTree.parse(plots / "error-surface.svg").getroot()
    assert (drawing.tag, drawing.find(f"{SVG}title").text) == (f"{SVG}svg", "Error surface")
    assert f"{NAME} → y" in {each.text for each in drawing.iter(f"{SVG}text")}
    with Image.open(plots / "training.gif") as animation:
        assert f"Diverged at epoch {animation.n_frames - 1}." in printed
        first = np.array(animation.convert("RGB"))
        animation.seek(1)
        moved = (np.array(animation.convert("RGB")) != first).any(axis=2)[60:]
        assert animation.info["loop"] == 0 and first[0, 0].tolist() == [255, 255, 255]
    assert moved[:, :600].any() and moved[:, -400:].any()  # the marker, and the curve
    [note] = write_figure_files(
        plots, [("Training", ".gif", b"GIF89a;")]
    )  # which knows them as its own
    assert "still holds `error-surface.svg`, `learning-curve.svg` from" in note.message


def test_a_figure_shows_the_kept_epoch_alone(cli, write, tmp_path):
    spec = """
        data table { a b y; 0 0 0; 0 1 0; 1 0 0; 1 1 1 }; predict y
        network { output sigmoid }; stop when epoch >= 1
    """
    cli("run", write("a.nn", spec), "--figures", ".", "--engine", "numpy")
    drawing = ElementTree.parse(tmp_path / "decision-regions.svg")
    [image] = drawing.iter(f"{SVG}image")
    assert "pixelated" not in image.get("style", "")


def names(folder):
    return sorted(each.name for each in folder.iterdir())


def test_only_an_unchanged_figure_is_replaced(write, tmp_path):
    own = write("diagram.svg", "mine")
    files = [(title, ".svg", DRAWING) for title in ("Diagram", "Learning curve", "ROC", "Old")]
    [note] = write_figure_files(tmp_path, files)
    assert "so the figure is in `diagram-2.svg`" in note.message
    edited = write("roc.svg", (tmp_path / "roc.svg").read_bytes().replace(b"svg", b"svg "))
    before = edited.read_bytes()
    notes = write_figure_files(
        tmp_path, [(title, ".svg", b"<svg>new</svg>") for title, *_ in files[:3]]
    )
    assert (own.read_text(), edited.read_bytes()) == ("mine", before)
    assert [name for name in names(tmp_path) if b"new" in (tmp_path / name).read_bytes()] == [
        *("diagram-2.svg", "learning-curve.svg", "roc-2.svg")
    ]
    assert "still holds `old.svg` from an earlier run" in notes[-1].message


@pytest.mark.skipif(os.name != "posix", reason="Windows needs a privilege for links")
def test_no_figure_is_written_through_a_link(tmp_path):
    (tmp_path / "roc.svg").symlink_to("elsewhere")
    write_figure_files(tmp_path, [("ROC", ".svg", DRAWING)])
    assert names(tmp_path) == ["roc-2.svg", "roc.svg"]


def test_a_columns_name_is_only_letters_and_digits_in_a_files_name(tmp_path):
    columns = ["../../a/b", "A\\B", "a:b", "Größe आयु", "\U00020000" * 90]
    write_figure_files(tmp_path, [(f"Response to {each}", ".svg", DRAWING) for each in columns])
    stems = ["a-b-2", "a-b-3", "a-b", "größe-आयु", "\U00020000" * 44]
    assert names(tmp_path) == [f"response-to-{each}.svg" for each in stems]
