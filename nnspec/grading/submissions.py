"""Finding the specs in the files, folders and zip archives that a learning platform exports."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from io import BytesIO
from pathlib import Path
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from nnspec.api import read_spec
from nnspec.diagnostics import error
from nnspec.language.source import MAX_CHARACTERS
from nnspec.support.files import is_hidden, pad_numbers
from nnspec.table.text import report_damaged_file

MOST_SPEC_BYTES = 4 * MAX_CHARACTERS
MOST_INNER_ARCHIVE_BYTES = 50_000_000
MOST_UPLOADED_SPECS = 20  # in an archive that was not named itself, and so is one student's
DEEPEST_FOLDER = 30
_SPEC_NAME = re.compile(r"(?is).*\.nn(\.txt)?\s*")


@dataclass(frozen=True)
class Submission:
    """One row of the grades: a spec, or the place where one should have been."""

    name: str
    file: Path  # the spec, or the archive or folder
    members: tuple[int, ...] = ()  # its place in that archive, and in any archive within that
    fault: str | None = None  # why there is no spec to read

    def read(self, scratch: Path) -> str:
        """Returns the spec's text. One in an archive is first unpacked as the file `scratch`."""
        if not self.members:
            return read_spec(self.file)
        scratch.write_bytes(self.unpack(MOST_SPEC_BYTES))
        return read_spec(scratch)

    def unpack(self, most: int) -> bytes:
        """Returns the bytes of an archive's member, or raises SpecError if it has over `most`."""
        outer = replace(self, members=self.members[:-1])
        with report_damaged_file(self.file, "a zip archive"), outer.open_archive() as archive:
            member = archive.infolist()[self.members[-1]]
            if member.flag_bits & 1 or member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
                raise error("not-a-spec", "it needs a password, or is packed in an unusual way")
            if member.file_size > most:
                raise error("too-large", f"it unzips to over the limit of {most:,} bytes")
            with archive.open(member) as stream:
                return stream.read(most)

    def open_archive(self) -> ZipFile:
        source: Path | IO[bytes] = self.file
        if self.members:
            source = BytesIO(self.unpack(MOST_INNER_ARCHIVE_BYTES))
        with suppress(UnicodeDecodeError):  # macOS writes UTF-8 names without saying so
            return ZipFile(source, metadata_encoding="utf-8")
        return ZipFile(source)


@dataclass
class _Folder:
    """What a folder or an archive holds."""

    place: Submission
    specs: list[Submission] = field(default_factory=list)
    others: list[Submission] = field(default_factory=list)  # files
    folders: dict[str, _Folder] = field(default_factory=dict)

    def walk(self) -> Iterator[_Folder]:
        """Yields the folder, and every one within it."""
        yield self
        for inner in self.folders.values():
            yield from inner.walk()

    def count_specs(self) -> int:
        return sum(len(folder.specs) for folder in self.walk())


@dataclass(frozen=True)
class Found:
    """The submissions, in the order of their names, and the other files that lie among them."""

    submissions: list[Submission]
    passed_over: list[Submission]


def find_submissions(paths: Sequence[Path], own_files: Iterable[Path]) -> Found:
    """Finds the submissions at these paths. Within a folder, the teacher's `own_files` are none."""
    own, found = {file.resolve() for file in own_files}, Found([], [])
    for path in paths:
        place = Submission(path.as_posix(), path)
        if not os.path.lexists(path):
            raise error("missing-file", f"there is no file or folder `{path}`")
        if path.is_dir():
            _collect(_list_folder(place, own, 0), found, is_class=len(paths) == 1)
        elif path.is_symlink() and not _stays_in_folder(path):
            found.submissions.append(replace(place, fault="it is a link out of its folder"))
        elif _is_archive(path.name) and path.is_file():
            _collect(_list_archive(place, is_upload=False), found, is_class=len(paths) == 1)
        else:
            found.submissions.append(place)
    return Found(_sort_distinct(found.submissions), _sort_distinct(found.passed_over))


def _stays_in_folder(link: Path) -> bool:
    return Path(os.path.realpath(link)).is_relative_to(link.parent.resolve())


