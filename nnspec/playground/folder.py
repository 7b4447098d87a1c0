"""The files that the page may read and write."""

import filecmp
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PureWindowsPath

from nnspec.diagnostics import SpecError, error, nearest
from nnspec.language.parser import loose_tokens
from nnspec.language.tree import unquote
from nnspec.support import examples
from nnspec.support.files import replacing
from nnspec.wording import as_string, shown

MOST_COPIED_BYTES = 500_000_000  # of a file that is dropped, or kept with an unsaved spec
LONGEST_NAME = 200  # bytes
_CODE = (".py", ".pyc", ".pyw", ".pyd", ".pth", ".so")
_NUMBERED = re.compile(r"^([^.]*)-\d+(?=\.|$)")  # as a copy is, if its name was taken
# What makes a name a path on some system, acts on a terminal, or turns the text round.
_UNSAFE = re.compile(r"^\.|[/\\:\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Folder:
    """Finds and copies the files that the live page may read.

    They lie in the working folder, the spec's folder or a temporary folder.
    """

    root: Path  # in which the command was started; nothing outside it is read
    home: Path  # the spec's own, from which its names start and in which it is saved
    tray: Path  # a temporary one, for dropped files and examples' data until the spec is saved

    def locate(self, folder: Path, name: str) -> Path:
        """Returns the path of a file that a spec names, which must exist within `root`."""
        if name in self._temporary_file_names:
            return self.tray / name
        path = self._locate_within_root(folder, name)
        if "://" not in name and not os.path.lexists(path):
            message = f"there is no file {shown(name)}"
            raise error("missing-file", message, help=self._advise_on_missing_file(path))
        return path

    def _advise_on_missing_file(self, path: Path) -> str:
        own = _NUMBERED.sub(r"\1", path.name)
        if own != path.name and (own in self._temporary_file_names or (self.home / own).exists()):
            return f"drop it on the page; it may be named {shown(own)}, but is not the one here"
        near = nearest(path.name, self._list_files_to_suggest(path.parent))
        return f"drop {shown(path.name)} on the page" + (f", or read {shown(near)}" if near else "")

    def _list_files_to_suggest(self, folder: Path) -> list[str]:
        with suppress(OSError):
            return [entry.name for entry in folder.iterdir()]
        return []

    def _locate_within_root(self, folder: Path, name: str) -> Path:
        with suppress(OSError, RuntimeError, ValueError):
            # Judged first as it is written, since on Windows resolving may call another machine.
            is_remote = PureWindowsPath(name).drive.startswith("\\\\")
            if not is_remote and self._is_within_root(Path(folder, name)):
                return Path(folder, name)
        message = f"{shown(name)} is not in the folder in which `nnspec play` was started"
        raise error("outside-folder", message, help="drop the file on the page, or start above it")

    def copy_to_temporary_folder(self, source: Path, name: str, first_number: int = 1) -> str:
        """Copies a file to the temporary folder, and returns its name, numbered if it is taken."""
        stem, dot, endings = name.partition(".")
        for number in count(first_number):
            free = name if number == 1 else f"{stem}-{number}{dot}{endings}"
            rival = self.tray / free if free in self._temporary_file_names else self.home / free
            if not (rival.exists() or rival.is_symlink()):
                break
            if rival.is_file() and not rival.is_symlink() and filecmp.cmp(source, rival, False):
                break
        if not (rival.exists() and self._is_within_root(rival)):
            shutil.copyfile(source, self.tray / free)
        return free

    def load_example(self, name: str) -> tuple[str, dict[str, str]]:
        """Copies an example's data here, and returns its text and the name of each file's copy."""
        path = examples.bundled()[name]
        text, copies = path.read_text("utf-8"), {}
        for data in find_quoted_strings(text) & {file.name for file in path.parent.iterdir()}:
            copies[data] = self.copy_to_temporary_folder(path.parent / data, data)
            text = text.replace(as_string(data), as_string(copies[data]))
        return text, copies

    def rename_clashing_files(self, text: str) -> str:
        """Numbers a spec's temporary files whose names are now taken, and returns it with those."""
        for name in sorted(self._temporary_file_names & find_quoted_strings(text)):
            waiting, place = self.tray / name, self.home / name
            if place.exists() and not (place.is_file() and filecmp.cmp(waiting, place, False)):
                free = self.copy_to_temporary_folder(waiting, name, first_number=2)
                text = text.replace(as_string(name), as_string(free))
        return text

    def move_temporary_files_to_home(self, text: str) -> list[str]:
        """Moves a spec's temporary data files to its folder, and returns the new files' names."""
        written = []
        for name in sorted(self._temporary_file_names & find_quoted_strings(text)):
            waiting, place = self.tray / name, self.home / name
            if not place.exists():
                with replacing(place) as draft:
                    shutil.copyfile(waiting, draft)
                written.append(name)
            elif not (place.is_file() and filecmp.cmp(waiting, place, False)):
                message = f"the spec reads {shown(name)}, and another file here now has that name"
                raise error("destination", message, help="move that file, and save again")
            if self._is_within_root(place):
                waiting.unlink()
        return written

    def find(self, name: str) -> Path | None:
        """Returns the file or the folder that a spec names, or None if absent or forbidden."""
        with suppress(SpecError, OSError):
            if (path := self.locate(self.home, name)).exists():
                return path
        return None

    def copy_spec_data_files(self, text: str, destination: Path) -> None:
        """Copies the files that a spec names, so that it finds them from another folder."""
        for name in find_quoted_strings(text):
            source = self.find(name)
            if source and source.is_file() and source.stat().st_size <= MOST_COPIED_BYTES:
                place = (destination / name).resolve()
                if place.is_relative_to(destination.resolve()) and not place.exists():
                    place.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(source, place)

    def _is_within_root(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self.root)

    @property
    def _temporary_file_names(self) -> set[str]:
        return {file.name for file in self.tray.iterdir()}


def describe_renamed_files(copies: Mapping[str, str], owner: str) -> list[str]:
    """Returns a sentence for each file whose copy has another name, given those by its own."""
    return [
        f"{owner} {shown(own)} is named {shown(name)} here, since another file has its name."
        for own, name in copies.items()
        if name != make_safe_file_name(own)
    ]


def find_quoted_strings(text: str) -> set[str]:
    """Returns the contents of a spec's quoted strings, even if the spec does not parse."""
    return {unquote(token) for kind, token in loose_tokens(text) if kind == "STRING"}


def make_safe_file_name(name: str) -> str:
    """Returns the name with unsafe characters replaced, and shortened in the middle if long."""
    name = _UNSAFE.sub("_", name)
    if len(name.encode()) <= LONGEST_NAME:
        return name
    return name[: LONGEST_NAME // 8] + name[-LONGEST_NAME // 8 :]  # a character has up to 4 bytes


def check_dropped_file(name: str, size: float) -> str:
    """Returns a safe name for a dropped file. Code, or a file of too many bytes, is an error."""
    name = make_safe_file_name(name or "dropped")
    if name.lower().endswith(_CODE):
        advice = "name a plugin's file on the command line: `nnspec play --plugin FILE`"
        raise error("not-a-table", "the page loads no code", help=advice)
    if size > MOST_COPIED_BYTES:
        message = f"a dropped file may have at most {MOST_COPIED_BYTES // 10**6} MB"
        raise error("too-large", message, help='put it in the folder, and write `data "file"`')
    return name
