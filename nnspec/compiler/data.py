"""`data` and `split`: where the rows come from, and which of them are held out."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, get_args

from nnspec.arrays import Indexes
from nnspec.compiler import values
from nnspec.compiler.context import Context, blaming, need, stamps
from nnspec.compiler.inputs import ColumnRoles
from nnspec.compiler.settings import Settings, only_value, plugin_call, plugin_named, use_file
from nnspec.compiler.time import read_start
from nnspec.dataset import (
    Dataset,
    Lineage,
    files_of,
    inputs_recur,
    load_dataset,
    path_of,
    read,
    reader_call,
    repeats_are_natural,
    takes_path,
)
from nnspec.dataset.seen import Exposure
from nnspec.diagnostics import Diagnostic, Span, SpecError, error, nearest
from nnspec.language.tree import Invocation, Named, Number, Statement, String, TableRow, Value, Word
from nnspec.language.vocabulary import CHOICES
from nnspec.plan import Call, Data, Part, Repeats, Split
from nnspec.table import Table, inline_table
from nnspec.table.table import TEST, VALIDATION
from nnspec.wording import brief, counted

FEW_ROWS = 50  # a smaller table has no test rows to spare
MAX_FOLDS = 10_000
MAX_TURNS = 100  # that a share of rotating validation rows may ask for
DEFAULT_SHARE = 0.15
_DECLARED = {"validation": VALIDATION, "test": TEST}
_KEPT = {
    "together": "and equal rows stay on one side of every split",
    "together_in_test": "which may flatter validation scores; tests and folds keep them together",
}


def read_data(context: Context, given: Table | None) -> tuple[Data, Table]:
    """Reads the spec's table, unless the caller has `given` one in its place."""
    statement = context.spec.first("data")
    if given is not None:
        if statement:
            message = "the table that was passed in takes the place of this `data`"
            context.note("data-replaced", message, statement.span)
        return Data(), given
    if statement is None:
        advice = 'add `data "file.csv"`, or type the rows in `data table { ... }`'
        raise error("missing-statement", "the spec has no `data`", Span(context.spec.name), advice)
    if statement.rows is not None:
        return _typed(context, statement.rows, statement.span)
    like = context.earlier.data.reader if context.earlier else None
    like = like if like and path_of(like) else None
    call = context.reader = _reader(context, only_value(statement), like)
    key = repr(call), stamps(files_of("reader", call, context.registry, context.folder).values())
    with blaming(statement.values[0].span):
        table = context.memo.cached(
            "table", key, lambda: read(call, context.registry, context.folder)
        )
    return Data(reader=call), table


def _reader(context: Context, value: Value, like: Call | None) -> Call:
    """A file's name or a reader's call. It takes the options of `like` that it does not state."""
    if isinstance(value, String):
        use_file(context, value.text, value.span)
        with blaming(value.span):
            return reader_call(value.text, context.registry, context.folder, like)
    if not (isinstance(value, Invocation) or _makes_rows(context, value)):
        raise _unquoted(context, value)
    call = plugin_call(context, "reader", value)
    if like and (path := path_of(call)):
        with blaming(value.span):
            like = reader_call(path, context.registry, context.folder, like)
    elif like is None or like.name != call.name:
        return call
    return plugin_call(context, "reader", value, like.arguments)


def _makes_rows(context: Context, value: Value) -> bool:
    """Whether the value names a reader that needs no file."""
    plugin = plugin_named(context, "reader", value)
    return plugin is not None and (not takes_path(plugin) or "path" in plugin.defaults)


def gather(context: Context, data: Data, roles: ColumnRoles, split: Split) -> Dataset:
    """The rows of all the spec's files, with the columns that it uses."""
    columns = need(context.columns)
    names = tuple(dict.fromkeys((*roles.inputs, *context.others, *columns.extra)))
    validation, test = (part.reader if part else None for part in (split.validation, split.test))

    def load() -> Dataset:
        return load_dataset(
            columns.raw,
            columns=names,
            targets=roles.target_columns,
            data=data,
            validation=validation,
            test=test,
            as_known=context.earlier.as_known if context.earlier else lambda table: table,
            registry=context.registry,
            folder=context.folder,
        )

    made = data.derived, data.where, data.time
    key = columns.raw, names, roles.target_columns, made, repr((validation, test))
    with blaming(context.place("split", "data")):
        dataset = context.memo.cached("dataset", (key, stamps(context.files)), load)
    if (positions := context.positions) is not None:
        trim = partial(dataset.only, positions)
        dataset = context.memo.cached("only", (dataset, positions.tobytes()), trim)
    if context.earlier:
        found = context.earlier.seen, dataset.table, tuple(roles.inputs)
        look_up = partial(Exposure.of, *found, bool(Lineage(data.derived).history), split.group)
        exposure = context.memo.cached("exposure", look_up.args, look_up)
        exposed = partial(replace, dataset, exposure=exposure)
        dataset = context.memo.cached("exposed", (dataset, exposure), exposed)
    context.report(*dataset.notes)
    advice = "leave such rows out with `where`, or give them a value with `if(condition, a, b)`"
    for name, fault in dataset.uncomputed.items():
        context.report(replace(fault, severity="error", help=advice, used_at=columns.places[name]))
    return dataset


