"""Writing new dates in the layout of some that a file already has, such as `2024Q1` or `Jan-24`."""

import calendar
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import cache, partial

from nnspec.table.dates import EPOCH
from nnspec.table.stamps import LANGUAGES

Writer = Callable[[datetime], str]

_PIECES = re.compile(r"\d+|[^\W\d_]+|.")
_WEEK_MARK = re.compile(r"(?<![a-z])(w|wk|week|kw|cw)\.? ?\d", re.IGNORECASE)
_QUARTER_MARK = re.compile(r"(?<![a-z])(q|qtr|quarter)(?![a-z])", re.IGNORECASE)
_HALF_MARK = re.compile(r"(?<![a-z])[hs](?![a-z])", re.IGNORECASE)
_NUMBERS: dict[str, Callable[[datetime], int]] = {
    "year": lambda x: x.year,
    "short year": lambda x: x.year % 100,
    "month": lambda x: x.month,
    "day": lambda x: x.day,
    "hour": lambda x: x.hour,
    "short hour": lambda x: (x.hour - 1) % 12 + 1,
    "minute": lambda x: x.minute,
    "second": lambda x: x.second,
    "whole date": lambda x: 10_000 * x.year + 100 * x.month + x.day,
    "quarter": lambda x: (x.month + 2) // 3,
    "half": lambda x: (x.month + 5) // 6,
    "week's year": lambda x: x.isocalendar().year,
    "week": lambda x: x.isocalendar().week,
    "weekday": datetime.isoweekday,
}


def write_dates_like(
    days: Sequence[float], examples: Sequence[str], example_days: Sequence[float], day_first: bool
) -> list[str] | None:
    """Writes dates in the layout that the examples share, or returns None if they share none.

    Each piece of the examples is matched with a part of their dates, or else is fixed text.
    """
    moments, pieces = list(map(_to_moment, example_days)), list(map(_PIECES.findall, examples))
    if len(set(map(len, pieces))) != 1:
        return None
    unused, writers = _list_numbered_parts(examples[0], day_first), list[Writer]()
    widths = (1, 2) if any(len(x) == 1 and x.isdigit() for row in pieces for x in row) else (2, 1)
    for texts in zip(*pieces, strict=True):
        numbers = [
            (part, partial(_write_number, part, width))
            for part in unused
            for width in ((2,) if part in ("short year", "minute", "second") else widths)
        ]
        options = numbers if texts[0].isdigit() else [("", x) for x in _list_word_writers()]
        fits = (x for x in options if all(map(str.__eq__, map(x[1], moments), texts)))
        part, writer = next(fits, ("", None))
        if writer is None and len(set(texts)) > 1:
            return None
        unused = [x for x in unused if x.removeprefix("short ") != part.removeprefix("short ")]
        writers.append(writer or partial(_write_fixed_text, texts[0]))
    return ["".join(write(moment) for write in writers) for moment in map(_to_moment, days)]


def _to_moment(days: float) -> datetime:
    return EPOCH + timedelta(seconds=round(days * 86400))


def _list_numbered_parts(example: str, day_first: bool) -> list[str]:
    """Lists the parts of a date that the example's numbers may be, the likeliest first."""
    if _WEEK_MARK.search(example):
        return ["week's year", "week", "weekday"]
    for mark, part in ((_QUARTER_MARK, "quarter"), (_HALF_MARK, "half")):
        if mark.search(example):
            return ["year", part, "short year"]
    date = ["day", "month"] if day_first else ["month", "day"]
    hour = "short hour" if re.search(r"[ap]m\b", example, re.IGNORECASE) else "hour"
    return ["whole date", "year", *date, "short year", hour, "minute", "second"]


def _write_number(part: str, width: int, moment: datetime) -> str:
    return f"{_NUMBERS[part](moment):0{width}}"


def _write_fixed_text(text: str, _: datetime) -> str:
    return text


@cache
def _list_word_writers() -> list[Writer]:
    """Lists the ways to write a month's name, a weekday's, `am` or `pm`, and a day's `st`."""

    def vary(names: Sequence[str], place: Callable[[datetime], int]) -> Iterator[Writer]:
        for length in (3, None):
            for case in (str.title, str.lower, str.upper):
                yield partial(_write_word, [case(name[:length]) for name in names], place)

    endings = ["st", "nd", "rd", *["th"] * 17, "st", "nd", "rd", *["th"] * 7, "st"]
    return [
        *(x for names in LANGUAGES for x in vary(names.split(), lambda x: x.month - 1)),
        *vary(list(calendar.day_name), datetime.weekday),
        *vary(["am", "pm"], lambda x: x.hour // 12),
        *vary(endings, lambda x: x.day - 1),
    ]


def _write_word(words: Sequence[str], place: Callable[[datetime], int], moment: datetime) -> str:
    return words[place(moment)]
