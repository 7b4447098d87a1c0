"""When training ends, and whether the scores that `stop` and `expect` name will exist."""

from collections.abc import Iterator, Mapping, Sequence

from nnspec.compiler.conditions import (
    CLOCKS,
    Guard,
    Score,
    at_epoch,
    holds_at_once,
    is_certain,
    is_deadline,
    is_impossible,
    is_reversed,
    join,
    read_guard,
    turned,
)
from nnspec.compiler.context import Context, is_stated, need
from nnspec.diagnostics import Span
from nnspec.formula import Formula
from nnspec.lowering import epoch_bound
from nnspec.plan import Comparison, Condition, Junction, Kind, Rule, Split, leaves
from nnspec.protocols import FoldRule
from nnspec.tracing import STATE, trace_rule

PATIENCE = 50


def read_stop(context: Context, targets: Sequence[str] | None) -> Guard:
    statement = need(context.spec.first("stop"))
    guard = read_guard(context, "stop", need(statement.test), targets)
    if is_certain(guard.condition, holds_at_once) and epoch_bound(guard.condition) != 0:
        span = next(span for leaf, span in guard.places if holds_at_once(leaf))
        advice = "`stop when` says when to end, not how long to go on: compare with `>=`"
        context.error("wrong-condition", "this already holds before the first epoch", span, advice)
    for leaf, span in guard.places:
        if isinstance(leaf, Comparison) and (leaf.name, leaf.operator) == ("seconds", "=="):
            context.error(
                "wrong-condition", "the clock may never show exactly this", span, "use `>=`"
            )
    _warn_of_scores(context, guard)
    for _, span in [place for place in guard.places if _fold_rule(context, place[0])][1:]:
        context.error("repeated", "only one rule can fix the number of epochs", span)
    return guard


def _warn_of_scores(context: Context, guard: Guard) -> None:
    at_once = list(_tested_at_once(guard.condition))
    for leaf, span in guard.places:
        if isinstance(leaf, Comparison) and leaf in at_once and is_reversed(leaf):
            message = "this asks for a bad score, so it may hold before any training"
            advice = (
                f"`stop when` says when to end, not how long to go on: write `{turned(leaf)}`\n"
                "to give up on a run that goes badly, add `and epoch >= 1`"
            )
            context.warn("reversed-condition", message, span, advice)
        elif isinstance(leaf, Comparison) and is_impossible(leaf):
            message = "this asks for better than a perfect score, so it never holds"
            context.warn("impossible-condition", message, span, f"use `{leaf.operator}=`")


def _tested_at_once(condition: Condition) -> Iterator[Comparison | Rule]:
    """The leaves that do not wait for a deadline."""
    if not isinstance(condition, Junction):
        yield condition
    elif condition.operator == "or" or not any(
        is_certain(part, is_deadline) for part in condition.conditions
    ):
        for part in condition.conditions:
            yield from _tested_at_once(part)


def with_defaults(
    context: Context, guard: Guard | None, split: Split, limit: int
) -> tuple[Condition, int | None]:
    """The condition, and the epoch limit if it might otherwise never hold."""
    if guard is None or not is_stated(need(context.spec.first("stop"))):
        context.default("stop", None)
    patience = Rule(context.call("stopping_rule", "patience", n=PATIENCE), f"patience({PATIENCE})")
    stop = guard.condition if guard else patience if split.validation else at_epoch(limit)
    return stop, None if _is_bounded(context, stop) else context.default("epoch_limit", limit)


def default_limit(rows: int, in_whole_steps: bool) -> int:
    """Small tables give few updates in an epoch, so they get more epochs."""
    return 10_000 if rows <= 1_000 and not in_whole_steps else 1_000


def _is_bounded(context: Context, stop: Condition) -> bool:
    def comes_in_time(leaf: Comparison | Rule) -> bool:
        return is_deadline(leaf) or _fold_rule(context, leaf) is not None

    # `epoch == 5` holds only for a moment, so it bounds nothing when joined by `and`.
    alternatives = join("or", [stop]).conditions
    return is_certain(stop, comes_in_time) or any(map(_is_one_epoch, alternatives))


def _is_one_epoch(condition: Condition) -> bool:
    return isinstance(condition, Comparison) and epoch_bound(condition) is not None


def fold_rule(context: Context, stop: Condition) -> FoldRule | None:
    return next(filter(None, (_fold_rule(context, leaf) for leaf in leaves(stop))), None)


def reads_validation(context: Context, guard: Guard) -> bool:
    return any(score.part == "validation" for _, score, _ in _scores(context, guard))


def check_parts(context: Context, guard: Guard, split: Split, restarts: int) -> None:
    present = {"validation": split.validation, "test": split.test, "folds": split.folds}
    for subject, score, span in _scores(context, guard):
        if not present.get(score.part, True):
            wanted = "folds 10" if score.part == "folds" else f"{score.part} 20%"
            rows = "folds" if score.part == "folds" else f"{score.part} rows"
            message = f"`{subject}` needs {rows}, and there are none"
            context.error("missing-part", message, span, f"add `split {{ {wanted} }}`")
        elif score.mean and score.part == "folds":
            advice = f"`folds.{score.score}` already is a mean"
            context.error("wrong-condition", "`mean` is over restarts, not folds", span, advice)
        elif score.mean and restarts == 1:
            advice = "add `train { restarts 10 }`, or remove `mean.`"
            context.error(
                "missing-part", "`mean` needs restarts, and there is one run", span, advice
            )


def check_kinds(context: Context, guard: Guard, targets: Mapping[str, Kind]) -> None:
    for subject, score, span in _scores(context, guard):
        kinds = {kind for name, kind in targets.items() if score.target in (None, name)}
        if score.score in ("accuracy", "auc", "log_loss") and "category" not in kinds:
            advice = "score a number with `rmse`, `mae` or `r2`, or predict it `as class`"
            context.error("wrong-kind", f"`{subject}` needs a class to predict", span, advice)


def _fold_rule(context: Context, leaf: Comparison | Rule) -> FoldRule | None:
    rule = context.create("stopping_rule", leaf.call) if isinstance(leaf, Rule) else None
    return rule if isinstance(rule, FoldRule) else None


def _scores(context: Context, guard: Guard) -> Iterator[tuple[str, Score, Span]]:
    """Each score that is read, with the name that the spec uses for it and its place."""
    for leaf, span in guard.places:
        if isinstance(leaf, Comparison):
            subject, names = leaf.name, [leaf.name]
        else:
            subject, names = leaf.call.name, _read_by(context, leaf)
        yield from ((subject, Score.named(name), span) for name in names if name not in CLOCKS)


def _read_by(context: Context, rule: Rule) -> list[str]:
    if _fold_rule(context, rule):
        return []
    formula = trace_rule(context.create("stopping_rule", rule.call))
    names = formula.variables if isinstance(formula, Formula) else ()
    return sorted(name for name in names if not name.startswith(STATE))
