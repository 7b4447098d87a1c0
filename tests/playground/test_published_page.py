"""A published page in Chromium, under a sub-path of a plain web server, with no other host.

Publishing and starting Python are slow, so one visit tries everything, a step at a time.
"""

import base64
import re
import zipfile
import zlib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

import nnspec
from nnspec.playground.publishing import command
from tests.playground.conftest import PLUGINS
from tests.playground.using import (
    PATIENCE,
    choose_example,
    drop,
    expect,
    expect_spec,
    play_to_the_end,
    press,
    type_at_end,
    visit,
)
from tests.pyodide import fetch_shared_runtime

SPEC = """\
# Week one: <b>wear</b>.
data parts("../parts")
predict state
split { validation parts("held") }
network { hidden 3 wobble }
train { optimiser adam(rate = 0.05); batch 8; precision double }
stop when epoch >= 25
"""
READER = """

@dataclass(frozen=True)
class Parts:
    path: str
    folders = True

    def read(self):
        text = "".join(file.read_text() for file in sorted(Path(self.path).glob("*.txt")))
        rows = map(str.split, text.splitlines())
        return dict(zip(["wear", "heat", "state"], map(list, zip(*rows))))


@hookimpl
def nnspec_readers():
    return [Parts]
"""
ROWS = [(n % 11, n * n % 13, "worn" if n % 11 + n % 3 > 7 else "sound") for n in range(60)]
ROWS_BY_PART = {"train": ROWS[:42], "validation": ROWS[42:]}
DROPPED = "size,kind\n" + "".join(f"{n},{'ab'[n % 5 < 2]}\n" for n in range(40))


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def shared_runtime(monkeypatch):
    archives = fetch_shared_runtime()
    monkeypatch.setattr(command, "fetch_runtime", lambda tell: archives)


@pytest.fixture
def address(tmp_path):
    handler = partial(QuietHandler, directory=tmp_path / "www")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/course/week-1/"
        server.shutdown()


def test_a_visit(shared_runtime, browser, address, cli, write, tmp_path):
    for name, rows in zip(("parts", "lesson/held"), ROWS_BY_PART.values(), strict=True):
        write(f"{name}/all.txt", "".join(" ".join(map(str, row)) + "\n" for row in rows))
    write("parts/marks.csv", "secret")
    spec = write("lesson/wear.nn", SPEC)
    plugin = write("mine.py", f"from pathlib import Path\n{PLUGINS}{READER}")
    site = tmp_path / "www/course/week-1"
    told = cli("play", spec, "--plugin", plugin, "--publish", site).stderr
    check_what_became_public(site, told, tmp_path)

    context, complaints = browser.new_context(viewport={"width": 1280, "height": 720}), []
    context.set_default_timeout(PATIENCE)
    elsewhere = re.compile(f"^(?!{re.escape(address)}|blob:|file:)")
    context.route(elsewhere, lambda route: complaints.append(route.request.url) or route.abort())
    page = context.new_page()
    page.goto((site / "index.html").as_uri())
    expect(page.get_by_role("alert")).to_contain_text("must come from a web server")
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)

    start_before_python_has_come(page, address)
    result = nnspec.run(spec, plugins=[plugin], engine="numpy")
    compare_with_the_command(page, result)
    step_and_save(page)
    stop_a_runaway_spec(page)
    link = send_a_link(page)
    open_links(page, address, link)
    assert complaints == []
    check_that_python_can_reach_no_other_host(page, address)
    reload_after_publishing_again(page, site)
    keep_work_from_another_tab(page, address)
    context.close()


def check_what_became_public(site, told, tmp_path):
    assert "become public" in told and "1 file in parts" in told and "mine.py" in told
    with zipfile.ZipFile(next(site.glob("lesson-*.zip"))) as lesson:
        names = {"contents.json", "spec/wear.nn", "plugins/mine.py"}
        names |= {"spec/parts/all.txt", "spec/held/all.txt"}
        assert set(lesson.namelist()) == names
    files = [file for file in site.rglob("*") if file.is_file()]
    assert not [file for file in files if tmp_path.name.encode() in file.read_bytes()]
    assert sum(map(measure_download, files)) < 15e6
    licences = (site / "nnspec-licences.txt").read_text("utf-8")
    assert "Mozilla Public License" in licences and "NumPy Developers" in licences


