"""Dates and times as numbers, and their offsets from UTC in hours.

A date's number is its days since the start of 1970, by its own clock. A time of day or a duration
is a number of days too.
"""

import math
import re
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, Literal, get_args

import numpy as np

from nnspec.arrays import Array, Floats

DateOrder = Literal["day_first", "month_first", "year_first"]
ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)

EPOCH = datetime(1970, 1, 1)
ONE_DAY = timedelta(days=1)
MICROSECONDS = 86_400e6  # of a day
YEAR = 365.2425  # days
HALF_SECOND = 0.5 / 86400  # keeps a rounding error from falling into the hour or the day before
DAYS_TO_1970 = 25569  # from a spreadsheet's day 0
CLOCK = re.compile(
    r"(?P<minus>-?)(?P<hour>\d{1,6}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?",
    re.ASCII,
)
_FIRST_WEEKDAY = EPOCH.weekday()
# NumPy's units for the frequencies of pandas, under their present and their former names.
_UNITS = {"min": "m", "T": "m", "H": "h", "S": "s", "L": "ms", "U": "us", "N": "ns"}
# Whose clock a column's offsets show. It decides what a model makes of other offsets.
#   utc      UTC all year, so new dates are brought to it
#   gmt      UTC in a winter, which may be British time: the same, except for British summer time
#   british  British time, so a new date that is at UTC in summer has lost its clock
#   local    Another place's time, so any new date that is at UTC has lost its clock
#   several  Those of several places, so every date has its own
Zone = Literal["utc", "gmt", "british", "local", "several"]


def parse_time(text: str) -> float:
    """Parses a time or duration, like 07:50 or 26:10:30, as a number of days; NaN if invalid."""
    if clock := CLOCK.fullmatch(text.lower()):
        with suppress(ValueError):
            return time_since_midnight(clock) / ONE_DAY * (-1 if clock["minus"] else 1)
    return math.nan


def format_duration(days: float) -> str:
    """Formats a duration in days as `HH:MM:SS`."""
    if not math.isfinite(days * 86400):
        return ""
    minutes, second = divmod(round(abs(days) * 86400), 60)
    return f"{'-' if days < 0 else ''}{minutes // 60:02}:{minutes % 60:02}:{second:02}"


def format_date(days: float) -> str:
    """Formats a count of days since 1970 as an ISO date, with any time to the second."""
    try:
        moment = EPOCH + timedelta(seconds=round(days * 86400))
    except (ValueError, OverflowError):
        return ""
    return moment.isoformat(" ").removesuffix(" 00:00:00")


def weekday(days: Any) -> Any:
    """Returns the weekday, from 0 for Monday, of days since 1970 in an array or a tracer."""
    return (np.floor(days + HALF_SECOND) + _FIRST_WEEKDAY) % 7


def hour(days: Any) -> Any:
    return np.floor((days + HALF_SECOND) * 24) % 24


def from_civil(year: Any, month: Any, day: Any) -> Any:
    """Returns a date's days since 1970. It counts years from March, to put the leap day last."""
    months = 12 * year + month - 3
    years = months // 12
    leap_days = years // 4 - years // 100 + years // 400
    return 365 * years + leap_days + (153 * (months % 12) + 2) // 5 + day - 719469


def to_civil(days: Any) -> tuple[Any, Any, Any]:
    """Returns the year, month and day of a count of days since 1970."""
    whole = np.floor(days + HALF_SECOND)
    guess = np.floor((whole + 3) / YEAR) + EPOCH.year  # too high only in a year's last days
    year = guess - 1 * (whole < from_civil(guess, 1, 1))
    guess = (whole - from_civil(year, 1, 1)) // 29 + 1
    month = guess - 1 * (whole < from_civil(year, guess, 1))
    return year, month, whole - from_civil(year, month, 0)


