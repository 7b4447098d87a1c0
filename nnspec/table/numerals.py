"""Numbers as people write them."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal

import numpy as np

from nnspec.arrays import Array, Floats, Indexes

Mark = Literal[".", ","]
MARKS: tuple[Mark, ...] = (".", ",")

# In a column of numbers these stand for a missing value; among other text they are labels.
ABSENT = frozenset({"na", "n/a", "#n/a", "n.a.", "nan", "-nan", "null", "none", "<na>", "nat"})
EXACT = 2.0**53  # from here on, different whole numbers share a double

_PROBES = 200
_MANY = 100  # texts; fewer are quicker to read one by one
_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_NOT_DIGITS = bytes(range(256)).translate(None, b"0123456789")
_EXACT_POWERS = np.array([float(10**n) for n in range(23)])
_MOST_SINGLE_DIGITS = 9
PLAIN = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_LETTER = re.compile(r"[a-df-zA-DF-Z]")
_CURRENCY = "[$€£¥₹]"
DRESSED = re.compile(
    rf"(?P<sign>[+-]?)(?P<before>{_CURRENCY}?) ?(?P<inner>-?)"
    rf"(?P<digits>[\d.,](?:[\d.,' ]*[\d.,])?(?:[eE][+-]?\d+)?) ?(?P<after>{_CURRENCY}|%|)",
    re.ASCII,
)
GROUPED = re.compile(
    r"[1-9]\d{0,2}([,' ])\d{3}(?:\1\d{3})*(?:\.\d*)?|[1-9]\d?(?:,\d\d)+,\d{3}(?:\.\d*)?"
)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
_MEASURE = re.compile(
    r"[<>~≤≥]? ?[+-]?(?:\d+[.,]\d+ ?|\d+ )[^\W\d][^\s\d]{0,4}[23]?|[<>≤≥] ?\d[\d.,]*"
)
TYPOGRAPHY = str.maketrans("−–’\u00a0\u202f\u2009", "--'   ")
_SWAP_MARKS = str.maketrans(".,", ",.")
_UNGROUP = str.maketrans("", "", ",' ")


def plain_number(text: str) -> float:
    """Parses a finite number in the form of `-1.5e3`, and returns NaN for any other text."""
    value = float(text) if PLAIN.fullmatch(text) else math.nan
    return value if math.isfinite(value) else math.nan


def plain_numbers(texts: Sequence[str]) -> Floats | None:
    """Gives the texts' values if all are finite numbers as programs write them, or else None."""
    with suppress(ValueError):
        if not "".join(texts).encode("ascii").translate(None, b"0123456789.eE+-"):
            values = np.fromiter(map(float, texts), np.float64)
            return values if np.isfinite(values).all() else None
    return None


def exceeds_exact_range(values: Array) -> bool:
    """Tells whether any number's size is 2**53 or more, where doubles skip whole numbers."""
    low, high = np.fmin.reduce(values, initial=0), np.fmax.reduce(values, initial=0)
    return bool(high >= EXACT or low <= -EXACT)


def is_narrow(values: Array) -> bool:
    """Tells whether the numbers have single or half precision."""
    return values.dtype.kind == "f" and values.dtype.itemsize < 8


def widened(values: Array) -> Array:
    """Gives single-precision numbers as the doubles of their shortest text: 0.2, not 0.200000003.

    Going through the text itself would take ten times as long.
    """
    if not is_narrow(values):
        return values
    doubles, fewest = values.astype(np.float64), np.finfo(values.dtype).precision
    with np.errstate(all="ignore"):
        places = fewest - 1 - np.floor(np.log10(np.abs(doubles)))
    is_usual = (places >= 0) & (places + _MOST_SINGLE_DIGITS - fewest < len(_EXACT_POWERS))
    is_usual &= np.abs(doubles) >= np.finfo(values.dtype).smallest_normal
    is_whole = (doubles == np.rint(doubles)) & (np.abs(doubles) <= 2 / np.finfo(values.dtype).eps)
    is_extreme = np.isfinite(places) & ~is_usual & ~is_whole
    doubles[is_extreme] = values[is_extreme].astype(str).astype(np.float64)
    rows = np.flatnonzero(is_usual)
    scales = _EXACT_POWERS[places[rows].astype(np.intp)]
    for _ in range(fewest, _MOST_SINGLE_DIGITS + 1):
        decimals = np.rint(doubles[rows] * scales) / scales
        fits = decimals.astype(values.dtype) == values[rows]
        doubles[rows[fits]] = decimals[fits]
        rows, scales = rows[~fits], 10 * scales[~fits]
    return doubles


def mark_equal_to_any(values: Array, numbers: Sequence[float]) -> Array:
    """Marks the values that equal one of the numbers, in the values' own precision."""
    with np.errstate(over="ignore"):
        return np.isin(values, np.array(numbers, values.dtype if is_narrow(values) else float))


