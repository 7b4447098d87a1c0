"""Weka's attribute-relation files."""

import re
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import KW_ONLY, dataclass, replace
from datetime import datetime
from itertools import islice
from typing import ClassVar

from nnspec.diagnostics import Advice, Diagnostic, ReaderOption, Span, error
from nnspec.table import Column, Places, Style, Table, TextColumn, Vocabulary, join
from nnspec.table.column import code_cells
from nnspec.table.dates import DateOrder
from nnspec.table.numerals import ABSENT
from nnspec.table.options import CellOptions
from nnspec.table.stamps import is_date
from nnspec.table.table import check_column_names
from nnspec.table.text import check_encoding, move_notes_to_table, read_lines
from nnspec.wording import counted, listed, shown, tidy

Lines = Iterator[tuple[Span, str]]
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)"
_TOKEN = re.compile(rf"""{_QUOTED}|[^\s,{{}}%'"][^\s,{{}}%]*|[^\s,]""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_ROWS_AT_ONCE = 4096
# Java's date patterns in Python's terms. A run of letters that is not here goes by its first.
_DIRECTIVES = {
    "y": "%Y",
    "yy": "%y",
    "M": "%m",
    "MMM": "%b",
    "MMMM": "%B",
    "d": "%d",
    "D": "%j",
    "E": "%a",
    "EEEE": "%A",
    "H": "%H",
    "h": "%I",
    "a": "%p",
    "m": "%M",
    "s": "%S",
    "S": "%f",
    "X": "%z",
    "Z": "%z",
    "z": "%z",
}


@dataclass(frozen=True)
class _Attribute:
    name: str
    labels: list[str] | None = None
    dates: DateOrder | None = None
    pattern: str = ""  # of a date, as Java writes it
    is_string: bool = False


@dataclass(frozen=True)
class Arff(CellOptions):
    """Weka's ARFF, dense or sparse. Nominal attributes keep their declared order."""

    suffixes: ClassVar = (".arff",)
    _: KW_ONLY
    encoding: str | None = None

    def __post_init__(self) -> None:
        check_encoding(self.encoding)

    def read(self) -> Table:
        return join(list(self.chunks(_ROWS_AT_ONCE)))

    def chunks(self, rows: int) -> Iterator[Table]:
        notes: list[Diagnostic] = []
        with closing(read_lines(self.path, self.encoding, notes)) as lines:
            for table in self._tables(_without_comments(lines, self.path), rows):
                yield move_notes_to_table(table, notes)

    def _tables(self, lines: Lines, rows: int) -> Iterator[Table]:
        attributes = _header(lines, self.path)
        zeros = [x.labels[0] if x.labels else "0" for x in attributes]  # which sparse rows omit
        batch = list(islice(lines, rows))
        if not batch:
            raise error("no-rows", "the file has no rows under `@data`", Span(self.path))
        while batch:
            places = Places.within(self.path, [span.line for span, _ in batch])
            cells = zip(*(_row(text, zeros, span) for span, text in batch), strict=True)
            pairs = enumerate(zip(attributes, cells, strict=True), 1)
            yield Table(tuple(self._column(*pair, places, at) for at, pair in pairs), places)
            batch = list(islice(lines, rows))

    def _column(
        self, attribute: _Attribute, cells: tuple[str, ...], places: Places, at: int
    ) -> Column:
        labels = sorted(set(cells)) if attribute.is_string else attribute.labels or []
        codes, spellings = code_cells([*labels, *cells])
        stated = Style(dates=attribute.dates)
        words = Vocabulary(tuple(spellings), bool(labels), frozenset({""}), stated)
        column = TextColumn(attribute.name, codes[len(labels) :], places, at, words)
        allowed = {"", *labels, *self.missing, *(old for old, _ in self.replace)}
        for word in spellings if labels else ():
            if word not in allowed:
                message = f"{shown(word)} is not a declared value of `{attribute.name}`"
                span = column.span(cells.index(word))
                raise error("bad-cell", message, span, f"those are {listed(labels)}")
        column = self.applied(column).as_text()
        return _respell_dates(column, attribute.pattern) if attribute.pattern else column


def _respell_dates(column: TextColumn, pattern: str) -> TextColumn:
    """Respells dates of a declared pattern, so that they can be read only one way."""
    directives, words = _directives(pattern), column.vocabulary

    def respell(code: int, text: str) -> str:
        if text in words.missing or text.lower() in ABSENT:
            return text
        with suppress(ValueError, re.error):
            if "%y" in directives:  # the whole column settles the century
                return datetime.strptime(text, directives).strftime("%d-%b-%y %H:%M:%S.%f%z")
            if "%Y" in directives:
                return datetime.strptime(text, directives).isoformat(" ").removesuffix(" 00:00:00")
            moment = datetime.strptime(f"1970 {text}", f"%Y {directives}")
            return str(moment if re.search("%[mbBdj]", directives) else moment.time())
        if is_date(text) and not text.isdigit():
            return text
        message = f"{shown(text)} in column `{column.name}` is not a date like {shown(pattern)}"
        span = column.span(int((column.cells == code).argmax()))
        advice = Advice("correct the cell, or ", ReaderOption("missing", [text]))
        raise error("not-a-date", message, span, advice)

    codes, spellings = code_cells(respell(*pair) for pair in enumerate(words.spellings))
    return replace(column, cells=codes[column.cells]).with_vocabulary(spellings=tuple(spellings))


def _directives(pattern: str) -> str:
    def translate(match: re.Match[str]) -> str:
        if match[2]:
            return _DIRECTIVES.get(match[0]) or _DIRECTIVES.get(match[2], "%?")
        return match[1] or "'"

    return re.sub(r"'([^']*)'|([A-Za-z])\2*", translate, pattern.replace("%", "%%"))


def _without_comments(lines: Iterator[str], path: str) -> Lines:
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and not line.startswith("%"):
            yield Span(path, number), line


def _header(lines: Lines, path: str) -> list[_Attribute]:
    attributes = []
    for span, line in lines:
        if match := re.fullmatch(_ATTRIBUTE, line):
            attributes.append(_attribute(_unquote(match[1]), match[2], lines, span))
        elif line.lower().startswith("@data") and attributes:
            check_column_names([attribute.name for attribute in attributes], span)
            return attributes
        elif not line.lower().startswith("@relation"):
            message = "an ARFF header has `@relation`, `@attribute` lines and `@data`"
            raise error("bad-format", message, span)
    raise error("bad-format", "the file has no `@data` line", Span(path))


def _attribute(name: str, declaration: str, lines: Lines, span: Span) -> _Attribute:
    kind, *rest = _tokens(declaration, span) or [""]
    if kind == "{":
        while rest[-1:] != ["}"]:
            _, line = next(lines, (span, "@"))
            if line.startswith("@"):
                raise error("bad-format", f"the values of `{name}` have no closing brace", span)
            rest += _tokens(line, span)
        return _Attribute(name, list(map(_unquote, rest[:-1])))
    if kind.lower() == "date":
        pattern = " ".join(map(_unquote, rest))
        letters = re.sub("[^yMd]", "", pattern)[:1]
        orders: dict[str, DateOrder] = {"d": "day_first", "M": "month_first"}
        return _Attribute(name, dates=orders.get(letters), pattern=pattern)
    if kind.lower() in ("numeric", "real", "integer", "string"):
        return _Attribute(name, is_string=kind.lower() == "string")
    message = f"`{name}` must be numeric, nominal, a string or a date, not {shown(kind)}"
    raise error("bad-format", message, span)


def _tokens(text: str, span: Span) -> list[str]:
    tokens = _TOKEN.findall(text)
    tokens = tokens[: tokens.index("%")] if "%" in tokens else tokens
    if "'" in tokens or '"' in tokens:
        raise error("bad-format", "a quote opens in this line and is never closed", span)
    return tokens


def _unquote(token: str) -> str:
    if token[0] not in "'\"":
        return tidy(token)
    return tidy(re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1]))


