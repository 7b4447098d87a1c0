"""Standard streams that are closed, broken, or in an encoding that lacks some characters."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any, TextIO


@contextmanager
def prepare() -> Iterator[None]:
    """Makes any text printable, and standard error unable to fail."""
    # In this order, so that each takes its own descriptor before some other file does.
    for name, mode in {"stdin": "r", "stdout": "w", "stderr": "w"}.items():
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8"))  # noqa: PTH123, SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Windows would give a file or a pipe a code page, with no Greek letters or arrows.
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    errors: Any = _Unfailing(sys.stderr)
    with redirect_stderr(errors):
        yield


class _Unfailing:
    """A stream whose faults are ignored: a message that nobody can read must not end the work."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            _discard(self._stream)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def flush_output() -> None:
    """Flushes standard output, so that a closed pipe or a full disk fails now, not at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        _discard(sys.stdout)
        raise


def is_closed_pipe(fault: OSError) -> bool:
    if sys.platform == "win32" and fault.errno == errno.EINVAL:
        return fault.filename is None
    return isinstance(fault, BrokenPipeError)


def _discard(stream: TextIO) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
