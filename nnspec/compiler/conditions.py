"""The conditions of `stop` and `expect`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from nnspec.compiler import values
from nnspec.compiler.calls import plugin_call
from nnspec.compiler.context import Context, need
from nnspec.diagnostics import Diagnostic, Span, SpecError, error, nearest
from nnspec.language.advice import listing, translation, unknown
from nnspec.language.tree import Compare, Invocation, Join, Number, String, Test, Value, Word
from nnspec.language.vocabulary import SCORES
from nnspec.plan import Comparison, Condition, Junction, Rule

MAX_TESTS = 100
CLOCKS = ("epoch", "seconds")
PARTS = {"stop": ("train", "validation"), "expect": ("train", "validation", "test", "folds")}
_SHARES = ("accuracy", "auc", "r2")  # the scores that cannot pass 1
_OPPOSITE = {"<": ">=", "<=": ">=", ">": "<=", ">=": "<=", "!=": "=="}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}


@dataclass(frozen=True)
class Score:
    """`mean.test.species.accuracy`, in its pieces."""

    part: str
    score: str
    target: str | None = None
    mean: bool = False

    @staticmethod
    def named(name: str) -> "Score":
        mean = name.lower().startswith("mean.")
        part, _, rest = name[len("mean.") * mean :].partition(".")
        target, _, score = rest.rpartition(".")
        return Score(part.lower(), score.lower(), target or None, mean)

    def __str__(self) -> str:
        return ".".join(filter(None, ["mean" * self.mean, self.part, self.target, self.score]))


@dataclass(frozen=True)
class Guard:
    """A condition, and where each of its comparisons and rules stands."""

    condition: Condition
    places: list[tuple[Comparison | Rule, Span]]


def scores_of(keyword: str) -> tuple[str, ...]:
    """A finished model has no gradient, and has scores that are too slow for every epoch."""
    final = (*(score for score in SCORES if score != "gradient"), "auc", "log_loss")
    return SCORES if keyword == "stop" else final


def read_guard(context: Context, keyword: str, test: Test, targets: Sequence[str] | None) -> Guard:
    places: list[tuple[Comparison | Rule, Span]] = []

    def read(test: Test) -> Condition:
        if isinstance(test, Join):
            return join(test.operator, context.each(read, test.tests))
        leaf = (
            _comparison(keyword, test, targets)
            if isinstance(test, Compare)
            else _rule(context, keyword, test)
        )
        places.append((leaf, test.span))
        return leaf

    if _size(test) > MAX_TESTS:
        message = f"the condition has more parts than the limit of {MAX_TESTS}"
        raise error("too-large", message, test.span)
    return Guard(read(test), places)


def _size(test: Test) -> int:
    return sum(map(_size, test.tests)) if isinstance(test, Join) else 1


def join(operator: Any, conditions: Sequence[Condition]) -> Junction:
    """One level for `a or (b or c)`."""
    parts = (
        each.conditions if isinstance(each, Junction) and each.operator == operator else (each,)
        for each in conditions
    )
    return Junction(operator, tuple(condition for part in parts for condition in part))


def is_certain(condition: Condition, holds: Callable[[Comparison | Rule], bool]) -> bool:
    """Whether the condition must hold, given which of its leaves must."""
    if isinstance(condition, Junction):
        together = any if condition.operator == "or" else all
        return together(is_certain(part, holds) for part in condition.conditions)
    return holds(condition)


def is_deadline(leaf: Comparison | Rule) -> bool:
    """Whether time alone makes it true, and keeps it so."""
    return isinstance(leaf, Comparison) and leaf.name in CLOCKS and leaf.operator in (">", ">=")


def holds_at_once(leaf: Comparison | Rule) -> bool:
    if not isinstance(leaf, Comparison) or leaf.name not in CLOCKS:
        return False
    sign = "<" if leaf.value > 0 else "="
    return leaf.value > 0 if leaf.operator == "!=" else sign in leaf.operator


def is_reversed(leaf: Comparison | Rule) -> bool:
    """Whether it asks for a bad score, as an untrained network has."""
    if not isinstance(leaf, Comparison) or leaf.name in CLOCKS:
        return False
    return leaf.operator[0] in ("<!" if Score.named(leaf.name).score in _SHARES else ">!")


def turned(comparison: Comparison) -> str:
    """The text of the opposite comparison."""
    name, _, level = comparison.text.rpartition(f" {comparison.operator} ")
    return f"{name} {_OPPOSITE[comparison.operator]} {level}"


def is_impossible(leaf: Comparison | Rule) -> bool:
    """Whether it asks for better than a perfect score."""
    if not isinstance(leaf, Comparison) or leaf.name in CLOCKS:
        return False
    is_share = Score.named(leaf.name).score in _SHARES
    return (leaf.operator, leaf.value) == ((">", 1) if is_share else ("<", 0))


def at_epoch(epoch: int) -> Comparison:
    return Comparison("epoch", ">=", epoch, f"epoch >= {epoch}")


def _rule(context: Context, keyword: str, value: Value) -> Rule:
    is_name = isinstance(value, Word) and (value.key in (*CLOCKS, *SCORES) or "." in value.text)
    if is_name or keyword == "expect" or not isinstance(value, Word | Invocation):
        sample = "epoch >= 100" if keyword == "stop" else "test.accuracy >= 90%"
        message = f"`{values.brief(value)}` is not a comparison"
        raise error(
            "wrong-condition", message, value.span, f"compare a name with a number: `{sample}`"
        )
    return Rule(plugin_call(context, "stopping_rule", value), str(value))


def _comparison(keyword: str, test: Compare, targets: Sequence[str] | None) -> Comparison:
    left, right = test.left, test.right
    operator: Any = test.operator
    if isinstance(left, Number):
        left, right, operator = right, left, _MIRRORED[operator]
    if not isinstance(left, Word | String) or not isinstance(right, Number):
        advice = "one side is a name such as `epoch` or `train.mse`, and the other is a number"
        raise error(
            "wrong-condition", "this does not compare a name with a number", test.span, advice
        )
    name = left.text.lower()
    if name in CLOCKS:
        _check_time(name, right)
    else:
        score = _score(keyword, left, targets)
        _check_level(score, right)
        name = str(score)
    shown = name if isinstance(left, Word) else left
    return Comparison(name, operator, right.value, f"{shown} {operator} {right}")


def _check_time(name: str, limit: Number) -> None:
    if name == "epoch":
        values.whole(limit, "an epoch", least=0, most=10**12)
    elif limit.is_percentage or limit.value < 0:
        raise values.wrong(limit, "a time", "a number of seconds")


def _check_level(score: Score, level: Number) -> None:
    if score.score in _SHARES and level.value > 1:
        raise values.wrong(level, f"`{score.score}`", "at most 1", values.percent_advice(level))
    if score.score != "r2":
        values.not_negative(level, f"`{score.score}`")


def _score(keyword: str, name: Word | String, targets: Sequence[str] | None) -> Score:
    score, parts = Score.named(name.text), PARTS[keyword]
    scores = scores_of(keyword)
    if keyword == "stop" and (score.mean or score.part in ("test", "folds")):
        advice = (
            "held-out rows only score the finished model: stop on `validation`, or use `expect`"
        )
        raise error("wrong-condition", f"`{name.text}` cannot stop training", name.span, advice)
    if score.part not in parts or score.score not in scores:
        raise SpecError(_unknown_score(name, score, parts, scores))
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
    return Score(score.part, score.score, same[0], score.mean)


def _unknown_score(
    name: Word | String, score: Score, parts: Sequence[str], scores: Sequence[str]
) -> Diagnostic:
    def mended(word: str, known: Sequence[str]) -> str | None:
        return word if word in known else unknown("name", word, name.span, known).replacement

    if not score.score:  # Keras writes `val_loss`
        part, _, rest = score.part.partition("_")
        if rest and (part in parts or translation(part, parts)):
            score = Score(part, rest)
    fix = None
    if not score.score:
        bare = mended(score.part, (*CLOCKS, *scores))
        fix = f"{'test' if 'test' in parts else 'train'}.{bare}" if bare in scores else bare
    elif (rows := mended(score.part, parts)) and (measure := mended(score.score, scores)):
        fix = str(Score(rows, measure, score.target, score.mean))
    advice = f"write a part ({listing(parts, 'or')}), a dot and a score ({listing(scores, 'or')})"
    message = f"unknown name `{name.text}`"
    advice = f"the nearest name is `{fix}`" if fix else advice
    return Diagnostic("unknown-score", message, name.span, advice, replacement=fix)