def _cell_text(token: str) -> str:
    return "" if token == "?" else _unquote(token)


def _row(text: str, zeros: list[str], span: Span) -> list[str]:
    tokens = _tokens(text, span)
    if "{" in tokens[1:]:
        advice = "put the weights in an attribute, and write `balance rows(...)`"
        raise error("bad-format", "this row carries a weight, which is not read", span, advice)
    if tokens[:1] == ["{"]:
        return _sparse_row(tokens[1:], zeros, span)
    if len(tokens) != len(zeros):
        have, wanted = counted(len(tokens), "value"), counted(len(zeros), "attribute")
        raise error("ragged-row", f"this row has {have} for {wanted}", span)
    return list(map(_cell_text, tokens))


def _sparse_row(tokens: list[str], zeros: list[str], span: Span) -> list[str]:
    positions = [int(t) if re.fullmatch("[0-9]{1,9}", t) else len(zeros) for t in tokens[:-1:2]]
    is_paired = len(tokens) % 2 == 1 and tokens[-1] == "}"
    are_distinct = len({*positions}) == len(positions)
    if not (is_paired and are_distinct) or max(positions, default=0) >= len(zeros):
        message = f"a sparse row holds pairs of a position, from 0 to {len(zeros) - 1}, and a value"
        raise error("bad-format", message, span)
    row = zeros.copy()
    for position, token in zip(positions, tokens[1::2], strict=True):
        row[position] = _cell_text(token)
    return row
