"""Splitting delimited text into records and cells.

A cell is quoted if it starts with a quote, after any spaces. Inside it `""` is a quote, and
separators and line ends are text. Any other quote is an ordinary character. Text that strays from
RFC 4180 in these ways is first rewritten to keep to it, so one parser serves every file.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from nnspec.arrays import Array, Indexes
from nnspec.diagnostics import Span, SpecError, error
from nnspec.table.layout import Record
from nnspec.table.limits import LONGEST_LINE

SPACES = " "  # as a separator, it stands for any run of spaces and tabs
_STAND_IN = "\x1f"  # for the separators that Arrow cannot take
_QUOTE, _LINE_FEED = b'"\n'


@dataclass(frozen=True, eq=False)
class RecordBlock:
    """Whole records, as UTF-8 that keeps to RFC 4180."""

    content: bytes
    delimiter: str
    starts: Indexes  # where each record starts in the content, and then its length
    lines: Indexes  # the line on which each starts

    def record(self, index: int) -> Record:
        """Splits one record, however many cells it has."""
        text = self.content[self.starts[index] : self.starts[index + 1] - 1].decode()
        if '"' not in text:
            return int(self.lines[index]), text.split(self.delimiter)
        end = re.escape(self.delimiter)
        cells = re.findall(f'"((?:[^"]|"")*+)"{end}|([^{end}]*){end}', text + self.delimiter)
        return int(self.lines[index]), [quoted.replace('""', '"') + bare for quoted, bare in cells]

    def records(self) -> Iterator[Record]:
        return map(self.record, range(len(self.lines)))

    def from_line(self, line: int) -> "RecordBlock":
        first = int(np.searchsorted(self.lines, line))
        return replace(self, starts=self.starts[first:], lines=self.lines[first:])


def blocks(
    texts: Iterable[bytes], separator: str, file: str, line: int = 1
) -> Iterator[RecordBlock]:
    """Regroups runs of whole lines as blocks of whole records. Final empty lines are left out."""
    delimiter = separator if separator.isascii() and separator != SPACES else _STAND_IN
    rest = b""
    for more in texts:
        content = text = rest + more
        quotes = _find_byte(content, _QUOTE)
        if delimiter != separator or not _is_strict(content, quotes, delimiter):
            content = _make_strict(text.decode(), separator, delimiter, Span(file, line)).encode()
            quotes = _find_byte(content, _QUOTE)
        feeds = _find_byte(content, _LINE_FEED)
        ends = np.flatnonzero(np.searchsorted(quotes, feeds) & 1 == 0)
        starts = np.append(0, feeds[ends] + 1)
        filled = np.flatnonzero(np.diff(starts) > 1)
        count = filled[-1] + 1 if len(filled) else 0
        lines = np.append(0, ends + 1)
        if count:
            whole = content[: starts[count]]
            yield RecordBlock(whole, delimiter, starts[: count + 1], lines[:count] + line)
        # What is held back is empty lines, and perhaps a record whose quote is still open.
        left = len(feeds) - int(lines[count])
        rest = b"\n".join(text.rsplit(b"\n", left + 1)[-left - 1 :]) if left else b""
        line += int(lines[count])
        if len(rest.decode().lstrip()) > LONGEST_LINE:
            break
    if rest.strip():
        raise _quote_error(Span(file, line + rest.count(b"\n") - rest.lstrip().count(b"\n")))


def _find_byte(content: bytes, byte: int) -> Array:
    if byte not in content:
        return np.empty(0, np.intp)
    return np.flatnonzero(np.frombuffer(content, np.uint8) == byte)


def _is_strict(content: bytes, quotes: Array, delimiter: str) -> bool:
    """Tells whether every quote is at the edge of a cell, or doubled."""
    data = np.frombuffer(content, np.uint8)
    # The content ends in a line feed, which also serves as the byte before its start.
    outside = np.concatenate([data[quotes[0::2] - 1], data[quotes[1::2] + 1]])
    return not outside.tobytes().translate(None, bytes([ord(delimiter), _QUOTE, _LINE_FEED]))


def _make_strict(text: str, separator: str, delimiter: str, start: Span) -> str:
    """Rewrites the text so that it keeps to RFC 4180, line for line."""
    ends = r" \t\n" if separator == SPACES else re.escape(separator) + r"\n"
    spaces = "" if separator == SPACES else " *+"
    with_quote = re.compile(
        rf'(?<![^{ends}])(?:{spaces}"((?:[^"]|"")*+)(?:"([^{ends}]*)|\Z)|[^{ends}"]*+"[^{ends}]*)'
    )
    pieces, done = [], 0
    for cell in with_quote.finditer(text):
        inside, after = cell.groups()
        if inside is None:
            quoted = '"' + cell[0].replace('"', '""') + '"'
        elif after is None:
            quoted = '"' + inside
        elif "\n" in inside and after.strip():  # a stray quote has swallowed the rows after it
            raise _quote_error(replace(start, line=start.line + text.count("\n", 0, cell.start())))
        else:
            quoted = '"' + inside + after.replace('"', '""') + '"'
        pieces += [_swap_separators(text[done : cell.start()], separator, delimiter), quoted]
        done = cell.end()
    pieces.append(_swap_separators(text[done:], separator, delimiter))
    return "".join(pieces).removeprefix(delimiter if separator == SPACES else "")


def _swap_separators(unquoted: str, separator: str, delimiter: str) -> str:
    if separator != SPACES:
        return unquoted.replace(separator, delimiter)
    joined = re.sub(r"[ \t]+", delimiter, unquoted)
    return joined.replace(delimiter + "\n", "\n").replace("\n" + delimiter, "\n")


def _quote_error(span: Span) -> SpecError:
    return error("bad-cell", "a quote opens in this row and is never properly closed", span)
