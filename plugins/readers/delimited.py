"""Delimited text, as people and their spreadsheets save it."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import ClassVar

from nnspec.diagnostics import Span, SpecError, error
from nnspec.table import Table, grid
from nnspec.table.layout import Layout, Record, is_blank
from nnspec.table.numerals import is_number
from nnspec.table.options import GridOptions
from nnspec.table.text import encoding_of, lines_of

_NAMED = {"tab": "\t", "\\t": "\t", "spaces": " "}
_SEPARATORS = "\t;|, "  # where two fit equally, the first is likelier: a comma may be decimal
_SAMPLE_LINES = 200
_HEAD_ROWS = 500
_BULK_BYTES = 2**21  # from here Arrow's parser repays the time that importing it takes


@dataclass(frozen=True, kw_only=True)
class Csv(GridOptions):
    """Delimited text. The separator, encoding, header and any title are found unless stated.

    `separator` is one character, `tab` or `spaces`. `columns` names the columns of a file with no
    header, `skip` passes over lines, `missing` lists more spellings of a missing value, and
    `replace` swaps whole cells. `decimal` and `dates` settle 1,255 and 01/02/2024.
    """

    suffixes: ClassVar = (".csv", ".tsv", ".tab")
    separator: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        stated = _NAMED.get(self.separator or "", self.separator)
        if stated is not None and (len(stated) != 1 or stated in '"\r\n'):
            raise ValueError("`separator` must be one character, `tab` or `spaces`")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"`{self.encoding}` is not a text encoding") from None

    def read(self) -> Table:
        encoding = self.encoding or encoding_of(self.path)
        with closing(lines_of(self.path, encoding)) as lines:
            separator, layout, rows = self._lay_out(lines)
            table = None
            if separator != " " and Path(self.path).stat().st_size >= _BULK_BYTES:
                from nnspec.plugins.readers.bulk import bulk_table

                first = list(islice(rows, _HEAD_ROWS))
                head, rows = grid.grid_table(layout, iter(first), self), chain(first, rows)
                table = bulk_table(self, layout, head, separator, codecs.lookup(encoding).name)
            table = table or grid.grid_table(layout, rows, self)
        return grid.refuse_totals(grid.with_doubts(table))

    def chunks(self, rows: int) -> Iterator[Table]:
        with closing(lines_of(self.path, self.encoding)) as lines:
            _, layout, records = self._lay_out(lines)
            yield from grid.grid_chunks(layout, records, self, rows)

    def _lay_out(self, lines: Iterator[str]) -> tuple[str, Layout, Iterator[Record]]:
        skipped = sum(1 for _ in islice(lines, self.skip))
        sample = list(islice(lines, _SAMPLE_LINES))
        separator = _NAMED.get(self.separator or "", self.separator)
        if sample and (hint := re.fullmatch(r'"?sep=([^"\n])"?\n', sample[0], re.IGNORECASE)):
            separator, sample[0] = separator or hint[1], "\n"  # Excel's own way to state it
        separator = separator or _find_separator(sample)
        records = _records(chain(sample, lines), separator, self.path, skipped)
        return separator, *grid.lay_out(records, self)


def _records(lines: Iterable[str], separator: str, file: str, before: int = 0) -> Iterator[Record]:
    raw: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            raw.append(line.replace("\t", " ").strip() + "\n" if separator == " " else line)
            yield raw[-1]

    line = before + 1
    try:
        for cells in csv.reader(remembered(), delimiter=separator, skipinitialspace=True):
            if len(raw) > 1:  # a cell with line breaks, or a quote that swallows the rows after it
                next(csv.reader(raw, delimiter=separator, skipinitialspace=True, strict=True))
            yield line, cells
            line += len(raw)
            raw.clear()
    except csv.Error as fault:
        message = "a quote opens in this row and is never properly closed"
        if "limit" in str(fault) and len(raw) == 1:
            message = f"a cell is longer than the limit of {csv.field_size_limit():,} characters"
        raise error("bad-cell", message, Span(file, line)) from fault


def _find_separator(sample: list[str]) -> str:
    """The one that gives most lines the same number of cells."""
    trials = {separator: _trial(sample, separator) for separator in _SEPARATORS}
    shares = {separator: _agreement(rows) for separator, rows in trials.items()}
    best = max(_SEPARATORS[:-1], key=shares.__getitem__)
    if not shares[best] and _spaced_table(trials[" "]):
        return " "
    if shares[" "] >= shares[best] > 0 and _spaced_numbers(trials[best]):
        return " "
    if best == "," and _one_column_of_decimal_commas(trials[","]):
        return ";"
    return best if shares[best] else ","


def _trial(sample: list[str], separator: str) -> list[list[str]]:
    rows: list[list[str]] = []
    # The sample may end inside a cell; a real fault is reported when the file is read.
    with suppress(SpecError):
        rows.extend(cells for _, cells in _records(sample, separator, "") if not is_blank(cells))
    return rows


def _agreement(rows: list[list[str]]) -> float:
    """The share of rows that have the usual number of cells, among those that have several."""
    lengths = Counter(len(row) for row in rows if len(row) > 1)
    if 2 * lengths.total() < len(rows) - 5 or not rows or max(map(len, rows[-3:])) < 2:
        return 0.0
    return lengths.most_common(1)[0][1] / len(rows)


def _spaced_table(rows: list[list[str]]) -> bool:
    """Rather than one column of phrases or dates under a heading."""
    return _agreement(rows) > 0.5 and (len(rows[0]) > 1 or all(map(is_number, rows[-1][:2])))


def _spaced_numbers(rows: list[list[str]]) -> bool:
    """Whether what passed for one cell is several numbers, lined up with spaces."""
    return any(
        (len(cell.split()) > 3 or "  " in cell.strip()) and all(map(is_number, cell.split()))
        for cell in rows[-1]
    )


def _one_column_of_decimal_commas(rows: list[list[str]]) -> bool:
    """A heading with no comma, over cells such as 1,5."""
    if len(rows) < 2 or len(rows[0]) > 1 or is_number(rows[0][0]):
        return False
    return all(len(row) < 3 and is_number(",".join(row)) for row in rows[1:])
