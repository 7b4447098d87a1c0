"""How far training has come. The training threads write it, and the main thread reads it."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Lock

from nnspec.diagnostics import Diagnostic
from nnspec.engines import Run


@dataclass(frozen=True)
class Status:
    networks: int  # that there are to train, over all restarts, folds and trials
    finished: int
    share: float | None  # of the work, if no run stops early; None if nothing bounds it
    epoch: int | None  # of the oldest run that is still going
    scores: Mapping[str, float]  # likewise
    halting: bool
    diagnostics: tuple[Diagnostic, ...]  # the warnings and notes of training so far


class Progress:
    def __init__(self, networks: int) -> None:
        self.networks = networks
        self.finished = 0
        self.seconds = 0.0  # in which anything was training
        self._since = 0.0
        self._runs: list[Run] = []
        self._lock = Lock()

    @contextmanager
    def following(self, run: Run) -> Iterator[None]:
        with self._lock:
            if not self._runs:
                self._since = time.perf_counter()
            self._runs.append(run)
        try:
            yield
        finally:
            with self._lock:
                self._runs.remove(run)
                self.finished += len(run.job.restarts)
                if not self._runs:
                    self.seconds += time.perf_counter() - self._since

    def status(self, halting: bool, diagnostics: Iterable[Diagnostic]) -> Status:
        with self._lock:
            runs, finished = list(self._runs), self.finished
        begun = [len(r.job.restarts) * r.epoch / r.epoch_bound for r in runs if r.epoch_bound]
        share = min(1.0, (finished + sum(begun)) / self.networks) if begun or finished else None
        epoch, scores = (runs[0].epoch, runs[0].latest) if runs else (None, {})
        return Status(self.networks, finished, share, epoch, scores, halting, tuple(diagnostics))
