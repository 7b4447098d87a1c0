"""A spec's text, and the spans in it."""

import re
from itertools import takewhile

from nnspec.diagnostics import Span, error

MAX_CHARACTERS = 1_000_000


class SpecText:
    def __init__(self, text: str, name: str) -> None:
        if len(text) > MAX_CHARACTERS:
            message = f"the spec is longer than the limit of {MAX_CHARACTERS:,} characters"
            raise error("too-large", message, Span(name), 'keep rows in a file: `data "rows.csv"`')
        self.name = name
        self.text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
        self.lines = self.text.split("\n")

    def span(self, line: int, column: int, length: int = 1) -> Span:
        excerpt = self.lines[line - 1]
        length = max(1, min(length, len(excerpt) - column + 1))
        return Span(self.name, line, column, length, excerpt)

    def end(self) -> Span:
        """Returns the place just after the last thing written."""
        lines = self.text.rstrip().split("\n")
        return self.span(len(lines), len(lines[-1]) + 1)

    def opening_comment(self) -> str:
        lines = (line.strip() for line in self.text.lstrip().split("\n"))
        comments = takewhile(lambda line: line.startswith("#"), lines)
        return "\n".join(line.lstrip("#").strip() for line in comments)
