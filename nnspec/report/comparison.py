"""A comparison on a terminal."""

import textwrap
from dataclasses import replace

from rich.cells import cell_len
from rich.console import Console

from nnspec.report.console import print_lines, print_section
from nnspec.training.comparison import ComparisonResult
from nnspec.views import comparison as views
from nnspec.views.text import Styled, TextTable

_NARROWEST_NAME = 16


def print_comparison(comparison: ComparisonResult, console: Console) -> None:
    """Prints each entry's scores, and where the specs differ."""
    print_lines([views.describe_comparison(comparison)], console)
    for table in views.tabulate_spec_scores(comparison):
        _print_table_unwrapped(table, console)
    print_section([[Styled(caveat, "dim")] for caveat in views.list_caveats(comparison)], console)
    for table in views.tabulate_spec_differences(comparison):
        print_section(table, console)


def _print_table_unwrapped(table: TextTable, console: Console) -> None:
    """Prints a table without wrapping its numbers. Only the first column may wrap."""
    columns = zip(table.headings, *table.texts, strict=True)
    room, *others = (max(map(cell_len, column)) for column in columns)
    taken, usual = sum(others) + 2 * len(table.headings), console.width
    if console.is_terminal:
        room = min(room, max(_NARROWEST_NAME, usual - taken))
    wrap = textwrap.TextWrapper(room, subsequent_indent="  ").fill
    console.width = max(usual, room + taken)
    print_section(replace(table, rows=[[wrap(x.text), *rest] for x, *rest in table.cells]), console)
    console.width = usual
