"""Dates and periods as people write them, and what only a whole column of them can settle."""

import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import IntEnum
from functools import cache, lru_cache

import numpy as np

from nnspec.arrays import Array, Floats
from nnspec.table import dates
from nnspec.table.dates import EPOCH, MICROSECONDS, ONE_DAY, ORDERS, DateOrder, from_civil, to_civil
from nnspec.table.numerals import EXACT, digits_to_numbers, group_by_digit_pattern

TURNING_YEAR = 40  # where nothing else decides, 39 is 2039 and 40 is 1940
_LEAST_PERIODS = 0.95  # of a column's spellings; with fewer, the likes of 2005Q2 are codes
_LONGEST, _LONGEST_DAY = 64, 32  # characters of a date, with its time and without
_ENGLISH = "january february march april may june july august september october november december"
_OTHER_LANGUAGES = (
    "januar februar marz april mai juni juli august september oktober november dezember",
    "janner feber mrz april mai juni juli august september oktober november dezember",
    "janvier fevrier mars avril mai juin juillet aout septembre octobre novembre decembre",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
    "janeiro fevereiro marco abril maio junho julho agosto setembro outubro novembro dezembro",
    "januari februari maart april mei juni juli augustus september oktober november december",
    "januari februari mrt april mei juni juli augustus september oktober november december",
    "januari februari mars april maj juni juli augusti september oktober november december",
    "januar februar marts april maj juni juli august september oktober november desember",
)
LANGUAGES = (_ENGLISH, *_OTHER_LANGUAGES)  # each as its months' names
# CST, CDT, IST and AST each name zones in several countries, so they are not here.
_ZONES_BY_OFFSET = {
    -10: "HST",
    -9: "AKST",
    -8: "AKDT PST",
    -7: "PDT MST",
    -6: "MDT",
    -5: "EST",
    -4: "EDT",
    -3.5: "NST",
    -3: "ADT BRT",
    -2.5: "NDT",
    0: "GMT WET",
    1: "BST CET MEZ WAT WEST",
    2: "CAT CEST EET MESZ SAST",
    3: "EAT EEST MSK",
    5: "PKT",
    7: "ICT WIB",
    8: "AWST HKT SGT",
    9: "JST KST",
    9.5: "ACST",
    10: "AEST",
    10.5: "ACDT",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
ZONES = {name: hours for hours, names in _ZONES_BY_OFFSET.items() for name in names.split()}
ZONE_NAME = re.compile(rf"(.*:\d\d.*?) \(?([A-Z]{{2,4}}T|{'|'.join(ZONES)})\)?")
_ISO = re.compile(
    r"(\d{4}-\d\d-\d\d)(?:([T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)(Z|[+-]\d\d:\d\d(?::\d\d)?)?)?",
    re.ASCII,
)
_TWO_DIGITS = re.compile(r"\d\d")  # which every year has
STAMP = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?(?P<date>.+?)"
    r"(?:(?:t|,? (?:at )?)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" ?(?P<half>[ap])?(?:\.?m\.?)? ?(?P<utc>z|utc|gmt)?(?P<zone>[+-]\d\d(?::?\d\d)?)?)?",
    re.ASCII,
)
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|er)?"
_NAME = r"(?P<month>[a-z]{3,10})\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_LONG_YEAR = r"(?P<year>[12]\d{3})"
_SHORT_YEAR = r"(?P<year>\d\d)"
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
BY_ORDER: dict[DateOrder, str] = {
    "day_first": rf"(?P<day>\d\d?)([-/.]) ?(?P<month>\d\d?)\2 ?{_YEAR}",
    "month_first": rf"(?P<month>\d\d?)([-/.]) ?(?P<day>\d\d?)\2 ?{_YEAR}",
    "year_first": r"(?P<year>\d\d)([-/.])(?P<month>\d\d)\2(?P<day>\d\d)",
}
_JOINT = r"(?:[-/_.:,]| - )? ?"
_PART = r"(?P<unit>q|qtr|quarter|h|s|m|w|wk|week|kw|cw)\.? ?(?P<count>\d\d?)"
MONTHS_IN = {"q": 3, "h": 6, "s": 6, "m": 1}  # by a unit's first letter; the others are weeks
_PERIODS = (
    rf"{_LONG_YEAR}{_JOINT}{_PART}(?:-(?P<weekday>[1-7]))?",
    rf"{_PART}(?=\D){_JOINT}{_LONG_YEAR}",
    rf"{_LONG_YEAR}{_JOINT}(?P<count>\d)(?P<unit>[qh])",
    rf"(?P<count>\d)(?:st|nd|rd|th)? ?(?P<unit>q|qtr|quarter|h){_JOINT}{_LONG_YEAR}",
    rf"{_NAME}{_JOINT}{_LONG_YEAR}",
    rf"{_LONG_YEAR}{_JOINT}{_NAME}",
    rf"(?:{_PART}|{_NAME}) ?'{_SHORT_YEAR}",
    rf"{_LONG_YEAR}-(?P<month>\d\d)-(?P<day>\d\d)/[12]\d{{3}}-\d\d-\d\d",  # a week in pandas
)
_SHORT_PERIODS = (
    rf"{_NAME}[-/ ]?{_SHORT_YEAR}",
    rf"{_SHORT_YEAR}[-/ ]{_NAME}",
    rf"(?P<unit>q)(?P<count>\d)[-/ ]{_SHORT_YEAR}",
    rf"(?P<count>\d)(?P<unit>q){_SHORT_YEAR}",
)


