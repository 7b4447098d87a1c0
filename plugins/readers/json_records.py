"""JSON: an object for each row, one after another or in an array."""

import json
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from nnspec.diagnostics import Diagnostic, Span, SpecError, error
from nnspec.table import Column, Places, Style, Table, TextColumn, Vocabulary
from nnspec.table.column import code_cells
from nnspec.table.dates import DateOrder
from nnspec.table.limits import DEEPEST_NESTING
from nnspec.table.meaning import Reading
from nnspec.table.options import CellOptions
from nnspec.table.table import check_column_count
from nnspec.table.text import check_cell_count, check_encoding, open_bytes, read_line_blocks
from nnspec.wording import listed, shown, tidy

Row = dict[str, str]
_CONTAINERS = tuple, list  # an object is read as a tuple of pairs
_BETWEEN = re.compile(r"[\s,\x1e]*")
_OPENING = re.compile(rb'(?:\xef\xbb\xbf)?\s*\[?\s*\{\s*"[^"\n]*"\s*:')
_MILLISECONDS = re.compile(r"-?[0-9]{1,13}(\.0)?")
_FEWEST_DIGITS = 11  # which is four months
_ROUND = ((86_400_000, 3), (60_000, 20))  # a day or a minute, and how many make it no accident
_DATE_NAME = re.compile(
    r"(?i:(?<![a-z])(date|time|datetime|timestamp)(?![a-z])|_at$)|[a-z](Date|Time|At)$"
)


class _Number(str):
    """A number as it was spelt."""

    __slots__ = ()


@dataclass(frozen=True)
class Json(CellOptions):
    """JSON Lines, or an array of objects. A nested key is a column such as `size.width`.

    `dates` settles 01/02/2024.
    """

    suffixes: ClassVar = (".json", ".jsonl", ".ndjson")
    _: KW_ONLY
    dates: DateOrder | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        check_encoding(self.encoding)

    @staticmethod
    def claims(path: Path) -> bool:
        with open_bytes(path) as file:
            return bool(_OPENING.match(file.read(2**12)))

    @property
    def style(self) -> Style:
        return replace(super().style, dates=self.dates)

    def read(self) -> Table:
        lines, rows, names, notes = [], [], Row(), list[Diagnostic]()
        for line, value in self._values(notes):
            span = Span(self.path, line)
            if not isinstance(value, tuple):
                raise _layout_error("this is not an object with a key for each column", span)
            lines.append(line)
            rows.append(_flatten(value, "", {}, span))
            names |= rows[-1]
            check_column_count(len(names), span)
        if len(rows) == 1 and _holds_columns(value):
            raise _layout_error("the file is one object, which holds the whole table", span)
        if not names:
            raise error("no-rows", "the file has no rows", Span(self.path))
        check_cell_count(len(rows) * len(names), self.path)
        places = Places.within(self.path, lines)
        # A null in place of a whole object leaves that object's columns empty, and is none itself.
        objects = {name[: dot.start()] for name in names for dot in re.finditer(r"\.", name)}
        kept = [name for name in names if name not in objects or any(r.get(name) for r in rows)]
        columns = tuple(self._column(name, rows, places) for name in kept)
        if dated := [x.name for x in columns if x.as_text().vocabulary.stated.is_date]:
            message = f"read {listed(dated)} as dates, in milliseconds since 1970 as pandas writes"
            notes.append(Diagnostic("epoch-dates", message, Span(self.path), severity="note"))
        return Table(columns, places, notes=tuple(notes))

    def _column(self, name: str, rows: list[Row], places: Places) -> Column:
        cells = [row.get(name, "") for row in rows]
        column = self.text_column(name, *code_cells(cells), places)
        if any(isinstance(cell, _Number) for cell in cells):
            return _with_epoch_dates(column.stating(Style(decimal=".", dates=self.dates)))
        return column.with_vocabulary(are_strings=bool({*cells} - {"", "true", "false"}))

    def _values(self, notes: list[Diagnostic]) -> Iterator[tuple[int, Any]]:
        """Yields each top value of the file or its array, with its line. Objects are pairs."""
        with closing(read_line_blocks(self.path, self.encoding, None, notes)) as blocks:
            text = b"".join(blocks).decode().rstrip()
        decoder = json.JSONDecoder(
            object_pairs_hook=tuple, parse_float=_Number, parse_int=_Number, parse_constant=_Number
        )
        at, line, counted = 0, 1, 0
        if opening := re.match(r"\s*\[", text):
            if not text.endswith("]"):
                last_line = Span(self.path, text.count("\n") + 1)
                raise _layout_error("the array is never closed", last_line)
            text, at = text[:-1], opening.end()
        while (gap := _BETWEEN.match(text, at)) and (at := gap.end()) < len(text):
            line, counted = line + text.count("\n", counted, at), at
            try:
                value, at = decoder.raw_decode(text, at)
            except json.JSONDecodeError as fault:
                span = Span(self.path, fault.lineno, fault.colno)
                raise error("bad-format", f"this is not JSON: {fault.msg.lower()}", span) from None
            except RecursionError:
                raise _depth_error(Span(self.path, line)) from None
            yield line, value


