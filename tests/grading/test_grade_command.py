"""`nnspec grade`: folders as platforms export them, the limits, and the file of grades."""

import csv
import io
import os
import signal
import sys
from functools import partial
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import pytest

from nnspec.grading import processes, submissions
from nnspec.grading.submissions import find_submissions

RULES = "data table { a b y; 0 0 0; 0 1 1; 1 0 1; 1 1 1 }\npredict y\nexpect train.accuracy == 1\n"
GOOD = "network { output 1 hardlim { weights [[1, 1]]; biases [-0.5] } }\nstop when epoch >= 0\n"
POOR = GOOD.replace("-0.5", "-1.5")
PLUGIN = """
    import os, signal, time
    from dataclasses import dataclass
    import numpy as np
    from nnspec.hookspecs import hookimpl

    @dataclass(frozen=True)
    class Mishap:
        kind: str = "none"

        def arrange(self, random, classes, errors):
            if self.kind == "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.kind == "sleep":
                time.sleep(600)
            if self.kind == "interrupt":
                os.kill(os.getppid(), signal.SIGINT)
                time.sleep(600)
            return np.arange(len(classes))

    @hookimpl
    def nnspec_orders():
        return [Mishap]
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs forks, links and limits")


def zipped(files):
    content = io.BytesIO()
    with ZipFile(content, "w", ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def mishap(kind):
    return f'train {{ optimiser plain; batch 1; order mishap("{kind}") }}\nstop when epoch >= 1'


def read_grades(name="grades.csv"):
    with Path(name).open(encoding="utf-8", newline="") as stream:
        return {row[0]: row[1:] for row in csv.reader(stream)}


@pytest.fixture
def grade(cli, write):
    write("rules.nn", RULES)
    return lambda *words, **options: cli("grade", "--engine", "numpy", *words, **options)


def test_everyone_in_an_exported_folder_gets_a_row(grade, write):
    files = {
        "rules.nn": RULES,
        "Ann_1/model.nn": GOOD,
        "Ann_1/plots/curve.png": b"\x89PNG",
        "Bo_2/model.nn": POOR,
        "Bo_2/._model.nn": b"\0\5\26\7",
        "Cy_3/essay.pdf": b"%PDF",
        "Di_10/MODEL.NN": GOOD.encode("utf-16"),
        "Di_9/model.nn.txt": b"\0\1\2\xff" * 50,
        "Zoë 李/up.zip": zipped({"w/m.nn": GOOD, "__MACOSX/w/._m.nn": "x"}),
        "__MACOSX/Ann_1/._model.nn": b"\0",
        "fay.docx": b"PK",
    }
    for name, content in files.items():
        write(f"class/{name}", content)
    Path("class/Ed_4").mkdir()
    result = grade("class/rules.nn", "class", "-o", "grades.csv")
    assert list(read_grades().items()) == [
        ("submission", ["passed", "train.accuracy", "message"]),
        ("class/Ann_1/model.nn", ["true", "1.0", ""]),
        ("class/Bo_2/model.nn", ["false", "0.5", "`train.accuracy == 1` does not hold"]),
        ("class/Cy_3/", ["false", "", "there is no `.nn` file here, only essay.pdf"]),
        ("class/Di_9/model.nn.txt", ["false", "", "the file does not hold text"]),
        ("class/Di_10/MODEL.NN", ["true", "1.0", ""]),
        ("class/Ed_4/", ["false", "", "there is no `.nn` file here"]),
        ("class/Zoë 李/up.zip/w/m.nn", ["true", "1.0", ""]),
    ]
    assert "`class/fay.docx`" in result.stderr and "3 of 7 submissions passed" in result.stderr


def test_an_archive_is_a_folder(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(submissions, "MOST_SPEC_BYTES", 100)
    many = zipped({f"{number}.nn": "" for number in range(21)})
    members = {"hw/a/x.nn": GOOD, "hw\\b\\x.nn": "#" * 101, "hw/c/": "", "hw/d/x.zip": many}
    members |= {"hw/e/x.zip": b"PK", "hw/f/x.zip": zipped({"../../x.nn": POOR})}
    write("all.zip", zipped(members))
    a, b, *empty, f = find_submissions([Path("all.zip"), Path("./all.zip")], []).submissions
    assert (a.name, a.read(tmp_path / "t")) == ("all.zip/hw/a/x.nn", GOOD)
    assert (f.name, f.read(tmp_path / "t")) == ("all.zip/hw/f/x.zip/x.nn", POOR)
    assert [x.name for x in empty] == [f"all.zip/hw/{name}/" for name in "cde"]
    assert "no `.nn` file" in empty[0].fault
    assert "over 20 specs" in empty[1].fault and "damaged" in empty[2].fault
    with pytest.raises(ValueError, match="over the limit of 100 bytes"):
        b.read(tmp_path / "t")


def test_nobody_vanishes_from_an_archive(grade, write):
    link = ZipInfo("Fay/x.nn")
    link.external_attr = 0o120777 << 16
    members = {"B/cy.nn": GOOD, "B/di.txt": GOOD, "B/ed/hw.txt": GOOD, "B/plots/a.png": ""}
    members |= {"C/.nn": GOOD, "D/__MACOSX/._x.nn": "", "__MACOSX/B/._cy.nn": ""}
    members |= {"E/a.zip": zipped({"b.zip": zipped({"x.nn": GOOD})}), link: "../B/cy.nn"}
    result = grade("rules.nn", write("a.zip", zipped(members)).name, "-o", "-")
    rows = {row[0].removeprefix("a.zip/"): row for row in csv.reader(io.StringIO(result.stdout))}
    assert list(rows)[1:] == ["B/cy.nn", "B/ed/", "C/", "D/", "E/", "Fay/x.nn"]
    assert "is not opened" in rows["E/"][-1] and "it is a link" in rows["Fay/x.nn"][-1]
    assert all(text in result.stderr for text in ("B/di.txt", "B/plots/a.png", "unzip it"))
    assert not Path("-").exists()


def test_a_folder_with_many_tries_is_noticed(write, tmp_path):
    tries = zipped({f"{number}.nn": "" for number in range(11)})
    for name in ("Ann/a.zip", "Sly/a.zip", "Sly/b.zip"):
        write(f"c/{name}", tries)
    crowded = find_submissions([tmp_path / "c"], []).crowded
    assert crowded == {(tmp_path / "c/Sly").as_posix(): 22}


@pytest.mark.parametrize("encoding", ["cp1250", "shift_jis", "utf-16-le", "utf-16-be"])
def test_a_comment_may_be_in_any_encoding(write, tmp_path, encoding):
    name = "Šťastný" if encoding == "cp1250" else "山田　太郎"
    file = write("a.nn", f"# {name}\n{GOOD}".encode(encoding))
    assert submissions.Submission("a", file).read(tmp_path / "t").split("\n", 1)[1] == GOOD


def test_grades_stay_if_there_is_no_spec_to_grade(grade, write):
    locked = bytearray(zipped({"a.nn": GOOD}))
    locked[locked.index(b"PK\1\2") + 8] |= 1
    earlier = write("grades.csv", "submission,passed,train.accuracy,message\nx,true,1,\n")
    Path("empty").mkdir()
    for path, cause in (("empty", "no `.nn` file"), (write("a.zip", bytes(locked)), "password")):
        assert cause in grade("rules.nn", path, "-o", earlier, status=2).stderr
    assert "x" in read_grades()


@on_linux
def test_no_link_or_pipe_is_opened(grade, write):
    solution = write("solution/x.nn", GOOD)
    Path("class").mkdir()
    Path("class/a.nn").symlink_to(solution)
    Path("class/b").symlink_to(solution.parent)
    os.mkfifo("class/c.nn")
    grade("rules.nn", "class", write("z.nn", GOOD).name, "-o", "grades.csv")
    assert (
        list(read_grades().values())[1:-1]
        == [["false", "", "it is a link, a pipe or a device"]] * 3
    )
    assert "a link out of its folder" in grade("rules.nn", "class/a.nn", status=2).stderr


@on_linux
def test_no_submission_outruns_its_time(grade, write, monkeypatch):
    monkeypatch.setattr(processes, "CLOCK_FACTOR", 3)
    write("mishap.py", PLUGIN)
    write("c/endless.nn", "train { optimiser plain }\nstop when epoch >= 1000000000")
    write("c/sleep.nn", mishap("sleep"))
    grade("rules.nn", "c", "--seconds", 0.3, "--plugin", "mishap.py", "-o", "grades.csv")
    late = ["false", "", "it ran out of time, at the limit of 0.3 s"]
    assert read_grades()["c/endless.nn"] == read_grades()["c/sleep.nn"] == late


@on_linux
def test_a_crash_and_a_want_of_memory_fail_one_submission(grade, write):
    write("mishap.py", PLUGIN)
    write("c/crash.nn", mishap("crash"))
    write("c/huge.nn", "network { hidden 7000 tanh; hidden 7000 tanh }\ntrain { precision double }")
    write("c/plugin.nn", mishap("none"))
    grade("rules.nn", "c", "--memory", 0.5, "--plugin", "mishap.py", "-o", "grades.csv")
    grades = read_grades()
    assert "its process crashed" in grades["c/crash.nn"][2]
    assert "needs more memory" in grades["c/huge.nn"][2]
    assert grades["c/plugin.nn"][1]


@on_linux
def test_an_interruption_keeps_what_is_graded_and_the_earlier_grades(grade, write, request):
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # which it goes on ignoring
        request.addfinalizer(partial(signal.signal, number, signal.getsignal(number)))
    write("mishap.py", PLUGIN)
    earlier = write("grades.csv", "submission,passed,train.accuracy,message\nx,true,1,\n")
    for name, text in {"a": GOOD, "b": mishap("interrupt"), "c": GOOD}.items():
        write(f"c/{name}.nn", text)
    grade("rules.nn", "c", "--jobs", 1, "--plugin", "mishap.py", "-o", earlier, status=130)
    assert [row[0] for row in read_grades("grades.interrupted.csv").values()][1:] == [
        "true",
        "",
        "",
    ]
    assert "x" in read_grades()


def test_grades_are_the_same_in_any_order_and_without_forks(grade, write, monkeypatch):
    write("rules.nn", RULES.replace("accuracy == 1", "log_loss < 1"))
    write("random.py", "raise SystemExit")
    names = [
        write(f"{n}.nn", f"network {{ hidden {n} tanh }}; stop when epoch >= 3").name
        for n in (2, 3)
    ]
    grade("rules.nn", *names, "--jobs", 2, "-o", "one.csv")
    grade("rules.nn", *reversed(names), "--jobs", 1, "-o", "other.csv")
    assert Path("one.csv").read_text() == Path("other.csv").read_text()
    monkeypatch.setattr(processes, "START_METHOD", "spawn")
    grade("rules.nn", names[0], "-o", "grades.csv")
    assert read_grades()["2.nn"] == read_grades("one.csv")["2.nn"] != read_grades("one.csv")["3.nn"]


@on_linux
def test_names_stay_text(grade, write):
    names = ["=1+1.nn", " @x.nn", "a;=1+1;.nn", "007", "\x1b[2J\n.nn", os.fsdecode(b"\xff.nn")]
    for name in names:
        write(name, "")
    grade("rules.nn", "-o", "grades.csv", *names)
    expected = {"'=1+1.nn", "' @x.nn", "a;'=1+1;.nn", "'007", "\\x1b[2J\\n.nn", "\\udcff.nn"}
    assert set(read_grades()) == {"submission", *expected}
    assert '\n"a;' in Path("grades.csv").read_text("utf-8")
    table = grade("rules.nn", names[4]).stdout
    assert "\x1b" not in table and "the file has no statement" in table


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-o", "rules.nn", "--force"], "this command reads it"),
        (["-o", "c/a.nn", "--force"], "this command reads it"),
        (["-o", "c/marks.csv"], "something other than these rules' grades"),
        (["-o", "grades.xlsx"], "name it `grades.csv`"),
        (["missing"], "there is no file or folder `missing`"),
        (["--seconds", "nan"], "not a number"),
    ],
)
def test_a_wrong_call_ends_before_any_work(grade, write, words, message):
    files = {
        write("c/a.nn", GOOD): GOOD,
        write("c/marks.csv", "a,b"): "a,b",
        Path("rules.nn"): RULES,
    }
    assert message in grade("rules.nn", "c", *words, status=2).stderr
    assert {file: file.read_text() for file in files} == files


def test_grades_that_cannot_be_written_are_printed(grade, write):
    if not Path("/dev/full").exists():
        pytest.skip("needs a full device")
    result = grade("rules.nn", write("a.nn", ""), "-o", "/dev/full", status=2)
    assert "no statement" in result.stdout and "cannot write" in result.stderr


def test_wrong_rules_are_reported_once(grade, write):
    write("rules.nn", RULES.replace("predict y", ""))
    result = grade("rules.nn", write("a.nn", GOOD), write("b.nn", GOOD), "-o", "g.csv", status=2)
    assert result.stderr.count("has no `predict`") == 1 and not Path("g.csv").exists()
