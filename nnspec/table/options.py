"""The settings that readers share, and the columns that they make of cells."""

import dataclasses
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import compress
from typing import Annotated

import numpy as np

from nnspec.arrays import Indexes
from nnspec.protocols import FilePath
from nnspec.table.column import Column, NumberColumn, Places, TextColumn, code_cells
from nnspec.table.dates import DateOrder
from nnspec.table.meaning import Style, Vocabulary
from nnspec.table.numerals import Mark, plain_number, plain_numbers
from nnspec.table.wording import tidy

Labels = tuple[str, ...]


@dataclass(frozen=True)
class CellOptions:
    """`missing` lists more spellings of a missing value; `replace` swaps whole cells."""

    path: FilePath
    _: KW_ONLY
    missing: Labels = ()
    replace: tuple[tuple[str, str], ...] = ()

    @property
    def style(self) -> Style:
        return Style()

    def text_column(
        self, name: str, codes: Indexes, spellings: Sequence[str], places: Places, position: int = 0
    ) -> TextColumn:
        """Trims the spellings and swaps them, so that some of them may merge."""
        swaps = {tidy(old): tidy(new) for old, new in self.replace}
        words = list(map(str.strip if "".join(spellings).isascii() else tidy, spellings))
        if swaps or words != list(spellings):
            merged, words = code_cells(swaps.get(word, word) for word in words)
            codes = merged[codes]
        missing = {"", "?", *map(tidy, self.missing)}
        if numbers := self._missing_numbers:
            missing.update(compress(words, np.isin(plain_numbers(words), list(numbers))))
        vocabulary = Vocabulary(tuple(words), missing=frozenset(missing), stated=self.style)
        return TextColumn(name, codes, places, position, vocabulary)

    def applied(self, column: Column) -> Column:
        """A column that its file has typed already, with these options applied."""
        if not (self.missing or self.replace):
            return column
        swaps_numbers = any(not np.isnan(plain_number(old)) for old, _ in self.replace)
        if isinstance(column, NumberColumn) and not swaps_numbers:
            gone = np.isin(column.cells, list(self._missing_numbers))
            return dataclasses.replace(column, cells=np.where(gone, np.nan, column.cells))
        text = column.as_text()
        words = text.vocabulary
        fresh = self.text_column(text.name, text.cells, words.spellings, text.places, text.position)
        return fresh.with_vocabulary(declared=words.declared, stated=words.stated)

    @property
    def _missing_numbers(self) -> set[float]:
        return {value for value in map(plain_number, self.missing) if not np.isnan(value)}


@dataclass(frozen=True, kw_only=True)
class GridOptions(CellOptions):
    """For rows and columns as people lay them out. What is left unstated is read from the file."""

    columns: Labels | None = None
    header: bool | None = None
    skip: Annotated[int, {"minimum": 0}] = 0
    decimal: Mark | None = None
    dates: DateOrder | None = None

    @property
    def style(self) -> Style:
        return Style(decimal=self.decimal, dates=self.dates)
