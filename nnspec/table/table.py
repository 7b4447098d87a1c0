"""A table: named columns of one length, whose rows know where they were read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TypeGuard, cast

import numpy as np

from nnspec.arrays import Array, Indexes
from nnspec.diagnostics import Diagnostic, Span, SpecError, error, nearest
from nnspec.table.column import (
    Column,
    NumberColumn,
    NumeralColumn,
    Places,
    Rows,
    TextColumn,
    code_cells,
)
from nnspec.table.limits import MOST_COLUMNS
from nnspec.table.meaning import Style, Vocabulary
from nnspec.table.pictures import Picture, check_same_shape
from nnspec.wording import counted, listed, tidy

TRAIN, VALIDATION, TEST = range(3)


@dataclass(frozen=True, eq=False)
class Table:
    columns: tuple[Column, ...]
    places: Places
    parts: Indexes | None = None  # TRAIN, VALIDATION or TEST, where the file declares them
    notes: tuple[Diagnostic, ...] = ()  # on lines that were not rows
    unnamed: frozenset[str] = frozenset()  # columns whose cell in the header was empty
    outputs: tuple[str, ...] = ()  # columns that the file marks as its targets
    empty: Array | None = None  # marks rows of empty cells, which get answers but teach nothing
    subheaders: tuple[Mapping[str, str], ...] = ()  # rows under the header, such as units
    # The columns that are inputs only if the spec names them, each with the end of a sentence.
    auxiliary: Mapping[str, str] = field(default_factory=dict)
    has_vetted_inputs: bool = False  # a benchmark's, which may well fix its outputs exactly
    verbatim: tuple[Column, ...] = ()  # as stored, the columns whose values lose something
    headings: Mapping[str, str] = field(default_factory=dict)  # that `columns` took the place of
    aliases: Mapping[str, str] = field(default_factory=dict)  # other names that find a column
    picture: Picture | None = None  # where each row holds one
    # Why a column that the reader often gives is not here, as advice for whoever asks for it.
    withheld: Mapping[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.places.lines)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def span(self) -> Span:
        return Span(self.places.files[0])

    @cached_property
    def pixels(self) -> frozenset[str]:
        """The names of the pixels' columns, which are not judged one by one."""
        return self.picture.names if self.picture else frozenset()

    @cached_property
    def _by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    @cached_property
    def _by_loose_name(self) -> dict[str, Column | None]:
        """Maps each name without case or outer spaces to its column, or to None if shared."""
        columns: dict[str, Column | None] = {}
        for column in self.columns:
            name = loosely(column.name)
            columns[name] = None if name in columns else column
        return columns

    def find(self, name: str) -> Column | None:
        """Finds a column by its exact name, or else ignoring case and outer spaces."""
        if (column := self._by_name.get(name)) is None:
            column = self._by_name.get(self.aliases.get(name, name))
        return self._by_loose_name.get(loosely(name)) if column is None else column

    def __contains__(self, name: str) -> bool:
        return self.find(name) is not None

    def __getitem__(self, name: str) -> Column:
        if (column := self.find(name)) is None:
            self.require([name])
        assert column is not None
        return column.materialised

    def require(self, names: Iterable[str]) -> None:
        """Raises an error that lists any of these columns that the table lacks."""
        if lacking := [name for name in names if name not in self]:
            near = nearest(lacking[0], self.names)
            advice = f"the nearest is `{near}`" if near else f"it has {listed(self.names, 8)}"
            noun = "column" if len(lacking) == 1 else "columns"
            message = f"the data has no {noun} {listed(lacking)}"
            raise error("missing-column", message, self.span, self.withheld.get(lacking[0], advice))

    def select(self, names: Sequence[str]) -> Table:
        """Keeps the named columns, and spells their names as given."""
        found = list(map(self.find, names))
        self.require(name for name, column in zip(names, found, strict=True) if column is None)
        pairs = zip(names, cast(list[Column], found), strict=True)
        columns = (x if x.name == name else replace(x, name=name) for name, x in pairs)
        return replace(self, columns=tuple(columns))

    def changed(self, names: Iterable[str], change: Callable[[str, Column], Column]) -> Table:
        """Returns the table with `change` applied to each named column that the table has."""
        named = ((name, self.find(name)) for name in names)
        changes = {old: change(name, old.materialised) for name, old in named if old is not None}
        if all(new is old for old, new in changes.items()):
            return self
        return replace(self, columns=tuple(changes.get(x, x) for x in self.columns))

    def headed_as(self, trained: Mapping[str, str]) -> Table:
        """Returns the table with columns renamed by `trained`, a map of names to file headings."""
        counts = Counter(map(loosely, trained.values()))
        names = {loosely(x): name for name, x in trained.items() if counts[loosely(x)] == 1}
        if all(names.get(loosely(x), name) == name for name, x in self.headings.items()):
            return self
        renamed = {name: names.get(loosely(x), x) for name, x in self.headings.items()}
        columns = tuple(replace(x, name=renamed.get(x.name, x.name)) for x in self.columns)
        check_column_names([column.name for column in columns], self.span)
        headings = {renamed[name]: heading for name, heading in self.headings.items()}
        return replace(self, columns=columns, headings=headings)

    def name_pixels_as(self, trained: Picture | None) -> Table:
        """Returns the table with training's names for its pixels, whose shape must be the same."""
        check_same_shape(self.picture, trained, self.span)
        if not (self.picture and trained) or self.picture.columns == trained.columns:
            return self
        names = dict(zip(self.picture.columns, trained.columns, strict=True))
        columns = tuple(replace(x, name=names.get(x.name, x.name)) for x in self.columns)
        return replace(self, columns=columns, picture=trained)

    def take(self, rows: Rows) -> Table:
        places = self.places.take(rows)
        columns = tuple(column.take(rows, places) for column in self.columns)
        parts = None if self.parts is None else self.parts[rows]
        empty = None if self.empty is None else self.empty[rows]
        verbatim = tuple(column.take(rows, places) for column in self.verbatim)
        return replace(
            self, columns=columns, places=places, parts=parts, empty=empty, verbatim=verbatim
        )

    @property
    def borrowed_columns(self) -> list[Column]:
        """Returns the columns whose cells `table_from` may have left in the caller's own array."""
        numbers = (x for x in self.columns if type(x) is NumberColumn and x.style.noun == "number")
        return [column for column in numbers if column.name not in self.pixels]

    def with_own_cells(self, columns: Iterable[Column]) -> Table:
        """Returns the table with copies of these columns, safe from edits of the originals."""
        copies = {column: replace(column, cells=column.cells.copy()) for column in columns}
        return replace(self, columns=tuple(copies.get(x, x) for x in self.columns))

    @property
    def stored_columns(self) -> list[Column]:
        """Returns the columns exactly as their file stored them, for copying to an output."""
        verbatim = {column.name: column for column in self.verbatim}
        return [verbatim.get(column.name, column) for column in self.columns]

    @property
    def non_empty_rows(self) -> Indexes:
        return np.arange(len(self)) if self.empty is None else np.flatnonzero(~self.empty)

    def without_empty_rows(self) -> Table:
        return self if self.empty is None else replace(self.take(~self.empty), empty=None)

    def chunks(self, rows: int) -> Iterator[Table]:
        """Yields the table in chunks of this many rows. Only the first chunk has the notes."""
        if 0 < len(self) <= rows:
            yield self
            return
        for start in range(0, len(self), rows):
            yield replace(self.take(slice(start, start + rows)), notes=() if start else self.notes)


