"""`let` and `where`: the columns that a spec makes, and the rows that it picks."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import cast

from nnspec.compiler.common.columns import Columns
from nnspec.compiler.common.values import group_of, repeated
from nnspec.compiler.context import Context, locate_errors_at, need
from nnspec.compiler.problem import time
from nnspec.compiler.problem.data import match_checkpoint_columns
from nnspec.compiler.problem.expressions import ExpressionCompiler
from nnspec.dataset import add_made_columns
from nnspec.dataset.checks import warn_of_label_variants
from nnspec.dataset.derived import DEEPEST_DERIVATION
from nnspec.diagnostics import SpecError, error
from nnspec.language.tree import Compare, Invocation, Statement, String, Syntax, Word
from nnspec.plan import Data, Derived
from nnspec.table import Table
from nnspec.table.table import loosely
from nnspec.wording import as_column, brief, listing


def build_columns(context: Context, data: Data, table: Table) -> Columns:
    """Adds the columns of `let` to the data's, keeps the rows of `where`, and reads `time`."""
    table = _drop_auxiliary_shadowed_by_let(context, table)
    if earlier := context.earlier:
        table = context.memo.cached("as known", (table, earlier), partial(earlier.as_known, table))
    if begun := context.begun:
        as_begun = partial(match_checkpoint_columns, table, begun)
        table = context.memo.cached("as begun", table, as_begun)
    columns = Columns(table, table, data)
    expressions = ExpressionCompiler(context, columns)
    failed = define_lets(context, expressions)
    where = context.settings.line("where")
    need(None if failed else columns)
    picks = expressions.condition(need(where.expression)) if where else None
    inherited = _inherit_lets(context, columns)
    if not picks and earlier and (theirs := earlier.data.where):
        picks = theirs if theirs in columns.derived or theirs in table else None
    if columns.lineage.depth > DEEPEST_DERIVATION:
        most = DEEPEST_DERIVATION // 2
        message = f"columns are made from made columns over {most} times in a row"
        raise error("too-deep", message, context.place("let"))
    columns.data = replace(data, where=picks, time=time.read_time(context, columns))
    _warn_of_label_variants(context, columns)
    if columns.derived or picks:
        columns.table = _compute_lets(context, columns, inherited)
    return columns


def define_lets(context: Context, expressions: ExpressionCompiler) -> set[str]:
    """Adds each `let`'s formula to the columns, and returns those that fail. It computes none."""
    failed = set[str]()
    for name, (statement, sources) in _sort_lets(context).items():
        if failed & sources or not context.attempt(_define_let, expressions, statement):
            failed.add(name)
    return failed


def _drop_auxiliary_shadowed_by_let(context: Context, table: Table) -> Table:
    lets = {loosely(_let_name(let)) for let in _let_statements(context)}
    shadowed = [name for name in table.auxiliary if loosely(name) in lets]
    if not shadowed:
        return table
    kept = [name for name in table.names if name not in shadowed]
    return context.memo.cached("unshadowed", (table, *shadowed), lambda: table.select(kept))


def _warn_of_label_variants(context: Context, columns: Columns) -> None:
    """Warns of variant spellings in columns that are compared with labels or name a series."""
    lineage, time = columns.lineage, columns.data.time
    names = [*lineage.compared_labels(), *map(lineage.original, time.series if time else ())]
    for column in (columns.raw[name] for name in dict.fromkeys(names) if name):
        context.report(*warn_of_label_variants(column))


def _let_statements(context: Context) -> list[Statement]:
    return [setting.line for setting in context.settings.all("let")]


def _let_name(let: Statement) -> str:
    return cast(Word | String, let.values[0]).text


