"""Delimited text, as people and their spreadsheets save it."""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar

from nnspec.diagnostics import Diagnostic, Span, SpecError, error
from nnspec.plugins.readers.records import SPACES, RecordBlock, blocks
from nnspec.plugins.readers.splitting import PythonSplitter, Splitter
from nnspec.support.extras import is_installed
from nnspec.support.resources import require_spare_memory
from nnspec.table import Table, grid
from nnspec.table.layout import Record, TableLayout, find_layout, is_blank
from nnspec.table.numerals import is_number
from nnspec.table.options import GridOptions
from nnspec.table.text import check_encoding, move_notes_to_table, read_line_blocks

_NAMED = {"tab": "\t", "\\t": "\t", "spaces": SPACES}
_SEPARATORS = "\t;|, "  # where two fit equally, the first is likelier: a comma may be decimal
_SAMPLE_LINES = 200
_MOST_KEPT = 2**25  # bytes of a file whose spellings stay in memory


@dataclass(frozen=True, kw_only=True)
class Csv(GridOptions):
    """Delimited text. The separator, encoding, header and any title are found unless stated.

    `separator` is one character, `tab` or `spaces`. `columns` names the columns of a file with no
    header. `skip` passes over lines above the header, and `subheaders` over rows under it.
    `missing` lists more spellings of a missing value, and `replace` swaps whole cells. `decimal`
    and `dates` settle 1,255 and 01/02/2024.
    """

    suffixes: ClassVar = (".csv", ".tsv", ".tab")
    separator: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        stated = _NAMED.get(self.separator or "", self.separator)
        if stated is not None and (len(stated) != 1 or stated in '"\r\n'):
            raise ValueError("`separator` must be one character, `tab` or `spaces`")
        check_encoding(self.encoding)

    def read(self) -> Table:
        size, _ = stamp = _stamp(self.path)
        notes: list[Diagnostic] = []
        again = _SecondReading(replace(self, path=str(Path(self.path).absolute())), stamp)
        with self._open_records(notes) as (layout, records):
            splitter = self._make_splitter(layout, size <= _MOST_KEPT, again.strings)
            table = splitter.join_table(list(splitter.split(records)))
        splitter.release_memory()
        return grid.clean_for_training(move_notes_to_table(table, notes))

    def chunks(self, rows: int) -> Iterator[Table]:
        notes: list[Diagnostic] = []
        with self._open_records(notes) as (layout, records):
            splitter = self._make_splitter(layout)
            for batch in splitter.split(records):
                table = move_notes_to_table(splitter.join_table([batch]), notes)
                yield from table.chunks(rows)
                if len(table):
                    splitter = replace(splitter, layout=replace(layout, notes=()))

    @contextmanager
    def _open_records(
        self, notes: list[Diagnostic] | None = None
    ) -> Iterator[tuple[TableLayout, Iterator[RecordBlock]]]:
        with closing(read_line_blocks(self.path, self.encoding, notes=notes)) as texts:
            yield self._lay_out(texts)

    def _make_splitter(
        self, layout: TableLayout, keep: bool = True, reread: Callable[[int], Any] | None = None
    ) -> Splitter[Any]:
        """Chooses Arrow's splitter, for its speed, wherever Arrow is installed."""
        if not is_installed("pyarrow"):
            return PythonSplitter(layout, self)
        require_spare_memory()
        from nnspec.plugins.readers.strings import ArrowSplitter

        return ArrowSplitter(layout, self, keep, reread)

    def _lay_out(self, texts: Iterator[bytes]) -> tuple[TableLayout, Iterator[RecordBlock]]:
        """Finds the table in the text, and gives the blocks of its rows."""
        lines: list[str] = []
        rest = b""
        for text in texts:
            unread = io.BytesIO(text)
            lines += map(bytes.decode, islice(unread, self.skip + _SAMPLE_LINES - len(lines)))
            if len(lines) == self.skip + _SAMPLE_LINES:
                rest = unread.read()
                break
        sample = lines[self.skip :]
        separator = _NAMED.get(self.separator or "", self.separator)
        if sample and (hint := re.fullmatch(r'"?sep=([^"\n])"?\n', sample[0], re.IGNORECASE)):
            separator, sample[0] = separator or hint[1], "\n"  # Excel's own way to state it
        separator = separator or _find_separator(sample)
        texts = filter(None, chain(["".join(sample).encode() + rest], texts))
        unseen, seen = blocks(texts, separator, self.path, self.skip + 1), list[RecordBlock]()

        def probed() -> Iterator[Record]:  # `tee` would hold dozens of blocks at a time
            for block in unseen:
                seen.append(block)
                yield from block.records()

        layout = find_layout(grid.head_of(probed(), self), self)
        under = (block for block in chain(seen, unseen) if block.lines[-1] >= layout.first_line)
        return layout, (block.from_line(layout.first_line) for block in under)


