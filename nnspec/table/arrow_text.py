"""Columns of text that arrive as Arrow's strings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pyarrow as pa

from nnspec.arrays import Array, Floats, Indexes
from nnspec.table import arrow
from nnspec.table.column import Column, Places, Rows, TextColumn
from nnspec.table.meaning import Style

# Makes a column of each row's code, and of the spellings that the codes stand for.
MakeColumn = Callable[[Indexes, Sequence[str]], TextColumn]


def to_text_column(strings: pa.ChunkedArray, make_column: MakeColumn) -> TextColumn:
    """Makes a text column of Arrow strings, with a Python string for each distinct one."""
    coded = strings.dictionary_encode().combine_chunks()
    return make_column(arrow.to_numpy(coded.indices, np.int32), coded.dictionary.to_pylist())


@dataclass(frozen=True, eq=False)
class StoredStrings:
    """All the strings of a column, which every selection of its rows shares."""

    strings: pa.ChunkedArray
    make_column: MakeColumn

    @cached_property
    def materialised(self) -> TextColumn:
        return to_text_column(self.strings, self.make_column)

    def column(self, name: str, places: Places, position: int = 0) -> LazyTextColumn:
        return LazyTextColumn(name, np.arange(len(self.strings)), places, position, stored=self)

    def at(self, rows: Indexes) -> pa.ChunkedArray:
        """Returns the strings at these rows, without joining the chunks as Arrow's `take` would."""
        starts = np.cumsum([0, *map(len, self.strings.chunks)])
        chunks = starts.searchsorted(rows, "right") - 1
        runs = np.flatnonzero(np.diff(chunks, prepend=-1))
        pairs = zip(chunks[runs], np.split(rows - starts[chunks], runs[1:]), strict=False)
        parts = [self.strings.chunk(at).take(arrow.from_numpy(run)) for at, run in pairs]
        return pa.chunked_array(parts, pa.string())


@dataclass(frozen=True, eq=False)
class LazyTextColumn(Column):
    """A column of mostly distinct text, which stays in Arrow until its spellings are needed.

    Each cell is an index into the stored strings.
    """

    stored: StoredStrings = field(kw_only=True)
    is_among_decimal_commas: bool = False

    @cached_property
    def materialised(self) -> TextColumn:
        text = self.stored.materialised
        return self._rebuild_text_column(text, text.cells[self.cells])

    def excerpt(self, rows: Rows) -> Column:
        part = self.take(rows)
        text = to_text_column(self.stored.at(part.cells), self.stored.make_column)
        return part._rebuild_text_column(text, text.cells)

    def _rebuild_text_column(self, text: TextColumn, cells: Array) -> TextColumn:
        text = replace(text, name=self.name, cells=cells, places=self.places)
        return text.among_decimal_commas() if self.is_among_decimal_commas else text

    def mentions(self, words: Sequence[str]) -> bool:
        return any(arrow.mentions(chunk, words) for chunk in self.stored.strings.chunks)

    def matching(self, pattern: str, clue: str, most_bytes: int) -> Array:
        strings = self.stored.strings[: self.cells.max(initial=0) + 1]
        marks = [arrow.matching(chunk, pattern, clue, most_bytes) for chunk in strings.chunks]
        return np.asarray(np.concatenate(marks)[self.cells])

    @cached_property
    def kind(self) -> Literal["number", "category"]:
        return "category" if self.sampled_cell_type == "word" else self.materialised.kind

    @cached_property
    def has_long_numbers(self) -> bool:
        return self.materialised.has_long_numbers

    @property
    def style(self) -> Style:
        return self.materialised.style

    def numbers(self, style: Style | None = None) -> Floats:
        return self.materialised.numbers(style)

    def loose_numbers(self) -> Floats:
        return self.materialised.loose_numbers()

    def offsets(self, style: Style | None = None) -> Floats | None:
        return self.materialised.offsets(style)

    def as_text(self) -> TextColumn:
        return self.materialised

    def moved(self, origins: Indexes) -> Column:
        return self.materialised.moved(origins)

    def stating(self, style: Style) -> Column:
        return self.materialised.stating(style)

    def among_decimal_commas(self) -> Self:
        return replace(self, is_among_decimal_commas=True)
