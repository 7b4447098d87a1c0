"""Writes LLVM IR as text, through Python's operators, `for` and `with`."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

BITS = {"i1": 1, "i8": 8, "i32": 32, "i64": 64, "float": 32, "double": 64, "ptr": 64}
ATTRIBUTES = 'nounwind "no-builtins"'  # a kernel calls no library


class Type(NamedTuple):
    kind: str
    width: int = 1

    def __str__(self) -> str:
        return self.kind if self.width == 1 else f"<{self.width} x {self.kind}>"

    @property
    def is_float(self) -> bool:
        return self.kind in ("float", "double")

    @property
    def intrinsic_suffix(self) -> str:
        """The type as the names of LLVM's intrinsics spell it, such as `v8f32`."""
        element = f"{'f' if self.is_float else 'i'}{BITS[self.kind]}"
        return element if self.width == 1 else f"v{self.width}{element}"


BOOL, WORD, INDEX, DOUBLE, POINTER = map(Type, ("i1", "i32", "i64", "double", "ptr"))
VOID = Type("void")

T = TypeVar("T")
Index: TypeAlias = "int | Value"
Operand: TypeAlias = "float | Value"
Binary: TypeAlias = "Callable[[Value, Operand], Value]"


def _make_arithmetic_method(whole: str, real: str = "", swap: bool = False) -> Binary:
    def method(self: Value, other: Operand) -> Value:
        a, b = (
            self.code.broadcast_operands(other, self)
            if swap
            else self.code.broadcast_operands(self, other)
        )
        if (whole, b.number) == ("mul", 1) or (whole, b.number, a.type) == ("add", 0, INDEX):
            return a
        return self.code.emit(a.type, f"{real if a.type.is_float else whole} {a}, {b.name}")

    return method


def _make_comparison_method(whole: str, real: str) -> Binary:
    def method(self: Value, other: Operand) -> Value:
        a, b = self.code.broadcast_operands(self, other)
        test = f"fcmp {real}" if a.type.is_float else f"icmp {whole}"
        return self.code.emit(Type("i1", a.type.width), f"{test} {a}, {b.name}")

    return method


@dataclass(frozen=True, eq=False)
class Value:
    """An LLVM scalar or vector. In arithmetic, scalars and Python's numbers are broadcast."""

    code: Code
    name: str
    type: Type
    number: float | None = None  # a constant's value

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    __add__ = __radd__ = _make_arithmetic_method("add", "fadd contract")
    __mul__ = __rmul__ = _make_arithmetic_method("mul", "fmul contract")
    __sub__ = _make_arithmetic_method("sub", "fsub contract")
    __rsub__ = _make_arithmetic_method("sub", "fsub contract", swap=True)
    __truediv__, __rtruediv__ = (
        _make_arithmetic_method("", "fdiv"),
        _make_arithmetic_method("", "fdiv", swap=True),
    )
    __floordiv__, __mod__ = _make_arithmetic_method("udiv"), _make_arithmetic_method("urem")
    __and__, __or__, __xor__ = (
        _make_arithmetic_method("and"),
        _make_arithmetic_method("or"),
        _make_arithmetic_method("xor"),
    )
    __lshift__, __rshift__ = _make_arithmetic_method("shl"), _make_arithmetic_method("lshr")
    __lt__, __le__ = _make_comparison_method("slt", "olt"), _make_comparison_method("sle", "ole")
    __gt__, __ge__ = _make_comparison_method("sgt", "ogt"), _make_comparison_method("sge", "oge")
    equals = _make_comparison_method("eq", "oeq")

    def __neg__(self) -> Value:
        return self.code.emit(self.type, f"fneg {self}")

    def __abs__(self) -> Value:
        return self.code.call_intrinsic("fabs", self)

    def __invert__(self) -> Value:
        return self ^ 1

    def __bool__(self) -> bool:
        raise TypeError("a value is known only when the kernel runs")

    def choose(self, yes: Operand, no: Operand) -> Value:
        """Returns `yes` in the lanes where this condition holds, and `no` in the others."""
        a, b = self.code.broadcast_operands(yes, no, width=self.type.width)
        return self.code.emit(a.type, f"select {self.spread(a.type.width)}, {a}, {b}")

    def at_most(self, limit: Operand) -> Value:
        """Returns the smaller of the value and the limit. NaN stays NaN."""
        return (self > limit).choose(limit, self)

    def at_least(self, limit: Operand) -> Value:
        return (self < limit).choose(limit, self)

    def to(self, kind: str) -> Value:
        old, new = self.type, Type(kind, self.type.width)
        if self.number is not None:
            return self.code.constant(self.number, new)
        if old == new:
            return self
        wider = BITS[kind] > BITS[old.kind]
        conversion = {
            (True, True): "fpext" if wider else "fptrunc",
            (True, False): "fptosi",
            (False, True): "uitofp" if old.kind == "i1" else "sitofp",
            (False, False): "zext" if wider else "trunc",
        }[old.is_float, new.is_float]
        return self.code.emit(new, f"{conversion} {self} to {new}")

    def reinterpret_bits_as(self, kind: str) -> Value:
        new = Type(kind, self.type.width)
        return self.code.emit(new, f"bitcast {self} to {new}")

    def spread(self, width: int) -> Value:
        if self.type.width == width:
            return self
        if self.number is not None:
            return self.code.constant(self.number, Type(self.type.kind, width))
        return self.code.vector([self], width).shuffle([0] * width)

    def lane(self, number: int) -> Value:
        if self.type.width == 1:
            return self
        return self.code.emit(Type(self.type.kind), f"extractelement {self}, i32 {number}")

    def shuffle(self, lanes: Sequence[int], other: Value | None = None) -> Value:
        """Returns a vector of the chosen lanes. Numbers past this vector's width index `other`."""
        if len(lanes) == 1:
            return self.lane(lanes[0])
        second = f"{self.type} poison" if other is None else other
        mask = self.code.make_constant_vector(lanes, "i32")
        type = Type(self.type.kind, len(lanes))
        return self.code.emit(type, f"shufflevector {self}, {second}, {mask}")


