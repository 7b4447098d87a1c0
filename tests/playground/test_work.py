"""No work is lost on the live page: by saving, by a second tab, or when the server goes."""

import re
import signal
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from nnspec.api import compile_file
from tests.playground.using import (
    SPEC,
    choose_example,
    drop,
    expect,
    expect_spec,
    press,
    save_as,
    type_at_end,
    visit,
)

ROWS = "size,weight,kind\n" + "".join(
    f"{n % 7}.5,{n % 5}.25,{'ab'[n % 7 > 3]}\n" for n in range(30)
)
# The page's WebSocket, which a test can cut. While `isCut`, a new one is closed before it opens.
CUTTABLE = """
window.WebSocket = class extends WebSocket {
  constructor(address) {
    super(address);
    window.socket = this;
    if (sessionStorage.isCut) this.close();
  }
};
"""


@pytest.fixture
def context(browser):
    with browser.new_context() as context:
        context.add_init_script(CUTTABLE)
        errors = []
        context.on("weberror", errors.append)
        yield context
        assert errors == []


def cut(page):
    page.evaluate("sessionStorage.isCut = true; socket.close()")
    expect(page.locator("#status")).to_contain_text("no connection")


def mend(page):
    page.evaluate("delete sessionStorage.isCut")
    expect(page.locator("#offline")).to_be_hidden()


def test_a_file_is_replaced_only_by_the_spec_that_came_from_it(context, play, tmp_path, write):
    mine, other = write("xor.nn", SPEC), tmp_path / "other.nn"
    with play(tmp_path, "xor.nn") as server:
        page = visit(context, server.address)
        page.get_by_label("Data").select_option("xor.nn")
        expect_spec(page, "# XOR")
        press(page, "Save")
        expect(page.locator("#notice")).to_contain_text("xor.nn exists")
        press(page, "Undo")
        expect(page.locator("#spec")).to_have_value(SPEC)
        type_at_end(page, "# One.")
        save_as(page, "other.nn")
        press(page, "Undo")
        expect(page.locator("#spec")).not_to_have_value(SPEC + "# One.")
        page.fill("#spec", SPEC + "# Two.")
        page.keyboard.press("Control+s")
        expect(page.locator("#save")).not_to_have_class("needed")
        assert (mine.read_text(), other.read_text()) == (SPEC, SPEC + "# Two.")


def test_all_unsaved_work_outlasts_the_command(context, play, tmp_path, write):
    write("rows/old.csv", ROWS)
    with play(tmp_path) as server:
        page = visit(context, server.address)
        page.fill("#spec", typed := 'data "rows/old.csv"; predict kind; network { output }')
        choose_example(page, "iris.nn")
        type_at_end(page, "# Flowers.")
        choose_example(page, "mazur.nn")  # which is not changed, so it needs no keeping
        page.get_by_label("Data").select_option("xor.nn")
        expect_spec(page, "# XOR")
        drop(page, {"new.csv": ROWS})
        expect_spec(page, 'data "new.csv"')
        server.send_signal(signal.SIGINT)
        spares = list(map(Path, re.findall("it is in (.*)", server.communicate()[1])))
        assert [spare.name for spare in spares] == ["xor.nn", "iris.nn", "play.nn"]
        assert [len(compile_file(x).compiled.dataset.table) for x in spares] == [30, 150, 30]
        assert spares[1].read_text().endswith("# Flowers.") and spares[2].read_text() == typed

    expect(page.locator("#status")).to_contain_text("no connection")
    type_at_end(page, "# Too late.")
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    assert download.value.suggested_filename == "xor.nn"
    late = download.value.path().read_text()
    assert late.endswith("# Too late.")

    with play(tmp_path, "--port", str(urlsplit(server.address).port)) as server:
        page.goto(server.address)
        expect_spec(page, "# Press Play")
        offers = page.locator("#leftovers li")
        expect(offers).to_contain_text(["# Too late.", "# Flowers.", "rows/old.csv"])
        offers.first.get_by_text("Open it").click()
        expect(offers).to_have_count(2)
        expect(page.locator("#spec")).to_have_value(late)
        press(page, "Save")
        expect(page.locator("#notice")).to_have_text("Saved xor.nn.")


