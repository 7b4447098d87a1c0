from importlib import import_module

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nnspec
from nnspec.api import Interrupted
from nnspec.training import selection

SPEC = "predict column2; network { output linear }; stop when epoch >= 5"
COLUMNS = {"column1": np.arange(10.0), "column2": np.arange(10.0) * 1.5 + 1}


def test_run_save_load_predict(tmp_path):
    result = nnspec.run("iris.nn")
    result.model.save(tmp_path / "iris.safetensors")
    [table] = (path for path in result.digests if path.suffix == ".csv")
    frame = pd.read_csv(table).iloc[result.rows["test"]]
    answers = nnspec.load(tmp_path / "iris.safetensors").predict(frame)
    right = answers["predicted_species"] == frame["species"]
    assert right.mean() == result.scores["test"]["accuracy"]
    assert "test.accuracy" in repr(result)
    assert "setosa" in result._repr_html_()


def test_frames_arrays_and_dicts_train_alike():
    tables = [
        COLUMNS,
        pd.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS),
        np.column_stack([*COLUMNS.values()]),
    ]
    scores = [nnspec.compile(SPEC, data=table).run(engine="numpy").scores for table in tables]
    assert scores == [scores[0]] * 4


def impatient(status):
    if status.epoch and status.state == "running":
        raise KeyboardInterrupt


def test_ctrl_c_is_raised_with_the_result_so_far():
    program = nnspec.compile(SPEC.replace("epoch >= 5", "seconds >= 1000"), data=COLUMNS)
    with pytest.raises(Interrupted) as caught:
        program.run(observer=impatient, engine="numpy")
    assert caught.value.result.stopped.epoch > 0
    assert caught.value.result.model is not None


def test_after_ctrl_c_a_large_table_is_scored_on_a_sample(monkeypatch):
    monkeypatch.setattr(selection, "MOST_WORK", 1)
    data = {"x": np.linspace(0, 1, 2000), "y": np.linspace(1, 3, 2000)}
    spec = """
        predict y; split { validation rotating; test 20% }; network { output linear }
        train { optimiser plain; restarts 2; keep average }; stop when seconds >= 1000
    """
    with pytest.raises(Interrupted) as caught:
        nnspec.compile(spec, data=data).run(observer=impatient, engine="numpy", jobs=2)
    scores = caught.value.result.scores
    assert (scores["train"]["rows"], scores["test"]["rows"]) == (100, 100)
    assert all(part["r2"] > 0.9 for part in scores.values())


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: nnspec.run("predict y\nstop when epoch >= 1"), "nnspec.compile"),
        (lambda: nnspec.compile("xor.nn"), "nnspec.run"),
        (lambda: nnspec.run("xor.nn", engine="torch"), "`native` or `numpy`"),
        (lambda: nnspec.run("xor.nn", jobs=0), "`jobs`"),
        (lambda: nnspec.run("xor.nn", seed=1.5), "`seed`"),
    ],
)
def test_a_wrong_call_says_what_is_right(call, cause):
    with pytest.raises(nnspec.SpecError, match=cause):
        call()


@pytest.mark.parametrize("name", ["tests", "benchmarks", "docs", "nnspec"])
def test_a_checkouts_other_folders_are_not_part_of_the_package(name):
    with pytest.raises(ModuleNotFoundError):
        import_module(f"nnspec.{name}")
