"""Writes a recorded kernel as a WebAssembly module that works on its host's memory."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext

import numpy as np

from nnspec.engines.native.ir import INDEX, POINTER, VOID, WORD, Function, Type, Value
from nnspec.engines.native.wasm import binary
from nnspec.engines.native.wasm.assembler import Assembler, Step
from nnspec.engines.native.wasm.binary import SCALAR, V128, VECTOR_BYTES, encode_unsigned
from nnspec.engines.native.wasm.vectors import (
    Parts,
    Vectors,
    count_lane_bytes,
    count_parts,
    part_type,
    scalar_kind,
)

_LEAST_NORMAL = {"float": float(np.finfo(np.float32).tiny), "double": float(np.finfo(float).tiny)}
_LIMITS = {"gt": "at_most", "lt": "at_least"}


class ModuleWriter:
    """Writes functions as a module, which needs `stack_bytes` of its host's memory to itself.

    No function calls itself and there are no threads, so each allocation has one fixed place.
    """

    def __init__(self, functions: Sequence[Function]) -> None:
        self.functions, self.stack_bytes = functions, 0
        self.numbers = {function.name: number for number, function in enumerate(functions)}
        self._signatures: dict[bytes, int] = {}

    def write(self) -> bytes:
        definitions = [
            binary.Definition(
                self.number_signature(function.parameters, VOID),
                _FunctionWriter(self, function).write(),
                function.name if function.is_exported else None,
            )
            for function in self.functions
        ]
        return binary.encode_module(self._signatures, definitions)

    def number_signature(self, parameters: Iterable[Value], result: Type) -> int:
        results = [] if result == VOID else [part_type(result)]
        signature = binary.encode_signature([part_type(x.type) for x in parameters], results)
        return self._signatures.setdefault(signature, len(self._signatures))


class _FunctionWriter:
    """Turns one function's instructions into an assembler's steps."""

    def __init__(self, module: ModuleWriter, function: Function) -> None:
        self._module, self._function = module, function
        self._assembler = Assembler([part_type(x.type) for x in function.parameters])
        self._vectors = Vectors(self._assembler)
        names = (parameter.detail for parameter in function.parameters)
        self._parameters = dict(zip(names, self._assembler.parameters, strict=True))
        self._parts: dict[Value, Parts] = {}
        self._fresh_loads: set[Value] = set()  # those since which nothing can have been stored

    def write(self) -> bytes:
        self._write_all([*self._function.opening, *self._function.body])
        return self._assembler.finish()

    def _write_all(self, instructions: list[Value]) -> None:
        self._fresh_loads.clear()
        for value in instructions:
            if value.type == VOID:
                self._write_statement(value)
            elif not _is_written_on_demand(value):
                self._parts[value] = self._translate(value)
        self._fresh_loads.clear()

    def _get(self, value: Value) -> Parts:
        """Returns a value's parts. Constants and addresses are written when they are first used."""
        if value not in self._parts:
            self._parts[value] = self._translate(value)
        return self._parts[value]

    def _write_statement(self, value: Value) -> None:
        assembler, first = self._assembler, value.operands[0]
        match value.opcode:
            case "set":
                new = value.operands[1]
                if first not in self._parts:
                    self._parts[first] = self._copy(new)
                    return
                for variable, part in zip(self._parts[first], self._get(new), strict=True):
                    assembler.assign(variable, part)
            case "store":
                self._store(*value.operands)
            case "when":
                with assembler.block(binary.IF, *self._get(first)):
                    self._write_all(value.detail)
            case "loop":
                body, again = value.detail
                entry = (
                    nullcontext() if first.number else assembler.block(binary.IF, *self._get(first))
                )
                with entry, assembler.block(binary.LOOP):
                    self._write_all(body)
                    assembler.act(b"", binary.REPEAT_IF, *self._get(again))
            case "call":
                self._call(value)
            case opcode:
                assert opcode == "prefetch", opcode  # only a hint, which WebAssembly cannot give

    def _translate(self, value: Value) -> Parts:
        vectors, type, operands, get = self._vectors, value.type, value.operands, self._get
        match value.opcode:
            case "constant" if value.number is None:
                return vectors.constant_lanes(value.detail, type)
            case "constant" if value.number is not None:
                return vectors.constant(value.number, type)
            case "get":
                return self._copy(operands[0], type)
            case "load" | "load_volatile":
                self._fresh_loads.add(value)
                return self._load(operands[0], type)
            case "multiply_add":
                product = vectors.apply("mul", type, get(operands[0]), get(operands[1]))
                return vectors.apply("add", type, product, get(operands[2]))
            case "spread":
                return self._spread(operands[0], type)
            case "parameter":
                return [self._parameters[value.detail]]
            case "select":
                return self._select(*operands)
            case "convert":
                return vectors.convert(get(operands[0]), operands[0].type, type)
            case "reinterpret":
                return vectors.reinterpret(get(operands[0]), operands[0].type, type)
            case "lane":
                return vectors.lane(get(operands[0]), operands[0].type, value.detail)
            case "shuffle":
                return vectors.shuffle(operands[0].type, list(map(get, operands)), value.detail)
            case "vector":
                return vectors.join(list(map(get, operands)), type)
            case "shl" | "shr" if type.width > 1 and operands[1].number is not None:
                return vectors.shift(value.opcode, type, get(operands[0]), operands[1].number)
            case "flush":
                size = vectors.apply("abs", type, get(operands[0]))
                least = vectors.constant(_LEAST_NORMAL[type.kind], type)
                is_tiny = vectors.apply("lt", type, size, least)
                return vectors.select(type, is_tiny, vectors.constant(0, type), get(operands[0]))
            case "load_first_lanes":
                scalar, step = Type(type.kind), count_lane_bytes(type)
                lanes = [self._load(operands[0], scalar, n * step) for n in range(value.detail)]
                lanes += [vectors.constant(0, scalar)] * (type.width - value.detail)
                return vectors.join(lanes, type)
            case "address":
                base, offset = self._locate(value)
                return self._add_to_pointer([base], offset)
            case "allocate":
                (element, length), start = value.detail, self._module.stack_bytes
                self._module.stack_bytes += length * count_parts(element) * VECTOR_BYTES
                return self._add_to_pointer([self._assembler.literal(binary.GET_STACK)], start)
            case "call":
                return [self._call(value)]
        return vectors.apply(value.opcode, operands[0].type, *map(get, operands))

    def _copy(self, value: Value, type: Type | None = None) -> Parts:
        held = part_type(type or value.type)
        return [self._assembler.read(held, b"", part) for part in self._get(value)]

    def _select(self, condition: Value, yes: Value, no: Value) -> Parts:
        get, type = self._get, yes.type
        if condition.opcode in _LIMITS and type.is_float and type.width > 1:
            left, right = condition.operands
            if left.type == type and (get(left), get(right)) == (get(no), get(yes)):
                return self._vectors.apply(_LIMITS[condition.opcode], type, get(no), get(yes))
        return self._vectors.select(type, get(condition), get(yes), get(no))

    def _spread(self, scalar: Value, type: Type) -> Parts:
        """Spreads a scalar over a vector, if possible by loading it again in one instruction."""
        load, lane = (scalar.operands[0], scalar.detail) if scalar.opcode == "lane" else (scalar, 0)
        if load not in self._fresh_loads:
            return self._vectors.spread(self._get(scalar), type)
        (base, offset), size = self._locate(load.operands[0]), count_lane_bytes(type)
        code = binary.LOAD_VECTOR[size] + _encode_offset(offset + lane * size)
        return [self._assembler.read(V128, code, base)] * count_parts(type)

    def _load(self, address: Value, type: Type, beyond: int = 0) -> Parts:
        base, offset = self._locate(address)
        if type.width > 1:
            code = binary.LOAD_VECTOR[_count_part_bytes(type)]
        else:
            code = binary.LOAD_BYTE if type.kind == "i8" else SCALAR["load", scalar_kind(type.kind)]
        offsets = (offset + beyond + part * VECTOR_BYTES for part in range(count_parts(type)))
        read, held = self._assembler.read, part_type(type)
        return [read(held, code + _encode_offset(start), base) for start in offsets]

    def _store(self, address: Value, value: Value) -> None:
        (base, offset), size = self._locate(address), _count_part_bytes(value.type)
        if value.type.width > 1:
            code, lane = binary.STORE_VECTOR[size], b"\0" if size < VECTOR_BYTES else b""
        else:
            code, lane = SCALAR["store", scalar_kind(value.type.kind)], b""
        for number, part in enumerate(self._get(value)):
            place = _encode_offset(offset + number * VECTOR_BYTES)
            self._assembler.act(b"", code + place + lane, base, part)
        self._fresh_loads.clear()

    def _call(self, call: Value) -> Step:
        function, *arguments = call.operands
        steps = [self._get(argument)[0] for argument in arguments]
        if function.opcode == "function":
            code = binary.CALL + encode_unsigned(self._module.numbers[function.detail])
        else:  # a function's address is its place in the host's table
            signature = self._module.number_signature(arguments, call.type)
            code = binary.CALL_INDIRECT + encode_unsigned(signature) + b"\0"
            steps += self._get(function)
        self._fresh_loads.clear()
        return self._assembler.act(b"" if call.type == VOID else part_type(call.type), code, *steps)

    def _locate(self, address: Value) -> tuple[Step, int]:
        """Splits an address into a pointer, which its neighbours share, and a fixed offset."""
        if address.opcode != "address":
            return self._get(address)[0], 0
        vectors, (pointer, index) = self._vectors, address.operands
        terms: list[tuple[Value, int]] = []
        offset = _collect_terms(index, count_lane_bytes(Type(address.detail[0])), terms)
        base = self._get(pointer)
        # The terms that change least come first, so that their sum leaves the inner loops.
        for term, factor in sorted(terms, key=lambda term: self._get(term[0])[0].depth):
            low = vectors.convert(self._get(term), INDEX, WORD)
            scaled = vectors.apply("mul", WORD, low, vectors.constant(factor, WORD))
            base = vectors.apply("add", POINTER, base, scaled)
        return self._add_to_pointer(base, min(0, offset))[0], max(0, offset)

    def _add_to_pointer(self, pointer: Parts, distance: int) -> Parts:
        if not distance:
            return pointer
        return self._vectors.apply("add", POINTER, pointer, self._vectors.constant(distance, WORD))


def _is_written_on_demand(value: Value) -> bool:
    """Tells whether a value waits for its first use. Most indexes are only parts of addresses."""
    if value.opcode in ("add", "mul"):
        return value.type == INDEX
    return value.opcode in ("address", "cell")


def _collect_terms(index: Value, factor: int, terms: list[tuple[Value, int]]) -> int:
    """Adds the varying terms of `factor` × `index` to `terms`, and returns the constant one."""
    if index.number is not None:
        return int(index.number) * factor
    if index.opcode == "add":
        left, right = index.operands
        return _collect_terms(left, factor, terms) + _collect_terms(right, factor, terms)
    if index.opcode == "mul" and (number := index.operands[1].number) is not None:
        return _collect_terms(index.operands[0], factor * int(number), terms)
    terms.append((index, factor))
    return 0


def _count_part_bytes(type: Type) -> int:
    return min(VECTOR_BYTES, type.width * count_lane_bytes(type))


def _encode_offset(offset: int) -> bytes:
    """Encodes the offset of a load or a store, after a byte that promises no alignment."""
    return b"\0" + encode_unsigned(offset)
