"""Tables and paragraphs on a terminal."""

from collections.abc import Iterable
from itertools import starmap

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from nnspec.views.text import Paragraph, Phrases, TextTable


def render_table(table: TextTable) -> Table:
    """Converts a `TextTable` to a Rich table for the console."""
    grid = Table(box=None, header_style="dim", pad_edge=False, padding=(0, 1))
    grid.title, grid.title_justify = Text(table.title, "bold"), "left"
    grid.caption, grid.caption_justify = Text(table.caption, "dim"), "left"
    for index, heading in enumerate(table.headings):
        is_left, is_drawn = index < table.left_columns, index in table.drawn_columns
        grid.add_column(
            Text(heading), justify="left" if is_left else "right", overflow="fold", no_wrap=is_drawn
        )
    for row in table.cells:
        grid.add_row(*(_keep_indented(Text(*cell)) for cell in row[:1]), *starmap(Text, row[1:]))
    return grid


def _keep_indented(label: Text) -> Padding | Text:
    """Returns a row's label, with any indent repeated on each line that it wraps to."""
    indent = len(label) - len(label.plain.lstrip(" "))
    if not 0 < indent < len(label):
        return label
    return Padding(Text(label.plain[indent:], label.style), (0, 0, 0, indent))


def print_lines(lines: Iterable[Phrases], console: Console) -> None:
    """Prints lines as they are, without breaking long ones."""
    for line in lines:
        console.print(Text.assemble(*line), soft_wrap=True)


def print_section(section: TextTable | Paragraph, console: Console) -> None:
    """Prints a table or a paragraph, indented and after a blank line, unless it is empty."""
    if not section:
        return
    if isinstance(section, TextTable):
        content: Table | Text = render_table(section)
    else:
        content = Text("\n").join(Text.assemble(*line) for line in section)
    lines = [Text()]
    for line in console.render_lines(content, console.options.update_width(console.width - 2)):
        lines.append(Text.assemble("  ", *((piece.text, piece.style or "") for piece in line)))
        lines[-1].rstrip()
    console.print(Text("\n").join(lines), soft_wrap=True)
