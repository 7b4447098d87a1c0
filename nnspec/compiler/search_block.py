"""The `search` block: how many candidates are tried, what ranks them, and what is kept."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from nnspec.compiler import conditions, values
from nnspec.compiler.agreement import Rival, check_blend, check_rivals, share_their_loss
from nnspec.compiler.candidates import name_of
from nnspec.compiler.context import Context, is_stated
from nnspec.compiler.search import Dimension, combinations
from nnspec.compiler.settings import Settings
from nnspec.diagnostics import Diagnostic, SpecError, error
from nnspec.language.advice import unknown
from nnspec.language.tree import Value, Word
from nnspec.language.vocabulary import SEARCH_KEEPS

MAX_TRIALS = 100_000


@dataclass(frozen=True)
class StatedSearch:
    """The block's settings, with its lines for a message to point at."""

    block: Settings
    trials: int | None
    by: str | None
    keep: Any
    prefer: str | None

    def disagreements(self, first: Rival, other: Rival) -> Iterator[Diagnostic]:
        """Finds what keeps a candidate from being tried, or blended, with the first."""
        if other.name:
            yield from check_rivals(first, other)
        if self.keep == "blend":
            yield from check_blend(first, other)


def read_search(context: Context, dimensions: tuple[Dimension, ...]) -> StatedSearch:
    block = Settings(context, "search", context.spec.block("search"))
    if (statement := context.spec.first("search")) and not dimensions:
        context.idle(statement, "search", "without a `candidate`, a `choose` or a `between`")
    trials = _trials(context, block, dimensions)
    by = block.read("by", lambda value, _: conditions.read_ranking_score(value), None)
    keep = block.read("keep", lambda value, what: values.word(value, what, [*SEARCH_KEEPS]), "best")
    prefer = block.read("prefer", lambda value, _: _preferred(context, value), None)
    if dimensions[:1] and not dimensions[1:] and len(dimensions[0].options) == 1:
        for name in ("trials", "by", "keep", "prefer"):
            block.idle(name, "on a lone candidate", "add another `candidate`, or remove it")
    if prefer and keep != "blend" and "keep" not in block.wrong:
        block.idle("prefer", "without a blend", "add `keep blend`, or remove it")
        prefer = None
    return StatedSearch(block, trials, by, keep, prefer)


def check_search(context: Context, stated: StatedSearch, rivals: Sequence[Rival]) -> None:
    """Checks that the candidates can be ranked, and blended, as the block asks."""
    found = {
        (x.span, x.help): x
        for each in reversed(rivals)
        for x in stated.disagreements(rivals[0], each)
    }
    context.report(*found.values())
    if not stated.by or found:
        return
    span = stated.block["by"].values[0].span
    for kinds in {frozenset(target.kind for target in each.plan.targets) for each in rivals}:
        conditions.check_kind(context, f"validation.{stated.by}", stated.by, kinds, span)
    if stated.by == "loss" and not all(share_their_loss(rivals[0], each) for each in rivals):
        message = "the candidates measure their loss in different ways, so it ranks them unfairly"
        score = "log_loss" if rivals[0].plan.targets[0].kind == "category" else "rmse"
        context.warn("unlike-losses", message, span, f"write `by validation.{score}`")


def _trials(context: Context, block: Settings, dimensions: tuple[Dimension, ...]) -> int | None:
    """The most candidates to train. None is every combination."""
    trials = block.whole("trials", 0, most=MAX_TRIALS) or None
    named = sum(map(is_stated, context.spec.all("candidate")))
    if trials and trials < named:
        message = f"`trials {trials}` would leave out some of the {named} named candidates"
        block.refuse("trials", message, "raise it, or remove a candidate")
    if "trials" in block:
        return trials
    advice = "add `search { trials 20 }`"
    if ranges := [dimension for dimension in dimensions if not dimension.options]:
        context.error("missing-value", "`between` needs a number of trials", ranges[0].span, advice)
    elif combinations(dimensions) > MAX_TRIALS:
        message = f"the choices have more combinations than the limit of {MAX_TRIALS:,}"
        context.error("too-large", message, dimensions[-1].span, advice)
    return None


def _preferred(context: Context, value: Value) -> str:
    names = {name_of(each).lower(): name_of(each) for each in context.spec.all("candidate")}
    if not isinstance(value, Word):
        raise values.wrong(value, "`prefer`", "a candidate's name", "for example, `prefer linear`")
    if not names:
        message = "`prefer` names a candidate, and the spec names none"
        advice = f"add `candidate {value} {{ ... }}`, or remove it"
        raise error("unknown-candidate", message, value.span, advice)
    if value.key not in names:
        raise SpecError(unknown("candidate", value.text, value.span, list(names.values())))
    return names[value.key]
