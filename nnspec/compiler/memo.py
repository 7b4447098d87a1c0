"""Remembers the slow work on data, for a search's candidates and for an editor's keystrokes."""

from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from threading import RLock
from typing import Any, TypeVar

from nnspec.diagnostics import SpecError

T = TypeVar("T")

_KEPT = 3  # results of each kind


class Memo:
    def __init__(self) -> None:
        self._results: dict[str, dict[Hashable, Any]] = {}
        self._lock = RLock()

    def recall(self, kind: str, key: Hashable, compute: Callable[[], T]) -> T:
        """What `compute` returned or raised the last time that the key was the same."""
        with self._lock:
            results = self._results.setdefault(kind, {})
            try:
                result = results.pop(key) if key in results else compute()
            except SpecError as fault:
                result = fault
            results[key] = result
            if len(results) > _KEPT:
                del results[next(iter(results))]
        if isinstance(result, SpecError):
            raise SpecError(*result.diagnostics)
        return result


def stamps(files: Iterable[Path]) -> Hashable:
    """A key that changes when one of the files does."""
    return tuple(map(_stamp, files))


def _stamp(file: Path) -> Hashable:
    try:
        status = file.stat()
    except (OSError, ValueError):
        return file
    return file, status.st_mtime_ns, status.st_size
