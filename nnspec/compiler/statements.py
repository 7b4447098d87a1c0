"""The spec's statements as a whole: which may repeat, and how the recipe fills the gaps."""

from collections.abc import Collection
from dataclasses import replace

from nnspec.compiler.block import repeated, setting_name
from nnspec.compiler.columns import group_of
from nnspec.compiler.context import RECIPE, Context
from nnspec.diagnostics import Span
from nnspec.language.parser import parse
from nnspec.language.tree import EncodeLine, Spec, Statement
from nnspec.plan import Kind

_REPEATABLE = ("predict", "expect")
_MERGING_ADVICE = {
    "data": 'name a test file in `split { test "file" }`',
    "stop": "join the conditions with `or`",
}


def check_statements(context: Context) -> None:
    firsts: dict[str, Statement] = {}
    for statement in context.spec.statements:
        keyword = statement.keyword.key
        first = firsts.setdefault(keyword, statement)
        if first is not statement and keyword not in _REPEATABLE:
            advice = _MERGING_ADVICE.get(keyword, "merge the two")
            context.report(repeated(keyword, statement.keyword, first, advice))


def without_settings(spec: Spec, spans: Collection[Span]) -> Spec:
    """The spec without the settings at these places."""

    def pruned(statement: Statement) -> Statement:
        kept = (line for line in statement.block if line.span not in spans)
        return replace(statement, block=tuple(map(pruned, kept)))

    return replace(spec, statements=tuple(map(pruned, spec.statements)))


def stated(spec: Spec, block: str, setting: str) -> Statement | None:
    return next((line for line in spec.block(block) if setting_name(line) == setting), None)


def wants_recipe(spec: Spec) -> bool:
    layer = stated(spec, "network", "hidden") or stated(spec, "network", "output")
    return not (layer or stated(spec, "train", "optimiser") or spec.first("stop"))


def with_recipe(spec: Spec, recipe: str) -> Spec:
    """The spec, and each line of the recipe that it does not replace."""
    statements = list(spec.statements)
    for suggested in parse(recipe, RECIPE).statements:
        if own := spec.first(suggested.keyword.key):
            statements[statements.index(own)] = _merged(own, suggested)
        else:
            statements.append(suggested)
    return replace(spec, statements=tuple(statements))


def _merged(own: Statement, suggested: Statement) -> Statement:
    taken = set(map(setting_name, own.block))
    if "init" in taken:
        taken.add("init biases")

    def others(lines: tuple[Statement, ...]) -> tuple[Statement, ...]:
        kept = (line for line in lines if setting_name(line) not in taken)
        return tuple(replace(line, block=others(line.block)) for line in kept)

    encoded = {kind for line in own.encodings for kind in _groups(line)}
    encodings = (line for line in suggested.encodings if not _groups(line) & encoded)
    block = (*own.block, *others(suggested.block))
    return replace(own, block=block, encodings=(*own.encodings, *encodings))


def _groups(line: EncodeLine) -> set[Kind]:
    return {kind for column in line.columns for kind in group_of(column)}
