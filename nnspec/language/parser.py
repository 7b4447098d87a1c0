"""Text to syntax tree."""

from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

from lark import Lark, ParseTree, Token, UnexpectedCharacters, UnexpectedToken

from nnspec.diagnostics import error
from nnspec.language import syntax_errors, tree
from nnspec.language.builder import Builder, token_span
from nnspec.language.source import Source

MAX_NESTING = 32
RUNS_ON = ("COMMA", "_AND", "_OR")  # a line that ends in one of these goes on


def parse(text: str, name: str = "<spec>") -> tree.Spec:
    source = Source(text, name)
    statements = Builder(source).statements(_Feeder(source).parse())
    return tree.Spec(name, statements, source.opening_comment())


def tokens(source: Source) -> list[Token]:
    """The tokens of a valid spec, with its comments and every line end, but no spaces."""
    feeder = _Feeder(source)
    feeder.parse()
    return feeder.seen


def loose_tokens(text: str) -> Iterator[tuple[str, str]]:
    """The kind and text of an unfinished spec's tokens. A stray character ends its line."""
    start = 0
    while start < len(text):
        try:
            yield from ((token.type, str(token)) for token in _grammar().lex(text[start:]))
            return
        except UnexpectedCharacters as fault:
            start = text.find("\n", start + (fault.pos_in_stream or 0)) % (len(text) + 1)


@cache
def _grammar() -> Lark:
    text = (files("nnspec.grammar") / "nnspec.lark").read_text("utf-8")
    return Lark(text, parser="lalr", lexer="basic")


class _Feeder:
    """Passes tokens to the parser, by the two rules at the top of the grammar."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.parser: Any = _grammar().parse_interactive()
        self.seen: list[Token] = []
        self.fed: list[Token] = []
        self.open: list[Token] = []

    def parse(self) -> ParseTree:
        try:
            for token in self._significant():
                self._feed(token)
            parsed: ParseTree = self.parser.feed_eof()
        except UnexpectedCharacters as fault:
            place = self.source.span(fault.line, fault.column)
            raise syntax_errors.stray_character(place) from None
        except UnexpectedToken as fault:
            raise syntax_errors.unexpected(self._situation(fault.token)) from None
        return parsed

    def _significant(self) -> Iterator[Token]:
        for token in _grammar().lex(self.source.text, dont_ignore=True):
            if token.type == "SPACE":
                continue
            self.seen.append(token)
            if token.type != "COMMENT" and not (token == "\n" and self._runs_on()):
                yield token

    def _runs_on(self) -> bool:
        in_brackets = bool(self.open) and self.open[-1] != "{"
        return in_brackets or (bool(self.fed) and self.fed[-1].type in RUNS_ON)

    def _feed(self, token: Token) -> None:
        if token.isalpha() and token.type not in self.parser.choices():
            token.type = "WORD"
        self.parser.feed_token(token)
        self.fed.append(token)
        if token in ("(", "[", "{"):
            self.open.append(token)
        elif token in (")", "]", "}"):
            self.open.pop()
        if len(self.open) > MAX_NESTING:
            message = f"brackets are nested deeper than the limit of {MAX_NESTING}"
            raise error("too-deep", message, token_span(self.source, token))

    def _situation(self, token: Token) -> syntax_errors.Situation:
        def word(token: Token) -> tree.Word:
            return tree.Word(token_span(self.source, token), str(token))

        at_end = token.type == "$END"
        breaks = (i for i, fed in enumerate(self.fed, 1) if fed in ("\n", ";", "{"))
        return syntax_errors.Situation(
            found=tree.Word(self.source.end(), "") if at_end else word(token),
            before=[word(fed) for fed in self.fed[max(breaks, default=0) :]],
            bracket=word(self.open[-1]) if self.open else None,
            accepted=self.parser.accepts(),
        )
