"""Made columns: what each comes from, and working them out for a table."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from itertools import compress

import numpy as np

from nnspec.arrays import Array, Floats
from nnspec.dataset.crosses import cross_columns
from nnspec.dataset.timeline import Lookback, Timeline
from nnspec.diagnostics import Diagnostic
from nnspec.formula import Formula
from nnspec.plan import Calculated, Crossed, Derived, MadeColumn, Operand
from nnspec.table import MISSING, Column, NumberColumn, Places, Table
from nnspec.wording import brief, joined

DEEPEST_DERIVATION = 100
BLOCK_CELLS = 2**22  # that the steps of a formula may hold at once
_MOST_SHOWN = 4  # operands, in a message

FindColumn = Callable[[str], Column]
# Gives the cells of its source that a `lag` or a `change` reads for each row.
Earlier = Callable[[FindColumn, Derived], Column]


@dataclass(frozen=True)
class Lineage:
    """A list of made columns, which can trace each back to the file's columns that it reads."""

    derived: Sequence[MadeColumn]  # each after its sources

    @cached_property
    def by_name(self) -> dict[str, MadeColumn]:
        return {made.name: made for made in self.derived}

    def of(self, names: Iterable[str]) -> "Lineage":
        """Returns the lineage of only the named columns and those that they are made from."""
        wanted = set(names)
        for made in reversed(self.derived):
            if made.name in wanted:
                wanted.update(made.sources)
        return Lineage(tuple(made for made in self.derived if made.name in wanted))

    def origins(self, names: Iterable[str], present: bool = False) -> list[str]:
        """Returns the file's columns that `names` are made from; with `present`, not via lags."""
        if not self.derived:
            return list(dict.fromkeys(names))
        visited: dict[str, None] = {}
        waiting = list(names)[::-1]
        while waiting:
            if (name := waiting.pop()) not in visited:
                visited[name] = None
                made = self.by_name.get(name)
                if made and not (present and count_lag_steps(made)):
                    waiting += made.sources[::-1]
        return [name for name in visited if name not in self.by_name]

    def original(self, name: str) -> str | None:
        """Returns the file's column that `name` is, copies or lags, or None if it is computed."""
        while isinstance(made := self.by_name.get(name), Derived) and made.operation != "change":
            name = made.source
        return None if made else name

    def find_lagged(self, name: str) -> str | None:
        """Returns the column whose earlier cells `name` repeats, or None if it is no lag."""
        if (made := self.find_uncopied(name)) is None or not count_lag_steps(made):
            return None
        return self.find_lagged(made.sources[0]) or made.sources[0]

    def find_uncopied(self, name: str) -> MadeColumn | None:
        """Returns the made column that `name` is or copies, or None for one of the file's."""
        while isinstance(made := self.by_name.get(name), Derived) and made.operation == "copy":
            name = made.source
        return made

    def find_cross(self, name: str) -> Crossed | None:
        """Returns the cross that `name` is or copies, if there is one."""
        return made if isinstance(made := self.find_uncopied(name), Crossed) else None

    def list_numeric_sources(self) -> list[str]:
        """Gives the data's columns that a formula, a cross or a `change` takes as numbers."""
        names: list[str] = []
        for made in self.derived:
            if isinstance(made, Calculated):
                names += (operand.column for operand in made.operands if operand.label is None)
            elif isinstance(made, Crossed):
                names += compress(made.sources, made.are_numbers)
            elif made.operation == "change":
                names.append(made.source)
        return list(dict.fromkeys(filter(None, map(self.original, names))))

    def compared_labels(self) -> dict[str | None, list[str]]:
        """Gives the labels that formulas look for in each of the data's columns.

        A column whose labels only a cross reads has an empty list.
        """
        labels: dict[str | None, list[str]] = {}
        for cross in (made for made in self.derived if isinstance(made, Crossed)):
            parts = zip(cross.sources, cross.are_numbers, strict=True)
            labels |= {self.original(name): [] for name, is_number in parts if not is_number}
        for made in (made for made in self.derived if isinstance(made, Calculated)):
            for operand in made.operands:
                if operand.label is not None:
                    labels.setdefault(self.original(operand.column), []).append(operand.label)
        return labels

    @cached_property
    def lagging_columns(self) -> list[Derived]:
        """Gives the made columns that read earlier rows."""
        return [made for made in self.derived if isinstance(made, Derived) and made.steps]

    @cached_property
    def filled(self) -> list[str]:
        """Gives the file's columns whose missing values are filled when a lag reads them."""
        return self.origins(made.source for made in self.lagging_columns if made.fill != "none")

    @cached_property
    def max_lag(self) -> int:
        """Gives the most periods that any made column looks back, adding up lags of lags."""
        return self._longest_chain(lambda made: made.steps if isinstance(made, Derived) else 0)

    @cached_property
    def history(self) -> int:
        """Gives the periods that a row needs before it. A padded lag needs only one."""
        return self._longest_chain(
            lambda x: (1 if x.padded else x.steps) if isinstance(x, Derived) else 0
        )

    def list_lags(self, source: str, names: Iterable[str]) -> list[str]:
        """Returns those of the named columns that are lags of `source`."""
        pairs = ((name, self.find_uncopied(name)) for name in names)
        return [name for name, x in pairs if x and count_lag_steps(x) and x.sources == (source,)]

    @property
    def depth(self) -> int:
        return self._longest_chain(lambda _: 1)

    def _longest_chain(self, length: Callable[[MadeColumn], int]) -> int:
        totals: dict[str, int] = {}
        for made in self.derived:
            totals[made.name] = length(made) + max(totals.get(x, 0) for x in made.sources)
        return max(totals.values(), default=0)


