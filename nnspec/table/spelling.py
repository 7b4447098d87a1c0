"""Reading a whole file one way, and new rows as a model read its training rows."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import NoneType

import numpy as np

from nnspec.arrays import Array, Floats
from nnspec.diagnostics import SpecError, error
from nnspec.table.column import Column, NumberColumn, NumeralColumn, TextColumn, code_cells
from nnspec.table.dates import infer_zone, mark_unexpected_utc
from nnspec.table.labels import TRUTHS
from nnspec.table.limits import MOST_CATEGORIES
from nnspec.table.meaning import Style, Vocabulary
from nnspec.table.stamps import century_start_around
from nnspec.table.table import Table
from nnspec.wording import shown

_GROUPED_OR_DECIMAL = re.compile(r"[^\w,]*[1-9]\d{0,2},\d{3}[^\w,]*")


def infer_decimal_marks(table: Table) -> Table:
    """Returns the table with ambiguous numbers, like 8,545, read by other columns' decimal mark."""
    if has_decimal_commas(table):
        return flag_decimal_comma_file(table)
    doubtful = list(filter(_has_ambiguous_commas, table.columns))
    if not (doubtful and _has_decimal_points(table)):
        return table
    columns = (x.stating(Style(decimal=".")) if x in doubtful else x for x in table.columns)
    return replace(table, columns=tuple(columns))


def _has_ambiguous_commas(column: Column) -> bool:
    """Tells whether a column has commas that could all be decimal marks or all mark thousands."""
    if (words := _vocabulary_if_numeric(column)) is None or words.stated.decimal:
        return False
    commas = (text for text in words.spellings if "," in text)
    return "," in "".join(words.spellings) and all(map(_GROUPED_OR_DECIMAL.fullmatch, commas))


def _vocabulary_if_numeric(column: Column) -> Vocabulary | None:
    """Returns a text column's vocabulary if it is small or holds numbers, and else None."""
    if isinstance(column, NumberColumn):
        return None
    is_small = isinstance(column, TextColumn) and column.vocabulary.is_small
    return column.as_text().vocabulary if is_small or column.holds_plain_numbers else None


def _has_decimal_points(table: Table) -> bool:
    def has_points(column: Column) -> bool:
        if (words := _vocabulary_if_numeric(column)) is None:
            return isinstance(column, NumeralColumn) and column.mark == "."
        if not words.shows_marks or words.stated.decimal or "." not in "".join(words.spellings):
            return False
        marks = (reading.style.decimal for reading in words.best_parses(Style()))
        return column.holds_plain_numbers and list(marks) == ["."]

    return any(map(has_points, table.columns))


def has_decimal_commas(table: Table) -> bool:
    def has_commas(column: Column) -> bool:
        if isinstance(column, NumberColumn):
            return column.decimal == ","
        words = _vocabulary_if_numeric(column)
        return words is not None and "," in "".join(words.spellings)

    candidates = (x for x in table.columns if has_commas(x) and x.style.decimal == ",")
    return any(not np.isnan(x.loose_numbers()).all() and x.kind == "number" for x in candidates)


def flag_decimal_comma_file(table: Table) -> Table:
    """Returns the table with each column flagged to say that its file uses decimal commas."""
    return replace(table, columns=tuple(column.among_decimal_commas() for column in table.columns))


def style_to_store(column: Column) -> Style:
    """Returns the style that a model stores for a training column of numbers, dates or times."""
    values = column.compact_numbers()
    parts = (values[:100], values) if values.dtype.kind == "f" else ()  # a few rows often settle it
    has_fractions = any((abs(part - np.rint(part)) > 0).any() for part in parts)
    style = replace(column.style, whole=not has_fractions)
    if not style.is_date:
        return style
    zone = style.zone or infer_zone(values, column.offsets())
    return replace(style, zone=zone, first_year=style.first_year or century_start_around(values))


def labels_to_store(column: Column) -> tuple[str, ...]:
    """Returns the sorted labels of a column's whole vocabulary; none for numbers or identifiers."""
    if column.kind != "category" or column.has_long_numbers:
        return ()
    words = column.as_text().vocabulary
    labels = sorted(set(words.spellings) - words.missing)
    return tuple(labels) if len(labels) <= MOST_CATEGORIES else ()


