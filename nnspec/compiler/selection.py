"""`predict`, `inputs` and `ignore`: which columns are targets, and which feed the network."""

from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse

from nnspec.compiler import values
from nnspec.compiler.columns import Columns, group_of
from nnspec.compiler.context import Context, need
from nnspec.diagnostics import Span, error
from nnspec.language.tree import Run, Statement, Value
from nnspec.language.vocabulary import CHOICES
from nnspec.table.wording import as_column


@dataclass(frozen=True)
class Goal:
    """A target, as `predict` gives it."""

    columns: tuple[str, ...]
    stated: str | None  # the word after `as`
    value: Value

    @property
    def name(self) -> str:
        return self.columns[0]


@dataclass(frozen=True)
class Selection:
    goals: list[Goal]
    inputs: list[str]
    named: set[str]  # the inputs that `inputs` asks for by name
    ignored: list[str]

    @cached_property
    def target_columns(self) -> tuple[str, ...]:
        return tuple(name for goal in self.goals for name in goal.columns)


def read_goals(context: Context) -> list[Goal]:
    statements = context.spec.all("predict")
    if not statements:
        last = as_column(context.columns.table.names[-1]) if context.columns else "COLUMN"
        message, advice = "the spec has no `predict`", f"name the target, as in `predict {last}`"
        raise error("missing-statement", message, Span(context.spec.name), advice)
    goals = [
        goal for each in context.each(lambda s: _goals(context, s), statements) for goal in each
    ]
    seen: set[str] = set()
    for goal in goals:
        for name in goal.columns:
            if name in seen:
                raise error("repeated", f"`{name}` is predicted twice", goal.value.span)
            seen.add(name)
    return goals


def _goals(context: Context, statement: Statement) -> list[Goal]:
    alias = statement.alias
    stated = context.attempt(values.word, alias, "the kind", CHOICES["as"]) if alias else None
    chosen = _each_column(context, statement, groups=False)
    for name, value in chosen:
        if need(context.columns).is_past(name):
            raise error("wrong-value", f"`{name}` is already known from earlier rows", value.span)
    if stated != "winner":
        return [Goal((name,), stated, value) for name, value in chosen]
    if len(chosen) < 2:
        advice = "name all the columns of the code, `y1..y3`; for one column, write `as class`"
        raise error("wrong-value", "`as winner` needs two or more columns", statement.span, advice)
    return [Goal(tuple(name for name, _ in chosen), stated, chosen[0][1])]


def read_inputs(context: Context, goals: list[Goal] | None) -> Selection:
    statements = [context.spec.first(keyword) for keyword in ("inputs", "ignore")]
    listed, dropped = context.each(lambda s: _each_column(context, s) if s else [], statements)
    columns, goals = need(context.columns), need(goals)
    # Today's price gives away today's change, and the other way round.
    answers = {columns.origin(name): name for goal in goals for name in goal.columns}
    offered = _offered(context, columns, listed, answers)
    for name, value in dropped:
        if name in offered and not isinstance(offered[name], Run | None):
            message = f"`{name}` is named in both `inputs` and `ignore`"
            context.error("conflict", message, value.span, "remove it from one of them")
    _warn_of_idle_ignores(context, dropped, offered)
    ignored = [name for name, _ in dropped]
    inputs = list(filterfalse(set(ignored).__contains__, offered))
    if not inputs:
        advice = "to predict a series from its own past, write `inputs lags(COLUMN, 5)`"
        span = context.place("ignore", "inputs", "predict")
        raise error("no-inputs", "no column is left to be an input", span, advice)
    return Selection(goals, inputs, {name for name in inputs if offered[name]}, ignored)


def _offered(
    context: Context, columns: Columns, listed: list[tuple[str, Value]], answers: dict[str, str]
) -> dict[str, Value | None]:
    """The inputs before `ignore`, each with the value that names it, if one does."""
    if not context.spec.first("inputs"):
        names = (name for name in columns.table.names if name not in answers)
        return context.default("inputs", dict.fromkeys(names))
    offered: dict[str, Value | None] = {}
    for name, value in listed:
        target = None if columns.is_past(name) else answers.get(columns.origin(name))
        if group_of(value):
            offered |= {} if target else {name: offered.get(name)}
        elif target:
            what = "is a target" if name == target else f"gives away the target `{target}`"
            source = as_column(columns.origin(name))
            advice = f"remove it, or use its earlier values: `lags({source}, 5)`"
            raise error(
                "target-as-input", f"`{name}` {what}, so it cannot be an input", value.span, advice
            )
        elif offered.get(name):
            raise error("repeated", f"`{name}` is an input twice", value.span, "name it once")
        else:
            offered[name] = value
    return offered


def _warn_of_idle_ignores(
    context: Context, dropped: list[tuple[str, Value]], offered: dict[str, Value | None]
) -> None:
    effective = {value.span for name, value in dropped if name in offered}
    for value in {
        value.span: value for _, value in dropped if value.span not in effective
    }.values():
        context.idle(value, f"ignore {value}", "on a column that is not an input")


def _each_column(
    context: Context, statement: Statement, groups: bool = True
) -> list[tuple[str, Value]]:
    columns = need(context.columns)

    def select(value: Value) -> list[tuple[str, Value]]:
        if not (groups and group_of(value)):
            return [(name, value) for name in columns.select(value)]
        names = columns.group(value)
        if not names:
            context.idle(value, str(value), "where the data has no such columns")
        return [(name, value) for name in names]

    return [pair for pairs in context.each(select, statement.values) for pair in pairs]
