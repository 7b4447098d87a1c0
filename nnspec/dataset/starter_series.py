"""Whether a file holds series that a first spec should forecast, and how far."""

from dataclasses import dataclass, replace

import numpy as np

from nnspec.arrays import Floats
from nnspec.dataset.coded_dates import refuse_coded_dates
from nnspec.dataset.future import find_lasting_cells
from nnspec.dataset.leaks import find_unfit_reason
from nnspec.dataset.periods import infer_time_settings, spell_step
from nnspec.dataset.starter_times import PossibleTime, holds_years, list_possible_times
from nnspec.dataset.time_advice import (
    count_clock_days,
    dates_of,
    find_row_keys,
    time_lines_for,
)
from nnspec.dataset.timeline import Timeline
from nnspec.diagnostics import SpecError
from nnspec.plan import Time
from nnspec.table import Column, NumberColumn, Table, TextColumn
from nnspec.table.dates import DateOrder
from nnspec.table.meaning import Vocabulary
from nnspec.table.period_columns import find_period_headings

FEWEST_WIDE_PERIODS = 6
FEWEST_COUNTED_PERIODS = 24  # that are no dates or years; fewer are rather a study's visits
LEAST_FILL = 0.8  # of a series' periods that have a row; sparser rows are events
PERIODS_PER_STEP = 5  # that the usual series must have for each step of the forecast
USUAL_STEPS, MOST_STEPS = 6, 48
_STEPS = {"3 months": 8, "1 month": 12, "1 week": 13, "1 day": 14}
_STEPS_BY_PARTS_OF_YEAR = {4: 8, 12: 12, 52: 13}
_PERIOD_NAMES = {"year": 360, "quarter": 88, "month": 27, "week": 7}  # with their fewest days


@dataclass(frozen=True)
class FoundSeries:
    """The series in a table, and the forecast that suits them."""

    period: str  # its length, in words
    count: int
    steps: int
    time_lines: list[str]
    keys: list[str]  # the columns that give the time and the series
    per: tuple[str, ...]  # those that give the series
    unknown_ahead: list[str]  # the other columns that change, and have no later values
    aliases: list[str]  # those that give each series another name


def name_period_columns(table: Table, target: str | None) -> list[str] | None:
    """Returns the reader's `periods` for a table that is mostly a column for each period."""
    headings = find_period_headings(table.names)
    is_wide = len(headings) >= max(FEWEST_WIDE_PERIODS, len(table.names) / 2)
    if not is_wide or (target and target in table):
        return None
    reading = Vocabulary(tuple(headings)).reading
    days = np.diff(np.sort(reading.values)).min() if reading.style.is_date else np.inf
    period = next((name for name, fewest in _PERIOD_NAMES.items() if days >= fewest), "date")
    names = [period, target or "value"]
    return None if any(name in table for name in names) else names


def find_even_date_order(table: Table) -> DateOrder | None:
    """Returns the one order of day and month in which ambiguous dates are evenly spaced."""
    for column in (x for x in dates_of(table) if isinstance(x, TextColumn)):
        readings = column.vocabulary.best_parses(column.style)
        even = [x.style.dates for x in readings if _are_evenly_spaced(x.values)]
        if column.vocabulary.reading.rival is not None and len(even) == 1:
            return even[0]
    return None


def _are_evenly_spaced(days: Floats) -> bool:
    distances = np.diff(np.unique(days[~np.isnan(days)]))
    return len(distances) > 1 and bool(np.median(distances) >= LEAST_FILL * distances.mean())


def find_series(table: Table, target: str) -> FoundSeries | None:
    """Returns the table's series, if it has a row for most of their evenly spaced periods."""
    others = table.select([name for name in table.names if name != target])
    found = (_find_series_by(table, target, x) for x in list_possible_times(others, table))
    return next(filter(None, found), None)


def _find_series_by(table: Table, target: str, possible: PossibleTime) -> FoundSeries | None:
    date = possible.column
    rest = table.select([name for name in table.names if name not in possible.parts])
    table = replace(rest, columns=(date, *rest.columns))
    others = table.select([name for name in table.names if name != target])
    if (keys := find_row_keys(others, date)) is None:
        return None
    try:
        times = date.numbers() + (count_clock_days(table[keys.clock]) if keys.clock else 0)
        is_date = date.style.is_date
        moment = NumberColumn(
            date.name, times, table.places, 0, is_date, None, False, date.offsets()
        )
        timed = table.changed([date.name], lambda *_: moment)
        if not is_date and date.extremes[0] > 9999:  # a coded date, which needs a `let`
            return None
        time = Time(date.name, keys.series, is_date)
        refuse_coded_dates(moment, time, counts_periods=True)
        time = infer_time_settings(timed, time, [target])
        timeline = Timeline.of(timed, time)
    except SpecError:
        return None
    known = timeline.among(~table[target].missing)
    lengths = (known.last_periods - known.first_periods + 1)[known.last_periods >= 0]
    if not len(lengths) or len(known.members) < LEAST_FILL * lengths.sum():
        return None
    if not (steps := min(_choose_steps(time, date), int(np.median(lengths)) // PERIODS_PER_STEP)):
        return None
    names = [*possible.parts, *filter(None, [keys.clock]), *keys.series]
    is_later = timeline.periods > known.last_periods[timeline.series]
    beside = [table[name] for name in others.names if name not in (date.name, *names)]
    changing = [x for x in beside if find_lasting_cells(x, timeline) is None]
    # Beside other measurements, a count is more likely one of a regression's inputs.
    is_alone = all(find_unfit_reason(table, x) for x in changing)
    if not (possible.is_calendar or (is_alone and np.median(lengths) >= FEWEST_COUNTED_PERIODS)):
        return None
    # Where only a few series have later values, it is their targets that are late.
    filled = {x.name: np.unique(timeline.series[is_later & ~x.missing]) for x in changing}
    unknown = [name for name, owners in filled.items() if 2 * len(owners) <= len(lengths)]
    labels = (x for x in beside if x.kind == "category" and x not in changing)
    aliases = [x.name for x in labels if len(x.labels().present) == len(known.last_periods) > 1]
    lines = [*possible.lets, *time_lines_for(others, date)]
    period, count = spell_step(time), len(lengths)
    return FoundSeries(period, count, steps, lines, names, keys.series, unknown, aliases)


def _choose_steps(time: Time, column: Column) -> int:
    """Returns the usual horizon for a period: a day of hours, two weeks of days, and so on."""
    assert time.step
    if time.is_date and time.step < 1:
        return min(max(round(1 / time.step), USUAL_STEPS), MOST_STEPS)
    if not time.is_date and holds_years(column):
        return _STEPS_BY_PARTS_OF_YEAR.get(round(1 / time.step), USUAL_STEPS)
    return _STEPS.get(spell_step(time), USUAL_STEPS)