def settled(read: Callable[[], Iterable[Table]], known: Mapping[str, Style]) -> Iterator[Table]:
    """Yields a file's chunks, with one decimal mark or date order for each of the `known` columns.

    The whole file decides, so the size of a chunk changes nothing. It is read a second time only
    if a chunk leaves open what one of its cells means.
    """
    evidence, is_complete = _StyleEvidence(known), False
    for chunk in read():
        if not is_complete and evidence.add(chunk):
            for other in read():
                evidence.add(other)
            is_complete = True
        yield evidence.applied(chunk)


class _StyleEvidence:
    """Tracks which decimal marks or date orders fit each column's cells, chunk by chunk."""

    def __init__(self, known: Mapping[str, Style]) -> None:
        self._known = {name: style for name, style in known.items() if not style.is_time}
        self._possible: dict[str, list[Style]] = {}
        self._has_commas = self._has_points = False
        self._doubtful: set[str] = set()  # the columns that have the likes of 8,545

    def add(self, chunk: Table) -> bool:
        """Drops the styles that do not fit a chunk, and tells whether the chunk is ambiguous."""
        self._has_commas = self._has_commas or has_decimal_commas(chunk)
        is_open = False
        for name, known in self._known.items():
            if type(chunk.find(name)) in (NoneType, NumberColumn):  # neither has spellings
                continue
            if known.dates or len(self._possible.get(name, ())) == 1:
                continue
            suited, differ = _best_styles(chunk[name], known)
            if suited:
                earlier = self._possible.get(name, suited)
                # A contradiction leaves the earlier way, under which the cell is then reported.
                self._possible[name] = [way for way in earlier if way in suited] or earlier[:1]
                is_open |= differ and len(self._possible[name]) > 1
                if differ and not known.decimal and _has_ambiguous_commas(chunk[name]):
                    self._doubtful.add(name)
        if self._doubtful and not self._has_points:
            self._has_points = _has_decimal_points(chunk)
        return is_open

    def applied(self, chunk: Table) -> Table:
        chunk = flag_decimal_comma_file(chunk) if self._has_commas else chunk
        pointed = self._doubtful if self._has_points and not self._has_commas else set()
        ways = {
            chunk[name].name: styles[0] if len(styles) == 1 else Style(decimal=".")
            for name, styles in self._possible.items()
            if len(styles) == 1 or name in pointed
        }
        columns = (c.stating(ways[c.name]) if c.name in ways else c for c in chunk.columns)
        return replace(chunk, columns=tuple(columns))


def _best_styles(column: Column, known: Style) -> tuple[list[Style], bool]:
    """Returns the styles that parse the most spellings, and whether they give different values."""
    if isinstance(column, NumeralColumn) and column.mark and not known.is_date:
        return [Style(decimal=column.mark)], False
    if not isinstance(column, TextColumn):
        return [], False
    first, *others = best = column.vocabulary.best_parses(known)
    differ = any(not np.array_equal(way.values, first.values, equal_nan=True) for way in others)
    return [Style(decimal=way.style.decimal, dates=way.style.dates) for way in best], differ


def as_trained(column: Column, known: Style, largest: float = 1.0) -> NumberColumn:
    """Parses a column as numbers in its training style. `largest` is training's top magnitude."""
    column = column.materialised
    if is_flag(known, largest):
        column = as_flags(column)
    elif isinstance(column, NumberColumn) and column.truths is not None:
        column.truths.numbers(known)  # which refuses them, as it would with no numbers beside them
    is_typed = isinstance(column, NumberColumn) and column.style.noun == known.noun
    offsets = column.offsets(known) if known.is_date else None
    # Typed cells pass as they are. Whatever encodes them finds any that are infinite.
    values = column.cells if is_typed and offsets is None else column.numbers(known)
    if known.sign is not None and known.noun == "number":
        _check_signs(column, values, known, largest)
    if offsets is not None and (is_lost := mark_unexpected_utc(values, offsets, known.zone)).any():
        raise _time_zone_error(column, int(is_lost.argmax()))
    place = column.places, column.position
    if known.noun == "number" and column.has_long_numbers:
        return NumeralColumn(column.name, values, *place, spell=column.as_text)
    return NumberColumn(column.name, values, *place, known.is_date, None, known.is_time, offsets)


