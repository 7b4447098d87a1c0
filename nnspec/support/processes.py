"""Starting child processes safely, and the signals that end a command."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Ctrl-C, a request to stop, and a closed terminal.
_ENDING = [getattr(signal, x) for x in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, x)]


@contextmanager
def excluding_cwd_from_imports() -> Iterator[None]:
    """Keeps a new Python process from importing local files, such as a `random.py`."""
    earlier = os.environ.get("PYTHONSAFEPATH")
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        yield
    finally:
        del os.environ["PYTHONSAFEPATH"]
        os.environ.update({"PYTHONSAFEPATH": earlier} if earlier else {})


@contextmanager
def ignoring_terminal_signals() -> Iterator[None]:
    """Makes a process started in this block ignore the signals that the server handles."""
    # Only the main thread may set a handler. A notebook's widget may start a worker from another.
    numbers = _ENDING if threading.current_thread() is threading.main_thread() else []
    earlier = {x: signal.signal(x, signal.SIG_IGN) for x in numbers if x != signal.SIGTERM}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextmanager
def handling_exit_signals(end: Callable[[], None]) -> Iterator[None]:
    """Calls `end` at the first SIGINT, SIGTERM or SIGHUP in the block, and ignores later ones."""

    def handle(*_: object) -> None:
        for number in _ENDING:
            signal.signal(number, lambda *_: None)  # SIG_IGN would complain of one that is pending
        end()

    earlier = {number: signal.signal(number, handle) for number in _ENDING}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            if signal.getsignal(number) is handle:
                signal.signal(number, handler)
