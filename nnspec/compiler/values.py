"""A value in a spec, as the number, word, list or columns that its place asks for."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from nnspec.diagnostics import Diagnostic, SpecError, error, nearest
from nnspec.language.advice import unknown
from nnspec.language.tree import ColumnRange, Invocation, List, Named, Number, String, Value, Word
from nnspec.language.vocabulary import british
from nnspec.plan import Derived, Kind, Matrix
from nnspec.table import Column, Table
from nnspec.table.limits import MOST_COLUMNS
from nnspec.wording import as_column, brief, counted, escaped, listing

NOT_WHOLE = "whole-number"
MAX_WHOLE = 2**63 - 1
GROUPS: dict[str, tuple[Kind, ...]] = {
    "numbers": ("number",),
    "categories": ("category",),
    "all": ("number", "category"),
    "input": ("number", "category"),
}
MAX_LAGS = 1_000
MAX_MENTIONS = 1_000_000  # of columns, by all the runs and groups of a spec
_DERIVATIONS = {"change": "change(price)", "lags": "lags(price, 5)", "lag": "lag(price, 12)"}


def wrong(value: Value, what: str, expected: str, help: str | None = None) -> SpecError:
    message = f"{what} must be {expected}, not `{brief(value)}`"
    return error("wrong-value", message, value.span, help)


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


def group_of(value: Value) -> tuple[Kind, ...]:
    """The kinds of column that a bare `numbers`, `categories` or `all` stands for."""
    return GROUPS.get(value.key, ()) if isinstance(value, Word) else ()


@dataclass
class Columns:
    """The columns that a spec names: the data's own, runs of them, and those from earlier rows."""

    table: Table
    derived: dict[str, Derived] = field(default_factory=dict)
    extra: list[str] = field(default_factory=list)  # that settings name
    mentions: int = 0

    def __getitem__(self, name: str) -> Column:
        return self.table[self.origin(name)]

    def origin(self, name: str) -> str:
        """The data's column that this one is made from, or is."""
        return self.origin(self.derived[name].source) if name in self.derived else name

    def is_past(self, name: str) -> bool:
        """Whether earlier rows alone fix its value."""
        step = self.derived.get(name)
        return step is not None and (step.operation == "lag" or self.is_past(step.source))

    def select(self, value: Value) -> list[str]:
        match value:
            case ColumnRange(first=first, last=last):
                return self._run(value, self._own(first), self._own(last))
            case Invocation():
                return self._derive(value)
        return [self._own(value)]

    def select_extra(self, value: Value) -> list[str]:
        """Columns that a setting names, which must be loaded even if they are not inputs."""
        names = self.select(value)
        self.extra += names
        return names

    def one_extra(self, value: Value) -> str:
        names = self.select_extra(value)
        if len(names) > 1:
            raise wrong(value, "this", "one column")
        return names[0]

    def find(self, name: str) -> Column | None:
        """Finds a column, even by a name whose control characters are spelt out."""
        found = self.table.find(name)
        if found is None and "\\" in name:
            return next((each for each in self.table.columns if escaped(each.name) == name), None)
        return found

    def _own(self, value: Value) -> str:
        if not isinstance(value, Word | String):
            advice = f'quote a name that is a number: `"{value}"`'
            if self.table.find(str(value)) is None:
                names = listing(self.table.names, most=12)
                advice = f"use names, not a count or a position; the data has {names}"
            raise wrong(value, "this", "a column", advice if type(value) is Number else None)
        column = self.find(value.text)
        if group_of(value):
            advice = f'quote it to name the column: `"{value}"`' if column else "name the columns"
            message = f"the keyword `{value}` cannot stand here"
            raise error("wrong-value", message, value.span, advice)
        if column is None:
            raise SpecError(self._unknown(value))
        return column.name

    def _unknown(self, value: Word | String) -> Diagnostic:
        names, loose = self.table.names, value.text.strip().casefold()
        if twins := [name for name in names if name.strip().casefold() == loose]:
            message = f"`{value.text}` could be {listing(twins, 'or')}"
            return Diagnostic("ambiguous-column", message, value.span, "spell it exactly")
        near = nearest(value.text, names)
        fix = None if near is None else as_column(escaped(near))
        advice = f"the nearest is `{fix}`" if fix else f"it has {listing(names, most=12)}"
        message = f"the data has no column `{brief(value.text, 60)}`"
        return Diagnostic("unknown-column", message, value.span, advice, replacement=fix)

    def _run(self, run: ColumnRange, first: str, last: str) -> list[str]:
        names = self.table.names
        start, end = names.index(first), names.index(last)
        if start > end:
            fix, message = f"{run.last}..{run.first}", f"`{first}` comes after `{last}` in the data"
            advice = f"write `{fix}`"
            raise SpecError(Diagnostic("wrong-value", message, run.span, advice, replacement=fix))
        return self._counted(run, names[start : end + 1])

    def group(self, value: Value) -> list[str]:
        names = self._counted(value, self.table.names)
        return [name for name in names if self[name].kind in group_of(value)]

    def _counted(self, value: Value, names: Sequence[str]) -> list[str]:
        self.mentions += len(names)
        if self.mentions > MAX_MENTIONS:
            message = f"the spec names columns more often than the limit of {MAX_MENTIONS:,} times"
            raise error("too-large", message, value.span)
        return list(names)

    def _derive(self, call: Invocation) -> list[str]:
        operation = call.name.key
        if operation not in _DERIVATIONS:
            raise SpecError(unknown("function", call.name.text, call.name.span, _DERIVATIONS))
        arguments = [item for item in call.arguments if not isinstance(item, Named)]
        if not len(arguments) == len(call.arguments) == (1 if operation == "change" else 2):
            wanted = "a column" if operation == "change" else "a column and a number of rows"
            advice = f"for example, `{_DERIVATIONS[operation]}`"
            raise error("wrong-argument", f"`{operation}` takes {wanted}", call.span, advice)
        sources = self.select(arguments[0])
        if operation == "change":
            if text := [name for name in sources if self[name].kind != "number"]:
                message = f"`change` takes numbers, but `{text[0]}` holds categories"
                raise error("wrong-kind", message, arguments[0].span)
            return [self._add(call, Derived(f"change({name})", "change", name)) for name in sources]
        steps = whole(arguments[1], "the number of rows", most=MAX_LAGS)
        self._counted(call, sources * (steps if operation == "lags" else 1))
        return [
            self._add(call, Derived(f"lag({name}, {step})", "lag", name, step))
            for name in sources
            for step in range(1 if operation == "lags" else steps, steps + 1)
        ]

    def _add(self, call: Invocation, step: Derived) -> str:
        if step.name in self.table:
            message = f"the data already has a column named `{step.name}`"
            raise error("ambiguous-column", message, call.span, "rename that column")
        if len(self.derived) >= MOST_COLUMNS:
            message = f"this makes more columns than the limit of {MOST_COLUMNS:,}"
            raise error("too-large", message, call.span)
        self.derived.setdefault(step.name, step)
        return step.name
