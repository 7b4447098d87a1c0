"""From blocks of records to a table. This decides which records are rows, whatever splits them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from typing import Generic, TypeVar

import numpy as np

from nnspec.arrays import Array, Indexes
from nnspec.plugins.readers.records import RecordBlock
from nnspec.support.resources import overlapped
from nnspec.table import Column, Places, Table, grid
from nnspec.table.column import code_cells
from nnspec.table.layout import TableLayout, is_blank
from nnspec.table.options import GridOptions


@dataclass(frozen=True, eq=False)
class Batch:
    """The rows of one block. Each splitter adds their cells, in a form of its own."""

    lines: Indexes
    empty: Array  # marks the rows that have nothing but spaces in their cells


OwnBatch = TypeVar("OwnBatch", bound=Batch)


@dataclass(frozen=True)
class Splitter(ABC, Generic[OwnBatch]):
    """Splits records into cells, and joins those as columns. Every kind gives the same table."""

    layout: TableLayout
    options: GridOptions

    @abstractmethod
    def split(self, blocks: Iterator[RecordBlock]) -> Iterator[OwnBatch]:
        """Yields a batch for each block, with the rows that `find_rows` chooses."""

    @abstractmethod
    def join_column(self, batches: Sequence[OwnBatch], at: int, places: Places) -> Column:
        """Joins the cells at one position of every batch, to mean what `text_column` would."""

    def release_memory(self) -> None:
        """Gives the memory that splitting has freed back to the system."""

    @property
    def width(self) -> int:
        return len(self.layout.names)

    def find_rows(self, block: RecordBlock, ragged: list[int]) -> tuple[Array, Indexes]:
        """Marks the rows among the records that have the table's width, and gives their lines.

        `ragged` lists the other records, which must be blank. An empty line is a row only if
        there is one column.
        """
        for record in map(block.record, ragged):
            if not is_blank(record[1]):
                raise self.layout.ragged_row_error(self.options.path, record)
        is_row = np.delete((np.diff(block.starts) > 1) | (self.width == 1), ragged)
        lines = np.delete(block.lines, ragged) if ragged else block.lines
        return is_row, lines if is_row.all() else lines[is_row]

    def join_table(self, batches: Sequence[OwnBatch]) -> Table:
        places = Places.within(self.options.path, np.concatenate([x.lines for x in batches]))

        def join(at: int) -> Column:
            return self.join_column(batches, at, places)

        positions = range(self.width)
        columns = list(overlapped(join, positions) if batches[1:] else map(join, positions))
        empty = np.concatenate([batch.empty for batch in batches])
        return grid.finished(self.layout, columns, places, empty)


@dataclass(frozen=True, eq=False)
class CodedBatch(Batch):
    columns: list[tuple[Indexes, list[str]]]  # each one's codes, and the spellings they stand for


class PythonSplitter(Splitter[CodedBatch]):
    """Splits one record at a time, which needs no library."""

    def split(self, blocks: Iterator[RecordBlock]) -> Iterator[CodedBatch]:
        for block in blocks:
            records, width = [cells for _, cells in block.records()], self.width
            ragged = [at for at, cells in enumerate(records) if len(cells) != width]
            is_row, lines = self.find_rows(block, ragged)
            rows = list(compress((cells for cells in records if len(cells) == width), is_row))
            empty = np.array([not "".join(cells).strip() for cells in rows], bool)
            columns = zip(*rows, strict=True) if rows else [()] * width
            yield CodedBatch(lines, empty, list(map(code_cells, columns)))

    def join_column(self, batches: Sequence[CodedBatch], at: int, places: Places) -> Column:
        parts = [batch.columns[at] for batch in batches]
        merged, spellings = code_cells(chain.from_iterable(texts for _, texts in parts))
        starts = np.cumsum([0, *(len(texts) for _, texts in parts[:-1])])
        codes = [merged[start:][own] for start, (own, _) in zip(starts, parts, strict=True)]
        name = self.layout.names[at] or ""
        return self.options.text_column(name, np.concatenate(codes), spellings, places, at + 1)
