"""The widget in a real JupyterLab, in Chromium."""

import pytest

import nnspec
from tests.notebook.lab import PATIENCE, Notebook, serving

CELLS = [
    """
import multiprocessing, numpy as np, nnspec

def bent(x):
    return x + np.tanh(x)

rows = {"x": np.arange(12.0), "<i>y": np.sqrt(np.arange(12.0))}
spec = 'predict "<i>y"; network { hidden 2 bent }; stop when epoch >= 5'
page = nnspec.play(spec, data=rows, plugins={"activations": [bent]})
page
""",
    "page.model.save('read.safetensors'); print(page.text, len(multiprocessing.active_children()))",
]


@pytest.fixture
def notebook(browser, tmp_path):
    with serving(tmp_path, CELLS) as address:
        page, strangers = browser.new_page(viewport={"width": 1280, "height": 720}), []
        own = (address.partition("/lab")[0], "data:", "blob:")
        page.on("request", lambda x: x.url.startswith(own) or strangers.append(x.url))
        yield Notebook(page, address)
        page.close()
    assert strangers == []


def test_the_page_works_in_a_cell_and_python_reads_it_back(notebook, tmp_path):
    from playwright.sync_api import expect

    # The page is shrunk to fit beside the files, and then Playwright's clicks would miss.
    notebook.command("application:toggle-left-area")
    page, frame = notebook.page, notebook.run(0).frame_locator("iframe")
    expect(frame.locator("#epoch")).to_have_text("0", timeout=PATIENCE)
    frame.locator("#step-epoch").click()
    page.keyboard.type("ddae")  # in JupyterLab, these would delete a cell and add another
    expect(frame.locator("#epoch")).to_have_text("2", timeout=PATIENCE)
    assert page.evaluate("jupyterapp.shell.currentWidget.model.cells.length") == 2
    assert "def bent" in page.locator(".jp-Cell").first.inner_text()

    dropped = {
        "name": "more.csv",
        "mimeType": "text/csv",
        "buffer": b"x,<i>y\n1,0.5\n2,0.7\n4,1.9\n",
    }
    frame.locator("#file").set_input_files(dropped)
    expect(frame.locator("#scores")).to_contain_text("train3", timeout=PATIENCE)
    frame.locator("#play").click()
    expect(frame.locator("#epoch")).to_have_text("5", timeout=PATIENCE)
    with page.expect_download() as download:
        frame.locator("#download").click()

    expect(notebook.run(1)).to_contain_text("epoch", timeout=PATIENCE)
    said = notebook.output(1).text_content().strip()
    assert 'data "more.csv"' in said and said.endswith("epoch >= 5 1")
    read, downloaded = map(nnspec.load, [tmp_path / "read.safetensors", download.value.path()])
    assert read.predict({"x": 3}) == downloaded.predict({"x": 3})
    notebook.command("kernelmenu:shutdown")
    expect(frame.locator("#status")).to_have_text("The kernel has ended.", timeout=PATIENCE)
