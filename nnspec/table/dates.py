"""Dates and times as people write them.

A date's number is its days since the start of 1970, in UTC. A time of day or a duration is a
number of days too.
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, Literal

import numpy as np

DateOrder = Literal["day_first", "month_first", "year_first"]

EPOCH = datetime(1970, 1, 1)
YEAR = 365.2425  # days
HALF_SECOND = 0.5 / 86400  # keeps a rounding error from falling into the hour or the day before
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_STAMP = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?(?P<date>.+?)"
    r"(?:(?:t|,? (?:at )?)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" ?(?P<half>[ap])?(?:\.?m\.?)? ?(?:z|utc|gmt)?(?P<zone>[+-]\d\d(?::?\d\d)?)?)?",
    re.ASCII,
)
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_NAME = r"(?P<month>[a-z]{3,9})\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_LONG_YEAR = r"(?P<year>[12]\d{3})"
_CLEAR = (
    rf"(?P<year>\d{{4}})([-/.])(?P<month>\d\d?)\2{_DAY}",
    rf"{_LONG_YEAR}(?P<month>\d\d)(?P<day>\d\d)",
    rf"{_LONG_YEAR}[-/](?P<month>\d\d)",
    rf"(?P<month>\d\d?)[-/]{_LONG_YEAR}",
    rf"{_LONG_YEAR}[-/ ]{_NAME}(?:[-/ ]{_DAY})?",
    rf"{_DAY}\.?[-/ ]?{_NAME},?[-/ ]?{_YEAR}",
    rf"{_NAME}[-/ ]{_DAY},?[-/ ]{_YEAR}",
    rf"{_NAME},?[-/ ]{_LONG_YEAR}",
)
_BY_ORDER: dict[DateOrder, str] = {
    "day_first": rf"(?P<day>\d\d?)([-/.]) ?(?P<month>\d\d?)\2 ?{_YEAR}",
    "month_first": rf"(?P<month>\d\d?)([-/.]) ?(?P<day>\d\d?)\2 ?{_YEAR}",
    "year_first": r"(?P<year>\d\d)([-/.])(?P<month>\d\d)\2(?P<day>\d\d)",
}
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?", re.ASCII)
_CLOCK = re.compile(
    r"(?P<minus>-?)(?P<hour>\d{1,6}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?",
    re.ASCII,
)
_FIRST_WEEKDAY = EPOCH.weekday()
_ONE_DAY = timedelta(days=1)
_LONGEST = 64
ORDERS = tuple(_BY_ORDER)


def written_date(text: str, orders: Sequence[DateOrder] = ORDERS) -> list[float]:
    """The date's number, or NaN, under each order. They differ for the likes of 01/02/2024."""
    if _ISO.fullmatch(text):  # the commonest form, at a tenth of the cost
        with suppress(ValueError):
            return [(datetime.fromisoformat(text) - EPOCH) / _ONE_DAY] * len(orders)
    stamp = _STAMP.fullmatch(" ".join(text.lower().split())) if 6 <= len(text) <= _LONGEST else None
    if stamp is None:
        return [math.nan] * len(orders)
    for pattern in _CLEAR:
        if not math.isnan(days := _days(stamp, pattern)):
            return [days] * len(orders)
    return [_days(stamp, _BY_ORDER[order]) for order in orders]


def _days(stamp: re.Match[str], pattern: str) -> float:
    if found := re.fullmatch(pattern, stamp["date"], re.ASCII):
        with suppress(ValueError, OverflowError):
            return (_day(found.groupdict()) + _time(stamp) - EPOCH) / _ONE_DAY
    return math.nan


def is_date(text: str) -> bool:
    return not all(map(math.isnan, written_date(text)))


def written_time(text: str) -> float:
    """The days in a time of day or a duration, such as 07:50 or 26:10:30; else NaN."""
    if clock := _CLOCK.fullmatch(text.lower()):
        with suppress(ValueError):
            return _since_midnight(clock) / _ONE_DAY * (-1 if clock["minus"] else 1)
    return math.nan


def spell_time(days: float) -> str:
    """A time's number as hours, minutes and seconds."""
    if not math.isfinite(days * 86400):
        return ""
    minutes, second = divmod(round(abs(days) * 86400), 60)
    return f"{'-' if days < 0 else ''}{minutes // 60:02}:{minutes % 60:02}:{second:02}"


def spell_date(days: float) -> str:
    """A date's number in ISO form, to the second."""
    try:
        moment = EPOCH + timedelta(seconds=round(days * 86400))
    except (ValueError, OverflowError):
        return ""
    return moment.isoformat(" ").removesuffix(" 00:00:00")


def weekday(days: Any) -> Any:
    """From 0 for Monday. Like the functions below, it takes numbers, arrays or tracers."""
    return (np.floor(days + HALF_SECOND) + _FIRST_WEEKDAY) % 7


def hour(days: Any) -> Any:
    return np.floor((days + HALF_SECOND) * 24) % 24


def from_civil(year: Any, month: Any, day: Any) -> Any:
    """A date's number. Years are counted from March, so that the leap day comes last."""
    months = 12 * year + month - 3
    years = months // 12
    leap_days = years // 4 - years // 100 + years // 400
    return 365 * years + leap_days + (153 * (months % 12) + 2) // 5 + day - 719469


def to_civil(days: Any) -> tuple[Any, Any, Any]:
    """A date's year, month and day."""
    whole = np.floor(days + HALF_SECOND)
    guess = np.floor((whole + 3) / YEAR) + EPOCH.year  # too high only in a year's last days
    year = guess - 1 * (whole < from_civil(guess, 1, 1))
    guess = (whole - from_civil(year, 1, 1)) // 29 + 1
    month = guess - 1 * (whole < from_civil(year, guess, 1))
    return year, month, whole - from_civil(year, month, 0)


def _day(parts: dict[str, str]) -> datetime:
    year, month = int(parts["year"]), parts["month"]
    if len(parts["year"]) == 2:
        year += 1900 if year >= 69 else 2000  # as POSIX has it
    number = (
        int(month) if month.isdigit() else [n.startswith(month) for n in _MONTHS].index(True) + 1
    )
    return datetime(year, number, int(parts.get("day") or 1))


def _time(stamp: re.Match[str]) -> timedelta:
    """From the start of the stamp's day in UTC."""
    if not stamp["hour"]:
        return timedelta()
    if int(stamp["hour"]) > 24:
        raise ValueError("no such time")
    zone = (stamp["zone"] or "+00").replace(":", "")
    ahead = timedelta(hours=int(zone[:3]), minutes=int(zone[0] + (zone[3:] or "0")))
    return _since_midnight(stamp) - ahead


def _since_midnight(clock: re.Match[str]) -> timedelta:
    hour, minute = int(clock["hour"]), int(clock["minute"])
    second = float((clock["second"] or "0").replace(",", "."))
    if (clock["half"] and hour > 12) or minute > 59 or second >= 61:
        raise ValueError("no such time")
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"] == "p")
    return timedelta(hours=hour, minutes=minute, seconds=second)
