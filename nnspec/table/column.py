"""Columns. A cell's meaning is settled when it is asked for, so an unused column is no error."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import compress, count
from typing import Any, Literal, Self, cast

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.diagnostics import Advice, Diagnostic, ReaderOption, Span, SpecError, error
from nnspec.support.extras import is_installed
from nnspec.table import dates
from nnspec.table.labels import MISSING, TRUTHS, make_label_finder
from nnspec.table.meaning import Reading, Style, Vocabulary
from nnspec.table.numerals import (
    EXACT,
    Mark,
    exceeds_exact_range,
    hash_long_integer,
    is_measure,
    is_narrow,
    is_number,
    plain_number,
    widened,
)
from nnspec.wording import as_column, shown

Rows = Array | slice
_FEW = 20  # more kinds of text than this are not strays, unless numbers outnumber them by far
_MOST_LEVELS = 30
_FEWEST_CODES = 5
_SERIAL_DATES = 10_000, 100_000  # from 1927 to 2173
_SAMPLE_ROWS, _FEWEST_SAMPLED = 400, 30
_MOST_SEARCHED = 200  # spellings, above which Arrow searches them sooner than Python
_CODE = re.compile(r"[^\W\d]+[-_ ]?\d[\w.-]*")
_ROUNDED = re.compile(r"\d[eE]|\.\d*[1-9]")  # an exponent or a fraction
_FAILED = re.compile(r"[#=].*|[+-]?inf(?:inity)?", re.IGNORECASE)  # a calculation that went wrong
_make_style = cache(Style)  # thousands of columns then share one


@dataclass(frozen=True, eq=False)
class Places:
    """The file and the line from which each row was read."""

    files: tuple[str, ...]
    lines: Indexes | range
    file_indexes: Indexes

    @staticmethod
    def within(file: str, lines: Sequence[int] | Indexes) -> Places:
        numbers = lines if isinstance(lines, range) else np.asarray(lines, np.int64)
        return Places((file,), numbers, np.zeros(len(lines), np.int8))

    def take(self, rows: Rows) -> Places:
        lines = self.lines
        if isinstance(lines, range) and not isinstance(rows, slice):
            lines = np.arange(lines.start, lines.stop, lines.step)
        taken = lines[cast(Any, rows)]
        if len(self.files) == 1:
            return Places.within(self.files[0], taken)
        return Places(self.files, taken, self.file_indexes[rows])

    def span(self, row: int, column: int = 0) -> Span:
        return Span(self.files[self.file_indexes[row]], int(self.lines[row]), column)


@dataclass(frozen=True, eq=False)
class Labels:
    """A column's categories, as declared or else sorted, and each row's index or MISSING."""

    names: tuple[str, ...]
    indexes: Indexes
    counts: Indexes  # of the rows in each category

    @property
    def present(self) -> tuple[str, ...]:
        return tuple(compress(self.names, self.counts))


@dataclass(frozen=True, eq=False)
class Column(ABC):
    name: str
    cells: Array
    places: Places
    position: int = 0  # in its file, from 1

    def __len__(self) -> int:
        return len(self.cells)

    def span(self, row: int) -> Span:
        return self.places.span(row, self.position)

    def take(self, rows: Rows, places: Places | None = None) -> Self:
        return replace(self, cells=self.cells[rows], places=places or self.places.take(rows))

    def excerpt(self, rows: Rows) -> Column:
        """Returns a column of a few rows, without the cost of reading all the spellings."""
        return self.take(rows)

    @property
    def materialised(self) -> Column:
        """Returns the column ready for use: text that is still in Arrow becomes a `TextColumn`."""
        return self

    @cached_property
    def sampled_cell_type(self) -> str | None:
        """Returns `number`, `date`, `time` or `word` for most of a sample of cells, or None."""
        rows = np.random.default_rng(0).integers(len(self), size=_SAMPLE_ROWS).tolist()
        sample = self.excerpt(np.array(sorted({*rows}))).as_text()  # np.unique imports np.ma
        words = sample.vocabulary
        is_unread = np.isnan(words.reading.values) & (sample.non_missing_counts > 0)
        others = [text for text in compress(words.spellings, is_unread) if not is_measure(text)]
        filled = sample.non_missing_counts.sum()
        if len(others) >= _FEWEST_SAMPLED and 2 * len(others) > filled:
            return "word"
        return sample.style.noun if filled >= _FEWEST_SAMPLED > 3 * len(others) else None

    @property
    def holds_plain_numbers(self) -> bool:
        """Tells whether the column holds numbers, rather than dates, times or categories."""
        is_small = isinstance(self, TextColumn) and self.vocabulary.is_small
        if isinstance(self, NumberColumn) or is_small or self.sampled_cell_type in ("number", None):
            return self.kind == "number" and self.style.noun == "number"
        return False

    def mentions(self, words: Sequence[str]) -> bool:
        """Tells whether any spelling contains one of these lower-case words, in any case."""
        text = " ".join(self.as_text().vocabulary.spellings).lower()
        return any(word in text for word in words)

    def matching(self, pattern: str, clue: str, most_bytes: int) -> Array:
        """Marks the cells that are no longer than `most_bytes`, and in which the pattern is found.

        `clue` is a simpler pattern that every match contains. Arrow seeks it first, for speed.
        """
        text = self.as_text()
        spellings = text.vocabulary.spellings
        if len(spellings) > _MOST_SEARCHED and is_installed("pyarrow"):
            from nnspec.table import arrow

            marks = arrow.matching(arrow.from_texts(spellings), pattern, clue, most_bytes)
        else:
            marks, search = np.zeros(len(spellings), bool), re.compile(pattern).search
            for at in text.used.tolist():
                size = len(spellings[at].encode(errors="backslashreplace"))
                marks[at] = size <= most_bytes and bool(search(spellings[at]))
        return np.asarray(marks[text.cells])

    @property
    @abstractmethod
    def kind(self) -> Literal["number", "category"]:
        """Returns `number` or `category`. Numbers with a few stray words are still `number`."""

    @property
    @abstractmethod
    def style(self) -> Style: ...

    @abstractmethod
    def numbers(self, style: Style | None = None) -> Floats:
        """Returns the cells as doubles, with NaN for gaps, read in a model's `style` if given."""

    def compact_numbers(self, style: Style | None = None) -> Array:
        """Returns the values of `numbers`, but leaves bytes and singles in their own type."""
        return self.numbers(style)

    @abstractmethod
    def loose_numbers(self) -> Floats:
        """Returns the cells as numbers, with NaN instead of an error for any that is not one."""

    @cached_property
    def extremes(self) -> Floats:
        """Gives the least and the greatest of the `loose_numbers`, or NaN if there are none."""
        values = self.loose_numbers()
        return np.array([np.fmin.reduce(values), np.fmax.reduce(values)])

    @abstractmethod
    def as_text(self) -> TextColumn: ...

    @abstractmethod
    def moved(self, origins: Indexes) -> Column:
        """Returns a column whose row `i` has the cell of row `origins[i]`, or a gap for -1."""

    def offsets(self, style: Style | None = None) -> Floats | None:
        """Returns each date's hours ahead of UTC, or NaN; None if no date has an offset."""
        return None

    def to_utc_days(self) -> Floats:
        """Returns the dates as days in UTC. A date with no offset takes the nearest date's."""
        days = self.numbers()
        return dates.to_utc(days, dates.fill_missing_offsets(days, self.offsets()))

    def subtract_earlier(self, earlier: Column) -> Floats:
        """Returns this column minus `earlier`. Dates that both have offsets are compared in UTC."""
        change, ours, theirs = self.numbers() - earlier.numbers(), self.offsets(), earlier.offsets()
        if ours is None or theirs is None:
            return change
        return change - np.nan_to_num(ours - theirs) / 24

    @cached_property
    def has_long_numbers(self) -> bool:
        """Tells whether the column has whole numbers too long for a double to hold exactly."""
        return False

    @cached_property
    def has_rounding_collisions(self) -> bool:
        """Tells whether two different whole numbers in the column round to the same double."""
        if not self.has_long_numbers:
            return False
        text = self.as_text()
        values = text.vocabulary.reading.values[text.used]
        return bool((np.diff(np.sort(values[np.abs(values) >= EXACT])) == 0).any())

    @property
    def _has_long_identifiers(self) -> bool:
        """Tells whether the cells are recurring identifiers that doubles cannot tell apart."""
        recurs = self.has_long_numbers and 2 * len(np.unique(self.loose_numbers())) <= len(self)
        return recurs and self.has_rounding_collisions and 2 * len(self.as_text().used) <= len(self)

    def stating(self, style: Style) -> Column:
        """Returns the column set to be read with this style's decimal mark, date order or zone."""
        return self

    def among_decimal_commas(self) -> Column:
        """Returns the column, flagged to say that other columns in its file use decimal commas."""
        return self

    def in_doubles(self, as_written: bool = True) -> Column:
        """Returns the column in double precision. With `as_written`, a float32 0.2 becomes 0.2."""
        return self

    @property
    def holds_truths(self) -> bool:
        """Tells whether the column's only labels are `true` and `false`, in any letter case."""
        return False

    @property
    def missing(self) -> Array:
        return np.asarray(self.labels().indexes == MISSING)

    def texts(self) -> list[str]:
        """Returns the text of each cell."""
        text = self.as_text()
        return list(map(text.vocabulary.spellings.__getitem__, text.cells.tolist()))

    def hash_long_integers(self) -> Floats:
        """Returns a hash of each cell's whole number if it is too long for a double, or else 0."""
        text = self.as_text()
        return np.array(list(map(hash_long_integer, text.vocabulary.spellings))).take(text.cells)

    def labels(self) -> Labels:
        return self.as_text().sorted_labels

    def lookup(self, categories: Sequence[str], any_case: bool = False) -> Indexes:
        """Gives each row's index among a model's categories, or MISSING, or UNSEEN."""
        text, find = self.as_text(), make_label_finder(tuple(categories), any_case)
        words, indexes = text.vocabulary, np.zeros(len(text.vocabulary.spellings), np.int32)
        indexes[text.used] = [find(words.spellings[at], words.missing) for at in text.used]
        return indexes.take(text.cells)


