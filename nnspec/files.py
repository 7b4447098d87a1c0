"""Writing the user's files: destinations are checked first, and written whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nnspec.diagnostics import SpecError, error


def check_destination(path: Path, inputs: Iterable[Path] = (), *, replace: bool = True) -> None:
    """Refuse a path that cannot be written, is one of `inputs`, or exists without `replace`."""
    try:
        if path.is_dir():
            raise _unwritable(path, "it is a folder", "name a file")
        if path.exists():
            _check_existing(path, inputs, replace)
        if not _is_stream(path):
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except FileNotFoundError:
        raise _unwritable(path, f"there is no folder `{path.parent}`") from None
    except OSError as fault:
        raise _unwritable(path, _cause(fault)) from None


def _check_existing(path: Path, inputs: Iterable[Path], replace: bool) -> None:
    if any(source.exists() and path.samefile(source) for source in inputs):
        raise _unwritable(path, "this command reads it", "choose another name")
    if not os.access(path, os.W_OK):
        raise _unwritable(path, "it is read-only")
    if not replace and not _is_stream(path):
        raise _unwritable(path, "it exists", "pass `--force` to replace it")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` if the block ends without a fault."""
    try:
        if _is_stream(path):
            yield path
            return
        target = path.resolve()  # writes through a link, rather than replacing it
        draft = target.with_name(f".nnspec-{os.urandom(6).hex()}.tmp")
        try:
            draft.touch(exist_ok=False)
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


def _is_stream(path: Path) -> bool:
    """A device or a pipe, which must be written to and never replaced."""
    return path.is_char_device() or path.is_fifo()


def _cause(fault: OSError) -> str:
    return (fault.strerror or str(fault)).lower()


def _unwritable(path: Path, cause: str, help: str | None = None) -> SpecError:
    return error("destination", f"cannot write `{path}`: {cause}", help=help)
