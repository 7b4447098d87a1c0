"""Notes on what was inferred in reading a column of dates."""

from collections.abc import Iterator

import numpy as np

from nnspec.arrays import Array
from nnspec.diagnostics import Advice, Diagnostic, ReaderOption
from nnspec.table import Column, TextColumn
from nnspec.table.dates import to_civil
from nnspec.table.zones import zone_of
from nnspec.wording import counted, shown


def date_notes(column: Column) -> Iterator[Diagnostic]:
    """Shows the century of two-digit years, and which clocks stand side by side."""
    if column.kind != "number" or not column.style.is_date:
        return

    def note(code: str, marked: Array, message: str, advice: str) -> Diagnostic:
        return Diagnostic(code, message, column.span(int(marked.argmax())), advice, "note")

    days, offsets, name = column.loose_numbers(), column.offsets(), column.name
    if (is_short := _inferred_years(column)).any():
        first, last = to_civil(np.sort(days[is_short])[[0, -1]])[0].astype(int)
        [text] = column.take(np.flatnonzero(is_short)[:1]).texts()
        years = f"{first} to {last}" if first < last else first
        message = f"`{name}` has two-digit years, as in {shown(text)}, which are read as {years}"
        option = ReaderOption("first_year", int(first + (100 if first < 2000 else -100)))
        yield note("short-years", is_short, message, Advice("for the other century, ", option))
    if offsets is None or not (zone := zone_of(days, offsets)):
        return
    if (is_bare := np.isnan(offsets) & ~np.isnan(days)).any():
        message = f"`{name}` has {counted(int(is_bare.sum()), 'date')} without the others' offset"
        yield note("mixed-zones", is_bare, message, "they are taken to show the same local clock")
    if zone == "several" and (is_utc := (offsets == 0) & ~np.isnan(days)).any():
        message = f"`{name}` has {counted(int(is_utc.sum()), 'date')} in UTC, among local times"
        option = ReaderOption("zone", "utc")
        advice = Advice("hours and days follow each as written; to read them all in UTC, ", option)
        yield note("mixed-zones", is_utc, message, advice)


def _inferred_years(column: Column) -> Array:
    """Marks the rows whose century the column itself has settled."""
    if isinstance(column, TextColumn) and not column.vocabulary.stated.first_year:
        reading = column.vocabulary.reading
        if reading.short_years is not None and reading.style.first_year and reading.rival is None:
            return np.asarray(reading.short_years[column.cells] & ~np.isnan(column.loose_numbers()))
    return np.zeros(0, bool)
