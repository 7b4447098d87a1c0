"""The columns that a spec can name: the data's own, runs of them, and those that it makes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import cast

import numpy as np

from nnspec.compiler.common.functions import FUNCTIONS, OTHER_FUNCTIONS
from nnspec.compiler.common.values import MAX_LAGS, error_with_fix, group_of, is_word, whole, wrong
from nnspec.dataset import Lineage, keep_needed_columns
from nnspec.diagnostics import Diagnostic, Span, SpecError, error, nearest
from nnspec.language.advice import unknown
from nnspec.language.tree import ColumnRange, Invocation, Named, Number, String, Syntax, Value, Word
from nnspec.plan import Crossed, Data, Derived, Kind, MadeColumn
from nnspec.table import Column, Table
from nnspec.table.limits import MOST_COLUMNS
from nnspec.table.table import loosely
from nnspec.wording import as_column, brief, escaped, listing

MAX_MENTIONS = 1_000_000  # of columns, by all the runs and groups of a spec
DERIVATIONS = {"change": "change(price)", "lags": "lags(price, 5)", "lag": "lag(price, 12)"}
PADDED = "padded"  # the word that may end the arguments of `lag` and `lags`


@dataclass(frozen=True)
class StatedTarget:
    """A target as the spec's `predict` statement declares it."""

    columns: tuple[str, ...]
    alias: str | None  # the word after `as`
    value: Value

    @property
    def name(self) -> str:
        return self.columns[0]