def period_starts(ordinals: Floats, frequency: str) -> Floats:
    """Returns the start, in days since 1970, of each pandas period of a frequency like `Q-DEC`."""
    unit, _, end = frequency.lstrip("0123456789").partition("-")
    if months := {"Y": 12, "A": 12, "Q": 3, "M": 1}.get(unit):
        last = "JANFEBMARAPRMAYJUNJULAUGSEPOCTNOVDEC".index(end or "DEC") // 3 + 1
        return np.asarray(from_civil(1969, months * ordinals + last + 1, 1))
    if unit == "W":
        return 7 * ordinals - 10 + "SUNMONTUEWEDTHUFRISAT".index(end or "SUN") // 3
    if unit == "B":
        return ordinals + (ordinals + _FIRST_WEEKDAY) // 5 * 2
    code: Any = _UNITS.get(unit, unit)
    return np.asarray(ordinals / (np.timedelta64(1, "D") / np.timedelta64(1, code)))


def time_since_midnight(clock: re.Match[str]) -> timedelta:
    hour, minute = int(clock["hour"]), int(clock["minute"])
    second = float((clock["second"] or "0").replace(",", "."))
    if (clock["half"] and hour > 12) or minute > 59 or second >= 61:
        raise ValueError("no such time")
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"] == "p")
    return timedelta(hours=hour, minutes=minute, seconds=second)


def to_utc(days: Floats, offsets: Floats | None) -> Floats:
    """Converts local dates to UTC by their offsets. A date with no offset stays as it is."""
    if offsets is None:
        return days
    # Counted in microseconds, one instant is the same double in every zone.
    whole = np.floor(days)
    clock = whole * MICROSECONDS + np.rint((days - whole) * MICROSECONDS)
    is_shifted = np.isfinite(offsets) & (offsets != 0)
    return np.where(is_shifted, (clock - np.rint(offsets * 3600e6)) / MICROSECONDS, days)


def fill_missing_offsets(days: Floats, offsets: Floats | None) -> Floats | None:
    """Returns the UTC offsets, with each missing one copied from the nearest date that has one."""
    if offsets is None or (is_bare := np.isnan(offsets)).all() or not is_bare.any():
        return offsets
    zoned = np.flatnonzero(~is_bare)
    zoned = zoned[np.argsort(days[zoned])]
    midpoints = (days[zoned[:-1]] + days[zoned[1:]]) / 2
    return np.where(is_bare, offsets[zoned[np.searchsorted(midpoints, days)]], offsets)


def infer_zone(days: Floats, offsets: Floats | None) -> Zone | None:
    """Returns the kind of time zone that the dates' UTC offsets suggest; None if they have none."""
    if offsets is None or not (is_zoned := ~np.isnan(offsets + days)).any():
        return None
    days, offsets = days[is_zoned], offsets[is_zoned]
    if _fits_british_time(days, offsets).all():
        return "british" if offsets.any() else "gmt"
    if not offsets.any():
        return "utc"
    return "local" if offsets.all() and np.ptp(offsets) <= 1 else "several"


def convert_to_zone(
    days: Floats, offsets: Floats | None, zone: Zone | None
) -> tuple[Floats, Floats | None]:
    """Returns dates and offsets, converting all to UTC for `utc`, or non-British ones for `gmt`."""
    if offsets is None or zone not in ("utc", "gmt"):
        return days, offsets
    stays = ~np.isfinite(days + offsets) | (zone == "gmt" and _fits_british_time(days, offsets))
    return np.where(stays, days, to_utc(days, offsets)), np.where(stays, offsets, 0.0)


def mark_unexpected_utc(days: Floats, offsets: Floats, zone: Zone | None) -> Array:
    """Marks the dates that are given in UTC, although local time in `zone` then differs from it."""
    is_foreign = ~_fits_british_time(days, offsets) if zone == "british" else zone == "local"
    return np.asarray((offsets == 0) & ~np.isnan(days) & is_foreign)


def format_utc_offset(hours: float) -> str:
    """Formats an offset from UTC like `+05:30`, and a missing one as empty text."""
    if not math.isfinite(hours):
        return ""
    minutes = round(abs(hours) * 60)
    return f"{'-' if hours < 0 else '+'}{minutes // 60:02}:{minutes % 60:02}"


def _fits_british_time(days: Floats, offsets: Floats) -> Array:
    """Marks the dates whose offset is Britain's for that month. March and October allow both."""
    if not ((offsets == 0) | (offsets == 1)).any():
        return np.zeros(len(days), bool)
    from_midsummer = np.abs(to_civil(days)[1] - 6.5)
    return np.asarray((offsets == 0) & (from_midsummer > 3) | (offsets == 1) & (from_midsummer < 4))
