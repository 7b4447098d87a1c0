"""Compiles LLVM IR to machine code in this process. It is the only module that knows llvmlite."""

import ctypes
import sys
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from threading import RLock
from typing import Any

import llvmlite.binding as llvm

from nnspec.engines.native import cache as disk
from nnspec.engines.native.ir import Code
from nnspec.engines.native.llvm import write_module
from nnspec.support.resources import require_spare_memory
from nnspec.support.version import __version__

_lock = RLock()  # LLVM's objects share one context, which is not safe for threads


@dataclass(frozen=True)
class Processor:
    """A processor that LLVM writes machine code for."""

    triple: str
    name: str
    features: str = ""
    has_threads = True

    @property
    def vector_bits(self) -> int:
        features = self.features.split(",")
        return 512 if "+avx512f" in features else 256 if "+avx2" in features else 128

    @property
    def accumulators(self) -> int:
        return 24 if self.vector_bits == 512 else 12

    def write(self, code: Code, thorough: bool = False) -> "Module":
        return Module(write_module(code.take_functions(), self.triple), self, thorough)

    def target_machine(self) -> Any:
        """Returns a new LLVM target machine, since each execution engine takes ownership of one."""
        _initialise_llvm()
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(self.name, self.features, opt=2, jit=True)


@cache
def _initialise_llvm() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    if sys.platform == "win32":
        # Windows grows a stack page by page, so LLVM has a larger frame call this probe first.
        probe = ctypes.cast(ctypes.windll.ntdll["__chkstk"], ctypes.c_void_p)
        llvm.add_symbol("__chkstk", probe.value)


@cache
def host() -> Processor:
    """Describes this machine's processor. Raises OSError if generated code may not run here."""
    llvm.check_jit_execution()
    features = llvm.get_host_cpu_features().flatten()
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


@dataclass(frozen=True)
class Module:
    """A kernel's LLVM IR, and whether to run all of LLVM's optimisations on it.

    The emitter has done the vectorising and the unrolling. The pipeline still shortens a tiny
    network's chain of dependent instructions; for a larger one it only adds to the wait.
    """

    ir: str
    processor: Processor
    thorough: bool = False

    def load(self) -> "Library":
        with _lock:
            return _load(self)

    def listing(self, form: str) -> str:
        if form == "ir":
            return self.ir
        with _lock:
            machine = self.processor.target_machine()
            return str(machine.emit_assembly(self.parse_and_optimise(machine)))

    def parse_and_optimise(self, machine: Any) -> Any:
        module = llvm.parse_assembly(self.ir)
        module.triple, module.data_layout = self.processor.triple, str(machine.target_data)
        module.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
        builder = llvm.create_pass_builder(machine, options)
        if self.thorough:
            manager = builder.getModulePassManager()
        else:
            manager = llvm.create_new_module_pass_manager()
            manager.add_sroa_pass()
            manager.add_aggressive_dce_pass()
            manager.add_simplify_cfg_pass()
        manager.run(module, builder)
        return module


class Library:
    """Loaded machine code, which stays for as long as any of its functions is held."""

    def __init__(self, module: Module) -> None:
        require_spare_memory()
        machine = module.processor.target_machine()
        key = repr((module, __version__, llvm.llvm_version_info))
        code = disk.load_or_build_kernel(
            key, lambda: machine.emit_object(module.parse_and_optimise(machine))
        )
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self._address_of = cache(partial(_look_up_function_address, self._engine))

    def function(self, name: str) -> Any:
        """Returns the named machine-code function, which takes a pointer and releases the GIL."""
        function: Any = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._address_of(name))
        function.library = self
        return function


def _look_up_function_address(engine: Any, name: str) -> int:
    with _lock:
        return int(engine.get_function_address(name))


_load = lru_cache(maxsize=64)(Library)