def test_typing_outlasts_a_lost_connection_and_a_reload(context, server):
    page = visit(context, server.address)
    page.fill("#spec", SPEC)
    press(page, "Reset")
    press(page, "Step an epoch")
    expect(page.locator("#epoch")).to_have_text("1")
    cut(page)
    page.fill("#spec", "")
    page.keyboard.press("Control+z")
    type_at_end(page, "# Asleep.")
    with page.expect_download() as download:
        press(page, "Download the spec")
    assert download.value.path().read_text() == SPEC + "# Asleep."
    mend(page)
    save_as(page, "awake.nn")
    assert (server.folder / "awake.nn").read_text() == SPEC + "# Asleep."

    cut(page)
    type_at_end(page, " Again.")
    asked = []
    page.on("dialog", lambda dialog: (asked.append(dialog.type), dialog.accept()))
    page.evaluate("addEventListener('pagehide', () => delete sessionStorage.isCut)")
    page.reload()
    expect(page.locator("#spec")).to_have_value(SPEC + "# Asleep. Again.")
    expect(page.locator("#epoch")).to_have_text("1")
    assert asked == ["beforeunload"]


def test_two_tabs_each_keep_their_spec_and_their_run(context, server):
    first = visit(context, server.address)
    first.fill("#spec", SPEC)
    press(first, "Reset")
    press(first, "Step an epoch")
    expect(first.locator("#epoch")).to_have_text("1")
    save_as(first, "both.nn")
    second = visit(context, server.address)
    second.fill("#spec", theirs := SPEC.replace("40", "50"))
    for key in "# Ab":
        type_at_end(first, key)
        type_at_end(second, key.lower())
    expect(second.locator("#scores")).to_contain_text("train50")
    press(second, "Save")
    expect(second.locator("#notice")).to_contain_text("Saved both.nn")
    press(first, "Save")
    expect(first.locator("#notice")).to_contain_text("changed by another program or tab")
    for page, text, epoch in ((first, SPEC + "# Ab", "1"), (second, theirs + "# ab", "0")):
        page.reload()
        expect(page.locator("#spec")).to_have_value(text)
        expect(page.locator("#epoch")).to_have_text(epoch)

    # A new tab takes over the work of one that is away, which then brings its own text back.
    cut(first)
    third = visit(context, server.address)
    expect(third.locator("#spec")).to_have_value(SPEC + "# Ab")
    type_at_end(third, "c")
    second.close()
    mend(first)
    save_as(first, "first.nn")
    assert (server.folder / "first.nn").read_text() == SPEC + "# Ab"
    expect(third.locator("#spec")).to_have_value(SPEC + "# Abc")


def test_a_spec_gets_the_dropped_files_that_it_asks_for(page):
    text = 'data "../far/rows.csv"\npredict size\ninputs kind\nnetwork { output }\n'
    page.fill("#spec", text)
    expect(page.locator("#messages")).to_contain_text("drop the file on the page")
    drop(page, {"rows.csv": ROWS})
    expect(page.locator("#spec")).to_have_value(text.replace("../far/", ""))
    expect(page.locator("#scores")).to_contain_text("train30")

    name = "held\u00a0out\u202f9.15.csv"
    text = f'data "data/all.csv"\npredict weight\nsplit {{ test "{name}" }}\nnetwork {{ output }}\n'
    drop(page, {name: ROWS[: ROWS.index("3.5")], "both.nn": text, "all.csv": ROWS})
    expect(page.locator("#spec")).to_have_value(text.replace("data/", ""))
    expect(page.locator("#scores")).to_contain_text("test3")
