"""`time` and `forecast`: what orders the rows, and how far ahead they are scored."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nnspec.compiler.common import values
from nnspec.compiler.common.columns import Columns
from nnspec.compiler.context import Context, locate_errors_at
from nnspec.compiler.problem.data import match_checkpoint_data
from nnspec.compiler.problem.expressions import read_date
from nnspec.compiler.problem.roles import ColumnRoles
from nnspec.dataset import Dataset, Lineage, time_advice, time_columns
from nnspec.dataset.coded_dates import refuse_coded_dates
from nnspec.dataset.derived import with_derived
from nnspec.dataset.forecasts import find_unknown_ahead
from nnspec.dataset.periods import choose_gap_fills, infer_time_settings, note_inferred_periods
from nnspec.diagnostics import Span, error
from nnspec.language.tree import Invocation, Named, String, Value, Word
from nnspec.plan import Data, Split, Time
from nnspec.table import Column, Table
from nnspec.wording import as_column, escaped, listing, shown

MOST_PATTERN_COLUMNS = 20  # in which a weekly pattern is looked for


def read_time(context: Context, columns: Columns) -> Time | None:
    if (statement := context.settings.line("time")) is None:
        return None

    def one(value: Value) -> str:
        names = columns.columns_of_let(value.text) if isinstance(value, Word | String) else []
        name = names[0] if len(names) == 1 else columns.require_column(value)
        if columns.lineage.of([name]).max_lag:
            message = f"`{name}` is made from earlier rows, so it cannot say which are earlier"
            raise error("wrong-value", message, value.span)
        return name

    [stated], is_local = statement.values, False
    if isinstance(stated, Invocation) and stated.name.key == "local":
        if len(stated.arguments) != 1 or isinstance(inner := stated.arguments[0], Named):
            raise error("wrong-argument", "`local` takes one column", stated.span)
        stated, is_local = inner, True
    name, *series = names = list(map(one, (stated, *statement.sources)))
    if len(set(names)) < len(names):
        raise error("repeated", "`time` names a column twice", statement.span, "name it once")
    column = with_derived(columns.raw, columns.lineage.of([name]).derived, None)[name]
    # A file may declare years as categories, and they order its rows none the less.
    if column.kind != "number" and np.isnan(column.loose_numbers()[~column.missing]).any():
        message = f"`time` takes dates or numbers, but `{name}` holds categories"
        message += "".join(f", such as {shown(label)}" for label in column.labels().present[:1])
        advice = "write its dates as `2024-01-31` or `2024-01`; "
        advice += "or make them from numbers, as in `let moment = date(year, month)`"
        raise error("wrong-kind", message, stated.span, advice)
    if is_local and not column.style.is_date:
        raise error("wrong-kind", f"`local` takes dates, but `{name}` holds numbers", stated.span)
    time = Time(name, tuple(series), column.style.is_date, is_local=is_local)
    refuse_coded_dates(column, time, counts_periods=False)
    return time


def add_time_step(context: Context, table: Table, data: Data, targets: Sequence[str] = ()) -> Data:
    """Returns the data with its time step and gap filling, if the spec has lags or a forecast."""
    if context.begun:
        return match_checkpoint_data(data, context.begun)
    lineage, time = Lineage(data.derived), data.time
    if not (lineage.max_lag or "forecast" in context.settings):
        return data
    clocks, sources = lineage.of(time_columns(data)).derived, lineage.origins(targets, present=True)
    looked_back = lineage.origins(made.source for made in lineage.lagging_columns)
    patterned = ([x for x in looked_back if x in sources] or looked_back)[:MOST_PATTERN_COLUMNS]

    def settle() -> tuple[Time | None, str | None]:
        if time:
            timed = with_derived(table, clocks, None)
            refuse_coded_dates(timed[time.column], time, counts_periods=True)
            return infer_time_settings(timed, time, patterned), None
        falls = {column: time_advice.first_fall(column) for column in time_advice.dates_of(table)}
        if falls and None not in falls.values():
            first_fall = next((x, row) for x, row in falls.items() if row)
            raise time_advice.make_date_order_error(table, *first_fall)
        for column in (
            () if None in falls.values() else time_advice.find_numeric_time_columns(table)
        ):
            if row := time_advice.first_fall(column, or_repeat=time_advice.is_coded_date(column)):
                raise time_advice.make_date_order_error(table, column, row)
        return None, next((column.name for column, row in falls.items() if not row), None)

    with locate_errors_at(context.place("time", "inputs")):
        inputs = table, time, clocks, *patterned
        settled, dated_by = context.memo.cached("periods", inputs, settle)
    key = table, data.derived, *sources
    derived = context.memo.cached("fills", key, lambda: choose_gap_fills(table, lineage, sources))
    return replace(data, derived=derived, time=settled, dated_by=dated_by)


def note_inferred_time_step(context: Context, data: Data, dataset: Dataset) -> None:
    if series := dataset.series:
        describe = partial(note_inferred_periods, series.table, data, series.timeline)
        if note := context.memo.cached("periods note", dataset, describe):
            context.report(replace(note, span=context.place("time", "inputs")))


def find_ordering_date(columns: Columns, inputs: Sequence[str]) -> Column | None:
    """Finds a date that the inputs read and that orders the rows, where no `time` is stated."""
    if columns.data.time or columns.lineage.max_lag:
        return None
    read = dict.fromkeys([*inputs, *columns.lineage.of(inputs).by_name])
    read |= dict.fromkeys(columns.lineage.origins(inputs))
    names = (name for name in columns.table.names if name not in columns.table.pixels)
    table = columns.table.select([name for name in names if name in read])
    dates = [*time_advice.dates_of(table), *filter(time_advice.is_coded_date, table.columns)]
    return next(filter(time_advice.is_in_order, dates), None)


def order_rows_by_date(context: Context, columns: Columns, date: Column) -> None:
    """Makes a date column the rows' `time` with a note, since shuffling would flatter scores."""
    message = f"the rows are in the order of `{date.name}`, so the latest are held out"
    advice = f"`time {as_column(escaped(date.name))}` says so too; "
    advice += "if new rows will not be later ones, write `split { by stratified }`"
    context.note("dated-rows", message, context.place("split", "data"), advice)
    # `time` leaves out rows with no date, which need not go where the file's own order serves.
    if not (date.missing.any() and time_advice.first_fall(date, or_repeat=False) is None):
        columns.data = replace(columns.data, time=Time(date.name, is_date=date.style.is_date))


