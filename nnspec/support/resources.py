"""The machine's cores and memory, and the threads that share them.

A browser gives Python one core and no threads, so there all work is done by its caller.
"""

import math
import mmap
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from contextvars import copy_context
from threading import Condition, Lock, Thread, local
from typing import Generic, TypeVar

Item = TypeVar("Item")
Returned = TypeVar("Returned")
Position = tuple[int, ...]  # an item's index in each of the maps around it


_MOST_AHEAD = 8  # items; more would only wait in memory for the one thread that takes them
_MANY_ROWS = 100_000  # with fewer, threads mostly wait for one another
SPARE_BYTES = 2**28  # loading Arrow takes half of it
IN_BROWSER = sys.platform == "emscripten"  # under Pyodide, which has no threads and no processes

_limiting_blas = Lock()


def has_spare_memory() -> bool:
    """Whether the process may still grow, which `ulimit -v` and its kin can forbid."""
    if IN_BROWSER:  # whose memory would really be taken, and never given back
        return True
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
    if IN_BROWSER:
        return 1
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def available_cores() -> int:
    """Counts the cores that the process can keep busy, which a container's CPU quota limits.

    The first call takes some 50 ms, so work that may be brief uses `visible_cores`.
    """
    if visible_cores() == 1:
        return 1
    import joblib

    return int(joblib.cpu_count())


def measure_seconds_since(began: float) -> float:
    """Returns the time since a reading of `perf_counter`, and at least one tick of that clock.

    A browser's clock may tick only once a millisecond, so brief work seems to take no time.
    """
    return max(time.perf_counter() - began, 1e-3 if IN_BROWSER else 1e-9)


def measure_thread_seconds() -> float:
    """Returns the processor time that the calling thread has taken, from an arbitrary start."""
    return time.perf_counter() if IN_BROWSER else time.thread_time()


def limit_blas_threads(stack: ExitStack) -> None:
    """Limits BLAS to one thread until `stack` closes, as each core trains its own network.

    The limit applies to the whole process, and only the thread that set it can lift it. So this
    does nothing while another run holds the limit.
    """
    if not IN_BROWSER and _limiting_blas.acquire(blocking=False):
        stack.callback(_limiting_blas.release)
        from threadpoolctl import threadpool_limits

        stack.enter_context(threadpool_limits(1, "blas"))


def overlapped(
    work: Callable[[Item], Returned], items: Iterable[Item], cores: int | None = None
) -> Iterator[Returned]:
    """`map` on threads. It draws only a few items ahead, so a stream stays a stream."""
    if IN_BROWSER:
        yield from map(work, items)
        return
    cores = cores or min(visible_cores(), _MOST_AHEAD)
    begun: deque[Future[Returned]] = deque()
    with ThreadPoolExecutor(cores) as threads:
        for item in items:
            begun.append(threads.submit(work, item))
            if len(begun) > cores:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()


def map_over_rows(
    work: Callable[[Item], Returned], items: Sequence[Item], rows: int
) -> list[Returned]:
    """Does work that passes over this many rows in NumPy, on threads if that repays their start."""
    is_worthwhile = rows >= _MANY_ROWS and len(items) > 1 and has_spare_memory()
    return list(overlapped(work, items) if is_worthwhile else map(work, items))


class Cores:
    """Shares the processor's cores among nested maps.

    Each thread at work holds one core, and a core that falls spare goes at once to a waiting item.
    So no more folds or trials are in memory than there are cores.
    """

    def __init__(self, count: int, on_failure: Callable[[], None]) -> None:
        self.spare = 0 if IN_BROWSER else count - 1  # the first caller holds one
        self.changed = Condition()
        self._on_failure = on_failure
        self._at_work: set[Position] = set()
        # For each map whose items wait, what starts one more thread on them.
        self._wanting: dict[Position, Callable[[], None]] = {}
        self._thread = local()

    @property
    def position(self) -> Position:
        """The position of the item on which the calling thread works."""
        return getattr(self._thread, "position", ())

    @property
    def at_hand(self) -> int:
        """How many cores the calling thread may use: its own, and those that are spare."""
        return 1 + max(0, self.spare)

    @property
    def innermost(self) -> set[Position]:
        """The items at work that have none at work within them."""
        return self._at_work - {position[:-1] for position in self._at_work}

    @property
    def front(self) -> Position:
        """The innermost of the earliest items at work."""
        return min(self._at_work, key=lambda position: (*position, math.inf), default=())

    def map(self, work: Callable[[Item], Returned], items: Sequence[Item]) -> list[Returned]:
        """Calls `work` on each item. The items start in order, and the answers keep it."""
        outer, context = self.position, copy_context()  # new threads keep the allowance
        waiting = deque((*outer, index) for index in range(len(items)))
        answers: dict[int, Returned] = {}
        failures: list[BaseException] = []
        threads: list[Thread] = []
        serving = 1

        def recruit() -> None:
            nonlocal serving
            self.spare, serving = self.spare - 1, serving + 1
            threads.append(Thread(target=context.copy().run, args=(serve, take()), daemon=True))
            threads[-1].start()

        def take() -> Position:
            position = waiting.popleft()
            self._at_work.add(position)
            if not waiting:
                del self._wanting[outer]
            return position

        def take_next(finished: Position | None) -> Position | None:
            # One step under the lock, so that `front` never skips an item that is about to start.
            nonlocal serving
            with self.changed:
                self._at_work -= {finished}
                self.changed.notify_all()
                if failures:
                    waiting.clear()
                    self._wanting.pop(outer, None)
                position = take() if waiting else None
                if position is None:
                    serving -= 1
                    self.spare += serving > 0  # the last one's core goes back to the caller
                while self.spare > 0 and self._wanting:
                    self._wanting[min(self._wanting)]()
                return position

        def serve(position: Position | None) -> None:
            while position:
                self._thread.position = position
                try:
                    answers[position[-1]] = work(items[position[-1]])
                except BaseException as failure:
                    failures.append(failure)
                    self._on_failure()
                position = take_next(position)

        with self.changed:
            if waiting:
                self._wanting[outer] = recruit
            first = take_next(None)
        serve(first)
        for thread in threads:
            thread.join()
        self._thread.position = outer
        if failures:
            raise failures[0]
        return [answers[index] for index in range(len(items))]


class Background(Generic[Returned]):
    """Runs `work` on a thread that, unlike an executor's, does not keep the process alive.

    Where there are no threads, the work is done at once.
    """

    def __init__(self, work: Callable[[], Returned]) -> None:
        self._future: Future[Returned] = Future()
        self._thread = Thread(target=self._deliver, args=[work], daemon=True)
        if IN_BROWSER:
            self._thread.run()
        else:
            self._thread.start()

    def wait(self, seconds: float | None = None) -> bool:
        """Waits for the thread to end, and says whether it has."""
        # Ctrl-C in the middle of `join` can leave a live thread marked as ended.
        is_done = bool(wait([self._future], seconds).done)
        if is_done and not IN_BROWSER:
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
