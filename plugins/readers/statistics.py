"""The files of SPSS, Stata and SAS, with their value labels, missing values and dates."""

import re
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Annotated, Any, ClassVar

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.diagnostics import Advice, Diagnostic, ReaderOption, Span, error
from nnspec.plugins.readers.isolation import read_apart
from nnspec.support.extras import require
from nnspec.table import UNSEEN, Column, Places, Style, Table, TextColumn, Vocabulary
from nnspec.table.formats import is_reader_format
from nnspec.table.frames import cell_to_text, column_from
from nnspec.table.meaning import Reading
from nnspec.table.numerals import is_number
from nnspec.table.options import CellOptions
from nnspec.table.table import check_column_names
from nnspec.table.text import check_cell_count, open_seekable, report_damaged_file
from nnspec.wording import listed, shown, tidy

# For each pattern of display formats, NumPy's unit and the time that 0 means; None for durations.
Clocks = Mapping[str, tuple[str, str | None]]

_MOST_CELLS_PER_BYTE = 1100  # which no compression in these formats reaches
_MICROSECONDS = {"D": 86_400 * 10**6, "s": 10**6, "ms": 1000}
_MONTHS = {"M": 1, "Q": 3, "H": 6}


@dataclass(frozen=True, eq=False)
class _ValueLabels(Vocabulary):
    """Labels that stand for numbers.

    They are both, so that a new file reads as the model's did, whichever of its values it has.
    """

    codes: Mapping[str, str] = field(default_factory=dict)  # the number's text, by its label

    @cached_property
    def coded(self) -> Vocabulary:
        spellings = tuple("" if x in self.missing else self.codes.get(x, x) for x in self.spellings)
        return Vocabulary(spellings, stated=Style(decimal="."))

    @cached_property
    def absent(self) -> Array:
        return self.blank  # a label such as `None` is a value

    def readings(self, known: Style) -> list[Reading]:
        return self.coded.readings(known)


class _LabelledColumn(TextColumn):
    """A column whose values answer to their codes too, as in `where sex == 1`."""

    vocabulary: _ValueLabels

    def lookup(self, categories: Sequence[str], any_case: bool = False) -> Indexes:
        by_label = super().lookup(categories, any_case)
        if any(map(is_number, self.vocabulary.codes)):  # one value's label may be another's code
            return by_label
        codes = TextColumn(self.name, self.cells, self.places, vocabulary=self.vocabulary.coded)
        return np.where(by_label == UNSEEN, codes.lookup(categories), by_label)


