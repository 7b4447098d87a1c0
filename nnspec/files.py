"""Writing files so that nothing of the user's is lost."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from nnspec.diagnostics import SpecError, error


def check_destination(path: Path, inputs: Iterable[Path] = (), *, replace: bool = True) -> None:
    """Refuse, before any work is done, a file that cannot or must not be written."""
    folder = path.resolve().parent
    if path.is_dir():
        raise _refusal(path, "it is a folder", "name a file in it")
    if not folder.is_dir():
        raise _refusal(path, f"there is no folder `{path.parent}`", "create the folder first")
    if any(same_file(path, source) for source in inputs):
        raise _refusal(path, "this command also uses it", "choose another name")
    if path.exists() and not path.is_file():
        raise _refusal(path, "it is not an ordinary file", "choose another name")
    if path.exists() and not replace:
        raise _refusal(path, "it is already there", "add `--force` to replace it")
    if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise _refusal(path, "it is read-only", "choose another place")


def same_file(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return one.resolve() == other.resolve()


def _refusal(path: Path, cause: str, advice: str) -> SpecError:
    return error("destination", f"cannot write `{path}`: {cause}", help=advice)


@contextmanager
def atomic_writer(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete, and never before."""
    path = path.resolve()
    draft = path.with_name(f".nnspec-{secrets.token_hex(6)}.part")
    try:
        with draft.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with atomic_writer(path) as stream:
        stream.write(content)
