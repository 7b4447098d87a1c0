"""Tables from Python objects: pandas, polars and Arrow frames, arrays, and dictionaries."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, time, timedelta
from decimal import Decimal
from functools import partial
from itertools import chain, repeat
from typing import Any

import numpy as np

from nnspec.arrays import Indexes
from nnspec.diagnostics import Span, error
from nnspec.table.column import Column, NumberColumn, NumeralColumn, Places, TextColumn, code_cells
from nnspec.table.dates import period_starts
from nnspec.table.meaning import Vocabulary
from nnspec.table.numerals import EXACT, exceeds_exact_range, spell
from nnspec.table.pictures import (
    check_picture_array,
    holds_pictures,
    make_pixel_columns,
    peek_first_cell,
)
from nnspec.table.pillow import is_image
from nnspec.table.stamps import is_date
from nnspec.table.table import Table, check_column_names, loosely, numbered
from nnspec.wording import tidy

_SOURCE = "<data>"
_IN_INDEX = "is in the frame's index"
_HOLDS_ARRAYS = "has an array in each cell, which is read as text"
_NOTHING = {"NoneType", "NAType", "NaTType", "MaskedConstant"}
_NUMBERS = (int, float, np.integer, np.floating, Decimal)
_TRUTHS = {bool, np.bool_}
_UNAMBIGUOUS = (float, np.floating, Decimal, time, timedelta, np.timedelta64)  # unlike their text
_NARROW = (np.float32, np.float16)
_STRING_TYPES = ("str", "string", "String", "large_string", "string_view")
_FEW_STRINGS = 1000  # are quicker to list in Python than in Arrow
_FLOAT_TYPES = ("float", "double")  # how the libraries' names for them begin


def table_from(
    data: Any,
    names: Sequence[str] | None = None,
    first_row: int = 1,
    levels: Iterable[str] | None = None,
) -> Table:
    """Makes a table of a frame, an array, a dictionary of columns or a list of rows.

    `names` are for an array's columns, which are otherwise `column1`, `column2`... A frame's named
    or dated index gives auxiliary columns: all its levels, or those among `levels`. Pictures,
    as arrays or as Pillow images, alone or in a column, give the pixels `x1`, `x2`...
    """
    if isinstance(data, Table):
        return data
    data = [data] if is_image(data) else wrap_single_row(data)
    if holds_pictures(data):
        data = {"": data}
    labels, series = _names_and_series(data, names)
    if (pictures := _table_of_pictures(labels, series, first_row)) is not None:
        return pictures
    labels = [tidy(str(label)) for label in labels]
    index = _index_levels(data, labels, levels)
    labels, series = [*index, *labels], [*index.values(), *series]
    check_column_names(labels, Span(_SOURCE))
    arrays = [_to_array(values) for values in series]
    if not arrays or any(getattr(x, "ndim", 1) != 1 or len(x) != len(arrays[0]) for x in arrays):
        message = "the data needs columns, each a list of the same length"
        raise error("not-a-table", message, help="for one row, each may be a single value")
    if not len(arrays[0]):
        raise error("no-rows", "the data has no rows")
    places = Places.within(_SOURCE, range(first_row, first_row + len(arrays[0])))
    columns = map(_series_column, labels, series, arrays, repeat(places))
    auxiliary = {x: _HOLDS_ARRAYS for x, y in zip(labels, arrays, strict=True) if holds_vectors(y)}
    table = Table(tuple(columns), places, auxiliary=auxiliary | dict.fromkeys(index, _IN_INDEX))
    if _is_arrow(data) and hasattr(data, "schema"):
        return with_saved_index(table, data.schema, len(table))
    return table


def holds_vectors(values: Any) -> bool:
    """Tells whether a column has a flat array of numbers in each cell."""
    first = peek_first_cell(values)
    return isinstance(first, np.ndarray) and first.ndim == 1 and first.dtype.kind in "uif"


def _table_of_pictures(labels: list[Any], series: list[Any], first_row: int) -> Table | None:
    """Makes a table of an array of pictures and any columns beside it, if the data has one."""
    named = dict(zip(labels, series, strict=True))
    names = [name for name, values in named.items() if holds_pictures(values)]
    if not names:
        return None
    span, others = Span(_SOURCE), {name: named[name] for name in named if name != names[0]}
    if names[1:]:
        raise error("not-a-table", "the data has more than one array of pictures", span)
    pictures = check_picture_array(named[names[0]], span)
    places = Places.within(_SOURCE, range(first_row, first_row + len(pictures)))
    rest = table_from(others, first_row=first_row) if others else Table((), places)
    beside = rest.columns
    if beside and len(beside[0]) != len(pictures):
        message = f"there are {len(pictures):,} pictures, and {len(beside[0]):,} rows beside them"
        raise error("not-a-table", message, span)
    pixels, picture = make_pixel_columns(pictures, places)
    if shared := [column.name for column in beside if column.name in picture.names]:
        raise error("repeated-column", f"a pixel is named `{shared[0]}` too", span, "rename it")
    return Table((*pixels, *beside), places, auxiliary=rest.auxiliary, picture=picture)


def with_saved_index(table: Table, schema: Any, total: int, rows_above: int = 0) -> Table:
    """Returns the table with any index that pandas saved in Arrow's schema as auxiliary columns.

    An unnamed level of dates is named as in a frame, and answers to its stored name too.
    """
    stored: list[str] = []
    numbering: list[Column] = []
    with suppress(ValueError, LookupError, TypeError, OverflowError):  # no record, or a broken one
        for level in schema.pandas_metadata["index_columns"]:
            if isinstance(level, str):
                stored += [tidy(level)] if tidy(level) in table.names else []
            elif level["name"] is not None and (name := tidy(str(level["name"]))) not in table:
                every = range(level["start"], level["stop"], level["step"])
                if len(every) == total:  # it is not cut when the rows are
                    cells = np.array(every[rows_above : rows_above + len(table)], np.int64)
                    numbering.append(NumberColumn(name, cells, table.places))
    unnamed = {name: at for at, name in enumerate(stored) if name.startswith("__index_level_")}
    aliases = {}
    if len(unnamed) < len(stored) or any(table[name].style.noun != "number" for name in unnamed):
        wishes = {x: f"level_{at}" if stored[1:] else "index" for x, at in unnamed.items()}
        aliases = {name: wish for name, wish in wishes.items() if wish not in table}

    def renamed(columns: Iterable[Column]) -> list[Column]:
        return [replace(x, name=aliases[x.name]) if x.name in aliases else x for x in columns]

    if not (index := numbering + renamed(table[name] for name in stored)):
        return table
    columns = (*index, *(column for column in table.columns if column.name not in stored))
    verbatim = tuple(renamed(table.verbatim))
    auxiliary = {column.name: _IN_INDEX for column in index}
    return replace(table, columns=columns, verbatim=verbatim, auxiliary=auxiliary, aliases=aliases)


def _index_levels(data: Any, taken: Sequence[str], wanted: Iterable[str] | None) -> dict[str, Any]:
    """Gives the levels of a pandas index that is more than row numbers, by name."""
    index = getattr(data, "index", None) if hasattr(type(data), "columns") else None
    if index is None or not hasattr(index, "get_level_values"):
        return {}
    if index.names == [None] and index.dtype.kind in "iuf":
        return {}
    names = [
        tidy(str(name)) if name is not None else f"level_{at}" if index.nlevels > 1 else "index"
        for at, name in enumerate(index.names)
    ]
    free = {*map(loosely, names if wanted is None else wanted)}.difference(map(loosely, taken))
    levels = {x: index.get_level_values(at) for at, x in enumerate(names) if loosely(x) in free}
    is_named = any(name is not None for name in index.names)
    return levels if is_named or wanted or any(map(_holds_dates, levels.values())) else {}


def _holds_dates(level: Any) -> bool:
    if level.inferred_type == "string":
        return any(is_date(cell_to_text(first)) for first in level[:1])
    return level.inferred_type in ("datetime64", "datetime", "date", "period", "timedelta64")


def wrap_single_row(data: Any) -> Any:
    """Turns a dictionary of single values into columns of one row. Other data is unchanged."""
    if not isinstance(data, Mapping):
        return data
    is_one_row = all(isinstance(x, str) or not hasattr(x, "__iter__") for x in data.values())
    return {name: [value] for name, value in data.items()} if is_one_row else data


def _names_and_series(data: Any, names: Sequence[str] | None) -> tuple[list[Any], list[Any]]:
    if isinstance(data, Mapping):
        return list(data), list(data.values())
    if type(data).__name__ == "LazyFrame":
        data = data.collect()
    if _is_arrow(data) and hasattr(data, "column_names"):
        return data.column_names, data.columns
    if hasattr(data, "columns"):
        return list(data.columns), [data[name] for name in data.columns]
    if isinstance(data, list) and data and all(issubclass(x, Mapping) for x in {*map(type, data)}):
        keys = list(dict.fromkeys(chain.from_iterable(data)))
        return keys, [[row.get(key) for row in data] for key in keys]
    array = _to_array(data)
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


def _is_arrow(values: Any) -> bool:
    return type(values).__module__.startswith("pyarrow")


def _to_array(values: Any) -> Any:
    """Returns a series as a NumPy array, or as an Arrow array if it is many Arrow strings."""
    dtype = getattr(values, "dtype", None)
    if (strings := _arrow_strings(values)) is not None:
        return strings
    if _is_arrow(values) or hasattr(dtype, "pyarrow_dtype"):
        return _from_arrow(values)
    if isinstance(values, np.ma.MaskedArray):
        return _fill_masked(values)
    if hasattr(dtype, "is_nested") and (values.dtype.is_nested() or str(dtype) == "Time"):
        return _from_arrow(values.to_arrow())
    if hasattr(dtype, "is_nested") and str(dtype).endswith("Int128"):  # which NumPy lacks
        return np.array(values.to_list(), object)
    if hasattr(values, "to_numpy"):
        array = values.to_numpy()
        return np.array(values.to_list(), object) if _may_be_rounded(array, dtype) else array
    return np.asarray(values, None if hasattr(values, "__array__") else object)


def _arrow_strings(values: Any) -> Any:
    """Gives the strings of a series that holds them in Arrow's form, or else None."""
    dtype = getattr(values, "type" if _is_arrow(values) else "dtype", None)
    if dtype is None or isinstance(dtype, np.dtype) or len(values) <= _FEW_STRINGS:
        return None
    if str(dtype).removesuffix("[pyarrow]") not in _STRING_TYPES:
        return None
    import pyarrow as pa

    from nnspec.table.arrow import from_texts

    to_arrow = getattr(values, "to_arrow", partial(pa.array, values))
    strings = values if _is_arrow(values) else to_arrow()
    strings = strings if hasattr(strings, "chunks") else pa.chunked_array([strings])
    with suppress(pa.ArrowException):  # they are over 2 GB
        return strings.cast(pa.string()).fill_null(from_texts([""])[0])
    return None


