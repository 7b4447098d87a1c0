"""Writes a recorded kernel as the text of LLVM IR."""

import struct
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import count

from nnspec.engines.native.ir import BITS, Function, Type, Value, round_to_kind

ATTRIBUTES = 'nounwind "no-builtins"'  # a kernel calls no library

# Each opcode's instruction for integers, and for floats.
_BINARY = {
    "add": ("add", "fadd contract"),
    "sub": ("sub", "fsub contract"),
    "mul": ("mul", "fmul contract"),
    "div": ("udiv", "fdiv"),
    "rem": ("urem",),
    "and": ("and",),
    "or": ("or",),
    "xor": ("xor",),
    "shl": ("shl",),
    "shr": ("lshr",),
    "lt": ("icmp slt", "fcmp olt"),
    "le": ("icmp sle", "fcmp ole"),
    "gt": ("icmp sgt", "fcmp ogt"),
    "ge": ("icmp sge", "fcmp oge"),
    "eq": ("icmp eq", "fcmp oeq"),
}
_INTRINSICS = {"multiply_add": "fmuladd", "abs": "fabs", "sqrt": "sqrt", "copysign": "copysign"}
# Instructions that need only their operands' text, and the text of their own `type`.
_TEMPLATES = {
    "get": "load {type}, {0}",
    "set": "store {1}, {0}",
    "select": "select {0}, {1}, {2}",
    "neg": "fneg {0}",
    "reinterpret": "bitcast {0} to {type}",
    "load_volatile": "load volatile {type}, {0}",
    "load_atomic": "load atomic {type}, {0} acquire, align 8",
    "store_atomic": "store atomic {1}, {0} release, align 8",
    "add_atomic": "atomicrmw add {0}, {1} release",
}


def write_module(functions: Iterable[Function], triple: str) -> str:
    """Returns the functions as a module for the system that `triple` names."""
    declarations: dict[str, None] = {}
    texts = [_FunctionWriter(declarations).write(function, triple) for function in functions]
    return "\n".join([*declarations, *texts])


class _Names(dict[Value, str]):
    """Holds the text that stands for each value. Constants and parameters spell themselves."""

    def __missing__(self, value: Value) -> str:
        if value.opcode == "parameter":
            return f'%"{value.detail}"'
        if value.opcode == "function":
            return f"@{value.detail}"
        kind, width = value.type
        if value.number is None:
            return _format_vector(value.detail, kind)
        text = _format_number(value.number, kind)
        return text if width == 1 else f"splat ({kind} {text})"


