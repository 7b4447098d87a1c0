"""Finding what a period is: its length, when a series is open, and what fills a gap."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.dataset.derived import Lineage, derive_columns
from nnspec.dataset.open_times import (
    MONTH,
    PARTS_OF_MONTH,
    Cycle,
    Timetable,
    find_days_of_month,
    find_open_times,
)
from nnspec.dataset.time_advice import advise_writing_lines, write_time_line
from nnspec.dataset.timeline import SLACK, Lookback, Timeline, distances_between, series_of, spacing
from nnspec.diagnostics import Diagnostic, error
from nnspec.plan import Calculated, Data, Derived, Fill, MadeColumn, Time
from nnspec.table import Column, Table
from nnspec.table.dates import HALF_SECOND, weekday
from nnspec.table.labels import index_casefolded_labels
from nnspec.wording import counted, joined

LEAST_SINGLE_STEPS = 0.1  # of the distances, for the shortest to count as the step
USUAL_HOLIDAYS = 3  # days in a row; a longer absence is a holiday only if it recurs
LEAST_WEEKLY_PATTERN = 0.25  # of the variance of the changes from day to day
MOST_CODES = 30  # whole numbers with no more values than this may be codes, with none between
# A column that is emptier than this says something by it, such as "no discount".
MOST_GAPS = {"number": 0.5, "category": 0.05}
_MOST_NAMED = 3
_UNITS = {"week": 7 * 86400, "day": 86400, "hour": 3600, "minute": 60}


def infer_time_settings(table: Table, time: Time, pattern_columns: Sequence[str]) -> Time:
    """Returns `time` with its step, open times and holidays inferred, and checks rows' times.

    An absent day is a holiday only where the columns have no weekly pattern, since skipping it
    would put a lag of one week on another weekday.
    """
    column, series = table[time.column], series_of(table, time, np.zeros(len(table), np.intp))
    any_case = tuple(name for name in time.series if _may_ignore_case(table[name]))
    time = replace(time, step=_infer_time_step(column, series, time.is_date), any_case=any_case)
    time = replace(time, open_times=find_open_times(table, time, series))
    rows, _, absent_days, _, is_second = spacing(table, time, series)
    if is_second.any() and not time.is_local:
        row = int(rows[is_second.argmax()])
        moment = column.style.spell(float(column.numbers()[row]))
        message = f"`{column.name}` is {moment} twice, as it is when the clocks go back"
        line = write_time_line(replace(time, is_local=True))
        advice = f"if both rows are real, {advise_writing_lines([line])}; or else remove one"
        raise error("repeated-time", message, column.span(row), advice)
    if not any(opening.edges for opening in time.open_times) or Cycle(time.step or 1).is_year:
        return time
    if any(_has_weekly_pattern(table[name], column, series) for name in pattern_columns):
        return replace(time, keeps_weeks=True)
    absences = np.sort(absent_days[absent_days > 0])
    holidays = [*absences[absences <= USUAL_HOLIDAYS], *absences[-2:-1]]
    return replace(time, holidays=int(max(holidays, default=0)))


def _may_ignore_case(column: Column) -> bool:
    """Tells whether a column holds labels, of which no two differ only in case."""
    return column.kind == "category" and bool(index_casefolded_labels(column.labels().present))


def _infer_time_step(column: Column, series: Indexes, is_date: bool) -> float:
    """Returns a period's length: the shortest distance between rows' times that is not rare."""
    distances = distances_between(column.to_utc_days(), series)[1]
    distances = np.sort(distances[distances > 0])
    if not len(distances):
        return 1.0
    usual = distances[int(LEAST_SINGLE_STEPS * len(distances))]
    singles = distances[np.abs(distances / usual - 1) <= SLACK]
    step = float(singles.mean())
    if not is_date:
        return float(f"{step:.9g}")
    months = round(step / MONTH)
    is_fixed = np.ptp(singles) < 0.1 and round(step) % 7 == 0  # four weeks are no month
    if months and abs(step / (months * MONTH) - 1) < SLACK / 2 and not is_fixed:
        return months * MONTH
    for parts in PARTS_OF_MONTH if np.ptp(singles) > 0.9 else ():
        # Pay days that avoid weekends have no fixed days, but still keep pace with the months.
        off = abs(step * parts / MONTH - 1)
        if off < 0.01 or (off < SLACK and find_days_of_month(column.numbers(), parts) is not None):
            return MONTH / parts
    step = float(np.round(np.median(singles) * 86400, 3)) / 86400 or step
    days = weekday(column.numbers())
    is_uneven = (np.rint(distances) % max(round(step), 1) > 0).any()
    if 1.5 < step < 6.5 and is_uneven and len(np.unique(days[~np.isnan(days)])) < 5:
        return 1.0  # as on Mondays, Wednesdays and Fridays
    return float(round(step)) if step > 0.9 and abs(step - round(step)) < 0.05 else step


def _has_weekly_pattern(column: Column, dates: Column, series: Indexes) -> bool:
    """Tells whether the weekday explains much of how a column changes from day to day.

    It reads only the earlier half of the time, which held-out rows seldom reach.
    """
    days, values = np.floor(dates.numbers() + HALF_SECOND), column.loose_numbers()
    if column.kind == "category":
        values = np.where(column.missing, np.nan, column.labels().indexes)
    rows = np.flatnonzero((days <= np.nanmedian(days)) & ~np.isnan(values))
    keys, groups = np.unique(np.c_[series[rows], days[rows]], axis=0, return_inverse=True)
    means = np.bincount(groups.ravel(), values[rows]) / np.bincount(groups.ravel())
    is_next = np.diff(keys[:, 0]) == 0
    changes, (owners, days) = np.diff(means)[is_next], keys[1:][is_next].T.astype(np.intp)
    cells = np.unique(owners * 7 + weekday(days), return_inverse=True)[1]
    owners = np.unique(owners, return_inverse=True)[1]
    if len(changes) < 3 * (cells.max(initial=0) + 1):
        return False
    spreads = _group_means(np.abs(changes - _group_means(changes, owners)), owners)
    changes = changes / np.where(spreads > 0, spreads, 1)
    within, overall = (
        np.square(changes - _group_means(changes, groups)).sum() / (len(groups) - groups.max() - 1)
        for groups in (cells, owners)
    )
    return bool(within < (1 - LEAST_WEEKLY_PATTERN) * overall)


def _group_means(values: Floats, groups: Indexes) -> Floats:
    """Returns, for each value, the mean of its group."""
    return np.asarray((np.bincount(groups, values) / np.bincount(groups))[groups])


def choose_gap_fills(
    table: Table, lineage: Lineage, targets: Collection[str]
) -> tuple[MadeColumn, ...]:
    """Returns the made columns with gap fills chosen. The `targets` columns are always filled."""
    fills: dict[str, Fill] = {}

    def fill_of(name: str) -> Fill:
        if name not in fills:
            made = lineage.by_name.get(name)
            if isinstance(made, Derived):
                fills[name] = fill_of(made.source)
            elif not isinstance(made, Calculated):
                fills[name] = _choose_gap_fill(table[name], name in targets)
            else:  # a formula of amounts is an amount, unless it compares or rounds them
                operations = {node[0] for node in made.formula["nodes"]}
                last = made.formula["nodes"][made.formula["outputs"]["value"]][0]
                is_amount = made.noun == "number" and "floor" not in operations and last != "where"
                sources = set(map(fill_of, made.sources))
                fills[name] = "line" if is_amount and "line" in sources else "last"
                fills[name] = "none" if "none" in sources else fills[name]
        return fills[name]

    @cache
    def when_empty(name: str) -> float | None:
        return _value_when_empty(lineage.of([name]), table)

    def settle(made: MadeColumn) -> MadeColumn:
        if not (isinstance(made, Derived) and made.steps):
            return made
        if made.padded:  # an export could not tell a gap that stays empty from the padding
            return replace(made, fill="line" if fill_of(made.source) == "line" else "last")
        if (absent := when_empty(made.source)) is not None:
            return replace(made, absent=absent)
        fill, source = fill_of(made.source), lineage.find_uncopied(made.source)
        return replace(
            made, fill="nested" if fill != "none" and isinstance(source, Derived) else fill
        )

    return tuple(map(settle, lineage.derived))


def _value_when_empty(lineage: Lineage, table: Table) -> float | None:
    """Returns the last made column's value for a row of empty cells, or None if it has none."""
    if not lineage.derived or lineage.max_lag:
        return None
    row = table.select(lineage.origins(lineage.by_name)).take(np.zeros(1, np.intp))
    empty = replace(row, columns=tuple(column.moved(np.array([-1])) for column in row.columns))
    column = derive_columns(empty, lineage.derived, None)[lineage.derived[-1].name]
    return None if column.missing[0] else float(column.numbers()[0])