class Form(IntEnum):
    """How doubtful it is that a text is a date: a full date, or one like 2005Q2 or Feb-15."""

    DATE = 0
    PERIOD = 1  # 2005Q2, which may be a code; or a date in another language than English
    SHORT_PERIOD = 2  # Feb-15, which may also be a day


FORMS = {Form.DATE: _CLEAR, Form.PERIOD: _PERIODS, Form.SHORT_PERIOD: _SHORT_PERIODS}


@dataclass(frozen=True, eq=False)
class ParsedDates:
    """A column's spellings parsed as dates, once for each order of day, month and year."""

    days: Floats  # a column for each order; a two-digit year is taken to be from 2000 on
    offsets: Floats | None  # in hours: NaN for none, and infinite for a name that settles none
    forms: Array
    has_short_year: Array

    @staticmethod
    def of(texts: Sequence[str], orders: Sequence[DateOrder] = ORDERS) -> "ParsedDates":
        rows, is_left = np.empty((len(texts), 3 + len(orders))), np.ones(len(texts), bool)
        for shape, members, digits in group_by_digit_pattern(texts):
            if (stamp := _match_timestamp(shape)[0]) and stamp["hour"] and len(shape) <= _LONGEST:
                rows[members], is_left[members] = _parse_same_pattern(shape, stamp, digits, orders)
        for index in np.flatnonzero(is_left).tolist():
            rows[index] = parse_timestamp(texts[index], orders)
        offsets = None if np.isnan(rows[:, 0]).all() else rows[:, 0]
        return ParsedDates(rows[:, 3:], offsets, rows[:, 1], rows[:, 2] == 1)

    def loosest_form(self, is_present: Array) -> Form:
        """Returns the most ambiguous `Form` that these spellings give enough evidence to accept."""
        if not self.forms.any():
            return Form.DATE
        is_read = ~np.isnan(self.days).all(axis=1)
        if np.count_nonzero(is_read & is_present) <= _LEAST_PERIODS * np.count_nonzero(is_present):
            return Form.DATE
        short = self.days[self.forms == Form.SHORT_PERIOD, 0]
        if not len(short):
            return Form.PERIOD
        return Form.SHORT_PERIOD if _are_month_year_dates(short) else Form.DATE

    def first_year(self, days: Floats) -> int | None:
        """Returns the first of the 100 years that two-digit years stand for, or None if unsure."""
        short, full = (days[~np.isnan(days) & (self.has_short_year == x)] for x in (True, False))
        if not len(short):
            return century_start_around(full)
        ends = to_civil(np.array([full.min(), full.max()]))[0] if len(full) else None
        return _infer_century_start(np.unique(to_civil(short)[0] % 100), ends)

    def expand_two_digit_years(self, days: Floats, first_year: int) -> Floats:
        """Returns the dates with each two-digit year put in the 100 years from `first_year`."""
        if not self.has_short_year.any():
            return days
        moved = days.copy()
        year, month, _ = to_civil(days[self.has_short_year])
        meant = (year - first_year) % 100 + first_year
        moved[self.has_short_year] += from_civil(meant, month, 1) - from_civil(year, month, 1)
        return moved


