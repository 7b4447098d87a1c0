"""The values of `split`: what is held out, and how the rows are dealt."""

from dataclasses import dataclass
from typing import Any, get_args

from nnspec.compiler.common import values
from nnspec.compiler.common.values import read_sole_value
from nnspec.compiler.context import Context
from nnspec.compiler.settings.calls import is_row_generator
from nnspec.diagnostics import error
from nnspec.language.tree import Invocation, Named, Number, Statement, Value, Word
from nnspec.language.vocabulary import CHOICES
from nnspec.plan import Part, Repeats

MAX_FOLDS = 10_000
MAX_TURNS = 100  # that a share of rotating validation rows may ask for


@dataclass(frozen=True)
class StatedPart:
    """What a `validation` or `test` line asks for: a `Part`, a file, a start time or no rows."""

    part: Part | None = None
    reader: Value | None = None
    start: Value | None = None  # after `from`


@dataclass(frozen=True)
class SplitMethod:
    """How the rows are dealt among the parts, as `by` states it."""

    name: Any  # one of `Split.by`
    group: Value | None = None
    repeats: Any = None  # one of `Repeats`, if it is stated


def read_split_part(context: Context, line: Statement) -> StatedPart:
    """Reads a `validation` or a `test` line."""
    name = line.keyword.key
    match name, line.values:
        case "validation", (Word(key="rotating"), Number(), *_):
            return StatedPart(_read_rotating_share(read_sole_value(line, skipped=1)))
        case "validation", (Number() as share, Word(key="rotating") as word):
            advice = f"write `validation rotating {share}`"
            raise error("extra-value", "`rotating` comes before the share", word.span, advice)
        case _, (Word(key="from"), _, *_):
            return StatedPart(start=read_sole_value(line, skipped=1))
        case _, (Word(key="last"), _, *_):
            count = read_sole_value(line, skipped=1)
            periods = values.whole(count, "the number of periods", most=values.MAX_LAGS)
            return StatedPart(Part(last=periods))
        case _, (Word(key="last") as word,):
            advice = f"for example, `{name} last 8`"
            raise error("missing-value", "`last` needs a number of periods", word.span, advice)
    value = read_sole_value(line)
    if isinstance(value, Number) and value.is_whole:
        return StatedPart(Part(count=values.whole(value, "a row count")) if value.value else None)
    if isinstance(value, Number):
        return StatedPart(Part(share=value.value) if values.share(value, f"`{name}`") else None)
    words = ["none", "declared", "rotating"] if name == "validation" else ["none", "declared"]
    is_reader = not values.is_word(value, *words) and is_row_generator(context, value)
    if is_reader or not isinstance(value, Word) or "." in value.text:
        return StatedPart(reader=value)
    parts = {"declared": Part(declared=True), "rotating": Part(rotating=True)}
    return StatedPart(parts.get(values.word(value, f"`{name}`", words)))


def _read_rotating_share(value: Value) -> Part:
    what = "the share of each turn"
    if not 1 / MAX_TURNS <= (share := values.number(value, what)) <= 0.5:
        expected = f"from {1 / MAX_TURNS:.0%} to 50%"
        raise values.wrong(value, what, expected, values.advise_percent_sign(value))
    return Part(share=share, rotating=True)


def read_split_method(value: Value, what: str) -> SplitMethod:
    name = value.name if isinstance(value, Invocation) else value
    method = values.word(name, what, CHOICES["by"])
    match method, value.arguments if isinstance(value, Invocation) else ():
        case "grouped", [column] if not isinstance(column, Named):
            return SplitMethod(method, group=column)
        case "grouped", _:
            advice = "for example, `by grouped(patient)`"
            raise error("wrong-argument", "`grouped` takes one column", value.span, advice)
        case "sequential", [first, *_]:
            raise error("wrong-argument", f"`{method}` takes no arguments", first.span)
        case _, [Named(name=Word(key="repeats"), value=word)]:
            return SplitMethod(method, repeats=values.word(word, "`repeats`", get_args(Repeats)))
        case _, [*_, last]:
            advice = f"for example, `by {method}(repeats = independent)`"
            raise error("wrong-argument", f"`{method}` takes only `repeats`", last.span, advice)
    return SplitMethod(method)
