"""Opening a user's file: unzipping it, and turning its bytes into text."""

import codecs
import io
from collections.abc import Generator
from contextlib import closing
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, cast

from nnspec.diagnostics import Advice, ReaderOption, Span, SpecError, error
from nnspec.table.limits import LONGEST_LINE

BLOCK_SIZE = 2**21  # bytes that are read at a time
_SAMPLE_SIZE = 2**20
_OTHER_READERS = {b"PK\x03\x04": "excel", b"\xd0\xcf\x11\xe0": "excel", b"PAR1": "parquet"}


def open_bytes(path: str | Path) -> IO[bytes]:
    """Opens a file, through gzip if it is zipped."""
    with Path(path).open("rb") as file:
        is_zipped = file.read(2) == b"\x1f\x8b"
    if is_zipped:
        import gzip

        return cast(IO[bytes], gzip.open(path))
    return Path(path).open("rb")


def encoding_of(path: str) -> str:
    """The encoding that a byte-order mark names; else UTF-8 if it is valid; else Windows-1252."""
    with open_bytes(path) as file:
        sample = _beyond_ascii(file)
    if not sample:
        return "utf-8"
    from bs4.dammit import UnicodeDammit

    # Any bytes are Latin-1, so the library never gets as far as guessing.
    found = UnicodeDammit(sample, user_encodings=["utf-8", "cp1252", "latin-1"]).original_encoding
    if found in (None, "latin-1"):
        raise _undecodable(path, "the file is not UTF-8, UTF-16 or Windows-1252 text")
    return str(found)


def blocks_of(
    path: str, encoding: str | None = None, longest: int | None = LONGEST_LINE
) -> Generator[bytes, None, None]:
    """The text as UTF-8, in runs of whole lines. Each ends in a line feed, whatever ended it."""
    with closing(_whole_lines(path, encoding, longest)) as blocks:
        for number, block in enumerate(blocks):
            if b"\0" in block:
                raise _undecodable(path, "the file does not hold text")
            if longest and (start := _long_line(block, longest)) is not None:
                # Counting lines all along would slow every file for the sake of this error.
                with closing(_whole_lines(path, encoding, longest)) as again:
                    above = sum(each.count(b"\n") for each in islice(again, number))
                span = Span(path, above + block.count(b"\n", 0, start) + 1)
                message = f"this line is longer than the limit of {longest:,} characters"
                raise error("long-line", message, span)
            yield block if number else block.removeprefix(codecs.BOM_UTF8)


def _whole_lines(
    path: str, encoding: str | None, longest: int | None
) -> Generator[bytes, None, None]:
    """Regroups the file's pieces at line ends, and cuts a line that is sure to be too long."""
    held = bytearray()
    with closing(_utf8_pieces(path, encoding)) as pieces:
        for piece in pieces:
            # A final carriage return waits, since a line feed may follow it.
            end = piece.rfind(b"\n") + 1
            if end := piece.rfind(b"\r", end, -1) + 1 or end:
                yield _with_line_feeds(b"".join([held, memoryview(piece)[:end]]))
                held.clear()
            held += piece[end:]
            if longest and len(held) > 4 * longest:  # a character has up to four bytes
                break
    if held:
        yield _with_line_feeds(bytes(held)).removesuffix(b"\n") + b"\n"


def _utf8_pieces(path: str, encoding: str | None) -> Generator[bytes, None, None]:
    """The text, in pieces. While it is ASCII, there is no need to find an encoding or apply it."""
    with open_bytes(path) as file:
        piece = file.read(BLOCK_SIZE)
        while piece and not encoding and piece.isascii():
            yield piece
            piece = file.read(BLOCK_SIZE)
        if not piece:
            return
        encoding = encoding or encoding_of(path)
        rest = chain([piece], iter(partial(file.read, BLOCK_SIZE), b""))
        try:
            yield from map(str.encode, codecs.iterdecode(rest, encoding))
        except UnicodeError as fault:
            raise _undecodable(path, f"the file is not {encoding} text throughout") from fault


def _with_line_feeds(text: bytes) -> bytes:
    if b"\r" not in text:
        return text
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _long_line(block: bytes, longest: int) -> int | None:
    """Where the first line of this many characters or more starts."""
    start = 0
    while len(block) - start > longest:
        if (end := block.rfind(b"\n", start, start + longest)) < 0:
            end = block.index(b"\n", start)
            if len(block[start:end].decode()) >= longest:
                return start
        start = end + 1
    return None


def lines_of(path: str, encoding: str | None = None) -> Generator[str, None, None]:
    """Each line, with its line feed."""
    with closing(blocks_of(path, encoding)) as blocks:
        for block in blocks:
            yield from io.StringIO(block.decode())  # which splits at line feeds alone


def _beyond_ascii(file: IO[bytes]) -> bytes:
    """The first stretch of the file that is not plain ASCII, cut between two characters."""
    while (sample := file.read(_SAMPLE_SIZE)) and sample.isascii():
        pass
    stretch = bytearray(sample)
    while stretch and (stretch[-1] > 127 or len(stretch) % 2) and len(stretch) < 2 * _SAMPLE_SIZE:
        if not (byte := file.read(1)):
            break
        stretch += byte
    return bytes(stretch)


def _undecodable(path: str, message: str) -> SpecError:
    with open_bytes(path) as file:
        start = file.read(_SAMPLE_SIZE)
    if reader := _OTHER_READERS.get(start[:4]):
        advice = f"if it is in that format, name the reader: `{reader}(...)`"
        return error("not-a-table", "the file does not hold text", Span(path), advice)
    is_binary = b"\0" in start
    option = ReaderOption("encoding", "utf-16-le" if is_binary else "cp1250")
    advice = Advice("if it is text, save it as UTF-8, or ", option, " with its own encoding")
    return error("not-a-table" if is_binary else "bad-encoding", message, Span(path), advice)
