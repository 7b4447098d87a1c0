"""Finding the table among a file's first lines: past any title, with or without a header."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from nnspec.diagnostics import Diagnostic, Span, SpecError, error
from nnspec.table.dates import is_date
from nnspec.table.numerals import ABSENT, is_number
from nnspec.table.options import GridOptions
from nnspec.table.table import check_names, check_width
from nnspec.table.wording import counted, listed, tidy

Record = tuple[int, list[str]]  # the line on which it starts, and its cells
_MOST_TITLE_ROWS = 30
_EVIDENCE_ROWS = 40


@dataclass(frozen=True)
class Layout:
    names: tuple[str | None, ...]  # for each cell of a row; None where the column is a blank margin
    header: tuple[str, ...] | None
    first_line: int  # of the rows
    unnamed: frozenset[str]
    notes: tuple[Diagnostic, ...]

    def ragged(self, file: str, record: Record) -> SpecError:
        line, cells = record
        other = "the header has" if self.header else "the other rows have"
        message = f"this row has {counted(len(cells), 'cell')}, and {other} {len(self.names)}"
        advice = (
            "put quotes round a cell that holds the separator"
            if len(cells) > len(self.names)
            else "keep the separators round an empty cell; remove the line if it is not a row"
        )
        return error("ragged-row", message, Span(file, line), advice)


def is_blank(cells: Sequence[str]) -> bool:
    return not any(map(tidy, cells))


def find_layout(head: Sequence[Record], options: GridOptions) -> Layout:
    """`head` is the file's first records, without the blank ones."""
    file = options.path
    if not head:
        raise error("no-rows", "the file is empty", Span(file))
    check_width(max(len(cells) for _, cells in head), Span(file))
    rows = [[tidy(cell) for cell in cells] for _, cells in head]
    start = _table_start(rows, options)
    has_header = _has_header(rows[start], rows[start + 1 :], options)
    header, body = rows[start] if has_header else None, rows[start + has_header :]
    if not body:
        raise error("no-rows", "the file has no rows under its header", Span(file, head[start][0]))
    span = Span(file, head[start][0])
    written = _aligned(header, body) if header else [""] * _usual_length(body)
    names = _names(written, body, options, span)
    check_names([name for name in names if name is not None], span)
    unnamed = {
        n for n, text in zip(names, written, strict=True) if n and not (text or options.columns)
    }
    notes = []
    if start:
        message = f"skipped {counted(start, 'line')} of text above the table"
        notes.append(Diagnostic("title-lines", message, Span(file, head[0][0]), severity="note"))
    first_line = head[start + has_header][0]
    header_cells = tuple(written) if header else None
    return Layout(tuple(names), header_cells, first_line, frozenset(unnamed), tuple(notes))


