"""Columns from Arrow's strings, without a Python object for each cell.

Arrow's own bridges to Python and NumPy import pandas, which takes as long as reading a large
file. So this module works on the buffers.
"""

from functools import partial

import numpy as np
import pyarrow as pa
from pyarrow import compute

from nnspec.arrays import Array, Floats
from nnspec.table import Column, Places, Style, TextColumn
from nnspec.table.column import NumeralColumn
from nnspec.table.numerals import Mark
from nnspec.table.options import GridOptions

PROBE_ROWS = 1000


def column_of(
    strings: pa.ChunkedArray, name: str, places: Places, position: int, options: GridOptions
) -> Column:
    """The column. If it holds many different plain numbers, its spellings wait until needed."""
    text = partial(_text_column, strings, name, places, position, options)
    if len(strings) <= PROBE_ROWS:
        return text()
    probe = _text_column(strings[:PROBE_ROWS], name, places, position, options)
    readings = probe.vocabulary.best_readings(Style())
    is_varied = 10 * len(probe.vocabulary.spellings) > PROBE_ROWS
    if not is_varied or np.isnan(readings[0].values[~probe.vocabulary.absent]).any():
        return text()
    mark = readings[0].style.decimal if len(readings) == 1 else None
    values, start = np.empty(len(strings)), 0
    for chunk in filter(len, strings.chunks):
        if (numbers := _plain_numbers(chunk, mark, options)) is None:
            return text()
        values[start : start + len(chunk)] = numbers
        start += len(chunk)
    decimal: Mark | None = "," if mark == "," else None
    return NumeralColumn(name, values, places, position, decimal=decimal, mark=mark, spell=text)


def rows_where(cells: pa.Table, kept: Array) -> pa.Table:
    return cells if kept.all() else cells.filter(_booleans(kept))


def empty_rows(cells: pa.Table) -> Array:
    """Which rows have nothing but spaces in their cells."""
    empty = np.ones(len(cells), bool)
    for strings in cells.columns:
        if not empty.any():
            break
        lengths = compute.binary_length(compute.utf8_trim_whitespace(strings))
        empty &= _values(lengths.combine_chunks(), np.int32) == 0
    return empty


def _text_column(
    strings: pa.ChunkedArray, name: str, places: Places, position: int, options: GridOptions
) -> TextColumn:
    coded = strings.dictionary_encode().combine_chunks()
    codes = _values(coded.indices, np.int32)
    return options.text_column(name, codes, coded.dictionary.to_pylist(), places, position)


def _plain_numbers(strings: pa.Array, mark: Mark | None, options: GridOptions) -> Floats | None:
    """Each cell's number, or None unless all are missing or plain numbers with this mark."""
    _, content = _characters(strings)
    if b" " in content:
        strings = compute.ascii_trim_whitespace(strings)
    offsets, content = _characters(strings)
    special = [old for old, _ in options.replace] + [
        each for each in options.missing if "," in each
    ]
    if any(each.strip().encode() in content for each in special):
        return None
    if mark != "." and b"." in content:
        return None
    last = np.frombuffer(b"?" + content, np.uint8)[offsets[1:]]
    is_number = (last >= ord("0")) & (last <= ord("9")) & (np.diff(offsets) > 0)
    if not is_number.all():
        others = strings.filter(_booleans(~is_number)).unique().to_pylist()
        if not options.vocabulary(others).absent.all():
            return None
        strings = strings.filter(_booleans(is_number))
    if mark == ",":
        strings = compute.replace_substring(strings, ",", ".")
    values = np.full(len(is_number), np.nan)
    try:
        values[is_number] = _values(strings.cast(pa.float64()), np.float64)
    except pa.ArrowInvalid:
        return None
    return None if np.isinf(values).any() else options.without_codes(values)


def _characters(strings: pa.Array) -> tuple[Array, bytes]:
    """Where each string starts and the last one ends, and their bytes."""
    offsets = np.frombuffer(strings.buffers()[1], np.int32)[strings.offset :][: len(strings) + 1]
    return offsets - offsets[0], bytes(memoryview(strings.buffers()[2])[offsets[0] : offsets[-1]])


def _values(array: pa.Array, dtype: type) -> Array:
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def _booleans(values: Array) -> pa.Array:
    bits = pa.py_buffer(np.packbits(values, bitorder="little"))
    return pa.Array.from_buffers(pa.bool_(), len(values), [None, bits])
