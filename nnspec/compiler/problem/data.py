"""`data`: where the rows come from, and how a run begun in format 3 or before read them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnspec.compiler.common.values import is_word, read_sole_value
from nnspec.compiler.context import Context, locate_errors_at, stamps
from nnspec.compiler.settings.calls import is_row_generator, read_call, record_file_read
from nnspec.dataset import Lineage, choose_reader_call, locate_call_files, path_of, read, takes_path
from nnspec.diagnostics import Advice, Diagnostic, ReaderOption, Span, SpecError, error, nearest
from nnspec.language.tree import Invocation, String, TableRow, Value, Word
from nnspec.plan import Call, Data, Kind, Plan, PlannedInput, Target
from nnspec.table import Column, Style, Table, TextColumn, inline_table
from nnspec.table.period_columns import FEWEST_PERIODS, find_period_headings
from nnspec.table.spelling import as_amounts
from nnspec.table.stamps import ParsedDates
from nnspec.wording import brief

_DATES = Style(zone="utc", first_year=1969)


def read_data(context: Context, given: Table | None) -> tuple[Data, Table]:
    """Reads the spec's table, unless the caller has `given` one in its place."""
    data, table = _read_table(context, given)
    _refuse_period_columns(context, table, data.reader)
    return data, table


def _refuse_period_columns(context: Context, table: Table, reader: Call | None) -> None:
    """Refuses a table with a column for each period, if the spec asks for a row for each."""
    made = [x.line.values[0].span.text for x in context.settings.all("let") if x.line.values]
    absent: dict[str, Word | String] = {}
    for keyword in ("time", "predict"):
        line = context.settings.line(keyword)
        if line and line.values and isinstance(name := line.values[0], Word | String):
            is_known = name.text in table or nearest(name.text, [*made, *table.names[:1000]])
            absent |= {} if is_known else {keyword: name}
    if not absent or len(periods := find_period_headings(table.names)) < FEWEST_PERIODS:
        return
    defaults = {"time": "period", "predict": "value"}
    names = tuple(absent[x].text if x in absent else defaults[x] for x in defaults)
    first = next(iter(absent.values()))
    message = f"the data has no column `{brief(first.text, 60)}`, but one for each period, "
    message += f"from `{periods[0]}` to `{periods[-1]}`"
    advice: str = "give each period a row of its own, as `melt` does in pandas"
    if reader and "periods" in reader.arguments:
        advice = Advice("to read them as series, ", ReaderOption("periods", names))
    raise error("period-columns", message, first.span, advice)


def _read_table(context: Context, given: Table | None) -> tuple[Data, Table]:
    statement = context.settings.line("data")
    if given is not None:
        if statement:
            message = "the table that was passed in takes the place of this `data`"
            context.note("data-replaced", message, statement.span)
        return Data(), given
    if statement is None:
        advice = 'add `data "file.csv"`, or type the rows in `data table { ... }`'
        raise error("missing-statement", "the spec has no `data`", Span(context.name), advice)
    if statement.rows is not None:
        return _read_inline_rows(context, statement.rows, statement.span)
    earlier = context.earlier
    like = earlier.data.reader if earlier else None
    like = like if like and path_of(like) else None
    call = context.reader = choose_reader(context, read_sole_value(statement), like)
    source, picture = (call, context.registry, context.folder), earlier.picture if earlier else None
    key = call, picture, stamps(locate_call_files("reader", *source).values())
    with locate_errors_at(statement.values[0].span):
        table = context.memo.cached("table", key, lambda: read(*source, picture))
    return Data(reader=call), table


def choose_reader(context: Context, value: Value, like: Call | None) -> Call:
    """Returns the reader for a file's name or a call, with the options of `like` as defaults."""
    if isinstance(value, String):
        record_file_read(context, value.text, value.span)
        with locate_errors_at(value.span):
            return choose_reader_call(value.text, context.registry, context.folder, like)
    if not (isinstance(value, Invocation) or is_row_generator(context, value)):
        raise _unquoted_path_error(context, value)
    call = read_call(context, "reader", value)
    if like and (path := path_of(call)):
        with locate_errors_at(value.span):
            like = choose_reader_call(path, context.registry, context.folder, like)
    elif like is None or like.name != call.name:
        return call
    return read_call(context, "reader", value, like.arguments)


def _read_inline_rows(context: Context, rows: Sequence[TableRow], span: Span) -> tuple[Data, Table]:
    if not rows:
        raise error("no-rows", "the table is empty", span, "type a header, and rows under it")
    cells = tuple(tuple(None if is_word(x, "?") else x.text for x in row.cells) for row in rows)
    lines = tuple(row.span.line for row in rows)
    key = context.name, cells, lines
    table = context.memo.cached("table", key, lambda: inline_table(cells, context.name, lines))
    return Data(rows=cells), table


def _unquoted_path_error(context: Context, value: Value) -> SpecError:
    message = f"`{brief(value)}` is neither a file's name in quotes nor a reader's call"
    fix = f'"{value}"' if isinstance(value, Word) and "." in value.text else None
    if isinstance(value, Word) and not fix:
        readers = (plugin for plugin in context.registry if plugin.kind == "reader")
        fix = nearest(value.text, [plugin.name for plugin in readers if not takes_path(plugin)])
    advice = f"write `{fix}`" if fix else 'write `"file.csv"` or `csv("file.csv", skip = 1)`'
    return SpecError(Diagnostic("wrong-value", message, value.span, advice, replacement=fix))


def match_checkpoint_columns(table: Table, begun: Plan) -> Table:
    """Returns the table with the column kinds and UTC dates that an old checkpoint's plan used."""
    lineage = Lineage(begun.data.derived)
    kinds: dict[str | None, Kind] = dict.fromkeys(lineage.compared_labels(), "category")
    roles: list[PlannedInput | Target] = [*begun.inputs, *begun.targets]
    for role in roles:
        kinds |= dict.fromkeys(map(lineage.original, role.columns), role.kind)
    columns = (_convert_to_kind(x.materialised, kinds.get(x.name)) for x in table.columns)
    table, sources = replace(table, columns=tuple(columns)), lineage.list_numeric_sources()
    return table.changed(sources, lambda _, column: column.in_doubles(as_written=False))


def _convert_to_kind(column: Column, kind: Kind | None) -> Column:
    is_declared = isinstance(column, TextColumn) and column.vocabulary.declared
    if (is_declared and kind == "number") or (not is_declared and column.has_long_numbers):
        return as_amounts(column)
    if not (column.style.is_date and column.kind == "number"):
        return column
    if isinstance(column, TextColumn) and kind == "category":
        spellings = column.vocabulary.spellings
        if ParsedDates.of(spellings).forms.any():  # some dates are periods
            labels, codes = np.unique(spellings, return_inverse=True)
            column = replace(column, cells=codes[column.cells])
            return column.with_vocabulary(spellings=tuple(labels.tolist()), declared=True)
    return column.stating(_DATES)


def match_checkpoint_data(data: Data, begun: Plan) -> Data:
    """Returns the data with the made columns and `time` of an old checkpoint's plan, `begun`."""
    held, time = Lineage(begun.data.derived).by_name, begun.data.time
    derived = tuple(held.get(made.name, made) for made in data.derived)
    if data.time and time and (time.column, time.series) == (data.time.column, data.time.series):
        return replace(data, derived=derived, time=time)
    return replace(data, derived=derived)