def loosely(name: str) -> str:
    """Returns a column's name case-folded and trimmed, for matching it with others."""
    return tidy(name).casefold()


def numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}{number}" for number in range(1, count + 1)]


def check_column_names(names: Sequence[str], span: Span) -> None:
    """Refuses too many columns, and two of one name."""
    check_column_count(len(names), span)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        message = f"more than one column is named {listed(repeated)}"
        raise error("repeated-column", message, span, "give each column a name of its own")


def check_column_count(width: int, span: Span) -> None:
    if width > MOST_COLUMNS:
        message = f"the data has {width:,} columns, and the limit is {MOST_COLUMNS:,}"
        raise error("too-many-columns", message, span)


def inline_table(
    rows: Sequence[Sequence[str | None]], file: str = "<spec>", lines: Sequence[int] | None = None
) -> Table:
    """Makes a table of rows typed in a spec, with the header first and None for `?`."""
    lines = lines or range(1, len(rows) + 1)
    if len(rows) < 2:
        span = Span(file, lines[0] if rows else 0)
        raise error("no-rows", "the table has no rows under its header", span)
    names = [name or "?" for name in rows[0]]
    check_column_names(names, Span(file, lines[0]))
    for row, line in zip(rows, lines, strict=True):
        if len(row) != len(names):
            message = f"this row has {counted(len(row), 'cell')}, and the header has {len(names)}"
            advice = "write `?` for a missing value, and quote a cell that holds a space or a comma"
            raise error("ragged-row", message, Span(file, line), advice)
    places = Places.within(file, lines[1:])
    columns = []
    for name, cells in zip(names, zip(*rows[1:], strict=True), strict=True):
        codes, spellings = code_cells(tidy(cell or "") for cell in cells)
        words = Vocabulary(tuple(spellings), missing=frozenset({""}))
        columns.append(TextColumn(name, codes, places, vocabulary=words))
    return Table(tuple(columns), places)


