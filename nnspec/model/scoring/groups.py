"""The rows that share each value of a column, for scoring them apart."""

import numpy as np

from nnspec.arrays import Indexes
from nnspec.diagnostics import error
from nnspec.table import Column

MOST_GROUPS = 1000
NO_VALUE = "?"


def groups_of(column: Column) -> dict[str, Indexes]:
    """The rows by their value, in the values' order. Those with none come last."""
    names = list(column.labels().present)
    if len(names) > MOST_GROUPS:
        message = (
            f"`{column.name}` has {len(names):,} values, and the limit is {MOST_GROUPS:,} groups"
        )
        raise error("too-many-groups", message, help="group by a column with fewer values")
    indexes, nameless = column.lookup(tuple(names)), NO_VALUE
    while nameless in names:
        nameless += NO_VALUE
    indexes = np.where(indexes < 0, len(names), indexes)
    ends = np.cumsum(np.bincount(indexes, minlength=len(names) + 1))
    parts = np.split(np.argsort(indexes, kind="stable"), ends[:-1])
    return {name: rows for name, rows in zip([*names, nameless], parts, strict=True) if len(rows)}
