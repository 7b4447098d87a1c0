"""The rows of the periods that follow each series' last known target."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.dataset.derived import Lineage, with_derived
from nnspec.dataset.open_times import Cycle, find_days_of_month
from nnspec.dataset.repeats import comparison_keys
from nnspec.dataset.timeline import SLACK, Timeline, advance_times
from nnspec.diagnostics import Diagnostic, SpecError, error
from nnspec.plan import Data
from nnspec.table import Column, NumberColumn, Style, Table, TextColumn, Vocabulary, join
from nnspec.table.column import code_cells
from nnspec.table.date_layouts import write_dates_like
from nnspec.table.dates import HALF_SECOND, from_civil, to_civil, weekday
from nnspec.wording import counted, listed

MOST_COMBINATIONS = 2**22  # of the columns behind a made time, that are tried
LONGEST_CYCLE = 60  # a column that counts no further, as minutes do, may start again
LEAST_USUAL_DAYS = 0.9  # of the dates; a holiday may move the others
_MOST_EXAMPLES = 200  # from which the layout of dates is learnt
_ZONE = re.compile(r"(?<=:\d\d)(?:\.\d+)? ?(?:Z|[+-]\d\d(?::?\d\d)?|\(?[A-Z]{2,4}[TCZ]\)?)$")


class Future(NamedTuple):
    """A table with a row for each coming period. The last three fields have an item for each."""

    table: Table  # the given rows, and then the new ones
    notes: list[Diagnostic]
    rows: Indexes  # by series, and then by period
    steps: Indexes  # after the series' last known target
    templates: Indexes  # the period's own row among those given, or else the latest before it


def add_future_rows(
    table: Table, data: Data, targets: Sequence[str], known_ahead: Sequence[str], steps: int
) -> Future:
    """Gives each series a row for each of the `steps` periods after its last known `targets`.

    A new row has its time, its series, and those `known_ahead` columns that no series changes.
    """
    lineage, time = Lineage(data.derived), data.time
    keys = lineage.origins(time.series) if time else []
    clocks = lineage.origins([time.column]) if time else []
    table = table.changed(clocks, lambda _, column: column.in_doubles())
    made = lineage.of([time.column, *time.series]).derived if time else ()
    timed = with_derived(table, made, None)
    timeline = Timeline.of(timed, time, filled=lineage.filled)
    if not len(timeline.members):
        raise error("no-rows", "no row has a time from which to forecast", table.span)
    is_known = ~np.any([np.zeros(len(table), bool), *(table[x].missing for x in targets)], axis=0)
    present = np.flatnonzero(timeline.last_periods >= 0)
    series, ahead = np.repeat(present, steps), np.tile(np.arange(1, steps + 1), len(present))
    periods = timeline.among(is_known).last_periods[series] + ahead
    templates = timeline.latest(series, periods)
    distances = periods - timeline.periods[templates]
    is_new = distances > 0
    rows = np.where(is_new, len(table) + np.cumsum(is_new) - 1, templates)
    sources = np.append(np.arange(len(table)), templates[is_new])
    whole, later = replace(table.take(sources), empty=None), dict[str, Column]()
    if timeline.time and is_new.any():
        latest = timed.take(templates[is_new])
        times = advance_times(latest, timeline.time, distances[is_new])
        cycle, clock = Cycle(timeline.time.step or 1), timeline.time.column
        if timeline.time.is_date and cycle.is_year:
            times = _keep_usual_day(times, timed[clock].numbers())
        elif timeline.time.is_date and cycle.parts_of_month:
            times = _keep_days_of_month(times, timed[clock], cycle.parts_of_month)
            times += latest[clock].numbers() % 1
        later = _make_time_cells(timed, latest, replace(data, time=timeline.time), times)
    asked = [name for name in known_ahead if name not in (*keys, *clocks)]
    lasting = {name: find_lasting_cells(table[name], timeline) for name in asked}
    if is_new.any() and (changing := [name for name in asked if lasting[name] is None]):
        raise _make_unknown_inputs_error(table, changing, templates[is_new])
    columns, carried = [], []
    for column in (whole[name] for name in whole.names):
        cells = np.where(np.arange(len(whole)) < len(table), np.arange(len(whole)), -1)
        if column.name in later:
            parts = table[column.name], later[column.name]
            column = join([Table((part,), part.places) for part in parts]).columns[0]
        elif column.name not in keys:
            if (firsts := lasting.get(column.name)) is not None:
                cells[rows] = firsts[series]
                carried += [column.name] * bool(is_new.any() or column.missing[rows].any())
            column = column.moved(cells)
        columns.append(replace(column, places=whole.places))
    message = f"{listed(carried)} never changed within a series, and went on unchanged"
    notes = [Diagnostic("carried-input", message, severity="note")] if carried else []
    return Future(replace(whole, columns=tuple(columns)), notes, rows, ahead, templates)


def _keep_usual_day(times: Floats, seen: Floats) -> Floats:
    """Moves each time to the day of its month that nearly all the `seen` times have, if any.

    That is a fixed day, as far as the month has it, or its first or last weekday.
    """
    seen = np.unique(np.floor(seen[~np.isnan(seen)] + HALF_SECOND))
    fixed = to_civil(seen)[2].max()

    def list_days(days: Floats) -> Floats:
        years, months, _ = to_civil(days)
        first, last = from_civil(years, months, 1), from_civil(years, months + 1, 0)
        opening = first + np.where(weekday(first) > 4, 7 - weekday(first), 0)
        closing = last - np.maximum(weekday(last) - 4, 0)
        return np.array([np.minimum(first + fixed - 1, last), opening, closing])

    shares = (list_days(seen) == seen).mean(axis=1)
    if shares.max() < LEAST_USUAL_DAYS:
        return times
    return np.asarray(times + list_days(times)[shares.argmax()] - np.floor(times + HALF_SECOND))


def _keep_days_of_month(times: Floats, seen: Column, count: int) -> Floats:
    """Moves each time to the nearest of the `count` days of the month that the `seen` ones have."""
    if (days := find_days_of_month(seen.numbers(), count)) is None:
        message = f"`{seen.name}` has {count} periods a month, and these rows do not show "
        message += f"{count} fixed days on which the next ones fall"
        advice = "add a row for each period to forecast, with the target empty"
        raise error("unknown-ahead", message, seen.span(len(seen) - 1), advice)
    years, months, _ = to_civil(times)
    options = np.array(
        [
            np.minimum(from_civil(years, month, day), from_civil(years, month + 1, 0))
            for month in (months - 1, months, months + 1)
            for day in days
        ]
    )
    return np.asarray(options[np.abs(options - times).argmin(axis=0), np.arange(len(times))])


def find_lasting_cells(column: Column, timeline: Timeline) -> Indexes | None:
    """Returns a row with each series' one value, or -1 for none. It is None if a series has two."""
    rows = timeline.members[~column.missing[timeline.members]]
    firsts, keys = np.full(len(timeline.last_periods), -1), comparison_keys(column)
    firsts[timeline.series[rows]] = rows
    # A flag that is either set or empty changes too.
    gaps = np.setdiff1d(timeline.members, rows, assume_unique=True)
    lasts = timeline.among(~column.missing).last_periods
    has_gaps = (timeline.periods[gaps] < lasts[timeline.series[gaps]]).any()
    is_lasting = not has_gaps and (keys[rows] == keys[firsts[timeline.series[rows]]]).all()
    return firsts if is_lasting else None