def _filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def _usual_length(rows: Sequence[Sequence[str]]) -> int:
    return Counter(map(len, rows)).most_common(1)[0][0]


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def _table_start(rows: list[list[str]], options: GridOptions) -> int:
    """A row is passed over only if it is plainly narrower than the table and holds no data."""
    counts = [_filled(row) for row in rows[: _MOST_TITLE_ROWS + _EVIDENCE_ROWS]]
    width = sorted(counts)[len(counts) * 3 // 4]
    for index, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        if counts[index] + (not row[0] and counts[index] > 0 and len(row) == width) >= width:
            if options.header is not False and _text_over_values(row, rows[index + 1 :]):
                return index
            break
    start = 0
    while start < min(len(rows) - 1, _MOST_TITLE_ROWS) and _is_title(rows[start], rows[-1], width):
        start += 1
    # Padded to the table's width, a lone cell is a title only if a header follows it.
    padded = [index for index in range(start) if len(rows[index]) == len(rows[start])]
    return (
        padded[0] if padded and not _has_header(rows[start], rows[start + 1 :], options) else start
    )


def _is_title(row: list[str], last: list[str], width: int) -> bool:
    text = next(filter(None, row), "")
    if text.startswith(("#", "//")) and len(row) != len(last):
        return True
    is_lone = _filled(row) <= 1 < width and not _is_value(text)
    return is_lone and (len(row) < width or bool(row[0]) or width > 2)


def _value_columns(below: Sequence[Sequence[str]], width: int) -> list[int]:
    """The positions at which most cells are numbers or dates."""
    sample = [
        row for row in below[: max(5, min(_EVIDENCE_ROWS, 4000 // width))] if len(row) >= width
    ]

    def holds_values(at: int) -> bool:
        cells = [row[at] for row in sample if not _is_absent(row[at])]
        return 2 * sum(map(_is_value, cells)) > len(cells)

    return [at for at in range(width) if holds_values(at)]


def _is_absent(cell: str) -> bool:
    return cell in ("", "?") or cell.lower() in ABSENT


def _text_over_values(row: list[str], below: list[list[str]]) -> bool:
    width = min(len(row), _usual_length(below)) if below else 0
    texts = (row[at] for at in (_value_columns(below, width) if width else ()))
    return any(
        re.search(r"[^\W\d]", text) and not (_is_absent(text) or _is_value(text)) for text in texts
    )


def _has_header(row: list[str], below: list[list[str]], options: GridOptions) -> bool:
    if options.header is not None:
        return options.header
    if options.columns:
        known = {name.casefold() for name in options.columns}
        return 2 * sum(cell.casefold() in known for cell in row) > len(row) or _text_over_values(
            row, below
        )
    if _text_over_values(row, below):
        return True
    others = [other for other in below if other != row and len(other) == len(row)]
    recurs = [any(other[at] == cell for other in others) for at, cell in enumerate(row)]
    if not (values := [cell for cell in row if _is_value(cell)]):
        gaps = sum(_is_absent(row[at]) for at in _value_columns(below, len(row)))
        return "?" not in row and 2 * gaps <= len(row) and 2 * sum(recurs) <= len(row)
    return _is_numbering(values) and 2 * sum(recurs) < len(values)


def _is_numbering(cells: list[str]) -> bool:
    """pandas heads its columns 0, 1, 2..., and people head them with years."""
    if len(cells) < 3 or not re.fullmatch(r"0|(?:19|20)[0-9]{2}", cells[0]):
        return False
    return all(cell == str(number) for number, cell in enumerate(cells, int(cells[0])))


def _aligned(header: list[str], body: list[list[str]]) -> list[str]:
    """The header, with a cell for each of a row's."""
    lengths = {len(row) for row in body}
    if len(lengths) > 1:
        return header
    length = lengths.pop()
    if not any(header[length:]) and not any(cell for row in body for cell in row[len(header) :]):
        return (header + [""] * length)[:length]
    if length == len(header) + 1 and all(row[0] == str(n) for n, row in enumerate(body, 1)):
        return ["", *header]  # R gives its row numbers no heading
    return header


def _names(
    written: list[str], body: list[list[str]], options: GridOptions, span: Span
) -> list[str | None]:
    used = [
        at for at, name in enumerate(written) if name or any(any(row[at : at + 1]) for row in body)
    ]
    given = options.columns
    if not any(written):
        exact = given and len(given) == len(written)
        used = list(range(len(written)) if exact else range(used[0], used[-1] + 1))
    names = [" ".join(written[at].splitlines()) or f"column{n}" for n, at in enumerate(used, 1)]
    if given and not {name.casefold() for name in given} & {
        name.casefold() for name in names if any(written)
    }:
        if len(given) != len(used):
            message = (
                f"`columns` names {counted(len(given), 'column')}, and the file has {len(used)}"
            )
            raise error("column-count", message, span)
        if any(written) and options.header is None:
            message = f"`columns` is for a file with no header, and this has one: {listed(names)}"
            advice = (
                "give the reader `header = true` to rename them, or `header = false` if it is a row"
            )
            raise error("has-header", message, span, advice)
        names = list(given)
    placed = dict(zip(used, names, strict=True))
    return [placed.get(at) for at in range(len(written))]
