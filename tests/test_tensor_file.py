"""The safetensors layout, checked against the library of that name."""

import io
import json

import numpy as np
import pytest
from safetensors import SafetensorError
from safetensors.numpy import load, save

from nnspec.support.tensor_file import (
    BadLayout,
    UnknownType,
    pack_tensors,
    read_header,
    read_tensor,
)

TYPES = ["?", "u1", "i1", "u2", "i2", "f2", "u4", "i4", "f4", "u8", "i8", "f8", ">f8"]
TENSORS = {name: np.arange(6).reshape(2, 3).astype(name) for name in TYPES}
TENSORS |= {'é\n"': np.zeros((0, 2)), "view": np.arange(6.0).reshape(2, 3).T}
ENTRY = {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]}


def unpack(content):
    metadata, entries = read_header(file := io.BytesIO(content))
    return metadata, {name: read_tensor(file, entry) for name, entry in entries.items()}


def with_header(header):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + b"ab"


def test_the_bytes_are_the_librarys_and_read_back():
    content = pack_tensors(TENSORS, {"key": '"é\\'})
    assert content == save({name: x.copy() for name, x in TENSORS.items()}, {"key": '"é\\'})
    metadata, tensors = unpack(content)
    assert metadata == {"key": '"é\\'} and tensors.keys() == TENSORS.keys()
    for name, expected in load(content).items():
        np.testing.assert_array_equal(tensors[name], expected, strict=True)
        assert tensors[name].flags.writeable and tensors[name].flags.aligned


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\xff" * 20,
        with_header({"a": ENTRY})[:-1],
        with_header({"a": ENTRY}) + b"c",
        with_header(b"\xff"),
        with_header(b"[" * 100_000),
        with_header([]),
        with_header({}),
        with_header({"a": 1}),
        with_header({"a": ENTRY, "b": ENTRY}),
        with_header({"a": ENTRY, "__metadata__": {"key": 1}}),
        with_header({"a": ENTRY, "__metadata__": []}),
        with_header({"a": ENTRY | {"dtype": "U16"}}),
        with_header({"a": ENTRY | {"dtype": ["U8"]}}),
        with_header({"a": ENTRY | {"shape": [-1, -2]}}),
        with_header({"a": ENTRY | {"shape": [2.0]}}),
        with_header({"a": ENTRY | {"shape": [2, True]}}),
        with_header({"a": ENTRY | {"shape": [1], "data_offsets": [1, 2]}}),
        with_header({"a": ENTRY | {"data_offsets": [2, 0]}}),
        with_header({"a": ENTRY | {"shape": [2**40], "data_offsets": [0, 2**40]}}),
    ],
    ids=lambda content: str(len(content)),
)
def test_what_the_library_refuses_is_refused(content):
    with pytest.raises(SafetensorError):
        load(content)
    with pytest.raises(BadLayout):
        unpack(content)


def test_what_numpy_cannot_hold_is_refused():
    with pytest.raises(UnknownType):
        unpack(with_header({"a": ENTRY | {"dtype": "BF16", "shape": [1]}}))
    vast = {"dtype": "U8", "shape": [0, 2**63], "data_offsets": [2, 2]}
    with pytest.raises(BadLayout):
        unpack(with_header({"a": ENTRY, "b": vast}))
