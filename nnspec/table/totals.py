"""Finding a last row that sums up the others. It would pass for an example, and outweigh them."""

import re
from itertools import islice

import numpy as np

from nnspec.arrays import Floats
from nnspec.diagnostics import Span, SpecError, error
from nnspec.table.column import Column, TextColumn
from nnspec.table.numerals import MARKS, written_number
from nnspec.table.table import Table
from nnspec.wording import shown

_LABEL = re.compile(r"(?:grand |sub)?totals?:?|sum|summe|gesamt|average|mean", re.IGNORECASE)
_LAST_ROWS = 12  # that are looked at before a whole column is
_MOST_TRIED = 40  # columns


def refuse_totals(table: Table) -> None:
    """Refuses a last row that is labelled as a total, or whose numbers are the columns' sums."""
    if len(table) < 3:
        return
    last = table.take(slice(-1, None))
    label = next((column for column in last.columns if not column.missing[0]), None)
    if isinstance(label, TextColumn):
        [text] = label.texts()
        if _LABEL.fullmatch(text) and table[label.name].texts().count(text) == 1:
            raise total_row(f"{shown(text)},", label.span(0))
    for column in filter(_stands_out, islice(filter(_ends_filled, table.columns), _MOST_TRIED)):
        if _is_sum(column) and _sums_up(table, column):
            raise total_row(f"which holds the sum of {shown(column.name)},", column.span(-1))


def total_row(evidence: str, span: Span) -> SpecError:
    message = f"the last row, {evidence} looks like a summary of the others"
    return error("total-row", message, span, "remove it; if it is a real row, move it up")


def _ends_filled(column: Column) -> bool:
    if isinstance(column, TextColumn):
        return bool(column.vocabulary.spellings[column.cells[-1]])
    return not np.isnan(column.cells[-1])


def _stands_out(column: Column) -> bool:
    """Whether its last number is the largest of the last few. A whole column is slow to read."""
    tail = column.take(slice(-_LAST_ROWS, None))
    if not isinstance(tail, TextColumn):
        return _outweighs(tail.loose_numbers())
    texts = tail.texts()
    return any(_outweighs(np.array([written_number(x, mark)[0] for x in texts])) for mark in MARKS)


def _outweighs(values: Floats) -> bool:
    return bool(abs(values[-1]) > np.fmax.reduce(np.abs(values[:-1]), initial=0))


def _is_sum(column: Column) -> bool:
    values = column.loose_numbers()
    if column.style.is_date or not _outweighs(values):
        return False
    return _is_near(values[-1], float(np.nansum(values[:-1])))


def _sums_up(table: Table, summed: Column) -> bool:
    """Whether the rest of the row bears out one column's sum, which a few rows give by chance."""
    numeric = [x.loose_numbers() for x in table.columns if x.kind == "number"]
    filled = [values for values in numeric if not np.isnan(values[-1])]
    has_gaps = any(column.missing[-1] for column in table.columns)
    terms = int(np.count_nonzero(np.nan_to_num(summed.loose_numbers()[:-1])))
    return terms >= (3 if has_gaps else 5) and 2 * sum(map(_is_summary, filled)) > len(filled)


def _is_summary(values: Floats) -> bool:
    above = values[:-1][~np.isnan(values[:-1])]
    summaries = (above.sum(), above.mean(), len(above)) if len(above) else ()
    return any(_is_near(values[-1], summary) for summary in summaries)


def _is_near(shown_value: float, exact: float) -> bool:
    """Whether they agree, but for the rounding of cells as a spreadsheet shows them."""
    return bool(abs(shown_value - exact) <= 2e-3 * abs(exact))
