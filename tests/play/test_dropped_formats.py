"""Files in formats other than text, dropped on the page."""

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
    files = {name: folder.admit(tmp_path / name, name)}
    run = desk.open(SPEC)("files", files=files, withSpec=False).run
    assert [each.columns for each in run.plan.inputs] == [("size",)]


def test_a_dropped_database_is_named(desk, folder, write):
    name = folder.admit(write("mine.db", b"SQLite format 3\0"), "mine.db")
    desk.open(SPEC)("files", files={name: name}, withSpec=False)
    assert "SQLite" in str(desk["check"]["diagnostics"])