def century_start_around(days: Floats) -> int:
    """Returns the first year of a 100-year span that is centred on the dates, or ends with them."""
    if not np.isfinite(days).any():
        return 1900 + TURNING_YEAR
    first, last = (1970 + end.reduce(days) // dates.YEAR for end in (np.fmin, np.fmax))
    return int(max((first + last) // 2 - 49, last - 99))


def _infer_century_start(years: Floats, full_years: Floats | None) -> int | None:
    """Returns the start of a 100-year span that keeps two-digit years together; None if unsure."""
    gaps = np.diff(years, prepend=years[-1] - 100)  # before each year
    widest, turning = gaps.argmax(), np.searchsorted(years, TURNING_YEAR) % len(years)
    is_clear = gaps[widest] >= max(5, 2 * np.delete(gaps, widest).max(initial=0))
    if not is_clear and gaps[turning] < 20:
        return None
    cut = widest if is_clear else turning
    first, last = years[cut], years[cut] + 100 - gaps[cut]
    if full_years is not None:
        century = round((full_years.mean() - (first + last) / 2) / 100) * 100
    elif first < TURNING_YEAR <= last < 69:  # births in the last century, or loans in this one
        return None
    else:
        century = 2000 if last < TURNING_YEAR else 1900
    return int(century + first - (gaps[cut] - 1) // 2)


def _are_month_year_dates(days: Floats) -> bool:
    """Tells whether the likes of Feb-15 are months of years, rather than days of months."""
    years, months, _ = to_civil(np.unique(days))
    numbers = years % 100
    if len(np.unique(months)) < 2:
        return False
    if ((numbers == 0) | (numbers > 31)).any():
        return True
    steps = np.diff(12 * numbers + months)
    is_dense = steps.min() <= 6 and steps.mean() <= 2 * steps.min()
    return bool(is_dense and np.ptp(numbers) < 27)  # days would fill most of a month


def parse_possible_dates(text: str) -> tuple[list[float], float]:
    """Returns a date's possible values, in days since 1970, and its UTC offset or NaN."""
    stamps = ParsedDates.of([text])
    days = (stamps.expand_two_digit_years(days, 1900 + TURNING_YEAR)[0] for days in stamps.days.T)
    offset = math.nan if stamps.offsets is None else float(stamps.offsets[0])
    return sorted({float(day) for day in days if not math.isnan(day)}), offset


def is_date(text: str, form: Form = Form.DATE) -> bool:
    """Tells whether the text is a date whose form is no more ambiguous than `form`."""
    _, own_form, _, *days = parse_timestamp(text, ORDERS)
    return own_form <= form and not all(map(math.isnan, days))


def parse_timestamp(text: str, orders: Sequence[DateOrder]) -> tuple[float, ...]:
    """Parses a date as (UTC offset, `Form`, has two-digit year, *days since 1970 per order)."""
    if iso := _ISO.fullmatch(text):  # the commonest form, at a tenth of the cost
        try:  # `suppress` would cost as much as the parsing
            days = (datetime.fromisoformat(iso[1] + (iso[2] or "")) - EPOCH) / ONE_DAY
            return (_parse_utc_offset(iso[3]), 0.0, 0.0, *[days] * len(orders))
        except ValueError:
            pass
    if 4 <= len(text) <= _LONGEST and _TWO_DIGITS.search(text):
        with suppress(ValueError):
            return _parse_timestamp_or_raise(text, orders)
    return (math.nan, Form.DATE, False, *[math.nan] * len(orders))


def _parse_same_pattern(
    shape: str, stamp: re.Match[str], digits: Array, orders: Sequence[DateOrder]
) -> tuple[Floats, Array]:
    """Parses dates that differ only in digits. Returns the results, and a mask of those to redo.

    Each day is parsed once, with a clock of zeros, and then the clocks are added.
    """
    start, end = (stamp.string.count("0", 0, at) for at in stamp.span("hour"))
    last = end + 2 + (stamp["second"] or "").count("0")
    hours = digits_to_numbers(digits[:, start:end])
    minutes = digits_to_numbers(digits[:, end : end + 2])
    seconds = digits[:, end + 2 : min(last, end + 10)]
    microseconds = digits_to_numbers(seconds) * 10 ** (8 - seconds.shape[1])
    is_unusual = (hours > (12 if stamp["half"] else 23)) | (minutes > 59) | (microseconds >= 60e6)
    microseconds += ((hours % 12 if stamp["half"] else hours) * 60 + minutes) * 60e6
    digits[:, start:last] = 0
    keys = digits_to_numbers(np.delete(digits, slice(start, last), axis=1))
    _, firsts, days = np.unique(keys, return_index=True, return_inverse=True)
    template = shape.replace("%", "%%").replace("0", "%d")
    midnights = (template % tuple(day) for day in digits[firsts].tolist())
    rows = np.array([parse_timestamp(midnight, orders) for midnight in midnights])[days]
    rows[:, 3:] = (rows[:, 3:] * MICROSECONDS + microseconds[:, None]) / MICROSECONDS
    return rows, is_unusual | (keys >= EXACT)


def _match_timestamp(text: str) -> tuple[re.Match[str] | None, str | None]:
    """Returns the match of a text's date and time, and the name of any time zone after them."""
    named = ZONE_NAME.fullmatch(text) if ":" in text else None
    stamp, zone_name = (named[1], named[2]) if named else (text, None)
    return STAMP.fullmatch(_lowercase_without_accents(stamp)), zone_name


def _parse_timestamp_or_raise(text: str, orders: Sequence[DateOrder]) -> tuple[float, ...]:
    stamp, zone_name = _match_timestamp(text)
    if stamp is None or int(stamp["hour"] or 0) > 24:
        raise ValueError("no such time")
    time = dates.time_since_midnight(stamp) if stamp["hour"] else timedelta()
    offset = _parse_utc_offset(stamp["zone"] or stamp["utc"])
    if zone_name and math.isnan(offset):
        offset = ZONES.get(zone_name, math.inf)

    form, is_short, days = _parse_day(stamp["date"], tuple(orders))
    numbers = (math.nan if day is None else (day + time) / ONE_DAY for day in days)
    return offset, form, is_short, *numbers


@lru_cache(maxsize=1024)  # many times share a day
def _parse_day(
    text: str, orders: tuple[DateOrder, ...]
) -> tuple[Form, bool, list[timedelta | None]]:
    """Parses a date as (`Form`, has two-digit year, time since 1970 or None for each order)."""

    def read(pattern: str, form: Form) -> tuple[Form, bool, timedelta] | None:
        if match := _compile_regex(pattern).fullmatch(text):
            parts = match.groupdict()
            with suppress(ValueError):
                month = parts.get("month") or "1"
                is_english = month.isdigit() or f" {month}" in f" {_ENGLISH}"
                form = form if is_english else max(form, Form.PERIOD)
                return form, len(parts["year"]) == 2, _period_start_date(parts) - EPOCH
        return None

    text = text.replace(" de ", " ")
    for form, patterns in FORMS.items() if len(text) <= _LONGEST_DAY else ():
        for pattern in patterns:
            if reading := read(pattern, form):
                return *reading[:2], [reading[2]] * len(orders)
        if form is Form.DATE:
            readings = [read(BY_ORDER[order], form) for order in orders]
            if first := next(filter(None, readings), None):
                return *first[:2], [reading and reading[2] for reading in readings]
    raise ValueError("no such date")


@cache
def _compile_regex(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


def _lowercase_without_accents(text: str) -> str:
    if not text.isascii():
        text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text)).replace("’", "'")
    return " ".join(text.lower().split())


def _period_start_date(parts: dict[str, str]) -> datetime:
    year = int(parts["year"]) + 2000 * (len(parts["year"]) == 2)
    if not (unit := parts.get("unit")):
        month = int(name) if (name := parts["month"]).isdigit() else month_numbers().get(name, 0)
        return datetime(year, month, int(parts.get("day") or 1))
    count, weekday = int(parts["count"]), parts.get("weekday")
    if unit[0] in MONTHS_IN and not weekday:
        return datetime(year, MONTHS_IN[unit[0]] * (count - 1) + 1, 1)
    if unit[0] in MONTHS_IN or len(parts["year"]) == 2:
        raise ValueError("no such week")
    return datetime.fromisocalendar(year, count, int(weekday or 1))


@cache
def month_numbers() -> dict[str, int]:
    """Maps each month's name and abbreviations to its number, or to 0 if two months share one."""
    numbers: dict[str, int] = {}
    for language in LANGUAGES:
        for number, name in enumerate(language.split(), 1):
            for start in (name[:length] for length in range(3, len(name) + 1)):
                numbers[start] = number if numbers.get(start, number) == number else 0
    return numbers


@lru_cache(maxsize=256)
def _parse_utc_offset(text: str | None) -> float:
    if not text or text[0] not in "+-":
        return 0.0 if text else math.nan
    parts = map(int, re.findall(r"\d\d", text))
    hours = sum(part / 60**place for place, part in enumerate(parts))
    return float(-hours if text[0] == "-" else hours)
