"""Runs WebAssembly kernels within Pyodide, on the memory that holds NumPy's arrays.

A kernel imports the memory itself, and not a view of it, so addresses stay true as it grows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from nnspec.diagnostics import error
from nnspec.engines.native.ir import Code
from nnspec.engines.native.wasm.binary import VECTOR_BYTES
from nnspec.engines.native.wasm.writer import ModuleWriter


class Processor:
    """WebAssembly, as the processor that kernels are written for. The browser optimises them."""

    vector_bits = 8 * VECTOR_BYTES
    accumulators = 12
    has_threads = False

    def write(self, code: Code, thorough: bool = False) -> "Module":
        writer = ModuleWriter(code.take_functions())
        return Module(writer.write(), writer.stack_bytes)


@dataclass(frozen=True)
class Module:
    """A kernel in WebAssembly's binary format, with the size of the stack that it needs."""

    binary: bytes
    stack_bytes: int

    def load(self) -> "Library":
        return _load(self)

    def listing(self, form: str) -> str:
        raise error("no-kernel", f"the kernel is WebAssembly, which cannot be shown as `{form}`")


class Library:
    """An instance of a module, which stays for as long as any of its functions is held."""

    def __init__(self, module: Module) -> None:
        from js import Object, WebAssembly
        from pyodide.ffi import JsException, to_js
        from pyodide_js import _module as runtime

        self._stack = np.empty(module.stack_bytes + VECTOR_BYTES, np.uint8)
        start = self._stack.ctypes.data + -self._stack.ctypes.data % VECTOR_BYTES
        host = {"table": runtime.wasmTable, "memory": runtime.memory, "stack": start}
        imports = to_js({"host": host}, dict_converter=Object.fromEntries)
        try:
            compiled = WebAssembly.Module.new(to_js(module.binary))
            self._exports = WebAssembly.Instance.new(compiled, imports).exports
        except JsException as fault:  # as for a browser without SIMD, or too long a function
            raise OSError(fault.message) from fault

    def function(self, name: str) -> Callable[[int], None]:
        export = getattr(self._exports, name)

        def call(table: int, library: Library = self) -> None:  # which holds the stack
            export(table)

        return call


_load = lru_cache(maxsize=64)(Library)
