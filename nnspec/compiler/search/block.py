"""The `search` block: how many candidates are tried, what ranks them, and what is kept."""

from collections.abc import Sequence

from nnspec.compiler.context import BlockValues, Context
from nnspec.compiler.planning import conditions
from nnspec.compiler.search.agreement import PlannedCandidate, find_disagreements, share_their_loss
from nnspec.compiler.search.dimensions import Dimension, count_combinations
from nnspec.compiler.settings.reading import MAX_TRIALS
from nnspec.diagnostics import SpecError, error
from nnspec.language.advice import unknown
from nnspec.language.tree import Word


def settle_search(
    context: Context,
    dimensions: Sequence[Dimension],
    names: Sequence[str],
    planned: Sequence[PlannedCandidate],
) -> BlockValues:
    """Settles the block's values, and checks the candidates that were `planned` against them."""
    block = BlockValues(context, context.settings, "search")
    if "search" in context.settings and not dimensions:
        reason = "without a `candidate`, a `choose` or a `between`"
        context.idle(context.settings["search"].line, "search", reason)
    for name, default in {"trials": None, "by": None, "keep": "best", "prefer": None}.items():
        block.take(name, default)
    _check_trials(block, dimensions, len(names) if context.settings.states("candidate") else 0)
    if block["prefer"]:
        block.values["prefer"] = context.attempt(_find_preferred, block["prefer"], names)
        block.wrong |= set() if block["prefer"] else {"prefer"}
    if len(dimensions) == 1 and len(dimensions[0].options) == 1:
        for name in filter(block.states, block.values.keys() - block.wrong):
            advice = "add another `candidate`, or remove it"
            context.idle(block.line(name), name, "on a lone candidate", advice)
    elif block["prefer"] and block["keep"] != "blend" and "keep" not in block.wrong:
        block.idle("prefer", "without a blend", "add `keep blend`, or remove it")
        block.values["prefer"] = None
    if dimensions:
        _check_ranking(block, planned)
    return block


def _check_ranking(block: BlockValues, candidates: Sequence[PlannedCandidate]) -> None:
    """Checks that the candidates can be ranked, and blended, as the block asks."""
    context, by, blends = block.context, block["by"], block["keep"] == "blend"
    faults = {
        (fault.span, fault.help): fault
        for other in reversed(candidates)
        for fault in find_disagreements(candidates[0], other, blends)
    }
    context.report(*faults.values())
    if not by or faults:
        return
    span = block.line("by").values[0].span
    for kinds in {frozenset(target.kind for target in x.plan.targets) for x in candidates}:
        conditions.check_kind(context, f"validation.{by}", by, kinds, span)
    if by == "loss" and not share_their_loss([x.plan for x in candidates], context.registry):
        message = "the candidates measure their loss in different ways, so it ranks them unfairly"
        score = "log_loss" if candidates[0].plan.targets[0].kind == "category" else "rmse"
        context.warn("unlike-losses", message, span, f"write `by validation.{score}`")


def _check_trials(block: BlockValues, dimensions: Sequence[Dimension], named: int) -> None:
    context, trials, advice = block.context, block["trials"], "add `search { trials 20 }`"
    if trials and trials < named:
        message = f"`trials {trials}` would leave out some of the {named} named candidates"
        block.refuse("trials", message, "raise it, or remove a candidate")
    if "trials" in block:
        return
    if ranges := [dimension for dimension in dimensions if not dimension.options]:
        context.error("missing-value", "`between` needs a number of trials", ranges[0].span, advice)
    elif count_combinations(dimensions) > MAX_TRIALS:
        message = f"the choices have more combinations than the limit of {MAX_TRIALS:,}"
        context.error("too-large", message, dimensions[-1].span, advice)


def _find_preferred(value: Word, names: Sequence[str]) -> str:
    if not names:
        message = "`prefer` names a candidate, and the spec names none"
        advice = f"add `candidate {value} {{ ... }}`, or remove it"
        raise error("unknown-candidate", message, value.span, advice)
    if not (same := [name for name in names if name.lower() == value.key]):
        raise SpecError(unknown("candidate", value.text, value.span, names))
    return same[0]