class Cell:
    """A variable that loops may change. LLVM keeps it in a register."""

    def __init__(self, first: Value) -> None:
        self._type, self._place = first.type, first.code.allocate_on_stack(first.type)
        self.value = first

    @property
    def value(self) -> Value:
        return self._place.code.emit(self._type, f"load {self._type}, {self._place}")

    @value.setter
    def value(self, new: Value) -> None:
        self._place.code.emit_statement(f"store {new.spread(self._type.width)}, {self._place}")


@dataclass
class _OpenFunction:
    opening: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    remembered: dict[object, Any] = field(default_factory=dict)


class Code:
    """An LLVM module that is being written. Instructions go to the innermost open function."""

    def __init__(self) -> None:
        self._texts: dict[str, None] = {}
        self._open: list[_OpenFunction] = []
        self._numbers = count()
        self._subroutines: dict[object, str] = {}

    def __str__(self) -> str:
        return "\n".join(self._texts)

    @contextmanager
    def function(self, signature: str) -> Iterator[None]:
        self._open.append(_OpenFunction())
        yield
        done = self._open.pop()
        body = "\n".join([*done.opening, *done.lines, "  ret void"])
        self._texts[f"define {signature} {ATTRIBUTES} {{\n{body}\n}}\n"] = None

    def call_subroutine(
        self, key: object, emit_body: Callable[..., None], *arguments: Value
    ) -> None:
        """Calls the function for `key`. The first call writes it, by `emit_body(*parameters)`."""
        if key not in self._subroutines:
            name = self._subroutines[key] = self.make_unique_name("@subroutine")
            parameters = [Value(self, self.make_unique_name("%p"), x.type) for x in arguments]
            with self.function(f"internal void {name}({', '.join(map(str, parameters))})"):
                emit_body(*parameters)
        self.call(VOID, self._subroutines[key], *arguments)

    def make_unique_name(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    def emit_statement(self, instruction: str) -> None:
        self._open[-1].lines.append(f"  {instruction}")

    def emit(self, type: Type, instruction: str) -> Value:
        name = self.make_unique_name("%v")
        self.emit_statement(f"{name} = {instruction}")
        return Value(self, name, type)

    def emit_once(self, key: object, make: Callable[[], T]) -> T:
        """Returns the result of `make`, which is emitted once per `key` at the function's start."""
        function = self._open[-1]
        if key not in function.remembered:
            lines, function.lines = function.lines, function.opening
            function.remembered[key] = make()
            function.lines = lines
        return cast(T, function.remembered[key])

    def allocate_on_stack(self, type: Type, length: int = 1) -> Value:
        allocation = f"alloca {type}, i32 {length}, align 64"
        return self.emit_once(object(), lambda: self.emit(POINTER, allocation))

    def constant(self, number: float, type: Type) -> Value:
        text = _format_number_literal(number, type.kind)
        return Value(self, text if type.width == 1 else f"splat ({type.kind} {text})", type, number)

    def make_constant_vector(self, numbers: Sequence[float], kind: str) -> Value:
        if len(numbers) == 1:
            return self.constant(numbers[0], Type(kind))
        elements = ", ".join(f"{kind} {_format_number_literal(number, kind)}" for number in numbers)
        return Value(self, f"<{elements}>", Type(kind, len(numbers)))

    def index(self, number: Index) -> Value:
        return number if isinstance(number, Value) else self.constant(number, INDEX)

    def vector(self, scalars: Sequence[Value], width: int) -> Value:
        if width == 1:
            return scalars[0]
        result = Value(self, "poison", Type(scalars[0].type.kind, width))
        for lane, scalar in enumerate(scalars):
            result = self.emit(result.type, f"insertelement {result}, {scalar}, i32 {lane}")
        return result

    def broadcast_operands(self, *operands: Operand, width: int = 1) -> list[Value]:
        """Returns the operands as values of one type and width."""
        types = [operand.type for operand in operands if isinstance(operand, Value)]
        common = Type(types[0].kind, max(width, *(type.width for type in types)))
        return [
            x.spread(common.width) if isinstance(x, Value) else self.constant(x, common)
            for x in operands
        ]

    def call(self, result: Type, name: str, *arguments: Value) -> Value:
        """Emits a call, and declares the function if it is one of LLVM's intrinsics."""
        if name.startswith("@llvm."):
            types = ", ".join(str(argument.type) for argument in arguments)
            self._texts[f"declare {result} {name}({types})"] = None
        instruction = f"call {result} {name}({', '.join(map(str, arguments))})"
        if result != VOID:
            return self.emit(result, instruction)
        self.emit_statement(instruction)
        return Value(self, "", VOID)

    def call_intrinsic(self, name: str, *operands: Operand) -> Value:
        values = self.broadcast_operands(*operands)
        return self.call(values[0].type, f"@llvm.{name}.{values[0].type.intrinsic_suffix}", *values)

    def _start_basic_block(self, name: str) -> None:
        self._open[-1].lines.append(f"{name}:")

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        then, after = self.make_unique_name("then"), self.make_unique_name("after")
        self.emit_statement(f"br {condition}, label %{then}, label %{after}")
        self._start_basic_block(then)
        yield
        self.emit_statement(f"br label %{after}")
        self._start_basic_block(after)

    @contextmanager
    def emit_while_loop(
        self, condition: Callable[[], Value], holds: bool = False
    ) -> Iterator[None]:
        """Emits a `while` loop. With `holds`, the test before the first iteration is skipped."""
        top, end = self.make_unique_name("top"), self.make_unique_name("end")
        first = self.constant(1, BOOL) if holds else condition()
        self.emit_statement(f"br {first}, label %{top}, label %{end}")
        self._start_basic_block(top)
        yield
        self.emit_statement(f"br {condition()}, label %{top}, label %{end}")
        self._start_basic_block(end)

    def range(self, start: Index, stop: Index, step: int = 1, unroll: int = 1) -> Iterator[Index]:
        """Emits a loop, or up to `unroll` copies of its body where the bounds are known."""
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= step * unroll:
            yield from range(start, stop, step)
            return
        counter = Cell(self.index(start))
        with self.emit_while_loop(lambda: counter.value < stop, isinstance(stop - start, int)):
            current = counter.value
            yield current
            counter.value = current + step

    def tile_loop(self, total: int, size: int, unroll: int = 1) -> Iterator[tuple[Index, int]]:
        """Emits a loop over `total` items in tiles of `size`, yielding each start and length."""
        whole = total - total % size
        for start in self.range(0, whole, size, unroll):
            yield start, size
        if whole < total:
            yield whole, total - whole

    def smaller(self, a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b)
        return self.index(a).at_most(b)


def _format_number_literal(number: float, kind: str) -> str:
    if not Type(kind).is_float:
        half = 1 << BITS[kind] - 1
        return str((int(number) + half) % (2 * half) - half)
    if kind == "float":  # LLVM wants the double that equals the rounded value
        number = ctypes.c_float(number).value
    return f"0x{struct.pack('>d', number).hex().upper()}"
