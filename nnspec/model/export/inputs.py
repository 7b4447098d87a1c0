"""The leaves of an export's graph, which read one row's cells as the model reads a table's."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np

from nnspec.dataset import Lineage
from nnspec.dataset.crosses import Combinations
from nnspec.dataset.levels import TargetInversion
from nnspec.diagnostics import SpecError, error
from nnspec.encoding import Affine, Encoding, Field, Gap
from nnspec.encoding.forms import (
    CodeKey,
    OneHot,
    Piece,
    batch_key,
    build_batched_units,
    columns_of,
    split_form,
)
from nnspec.encoding.raw import build_dense_units, fill_gaps
from nnspec.formula import Formula
from nnspec.formula.node import as_number, constant, substitute, variable, variables
from nnspec.graph import Operation
from nnspec.graph.builder import apply, elementwise, join, reduce, row, take
from nnspec.graph.windows import Shape
from nnspec.model.export.steps import Absent, Kind, ProgramColumn, ReadCell, ReadLetter, ReadPicture
from nnspec.model.source import Source
from nnspec.plan import Calculated, Crossed, Data, Derived, Operand
from nnspec.table import MISSING, UNSEEN, Places, Style, TextColumn
from nnspec.table.labels import TRUTHS, index_casefolded_labels
from nnspec.table.numerals import ABSENT, MARKS, Mark, plain_number
from nnspec.table.options import GridOptions
from nnspec.wording import brief, tidy

_CASELESS = (*TRUTHS, *sorted(ABSENT))
_GAPS = {"": math.nan, "?": math.nan}

# A number that is 0 where it is missing, and whether it is; either may be the same in every row.
Known = tuple[Operation | float, Operation | float]


class CellInputs:
    """Builds the operations that read one row's raw cells and made columns, each only once.

    A format that `reads_text` applies the reader's options itself, and finds offsets in its dates.
    Each input's `withheld` labels are written nowhere, and so are read as unseen ones.
    """

    def __init__(
        self,
        encoding: Encoding,
        source: Source,
        data: Data,
        reads_text: bool = False,
        withheld: Mapping[str, frozenset[str]] | None = None,
    ) -> None:
        """Takes `data` with the made columns of the inputs, and of the levels that are answered."""
        self.encoding, self.source, self.reads_text = encoding, source, reads_text
        self.spellings = ColumnDescriber(source.options)
        self.withheld = withheld or {}
        self._trained = {field.name: field for field in encoding.fields}
        self.fields = dict(self._trained)
        for name, rare in self.withheld.items():
            kept = tuple(label for label in self.fields[name].categories if label not in rare)
            self.fields[name] = replace(self.fields[name], categories=kept)
        self.lineage = Lineage(data.derived)
        self._read_as_numbers = set(self.lineage.list_numeric_sources())
        self._compared_labels = self.lineage.compared_labels()
        # The fields that have the very cells of each of the data's columns.
        self._fields_of: dict[str | None, list[Field]] = {}
        for field in self.fields.values():
            self._fields_of.setdefault(self.lineage.original(field.name), []).append(field)
        self._crosses: dict[str, tuple[Crossed, Combinations]] = {}  # by the input's name
        self._crossed_labels: dict[str | None, list[str]] = {}  # by the data's column
        for field in self.fields.values():
            if cross := self.lineage.find_cross(field.name):
                self._crosses[field.name] = cross, (known := Combinations(cross, field.categories))
                for part, labels in zip(cross.sources, known.labels, strict=True):
                    self._crossed_labels.setdefault(self.lineage.original(part), []).extend(labels)
        self.columns = {
            name: self._describe_input_column(name) for name in self.lineage.origins(self.fields)
        }
        self._unfilled: dict[Operation, None] = {}  # gaps that `predict` fills from other rows
        # By a column and the rows back: its padded values further back, and which cells are empty.
        self._padded: dict[tuple[str, int], list[tuple[Operation, Operation]]] = {}
        self.offsets = {
            name: ProgramColumn(
                f"offset({name})", "offset", (), _GAPS, style=column.style, date=name
            )
            for name, column in self.columns.items()
            if column.kind == "date"
        }
        self._raw: Callable[[str, int], tuple[Operation, Operation]] = cache(
            self._build_value_and_gap_flag
        )
        self._filled, self._code = (
            cache(self._build_gap_filled_number),
            cache(self._build_label_code),
        )
        self._operand, self._offset = cache(self._read_operand), cache(self._read_utc_offset)

    def describe_picture(self, pixels: tuple[str, ...], shape: Shape) -> ProgramColumn | None:
        """Returns one picture input that stands for these pixel columns, or None.

        The columns must all be read in the same way, and be used for nothing else.
        """
        names = set(pixels)
        used = [name for made in self.lineage.derived for name in made.sources]
        used += [name for x in map(columns_of, self.encoding.forms) if len(x) > 1 for name in x]
        if not names <= self.columns.keys() or not names.isdisjoint(used):
            return None
        columns = [self.columns[name] for name in pixels]
        if len({(x.kind, repr(x.swaps)) for x in columns}) != 1 or columns[0].kind != "number":
            return None
        name = "picture"
        while name in self.columns:
            name += "_"
        return replace(columns[0], name=name, pixels=pixels, shape=shape)

    def units(self, picture: ProgramColumn | None = None) -> Operation:
        """Builds the network's input units. Those of a `picture` are worked out together."""
        pieces = [piece for form in self.encoding.forms for piece in split_form(form)]
        pixels = picture and _PictureRawValues(picture, self.fields)

        def is_pixel(piece: Piece) -> bool:
            if pixels and isinstance(piece, Affine | Gap):
                return columns_of(piece)[0] in pixels.places
            return False

        parts = []
        for (are_pixels, _), group in groupby(pieces, lambda x: (is_pixel(x), batch_key(x))):
            if pixels and are_pixels:
                parts.append(build_batched_units(list(group), pixels))
            else:
                parts += [build_batched_units([piece], self) for piece in group]
        return join("input", parts)

    def batched_units(self) -> Operation:
        """Builds the network's input units, with one operation for all the like columns."""
        pieces = [piece for form in self.encoding.forms for piece in split_form(form)]
        return build_dense_units(pieces, self, clips=False)

    def level(self, level: TargetInversion, forecast: Operation) -> Operation:
        """Builds the operation that recovers a column (say, a price) from its forecast change."""
        known = {level.target: (forecast, elementwise("no_forecast", np.isnan, forecast))}
        for made in level.inverses:
            if isinstance(made, Calculated):
                known[made.name] = self._build_let_column(made, 0, known)
            else:
                known[made.name] = known[made.sources[0]]
        value, absent = known[level.name]
        return elementwise(level.name, lambda x, no: fill_gaps(x, no == 1, np.nan), value, absent)

    def lacks_past(self) -> Operation | None:
        """Builds a flag that is 1 if a lagged cell is missing. Returns None if no lag needs one."""
        gaps = list(self._unfilled)
        return reduce("lacks_past", "max", join("earlier_gaps", gaps)) if gaps else None

    def numbers(self, names: Sequence[str]) -> Operation:
        """Builds these columns' numbers, with any gaps filled."""
        return _gather(
            names[0] if len({*names}) == 1 else "numbers", list(map(self._filled, names))
        )

    def list_idle_units(self) -> dict[int, float]:
        """Returns the one-hot input units of the withheld labels, each with its fixed value."""
        placed = zip(self.encoding.forms, self.encoding.form_units, strict=True)
        return {
            unit: form.off
            for form, units in placed
            if isinstance(form, OneHot) and (rare := self.withheld.get(form.column))
            for unit, label in zip(units, form.categories, strict=False)
            if label in rare
        }

    def gaps(self, names: Sequence[str]) -> Operation:
        """Builds, for each of these columns, 1 where it is missing."""
        return join(names[0], [self._raw(name, 0)[1] for name in names])

    def codes(self, keys: Sequence[CodeKey]) -> Operation:
        """Builds the codes of these categories or letters."""
        return _gather("codes", list(map(self._code, keys)))

    def _describe_input_column(self, name: str) -> ProgramColumn:
        for window in self.encoding.windows:
            if window.column == name:
                return ProgramColumn(name, "string", tuple(window.alphabet))
        fields = self._fields_of.get(name, [])
        styles = [field.style for field in fields if field.kind == "number"]
        if styles or name in self._read_as_numbers:
            largest = max((max(-field.low, field.high) for field in fields), default=1.0)
            style = self.source.styles.get(name, [*styles, Style()][0])
            return self.spellings.number(name, style, largest)
        labels = [label for field in fields for label in field.categories]
        labels += self._crossed_labels.get(name, [])
        compared = self._compared_labels.get(name, [])
        known = _make_text_column(compared, GridOptions("")).lookup(labels)
        new = (label for label, code in zip(compared, known, strict=True) if code == UNSEEN)
        trained = self.source.labels.get(name, ())
        twins = () if index_casefolded_labels(trained) else trained
        any_case = bool(trained) or any(not field.style.exact_case for field in fields)
        labels = [*dict.fromkeys([*labels, *new])]
        # Training's other labels may be people's names, so they stay only if they resemble these.
        matches = _make_text_column(twins, GridOptions("")).lookup(labels, True).tolist()
        alike = [label for label, code in zip(twins, matches, strict=True) if code != UNSEEN]
        return self.spellings.category(name, (*dict.fromkeys([*labels, *alike]),), any_case, twins)

    def _build_value_and_gap_flag(self, name: str, back: int) -> tuple[Operation, Operation]:
        """Builds operations for a column's value `back` rows earlier, and for its missing flag."""
        if (made := self.lineage.by_name.get(name)) is None:
            column, stem = self.columns[name], f"{name}_back{back}" if back else name
            raw, absent = _build_cell_read(stem, column, back)
            is_swapped = not self.reads_text and column.kind != "category"
            return _apply_reader_options(stem, column, raw, absent) if is_swapped else (raw, absent)
        if isinstance(made, Calculated):
            return self._build_let_column(made, back, {})
        assert isinstance(made, Derived)  # a cross has only a code
        if made.padded:
            return self._build_padded_lag(made, back)
        earlier, no_earlier = self._raw(made.source, back + made.steps)
        if made.fill != "none":
            self._unfilled[self._build_missing_flag(made.source, earlier, no_earlier)] = None
        if made.operation != "change":
            return earlier, no_earlier
        later, no_later = self._raw(made.source, back)
        change = elementwise(name, np.subtract, later, earlier)
        offsets = *self._offset(made.source, back), *self._offset(made.source, back + made.steps)
        if isinstance(offsets[0], Operation):
            change = elementwise(name, _correct_days_for_utc_offsets, change, *offsets)
        return change, elementwise(f"{name}_missing", np.maximum, no_later, no_earlier)

    def _build_padded_lag(self, made: Derived, back: int) -> tuple[Operation, Operation]:
        """Builds a padded lag's value and missing flag. Empty rows stand before a series' start."""
        lags = self._padded.setdefault((made.source, back), [self._raw(made.source, back + 1)])
        self._unfilled[lags[0][1]] = None
        while len(lags) < made.steps:
            nearer, no_nearer = lags[-1]
            value, absent = self._raw(made.source, back + len(lags) + 1)
            stem = f"{brief(made.source, 30)}_padded{len(lags) + 1}"
            self._unfilled[elementwise(f"{stem}_gap", np.greater, no_nearer, absent)] = None
            lags.append((elementwise(stem, _replace_where_flagged, value, absent, nearer), absent))
        return lags[made.steps - 1][0], lags[0][1]

    def _find_category_column(self, name: str) -> ProgramColumn | None:
        """Returns the category column that `name` is, or is a lag of, and else None."""
        column = self.columns.get(self.lineage.original(name) or "")
        return column if column and column.kind == "category" else None

    def _build_missing_flag(self, name: str, raw: Operation, absent: Operation) -> Operation:
        if column := self._find_category_column(name):
            return elementwise(f"{raw.name}_gap", np.equal, raw, column.missing)
        return absent

    def _build_let_column(
        self, made: Calculated, back: int, known: Mapping[str, Known], is_offset: bool = False
    ) -> tuple[Any, Any]:
        """Builds a `let` column's value (or UTC offset) and its flag for a missing value.

        The columns in `known` are not read from cells. An offset that reads no cell is a float.
        """
        operands: dict[str, Operation | float] = {}
        for number, operand in enumerate(made.operands):
            pair: Known | None = known.get(operand.column)
            pair = (0.0, 1.0) if pair and operand.part else pair or self._operand(operand, back)
            operands[f"x{number}"], operands[f"gap{number}"] = pair
        given = {name: x for name, x in operands.items() if isinstance(x, Operation)}
        fixed = {variable(k): constant(x) for k, x in operands.items() if isinstance(x, float)}
        formula = Formula.from_json(made.formula)

        def output(name: str, title: str) -> Operation | float:
            node = as_number(substitute(formula.outputs[name], fixed))
            if is_offset and not node.varies:
                return float(Formula({"value": node})()["value"])
            read = {key: given[key] for key in sorted(variables(node))} or given
            return apply(title, Formula({"value": node}), read)

        stem = brief(made.name, 30) + "_offset" * is_offset
        value, gap = ("offset", "no_offset") if is_offset else ("value", "gap")
        return output(value, stem), output(gap, f"{stem}_missing")

    def _read_utc_offset(self, name: str, back: int) -> Known:
        made = self.lineage.by_name.get(name)
        if isinstance(made, Derived) and made.operation != "change":
            return self._offset(made.source, back + made.steps)
        if isinstance(made, Calculated) and "offset" in made.formula["outputs"]:
            return self._build_let_column(made, back, {}, is_offset=True)
        if (column := self.offsets.get(name)) is None:
            return 0.0, 1.0
        if not self.reads_text and column.zone in (None, "utc", "gmt"):
            return 0.0, float(column.zone is None)
        stem = f"{name}_offset" + f"_back{back}" * bool(back)
        return _zero_if_missing(stem, *_build_cell_read(stem, column, back))

    def _read_operand(self, operand: Operand, back: int) -> Known:
        if operand.part == "offset":
            return self._offset(operand.column, back)
        name, (raw, absent) = brief(operand.column, 30), self._raw(operand.column, back)
        if operand.part == "digits":
            message = f"an export cannot compare `{name}` exactly: its numbers are too long"
            raise error("export-limit", message, help="make the comparison a column of the data")
        if operand.label is None:
            return _zero_if_missing(name, raw, absent)
        if (column := self._find_category_column(operand.column)) is None:
            message = f"an export cannot read `{name}` both as a number and as text"
            advice = "name that text in the reader's `missing`"
            if operand.label.lstrip("-").isdigit():
                advice = "leave it out of the inputs, or encode it with `onehot`"
            raise error("export-limit", message, help=advice)
        [code] = _make_text_column([operand.label], GridOptions("")).lookup(column.labels).tolist()
        is_label = elementwise(f"{name}_is", np.equal, raw, code)
        return is_label, elementwise(f"{name}_missing", np.equal, raw, column.missing)

    def _build_gap_filled_number(self, name: str) -> Operation:
        (raw, absent), fill = self._raw(name, 0), self.fields[name].fill
        return elementwise(f"{name}_filled", lambda x, no: fill_gaps(x, no == 1, fill), raw, absent)

    def _build_label_code(self, name: CodeKey) -> Operation:
        """Builds the index of a letter, or of a label among the categories seen in training."""
        if not isinstance(name, str):
            string, offset = name
            stem = f"{string}_{'before' if offset < 0 else 'after' if offset else 'letter'}"
            stem += str(abs(offset) or "")
            return ReadLetter(stem, 1, column=self.columns[string], offset=offset)
        if name in self._crosses:
            code = self._build_cross_code(name, *self._crosses[name])
        else:
            code = self._build_category_code(self.fields[name])
        if not (rare := self.withheld.get(name)):
            return code
        labels = self._trained[name].categories
        kept = [place for place, label in enumerate(labels) if label not in rare]
        return row(f"{name}_index", [*kept, len(labels), len(labels) + 1], code)

    def _build_cross_code(self, name: str, cross: Crossed, known: Combinations) -> Operation:
        """Builds the index of a row's combination, by comparing its parts with each known one's."""
        matches, exact = [], Style(exact_case=True)
        parts = zip(cross.sources, cross.are_numbers, known.labels, known.parts, strict=True)
        for part, is_number, labels, values in parts:
            if is_number:
                gaps = np.isinf(values)
                cell = _zero_if_missing(brief(part, 30), *self._raw(part, 0))
                given = *cell, np.where(gaps, 0, values), gaps.astype(float)
                matches.append(elementwise(f"{name}_is", _is_same_cell, *given))
            else:
                code = self._build_category_code(Field(part, "category", labels, style=exact))
                matches.append(elementwise(f"{name}_is", np.equal, code, values))
        hits = elementwise(f"{name}_hits", lambda *flags: sum(flags) == len(flags), *matches)
        is_known, place = reduce(f"{name}_known", "max", hits), reduce(f"{name}_at", "argmax", hits)
        if len(known.codes) < known.unseen:
            place = row(f"{name}_place", known.codes, place)
        found = place, is_known, known.unseen
        return elementwise(f"{name}_code", lambda at, hit, no: np.where(hit == 1, at, no), *found)

    def _build_category_code(self, field: Field) -> Operation:
        name = field.name
        coded = ProgramColumn(name, "category", field.categories)
        value, absent = self._raw(name, 0)
        if (column := self._find_category_column(name)) is None:
            numbers = [plain_number(label) for label in coded.labels] or [math.nan]
            hits = elementwise(f"{name}_is", np.equal, value, numbers)

            def choose(gone: Any, any_hit: Any, first: Any) -> Any:
                code = np.where(any_hit == 1, first, coded.unseen)
                return np.where(gone == 1, coded.missing, code)

            is_known = reduce(f"{name}_known", "max", hits)
            place = reduce(f"{name}_first", "argmax", hits)
            return elementwise(f"{name}_code", choose, absent, is_known, place)
        if coded.labels == column.labels:
            return value
        indexes = field.indexes(_make_text_column(column.labels, GridOptions(""))).tolist()
        known = [
            coded.codes.get(label, coded.unseen if index < 0 else index)
            for label, index in zip(column.labels, indexes, strict=True)
        ]
        return row(f"{name}_code", [*known, coded.missing, coded.unseen], value)