def is_flag(known: Style, largest: float = 1.0) -> bool:
    """Tells whether training's values were whole numbers of at most 1, as in a 0/1 column."""
    return known.noun == "number" and known.whole and largest <= 1


def as_flags(column: Column) -> Column:
    """Returns the column with 1 for each `true` and 0 for each `false`."""
    if not isinstance(column, TextColumn):
        return column
    spellings = column.vocabulary.spellings
    if column.holds_truths:
        values = np.array([TRUTHS.get(text.lower(), np.nan) for text in spellings])
        return NumberColumn(column.name, values[column.cells], column.places, column.position)
    digits = {word: f"{number:g}" for word, number in TRUTHS.items()}
    return _respell(column, tuple(digits.get(text.lower(), text) for text in spellings))


def as_amounts(column: Column) -> Column:
    """Returns a column of declared or very long numerals as numbers rather than categories."""
    if column.kind == "number":
        return column
    return column.as_text().with_vocabulary(declared=False, are_amounts=True)


def as_words(column: Column) -> Column:
    """Returns a column in which `NA` and `None` are labels, in any selection of its rows."""
    if not isinstance(column, TextColumn):
        return column
    has_doubtful = (column.vocabulary.absent != column.vocabulary.blank).any()
    return column.with_vocabulary(declared=True) if has_doubtful else column


def respell_as_labels(column: Column, labels: Sequence[str], any_case: bool = True) -> Column:
    """Respells each cell as the label that `lookup` finds for it, such as `Yes` as `yes`."""
    if not labels:
        return column
    text, indexes = column.as_text(), column.lookup(labels, any_case)
    by_spelling = np.full(len(text.vocabulary.spellings), -1)
    by_spelling[text.cells] = indexes
    pairs = zip(text.vocabulary.spellings, by_spelling.tolist(), strict=True)
    respelt = tuple(spelling if index < 0 else labels[index] for spelling, index in pairs)
    return column if respelt == text.vocabulary.spellings else _respell(text, respelt)


def _respell(text: TextColumn, respelt: tuple[str, ...]) -> TextColumn:
    """Returns the column with these in place of its spellings, merging any that are now equal."""
    if respelt == text.vocabulary.spellings:
        return text
    codes, spellings = code_cells(respelt)
    return replace(text, cells=codes[text.cells]).with_vocabulary(spellings=tuple(spellings))


def match_boolean_spelling(column: Column, training: Column) -> Column:
    """Returns a true/false column written as training's was: in words, or as 1 and 0."""
    if training.holds_truths:
        return respell_as_labels(column, labels_to_store(training))
    if isinstance(column, TextColumn) and training.kind == "number":
        return as_flags(column) if np.abs(training.extremes).max() <= 1 else column
    return column


def _time_zone_error(column: Column, row: int) -> SpecError:
    [text] = column.take(slice(row, row + 1)).texts()
    message = f"{shown(text)} in column `{column.name}` is in UTC, and training had local times"
    advice = "write the local time, with its offset or with none, since hours and days follow it"
    return error("other-zone", message, column.span(row), advice)


def _check_signs(column: Column, values: Floats, known: Style, largest: float) -> None:
    """Refuses another currency, and a percentage that may be a hundred times off."""
    written = column.vocabulary.read_as(known).signs if isinstance(column, TextColumn) else None
    if written is None and known.sign != "%":
        return
    signs: Array = np.full(len(column), "") if written is None else written[column.cells]
    is_share = (largest <= 1) & (np.abs(values) <= min(1, 2 * largest))
    scales_differ = ((signs == "%") != (known.sign == "%")) & ~is_share
    currencies_differ = (signs != known.sign) & (signs != "") & (known.sign != "")
    if (wrong := (scales_differ | currencies_differ) & (np.abs(values) > 0)).any():
        row = int(wrong.argmax())
        [text] = column.take(slice(row, row + 1)).texts()
        usual = f"with `{known.sign}`" if known.sign else "without a sign"
        message = f"{shown(text)} in column `{column.name}` may be in another unit than training's"
        raise error("other-unit", message, column.span(row), f"write the column {usual}, as it was")
