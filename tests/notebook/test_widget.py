"""The widget's end in the kernel, with a stand-in for the browser's."""

import json
import multiprocessing.connection
from queue import SimpleQueue
from unittest.mock import Mock

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nnspec
from nnspec.notebook import widget
from nnspec.notebook.files import Uploads
from nnspec.playground.folder import Folder
from nnspec.playground.session import Session

FRAME = pd.DataFrame(
    {
        "x": np.linspace(0, 1, 12),
        "size": pd.Categorical(["small", "large"] * 6, ["small", "large"], ordered=True),
        "y": np.linspace(0, 1, 12) ** 2,
    }
)
SPEC = "predict y\nnetwork { hidden 2 tanh }\nstop when epoch >= 2\n"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("nnspec.notebook.earlier._opened", [])


class View:
    """One view of a widget, which records what the kernel tells it."""

    def __init__(self, page, name):
        self.page, self.name, self.heard = page, name, SimpleQueue()
        page.send = self.heard.put
        self.tell("open")

    def tell(self, do, **details):
        self.page._handle_custom_msg({"do": do, "connection": self.name, **details}, [])

    def command(self, do, **details):
        self.tell("command", text=json.dumps({"do": do, **details}))

    def wait_for(self, kind, holds):
        while True:
            for sent in map(json.loads, self.heard.get(timeout=120).get("texts", ())):
                if sent["kind"] == "frame":
                    self.command("drawn")
                if sent["kind"] == kind and holds(sent["content"]):
                    return


def test_one_worker_serves_each_view_in_turn_and_leaves_its_model(monkeypatch):
    monkeypatch.setattr(widget, "GRACE_SECONDS", 0)
    others = set(multiprocessing.active_children())
    page = nnspec.play("predict nothing", data=FRAME)
    assert set(multiprocessing.active_children()) == others
    first = View(page, "first")
    with pytest.raises(nnspec.SpecError, match=r"its spec has an error: .* no column `nothing`"):
        _ = page.model
    text = page.text.replace("predict nothing", SPEC)
    first.command("type", text=text, stroke=1)
    first.command("play")
    first.wait_for("frame", lambda frame: frame["epoch"] == 2)
    second = View(page, "second")
    second.wait_for("frame", lambda frame: frame["epoch"] == 2)
    first.command("reset")  # which is no longer heeded
    first.tell("close")
    [worker] = set(multiprocessing.active_children()) - others
    expected = nnspec.compile(SPEC, data=FRAME).run().model.predict(FRAME)
    pd.testing.assert_frame_equal(page.model.predict(FRAME), expected)
    second.tell("close")
    multiprocessing.connection.wait([worker.sentinel], 120)
    pd.testing.assert_frame_equal(page.model.predict(FRAME), expected)
    assert page.text == text and set(multiprocessing.active_children()) == others


def test_too_many_open_pages_end_the_worker_of_the_first(monkeypatch):
    ended = SimpleQueue()

    def start_mute_worker(folder, plugins):
        return Mock(is_alive=False, close=lambda: ended.put(folder))

    for name, value in (
        ("WorkerProcess", start_mute_worker),
        ("MOST_WORKERS", 1),
        ("GRACE_SECONDS", 0),
    ):
        monkeypatch.setattr(widget, name, value)
    first, second = (View(nnspec.play(text), "only") for text in ("# first", "# second"))
    assert ended.get(timeout=120) is first.page._document.folder
    assert "resting" in [first.heard.get()["kind"] for _ in range(first.heard.qsize())]
    assert ended.empty() and first.page.text == "# first"
    second.page.close()
    assert ended.get(timeout=120) is second.page._document.folder