class _PictureRawValues:
    """Gives the raw values of a picture's columns, from the one array that holds them all."""

    def __init__(self, picture: ProgramColumn, fields: Mapping[str, Field]) -> None:
        self.places = {name: place for place, name in enumerate(picture.pixels)}
        raw = ReadPicture("picture", len(picture.pixels), column=picture)
        is_nan = elementwise("picture_missing", np.isnan, raw)
        value, self.absent = _apply_reader_options("picture", picture, raw, is_nan)
        fills = [fields[name].fill for name in picture.pixels]
        if self.absent is is_nan:  # one formula is the quicker
            self.filled = elementwise(
                "filled", lambda x, fill: np.where(x == x, x, fill), value, fills
            )
        else:
            self.filled = elementwise("filled", _replace_where_flagged, value, self.absent, fills)

    def numbers(self, names: Sequence[str]) -> Operation:
        """Picks the named pixels out of the picture, with their gaps filled."""
        return take(self.filled, [self.places[name] for name in names])

    def gaps(self, names: Sequence[str]) -> Operation:
        return take(self.absent, [self.places[name] for name in names])

    def codes(self, keys: Sequence[CodeKey]) -> Operation:
        raise NotImplementedError("a picture has only numbers")


def _gather(name: str, cells: Sequence[Operation]) -> Operation:
    """Joins some cells' values, reading each only once however often it recurs."""
    places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
    return take(join(name, list(places)), [places[cell] for cell in cells])