def _typed(context: Context, rows: tuple[TableRow, ...], span: Span) -> tuple[Data, Table]:
    if not rows:
        raise error("no-rows", "the table is empty", span, "type a header, and rows under it")
    cells = tuple(
        tuple(None if values.is_word(cell, "?") else cell.text for cell in row.cells)
        for row in rows
    )
    lines = tuple(row.span.line for row in rows)
    key = context.spec.name, cells, lines
    table = context.memo.cached("table", key, lambda: inline_table(cells, context.spec.name, lines))
    return Data(rows=cells), table


def _unquoted(context: Context, value: Value) -> SpecError:
    message = f"`{brief(value)}` is neither a file's name in quotes nor a reader's call"
    fix = f'"{value}"' if isinstance(value, Word) and "." in value.text else None
    if isinstance(value, Word) and not fix:
        readers = (each for each in context.registry if each.kind == "reader")
        fix = nearest(value.text, [each.name for each in readers if not takes_path(each)])
    advice = f"write `{fix}`" if fix else 'write `"file.csv"` or `csv("file.csv", skip = 1)`'
    return SpecError(Diagnostic("wrong-value", message, value.span, advice, replacement=fix))


@dataclass(frozen=True)
class SplitNeeds:
    """What the rest of the spec asks of the split."""

    rows: int
    validation: bool  # `stop` or a search reads validation scores
    folds: bool  # `stop` divides the training rows into folds of its own
    is_dated: bool = False  # an input is a date that orders the rows


def read_split(context: Context, block: Settings, data: Data, needs: SplitNeeds) -> Split:
    """The `split` block, with its defaults."""
    folds = block.whole("folds", 0, least=2, most=MAX_FOLDS) or None
    is_ranked = context.spec.first("candidate")  # on the same rows, whichever have a `stop`
    holds_out = bool(is_ranked or not context.spec.first("stop")) and needs.rows >= FEW_ROWS
    carves = holds_out or (bool(folds) and needs.validation)
    has_interval = context.spec.first("interval") is not None  # which held-out rows calibrate
    usual = "sequential" if context.spec.first("forecast") else default_method(data)
    unstated: dict[str, Any] = {"by": usual}
    method = block.read("by", lambda value, _: _method(context, value), unstated)
    if "repeats" not in method:
        context.default("split.repeats", None)
    split = Split(
        validation=_part(context, block, "validation", data, carves or has_interval),
        test=_part(context, block, "test", data, holds_out),
        folds=folds,
        seed=block.whole("seed", 0, least=0),
        **method,
    )
    if needs.is_dated and not block.states("by") and (deals_rows(split) or needs.folds):
        split = replace(split, by="sequential")
    if not block.wrong:
        _check_split(context, block, split, data, needs)
    return split


def with_repeats(context: Context, split: Split, dataset: Dataset, inputs: list[str]) -> Split:
    """Keeps equal rows together, unless the spec says how to deal them or they are natural."""
    if split.by not in ("stratified", "random") or "split.repeats" not in context.defaults:
        return split
    own = dataset.own_rows
    few = len(own) / 100  # fewer repeats change little, and are not worth a reader's attention

    def find() -> tuple[Indexes, Repeats]:
        firsts = dataset.first_occurrences[own]
        found = own[firsts != own]
        if len(found) and repeats_are_natural(dataset.table[x] for x in inputs):
            return found, "independent"
        # Holding out all of one target's rows would leave only the other targets to learn there.
        recur = len(found) >= few and inputs_recur(dataset.table.select(inputs).take(own), firsts)
        return found, "together_in_test" if recur else "together"

    repeated, repeats = context.memo.cached("repeats", (dataset, *inputs), find)
    if repeats != "independent" and len(repeated) >= few:
        message = (
            f"the data has {counted(len(repeated), 'repeat')} of earlier rows, {_KEPT[repeats]}"
        )
        line = f"split {{ by {split.by}(repeats = independent) }}"
        advice = f"if new rows will repeat old ones as often, write `{line}`"
        span = dataset.table.places.span(int(repeated[0]))
        context.note("repeated-rows", message, span, advice)
    return replace(split, repeats=repeats)


