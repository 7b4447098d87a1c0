"""Refusing a `time` of numbers that are really dates: as numbers, 201412 is 89 before 201501."""

from collections.abc import Iterator
from datetime import date

import numpy as np

from nnspec.arrays import Floats
from nnspec.dataset.time_advice import advise_writing_lines, write_time_line
from nnspec.diagnostics import error
from nnspec.plan import Time
from nnspec.table import Column
from nnspec.wording import as_column, escaped

_CLOCK = (("24", 24), ("1440", 59), ("86400", 59))  # each part's share of a day, and its most


def refuse_coded_dates(column: Column, time: Time, counts_periods: bool) -> None:
    """Refuses a time column of numbers such as 201412, advising how to make dates of them.

    A code that begins with its year sorts well, so it does no harm unless periods are counted.
    """
    values = column.numbers()
    rows = np.flatnonzero(~np.isnan(values))
    codes, name = np.unique(values[rows]), as_column(escaped(column.name))
    if time.is_date or len(codes) < 2:
        return
    readings = [*_guess_year_first_dates(codes, name)] if counts_periods else []
    for meaning, formula in [*readings, *_guess_year_last_dates(codes, name)][:1]:
        [cell] = column.take(rows[:1]).texts()
        message = f"`{column.name}` holds {meaning} as plain numbers, such as {cell}"
        lines = [f"let moment = {formula}", write_time_line(Time("moment", time.series))]
        raise error("uneven-time", message, column.span(int(rows[0])), advise_writing_lines(lines))


def _guess_year_first_dates(codes: Floats, name: str) -> Iterator[tuple[str, str]]:
    """Yields a description and a date formula for codes like 20214, 2019.12 or 2024013107."""
    for shift in (1, 10, 100, 1000, 10_000):
        if np.abs(codes * shift - np.rint(codes * shift)).max() < 1e-5:
            break
    else:
        return
    whole, code = np.rint(codes * shift), name if shift == 1 else f"round({name} * {shift})"
    scale = 10 ** max(len(f"{whole[0]:.0f}") - 4, 0)
    (years, parts), year = np.divmod(whole, scale), f"floor({code} / {scale})"
    if scale == 1 or not _are_years(years):
        return
    part, most = f"mod({code}, {scale})", parts.max()
    # Where the numbers never jump, they count periods as well as dates would.
    turns = np.flatnonzero(np.diff(years))
    if scale <= 1000 and not (len(turns) and (np.diff(whole)[turns] > np.diff(whole).min()).all()):
        return
    if scale == 10 and parts.min() >= 1 and most <= 4:
        months = 6 if most <= 2 else 3
        yield "years and quarters", f"date({year}, {months} * {part} - {months - 1})"
    elif scale == 100 and parts.min() >= 1 and most <= 12:
        yield "years and months", f"date({year}, {part})"
    elif scale == 100 and most <= 53 and parts[turns].max() >= 50:
        yield "years and weeks", _write_week_formula(years, parts, year, part)
    elif scale == 1000 and parts.min() >= 1 and 360 <= parts[turns].max() <= most <= 366:
        yield "years and days", f"date({year}) + {part} - 1"
    elif scale in (10**4, 10**6, 10**8, 10**10):
        yield from _guess_full_dates(whole, code, year, scale)


def _write_week_formula(years: Floats, weeks: Floats, year: str, week: str) -> str:
    """Returns a formula for the Monday of an ISO week, or for a week count if they are not ISO."""
    long_years = (int(long_year) for long_year in years[weeks == 53])
    if weeks.min() >= 1 and all(date(x, 12, 28).isocalendar().week == 53 for x in long_years):
        return f"date({year}, 1, 4) - weekday(date({year}, 1, 4)) + 7 * {week} - 6"
    return f"{year} * {int(np.ptp(weeks)) + 1} + {week}"


def _guess_full_dates(whole: Floats, code: str, year: str, scale: int) -> Iterator[tuple[str, str]]:
    units = [scale // 100**place for place in range(1, 6) if scale >= 100**place]
    months, days, *clock = (whole // unit % 100 for unit in units)
    shifted = (code if unit == 1 else f"floor({code} / {unit})" for unit in units)
    month, day, *hours = (f"mod({formula}, 100)" for formula in shifted)
    is_clock = all(part.max() <= most for part, (_, most) in zip(clock, _CLOCK, strict=False))
    if is_clock and _are_valid_month_days(months, days) and (clock or np.ptp(whole // 100) > 0):
        shares = (f" + {part} / {share}" for part, (share, _) in zip(hours, _CLOCK, strict=False))
        yield "dates", f"date({year}, {month}, {day}){''.join(shares)}"


def _guess_year_last_dates(codes: Floats, name: str) -> Iterator[tuple[str, str]]:
    """Yields a description and a date formula for codes like 02.2015, 122015 or 31122015."""
    shift = 10_000 if codes.max() < 13 else 1
    whole, code = np.rint(codes * shift), name if shift == 1 else f"round({name} * {shift})"
    (leads, years), year = np.divmod(whole, 10_000), f"mod({code}, 10000)"
    is_whole = np.abs(codes * shift - whole).max() < 1e-5
    if not (is_whole and len(np.unique(leads)) >= 3 and _are_years(years)):
        return
    lead, (first, second) = f"floor({code} / 10000)", np.divmod(leads, 100)
    if leads.min() >= 1 and leads.max() <= 12 and np.ptp(years):
        unit, month = ("months", lead) if leads.max() > 4 else ("quarters", f"3 * {lead} - 2")
        yield f"{unit} and years", f"date({year}, {month})"
    pair = f"floor({lead} / 100)", f"mod({lead}, 100)"
    if _are_valid_month_days(second, first):
        yield "dates", f"date({year}, {pair[1]}, {pair[0]})"
    if _are_valid_month_days(first, second):
        yield "dates", f"date({year}, {pair[0]}, {pair[1]})"


def _are_years(years: Floats) -> bool:
    return bool(years.min() >= 1600 and years.max() <= 2200)


def _are_valid_month_days(months: Floats, days: Floats) -> bool:
    return bool(min(months.min(), days.min()) >= 1 and months.max() <= 12 and days.max() <= 31)
