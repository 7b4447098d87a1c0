"""The conditions of `stop` and `expect`, and the score that ranks a search."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

from nnspec.compiler.common import values
from nnspec.compiler.context import Context, need
from nnspec.compiler.settings.calls import read_call
from nnspec.diagnostics import Diagnostic, Span, SpecError, error, nearest
from nnspec.formula import Formula
from nnspec.language.advice import translation, unknown
from nnspec.language.tree import (
    Compare,
    Connective,
    Invocation,
    Number,
    Statement,
    String,
    Test,
    Value,
    Word,
)
from nnspec.lowering import epoch_bound
from nnspec.network.scores import (
    EACH_EPOCH,
    FINAL,
    HIGHER_IS_BETTER,
    OF_AN_INTERVAL,
    OF_THE_MODEL,
    ScoreName,
)
from nnspec.plan import Comparison, Condition, Junction, Rule, leaves
from nnspec.protocols import FoldRule
from nnspec.tracing.formulas import STATE, trace_rule
from nnspec.wording import brief, listing

Leaf = Comparison | Rule
MAX_TESTS = 100
CLOCKS = ("epoch", "seconds")
PARTLESS = {"stop": CLOCKS, "expect": (*CLOCKS, "weights"), "by": CLOCKS}
PARTS = {
    "stop": ("train", "validation"),
    "expect": ("train", "validation", "test", "folds"),
    "by": ("validation",),
}
SCORES = {
    "stop": EACH_EPOCH,
    "expect": FINAL,
    "by": tuple(name for name in FINAL if name not in OF_THE_MODEL),
}
_SHARES = (*HIGHER_IS_BETTER, "coverage")  # the scores that cannot pass 1
_OPPOSITE = {"<": ">=", "<=": ">=", ">": "<=", ">=": "<=", "!=": "=="}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}


@dataclass(frozen=True)
class StatedCondition:
    """A condition, with the span of each of its comparisons and stopping rules."""

    condition: Condition
    places: list[tuple[Leaf, Span]]


def read_stop(context: Context, statement: Statement) -> StatedCondition:
    """Reads the condition of `stop`, and refuses one that would end training before it began."""
    stated = read_condition(context, statement)
    if _evaluate(stated.condition, _holds_before_training) and epoch_bound(stated.condition) != 0:
        span = next(span for leaf, span in stated.places if _holds_before_training(leaf))
        advice = "`stop when` says when to end, not how long to go on: compare with `>=`"
        context.error("wrong-condition", "this already holds before the first epoch", span, advice)
    at_once = list(_list_immediate_conditions(stated.condition))
    for leaf, span in stated.places:
        if isinstance(leaf, Comparison) and leaf.name not in CLOCKS:
            _warn_of_score(context, leaf, span, leaf in at_once)
        elif isinstance(leaf, Comparison) and (leaf.name, leaf.operator) == ("seconds", "=="):
            message = "the clock may never show exactly this"
            context.error("wrong-condition", message, span, "use `>=`")
    for _, span in [place for place in stated.places if _as_fold_rule(context, place[0])][1:]:
        context.error("repeated", "only one rule can fix the number of epochs", span)
    return stated


def read_ranking_score(value: Value) -> str:
    """Returns the score's name after a search's `by`, such as "loss" for `validation.loss`."""
    if not isinstance(value, Word | String):
        raise values.wrong(value, "`by`", "a score", "for example, `by validation.loss`")
    score = ScoreName.named(value.text)
    if score.score in OF_THE_MODEL:
        what = "an interval" if score.score in OF_AN_INTERVAL else "this score"
        other = "smape" if score.score == "mase" else "mae"
        advice = f"only the finished model gets {what}: write `validation.{other}`"
        raise error("wrong-value", f"`{value.text}` cannot rank candidates", value.span, advice)
    is_known = score.part in PARTS["expect"] and score.score in FINAL
    if is_known and score != (plain := ScoreName("validation", score.score)):
        message = f"`{value.text}` cannot rank candidates"
        reason = "each is ranked as a whole, on the validation rows: "
        raise values.error_with_fix("wrong-value", message, value.span, str(plain), reason)
    return _read_score_name("by", value, None).score


def find_fold_rule(context: Context, stop: Condition) -> FoldRule | None:
    return next(filter(None, (_as_fold_rule(context, leaf) for leaf in leaves(stop))), None)


def join(operator: Any, conditions: Sequence[Condition]) -> Junction:
    """Joins conditions by `and` or `or`, flattening `a or (b or c)` to one level."""
    parts: list[Condition] = []
    for part in conditions:
        is_alike = isinstance(part, Junction) and part.operator == operator
        parts += cast(Junction, part).conditions if is_alike else [part]
    return Junction(operator, tuple(parts))


def at_epoch(epoch: int) -> Comparison:
    return Comparison("epoch", ">=", epoch, f"epoch >= {epoch}")


def read_condition(context: Context, statement: Statement) -> StatedCondition:
    """Reads the condition of a `stop` or an `expect`."""
    keyword, test = statement.keyword.key, need(statement.test)
    predicted = context.columns and context.columns.targets
    targets = [target.name for target in predicted] if predicted else None
    places: list[tuple[Leaf, Span]] = []

    def read(test: Test) -> Condition:
        if isinstance(test, Connective):
            return join(test.operator, context.attempt_all(read, test.tests))
        if isinstance(test, Compare):
            places.append((_read_comparison(keyword, test, targets), test.span))
        else:
            places.append((_read_stopping_rule(context, keyword, test), test.span))
        return places[-1][0]

    if _count_conditions(test) > MAX_TESTS:
        message = f"the condition has more parts than the limit of {MAX_TESTS}"
        raise error("too-large", message, test.span)
    return StatedCondition(read(test), places)


def _count_conditions(test: Test) -> int:
    return sum(map(_count_conditions, test.tests)) if isinstance(test, Connective) else 1


def _read_stopping_rule(context: Context, keyword: str, value: Value) -> Rule:
    is_name = isinstance(value, Word) and (value.key in (*CLOCKS, *EACH_EPOCH) or "." in value.text)
    if is_name or keyword == "expect" or not isinstance(value, Word | Invocation):
        sample = "epoch >= 100" if keyword == "stop" else "test.accuracy >= 90%"
        message = f"`{brief(value)}` is not a comparison"
        advice = f"compare a name with a number: `{sample}`"
        raise error("wrong-condition", message, value.span, advice)
    return Rule(read_call(context, "stopping_rule", value), str(value))


def _read_comparison(keyword: str, test: Compare, targets: Sequence[str] | None) -> Comparison:
    left, right = test.left, test.right
    operator: Any = test.operator
    if isinstance(left, Number):
        left, right, operator = right, left, _MIRRORED[operator]
    if not isinstance(left, Word | String) or not isinstance(right, Number):
        advice = "one side is a name such as `epoch` or `train.mse`, and the other is a number"
        message = "this does not compare a name with a number"
        raise error("wrong-condition", message, test.span, advice)
    name = left.text.lower()
    if name == "epoch":
        values.whole(right, "an epoch", least=0, most=10**12)
    elif name == "seconds":
        if right.is_percentage or right.value < 0:
            raise values.wrong(right, "a time", "a number of seconds")
    elif name in PARTLESS[keyword]:
        values.whole(right, "a number of weights", least=0)
    else:
        score = _read_score_name(keyword, left, targets)
        if score.score in _SHARES and right.value > 1:
            hint = values.advise_percent_sign(right)
            raise values.wrong(right, f"`{score.score}`", "at most 1", hint)
        if score.score != "r2":
            values.read_non_negative(right, f"`{score.score}`")
        name = str(score)
    shown = name if isinstance(left, Word) else left
    return Comparison(name, operator, right.value, f"{shown} {operator} {right}")


def _read_score_name(keyword: str, name: Word | String, targets: Sequence[str] | None) -> ScoreName:
    score, parts, scores = ScoreName.named(name.text), PARTS[keyword], SCORES[keyword]
    if keyword == "stop" and (score.mean or score.part in ("test", "folds")):
        advice = "held-out rows only score the finished model: "
        advice += "stop on `validation`, or use `expect`"
        raise error("wrong-condition", f"`{name.text}` cannot stop training", name.span, advice)
    if score.score == "weights" and keyword == "expect":
        message = "`weights` belongs to the model, not to a part"
        raise values.error_with_fix("wrong-condition", message, name.span, "weights")
    if score.part not in parts or score.score not in scores:
        raise SpecError(_explain_unknown_score(keyword, name, score))
    if score.target is None:
        return score
    if score.score in ("loss", "gradient"):
        message = f"`{score.score}` belongs to the whole network, not to one target"
        raise error("wrong-condition", message, name.span, f"write `{score.part}.{score.score}`")
    known = need(targets)
    same = [target for target in known if target == score.target]
    same = same or [target for target in known if target.lower() == score.target.lower()]
    if len(same) != 1:
        advice = f"the nearest is `{nearest(score.target, known) or known[0]}`"
        raise error("unknown-target", f"`{score.target}` is not a target", name.span, advice)
    return ScoreName(score.part, score.score, same[0], score.mean)


def _explain_unknown_score(keyword: str, name: Word | String, score: ScoreName) -> Diagnostic:
    parts, scores = PARTS[keyword], SCORES[keyword]

    def mended(word: str, known: Sequence[str]) -> str | None:
        return word if word in known else unknown("name", word, name.span, known).replacement

    if not score.score:  # Keras writes `val_loss`
        part, _, rest = score.part.partition("_")
        if rest and (part in parts or translation(part, parts)):
            score = ScoreName(part, rest)
    fix = None
    if not score.score:
        bare = mended(score.part, (*PARTLESS[keyword], *scores))
        fix = f"{'test' if 'test' in parts else parts[0]}.{bare}" if bare in scores else bare
    elif (rows := mended(score.part, parts)) and (measure := mended(score.score, scores)):
        fix = str(ScoreName(rows, measure, score.target, score.mean))
    advice = f"write a part ({listing(parts, 'or')}), a dot and a score ({listing(scores, 'or')})"
    message = f"unknown name `{name.text}`"
    advice = f"the nearest name is `{fix}`" if fix else advice
    return Diagnostic("unknown-score", message, name.span, advice, replacement=fix)


def _warn_of_score(context: Context, leaf: Comparison, span: Span, is_tested_at_once: bool) -> None:
    """Warns of a `stop` comparison that asks for a bad score, or for an impossible one."""
    is_share = ScoreName.named(leaf.name).score in _SHARES
    if is_tested_at_once and leaf.operator[0] in ("<!" if is_share else ">!"):
        name, _, level = leaf.text.rpartition(f" {leaf.operator} ")
        opposite = f"{name} {_OPPOSITE[leaf.operator]} {level}"
        message = "this asks for a bad score, so it may hold before any training"
        advice = f"`stop when` says when to end, not how long to go on: write `{opposite}`\n"
        advice += "to give up on a run that goes badly, add `and epoch >= 1`"
        context.warn("reversed-condition", message, span, advice)
    elif (leaf.operator, leaf.value) == ((">", 1) if is_share else ("<", 0)):
        message = "this asks for better than a perfect score, so it never holds"
        context.warn("impossible-condition", message, span, f"use `{leaf.operator}=`")


def _list_immediate_conditions(condition: Condition) -> Iterator[Leaf]:
    """Yields the comparisons and rules not joined by `and` to a minimum epoch or time."""
    if not isinstance(condition, Junction):
        yield condition
    elif condition.operator == "or" or not any(
        _evaluate(part, _is_deadline) for part in condition.conditions
    ):
        for part in condition.conditions:
            yield from _list_immediate_conditions(part)


def _evaluate(condition: Condition, holds: Callable[[Leaf], bool]) -> bool:
    """Evaluates the `and`/`or` condition, taking `holds(leaf)` as the truth of each leaf."""
    if isinstance(condition, Junction):
        together = any if condition.operator == "or" else all
        return together(_evaluate(part, holds) for part in condition.conditions)
    return holds(condition)


def _is_deadline(leaf: Leaf) -> bool:
    """Tells whether the leaf is a lower bound on `epoch` or `seconds`, such as `epoch >= 9`."""
    return isinstance(leaf, Comparison) and leaf.name in CLOCKS and leaf.operator in (">", ">=")


def _holds_before_training(leaf: Leaf) -> bool:
    if not isinstance(leaf, Comparison) or leaf.name not in CLOCKS:
        return False
    sign = "<" if leaf.value > 0 else "="
    return leaf.value > 0 if leaf.operator == "!=" else sign in leaf.operator


def is_bounded(context: Context, stop: Condition) -> bool:
    def comes_in_time(leaf: Leaf) -> bool:
        return _is_deadline(leaf) or _as_fold_rule(context, leaf) is not None

    # `epoch == 5` holds only for a moment, so it bounds nothing when joined by `and`.
    alternatives = (x for x in join("or", [stop]).conditions if isinstance(x, Comparison))
    return _evaluate(stop, comes_in_time) or any(epoch_bound(x) is not None for x in alternatives)


def _as_fold_rule(context: Context, leaf: Leaf) -> FoldRule | None:
    rule = context.create("stopping_rule", leaf.call) if isinstance(leaf, Rule) else None
    return rule if isinstance(rule, FoldRule) else None


def list_scores(context: Context, stated: StatedCondition) -> Iterator[tuple[str, ScoreName, Span]]:
    """Yields each score that a condition reads, with the spec's name for it and its place."""
    for leaf, span in stated.places:
        if isinstance(leaf, Comparison):
            subject, names = leaf.name, [leaf.name]
        elif _as_fold_rule(context, leaf):
            continue
        else:
            formula = trace_rule(context.create("stopping_rule", leaf.call))
            read = formula.variables if isinstance(formula, Formula) else ()
            subject, names = leaf.call.name, sorted(x for x in read if not x.startswith(STATE))
        scores = (ScoreName.named(name) for name in names if name not in PARTLESS["expect"])
        yield from ((subject, score, span) for score in scores)
