"""The safetensors layout: a header's length in 8 bytes, that header as JSON, and the tensors.

The library of that name has no build for a browser. This writes the very bytes that it would.
"""

import json
import math
import os
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from nnspec.arrays import Array

_METADATA = "__metadata__"
_LONGEST_HEADER = 10**8  # bytes, as the format lays down
_MOST_AXES = 64  # as in NumPy
# In the order in which tensors are written. The widest come first, which keeps each aligned.
_TYPES = {
    "U64": "<u8",
    "I64": "<i8",
    "F64": "<f8",
    "C64": "<c8",
    "F32": "<f4",
    "U32": "<u4",
    "I32": "<i4",
    "F16": "<f2",
    "U16": "<u2",
    "I16": "<i2",
    "I8": "|i1",
    "U8": "|u1",
    "BOOL": "|b1",
}
_TYPE_NAMES = {code: name for name, code in _TYPES.items()}


class BadLayout(Exception):
    """The header cannot be read, or does not describe the bytes that follow it."""


class UnknownType(Exception):
    """A tensor is of a type that NumPy lacks."""


class Entry(NamedTuple):
    """Says what a tensor is, and where its bytes begin and end in the file."""

    type_name: str
    shape: list[int]
    start: int
    end: int


def pack_tensors(tensors: Mapping[str, Array], metadata: Mapping[str, str]) -> bytes:
    """Makes the content of a safetensors file."""
    arrays = {
        name: np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
        for name, array in tensors.items()
    }
    codes = list(_TYPE_NAMES)
    names = sorted(arrays, key=lambda name: (codes.index(arrays[name].dtype.str), name))
    header: dict[str, Any] = {_METADATA: dict(metadata)}
    end = 0
    for name in names:
        array = arrays[name]
        start, end = end, end + array.nbytes
        type_name = _TYPE_NAMES[array.dtype.str]
        header[name] = {"dtype": type_name, "shape": array.shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([len(text).to_bytes(8, "little"), text, *(arrays[x].data for x in names)])


def read_header(file: BinaryIO) -> tuple[dict[str, str], dict[str, Entry]]:
    """Reads a file's metadata and its list of tensors, which must fill the rest of it exactly."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    length = int.from_bytes(file.read(8), "little")
    if length > min(size - 8, _LONGEST_HEADER):
        raise BadLayout
    try:
        header = json.loads(file.read(length).decode())
    except (ValueError, RecursionError):
        raise BadLayout from None
    if not isinstance(header, dict):
        raise BadLayout
    metadata = header.pop(_METADATA, None)
    metadata = {} if metadata is None else metadata
    if not (isinstance(metadata, dict) and all(isinstance(x, str) for x in metadata.values())):
        raise BadLayout
    entries = {name: _parse_entry(header[name], 8 + length) for name in sorted(header)}
    spans = sorted((entry.start, entry.end) for entry in entries.values())
    if [*(start for start, _ in spans), size] != [8 + length, *(end for _, end in spans)]:
        raise BadLayout
    return metadata, entries


def read_tensor(file: BinaryIO, entry: Entry) -> Array:
    """Reads one tensor into an array of its own."""
    if entry.type_name not in _TYPES:
        raise UnknownType
    content = np.empty(entry.end - entry.start, np.uint8)
    file.seek(entry.start)
    if file.readinto(content) != content.size:  # type: ignore[attr-defined]
        raise BadLayout
    try:
        return content.view(_TYPES[entry.type_name]).reshape(entry.shape)
    except ValueError:  # an empty tensor may claim an axis longer than NumPy allows
        raise BadLayout from None


def _parse_entry(stated: object, header_end: int) -> Entry:
    match stated:
        case {"dtype": str(type_name), "shape": list(shape), "data_offsets": [start, end]} if (
            all(type(x) is int and 0 <= x < 2**64 for x in (*shape, start, end))
            and len(shape) <= _MOST_AXES
            and start <= end
        ):
            code = _TYPES.get(type_name)
            if code is None or math.prod(shape) * np.dtype(code).itemsize == end - start:
                return Entry(type_name, shape, header_end + start, header_end + end)
    raise BadLayout