def measure_download(file):
    content = file.read_bytes()
    return len(content if file.suffix == ".tgz" else zlib.compress(content, 4))


def start_before_python_has_come(page, address):
    held = []
    page.route("**/python-*.tgz", lambda route: held.append(route))
    page.goto(address)
    expect(page.locator("#scores")).to_contain_text("train42")
    expect(page.locator("#status")).to_contain_text("Loading Python")
    type_at_end(page, "# Early.")
    press(page, "Play")
    expect(page.locator("#status")).to_contain_text("Then it will play")
    page.unroute("**/python-*.tgz")  # which lets the request go on
    expect(page.locator("#status")).to_contain_text("Stopped by epoch >= 25")
    expect_spec(page, r'<b>wear</b>.*parts\("parts"\).*# Early\.')


def compare_with_the_command(page, result):
    with page.expect_download() as download:
        press(page, "Download the model")
    model = nnspec.load(download.value.path())
    for part, rows in ROWS_BY_PART.items():
        columns = zip(["wear", "heat", "state"], zip(*rows, strict=True), strict=True)
        found, wanted = model.evaluate(dict(columns)), result.scores[part]
        for name in ("log_loss", "sse", "mae", "r2", "auc", "accuracy"):
            assert found[name] == pytest.approx(wanted[name], rel=1e-9, abs=1e-9)
        expect(page.locator("#scores")).to_contain_text(f"{wanted['loss']:.4g}")


def step_and_save(page):
    press(page, "Reset")
    press(page, "Step a row")
    expect(page.locator("#arithmetic")).to_contain_text("wobble")
    press(page, "Close")
    with page.expect_download() as download:
        press(page, "Save")
    assert download.value.suggested_filename == "wear.nn"
    assert download.value.path().read_text() == page.input_value("#spec")
    expect(page.locator("#save")).not_to_have_class("needed")


def stop_a_runaway_spec(page):
    drop(page, {"evil.py": "import os"})
    expect(page.locator("#notice")).to_contain_text("loads no code; its plugins are chosen")
    drop(page, {"own.csv": DROPPED})
    expect_spec(page, '"own.csv"')
    play_to_the_end(page)
    press(page, "Pin this run")
    expect(page.locator("#pins button")).to_have_count(1)
    text = page.input_value("#spec")
    page.fill("#spec", text.replace("network {", "network { init endless;").replace("0.05", "0.5"))
    expect(page.locator("#rate")).to_have_value(
        "0.5"
    )  # which is shown before the weights are drawn
    page.fill("#spec", f"{text}# Typed while it hung.")
    page.dispatch_event("#stop", "click")  # without waiting for it, as is done below
    expect(page.locator("#notice")).to_contain_text("Stopped.")
    expect(page.locator("#epoch")).to_have_text("0")
    play_to_the_end(page)
    press(page, "Pin this run")
    expect(page.locator("#pins button")).to_have_count(2)
    expect_spec(page, '"own.csv".*# Typed while it hung')
    press(page, "Undo")
    expect_spec(page, "init endless")
    expect(page.locator("#stop")).to_be_visible()
    press(page, "Start again")  # which stops it too
    expect_spec(page, "^# Week one")
    expect(page.locator("#notice")).to_be_hidden()
    drop(page, {"own.csv": DROPPED.replace("\n1,", "\n1.5,")})
    expect_spec(page, '"own-2.csv"')


def send_a_link(page):
    press(page, "Copy a link")
    expect(page.locator("#notice")).to_contain_text("carry your own.csv (own-2.csv in the spec)")
    press(page, "Save")
    expect(page.locator("#notice")).to_contain_text("was own.csv must be named own-2.csv")
    type_at_end(page, "# Before the example.")
    choose_example(page, "iris.nn")
    expect(page.locator("#leftovers li").first).to_contain_text("# Before the example.")
    type_at_end(page, "# For you: é ✓")
    press(page, "Copy a link")
    expect(page.locator("#notice")).to_have_text(re.compile(r"^The link is [^.]*\.$"))
    return page.input_value("#link")


