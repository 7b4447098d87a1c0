"""A program and its result keep their rows, whatever the caller then does to the originals."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nnspec
from nnspec import api

SPEC = "predict column2; network { hidden 2 tanh }; stop when epoch >= 2"


def make_array():
    x = np.linspace(0, 6, 20)
    return np.asfortranarray(np.column_stack([x, np.sin(x), np.cos(3 * x)]))


def name_columns(array):
    return {f"column{at}": column for at, column in enumerate(array.T, 1)}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda array: array,
        name_columns,
        lambda array: pd.DataFrame(array, columns=list(name_columns(array)), copy=False),
        lambda array: pl.DataFrame(name_columns(array)),
    ],
    ids=["array", "dict", "pandas", "polars"],
)
def test_a_later_edit_reaches_neither_a_program_nor_its_result(wrap):
    array = make_array()
    program = nnspec.compile(SPEC, data=wrap(array))
    result = program.run(engine="numpy")
    array[:] = np.nan
    assert program.run(engine="numpy").scores["train"]["loss"] == result.scores["train"]["loss"]
    assert result.table["column2"].numbers().tolist() == make_array()[:, 1].tolist()


def test_of_a_large_table_only_the_columns_in_use_are_copied(monkeypatch):
    monkeypatch.setattr(api, "MOST_SPARE_BYTES", 0)
    copied, copy = [], api.Table.with_own_cells

    def record(table, columns):
        copied.extend(column.name for column in columns)
        return copy(table, columns)

    monkeypatch.setattr(api.Table, "with_own_cells", record)
    nnspec.compile(f"let twice = 2 * Column1; inputs twice; {SPEC}", data=make_array())
    assert copied == ["column1", "column2"]


def test_the_rows_that_a_reader_hands_over_are_copied():
    array = make_array()

    @dataclass(frozen=True)
    class Held:
        def read(self):
            return array

    program = nnspec.compile(f"data held; {SPEC}", plugins={"readers": [Held]})
    assert not np.shares_memory(program.checked.dataset.table["column2"].cells, array)