def _is_same_cell(value: Any, is_gap: Any, other: Any, is_other_gap: Any) -> Any:
    return (value == other) & (is_gap == is_other_gap)


def _correct_days_for_utc_offsets(
    days: Any, later: Any, no_later: Any, earlier: Any, no_earlier: Any
) -> Any:
    """Corrects the days between two dates for their offsets from UTC, if both have one."""
    return days - np.where(no_later + no_earlier > 0, 0, later - earlier) / 24


def _build_cell_read(name: str, column: ProgramColumn, back: int) -> tuple[Operation, Operation]:
    raw = ReadCell(f"{name}_raw", 1, column=column, back=back)
    return raw, Absent(f"{name}_missing", 1, column=column, back=back)


def _zero_if_missing(name: str, raw: Operation, absent: Operation) -> Known:
    return elementwise(f"{name}_known", lambda x, no: fill_gaps(x, no == 1, 0), raw, absent), absent


def _apply_reader_options(
    name: str, column: ProgramColumn, raw: Operation, absent: Operation
) -> tuple[Operation, Operation]:
    """Builds a number and whether it is missing, after the reader's `missing` and `replace`."""
    value, gone = raw, absent
    if math.isfinite(blank := column.spellings[""]):
        value = elementwise(
            f"{name}_read", lambda x, no: _replace_where_flagged(x, no, blank), raw, absent
        )
        gone = elementwise(f"{name}_gone", lambda no: no < 0, absent)
    for old, new in column.swaps.items():
        given = raw, absent, old
        hit = elementwise(f"{name}_named", lambda x, no, number: (no == 0) & (x == number), *given)
        if math.isnan(new):
            gone = elementwise(f"{name}_gone", np.maximum, gone, hit)
        else:
            value = elementwise(f"{name}_read", _replace_where_flagged, value, hit, new)
    return value, gone