@dataclass(frozen=True, kw_only=True)
class _StatisticsFile(CellOptions):
    maker: ClassVar[str]
    clocks: ClassVar[Clocks]
    encoding: str | None = None

    @classmethod
    def claims(cls, path: Path) -> bool:
        return is_reader_format(cls.maker.lower(), path)

    def read(self) -> Table:
        cells, declared = read_apart(self._read_stored, self.path, f"{self.maker}'s")
        check_column_names([tidy(name) for name in cells], Span(self.path))
        if not (rows := max(map(len, cells.values()), default=0)):
            raise error("no-rows", "the file has no rows", Span(self.path))
        places = Places.within(self.path, range(1, rows + 1))
        columns = [self._column(name, cells.pop(name), declared, places) for name in list(cells)]
        return Table(tuple(columns), places, notes=self._notes(columns))

    def _read_with(self, library: Any, file: IO[bytes], **options: Any) -> Any:
        raise NotImplementedError

    def _read_stored(self) -> tuple[dict[str, list[Any]], Any]:
        """Reads each column's cells, with none for a declared gap, and the declarations."""
        library = require("pyreadstat", "formats", f"reading a file of {self.maker}")
        options = {"output_format": "dict", "disable_datetime_conversion": True}
        options |= {"encoding": self.encoding} if self.encoding else {}
        with (
            open_seekable(self.path) as file,
            report_damaged_file(self.path, f"{self.maker}'s"),
            warnings.catch_warnings(action="ignore"),
        ):
            _, declared = self._read_with(library, file, metadataonly=True, **options)
            check_column_names(declared.column_names, Span(self.path))
            count = (declared.number_rows or 0) * len(declared.column_names)
            check_cell_count(count, self.path)
            if count > _MOST_CELLS_PER_BYTE * file.seek(0, 2):
                raise ValueError("it declares more rows than it can hold")
            file.seek(0)
            cells, declared = self._read_with(library, file, **options)
        return cells, declared

    def _column(self, name: str, cells: list[Any], declared: Any, places: Places) -> Column:
        kind, labels = declared.readstat_variable_types[name], declared.variable_value_labels
        if kind == "string":
            texts = [cell if isinstance(cell, str) else "" for cell in cells]
            named = {code: tidy(label) for code, label in labels.get(name, {}).items()}
            values: Array = np.array([named.get(text) or text for text in texts], object)
            return self.applied(column_from(tidy(name), values, places))
        values = self.without_codes(np.array(cells, np.float32 if kind == "float" else np.float64))
        pattern = declared.original_variable_types[name] or ""
        for formats, (unit, origin) in self.clocks.items():
            if re.fullmatch(formats, pattern):
                return self.applied(column_from(tidy(name), _times(values, unit, origin), places))
        if name not in labels:
            return self.applied(column_from(tidy(name), values, places))
        is_nominal = declared.variable_measure.get(name) == "nominal"
        return self._labelled_column(tidy(name), values, labels[name], is_nominal, places)

    def _labelled_column(
        self, name: str, values: Floats, labels: Mapping[Any, str], is_nominal: bool, places: Places
    ) -> Column:
        """Makes categories in their codes' order; or numbers, if only some have labels."""
        present, indexes = np.unique(values, return_inverse=True)
        codes = list(map(cell_to_text, present))
        uses = Counter(map(tidy, labels.values()))
        named = {
            cell_to_text(code): label if uses[label] == 1 else f"{label} ({cell_to_text(code)})"
            for code, label in zip(labels, map(tidy, labels.values()), strict=True)
            if label not in ("", "?")
        }
        are_categories = is_nominal or named.keys() >= set(codes) - {""}
        column = self.text_column(name, indexes, [named.get(x, x) for x in codes], places)
        words = _ValueLabels(
            column.vocabulary.spellings,
            are_categories,
            frozenset({"", *map(tidy, self.missing)}),
            codes={label: code for code, label in named.items()},
        )
        return _LabelledColumn(name, column.cells, places, vocabulary=words)

    def _notes(self, columns: list[Column]) -> tuple[Diagnostic, ...]:
        """Tells of labels among plain numbers, as they often mark an answer that is missing."""
        mixed = {
            column.name: labels[-1]
            for column in columns
            if isinstance(column, _LabelledColumn)
            and not (words := column.vocabulary).declared
            and (labels := [x for x in words.spellings if x in words.codes.keys() - words.missing])
        }
        if not mixed:
            return ()
        label = next(iter(mixed.values()))
        message = f"only some values of {listed([*mixed])} have labels, so they are read as numbers"
        advice = Advice(f"if {shown(label)} is no value, ", ReaderOption("missing", [label]))
        return (Diagnostic("partly-labelled", message, Span(self.path), advice, "note"),)


def _times(counts: Floats, unit: str, origin: str | None) -> Array:
    """Counts of a unit as dates, or as durations where there is no origin."""
    with np.errstate(invalid="ignore", over="ignore"):  # NaN becomes NaT
        counts = counts.astype(np.float64)
        if unit == "W":  # Stata's years have 52 weeks, the last of them long
            years, weeks = np.divmod(counts, 52)
            return np.asarray(_times(12 * years, "M", origin) + (7 * weeks).astype("m8[D]"))
        if unit in _MONTHS:
            months = np.datetime64(origin, "M") + (counts * _MONTHS[unit]).astype("m8[M]")
            return np.asarray(months, "M8[us]")
        whole, rest = np.divmod(counts, 1)  # apart, since a double lacks the digits for both
        lengths = whole.astype(f"m8[{unit}]") + np.rint(rest * _MICROSECONDS[unit]).astype("m8[us]")
    return np.asarray(np.datetime64(origin, "us") + lengths if origin else lengths)


