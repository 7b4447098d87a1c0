"""Opening a user's file: unzipping it, and turning its bytes into text."""

import io
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import IO, cast

from nnspec.diagnostics import Advice, ReaderOption, Span, SpecError, error
from nnspec.table.limits import LONGEST_LINE

BLOCK_SIZE = 2**21  # characters that are read at a time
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
) -> Generator[str, None, None]:
    """The text, in runs of whole lines. Each line ends in a line feed, whatever ended it."""
    encoding = encoding or encoding_of(path)
    done = 0  # characters
    with open_bytes(path) as stream, io.TextIOWrapper(stream, encoding) as file:
        try:
            while block := file.read(BLOCK_SIZE):
                block += file.readline(longest or -1)
                if "\0" in block:
                    raise _undecodable(path, "the file does not hold text")
                if longest and (start := _long_line(block, longest)) is not None:
                    message = f"this line is longer than the limit of {longest:,} characters"
                    raise error("long-line", message, Span(path, _line_at(file, done + start)))
                text = block if done else block.removeprefix("\ufeff")
                done += len(block)
                yield text if text.endswith("\n") else text + "\n"
        except UnicodeError as fault:
            raise _undecodable(path, f"the file is not {encoding} text throughout") from fault


def _long_line(text: str, longest: int) -> int | None:
    """Where the first line of this many characters or more starts."""
    start = 0
    while len(text) - start >= longest:
        if (end := text.rfind("\n", start, start + longest)) < 0:
            return start
        start = end + 1
    return None


def _line_at(file: IO[str], place: int) -> int:
    """The line of a character. Counting lines all along would slow every file for this error."""
    file.seek(0)
    sizes = (min(BLOCK_SIZE, place - start) for start in range(0, place, BLOCK_SIZE))
    return 1 + sum(file.read(size).count("\n") for size in sizes)


def lines_of(path: str, encoding: str | None = None) -> Generator[str, None, None]:
    """Each line, with its line feed."""
    with closing(blocks_of(path, encoding)) as blocks:
        for block in blocks:
            yield from split_lines(block)


def split_lines(text: str) -> IO[str]:
    """Splits at line feeds alone, and keeps them."""
    return io.StringIO(text)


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
