"""What a lesson's files would make public beyond what the lesson uses."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from zipfile import ZipFile, is_zipfile

from nnspec.compiler import Compiled
from nnspec.dataset import path_of, read
from nnspec.dataset.reading import create_plugin
from nnspec.diagnostics import SpecError, error
from nnspec.plan import Call
from nnspec.playground.publishing.lesson import Lesson
from nnspec.table.sheets import WORKBOOK_SIGNATURES, list_sheets
from nnspec.table.text import open_bytes, unpacked_file_name
from nnspec.wording import counted, listing, shown

MOST_NAMED = 100  # of one file's columns or sheets
_LEFT_OUT = re.compile(r"left out (\S+ rows?) (.*)")


def refuse_hidden_sheets(lesson: Lesson) -> None:
    """Raises an error if any of the lesson's files is a workbook with a hidden sheet."""
    for file in lesson.data.values():
        if hidden := [name for name, is_hidden in _list_sheets_of(file).items() if is_hidden]:
            sheets = _name_all("hidden sheet", hidden)
            message = f"{shown(str(file))} has {sheets}, which any visitor could read"
            advice = "save the lesson's sheet as a CSV file or in a new workbook, and read that"
            raise error("hidden-sheet", message, help=advice)


def describe_unused_contents(lesson: Lesson) -> Iterator[str]:
    """Yields a line for the columns, rows, sheets and archived files that the spec does not use."""
    compiled = lesson.compiled
    used, published = set(compiled.dataset.table.names), {v: k for k, v in lesson.data.items()}
    if compiled.plan.data.rows and (unused := [x for x in compiled.columns if x not in used]):
        yield f"{lesson.spec.name}: {_name_all('column', unused)}"
    source = compiled.registry, compiled.folder
    headings, sheets_read = None, defaultdict[Path, set[str]](set)
    for call, file in _list_read_files(compiled):
        name, table = published.get(file, file.name), read(call, *source)
        headings = table.headings if headings is None else headings
        if unused := [x for x in table.headed_as(headings).names if x not in used]:
            yield f"{name}: {_name_all('column', unused)}"
        if isinstance(skipped := call.arguments.get("skip"), int) and skipped:
            yield f"{name}: {counted(skipped, 'line')} that `skip` passes over"
        if find_sheet := getattr(create_plugin("reader", call, *source), "find_sheet", None):
            sheets_read[file].add(find_sheet().name)
    for file, name in published.items():
        if others := [x for x in _list_sheets_of(file) if x not in sheets_read[file]]:
            yield f"{name}: {_name_all('sheet', others)}"
        if others := _list_files_beside_table(file):
            yield f"{name}: {_name_all('file', others)}"
    if lesson.data or compiled.plan.data.rows:
        found = (_LEFT_OUT.fullmatch(note.message) for note in compiled.dataset.notes)
        yield from (f"{match[1]} left out {match[2]}" for match in found if match)


def _list_read_files(compiled: Compiled) -> Iterator[tuple[Call, Path]]:
    """Yields the reader and the file of the data, and of any validation or test file."""
    plan = compiled.plan
    parts = filter(None, (plan.split.validation, plan.split.test))
    for call in (plan.data.reader, *(part.reader for part in parts)):
        if call and (path := path_of(call)):
            yield call, compiled.registry.locate(compiled.folder, path)


def _list_sheets_of(file: Path) -> dict[str, bool]:
    """Tells whether each of a file's sheets is hidden. A file that is no workbook has none."""
    with suppress(SpecError), open_bytes(file) as stream:
        if (start := stream.read(8)).startswith(WORKBOOK_SIGNATURES):
            return list_sheets(start + stream.read())
    return {}


def _list_files_beside_table(file: Path) -> list[str]:
    with suppress(SpecError):  # it has no one table, so a plugin reads it in its own way
        if file.suffix.lower() == ".zip" and is_zipfile(file):
            with ZipFile(file) as archive:
                names = [x.filename for x in archive.infolist() if not x.is_dir()]
            table = unpacked_file_name(file)
            return [x for x in names if Path(x).name.lower().removesuffix(".gz") != table]
    return []


def _name_all(noun: str, names: list[str]) -> str:
    return f"the {noun}{'s' if names[1:] else ''} {listing(names, most=MOST_NAMED)}"
