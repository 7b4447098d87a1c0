"""Opening a user's file: unzipping it, and turning its bytes into text."""

import codecs
import io
import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import IO, cast
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from nnspec.diagnostics import Advice, Diagnostic, ReaderOption, Span, SpecError, error
from nnspec.table.limits import LONGEST_LINE, MOST_CELLS, MOST_UNZIPPED_BYTES
from nnspec.table.table import Table
from nnspec.wording import brief, listed, shown

BLOCK_SIZE = 2**21  # bytes that are read at a time
GUESSED_ENCODING = "cp1252"  # of text that is not UTF-8, and has no byte-order mark
_SAMPLE_SIZE = 2**20
_SAMPLE_WORDS = 20
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# What an archive holds beside its table: a system's own files, and notes on the data.
_NOT_DATA = r"(?i)(^|/)(\.|__MACOSX/|(readme|licen[cs]e|index)(\.txt)?$)|\.(md|names|pdf|docx?)$"


@contextmanager
def open_bytes(path: str | Path) -> Iterator[IO[bytes]]:
    """Opens a file, or the one table in a `.zip`, through gzip if it is gzipped."""
    with ExitStack() as opened:
        file: IO[bytes] = opened.enter_context(Path(path).open("rb"))
        if _is_zip(path):
            with report_damaged_file(path, "a zip archive"):
                archive = opened.enter_context(ZipFile(file))
                file = opened.enter_context(archive.open(_find_table_in_zip(archive, path)))
        is_gzipped = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        if is_gzipped:
            import gzip

            file = cast(IO[bytes], opened.enter_context(gzip.open(file)))
        yield file


@contextmanager
def open_seekable(path: str | Path) -> Iterator[IO[bytes]]:
    """Opens a file as `open_bytes` does, but unpacks any archive into memory for quick seeking."""
    with open_bytes(path) as file:
        yield file if isinstance(file, io.BufferedReader) else io.BytesIO(file.read())


def unpacked_file_name(path: Path) -> str:
    """Returns the lower-case name of the file, or of the table in its `.zip`, without `.gz`."""
    name = path.name
    if _is_zip(path) and path.is_file():
        with report_damaged_file(path, "a zip archive"), ZipFile(path) as archive:
            name = PurePosixPath(_find_table_in_zip(archive, path).filename).name
    return name.lower().removesuffix(".gz")