class _FunctionWriter:
    """Writes one function, and adds the intrinsics that it calls to the `declarations`."""

    def __init__(self, declarations: dict[str, None]) -> None:
        self._declarations, self._names, self._numbers = declarations, _Names(), count()
        self._allocations: list[str] = []  # which LLVM keeps in registers only if they come first
        self._lines: list[str] = []

    def write(self, function: Function, triple: str) -> str:
        self._write_all(function.opening)
        restore = self._flush_denormals(triple) if function.flushes_denormals else None
        self._write_all(function.body)
        if restore:
            restore()
        parameters = ", ".join(
            f"{_spell(x.type)} {'noalias ' * (x.detail in function.unaliased)}{self._names[x]}"
            for x in function.parameters
        )
        linkage = "" if function.is_exported else "internal "
        attributes = ATTRIBUTES if function.may_inline else f"noinline {ATTRIBUTES}"
        body = "\n".join([*self._allocations, *self._lines, "  ret void"])
        return f"define {linkage}void @{function.name}({parameters}) {attributes} {{\n{body}\n}}\n"

    def _write_all(self, instructions: list[Value]) -> None:
        for value in instructions:
            match value.opcode:
                case "when" | "loop":
                    self._write_branches(value)
                case "cell":
                    self._names[value] = self._allocate(value.detail, 1)
                case "allocate":
                    self._names[value] = self._allocate(*value.detail)
                case "flush":  # the processor does that, in a function that asks it to
                    self._names[value] = self._names[value.operands[0]]
                case _ if value.type.kind == "void":
                    self._lines.append(f"  {self._translate(value)}")
                case _:
                    self._names[value] = self._assign(self._translate(value))

    def _write_branches(self, value: Value) -> None:
        number, is_loop = next(self._numbers), value.opcode == "loop"
        top, end = (
            f"{stem}{number}" for stem in (("top", "end") if is_loop else ("then", "after"))
        )
        labels = f"label %{top}, label %{end}"
        self._lines += [f"  br {self._typed(value.operands[0])}, {labels}", f"{top}:"]
        self._write_all(value.detail[0] if is_loop else value.detail)
        leave = f"{self._typed(value.detail[1])}, {labels}" if is_loop else f"label %{end}"
        self._lines += [f"  br {leave}", f"{end}:"]

    def _translate(self, value: Value) -> str:
        """Returns the instruction that gives the value, after writing any that lead up to it."""
        opcode, operands, first = value.opcode, value.operands, value.operands[0]
        if opcode in _BINARY:
            name = _BINARY[opcode][first.type.is_float]
            return f"{name} {self._typed(first)}, {self._names[operands[1]]}"
        texts, type = list(map(self._typed, operands)), _spell(value.type)
        if opcode in _TEMPLATES:
            return _TEMPLATES[opcode].format(*texts, type=type)
        match opcode:
            case "address":
                kind, is_within = value.detail
                return f"getelementptr {'inbounds ' * is_within}{kind}, {texts[0]}, {texts[1]}"
            case "load":
                return f"load {type}, {texts[0]}, align {_alignment(value.type)}"
            case "store":
                return f"store {texts[1]}, {texts[0]}, align {_alignment(operands[1].type)}"
            case "spread":
                vector = self._assign(f"insertelement {type} poison, {texts[0]}, i32 0")
                mask = f"<{value.type.width} x i32> zeroinitializer"
                return f"shufflevector {type} {vector}, {type} poison, {mask}"
            case "vector":
                instruction = f"insertelement {type} poison, {texts[0]}, i32 0"
                for lane, text in enumerate(texts[1:], 1):
                    vector = self._assign(instruction)
                    instruction = f"insertelement {type} {vector}, {text}, i32 {lane}"
                return instruction
            case "lane":
                return f"extractelement {texts[0]}, i32 {value.detail}"
            case "shuffle":
                second = texts[1] if texts[1:] else f"{_spell(first.type)} poison"
                return f"shufflevector {texts[0]}, {second}, {_format_mask(*value.detail)}"
            case "convert":
                return f"{_choose_conversion(first.type, value.type)} {texts[0]} to {type}"
            case "call":
                return f"call {type} {self._names[first]}({', '.join(texts[1:])})"
            case "compare_and_swap":
                outcome = self._assign(f"cmpxchg {', '.join(texts)} acq_rel monotonic")
                return f"extractvalue {{i64, i1}} {outcome}, 1"
            case "prefetch":  # to read data, into the second level of cache
                arguments = [texts[0], "i32 0", "i32 2", "i32 1"]
                return self._call_intrinsic("void", "prefetch.p0", arguments)
            case "load_first_lanes":
                lanes = [lane < value.detail for lane in range(value.type.width)]
                mask = f"<{len(lanes)} x i1> {_format_vector(lanes, 'i1')}"
                name = f"masked.load.{_spell_as_suffix(value.type)}.p0"
                return self._call_intrinsic(type, name, [texts[0], mask, f"{type} zeroinitializer"])
        name = f"{_INTRINSICS[opcode]}.{_spell_as_suffix(value.type)}"
        return self._call_intrinsic(type, name, texts)

    def _typed(self, value: Value) -> str:
        return f"{_spell(value.type)} {self._names[value]}"

    def _assign(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"  {name} = {instruction}")
        return name

    def _allocate(self, type: Type, length: int) -> str:
        name = f"%v{next(self._numbers)}"
        self._allocations.append(f"  {name} = alloca {_spell(type)}, i32 {length}, align 64")
        return name

    def _call_intrinsic(self, result: str, name: str, arguments: Sequence[str]) -> str:
        """Declares one of LLVM's own functions, and returns the instruction that calls it."""
        types = [x[: x.index(">") + 1] if x[0] == "<" else x[: x.index(" ")] for x in arguments]
        self._declarations[f"declare {result} @llvm.{name}({', '.join(types)})"] = None
        return f"call {result} @llvm.{name}({', '.join(arguments)})"

    def _flush_denormals(self, triple: str) -> Callable[[], None] | None:
        """Has the processor treat denormals as zero if it can, and returns what undoes that."""

        def call(name: str, argument: str) -> None:
            self._lines.append(f"  {self._call_intrinsic('void', name, [argument])}")

        if triple.startswith("x86_64"):
            place = f"ptr {self._allocate(Type('i32'), 1)}"

            def set_mode(mode: str) -> None:
                self._lines.append(f"  store i32 {mode}, {place}, align 4")
                call("x86.sse.ldmxcsr", place)

            call("x86.sse.stmxcsr", place)
            saved = self._assign(f"load i32, {place}, align 4")
            set_mode(self._assign(f"or i32 {saved}, {0x8040}"))
            return lambda: set_mode(saved)
        if triple.startswith(("aarch64", "arm64")):
            saved = self._assign(self._call_intrinsic("i64", "aarch64.get.fpcr", []))
            flushing = self._assign(f"or i64 {saved}, {1 << 24}")
            call("aarch64.set.fpcr", f"i64 {flushing}")
            return lambda: call("aarch64.set.fpcr", f"i64 {saved}")
        return None


@cache
def _spell(type: Type) -> str:
    return type.kind if type.width == 1 else f"<{type.width} x {type.kind}>"


@cache
def _spell_as_suffix(type: Type) -> str:
    """Returns the type as the names of LLVM's intrinsics spell it, such as `v8f32`."""
    element = f"{'f' if type.is_float else 'i'}{BITS[type.kind]}"
    return element if type.width == 1 else f"v{type.width}{element}"


def _alignment(type: Type) -> int:
    return 8 if type.kind == "ptr" else BITS[type.kind] // 8


def _choose_conversion(old: Type, new: Type) -> str:
    wider = BITS[new.kind] > BITS[old.kind]
    return {
        (True, True): "fpext" if wider else "fptrunc",
        (True, False): "fptosi",
        (False, True): "uitofp" if old.kind == "i1" else "sitofp",
        (False, False): "zext" if wider else "trunc",
    }[old.is_float, new.is_float]


@cache
def _format_mask(*lanes: int) -> str:
    return f"<{len(lanes)} x i32> {_format_vector(lanes, 'i32')}"


def _format_vector(numbers: Iterable[float], kind: str) -> str:
    return f"<{', '.join(f'{kind} {_format_number(number, kind)}' for number in numbers)}>"


def _format_number(number: float, kind: str) -> str:
    number = round_to_kind(number, kind)
    if kind in ("float", "double"):  # LLVM reads either from the bits of the equal double
        return f"0x{struct.pack('>d', number).hex().upper()}"
    return str(number)
