"""The settings that readers share, and the columns that they make of cells."""

import dataclasses
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import compress
from typing import Annotated, ClassVar, Literal

import numpy as np

from nnspec.arrays import Array, Indexes
from nnspec.protocols import FilePath, Keywords
from nnspec.table.column import Column, NumberColumn, Places, TextColumn, code_cells
from nnspec.table.dates import DateOrder
from nnspec.table.meaning import Style, Vocabulary
from nnspec.table.numerals import Mark, mark_equal_to_any, plain_number
from nnspec.table.period_columns import stack_period_columns
from nnspec.table.table import Table
from nnspec.wording import tidy

Labels = tuple[str, ...]


@dataclass(frozen=True)
class CellOptions:
    """`missing` lists more spellings of a missing value; `replace` swaps whole cells.

    `zone = utc` brings dates that have an offset to UTC. `first_year` starts the hundred years in
    which a two-digit year lies. `periods` names the period and the value, in a table that has a
    column for each period.
    """

    shows_marks: ClassVar = True
    path: FilePath
    _: KW_ONLY
    missing: Labels = ()
    replace: tuple[tuple[str, str], ...] = ()
    zone: Literal["utc"] | None = None
    first_year: Annotated[int | None, {"minimum": 100, "maximum": 9900}] = None
    periods: Annotated[Labels, Keywords(minItems=2, maxItems=2)] | None = None

    @property
    def style(self) -> Style:
        return Style(zone=self.zone, first_year=self.first_year)

    def text_column(
        self, name: str, codes: Indexes, spellings: Sequence[str], places: Places, position: int = 0
    ) -> TextColumn:
        """Makes a text column, with its spellings trimmed and the `replace` setting applied."""
        swaps = {tidy(old): tidy(new) for old, new in self.replace}
        words = list(map(str.strip if "".join(spellings).isascii() else tidy, spellings))
        if swaps or words != list(spellings):
            merged, words = code_cells(swaps.get(word, word) for word in words)
            codes = merged[codes]
        return TextColumn(name, codes, places, position, self.vocabulary(words))

    def vocabulary(self, spellings: Sequence[str]) -> Vocabulary:
        """Makes a vocabulary, in which a `missing` -200 is missing even as -200.0 or -200,0."""
        missing = frozenset({"", "?", *map(tidy, self.missing)})
        texts = tuple(spellings)
        words = Vocabulary(texts, missing=missing, stated=self.style, shows_marks=self.shows_marks)
        if not self._missing_numbers:
            return words
        values, plain = words.read_as(Style()).values, list(map(plain_number, spellings))
        are_codes = np.isin(values, self._missing_numbers) | np.isin(plain, self._missing_numbers)
        return dataclasses.replace(words, missing=missing.union(compress(spellings, are_codes)))

    def without_codes(self, values: Array) -> Array:
        """Returns the numbers, with NaN in place of any that the `missing` setting lists."""
        codes = self._missing_numbers
        return np.where(mark_equal_to_any(values, codes), np.nan, values) if codes else values

    def applied(self, column: Column) -> Column:
        """Returns a column from a typed file, such as Parquet, with these options applied."""
        if self.zone or self.first_year:
            column = column.stating(Style(zone=self.zone, first_year=self.first_year))
        if not (self.missing or self.replace):
            return column
        swaps_numbers = any(not np.isnan(plain_number(old)) for old, _ in self.replace)
        if isinstance(column, NumberColumn) and not (swaps_numbers or column.has_long_numbers):
            return dataclasses.replace(column, cells=self.without_codes(column.cells))
        text = column.as_text()
        words = text.vocabulary
        fresh = self.text_column(text.name, text.cells, words.spellings, text.places, text.position)
        kept = ("declared", "stated", "are_strings", "typed")
        return fresh.with_vocabulary(**{name: getattr(words, name) for name in kept})

    def stack_periods(self, table: Table) -> Table:
        """Returns the table with a row for each period, if `periods` is set."""
        return stack_period_columns(table, self.periods or (), self.style)

    @property
    def _missing_numbers(self) -> list[float]:
        return [value for value in map(plain_number, self.missing) if not np.isnan(value)]


@dataclass(frozen=True, kw_only=True)
class GridOptions(CellOptions):
    """For rows and columns as people lay them out. What is left unstated is read from the file."""

    columns: Labels | None = None
    header: bool | None = None
    skip: Annotated[int, {"minimum": 0}] = 0
    subheaders: Annotated[int | None, {"minimum": 0}] = None
    decimal: Mark | None = None
    dates: DateOrder | None = None

    @property
    def style(self) -> Style:
        return dataclasses.replace(super().style, decimal=self.decimal, dates=self.dates)