def _arrow_text_column(name: str, strings: Any, places: Places) -> Column:
    from nnspec.table.arrow import is_varied
    from nnspec.table.arrow_text import StoredStrings

    stored = StoredStrings(strings, partial(_coded_column, name, places))
    return stored.column(name, places) if is_varied(strings[:_FEW_STRINGS]) else stored.materialised


def _coded_column(name: str, places: Places, codes: Indexes, texts: Sequence[str]) -> TextColumn:
    merged, spellings = code_cells(map(tidy, texts))
    words = Vocabulary(tuple(spellings), are_strings=any(spellings), shows_marks=False)
    return TextColumn(name, merged[codes], places, vocabulary=words)


def _may_be_rounded(array: Any, dtype: Any) -> bool:
    """Tells whether converting integers with gaps to floats may have rounded the long ones."""
    if array.ndim != 1 or array.dtype.kind != "f" or str(dtype).lower().startswith(_FLOAT_TYPES):
        return False
    return bool(np.isnan(array).any() and (abs(array) >= np.float64(EXACT)).any())


def _fill_masked(values: Any) -> Any:
    if values.ndim != 1 or values.dtype.names:
        return values  # its columns come here one by one
    gap = {"f": "nan", "M": "NaT", "m": "NaT"}.get(values.dtype.kind)
    return values.filled(np.array(gap, values.dtype)) if gap else np.array(values.tolist(), object)