class _Milliseconds(Vocabulary):
    """Whole numbers that may count from 1970. A model reads them as it did its training rows."""

    def readings(self, known: Style) -> list[Reading]:
        return self._as_dates.readings(known) if known.is_date else super().readings(known)

    @cached_property
    def _as_dates(self) -> Vocabulary:
        def respell(text: str) -> str:
            is_count = _MILLISECONDS.fullmatch(text)
            date = str(np.datetime64(int(float(text)), "ms")) if is_count else text
            return "" if text in self.missing else date

        return Vocabulary(tuple(map(respell, self.spellings)))


def _with_epoch_dates(column: TextColumn) -> TextColumn:
    """Lets numbers of the right size be dates. They are, if they are round or the name says so."""
    words = column.vocabulary
    if max(map(len, words.spellings)) < _FEWEST_DIGITS:
        return column
    texts = [text for text in words.spellings if text not in words.missing]
    if not texts or not all(map(_MILLISECONDS.fullmatch, texts)):
        return column
    counts = np.array(texts, np.float64)
    are_round = any(len(counts) >= least and not (counts % unit).any() for unit, least in _ROUND)
    is_named = _DATE_NAME.search(column.name) and np.abs(counts).max() >= 10**_FEWEST_DIGITS
    stated = replace(words.stated, is_date=bool(are_round or is_named))
    return replace(column, vocabulary=_Milliseconds(words.spellings, False, words.missing, stated))


def _holds_columns(pairs: tuple[tuple[str, Any], ...]) -> bool:
    """Tells whether a lone object holds the whole table, rather than one nested row."""
    values = [value for _, value in pairs]
    if any(isinstance(x, list) and x and isinstance(x[0], _CONTAINERS) for x in values):
        return True
    return bool(values) and all(
        isinstance(value, list) or (isinstance(value, tuple) and all(k.isdigit() for k, _ in value))
        for value in values
    )


def _flatten(value: Any, prefix: str, row: Row, span: Span, depth: int = 1) -> Row:
    """Adds the plain values within an object or a list to the row, by their paths."""
    for key, item in value if isinstance(value, tuple) else enumerate(value, 1):
        name = tidy(f"{prefix}{key}")
        if depth > DEEPEST_NESTING:
            raise _depth_error(span)
        if isinstance(item, _CONTAINERS):
            _flatten(item, f"{name}.", row, span, depth + 1)
        elif name in row:
            raise error("repeated-column", f"this row has {shown(name)} twice", span)
        else:
            row[name] = item if isinstance(item, str) else "" if item is None else json.dumps(item)
    return row


def _layout_error(message: str, span: Span) -> SpecError:
    advice = 'write an object for each row; in pandas, `to_json(path, orient="records")`'
    return error("bad-format", message, span, advice)


def _depth_error(span: Span) -> SpecError:
    return error("bad-format", f"this row is nested more than {DEEPEST_NESTING} deep", span)
