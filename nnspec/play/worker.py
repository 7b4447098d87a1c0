"""The process that compiles and trains, and the signals that end it and the server."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

from nnspec.play.folder import Folder
from nnspec.play.messages import Command, Message

# Ctrl-C, a request to stop, and a closed terminal.
_ENDING = [getattr(signal, x) for x in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, x)]


class WorkerProcess:
    """A `Worker` that is a process of its own, so that it can be killed."""

    def __init__(self, folder: Folder, plugins: tuple[Path, ...]) -> None:
        self._made_from, self.has_spoken = (folder, plugins), False
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        arguments = theirs, folder, plugins
        self._process = context.Process(target=_run_worker, args=arguments, daemon=True)
        with _excluding_cwd_from_imports(), _ignoring_terminal_signals():
            self._process.start()
        theirs.close()
        self._sender = ThreadPoolExecutor(1)  # a full pipe must not hold up the server

    def listen(self, hear: Callable[[Message | None], object]) -> None:
        """Starts a thread that calls `hear` with each message, and with None when they end."""

        def receive() -> None:
            with suppress(RuntimeError):  # the server's loop has closed
                with suppress(EOFError, OSError):
                    while True:
                        hear(self._pipe.recv())
                        self.has_spoken = True
                hear(None)

        Thread(target=receive, daemon=True).start()

    def send(self, command: Command) -> None:
        self._sender.submit(self._pipe.send, command)

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    def start_replacement_worker(self) -> "WorkerProcess":
        return WorkerProcess(*self._made_from)

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._sender.shutdown(wait=False, cancel_futures=True)


@contextmanager
def _excluding_cwd_from_imports() -> Iterator[None]:
    """Keeps a new Python process from importing local files, such as a `random.py`."""
    earlier = os.environ.get("PYTHONSAFEPATH")
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        yield
    finally:
        del os.environ["PYTHONSAFEPATH"]
        os.environ.update({"PYTHONSAFEPATH": earlier} if earlier else {})


@contextmanager
def _ignoring_terminal_signals() -> Iterator[None]:
    """Makes a process started in this block ignore the signals that the server handles."""
    earlier = {x: signal.signal(x, signal.SIG_IGN) for x in _ENDING if x != signal.SIGTERM}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _run_worker(pipe: Connection, folder: Folder, plugins: tuple[Path, ...]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # which Windows does not pass on
    commands: SimpleQueue[Command] = SimpleQueue()

    def receive() -> None:
        with suppress(EOFError, OSError):
            while True:
                commands.put(pipe.recv())
        os._exit(0)  # the server has gone, whatever a kernel is doing

    Thread(target=receive, daemon=True).start()
    from nnspec.play.player import WorkerLoop  # the server itself needs no compiler

    with suppress(BrokenPipeError):
        WorkerLoop(folder, plugins, pipe.send).serve(commands)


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
