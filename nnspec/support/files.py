"""The user's files: destinations are checked first, and written whole or not at all."""

import hashlib
import os
import re
import shutil
import time
import unicodedata
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from nnspec.diagnostics import SpecError, error

# Endings from which people and programs expect some other format than safetensors.
_FOREIGN_ENDINGS = re.compile(
    r"\.(onnx|pth?|pkl|pickle|joblib|h5|hdf5|keras|pb|tflite|np[yz]|mat|c|h|cpp|py|m?js|nn"
    r"|txt|md|tex|jsonl?|ya?ml|xml|html?|pdf|docx|png|jpe?g|gif|svg"
    r"|[ct]sv|arff|xlsx?|ods|parquet|gz|zip|tar)",
    re.IGNORECASE,
)
_BOOKKEEPING = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini", "icon\r"}
_DIGITS = re.compile(r"\d+")
_MOST_LISTED = 20  # files of a folder that have a digest each


def check_destination(path: Path, inputs: Iterable[Path] = (), *, replace: bool = True) -> None:
    """Refuse a path that cannot be written, is one of `inputs`, or exists without `replace`."""
    try:
        if path.is_dir():
            raise _unwritable(path, "it is a folder", "name a file")
        if path.exists():
            _check_existing(path, inputs, replace)
        if not _is_stream(path):
            _new_draft(path.resolve()).unlink()
    except FileNotFoundError:
        raise _unwritable(path, f"there is no folder `{path.parent}`") from None
    except OSError as fault:
        raise _unwritable(path, _cause(fault)) from None


def _check_existing(path: Path, inputs: Iterable[Path], replace: bool) -> None:
    read = (file for source in inputs for file in (source, *files_in(source)))
    if any(file.exists() and path.samefile(file) for file in read):
        raise _unwritable(path, "this command reads it", "choose another name")
    if not os.access(path, os.W_OK):
        raise _unwritable(path, "it is read-only")
    if not replace and not _is_stream(path):
        raise _unwritable(path, "it exists", "pass `--force` to replace it")


def check_replaceable(path: Path, noun: str, is_earlier: Callable[[Path], bool]) -> None:
    """Refuse to replace a file that is not an earlier output of the same kind, the `noun`."""
    try:
        if has_content(path) and not is_earlier(path):
            advice = "choose another name, or pass `--force` to replace it"
            raise _unwritable(path, f"it holds something other than {noun}", advice)
    except OSError as fault:
        raise _unwritable(path, _cause(fault)) from None


def has_content(path: Path) -> bool:
    """Whether writing here would replace anything."""
    return path.is_file() and path.stat().st_size > 0


def name_beside(path: Path, word: str) -> Path:
    """Gives a free name such as `m.failed.csv` for `m.csv`, with a number if that is taken."""
    stems = (f"{path.stem}.{word}{f'-{number}' if number > 1 else ''}" for number in count(1))
    return next(place for place in map(path.with_stem, stems) if not os.path.lexists(place))


def first_bytes(path: Path, count: int) -> bytes:
    with path.open("rb") as stream:
        return stream.read(count)


