"""The arrays that a kernel reads and writes, and the vectors in which it sees them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from nnspec.engines.native.ir import INDEX, POINTER, VOID, WORD, Code, Function, Index, Type, Value
from nnspec.engines.native.scope import Scope
from nnspec.formula import Formula


@dataclass(frozen=True)
class Lanes:
    """How a SIMD vector's lanes are used: for `units` of a layer, or for parallel `copies`."""

    kind: str
    units: int
    copies: int = 1  # the networks of some restarts in training, and examples in prediction
    accumulators: int = 12  # vector registers that a product may fill with sums

    @property
    def type(self) -> Type:
        return Type(self.kind, self.units * self.copies)

    def round_up_to_whole_vectors(self, count: int) -> int:
        return -(-count // self.units) * self.units

    def only(self, valid: int, vector: Value, rest: float = 0.0) -> Value:
        """Returns the vector with every unit after the first `valid` set to `rest`."""
        vector = vector.spread(self.type.width)
        if valid == self.units:
            return vector
        mask = vector.code.make_constant_vector([unit < valid for unit in range(self.units)], "i1")
        return mask.choose(vector, rest)

    def reduce_units(
        self, vector: Value, combine: Callable[[Value, Value], Value] = Value.__add__
    ) -> Value:
        """Reduces a vector's units, by a sum or by `combine`, to one value for each copy."""
        while vector.type.width > self.copies:
            half = vector.type.width // 2
            vector = combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
        return vector

    def make_unit_index_vector(self, code: Code, first: Index) -> Value:
        """Returns the number of each unit in the vector that starts at `first`."""
        return code.make_constant_vector(range(self.units), "i32") + code.index(first).to("i32")


@dataclass(frozen=True)
class Buffer:
    """A view of rows in a kernel's array. Each element has `copies` adjacent values."""

    pointer: Value
    kind: str
    copies: int = 1
    lanes: int = 1  # the width of `vector`
    start: Index = 0
    stride: int = 0

    def row(self, number: Index) -> Buffer:
        return self.offset_by(number * self.stride) if self.stride else self

    def offset_by(self, distance: Index) -> Buffer:
        start = self.start + distance
        return Buffer(self.pointer, self.kind, self.copies, self.lanes, start, self.stride)

    def address(self, index: Index, is_within: bool = True) -> Value:
        code = self.pointer.code
        offset = code.index((self.start + index) * self.copies)
        return code.emit("address", POINTER, self.pointer, offset, detail=(self.kind, is_within))

    def load(self, index: Index, width: int) -> Value:
        return self.pointer.code.emit("load", Type(self.kind, width), self.address(index))

    def load_first_lanes(self, index: Index, width: int, count: int) -> Value:
        """Loads a vector that has zeros after its first lanes, and reads nothing past those."""
        type = Type(self.kind, width)
        return self.pointer.code.emit("load_first_lanes", type, self.address(index), detail=count)

    def each(self, index: Index) -> Value:
        """Loads the element at `index`, as a vector with a lane for each network or example."""
        if self.copies == 1 < self.lanes <= 4 and isinstance(place := self.start + index, int):
            # LLVM sees through the store of a whole vector, and a short shuffle beats a load.
            lane = place % self.lanes
            return self.vector(index - lane).lane(lane)
        return self.load(index, self.copies)

    def vector(self, index: Index) -> Value:
        return self.load(index, self.lanes)

    def gather(self, indexes: Value) -> Value:
        """Loads the value at each lane's own index."""
        lanes = [self.load(indexes.lane(lane).to("i64"), 1) for lane in range(indexes.type.width)]
        return self.pointer.code.vector(lanes)

    def prefetch(self, index: Index) -> None:
        """Asks the processor to cache the element at `index`, which may be past the array's end."""
        self.pointer.code.emit("prefetch", VOID, self.address(index, is_within=False))

    def store_first_lanes(self, index: Index, vector: Value, count: int) -> None:
        """Stores only the first lanes of a vector, in pieces that are powers of two."""
        done = 0
        while done < count:
            width = 1 << (count - done).bit_length() - 1
            self.put(index + done, vector.shuffle(range(done, done + width)))
            done += width

    def put(self, index: Index, value: Value) -> None:
        value = value.to(self.kind).spread(max(value.type.width, self.copies))
        self.pointer.code.emit("store", VOID, self.address(index), value)


class Memory:
    """Names a kernel's arrays and registers as the emitters ask for them.

    A register is a double for each network, which Python reads and writes by name. Every function
    takes a table of the arrays' addresses.
    """

    def __init__(self, code: Code, lanes: Lanes, arrays: Sequence[str]) -> None:
        self.code, self.lanes, self.arrays = code, lanes, tuple(arrays)
        self.slots: dict[str, int] = {}
        self.settings: dict[str, float] = {}
        self.table = code.parameter("table", POINTER)
        self._prefixes: dict[int, tuple[str, Formula]] = {}

    @contextmanager
    def function(
        self, name: str, *numbers: str, shared: bool = False, flushes_denormals: bool = False
    ) -> Iterator[list[Value]]:
        """Emits a function of the table and some integers.

        Its body takes the arrays as arguments, which is how LLVM learns that they do not overlap.
        That promise is withheld if other threads write to them meanwhile.
        """
        code, values = self.code, [self.code.parameter(number, INDEX) for number in numbers]
        body = Function(
            f"{name}.body",
            [self.table, *values, *map(self.pointer, self.arrays)],
            may_inline=False,
            flushes_denormals=flushes_denormals,
            unaliased=() if shared else set(self.arrays) - {"halt"},
        )
        with code.define(Function(name, [self.table, *values], is_exported=True)):
            table = Buffer(self.table, "ptr")
            pointers = [table.each(index) for index in range(len(self.arrays))]
            code.call(VOID, code.address_of_function(body.name), self.table, *values, *pointers)
        with code.define(body):
            yield values

    def pointer(self, array: str) -> Value:
        return self.code.parameter(array, POINTER)

    def make_plain_buffer(self, array: str, kind: str, stride: int = 0, copies: int = 1) -> Buffer:
        return Buffer(self.pointer(array), kind, copies, stride=stride)

    def units(self, array: str, start: Index = 0, stride: int = 0, kind: str = "") -> Buffer:
        """Returns a buffer over the named array, whose loads fill every lane of a vector."""
        lanes = self.lanes
        pointer = self.pointer(array)
        return Buffer(pointer, kind or lanes.kind, lanes.copies, lanes.type.width, start, stride)

    def make_buffer_shared_by_copies(self, array: str, kind: str, start: Index = 0) -> Buffer:
        """Returns a buffer over an array that holds one set of values for all the copies."""
        return Buffer(self.pointer(array), kind, 1, self.lanes.units, start)

    def make_register_buffer(self, *names: str) -> Buffer:
        """Returns a buffer over the named registers, giving new names consecutive slots."""
        for name in names:
            self.slots.setdefault(name, len(self.slots))
        buffer = self.make_plain_buffer("registers", "double", copies=self.lanes.copies)
        return replace(buffer, start=self.slots[names[0]])

    def __getitem__(self, name: str) -> Value:
        return self.make_register_buffer(name).each(0)

    def __setitem__(self, name: str, value: Value) -> None:
        self.make_register_buffer(name).put(0, value)

    def argument(self, name: str, value: float | None = None) -> Value:
        """Reads a register that is the same for every network, and fixed while a function runs."""
        if value is not None:
            self.settings[name] = value
        return self.code.emit_once(name, lambda: self.make_register_buffer(name).load(0, 1))

    def read_integer_register(self, name: str) -> Value:
        return self.argument(name).to("i64")

    def make_formula_scope(self, formula: Formula, without: str = "") -> Scope:
        """Returns a `Scope` for the formula, with its settings loaded from registers.

        Those named in `without` are left out.
        """
        # The formula is kept, so that its identity cannot pass to another.
        prefix, _ = self._prefixes.setdefault(id(formula), (f"f{len(self._prefixes)}", formula))

        def read_settings() -> Scope:
            fixed = {name: value for name, value in formula.settings.items() if name != without}
            settings = {name: self.argument(f"{prefix}:{name}", fixed[name]) for name in fixed}
            return Scope(self.code, formula).given("double", settings)

        return self.code.emit_once(prefix, read_settings)

    def make_scope_in_precision(self, formula: Formula, kind: str) -> Scope:
        """Returns the formula's `Scope` with its settings converted to the precision `kind`."""
        scope = self.make_formula_scope(formula)
        return self.code.emit_once((id(scope), kind), lambda: scope.converted_to(Type(kind)))

    def read_halt_flag(self) -> Value:
        return self.code.emit("load_volatile", WORD, self.pointer("halt")) > 0
