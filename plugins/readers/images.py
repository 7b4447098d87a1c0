"""Folders of pictures, with a folder for each class."""

import math
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, ClassVar, NamedTuple

import numpy as np

from nnspec.arrays import Array
from nnspec.diagnostics import Advice, Diagnostic, ReaderOption, Span, SpecError, error
from nnspec.plugins.readers import picture_files
from nnspec.plugins.readers.picture_files import Header, read_header, read_pixels, silence_pillow
from nnspec.protocols import FilePath, Keywords
from nnspec.support.files import first_bytes, is_hidden, pad_numbers, walk
from nnspec.support.resources import overlapped
from nnspec.table import Picture, Places, Table, TextColumn, Vocabulary
from nnspec.table.formats import PICTURE_SIGNATURE, is_reader_format
from nnspec.table.limits import MOST_PIXEL_CELLS, MOST_UNITS
from nnspec.table.pictures import check_picture_size, make_pixel_columns
from nnspec.table.table import TEST, TRAIN, VALIDATION
from nnspec.wording import as_string, counted, describe_shape, listed, tidy

Side = Annotated[int, Keywords(minimum=1, maximum=MOST_UNITS)]

_SUFFIXES = (*picture_files.SUFFIXES, *picture_files.UNREADABLE_SUFFIXES)
_PART_WORDS = {TRAIN: "train(ing)?", VALIDATION: "val(id|idation)?|dev", TEST: "test(ing)?"}
_ADVISED_SIDE = 32
_LARGE_PICTURE = 2**15  # pixels; with fewer, threads mostly wait for one another


@dataclass(frozen=True)
class Images:
    """A folder of pictures, or one picture. The columns are `file`, `label`, and pixels `x1`...

    Each folder within it is a class. `size` resizes to a height and a width, and `grey` drops
    colour.
    """

    suffixes: ClassVar = _SUFFIXES
    path: FilePath
    _: KW_ONLY
    size: tuple[Side, Side] | None = None
    grey: bool | None = None

    @staticmethod
    def claims(path: Path) -> bool:
        return is_reader_format("images", path)

    @staticmethod
    def folders(path: Path) -> bool:
        """Tells a folder of pictures from one of Parquet files, which may hold a few plots."""
        suffixes = Counter(_suffix(name) for name in walk(path))
        tables = suffixes[".parquet"] + suffixes[".pq"]
        return sum(suffixes[suffix] for suffix in _SUFFIXES) > 10 * tables

    def read(self) -> Table:
        return self.matching(None).read()

    def matching(self, trained: Picture | None) -> "_PictureReader":
        """Returns a reader that takes the colour of the training pictures, and needs their size."""
        is_grey = trained.shape[2] == 1 if trained and self.grey is None else self.grey
        return _PictureReader(Path(self.path), self.size, is_grey, trained)


class _File(NamedTuple):
    """A picture's file, and what its place among the folders says of it."""

    path: Path
    name: str  # within the data's folder
    label: str = ""  # empty outside every class
    part: int = TRAIN