def _choose_gap_fill(column: Column, is_target: bool) -> Fill:
    if not is_target and column.missing.mean() > MOST_GAPS[column.kind]:
        return "none"
    if column.kind == "category" or column.style.noun != "number":
        return "last"
    values = column.loose_numbers()
    values = values[~np.isnan(values)]
    return "line" if (values % 1).any() or len(np.unique(values)) > MOST_CODES else "last"


def note_inferred_periods(table: Table, data: Data, timeline: Timeline) -> Diagnostic | None:
    """Returns a note on the period's length, the open times and the number of gaps, or None."""
    lookback, time = Lookback(timeline), data.time
    filled = Lineage(data.derived).filled
    gaps = {name: _count_absent_periods(lookback.known(table[name])[1]) for name in filled}
    phrases = [f"{counted(n, 'gap')} in `{name}`" for name, n in gaps.items() if n][:_MOST_NAMED]
    if not gaps and (absent := _count_absent_periods(timeline)):
        phrases = [counted(absent, "gap")]
    advice = ["a gap is filled from its own series"] if any(gaps.values()) else []
    if time is None:
        message = f"each row is a period, with {joined(phrases, 'and')}" if phrases else ""
        return Diagnostic("periods", message, None, advice[0], "note") if message else None
    facts = [f"the period of `{time.column}` is {spell_step(time)}", *_describe_open_times(time)]
    if time.holidays:
        days = spacing(table, time, timeline.series).absent_days
        facts.append(f"{counted(int(days[days <= time.holidays].sum()), 'absent day')} as holidays")
        advice.append(f"holidays, up to {time.holidays} in a row, are no gap")
    if time.step and time.open_times and (edges := time.open_times[0].edges):
        usual = Timetable(Cycle(time.step), edges)
        cycle = "year" if usual.cycle.is_year else "week"
        advice.append(f"closed times are no periods, so a {cycle} back is a lag of {usual.periods}")
    message = "; ".join([*facts, joined(phrases, "and") if phrases else "no gaps"])
    return Diagnostic("periods", message, None, "; ".join(advice) or None, "note")


