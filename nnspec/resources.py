"""The machine's cores and memory."""

import mmap
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from threading import Thread
from typing import Generic, TypeVar

Item = TypeVar("Item")
Returned = TypeVar("Returned")


_MOST_AHEAD = 8  # items; more would only wait in memory for the one thread that takes them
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


def visible_cores() -> int:
    """Counts the cores that the process may run on, whatever share of their time it gets."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def available_cores() -> int:
    """Counts the cores that the process can keep busy, which a container's CPU quota limits.

    The first call takes some 50 ms, so work that may be brief uses `visible_cores`.
    """
    import joblib

    return int(joblib.cpu_count())


def overlapped(
    work: Callable[[Item], Returned], items: Iterable[Item], cores: int | None = None
) -> Iterator[Returned]:
    """`map` on threads. It draws only a few items ahead, so a stream stays a stream."""
    cores = cores or min(visible_cores(), _MOST_AHEAD)
    begun: deque[Future[Returned]] = deque()
    with ThreadPoolExecutor(cores) as threads:
        for item in items:
            begun.append(threads.submit(work, item))
            if len(begun) > cores:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()


class Background(Generic[Returned]):
    """Runs `work` on a thread that, unlike an executor's, does not keep the process alive."""

    def __init__(self, work: Callable[[], Returned]) -> None:
        self._future: Future[Returned] = Future()
        self._thread = Thread(target=self._deliver, args=[work], daemon=True)
        self._thread.start()

    def wait(self, seconds: float | None = None) -> bool:
        """Waits for the thread to end, and says whether it has."""
        # Ctrl-C in the middle of `join` can leave a live thread marked as ended.
        if is_done := bool(wait([self._future], seconds).done):
            self._thread.join()
        return is_done

    def result(self) -> Returned:
        self.wait()
        return self._future.result()

    def failure(self) -> BaseException | None:
        self.wait()
        return self._future.exception()

    def _deliver(self, work: Callable[[], Returned]) -> None:
        try:
            self._future.set_result(work())
        except BaseException as failure:
            self._future.set_exception(failure)