def count_lag_steps(made: MadeColumn) -> int:
    """Returns the number of steps of a `lag` column, and 0 for any other made column."""
    return made.steps if isinstance(made, Derived) and made.operation == "lag" else 0


def with_derived(table: Table, derived: Sequence[MadeColumn], timeline: Timeline | None) -> Table:
    """Returns the table with its made columns. Only `lag` and `change` need the `timeline`."""
    if timeline is None:
        return derive_columns(table, derived, None)
    series, periods = timeline.series, timeline.periods
    read = partial(Lookback(timeline).earlier, series=series, periods=periods, seen=periods)
    return derive_columns(table, derived, partial(look_back, Lineage(derived), read))


def look_back(
    lineage: Lineage, read: Callable[[Column, Derived], Column], find: FindColumn, made: Derived
) -> Column:
    """Returns the earlier cells of a made column's source, where `read` fills one column's gaps.

    A lag of a lag or of a change goes back to the column beneath, so that gaps are filled only
    there: `lag(change(x), 2)` is always `lag(x, 2) - lag(x, 3)`.
    """
    if made.fill != "nested":
        return read(find(made.source), made)

    @cache
    def read_through(outer: Derived) -> Column:
        inner = lineage.find_uncopied(outer.source)
        if outer.fill != "nested" or not isinstance(inner, Derived):
            return read(find(outer.source), outer)
        # Under any lag, the row's own value stays out of sight.
        inner_as_seen = replace(inner, operation="lag") if outer.operation == "lag" else inner
        earlier = read_through(replace(inner_as_seen, steps=outer.steps + inner.steps))
        if inner.operation == "lag":
            return earlier
        later = read_through(replace(inner_as_seen, steps=outer.steps))
        return NumberColumn("", later.subtract_earlier(earlier), later.places)

    return read_through(made)


def derive_columns(
    table: Table,
    derived: Sequence[MadeColumn],
    earlier: Earlier | None,
    given: Mapping[str, Column] | None = None,
) -> Table:
    """Returns the table with its made columns. A `given` column overrides any of the same name."""
    columns = {column.name: column for column in table.columns} | dict(given or {})

    def find(name: str) -> Column:
        return columns[name].materialised if name in columns else replace(table[name], name=name)

    for made in derived:
        if given and made.name in given:
            continue
        if isinstance(made, Calculated):
            column = _calculate_column(made, find, table.places)
        elif isinstance(made, Crossed):
            column = cross_columns(made, list(map(find, made.sources)))
        else:
            source = find(made.source)
            column = earlier(find, made) if earlier and made.steps else source
            if made.operation == "change":
                column = NumberColumn("", source.subtract_earlier(column), source.places)
        columns[made.name] = replace(column, name=made.name)
    return replace(table, columns=tuple(columns.values()))


