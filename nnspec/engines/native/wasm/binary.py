"""WebAssembly's binary format: its numbers, its opcodes and the sections of a module.

Beyond the first standard, only fixed 128-bit SIMD and conversions that never trap are used.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

I32, I64, F32, F64, V128 = b"\x7f", b"\x7e", b"\x7d", b"\x7c", b"\x7b"
VECTOR_BYTES = 16


@cache
def encode_unsigned(number: int) -> bytes:
    """Encodes a count or an index, seven bits to a byte (LEB128)."""
    rest, low = divmod(number, 128)
    return bytes([low | 128]) + encode_unsigned(rest) if rest else bytes([low])


def encode_signed(number: int) -> bytes:
    rest, low = divmod(number, 128)
    return bytes([low]) if -64 <= number < 64 else bytes([low | 128]) + encode_signed(rest)


def encode_list(items: Iterable[bytes]) -> bytes:
    items = list(items)
    return encode_unsigned(len(items)) + b"".join(items)


def _encode_sized(content: bytes) -> bytes:
    return encode_unsigned(len(content)) + content


def _simd(number: int) -> bytes:
    return b"\xfd" + encode_unsigned(number)


def _tabulate(
    rows: dict[str, tuple[int | None, ...]], prefix: bytes
) -> dict[tuple[str, str], bytes]:
    return {
        (name, kind): prefix + (encode_unsigned(number) if prefix else bytes([number]))
        for name, row in rows.items()
        for kind, number in zip(("i32", "i64", "float", "double"), row, strict=False)
        if number is not None
    }


LOOP, IF, END, REPEAT_IF = b"\x03\x40", b"\x04\x40", b"\x0b", b"\x0d\x00"
CALL, CALL_INDIRECT, SELECT = b"\x10", b"\x11", b"\x1b"
LOCAL_GET, LOCAL_SET, GET_STACK = b"\x20", b"\x21", b"\x23\x00"
VECTOR_CONSTANT, SHUFFLE = _simd(12), _simd(13)
AND, AND_NOT, OR, XOR, BIT_SELECT = map(_simd, range(78, 83))

# Opcodes by a name and a kind. Each row has those for i32, i64, float and double.
SCALAR = _tabulate(
    {
        "load": (0x28, 0x29, 0x2A, 0x2B),
        "store": (0x36, 0x37, 0x38, 0x39),
        "constant": (0x41, 0x42, 0x43, 0x44),
        "eq": (0x46, 0x51, 0x5B, 0x61),
        "lt": (0x48, 0x53, 0x5D, 0x63),
        "gt": (0x4A, 0x55, 0x5E, 0x64),
        "le": (0x4C, 0x57, 0x5F, 0x65),
        "ge": (0x4E, 0x59, 0x60, 0x66),
        "add": (0x6A, 0x7C, 0x92, 0xA0),
        "sub": (0x6B, 0x7D, 0x93, 0xA1),
        "mul": (0x6C, 0x7E, 0x94, 0xA2),
        "div": (0x6E, 0x80, 0x95, 0xA3),
        "rem": (0x70, 0x82),
        "and": (0x71, 0x83),
        "or": (0x72, 0x84),
        "xor": (0x73, 0x85),
        "shl": (0x74, 0x86),
        "shr": (0x76, 0x88),
        "abs": (None, None, 0x8B, 0x99),
        "neg": (None, None, 0x8C, 0x9A),
        "sqrt": (None, None, 0x91, 0x9F),
        "copysign": (None, None, 0x98, 0xA6),
        "reinterpret": (0xBE, 0xBF, 0xBC, 0xBD),
        "to i32": (None, 0xA7),
        "to i64": (0xAD,),
        "to float": (0xB2, 0xB4, None, 0xB6),
        "to double": (0xB7, 0xB9, 0xBB),
    },
    prefix=b"",
) | _tabulate({"to i32": (None, None, 0, 2), "to i64": (None, None, 4, 6)}, prefix=b"\xfc")
LOAD_BYTE = b"\x2d"

VECTOR = _tabulate(
    {
        "spread": (17, 18, 19, 20),
        "lane": (27, 29, 31, 33),
        "replace_lane": (28, 30, 32, 34),
        "eq": (55, 214, 65, 71),
        "lt": (57, 216, 67, 73),
        "gt": (59, 217, 68, 74),
        "le": (61, 218, 69, 75),
        "ge": (63, 219, 70, 76),
        "add": (174, 206, 228, 240),
        "sub": (177, 209, 229, 241),
        "mul": (181, 213, 230, 242),
        "div": (None, None, 231, 243),
        "shl": (171, 203),
        "shr": (173, 205),
        "abs": (None, None, 224, 236),
        "neg": (None, None, 225, 237),
        "sqrt": (None, None, 227, 239),
        "at_most": (None, None, 234, 246),
        "at_least": (None, None, 235, 247),
        # Where the two kinds differ in size, the narrower lanes are the low half of their vector.
        "to i32": (None, None, 248, 252),
        "to float": (250, None, None, 94),
        "to double": (254, None, 95),
    },
    prefix=b"\xfd",
) | {("spread", "i8"): _simd(15), ("lane", "i8"): _simd(22), ("replace_lane", "i8"): _simd(23)}

# By the number of bytes. A load of fewer than 16 repeats them throughout the vector.
LOAD_VECTOR = {1: _simd(7), 2: _simd(8), 4: _simd(9), 8: _simd(10), 16: _simd(0)}
STORE_VECTOR = {1: _simd(88), 2: _simd(89), 4: _simd(90), 8: _simd(91), 16: _simd(11)}


def encode_signature(parameters: Iterable[bytes], results: Iterable[bytes] = ()) -> bytes:
    return b"\x60" + encode_list(parameters) + encode_list(results)


class Definition(NamedTuple):
    """One function of a module."""

    signature: int  # its place among the module's
    body: bytes
    exported_name: str | None


# A module is given the host's table of functions, its memory, and the address of a stack there.
_IMPORTS = {"table": b"\x01\x70\x00\x00", "memory": b"\x02\x00\x00", "stack": b"\x03" + I32 + b"\0"}


def encode_module(signatures: Iterable[bytes], functions: Sequence[Definition]) -> bytes:
    """Returns a module that imports `table`, `memory` and `stack` from `host`."""
    host = _encode_sized(b"host")
    sections = {
        1: signatures,
        2: (host + _encode_sized(name.encode()) + kind for name, kind in _IMPORTS.items()),
        3: (encode_unsigned(function.signature) for function in functions),
        7: (
            _encode_sized(function.exported_name.encode()) + b"\0" + encode_unsigned(number)
            for number, function in enumerate(functions)
            if function.exported_name
        ),
        10: (_encode_sized(function.body) for function in functions),
    }
    encoded = (bytes([number]) + _encode_sized(encode_list(x)) for number, x in sections.items())
    return b"\0asm\1\0\0\0" + b"".join(encoded)
