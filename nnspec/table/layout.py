"""Finding the table among a file's first lines: past any title, with or without a header."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from nnspec.diagnostics import Advice, Diagnostic, ReaderOption, Span, SpecError, error
from nnspec.table.numerals import ABSENT, is_number
from nnspec.table.options import GridOptions
from nnspec.table.orange import Declaration, find_declaration_rows, parse_declarations
from nnspec.table.period_columns import FEWEST_PERIODS, find_period_headings
from nnspec.table.stamps import is_date
from nnspec.table.table import check_column_count, check_column_names
from nnspec.wording import counted, listed, tidy

Record = tuple[int, list[str]]  # the line on which it starts, and its cells
_MOST_TITLE_ROWS = 30
_MOST_SUBHEADERS = 4
_EVIDENCE_ROWS = 40


@dataclass(frozen=True)
class TableLayout:
    names: tuple[str | None, ...]  # for each cell of a row; None where the column is a blank margin
    header_rows: tuple[tuple[str, ...], ...]  # the header, if there is one, and any subheaders
    first_line: int  # that may hold a row
    unnamed: frozenset[str]
    notes: tuple[Diagnostic, ...]
    declarations: tuple[Declaration, ...]  # for each cell of a row, if the header is Orange's

    @property
    def subheaders(self) -> tuple[dict[str, str], ...]:
        """Gives the cells of each row of units or second header, by column."""
        rows = (zip(self.names, row, strict=True) for row in self.header_rows[1:])
        return tuple({name: cell for name, cell in row if name} for row in rows)

    @property
    def headings(self) -> dict[str, str]:
        """Maps each renamed column's new name to its text in the file's header."""
        pairs = zip(self.names, self.header_rows[0], strict=True) if self.header_rows else ()
        return {x: cell for x, cell in pairs if x and cell and x != " ".join(cell.splitlines())}

    def ragged_row_error(self, file: str, record: Record) -> SpecError:
        line, cells = record
        other = "the header has" if self.header_rows else "the other rows have"
        message = f"this row has {counted(len(cells), 'cell')}, and {other} {len(self.names)}"
        advice = "keep the separators round an empty cell; remove the line if it is not a row"
        if len(cells) > len(self.names):
            advice = "put quotes round a cell that holds the separator"
        return error("ragged-row", message, Span(file, line), advice)


def is_blank(cells: Sequence[str]) -> bool:
    return not any(map(tidy, cells))


def find_layout(head: Sequence[Record], options: GridOptions) -> TableLayout:
    """Finds the header and the first row of data among a file's first non-blank records."""
    file = options.path
    if not head:
        raise error("no-rows", "the file is empty", Span(file))
    check_column_count(max(len(cells) for _, cells in head), Span(file))
    rows = [[tidy(cell) for cell in cells] for _, cells in head]
    start = _find_table_start(rows, options)
    has_header = _has_header(rows[start], rows[start + 1 :], options)
    header, body = rows[start] if has_header else None, rows[start + has_header :]
    count = _count_subheaders(body, options) if header else 0
    is_likely = count > 0 and ".tab" in Path(file).suffixes
    declared = find_declaration_rows(body, is_likely)[: options.subheaders] if header else []
    subheaders = declared if declared and options.subheaders is None else body[:count]
    body = body[len(subheaders) :]
    span = Span(file, head[start][0])
    if not body:
        raise error("no-rows", "the file has no rows under its header", span)
    written = _align_header(header, body) if header else [""] * _usual_row_length(body)
    subheaders = [(row + [""] * len(written))[: len(written)] for row in subheaders]
    names = _name_columns(_fill_blank_names(written, subheaders), body, options, span)
    check_column_names([name for name in names if name is not None], span)
    pairs = zip(names, written, strict=True)
    unnamed = frozenset(name for name, text in pairs if name and not (text or options.columns))
    header_rows = tuple(map(tuple, [written, *subheaders])) if header else ()
    first_line = head[start + len(subheaders)][0] + 1 if header else head[start][0]
    notes = tuple(_notes_on_skipped_lines(head, start, 0 if declared else len(subheaders), options))
    declarations = tuple(parse_declarations(written, declared))
    return TableLayout(tuple(names), header_rows, first_line, unnamed, notes, declarations)


def _notes_on_skipped_lines(
    head: Sequence[Record], titles: int, subheaders: int, options: GridOptions
) -> Iterator[Diagnostic]:
    if titles:
        message = f"skipped {counted(titles, 'line')} of text above the table"
        yield Diagnostic("title-lines", message, Span(options.path, head[0][0]), severity="note")
    if subheaders and options.subheaders is None:
        message = f"skipped {counted(subheaders, 'line')} of units or headings under the header"
        span = Span(options.path, head[titles + 1][0])
        advice = Advice("if that is data, ", ReaderOption("subheaders", 0))
        yield Diagnostic("subheader", message, span, advice, "note")


