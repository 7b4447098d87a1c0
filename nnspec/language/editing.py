"""Changing parts of a spec's text. The rest stays as it was typed, and so do its comments."""

import re
from collections.abc import Iterable
from itertools import accumulate, takewhile
from textwrap import indent

from lark import Token

from nnspec.diagnostics import Span
from nnspec.language.parser import RUNS_ON, parse_with_tokens
from nnspec.language.source import SpecText
from nnspec.language.tree import EncodeLine, Invocation, Named, Statement, Syntax
from nnspec.language.vocabulary import british

_INDENT = "  "
_TABLE_COMMENT = re.compile(r'"[^"\n]*"|(#.*)')


class SpecEditor:
    """Each change parses the text again, so parts must be taken afresh from `spec` after it."""

    def __init__(self, text: str) -> None:
        """Raises SpecError if the text has a syntax error."""
        self._read(text)

    def lines(self, block: str, *names: str) -> list[Statement]:
        """Lists the lines of a block that begin with one of these words."""
        return [line for line in self.spec.block(block) if british(line.keyword.text) in names]

    def text_of(self, part: Syntax) -> str:
        return self.text[slice(*self._extent(part))]

    def holds(self, part: Syntax, span: Span) -> bool:
        """Whether a span, which may be of another file, begins within the part."""
        start, end = self._extent(part)
        is_ours = span.line > 0 and self.text.split("\n")[span.line - 1 :][:1] == [span.excerpt]
        return is_ours and start <= self._offset(span) < end

    def replace(self, part: Syntax, text: str) -> None:
        start, end = self._extent(part)
        self._splice(start, end, indent(text, self._margin(start)).lstrip(" \t"))

    def replace_sources(self, layer: Statement, names: Iterable[str]) -> None:
        """Gives a layer that has a `from` other sources."""
        (start, _), (_, end) = self._extent(layer.sources[0]), self._extent(layer.sources[-1])
        self._splice(start, end, ", ".join(names))

    def remove(self, statement: Statement) -> None:
        """Removes a statement with its `;`, and its line too if nothing else is on that."""
        start, end = self._extent(statement)
        before, after = self.text[self._line_start(start) : start], self._rest_of_line(end)
        if joint := re.match(r"\s*;\s*", after):
            end += joint.end()
        elif joint := re.search(r";\s*$", before):
            start -= len(joint[0])
        elif not before.strip() and not after.strip():
            start, end = start - len(before), end + len(after) + 1
        elif not before.strip():
            end += len(after) - len(after.lstrip())
        self._splice(start, end, "")

    def comments_above(self, statement: Statement) -> list[str]:
        """Lists the lines of comment that stand directly above a statement which begins a line."""
        start, _ = self._extent(statement)
        *above, before = self.text[:start].split("\n")
        lines = takewhile(lambda line: line.lstrip().startswith("#"), reversed(above))
        return [] if before.strip() else list(lines)[::-1]

    def remove_comments(self, statement: Statement) -> None:
        """Removes the comments that are directly above a statement, within it or after it."""
        start, end = self._extent(statement)
        first, rest = self._line_start(start), self._rest_of_line(end)
        above = first - sum(len(line) + 1 for line in self.comments_above(statement))
        own = _TABLE_COMMENT.sub(lambda x: "" if x[1] else x[0], self.text[start:end])
        end += len(rest) if rest.lstrip().startswith("#") else 0
        self._read(self.text[:above] + self.text[first:start] + own + self.text[end:])

    def remove_comments_shared_with(self, other: "SpecEditor") -> None:
        """Removes each comment that the other spec has too, and its line if that is then empty."""
        shared, lines = set(_comments(other._tokens)), []
        for line in self.text.split("\n"):
            rest = _TABLE_COMMENT.sub(lambda x: "" if x[1] in shared else x[0], line)
            lines += [line] if rest == line else [rest.rstrip()] if rest.strip() else []
        self._read("\n".join(lines))

    def remove_block(self, statement: Statement) -> None:
        start, end = self._extent(statement)
        opening = next(token for token in self._tokens[self._indexes[start] :] if token == "{")
        self._splice(len(self.text[: opening.start_pos].rstrip()), end, "")

    def add_after(self, statement: Statement | EncodeLine, text: str) -> None:
        """Adds a line of its own if the statement has one, and otherwise one after a `;`."""
        start, end = self._extent(statement)
        rest, margin = self._rest_of_line(end), self._margin(start)
        if self._line_start(start) + len(margin) == start and rest.strip()[:1] in ("", "#"):
            self._splice(end + len(rest), end + len(rest), "\n" + indent(text, margin))
        else:
            self._splice(end, end, f"; {text}")

    def add_before(self, statement: Statement, text: str) -> None:
        start, _ = self._extent(statement)
        margin = self._margin(start)
        is_first = self._line_start(start) + len(margin) == start
        self._splice(start, start, f"{text}\n{margin}" if is_first else f"{text}; ")

    def add_within(self, statement: Statement, text: str) -> None:
        """Adds a last line to a statement's block or table, and the braces if it has none."""
        if parts := statement.block or statement.encodings:
            self.add_after(parts[-1], text)
            return
        start, end = self._extent(statement)
        margin = self._margin(start)
        lines = f"\n{indent(text, margin + _INDENT)}\n{margin}"
        if self.text[end - 1] != "}":
            self._splice(end, end, f" {{{lines}}}" if "\n" in text else f" {{ {text} }}")
            return
        inside = len(self.text[: end - 1].rstrip())
        is_inline = "\n" not in self.text[start:end] + text
        joint = "; " if statement.rows else " "
        self._splice(inside, end - 1, f"{joint}{text} " if is_inline else lines)

    def append(self, text: str) -> None:
        """Adds a statement at the end, but above a last table of rows, which may be long."""
        statements = self.spec.statements
        if len(statements) > 1 and statements[-1].rows is not None:
            self.add_after(statements[-2], text)
        else:
            self._read(f"{self.text.rstrip()}\n\n{text}\n".lstrip("\n"))

    def add_to(self, block: str, text: str) -> None:
        """Adds a line to a block, and the block to the spec if it is not there."""
        if statement := self.spec.first(block):
            self.add_within(statement, text)
        else:
            self.append(f"{block} {{ {text} }}")

    def put(self, block: str, name: str, value: str) -> None:
        """Gives a block's setting this value."""
        if lines := self.lines(block, name):
            self.replace(lines[0], f"{lines[0].keyword} {value}")
        else:
            self.add_to(block, f"{name} {value}")

    def put_argument(self, call: Syntax, name: str, value: str, position: int | None) -> None:
        """Gives a plugin's argument this value. Without its name, it stands at `position`."""
        arguments = call.arguments if isinstance(call, Invocation) else ()
        for index, given in enumerate(arguments):
            if given.name.key == name if isinstance(given, Named) else index == position:
                self.replace(given.value if isinstance(given, Named) else given, value)
                return
        if arguments:
            _, end = self._extent(arguments[-1])
            self._splice(end, end, f", {name} = {value}")
        else:
            self.replace(call, f"{str(call).removesuffix('()')}({name} = {value})")

    def _read(self, text: str) -> None:
        source = SpecText(text, "<spec>")
        self.spec, self._tokens = parse_with_tokens(source)
        self.text = source.text
        self._line_starts = [0, *accumulate(len(line) + 1 for line in source.lines)]
        self._indexes = {token.start_pos: index for index, token in enumerate(self._tokens)}

    def _splice(self, start: int, end: int, text: str) -> None:
        """Replaces some characters. The comments among them move to lines of their own above."""
        above, margin = self._line_start(start), self._margin(start)
        lost = (token for token in self._tokens if start <= (token.start_pos or 0) < end)
        comments = "".join(f"{margin}{comment}\n" for comment in _comments(lost))
        head, tail = self.text[:above] + comments + self.text[above:start], self.text[end:]
        if not text and head[-2:] in ("", "\n\n"):  # so that empty lines do not pile up
            tail = tail.lstrip("\n")
        self._read(head + text + tail)

    def _extent(self, part: Syntax) -> tuple[int, int]:
        """Finds where a part starts and ends, which may be lines below the end of its span."""
        start = end = self._offset(part.span)
        is_line = isinstance(part, Statement | EncodeLine)
        depth, runs_on = 0, False
        for token in self._tokens[self._indexes[start] :]:
            if token.type == "COMMENT" or (token == "\n" and (depth or runs_on)):
                continue
            if not depth and end > start and _ends(token, is_line, isinstance(part, Named)):
                break
            depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
            end, runs_on = token.end_pos or 0, token.type in RUNS_ON
        return start, end

    def _offset(self, span: Span) -> int:
        return self._line_starts[span.line - 1] + span.column - 1

    def _line_start(self, offset: int) -> int:
        return self.text.rfind("\n", 0, offset) + 1

    def _rest_of_line(self, offset: int) -> str:
        return self.text[offset:].partition("\n")[0]

    def _margin(self, offset: int) -> str:
        line = self._rest_of_line(self._line_start(offset))
        return line[: len(line) - len(line.lstrip())]


def _ends(token: Token, is_line: bool, is_named: bool) -> bool:
    """Whether a token, outside any bracket, is the first after a line or a value."""
    if is_line:
        return token in ("\n", ";", "}")
    return token in (",", ")") if is_named else token != "("


def _comments(lost: Iterable[Token]) -> Iterable[str]:
    for token in lost:
        if token.type == "COMMENT":
            yield str(token)
        elif token.type == "TABLE":
            yield from filter(None, _TABLE_COMMENT.findall(token))
