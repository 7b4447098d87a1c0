"""A table's columns as the inputs of a graph, and the input units that are made from them."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import accumulate, compress
from typing import Any

import numpy as np

from nnspec.arrays import Array, Indexes
from nnspec.encoding.examples import Units
from nnspec.encoding.forms import (
    CodeKey,
    Field,
    Piece,
    Window,
    as_category_field,
    batch_key,
    build_batched_units,
)
from nnspec.graph import Operation
from nnspec.graph.builder import elementwise, join, reduce, take
from nnspec.graph.operations import Input
from nnspec.table import MISSING, UNSEEN, Column, NumberColumn, Table
from nnspec.table.column import texts_of_lengths

LARGEST_UNIT = 1e15  # leaves a single-precision network room to answer


class RawColumns:
    """A graph's two raw inputs: all the numbers, with NaN for gaps, and all the label codes."""

    def __init__(self, fields: Sequence[Field], windows: Sequence[Window]) -> None:
        self.number_fields = [field for field in fields if field.kind == "number"]
        self.category_fields = [
            as_category_field(x) for x in fields if x.kind == "category" or x.categories
        ]
        self.windows = windows
        keys: list[CodeKey] = [field.name for field in self.category_fields]
        keys += [(window.column, at) for window in windows for at in window.offsets]
        self._code_places = {key: place for place, key in enumerate(keys)}
        self._number_places = {field.name: place for place, field in enumerate(self.number_fields)}
        self._numbers = Input("numbers", len(self.number_fields), double=True)
        self._filled: dict[tuple[str, ...], Operation] = {}
        self._codes = Input("codes", len(keys), whole=True)

    def read(
        self, table: Table, starts: Indexes | None, checked: bool = True
    ) -> dict[str, list[Array]]:
        """Reads a table as the graph's two inputs. `starts` has each row's first example.

        Without `checked`, columns that hold numbers already are not checked for infinities.
        """

        def read_numbers(field: Field) -> Array:
            column = table[field.name]
            is_ready = isinstance(column, NumberColumn) and column.style.noun == field.style.noun
            return column.cells if is_ready and not checked else column.compact_numbers(field.style)

        numbers = list(map(read_numbers, self.number_fields))
        codes = [category_codes(field, table[field.name]) for field in self.category_fields]
        if starts is not None:
            lengths = np.diff(starts)
            numbers, codes = ([np.repeat(x, lengths) for x in xs] for xs in (numbers, codes))
        for window in self.windows:
            codes += list(window.symbols(texts_of_lengths(table[window.column])))
        return {"numbers": numbers, "codes": codes}

    def numbers(self, names: Sequence[str]) -> Operation:
        if (key := tuple(names)) not in self._filled:
            places = [self._number_places[name] for name in names]
            fills = [self.number_fields[place].fill for place in places]
            raw = take(self._numbers, places)
            self._filled[key] = elementwise(
                "filled", lambda x, fill: fill_gaps(x, np.isnan(x), fill), raw, fills
            )
        return self._filled[key]

    def gaps(self, names: Sequence[str]) -> Operation:
        raw = take(self._numbers, [self._number_places[name] for name in names])
        return elementwise("missing", np.isnan, raw)

    def codes(self, keys: Sequence[CodeKey]) -> Operation:
        return take(self._codes, [self._code_places[key] for key in keys])

    def grade_unusual_examples(self, units: Units) -> Operation:
        """Grades each example: 2 for a NaN unit, 1 for a value unlike training's, or else 0."""
        excesses = []
        total = reduce("all", "sum", units.numbers) if units.numbers.size else 0
        if fields := self.number_fields:
            low, high = np.transpose([field.usual_range for field in fields])
            gaps = np.where([field.expects_gaps for field in fields], low, np.inf)
            excess = elementwise("far", _distance_outside_range, self._numbers, gaps, low, high)
            excesses.append(reduce("far", "max", excess))
        sizes = [len(field.categories) + field.expects_gaps for field in self.category_fields]
        sizes += [len(window.alphabet) for window in self.windows for _ in window.offsets]
        if sizes:
            unseen = elementwise("unseen", lambda code, size: code - size + 1, self._codes, sizes)
            excesses.append(reduce("unseen", "max", unseen))

        def grade(total: Any, *excesses: Any) -> Any:
            return np.where(np.isnan(total), 2, sum(excess > 0 for excess in excesses) > 0)

        return elementwise("unusual", grade, total, *excesses)


def fill_gaps(x: Any, is_missing: Any, fill: Any) -> Any:
    return np.where(is_missing, fill, x)


def clip_units(units: Operation) -> Operation:
    """Clips the units to ±LARGEST_UNIT, and casts them to the network's precision."""
    if not units.size:
        return units
    low, high = -LARGEST_UNIT, LARGEST_UNIT
    return elementwise("units", lambda x: np.clip(x, low, high), units, double=False)


def build_input_units(pieces: Sequence[Any], one_hot: Sequence[bool], raw: RawColumns) -> Units:
    """Builds the input units of all the forms, keeping those that `one_hot` marks as indexes."""
    numbers = build_dense_units(list(compress(pieces, np.logical_not(one_hot))), raw)
    if not (coded := list(compress(pieces, one_hot))):
        return Units.of(numbers)
    starts = accumulate((piece.size for piece in pieces), initial=0)
    spans = [range(start, start + piece.size) for start, piece in zip(starts, pieces, strict=False)]
    sizes = [piece.size for piece in coded]

    def find_active_unit(code: Any, size: Any, first: Any) -> Any:
        return np.where(code < size, first + code, -1)

    codes = raw.codes([piece.key for piece in coded])
    indexes = elementwise("indexes", find_active_unit, codes, sizes, np.cumsum(sizes) - sizes)
    return Units(numbers, indexes, tuple(compress(spans, one_hot)))


def build_dense_units(pieces: Sequence[Piece], raw: Any, clips: bool = True) -> Operation:
    """Returns the units that are not kept as indexes, in order, computing like forms together."""
    groups: defaultdict[Hashable, list[Piece]] = defaultdict(list)
    places: defaultdict[Hashable, list[int]] = defaultdict(list)
    start = 0
    for piece in pieces:
        key, stop = batch_key(piece), start + piece.size
        groups[key].append(piece)
        places[key] += range(start, stop)
        start = stop
    parts = [build_batched_units(group, raw) for group in groups.values()]
    grouped = join("units", list(map(clip_units, parts)) if clips else parts)
    return take(grouped, np.argsort(np.concatenate(list(places.values())))) if pieces else grouped


def category_codes(field: Field, column: Column) -> Array:
    """Returns each label's index among n categories: n if missing, and n + 1 if unseen."""
    indexes, count = field.indexes(column), len(field.categories)
    if indexes.min(initial=0) >= 0:
        return indexes
    return np.select([indexes == MISSING, indexes == UNSEEN], [count, count + 1], indexes)


def _distance_outside_range(x: Any, for_a_gap: Any, low: Any, high: Any) -> Any:
    """Returns how far a number lies outside a range, which is 0 or less inside it."""
    known = np.where(np.isnan(x), for_a_gap, x)
    below, above = low - known, known - high
    return np.where(below > above, below, above)