def _is_zip(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".zip"  # by name, since workbooks are zip archives too


def _find_table_in_zip(archive: ZipFile, path: str | Path) -> ZipInfo:
    files = [member for member in archive.infolist() if not member.is_dir()]
    tables = [member for member in files if not re.search(_NOT_DATA, member.filename)] or files
    if len(tables) != 1:
        names = listed([member.filename for member in tables]) or "nothing"
        message, advice = f"the archive holds {names}", "unzip it, and name the one table"
        raise error("not-a-table", message, Span(str(path)), advice if tables else None)
    [table] = tables
    if table.flag_bits & 1 or table.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        message = f"{shown(table.filename)} needs a password, or is packed in an unusual way"
        raise error("not-a-table", message, Span(str(path)), "unzip it, and name that file")
    if table.file_size > MOST_UNZIPPED_BYTES:
        message = f"the archive unzips to over the limit of {MOST_UNZIPPED_BYTES >> 30} GiB"
        raise error("too-large", message, Span(str(path)))
    return table


def check_cell_count(count: int, path: str) -> None:
    """Refuses a table that would unpack to too many cells."""
    if count > MOST_CELLS:
        raise error("too-many-cells", f"the table has over {MOST_CELLS:,} cells", Span(path))


@contextmanager
def report_damaged_file(path: str | Path, noun: str) -> Iterator[None]:
    """Turns any exception from a file format's library into an error that the file is damaged."""
    try:
        yield
    except (SpecError, MemoryError):
        raise
    except Exception as fault:
        message = f"the file is damaged, or is not {noun}: {brief(fault, 80).lower()}"
        raise error("not-a-table", message, Span(str(path))) from fault


def make_browser_format_error(path: str | Path) -> SpecError:
    """Says that a file's format needs a library that has no build for a browser."""
    message = f"the published page cannot read the format of {shown(Path(path).name)}"
    advice = "save the data as CSV or as an Excel workbook, or use a computer that has nnspec"
    return error("unreadable-file", message, Span(str(path)), advice)


def detect_encoding(path: str) -> str:
    """Finds the encoding: that of a byte-order mark, else UTF-8 if valid, else Windows-1252."""
    with open_bytes(path) as file:
        sample = _sample_non_ascii(file)
    if not sample:
        return "utf-8"
    from bs4.dammit import UnicodeDammit

    # Any bytes are Latin-1, so the library never gets as far as guessing.
    encodings = ["utf-8", GUESSED_ENCODING, "latin-1"]
    encoding = UnicodeDammit(sample, user_encodings=encodings).original_encoding
    if encoding in (None, "latin-1"):
        message = "the file is not UTF-8, UTF-16 or Windows-1252 text"
        raise _text_error(path, message, _first_undecodable_line(path, "utf-8"))
    return str(encoding)


def move_notes_to_table(table: Table, notes: list[Diagnostic]) -> Table:
    """Returns the table with `notes` added, and empties that list, unless the table has no rows."""
    if notes and len(table):
        table = replace(table, notes=(*notes, *table.notes))
        notes.clear()
    return table


def check_encoding(encoding: str | None) -> None:
    """Refuses a reader's `encoding` setting, if Python does not know it."""
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise ValueError(f"`{encoding}` is not a text encoding") from None


def read_line_blocks(
    path: str,
    encoding: str | None = None,
    longest: int | None = LONGEST_LINE,
    notes: list[Diagnostic] | None = None,
) -> Generator[bytes, None, None]:
    """Yields the text as UTF-8, in runs of whole lines that each end in a line feed.

    If the encoding is a guess, a note joins `notes` before the first text that depends on it.
    """
    with closing(_read_whole_line_blocks(path, encoding, longest, notes)) as blocks:
        for number, block in enumerate(blocks):
            if b"\0" in block:
                raise _text_error(path, "the file does not hold text")
            if longest and (start := _find_long_line(block, longest)) is not None:
                # Counting lines all along would slow every file for the sake of this error.
                with closing(_read_whole_line_blocks(path, encoding, longest)) as again:
                    above = sum(earlier.count(b"\n") for earlier in islice(again, number))
                span = Span(path, above + block.count(b"\n", 0, start) + 1)
                message = f"this line is longer than the limit of {longest:,} characters"
                raise error("long-line", message, span)
            yield block if number else block.removeprefix(codecs.BOM_UTF8)


def _read_whole_line_blocks(
    path: str, encoding: str | None, longest: int | None, notes: list[Diagnostic] | None = None
) -> Generator[bytes, None, None]:
    """Yields the file as UTF-8 blocks of whole lines, and stops at a line that is far too long."""
    held = bytearray()
    with closing(_utf8_blocks(path, encoding, notes)) as pieces:
        for piece in pieces:
            # A final carriage return waits, since a line feed may follow it.
            end = piece.rfind(b"\n") + 1
            if end := piece.rfind(b"\r", end, -1) + 1 or end:
                yield _normalise_newlines(b"".join([held, memoryview(piece)[:end]]))
                held.clear()
            held += piece[end:]
            if longest and len(held) > 4 * longest:  # a character has up to four bytes
                break
    if held:
        yield _normalise_newlines(bytes(held)).removesuffix(b"\n") + b"\n"


def _utf8_blocks(
    path: str, encoding: str | None, notes: list[Diagnostic] | None
) -> Generator[bytes, None, None]:
    """Yields the file as blocks of UTF-8. The encoding is detected at the first non-ASCII block."""
    with open_bytes(path) as file:
        piece = file.read(BLOCK_SIZE)
        while piece and not encoding and piece.isascii():
            yield piece
            piece = file.read(BLOCK_SIZE)
        if not piece:
            return
        if not encoding:
            encoding = detect_encoding(path)
            if encoding == GUESSED_ENCODING and notes is not None:
                notes.append(_guessed_encoding_note(path))
        rest = chain([piece], iter(partial(file.read, BLOCK_SIZE), b""))
        try:
            decoder, is_utf8 = codecs.getincrementaldecoder(encoding)(), encoding == "utf-8"
            for piece in rest:
                text = decoder.decode(piece)
                yield piece if is_utf8 else text.encode()
            yield decoder.decode(b"", final=True).encode()
        except UnicodeError as fault:
            line = _first_undecodable_line(path, encoding)
            raise _text_error(path, f"the file is not {encoding} text throughout", line) from fault


def _guessed_encoding_note(path: str) -> Diagnostic:
    """Returns a note that Windows-1252 was assumed, with a word for the user to check."""
    lines = (pair for pair in _numbered_lines(path, GUESSED_ENCODING) if not pair[1].isascii())
    words = ((at, word) for at, line in lines for word in re.findall(r"[\w\x80-\uffff]+", line))
    sample = islice((pair for pair in words if not pair[1].isascii()), _SAMPLE_WORDS)
    line, word = max(sample, key=lambda pair: sum(x.isalpha() for x in pair[1] if x > "\x7f"))
    message = f"the file is not UTF-8, so it is read as Windows-1252, which gives {shown(word)}"
    others = " with the file's own encoding, such as `cp1250`, `cp1251`, `gbk` or `utf-8`"
    advice = Advice("if that is wrong, ", ReaderOption("encoding", GUESSED_ENCODING), others)
    return Diagnostic("encoding", message, Span(path, line), advice, "note")


def _numbered_lines(path: str, encoding: str) -> Iterator[tuple[int, str]]:
    """Yields each line with its number, and with U+FFFD for what cannot be decoded."""
    with open_bytes(path) as file, io.TextIOWrapper(file, encoding, "replace") as text:
        yield from enumerate(iter(partial(text.readline, LONGEST_LINE), ""), 1)


def _first_undecodable_line(path: str, encoding: str) -> int:
    with suppress(UnicodeError):  # some encodings refuse the whole file
        return next((at for at, line in _numbered_lines(path, encoding) if "\ufffd" in line), 0)
    return 0


def _normalise_newlines(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def _find_long_line(block: bytes, longest: int) -> int | None:
    """Returns the offset of the first line with `longest` characters or more, or else None."""
    start = 0
    while len(block) - start > longest:
        if (end := block.rfind(b"\n", start, start + longest)) < 0:
            end = block.index(b"\n", start)
            if len(block[start:end].decode()) >= longest:
                return start
        start = end + 1
    return None


def read_lines(
    path: str, encoding: str | None = None, notes: list[Diagnostic] | None = None
) -> Generator[str, None, None]:
    """Yields each line, with its line feed."""
    with closing(read_line_blocks(path, encoding, notes=notes)) as blocks:
        for block in blocks:
            yield from io.StringIO(block.decode())  # which splits at line feeds alone


def _sample_non_ascii(file: IO[bytes]) -> bytes:
    """Gives the first stretch of the file that is not plain ASCII, cut between two characters."""
    while (sample := file.read(_SAMPLE_SIZE)) and sample.isascii():
        pass
    stretch = bytearray(sample)
    while stretch and (stretch[-1] > 127 or len(stretch) % 2) and len(stretch) < 2 * _SAMPLE_SIZE:
        if not (byte := file.read(1)):
            break
        stretch += byte
    return bytes(stretch)


def _text_error(path: str, message: str, line: int = 0) -> SpecError:
    with open_bytes(path) as file:
        start = file.read(_SAMPLE_SIZE)
    if start.startswith(_WORKBOOKS):
        advice = "if it is a workbook, name the reader: `excel(...)`; a zip's name ends in `.zip`"
        return error("not-a-table", "the file does not hold text", Span(path), advice)
    is_binary = b"\0" in start
    option = ReaderOption("encoding", "utf-16-le" if is_binary else "cp1250")
    advice = Advice("if it is text, save it as UTF-8, or ", option, " with its own encoding")
    return error("not-a-table" if is_binary else "bad-encoding", message, Span(path, line), advice)
