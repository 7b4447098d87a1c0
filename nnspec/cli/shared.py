"""The options, exit statuses and output that the commands have in common."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Mapping
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nnspec.diagnostics import Diagnostic
from nnspec.wording import visible

if TYPE_CHECKING:
    from rich.console import Console

    from nnspec.views.text import TextTable

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Status(IntEnum):
    DONE = 0
    FAILED = 1  # an `expect` failed, or training diverged
    WRONG = 2  # a wrong spec, file or call
    BUG = 70  # EX_SOFTWARE
    INTERRUPTED = 130
    CLOSED_PIPE = 141  # as if SIGPIPE had ended the process


OWES_JSON = "nnspec.owes_json"  # in `Context.meta`: JSON was asked for, and is not yet printed

# Whoever opens a file reports its absence, as a diagnostic like any other.
FILE = click.Path(path_type=Path, readable=False)
FOLDER = click.Path(path_type=Path, exists=True, file_okay=False)
SEED = click.IntRange(0, 2**63 - 1)


def count_option(flag: str, most: int | None, help: str, **settings: Any) -> Decorator:
    """Declares an option that takes a whole number from 1 up."""
    return click.option(flag, type=click.IntRange(1, most), metavar="N", help=help, **settings)


def choice_option(flag: str, words: list[str], help: str, **settings: Any) -> Decorator:
    """Declares an option that takes one of some words, in any case. The first is the default."""
    choice = click.Choice(words, case_sensitive=False)
    return click.option(flag, type=choice, default=words[0], help=help, **settings)


plugin_option = click.option(
    "--plugin",
    "plugins",
    type=click.Path(path_type=Path, exists=True, dir_okay=False),
    multiple=True,
    help="Load a Python file of plugins. May be repeated.",
)
data_dir_option = click.option(
    "--data-dir", type=FOLDER, help="Look for the spec's files here, not beside the spec."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
seed_option = click.option(
    "--seed", type=SEED, metavar="N", help="Replace the training seed. The split stays the same."
)
engine_option = choice_option(
    "--engine", ["native", "numpy"], "Train in generated machine code (the default), or in NumPy."
)
jobs_option = count_option("--jobs", 4096, "Use N cores, not all.")
force_option = click.option("--force", is_flag=True, help="Replace a file that is there.")


def console(*, stderr: bool = False) -> Console:
    """Makes a console that reads no markup in strings. To style one, use `rich.text.Text`."""
    from rich.console import Console

    class Piped(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError  # rich would exit with the status of a failed `expect`

    return Piped(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(line: str, *, stderr: bool = False) -> None:
    """Prints a line that holds a user's text, such as a file's name."""
    click.echo(visible(line), err=stderr)


def show_diagnostics(diagnostics: Iterable[Diagnostic], screen: Console | None = None) -> None:
    """Prints errors, warnings and notes on standard error."""
    for diagnostic in diagnostics:
        from nnspec.report.diagnostics import render

        (screen or console(stderr=True)).print(render(diagnostic), end="\n\n", soft_wrap=True)


def show_tables(tables: Iterable[TextTable], terminal: Console) -> None:
    """Prints tables with a blank line between them."""
    from nnspec.report.console import render_table

    for place, table in enumerate(tables):
        if place:
            terminal.print()
        terminal.print(render_table(table))


def print_json(value: object) -> None:
    """Prints strict JSON, in which a number that is not finite is `null`."""
    text = json.dumps(_replace_non_finite(value), indent=2, allow_nan=False)
    click.get_current_context().meta[OWES_JSON] = False
    click.echo(text)


def _replace_non_finite(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
