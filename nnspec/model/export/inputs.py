"""The steps from raw values to the network's input units."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from nnspec.encoding import Affine, Encoding, Field, Form, Gap, Lookup, OneHot, Window
from nnspec.model.export.builder import curve, dense, elementwise, indicate, join, plus, reduce, row
from nnspec.model.export.spellings import Spellings
from nnspec.model.export.steps import Absent, Column, Letter, Read, Vector
from nnspec.model.source import Source
from nnspec.table import Style
from nnspec.table.numerals import plain_number


class Inputs:
    """Its methods are cached, so that each value is one step however many forms read it."""

    def __init__(self, encoding: Encoding, source: Source, swaps: bool) -> None:
        self.encoding, self.source, self.swaps = encoding, source, swaps
        self.spellings = Spellings(source.options)
        self.fields = {field.name: field for field in encoding.fields}
        self.derived = {column.name: column for column in source.derived}
        groups: dict[str, list[Field]] = {}
        for field in encoding.fields:
            groups.setdefault(self._lineage(field.name)[-1], []).append(field)
        self.columns = {name: self._column(name, fields) for name, fields in groups.items()}
        self._raw: Callable[[str, int], tuple[Vector, Vector]] = cache(self._read)
        self._filled, self._code = cache(self._fill), cache(self._classify)

    def units(self) -> Vector:
        return join("input", [each for form in self.encoding.forms for each in self._form(form)])

    def _lineage(self, name: str) -> list[str]:
        """A column, what it is derived from, and so on to a column of the data."""
        names = [name]
        while names[-1] in self.derived:
            names.append(self.derived[names[-1]].source)
        return names

    def _column(self, name: str, fields: list[Field]) -> Column:
        for window in self.encoding.windows:
            if window.column == name:
                return Column(name, "string", tuple(window.alphabet))
        if any(field.kind == "number" or self.source.is_change(field.name) for field in fields):
            styles = [
                f.style for f in fields if f.kind == "number" and not self.source.is_change(f.name)
            ]
            return self.spellings.number(name, self.source.styles.get(name, [*styles, Style()][0]))
        labels = dict.fromkeys(label for field in fields for label in field.categories)
        return self.spellings.category(name, tuple(labels))

    def _read(self, name: str, back: int) -> tuple[Vector, Vector]:
        """A value some rows back, and whether it is missing."""
        if name not in self.derived:
            column, stem = self.columns[name], f"{name}_back{back}" if back else name
            read = Read(f"{stem}_raw", 1, column, back), Absent(f"{stem}_missing", 1, column, back)
            return (
                _swapped(stem, column, *read) if self.swaps and column.kind != "category" else read
            )
        made = self.derived[name]
        earlier, no_earlier = self._raw(made.source, back + made.steps)
        if made.operation == "lag":
            return earlier, no_earlier
        later, no_later = self._raw(made.source, back)
        return (
            elementwise(name, np.subtract, later, earlier),
            elementwise(f"{name}_missing", np.maximum, no_later, no_earlier),
        )

    def _fill(self, name: str) -> Vector:
        fill = self.fields[name].fill
        return elementwise(
            f"{name}_filled", lambda x, absent: np.where(absent == 1, fill, x), *self._raw(name, 0)
        )

    def _classify(self, name: str) -> Vector:
        """The code among the field's own categories, which may be fewer than its column's."""
        own = Column(name, "category", self.fields[name].categories)
        column, (value, absent) = self.columns[self._lineage(name)[-1]], self._raw(name, 0)
        if column.kind != "category":
            numbers = [plain_number(label) for label in own.labels]
            hits = elementwise(f"{name}_is", np.equal, value, numbers)
            return elementwise(
                f"{name}_code",
                lambda gone, any_hit, first: np.where(
                    gone == 1, own.missing, np.where(any_hit == 1, first, own.unseen)
                ),
                absent,
                reduce(f"{name}_known", "max", hits),
                reduce(f"{name}_first", "argmax", hits),
            )
        if own.labels == column.labels:
            return value
        codes = own.codes
        table = [
            *(codes.get(label, own.unseen) for label in column.labels),
            own.missing,
            own.unseen,
        ]
        return row(f"{name}_code", table, value)

    def _form(self, form: Form) -> list[Vector]:
        match form:
            case Affine():
                return [self._affine(form)]
            case Gap(name):
                return [self._raw(name, 0)[1]]
            case OneHot(name, _, off, on):
                return [indicate(f"{name}_is", self._code(name), len(form.names), off, on)]
            case Lookup(name, _, codes, neutral):
                return [row(f"{name}_units", [*codes, neutral, neutral], self._code(name))]
            case Window(name, width, alphabet):
                column, reach = self.columns[name], width // 2
                letters = (
                    Letter(f"{name}_letter{place + 1}", 1, column, place - reach)
                    for place in range(width)
                )
                return [indicate(f"{each.name}_is", each, len(alphabet)) for each in letters]

    def _affine(self, form: Affine) -> Vector:
        def bent(x: Any) -> Any:
            return curve(form.curve, x) if form.curve else x

        name = f"{form.columns[0]}_{form.label or 'scaled'}"
        values = [self._filled(column) for column in form.columns]
        if len(values) == 1:
            return elementwise(
                name,
                lambda x, weight, offset: bent(plus(plus(x, -form.centres[0]) * weight, offset)),
                values[0],
                form.weights,
                form.offsets,
            )
        centred = elementwise(f"{name}_centred", np.subtract, join(name, values), form.centres)
        mixed = dense(f"{name}_mixed", np.array(form.weights), np.array(form.offsets), centred)
        return elementwise(name, bent, mixed)


def _swapped(name: str, column: Column, raw: Vector, absent: Vector) -> tuple[Vector, Vector]:
    """A number and whether it is missing, after the reader's `missing` and `replace`."""
    value, gone = raw, absent
    if math.isfinite(blank := column.spellings[""]):
        value = elementwise(f"{name}_read", lambda x, no: np.where(no == 1, blank, x), raw, absent)
        gone = elementwise(f"{name}_gone", lambda no: no < 0, absent)
    for old, new in column.swaps.items():
        hit = elementwise(
            f"{name}_named", lambda x, no, own: (no == 0) & (x == own), raw, absent, old
        )
        if math.isnan(new):
            gone = elementwise(f"{name}_gone", np.maximum, gone, hit)
        else:
            value = elementwise(
                f"{name}_read", lambda x, yes, own: np.where(yes == 1, own, x), value, hit, new
            )
    return value, gone
