"""The rows of a table typed in a spec."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from nnspec.diagnostics import Span, error
from nnspec.language.source import Source, between
from nnspec.language.tree import Row, String, Word, unquote

_PIECE = re.compile(
    r"""(?P<string>"(?:[^"]|"")*+"|[“”„][^“”„"]*+[“”"])|(?P<comment>\#.*)"""
    r"""|(?P<mark>[,;}])|(?P<word>[^\s,;#}]+)"""
)


@dataclass
class TableLine:
    """One row, one comment, both or neither."""

    cells: list[Word | String] = field(default_factory=list)
    comment: str = ""


def table_rows(source: Source, opening: Span) -> tuple[Row, ...]:
    rows = (line.cells for line in table_lines(source, opening) if line.cells)
    return tuple(Row(between(cells[0].span, cells[-1].span), tuple(cells)) for cells in rows)


def table_lines(source: Source, opening: Span) -> Iterator[TableLine]:
    """The lines of the table whose `data` keyword is at `opening`."""
    start = opening.excerpt.index("{", opening.column) + 1
    for number in range(opening.line, len(source.lines) + 1):
        line, expects_cell = TableLine(), True
        for piece in _PIECE.finditer(source.lines[number - 1], start):
            text, span = piece[0], source.span(number, piece.start() + 1, len(piece[0]))
            if piece.lastgroup == "comment":
                line.comment = text.rstrip()
            elif text == ",":
                if expects_cell:
                    raise error(
                        "syntax", "this cell is empty", span, "write `?` for a missing value"
                    )
                expects_cell = True
            elif piece.lastgroup == "mark":
                yield line
                if text == "}":
                    return
                line, expects_cell = TableLine(), True
            else:
                line.cells.append(_cell(piece, span))
                expects_cell = False
        yield line
        start = 0
    raise error("syntax", "this table is never closed", opening, "add `}` after its last row")


def _cell(piece: re.Match[str], span: Span) -> Word | String:
    if piece.lastgroup == "string":
        return String(span, unquote(piece[0]))
    if piece[0][0] in '"“”„':
        raise error("syntax", "this string is never closed", span, 'add `"` before the line ends')
    return Word(span, piece[0])
