"""All that can be told of reading a file, as plain values that two readings can be compared by."""

import numpy as np

from nnspec.diagnostics import SpecError
from nnspec.table.totals import refuse_subtotal_rows


def attempt(function, *arguments):
    """Returns what the function returns, or else the diagnostics with which it refuses."""
    try:
        return function(*arguments)
    except SpecError as fault:
        return fault.diagnostics


def describe_column(column):
    numbers = attempt(lambda: repr(column.numbers().tolist()))
    return column.name, column.position, column.kind, column.style, column.texts(), numbers


def describe_table(table):
    return {
        "columns": list(map(describe_column, table.columns)),
        "lines": list(map(int, table.places.lines)),
        "empty": None if table.empty is None else table.empty.tolist(),
        "notes": table.notes,
        "header": (sorted(table.unnamed), table.subheaders, table.headings),
        "declared": (table.outputs, table.auxiliary),
        "subtotals": attempt(refuse_subtotal_rows, table, np.ones(len(table), bool)),
    }
