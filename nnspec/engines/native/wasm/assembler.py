"""Assembles one WebAssembly function from steps that name their operands.

A browser first runs code much as it is written, and allows a function only so many locals. So the
assembler does a repeated step once, moves out of a loop what the loop does not change, drops what
nothing reads, and uses a local again after its last reader.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from nnspec.engines.native.wasm import binary
from nnspec.engines.native.wasm.binary import encode_list, encode_unsigned


@dataclass(eq=False, repr=False, slots=True)
class Step:
    """An instruction with its operands, and the scalar or the 128-bit vector that it gives."""

    code: bytes
    operands: Sequence[Step] = ()
    type: bytes = b""  # of its result, if it has one
    depth: int = 0  # the number of blocks that it is within
    is_needed: bool = False
    push: bytes = b""  # the code that puts its result on the stack
    body: list[Step] | None = None  # if it opens a block
    last_reads: tuple[Step, ...] = ()  # the results that nothing reads after this step


class Assembler:
    """Collects the steps of a function that has parameters of these types."""

    def __init__(self, parameters: Sequence[bytes]) -> None:
        self._blocks: list[list[Step]] = [[]]
        self._known: dict[tuple[bytes, tuple[Step, ...]], Step] = {}
        self._locals = list(parameters)
        self._free: defaultdict[bytes, list[bytes]] = defaultdict(list)  # locals, by their type
        numbers = map(encode_unsigned, range(len(parameters)))
        self.parameters = [self.literal(binary.LOCAL_GET + number) for number in numbers]

    def literal(self, code: bytes) -> Step:
        """Returns a step that needs no local, since its short code is repeated at each use."""
        if (code, ()) not in self._known:
            self._known[code, ()] = Step(code, is_needed=True, push=code)
        return self._known[code, ()]

    def compute(self, type: bytes, code: bytes, *operands: Step) -> Step:
        """Adds a step that depends only on its operands, in the outermost block that has them."""
        step = self._known.get((code, operands))
        if step is None:
            depth = max([operand.depth for operand in operands], default=0)
            step = self._known[code, operands] = Step(code, operands, type, depth)
            self._blocks[depth].append(step)
        return step

    def read(self, type: bytes, code: bytes, *operands: Step) -> Step:
        """Adds a step that must keep its place, such as a load. With no code, it makes a copy."""
        step = Step(code, operands, type, len(self._blocks) - 1)
        self._blocks[-1].append(step)
        return step

    def act(self, type: bytes, code: bytes, *operands: Step) -> Step:
        """Adds a step that has an effect, such as a store, and so is never dropped."""
        step = self.read(type, code, *operands)
        step.is_needed = True
        return step

    def assign(self, variable: Step, new: Step) -> None:
        """Overwrites the result of a step, which only copies made by `read` may then read."""
        self.act(b"", binary.LOCAL_SET, variable, new)

    @contextmanager
    def block(self, code: bytes, *operands: Step) -> Iterator[None]:
        """Puts the enclosed steps within the loop or the `if` that `code` opens."""
        self._blocks.append([])
        yield
        body = self._blocks.pop()
        self.act(b"", code, *operands).body = body

    def finish(self) -> bytes:
        """Returns the function's body in the binary format."""
        [steps], parts = self._blocks, list[bytes]()
        _mark_needed_steps(steps, [])
        self._encode(steps, parts)
        declared = encode_list(b"\1" + type for type in self._locals[len(self.parameters) :])
        return declared + b"".join(parts)

    def _encode(self, steps: list[Step], parts: list[bytes]) -> None:
        for step in steps:
            if not step.is_needed:
                continue
            if step.code is binary.LOCAL_SET:
                variable, new = step.operands
                parts += new.push, step.code, variable.push[1:]
            else:
                parts += [operand.push for operand in step.operands]
                parts.append(step.code)
            if step.body is not None:
                self._encode(step.body, parts)
            for finished in step.last_reads:
                self._free[finished.type].append(finished.push[1:])
            if step.type:
                local = self._take_local(step.type)
                step.push = binary.LOCAL_GET + local
                parts += binary.LOCAL_SET, local
        parts.append(binary.END)

    def _take_local(self, type: bytes) -> bytes:
        if free := self._free[type]:
            return free.pop()
        self._locals.append(type)
        return encode_unsigned(len(self._locals) - 1)


def _mark_needed_steps(steps: list[Step], enclosing: list[Step]) -> None:
    """Goes backwards, to find the steps whose results are read, and the last reader of each.

    A result that is read within a deeper block is held until that block ends, since it may repeat.
    """
    enclosing.append(Step(b""))
    for step in reversed(steps):
        if step.is_needed:
            enclosing[-1] = step
            if step.body is not None:
                _mark_needed_steps(step.body, enclosing)
            for operand in step.operands:
                if not operand.is_needed:
                    operand.is_needed = True
                    enclosing[operand.depth].last_reads += (operand,)
    enclosing.pop()
