"""What the work in progress may use: the flag that halts it, its threads, and machine code.

The few places that start work set the allowance in a `with`, so no function between them and the
engines passes it on. A new thread has the default allowance, unless it runs in a copied context.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nnspec.support.resources import visible_cores


class Halt:
    """A request to stop work, which any thread may set and kernels read between batches."""

    def __init__(self) -> None:
        self.cell = np.zeros(1, np.int32)

    def set(self) -> None:
        self.cell[0] = 1

    def is_set(self) -> bool:
        return bool(self.cell[0])


class Halted(BaseException):
    """Unwinds halted work. Like KeyboardInterrupt, it passes a plugin's `except Exception`."""


@dataclass(frozen=True)
class Allowance:
    """A job's limits: its halt flag, its thread count and whether it may compile."""

    halt: Halt = field(default_factory=Halt)
    # Asked at each use, since training's other threads come and go. It never changes a result.
    count_threads: Callable[[], int] = visible_cores
    may_compile: bool = True


_current = ContextVar("allowance", default=Allowance())  # noqa: B039 (frozen)


def allowance() -> Allowance:
    """Returns the current job's halt flag, its thread count and whether it may compile."""
    return _current.get()


@contextmanager
def override_allowance(**changes: Any) -> Iterator[None]:
    """Overrides the named fields of the current `Allowance` within a `with` block."""
    token = _current.set(replace(allowance(), **changes))
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def until_halted(halt: Halt) -> Iterator[None]:
    """Abandons the `with` block, with no error, at its first `check_halt` after `halt` is set.

    Work outside such a block is never halted, so it can still make a result after Ctrl-C.
    """
    with override_allowance(halt=halt), suppress(Halted):
        yield


def check_halt() -> None:
    """Leaves the enclosing `until_halted` block if its flag is set. Long loops call it often."""
    if _current.get().halt.cell[0]:
        raise Halted
