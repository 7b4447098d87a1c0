"""Fits values of any kind and width into WebAssembly's scalars and its 128-bit vectors.

A value is a list of parts. A scalar has one. A vector has one for each 16 bytes, and a narrower
vector is the low lanes of its part. A condition is an i32 of 0 or 1, or lanes of all 0s or all 1s.
"""

import struct
from collections.abc import Sequence
from functools import cache

from nnspec.engines.native.ir import BITS, Type, round_to_kind
from nnspec.engines.native.wasm import binary
from nnspec.engines.native.wasm.assembler import Assembler, Step
from nnspec.engines.native.wasm.binary import SCALAR, V128, VECTOR, VECTOR_BYTES

Parts = Sequence[Step]

COMPARISONS = {"lt", "le", "gt", "ge", "eq"}
_BITWISE = {"and": binary.AND, "or": binary.OR, "xor": binary.XOR}
_TYPES = {"i32": binary.I32, "i64": binary.I64, "float": binary.F32, "double": binary.F64}
_FORMATS = {"i8": "b", "i32": "i", "i64": "q", "float": "f", "double": "d"}
POINTER_BYTES = 4


def scalar_kind(kind: str) -> str:
    """Returns the kind of scalar that holds this one. Pointers, bytes and conditions are i32."""
    return kind if kind in _TYPES else "i32"


def part_type(type: Type) -> bytes:
    return V128 if type.width > 1 else _TYPES[scalar_kind(type.kind)]


def _lane_kind(type: Type) -> str:
    """Returns the kind of a vector's lanes. Those of a condition are as wide as fills a part."""
    return type.kind if type.kind != "i1" else "i64" if type.width == 2 else "i32"


@cache
def count_lane_bytes(type: Type) -> int:
    return POINTER_BYTES if type.kind == "ptr" else BITS[_lane_kind(type)] // 8