@dataclass(frozen=True, eq=False)
class NumberColumn(Column):
    """A column whose cells are stored as numbers, which may stand for dates or times."""

    is_date: bool = False
    decimal: Mark | None = None
    is_time: bool = False
    utc_offsets: Floats | None = None  # as `offsets` gives them
    # The cells that were given as `True` or `False` among numbers, and count as 1 and 0.
    truths: TextColumn | None = field(default=None, kw_only=True)

    def take(self, rows: Rows, places: Places | None = None) -> Self:
        offsets = None if self.utc_offsets is None else self.utc_offsets[rows]
        places = places or self.places.take(rows)
        # A picture has thousands of columns, for which `replace` is slow.
        if type(self) is NumberColumn and self.truths is None:
            meaning = self.is_date, self.decimal, self.is_time, offsets
            return type(self)(self.name, self.cells[rows], places, self.position, *meaning)
        return replace(self, cells=self.cells[rows], places=places, utc_offsets=offsets)

    @property
    def kind(self) -> Literal["number", "category"]:
        return "number"

    @property
    def style(self) -> Style:
        return _make_style(self.is_date, self.decimal, is_time=self.is_time)

    @property
    def missing(self) -> Array:
        return np.asarray(np.isnan(self.cells))

    def numbers(self, style: Style | None = None) -> Floats:
        if style and (style.is_date != self.is_date or (style.is_time and not self.is_time)):
            return self.as_text().numbers(style)
        values = np.asarray(self.cells, np.float64)
        if self._has_infinity:
            message = f"column `{self.name}` holds an infinite value"
            span = self.span(int(np.isinf(values).argmax()))
            raise error("not-a-number", message, span, "make it a missing value, or a finite one")
        return dates.convert_to_zone(values, self.utc_offsets, style.zone if style else None)[0]

    def compact_numbers(self, style: Style | None = None) -> Array:
        is_plain = not self.is_date and (style is None or style.noun == "number")
        stored = self.cells.dtype.type
        is_compact = stored is np.uint8 or (stored is np.float32 and not self._has_infinity)
        return self.cells if is_plain and is_compact else self.numbers(style)

    def offsets(self, style: Style | None = None) -> Floats | None:
        return dates.convert_to_zone(self.cells, self.utc_offsets, style.zone if style else None)[1]

    def stating(self, style: Style) -> Column:
        days, offsets = dates.convert_to_zone(self.cells, self.utc_offsets, style.zone)
        return self if days is self.cells else replace(self, cells=days, utc_offsets=offsets)

    def in_doubles(self, as_written: bool = True) -> Column:
        if not is_narrow(self.cells):
            return self
        return replace(self, cells=widened(self.cells) if as_written else self.cells.astype(float))

    def loose_numbers(self) -> Floats:
        cells = self.cells
        return np.where(np.isinf(cells), np.nan, cells) if self._has_infinity else cells

    @cached_property
    def _has_infinity(self) -> bool:
        return self.cells.dtype.kind == "f" and bool(np.isinf(self.cells).any())

    def as_text(self) -> TextColumn:
        if self.utc_offsets is not None:
            stamps = map(_format_timestamp, self.cells.tolist(), self.utc_offsets.tolist())
            cells, texts = code_cells(stamps)
            return TextColumn(self.name, cells, self.places, self.position, Vocabulary((*texts,)))
        values, cells = np.unique(self.cells, return_inverse=True)
        spell = self.style.spell
        spellings = (str(x) if isinstance(x, int) else spell(x) for x in widened(values).tolist())
        return TextColumn(self.name, cells, self.places, self.position, Vocabulary((*spellings,)))

    def moved(self, origins: Indexes) -> Self:
        def move(values: Array) -> Array:
            return np.where(origins < 0, np.nan, values[origins])

        offsets = None if self.utc_offsets is None else move(self.utc_offsets)
        return replace(self, cells=move(self.cells), utc_offsets=offsets)


