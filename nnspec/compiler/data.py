"""The `data` statement, and the files of `split`."""

from nnspec.compiler import values
from nnspec.compiler.block import only_value
from nnspec.compiler.calls import plugin_call
from nnspec.compiler.context import Context, blaming, need
from nnspec.compiler.memo import stamps
from nnspec.compiler.selection import Selection
from nnspec.dataset import Dataset, files_of, load_dataset, read, reader_call
from nnspec.diagnostics import Diagnostic, Span, SpecError, error
from nnspec.language.tree import Invocation, Row, String, Value, Word
from nnspec.plan import Call, Data, Split
from nnspec.table import Table, inline_table


def read_data(context: Context, given: Table | None) -> tuple[Data, Table]:
    """`given` is the caller's table, which takes the place of the spec's own."""
    statement = context.spec.first("data")
    if given is not None:
        if statement:
            message = "the table that was passed in takes the place of this `data`"
            context.report(Diagnostic("data-replaced", message, statement.span, severity="note"))
        return Data(), given
    if statement is None:
        advice = 'add `data "file.csv"`, or type the rows in `data table { ... }`'
        raise error("missing-statement", "the spec has no `data`", Span(context.spec.name), advice)
    if statement.rows is not None:
        return _typed(context, statement.rows, statement.span)
    call = context.reader = file_reader(context, only_value(statement), like=None)
    key = repr(call), stamps(files_of("reader", call, context.registry, context.folder).values())
    with blaming(statement.values[0].span):
        table = context.memo.recall(
            "table", key, lambda: read(call, context.registry, context.folder)
        )
    return Data(reader=call), table


def file_reader(context: Context, value: Value, like: Call | None) -> Call:
    """A file's name or a reader's call. It takes the options of `like` that it does not state."""
    if isinstance(value, String):
        _check_path(value.text, value.span)
        with blaming(value.span):
            call = reader_call(value.text, context.registry, context.folder, like)
        context.files.append(context.folder / value.text)
        return call
    if not isinstance(value, Invocation):
        raise _unquoted(value)
    call = plugin_call(context, "reader", value)
    _check_path(call.arguments["path"], value.span)
    if like is None:
        return call
    shared = reader_call(call.arguments["path"], context.registry, context.folder, like)
    return plugin_call(context, "reader", value, shared.arguments)


def gather(context: Context, selection: Selection, split: Split) -> Dataset:
    """The rows of all the spec's files, with the columns that it uses."""
    columns = need(context.columns)
    names = (*selection.inputs, *columns.extra)
    derived = tuple(columns.derived.values())
    validation, test = (part.reader if part else None for part in (split.validation, split.test))

    def load() -> Dataset:
        return load_dataset(
            columns.table,
            columns=names,
            targets=selection.target_columns,
            derived=derived,
            validation=validation,
            test=test,
            registry=context.registry,
            folder=context.folder,
        )

    key = columns.table, names, selection.target_columns, derived, repr((validation, test))
    with blaming(context.place("split", "data")):
        dataset = context.memo.recall("dataset", (key, stamps(context.files)), load)
    context.report(*dataset.notes)
    return dataset


def _typed(context: Context, rows: tuple[Row, ...], span: Span) -> tuple[Data, Table]:
    if not rows:
        raise error("no-rows", "the table is empty", span, "type a header, and rows under it")
    cells = tuple(
        tuple(None if values.is_word(cell, "?") else cell.text for cell in row.cells)
        for row in rows
    )
    lines = tuple(row.span.line for row in rows)
    key = context.spec.name, cells, lines
    table = context.memo.recall("table", key, lambda: inline_table(cells, context.spec.name, lines))
    return Data(rows=cells), table


def _check_path(path: str, span: Span) -> None:
    if not path.strip() or "\0" in path:
        raise error("missing-file", "this is not the name of a file", span)


def _unquoted(value: Value) -> SpecError:
    message = f"`{values.brief(value)}` is neither a file's name in quotes nor a reader's call"
    fix = f'"{value}"' if isinstance(value, Word) and "." in value.text else None
    advice = f"write `{fix}`" if fix else 'write `"file.csv"` or `csv("file.csv", skip = 1)`'
    return SpecError(Diagnostic("wrong-value", message, value.span, advice, replacement=fix))