def default_method(data: Data) -> str:
    return "sequential" if data.time or Lineage(data.derived).history else "stratified"


def deals_rows(split: Split) -> bool:
    """Whether any rows are divided here, rather than by the files."""
    parts = filter(None, (split.validation, split.test))
    return bool(split.folds) or any(part.share or part.count or part.rotating for part in parts)


def declares(context: Context, name: str) -> bool:
    parts = context.columns.table.parts if context.columns else None
    return parts is not None and bool((parts == _DECLARED[name]).any())


def _part(
    context: Context, block: Settings, name: str, data: Data, by_default: bool
) -> Part | None:
    if declares(context, name) and not block.states(name):
        return context.default(f"split.{name}", Part(declared=True))
    default = Part(share=DEFAULT_SHARE) if by_default else None

    def read(line: Statement) -> Part | None:
        match name, line.values:
            case "validation", (Word(key="rotating"), Number(), *_):
                return _rotating_share(only_value(replace(line, values=line.values[1:])))
            case "validation", (Number() as share, Word(key="rotating") as word):
                advice = f"write `validation rotating {share}`"
                raise error("extra-value", "`rotating` comes before the share", word.span, advice)
            case _, (Word(key="from"), _, *_):
                start = only_value(replace(line, values=line.values[1:]))
                return Part(start=read_start(need(context.columns), start))
        return _stated_part(context, name, only_value(line), data)

    return block.read_line(name, read, default)


def _rotating_share(value: Value) -> Part:
    what = "the share of each turn"
    if not 1 / MAX_TURNS <= (share := values.number(value, what)) <= 0.5:
        expected = f"from {1 / MAX_TURNS:.0%} to 50%"
        raise values.wrong(value, what, expected, values.percent_advice(value))
    return Part(share=share, rotating=True)


def _stated_part(context: Context, name: str, value: Value, data: Data) -> Part | None:
    if isinstance(value, Number):
        if value.is_whole:
            return Part(count=values.whole(value, "a row count")) if value.value else None
        return Part(share=value.value) if values.share(value, f"`{name}`") else None
    words = ["none", "declared", "rotating"] if name == "validation" else ["none", "declared"]
    is_reader = not values.is_word(value, *words) and _makes_rows(context, value)
    if is_reader or not isinstance(value, Word) or "." in value.text:
        return Part(reader=_reader(context, value, like=data.reader))
    word = values.word(value, f"`{name}`", words)
    if word == "declared" and need(context.columns) and not declares(context, name):
        raise error("missing-part", f"the data declares no {name} rows", value.span, "give a share")
    return {"declared": Part(declared=True), "rotating": Part(rotating=True)}.get(word)


def _method(context: Context, value: Value) -> dict[str, Any]:
    """The fields of the split that `by` states."""
    name = value.name if isinstance(value, Invocation) else value
    method = values.word(name, "`by`", CHOICES["by"])
    match method, value.arguments if isinstance(value, Invocation) else ():
        case "grouped", [column] if not isinstance(column, Named):
            return {"by": method, "group": need(context.columns).one_extra(column)}
        case "grouped", _:
            advice = "for example, `by grouped(patient)`"
            raise error("wrong-argument", "`grouped` takes one column", value.span, advice)
        case "sequential", [first, *_]:
            raise error("wrong-argument", f"`{method}` takes no arguments", first.span)
        case _, [Named(name=Word(key="repeats"), value=word)]:
            return {"by": method, "repeats": values.word(word, "`repeats`", get_args(Repeats))}
        case _, [*_, last]:
            advice = f"for example, `by {method}(repeats = independent)`"
            raise error("wrong-argument", f"`{method}` takes only `repeats`", last.span, advice)
    return {"by": method}


def _check_split(
    context: Context, block: Settings, split: Split, data: Data, needs: SplitNeeds
) -> None:
    parts = filter(None, (split.validation, split.test))
    shares = [part.share for part in parts if part.share and not part.rotating]
    if sum(shares) >= 1:
        message = (
            f"the held-out parts add up to {sum(shares):.0%}, which leaves no rows to train on"
        )
        context.error("bad-split", message, context.place("split"), "make them smaller")
    if not (deals_rows(split) or needs.folds):
        for name in ("by", "seed"):
            block.idle(name, "where no rows are drawn for a part", "add `test 20%`, or remove it")
    elif split.by == "sequential":
        block.idle("seed", "on a sequential split")
    elif Lineage(data.derived).history:
        message = "rows made from earlier rows overlap, so a shuffled split flatters the scores"
        context.warn("leak", message, block["by"].span, "write `by sequential`")
