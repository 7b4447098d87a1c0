"""Records a kernel as typed instructions, through Python's operators, `for` and `with`.

The record knows no processor. Its control flow is only nested `when`s and loops, so `llvm.py` can
write it as LLVM IR, and `wasm/` as WebAssembly.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, cast

BITS = {"i1": 1, "i8": 8, "i32": 32, "i64": 64, "float": 32, "double": 64}

# Each group's comment gives its operands, and then any `detail`.
Opcode: TypeAlias = Literal[
    # These are known from the start, and are in no function's body.
    "constant",  # none; each lane's number, unless all are the value's `number`
    "parameter",  # none; its name
    "function",  # none; the name of the function whose address this is
    # Two operands of one type. Integers compare with their signs, and divide and shift without.
    "add", "sub", "mul", "div", "rem", "and", "or", "xor", "shl", "shr", "copysign",
    "lt", "le", "gt", "ge", "eq",
    # One operand.
    "neg", "abs", "sqrt", "convert", "reinterpret", "spread", "flush",
    "multiply_add",  # a, b and c of a × b + c, which may be rounded once or twice
    "select",  # the condition, and the values where it holds and where it does not
    "vector",  # a scalar for each lane
    "lane",  # a vector; the lane's number
    "shuffle",  # one or two vectors; the chosen lanes
    "cell",  # none; the type that it holds
    "get", "set",  # a cell, and for `set` its new value
    "allocate",  # none; a type and a count
    "address",  # a pointer and an index; the elements' kind, and whether it is within the array
    "load", "load_volatile", "prefetch",  # an address
    "load_first_lanes",  # an address; how many lanes to load, beside zeros
    "store",  # an address and a value
    # An address, and any values. Only a processor that has threads is given these.
    "load_atomic", "store_atomic", "add_atomic", "compare_and_swap",
    "call",  # a function's address, and the arguments
    "when",  # the condition; the body
    "loop",  # the condition to begin; the body, and the condition to repeat it
]  # fmt: skip


class Type(NamedTuple):
    kind: str
    width: int = 1

    @property
    def is_float(self) -> bool:
        return self.kind in ("float", "double")


BOOL, WORD, INDEX, DOUBLE, POINTER = map(Type, ("i1", "i32", "i64", "double", "ptr"))
VOID = Type("void")

T = TypeVar("T")
Index: TypeAlias = "int | Value"
Operand: TypeAlias = "float | Value"
Binary: TypeAlias = "Callable[[Value, Operand], Value]"


def _make_arithmetic_method(opcode: Opcode, swap: bool = False) -> Binary:
    def method(self: Value, other: Operand) -> Value:
        a, b = self._broadcast_with(other)
        if swap:
            a, b = b, a
        if (opcode, b.number) == ("mul", 1) or (opcode, b.number, a.type) == ("add", 0, INDEX):
            return a
        return self.code.emit(opcode, a.type, a, b)

    return method


def _make_comparison_method(opcode: Opcode) -> Binary:
    def method(self: Value, other: Operand) -> Value:
        a, b = self._broadcast_with(other)
        return self.code.emit(opcode, Type("i1", a.type.width), a, b)

    return method


@dataclass(eq=False, repr=False, slots=True)
class Value:
    """An instruction, and the scalar or vector that it gives.

    In arithmetic, scalars and Python's numbers are broadcast.
    """

    code: Code
    opcode: Opcode
    type: Type
    operands: tuple[Value, ...] = ()
    detail: Any = None
    number: float | None = None  # a constant's value, if all its lanes have the same

    __add__ = __radd__ = _make_arithmetic_method("add")
    __mul__ = __rmul__ = _make_arithmetic_method("mul")
    __sub__ = _make_arithmetic_method("sub")
    __rsub__ = _make_arithmetic_method("sub", swap=True)
    __truediv__ = __floordiv__ = _make_arithmetic_method("div")
    __rtruediv__ = _make_arithmetic_method("div", swap=True)
    __mod__ = _make_arithmetic_method("rem")
    __and__ = _make_arithmetic_method("and")
    __or__ = _make_arithmetic_method("or")
    __xor__ = _make_arithmetic_method("xor")
    __lshift__, __rshift__ = _make_arithmetic_method("shl"), _make_arithmetic_method("shr")
    __lt__, __le__ = _make_comparison_method("lt"), _make_comparison_method("le")
    __gt__, __ge__ = _make_comparison_method("gt"), _make_comparison_method("ge")
    equals = _make_comparison_method("eq")
    with_sign_of = _make_arithmetic_method("copysign")

    def __neg__(self) -> Value:
        return self.code.emit("neg", self.type, self)

    def __abs__(self) -> Value:
        return self.code.emit("abs", self.type, self)

    def __invert__(self) -> Value:
        return self ^ 1

    def __bool__(self) -> bool:
        raise TypeError("a value is known only when the kernel runs")

    def _broadcast_with(self, other: Operand) -> tuple[Value, Value]:
        if not isinstance(other, Value):
            return self, self.code.constant(other, self.type)
        width = max(self.type.width, other.type.width)
        return self.spread(width), other.spread(width)

    def sqrt(self) -> Value:
        return self.code.emit("sqrt", self.type, self)

    def flush_denormals(self) -> Value:
        """Returns the value with denormals as zero, even on a processor that would keep them."""
        return self.code.emit("flush", self.type, self)

    def choose(self, yes: Operand, no: Operand) -> Value:
        """Returns `yes` in the lanes where this condition holds, and `no` in the others."""
        a, b = self.code.broadcast_operands(yes, no, width=self.type.width)
        return self.code.emit("select", a.type, self.spread(a.type.width), a, b)

    def at_most(self, limit: Operand) -> Value:
        """Returns the smaller of the value and the limit. NaN stays NaN."""
        return (self > limit).choose(limit, self)

    def at_least(self, limit: Operand) -> Value:
        return (self < limit).choose(limit, self)

    def to(self, kind: str) -> Value:
        """Converts the value. An integer has a sign as it becomes a float, but not as it widens."""
        if kind == self.type.kind:
            return self
        new = Type(kind, self.type.width)
        if self.number is not None:
            return self.code.constant(self.number, new)
        return self.code.emit("convert", new, self)

    def reinterpret_bits_as(self, kind: str) -> Value:
        return self.code.emit("reinterpret", Type(kind, self.type.width), self)

    def spread(self, width: int) -> Value:
        if self.type.width == width:
            return self
        if self.number is not None:
            return self.code.constant(self.number, Type(self.type.kind, width))
        return self.code.emit("spread", Type(self.type.kind, width), self)

    def lane(self, number: int) -> Value:
        if self.type.width == 1:
            return self
        return self.code.emit("lane", Type(self.type.kind), self, detail=number)

    def shuffle(self, lanes: Sequence[int], other: Value | None = None) -> Value:
        """Returns a vector of the chosen lanes. Numbers past this vector's width index `other`."""
        if len(lanes) == 1:
            return self.lane(lanes[0])
        vectors = (self,) if other is None else (self, other)
        return self.code.emit("shuffle", Type(self.type.kind, len(lanes)), *vectors, detail=lanes)


