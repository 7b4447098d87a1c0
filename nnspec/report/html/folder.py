"""A folder of figures, in which only a figure that nnspec wrote, unchanged, is ever replaced."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from nnspec.diagnostics import Diagnostic, error
from nnspec.support.files import check_destination, write_file
from nnspec.wording import listed

LONGEST_NAME = 56  # characters, each of up to 4 bytes
_DIGITS = 16  # of the checksum
# A comment in each format, and what ends the file after it.
_SEALS = {".svg": (b"<!-- nnspec %s -->\n", b""), ".gif": (b"!\xfe\x17nnspec %s\0", b";")}


def ensure_writable_folder(folder: Path) -> bool:
    """Creates the folder if need be and checks that it is writable. Returns True if it is new."""
    is_new, cause, advice = not os.path.lexists(folder), "", None
    if is_new and re.fullmatch(r"\.(svg|gif|png|jpe?g|pdf|mp4|html?|zip)", folder.suffix.lower()):
        cause = f"the figures go in a folder, not in a `{folder.suffix}` file"
        advice = f"name it `{folder.stem}`"
    else:
        try:
            folder.mkdir(exist_ok=True)
        except FileExistsError:
            cause, advice = "it is not a folder", "choose another name"
        except FileNotFoundError:
            cause = f"there is no folder `{folder.parent}`"
        except OSError as fault:
            cause = (fault.strerror or str(fault)).lower()
    if cause:
        raise error("destination", f"cannot write `{folder}`: {cause}", help=advice)
    check_destination(_choose_figure_path(folder, "learning-curve", ".svg", ()))
    return is_new


def _slugify(title: str) -> str:
    kept = (x if unicodedata.category(x)[0] in "LMN" else " " for x in title.lower())
    return "-".join("".join(kept).split())[:LONGEST_NAME].rstrip("-")


def write_figure_files(folder: Path, files: Iterable[tuple[str, str, bytes]]) -> list[Diagnostic]:
    """Writes each figure to a file, and returns notes on renamed or leftover figures.

    Each of `files` is a title, a suffix and the content.
    """
    written: list[Path] = []
    notes = []
    for title, ending, content in files:
        path = _choose_figure_path(folder, _slugify(title), ending, written)
        write_file(path, _append_checksum(content, ending))
        written.append(path)
        if (usual := folder / (_slugify(title) + ending)) not in written:
            message = f"`{usual}` is your own, or was edited, so the figure is in `{path.name}`"
            notes.append(Diagnostic("figures", message, severity="note"))
    if stale := sorted(
        x.name for x in folder.iterdir() if x not in written and _is_unedited_nnspec_figure(x)
    ):
        message = f"`{folder}` still holds {listed(stale)} from an earlier run"
        notes.append(Diagnostic("figures", message, severity="note"))
    return notes


def _choose_figure_path(folder: Path, name: str, ending: str, taken: Iterable[Path]) -> Path:
    paths = (folder / f"{name}{f'-{n}' if n > 1 else ''}{ending}" for n in count(1))
    untaken = (path for path in paths if path not in taken)
    return next(
        path for path in untaken if not os.path.lexists(path) or _is_unedited_nnspec_figure(path)
    )


def _append_checksum(content: bytes, ending: str) -> bytes:
    comment, end = _SEALS[ending]
    checksum = hashlib.sha256(content).hexdigest()[:_DIGITS]
    return content[: len(content) - len(end)] + comment % checksum.encode() + end


def _is_unedited_nnspec_figure(path: Path) -> bool:
    """Tells whether a file is a figure that nnspec wrote, and that nobody has changed."""
    if path.suffix not in _SEALS or not os.access(path, os.R_OK | os.W_OK) or not path.is_file():
        return False
    stored, (comment, end) = path.read_bytes(), _SEALS[path.suffix]
    content = stored[: -len(comment % bytes(_DIGITS) + end)] + end
    return not path.is_symlink() and _append_checksum(content, path.suffix) == stored
