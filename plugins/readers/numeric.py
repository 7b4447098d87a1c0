"""Formats that hold numbers alone: FANN, Proben1 and IDX."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np

from nnspec.arrays import Array
from nnspec.diagnostics import Span, error
from nnspec.protocols import FilePath
from nnspec.table import NumberColumn, Places, Table, numbered
from nnspec.table.numerals import plain_number
from nnspec.table.pictures import check_picture_size, make_pixel_columns
from nnspec.table.table import check_column_count
from nnspec.table.text import open_bytes, read_lines, unpacked_file_name
from nnspec.wording import counted, shown

Words = Iterator[tuple[int, list[str]]]
_PROBEN_KEYS = (
    *("bool_in", "real_in", "bool_out", "real_out"),
    *("training_examples", "validation_examples", "test_examples"),
)
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


@dataclass(frozen=True)
class Fann:
    """FANN's training data: a line of counts, then inputs `x1`... and targets `y1`... by turns."""

    suffixes: ClassVar = (".fann",)
    path: FilePath

    @staticmethod
    def claims(path: Path) -> bool:
        """Tells FANN's files from delimited text, with the same endings, by their first lines."""
        with open_bytes(path) as file:
            lines = [line.split() for line in file.read(2**16).splitlines() if line.strip()]
        if len(lines) < 3 or len(lines[0]) != 3 or not all(word.isdigit() for word in lines[0]):
            return False
        return lines[0][1:] == [b"%d" % len(line) for line in lines[1:3]]

    def read(self) -> Table:
        words = _words(self.path)
        line, counts = next(words, (0, []))
        if len(counts) != 3 or not all(re.fullmatch(r"[1-9]\d{0,11}", count) for count in counts):
            message = "a FANN file starts with its numbers of rows, inputs and outputs"
            raise error("bad-format", message, Span(self.path, line))
        return _examples(self.path, words, *map(int, counts))


@dataclass(frozen=True)
class Proben1:
    """A Proben1 `.dt` file: inputs `x1`..., targets `y1`..., and its own three parts."""

    suffixes: ClassVar = (".dt",)
    path: FilePath

    def read(self) -> Table:
        words = _words(self.path)
        stated = {}
        for line, parts in islice(words, len(_PROBEN_KEYS)):
            key, _, value = "".join(parts).partition("=")
            if key not in _PROBEN_KEYS or not re.fullmatch(r"\d{1,12}", value):
                raise self._bad_header(line)
            stated[key] = int(value)
        if len(stated) < len(_PROBEN_KEYS):
            raise self._bad_header(0)
        bool_in, real_in, bool_out, real_out, *sizes = (stated[key] for key in _PROBEN_KEYS)
        table = _examples(self.path, words, sum(sizes), bool_in + real_in, bool_out + real_out)
        return replace(table, parts=np.repeat(np.arange(3, dtype=np.int8), sizes))

    def _bad_header(self, line: int) -> Exception:
        keys = ", ".join(_PROBEN_KEYS)
        message = f"a Proben1 file starts with a line `key=count` for each of {keys}"
        return error("bad-format", message, Span(self.path, line))


def _words(path: str) -> Words:
    filled = [(number, line) for number, line in enumerate(read_lines(path), 1) if line.strip()]
    return ((number, line.split()) for number, line in filled)


def _examples(path: str, words: Words, rows: int, inputs: int, outputs: int) -> Table:
    """Reads the rows into a table. A row may run over several lines, but starts a line."""
    width = inputs + outputs
    check_column_count(width, Span(path))
    values: list[float] = []
    lines: list[int] = []
    for line, texts in words:
        if len(values) == width * len(lines):
            lines.append(line)
        values += _numbers(texts, Span(path, line))
        if len(values) > width * len(lines):
            break
    if len(values) != width * len(lines):
        wanted = f"{counted(inputs, 'input')} and {counted(outputs, 'output')}"
        raise error("ragged-row", f"this row does not have {wanted}", Span(path, lines[-1]))
    if len(lines) != rows or not rows:
        message = f"the file declares {counted(rows, 'row')} and holds {len(lines):,}"
        raise error("row-count", message, Span(path))
    names = [*numbered("x", inputs), *numbered("y", outputs)]
    table = _table(names, np.reshape(values, (rows, width)), Places.within(path, lines))
    return replace(table, outputs=tuple(names[inputs:]), has_vetted_inputs=True)


def _numbers(texts: list[str], span: Span) -> list[float]:
    values = list(map(plain_number, texts))
    if math.isnan(sum(values)):
        for at in np.flatnonzero(np.isnan(values)).tolist():
            message = f"{shown(texts[at])} is not a number"
            raise error("not-a-number", message, replace(span, column=at + 1))
    return values


def _table(names: Sequence[str], values: Array, places: Places) -> Table:
    columns = zip(names, np.ascontiguousarray(values.T), strict=True)
    return Table(tuple(NumberColumn(name, cells, places) for name, cells in columns), places)


@dataclass(frozen=True)
class Idx:
    """MNIST's format: each image gives `x1`... row by row, and the file `labels` gives `label`."""

    suffixes: ClassVar = (".idx",)
    path: FilePath
    _: KW_ONLY
    labels: Annotated[str | None, {"format": "file"}] = None

    @staticmethod
    def claims(path: Path) -> bool:
        return bool(re.search(r"idx\d-\w+$", unpacked_file_name(path)))

    def read(self) -> Table:
        images = _idx_array(self.path)
        places = Places.within(self.path, np.arange(len(images)) + 1)
        if images.ndim > 2:
            pixels, picture = make_pixel_columns(images, places)
            table = Table(pixels, places, picture=replace(picture, is_tabular=True))
        else:
            table = _table(numbered("x", images[0].size), images.reshape(len(images), -1), places)
        if self.labels is None:
            return table
        labels = _idx_array(self.labels)
        if not len(labels) == labels.size == len(images):
            count = counted(len(images), "image")
            message = f"the file does not hold one label for each of {count}"
            raise error("row-count", message, Span(self.labels))
        columns = (*table.columns, NumberColumn("label", labels.ravel(), places))
        return replace(table, columns=columns, outputs=("label",), has_vetted_inputs=True)


def _idx_array(path: str) -> Array:
    """Reads an IDX file as an array, whose first axis is the items."""
    with open_bytes(path) as file:
        magic = file.read(4)
        if len(magic) < 4 or any(magic[:2]) or magic[2] not in _IDX_TYPES or not magic[3]:
            raise error("bad-format", "the file is not in the IDX format", Span(path))
        rows, *sides = (int.from_bytes(file.read(4)) for _ in range(magic[3]))
        width, dtype = math.prod(sides), np.dtype(_IDX_TYPES[magic[2]])
        if len(sides) in (2, 3):
            check_picture_size(tuple(sides), Span(path))
        else:
            check_column_count(min(width, 10**15), Span(path))
        content = file.read()
    if not content or len(content) != rows * width * dtype.itemsize:
        items = f"{rows:,} items of {counted(width, 'value')}"
        message = f"the file declares {items}, and has another size"
        raise error("row-count", message, Span(path))
    values = np.frombuffer(content, dtype).reshape(rows, *(sides if len(sides) < 4 else [width]))
    return values.astype(dtype.newbyteorder("="), copy=False)
