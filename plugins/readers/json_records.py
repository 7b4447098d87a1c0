"""JSON: an object for each row, one after another or in an array."""

import json
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from nnspec.diagnostics import Span, SpecError, error
from nnspec.table import Column, Places, Style, Table
from nnspec.table.column import code_cells
from nnspec.table.dates import DateOrder
from nnspec.table.limits import DEEPEST_NESTING, MOST_CELLS
from nnspec.table.options import CellOptions
from nnspec.table.table import check_width
from nnspec.table.text import blocks_of, open_bytes
from nnspec.wording import shown, tidy

Row = dict[str, str]
_BETWEEN = re.compile(r"[\s,\x1e]*")
_OPENING = re.compile(rb'(?:\xef\xbb\xbf)?\s*\[?\s*\{\s*"[^"\n]*"\s*:')


class _Number(str):
    """A number as it was spelt."""


@dataclass(frozen=True)
class Json(CellOptions):
    """JSON Lines, or an array of objects. A nested key is a column such as `size.width`.

    `dates` settles 01/02/2024.
    """

    suffixes: ClassVar = (".json", ".jsonl", ".ndjson")
    _: KW_ONLY
    dates: DateOrder | None = None

    @staticmethod
    def claims(path: Path) -> bool:
        with open_bytes(path) as file:
            return bool(_OPENING.match(file.read(2**12)))

    @property
    def style(self) -> Style:
        return replace(super().style, dates=self.dates)

    def read(self) -> Table:
        lines, rows, names = [], [], dict[str, None]()
        for line, value in self._values():
            span = Span(self.path, line)
            if not isinstance(value, tuple):
                raise _not_rows("this is not an object with a key for each column", span)
            lines.append(line)
            rows.append(_flattened(value, span))
            names |= dict.fromkeys(rows[-1])
            check_width(len(names), span)
        if len(rows) == 1 and _holds_columns(value):
            raise _not_rows("the file is one object, which holds the whole table", span)
        if not names:
            raise error("no-rows", "the file has no rows", Span(self.path))
        if len(rows) * len(names) > MOST_CELLS:
            raise error("too-many-cells", f"the table has over {MOST_CELLS:,} cells", span)
        places = Places.within(self.path, lines)
        # A null in place of a whole object leaves that object's columns empty, and is none itself.
        objects = {name[: dot.start()] for name in names for dot in re.finditer(r"\.", name)}
        kept = [name for name in names if name not in objects or any(r.get(name) for r in rows)]
        return Table(tuple(self._column(name, rows, places) for name in kept), places)

    def _column(self, name: str, rows: list[Row], places: Places) -> Column:
        cells = [row.get(name, "") for row in rows]
        column = self.text_column(name, *code_cells(cells), places)
        if any(isinstance(cell, _Number) for cell in cells):
            return column.stating(Style(decimal=".", dates=self.dates))
        return column.with_vocabulary(are_strings=bool({*cells} - {"", "true", "false"}))

    def _values(self) -> Iterator[tuple[int, Any]]:
        """Each value at the top of the file, or of its array, with its line. Objects are pairs."""
        with closing(blocks_of(self.path, longest=None)) as blocks:
            text = b"".join(blocks).decode().rstrip()
        decoder = json.JSONDecoder(
            object_pairs_hook=tuple, parse_float=_Number, parse_int=_Number, parse_constant=_Number
        )
        at, line, counted = 0, 1, 0
        if opening := re.match(r"\s*\[", text):
            if not text.endswith("]"):
                raise _not_rows("the array is never closed", Span(self.path, text.count("\n") + 1))
            text, at = text[:-1], opening.end()
        while (gap := _BETWEEN.match(text, at)) and (at := gap.end()) < len(text):
            line, counted = line + text.count("\n", counted, at), at
            try:
                value, at = decoder.raw_decode(text, at)
            except json.JSONDecodeError as fault:
                span = Span(self.path, fault.lineno, fault.colno)
                raise error("bad-format", f"this is not JSON: {fault.msg.lower()}", span) from None
            except RecursionError:
                raise _too_deep(Span(self.path, line)) from None
            yield line, value


def _holds_columns(pairs: tuple[tuple[str, Any], ...]) -> bool:
    """Whether a lone object is a list of rows or a set of columns, rather than one nested row."""
    values = [value for _, value in pairs]
    if any(
        isinstance(each, list) and each and isinstance(each[0], tuple | list) for each in values
    ):
        return True
    return bool(values) and all(
        isinstance(each, list) or (isinstance(each, tuple) and all(k.isdigit() for k, _ in each))
        for each in values
    )


def _flattened(pairs: tuple[tuple[str, Any], ...], span: Span) -> Row:
    row: Row = {}
    for name, cell in _cells(pairs, "", span, 0):
        if name in row:
            raise error("repeated-column", f"this row has {shown(name)} twice", span)
        row[name] = cell
    return row


def _cells(value: Any, name: str, span: Span, depth: int) -> Iterator[tuple[str, str]]:
    """The plain values within one, by their paths. A list's items are numbered from 1."""
    if depth > DEEPEST_NESTING:
        raise _too_deep(span)
    if isinstance(value, tuple | list):
        for key, item in value if isinstance(value, tuple) else enumerate(value, 1):
            path = f"{name}.{key}" if depth else tidy(str(key))
            yield from _cells(item, tidy(path), span, depth + 1)
    else:
        yield name, "" if value is None else value if isinstance(value, str) else json.dumps(value)


def _not_rows(message: str, span: Span) -> SpecError:
    advice = 'write an object for each row; in pandas, `to_json(path, orient="records")`'
    return error("bad-format", message, span, advice)


def _too_deep(span: Span) -> SpecError:
    return error("bad-format", f"this row is nested more than {DEEPEST_NESTING} deep", span)
