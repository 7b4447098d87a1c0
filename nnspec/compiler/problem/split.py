"""`split`: which rows are held out, and how they are dealt."""

from dataclasses import dataclass, replace

import numpy as np

from nnspec.arrays import Indexes
from nnspec.compiler.common.settings import NOWHERE
from nnspec.compiler.context import BlockValues, Context, SkipCheck, need
from nnspec.compiler.problem import time
from nnspec.compiler.problem.data import choose_reader
from nnspec.compiler.problem.time import read_start_time
from nnspec.compiler.settings.split import SplitMethod, StatedPart
from nnspec.dataset import Dataset, Lineage, are_duplicates_expected, have_conflicting_targets
from nnspec.dataset.declared_parts import HELD_OUT_PARTS
from nnspec.diagnostics import error
from nnspec.plan import Data, Part, Repeats, Split
from nnspec.table import Column
from nnspec.wording import counted

FEW_ROWS = 50  # a smaller table has no test rows to spare
DEFAULT_SHARE = 0.15
_KEPT = {
    "together": "and equal rows stay on one side of every split",
    "together_in_test": "which may flatter validation scores; tests and folds keep them together",
}


@dataclass(frozen=True)
class SplitNeeds:
    """Whether the split must give validation rows or folds, and any date that orders the rows."""

    validation: bool = False  # a `stop` or a search reads validation scores
    folds: bool = False  # a `stop` divides the training rows into folds of its own
    date: Column | None = None  # an input that orders the rows


def settle_split(context: Context, data: Data, needs: SplitNeeds) -> Split:
    """Completes the `split` block with its defaults, and checks it."""
    settings, columns, failures = context.settings, context.columns, context.failures
    block = BlockValues(context, settings, "split")
    folds = block.take("folds")
    # Named candidates are ranked on the same rows, whichever of them have a `stop`.
    holds_out = "candidate" in settings or "stop" not in settings
    holds_out &= bool(columns and columns.targets and columns.count_rows() >= FEW_ROWS)
    is_offered = bool(folds) or context.terms.offers_validation
    validates = holds_out or (is_offered and needs.validation) or "interval" in settings
    usual = SplitMethod("sequential" if "forecast" in settings else default_split_method(data))
    group = block.take("by", usual).group
    group = group and context.attempt(lambda: need(columns).scratch().select_one_and_load(group))
    parts = [
        context.attempt(_settle_part, block, name, data, by_default)
        for name, by_default in (("validation", validates), ("test", holds_out))
    ]
    split = Split(parts[0], parts[1], block["by"].name, group, folds, block.take("seed", 0))
    if split.validation and split.validation.rotating:
        split = replace(split, always_train=settings.get("split.always_train"))
    else:
        block.idle("always_train", "unless validation rotates", "write `validation rotating`")
    if block.wrong or context.failures > failures:
        raise SkipCheck
    is_dealt = deals_rows(split) or needs.folds
    if needs.date and is_dealt and not block.states("by"):
        split = replace(split, by="sequential")
    _check_split(block, split, data, is_dealt)
    if not is_dealt:
        split = replace(split, by=block["by"].name, group=block["by"].group and group)
    if needs.date and split.by == "sequential" and not block.states("by"):
        time.order_rows_by_date(context, need(columns), needs.date)
    if split.group:
        need(columns).select_and_load(block["by"].group)
    repeats = block["by"].repeats or context.default("split.repeats", split.repeats)
    return replace(split, seed=block["seed"], repeats=repeats)


def _settle_part(block: BlockValues, name: str, data: Data, by_default: bool) -> Part | None:
    """Returns how the `name` rows, validation or test, are chosen, or None if there are none."""
    context = block.context
    if declared_share(context, name) and not block.states(name):
        return context.default(f"split.{name}", Part(declared=True))
    stated = block.take(name, StatedPart(Part(share=DEFAULT_SHARE) if by_default else None))
    if stated.reader:
        return Part(reader=choose_reader(context, stated.reader, like=data.reader))
    if stated.start:
        return Part(start=read_start_time(need(context.columns), stated.start))
    part: Part | None = stated.part
    if part and part.start is not None:  # lent by another spec of a comparison
        time.require_time(need(context.columns), NOWHERE)
    if part and part.declared and need(context.columns) and not declared_share(context, name):
        message, span = f"the data declares no {name} rows", block.line(name).values[0].span
        raise error("missing-part", message, span, "give a share")
    return part


def choose_repeats_rule(
    context: Context, split: Split, dataset: Dataset, inputs: list[str]
) -> Split:
    """Returns the split with `repeats` chosen from the data, unless the spec states it."""
    if split.by not in ("stratified", "random") or "split.repeats" not in context.defaults:
        return split
    rows = dataset.main_rows
    few = len(rows) / 100  # fewer repeats change little, and are not worth a reader's attention

    def find() -> tuple[Indexes, Repeats]:
        firsts = dataset.first_occurrences[rows]
        later = rows[firsts != rows]
        if len(later) and are_duplicates_expected(dataset.table[x] for x in inputs):
            return later, "independent"
        # Holding out all of one target's rows would leave only the other targets to learn there.
        recur = len(later) >= few and have_conflicting_targets(
            dataset.table.select(inputs).take(rows), firsts
        )
        return later, "together_in_test" if recur else "together"

    repeated, repeats = context.memo.cached("repeats", (dataset, *inputs), find)
    if repeats != "independent" and len(repeated) >= few:
        count = counted(len(repeated), "repeat")
        message = f"the data has {count} of earlier rows, {_KEPT[repeats]}"
        line = f"split {{ by {split.by}(repeats = independent) }}"
        advice = f"if new rows will repeat old ones as often, write `{line}`"
        span = dataset.table.places.span(int(repeated[0]))
        context.note("repeated-rows", message, span, advice)
    return replace(split, repeats=repeats)


def default_split_method(data: Data) -> str:
    return "sequential" if data.time or Lineage(data.derived).max_lag else "stratified"


def deals_rows(split: Split) -> bool:
    """Tells whether the split has folds, or holds out rows by percentage, count or rotation."""
    parts = filter(None, (split.validation, split.test))
    return bool(split.folds) or any(part.share or part.count or part.rotating for part in parts)


def declared_share(context: Context, name: str) -> float:
    """Returns the share of its rows that the data itself marks as `validation` or as `test`."""
    parts = context.columns.table.parts if context.columns else None
    return 0.0 if parts is None else float(np.mean(parts == HELD_OUT_PARTS[name]))


def _check_split(block: BlockValues, split: Split, data: Data, is_dealt: bool) -> None:
    context, parts = block.context, filter(None, (split.validation, split.test))
    total = sum(part.share for part in parts if part.share and not part.rotating)
    if total >= 1:
        message = f"the held-out parts add up to {total:.0%}, which leaves no rows to train on"
        context.error("bad-split", message, context.place("split"), "make them smaller")
    if not is_dealt:
        for name in ("by", "seed"):
            block.idle(name, "where no rows are drawn for a part", "add `test 20%`, or remove it")
    elif split.by == "sequential":
        block.idle("seed", "on a sequential split")
    elif Lineage(data.derived).max_lag:
        message = "rows made from earlier rows overlap, so a shuffled split flatters the scores"
        context.warn("leak", message, block.line("by").span, "write `by sequential`")
