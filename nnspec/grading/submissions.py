"""Finding the specs in the files, folders and zip archives that a learning platform exports."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from io import BytesIO
from itertools import takewhile
from pathlib import Path
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from nnspec.api import read_spec
from nnspec.diagnostics import SpecError, error
from nnspec.language.source import MAX_CHARACTERS
from nnspec.support.files import first_bytes, is_hidden, pad_numbers
from nnspec.table.text import report_damaged_file

MOST_SPEC_BYTES = 4 * MAX_CHARACTERS
MOST_INNER_ARCHIVE_BYTES = 50_000_000
MOST_UPLOADED_SPECS = 20  # in an archive that was not named itself, and so is one student's
DEEPEST_FOLDER = 30
_LINK = "it is a link, a pipe or a device"
# What a student may well keep in a folder beside the spec.
_ATTACHMENT = re.compile(r"(?is).*\.(png|jpe?g|svg|gif|csv|tsv|json|html|safetensors)")
_SPEC_NAME = re.compile(r"(?is).*\.nn(\.txt)?\s*")


@dataclass(frozen=True)
class Submission:
    """One row of the grades: a spec, or the place where one should have been."""

    name: str
    file: Path  # the spec, or the archive or folder
    members: tuple[int, ...] = ()  # its place in that archive, and in any archive within that
    fault: str | None = None  # why there is no spec to read

    def read(self, scratch: Path) -> str:
        """Returns the spec's text. It may first write it as the file `scratch`."""
        file = scratch if self.members else self.file
        if self.members:
            scratch.write_bytes(self.unpack(MOST_SPEC_BYTES))
        try:
            return read_spec(file)
        except SpecError:
            if not file.is_file():
                raise
        scratch.write_bytes(_decode_leniently(first_bytes(file, MOST_SPEC_BYTES)).encode())
        return read_spec(scratch)

    def unpack(self, most: int) -> bytes:
        """Returns the bytes of an archive's member, or raises SpecError if it has over `most`."""
        outer = replace(self, members=self.members[:-1])
        with report_damaged_file(self.file, "a zip archive"), outer.open_archive() as archive:
            member = archive.infolist()[self.members[-1]]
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


def _decode_leniently(content: bytes) -> str:
    """Decodes UTF-16 with no byte order mark, or else UTF-8 with a stand-in for each bad byte."""
    for encoding, high_bytes in (("utf-16-le", content[1::2]), ("utf-16-be", content[::2])):
        if high_bytes.count(0) > len(high_bytes) / 2:
            return content.decode(encoding, "replace")
    return content.decode("utf-8", "replace")  # which does no harm in a comment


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

    def list_others(self) -> list[Submission]:
        return [file for folder in self.walk() for file in folder.others]

    def count_specs(self) -> int:
        return sum(len(folder.specs) for folder in self.walk())


@dataclass(frozen=True)
class Found:
    """The submissions, in the order of their names, and the other files that lie among them."""

    submissions: list[Submission]
    passed_over: list[Submission]
    crowded: dict[str, int]  # the specs in each folder that has too many for one student


def find_submissions(paths: Sequence[Path], own_files: Iterable[Path]) -> Found:
    """Finds the submissions at these paths. Within a folder, the teacher's `own_files` are none."""
    own, found = {file.resolve() for file in own_files}, Found([], [], {})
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
    submissions = _sort_distinct(found.submissions)
    if all(submission.fault for submission in submissions):
        first = submissions[0]
        raise error("not-a-spec", f"there is no spec to grade in `{first.name}`: {first.fault}")
    return Found(submissions, _sort_distinct(found.passed_over), found.crowded)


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
    found.passed_over.extend(folder.others)
    if count > MOST_UPLOADED_SPECS and not is_class:
        found.crowded[folder.place.name] = count
    is_one_students = len(folder.specs) == count == 1 and not is_class
    is_wrapper = is_class and len(inner) == 1 and not folder.specs
    for within in inner:
        files = within.list_others()
        if is_one_students and files and all(_ATTACHMENT.fullmatch(x.name) for x in files):
            found.passed_over.extend(files)
        else:
            _collect(within, found, is_wrapper and bool(within.folders or within.specs[1:]))


def _mark_empty(folder: _Folder) -> Submission:
    """Makes the row of a folder with no spec, which says what the folder holds instead."""
    names = [Path(file.name).name for file in folder.list_others()]
    held = f", only {', '.join(names[:3])}{' and more' if names[3:] else ''}" if names else ""
    if any(map(_is_archive, names)):
        held += " (an archive within a student's archive is not opened)"
    faults = (inner.place.fault for inner in folder.walk() if inner.place.fault)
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
            folder.specs.append(replace(inner, fault=_LINK))
        elif _is_archive(entry.name):
            folder.folders[entry.name] = _list_archive(inner, is_upload=True)
        else:
            (folder.specs if _SPEC_NAME.fullmatch(entry.name) else folder.others).append(inner)
    return folder


def _list_archive(place: Submission, is_upload: bool) -> _Folder:
    """Lists a zip archive as a folder. Archives within one student's upload are not opened."""
    try:
        with place.open_archive() as archive:
            members = archive.infolist()
    except Exception:  # a damaged archive raises errors of many kinds
        return _Folder(replace(place, fault="the zip archive is damaged, locked or too large"))
    root = _Folder(place)
    for index, member in enumerate(members):
        *parents, last = member.filename.replace("\\", "/").split("/", DEEPEST_FOLDER)
        steps = [step for step in parents if step not in ("", ".", "..")]
        shown, folder = list(takewhile(lambda step: not is_hidden(step), steps)), root
        for step in shown:  # even a hidden file shows that its folder exists
            within = replace(place, name=f"{folder.place.name}/{step}")
            folder = folder.folders.setdefault(step, _Folder(within))
        if shown != steps or not last or is_hidden(last):
            continue
        name, fault = f"{folder.place.name}/{last}", _explain_unreadable(member)
        inner = Submission(name, place.file, (*place.members, index), fault)
        is_inner_archive = _is_archive(last) and not is_upload
        if is_inner_archive and not fault:
            folder.folders[f"{index}/{last}"] = _list_archive(inner, is_upload=True)
        else:
            is_row = is_inner_archive or fault == _LINK or _SPEC_NAME.fullmatch(last)
            (folder.specs if is_row else folder.others).append(inner)
    if is_upload and root.count_specs() > MOST_UPLOADED_SPECS:
        fault = f"an archive of over {MOST_UPLOADED_SPECS} specs is graded only if it is named"
        return _Folder(replace(place, fault=fault))
    return root


def _explain_unreadable(member: ZipInfo) -> str | None:
    """Says why a member of an archive is not to be opened, or returns None."""
    if stat.S_ISLNK(member.external_attr >> 16):
        return _LINK
    if member.flag_bits & 1 or member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        return "it needs a password, or is packed in an unusual way"
    return None
