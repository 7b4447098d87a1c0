"""The progress bar of a long run."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from nnspec.report.tables import figure
from nnspec.training import Observer, TrainingStatus

QUIET_SECONDS = 0.4  # a run that ends sooner shows no bar


@contextmanager
def progress_bar(console: Console) -> Iterator[Observer]:
    began = time.monotonic()
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
    with ExitStack() as stack:

        def show(status: TrainingStatus) -> None:
            if (seconds := time.monotonic() - began) >= QUIET_SECONDS:
                if not live.is_started:
                    stack.enter_context(live)
                live.update(_line(status, seconds), refresh=True)

        yield show


def _line(status: TrainingStatus, seconds: float) -> Table:
    facts = [f"{int(seconds) // 60}:{int(seconds) % 60:02}"]
    if status.networks > 1:
        facts.append(f"{status.finished:,}/{status.networks:,} networks")
    if status.state == "cancelling":
        facts.append("stopping; Ctrl-C again discards the result")
    elif status.epoch is not None:
        facts.append(f"epoch {status.epoch:,}")
        facts += [f"{name} {figure('loss', value)}" for name, value in status.scores.items()]
    elif status.finished:
        facts.append("scoring")
    bar = ProgressBar(None if status.share is None else 1, status.share or 0, width=16)
    line = Table.grid(padding=(0, 1))
    line.add_column(min_width=16)
    line.add_row(bar, Text("  ".join(facts), no_wrap=True, overflow="ellipsis"))
    return line