def join(tables: Sequence[Table]) -> Table:
    """Stacks tables, one under another. The columns are those of the first."""
    first = tables[0]
    if len(tables) == 1:
        return first
    files = tuple(dict.fromkeys(file for table in tables for file in table.places.files))
    codes, dtype = {file: at for at, file in enumerate(files)}, np.min_scalar_type(-len(files))
    sources = [table.places for table in tables]
    indexes = [np.array([codes[x] for x in old.files], dtype)[old.file_indexes] for old in sources]
    lines = np.concatenate([source.lines for source in sources])
    places = Places(files, lines, np.concatenate(indexes))
    columns = tuple(_stack_columns([x[name] for x in tables], places) for name in first.names)
    notes = tuple(note for table in tables for note in table.notes)
    empty = np.concatenate([np.zeros(len(t), bool) if t.empty is None else t.empty for t in tables])
    joined = replace(first, columns=columns, places=places, parts=None, verbatim=(), notes=notes)
    return replace(joined, empty=empty if empty.any() else None)


def _stack_columns(columns: Sequence[Column], places: Places) -> Column:
    first = columns[0]
    typed = [column for column in columns if _is_typed(column)]
    if typed and first.kind == "number":
        return _stack_number_columns(columns, typed, places)
    numerals = [column for column in columns if isinstance(column, NumeralColumn)]
    if numerals and (numerals[0].mark or len(numerals) == len(columns)):
        marked = max(numerals, key=lambda column: column.mark is not None)
        with suppress(SpecError):  # then they are joined as text, which decides what they are
            stated = Style(decimal=marked.mark)
            cells = np.concatenate([column.stating(stated).numbers(stated) for column in columns])
            spell = partial(_stack_text_columns, columns, places)
            joined = replace(marked, name=first.name, cells=cells, places=places)
            return replace(joined, spell=spell, strings=None)
    return _stack_text_columns(columns, places)


def _is_typed(column: Column) -> TypeGuard[NumberColumn]:
    return type(column) is NumberColumn or (isinstance(column, NumberColumn) and column.is_date)


def _stack_number_columns(
    columns: Sequence[Column], typed: Sequence[NumberColumn], places: Places
) -> Column:
    first, style = columns[0], columns[0].style
    if len({column.cells.dtype for column in columns}) > 1:
        columns = [column.in_doubles() for column in columns]
    parts = [x.cells if _is_typed(x) and x.style == style else x.numbers(style) for x in columns]
    cells = np.concatenate(parts)
    offsets = [column.offsets(style) for column in columns]
    joined_offsets = None
    if any(part is not None for part in offsets):
        pairs = zip(columns, offsets, strict=True)
        filled = [np.full(len(column), np.nan) if part is None else part for column, part in pairs]
        joined_offsets = np.concatenate(filled)
    place = first.name, cells, places, typed[0].position
    meaning = typed[0].is_date, typed[0].decimal, typed[0].is_time, joined_offsets
    if isinstance(typed[0], NumeralColumn) or any(x.has_long_numbers for x in columns):
        return NumeralColumn(*place, *meaning, spell=partial(_stack_text_columns, columns, places))
    return NumberColumn(*place, *meaning)


def _stack_text_columns(columns: Sequence[Column], places: Places) -> TextColumn:
    texts = [column.as_text() for column in columns]
    words = texts[0].vocabulary
    seen = {word: code for code, word in enumerate(words.spellings if words.declared else ())}
    parts = []
    for text in texts:
        spellings = text.vocabulary.spellings
        codes = np.zeros(len(spellings), np.int32)
        codes[text.used] = [seen.setdefault(spellings[code], len(seen)) for code in text.used]
        parts.append(codes[text.cells])
    typed = frozenset[str]().union(*(text.vocabulary.typed for text in texts))
    words = replace(words, spellings=tuple(seen), typed=typed)
    return replace(texts[0], cells=np.concatenate(parts), places=places, vocabulary=words)
