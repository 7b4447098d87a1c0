"""One set of statements laid over another: a candidate's on the shared, a user's on the recipe."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nnspec.compiler.context import is_stated
from nnspec.compiler.settings import setting_name
from nnspec.compiler.values import group_of
from nnspec.language.tree import EncodeLine, Statement, Value, Word
from nnspec.language.vocabulary import LAYERS
from nnspec.plan import Kind

_SELECTORS = {"number": "numbers", "category": "categories"}


def overlay(over: Sequence[Statement], under: Sequence[Statement]) -> tuple[Statement, ...]:
    """The statements of `over`, and whatever of `under` they do not replace.

    Blocks merge line by line, but layers replace all the layers. Other statements replace whole.
    """
    statements = list(over)
    places = {each.keyword.key: at for at, each in reversed(list(enumerate(over)))}
    for lower in under:
        if (at := places.get(lower.keyword.key)) is None:
            statements.append(lower)
        else:
            statements[at] = _merged(statements[at], lower)
    return tuple(statements)


def _merged(upper: Statement, lower: Statement) -> Statement:
    taken = set(map(setting_name, upper.block))
    if not taken.isdisjoint(LAYERS):
        taken.update(LAYERS)
    kept = tuple(line for line in lower.block if setting_name(line) not in taken)
    encodings = (*upper.encodings, *_other_encodings(upper.encodings, lower.encodings))
    shown = upper if is_stated(upper) else lower  # messages point at what the user wrote
    return replace(shown, block=(*upper.block, *_yielding(kept, taken)), encodings=encodings)


def _yielding(lines: tuple[Statement, ...], taken: set[str]) -> tuple[Statement, ...]:
    """Drops the recipe's lines that would outrank a stated `init`, as a layer's own does."""
    outranked = taken | {"init biases"} if "init" in taken else taken
    kept = (line for line in lines if is_stated(line) or setting_name(line) not in outranked)
    return tuple(replace(line, block=_yielding(line.block, taken)) for line in kept)


def _other_encodings(
    upper: Sequence[EncodeLine], lower: Sequence[EncodeLine]
) -> Iterator[EncodeLine]:
    """The lower lines, less the kinds that the upper select. Only the data can match columns."""
    taken = {kind for line in upper for column in line.columns for kind in group_of(column)}
    for line in lower:
        if columns := tuple(left for column in line.columns for left in _less(column, taken)):
            yield replace(line, columns=columns, yields=True)


def _less(column: Value, taken: set[Kind]) -> list[Value]:
    if taken.isdisjoint(group_of(column)):
        return [column]
    return [Word(column.span, _SELECTORS[kind]) for kind in group_of(column) if kind not in taken]
