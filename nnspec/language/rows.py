"""The rows of a table typed in a spec."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from nnspec.diagnostics import Diagnostic, Span, SpecError
from nnspec.language.source import SpecText, between
from nnspec.language.syntax_errors import QUOTES, open_string
from nnspec.language.tree import String, TableRow, Word, unquote

_PIECE = re.compile(
    r"""(?P<string>"(?:[^"]|"")*+"|[“”„][^“”„"]*+[“”"])|(?P<comment>\#.*)"""
    r"""|(?P<mark>[,;}])|(?P<word>[^\s,;#}]+)"""
)


@dataclass
class TableLine:
    """One row, one comment, both or neither."""

    cells: list[Word | String] = field(default_factory=list)
    comment: str = ""


def table_rows(source: SpecText, opening: Span, table: str) -> tuple[TableRow, ...]:
    rows = (line.cells for line in table_lines(source, opening, table) if line.cells)
    return tuple(TableRow(between(cells[0].span, cells[-1].span), tuple(cells)) for cells in rows)


def table_lines(source: SpecText, opening: Span, table: str) -> Iterator[TableLine]:
    """The lines of the `table` token whose `data` keyword is at `opening`."""
    start = opening.excerpt.index("{", opening.column) + 1
    faults: list[Diagnostic] = []
    for number in range(opening.line, opening.line + table.count("\n") + 1):
        line, expects_cell = TableLine(), True
        for piece in _PIECE.finditer(source.lines[number - 1], start):
            text, span = piece[0], source.span(number, piece.start() + 1, len(piece[0]))
            if piece.lastgroup == "comment":
                line.comment = text.rstrip()
            elif text == ",":
                if expects_cell:
                    advice = "write `?` for a missing value"
                    faults.append(Diagnostic("syntax", "this cell is empty", span, advice))
                expects_cell = True
            elif piece.lastgroup == "mark":
                yield line
                if text == "}" and faults:
                    raise SpecError(*faults)
                if text == "}":
                    return
                line, expects_cell = TableLine(), True
            else:
                is_string = piece.lastgroup == "string"
                if text[0] in QUOTES and not is_string:
                    faults.append(open_string(span))
                line.cells.append(String(span, unquote(text)) if is_string else Word(span, text))
                expects_cell = False
        yield line
        start = 0
    advice = "add `}` after its last row"
    raise SpecError(Diagnostic("syntax", "this table is never closed", opening, advice))
