"""A table with a column for each period, and its rows of one period each."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnspec.diagnostics import error
from nnspec.table.column import Column, TextColumn
from nnspec.table.meaning import Style, Vocabulary
from nnspec.table.stamps import Form, is_date
from nnspec.table.table import Table, check_column_names, join

FEWEST_PERIODS = 3  # among the headings, for a table to look like one of periods
_YEAR = re.compile(r"(?:1[6-9]|2[01])\d\d", re.ASCII)


def find_period_headings(headings: Sequence[str]) -> list[str]:
    """Returns the headings that are dates, such as `2021-01` or `Q1 2020`, or else the years."""
    dates = [heading for heading in headings if is_date(heading, Form.SHORT_PERIOD)]
    return dates or list(filter(_YEAR.fullmatch, headings))


def stack_period_columns(table: Table, names: Sequence[str], style: Style) -> Table:
    """Returns a row for each cell under a period, with the two `names` for its period and value.

    A series starts at its first value. A table that already has both columns stays as it is.
    """
    if not names or all(name in table for name in names):
        return table
    if not (headings := find_period_headings(table.names)):
        message = "`periods` needs a column for each period, and no heading is a date or a year"
        raise error("no-periods", message, table.span, "write them as `2024-01` or `2024`")
    table, are_periods = table.without_empty_rows(), set(headings)
    others = [name for name in table.names if name not in are_periods]
    check_column_names([*others, *names], table.span)
    cells = [replace(table[heading], name=names[1], position=0) for heading in headings]
    values = join([Table((column,), table.places) for column in cells]).columns[0]
    # Dates in the headings are read together, as the cells of one column are.
    words = Vocabulary(tuple(headings), stated=style)
    order = np.argsort(words.reading.values, kind="stable")
    is_filled = ~values.missing.reshape(len(headings), len(table))[order]
    has_begun = np.logical_or.accumulate(is_filled) | ~is_filled.any(axis=0)
    rows, ranks = np.nonzero(has_begun.T)
    long = replace(table.select(others), verbatim=()).take(rows)
    periods = TextColumn(names[0], order[ranks], long.places, vocabulary=words)
    added: tuple[Column, ...] = periods, values.take(order[ranks] * len(table) + rows, long.places)
    # Numbers beside the periods, such as a total, are made from the very values to forecast.
    later = set(table.names[table.names.index(headings[0]) :])
    sums = [name for name in others if name in later and table[name].kind == "number"]
    auxiliary = {**table.auxiliary, **dict.fromkeys(sums, "may sum up the periods before it")}
    return replace(long, columns=(*long.columns, *added), auxiliary=auxiliary)