def require_time(columns: Columns, span: Span) -> Time:
    """Returns the spec's `time`, or raises an error at the `from` that needs one."""
    if (time := columns.data.time) is None:
        advice = time_advice.advise_writing_lines(
            time_advice.suggest_time_lines(columns.table, ()) or ["time COLUMN"]
        )
        raise error("missing-statement", "`from` needs the rows' `time`", span, advice)
    return time


def read_start_time(columns: Columns, value: Value) -> float:
    """Returns the date or number after a part's `from`, as a number."""
    if not (time := require_time(columns, value.span)).is_date:
        return values.number(value, f"a value of `{time.column}`")
    if not isinstance(value, String) or (start := read_date(value)) is None:
        raise values.wrong(value, "this", "a date", 'write it in quotes, as `"2014-01-31"`')
    return start


def check_forecast(
    context: Context, data: Data, roles: ColumnRoles, split: Split, by_character: bool
) -> int | None:
    if (statement := context.settings.line("forecast")) is None:
        return None
    steps: int = context.value("forecast")
    if by_character:
        message = "a `window` answers for each letter, which no later row can look back at"
        raise error("conflict", message, statement.span, "remove `forecast`")
    if roles.copied:
        message = f"a forecast cannot know `{roles.copied[0]}`, which is both an input and a target"
        raise error("conflict", message, statement.span, "take it out of `inputs`")
    if split.by != "sequential":
        message = "a forecast is scored on the latest rows, and this split shuffles them"
        raise error("conflict", message, statement.span, "write `split { by sequential }`")
    if split.test and (last := split.test.last or 0) > steps:
        message = f"`test last {last}` needs forecasts of {last} steps, and this asks for {steps}"
        raise error("conflict", message, statement.span, f"write `forecast {last}`")
    if not (split.test or split.folds):
        message = "no rows are held out to test, so only `evaluate` will score forecasts"
        context.note("no-test", message, statement.span, "add `split { test 20% }`")
    if split.test and split.test.share and steps > 1 and not context.settings.states("split.test"):
        message = f"the test is the latest {split.test.share:.0%} of the rows, "
        message += f"each forecast from 1 to {steps} periods before it"
        advice = f"to test each series' last {steps} periods, as the recipe for series does, "
        advice += f"write `split {{ test last {steps} }}`"
        context.note("test-rows", message, statement.span, advice)
    lags = find_unknown_ahead(data, roles.inputs, roles.target_columns)
    held = [name for name, lag in lags.items() if lag < steps]
    sources = Lineage(data.derived).origins(roles.target_columns, present=True)
    if frozen := [name for name in held if name in sources]:
        needed = listing(frozen)
        message = f"the next step needs {needed}, which a forecast of this target does not give"
        line = f"predict {', '.join(as_column(escaped(name)) for name in frozen)}"
        advice = f"write `{line}` in place of the target, or score one step with `forecast 1`"
        raise error("conflict", message, statement.span, advice)
    if held:
        message = f"a forecast cannot know later values of {listing(held)}, and repeats the last"
        advice = "predict it too; or, if it is known ahead, make its own row's value an input"
        context.note("held-column", message, statement.span, advice)
    return steps
