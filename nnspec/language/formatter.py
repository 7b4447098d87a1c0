"""Tidy text. Comments and the author's line breaks stay; spaces, indents and tables are set."""

import re
from itertools import zip_longest

from lark import Token
from rich.cells import cell_len

from nnspec.language.builder import TableLine, spelling, table_lines, token_span
from nnspec.language.parser import RUNS_ON, parse, parse_with_tokens
from nnspec.language.source import SpecText

_INDENT = "  "
_OPERAND_ENDS = ("WORD", "STRING", "NUMBER", "RPAR")
_WIDEST_COLUMN = 40  # a longer cell juts out, so that it does not pad every other row


def format_spec(text: str, name: str = "<spec>") -> str:
    source = SpecText(text, name)
    original, tokens = parse_with_tokens(source)
    layout = _Layout(source)
    for token in tokens:
        layout.add(token)
    tidy = _join_lines([*layout.lines, layout.line])
    if parse(tidy, name) != original:
        raise AssertionError(f"formatting would change the meaning of {name}")
    return tidy


class _Layout:
    def __init__(self, source: SpecText) -> None:
        self.source = source
        self.lines: list[str] = []
        self.line = ""
        self.depth = 0  # of the current line
        self.open: list[tuple[str, int]] = []  # each bracket, with the depth of its line
        self.previous: Token | None = None
        self.is_after_sign = False  # a `-` that subtracts from nothing

    def add(self, token: Token) -> None:
        if token == "\n":
            self.lines.append(self.line)
            self.line = ""
            return
        if self.line:
            hugs_sign = self.is_after_sign and token.type == "WORD"
            self.line += "" if hugs_sign else _gap(self.previous, token)
        else:
            self.depth = self._depth_of(token)
            self.line = _INDENT * self.depth
        self.line += self._table(token) if token.type == "TABLE" else spelling(token)
        if token in ("(", "[", "{"):
            self.open.append((token, self.depth))
        elif token in (")", "]", "}"):
            self.open.pop()
        if token.type != "COMMENT":
            is_after_operand = self.previous is not None and self.previous.type in _OPERAND_ENDS
            self.is_after_sign = token.type == "MINUS" and not is_after_operand
            self.previous = token

    def _depth_of(self, first: Token) -> int:
        bracket, depth = self.open[-1] if self.open else ("{", -1)
        if first in (")", "]", "}"):
            return depth
        runs_on = bracket == "{" and self.previous is not None and self.previous.type in RUNS_ON
        return depth + 1 + runs_on

    def _table(self, token: Token) -> str:
        lines = list(table_lines(self.source, token_span(self.source, token), token))
        opening = "data table {"
        if not lines[0].cells and lines[0].comment:
            opening += "  " + lines.pop(0).comment
        return "\n".join([opening, *(_INDENT + row for row in _align_rows(lines)), "}"])


def _gap(previous: Token | None, token: Token) -> str:
    if token.type == "COMMENT":
        return "  "
    is_call = token == "(" and previous is not None and previous.type == "WORD"
    is_empty_block = (previous, token) == ("{", "}")
    hugs = token in (",", ";", ":", ")", "]", "..") or previous in ("(", "[", "..")
    return "" if is_call or is_empty_block or hugs else " "


def _align_rows(lines: list[TableLine]) -> list[str]:
    rows = [[str(cell) for cell in line.cells] for line in lines]
    widths: dict[int, int] = {}
    for row in rows:
        for column, cell in enumerate(row):
            widths[column] = max(widths.get(column, 0), min(cell_len(cell), _WIDEST_COLUMN))
    return [
        "  ".join([*(_pad(cell, widths[i]) for i, cell in enumerate(row)), line.comment])
        for row, line in zip(rows, lines, strict=True)
    ]


def _pad(cell: str, width: int) -> str:
    return cell + " " * (width - cell_len(cell))


def _join_lines(lines: list[str]) -> str:
    """Joins the lines, with at most one blank in a row, and none just inside a bracket."""
    kept: list[str] = []
    every = [line.rstrip() for line in "\n".join(lines).split("\n")]
    for line, following in zip_longest(every, every[1:], fillvalue=""):
        after_opening = not kept or re.fullmatch(r"[^#]*[{(\[](  #.*)?", kept[-1])
        if line or (following and not after_opening and following.lstrip()[0] not in ")]}"):
            kept.append(line)
    return "".join(f"{line}\n" for line in kept)
