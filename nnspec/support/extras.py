"""Libraries that only some features need."""

import logging
from importlib import import_module
from importlib.util import find_spec
from threading import Lock
from typing import Any

from nnspec.diagnostics import error
from nnspec.support.resources import IN_BROWSER


def is_installed(library: str) -> bool:
    """Tells whether a library could be imported, without the cost of importing it."""
    return find_spec(library) is not None


def require(module: str, extra: str, purpose: str) -> Any:
    """The module, or an error that says how to install it."""
    try:
        return import_module(module)
    except ImportError as fault:
        need = f"{purpose} needs `{fault.name or module}`"
        if IN_BROWSER:
            message = f"{need}, which the published page does not have"
            advice = "run this spec on a computer that has nnspec"
            raise error("missing-extra", message, help=advice) from None
        message = f"{need}, which is not installed"
        raise error("missing-extra", message, help=f'pip install "nnspec[{extra}]"') from None


class Silence:
    """Silences a library's logs, from when the first user enters until the last one leaves."""

    def __init__(self, *loggers: str) -> None:
        self._loggers = [logging.getLogger(name) for name in loggers]
        self._users = 0
        self._lock = Lock()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._levels = {logger: logger.level for logger in self._loggers}
                for logger in self._loggers:
                    logger.setLevel(logging.CRITICAL + 1)
            self._users += 1

    def __exit__(self, *failure: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                for logger, level in self._levels.items():
                    logger.setLevel(level)
