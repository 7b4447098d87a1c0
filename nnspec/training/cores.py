"""Sharing the processor's cores among nested loops: folds of trials of restarts."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from threading import Lock, Thread
from typing import TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class Cores:
    """Each thread at work holds one core, and starts another thread whenever a core is spare.

    So loops may nest freely, and no more folds or trials are in memory than there are cores.
    """

    def __init__(self, count: int, on_failure: Callable[[], None]) -> None:
        self.spare = count - 1  # the first caller holds one
        self._on_failure = on_failure
        self._lock = Lock()

    def map(self, work: Callable[[Item], Answer], items: Sequence[Item]) -> list[Answer]:
        """`work` for each item. The items start in order, and the answers keep it."""
        waiting = deque(enumerate(items))
        answers: dict[int, Answer] = {}
        failures: list[BaseException] = []
        threads: list[Thread] = []

        def serve() -> None:
            while not failures:
                with self._lock:
                    if not waiting:
                        break
                    index, item = waiting.popleft()
                    if waiting and self.spare > 0:
                        self.spare -= 1
                        threads.append(_started(serve))
                try:
                    answers[index] = work(item)
                except BaseException as failure:
                    failures.append(failure)
                    self._on_failure()
            with self._lock:
                self.spare += 1

        serve()
        for thread in threads:  # the list may still grow
            thread.join()
        with self._lock:
            self.spare -= 1
        if failures:
            raise failures[0]
        return [answers[index] for index in range(len(items))]


def in_background(work: Callable[[], Answer]) -> Future[Answer]:
    """Starts `work` on a thread that, unlike an executor's, does not keep the process alive."""
    future: Future[Answer] = Future()

    def deliver() -> None:
        try:
            future.set_result(work())
        except BaseException as failure:
            future.set_exception(failure)

    _started(deliver)
    return future


def _started(target: Callable[[], None]) -> Thread:
    thread = Thread(target=target, daemon=True)
    thread.start()
    return thread
