"""`time` and `forecast`: what orders the rows, and how far ahead they are scored."""

from dataclasses import replace

from nnspec.compiler import values
from nnspec.compiler.context import Context, blaming
from nnspec.compiler.expressions import date_of
from nnspec.compiler.inputs import ColumnRoles
from nnspec.compiler.settings import only_value
from nnspec.compiler.values import Columns
from nnspec.dataset import Lineage, time_columns
from nnspec.dataset.derived import with_derived
from nnspec.dataset.forecasts import held_columns
from nnspec.dataset.timeline import (
    Timeline,
    as_advice,
    dates_of,
    first_fall,
    out_of_order,
    time_lines,
    with_step,
)
from nnspec.diagnostics import error
from nnspec.language.tree import String, Value, Word
from nnspec.plan import Data, Split, Time
from nnspec.table import Table
from nnspec.wording import listing


def read_time(context: Context, columns: Columns) -> Time | None:
    if (statement := context.spec.first("time")) is None:
        return None

    def one(value: Value) -> str:
        names = columns.let_named(value.text) if isinstance(value, Word | String) else []
        name = names[0] if len(names) == 1 else columns.own(value)
        if columns.lineage.of([name]).history:
            message = f"`{name}` is made from earlier rows, so it cannot say which are earlier"
            raise error("wrong-value", message, value.span)
        return name

    name, *series = names = list(map(one, (*statement.values, *statement.sources)))
    if len(set(names)) < len(names):
        raise error("repeated", "`time` names a column twice", statement.span, "name it once")
    column = with_derived(columns.raw, columns.lineage.of([name]).derived, None)[name]
    if column.kind != "number":
        message = f"`time` takes dates or numbers, but `{name}` holds categories"
        advice = "a date can be made from numbers: `let moment = date(year, month)`"
        raise error("wrong-kind", message, statement.values[0].span, advice)
    return Time(name, tuple(series), column.style.is_date)


def with_periods(context: Context, table: Table, data: Data) -> Data:
    """Settles what a period is, if the spec counts any."""
    lineage, time = Lineage(data.derived), data.time
    if not (lineage.history or context.spec.first("forecast")):
        return data
    own = lineage.of(time_columns(data)).derived

    def settle() -> tuple[Time | None, str | None]:
        if time:
            found = with_step(timed := with_derived(table, own, None), time)
            Timeline.of(timed, found)  # any error can then name the column that tells rows apart
            return found, None
        falls = {column: first_fall(column) for column in dates_of(table)}
        if falls and None not in falls.values():
            raise out_of_order(table, *next((x, row) for x, row in falls.items() if row))
        return None, next((column.name for column, row in falls.items() if not row), None)

    with blaming(context.place("time", "inputs")):
        found, dated_by = context.memo.cached("periods", (table, time, own), settle)
    return replace(data, time=found, dated_by=dated_by)


def read_start(columns: Columns, value: Value) -> float:
    """The time after `from`."""
    if (time := columns.data.time) is None:
        advice = as_advice(time_lines(columns.table, ()) or ["time COLUMN"])
        raise error("missing-statement", "`from` needs the rows' `time`", value.span, advice)
    if not time.is_date:
        return values.number(value, f"a value of `{time.column}`")
    if not isinstance(value, String) or (start := date_of(value)) is None:
        raise values.wrong(value, "this", "a date", 'write it in quotes, as `"2014-01-31"`')
    return start


def read_forecast(
    context: Context, data: Data, roles: ColumnRoles, split: Split, by_character: bool
) -> int | None:
    if (statement := context.spec.first("forecast")) is None:
        return None
    steps = values.whole(only_value(statement), "the number of steps", most=values.MAX_LAGS)
    if by_character:
        message = "a `window` answers for each letter, which no later row can look back at"
        raise error("conflict", message, statement.span, "remove `forecast`")
    if roles.copied:
        message = f"a forecast cannot know `{roles.copied[0]}`, which is both an input and a target"
        raise error("conflict", message, statement.span, "take it out of `inputs`")
    if split.by != "sequential":
        message = "a forecast is scored on the latest rows, and this split shuffles them"
        raise error("conflict", message, statement.span, "write `split { by sequential }`")
    if not (split.test or split.folds):
        message = "no rows are held out to test, so only `evaluate` will score forecasts"
        context.note("no-test", message, statement.span, "add `split { test 20% }`")
    if steps > 1 and (held := held_columns(data, roles.inputs, roles.target_columns, steps)):
        message = f"a forecast cannot know later values of {listing(held)}, and repeats the last"
        advice = "predict it too; or, if it is known ahead, make its own row's value an input"
        context.note("held-column", message, statement.span, advice)
    return steps
