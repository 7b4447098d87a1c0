"""Grading each submission in a process of its own, within limits on its time and memory."""

import gc
import multiprocessing
import os
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import Any, cast

from nnspec.compiler import compile_spec
from nnspec.diagnostics import SpecError
from nnspec.grading.admission import admit
from nnspec.grading.grades import OUT_OF_MEMORY, Grade, grade_text, train
from nnspec.grading.messages import join_messages
from nnspec.grading.rules import Rules
from nnspec.grading.submissions import Submission
from nnspec.registry import load_registry
from nnspec.support.processes import excluding_cwd_from_imports
from nnspec.support.resources import available_cores

# A fork starts with the libraries loaded and the data read, but only Linux makes one safely.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
# Where processor time is counted, the clock only ends a process that waits and does not work.
CLOCK_FACTOR = 10 if hasattr(signal, "setitimer") else 1
TICK_SECONDS = 0.2
_TINY_TABLE = "data table { x y; 0 0; 1 1 }; predict y;"
_TINY_NETWORK = "network { hidden 1 tanh }; stop when epoch >= 1"


@dataclass(frozen=True)
class Limits:
    """What one submission may use."""

    seconds: float  # of processor time
    memory: int  # in bytes, beyond what the libraries and the data take


def grade_all(
    submissions: Sequence[Submission],
    rules: Rules,
    limits: Limits,
    *,
    engine: str,
    jobs: int | None,
    cancelled: Event,
) -> Iterator[tuple[Submission, Grade]]:
    """Yields each submission with its grade as it ends, until all have or `cancelled` is set."""
    yield from ((x, Grade(False, join_messages([x.fault]))) for x in submissions if x.fault)
    waiting, running = deque(x for x in submissions if not x.fault), list[_Job]()
    jobs = jobs or _count_default_jobs(limits)
    if START_METHOD == "fork" and waiting:
        _warm_up(rules, engine)
    patience = CLOCK_FACTOR * limits.seconds * max(1, jobs / available_cores())
    with TemporaryDirectory(prefix="nnspec-", ignore_cleanup_errors=True) as scratch:
        start = partial(_grade_in_child, rules, limits, engine, Path(scratch))
        try:
            while (waiting or running) and not cancelled.is_set():
                while waiting and len(running) < jobs:
                    running.append(_Job(waiting.popleft(), start, limits))
                wait([job.pipe for job in running], TICK_SECONDS)
                for job in list(running):
                    if (grade := job.poll(patience)) and not cancelled.is_set():
                        running.remove(job)
                        job.close()
                        yield job.submission, grade
        finally:
            for job in running:
                job.close()


def _count_default_jobs(limits: Limits) -> int:
    """Counts the submissions that the machine's cores and memory can serve at once."""
    if sys.platform != "linux":
        return available_cores()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(1, min(available_cores(), memory // limits.memory))


def _warm_up(rules: Rules, engine: str) -> None:
    """Loads the libraries and divides the rows, so that each fork finds that done."""
    train(compile_spec(_TINY_TABLE + _TINY_NETWORK, "warm-up", Path(), load_registry()), engine)
    with suppress(SpecError):  # the rules may need more of a submission
        _ = admit(_TINY_NETWORK, rules).spec.compiled


class _Job:
    """The process that grades one submission. It sends None when it begins, and then the grade."""

    def __init__(self, submission: Submission, work: Callable[..., None], limits: Limits) -> None:
        self.submission, self._limits = submission, limits
        self._polled: float | None = None  # when it was last seen at work
        self._elapsed = 0.0
        context: Any = multiprocessing.get_context(START_METHOD)
        self.pipe, theirs = context.Pipe(duplex=False)
        self._process = context.Process(target=work, args=(submission, theirs), daemon=True)
        with theirs, excluding_cwd_from_imports():  # where a student's `random.py` may lie
            self._process.start()

    def poll(self, patience: float) -> Grade | None:
        """Returns the grade, or None while the process has worked for under `patience` seconds."""
        now = time.monotonic()
        try:
            if self.pipe.poll():
                self._polled = now
                return cast(Grade | None, self.pipe.recv())
        except (EOFError, OSError):
            return self._explain_death()
        if self._polled is not None:
            # A long gap means that the whole command was suspended, which is nobody's fault.
            self._elapsed += min(now - self._polled, 2 * TICK_SECONDS)
            self._polled = now
        return self._fail_as_late() if self._elapsed > patience else None

    def _fail_as_late(self) -> Grade:
        return Grade(False, f"it ran out of time, at the limit of {self._limits.seconds:g} s")

    def _explain_death(self) -> Grade:
        self._process.join(1)
        if hasattr(signal, "SIGPROF") and self._process.exitcode == -signal.SIGPROF:
            return self._fail_as_late()
        return Grade(False, f"its process crashed, perhaps because {OUT_OF_MEMORY}")

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self.pipe.close()


def _grade_in_child(
    rules: Rules,
    limits: Limits,
    engine: str,
    scratch: Path,
    submission: Submission,
    pipe: Connection,
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    gc.freeze()  # a collection would copy every page that a fork shares
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        for descriptor in (1, 2):  # what a library prints as it fails must not reach the grades
            os.dup2(nowhere.fileno(), descriptor)
    os.environ["NNSPEC_CACHE"] = str(scratch)  # so that no submission fills the teacher's
    _impose(limits)
    pipe.send(None)
    try:
        text = submission.read(scratch / f"{os.getpid()}.nn")
    except SpecError as fault:
        pipe.send(Grade(False, join_messages([fault.diagnostics[0].message])))
    except OSError as fault:
        pipe.send(Grade(False, f"it cannot be read: {str(fault.strerror).lower()}"))
    else:
        pipe.send(grade_text(text, rules, engine))


def _impose(limits: Limits) -> None:
    """Has the system end this process at its time limit, and refuse it more memory."""
    if sys.platform == "win32":
        return
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError, ValueError):  # only Linux has this file, and a lower limit may hold
        pages = int(Path("/proc/self/statm").read_text().split()[0])
        most = pages * resource.getpagesize() + limits.memory
        resource.setrlimit(resource.RLIMIT_AS, (most, most))
    # With no handler the signal kills, even in machine code, and even if the parent has gone.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, limits.seconds)