def _from_arrow(values: Any) -> Any:
    import pyarrow as pa

    values = values if _is_arrow(values) else pa.array(values)
    if isinstance(values.type, pa.BaseExtensionType):
        values = values.cast(values.type.storage_type)
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if pa.types.is_time(values.type):
        values = values.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
    if pa.types.is_nested(values.type):
        return np.fromiter(map(_nested_cell_to_text, values), object, len(values))
    array = values.to_numpy(zero_copy_only=False)
    return np.array(values.to_pylist(), object) if _may_be_rounded(array, values.type) else array


def _nested_cell_to_text(cell: Any) -> str:
    try:
        return str(cell.as_py()) if cell.is_valid else ""
    except (ValueError, OverflowError):  # it holds a time that Python cannot
        return f"<{cell.type}>"


def _categories_of(values: Any) -> list[Any] | None:
    """Gives the categories of a categorical series, in their order."""
    if _is_arrow(values):
        if not hasattr(values.type, "ordered"):
            return None
        whole = values.combine_chunks() if hasattr(values, "chunks") else values
        categories = whole.dictionary.drop_null()
        if values.type.ordered:
            return list(categories.to_pylist())
        return None if is_date_dictionary(categories) else list(categories.sort().to_pylist())
    dtype = getattr(values, "dtype", None)
    if str(dtype).startswith("Categorical"):  # polars keeps no order of its own for these
        return sorted(values.drop_nulls().unique().to_list())
    categories = getattr(dtype, "categories", None)
    return None if categories is None else list(categories)


