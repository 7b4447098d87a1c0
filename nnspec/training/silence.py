"""Silencing other libraries' logs for a while."""

import logging
from threading import Lock


class Silence:
    """Of runs that overlap, the first to enter silences the loggers, and the last restores them."""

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
