"""The machine's cores and memory."""

import mmap
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")


SPARE_BYTES = 2**28  # loading Arrow takes half of it


def has_spare_memory() -> bool:
    """Whether the process may still grow, which `ulimit -v` and its kin can forbid."""
    try:
        mmap.mmap(-1, SPARE_BYTES).close()  # it is never touched, so it costs nothing
    except (OSError, MemoryError):
        return False
    return True


def require_spare_memory() -> None:
    """Call this before Arrow or LLVM, which abort or hang where Python would raise MemoryError."""
    if not has_spare_memory():
        raise MemoryError


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def overlapped(work: Callable[[Item], Answer], items: Iterable[Item]) -> Iterator[Answer]:
    """`map` on threads. It draws only a few items ahead, so a stream stays a stream."""
    cores = available_cores()
    begun: deque[Future[Answer]] = deque()
    with ThreadPoolExecutor(cores) as threads:
        for item in items:
            begun.append(threads.submit(work, item))
            if len(begun) > cores:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
