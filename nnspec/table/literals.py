"""Literals: Python's own values, whose meaning depends on no other cell of their table.

Such cells can be read one by one, and so without the fixed cost of making a table. Whatever is not
one raises `NeedsTableError`, and is left to a table, which settles it or says what is wrong.
"""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import date
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import Any, TypeGuard

import numpy as np

from nnspec.arrays import Array
from nnspec.table.dates import ORDERS
from nnspec.table.frames import cell_to_text
from nnspec.table.meaning import Style
from nnspec.table.stamps import parse_timestamp

Cells = Sequence[Any]

# Beyond these, a table takes a frame's arrays in less time than listing their cells does.
MOST_ROWS, MOST_CELLS = 512, 2**16
_MOST_REMEMBERED = 2**14  # distinct cells of one column
_NUMBERS = frozenset({float, int, np.float64, np.int64, np.int32, type(None)})
_UNIFORM = ({np.dtype(np.float64)}, {np.dtype(np.float32)})  # frames that are one array already
_SCALARS = (str, float, int, date, np.integer, np.bool_, type(None))


class NeedsTableError(Exception):
    """Raised when data cannot be read cell by cell, and must be made into a table first."""


def gather_cells(data: Any, names: Sequence[str]) -> tuple[frozenset[Any], list[Cells] | Array]:
    """Returns all the column names of a dict, dicts or a small frame, and the cells of `names`.

    An array must have just these columns, in this order. Its cells come as an array of
    columns × rows, and so do those of a pandas frame.
    """
    if type(data) is np.ndarray and data.shape[1:] == (len(names),) and len(data):
        return frozenset(), data.T
    if type(data) is list and len(data) * len(names) <= MOST_CELLS and {*map(type, data)} == {dict}:
        header = frozenset().union(*data)
        if not header.issuperset(names):
            raise NeedsTableError
        is_whole = names[1:] and min(map(len, data)) == len(header)
        rows = map(itemgetter(*names), data) if is_whole else (map(x.get, names) for x in data)
        return header, list(zip(*rows, strict=True))
    if type(data) is not dict:
        return _gather_frame(data, names)
    columns = _values_by_name(data, names)
    kinds = {*map(type, columns)}
    if all(map(_is_single_cell, kinds)):
        return frozenset(data), list(zip(columns))
    if kinds != {list}:
        columns = [x if type(x) in (list, tuple) else short_array_to_list(x) for x in columns]
    if len({*map(len, columns)}) > 1 or not columns[0]:
        raise NeedsTableError
    return frozenset(data), columns


@lru_cache(64)
def _is_single_cell(kind: type) -> bool:
    """Tells whether a value of this type is one cell, rather than a column of them."""
    return kind is str or not hasattr(kind, "__iter__")


def is_read_in_place(cells: object) -> TypeGuard[Array]:
    """Tells whether it is an array of floats or bytes, which a graph takes as they are."""
    return isinstance(cells, np.ndarray) and (cells.dtype.kind == "f" or cells.dtype == np.uint8)


def _gather_frame(data: Any, names: Sequence[str]) -> tuple[frozenset[Any], list[Cells] | Array]:
    shape: tuple[int, ...] = getattr(data, "shape", ())
    if len(shape) != 2 or not 0 < shape[0] * shape[1] <= MOST_CELLS:
        raise NeedsTableError
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    is_short = shape[0] <= MOST_ROWS
    if pandas and isinstance(data, pandas.DataFrame) and data.columns.is_unique:
        places = {name: place for place, name in enumerate(data.columns.tolist())}
        if (dtypes := set(data.dtypes.tolist())) in _UNIFORM:
            return frozenset(places), data.to_numpy().T[_values_by_name(places, names)]
        if is_short and not any(map(_may_be_low_precision, dtypes)):
            return frozenset(places), data.to_numpy(object).T[_values_by_name(places, names)]
    elif polars and isinstance(data, polars.DataFrame):
        if not is_short or polars.Float32 in data.dtypes:
            raise NeedsTableError
        series = data.to_dict()
        return frozenset(series), [column.to_list() for column in _values_by_name(series, names)]
    raise NeedsTableError


def _may_be_low_precision(dtype: Any) -> bool:
    """Tells whether a pandas dtype may hold floats of less than double precision."""
    values = dtype.categories.dtype if hasattr(dtype, "categories") else dtype
    is_opaque = values.kind == "O" and hasattr(values, "pyarrow_dtype")
    return is_opaque or (values.kind == "f" and getattr(values, "itemsize", 0) < 8)


def _values_by_name(by_name: dict[Any, Any], names: Sequence[str]) -> list[Any]:
    try:
        return [by_name[name] for name in names]
    except KeyError:
        raise NeedsTableError from None


def short_array_to_list(array: Any) -> Any:
    """Returns a short array as a list. A long one, or one of a type like float32, needs a table."""
    if type(array) is not np.ndarray or not array.ndim or array.shape[-1] > MOST_ROWS:
        raise NeedsTableError
    if array.dtype.kind not in "iubUO" and array.dtype != np.float64:
        raise NeedsTableError
    return array.tolist()


def require_numbers(columns: Sequence[Cells]) -> None:
    """Checks that every cell is a number, or None for a gap."""
    if not _NUMBERS.issuperset(map(type, chain.from_iterable(columns))):
        raise NeedsTableError


def read_date(cell: Any, known: Style, missing: frozenset[str]) -> tuple[float, float]:
    """Returns a date's days since 1970 and its UTC offset. One in any doubt needs a table."""
    if (text := cell_to_text(cell)) in missing:
        return math.nan, math.nan
    offset, form, is_short, *days = parse_timestamp(text, [known.dates] if known.dates else ORDERS)
    is_doubtful = form or is_short or math.isnan(days[0]) or days.count(days[0]) < len(days)
    if not math.isnan(offset):
        is_other_clock = (offset == 0) != (known.zone in ("utc", "gmt"))
        is_doubtful = is_doubtful or is_other_clock or not known.zone or math.isinf(offset)
    if is_doubtful or not isinstance(cell, str | date):
        raise NeedsTableError
    return days[0], offset


class CellCache:
    """Remembers the number that `read` gives for each distinct cell, such as a label's code."""

    def __init__(self, read: Callable[[list[Any]], Iterable[float]]) -> None:
        self._read = read
        self._known: dict[tuple[type, Any], float] = {}  # with the type, since 1 equals True

    def __call__(self, cells: Cells) -> list[float]:
        kinds, known = list(map(type, cells)), self._known
        if not all(issubclass(kind, _SCALARS) for kind in set(kinds)):
            raise NeedsTableError
        keys = list(zip(kinds, [cell if cell == cell else None for cell in cells], strict=True))
        if unknown := list({*keys}.difference(known)):
            # Dates in different zones may be equal, and yet be spelt apart.
            if any(getattr(cell, "tzinfo", None) for _, cell in unknown):
                raise NeedsTableError
            known |= zip(unknown, self._read([cell for _, cell in unknown]), strict=True)
            if len(known) > _MOST_REMEMBERED:
                self._known = {}
        return list(map(known.__getitem__, keys))
