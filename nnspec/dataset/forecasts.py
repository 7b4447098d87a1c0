"""The inputs of rows several steps ahead, each made from the forecasts before it."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from nnspec.arrays import Indexes
from nnspec.dataset.dataset import time_columns
from nnspec.dataset.derived import Earlier, Lineage, derive, lag_of
from nnspec.dataset.timeline import Timeline
from nnspec.plan import Data, Derived
from nnspec.table import Column, NumberColumn, Places, Table, join

MOST_STEPS = 10_000

# By step: the columns that later steps look back at, and each origin's row in them.
Past = dict[int, tuple[Table, Indexes]]


def _foretold(lineage: Lineage, targets: Iterable[str]) -> dict[str, Derived | None]:
    """The columns that the targets' forecasts settle, each with any step that leads from it."""
    found: dict[str, Derived | None] = {}
    for name in targets:
        found[name] = None
        while isinstance(made := lineage.by_name.get(name), Derived) and made.operation != "lag":
            found.setdefault(name := made.source, made)
    return found


def held_columns(
    data: Data, inputs: Iterable[str], targets: Iterable[str], steps: float = math.inf
) -> list[str]:
    """The columns that are not known ahead, of which this many steps would read later rows.

    One that is read in the row itself, as a price or a holiday is, counts as known.
    """
    lineage = Lineage(data.derived)
    known = {*_foretold(lineage, targets), *time_columns(data)}
    nearest = dict.fromkeys(inputs, 0)  # the fewest steps back at which each is read
    for made in reversed(data.derived):
        if made.name in nearest and made.name not in known:
            back = nearest[made.name] + lag_of(made)
            for name in made.sources:
                nearest[name] = min(nearest.get(name, back), back)
    own = (name for name in nearest if name not in lineage.by_name and name not in known)
    return [name for name in own if 0 < nearest[name] < steps]


@dataclass(frozen=True, eq=False)
class Forecaster:
    """Goes on from some periods of a table that has its made columns."""

    data: Data
    inputs: Sequence[str]
    targets: Sequence[str]  # that `answer` gives
    answer: Callable[[Table], Mapping[str, Column]]
    table: Table
    timeline: Timeline

    def steps(
        self, series: Indexes, origins: Indexes, steps: Iterable[int], reads_ahead: bool = False
    ) -> Iterator[tuple[int, Indexes, Table]]:
        """For each step after the origins: the rows that are there, with the inputs they then get.

        Unless it `reads_ahead`, it sees no later cell of a target or of a held column.
        """
        past: Past = {}
        for step in steps:
            every = self.timeline.rows_at(series, origins + step)
            if not len(live := np.flatnonzero(every >= 0)):
                continue
            real, periods = self.table.take(every[live]), origins[live] + step

            earlier = partial(self._earlier, past, step, live, series[live], periods)
            seen = periods if reads_ahead else origins[live]
            held = {
                name: _picked(self.table[name], each.latest(series[live], seen), real.places)
                for name, each in self._held.items()
            }
            made = derive(real, self._of_inputs.derived, earlier, held)
            given = self._settled(self.answer(made), real if reads_ahead else None, earlier)
            known = derive(real, self._remembered.derived, earlier, held | given)
            places = np.where(every < 0, -1, np.cumsum(every >= 0) - 1)
            past = {at: each for at, each in past.items() if at > step - self._lineage.history}
            past[step] = known.select(self._sources), places
            columns = (made[x.name] if x.name in self._input_names else x for x in real.columns)
            yield step, every[live], replace(real, columns=tuple(columns))

    def _earlier(
        self,
        past: Past,
        step: int,
        live: Indexes,
        series: Indexes,
        periods: Indexes,
        column: Column,
        back: int,
    ) -> Column:
        """The cells some steps back: forecast ones after the origin, and real ones up to it."""
        if step - back in past:
            table, places = past[step - back]
            return _picked(table[column.name], places[live], column.places)
        rows = self.timeline.rows_at(series, periods - back)
        return _picked(self.table[column.name], rows, column.places)

    def _settled(
        self, answers: Mapping[str, Column], real: Table | None, earlier: Earlier
    ) -> dict[str, Column]:
        """The forecasts, and the levels that forecast changes lead to. `real` cells come first."""
        found: dict[str, Column] = {}
        for name, made in _foretold(self._lineage, self.targets).items():
            column = found[made.name] if made else answers[name]
            if made and made.operation == "change":
                level = earlier(self.table[name], made.steps).numbers() + column.numbers()
                style = self.table[name].style
                column = NumberColumn(
                    name, level, column.places, 0, style.is_date, None, style.is_time
                )
            column = replace(column, name=name)
            found[name] = column if real is None else _filled(real[name], column)
        return found

    @cached_property
    def _lineage(self) -> Lineage:
        return Lineage(self.data.derived).of([*self.inputs, *self.targets])

    @cached_property
    def _input_names(self) -> set[str]:
        return set(self.inputs)

    @cached_property
    def _of_inputs(self) -> Lineage:
        return self._lineage.of(self.inputs)

    @cached_property
    def _sources(self) -> list[str]:
        """The columns that later rows look back at."""
        steps = (each for each in self._lineage.derived if isinstance(each, Derived))
        return list(dict.fromkeys(each.source for each in steps if each.steps))

    @cached_property
    def _remembered(self) -> Lineage:
        return self._lineage.of(self._sources)

    @cached_property
    def _held(self) -> dict[str, Timeline]:
        names = held_columns(self.data, self.inputs, self.targets)
        return {name: self.timeline.among(~self.table[name].missing) for name in names}


def _picked(column: Column, rows: Indexes, places: Places) -> Column:
    """The cells of these rows, or none for -1."""
    return replace(column.moved(rows), places=places)


def _filled(column: Column, other: Column) -> Column:
    """The column, with the other's cells in its gaps."""
    gaps = column.missing
    if gaps.all() or not gaps.any():
        return other if gaps.any() else column
    both = join([Table((each,), column.places) for each in (column, other)])
    return both.take(np.arange(len(gaps)) + len(gaps) * gaps).columns[0]