def _sort_distinct(submissions: Iterable[Submission]) -> list[Submission]:
    ordered = sorted(submissions, key=lambda x: (pad_numbers(x.name), x.name, x.members))
    distinct: dict[object, Submission] = {}
    for x in ordered:
        inner_folder = x.name if x.fault else None
        distinct.setdefault((x.file.parent.resolve() / x.file.name, x.members, inner_folder), x)
    return list(distinct.values())


def _is_archive(name: str) -> bool:
    return name.lower().endswith(".zip")


def _collect(folder: _Folder, found: Found, is_class: bool) -> None:
    """Adds a folder's specs, and a row for each folder in it that may be a student's with none."""
    count, inner = folder.count_specs(), list(folder.folders.values())
    if not count and not (is_class and inner):
        found.submissions.append(_mark_empty(folder))
        return
    found.submissions.extend(folder.specs)
    if len(folder.specs) == count == 1 and not is_class:
        return  # it is one student's, and so is whatever lies beside the spec
    if is_class or count > 1:
        found.passed_over.extend(folder.others)
    is_wrapper = is_class and len(inner) == 1 and not folder.specs
    for within in inner:
        _collect(within, found, is_wrapper and bool(within.folders or within.specs[1:]))


def _mark_empty(folder: _Folder) -> Submission:
    """Makes the row of a folder with no spec, which says what the folder holds instead."""
    folders = list(folder.walk())
    names = [Path(file.name).name for inner in folders for file in inner.others]
    held = f", only {', '.join(names[:3])}{' and more' if names[3:] else ''}" if names else ""
    faults = (inner.place.fault for inner in folders if inner.place.fault)
    fault = next(faults, f"there is no `.nn` file here{held}")
    return replace(folder.place, name=folder.place.name.rstrip("/") + "/", fault=fault)


def _list_folder(place: Submission, own: set[Path], depth: int) -> _Folder:
    """Lists a folder on disk. No link in it is followed."""
    if depth > DEEPEST_FOLDER:
        return _Folder(replace(place, fault="the folders are nested too deeply"))
    folder, real = _Folder(place), place.file.resolve()
    try:
        entries = sorted(os.scandir(place.file), key=lambda entry: entry.name)
    except OSError as fault:
        return _Folder(replace(place, fault=f"it cannot be opened: {str(fault.strerror).lower()}"))
    for entry in (x for x in entries if not is_hidden(x.name) and real / x.name not in own):
        path = place.file / entry.name
        inner = Submission(path.as_posix(), path)
        if entry.is_dir(follow_symlinks=False):
            folder.folders[entry.name] = _list_folder(inner, own, depth + 1)
        elif not entry.is_file(follow_symlinks=False):
            folder.specs.append(replace(inner, fault="it is a link, a pipe or a device"))
        elif _is_archive(entry.name):
            folder.folders[entry.name] = _list_archive(inner, is_upload=True)
        else:
            (folder.specs if _SPEC_NAME.fullmatch(entry.name) else folder.others).append(inner)
    return folder


def _list_archive(place: Submission, is_upload: bool) -> _Folder:
    """Lists a zip archive as a folder. Archives within one student's upload are not opened."""
    try:
        with place.open_archive() as archive:
            names = [member.filename.replace("\\", "/") for member in archive.infolist()]
    except Exception:  # a damaged archive raises errors of many kinds
        return _Folder(replace(place, fault="the zip archive is damaged, locked or too large"))
    root = _Folder(place)
    for index, name in enumerate(names):
        *parents, last = steps = name.split("/", DEEPEST_FOLDER)
        if any(is_hidden(step) for step in steps if step not in (".", "..")):
            continue
        folder = root
        for step in (step for step in parents if step not in ("", ".")):
            within = replace(place, name=f"{folder.place.name}/{step}")
            folder = folder.folders.setdefault(step, _Folder(within))
        inner = Submission(f"{folder.place.name}/{last}", place.file, (*place.members, index))
        if _is_archive(last) and not is_upload:
            folder.folders[f"{index}/{last}"] = _list_archive(inner, is_upload=True)
        elif last:
            (folder.specs if _SPEC_NAME.fullmatch(last) else folder.others).append(inner)
    if is_upload and root.count_specs() > MOST_UPLOADED_SPECS:
        fault = f"an archive of over {MOST_UPLOADED_SPECS} specs is graded only if it is named"
        return _Folder(replace(place, fault=fault))
    return root