def _make_unknown_inputs_error(table: Table, names: list[str], templates: Indexes) -> SpecError:
    periods = counted(len(templates), "period")
    message = f"the model needs {listed(names)} in each period, and there is no row for {periods}"
    advice = "add those rows after this one, with the inputs filled in and the target empty; "
    advice += "or train without what is not known ahead"
    return error("unknown-ahead", message, table.places.span(int(templates[0])), advice)


def _make_time_cells(table: Table, latest: Table, data: Data, times: Floats) -> dict[str, Column]:
    """Returns the cells of the file's columns that move the `latest` rows to these times."""
    assert data.time
    lineage, name = Lineage(data.derived), data.time.column
    if not (original := lineage.original(name)):
        return _solve_made_time(table, latest, data, times)
    column = latest[original]
    if not data.time.is_date:
        seen = table[original].numbers()
        exact = (n for n in range(10) if np.array_equal(seen.round(n), seen, equal_nan=True))
        times = times.round(next(exact, 12))
    return {original: _make_number_column(column, times, column.offsets())}


def _make_number_column(like: Column, values: Floats, offsets: Floats | None = None) -> Column:
    style = like.style
    places = like.places.take(np.arange(len(values)) % len(like))
    return NumberColumn(like.name, values, places, 0, style.is_date, None, style.is_time, offsets)