def _fill_blank_names(header: list[str], subheaders: list[list[str]]) -> list[str]:
    """Returns the header, with blank names filled by unique cells of the first subheader row."""
    below = Counter([*header, *subheaders[0]]) if subheaders else Counter()
    pairs = zip(header, subheaders[0] if subheaders else header, strict=True)
    return [name or (lower if below[lower] == 1 else "") for name, lower in pairs]


def _count_subheaders(body: list[list[str]], options: GridOptions) -> int:
    if options.subheaders is not None:
        return options.subheaders
    wordy = _count_leading_text_rows(body)
    data = body[wordy or 1 :]
    count = 0
    while data and count < (wordy or 1) and _is_subheader(body[count], data, options):
        count += 1
    return count


def _count_leading_text_rows(rows: Sequence[Sequence[str]]) -> int:
    """Counts the rows before the first with a number or a date; 0 if the first few have none."""
    firsts = enumerate(rows[: _MOST_SUBHEADERS + 1])
    return next((index for index, row in firsts if any(map(_is_number_or_date, row))), 0)


def _is_subheader(row: list[str], data: list[list[str]], options: GridOptions) -> bool:
    """Tells whether a row holds units or headings, judging by how it differs from the data."""
    width = _usual_row_length(data)
    stated = {*options.missing, *(old for old, _ in options.replace)}
    cells = {at: cell for at, cell in enumerate(row) if not _is_absent(cell) and cell not in stated}
    are_data = (_is_number_or_date(cell) or cell[0] in "#<>≤≥" for cell in cells.values())
    if any(row[width:]) or any(are_data):
        return False
    below = {at: Counter(other[at] for other in data if len(other) == width) for at in cells}
    if any(cell in below[at] for at, cell in cells.items() if re.search(r"\w", cell)):
        return False
    numeric = set(_find_number_or_date_columns(data, width))
    units = {cell for at, cell in cells.items() if at in numeric}
    # Where a column's labels recur, one that never does is no label.
    headings = [cells[at] for at in cells if at not in numeric and 3 * len(below[at]) <= len(data)]
    if not any(re.search(r"[^\W\d]|[-%°$€£]", unit) for unit in units):
        return len(headings) > len(set(headings)) or len(headings) >= 4
    if len(units) > 1:
        return True
    names_a_row = len(cells) > len(headings) + len(numeric & cells.keys())
    return not names_a_row and (width > 1 or row[0][0] in "[(")


def _count_filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def _usual_row_length(rows: Sequence[Sequence[str]]) -> int:
    return Counter(map(len, rows)).most_common(1)[0][0]