def is_date_dictionary(dictionary: Any) -> bool:
    """Tells whether every value of a dictionary-encoded Arrow column is a date."""
    return all(is_date(cell_to_text(cell.as_py())) for cell in dictionary)


def column_from(name: str, values: Any, places: Places, field: Any = None) -> Column:
    """Makes a column of a series, an array or a list. `field` is its Arrow schema entry, if any."""
    return _series_column(name, values, _to_array(values), places, field)


def _series_column(name: str, values: Any, array: Any, places: Places, field: Any = None) -> Column:
    """Makes a column of the array, with its series' categories, time zone or periods."""
    if _is_arrow(array):
        return _arrow_text_column(name, array, places)
    column = _column_from_array(name, array, places, _categories_of(values))
    if array.dtype.kind == "M" and (clock := _drop_time_zone(values)) is not None:
        offsets = (clock - array) / np.timedelta64(1, "h")
        days = _days_since_1970(clock)
        return NumberColumn(name, days, places, is_date=True, utc_offsets=offsets)
    if (starts := _period_starts(values, array, field)) is not None:
        return NumeralColumn(name, starts, places, is_date=True, spell=column.as_text)
    is_whole = array.dtype.kind in "iu" and isinstance(column, NumberColumn)
    if is_whole and exceeds_exact_range(array):
        spell = replace(column, cells=array.copy()).as_text  # by then the caller's may have changed
        return NumeralColumn(name, array.astype(float), places, spell=spell)
    return column


def _drop_time_zone(values: Any) -> Any:
    """Returns a series' timestamps in their own time zone, or None if it has no time zone."""
    dtype = values.type if _is_arrow(values) else getattr(values, "dtype", None)
    if getattr(dtype, "time_zone", None):
        return values.dt.replace_time_zone(None).to_numpy()
    if not getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None):
        return None
    import pyarrow as pa
    from pyarrow import compute

    return _from_arrow(compute.local_timestamp(values if _is_arrow(values) else pa.array(values)))


def period_frequency(values: Any, field: Any) -> str | None:
    """Returns the frequency, such as `Q-DEC`, of pandas' periods stored in Arrow, or else None."""
    metadata = getattr(field, "metadata", None) or {}
    if metadata.get(b"ARROW:extension:name") == b"pandas.period":
        return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"])
    is_period = _is_arrow(values) and getattr(values.type, "extension_name", "") == "pandas.period"
    return str(values.type.freq) if is_period else None


def _period_starts(values: Any, array: Any, field: Any) -> Any:
    """Gives the first moments of pandas' periods, or None if these are not periods."""
    if frequency := period_frequency(values, field):
        return period_starts(1.0 * array, frequency)
    cells = (x for x in (array if array.dtype.kind == "O" else ()) if cell_to_text(x))
    first: Any = next(cells, None)
    if type(first).__name__ != "Period":
        return None
    if any(getattr(cell, "freq", None) != first.freq for cell in cells):
        return None
    ordinals = [cell.ordinal if type(cell) is type(first) else np.nan for cell in array]
    return period_starts(np.array(ordinals, float), first.freqstr)