def _solve_made_time(table: Table, latest: Table, data: Data, times: Floats) -> dict[str, Column]:
    """Finds cells for the columns that a time is made from, by trying their combinations.

    Of those that give one time, it takes the one in which the columns that start again, as hours
    do, keep to values that they have had. So 23:00 is followed by the next day, not by hour 24.
    """
    assert data.time and data.time.step
    lineage, name = Lineage(data.derived).of([data.time.column]), data.time.column
    clock = table[name].numbers()
    in_order = np.unique(clock, return_index=True)[1]
    in_order = in_order[~np.isnan(clock[in_order])]
    sources = [table[source].take(in_order) for source in lineage.origins([name])]
    falls = {x: np.count_nonzero(np.diff(x.loose_numbers()) < 0) for x in sources}
    sources.sort(key=lambda x: (-falls[x], x.style.is_date or np.nanmax(x.extremes, initial=0)))
    wanted, places = np.unique(times, return_inverse=True)
    recent = clock[in_order] >= latest[name].numbers().min()
    # Months differ in length, and a step of them is a mean.
    tolerance = min(SLACK * data.time.step, 0.5) if data.time.is_date else SLACK * data.time.step
    for extra in (4**power for power in range(11)):
        options = [_list_likely_cells(x, bool(falls[x]), recent, extra) for x in sources]
        if math.prod(sizes := list(map(len, options))) > MOST_COMBINATIONS:
            break
        grid = np.indices(sizes).reshape(len(sizes), -1)
        lines = options[0].places.take(grid[0])
        tried = Table(tuple(x.take(at, lines) for x, at in zip(options, grid, strict=True)), lines)
        made = with_derived(tried, lineage.derived, None)[name].numbers()
        nearest = np.searchsorted((wanted[1:] + wanted[:-1]) / 2, made)
        hits = np.flatnonzero(np.abs(made - wanted[nearest]) <= tolerance)
        found, firsts = np.unique(nearest[hits], return_index=True)
        if len(found) == len(wanted):
            return {x.name: x.take(hits[firsts][places]) for x in tried.columns}
    message = (
        f"`{name}` is made from {listed([x.name for x in sources])}, which cannot be continued"
    )
    advice = "add a row for each period to forecast, with the target empty"
    raise error("unknown-ahead", message, table.span, advice)


def _list_likely_cells(column: Column, repeats: bool, recent: Array, extra: int) -> Column:
    """Lists the values that a column in time order has had, and then `extra` later ones."""
    keys, values = comparison_keys(column), column.loose_numbers()
    rows = np.flatnonzero(recent | repeats | (column.kind != "number"))
    seen = column.take(rows[np.unique(keys[rows], return_index=True)[1]])
    if column.kind != "number" or np.isnan(values).all():
        return seen
    values = np.unique(values[~np.isnan(values)])
    unit = np.diff(values).min() if (values % 1).any() and len(values) > 1 else 1
    if repeats and values[-1] <= LONGEST_CYCLE:
        extra = min(extra, LONGEST_CYCLE)
    unseen = values[-1] + unit * np.arange(1, extra + 1)
    if values[-1] <= LONGEST_CYCLE and not column.style.is_date:
        unseen = np.append(unseen, np.arange(1, values[-1]))
    parts = seen, _make_number_column(seen, unseen)
    return join([Table((part,), part.places) for part in parts]).columns[0]


def write_like(original: Column, read: Column, later: Column, templates: Indexes) -> Column:
    """Returns the `later` cells as the file would write them.

    The `original` column is the file's, `read` is its meaning, and each of the `templates` is
    a row of it, from which the cell takes any zone.
    """
    if later.kind != "number" or type(original) is NumberColumn:
        return later
    text, style = original.as_text(), original.style
    plain = later.as_text()
    if not later.style.is_date:
        mark = style.decimal or "."
        spellings = tuple(x.replace(".", mark) for x in plain.vocabulary.spellings)
        if style.is_time and all(x.count(":") < 2 for x in text.vocabulary.spellings):
            spellings = tuple(x.removesuffix(":00") for x in spellings)
        return plain.with_vocabulary(spellings=spellings)
    spellings = text.vocabulary.spellings
    known = np.flatnonzero(~read.missing)
    sample = known[np.unique(text.cells[known], return_index=True)[1]]
    sample = sample[:: math.ceil(len(sample) / _MOST_EXAMPLES)]
    examples = [_ZONE.sub("", spellings[code]) for code in text.cells[sample]]
    days, places = np.unique(later.numbers(), return_inverse=True)
    meant = read.numbers()[sample].tolist()
    for day_first in sorted((False, True), key=lambda x: x != (style.dates == "day_first")):
        written = write_dates_like(days.tolist(), examples, meant, day_first)
        if written and _do_texts_mean(written, days, style, day_first):
            pairs, at = np.unique(text.cells[templates] * np.int64(len(days)) + places, False, True)
            zones = (_ZONE.search(spellings[code]) for code in (pairs // len(days)).tolist())
            stamps = zip((pairs % len(days)).tolist(), zones, strict=True)
            cells, texts = code_cells(written[day] + (x[0] if x else "") for day, x in stamps)
            return TextColumn(later.name, cells[at], later.places, 0, Vocabulary(tuple(texts)))
    return plain


def _do_texts_mean(texts: list[str], days: Floats, style: Style, day_first: bool) -> bool:
    """Tells whether the texts are read back as these dates."""
    known = Style(True, first_year=style.first_year, short_periods=style.short_periods)
    order = style.dates or ("day_first" if day_first else "month_first")
    reading = Vocabulary(tuple(texts)).read_as(replace(known, dates=order))
    return bool((np.abs(reading.values - days) < HALF_SECOND).all())
