"""The typical row that explanations start from. It is one that could occur, and no training row."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from nnspec.arrays import Array, Indexes
from nnspec.encoding import Encoding, Field
from nnspec.model.factors import Cell, IndependentInputs
from nnspec.plan import MadeColumn
from nnspec.table import Column, Table

_SEPARATORS = "_.=: -"  # between a category's name and a value, in the name of a dummy
_MOST_SCATTERED = 200  # flags, among which dummies are looked for that do not stand side by side
_FEWEST_APART = 10  # rows; fewer might miss a flag that half the rows have by chance


@dataclass(frozen=True)
class TypicalRow:
    """The row that explanations compare with: by default, medians and commonest labels."""

    cells: Mapping[str, Cell] = field(default_factory=dict)  # of flags, and of factors but inputs
    dummies: tuple[tuple[str, ...], ...] = ()  # each category's flags, the commonest first

    @staticmethod
    def of(
        encoding: Encoding, derived: Sequence[MadeColumn], table: Table, rows: Indexes
    ) -> "TypicalRow":
        """Fits the typical row to these training rows."""
        if encoding.windows:
            return TypicalRow()
        factors = IndependentInputs(encoding, derived)
        fields, names = {field.name: field for field in encoding.fields}, factors.names
        cells = {
            name: _find_typical_cell(table[name].take(rows)) for name in names if name not in fields
        }
        for slot, name in factors.offsets.items():
            hours = table[factors.columns[slot]].take(rows).offsets()
            if hours is not None and len(hours := hours[np.isfinite(hours)]):
                cells[name] = _lower_median(hours)
        plain = (name for name in names if name not in table.pixels)
        levels = {name: pair for name in plain if (pair := binary_values(fields.get(name)))}
        read = {name: _read_binary_column(table[name].take(rows), levels[name]) for name in levels}
        states = {name: state for name, state in read.items() if state is not None}
        # Rows with a gap say nothing of dummies, but too few others would show some by chance.
        if np.all([state >= 0 for state in states.values()], axis=0).mean() < 0.5:
            states = {name: state for name, state in states.items() if state.min() >= 0}
        is_known = np.all([state >= 0 for state in states.values()], axis=0)
        flags = {name: _pack_bits((state == 1) & is_known) for name, state in states.items()}
        dummies = tuple(_find_dummy_groups(flags, _pack_bits(is_known))) if flags else ()
        # The median of a flag that is on in just half the rows is neither of its values.
        even = (x for x in flags if fields[x].kind == "number" and fields[x].fill not in levels[x])
        cells |= {name: levels[name][0] for name in even}
        known = int(is_known.sum())
        for group in dummies:  # with one dropped, all are off unless most rows have the same on
            counts = [flags[name].bit_count() for name in group]
            is_on = sum(counts) == known or 2 * counts[0] > known
            cells |= {name: levels[name][is_on and name == group[0]] for name in group}
        return TypicalRow(cells, dummies)

    def typical_cells(self, encoding: Encoding) -> dict[str, Cell | None]:
        """Returns each column's typical value; a category's may be None in formats 1 and 2."""
        inputs = {x.name: x.fill if x.kind == "number" else x.commonest for x in encoding.fields}
        return {**inputs, **self.cells}

    def group_dummies(self, names: Sequence[str]) -> list[tuple[str, ...]]:
        """Groups the column names: a category's dummy columns together, and each other alone."""
        known = set(names)
        groups = {name: group for group in self.dummies if known >= set(group) for name in group}
        return list(dict.fromkeys(groups.get(name, (name,)) for name in names))

    def named_dummy_groups(self, names: Sequence[str]) -> dict[str, list[str]]:
        """Returns the columns in groups by name, such as `city` for `city_Oslo` and `city_Rome`."""
        named, places = dict[str, list[str]](), {name: place for place, name in enumerate(names)}
        for team in self.group_dummies(names):
            members = sorted(team, key=places.__getitem__)
            stem = dummy_prefix(members).rstrip(_SEPARATORS)
            is_free = stem and stem not in places and stem not in named
            named[stem if team[1:] and is_free else " / ".join(members)] = members
        return named


def dummy_prefix(dummies: Sequence[str]) -> str:
    """Returns what all the dummies' names start with, up to its last separator."""
    start = os.path.commonprefix(dummies)  # noqa: RUF071 (these are no paths)
    return re.sub(f"[^{_SEPARATORS}]*$", "", start)


def _find_typical_cell(column: Column) -> Cell:
    """Returns a column's commonest label, or its median."""
    if column.kind == "category":
        labels = column.labels()
        return labels.names[labels.counts.argmax()] if labels.present else ""
    values = column.numbers()[~column.missing]
    return _lower_median(values) if len(values) else 0.0


