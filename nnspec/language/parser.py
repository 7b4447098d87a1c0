"""Text to syntax tree."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import islice
from typing import Any

from lark import Lark, Token, UnexpectedToken

from nnspec.diagnostics import MAX_ERRORS, Diagnostic, SpecError, capped, error
from nnspec.language import syntax_errors, tree
from nnspec.language.advice import belongs, meant, unknown_setting
from nnspec.language.builder import Builder, token_span
from nnspec.language.source import SpecText
from nnspec.language.vocabulary import BLOCKS, LAYERS, STATEMENTS, british, homes
from nnspec.support.startup import beside_bytecode

MAX_NESTING = 32
ARITHMETIC = ("PLUS", "MINUS", "TIMES", "POWER")
RUNS_ON = ("COMMA", "_AND", "_OR", *ARITHMETIC)  # a line that ends in one of these goes on
_AFTER_A_NAME = (*RUNS_ON, "OPERATOR", "RPAR", "_NEWLINE", "SEMICOLON", "$END")  # so `not` is one
_ENDS = ("\n", ";", "{", "}", "")  # of a line; the last is the end of the text
_OPENERS = {  # the lines that take a block, by where they stand
    None: (*BLOCKS, "candidate"),
    "candidate": ("encode", "network", "train"),
    "network": LAYERS,
}


def parse(text: str, name: str = "<spec>") -> tree.Spec:
    """Parses a spec, or raises SpecError with every syntax error."""
    return parse_with_tokens(SpecText(text, name))[0]


def parse_with_tokens(source: SpecText) -> tuple[tree.Spec, list[Token]]:
    """Returns the tree and its tokens, with the comments and every line end, but no spaces."""
    reader = _Reader(source)
    return tree.Spec(source.name, reader.statements(), source.opening_comment()), reader.all_tokens


def loose_tokens(text: str) -> Iterator[tuple[str, str]]:
    """Yields the kind and text of an unfinished spec's tokens, but for those that no spec holds."""
    return ((token.type, str(token)) for token in _grammar().lex(text))


@cache
def _grammar() -> Lark:
    text = (files("nnspec.grammar") / "nnspec.lark").read_text("utf-8")
    return Lark(text, parser="lalr", lexer="basic", cache=str(beside_bytecode("grammar")))


@dataclass(frozen=True)
class _Block:
    keyword: str
    brace: Token

    @property
    def kind(self) -> str:
        return "layer" if self.keyword in LAYERS else self.keyword


