"""Tables from Python objects: pandas and polars frames, arrays, and dictionaries of columns."""

import math
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import numpy as np

from nnspec.diagnostics import Span, error
from nnspec.table.column import Column, NumberColumn, Places, TextColumn, code_cells
from nnspec.table.meaning import Vocabulary
from nnspec.table.numerals import spell
from nnspec.table.table import Table, check_names, numbered
from nnspec.table.wording import tidy

_SOURCE = "<data>"
_NOTHING = {"NoneType", "NAType", "NaTType"}


def table_from(data: Any, names: Sequence[str] | None = None, first_row: int = 1) -> Table:
    """`names` are for an array's columns, which are otherwise `column1`, `column2`..."""
    if isinstance(data, Table):
        return data
    labels, series = _columns(data, names)
    labels = [tidy(str(label)) for label in labels]
    check_names(labels, Span(_SOURCE))
    arrays = [_array(values) for values in series]
    if not arrays or any(array.ndim != 1 or len(array) != len(arrays[0]) for array in arrays):
        raise error("not-a-table", "the data needs columns, each a list of the same length")
    if not len(arrays[0]):
        raise error("no-rows", "the data has no rows")
    places = Places.within(_SOURCE, np.arange(len(arrays[0])) + first_row)
    columns = (
        column_from(label, array, places, _declared(values))
        for label, array, values in zip(labels, arrays, series, strict=True)
    )
    return Table(tuple(columns), places)


def _columns(data: Any, names: Sequence[str] | None) -> tuple[list[Any], list[Any]]:
    if isinstance(data, Mapping):
        return list(data), list(data.values())
    if hasattr(data, "columns"):
        return list(data.columns), [data[name] for name in data.columns]
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        keys = list({key: None for row in data for key in row})
        return keys, [[row.get(key) for row in data] for key in keys]
    array = _array(data)
    if array.dtype.names:
        return list(array.dtype.names), [array[name] for name in array.dtype.names]
    if array.ndim != 2:
        message = f"a {type(data).__name__} with {array.ndim} dimensions is not a table"
        advice = "give a data frame, a dictionary of columns, or an array of rows by columns"
        raise error("not-a-table", message, help=advice)
    if names is not None and len(names) != array.shape[1]:
        message = f"the array has {array.shape[1]} columns, and {len(names)} are needed"
        raise error("column-count", message)
    return list(names or numbered("column", array.shape[1])), list(array.T)


def _array(values: Any) -> Any:
    if hasattr(values, "to_numpy"):
        return values.to_numpy()
    return np.asarray(values, None if hasattr(values, "__array__") else object)


def _declared(values: Any) -> list[Any] | None:
    """The categories of a categorical series, in their order."""
    dtype = getattr(values, "dtype", None)
    if str(dtype).startswith("Categorical"):  # polars keeps no order of its own for these
        return sorted(values.drop_nulls().unique().to_list())
    categories = getattr(dtype, "categories", None)
    return None if categories is None else list(categories)


def column_from(name: str, array: Any, places: Places, declared: list[Any] | None = None) -> Column:
    if declared is None and array.dtype.kind in "iuf":
        return NumberColumn(name, array, places)
    if declared is None and array.dtype.kind == "M":
        days = (array - np.datetime64(0, "s")) / np.timedelta64(1, "D")
        return NumberColumn(name, days, places, is_date=True)
    if array.dtype.kind == "m":
        return NumberColumn(name, array / np.timedelta64(1, "D"), places)
    categories = declared or []
    codes, spellings = code_cells(map(spell_cell, [*categories, *array.tolist()]))
    words = Vocabulary(tuple(spellings), declared=declared is not None)
    return TextColumn(name, codes[len(categories) :], places, vocabulary=words)


def spell_cell(cell: Any) -> str:
    """A typed value as text that reads back as the same value."""
    if isinstance(cell, str):
        return tidy(cell)
    if type(cell).__name__ in _NOTHING:
        return ""
    if isinstance(cell, float | np.floating):
        return spell(float(cell)) if not math.isinf(cell) else str(cell)
    if isinstance(cell, date):
        return cell.isoformat().removesuffix("T00:00:00")
    return str(cell)
