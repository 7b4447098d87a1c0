"""What an expression may do to its values, and for which of them that is undefined."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from nnspec.formula.tracer import Tracer, traced, where
from nnspec.plan import Noun
from nnspec.table import dates

MOST_ARGUMENTS = 10_000
LARGEST_EXPONENT = 700


@dataclass(frozen=True)
class LetFunction:
    """A function or operator of `let` expressions, with a test for where it is undefined."""

    example: str
    meaning: str
    formula: Callable[..., Any]
    undefined: Callable[..., Any] | None = None
    arguments: range = range(1, 2)  # how many it takes
    gathers: bool = False  # all the columns of `lags` or of a run are its arguments
    takes: Noun = "number"
    gives: Noun = "number"

    def __call__(self, *arguments: Tracer) -> tuple[Tracer, Tracer | None]:
        """Returns the result, and the condition under which it is undefined, if there is one."""
        if self.undefined is None:
            return traced(self.formula(*arguments)), None
        fails = self.undefined(*arguments)
        safe = (where(fails, 1, x) if x.node.varies else x for x in arguments)
        return traced(self.formula(*safe)), fails


@dataclass(frozen=True, eq=False)
class UtcOffset:
    """A date's offset from UTC in hours. Where it has none, `gap` is true and `hours` is 0."""

    hours: Tracer
    gap: Tracer
    column: str = ""  # of the data, from which the date comes
    seen: frozenset[float] = frozenset()  # that column's offsets, if all its dates have one

    def ahead_of(self, other: "UtcOffset") -> tuple[Tracer, Tracer | None]:
        """Returns this offset minus the other in days, and a mask of rows where that is unknown.

        A date with no offset takes the other's, unless their columns show different time zones.
        """
        is_bare, seen = self.gap | other.gap, self.seen | other.seen
        is_one_place = seen in (self.seen, other.seen) and np.ptp([*seen] or [0]) <= 1
        is_needed = self.seen and other.seen and self.column != other.column and not is_one_place
        return where(is_bare, 0, self.hours - other.hours) / 24, is_bare if is_needed else None


def _define_aggregate(name: str, meaning: str, formula: Callable[..., Any]) -> LetFunction:
    many = range(1, MOST_ARGUMENTS + 1)
    return LetFunction(f"{name}(lags(sales, 12))", meaning, formula, None, many, gathers=True)


def _define_date_part(name: str, meaning: str, formula: Callable[..., Any]) -> LetFunction:
    return LetFunction(f"{name}(sold)", meaning, formula, takes="date")


def _is_invalid_date(year: Any, month: Any = 1, day: Any = 1) -> Any:
    is_past_the_end = dates.from_civil(year, month, day) >= dates.from_civil(year, month + 1, 1)
    is_broken = traced(year % 1 + month % 1 + day % 1) > 0
    return is_broken | is_past_the_end | (month < 1) | (month > 12) | (day < 1)


def _round(x: Any, places: Any = 0) -> Any:
    """Rounds the number as it is written, with halves away from zero, as a spreadsheet does."""
    scaled = abs(x) * 10**places
    # A double holds 1.005 as a little less. This makes that up, and is too small for a 15th digit.
    shortfall = np.minimum(scaled, 2.0**46) * 2.0**-51
    return np.sign(x) * np.floor(scaled + shortfall + 0.5) / 10**places


def _total(*terms: Any) -> Any:
    return reduce(np.add, terms)


_TWO = range(2, 3)
FUNCTIONS = {
    "log": LetFunction("log(price)", "The natural logarithm", np.log, lambda x: x <= 0),
    "log10": LetFunction("log10(price)", "The logarithm to base 10", np.log10, lambda x: x <= 0),
    "log2": LetFunction("log2(price)", "The logarithm to base 2", np.log2, lambda x: x <= 0),
    "log1p": LetFunction("log1p(count)", "The logarithm of 1 more", np.log1p, lambda x: x <= -1),
    "exp": LetFunction("exp(x)", "e to this power", np.exp, lambda x: x > LARGEST_EXPONENT),
    "sqrt": LetFunction("sqrt(area)", "The square root", np.sqrt, lambda x: x < 0),
    "abs": LetFunction("abs(x)", "The size, without its sign", abs),
    "sign": LetFunction("sign(x)", "-1, 0 or 1", np.sign),
    "floor": LetFunction("floor(x)", "Rounds down", np.floor),
    "ceil": LetFunction("ceil(x)", "Rounds up", np.ceil),
    "round": LetFunction("round(x, 2)", "Rounds, to 0 places or more", _round, None, range(1, 3)),
    "mod": LetFunction("mod(x, 7)", "The remainder", np.remainder, lambda _, y: y == 0, _TWO),
    "sin": LetFunction("sin(angle)", "The sine, of radians", np.sin),
    "cos": LetFunction("cos(angle)", "The cosine, of radians", np.cos),
    "tan": LetFunction("tan(angle)", "The tangent, of radians", np.tan),
    "tanh": LetFunction("tanh(x)", "The hyperbolic tangent", np.tanh),
    "min": _define_aggregate("min", "The least", lambda *terms: reduce(np.minimum, terms)),
    "max": _define_aggregate("max", "The greatest", lambda *terms: reduce(np.maximum, terms)),
    "sum": _define_aggregate("sum", "The total", _total),
    "mean": _define_aggregate("mean", "The mean", lambda *terms: _total(*terms) / len(terms)),
    "year": _define_date_part("year", "A date's year", lambda x: dates.to_civil(x)[0]),
    "month": _define_date_part("month", "A date's month, from 1", lambda x: dates.to_civil(x)[1]),
    "day": _define_date_part("day", "A date's day of the month", lambda x: dates.to_civil(x)[2]),
    "weekday": _define_date_part(
        "weekday", "From 1 for Monday to 7", lambda x: dates.weekday(x) + 1
    ),
    "hour": _define_date_part("hour", "A date's hour, from 0 to 23", dates.hour),
    "date": LetFunction(
        "date(year, month, day)",
        "The date of a year, and perhaps of a month and a day",
        lambda year, month=1, day=1: dates.from_civil(year, month, day),
        _is_invalid_date,
        range(1, 4),
        gives="date",
    ),
}
# These look at gaps or at labels, so the expression's reader works them out itself.
OTHER_FUNCTIONS = {
    "if": ("if(area > 0, price / area, 0)", "One of two values, by a condition"),
    "missing": ("missing(income)", "1 where the value is missing, else 0"),
    "cross": ("cross(city, role)", "A category for each combination"),
}
CONSTANTS = {"pi": math.pi, "true": 1.0, "false": 0.0}


def _is_power_undefined(base: Tracer, exponent: Tracer) -> Any:
    return (base < 0) & (exponent % 1 != 0) | (base == 0) & (exponent < 0)


def _power(base: Tracer, exponent: Tracer) -> Any:
    if not exponent.node.varies:
        return base**exponent
    return where(exponent == 0, 1, base) ** exponent  # a spreadsheet has no 0 ^ 0


OPERATORS = {
    "+": LetFunction("a + b", "", np.add),
    "-": LetFunction("a - b", "", np.subtract),
    "*": LetFunction("a * b", "", np.multiply),
    "/": LetFunction("a / b", "", np.divide, lambda _, y: y == 0),
    "^": LetFunction("a ^ b", "", _power, _is_power_undefined),
}
COMPARISONS: dict[str, Callable[..., Any]] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