@pytest.mark.parametrize(
    "data",
    [
        FRAME,
        FRAME.set_index(pd.date_range("2024-01-01", periods=12, name="day")),
        pl.from_pandas(FRAME),
        FRAME.to_dict("list"),
        FRAME.to_dict("records"),
        FRAME.assign(size=[1, "two", None] * 4),
        FRAME[["x", "y"]].to_records(index=False),
        pl.from_pandas(FRAME).cast({"size": pl.Enum(["small", "unused", "large"])}),
        FRAME.assign(size=pd.Categorical([3, 1, None] * 4, [3, 1])),
        FRAME.assign(mixed=[1, "two", None] * 4),
        FRAME.assign(size=pd.to_timedelta(range(12), unit="h")),
    ],
    ids=[
        "pandas",
        "index",
        "polars",
        "columns",
        "rows",
        "mixed",
        "array",
        "enum",
        "codes",
        "both",
        "time",
    ],
)
def test_data_from_python_reaches_the_page_as_it_reaches_compile(data):
    page = nnspec.play("data moons  # as it was\n" + SPEC, data=data)
    assert page.text == 'data "data.parquet"  # as it was\n' + SPEC
    stored = nnspec.compile(page.text, data_dir=page._document.folder.tray)
    traces = (x.trace(engine="numpy").to_json() for x in (stored, nnspec.compile(SPEC, data=data)))
    assert next(traces) == next(traces)


def test_the_page_opens_a_file_an_example_or_a_first_spec(write):
    assert nnspec.play(write("sub/own.nn", SPEC)).text == nnspec.play("sub/own.nn").text == SPEC
    assert "valley.csv" in nnspec.play("valley.nn").text
    assert "circles" in nnspec.play().text
    assert "predict y" in nnspec.play(data=FRAME).text


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"text": FRAME}, "give rows as `data=`"),
        ({"text": "absent.nn"}, "there is no spec"),
        ({"data": 3}, "is not a table"),
        ({"data": np.zeros((3, 4, 4))}, "no array of pictures"),
        ({"plugins": "absent.py"}, "cannot be read"),
        ({"height": "tall"}, "`height` must be"),
    ],
)
def test_a_wrong_call_is_refused(options, words):
    with pytest.raises(nnspec.SpecError, match=words):
        nnspec.play(**options)


def test_a_dropped_file_comes_in_chunks_and_is_never_code(tmp_path):
    (tray := tmp_path / "tray").mkdir()
    uploads = Uploads(Folder(tmp_path, tmp_path, tray), tmp_path / "scratch")
    details = {"upload": 1, "name": "../rows.csv", "size": 8}
    assert uploads.receive(details, b"a,b\n") == {}
    name = uploads.receive(details, b"1,2\n")["answer"]["name"]
    assert [(x.name, x.read_text()) for x in tray.iterdir()] == [(name, "a,b\n1,2\n")]
    assert "no code" in uploads.receive({"upload": 2, "name": "a.py", "size": 1}, b"x")["fault"]


def test_the_page_draws_a_model_of_one_duration():
    page = nnspec.play(SPEC, data={"t": pd.to_timedelta(range(12), unit="h"), "y": FRAME["y"]})
    session = Session(page._document.folder, (), {})
    session.version = page._document.version
    session.start(session.check())
    assert session.is_spec_valid_and_shown and session.pack()["fit"]


def test_two_pages_each_save_their_own_rows(tmp_path):
    pages = {x: nnspec.play(SPEC, data=FRAME.assign(y=FRAME["y"] + x)) for x in (0, 5)}
    for shift, page in pages.items():
        page._document.save(f"{shift}.nn")
    for shift, page in pages.items():
        assert (tmp_path / f"{shift}.nn").read_text() == page.text
        assert nnspec.compile(page.text).checked.dataset.table["y"].numbers()[0] == shift


def test_running_a_cell_again_keeps_the_edits_behind_undo(write, capsys):
    first = nnspec.play(SPEC, data=FRAME)
    opening, edited = first.text, 'data "dropped.csv"\n' + SPEC
    assert not nnspec.play(SPEC, data=FRAME).earlier_texts and not capsys.readouterr().out
    first._document.folder.copy_to_temporary_folder(write("sub/a.csv", "x,y"), "dropped.csv")
    first._document.edit(edited, "type")
    for _ in range(2):
        page = nnspec.play(SPEC, data=FRAME)
        assert (page.text, page.earlier_texts) == (opening, [edited])
    page._document.undo_or_redo(is_undo=True)
    assert page.text == edited and page._document.folder.find("dropped.csv")
    assert "Undo" in capsys.readouterr().out and not nnspec.play("# another").earlier_texts


def test_a_worker_that_cannot_start_is_named_as_the_cause(monkeypatch):
    monkeypatch.setattr(widget, "WorkerProcess", lambda *_: Mock(is_alive=False))
    page = nnspec.play(SPEC, data=FRAME)
    with pytest.raises(nnspec.SpecError, match="could not start; in a script"):
        _ = page.model
    page.close()