class _Reader:
    """Passes tokens to the parser a line at a time, by the two rules at the top of the grammar.

    A line is a statement or a setting, up to its `{` if it has one. A wrong line gets one report
    and is passed over, and a new parser takes up the next line in the same block.
    """

    def __init__(self, source: SpecText) -> None:
        self.source, self.builder = source, Builder(source)
        lexed = _grammar().lex(source.text, dont_ignore=True)
        self.all_tokens = [token for token in lexed if token.type != "SPACE"]
        self.tokens = [token for token in self.all_tokens if not token.type.endswith("COMMENT")]
        self.tokens.append(Token("$END", "", len(source.text)))
        self.types = [token.type for token in self.tokens]  # as lexed, for a second reading
        self.closers = _match_brackets(self.tokens)
        self.at = 0
        self.parser: Any = _grammar().parse_interactive()
        self.blocks: list[_Block] = []
        self.unclosed = 0  # how many of the open blocks lack their `}`
        self.braceless: str | None = None  # a block whose missing brace is already reported
        self.faults: list[Diagnostic] = []
        self.misplaced: list[tuple[int, int, str]] = []  # the compiler's to report, if it runs

    def statements(self) -> tuple[tree.Statement, ...]:
        while self.tokens[self.at] and len(self.faults) < MAX_ERRORS:
            self._read_line()
        if self.blocks and not self.tokens[self.at]:
            self.faults.append(syntax_errors.left_open(self._word(self.blocks[-1].brace)))
        comments = (token for token in self.all_tokens if token.type == "FOREIGN_COMMENT")
        words = map(self._word, islice(comments, MAX_ERRORS))
        self.faults += map(syntax_errors.foreign_comment, words)
        if self.faults:
            for start, end, block in self.misplaced[:MAX_ERRORS]:
                self.faults.append(self._report_misplaced(start, end, block))
            raise SpecError(*capped(sorted(self.faults, key=_place)))
        return tuple(self.builder.node(self.parser.feed_eof()))

    @property
    def _block(self) -> str | None:
        return self.blocks[-1].kind if self.blocks else None

    def _read_line(self) -> None:
        start, first = self.at, self.tokens[self.at]
        if self.unclosed and self._starts_line(start):
            self._close_blocks_before(first)
        if first.type == "TABLE" or first.lower() in STATEMENTS:
            self.braceless = None
        block, brackets = self._block, list[Token]()
        try:
            self._feed_line(brackets)
        except UnexpectedToken:
            self._recover(start, brackets)
        except SpecError as fault:
            self.faults += fault.diagnostics
            self._skip_line(self._find_line_end(brackets), "")
        else:
            end = self.at - (self.tokens[self.at - 1] in _ENDS)
            if block and start < end and not belongs(first, block):
                self.misplaced.append((start, end, block))
            elif end - start == 2 and self._text(start, end).lower().split() == ["data", "table"]:
                self.faults.append(syntax_errors.braceless_table(self._word(self.tokens[end - 1])))
                self.braceless = "table"

    def _feed_line(self, brackets: list[Token]) -> None:
        start, runs_on = self.at, False
        while True:
            token = self.tokens[self.at]
            if token != "\n" or not (brackets or runs_on):
                self._feed(token, brackets)
                if token in _ENDS:
                    break
                runs_on = token.type in RUNS_ON
            self.at += 1
        if token == "{":
            self._open(self.tokens[start].lower())
        elif token == "}":
            self.blocks.pop()
        self.at += bool(token)

    def _feed(self, token: Token, brackets: list[Token]) -> None:
        if token.isalpha():
            keyword = self.types[self.at]
            is_name = keyword == "NOT" and self.types[self.at + 1] in _AFTER_A_NAME
            token.type = keyword if keyword in self.parser.choices() and not is_name else "WORD"
        self.parser.feed_token(token if token else Token("SEMICOLON", ";"))
        if token.type in ("TABLE", "NUMBER"):
            self.builder.leaf(token)
        if token in ("(", "["):
            brackets.append(token)
        elif token in (")", "]"):
            brackets.pop()
        if len(brackets) + len(self.blocks) > MAX_NESTING:
            message = f"brackets are nested deeper than the limit of {MAX_NESTING}"
            raise error("too-deep", message, token_span(self.source, token))

    def _open(self, keyword: str) -> None:
        brace = self.tokens[self.at]
        self.blocks.append(_Block(keyword, brace))
        self.unclosed += brace.start_pos not in self.closers

    def _close_blocks_before(self, first: Token) -> None:
        """Closes the blocks that lack their `}`, if this line belongs further out."""
        kinds = [None, *(block.kind for block in self.blocks)]
        places = homes("data" if first.type == "TABLE" else british(first))
        depth = max((i for i, kind in enumerate(kinds) if kind in places), default=len(kinds))
        if 0 < len(self.blocks) - depth <= self.unclosed:
            self._close_blocks(len(self.blocks) - depth, first)

    def _close_blocks(self, count: int, token: Token) -> None:
        brace = self._word(self.blocks[-1].brace)
        self.faults.append(syntax_errors.left_open(brace, token.split(maxsplit=1)[0]))
        self.unclosed -= count
        del self.blocks[-count:]
        self._restart()

    def _recover(self, start: int, brackets: list[Token]) -> None:
        """Reports the line that the parser refused, and moves past it."""
        first, block = self.tokens[start], self._block
        is_outside = block in (None, "candidate")  # where statements stand
        if is_outside and self.braceless and _could_be_in(first, self.braceless):
            keyword = self.braceless if first == "{" else first.lower()
            self._skip_line(self._find_line_end([]), keyword)
            return
        overrun = self._find_hidden_end(start, brackets)
        end = overrun or self._find_line_end(brackets)
        if first[:1].isalpha() and not belongs(first, block):
            self.faults.append(self._report_misplaced(start, end, block))
        elif overrun:
            self.faults.append(self._report_unfinished(overrun, brackets))
        elif self.tokens[self.at] in (")", "]") and self.unclosed and not brackets:
            self._close_blocks(1, self.tokens[self.at])
        else:
            self.faults.append(self._report_unexpected(start, end, brackets))
        keyword = meant(first, block)
        if not is_outside:
            self.braceless = block if self.tokens[end] == "}" else None  # it may be a slip too
        else:
            self.braceless = _guess_block(keyword, self.tokens[start:end])
        self._skip_line(end, keyword)

    def _find_hidden_end(self, start: int, brackets: list[Token]) -> int | None:
        """Finds a line end that an open bracket or a last comma hid, if a new line follows it."""
        if brackets and all(bracket.start_pos in self.closers for bracket in brackets):
            return None
        ends = [at for at in range(start, self.at) if self.tokens[at] == "\n"]
        is_new_line = brackets and self.at - 1 in ends and self.tokens[self.at][:1].isalpha()
        starts = (at for at in ends if self._starts_line(at + 1))
        return next(starts, self.at - 1 if is_new_line else None)

    def _report_unfinished(self, end: int, brackets: list[Token]) -> Diagnostic:
        offset = self.tokens[end].start_pos or 0
        if earlier := [bracket for bracket in brackets if (bracket.start_pos or 0) < offset]:
            return syntax_errors.left_open(self._word(earlier[-1]))
        last = next(self.tokens[at] for at in range(end, -1, -1) if self.tokens[at] != "\n")
        return syntax_errors.dangling(self._word(last))

    def _skip_line(self, end: int, keyword: str) -> None:
        """Goes on from a wrong line's end. Its block is read only if its kind is clear."""
        self.at, last = end, self.tokens[end]
        if last == "{" and keyword in _OPENERS.get(self._block, ()):
            self._open(keyword)
            self.braceless = None
        elif last == "{" and last.start_pos in self.closers:
            self.at, self.braceless = self.closers[last.start_pos], None
        elif last == "{":
            self.braceless = "table"
        elif last == "}" and self.blocks:
            self.blocks.pop()
        self.at += bool(last)
        self._restart()

    def _restart(self) -> None:
        self.parser = _grammar().parse_interactive()
        for block in self.blocks:
            self.parser.feed_token(Token(block.keyword.upper(), block.keyword))
            if block.keyword == "candidate":
                self.parser.feed_token(Token("WORD", "name"))
            self.parser.feed_token(block.brace)

    def _find_line_end(self, brackets: list[Token]) -> int:
        """Finds where a wrong line ends, though some of its open brackets may never close."""
        partners = (self.closers.get(bracket.start_pos) for bracket in brackets)
        closed = list(filter(None, partners))
        at = max(closed) + 1 if closed else self.at
        depth, runs_on = len(brackets) - len(closed), False
        while (token := self.tokens[at]) not in ("{", "}", ""):
            if token not in ("\n", ";"):
                depth += (token in ("(", "[")) - (token in (")", "]"))
                runs_on = token.type in RUNS_ON and token.type not in ARITHMETIC  # as in `data/*`
            elif (depth <= 0 and not runs_on) or self._starts_line(at + 1):
                break
            at += 1
        return at

    def _starts_line(self, at: int) -> bool:
        """Whether the token is a statement's or a setting's name, and no column or argument."""
        token = self.tokens[at]
        is_name = token.type == "TABLE" or bool(homes(british(token)))
        return is_name and self.tokens[at + 1] not in ("=", ":", ",", "..", ")", "]")

    def _report_misplaced(self, start: int, end: int, block: str | None) -> Diagnostic:
        first = self.tokens[start]
        return unknown_setting(self._word(first), self._text(start + 1, end), block)

    def _report_unexpected(self, start: int, end: int, brackets: list[Token]) -> Diagnostic:
        fed = (token for token in self.tokens[start : self.at] if token != "\n")
        kind, calculates = self.tokens[self.at].type, self.tokens[start].type in ("LET", "WHERE")
        situation = syntax_errors.Situation(
            found=self._word(self.tokens[self.at]),
            is_stray=kind == "STRAY" or (kind in ARITHMETIC and not calculates),
            before=list(map(self._word, fed)),
            after=self._text(self.at + 1, end),
            bracket=self._word(brackets[-1]) if brackets else None,
            block=self._block,
            accepted=self.parser.accepts(),
        )
        return syntax_errors.unexpected(situation)

    def _text(self, start: int, end: int) -> str:
        kept = self.tokens[start:end]
        return self.source.text[kept[0].start_pos : kept[-1].end_pos] if kept else ""

    def _word(self, token: Token) -> tree.Word:
        return tree.Word(token_span(self.source, token) if token else self.source.end(), str(token))


def _match_brackets(tokens: list[Token]) -> dict[int | None, int]:
    """Maps the offset of each opening bracket to the index of its partner."""
    braces, brackets, closers = list[Token](), list[Token](), {}
    for at, token in enumerate(tokens):
        opened = braces if token in ("{", "}") else brackets
        if opened is braces:
            brackets.clear()  # none reaches past a brace
        if token in ("{", "(", "["):
            opened.append(token)
        elif token in ("}", ")", "]") and opened:
            closers[opened.pop().start_pos] = at
    return closers


def _guess_block(keyword: str, line: list[Token]) -> str | None:
    """Guesses the block that a wrong line outside any block was meant to open or stand in."""
    is_bare = not any(token.type in ("STRING", "STRAY", "WORD") for token in line[1:])
    if keyword == "table" or (is_bare and (keyword == "data" or keyword[:1].isdigit())):
        return "table"
    return keyword if keyword in _OPENERS[None] else next(iter(homes(keyword)), None)


def _could_be_in(first: Token, block: str) -> bool:
    return first.lower() in ("{", "}", ")", "]", "end") or block == "table" or belongs(first, block)


def _place(fault: Diagnostic) -> tuple[int, int]:
    return (fault.span.line, fault.span.column) if fault.span else (0, 0)
