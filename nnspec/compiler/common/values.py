"""A value in a spec, as the number, word or list that its place asks for."""

from collections.abc import Sequence

from nnspec.diagnostics import Diagnostic, Span, SpecError, error
from nnspec.language.advice import unknown
from nnspec.language.tree import List, Number, Statement, Syntax, Value, Word
from nnspec.language.vocabulary import PLUGIN_KINDS, british, example, homes
from nnspec.plan import Kind, Matrix
from nnspec.wording import brief, counted, listing

NOT_WHOLE = "whole-number"
MAX_WHOLE = 2**63 - 1
GROUPS: dict[str, tuple[Kind, ...]] = {
    "numbers": ("number",),
    "categories": ("category",),
    "all": ("number", "category"),
    "input": ("number", "category"),
}
MAX_LAGS = 1_000


def wrong(value: Value, what: str, expected: str, help: str | None = None) -> SpecError:
    """Returns the error "`what` must be `expected`, not `value`"."""
    message = f"{what} must be {expected}, not `{brief(value)}`"
    return error("wrong-value", message, value.span, help)


def error_with_fix(code: str, message: str, span: Span, fix: str, reason: str = "") -> SpecError:
    """Returns an error that offers `fix` as the replacement for the text at `span`."""
    return SpecError(Diagnostic(code, message, span, f"{reason}write `{fix}`", replacement=fix))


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


def read_non_negative(value: Value, what: str) -> float:
    if number(value, what) < 0:
        raise wrong(value, what, "at least 0")
    return number(value, what)


def positive(value: Value, what: str) -> float:
    if number(value, what) <= 0:
        raise wrong(value, what, "above 0")
    return number(value, what)


def share(value: Value, what: str) -> float:
    if not 0 <= number(value, what) < 1:
        raise wrong(value, what, "at least 0% and below 100%", advise_percent_sign(value))
    return number(value, what)


def read_proper_fraction(value: Value, what: str) -> float:
    if not 0 < (share := number(value, what)) < 1:
        raise wrong(value, what, "above 0% and below 100%", advise_percent_sign(value))
    return share


def advise_percent_sign(value: Value) -> str | None:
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
            count = counted(len(row), "number")
            message = f"this row has {count}, but the first has {len(rows[0])}"
            raise error("wrong-size", message, item.span, "give one for each source of the layer")
    return rows


def group_of(value: Value) -> tuple[Kind, ...]:
    """Returns the kinds of column that a bare `numbers`, `categories` or `all` stands for."""
    return GROUPS.get(value.key, ()) if isinstance(value, Word) else ()


def repeated(what: str, again: Syntax, first: Syntax, help: str = "keep one of them") -> Diagnostic:
    """Makes the error that something is stated twice."""
    where = "" if again.span.line == first.span.line else f", first on line {first.span.line}"
    return Diagnostic("repeated", f"`{what}` is stated twice{where}", again.span, help)


def read_sole_value(line: Statement, skipped: int = 0) -> Value:
    """Returns the line's one value, after the first `skipped` words, and refuses a second."""
    first, *others = given = line.values[skipped:]
    if others:
        message = f"`{line.keyword}` takes one value, but `{brief(others[0])}` follows it"
        raise error("extra-value", message, others[0].span, advise_one_value(line, given))
    return first


def advise_one_value(line: Statement, given: Sequence[Value]) -> str:
    """Says how to mend a line whose first value is followed by one that does not belong."""
    name, (first, second, *_) = british(line.keyword.text), given
    if isinstance(second, Word) and homes(british(second.text)):
        return f"end the setting with a line end or `;` before `{second}`"
    if isinstance(first, Word) and name in PLUGIN_KINDS:
        named = f"{second} = " if isinstance(second, Word) and given[2:] else ""
        return f"arguments stand in brackets: `{first}({named}{brief(line.values[-1])})`"
    return f"for example, `{example(name, homes(name)[0])}`"


def setting_name(line: Statement) -> str:
    """Returns the name of the setting on a line, such as `batch` or the two-word `init biases`."""
    name = british(line.keyword.text)
    if name in ("init", "pace") and line.values and is_word(line.values[0], "biases"):
        return f"{name} biases"
    return name
