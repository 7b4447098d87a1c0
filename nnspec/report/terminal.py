"""A training run on a terminal: its progress, and then its result."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table as Grid
from rich.text import Text

from nnspec.report.braille import draw_learning_curve
from nnspec.report.console import print_lines, print_section
from nnspec.training import Observer, Result, TrainingStatus
from nnspec.views import summary
from nnspec.views.text import Paragraph, Styled, TextTable, label

QUIET_SECONDS = 0.4  # a run that ends sooner shows no bar


def show_result(result: Result, console: Console, weights: bool = False) -> None:
    """Prints how training went and what it scored, and with `weights` the model's parameters."""
    print_lines([summary.describe_model(result)], console)
    for section in _list_result_sections(result, console, weights):
        print_section(section, console)
    print_lines(summary.format_discovered_lines(result), console)
    print_lines(summary.format_winning_spec(result), console)


def _list_result_sections(
    result: Result, console: Console, weights: bool
) -> Iterator[TextTable | Paragraph]:
    if result.search:
        yield summary.tabulate_candidates(result.search)
    yield list(summary.describe_ending(result))
    if result.model is None:
        return
    if not console.options.ascii_only:
        whose = label(result.blended[0].name) if result.blended else ""
        history, kept = result.kept.history, result.stopped.kept_epoch
        yield draw_learning_curve(history, kept, console.width, whose)
    yield summary.tabulate_scores(result)
    yield list(summary.write_score_notes(result))
    yield from summary.tabulate_judged_part(result, console.width)
    yield from summary.tabulate_answers(result.model, result.table)
    yield [
        [verdict, f"  expect {condition.text}", Styled(f"  (found {values.text})", "dim")]
        for verdict, condition, values in summary.tabulate_expectations(result).cells
    ]
    if weights:
        from nnspec.views.weights import format_weights_as_spec  # slow to import, and seldom needed

        yield from format_weights_as_spec(result.model)


@contextmanager
def show_progress_bar(console: Console, began: float | None = None) -> Iterator[Observer]:
    """Yields a callback that draws training's progress bar, which is erased on exit."""
    began = time.monotonic() if began is None else began
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
    with ExitStack() as stack:

        def show(status: TrainingStatus) -> None:
            if (seconds := time.monotonic() - began) < QUIET_SECONDS:
                return
            if not live.is_started:
                stack.enter_context(live)
            bar = ProgressBar(None if status.share is None else 1, status.share or 0, width=16)
            facts = summary.describe_progress(status, seconds)
            line = Grid.grid(padding=(0, 1))
            line.add_column(min_width=16)
            line.add_row(bar, Text(facts, no_wrap=True, overflow="ellipsis"))
            live.update(line, refresh=True)

        yield show
