"""A value in a spec, as the number, word or list that its place asks for."""

from collections.abc import Sequence

from nnspec.diagnostics import SpecError, error
from nnspec.language.advice import listing, unknown
from nnspec.language.tree import List, Number, Value, Word
from nnspec.language.vocabulary import british
from nnspec.plan import Matrix
from nnspec.table.wording import counted

NOT_WHOLE = "whole-number"
MAX_WHOLE = 2**63 - 1


def wrong(value: Value, what: str, expected: str, help: str | None = None) -> SpecError:
    return error(
        "wrong-value", f"{what} must be {expected}, not `{brief(value)}`", value.span, help
    )


def brief(value: object, most: int = 40) -> str:
    text = str(value)
    return text if len(text) <= most else text[: most - 3] + "..."


def is_word(value: Value, *words: str) -> bool:
    return isinstance(value, Word) and value.key in words


def word(value: Value, what: str, choices: Sequence[str]) -> str:
    if not isinstance(value, Word):
        raise wrong(value, what, listing(choices, "or"))
    if british(value.text) not in choices:
        raise SpecError(unknown("value", value.text, value.span, choices))
    return british(value.text)


def whole(value: Value, what: str, least: int = 1, most: int = MAX_WHOLE) -> int:
    if not isinstance(value, Number):
        raise wrong(value, what, "a whole number")
    if not value.is_whole:
        raise error(NOT_WHOLE, f"{what} must be a whole number, not `{brief(value)}`", value.span)
    if value.exact < least:
        raise wrong(value, what, f"at least {least}")
    if value.exact > most:
        raise error("too-large", f"{what} is above the limit of {most:,}", value.span)
    return int(value.exact)


def number(value: Value, what: str) -> float:
    if not isinstance(value, Number):
        raise wrong(value, what, "a number")
    return value.value


def not_negative(value: Value, what: str) -> float:
    if number(value, what) < 0:
        raise wrong(value, what, "at least 0")
    return number(value, what)


def positive(value: Value, what: str) -> float:
    if number(value, what) <= 0:
        raise wrong(value, what, "above 0")
    return number(value, what)


def share(value: Value, what: str) -> float:
    if not 0 <= number(value, what) < 1:
        raise wrong(value, what, "at least 0% and below 100%", percent_advice(value))
    return number(value, what)


def percent_advice(value: Value) -> str | None:
    forgot = isinstance(value, Number) and not value.is_percentage and 1 < value.value <= 100
    return f"a percentage ends in `%`: `{value}%`" if forgot else None


def vector(value: Value, what: str) -> tuple[float, ...]:
    if not isinstance(value, List):
        raise wrong(value, what, "a list of numbers", "write it as `[0.1, -0.2]`")
    return tuple(number(item, f"each item of {what}") for item in value.items)


def matrix(value: Value, what: str) -> Matrix:
    if not (isinstance(value, List) and value.items and isinstance(value.items[0], List)):
        advice = "give each unit a row of its own: `[[0.1, -0.2], [0, 0.2]]`"
        raise wrong(value, what, "a list of rows", advice)
    rows = tuple(vector(row, f"a row of {what}") for row in value.items)
    for item, row in zip(value.items, rows, strict=True):
        if len(row) != len(rows[0]):
            message = (
                f"this row has {counted(len(row), 'number')}, but the first has {len(rows[0])}"
            )
            raise error("wrong-size", message, item.span, "give one for each source of the layer")
    return rows
