"""Folders of pictures, with a folder for each class."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np

from nnspec.arrays import Array
from nnspec.diagnostics import Advice, ReaderOption, Span, SpecError, error
from nnspec.plugins.readers.delimited import Csv
from nnspec.plugins.readers.picture_files import (
    Header,
    is_unreadable,
    read_header,
    read_pixels,
    silence_pillow,
)
from nnspec.plugins.readers.picture_folders import (
    SUFFIXES,
    PictureFile,
    find_suffix,
    list_pictures,
    make_note,
)
from nnspec.protocols import FilePath, Keywords
from nnspec.support.files import pad_numbers, walk
from nnspec.support.resources import overlapped
from nnspec.table import Picture, Places, Table, TextColumn, Vocabulary
from nnspec.table.formats import is_reader_format
from nnspec.table.limits import MOST_PIXEL_CELLS, MOST_UNITS
from nnspec.table.pictures import check_picture_size, make_pixel_columns
from nnspec.wording import counted, describe_shape, listed

Side = Annotated[int, Keywords(minimum=1, maximum=MOST_UNITS)]

_NO_LABELS = "a picture's label is the name of its folder, so put each class in a folder of its own"
_ADVISED_SIDE = 32
_LARGE_PICTURE = 2**15  # pixels; with fewer, threads mostly wait for one another


@dataclass(frozen=True)
class Images:
    """A folder of pictures, or one picture. The columns are `file`, `label`, and pixels `x1`...

    Each folder within it is a class. `size` resizes to a height and a width, and `grey` drops
    colour.
    """

    suffixes: ClassVar = SUFFIXES
    path: FilePath
    _: KW_ONLY
    size: tuple[Side, Side] | None = None
    grey: bool | None = None

    @staticmethod
    def claims(path: Path) -> bool:
        """Knows a picture by its first bytes, unless its name says that a table was meant."""
        return path.suffix.lower() not in Csv.suffixes and is_reader_format("images", path)

    @staticmethod
    def folders(path: Path) -> bool:
        """Tells a folder of pictures from one of Parquet files, which may hold a few plots."""
        suffixes = Counter(find_suffix(name) for name in walk(path))
        tables = suffixes[".parquet"] + suffixes[".pq"]
        return sum(suffixes[suffix] for suffix in SUFFIXES) > 10 * tables

    def read(self) -> Table:
        return self.matching(None).read()

    def matching(self, trained: Picture | None) -> "_PictureReader":
        """Returns a reader that takes the colour of the training pictures, and needs their size."""
        is_grey = trained.shape[2] == 1 if trained and self.grey is None else self.grey
        return _PictureReader(Path(self.path), self.size, is_grey, trained)


@dataclass(frozen=True)
class _PictureReader:
    """Reads the pictures under a path as tables, all of one shape."""

    path: Path
    size: tuple[int, int] | None
    is_grey: bool | None  # None leaves it to the pictures
    trained: Picture | None

    def read(self) -> Table:
        """Reads the pictures that have a class or, if none has, all of them."""
        files, notes = list_pictures(self.path)
        has_parts = len({file.part for file in files}) > 1
        strays = [file.name for file in files if not file.label]
        if 0 < len(strays) < len(files):
            message = f"left out {counted(len(strays), 'picture')} in no class's folder"
            notes.append(make_note("no-class", f"{message}: {listed(strays, 3)}", self.path))
            files = [file for file in files if file.label]
        with _name_every_unreadable(files):
            table = self._read_table(files, has_labels=bool(files[0].label))
        if has_parts:
            table = replace(table, parts=np.array([file.part for file in files], np.int8))
        if len({file.part for file in files}) > 1:
            message = "the folders' names say which pictures train, and which are held out"
            notes += [] if self.trained else [make_note("declared-parts", message, self.path)]
        return replace(table, notes=(*notes, *table.notes))

    def chunks(self, rows: int) -> Iterator[Table]:
        """Yields so many new pictures at a time, with or without a class."""
        files, notes = list_pictures(self.path)
        has_labels = any(file.label for file in files)
        for start in range(0, len(files), rows):
            with _name_every_unreadable(files[start:]):
                table = self._read_table(files[start : start + rows], has_labels)
            yield replace(table, notes=() if start else tuple(notes))

    def _read_table(self, files: Sequence[PictureFile], has_labels: bool) -> Table:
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
                notes.append(make_note("mixed-colour", message, self.path, advice))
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
            withheld={} if has_labels else {"label": _NO_LABELS},
        )

    def _decode_all(self, files: Sequence[PictureFile], headers: Sequence[Header]) -> Array:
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
        self, file: PictureFile, found: tuple[int, ...], usual: PictureFile, wanted: tuple[int, ...]
    ) -> SpecError:
        others = "the training pictures are" if self.trained else f"`{usual.name}` is"
        message = f"`{file.name}` is {describe_shape(found)}, and {others} {describe_shape(wanted)}"
        is_small = self.trained or math.prod(wanted) <= (4 * _ADVISED_SIDE) ** 2
        option = ReaderOption("size", wanted if is_small else (_ADVISED_SIDE, _ADVISED_SIDE))
        advice = Advice("to give every picture one height and width, ", option)
        return error("picture-size", message, Span(str(file.path)), advice)


@contextmanager
def _name_every_unreadable(files: Sequence[PictureFile]) -> Iterator[None]:
    """Adds to the error of one picture that cannot be read the names of any others."""
    try:
        yield
    except SpecError as fault:
        first = fault.diagnostics[0]
        if first.code not in ("damaged-picture", "picture-format") or first.span is None:
            raise
        rest = [file for file in files if str(file.path) != first.span.file]
        with silence_pillow():
            others = [file.name for file in rest if is_unreadable(file.path)]
        if not others:
            raise
        message = f"{first.message}; {listed(others)} cannot be read either"
        raise SpecError(replace(first, message=message)) from fault


def _make_name_column(name: str, cells: Sequence[str], places: Places) -> TextColumn:
    """Makes a column of names, which are categories even if they look like numbers or gaps."""
    spellings = sorted(set(cells), key=lambda cell: (pad_numbers(cell), cell))
    indexes = {spelling: index for index, spelling in enumerate(spellings)}
    codes = np.array([indexes[cell] for cell in cells], np.int32)
    vocabulary = Vocabulary(tuple(spellings), declared=True, missing=frozenset({""}))
    return TextColumn(name, codes, places, vocabulary=vocabulary)