@dataclass(frozen=True)
class _SecondReading:
    """A large file's spellings take more memory than its numbers, so they wait until needed."""

    reader: Csv
    stamp: tuple[int, int]

    def strings(self, at: int) -> list[Any]:
        return [batch.strings[at] for batch in self._batches]

    @cached_property
    def _batches(self) -> list[Any]:
        path = self.reader.path
        if not Path(path).is_file() or _stamp(path) != self.stamp:
            message = "the file has changed or gone since it was read"
            raise error("unreadable-file", message, Span(path), "load the spec again")
        with self.reader._open_records() as (layout, records):
            return list(self.reader._make_splitter(layout).split(records))


def _stamp(path: str) -> tuple[int, int]:
    status = Path(path).stat()
    return status.st_size, status.st_mtime_ns


def _find_separator(sample: list[str]) -> str:
    """Finds the separator that gives most lines the same number of cells."""
    text = "".join(sample)
    trials = {x: _split_sample(text, x) if x in text + SPACES else [] for x in _SEPARATORS}
    shares = {separator: _agreement(rows) for separator, rows in trials.items()}
    best = max(_SEPARATORS[:-1], key=shares.__getitem__)
    if not shares[best] and _is_spaced_table(trials[" "]):
        return " "
    if shares[" "] >= shares[best] > 0 and _are_spaced_numbers(trials[best]):
        return " "
    if best == "," and _is_one_decimal_column(trials[","]):
        return ";"
    return best if shares[best] else ","


def _split_sample(sample: str, separator: str) -> list[list[str]]:
    rows: list[list[str]] = []
    # The sample may end inside a cell; a real fault is reported when the file is read.
    with suppress(SpecError):
        for block in blocks(filter(None, [sample.encode()]), separator, ""):
            rows += [cells for _, cells in block.records() if not is_blank(cells)]
    return rows


def _agreement(rows: list[list[str]]) -> float:
    """Measures the share of rows that have the usual number of cells, if that is several."""
    lengths = Counter(len(row) for row in rows if len(row) > 1)
    if 2 * lengths.total() < len(rows) - 5 or not rows or max(map(len, rows[-3:])) < 2:
        return 0.0
    return lengths.most_common(1)[0][1] / len(rows)


def _is_spaced_table(rows: list[list[str]]) -> bool:
    """Tells whether spaces part the columns, rather than the words of one column."""
    return _agreement(rows) > 0.5 and (len(rows[0]) > 1 or all(map(is_number, rows[-1][:2])))


def _are_spaced_numbers(rows: list[list[str]]) -> bool:
    """Tells whether what passed for one cell is several numbers, lined up with spaces."""
    runs = (cell.split() for cell in rows[-1] if len(cell.split()) > 3 or "  " in cell.strip())
    return any(all(map(is_number, words)) for words in runs)


def _is_one_decimal_column(rows: list[list[str]]) -> bool:
    """Tells whether a heading with no comma stands over cells such as 1,5."""
    if len(rows) < 2 or len(rows[0]) > 1 or is_number(rows[0][0]):
        return False
    return all(len(row) < 3 and is_number(",".join(row)) for row in rows[1:])