def open_links(page, address, link):
    def follow(content):
        page.goto(f"{address}#spec={base64.urlsafe_b64encode(content).decode().rstrip('=')}")

    page.fill("#spec", "# My own work.")
    follow(zlib.compress(b"a.nn\n" + b" " * 10**7))
    expect(page.locator("#notice")).to_contain_text("too long")
    follow(zlib.compress(b"a.nn\ndata moons")[:-6])
    expect(page.locator("#notice")).to_contain_text("damaged")
    expect_spec(page, "My own work")
    follow(zlib.compress(b'../../a.py\ndata csv("../plugins/mine.py")\npredict x'))
    expect(page.locator("#messages")).to_contain_text("is not one of this page's files")
    expect(page.locator("#name")).to_have_value("_._.._a.py.nn")
    page.goto(link)
    expect_spec(page, "iris.csv.*# For you: é ✓")
    expect(page.locator("#messages")).not_to_contain_text("error")
    page.get_by_role("button", name="Open it").first.click()
    expect_spec(page, "^# My own work.$")
    expect(page.locator("#leftovers")).not_to_contain_text("My own work")


def check_that_python_can_reach_no_other_host(page, address):
    ask = """address => new Promise((resolve) => {
      addEventListener("securitypolicyviolation", (event) => resolve(event.effectiveDirective));
      const request = Object.assign(new XMLHttpRequest(), { onload: () => resolve("reached") });
      request.onerror = () => setTimeout(resolve, 5000, "failed for another reason");
      request.open("GET", address);
      request.send();
    })"""
    same_server = address.replace("127.0.0.1", "localhost")
    assert page.workers[-1].evaluate(ask, same_server) == "connect-src"


def reload_after_publishing_again(page, site):
    """The browser's cached index names files that are gone, so the page gets the new index."""
    index = (site / "index.html").read_text("utf-8")
    (site / "index.html").write_text(index.replace('"lesson-', '"lesson-new'), "utf-8")
    cached = index.replace('"page-', '"page-old')
    page.route("**/week-1/", lambda x: x.fulfill(body=cached, content_type="text/html"), times=1)
    page.context.route(re.compile(r"(tgz|wasm|zip)$"), lambda _: None)  # Python need not start
    page.reload()
    expect(page.locator("#status")).to_contain_text("Loading Python")
    expect_spec(page, "^# My own work.$")
    expect(page.locator("#lesson-changed")).to_be_visible()
    press(page, "Start again")
    expect_spec(page, "Week one")
    expect(page.locator("#lesson-changed")).to_be_hidden()


def keep_work_from_another_tab(page, address):
    page.fill("#spec", "# Still open.")
    other = visit(page.context, address)
    expect(other.locator("#leftovers li").first).to_contain_text("# My own work.")
    page.close()
    expect(other.locator("#leftovers li").first).to_contain_text("# Still open.")


def test_what_a_browser_cannot_run_is_refused(shared_runtime, cli, write, tmp_path):
    import pyarrow.parquet

    table = pyarrow.table({"x": range(30), "y": [n * n % 7 for n in range(30)]})
    pyarrow.parquet.write_table(table, tmp_path / "rows.parquet")
    write("rows.nn", 'data "rows.parquet"\npredict y as number\nnetwork { hidden 2 tanh }')
    write("mine.py", f"{PLUGINS}\n\ndef later():\n    import scipy.special\n")
    told = cli("play", "rows.nn", "--plugin", "mine.py", "--publish", "site", status=2).stderr
    told = " ".join(told.split())
    assert "cannot run in a browser" in told and "`rows.parquet`; save the data as CSV" in told
    assert "`mine.py` imports `scipy`" in told
    assert not (tmp_path / "site").exists()
