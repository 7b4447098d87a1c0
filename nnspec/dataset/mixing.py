"""Making new rows between a table's neighbouring rows, as MUNGE does (Buciluă et al., 2006)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.dataset.derived import Lineage, derive_columns
from nnspec.encoding import Field
from nnspec.plan import Derived, MadeColumn
from nnspec.table import Column, NumberColumn, Places, Table

NEIGHBOURS = 10
# Neighbours are sought within random blocks of the rows, so that few pairs are compared.
MOST_PAIRS, SMALLEST_BLOCK = 2**23, 128
MOST_COMPARED = 128  # columns; among more, all rows are about equally far apart
OVERSHOOT = 0.25  # of the distance between two numbers, by which a mixed one may pass either
STRAY_SHARE = 0.15  # of the cells, which are mixed with those of any row, near or far


@dataclass(frozen=True, eq=False)
class RowMixer:
    """Mixes rows cell by cell, in the data's own columns. The made columns follow from those."""

    table: Table
    fields: Sequence[Field]  # the columns that the mixed rows must have
    derived: Sequence[MadeColumn]

    def mix(self, kept: Indexes, parents: Indexes, random: np.random.Generator) -> Table:
        """Returns the `kept` rows as they are, and then each of the `parents` mixed with another.

        The other is one of the nearest `kept` rows, among which the `parents` must be.
        """
        partners = self._draw_neighbours(kept, parents, random)
        places = self.table.places.take(np.concatenate([kept, parents]))
        columns = {}
        for column in self._columns:
            strays = random.choice(kept, len(parents))
            others = np.where(random.random(len(parents)) < STRAY_SHARE, strays, partners)
            shares = random.uniform(-OVERSHOOT, 1 + OVERSHOOT, len(parents))  # of the way there
            rows = np.concatenate([kept, np.where(shares < 0.5, parents, others)])
            if (values := self._numbers.get(column.name)) is None:
                columns[column.name] = column.take(rows, places)
            else:
                between = values[parents] + shares * (values[others] - values[parents])
                columns[column.name] = self._place_numbers(column, rows, between, places)
        given = {name: column for name, column in columns.items() if name in self._lineage.by_name}
        mixed = Table(tuple(columns.values()), places)
        return derive_columns(mixed, self._lineage.derived, None, given)

    @cached_property
    def _lineage(self) -> Lineage:
        """The made columns to work out again. One that reads earlier rows is mixed instead."""
        within_row = [x for x in self.derived if not (isinstance(x, Derived) and x.steps)]
        return Lineage(within_row).of(field.name for field in self.fields)

    @cached_property
    def _columns(self) -> list[Column]:
        return [self.table[x] for x in self._lineage.origins(field.name for field in self.fields)]

    @cached_property
    def _numbers(self) -> dict[str, Floats]:
        """The values of the columns that hold amounts, and not codes, by name."""
        coded = {self._lineage.original(x.name) for x in self.fields if x.kind != "number"}
        numbers = (x for x in self._columns if x.kind == "number" and x.name not in coded)
        return {column.name: np.asarray(column.loose_numbers(), float) for column in numbers}

    def _place_numbers(
        self, column: Column, rows: Indexes, between: Floats, places: Places
    ) -> Column:
        """Returns the cells of `rows`, with the numbers `between` in the last, unless they are NaN.

        Where values recur, or are dates, each becomes the nearest that one of the first rows has.
        """
        values, first = self._numbers[column.name], len(rows) - len(between)
        known = rows[:first][~np.isnan(values[rows[:first]])]
        levels, holders = np.unique(values[known], return_index=True)
        mixed, between = first + np.flatnonzero(~np.isnan(between)), between[~np.isnan(between)]
        if column.style.noun == "number" and 2 * len(levels) > len(known):
            cells = values[rows]
            cells[mixed] = np.clip(between, levels[0], levels[-1])
            return NumberColumn(column.name, cells, places)
        rows = rows.copy()
        rows[mixed] = known[holders[np.searchsorted((levels[1:] + levels[:-1]) / 2, between)]]
        return column.take(rows, places)

    def _draw_neighbours(
        self, rows: Indexes, parents: Indexes, random: np.random.Generator
    ) -> Indexes:
        """Draws one of the nearest `rows` for each of the `parents`."""
        compared = random.permutation(len(self._columns))[:MOST_COMPARED]
        columns = [self._columns[place] for place in compared]
        points = [self._measure_column(column, rows) for column in columns]
        count = min(NEIGHBOURS, max(1, len(rows) // 4))
        nearest = np.empty((len(rows), count), np.intp)
        blocks = math.ceil(len(rows) / max(MOST_PAIRS // len(rows), SMALLEST_BLOCK))
        for block in np.array_split(random.permutation(len(rows)), blocks):
            distances = np.zeros((len(block), len(block)), np.float32)
            for column, values in zip(columns, points, strict=True):
                apart = values[block, None] - values[block]
                distances += apart * apart if column.name in self._numbers else apart != 0
            np.fill_diagonal(distances, np.inf)
            nearest[block] = block[np.sort(distances.argpartition(count - 1)[:, :count])]
        places = np.searchsorted(rows, parents)
        return rows[nearest[places, random.integers(count, size=len(parents))]]

    def _measure_column(self, column: Column, rows: Indexes) -> Floats:
        """Returns a category's codes, or a number's ranks on a scale that outliers cannot skew."""
        if column.name not in self._numbers:
            return column.take(rows).labels().indexes.astype(np.float32)
        _, levels, counts = np.unique(
            self._numbers[column.name][rows], return_inverse=True, return_counts=True
        )
        ranks = (np.cumsum(counts) - counts / 2)[levels] / len(rows)
        return np.asarray(2 * ranks, np.float32)  # so that it counts about as a code does
