"""Spreading work that releases the interpreter over the processor's cores."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")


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