def _count_absent_periods(timeline: Timeline) -> int:
    series, periods = timeline.series[timeline.in_order], timeline.periods[timeline.in_order]
    return int((np.diff(periods) - 1)[np.diff(series) == 0].clip(0).sum())


def _describe_open_times(time: Time) -> Iterator[str]:
    for at, opening in enumerate(time.open_times[:_MOST_NAMED]):
        hours = Timetable(Cycle(time.step or 1), opening.edges) if opening.edges else "throughout"
        if at:
            yield f"{len(opening.series):,} of the series open {hours}"
        elif opening.edges:
            yield f"open {hours}"


def spell_step(time: Time) -> str:
    """Writes the length of a period, as in "15 minutes"."""
    assert time.step is not None
    if not time.is_date:
        return f"{time.step:g}"
    if (cycle := Cycle(time.step)).is_year:
        months = round(cycle.stride)
        return counted(months, "month") if months % 12 else counted(months // 12, "year")
    if cycle.parts_of_month:
        return "half a month" if cycle.parts_of_month == 2 else "a third of a month"
    seconds = round(time.step * 86400, 3)
    for unit, length in _UNITS.items():
        if seconds >= length and seconds % length == 0:
            return counted(int(seconds // length), unit)
    return "1 second" if seconds == 1 else f"{time.step * 86400:.6g} seconds"
