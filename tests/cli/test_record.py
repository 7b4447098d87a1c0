"""A report is true to its run: to the files as they were read, and to a resumed checkpoint."""

import hashlib
import os
import time

import pytest

import nnspec
from nnspec.api import Interrupted, compile_file
from nnspec.engines import EpochLoop
from nnspec.report.html import write_report
from nnspec.support.files import digests

ROWS = "x,y\n" + "".join(f"{n},{n * n % 7}.5\n" for n in range(12))
SPEC = """\
data "rows.csv"
predict y
network { hidden 2 tanh }
train { optimiser plain(rate = 0.1); batch 1 }
stop when epoch >= 9
"""


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def test_the_digests_are_of_what_was_read(write, tmp_path):
    data, spec = write("rows.csv", ROWS), write("a.nn", SPEC)
    program = compile_file(spec)
    write(data.name, ROWS + "12,1.5\n")
    spec.unlink()
    write_report(program.run(), tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert sha256(ROWS) in page and sha256(SPEC) in page


def test_a_file_that_changes_while_it_is_read_has_no_digest(write):
    path = write("rows.csv", ROWS)
    assert digests([path], began=time.time() - 60) == {path: None}
    os.utime(path, (0, time.time() + 3600))
    assert digests([path], began=time.time()) == {path: sha256(ROWS)}


@pytest.mark.parametrize("engine", ["native", "numpy"])
@pytest.mark.parametrize("reported", ["before", "after"])
def test_a_report_may_be_added_or_dropped_on_resuming(
    cli, write, monkeypatch, tmp_path, engine, reported
):
    def four_epochs_then_halt(self, halt, until=None):
        if self.epoch >= 4:
            halt.set()
        elif self.watch:
            advance(self, halt)
        else:
            advance(self, halt, until=4)

    write("rows.csv", ROWS)
    command, advance = ["run", write("a.nn", SPEC), "--engine", engine], EpochLoop.advance
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(EpochLoop, "advance", four_epochs_then_halt)
        nnspec.run("a.nn", engine=engine, checkpoint="saved", watch=reported == "before")
    report = ["--report", "page.html"] if reported == "after" else []
    assert "resumed" in cli(*command, *report, "--checkpoint", "saved", "--save", "resumed").stderr
    cli(*command, "--save", "whole")
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()
    assert (tmp_path / "page.html").exists() == bool(report)
