"""The leaves of an export's graph, which read one row's cells as the model reads a table's."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from nnspec.encoding import Encoding, Field
from nnspec.encoding.forms import CodeKey, pieces_of, units_of
from nnspec.encoding.raw import filled
from nnspec.graph import Operation
from nnspec.graph.builder import elementwise, join, reduce, row
from nnspec.model.export.spellings import Spellings
from nnspec.model.export.steps import Absent, Letter, ProgramColumn, Read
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
        self._raw: Callable[[str, int], tuple[Operation, Operation]] = cache(self._read)
        self._filled, self._code = cache(self._fill), cache(self._classify)

    def units(self) -> Operation:
        pieces = [piece for form in self.encoding.forms for piece in pieces_of(form)]
        return join("input", [units_of([piece], self) for piece in pieces])

    def numbers(self, names: Sequence[str]) -> Operation:
        return join(names[0], list(map(self._filled, names)))

    def gaps(self, names: Sequence[str]) -> Operation:
        return join(names[0], [self._raw(name, 0)[1] for name in names])

    def codes(self, keys: Sequence[CodeKey]) -> Operation:
        return join("codes", list(map(self._code, keys)))

    def _lineage(self, name: str) -> list[str]:
        """A column, what it is derived from, and so on to a column of the data."""
        names = [name]
        while names[-1] in self.derived:
            names.append(self.derived[names[-1]].source)
        return names

    def _column(self, name: str, fields: list[Field]) -> ProgramColumn:
        for window in self.encoding.windows:
            if window.column == name:
                return ProgramColumn(name, "string", tuple(window.alphabet))
        if any(field.kind == "number" or self.source.is_change(field.name) for field in fields):
            styles = [
                f.style for f in fields if f.kind == "number" and not self.source.is_change(f.name)
            ]
            return self.spellings.number(name, self.source.styles.get(name, [*styles, Style()][0]))
        labels = dict.fromkeys(label for field in fields for label in field.categories)
        return self.spellings.category(name, tuple(labels))

    def _read(self, name: str, back: int) -> tuple[Operation, Operation]:
        """A value some rows back, and whether it is missing."""
        if name not in self.derived:
            column, stem = self.columns[name], f"{name}_back{back}" if back else name
            read = (
                Read(f"{stem}_raw", 1, column=column, back=back),
                Absent(f"{stem}_missing", 1, column=column, back=back),
            )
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

    def _fill(self, name: str) -> Operation:
        (raw, absent), fill = self._raw(name, 0), self.fields[name].fill
        return elementwise(f"{name}_filled", lambda x, no: filled(x, no == 1, fill), raw, absent)

    def _classify(self, name: CodeKey) -> Operation:
        """The code among the field's own categories, which may be fewer than its column's."""
        if not isinstance(name, str):
            string, offset = name
            stem = f"{string}_{'before' if offset < 0 else 'after' if offset else 'letter'}"
            return Letter(
                f"{stem}{abs(offset) or ''}", 1, column=self.columns[string], offset=offset
            )
        own = ProgramColumn(name, "category", self.fields[name].categories)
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


def _swapped(
    name: str, column: ProgramColumn, raw: Operation, absent: Operation
) -> tuple[Operation, Operation]:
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