@dataclass(frozen=True)
class _PictureReader:
    """Reads the pictures under a path as tables, all of one shape."""

    path: Path
    size: tuple[int, int] | None
    is_grey: bool | None  # None leaves it to the pictures
    trained: Picture | None

    def read(self) -> Table:
        """Reads the pictures that have a class or, if none has, all of them."""
        files, notes = _list_pictures(self.path)
        strays = [file.name for file in files if not file.label]
        if 0 < len(strays) < len(files):
            message = f"left out {counted(len(strays), 'picture')} in no class's folder"
            notes.append(_make_note("no-class", f"{message}: {listed(strays, 3)}", self.path))
            files = [file for file in files if file.label]
        table = self._read_table(files, has_labels=bool(files[0].label))
        if len({file.part for file in files}) > 1:
            table = replace(table, parts=np.array([file.part for file in files], np.int8))
            message = "the folders' names say which pictures train, and which are held out"
            notes += [] if self.trained else [_make_note("declared-parts", message, self.path)]
        return replace(table, notes=(*notes, *table.notes))

    def chunks(self, rows: int) -> Iterator[Table]:
        """Yields so many new pictures at a time, with or without a class."""
        files, notes = _list_pictures(self.path)
        has_labels = any(file.label for file in files)
        for start in range(0, len(files), rows):
            table = self._read_table(files[start : start + rows], has_labels)
            yield replace(table, notes=() if start else tuple(notes))

    def _read_table(self, files: Sequence[_File], has_labels: bool) -> Table:
        with silence_pillow():
            pictures = self._decode_all(files, [read_header(file.path) for file in files])
        notes = []
        if self.is_grey is None and pictures.shape[3] > 1:
            is_grey = [(picture == picture[..., :1]).all() for picture in pictures]
            if all(is_grey):
                pictures = pictures[..., :1]
            elif any(is_grey):
                share = f"{sum(is_grey):,} of the {len(files):,} pictures"
                advice = Advice("to drop the others' colour, ", ReaderOption("grey", True))
                message = f"there is no colour in {share}, whose three channels are equal"
                notes.append(_make_note("mixed-colour", message, self.path, advice))
        paths = (str(self.path), *(str(file.path) for file in files))
        places = Places(paths, np.zeros(len(files), np.int64), np.arange(1, len(paths)))
        columns = [_make_name_column("file", [file.name for file in files], places)]
        if has_labels:
            columns.append(_make_name_column("label", [file.label for file in files], places))
        pixels, picture = make_pixel_columns(pictures, places)
        return Table(
            (*columns, *pixels),
            places,
            notes=tuple(notes),
            outputs=("label",) if has_labels else (),
            auxiliary={"file": "names the picture"},
            picture=picture,
        )

    def _decode_all(self, files: Sequence[_File], headers: Sequence[Header]) -> Array:
        """Returns pictures × height × width × channels, once the headers show that they fit."""
        has_colour = any(header.has_colour for header in headers)
        is_grey = not has_colour if self.is_grey is None else self.is_grey
        decode = partial(read_pixels, size=self.size, is_grey=is_grey)
        # A rotation tag may swap the sides, so a header gives them only up to their order.
        sides = [tuple(sorted(self.size or header[:2])) for header in headers]
        usual = sides.index(Counter(sides).most_common(1)[0][0])
        height, width = (self.trained.shape if self.trained else self.size or headers[usual])[:2]
        for file, header, pair in zip(files, headers, sides, strict=True):
            if pair != tuple(sorted((height, width))):
                found = self.size or header[:2]
                raise self._make_size_error(file, found, files[usual], (height, width))
        self._check_limits(len(files), (height, width, 1 if is_grey else 3))
        height, width = (self.trained or decode(files[usual].path)).shape[:2]
        dtype = np.float32 if any(header.is_deep for header in headers) else np.uint8
        pictures = np.empty((len(files), height, width, 1 if is_grey else 3), dtype)
        are_large = sum(x.height * x.width for x in headers) >= _LARGE_PICTURE * len(files)
        paths = [file.path for file in files]
        decoded = overlapped(decode, paths) if are_large else map(decode, paths)
        for row, pixels in enumerate(decoded):
            if (found := pixels.shape[:2]) != (height, width):
                raise self._make_size_error(files[row], found, files[usual], (height, width))
            pictures[row] = pixels
        return pictures

    def _check_limits(self, count: int, shape: tuple[int, int, int]) -> None:
        side = min(_ADVISED_SIDE, math.isqrt(MOST_PIXEL_CELLS // (count * shape[2])))
        advice = Advice("to shrink the pictures, ", ReaderOption("size", (side, side)))
        check_picture_size(shape, Span(str(self.path)), advice)
        if (cells := count * math.prod(shape)) > MOST_PIXEL_CELLS:
            finding = f"{count:,} pictures of {describe_shape(shape)} have {cells:,} values"
            message = f"{finding}, and the limit is {MOST_PIXEL_CELLS:,}"
            raise error("too-large", message, Span(str(self.path)), advice)

    def _make_size_error(
        self, file: _File, found: tuple[int, ...], usual: _File, wanted: tuple[int, ...]
    ) -> SpecError:
        others = "the training pictures are" if self.trained else f"`{usual.name}` is"
        message = f"`{file.name}` is {describe_shape(found)}, and {others} {describe_shape(wanted)}"
        is_small = self.trained or math.prod(wanted) <= (4 * _ADVISED_SIDE) ** 2
        option = ReaderOption("size", wanted if is_small else (_ADVISED_SIDE, _ADVISED_SIDE))
        advice = Advice("to give every picture one height and width, ", option)
        return error("picture-size", message, Span(str(file.path)), advice)


def _list_pictures(path: Path) -> tuple[list[_File], list[Diagnostic]]:
    """Lists the pictures in the order of their names, with notes on what else is there."""
    if not path.is_dir():
        return [_File(path, _as_text(path.name))], []
    names, others, notes = list[str](), list[str](), list[Diagnostic]()
    for name, is_file in walk(path).items():
        if not is_file and (_suffix(name) in _SUFFIXES or not _suffix(name)):
            message = f"`{_as_text(name)}` cannot be read: it is a broken link, or is locked"
            raise error("unreadable-file", message, Span(str(path / name)), "mend it, or remove it")
        if is_file and _is_picture(path, name):
            names.append(name)
        else:
            others.append(_as_text(name))
    if not names:
        advice = f"it has {listed(others)}" if others else None
        raise error("no-rows", "the folder holds no picture", Span(str(path)), advice)
    if others:
        message = f"only pictures are read, and not {listed(others, 3)}"
        notes.append(_make_note("other-files", message, path))
    # An unpacked archive often puts one more folder round the classes.
    wrapper = posixpath.commonpath([posixpath.dirname(name) for name in names])
    inner = [name.removeprefix(f"{wrapper}/") for name in names]
    if wrapper and all("/" in name for name in inner):
        message = f"the classes are taken from the folders within `{_as_text(wrapper)}`"
        notes.append(_make_note("inner-folder", message, path))
    else:
        wrapper, inner = "", names
    parts, files = _find_part_folders(path / wrapper, inner), []
    for name, within in zip(names, inner, strict=True):
        *folders, _ = within.split("/")
        part = parts[folders.pop(0)] if parts and folders else TRAIN
        label = _as_text(folders[0]) if folders else ""
        files.append(_File(path / name, _as_text(name), label, part))
    if empty := _find_empty_classes([path / wrapper / part for part in parts or [""]], files):
        message = f"a folder with no picture is no class: {listed(empty)}"
        notes.append(_make_note("empty-class", message, path))
    return files, notes


def _is_picture(folder: Path, name: str) -> bool:
    """Tells whether a file is meant as a picture, by its ending or else by its first bytes."""
    if _suffix(name) in _SUFFIXES:
        return True
    return bool(re.match(PICTURE_SIGNATURE, first_bytes(folder / name, 256), re.DOTALL))


def _find_part_folders(path: Path, names: Sequence[str]) -> dict[str, int]:
    """Finds folders such as `train` and `test` above the classes, each with its part."""
    folders = dict.fromkeys(name.partition("/")[0] for name in names if "/" in name)
    parts = {
        folder: part
        for folder in folders
        for part, words in _PART_WORDS.items()
        if re.fullmatch(rf"(.*[\W_])?({words})([\W_].*|set|\d+)?", folder, re.IGNORECASE)
    }
    has_classes = any(name.partition("/")[0] in parts for name in names if name.count("/") > 1)
    kinds = set(parts.values())
    is_split = TRAIN in kinds and len(kinds) > 1
    if len(parts) == len(folders):
        return parts if is_split or (has_classes and len(kinds) == len(parts)) else {}
    if not (has_classes and is_split):
        return {}  # `train` is a class beside `bus` and `car`
    others = [_as_text(folder) for folder in folders if folder not in parts]
    message = f"{listed(others)} could be a class, but {listed(list(parts))} seem to be parts"
    calls = {part: f"images({as_string(str(path.absolute() / x))})" for x, part in parts.items()}
    held = f"test {calls[TEST]}" if TEST in calls else f"validation {calls[VALIDATION]}"
    advice = f"name each part, as in `data {calls[TRAIN]}` and `split {{ {held} }}`"
    raise error("ambiguous-folders", message, Span(str(path)), advice)


def _find_empty_classes(parents: Sequence[Path], files: Sequence[_File]) -> list[str]:
    entries = (entry for parent in parents for entry in os.scandir(parent))
    folders = {_as_text(x.name) for x in entries if not is_hidden(x.name) and os.path.isdir(x)}  # noqa: PTH112
    return sorted(folders - {file.label for file in files})


def _make_name_column(name: str, cells: Sequence[str], places: Places) -> TextColumn:
    """Makes a column of names, which are categories even if they look like numbers or gaps."""
    spellings = sorted(set(cells), key=lambda cell: (pad_numbers(cell), cell))
    indexes = {spelling: index for index, spelling in enumerate(spellings)}
    codes = np.array([indexes[cell] for cell in cells], np.int32)
    vocabulary = Vocabulary(tuple(spellings), declared=True, missing=frozenset({""}))
    return TextColumn(name, codes, places, vocabulary=vocabulary)


def _as_text(name: str) -> str:
    """Returns a file's name as text that can be written anywhere, and is alike on every system."""
    return tidy(os.fsencode(name).decode(errors="backslashreplace"))


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()  # noqa: PTH122 (a Path for each file is slow)


def _make_note(code: str, message: str, path: Path, advice: str | None = None) -> Diagnostic:
    return Diagnostic(code, message, Span(str(path)), advice, "note")