def _sort_lets(context: Context) -> dict[str, tuple[Statement, set[str]]]:
    """Returns each `let` and the `let`s that it reads, by name, in dependency order."""
    lets: dict[str, Statement] = {}
    for let in _let_statements(context):
        if (first := lets.setdefault(loosely(_let_name(let)), let)) is not let:
            advice = "give each column a name of its own"
            raise SpecError(repeated(_let_name(let), let.values[0], first, advice))
    sources = {
        name: {other for other in _find_mentions(let.expression) if other in lets and other != name}
        for name, let in lets.items()
    }
    try:
        order = TopologicalSorter({x: sorted(names) for x, names in sources.items()}).static_order()
        return {name: (lets[name], sources[name]) for name in order}
    except CycleError as cycle:
        circle = [lets[name] for name in cycle.args[1][1:]]
        message = f"{listing(map(_let_name, circle), most=5)} are made from one another"
        raise error("conflict", message, circle[0].span) from None


def _find_mentions(node: object) -> Iterator[str]:
    match node:
        case Word(text=name) | String(text=name):
            yield loosely(name)
        case Compare(operator="==" | "!=", right=String()):  # a label
            yield from _find_mentions(node.left)
        case Invocation():
            yield from _find_mentions(node.arguments)
        case Syntax():
            yield from _find_mentions(tuple(child for _, child in node.children()))
        case tuple():
            yield from (name for part in node for name in _find_mentions(part))


def _define_let(expressions: ExpressionCompiler, let: Statement) -> list[str]:
    columns, name, place = expressions.columns, _let_name(let), let.values[0]
    if group_of(place) or not name.strip():
        message = f"`{place}` cannot name a column"
        raise error("wrong-value", message, place.span, "choose another name")
    sources = expressions.columns_of(need(let.expression))
    names = [f"{name}_{at + 1}" for at in range(len(sources))] if sources[1:] else [name]
    for made in dict.fromkeys([name, *names]):
        if made in columns.raw or made in columns.derived or columns.columns_of_let(made):
            message = f"there is already a column `{brief(made)}`"
            raise error("repeated", message, place.span, "give the new one another name")
    for made, source in zip(names, sources, strict=True):
        columns.lets[loosely(made)] = [columns.add(place, Derived(made, "copy", source, 0))]
    columns.lets[loosely(name)] = names
    return names


def _compute_lets(context: Context, columns: Columns, inherited: list[str]) -> Table:
    written = (columns.columns_of_let(_let_name(let)) for let in _let_statements(context))
    lets = [name for names in written for name in names] + inherited
    data = time.add_time_step(context, columns.raw, columns.data_for_columns(lets))

    def make() -> Table:
        table, _, picked = add_made_columns(columns.raw, data)
        if not picked.any() and context.earlier and "where" not in context.settings:
            message = f"no row passes `where {brief(data.where)}`, which {context.earlier.name} has"
            target = as_column(context.earlier.encoding.targets[0].columns[0])
            advice = f"state another; `where not missing({target})` keeps every row"
            raise error("no-rows", message, help=advice)
        if not picked.any():
            advice = "a row with a missing value passes no comparison"
            raise error("no-rows", "no row passes this `where`", context.place("where"), advice)
        table = table.select([*columns.raw.names, *lets])
        return table if picked.all() else table.take(picked)

    with locate_errors_at(context.place("let", "where")):
        key = columns.raw, data.derived, data.where, data.time
        return context.memo.cached("lets", key, make)


def _inherit_lets(context: Context, columns: Columns) -> list[str]:
    """Adds the starting model's made columns that are lacking, and returns its `let` names."""
    names = []
    for made in context.earlier.data.derived if context.earlier else ():
        is_ready = all(name in columns.raw or name in columns.derived for name in made.sources)
        if is_ready and not (made.name in columns.raw or columns.columns_of_let(made.name)):
            # What fills a gap is settled afresh, as for the spec's own columns.
            if isinstance(made, Derived):
                made = replace(made, fill="none", absent=None)
            columns.derived.setdefault(made.name, made)
            columns.places.setdefault(made.name, context.place())
            if isinstance(made, Derived) and made.operation == "copy":
                columns.lets[loosely(made.name)] = [made.name]
                names.append(made.name)
    return names


def warn_of_unused_lets(context: Context, data: Data) -> None:
    used = {made.name for made in data.derived}
    for let in _let_statements(context):
        if used.isdisjoint(need(context.columns).columns_of_let(_let_name(let))):
            context.idle(let, f"let {let.values[0]}", "here", "name it in `inputs`, or remove it")