@dataclass(frozen=True, eq=False)
class NumeralColumn(NumberColumn):
    """A column of numbers that also keeps their text: plain numerals, or pandas' periods.

    Listing many different spellings is slow, so that waits until something needs them.
    """

    mark: Mark | None = None  # the decimal mark that the cells show
    spell: Callable[[], TextColumn] = field(kw_only=True)
    strings: Any = None  # the cells as an Arrow array, where they are at hand to be copied out

    @cached_property
    def _text(self) -> TextColumn:
        return self.spell()

    @cached_property
    def kind(self) -> Literal["number", "category"]:
        return "category" if self._has_long_identifiers else "number"

    @cached_property
    def has_long_numbers(self) -> bool:
        if self.mark:  # nearly always measurements, so the first few settle it
            return exceeds_exact_range(self.cells[:100]) and self._text.has_long_numbers
        return exceeds_exact_range(self.cells)

    def as_text(self) -> TextColumn:
        return replace(self._text, name=self.name)

    def take(self, rows: Rows, places: Places | None = None) -> Self:
        part = super().take(rows, places)
        strings = self.strings[rows] if self.strings and isinstance(rows, slice) else None
        return replace(part, spell=partial(self._take_text_rows, rows), strings=strings)

    def moved(self, origins: Indexes) -> Self:
        spell = partial(self._take_text_with_gaps, origins)
        return replace(super().moved(origins), spell=spell, strings=None)

    def stating(self, style: Style) -> Column:
        agrees = None in (self.mark, style.decimal) or self.mark == style.decimal
        is_settled = self.is_date or (agrees and not style.is_date)
        return self if is_settled else self.as_text().stating(style)

    def among_decimal_commas(self) -> Column:
        return self if self.mark else replace(self, decimal=",")

    def _take_text_rows(self, rows: Rows) -> TextColumn:
        return self._text.take(rows)

    def _take_text_with_gaps(self, origins: Indexes) -> TextColumn:
        return self._text.moved(origins)