def _replace_where_flagged(value: Any, is_named: Any, number: Any) -> Any:
    return np.where(is_named == 1, number, value)


class ColumnDescriber:
    """Describes an export's columns, with what the reader's `missing` and `replace` do to cells."""

    def __init__(self, options: GridOptions) -> None:
        self.options = options
        self.missing = [tidy(text) for text in self.options.missing]
        self.named = ["", "?", *self.missing, *(tidy(old) for old, _ in self.options.replace)]
        self._describe_style = cache(self._describe_number_column)  # thousands of pixels share one

    def number(self, name: str, style: Style, largest: float) -> ProgramColumn:
        """Returns a number column, with the value of each text in `missing` or `replace`."""
        return replace(self._describe_style(style), name=name, largest=largest)

    def _describe_number_column(self, style: Style) -> ProgramColumn:
        texts: dict[str, float] = {}
        values: dict[float, float] = {}
        for text in self.named:
            texts[text] = meant = _parse_cell_number(text, style, self.options)
            written = _parse_cell_number(text, style, GridOptions("", decimal=self.options.decimal))
            value = written if math.isfinite(written) else plain_number(text)
            if math.isfinite(value) and value != meant and not math.isinf(meant):
                values[value] = meant
        options, kind = self.options, _choose_column_kind(style)
        column = ProgramColumn("", kind, spellings=texts, swaps=values, style=style)
        if style.is_date:
            stated = replace(
                style,
                zone=options.zone or style.zone,
                dates=options.dates or style.dates,
                first_year=options.first_year or style.first_year,
                short_periods=style.short_periods or bool(options.first_year),
            )
            return replace(column, style=stated)
        marks = {mark: self._find_decimal_mark(mark, style) for mark in MARKS}
        return replace(column, marks=marks, stated_mark=options.decimal)

    def _find_decimal_mark(self, shown: Mark, style: Style) -> Mark | None:
        """Returns the decimal mark by which a number like 2.400 is read, or None if in doubt."""
        value = _parse_cell_number(f"2{shown}400", style, self.options)
        other: Mark = "," if shown == "." else "."
        return shown if value == 2.4 else other if value == 2400 else None

    def category(
        self, name: str, labels: tuple[str, ...], any_case: bool, others: Sequence[str] = ()
    ) -> ProgramColumn:
        """Describes a column of labels, with every spelling that stands for one.

        Any `others` of training count as unseen, but have a say in which spellings are alike.
        """
        blank, every = ProgramColumn(name, "category", labels), [*dict.fromkeys([*labels, *others])]

        def codes(texts: Sequence[str]) -> list[int]:
            special = {MISSING: blank.missing, UNSEEN: blank.unseen}
            matches = _make_text_column(texts, self.options).lookup(every, any_case).tolist()
            return [special.get(x, x) if x < len(labels) else blank.unseen for x in matches]

        numbers = [plain_number(text.replace(",", ".")) for text in (*labels, *self.missing)]
        numbers += TRUTHS.values()
        probes: dict[float | str, str] = {x: f"{x:.17e}" for x in numbers if not math.isnan(x)}
        probes |= {word: word.title().swapcase() for word in _CASELESS}
        matches = zip(probes, codes([*probes.values()]), strict=True)
        alike = {key: code for key, code in matches if code != blank.unseen}
        for word, index in index_casefolded_labels(every if any_case else ()).items():
            if word != word.upper():  # Python looks up one form, and a spreadsheet the other
                alike |= dict.fromkeys((word, labels[index].lower()), index)
        named = dict(zip(self.named, codes(self.named), strict=True))
        return ProgramColumn(name, "category", labels, spellings=named, alike=alike)


def _choose_column_kind(style: Style) -> Kind:
    if style.is_date or style.is_time:
        return "date" if style.is_date else "time"
    return "share" if style.sign == "%" else "number"


def _make_text_column(texts: Sequence[str], options: GridOptions) -> TextColumn:
    rows = np.arange(len(texts))
    return options.text_column("", rows, texts, Places.within("", rows))


def _parse_cell_number(text: str, style: Style, options: GridOptions) -> float:
    """Returns a cell's number: NaN if it is missing, and infinity if it is refused."""
    try:
        return float(_make_text_column([text], options).numbers(style)[0])
    except SpecError:
        return math.inf
