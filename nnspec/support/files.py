"""The user's files: destinations are checked first, and written whole or not at all."""

import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nnspec.diagnostics import SpecError, error

# Endings from which people and programs expect some other format than safetensors.
_FOREIGN_ENDINGS = re.compile(
    r"\.(onnx|pth?|pkl|pickle|joblib|h5|hdf5|keras|pb|tflite|np[yz]|mat|c|h|cpp|py|js|nn"
    r"|txt|md|tex|jsonl?|ya?ml|xml|html?|pdf|docx|png|jpe?g|gif|svg"
    r"|[ct]sv|arff|xlsx?|ods|parquet|gz|zip|tar)",
    re.IGNORECASE,
)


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
    """Gives the SHA-256 of files just read, or None for any changed since the time `began`."""
    return {file: _digest(file, began) for path in paths for file in files_in(path)}


def files_in(path: Path) -> list[Path]:
    """Lists the file itself, or all the files under a folder, with `part-2` before `part-10`.

    Names that start with `.` or `_` are other programs' bookkeeping, and are passed over.
    """
    if not os.path.isdir(path):  # noqa: PTH112 (which raises for some names)
        return [path] if os.path.isfile(path) else []  # noqa: PTH113
    files = []
    for folder, folders, names in os.walk(path):
        folders[:] = [name for name in folders if name[0] not in "._" or "=" in name]
        files += [Path(folder, name) for name in names if name[0] not in "._"]
    return sorted(filter(Path.is_file, files), key=_with_padded_numbers)


def _with_padded_numbers(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix())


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