def hash_long_integer(text: str) -> float:
    """Returns a hash of a whole number that is too long for a double, and 0 for any other text."""
    text = text.partition(".")[0]
    is_long = text.isascii() and text.lstrip("+-").isdigit() and abs(plain_number(text)) >= EXACT
    return float(int(text[-400:]) % (2**53 - 111)) if is_long else 0.0  # a prime


def written_number(text: str, mark: Mark) -> tuple[float, str]:
    """Parses text such as `$1,200` or `5%`, and returns its value, or NaN, and its `$` or `%`."""
    if _LETTER.search(text):
        return math.nan, ""
    text = text if text.isascii() else text.translate(TYPOGRAPHY)
    if text.startswith("(") and text.endswith(")"):  # an accountant's negative
        text = "-" + text[1:-1]
    parts = DRESSED.fullmatch(text)
    if not parts or (parts["sign"] and parts["inner"]):
        return math.nan, ""
    digits = parts["digits"] if mark == "." else parts["digits"].translate(_SWAP_MARKS)
    if GROUPED.fullmatch(digits):
        digits = digits.translate(_UNGROUP)
    exponent = "e-2" if parts["after"] == "%" else ""
    value = plain_number(parts["sign"] + parts["inner"] + digits + exponent)
    return value, parts["before"] + parts["after"]


def parse_formatted_numbers(texts: Sequence[str], mark: Mark) -> tuple[Floats, Array]:
    """Parses texts like `$1,200` into an array of values and one of currency or percent signs."""
    values, signs = np.full(len(texts), np.nan), np.zeros(len(texts), "U2")
    is_left = np.ones(len(texts), bool)
    for shape, members, digits in group_by_digit_pattern(texts):
        ones, sign = written_number(shape.replace("0", "1"), mark)
        has_exponent = re.search(r"[0.,][eE][-+−–]?0", shape)
        if not has_exponent and (math.isnan(ones) or shape.count("0") < 16):
            is_left[members], signs[members] = False, sign
            if not math.isnan(ones):
                scale = 10 ** round(math.log10(int("1" * digits.shape[1]) / abs(ones)))
                values[members] = np.copysign(digits_to_numbers(digits) / scale, ones)
                is_left[members] = digits[:, 0] == 0  # 0,125 is not grouped
    for index in np.flatnonzero(is_left).tolist():
        values[index], signs[index] = written_number(texts[index], mark)
    return values, signs


def group_by_digit_pattern(texts: Sequence[str]) -> Iterator[tuple[str, Indexes, Array]]:
    """Finds the large groups of texts that differ only in their digits, to be read all at once.

    Each comes as its text with zeros for digits, its members' indexes, and their rows of digits.
    """
    content = "\0".join(texts).encode(errors="replace") if len(texts) > _MANY else b""
    shapes = content.translate(_ZEROS).split(b"\0")
    if len(shapes) != len(texts):
        return
    codes = {shape: code for code, shape in enumerate(set(shapes))}
    groups = np.fromiter(map(codes.__getitem__, shapes), np.intp)
    widths = np.array([shape.count(b"0") for shape in codes])[groups]
    digits = np.frombuffer(content.translate(None, _NOT_DIGITS), np.uint8) - ord("0")
    starts = np.cumsum(widths) - widths
    for code in np.flatnonzero(np.bincount(groups, widths > 0) > max(_MANY, len(texts) / 1000)):
        members = np.flatnonzero(groups == code)
        rows = np.lib.stride_tricks.sliding_window_view(digits, widths[members[0]])
        yield shapes[members[0]].decode(), members, rows[starts[members]]


def digits_to_numbers(digits: Array) -> Floats:
    """Returns the whole number that each row of digits makes, such as 12 for `[1, 2]`."""
    return np.asarray(digits @ 10.0 ** np.arange(digits.shape[1])[::-1])


def is_number(text: str) -> bool:
    return not all(math.isnan(written_number(text, mark)[0]) for mark in MARKS)


def points_may_group(texts: Sequence[str]) -> bool:
    """Tells whether every `.` in these numbers could be a thousands separator, as in 1.250."""
    return all(_THOUSANDS.fullmatch(x) or x.lower() in ABSENT for x in texts if "." in x)


def suggests_thousands_points(texts: Sequence[str]) -> bool:
    """Tells whether the texts run like 258, 1.090 and 37, where points group thousands."""
    pointed = [text for text in texts[:_PROBES] if "." in text]
    whole = [text for text in texts[:_PROBES] if text.isdigit()]
    is_mixed = len(pointed) > 2 and len(whole) > 2 and max(map(len, whole)) == 3
    return is_mixed and points_may_group(pointed)


def is_measure(text: str) -> bool:
    """Tells whether the text is a number with a unit, like `12.5 kg`, or a bound, like `<0.1`."""
    return bool(_MEASURE.fullmatch(text))


def spell(value: float) -> str:
    """Formats a number as its shortest text, and NaN as empty text."""
    if math.isnan(value):
        return ""
    return str(int(value)) if value.is_integer() and abs(value) < 1e16 else repr(value)