def _lower_median(values: Array) -> float:
    return float(np.quantile(values, 0.5, method="lower"))


def binary_values(known: Field | None) -> tuple[Cell, Cell] | None:
    """Returns an input's off and on values, such as 0 and 1, or None if it is not binary."""
    if known and len(known.labels) == 2:
        return min(known.categories, key=str.casefold), max(known.categories, key=str.casefold)
    if known and known.kind == "number" and known.high - known.low in (1, 2):
        is_flag = known.fill in (known.low, known.high, (known.low + known.high) / 2)
        return (known.low, known.high) if is_flag else None
    return None


def _read_binary_column(column: Column, levels: tuple[Cell, Cell]) -> Array | None:
    """Returns each cell's index in `levels` (negative if missing), or None for other numbers."""
    if isinstance(levels[0], str):
        return column.lookup(list(map(str, levels))).astype(np.int8)
    values = column.loose_numbers()
    states = np.select([values == levels[0], values == levels[1]], [0, 1], -1).astype(np.int8)
    return states if np.array_equal(states < 0, np.isnan(values)) else None


def _pack_bits(marked: Array) -> int:
    """Returns a mask of rows as the bits of one integer, so that masks compare quickly."""
    return int.from_bytes(np.packbits(marked).tobytes())


def _find_dummy_groups(flags: Mapping[str, int], every: int) -> Iterator[tuple[str, ...]]:
    """Yields each group of binary columns that one-hot encodes a category."""
    left = {name: rows for name, rows in flags.items() if rows}
    for find in (
        _find_adjacent_one_hot_groups,
        _find_scattered_one_hot_groups,
        _find_runs_round_common_flags,
        _find_runs_of_exclusive_flags,
    ):
        for group in list(find(left, every)):
            if group[1:] and all(name in left for name in group):
                yield tuple(sorted(group, key=lambda name: -flags[name].bit_count()))
                left = {name: rows for name, rows in left.items() if name not in group}


def _find_adjacent_one_hot_groups(flags: Mapping[str, int], every: int) -> Iterator[list[str]]:
    """Yields the groups of neighbouring flags of which just one is on in every row."""
    run, covered = list[str](), 0
    for name, rows in flags.items():
        while covered & rows:
            covered ^= flags[run.pop(0)]
        run, covered = [*run, name], covered | rows
        if covered == every:
            yield run
            run, covered = [], 0


def _find_scattered_one_hot_groups(flags: Mapping[str, int], every: int) -> Iterator[list[str]]:
    """Yields one-hot groups in any order. Common flags go first, as rare ones fit by chance."""
    names = sorted(flags, key=lambda name: -flags[name].bit_count())
    for start in range(len(names) if len(names) <= _MOST_SCATTERED else 0):
        group, covered = [], 0
        for name in names[start:]:
            if not covered & flags[name]:
                group.append(name)
                covered |= flags[name]
        if covered == every:
            yield group


def _find_runs_round_common_flags(flags: Mapping[str, int], every: int) -> Iterator[list[str]]:
    """Yields runs of adjacent binary columns of which no two are on in the same row.

    Each run grows outwards from a column that is on in most rows.
    """
    names = list(flags)
    for place, name in enumerate(names):
        if 2 * flags[name].bit_count() > every.bit_count():
            group, covered = [name], flags[name]
            for side in (names[:place][::-1], names[place + 1 :]):
                for other in side:
                    if covered & flags[other]:
                        break
                    group.append(other)
                    covered |= flags[other]
            if (covered ^ flags[name]).bit_count() >= _FEWEST_APART:
                yield group


def _find_runs_of_exclusive_flags(flags: Mapping[str, int], every: int) -> Iterator[list[str]]:
    """Yields runs of adjacent binary columns that are mutually exclusive, and not by chance."""
    runs, run, covered = list[list[str]](), list[str](), 0
    for name, rows in flags.items():
        runs += [run.copy()] if covered & rows else []
        while covered & rows:
            covered ^= flags[run.pop(0)]
        run.append(name)
        covered |= rows

    total, sizes = every.bit_count(), {name: rows.bit_count() for name, rows in flags.items()}

    def chance_meetings(group: list[str]) -> float:
        counts = [sizes[name] for name in group]
        return (sum(counts) ** 2 - sum(count**2 for count in counts)) / 2 / total

    likely = (group for group in [*runs, run] if group and chance_meetings(group) >= _FEWEST_APART)
    yield from sorted(likely, key=chance_meetings, reverse=True)