@dataclass
class Columns:
    """All the columns that a spec can name: those in its data, and those that it makes."""

    table: Table  # with the columns of `let`, and only the rows of `where`
    raw: Table  # as it was read
    data: Data  # without its made columns
    derived: dict[str, MadeColumn] = field(default_factory=dict)
    lets: dict[str, list[str]] = field(default_factory=dict)  # each one's columns, by loose name
    places: dict[str, Span] = field(default_factory=dict)  # of each formula
    extra: list[str] = field(default_factory=list)  # that settings name
    targets: list[StatedTarget] | None = None  # None until `predict` is read, or if it is wrong
    mentions: int = 0

    def __getitem__(self, name: str) -> Column:
        return self.table[self.origin(name)]

    def origin(self, name: str) -> str:
        """Returns the name of the table's column behind a `lag` or `change`, or else `name`."""
        while isinstance(made := self.derived.get(name), Derived) and name not in self.table:
            name = made.source
        return name

    @property
    def lineage(self) -> Lineage:
        return Lineage(tuple(self.derived.values()))

    def count_rows(self) -> int:
        """Counts the rows of the spec's `data` that have their targets."""
        columns = [self[name] for target in self.targets or () for name in target.columns]
        lacking = np.any([column.missing for column in columns], axis=0)
        return max(1, int(np.sum(~lacking)) - self.lineage.history)

    def data_for_columns(self, names: Iterable[str]) -> Data:
        """Returns the plan's `Data` with only the made columns for `names`, `time` and `where`."""
        return keep_needed_columns(replace(self.data, derived=tuple(self.derived.values())), names)

    def scratch(self) -> "Columns":
        """Returns a copy in which columns can be selected without changing the original."""
        return replace(self, derived=dict(self.derived), extra=[])

    def select(self, value: Value) -> list[str]:
        """Returns the names of the columns that a name, a run or a call such as `lags` selects."""
        match value:
            case ColumnRange():
                return self._select_range(value)
            case Invocation():
                return self._select_lags_or_changes(value)
            case Word(text=name) | String(text=name) if len(self.columns_of_let(name)) > 1:
                return self._check_mention_limit(value, self.columns_of_let(name))
        return [self.require_column(value)]

    def select_and_load(self, value: Value) -> list[str]:
        """Returns the columns that a setting names, and has them loaded with the inputs."""
        names = self.select(value)
        self.extra += names
        return names

    def select_one_and_load(self, value: Value) -> str:
        names = self.select_and_load(value)
        if len(names) > 1:
            raise wrong(value, "this", "one column")
        return names[0]

    def columns_of_let(self, name: str) -> list[str]:
        """Returns the columns that the `let` of this name makes, if there is one."""
        return self.lets.get(loosely(name), [])

    def find(self, name: str) -> Column | None:
        """Finds a column, even by a name whose control characters are spelt out."""
        column = self.table.find(name)
        if column is None and "\\" in name:
            return next((x for x in self.table.columns if escaped(x.name) == name), None)
        return column

    def require_column(self, value: Value) -> str:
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
            raise SpecError(self.explain_unknown(value))
        return column.name

    def explain_unknown(self, value: Word | String) -> Diagnostic:
        names = [*dict.fromkeys(chain(self.table.names, *self.lets.values()))]
        loose = value.text.strip().casefold()
        if twins := [name for name in names if name.strip().casefold() == loose]:
            message = f"`{value.text}` could be {listing(twins, 'or')}"
            return Diagnostic("ambiguous-column", message, value.span, "spell it exactly")
        near = nearest(value.text, names)
        fix = None if near is None else as_column(escaped(near))
        advice = f"the nearest is `{fix}`" if fix else f"it has {listing(names, most=12)}"
        advice = self.raw.withheld.get(value.text, advice)
        message = f"the data has no column `{brief(value.text, 60)}`"
        return Diagnostic("unknown-column", message, value.span, advice, replacement=fix)

    def _select_range(self, run: ColumnRange) -> list[str]:
        first, last = self.require_column(run.first), self.require_column(run.last)
        names = self.table.names
        start, end = names.index(first), names.index(last)
        if start > end:
            message = f"`{first}` comes after `{last}` in the data"
            raise error_with_fix("wrong-value", message, run.span, f"{run.last}..{run.first}")
        return self._check_mention_limit(run, names[start : end + 1])

    def select_by_kind(self, value: Value) -> list[str]:
        names = self._check_mention_limit(value, self.table.names)
        return [name for name in names if self[name].kind in group_of(value)]

    def _check_mention_limit(self, value: Value, names: Sequence[str]) -> list[str]:
        self.mentions += len(names)
        if self.mentions > MAX_MENTIONS:
            message = f"the spec names columns more often than the limit of {MAX_MENTIONS:,} times"
            raise error("too-large", message, value.span)
        return list(names)

    def _select_lags_or_changes(self, call: Invocation) -> list[str]:
        if call.name.key not in DERIVATIONS:
            fault = unknown("function", call.name.text, call.name.span, DERIVATIONS)
            if call.name.key in FUNCTIONS or call.name.key in OTHER_FUNCTIONS:
                message = f"`{call.name}` stands only in `let` and `where`"
                advice = f"write `let NAME = {brief(call)}`, and use that name"
                fault = Diagnostic("misplaced", message, call.name.span, advice)
            raise SpecError(fault)
        sources = self.select(read_source_argument(call))
        return self.derive(call, {name: self[name].kind for name in sources})

    def derive(self, call: Invocation, sources: Mapping[str, Kind]) -> list[str]:
        """Makes the columns that a call of `change`, `lag` or `lags` gives for these sources."""
        operation = call.name.key
        self.refuse_crosses(sources, call, "cross earlier values instead: `cross(lag(a, 1), b)`")
        if operation == "change":
            if text := [name for name, kind in sources.items() if kind != "number"]:
                message = f"`change` takes numbers, but `{text[0]}` holds categories"
                raise error("wrong-kind", message, call.arguments[0].span)
            return [self.add(call, Derived(f"change({name})", "change", name)) for name in sources]
        steps = whole(cast(Value, call.arguments[1]), "the number of rows", most=MAX_LAGS)
        self._check_mention_limit(call, [*sources] * (steps if operation == "lags" else 1))
        for name, kind in sources.items() if (padded := _is_padded(call)) else ():
            if kind != "number" or self.lineage.of([name]).max_lag:
                message = f"`{PADDED}` takes numbers of the row itself, and `{name}` is none"
                raise error("wrong-kind", message, call.span, f"remove `{PADDED}`")
        distances = range(1 if operation == "lags" else steps, steps + 1)
        lags = (Derived("", "lag", x, step, padded=padded) for x in sources for step in distances)
        return [self.add(call, replace(lag, name=lag.spell(lag.source))) for lag in lags]

    def refuse_crosses(self, names: Iterable[str], place: Syntax, advice: str) -> None:
        """Raises an error if one of the columns is a cross, which only another cross can read."""
        for name in names:
            while isinstance(made := self.derived.get(name), Derived):
                name = made.source
            if isinstance(made, Crossed):
                message = f"`{brief(name)}` makes categories that only `cross` can take"
                raise error("wrong-kind", message, place.span, advice)

    def add(self, place: Syntax, made: MadeColumn) -> str:
        if made.name in self.raw or self.derived.get(made.name, made) != made:
            message = f"there is already a column named `{made.name}`"
            raise error("ambiguous-column", message, place.span, "rename that column")
        if len(self.derived) >= MOST_COLUMNS:
            message = f"this makes more columns than the limit of {MOST_COLUMNS:,}"
            raise error("too-large", message, place.span)
        self.derived.setdefault(made.name, made)
        return made.name


def _is_padded(call: Invocation) -> bool:
    return len(call.arguments) > 2 and is_word(cast(Value, call.arguments[2]), PADDED)


def read_source_argument(call: Invocation) -> Value:
    """Checks a call of `change`, `lag` or `lags`, and returns its column argument."""
    operation = call.name.key
    arguments = [item for item in call.arguments if not isinstance(item, Named)]
    count = 1 if operation == "change" else 2 + _is_padded(call)
    if not len(arguments) == len(call.arguments) == count:
        wanted = "a column" if operation == "change" else "a column and a number of rows"
        advice = f"for example, `{DERIVATIONS[operation]}`"
        raise error("wrong-argument", f"`{operation}` takes {wanted}", call.span, advice)
    return arguments[0]
