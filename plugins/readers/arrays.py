"""Files of named arrays: NumPy's and MATLAB's."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import ZipFile

import numpy as np

from nnspec.arrays import Array
from nnspec.diagnostics import Advice, Diagnostic, ReaderOption, Span, SpecError, error
from nnspec.plugins.readers.isolation import read_apart
from nnspec.support.extras import require
from nnspec.table import Column, Places, Table, join, numbered
from nnspec.table.formats import is_reader_format
from nnspec.table.frames import column_from
from nnspec.table.limits import MOST_COLUMNS
from nnspec.table.options import CellOptions, Labels
from nnspec.table.table import TEST, TRAIN, VALIDATION, check_column_count, check_column_names
from nnspec.table.text import check_cell_count, open_seekable, report_damaged_file
from nnspec.wording import listed, shown, tidy

Arrays = dict[str, Array]

_PART = r"(?i:train(?:ing)?|test(?:ing)?|val(?:id|idation)?)"
# A part and a stem, as in `x_test`, `Xtest`, `testImages` and `test.x`, but not `latest`.
_PART_NAMES = (
    rf"(?P<stem>[A-Za-z]\w*?)(?:[_.]|(?<=^[XxYy])|(?=[A-Z]))(?P<part>{_PART})",
    rf"(?P<part>{_PART})(?:[_.]|(?=[A-Z]|[xy]$))(?P<stem>[A-Za-z][\w.]*)",
)
_TARGETS = r"(?i)[yt]|.*(target|label|output)s?"


class _Unusable(NamedTuple):
    """Stands for a variable that cannot be columns, which is an error only if it is wanted."""

    noun: str
    advice: str


Variables = Iterator[tuple[str, Array | _Unusable]]


@dataclass(frozen=True, kw_only=True)
class _ArrayFile(CellOptions):
    variables: Labels | None = None
    transpose: bool | None = None

    @classmethod
    def claims(cls, path: Path) -> bool:
        return is_reader_format(cls.__name__.lower(), path)

    def read(self) -> Table:
        table = self._table(self._choose_arrays(needs_all=True))
        if self.transpose is None and len(table.columns) > len(table) > 1:
            message = f"the arrays give only {len(table):,} rows, of {len(table.columns):,} columns"
            advice = Advice("if each column is an example, ", ReaderOption("transpose", True))
            table = replace(table, notes=(*table.notes, self._note("wide-arrays", message, advice)))
        return table

    def chunks(self, rows: int) -> Iterator[Table]:
        """Gives new rows in runs. They may lack the variable that held the targets."""
        return self._table(self._choose_arrays(needs_all=False)).chunks(rows)

    def _read_stored(self) -> Variables:
        raise NotImplementedError

    def _vector_rows(self, vectors: Arrays) -> int:
        """Counts the rows in a file with no matrix, where `transpose` does not say."""
        return len(next(iter(vectors.values())))

    def _choose_arrays(self, needs_all: bool) -> Arrays:
        pairs = list(self._read_stored())
        stored = dict(pairs)
        check_column_names([name for name, _ in pairs], Span(self.path))
        lacking = [name for name in self.variables or () if name not in stored]
        names = [name for name in self.variables or stored if name in stored]
        if lacking and (needs_all or not names):
            message = f"the file has no {listed(lacking)}"
            advice = f"it has {listed([*stored], 10)}"
            raise error("missing-variable", message, Span(self.path), advice)
        arrays = {name: array for name in names if not isinstance(array := stored[name], _Unusable)}
        for name in names:
            if isinstance(unfit := stored[name], _Unusable):
                others = ["; to leave it out, ", ReaderOption("variables", (*arrays,))]
                advice = Advice(unfit.advice, *(others if arrays else ()))
                message = f"{shown(name) if name else 'the array'} holds {unfit.noun}"
                raise error("not-a-table", message, Span(self.path), advice)
        return arrays

    def _table(self, arrays: Arrays) -> Table:
        if not any(array.size for array in arrays.values()):
            raise error("no-rows", "the file has no rows", Span(self.path))
        least = 2 if any(array.size > 1 for array in arrays.values()) else 1
        tables: list[Table] = []
        parts = _by_part({x: array for x, array in arrays.items() if array.size >= least})
        for part in parts.values():
            tables.append(self._side_by_side(self._matrices(part), sum(map(len, tables))))
        if any(set(table.names) != set(tables[0].names) for table in tables):
            raise self._shape_error(arrays)
        table, notes = join(tables), []
        if single := [name for name, array in arrays.items() if array.size < least]:
            message = f"left out {listed(single)}, with no value for each row"
            notes.append(self._note("single-values", message))
        if len(parts) > 1:
            by_row = np.repeat(np.array([*parts], np.int8), [*map(len, tables)])
            table = replace(table, parts=by_row)
            message = "the arrays' names say which rows are for training, and which are held out"
            notes.append(self._note("declared-parts", message))
        return replace(table, notes=tuple(notes))

    def _matrices(self, arrays: Arrays) -> Arrays:
        """Gives each array as rows by columns."""
        has_matrix = any(map(_is_matrix, arrays.values()))
        rows = None if has_matrix or self.transpose is not None else self._vector_rows(arrays)
        matrices = _as_matrices(arrays, bool(self.transpose), rows)
        is_open = self.transpose is None and not _is_table(matrices)
        if is_open and _is_table(_as_matrices(arrays, transpose=True)):
            message = f"the arrays have a column for each example: {_shapes(arrays)}"
            advice = Advice("to read them so, ", ReaderOption("transpose", True))
            raise error("transposed", message, Span(self.path), advice)
        if matrices is None:
            raise self._shape_error(arrays)
        check_column_count(sum(matrix.shape[1] for matrix in matrices.values()), Span(self.path))
        return matrices

    def _shape_error(self, arrays: Arrays) -> SpecError:
        axis = -1 if self.transpose else 0
        lengths = {name: x.shape[axis] if _is_matrix(x) else x.size for name, x in arrays.items()}
        counts = Counter(lengths.values())
        usual = max(counts, key=lambda length: (counts[length] > 1, length))
        option = ReaderOption("variables", tuple(x for x in arrays if lengths[x] == usual))
        advice = Advice(f"to read those with {usual:,} rows, ", option)
        message = f"the arrays do not make one table: {_shapes(arrays)}"
        return error("unequal-arrays", message, Span(self.path), advice)

    def _side_by_side(self, matrices: Arrays, rows_above: int) -> Table:
        rows = len(next(iter(matrices.values())))
        places = Places.within(self.path, range(rows_above + 1, rows_above + rows + 1))
        columns: list[Column] = []
        outputs: list[str] = []
        for variable, matrix in matrices.items():
            stem = f"{variable}_" if variable[-1:].isdigit() else variable or "column"
            is_whole = variable and matrix.shape[1] == 1
            names = [variable] if is_whole else numbered(stem, matrix.shape[1])
            for name, cells in zip(names, np.ascontiguousarray(matrix.T), strict=True):
                columns.append(self.applied(column_from(name, cells, places)))
            if len(matrices) > 1 and not is_whole and re.fullmatch(_TARGETS, variable):
                outputs += names
        check_column_names([column.name for column in columns], Span(self.path))
        unnamed = frozenset(column.name for column in columns if "" in matrices)
        return Table(tuple(columns), places, unnamed=unnamed, outputs=tuple(outputs))

    def _note(self, code: str, message: str, advice: str | None = None) -> Diagnostic:
        return Diagnostic(code, message, Span(self.path), advice, "note")


def _is_matrix(array: Array) -> bool:
    return bool(array.size > max(array.shape))


def _as_matrices(arrays: Arrays, transpose: bool, rows: int | None = None) -> Arrays | None:
    """Shapes each array as rows by columns, or gives None if they differ in rows."""
    turned = {x: np.moveaxis(array, -1, 0) if transpose else array for x, array in arrays.items()}
    rows = rows or len(max(turned.values(), key=_is_matrix))
    if all(len(x) == rows or x.size == max(x.shape) == rows for x in turned.values()):
        return {name: array.reshape(rows, -1) for name, array in turned.items()}
    return None


def _is_table(matrices: Arrays | None) -> bool:
    return matrices is not None and sum(x.shape[1] for x in matrices.values()) <= MOST_COLUMNS


def _shapes(arrays: Arrays) -> str:
    shapes = [f"{name} {'×'.join(map(str, array.shape))}".strip() for name, array in arrays.items()]
    return listed(shapes, 8)


def _by_part(arrays: Arrays) -> Mapping[int, Arrays]:
    """Groups the arrays by the part that their names give, if every part has the same."""
    parts: dict[int, Arrays] = {}
    for name, array in arrays.items():
        match = next(filter(None, (re.fullmatch(pattern, name) for pattern in _PART_NAMES)), None)
        word, stem = (match["part"].lower(), match["stem"]) if match else ("train", name)
        part = {"tr": TRAIN, "va": VALIDATION, "te": TEST}[word[:2]]
        parts.setdefault(part, {})[stem] = array
    is_regular = all(part.keys() == parts[min(parts)].keys() for part in parts.values())
    is_regular &= len(parts) > 1 or parts[min(parts)].keys().isdisjoint(arrays)
    if is_regular and sum(map(len, parts.values())) == len(arrays):
        return dict(sorted(parts.items()))
    return {TRAIN: arrays}


def _plain_arrays(name: str, array: Array) -> Variables:
    """Yields an array, or each field of its records, in the types that a column takes."""
    kind, array = array.dtype.kind, np.atleast_1d(array)
    if array.dtype.names:
        for field in array.dtype.names:
            yield from _plain_arrays(tidy(field), array[field])
    elif kind in "cV":
        noun = "complex numbers" if kind == "c" else "raw bytes"
        yield name, _Unusable(noun, "save arrays of real numbers")
    elif kind == "S":
        yield name, np.char.decode(array, errors="backslashreplace")
    elif kind == "f" and array.itemsize not in (4, 8):
        yield name, array.astype(np.float64)
    else:
        yield name, array.astype(array.dtype.newbyteorder("="), copy=False)


class Numpy(_ArrayFile):
    """NumPy's `.npy` and `.npz`. A matrix `X` gives `X1`, `X2`..., and a lone one `column1`...

    `variables` chooses among the arrays, and `transpose` reads a column for each example.
    """

    def _read_stored(self) -> Variables:
        with open_seekable(self.path) as file, report_damaged_file(self.path, "NumPy's"):
            if file.read(2) != b"PK":
                yield from self._load_array("", file)
                return
            with ZipFile(file) as archive:
                if {"indptr.npy", "format.npy"} <= {*archive.namelist()}:
                    message, advice = "the file is a sparse matrix", "save its `toarray()`"
                    raise error("not-a-table", message, Span(self.path), advice)
                check_cell_count(sum(x.file_size for x in archive.infolist()) // 8, self.path)
                for member in archive.namelist():
                    with archive.open(member) as stream:
                        yield from self._load_array(tidy(member.removesuffix(".npy")), stream)

    def _load_array(self, name: str, stream: IO[bytes]) -> Variables:
        from numpy.lib import format as npy

        stream.seek(0)
        is_old = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
        if dtype.hasobject:
            noun = "Python objects, which are never loaded since a pickle can run code"
            yield name, _Unusable(noun, "save it after `astype(float)` or `astype(str)`")
            return
        check_cell_count(math.prod(shape) * max(1, dtype.itemsize // 8), self.path)
        stream.seek(0)
        yield from _plain_arrays(name, npy.read_array(stream, allow_pickle=False))


class Matlab(_ArrayFile):
    """MATLAB's `.mat`, up to version 7. A matrix `X` gives `X1`, `X2`...

    `variables` chooses among the arrays, and `transpose` reads a column for each example.
    """

    def _read_stored(self) -> Variables:
        yield from read_apart(self._variables, self.path, "MATLAB's")

    def _variables(self) -> list[tuple[str, Array | _Unusable]]:
        library = require("scipy.io", "formats", "reading a MATLAB file")
        with open_seekable(self.path) as file, report_damaged_file(self.path, "MATLAB's"):
            with warnings.catch_warnings(action="ignore"):
                with suppress(TypeError):  # the library cannot list an object such as a `table`
                    check_cell_count(sum(math.prod(x[1]) for x in library.whosmat(file)), self.path)
                stored = library.loadmat(file)
            stored = {name: value for name, value in stored.items() if not name.startswith("__")}
            structs = sum(bool(value.dtype.names) for value in stored.values())
            return [
                variable
                for name, value in stored.items()
                for variable in self._unwrap(name, value, f"{name}." if structs > 1 else "")
            ]

    def _unwrap(self, name: str, value: Any, prefix: str) -> Variables:
        """Yields the plain arrays within a variable. A struct's fields take the prefix."""
        if hasattr(value, "toarray"):
            check_cell_count(math.prod(value.shape), self.path)
            yield from _plain_arrays(name, value.toarray())
        elif type(value).__name__ == "MatlabOpaque":
            noun = "a table, string, categorical or datetime, which only MATLAB can open"
            advice = "in MATLAB, save a table with `writetable`, or use `cellstr` or `double`"
            yield value[0][0].decode() if name == "None" else name, _Unusable(noun, advice)
        elif type(value) is not np.ndarray:
            yield name, _Unusable("a function or an object", "save plain arrays")
        elif value.dtype.names:
            for field in value.dtype.names:
                yield from self._unwrap(prefix + field, value[field], f"{prefix}{field}.")
        elif not value.dtype.hasobject:
            yield from _plain_arrays(name, value)
        elif value.size == 1 and value.item() is not None:
            yield from self._unwrap(name, value.item(), prefix)
        elif all(map(_is_one_cell, value.flat)):
            cells = [None if cell is None or not cell.size else cell.item() for cell in value.flat]
            yield name, np.array(cells, object).reshape(value.shape)
        else:
            noun = "cells that hold several values each"
            yield name, _Unusable(noun, "join them with `cell2mat`")

    def _vector_rows(self, vectors: Arrays) -> int:
        """Counts the rows, and refuses a lone row vector, which may have meant a column."""
        (name, first), *others = vectors.items()
        if not others and len(first) < first.size:
            message = f"{shown(name)} could be one row, or {first.size:,} rows of one value"
            one, many = ReaderOption("transpose", False), ReaderOption("transpose", True)
            advice = Advice("for one row, ", one, "; otherwise, ", many)
            raise error("ambiguous-vector", message, Span(self.path), advice)
        return first.size


def _is_one_cell(cell: Any) -> bool:
    is_plain = type(cell) is np.ndarray and cell.size <= 1
    return cell is None or (is_plain and cell.dtype.kind in "iufU")