@dataclass(frozen=True, eq=False)
class TextColumn(Column):
    """A column of text, stored as each cell's index into a vocabulary of distinct spellings."""

    vocabulary: Vocabulary = Vocabulary(())  # noqa: RUF009 (frozen)

    @cached_property
    def used(self) -> Indexes:
        """Returns the vocabulary's indexes of the spellings that occur in the column."""
        return np.flatnonzero(self._counts)

    def excerpt(self, rows: Rows) -> Column:
        part, words = self.take(rows), self.vocabulary
        if words.is_small:
            return part
        used, cells = np.unique(part.cells, return_inverse=True)
        spellings = tuple(words.spellings[index] for index in used.tolist())
        return replace(part, cells=cells).with_vocabulary(spellings=spellings)

    @cached_property
    def kind(self) -> Literal["number", "category"]:
        is_number = self._looks_like_numbers and not self.text_among_numbers
        are_names = is_number and not self.vocabulary.are_amounts and self._has_long_identifiers
        return "number" if is_number and not are_names else "category"

    @cached_property
    def has_long_numbers(self) -> bool:
        words = self.vocabulary
        is_long = exceeds_exact_range(words.reading.values)
        return is_long and not _ROUNDED.search(" ".join(words.spellings))

    @cached_property
    def holds_truths(self) -> bool:
        words = self.vocabulary
        if len(self.used) > _FEW:
            return False
        labels = {words.spellings[at].lower() for at in self.used if not words.absent[at]}
        return bool(labels) and labels <= TRUTHS.keys()

    @cached_property
    def text_among_numbers(self) -> str | None:
        """Returns the commonest non-number if a mostly numeric column is categories, else None.

        Those are a few recurring levels such as 1, 2, 3 and `>20`, or codes such as 250 and `V56`.
        """
        words, counts = self.vocabulary, self.non_missing_counts
        if not self._looks_like_numbers or words.reading.style.noun != "number":
            return None
        numbers = counts[(counts > 0) & ~np.isnan(words.reading.values)]
        strays = np.flatnonzero((counts > 0) & np.isnan(words.reading.values))
        texts = [words.spellings[index] for index in strays]
        if not texts or any(is_number(text) or _FAILED.fullmatch(text) for text in texts):
            return None
        are_few = 0 < len(numbers) <= _MOST_LEVELS and numbers.sum() >= 2 * len(numbers)
        are_levels = are_few and counts[strays].max() > 1
        are_codes = len(texts) >= _FEWEST_CODES and all(map(_CODE.fullmatch, texts))
        return texts[counts[strays].argmax()] if are_levels or are_codes else None

    @cached_property
    def _counts(self) -> Indexes:
        return np.bincount(self.cells, minlength=len(self.vocabulary.spellings))

    @cached_property
    def non_missing_counts(self) -> Indexes:
        """Returns how many rows have each spelling, with 0 for those that mean a missing value."""
        return self._counts * ~self.vocabulary.absent

    @cached_property
    def _looks_like_numbers(self) -> bool:
        words = self.vocabulary
        if words.declared:
            return False
        counts, numeric = self.non_missing_counts, ~np.isnan(words.reading.values)
        if _are_numbers_with_units(words, counts) or not counts.any():
            return True
        if np.count_nonzero(counts[~numeric]) > _FEW:
            return bool(counts[numeric].sum() > 0.9 * counts.sum())
        by_rows = 2 * counts[numeric].sum() > counts.sum()
        return bool(by_rows or 2 * np.count_nonzero(counts[numeric]) > np.count_nonzero(counts))

    @property
    def style(self) -> Style:
        return self.vocabulary.reading.style

    def loose_numbers(self) -> Floats:
        return self.vocabulary.reading.values.take(self.cells)

    def as_text(self) -> TextColumn:
        return self

    def spelt(self, spelling: str) -> Array:
        """Marks the cells that have exactly this spelling."""
        spellings = self.vocabulary.spellings
        code = spellings.index(spelling) if spelling in spellings else -1
        return np.asarray(self.cells == code)

    def moved(self, origins: Indexes) -> Self:
        blank, words = self.vocabulary.blank_index_and_vocabulary
        cells = np.where(origins < 0, blank, self.cells[origins]).astype(self.cells.dtype)
        return replace(self, cells=cells, vocabulary=words)

    def stating(self, style: Style) -> TextColumn:
        settled = {name: value for name, value in vars(style).items() if value}
        return self.with_vocabulary(stated=replace(self.vocabulary.stated, **settled))

    def among_decimal_commas(self) -> TextColumn:
        return self.with_vocabulary(among_decimal_commas=True)

    def with_vocabulary(self, **changes: Any) -> TextColumn:
        return replace(self, vocabulary=replace(self.vocabulary, **changes))

    @cached_property
    def sorted_labels(self) -> Labels:
        words = self.vocabulary
        absent = words.absent if self.kind == "number" else words.blank
        candidates = np.arange(len(words.spellings)) if words.declared else self.used
        order = candidates[~absent[candidates]].tolist()
        if not words.declared:
            order.sort(key=words.spellings.__getitem__)
            if not np.isnan(words.reading.values[order]).any():
                order.sort(key=words.reading.values.__getitem__)
        indexes = np.full(len(words.spellings), MISSING, np.int32)
        indexes[order] = np.arange(len(order))
        names = tuple(words.spellings[index] for index in order)
        return Labels(names, indexes.take(self.cells), self._counts[order])

    def offsets(self, style: Style | None = None) -> Floats | None:
        offsets = self._parse_vocabulary(style).offsets
        return None if offsets is None else offsets[self.cells]

    def _parse_vocabulary(self, style: Style | None) -> Reading:
        return self.vocabulary.read_as(style) if style else self.vocabulary.reading

    def numbers(self, style: Style | None = None) -> Floats:
        words, reading = self.vocabulary, self._parse_vocabulary(style)
        values = reading.values.take(self.cells)
        is_stray = np.isnan(reading.values) & ~words.absent
        if is_stray.any() and (strays := is_stray[self.cells]).any():
            raise self._unparsable_cell_error(int(strays.argmax()), reading, style)
        if reading.rival is not None:
            doubtful = ~np.isnan(values) & (reading.rival[self.cells] != values)
            if doubtful.any():
                raise self._ambiguity_error(int(doubtful.argmax()), reading)
        if reading.short_years is not None and reading.style.first_year is None:
            self._refuse_two_digit_years(reading.short_years[self.cells], values)
        if reading.offsets is not None and (unnamed := np.isinf(reading.offsets)[self.cells]).any():
            row = int(unnamed.argmax())
            message = f"{self._quote_cell(row)} has a zone whose name does not settle its offset"
            advice = "write the offset, such as `-06:00`, in place of the name; or leave it out"
            raise error("ambiguous-zone", message, self.span(row), advice)
        return values

    def _quote_cell(self, row: int) -> str:
        return f"{shown(self.vocabulary.spellings[self.cells[row]])} in column `{self.name}`"

    def _refuse_two_digit_years(self, is_short: Array, days: Floats) -> None:
        if not is_short.any():
            return
        row = int(np.nanargmax(np.where(is_short, days, np.nan)))
        year = 1900 + int(dates.to_civil(days[row])[0]) % 100
        message = f"{self._quote_cell(row)} could be in {year} or {year + 100}"
        option = ReaderOption("first_year", 1900)
        advice = Advice("for the years from 1900 to 1999, ", option, "; any other start will do")
        raise error("ambiguous-year", message, self.span(row), advice)

    def _unparsable_cell_error(self, row: int, reading: Reading, known: Style | None) -> SpecError:
        index, noun, cell = self.cells[row], reading.style.noun, self._quote_cell(row)
        text = self.vocabulary.spellings[index]
        message = f"{cell} is not a {noun} like the rest"
        advice: str = Advice("correct the cell, or ", ReaderOption("missing", [text]))
        if is_measure(text) and text[0] not in "<>≤≥":
            advice = "write the numbers without their unit"
        if noun == "date" and _SERIAL_DATES[0] <= (serial := plain_number(text)) < _SERIAL_DATES[1]:
            day = dates.format_date(serial - dates.DAYS_TO_1970)
            message = f"{cell} is not a date, but may be a spreadsheet's count of days"
            advice = f"format the column as dates, and save it again; or write `{day}`"
        if known and known.dates and not self.vocabulary.stated.dates:
            for other in self.vocabulary.best_parses(known):
                if not np.isnan(other.values[index]):
                    message = f"{cell} is not {known.dates.replace('_', ' ')}, as in training"
                    option = ReaderOption("dates", other.style.dates)
                    remedy = "correct the cell or, if all its dates are written so, "
                    advice = Advice(remedy, option)
                    break
        line = f"encode {{ {as_column(self.name)}: onehot }}"
        encode = f"if the column holds categories, write `{line}`"
        problem = Diagnostic(f"not-a-{noun}", message, self.span(row), advice)
        return SpecError(replace(problem, spec_help=encode))

    def _ambiguity_error(self, row: int, reading: Reading) -> SpecError:
        assert reading.rival is not None
        index, style = self.cells[row], reading.style
        one, other = (style.spell(float(way[index])) for way in (reading.values, reading.rival))
        if style.is_date:
            option = ReaderOption("dates", style.dates)
            orders = "`day_first`, `month_first` and `year_first`"
            advice = Advice(f"for {one}, ", option, f"; the orders are {orders}")
        else:
            point, comma = ReaderOption("decimal", "."), ReaderOption("decimal", ",")
            advice = Advice(f"for {one}, ", point, f"; for {other}, ", comma)
        message = f"{self._quote_cell(row)} could be {one} or {other or 'something else'}"
        return error(f"ambiguous-{style.noun}", message, self.span(row), advice)


