"""The fitted encoding of a whole table."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import DTypeLike

from nnspec.arrays import Floats, Indexes
from nnspec.diagnostics import error
from nnspec.encoding.decoders import Winner
from nnspec.encoding.examples import Bind, Encoded, Examples, Units
from nnspec.encoding.forms import (
    Field,
    Form,
    Indicators,
    LearntLookup,
    Piece,
    ScaledPast,
    Selection,
    Window,
    columns_of,
    split_form,
)
from nnspec.encoding.own_scale import measures_input
from nnspec.encoding.raw import RawColumns, build_input_units, clip_units
from nnspec.encoding.targets import Output, actual_values
from nnspec.graph import Operation
from nnspec.graph.builder import elementwise, join, part
from nnspec.graph.operations import Input
from nnspec.table import Table
from nnspec.table.column import texts_of_lengths

LEAST_ONE_HOT = 6  # a narrower code is cheaper to multiply than to look up


@dataclass(frozen=True)
class Encoding:
    fields: tuple[Field, ...]
    forms: tuple[Form, ...]  # their units stand side by side, in this order
    targets: tuple[Output, ...]

    @cached_property
    def form_units(self) -> list[range]:
        edges = accumulate((form.size for form in self.forms), initial=0)
        return [range(start, stop) for start, stop in pairwise(edges)]

    @cached_property
    def unit_names(self) -> tuple[str, ...]:
        return tuple(name for form in self.forms for name in form.names)

    @cached_property
    def input_size(self) -> int:
        return sum(form.size for form in self.forms)

    @property
    def output_size(self) -> int:
        return self.targets[-1].units.stop

    @cached_property
    def input_units(self) -> dict[str, range]:
        """Gives each column's range of input units. Columns encoded together share a range."""
        spans: dict[str, range] = {}
        for form, units in zip(self.forms, self.form_units, strict=True):
            for name in columns_of(form):
                spans[name] = range(spans[name].start, units.stop) if name in spans else units
        nothing = range(0)
        return {field.name: spans.get(field.name, nothing) for field in self.fields}

    @cached_property
    def windows(self) -> tuple[Window, ...]:
        return tuple(form for form in self.forms if isinstance(form, Window))

    @cached_property
    def selected_columns(self) -> tuple[str, ...]:
        """Gives the columns of which only some values have a unit."""
        return tuple(form.column for form in self.forms if isinstance(form, Selection))

    @cached_property
    def own_scale_columns(self) -> frozenset[str]:
        """Gives the columns that are put on their series' own scale, and so may have any size."""
        return frozenset(
            x for form in self.forms if isinstance(form, ScaledPast) for x in form.columns
        )

    @cached_property
    def learnt(self) -> tuple[LearntLookup, ...]:
        return tuple(form for form in self.forms if isinstance(form, LearntLookup))

    @cached_property
    def learnt_places(self) -> Indexes:
        """Gives the places of the `learnt` forms' units among the `numbers` of the input units."""
        placed = zip(self.forms, self.form_units, strict=True)
        units = [unit for form, run in placed if isinstance(form, LearntLookup) for unit in run]
        return np.searchsorted(self.units.plain, units)

    def starts(self, table: Table) -> Indexes | None:
        """With a `window`, returns each row's first example index and then the total; else None."""
        if not self.windows:
            return None
        first, *others = (table[window.column] for window in self.windows)
        lengths = [len(string) for string in texts_of_lengths(first)]
        for column in others:
            texts_of_lengths(column, lengths)
        return np.cumsum([0, *lengths])

    @cached_property
    def raw(self) -> RawColumns:
        return RawColumns(self.fields, self.windows)

    @cached_property
    def units(self) -> Units:
        """Gives the input units, as operations on the raw columns."""
        pieces = [piece for form in self.forms for piece in split_form(form)]
        return build_input_units(pieces, list(map(_is_one_hot, pieces)), self.raw)

    @cached_property
    def actual(self) -> Input:
        """Gives the graph's input node that holds each target's true class index or number."""
        return Input("actual", len(self.targets), double=True)

    @cached_property
    def target_units(self) -> Units:
        """Gives the values that the output units should have, as operations on `actual`."""
        numbers, indexes = [], []
        codes: list[range] = []
        for place, target in enumerate(self.targets):
            actual, decoder = part(self.actual, range(place, place + 1)), target.decoder
            if decoder == Winner(decoder.units) and decoder.units >= LEAST_ONE_HOT:
                first = sum(len(code) for code in codes)
                indexes.append(elementwise("index", np.add, actual, first))
                codes.append(target.units)
            else:
                numbers.append(target.encode(actual))
        return Units(clip_units(join("numbers", numbers)), join("indexes", indexes), tuple(codes))

    def inputs(self, table: Table, dtype: DTypeLike = np.float64) -> Encoded:
        """Encodes a table's inputs. Columns match by name, and are read as in training."""
        return self._encode_inputs(table, dtype, {})[0]

    def inputs_with_measures(
        self, table: Table, dtype: DTypeLike, bind: Bind | None = None
    ) -> tuple[Encoded, dict[str, Floats]]:
        """Does as `inputs`, and also gives the `measures` of each target on its own scale."""
        built = {measures_input(x.start).name: x.build_measures(self.raw) for x in self.targets}
        measures = {name: x for name, x in built.items() if x}
        # Other encoders do too little arithmetic on each cell to repay compiling.
        return self._encode_inputs(table, dtype, measures, bind if measures else None)

    def _encode_inputs(
        self,
        table: Table,
        dtype: DTypeLike,
        others: Mapping[str, Operation],
        bind: Bind | None = None,
    ) -> tuple[Encoded, dict[str, Floats]]:
        columns = self.raw.read(table, self.starts(table))
        encoded, beside = self.units.encode_beside(others, columns, dtype, bind)
        if np.isnan(encoded.numbers.min(initial=0)):
            example, place = np.argwhere(np.isnan(encoded.numbers))[0]
            span = table.span if self.windows else table.places.span(example)
            name = self.unit_names[self.units.plain[place]]
            raise error("unencodable", f"the encoder of `{name}` has no value for this row", span)
        return encoded, beside

    def actual_values(self, table: Table) -> Floats:
        """Reads the targets' values, as examples × targets. Every row must have them."""
        starts = self.starts(table)
        return np.column_stack([actual_values(table, target, starts) for target in self.targets])

    def examples(
        self, table: Table, dtype: DTypeLike = np.float64, bind: Bind | None = None
    ) -> Examples:
        actual = self.actual_values(table)
        inputs, measures = self.inputs_with_measures(table, dtype, bind)
        given = {name: values.T for name, values in {"actual": actual, **measures}.items()}
        targets = self.target_units.encode(given, dtype)
        return Examples(inputs, targets, actual, self.starts(table), measures=measures)

    def encode_targets(self, actual: Floats, dtype: DTypeLike = np.float64) -> Floats:
        """Encodes actual values as examples × output units, written out in full."""
        return self.target_units.encode({"actual": actual.T}, dtype).expand_one_hot().numbers


def _is_one_hot(piece: Piece) -> bool:
    is_plain = isinstance(piece, Indicators) and (piece.off, piece.on) == (0, 1)
    return is_plain and piece.size >= LEAST_ONE_HOT
