"""The fitted encoding of a whole table."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from nnspec.arrays import Array, Floats, Indexes
from nnspec.diagnostics import error
from nnspec.encoding.actual import actual_values
from nnspec.encoding.decoders import Decoder
from nnspec.encoding.examples import Examples
from nnspec.encoding.forms import Form, Values, Window, columns_of
from nnspec.table import Style, Table
from nnspec.table.column import strings_of

LARGEST_UNIT = 1e15  # leaves a single-precision network room to answer
_CELLS_AT_ONCE = 2**23
_LEAST_ROWS, _MOST_ROWS = 60, 8000  # a power of two would make the units collide in the cache


@dataclass(frozen=True)
class Field:
    """How an input column is read, and what its training rows held."""

    name: str
    kind: Literal["number", "category", "string"]  # a string is read through a window
    categories: tuple[str, ...] = ()
    fill: float = 0.0  # the training median, which stands for a missing number
    low: float = 0.0
    high: float = 0.0
    style: Style = Style()  # noqa: RUF009 (frozen)
    has_gaps: bool = False


@dataclass(frozen=True)
class Output:
    """A target and its units."""

    name: str
    columns: tuple[str, ...]  # several for `as winner`
    kind: Literal["number", "category"]
    classes: tuple[str, ...]
    decoder: Decoder
    start: int = 0  # its first output unit
    style: Style = Style()  # noqa: RUF009 (frozen)
    string_labels: bool = False  # the classes were given as strings, even if they look like numbers

    @property
    def units(self) -> range:
        return range(self.start, self.start + self.decoder.units)


@dataclass(frozen=True)
class Encoding:
    fields: tuple[Field, ...]
    forms: tuple[Form, ...]  # their units stand side by side, in this order
    targets: tuple[Output, ...]

    @cached_property
    def form_units(self) -> list[range]:
        edges = accumulate((len(form.names) for form in self.forms), initial=0)
        return [range(start, stop) for start, stop in pairwise(edges)]

    @cached_property
    def unit_names(self) -> tuple[str, ...]:
        return tuple(name for form in self.forms for name in form.names)

    @property
    def input_size(self) -> int:
        return len(self.unit_names)

    @property
    def output_size(self) -> int:
        return self.targets[-1].units.stop

    @cached_property
    def input_units(self) -> dict[str, range]:
        """Each column's units. Columns that are encoded together share theirs."""
        found: dict[str, range] = {}
        for form, units in zip(self.forms, self.form_units, strict=True):
            for name in columns_of(form):
                found[name] = range(found.get(name, units).start, units.stop)
        return {field.name: found.get(field.name, range(0)) for field in self.fields}

    @cached_property
    def windows(self) -> tuple[Window, ...]:
        return tuple(form for form in self.forms if isinstance(form, Window))

    def starts(self, table: Table) -> Indexes | None:
        """With a window: where each row's examples begin, and then their number."""
        if not self.windows:
            return None
        first, *others = (table[window.column] for window in self.windows)
        lengths = [len(string) for string in strings_of(first)]
        for column in others:
            strings_of(column, lengths)
        return np.cumsum([0, *lengths])

    def encode_inputs(self, table: Table, dtype: DTypeLike = np.float64) -> Floats:
        """Examples × input units. Columns match by name, and are read with the training types."""
        table = table.select([field.name for field in self.fields])
        starts = self.starts(table)
        inputs = np.empty((len(table) if starts is None else starts[-1], self.input_size), dtype)
        done = 0
        for block in self._blocks(table, len(inputs)):
            values = self._values(block)
            count = len(block) if starts is None else next(iter(values.windows.values())).shape[1]
            units = np.empty((self.input_size, count), dtype)
            with np.errstate(all="ignore"):
                for form, place in zip(self.forms, self.form_units, strict=True):
                    units[place.start : place.stop] = form.apply(values)
            inputs[done : done + count] = self._bounded(units, block).T
            done += count
        return inputs

    def examples(self, table: Table, dtype: DTypeLike = np.float64) -> Examples:
        """Inputs and targets. Every row must have its targets."""
        starts = self.starts(table)
        actual = np.column_stack([actual_values(table, target, starts) for target in self.targets])
        targets = self.encode_targets(actual, dtype)
        return Examples(self.encode_inputs(table, dtype), targets, actual, starts)

    def encode_targets(self, actual: Floats, dtype: DTypeLike = np.float64) -> Floats:
        codes = [t.decoder.encode(values) for t, values in zip(self.targets, actual.T, strict=True)]
        bounded = [np.clip(code, -LARGEST_UNIT, LARGEST_UNIT) for code in codes]
        return np.ascontiguousarray(np.hstack(bounded), dtype)

    def _blocks(self, table: Table, examples: int) -> Iterator[Table]:
        """Few enough rows at a time for their units to be turned on their side in the cache."""
        cells_per_row = max(1, self.input_size * examples // max(1, len(table)))
        step = min(_MOST_ROWS, max(_LEAST_ROWS, _CELLS_AT_ONCE // cells_per_row))
        return table.chunks(step)

    def _values(self, table: Table) -> Values:
        starts = self.starts(table)
        rows = slice(None) if starts is None else np.repeat(np.arange(len(table)), np.diff(starts))
        numbers, gaps, indexes = {}, {}, {}
        for field, column in zip(self.fields, table.columns, strict=True):
            if field.kind == "number":
                values = column.numbers(field.style)[rows]
                gaps[field.name] = np.isnan(values)
                numbers[field.name] = _filled(values, gaps[field.name], field.fill)
            elif field.kind == "category":
                indexes[field.name] = column.lookup(field.categories)[rows]
        windows = {w.column: w.symbols(strings_of(table[w.column])) for w in self.windows}
        return Values(numbers, gaps, indexes, windows)

    def _bounded(self, units: Floats, table: Table) -> Floats:
        if not units.size or -LARGEST_UNIT <= units.min() <= units.max() <= LARGEST_UNIT:
            return units
        if np.isnan(units).any():
            unit, row = np.argwhere(np.isnan(units))[0]
            span = table.span if self.windows else table.places.span(row)
            message = f"the encoder of `{self.unit_names[unit]}` has no value for this row"
            raise error("unencodable", message, span)
        return np.clip(units, -LARGEST_UNIT, LARGEST_UNIT, out=units)

    def to_json(self) -> dict[str, Any]:
        from nnspec.encoding.stored import store

        return dict(store(self))

    @staticmethod
    def from_json(stored: Any) -> Encoding:
        """Raises ValueError for anything that `to_json` could not have written."""
        from nnspec.encoding.stored import restore

        return restore(stored)


def _filled(values: Floats, gaps: Array, fill: float) -> Floats:
    return np.where(gaps, fill, values) if gaps.any() else values


def side_by_side(targets: list[Output]) -> tuple[Output, ...]:
    starts = accumulate((target.decoder.units for target in targets), initial=0)
    return tuple(replace(t, start=start) for t, start in zip(targets, starts, strict=False))