class Vectors:
    """Adds the steps of arithmetic on such values to an assembler."""

    def __init__(self, assembler: Assembler) -> None:
        self._compute, self._literal, self._read = (
            assembler.compute,
            assembler.literal,
            assembler.read,
        )

    def constant(self, number: float, type: Type) -> Parts:
        if type.width > 1:
            return self.constant_lanes([number] * type.width, type)
        kind = scalar_kind(type.kind)
        number = int(number) & 1 if type.kind == "i1" else round_to_kind(number, kind)
        if type.is_float:
            encoded = struct.pack(f"<{_FORMATS[kind]}", number)
        else:
            encoded = binary.encode_signed(int(number))
        return [self._literal(SCALAR["constant", kind] + encoded)]

    def constant_lanes(self, numbers: Sequence[float], type: Type) -> Parts:
        lanes = [round_to_kind(number, type.kind) for number in numbers]
        data = struct.pack(f"<{len(lanes)}{_FORMATS[_lane_kind(type)]}", *lanes)
        return [self._compute(V128, binary.VECTOR_CONSTANT + x) for x in _cut_into_parts(data)]

    def apply(self, name: str, type: Type, *operands: Parts) -> Parts:
        """Applies an arithmetic opcode or a comparison to operands of this type."""
        result = Type("i1", type.width) if name in COMPARISONS else type
        if type.width == 1:
            # A division of integers can trap, so it may not move ahead of a test.
            add = self._read if name in ("div", "rem") and not type.is_float else self._compute
            code = SCALAR[name, scalar_kind(type.kind)]
            return [add(part_type(result), code, *[parts[0] for parts in operands])]
        if name == "copysign":
            return self._each_part(binary.BIT_SELECT, *operands[::-1], self.constant(-0.0, type))
        if name in ("shl", "shr") or not (
            code := _BITWISE.get(name) or VECTOR.get((name, type.kind), b"")
        ):
            lanes = zip(*(self.split(parts, type) for parts in operands), strict=True)
            scalars = [self.apply(name, Type(type.kind), *lane) for lane in lanes]
            return self.join(scalars, result)
        parts = self._each_part(code, *operands)
        return parts if result is type else self._resize_mask(parts, type, result)

    def shift(self, name: str, type: Type, vector: Parts, distance: float) -> Parts:
        """Shifts each lane of a vector by the same number of bits."""
        [bits] = self.constant(distance, Type("i32"))
        return [self._compute(V128, VECTOR[name, type.kind], part, bits) for part in vector]

    def select(self, type: Type, condition: Parts, yes: Parts, no: Parts) -> Parts:
        if type.width == 1:
            return [self._compute(part_type(type), binary.SELECT, *yes, *no, *condition)]
        mask, zero = (
            self._resize_mask(condition, Type("i1", type.width), type),
            self.constant(0, type),
        )
        if no == zero:
            return self._each_part(binary.AND, yes, mask)
        if yes == zero:
            return self._each_part(binary.AND_NOT, no, mask)
        return self._each_part(binary.BIT_SELECT, yes, no, mask)

    def convert(self, parts: Parts, old: Type, new: Type) -> Parts:
        if old.kind == "i1":
            return self.select(new, parts, self.constant(1, new), self.constant(0, new))
        if old.width == 1:
            if scalar_kind(old.kind) == new.kind:
                return parts
            code = SCALAR[f"to {new.kind}", scalar_kind(old.kind)]
            return [self._compute(part_type(new), code, *parts)]
        before, after = count_lane_bytes(old), count_lane_bytes(new)
        if not (old.is_float or new.is_float):
            zeros = len(parts) * VECTOR_BYTES
            places = [
                lane * before + byte if byte < before else zeros + byte
                for lane in range(old.width)
                for byte in range(after)
            ]
            return self._pick_bytes([*parts, self.constant(0, new)[0]], places)
        if (f"to {new.kind}", old.kind) not in VECTOR:
            scalars = (
                self.convert(x, Type(old.kind), Type(new.kind)) for x in self.split(parts, old)
            )
            return self.join(list(scalars), new)
        if before < after:
            parts = [self.shuffle(old, [parts], [n, n + 1])[0] for n in range(0, old.width, 2)]
        parts = self._each_part(VECTOR[f"to {new.kind}", old.kind], parts)
        if before > after:
            halves = [part * VECTOR_BYTES + byte for part in range(len(parts)) for byte in range(8)]
            return self._pick_bytes(parts, halves)
        return parts

    def reinterpret(self, parts: Parts, old: Type, new: Type) -> Parts:
        if old.width > 1:
            return parts
        return [self._compute(part_type(new), SCALAR["reinterpret", old.kind], *parts)]

    def spread(self, scalar: Parts, type: Type) -> Parts:
        part = self._compute(V128, VECTOR["spread", _lane_kind(type)], self._as_lane(scalar, type))
        return [part] * count_parts(type)

    def join(self, scalars: Sequence[Parts], type: Type) -> Parts:
        """Returns a vector with one of the scalars in each lane."""
        parts, each = [], VECTOR_BYTES // count_lane_bytes(type)
        for first in range(0, type.width, each):
            part = self.spread(scalars[first], type)[0]
            for lane, scalar in enumerate(scalars[first + 1 : first + each], 1):
                code = VECTOR["replace_lane", _lane_kind(type)] + bytes([lane])
                part = self._compute(V128, code, part, self._as_lane(scalar, type))
            parts.append(part)
        return parts

    def split(self, vector: Parts, type: Type) -> list[Parts]:
        return [self.lane(vector, type, number) for number in range(type.width)]

    def lane(self, vector: Parts, type: Type, number: int) -> Parts:
        part, byte = divmod(number * count_lane_bytes(type), VECTOR_BYTES)
        scalar = Type("i32" if type.kind == "i1" else type.kind)
        code = VECTOR["lane", scalar.kind] + bytes([byte // count_lane_bytes(scalar)])
        lane = [self._compute(part_type(scalar), code, vector[part])]
        return (
            self.apply("and", scalar, lane, self.constant(1, scalar)) if type.kind == "i1" else lane
        )

    def shuffle(self, type: Type, vectors: Sequence[Parts], lanes: Sequence[int]) -> Parts:
        """Returns the chosen lanes of vectors of this type, numbered through them all."""
        size, span = count_lane_bytes(type), count_parts(type) * VECTOR_BYTES
        starts = [lane // type.width * span + lane % type.width * size for lane in lanes]
        new_size = count_lane_bytes(Type(type.kind, len(lanes)))
        places = [start + byte % size for start in starts for byte in range(new_size)]
        return self._pick_bytes([part for vector in vectors for part in vector], places)

    def _as_lane(self, scalar: Parts, vector: Type) -> Step:
        if vector.kind != "i1":
            return scalar[0]
        lane = Type(_lane_kind(vector))
        return self.select(lane, scalar, self.constant(-1, lane), self.constant(0, lane))[0]

    def _each_part(self, code: bytes, *operands: Parts) -> Parts:
        return [self._compute(V128, code, *parts) for parts in zip(*operands, strict=True)]

    def _resize_mask(self, mask: Parts, old: Type, new: Type) -> Parts:
        """Returns a mask that has the lanes of `old`, with lanes as wide as those of `new`."""
        before, after = count_lane_bytes(old), count_lane_bytes(new)
        if before == after:
            return mask
        places = [
            lane * before + byte % before for lane in range(old.width) for byte in range(after)
        ]
        return self._pick_bytes(mask, places)

    def _pick_bytes(self, parts: Parts, places: Sequence[int]) -> Parts:
        """Returns the bytes at these places, which are numbered through all the parts."""
        picked = []
        for first, merges in _plan_shuffles(tuple(places)):
            part = parts[first]
            for other, pattern in merges:
                part = self._compute(V128, binary.SHUFFLE + pattern, part, parts[other])
            picked.append(part)
        return picked


@cache
def count_parts(type: Type) -> int:
    return -(-type.width * count_lane_bytes(type) // VECTOR_BYTES)


def _cut_into_parts(data: bytes) -> list[bytes]:
    """Cuts a vector's bytes into parts. Too few are repeated, so that spare lanes are harmless."""
    pieces = (data[first : first + VECTOR_BYTES] for first in range(0, len(data), VECTOR_BYTES))
    return [(piece * VECTOR_BYTES)[:VECTOR_BYTES] for piece in pieces]


@cache
def _plan_shuffles(places: tuple[int, ...]) -> list[tuple[int, list[tuple[int, bytes]]]]:
    """Returns, for each new part, an old one to start from and those to merge in by a shuffle."""
    plans = []
    for start in range(0, len(places), VECTOR_BYTES):
        wanted = [divmod(place, VECTOR_BYTES) for place in places[start : start + VECTOR_BYTES]]
        first, *others = dict.fromkeys(part for part, _ in wanted)
        held, merges = [byte for _, byte in wanted], []
        for other in others or ([] if held == list(range(len(held))) else [first]):
            pattern = (
                VECTOR_BYTES + byte if part == other != first else place
                for (part, byte), place in zip(wanted, held, strict=True)
            )
            merges.append((other, _cut_into_parts(bytes(pattern))[0]))
            held = list(range(len(held)))
        plans.append((first, merges))
    return plans
