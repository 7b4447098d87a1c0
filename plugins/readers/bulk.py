"""Large delimited files, through Arrow's parser. It yields to the plain one at any irregularity."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from nnspec.arrays import Array
from nnspec.table import Column, NumberColumn, Places, Table, TextColumn, grid
from nnspec.table.layout import Layout
from nnspec.table.limits import MOST_CATEGORIES
from nnspec.table.numerals import ABSENT, needs_decimal_comma
from nnspec.table.options import GridOptions
from nnspec.table.text import open_bytes


def bulk_table(options: GridOptions, layout: Layout, separator: str, encoding: str) -> Table | None:
    keys = [str(at) for at in range(len(layout.names))]
    try:
        with open_bytes(options.path) as file:
            cells = csv.read_csv(
                file,
                csv.ReadOptions(
                    column_names=keys, skip_rows=layout.first_line - 1, encoding=encoding
                ),
                csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
                csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
            ).columns
    except (ValueError, pa.ArrowException):
        return None
    places = Places.within(options.path, np.arange(len(cells[0])) + layout.first_line)

    def column(at: int) -> Column:
        texts, cells[at] = cells[at], None  # frees each column's text as soon as it is read
        return _column(options, layout.names[at] or "", texts, places, at + 1)

    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        columns = list(threads.map(column, range(len(keys))))
    if any(map(_has_odd_quoting, columns)) or _mixes_marks(columns):
        return None
    blank = grid.rows_spelt(columns, [""] * len(columns))
    if blank.any():
        places = places.take(~blank)
        columns = [column.take(~blank, places) for column in columns]
    return grid.finished(layout, columns, places)


def _column(
    options: GridOptions, name: str, texts: pa.ChunkedArray, places: Places, at: int
) -> Column:
    """A column with too many values to be categories need not keep its spellings."""
    if len(pc.unique(texts[: 2 * MOST_CATEGORIES])) > MOST_CATEGORIES and (
        numbers := _numbers(options, name, texts, places, at)
    ):
        return numbers
    coded = pc.dictionary_encode(texts).combine_chunks()
    codes = _array(coded.indices, np.int32)
    if len(coded.dictionary) > MOST_CATEGORIES and (
        numbers := _numbers(options, name, pa.chunked_array([coded.dictionary]), places, at)
    ):
        return numbers.take(codes, places)
    return options.text_column(name, codes, coded.dictionary.to_pylist(), places, at)


def _numbers(
    options: GridOptions, name: str, texts: pa.ChunkedArray, places: Places, at: int
) -> Column | None:
    """None unless every cell is missing, or a finite number with the one decimal mark."""
    sample = texts[:1000].to_pylist()
    has_commas = options.decimal == "," or (
        not options.decimal and any(map(needs_decimal_comma, sample))
    )
    if has_commas:
        if pc.any(pc.match_substring(texts, ".")).as_py():
            return None
        texts = pc.replace_substring(texts, ",", ".")
    values = _cast(texts)
    if values is None:
        texts = pc.ascii_trim_whitespace(texts)
        absent = pc.or_(
            pc.is_in(pc.ascii_lower(texts), pa.array([*ABSENT, "", "?"])),
            pc.is_in(texts, pa.array(options.missing, pa.string())),
        )
        values = _cast(pc.if_else(absent, "nan", texts))
    if values is None or np.isinf(values).any():
        return None
    return options.applied(
        NumberColumn(name, values, places, at, decimal="," if has_commas else None)
    )


def _cast(texts: pa.ChunkedArray) -> Array | None:
    try:
        return np.concatenate([_array(c.cast(pa.float64()), np.float64) for c in texts.chunks])
    except pa.ArrowInvalid:
        return None


def _array(values: pa.Array, dtype: type) -> Array:
    """Arrow's own `to_numpy` imports pandas, which takes longer than reading the file."""
    return np.frombuffer(values.buffers()[1], dtype)[values.offset : values.offset + len(values)]


def _has_odd_quoting(column: Column) -> bool:
    """A cell over several lines upsets the line numbers; Arrow keeps quotes that follow a space."""
    words = column.vocabulary.spellings if isinstance(column, TextColumn) else ()
    return any("\n" in word or "\r" in word or word.startswith('"') for word in words)


def _mixes_marks(columns: list[Column]) -> bool:
    """Beside decimal commas, a point may group thousands, and only the spellings can tell."""
    pointed = [c for c in columns if isinstance(c, NumberColumn) and not c.decimal]
    has_commas = any(column.style.decimal == "," for column in columns)
    return has_commas and any(np.nansum(column.cells % 1) for column in pointed)