def _is_number_or_date(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def _find_table_start(rows: list[list[str]], options: GridOptions) -> int:
    """Returns the index of the table's first row, below any titles or comments."""
    if len(rows) > 2 and _is_logger_preamble(rows[0], rows[1], rows[2:]):
        return 1
    counts = [_count_filled(row) for row in rows[: _MOST_TITLE_ROWS + _EVIDENCE_ROWS]]
    width = sorted(counts)[len(counts) * 3 // 4]
    for index, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        if counts[index] + (not row[0] and counts[index] > 0 and len(row) == width) >= width:
            if options.header is not False and _has_words_above_numbers(row, rows[index + 1 :]):
                return index
            break
    start = 0
    while start < min(len(rows) - 1, _MOST_TITLE_ROWS) and _is_title(rows[start], rows[-1], width):
        start += 1
    # Padded to the table's width, a lone cell is a title only if a header follows it.
    padded = [index for index in range(start) if len(rows[index]) == len(rows[start])]
    is_data = padded and not _has_header(rows[start], rows[start + 1 :], options)
    return padded[0] if is_data else start


def _is_logger_preamble(row: list[str], header: list[str], below: list[list[str]]) -> bool:
    """Tells whether the row is a data logger's description of itself, above the real header."""
    is_wider = _count_filled(row) > len(header) == _usual_row_length(below) == _count_filled(header)
    return (row[0] == "TOA5" or is_wider) and _has_words_above_numbers(header, below)


def _is_title(row: list[str], last: list[str], width: int) -> bool:
    text = next(filter(None, row), "")
    if text.startswith(("#", "//")) and len(row) != len(last):
        return True
    is_lone = _count_filled(row) <= 1 < width and not _is_number_or_date(text)
    return is_lone and (len(row) < width or bool(row[0]) or width > 2)


def _find_number_or_date_columns(below: Sequence[Sequence[str]], width: int) -> list[int]:
    """Returns the indexes of the columns in which most cells are numbers or dates."""
    below = below[_count_leading_text_rows(below) :]
    most = max(5, min(_EVIDENCE_ROWS, 4000 // width))
    sample = [row for row in below[:most] if len(row) >= width]

    def holds_values(at: int) -> bool:
        cells = [row[at] for row in sample if not _is_absent(row[at])]
        return 2 * sum(map(_is_number_or_date, cells)) > len(cells)

    return [at for at in range(width) if holds_values(at)]


def _is_absent(cell: str) -> bool:
    return cell in ("", "?") or cell.lower() in ABSENT


def _has_words_above_numbers(row: list[str], below: list[list[str]]) -> bool:
    width = min(len(row), _usual_row_length(below)) if below else 0
    texts = (row[at] for at in (_find_number_or_date_columns(below, width) if width else ()))
    words = (text for text in texts if re.search(r"[^\W\d]", text))
    return any(not (_is_absent(word) or _is_number_or_date(word)) for word in words)


def _has_header(row: list[str], below: list[list[str]], options: GridOptions) -> bool:
    if options.header is not None:
        return options.header
    if options.columns:
        known = {name.casefold() for name in options.columns}
        is_known = 2 * sum(cell.casefold() in known for cell in row) > len(row)
        return is_known or _has_words_above_numbers(row, below)
    if _has_words_above_numbers(row, below) or _has_periods_above_numbers(row, below, options):
        return True
    others = [other for other in below if other != row and len(other) == len(row)]
    recurs = [any(other[at] == cell for other in others) for at, cell in enumerate(row)]
    if not (values := [cell for cell in row if _is_number_or_date(cell)]):
        gaps = sum(_is_absent(row[at]) for at in _find_number_or_date_columns(below, len(row)))
        return "?" not in row and 2 * gaps <= len(row) and 2 * sum(recurs) <= len(row)
    return _is_numbered_header(values) and 2 * sum(recurs) < len(values)


def _has_periods_above_numbers(
    row: list[str], below: list[list[str]], options: GridOptions
) -> bool:
    periods = find_period_headings(row)
    if options.periods:
        return bool(periods)
    under = {
        x[at]
        for x in below[:_EVIDENCE_ROWS]
        if len(x) == len(row)
        for at in map(row.index, periods[:FEWEST_PERIODS])
    }
    are_dates = len(set(periods)) >= FEWEST_PERIODS and not is_number(periods[0])
    return are_dates and any(map(is_number, under)) and not any(map(is_date, under))


def _is_numbered_header(cells: list[str]) -> bool:
    """Tells whether the cells count up from 0, as pandas' headings do, or from a year."""
    if len(cells) < 3 or not re.fullmatch(r"0|(?:19|20)[0-9]{2}", cells[0]):
        return False
    return all(cell == str(number) for number, cell in enumerate(cells, int(cells[0])))


def _align_header(header: list[str], body: list[list[str]]) -> list[str]:
    """Returns the header padded or cut to the rows' length, if only blanks are added or lost."""
    lengths = {len(row) for row in body}
    if len(lengths) > 1:
        return header
    length = lengths.pop()
    if not any(header[length:]) and not any(cell for row in body for cell in row[len(header) :]):
        return (header + [""] * length)[:length]
    if length == len(header) + 1 and all(row[0] == str(n) for n, row in enumerate(body, 1)):
        return ["", *header]  # R gives its row numbers no heading
    return header


def _name_columns(
    written: list[str], body: list[list[str]], options: GridOptions, span: Span
) -> list[str | None]:
    used = [at for at, x in enumerate(written) if x or any(any(row[at : at + 1]) for row in body)]
    given = options.columns
    if not any(written):
        exact = given and len(given) == len(written)
        used = list(range(len(written)) if exact else range(used[0], used[-1] + 1))
    names = [" ".join(written[at].splitlines()) or f"column{n}" for n, at in enumerate(used, 1)]
    headings = {name.casefold() for name in names if any(written)}
    if given and headings.isdisjoint(map(str.casefold, given)):
        if len(given) != len(used):
            count = counted(len(given), "column")
            message = f"`columns` names {count}, and the file has {len(used)}"
            raise error("column-count", message, span)
        if any(written) and options.header is None:
            message = f"`columns` is for a file with no header, and this has one: {listed(names)}"
            yes, no = ReaderOption("header", True), ReaderOption("header", False)
            advice = Advice("to rename them, ", yes, "; if it is a row, ", no)
            raise error("has-header", message, span, advice)
        names = list(given)
    placed = dict(zip(used, names, strict=True))
    return [placed.get(at) for at in range(len(written))]
