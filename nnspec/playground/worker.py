"""The process that compiles and trains."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from threading import Thread
from typing import TYPE_CHECKING

from nnspec.playground.folder import Folder
from nnspec.playground.messages import Command, Message
from nnspec.support.processes import excluding_cwd_from_imports, ignoring_terminal_signals

if TYPE_CHECKING:
    from nnspec.registry import CheckedPlugins


class WorkerProcess:
    """A `Worker` that is a process of its own, so that it can be killed."""

    def __init__(self, folder: Folder, plugins: "CheckedPlugins") -> None:
        self._made_from, self.has_spoken = (folder, plugins), False
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        arguments = theirs, folder, plugins
        self._process = context.Process(target=_run_worker, args=arguments, daemon=True)
        with excluding_cwd_from_imports(), ignoring_terminal_signals():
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


def _run_worker(pipe: Connection, folder: Folder, plugins: "CheckedPlugins") -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # which Windows does not pass on
    commands: SimpleQueue[Command] = SimpleQueue()

    def receive() -> None:
        with suppress(EOFError, OSError):
            while True:
                commands.put(pipe.recv())
        os._exit(0)  # the server has gone, whatever a kernel is doing

    Thread(target=receive, daemon=True).start()
    from nnspec.playground.player import WorkerLoop  # the server itself needs no compiler

    with suppress(BrokenPipeError):
        WorkerLoop(folder, plugins, pipe.send).serve(commands)