def check_safetensors_name(path: Path, content: str, otherwise: str = "") -> None:
    """Refuse to write `content`, which is a safetensors file, under another format's ending."""
    if _FOREIGN_ENDINGS.fullmatch(path.suffix):
        cause = f"{content} is a safetensors file, not `{path.suffix}`"
        raise _unwritable(path, cause, f"name it `{path.stem}.safetensors`{otherwise}")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which replaces `path` if the block ends without a fault."""
    try:
        if _is_stream(path):
            yield path
            return
        target = path.resolve()  # writes through a link, rather than replacing it
        draft = _new_draft(target)
        try:
            if target.exists():
                shutil.copymode(target, draft)
            yield draft
            with draft.open("r+b") as written:
                os.fsync(written.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as fault:
        raise _unwritable(path, _cause(fault)) from None


def write_file(path: Path, content: bytes | str) -> None:
    """Write atomically; text becomes UTF-8, with its line ends as they are."""
    with replacing(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def digests(paths: Iterable[Path], began: float) -> dict[Path, str | None]:
    """Gives the SHA-256 of files just read, or None for any changed since the time `began`.

    A folder of many files has one digest, of their names and digests.
    """
    by_path: dict[Path, str | None] = {}
    for path in paths:
        by_file = {file: _digest(file, began) for file in files_in(path)}
        if len(by_file) > _MOST_LISTED:
            start = len(path.parts)
            lines = "".join(f"{x}  {'/'.join(file.parts[start:])}\n" for file, x in by_file.items())
            digest = hashlib.sha256(os.fsencode(lines)).hexdigest()
            by_file = {path: digest if all(by_file.values()) else None}
        by_path |= by_file
    return by_path


def files_in(path: Path) -> list[Path]:
    """Lists the file itself, or all the files that `walk` finds under a folder."""
    if not os.path.isdir(path):  # noqa: PTH112 (which raises for some names)
        return [path] if os.path.isfile(path) else []  # noqa: PTH113
    return [path / name for name, is_file in walk(path).items() if is_file]


def walk(root: Path, check: Callable[[str], object] = lambda _: None) -> dict[str, bool]:
    """Maps the relative name of each entry under a folder to whether it is a file that exists.

    The order is that of the names, with `part-2` before `part-10`. Hidden entries are passed over,
    and a folder is listed itself only if it cannot be opened. `check` is given each name before
    any link is followed. No link leads back up the tree, or to a folder a second time.
    """
    is_file: dict[str, bool] = {}
    waiting, visited = deque([""]), set[Path]()
    while waiting:
        folder = waiting.popleft()
        real = (root / folder).resolve()
        above = (root / parent for parent in Path(folder).parents)
        if real in visited or any(parent.resolve().is_relative_to(real) for parent in above):
            continue
        visited.add(real)
        try:
            entries = sorted(os.scandir(root / folder), key=lambda entry: entry.name)
        except OSError:
            is_file[folder.rstrip("/")] = False
            continue
        for entry in (entry for entry in entries if not is_hidden(entry.name)):
            name, is_link = folder + entry.name, entry.is_symlink()
            check(name)
            if entry.is_dir(follow_symlinks=False):
                waiting.appendleft(f"{name}/")
            elif is_link and os.path.isdir(entry):  # noqa: PTH112
                waiting.append(f"{name}/")  # last, so that a folder is known by its own name
            else:
                is_file[name] = os.path.isfile(entry) if is_link else entry.is_file()  # noqa: PTH113
    return {name: is_file[name] for name in sorted(is_file, key=lambda x: (pad_numbers(x), x))}


def is_hidden(name: str) -> bool:
    """Tells whether a file or a folder is hidden, or is what a file manager leaves behind."""
    return name.startswith(".") or name.lower() in _BOOKKEEPING


def pad_numbers(name: str) -> str:
    """Returns a key that sorts names by their numbers' values, however an accent is stored."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), unicodedata.normalize("NFC", name))


def _digest(path: Path, began: float) -> str | None:
    with path.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    status, now = path.stat(), time.time()
    # A file moved into place keeps its `mtime`, and one from another machine may be dated ahead.
    changed = any(began < moment <= now for moment in (status.st_mtime, status.st_ctime))
    return None if changed else digest


def _new_draft(target: Path) -> Path:
    """Makes an empty file beside the target. On Windows, `tempfile` would retry a locked folder."""
    draft = target.with_name(f".nnspec-{os.urandom(6).hex()}.tmp")
    draft.touch(exist_ok=False)
    return draft


def _is_stream(path: Path) -> bool:
    """Tells whether it is a device or a pipe, which must be written to and never replaced."""
    return path.is_char_device() or path.is_fifo()


def _cause(fault: OSError) -> str:
    return (fault.strerror or str(fault)).lower()


def _unwritable(path: Path, cause: str, help: str | None = None) -> SpecError:
    return error("destination", f"cannot write `{path}`: {cause}", help=help)