class Cell:
    """A variable that loops may change. It lasts only as long as the loop or `when` around it."""

    def __init__(self, first: Value) -> None:
        self._code, self._type = first.code, first.type
        self._place = self._code.emit("cell", POINTER, detail=first.type)
        self.value = first

    @property
    def value(self) -> Value:
        return self._code.emit("get", self._type, self._place)

    @value.setter
    def value(self, new: Value) -> None:
        self._code.emit("set", VOID, self._place, new.spread(self._type.width))


@dataclass(eq=False)
class Function:
    """A function of a kernel. It returns nothing, and never calls itself."""

    name: str
    parameters: Sequence[Value]
    is_exported: bool = False
    may_inline: bool = True
    # Denormals are slow, and arise in momentum. A processor that can treats them as zero.
    flushes_denormals: bool = False
    unaliased: Collection[str] = ()  # parameters to whose memory no other pointer leads
    opening: list[Value] = field(default_factory=list)  # what `emit_once` puts before the body
    body: list[Value] = field(default_factory=list)


class Code:
    """A kernel that is being recorded. Instructions go to the innermost open function."""

    def __init__(self) -> None:
        self._functions: list[Function] = []
        self._open: list[tuple[Function, dict[object, Any]]] = []  # with the results of `emit_once`
        self._instructions: list[Value] = []
        self._numbers = count()
        self._subroutines: dict[object, Value] = {}

    def take_functions(self) -> list[Function]:
        """Returns the finished functions and forgets them, since an emitter outlives its writer."""
        functions, self._functions = self._functions, []
        return functions

    @contextmanager
    def define(self, function: Function) -> Iterator[None]:
        """Records the enclosed instructions as the function's body."""
        self._open.append((function, {}))
        with self._record_into(function.body):
            yield
        self._functions.append(self._open.pop()[0])

    @contextmanager
    def _record_into(self, instructions: list[Value]) -> Iterator[list[Value]]:
        outer, self._instructions = self._instructions, instructions
        yield instructions
        self._instructions = outer

    def parameter(self, name: str, type: Type) -> Value:
        """Returns the parameter of this name, of whichever function uses the value."""
        return Value(self, "parameter", type, (), name)

    def address_of_function(self, name: str) -> Value:
        return Value(self, "function", POINTER, (), name)

    def call(self, result: Type, function: Value, *arguments: Value) -> Value:
        return self.emit("call", result, function, *arguments)

    def call_subroutine(
        self, key: object, emit_body: Callable[..., None], *arguments: Value
    ) -> None:
        """Calls the function for `key`. The first call writes it, by `emit_body(*parameters)`."""
        if key not in self._subroutines:
            name = self.make_unique_name("subroutine")
            self._subroutines[key] = self.address_of_function(name)
            parameters = [self.parameter(f"p{n}", x.type) for n, x in enumerate(arguments)]
            with self.define(Function(name, parameters)):
                emit_body(*parameters)
        self.call(VOID, self._subroutines[key], *arguments)

    def make_unique_name(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    def emit(self, opcode: Opcode, type: Type, *operands: Value, detail: Any = None) -> Value:
        value = Value(self, opcode, type, operands, detail)
        self._instructions.append(value)
        return value

    def emit_once(self, key: object, make: Callable[[], T]) -> T:
        """Returns the result of `make`, which is emitted once per `key` at the function's start."""
        function, remembered = self._open[-1]
        if key not in remembered:
            with self._record_into(function.opening):
                remembered[key] = make()
        return cast(T, remembered[key])

    def allocate_on_stack(self, type: Type, length: int) -> Value:
        return self.emit("allocate", POINTER, detail=(type, length))

    def constant(self, number: float, type: Type) -> Value:
        return Value(self, "constant", type, (), None, number)

    def make_constant_vector(self, numbers: Sequence[float], kind: str) -> Value:
        if len(numbers) == 1:
            return self.constant(numbers[0], Type(kind))
        return Value(self, "constant", Type(kind, len(numbers)), (), numbers)

    def index(self, number: Index) -> Value:
        return number if isinstance(number, Value) else self.constant(number, INDEX)

    def vector(self, scalars: Sequence[Value]) -> Value:
        if len(scalars) == 1:
            return scalars[0]
        return self.emit("vector", Type(scalars[0].type.kind, len(scalars)), *scalars)

    def broadcast_operands(self, *operands: Operand, width: int = 1) -> list[Value]:
        """Returns the operands as values of one type and width."""
        types = [operand.type for operand in operands if isinstance(operand, Value)]
        common = Type(types[0].kind, max(width, *[type.width for type in types]))
        return [
            x.spread(common.width) if isinstance(x, Value) else self.constant(x, common)
            for x in operands
        ]

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self._record_into([]) as body:
            yield
        self.emit("when", VOID, condition, detail=body)

    @contextmanager
    def emit_while_loop(
        self, condition: Callable[[], Value], holds: bool = False
    ) -> Iterator[None]:
        """Emits a `while` loop. With `holds`, the test before the first iteration is skipped."""
        first = self.constant(1, BOOL) if holds else condition()
        with self._record_into([]) as body:
            yield
            again = condition()
        self.emit("loop", VOID, first, detail=(body, again))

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


def round_to_kind(number: float, kind: str) -> float:
    """Returns the number as a constant of this kind holds it. An integer wraps, and has a sign."""
    if kind == "double":
        return number
    if kind == "float":
        return ctypes.c_float(number).value
    half = 1 << BITS[kind] - 1
    return (int(number) + half) % (2 * half) - half
