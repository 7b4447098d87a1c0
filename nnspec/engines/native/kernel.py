"""Puts a kernel together: chooses its vectors, emits its module, and compiles it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nnspec.encoding.examples import Examples
from nnspec.engines.native.epochs import Epochs
from nnspec.engines.native.ir import BITS, INDEX, VOID, WORD, Code
from nnspec.engines.native.jit import Module, Processor
from nnspec.engines.native.layout import Batching, Layout
from nnspec.engines.native.memory import Buffer, Lanes, Memory
from nnspec.engines.referee import Referee
from nnspec.engines.task import Task
from nnspec.engines.update_rule import Update

ARRAYS = (
    *("registers", "halt", "team", "clock"),
    *("rows", "order", "bounds", "curves", "losses", "workspace", "joined"),
    *("weights", "kept", "gradients", "paces"),
    *("targets", "actual", "decoders", "importance"),
)
TINY_WEIGHTS = 400
LEAST_SHARED_STEPS = 500  # in an epoch of all the restarts; fewer seldom repay a longer compile

Entry = Referee | Literal["present", "gradient"]


@dataclass(frozen=True)
class Source:
    """A kernel's IR, with what Python must know to call it."""

    module: Module
    layout: Layout
    arrays: tuple[str, ...]
    slots: dict[str, int]
    settings: dict[str, float]
    has_assistant: bool


def _is_tiny(task: Task) -> bool:
    """Whether a step waits on its own results, more than it works."""
    return task.batch == 1 and task.network.weight_count <= TINY_WEIGHTS


def networks_per_vector(task: Task, examples: Examples, processor: Processor) -> int:
    """Networks that share vectors waste no lanes, and hide each other's latency."""
    width = processor.vector_bits // (8 * np.dtype(task.dtype).itemsize)
    enough = max(width, LEAST_SHARED_STEPS / len(examples.inputs))
    return width if _is_tiny(task) and task.alike_restarts >= enough else 1


def lay_out(
    task: Task,
    examples: Examples,
    processor: Processor,
    networks: int,
    one_hot: bool,
    observed: bool,
) -> Layout:
    kind = "float" if task.dtype is np.float32 else "double"
    # Narrow vectors are quicker to add up, so a tiny network uses no more lanes than it fills.
    widest = max(2, task.network.inputs, *task.network.sizes.values())
    units = min(processor.vector_bits // BITS[kind], 1 << (widest - 1).bit_length())
    lanes = Lanes(kind, units if networks == 1 else 1, networks)
    return Layout(task, lanes, _batching(task, examples, observed), one_hot and networks == 1)


def _batching(task: Task, examples: Examples, observed: bool) -> Batching:
    count = len(examples.inputs)
    if task.batch is None:
        return Batching(count, max(2, count) if observed else None, observed)
    lengths = np.ones(1) if examples.starts is None else np.diff(examples.starts)
    usual, most = (
        min(count, int(task.batch * x)) for x in (np.ceil(lengths.mean()), lengths.max())
    )
    return Batching(usual, most, observed)


def emit(layout: Layout, entry: Entry, weighted: bool, processor: Processor) -> Source:
    optimiser = layout.task.optimiser
    states = [
        f"state{n}" for n in range(len(optimiser.own) if isinstance(optimiser, Update) else 0)
    ]
    feeds = [feed.name + end for feed in layout.feeds.values() for end in ("", ".indexes")]
    memory = Memory(Code(), layout.lanes, [*ARRAYS, *states, *feeds])
    epochs = Epochs(layout, memory, weighted)
    with memory.function("train", shared=epochs.is_shared), _flushing(memory.code, processor):
        if isinstance(entry, Referee):
            epochs.run(entry)
        else:
            getattr(epochs, entry)()
    if epochs.team.is_used:
        with memory.function("assist", shared=True), _flushing(memory.code, processor):
            epochs.team.emit_assistant()
    module = Module(str(memory.code), thorough=_is_tiny(layout.task))
    return Source(module, layout, memory.arrays, memory.slots, memory.settings, epochs.team.is_used)


@contextmanager
def _flushing(code: Code, processor: Processor) -> Iterator[None]:
    """Treats denormals as zero: momentum decays into them, and they can be very slow."""
    if processor.triple.startswith("x86_64"):
        place = Buffer(code.stack(WORD), "i32")
        code.call(VOID, "@llvm.x86.sse.stmxcsr", place.pointer)
        saved = place.each(0)
        place.put(0, saved | 0x8040)
        code.call(VOID, "@llvm.x86.sse.ldmxcsr", place.pointer)
        yield
        place.put(0, saved)
        code.call(VOID, "@llvm.x86.sse.ldmxcsr", place.pointer)
    elif processor.triple.startswith(("aarch64", "arm64")):
        saved = code.call(INDEX, "@llvm.aarch64.get.fpcr")
        code.call(VOID, "@llvm.aarch64.set.fpcr", saved | 1 << 24)
        yield
        code.call(VOID, "@llvm.aarch64.set.fpcr", saved)
    else:
        yield
