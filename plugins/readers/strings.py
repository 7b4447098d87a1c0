"""Splitting records with Arrow, without a Python object for each cell.

Columns of many different numbers are converted a block at a time, while the block is in the cache.
That is only a short cut: wherever it is in doubt, the column is read as text, with the same result.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

from nnspec.arrays import Array, Floats, Indexes
from nnspec.plugins.readers.records import RecordBlock
from nnspec.plugins.readers.splitting import Batch, Splitter
from nnspec.support.resources import overlapped, require_spare_memory
from nnspec.table import Column, Places, TextColumn, arrow
from nnspec.table.arrow_text import MakeColumn, StoredStrings, to_text_column
from nnspec.table.column import NumeralColumn
from nnspec.table.numerals import MARKS, Mark, is_number
from nnspec.table.options import GridOptions

PROBE_ROWS = 1000
_SHORT_ROW = 50  # cells; a table of longer rows is worth the short cut with fewer of them
_FIRST_CELLS = 100
_GAPS = ["", "?", "NA", "NaN", "nan", "null"]  # the usual ones; any others are found as strings


@dataclass(frozen=True, eq=False)
class Numerals:
    """The values of cells that are all plain numbers or missing."""

    values: Floats
    mark: Mark | None  # the decimal mark that is stated, or that the cells were seen to have
    is_proven: bool  # the mark cannot be one that groups thousands


@dataclass(frozen=True, eq=False)
class ArrowBatch(Batch):
    """The cells of one block, by the position of each column."""

    numerals: dict[int, Numerals]
    strings: dict[int, pa.Array]  # with a dictionary; or beside numerals, plain or dropped

    def proven(self, mark: Mark) -> set[int]:
        """Gives the columns that are sure to have this decimal mark."""
        return {at for at, part in self.numerals.items() if part.is_proven and part.mark == mark}


@dataclass(frozen=True)
class VariedColumns:
    """The positions of the columns whose spellings are too many to list quickly."""

    numbers: Collection[int] = ()
    texts: Collection[int] = ()

    @staticmethod
    def among(cells: pa.Table) -> "VariedColumns":
        if len(cells) * max(cells.num_columns, _SHORT_ROW) <= PROBE_ROWS * _SHORT_ROW:
            return VariedColumns()
        probes = cells.slice(0, PROBE_ROWS).columns
        varied = {at for at, probe in enumerate(probes) if arrow.is_varied(probe)}
        firsts = {at: probes[at][:_FIRST_CELLS].to_pylist() for at in varied}
        numbers = {at for at in varied if any(map(is_number, firsts[at]))}
        return VariedColumns(numbers, varied - numbers)


@dataclass(frozen=True)
class ArrowSplitter(Splitter[ArrowBatch]):
    """Splits blocks on all the cores, and converts the columns of many numbers as it goes."""

    keep: bool  # whether those numbers' strings stay in memory
    reread: Callable[[int], list[pa.Array]] | None  # gives a column's strings, where they do not

    def split(self, blocks: Iterator[RecordBlock]) -> Iterator[ArrowBatch]:
        options, keep = self.options, self.keep
        cells, lines = self._parse_rows(next(blocks))
        varied = VariedColumns.among(cells)
        first = _make_batch(cells, lines, varied, options, keep)
        mark: Mark = "," if first.proven(",") else "."
        needs_strings = keep or options.replace or "," in "".join(options.missing)
        numbers = () if needs_strings else first.proven(mark)

        def split_block(block: RecordBlock) -> ArrowBatch:
            if numbers:  # then Arrow can convert them as it parses
                with suppress(ValueError):  # unless the block has something unusual
                    rows = self._parse_rows(block, numbers, mark)
                    return _make_batch(*rows, varied, options, keep)
            return _make_batch(*self._parse_rows(block), varied, options, keep)

        return chain([first], overlapped(split_block, blocks))

    def join_column(self, batches: Sequence[ArrowBatch], at: int, places: Places) -> Column:
        require_spare_memory()
        name, options, reread = self.layout.names[at] or "", self.options, self.reread
        parts = [batch.numerals.pop(at) for batch in batches if at in batch.numerals]
        kept = [batch.strings[at] for batch in batches if at in batch.strings]
        strings = partial(reread, at) if reread and len(kept) < len(batches) else kept.copy
        make_column = partial(options.text_column, name, places=places, position=at + 1)
        if reread and not parts and not options.replace and kept[0].type == pa.string():
            return StoredStrings(pa.chunked_array(kept), make_column).column(name, places, at + 1)
        spell = partial(_text_column, strings, make_column)
        marks = {part.mark for part in parts if part.mark}
        is_settled = not marks or (len(marks) == 1 and any(part.is_proven for part in parts))
        is_complete = sum(len(part.values) for part in parts) == len(places.lines)
        if not (parts and is_complete and is_settled):
            return spell()
        mark = marks.pop() if marks else None
        return NumeralColumn(
            name,
            np.concatenate([part.values for part in parts]),
            places,
            at + 1,
            decimal="," if mark == "," else None,
            mark=mark,
            spell=spell,
            strings=kept[0] if len(kept) == len(batches) == 1 else None,
        )

    def release_memory(self) -> None:
        pa.default_memory_pool().release_unused()

    def _parse_rows(
        self, block: RecordBlock, numbers: Collection[int] = (), mark: str = "."
    ) -> tuple[pa.Table, Indexes]:
        require_spare_memory()
        cells, ragged = _parse_block(block, self.width, numbers, mark)
        is_row, lines = self.find_rows(block, ragged)
        return cells if is_row.all() else cells.filter(arrow.from_numpy(is_row)), lines


def _parse_block(
    block: RecordBlock, width: int, numbers: Collection[int], mark: str
) -> tuple[pa.Table, list[int]]:
    """Gives a table of the records that have this many cells, and the others' indexes.

    An empty line counts as a record of empty cells. The columns are strings, but for those at
    the positions `numbers`, where any cell that is no number or gap raises ValueError.
    """
    ragged: list[int] = []

    def set_aside(row: csv.InvalidRow) -> str:
        ragged.append(row.number - 1)
        return "skip"

    content = block.content[block.starts[0] :]
    if content.startswith(BOM_UTF8):  # Arrow drops one, though it belongs to the first cell
        content = BOM_UTF8 + content
    types = {str(at): pa.float64() if at in numbers else pa.string() for at in range(width)}
    cells = csv.read_csv(
        pa.py_buffer(content),
        csv.ReadOptions(column_names=list(types), use_threads=False, block_size=len(content) + 1),
        csv.ParseOptions(
            delimiter=block.delimiter,
            newlines_in_values=b'"' in content,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        csv.ConvertOptions(
            column_types=types, null_values=_GAPS, decimal_point=mark, check_utf8=False
        ),
    )
    return cells, ragged


def _make_batch(
    cells: pa.Table, lines: Indexes, varied: VariedColumns, options: GridOptions, keep: bool
) -> ArrowBatch:
    """Converts those of the `varied` columns that it can. With `keep`, their strings stay too.

    Raises ValueError if a column came as numbers, and only its strings can tell what it means.
    """
    columns = [x.chunk(0) if x.num_chunks == 1 else x.combine_chunks() for x in cells]
    numerals, strings = {}, {}
    empty = np.ones(len(lines), bool)
    for at, column in enumerate(columns):
        if column.type == pa.float64():
            values = _with_gaps(column)
            if np.count_nonzero(np.isfinite(values)) + column.null_count < len(values):
                raise ValueError("a word has passed for a number")
            numerals[at] = Numerals(options.without_codes(values), None, is_proven=False)
            empty &= empty.any() and np.isnan(values)
            continue
        if empty.any():
            doubtful = column if empty.all() else column.filter(arrow.from_numpy(empty))
            empty[empty] = _are_blank(doubtful)
        if at in varied.numbers and len(column):
            column, parsed = _numerals(column, options)
            if parsed:
                numerals[at] = parsed
        if at not in numerals and at not in varied.texts:
            strings[at] = column.dictionary_encode()
        elif keep or at in varied.texts:
            strings[at] = column
    if empty.any() and pa.float64() in cells.schema.types:
        raise ValueError("a row of gaps may not be an empty row")
    return ArrowBatch(lines, empty, numerals, strings)


def _are_blank(strings: pa.Array) -> Array:
    """Marks the strings that have nothing but spaces. Most show otherwise by their first byte."""
    offsets = arrow.string_offsets(strings)
    is_blank = offsets[1:] == offsets[:-1]
    if not is_blank.all():
        firsts = np.frombuffer(strings.buffers()[2], np.uint8).take(offsets[:-1], mode="clip")
        if (~is_blank & ((firsts <= ord(" ")) | (firsts > ord("~")))).any():
            is_blank |= arrow.to_booleans(compute.utf8_is_space(strings))
    return np.asarray(is_blank)


def _text_column(strings: Callable[[], list[pa.Array]], make_column: MakeColumn) -> TextColumn:
    parts = [part.dictionary_encode() for part in strings()]
    return to_text_column(pa.chunked_array(parts), make_column)


def _with_gaps(numbers: pa.Array) -> Floats:
    """Gives the doubles, with NaN written over their nulls."""
    values = arrow.to_numpy(numbers, np.float64)
    if numbers.null_count:
        values[arrow.to_booleans(numbers.is_null())] = np.nan
    return values


def _numerals(strings: pa.Array, options: GridOptions) -> tuple[pa.Array, Numerals | None]:
    """Gives the strings without their outer spaces, and their values if they are all plain."""
    content = bytes(arrow.content_of(strings))
    if b" " in content:
        strings = compute.ascii_trim_whitespace(strings)
        content = bytes(arrow.content_of(strings))
    special = [old for old, _ in options.replace] + [m for m in options.missing if "," in m]
    marks = {mark for mark in MARKS if mark.encode() in content or mark == options.decimal}
    if len(marks) > 1 or any(text.strip().encode() in content for text in special):
        return strings, None
    mark = marks.pop() if marks else None
    if (values := _convert_cells(strings, content, mark, options)) is None:
        return strings, None
    is_proven = bool(mark and (options.decimal or _proves_mark(strings, values, mark)))
    return strings, Numerals(values, mark, is_proven)


def _convert_cells(
    strings: pa.Array, content: bytes, mark: Mark | None, options: GridOptions
) -> Floats | None:
    """Converts the cells, or gives None unless all are gaps or plain numbers with this mark."""
    offsets, data = arrow.string_offsets(strings), np.frombuffer(content, np.uint8)
    has_value = offsets[1:] > offsets[:-1]
    if content and (options.missing or data.max() > ord("9")):
        last = data.take(offsets[1:] - (offsets[0] + 1))
        if (is_word := has_value & ((last < ord("0")) | (last > ord("9")))).any():
            words = strings.filter(arrow.from_numpy(is_word)).unique().to_pylist()
            if not options.vocabulary(words).absent.all():
                return None
            has_value &= ~is_word
    parts = offsets - offsets[0], content.replace(b",", b".") if mark == "," else content
    valid = None if has_value.all() else arrow.bitmap(has_value)
    strings = pa.StringArray.from_buffers(len(strings), *map(pa.py_buffer, parts), valid)
    try:
        values = _with_gaps(strings.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None
    return None if np.isinf(values).any() else options.without_codes(values)


def _proves_mark(strings: pa.Array, values: Floats, mark: Mark) -> bool:
    """Tells whether some number's mark cannot be grouping thousands, as that of 1.255 may."""
    doubtful = rf"^[+-]?(\d+([eE].*)?|[1-9]\d?\d?[{mark}]\d\d\d)$"
    has_value = ~np.isnan(values)
    first = zip(strings[:_FIRST_CELLS], has_value, strict=False)
    if any(known and not re.match(doubtful, cell.as_py()) for cell, known in first):
        return True  # as is usual, and far quicker to find
    numbers = strings.filter(arrow.from_numpy(has_value))
    return bool(compute.match_substring_regex(numbers, doubtful).false_count)
