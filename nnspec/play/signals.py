"""The signals that end the live page: Ctrl-C, a request to stop, and a closed terminal."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

ENDING = [getattr(signal, x) for x in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, x)]


@contextmanager
def ending_by(end: Callable[[], None]) -> Iterator[None]:
    """Calls `end` at the first such signal. Later ones do nothing, so that the work is rescued."""

    def handle(*_: object) -> None:
        for number in ENDING:
            signal.signal(number, lambda *_: None)  # SIG_IGN would complain of one that is pending
        end()

    earlier = {number: signal.signal(number, handle) for number in ENDING}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            if signal.getsignal(number) is handle:
                signal.signal(number, handler)
