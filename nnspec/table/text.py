"""Opening a user's file: unzipping it, and turning its bytes into lines."""

import io
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import IO, cast

from nnspec.diagnostics import Span, error
from nnspec.table.limits import LONGEST_LINE

_SAMPLE = 2**22  # bytes that settle the encoding
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_OTHER_READERS = {b"PK\x03\x04": "excel", b"\xd0\xcf\x11\xe0": "excel", b"PAR1": "parquet"}


def is_zipped(path: str | Path) -> bool:
    with Path(path).open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def open_bytes(path: str | Path) -> IO[bytes]:
    if is_zipped(path):
        import gzip

        return cast(IO[bytes], gzip.open(path))
    return Path(path).open("rb")


def encoding_of(path: str) -> str:
    from charset_normalizer import from_bytes

    with open_bytes(path) as file:
        sample = file.read(_SAMPLE)
    if len(sample) == _SAMPLE:  # end on a whole character
        sample = sample[: sample.rfind(b"\n") - sample.startswith(b"\xfe\xff")]
    matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1, preemptive_behaviour=False)
    # Windows-1252 comes last whatever its score, since bytes are not valid Unicode by chance.
    found = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if found is None or "\0" in str(found):
        reader = _OTHER_READERS.get(sample[:4])
        advice = f"if it is in that format, name the reader: `{reader}(...)`" if reader else None
        raise error("not-a-table", "the file does not hold text", Span(path), advice)
    return found.encoding


def lines_of(path: str, encoding: str | None = None) -> Generator[str, None, None]:
    """Each line, ending in a line feed whatever ended it in the file."""
    encoding = encoding or encoding_of(path)
    with open_bytes(path) as stream, io.TextIOWrapper(stream, encoding) as file:
        yield from _lines(file, path)


def _lines(file: io.TextIOWrapper, path: str) -> Iterator[str]:
    number = 0
    try:
        while line := file.readline(LONGEST_LINE):
            number += 1
            if len(line) == LONGEST_LINE:
                message = f"this line is longer than the limit of {LONGEST_LINE:,} characters"
                raise error("long-line", message, Span(path, number))
            yield line.lstrip("\ufeff") if number == 1 else line
    except UnicodeError as fault:
        message = f"after line {number:,} the file is not {file.encoding} text"
        advice = 'save it as UTF-8, or give the reader `encoding = "cp1252"` or whichever it is'
        raise error("bad-encoding", message, Span(path), advice) from fault
