"""Reading the data as a run did that was begun in format 3 or before, so that it can finish."""

from dataclasses import replace

import numpy as np

from nnspec.dataset import Lineage
from nnspec.plan import Data, Kind, Plan, PlannedInput, Target
from nnspec.table import Column, Style, Table, TextColumn
from nnspec.table.stamps import Stamps

_DATES = Style(zone="utc", first_year=1969)


def columns_as_begun(table: Table, begun: Plan) -> Table:
    """Reads dates in UTC with years from 1969, and each column as the kind that the run took."""
    lineage = Lineage(begun.data.derived)
    kinds: dict[str | None, Kind] = dict.fromkeys(lineage.compared_labels(), "category")
    roles: list[PlannedInput | Target] = [*begun.inputs, *begun.targets]
    for role in roles:
        kinds |= dict.fromkeys(map(lineage.original, role.columns), role.kind)
    columns = (_as_kind(x.materialised, kinds.get(x.name)) for x in table.columns)
    table = replace(table, columns=tuple(columns))
    return table.changed(lineage.read_as_numbers(), lambda _, x: x.in_doubles(as_written=False))


def _as_kind(column: Column, kind: Kind | None) -> Column:
    if isinstance(column, TextColumn) and kind == "number" and column.vocabulary.declared:
        return column.with_vocabulary(declared=False)
    if not (column.style.is_date and column.kind == "number"):
        return column
    if isinstance(column, TextColumn) and kind == "category" and _has_periods(column):
        labels, codes = np.unique(column.vocabulary.spellings, return_inverse=True)
        column = replace(column, cells=codes[column.cells])
        return column.with_vocabulary(spellings=tuple(labels.tolist()), declared=True)
    return column.stating(_DATES)


def _has_periods(column: TextColumn) -> bool:
    return bool(Stamps.of(column.vocabulary.spellings).forms.any())


def data_as_begun(data: Data, begun: Plan) -> Data:
    """Takes the run's own formulas and periods, which filled no gap and knew only open weekdays."""
    held, time = Lineage(begun.data.derived).by_name, begun.data.time
    derived = tuple(held.get(made.name, made) for made in data.derived)
    if data.time and time and (time.column, time.series) == (data.time.column, data.time.series):
        return replace(data, derived=derived, time=time)
    return replace(data, derived=derived)
