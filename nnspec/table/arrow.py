"""Passing arrays between NumPy and Arrow by their buffers.

Arrow's own bridges import pandas, which takes as long as reading a large file.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from pyarrow import compute

from nnspec.arrays import Array

_FIRST_STRINGS = 100  # among which a common word is found, without a search of the rest


def to_numpy(array: pa.Array, dtype: type) -> Array:
    """Returns a NumPy view of an Arrow array's numbers. A null's value is arbitrary."""
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def from_numpy(values: Array, valid: Array | None = None) -> pa.Array:
    """Returns numbers or booleans as an Arrow array, with nulls where `valid` is false."""
    content = bitmap(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    buffers = [None if valid is None else bitmap(valid), content]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def from_texts(texts: Iterable[str]) -> pa.Array:
    encoded = [text.encode(errors="backslashreplace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))
    return pa.StringArray.from_buffers(len(encoded), *buffers)


def to_booleans(array: pa.Array) -> Array:
    return to_numpy(array.cast(pa.uint8()), np.bool_)


def matching(strings: pa.Array, pattern: str, clue: str, most_bytes: int) -> Array:
    """Marks the strings that match, as `Column.matching` does its cells."""
    marks = np.diff(string_offsets(strings)) <= most_bytes
    short = strings if marks.all() else strings.filter(from_numpy(marks))
    if not _may_contain(short, clue):
        return np.zeros(len(strings), bool)
    marks[marks] = to_booleans(compute.match_substring_regex(short, _translate_pattern(pattern)))
    return marks


def mentions(strings: pa.Array, words: Iterable[str]) -> bool:
    """Tells whether any string contains one of the words, in any case."""
    pattern = f"(?i){'|'.join(words)}"
    if not _may_contain(strings, pattern):
        return False
    parts = strings[:_FIRST_STRINGS], strings[_FIRST_STRINGS:]
    return any(compute.match_substring_regex(part, pattern).true_count for part in parts)


def _may_contain(strings: pa.Array, pattern: str) -> bool:
    """Tells whether the pattern is found in the strings laid end to end, which is quick."""
    if not len(strings):
        return False
    ends = pa.py_buffer(string_offsets(strings)[[0, -1]])
    joined = pa.StringArray.from_buffers(1, ends, strings.buffers()[2])
    return bool(compute.match_substring_regex(joined, pattern).true_count)


def _translate_pattern(pattern: str) -> str:
    """Respells a pattern of Python's for RE2, whose own classes know only ASCII."""
    return pattern.replace(r"\W", r"[^\pL\pN_]").replace(r"\s", r"[\t-\r\x1c-\x1f\x85\pZ]")


def is_varied(strings: pa.Array) -> bool:
    """Tells whether the distinct strings number more than a tenth of all the strings."""
    return 10 * len(strings.unique()) > len(strings)


def bitmap(truths: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(truths, bitorder="little"))


def string_offsets(strings: pa.Array) -> Array:
    """Gives where each string starts in the array's buffer, and where the last one ends."""
    return np.frombuffer(strings.buffers()[1], np.int32)[strings.offset :][: len(strings) + 1]


def content_of(strings: pa.Array) -> memoryview:
    """Gives the strings' bytes, end to end."""
    offsets = string_offsets(strings)
    return memoryview(strings.buffers()[2])[offsets[0] : offsets[-1]]