def _are_numbers_with_units(words: Vocabulary, counts: Indexes) -> bool:
    sample = [words.spellings[index] for index in np.flatnonzero(counts)[:100]]
    return len(sample) > 5 and 2 * sum(map(is_measure, sample)) > len(sample)


def _format_timestamp(days: float, offset: float) -> str:
    date, zone = dates.format_date(days), dates.format_utc_offset(offset)
    return date + ("" if " " in date else " 00:00:00") + zone if date and zone else date


def code_cells(cells: Iterable[str]) -> tuple[Indexes, list[str]]:
    """Returns each cell's index into a list of the distinct texts, and that list."""
    codes: dict[str, int] = defaultdict(count().__next__)
    return np.fromiter(map(codes.__getitem__, cells), np.int32), list(codes)


def texts_of_lengths(column: Column, lengths: Sequence[int] | Indexes | None = None) -> list[str]:
    """Returns the text of each cell, and raises an error if its length differs from `lengths`."""
    strings = column.texts()
    for row, length in enumerate(() if lengths is None else lengths):
        if len(strings[row]) != length:
            cell = f"{shown(strings[row])} in column `{column.name}` has length {len(strings[row])}"
            message = f"{cell}, and the string in the window has length {length}"
            advice = "with `window`, each character needs one character of each target"
            raise error("string-length", message, column.span(row), advice)
    return strings
