"""From Lark's parse tree to ours, with the rows of a table that is typed in the spec."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from lark import ParseTree, Token, Tree

from nnspec.diagnostics import Diagnostic, Span, SpecError, error
from nnspec.language import tree
from nnspec.language.source import SpecText
from nnspec.language.syntax_errors import QUOTES, open_string
from nnspec.wording import as_string

_PIECE = re.compile(
    r"""(?P<string>"(?:[^"]|"")*+"|[“”„][^“”„"]*+[“”"])|(?P<comment>\#.*)"""
    r"""|(?P<mark>[,;}])|(?P<word>[^\s,;#}]+)"""
)


def token_span(source: SpecText, token: Token) -> Span:
    return source.span(token.line or 1, token.column or 1, len(token))


def spelling(token: Token) -> str:
    """Spells a token as the formatter writes it."""
    match token.type:
        case "STRING":
            return as_string(tree.unquote(token))
        case "NUMBER" | "MINUS":
            return "".join(token.split()).replace("−", "-")
        case "WORD" | "COMMENT":
            return token.rstrip()
    return token.lower()


class Builder:
    def __init__(self, source: SpecText) -> None:
        self.source = source
        self.leaves: dict[int | None, tree.Syntax] = {}  # by their tokens' offsets

    def node(self, parsed: ParseTree | Token | None) -> Any:
        if isinstance(parsed, Tree):
            return _build_rule(parsed.data, [self.node(child) for child in parsed.children])
        return None if parsed is None else self.leaf(parsed)

    def leaf(self, token: Token) -> tree.Syntax:
        """Builds the token's node, once. Raises SpecError for a wrong table or number."""
        if token.start_pos not in self.leaves:
            self.leaves[token.start_pos] = self._build_leaf(token)
        return self.leaves[token.start_pos]

    def _build_leaf(self, token: Token) -> tree.Syntax:
        span = token_span(self.source, token)
        match token.type:
            case "TABLE":
                keyword = tree.Word(self.source.span(span.line, span.column, len("data")), "data")
                lines = (line.cells for line in table_lines(self.source, span, token))
                rows = tuple(tree.TableRow(_extent(row), tuple(row)) for row in lines if row)
                return tree.Statement(keyword.span, keyword, rows=rows)
            case "STRING":
                return tree.String(span, tree.unquote(token))
            case "NUMBER":
                return _number(span, spelling(token))
        return tree.Word(span, spelling(token))


def _number(span: Span, text: str) -> tree.Number:
    exponent = text.lower().removesuffix("%").partition("e")[2]
    if len(exponent) > len("-0308") or math.isinf(float(text.removesuffix("%"))):
        raise error("too-large", "this number is beyond what a computer holds", span)
    return tree.Number(span, text)


def _build_rule(name: str, parts: list[Any]) -> Any:
    if name in ("start", "values", "phrase", "block"):
        return tuple(parts)
    span = _extent(parts)
    match name, parts:
        case "plain" | "setting" | "predict", _:
            return tree.Statement(span, *parts)
        case "let", [keyword, column, expression]:
            return tree.Statement(span, keyword, (column,), expression=expression)
        case "where", [keyword, expression]:
            return tree.Statement(span, keyword, expression=expression)
        case "time", [keyword, column, series]:
            return tree.Statement(span, keyword, (column,), sources=series or ())
        case "layer", [keyword, values, alias, sources, block]:
            span = _extent(parts[:-1])
            return tree.Statement(span, keyword, values, alias, sources or (), block or ())
        case "encode", [keyword, *lines]:
            return tree.Statement(keyword.span, keyword, encodings=tuple(lines))
        case "network", [keyword, *lines]:
            return tree.Statement(keyword.span, keyword, block=tuple(lines))
        case "section", [keyword, block]:
            return tree.Statement(keyword.span, keyword, block=block)
        case "candidate", [keyword, word, *statements]:
            return tree.Statement(_extent(parts[:2]), keyword, (word,), block=tuple(statements))
        case "guard", [keyword, test]:
            return tree.Statement(span, keyword, test=test)
        case "encoding", [columns, encoders]:
            return tree.EncodeLine(span, columns, encoders)
        case "any_of" | "either", tests:
            return tree.Connective(span, "or", tuple(tests))
        case "all_of" | "both", tests:
            return tree.Connective(span, "and", tuple(tests))
        case "sum" | "product" | "power", _:
            return tree.Arithmetic(span, tuple(parts[::2]), tuple(x.text for x in parts[1::2]))
        case "prefixed", [operator, operand]:
            return tree.Prefixed(span, operator.text, operand)
        case "bracketed", [_, inner, _]:
            return tree.Bracketed(span, inner)
        case "comparison", [left, operator, right]:
            return tree.Compare(span, left, operator.text, right)
        case "run", [first, last]:
            return tree.ColumnRange(span, first, last)
        case "call", [word, *arguments, _]:
            return tree.Invocation(span, word, tuple(arguments))
        case "named", [word, value]:
            return tree.Named(span, word, value)
    return tree.List(span, tuple(parts[1:-1]))


def _extent(parts: list[Any]) -> Span:
    """Returns the span from the first node to the last, or to the end of the first's line."""
    nodes = [node for part in parts if part for node in (part if type(part) is tuple else [part])]
    first: Span = nodes[0].span
    last: Span = nodes[-1].span
    end = last.column + last.length if last.line == first.line else len(first.excerpt) + 1
    return replace(first, length=max(1, end - first.column))


@dataclass
class TableLine:
    """One row, one comment, both or neither."""

    cells: list[tree.Word | tree.String] = field(default_factory=list)
    comment: str = ""


def table_lines(source: SpecText, opening: Span, table: str) -> Iterator[TableLine]:
    """Yields the lines of the `table` token whose `data` keyword is at `opening`."""
    start = opening.excerpt.index("{", opening.column) + 1
    faults: list[Diagnostic] = []
    for number in range(opening.line, opening.line + table.count("\n") + 1):
        line, expects_cell = TableLine(), True
        for piece in _PIECE.finditer(source.lines[number - 1], start):
            text, span = piece[0], source.span(number, piece.start() + 1, len(piece[0]))
            if piece.lastgroup == "comment":
                line.comment = text.rstrip()
            elif text == ",":
                if expects_cell:
                    advice = "write `?` for a missing value"
                    faults.append(Diagnostic("syntax", "this cell is empty", span, advice))
                expects_cell = True
            elif piece.lastgroup == "mark":
                yield line
                if text == "}" and faults:
                    raise SpecError(*faults)
                if text == "}":
                    return
                line, expects_cell = TableLine(), True
            else:
                if piece.lastgroup == "string":
                    line.cells.append(tree.String(span, tree.unquote(text)))
                elif text[0] in QUOTES:
                    faults.append(open_string(span))
                else:
                    line.cells.append(tree.Word(span, text))
                expects_cell = False
        yield line
        start = 0
    raise error("syntax", "this table is never closed", opening, "add `}` after its last row")
