"""The progress of a long run from Python, on a terminal or in a notebook."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from html import escape
from threading import Lock

from nnspec.training import Observer, TrainingStatus

QUIET_SECONDS = 2.0  # a run that ends sooner shows nothing

_drawing = Lock()  # runs on several threads would draw over one another


@contextmanager
def show_progress() -> Iterator[Observer | None]:
    """Yields an observer that shows one line of progress, or None where nobody would see it."""
    began, is_notebook = time.monotonic(), is_in_notebook()
    if not (is_notebook or _may_draw_on_terminal()):
        yield None
        return
    with ExitStack() as stack:
        draw: Observer | None = None

        def observe(status: TrainingStatus) -> None:
            nonlocal draw
            if time.monotonic() - began >= QUIET_SECONDS and _drawing.acquire(blocking=False):
                stack.callback(_drawing.release)
                draw = stack.enter_context(
                    (_show_progress_in_notebook if is_notebook else _show_progress_on_terminal)(
                        began
                    )
                )
            if draw:
                draw(status)

        yield observe


def is_in_notebook() -> bool:
    """Tells whether this process is a notebook's kernel, and not IPython on a terminal."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _may_draw_on_terminal() -> bool:
    """Tells whether standard error is a terminal, and this process is not one of a pool's."""
    processes = sys.modules.get("multiprocessing")
    is_worker = processes is not None and processes.parent_process() is not None
    return (
        sys.stderr is not None and not sys.stderr.closed and sys.stderr.isatty() and not is_worker
    )


@contextmanager
def _show_progress_on_terminal(began: float) -> Iterator[Observer]:
    from rich.console import Console  # these are slow to import, and a short run needs none

    from nnspec.report.terminal import show_progress_bar

    with show_progress_bar(Console(stderr=True), began) as draw:
        yield draw


@contextmanager
def _show_progress_in_notebook(began: float) -> Iterator[Observer]:
    from nnspec.model.display import NO_MATHS
    from nnspec.views.summary import describe_progress

    line = sys.modules["IPython"].display.display({"text/plain": ""}, raw=True, display_id=True)

    def draw(status: TrainingStatus) -> None:
        facts = describe_progress(status, time.monotonic() - began)
        value = "" if status.share is None else f' value="{status.share:.3f}"'
        bar = f'<pre class="{NO_MATHS}"><progress{value}></progress>  {escape(facts)}</pre>'
        line.update({"text/plain": facts, "text/html": bar}, raw=True)

    try:
        yield draw
    finally:
        line.update({"text/plain": ""}, raw=True)