class Spss(_StatisticsFile):
    """An SPSS file, with its value labels, missing values and dates."""

    maker: ClassVar = "SPSS"
    clocks: ClassVar = {
        r"([AEJS]?DATE|DATETIME|YMDHMS|QYR|MOYR|WKYR)[\d.]*": ("s", "1582-10-14"),
        r"[DM]?TIME[\d.]*": ("s", None),
    }

    def _read_with(self, library: Any, file: IO[bytes], **options: Any) -> Any:
        is_portable = _first_bytes(file) != b"$FL"
        if is_portable:
            options.pop("encoding", None)  # such a file spells out its own
        return (library.read_por if is_portable else library.read_sav)(file, **options)


class Stata(_StatisticsFile):
    """A Stata file, with its value labels, missing values and dates."""

    maker: ClassVar = "Stata"
    clocks: ClassVar = {
        r"%-?t[cC][Hh][Hh]:MM(:SS[.s]*)?(_?[AaPp][Mm])?": ("ms", None),
        r"%-?t[cC].*": ("ms", "1960-01-01"),
        r"%-?t?d.*": ("D", "1960-01-01"),
        **{f"%-?t{unit.lower()}.*": (unit, "1960-01") for unit in "WMQH"},
    }

    def _read_with(self, library: Any, file: IO[bytes], **options: Any) -> Any:
        return library.read_dta(file, **options)


@dataclass(frozen=True, kw_only=True)
class Sas(_StatisticsFile):
    """A SAS data set or transport file. `formats` is the catalogue that holds its value labels."""

    maker: ClassVar = "SAS"
    clocks: ClassVar = {
        r"(?i)(DATETIME|DATEAMPM|MDYAMPM|DT[A-Z]+|NLDATM[A-Z]*"
        r"|(E|B|IS)8601(D[NTXZ]|LX))[\d.]*": ("s", "1960-01-01"),
        r"(?i)(TIME|TIMEAMPM|TOD|HHMM|MMSS|HOUR|NLTIME?"
        r"|(E|B|IS)8601(T[MXZ]|LZ))[\d.]*": ("s", None),
        r"(?i)(DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|JULIAN|(E|B|IS)8601DA"
        r"|(WEEK|WORD)DAT[EX]|NLDATE[A-Z]*|EURDF(DD|DE|MY|WDX|WKX)|YEAR|MONTH|QTR|DAY|WEEKDAY"
        r"|DOWNAME|MONNAME|WEEK[UVW])[\d.]*": ("D", "1960-01-01"),
    }
    formats: Annotated[str | None, {"format": "file"}] = None

    def _read_with(self, library: Any, file: IO[bytes], **options: Any) -> Any:
        read = library.read_xport if _first_bytes(file) == b"HEA" else library.read_sas7bdat
        cells, declared = read(file, **options)
        if self.formats:
            with open_seekable(self.formats) as stream, report_damaged_file(self.formats, "SAS's"):
                stored = library.read_sas7bcat(stream, output_format="dict")[1].value_labels
            catalogue = {name.rstrip("."): labels for name, labels in stored.items()}
            declared.variable_value_labels = {
                name: catalogue[stem]
                for name, pattern in declared.original_variable_types.items()
                if (stem := (pattern or "").rstrip("0123456789.")) in catalogue
            }
        return cells, declared


def _first_bytes(file: IO[bytes]) -> bytes:
    """Gives the first three bytes, which tell a maker's two formats apart."""
    start = file.read(3)
    file.seek(0)
    return start
