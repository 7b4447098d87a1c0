"""The folder that a page is published in, which may hold other people's files too.

A record in the folder lists each file that was published, with its SHA-256. Only a file that
still matches the record is ever replaced or removed.
"""

import hashlib
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from nnspec.diagnostics import error
from nnspec.playground.publishing.bundle import Files
from nnspec.playground.publishing.site import INDEX
from nnspec.support.files import write_file

RECORD, LICENCES = "nnspec-files.txt", "nnspec-licences.txt"
_HEADING = "# The files that `nnspec play --publish` wrote here, and may replace or remove.\n"
_LINE = re.compile(r"^([0-9a-f]{64})  ((?:\w[\w-]*/)?\w[\w.-]*)$", re.MULTILINE)

Entry = tuple[str, str]  # a file's SHA-256, and its path within the folder


def check_publishing_folder(folder: Path, names: Iterable[str] = (INDEX, LICENCES)) -> None:
    """Refuses a folder in which writing files of these names would replace someone else's."""
    if folder.exists() and not folder.is_dir():
        raise error("destination", f"cannot publish in `{folder}`: it is not a folder")
    entries = _read_record(folder)
    for name in names:
        if _is_taken(folder, name) and not _is_as_published(folder, name, entries):
            was_ours = any(name == other for _, other in entries)
            cause = "has been changed since it was published" if was_ours else "was not published"
            message = f"cannot publish in `{folder}`: its `{name}` {cause} by nnspec"
            raise error("destination", message, help="move that file, or choose another folder")


def write_site(folder: Path, files: Files) -> list[str]:
    """Writes the files, and removes those of earlier publishings. Returns any that must stay."""
    try:
        earlier, entries = _read_record(folder), {(_digest(x), name) for name, x in files.items()}
        new = [name for name in files if not _is_as_published(folder, name, entries)]
        check_publishing_folder(folder, new)
        folder.mkdir(parents=True, exist_ok=True)
        # However this is interrupted, the page in the folder works and the record covers its files.
        _write_record(folder, earlier | entries)
        for name in sorted(new, key=lambda name: name == INDEX):
            (folder / name).parent.mkdir(exist_ok=True)
            write_file(folder / name, files[name])
        stale = sorted({name for _, name in earlier} - files.keys())
        for name in (name for name in stale if _is_as_published(folder, name, earlier)):
            (folder / name).unlink()
            with suppress(OSError):  # it holds more
                (folder / name).parent.rmdir()
        _write_record(folder, entries)
        return [name for name in stale if (folder / name).exists()]
    except OSError as fault:
        cause = (fault.strerror or str(fault)).lower()
        raise error("destination", f"cannot publish in `{folder}`: {cause}") from None


def _read_record(folder: Path) -> set[Entry]:
    if not _is_taken(folder, RECORD):
        return set()
    with suppress(OSError, ValueError):
        if (text := (folder / RECORD).read_text("utf-8")).startswith(_HEADING):
            return set(_LINE.findall(text))
    message = f"cannot publish in `{folder}`: its `{RECORD}` was not published by nnspec"
    raise error("destination", message, help="move that file, or choose another folder")


def _write_record(folder: Path, entries: Collection[Entry]) -> None:
    lines = (f"{digest}  {name}\n" for digest, name in sorted(entries, key=lambda x: x[::-1]))
    write_file(folder / RECORD, _HEADING + "".join(lines))


def _is_taken(folder: Path, name: str) -> bool:
    return (folder / name).exists() or _is_linked(folder, name)


def _is_linked(folder: Path, name: str) -> bool:
    return any((folder / part).is_symlink() for part in (name, name.partition("/")[0]))


def _is_as_published(folder: Path, name: str, entries: Collection[Entry]) -> bool:
    if _is_linked(folder, name) or not (folder / name).is_file():
        return False
    return (_digest((folder / name).read_bytes()), name) in entries


def _digest(content: bytes) -> str:
    """Returns a SHA-256 that ignores the line ends that Git changes on Windows."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()
