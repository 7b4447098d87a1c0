"""The `split` block."""

from dataclasses import dataclass, replace
from typing import Any, get_args

from nnspec.compiler import values
from nnspec.compiler.block import Block
from nnspec.compiler.context import Context, need
from nnspec.compiler.data import file_reader
from nnspec.compiler.recipe import FEW_ROWS
from nnspec.dataset import Dataset, repeats_are_natural
from nnspec.diagnostics import Diagnostic, error
from nnspec.language.tree import Invocation, Named, Number, Value, Word
from nnspec.language.vocabulary import CHOICES
from nnspec.plan import Data, Part, Repeats, Split
from nnspec.table.table import TEST, VALIDATION
from nnspec.table.wording import counted

MAX_FOLDS = 10_000
DEFAULT_SHARE = 0.15
_DECLARED = {"validation": VALIDATION, "test": TEST}


@dataclass(frozen=True)
class Needs:
    """What the rest of the spec asks of the split."""

    rows: int
    validation: bool  # `stop` or a search reads validation scores
    folds: bool  # `stop` divides the training rows into folds of its own


def read_split(context: Context, block: Block, data: Data, needs: Needs) -> Split:
    folds = block.whole("folds", 0, least=2, most=MAX_FOLDS) or None
    holds_out = not context.spec.first("stop") and needs.rows >= FEW_ROWS
    carves = holds_out or (bool(folds) and needs.validation)
    unstated: dict[str, Any] = {"by": default_method(data)}
    method = block.read("by", lambda value, _: _method(context, value), unstated)
    if "repeats" not in method:
        context.default("split.repeats", None)
    split = Split(
        validation=_part(context, block, "validation", data, carves),
        test=_part(context, block, "test", data, holds_out),
        folds=folds,
        seed=block.whole("seed", 0, least=0),
        **method,
    )
    if not block.wrong:
        _check(context, block, split, data, needs)
    return split


def with_repeats(context: Context, split: Split, dataset: Dataset, inputs: list[str]) -> Split:
    """Keeps equal rows together, unless the spec says how to deal them or they are natural."""
    if split.by not in ("stratified", "random") or "split.repeats" not in context.defaults:
        return split
    own = dataset.own_rows
    repeated = own[dataset.first_occurrences[own] != own]
    if len(repeated) and repeats_are_natural(dataset.table[name] for name in inputs):
        return split
    if len(repeated) >= len(own) / 100:  # fewer are not worth a reader's attention
        message = (
            f"the data has {counted(len(repeated), 'repeat')} of earlier rows, "
            "and equal rows stay on one side of every split"
        )
        line = f"split {{ by {split.by}(repeats = independent) }}"
        advice = f"if new rows will repeat old ones as often, write `{line}`"
        span = dataset.table.places.span(int(repeated[0]))
        context.report(Diagnostic("repeated-rows", message, span, advice, "note"))
    return replace(split, repeats="together")


def default_method(data: Data) -> str:
    return "sequential" if data.derived else "stratified"


def deals_rows(split: Split) -> bool:
    """Whether any rows are divided here, rather than by the files."""
    parts = filter(None, (split.validation, split.test))
    return bool(split.folds) or any(not (part.reader or part.declared) for part in parts)


def declares(context: Context, name: str) -> bool:
    parts = context.columns.table.parts if context.columns else None
    return parts is not None and bool((parts == _DECLARED[name]).any())


def _part(context: Context, block: Block, name: str, data: Data, by_default: bool) -> Part | None:
    if declares(context, name) and not block.states(name):
        return context.default(f"split.{name}", Part(declared=True))
    default = Part(share=DEFAULT_SHARE) if by_default else None
    return block.read(name, lambda value, _: _stated_part(context, name, value, data), default)


def _stated_part(context: Context, name: str, value: Value, data: Data) -> Part | None:
    if isinstance(value, Number):
        if value.is_whole:
            return Part(count=values.whole(value, "a row count")) if value.value else None
        return Part(share=value.value) if values.share(value, f"`{name}`") else None
    if not isinstance(value, Word) or "." in value.text:
        return Part(reader=file_reader(context, value, like=data.reader))
    words = ["none", "declared", *["rotating"] * (name == "validation")]
    word = values.word(value, f"`{name}`", words)
    if word == "declared" and need(context.columns) and not declares(context, name):
        raise error("missing-part", f"the data declares no {name} rows", value.span, "give a share")
    return (
        None if word == "none" else Part(declared=word == "declared", rotating=word == "rotating")
    )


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


def _check(context: Context, block: Block, split: Split, data: Data, needs: Needs) -> None:
    shares = [part.share for part in (split.validation, split.test) if part and part.share]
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
    elif data.derived:
        message = "rows made from earlier rows overlap, so a shuffled split flatters the scores"
        context.warn("leak", message, block["by"].span, "write `by sequential`")
