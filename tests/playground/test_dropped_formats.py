"""Files in formats other than text, dropped on the page."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

SPEC = "data moons\npredict label\nnetwork { hidden 2 tanh }\nstop when epoch >= 2\n"
ROWS = pd.DataFrame({"size": np.sin(np.arange(40)), "label": [*"abba"] * 10})
WRITERS = {
    "mine.mat": lambda path: savemat(path, ROWS.to_dict("list")),
    "mine.npz": lambda path: np.savez(path, **ROWS.to_dict("list")),
    "mine.dta": lambda path: ROWS.to_stata(path, write_index=False),
    "mine.csv.zip": lambda path: ROWS.to_csv(path, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_dropped_file_trains(desk, folder, tmp_path, name):
    pytest.importorskip("pyreadstat")
    WRITERS[name](tmp_path / name)
    files = {name: folder.copy_to_temporary_folder(tmp_path / name, name)}
    run = desk.open(SPEC)("files", files=files, withSpec=False).run
    assert [each.columns for each in run.plan.inputs] == [("size",)]


REST = "\nlet big = size * 2\npredict size\ninputs label\nnetwork { output }\n"
FAULTY = {"mine.db": b"SQLite format 3\0", "old.csv": b"size,label\n1,a\n2,b,3\n4,a\n"}
FAULTY |= {"new.csv": FAULTY["old.csv"], "held.csv": FAULTY["old.csv"], "empty.csv": b""}


def drop(desk, path):
    return desk(
        "files",
        files={path.name: desk.folder.copy_to_temporary_folder(path, path.name)},
        withSpec=False,
    )


@pytest.mark.parametrize(
    ("name", "write_rows", "line"),
    [
        ("a.npz", WRITERS["mine.npz"], 'numpy("a.npz", missing = ["-"])'),
        ("a.parquet", ROWS.to_parquet, 'parquet("a.parquet", missing = ["-"])'),
        ("a.json", partial(ROWS.to_json, orient="records"), 'json("a.json", missing = ["-"])'),
        ("a.csv", partial(ROWS.to_csv, index=False), 'csv("a.csv", missing = ["-"])'),
        ("old.csv", partial(ROWS.to_csv, index=False), 'csv("old-2.csv", missing = ["-"])'),
    ],
)
def test_the_same_columns_in_any_format_keep_the_spec(desk, tmp_path, name, write_rows, line):
    ROWS[:9].to_csv(desk.folder.home / "old.csv", sep=";", index=False)
    desk.open('data csv("old.csv", separator = ";", missing = ["-"])' + REST)
    write_rows(tmp_path / name)
    assert drop(desk, tmp_path / name).text == f"data {line}{REST}"
    assert len(desk.run.source.table) == len(ROWS)


@pytest.mark.parametrize("old", ['"old.csv"', "table { label size; a 1; b 2 }"])
def test_the_same_columns_keep_a_spec_that_has_an_error(desk, tmp_path, old):
    ROWS[:9].to_csv(desk.folder.home / "old.csv", index=False)
    ROWS.to_csv(tmp_path / "a.csv", index=False)
    desk.open(f"data {old}{REST}train {{ batch -1 }}")
    assert drop(desk, tmp_path / "a.csv").text.strip() == f'data "a.csv"{REST}train {{ batch -1 }}'


@pytest.mark.parametrize("name", FAULTY)
def test_a_file_that_cannot_be_read_changes_nothing(desk, write, name):
    ROWS[9:].to_csv(desk.folder.home / "old.csv", index=False)
    ROWS[:9].to_csv(desk.folder.home / "held.csv", index=False)
    desk.open(text := 'data "old.csv"; split { test "held.csv" }' + REST)
    assert drop(desk, write(name, FAULTY[name])).text == text
    words = {"mine.db": "SQLite", "empty.csv": "empty.csv"}.get(name, "line 3")
    assert desk["notice"]["fault"] and words in desk["notice"]["text"]
