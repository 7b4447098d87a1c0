"""What is published, where it is written, and how the browser's Python is got."""

import hashlib
import io
import json
import sys
import zipfile
from pathlib import Path

import openpyxl
import pytest
import xlwt

from nnspec import SpecError
from nnspec.playground import runtime
from nnspec.playground.publishing.destination import RECORD, write_site
from nnspec.playground.publishing.disclosure import describe_unused_contents
from nnspec.playground.publishing.lesson import gather_lesson
from nnspec.playground.publishing.site import make_site

ROWS = "x,y\n" + "".join(f"{n},{n * n % 7}\n" for n in range(30))
LAYERS = "predict y as number\nnetwork { hidden 2 tanh }\nstop when epoch >= 2\n"


def unzip(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def list_files(folder):
    return {x.relative_to(folder).as_posix() for x in folder.rglob("*") if x.is_file()} - {RECORD}


def test_a_lesson_has_the_files_that_are_read_and_no_path_of_this_machine(write, tmp_path):
    write("course/week/data/rows.csv", ROWS)
    write("course/week/marks.csv", "secret")
    write("course/rows.csv", ROWS.replace("\n1,", "\n1.5,"))
    far = write("elsewhere/rows.csv", ROWS.replace("\n2,", "\n2.5,")).as_posix()
    text = f"""# Not "marks.csv".
data "./data/rows.csv"
split {{ validation "../rows.csv"; test "{far}" }}
{LAYERS}"""
    files = unzip(gather_lesson(write("course/week/one.nn", text), ()).pack())
    assert files == {
        "contents.json": json.dumps({"spec": "one.nn", "plugins": [], "rehearsal": [None, None]}),
        "spec/one.nn": text.replace("../rows.csv", "rows.csv").replace(far, "rows-2.csv"),
        "spec/data/rows.csv": ROWS,
        "spec/rows.csv": (tmp_path / "course/rows.csv").read_text(),
        "spec/rows-2.csv": Path(far).read_text(),
    }


def test_a_bundled_example_is_published_with_its_data():
    assert list(gather_lesson(Path("iris.nn"), ()).data) == ["iris.csv"]


def save_workbook(path, hides_marks):
    cells = [["x", "y"], *([n, n * n % 7] for n in range(30))]
    if path.suffix == ".xls":
        book = xlwt.Workbook()
        data = book.add_sheet("Data")
        for row, column in ((row, column) for row in range(len(cells)) for column in (0, 1)):
            data.write(row, column, cells[row][column])
        book.add_sheet("Marks").visibility = int(hides_marks)
    else:
        book = openpyxl.Workbook()
        book.active.title = "Data"
        for row in cells:
            book.active.append(row)
        book.create_sheet("Marks").sheet_state = "veryHidden" if hides_marks else "visible"
    book.save(str(path))


@pytest.mark.parametrize("name", ["book.xlsx", "book.xls"])
def test_other_sheets_are_named_and_a_hidden_one_is_refused(cli, write, tmp_path, name):
    spec = write("book.nn", f'data "{name}"\n{LAYERS}')
    save_workbook(tmp_path / name, hides_marks=False)
    assert [*describe_unused_contents(gather_lesson(spec, ()))] == [f"{name}: the sheet `Marks`"]
    save_workbook(tmp_path / name, hides_marks=True)
    told = " ".join(cli("play", spec, "--publish", "site", status=2).stderr.split())
    assert "the hidden sheet `Marks`" in told and "in a new workbook" in told
    assert not (tmp_path / "site").exists()


def test_what_the_files_hold_beyond_the_lesson_is_named(write, tmp_path):
    rows = "x,y,z,year,mark\n" + "".join(f"{n},{n % 7},{n % 4},{n % 3},{n}\n" for n in range(30))
    with zipfile.ZipFile(tmp_path / "rows.zip", "w") as archive:
        archive.writestr("rows.csv", rows)
        archive.writestr("answers.pdf", "secret")
    write("held.csv", "By Ann\n" + rows.replace("mark", "pupil").replace("\n", "\n9", 30))
    text = f"""data "rows.zip"; let w = 2 * z; inputs x, w; where year > 0
split {{ test csv("held.csv", skip = 1) }}\n{LAYERS}"""
    assert [*describe_unused_contents(gather_lesson(write("a.nn", text), ()))] == [
        "rows.zip: the column `mark`",
        "held.csv: the column `pupil`",
        "held.csv: 1 line that `skip` passes over",
        "rows.zip: the file `answers.pdf`",
        "20 rows left out by `where year > 0`",
    ]
    assert not [*describe_unused_contents(gather_lesson(Path("iris.nn"), ()))]


def test_a_wrong_spec_is_refused_before_anything_is_written(cli, write, tmp_path):
    write("wrong.nn", "data moons\npredict lable\n")
    assert "lable" in cli("play", "wrong.nn", "--publish", "site", status=2).stderr
    assert not (tmp_path / "site").exists()


def test_publishing_takes_no_port(cli):
    assert "no server" in cli("play", "--publish", "site", "--port", 8800, status=2).stderr


def test_every_file_but_the_index_is_named_by_its_content(write, tmp_path):
    for name in runtime.PYODIDE_FILES:
        write(name, name)
    attack = [{"kind": "document", "content": "</script><!--"}]
    first = make_site(tmp_path, {"a.py": b"1"}, b"one", attack)
    second = make_site(tmp_path, {"a.py": b"2"}, b"two", attack)
    assert [name for name in first if second.get(name, first[name]) != first[name]] == [
        "index.html"
    ]
    assert {name.partition("-")[0] for name in first.keys() - second.keys()} == {"python", "lesson"}
    assert b"</script><!--" not in first["index.html"]
    assert not [x for name in first for x in name.split("/") if x[0] in "_.#"]  # Jekyll hides those


def test_publishing_again_removes_only_its_own_files(write, tmp_path):
    site = write("site/notes.txt", "mine").parent
    write_site(site, {"index.html": b"1\n", "lesson-1.zip": b"1", "a/b.js": b"1", "c/d.js": b"1"})
    write("site/index.html", b"1\r\n")  # as Git checks it out on Windows
    write("site/c/d.js", "edited")
    assert write_site(site, {"index.html": b"2", "lesson-2.zip": b"2"}) == ["c/d.js"]
    assert list_files(site) == {"notes.txt", "index.html", "lesson-2.zip", "c/d.js"}
    assert not (site / "a").exists()


@pytest.mark.parametrize("name", ["index.html", RECORD])
def test_a_foreign_file_is_never_replaced(cli, write, name):
    mine = write(f"site/{name}", "mine")
    assert name in cli("play", "--publish", "site", status=2).stderr
    assert mine.read_text() == "mine" and list(mine.parent.iterdir()) == [mine]


def test_an_edited_index_is_never_replaced(write, tmp_path):
    write_site(tmp_path, {"index.html": b"1"})
    write("index.html", "edited")
    with pytest.raises(SpecError, match="has been changed since"):
        write_site(tmp_path, {"index.html": b"2", "lesson-2.zip": b"2"})
    assert list_files(tmp_path) == {"index.html"}


def test_the_record_cannot_reach_out_of_its_folder(write, tmp_path):
    outside, site = write("outside.txt", "1"), tmp_path / "site"
    write_site(site, {"index.html": b"1"})
    digest = hashlib.sha256(b"1").hexdigest()
    with (site / RECORD).open("a") as record:
        record.write(f"{digest}  ../outside.txt\n{digest}  {outside}\n")
    write_site(site, {"index.html": b"2"})
    assert outside.exists()


@pytest.fixture
def fake_npm(write, tmp_path, monkeypatch):
    """Pins one package, and gives a function that installs an `npm` with this shell script."""
    if sys.platform == "win32":
        pytest.skip("needs a shell")
    pinned = runtime.PinnedFile(hashlib.sha256(b"right").hexdigest(), "pyodide-1.0.tgz")
    monkeypatch.setattr(runtime, "read_pinned_files", lambda: [pinned])
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return lambda script: write("bin/npm", f"#!/bin/sh\n{script}\n").chmod(0o755)


def test_the_runtime_is_got_once_and_again_if_it_is_damaged(fake_npm, tmp_path):
    fake_npm('printf right > "$5/pyodide-1.0.tgz"')
    told, kept = [], tmp_path / "cache" / "pyodide-1.0.tgz"
    for _ in range(2):
        runtime.fetch_runtime(kept.parent, told.append)
    assert len(told) == 1
    kept.write_text("damaged")
    runtime.fetch_runtime(kept.parent, told.append)
    assert kept.read_text() == "right"


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (None, "needs `npm`"),
        ("echo npm error code ENOTFOUND >&2; exit 1", "ENOTFOUND"),
        ('printf wrong > "$5/pyodide-1.0.tgz"', "SHA-256"),
    ],
)
def test_a_failed_download_says_why_and_keeps_nothing(fake_npm, tmp_path, script, cause):
    if script:
        fake_npm(script)
    with pytest.raises(SpecError, match=cause):
        runtime.fetch_runtime(tmp_path / "cache", lambda _: None)
    assert not any((tmp_path / "cache").iterdir())
