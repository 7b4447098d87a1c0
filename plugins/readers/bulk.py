"""Large delimited files, through Arrow's parser. It yields to the plain one at any irregularity."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np
import pyarrow as pa
from pyarrow import csv

from nnspec.arrays import Array
from nnspec.table import Column, NumberColumn, Places, Table, TextColumn, grid
from nnspec.table.layout import Layout
from nnspec.table.numerals import ABSENT
from nnspec.table.options import GridOptions
from nnspec.table.text import is_zipped

_TEXT = pa.dictionary(pa.int32(), pa.string())
_PLAIN = re.compile(r"\s*-?(?:0|[1-9]\d{0,14})(?:[.,]\d+)?(?:[eE][+-]?\d+)?\s*")


def bulk_table(
    options: GridOptions, layout: Layout, head: Table, separator: str, encoding: str
) -> Table | None:
    """`head` is the file's first rows, as the plain parser read them."""
    mark = options.decimal or ("," if grid.has_decimal_commas(head) else ".")
    amounts = {column.position - 1 for column in head.columns if _is_amount(column, mark)}
    absent = [spelt for word in ABSENT for spelt in (word, word.upper(), word.title())]
    absent += ["", "?", "NaN", *options.missing]
    keys = [str(at) for at in range(len(layout.names))]
    reading = csv.ReadOptions(column_names=keys, skip_rows=layout.first_line - 1, encoding=encoding)
    parsing = csv.ParseOptions(delimiter=separator, ignore_empty_lines=False)
    while True:
        converting = csv.ConvertOptions(
            column_types={k: pa.float64() if int(k) in amounts else _TEXT for k in keys},
            null_values=[*absent, *(f" {word}" for word in absent)],
            decimal_point=mark,
        )
        try:
            with pa.input_stream(options.path, "gzip" if is_zipped(options.path) else None) as file:
                cells = csv.read_csv(file, reading, parsing, converting).columns
            return _table(options, layout, cells, mark)
        except (pa.ArrowException, UnicodeError) as fault:
            # A column with a stray cell is read again as text, whose errors name the line.
            stray = re.match(r"In CSV column #(\d+)", str(fault))
            if not stray or int(stray[1]) not in amounts:
                return None
            amounts.remove(int(stray[1]))


def _is_amount(column: Column, mark: str) -> bool:
    """Whether it holds plain numbers, too varied to be labels, so its spellings need no keeping."""
    assert isinstance(column, TextColumn)
    words = column.vocabulary
    spellings = [
        word for word, absent in zip(words.spellings, words.absent, strict=True) if not absent
    ]
    other_mark = ",."[mark == ","]
    is_plain = all(_PLAIN.fullmatch(word) and other_mark not in word for word in spellings)
    is_varied = len(spellings) > (len(column) / 2 if mark not in "".join(spellings) else 20)
    return is_plain and is_varied and words.reading.rival is None


def _table(
    options: GridOptions, layout: Layout, cells: list[pa.ChunkedArray], mark: str
) -> Table | None:
    places = Places.within(options.path, np.arange(len(cells[0])) + layout.first_line)

    def column(at: int) -> Column | None:
        values, cells[at] = cells[at], None  # so that Arrow's copy is freed column by column
        name = layout.names[at] or ""
        if values.type != _TEXT:
            numbers = _doubles(values.chunks)
            decimal: Literal[","] | None = "," if mark == "," else None
            return options.applied(NumberColumn(name, numbers, places, at + 1, decimal=decimal))
        coded = values.combine_chunks()
        spellings = coded.dictionary.to_pylist()
        if any(map(_is_oddly_quoted, spellings)):
            return None
        return options.text_column(name, _array(coded.indices, np.int32), spellings, places, at + 1)

    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        columns = [each for each in threads.map(column, range(len(cells))) if each is not None]
    if len(columns) < len(cells):
        return None
    blank = grid.rows_spelt(columns, [""] * len(columns))
    if blank.any():
        places = places.take(~blank)
        columns = [each.take(~blank, places) for each in columns]
    return grid.finished(layout, columns, places)


def _doubles(chunks: Sequence[pa.Array]) -> Array:
    values = np.concatenate([_array(chunk, np.float64) for chunk in chunks if len(chunk)])
    start = 0
    for chunk in chunks:
        if chunk.null_count:
            bits = np.unpackbits(np.frombuffer(chunk.buffers()[0], np.uint8), bitorder="little")
            values[start + np.flatnonzero(bits[chunk.offset :][: len(chunk)] == 0)] = np.nan
        start += len(chunk)
    return values


def _array(values: pa.Array, dtype: type) -> Array:
    """Arrow's own `to_numpy` imports pandas, which takes as long as reading the file."""
    return np.frombuffer(values.buffers()[1], dtype, values.offset + len(values))[values.offset :]


def _is_oddly_quoted(cell: str) -> bool:
    """A cell over several lines upsets the line numbers; Arrow keeps quotes that follow a space."""
    return "\n" in cell or "\r" in cell or cell.startswith(' "')