def _days_since_1970(stamps: Any) -> Any:
    return (stamps - np.datetime64(0, "s")) / np.timedelta64(1, "D")


def _column_from_array(name: str, array: Any, places: Places, declared: list[Any] | None) -> Column:
    if declared is None and array.dtype.kind == "O":
        kinds = set(map(type, array.tolist()))
        if (numbers := _as_numbers(array, kinds)) is not None:
            truths = _pick_truths(name, array, places) if kinds & _TRUTHS else None
            return NumberColumn(name, numbers, places, truths=truths)
    if declared is None and array.dtype.kind in "iuf":
        return NumberColumn(name, array, places)
    if declared is None and array.dtype.kind == "M":
        return NumberColumn(name, _days_since_1970(array), places, is_date=True)
    if array.dtype.kind == "m":
        return NumberColumn(name, array / np.timedelta64(1, "D"), places, is_time=True)
    categories = declared or []
    if array.dtype in _NARROW:
        categories = list(np.array(categories, array.dtype))
    # Listing would make some dates integers, and give narrow numbers more digits.
    cells = array if array.dtype.kind == "M" or array.dtype in _NARROW else array.tolist()
    indexes: Indexes = np.arange(len(cells))
    if set(map(type, cells)) - {str, type(None)} in ({bool}, {int}, {float}, set()):
        indexes, cells = code_cells(cells)  # equal cells are spelt alike, and so once
    codes, spellings = code_cells(map(cell_to_text, [*categories, *cells]))
    are_strings = any(isinstance(cell, str) for cell in cells)
    is_declared = declared is not None
    words = Vocabulary(tuple(spellings), is_declared, are_strings=are_strings, shows_marks=False)
    if are_strings and (typed := spell_typed_cells(cells)):
        words = replace(words, typed=typed)
    return TextColumn(name, codes[len(categories) + indexes], places, vocabulary=words)


def _pick_truths(name: str, objects: Any, places: Places) -> TextColumn:
    """Returns a column of only the cells that are `True` or `False`."""
    rows = np.flatnonzero([type(cell) in _TRUTHS for cell in objects])
    return _column_from_array(name, objects[rows].astype(bool), places.take(rows), None).as_text()


def _as_numbers(objects: Any, all_kinds: set[type]) -> Any:
    """Returns objects as floats if all are numbers or gaps, with `True` as 1, and else None."""
    cells = objects.tolist()
    kinds = {kind for kind in all_kinds if kind.__name__ not in _NOTHING}
    are_numbers = all(issubclass(kind, _NUMBERS) for kind in kinds - _TRUTHS)
    if not (kinds - _TRUTHS and are_numbers) or np.timedelta64 in kinds:
        return None
    exact = {kind for kind in kinds - _TRUTHS if not issubclass(kind, float | np.floating)}
    if exact and any(x == x and abs(x) >= EXACT for x in cells if type(x) in exact):
        return None
    narrow = next((kind for kind in _NARROW if kind in kinds), None)
    if narrow and len(kinds) > 1:
        return np.array(
            [float(cell_to_text(int(x) if type(x) in _TRUTHS else x) or "nan") for x in cells]
        )
    cells = cells if kinds == all_kinds else [x if type(x) in kinds else np.nan for x in cells]
    return np.fromiter(cells, narrow or float, len(cells))


def spell_typed_cells(cells: Iterable[Any]) -> frozenset[str]:
    """Gives the text of those cells that are fractional numbers or times, and not strings."""
    return frozenset(cell_to_text(cell) for cell in cells if isinstance(cell, _UNAMBIGUOUS))


def cell_to_text(cell: Any) -> str:
    """Gives a typed value as text that reads back as the same value."""
    if isinstance(cell, str):
        return tidy(cell)
    if type(cell).__name__ in _NOTHING:
        return ""
    if isinstance(cell, float | np.floating):
        return spell(float(str(cell) if type(cell) in _NARROW else cell))
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return cell_to_text(cell.astype(f"{cell.dtype.kind}8[us]").item())
    if isinstance(cell, timedelta):
        seconds, microseconds = divmod(abs(cell) // timedelta(microseconds=1), 10**6)
        clock = f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}.{microseconds:06}"
        return "-" * (cell < timedelta()) + clock.removesuffix(".000000")
    if isinstance(cell, date):
        return cell.isoformat().removesuffix("T00:00:00")
    return str(cell)