def _calculate_column(made: Calculated, find: FindColumn, places: Places) -> Column:
    operands = [operand_values(operand, find(operand.column)) for operand in made.operands]
    formula = formula_of(made)
    values, hours = evaluate_formula(formula, operands), calculate_offsets(formula, operands)
    offsets = None if np.isnan(hours).all() else hours
    is_date, is_time = made.noun == "date", made.noun == "time"
    return NumberColumn(made.name, values, places, 0, is_date, None, is_time, offsets)


@lru_cache(1024)
def formula_of(made: Calculated) -> Formula:
    """Returns a made column's formula, which is restored from its record only once."""
    return Formula.from_json(made.formula)


def evaluate_formula(
    formula: Formula, operands: Sequence[Floats], value: str = "value", gap: str = "gap"
) -> Floats:
    """Works out a made column's formula from the values of its operands. NaN is a gap."""
    values = np.empty(len(operands[0]))
    size = max(1, BLOCK_CELLS // formula.size)
    for start in range(0, len(values), size):
        block, given = slice(start, start + size), dict[str, Floats]()
        known = np.array([operand[block] for operand in operands], np.float64)
        gaps = np.isnan(known)
        known[gaps] = 0
        for number, pair in enumerate(zip(known, gaps.astype(np.float64), strict=True)):
            given[f"x{number}"], given[f"gap{number}"] = pair
        results = formula(**given)
        values[block] = np.where(results[gap], np.nan, results[value])
    return values


def calculate_offsets(formula: Formula, operands: Sequence[Floats]) -> Floats:
    """Returns each row's hours ahead of UTC for a date formula, or NaN where it has no offset."""
    if "offset" not in formula.outputs:
        return np.broadcast_to(np.nan, len(operands[0]))
    return evaluate_formula(formula, operands, "offset", "no_offset")


def operand_values(operand: Operand, column: Column) -> Floats:
    if operand.part == "offset":
        offsets = column.offsets()
        return np.full(len(column), np.nan) if offsets is None else offsets
    if operand.part == "digits":
        return column.hash_long_integers()
    if operand.label is None:
        return column.numbers()
    codes = column.lookup([operand.label])
    return np.where(codes == MISSING, np.nan, codes == 0)


def mark_failed_rows(is_missing: Array, gaps_in_sources: Sequence[Array] | Array) -> Array:
    """Marks the rows in which a formula's result is missing, though none of its sources is."""
    return np.asarray(is_missing & ~np.any(gaps_in_sources, axis=0))


def uncomputed(table: Table, derived: Sequence[MadeColumn], rows: Array) -> dict[str, Diagnostic]:
    """Returns a warning for each made column whose formula fails in one of `rows`, by name."""
    warnings = {}
    for made in (made for made in derived if isinstance(made, Calculated)):
        is_missing = table[made.name].missing & rows
        gaps = [table[name].missing for name in made.sources] if is_missing.any() else []
        if len(failed := np.flatnonzero(mark_failed_rows(is_missing, gaps))):
            names = list(dict.fromkeys(made.sources))[:_MOST_SHOWN]
            texts = {name: table[name].take(failed[:1]).texts()[0] for name in names}
            cells = [f"`{brief(name)}` is {brief(text)}" for name, text in texts.items()]
            message = f"`{brief(made.name, 80)}` cannot be computed where {joined(cells, 'and')}"
            span, advice = table.places.span(int(failed[0])), "it was taken as a missing value"
            if any(operand.part == "offset" for operand in made.operands):
                advice += "; dates from several zones each need their offset from UTC"
            warnings[made.name] = Diagnostic("not-computable", message, span, advice, "warning")
    return warnings
