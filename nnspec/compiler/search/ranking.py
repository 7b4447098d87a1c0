"""The `search` block, and what candidates must share to be ranked and to be blended."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from nnspec.compiler.common.settings import ENCODING, LAYER, NOWHERE
from nnspec.compiler.common.values import group_of
from nnspec.compiler.context import BlockValues, Context, need
from nnspec.compiler.planning import conditions
from nnspec.compiler.planning.dry_run import Fitted
from nnspec.compiler.planning.encode import find_strings
from nnspec.compiler.planning.train import ChosenOptimiser
from nnspec.compiler.search.dimensions import Dimension, count_combinations
from nnspec.compiler.settings.reading import MAX_TRIALS
from nnspec.compiler.writer import SpecWriter
from nnspec.diagnostics import Diagnostic, Span, SpecError, error
from nnspec.formula.trace import settings_of
from nnspec.language.advice import unknown
from nnspec.language.tree import Statement, Word
from nnspec.plan import Call, Plan
from nnspec.protocols import LossTraits
from nnspec.registry import Registry
from nnspec.wording import as_column

_DEFAULTS = {"trials": None, "by": None, "keep": "best", "prefer": None, "race": None}
_OR_BEST = "or write `search { keep best }`"
_KINDS = {"number": "a number", "category": "a category", "string": "a string"}


@dataclass(frozen=True)
class PlannedCandidate:
    """One candidate's plan, with the context in which it was made."""

    context: Context
    plan: Plan
    fitted: Fitted

    @cached_property
    def input_kinds(self) -> dict[str, str]:
        """Each input column's kind, by name: "number", "category" or "string"."""
        kinds = {name: source.kind for source in self.plan.inputs for name in source.columns}
        return {**kinds, **dict.fromkeys(find_strings(self.context, self.plan.inputs), "string")}

    def find_setting_spans(self, *names: str, column: str = "") -> Iterator[Span]:
        """Yields the span of each named setting that the spec states.

        `encode` stands for the line that encodes the `column`, and `output` for the last layer.
        """
        settings = self.context.settings
        for name in names:
            line = self._find_encode_line(column) if name == "encode" else settings.line(name)
            if name == "output" and "network.output" not in self.plan.defaults:
                line = settings.all(LAYER)[-1].line
            if name == "train.optimiser":  # which sets the loss only if it is of least squares
                optimiser = ChosenOptimiser(self.context, self.plan.train.optimiser)
                line = line if optimiser.traits.least_squares else None
            if line and line.span != NOWHERE:
                yield line.span

    def _find_encode_line(self, name: str) -> Statement | None:
        """Finds the line of `encode` that names the column or, for an input, selects its kind."""
        settings, columns = self.context.settings.all(ENCODING), need(self.context.columns)
        pairs = [(x, setting.line) for setting in settings for x in setting.encoding.columns]
        named = (line for x, line in pairs if not group_of(x) and name in columns.select(x))
        kind = None if any(name in x.columns for x in self.plan.targets) else columns[name].kind
        return next(named, next((line for x, line in pairs if kind in group_of(x)), None))


def settle_search(
    context: Context,
    dimensions: Sequence[Dimension],
    names: Sequence[str],
    planned: Sequence[PlannedCandidate],
) -> BlockValues:
    """Returns the `search` block with its defaults, checked against the `planned` candidates."""
    block = BlockValues(context, context.settings, "search")
    if "search" in context.settings and not dimensions:
        reason = "without a `candidate`, a `choose` or a `between`"
        context.idle(context.settings["search"].line, "search", reason)
    for name, default in _DEFAULTS.items():
        block.take(name, default)
    _check_trials(block, dimensions, len(names) if context.settings.states("candidate") else 0)
    if block["prefer"]:
        block.values["prefer"] = context.attempt(_find_preferred_candidate, block["prefer"], names)
        block.wrong |= set() if block["prefer"] else {"prefer"}
    if len(dimensions) == 1 and len(dimensions[0].options) == 1:
        for name in filter(block.states, block.values.keys() - block.wrong):
            advice = "add another `candidate`, or remove it"
            context.idle(block.line(name), name, "on a lone candidate", advice)
    elif block["keep"] != "blend" and "keep" not in block.wrong:
        for name in filter(block.values.get, ["prefer", "race"]):
            block.idle(name, "without a blend", "add `keep blend`, or remove it")
            block.values[name] = None
    elif block["race"] and planned and block["race"] >= planned[0].plan.train.restarts:
        block.idle("race", "unless `restarts` is larger", "raise `restarts`, or remove it")
        block.values["race"] = None
    if dimensions:
        _check_ranking_and_blend(block, planned)
    return block


def _check_ranking_and_blend(block: BlockValues, candidates: Sequence[PlannedCandidate]) -> None:
    context, by, blends = block.context, block["by"], block["keep"] == "blend"
    faults = {
        (fault.span, fault.help): fault
        for other in reversed(candidates)
        for fault in find_incompatibilities(candidates[0], other, blends)
    }
    context.report(*faults.values())
    if not by or faults:
        return
    span = block.line("by").values[0].span
    for kinds in {frozenset(target.kind for target in x.plan.targets) for x in candidates}:
        conditions.check_kind(context, f"validation.{by}", by, kinds, span)
    if by == "loss" and not have_common_loss([x.plan for x in candidates], context.registry):
        message = "the candidates measure their loss in different ways, so it ranks them unfairly"
        score = "log_loss" if candidates[0].plan.targets[0].kind == "category" else "rmse"
        context.warn("unlike-losses", message, span, f"write `by validation.{score}`")


def _check_trials(block: BlockValues, dimensions: Sequence[Dimension], named: int) -> None:
    context, trials, advice = block.context, block["trials"], "add `search { trials 20 }`"
    if trials and trials < named:
        message = f"`trials {trials}` would leave out some of the {named} named candidates"
        block.report_error("trials", message, "raise it, or remove a candidate")
    if "trials" in block:
        return
    if ranges := [dimension for dimension in dimensions if not dimension.options]:
        context.error("missing-value", "`between` needs a number of trials", ranges[0].span, advice)
    elif count_combinations(dimensions) > MAX_TRIALS:
        message = f"the choices have more combinations than the limit of {MAX_TRIALS:,}"
        context.error("too-large", message, dimensions[-1].span, advice)


def _find_preferred_candidate(value: Word, names: Sequence[str]) -> str:
    if not names:
        message = "`prefer` names a candidate, and the spec names none"
        advice = f"add `candidate {value} {{ ... }}`, or remove it"
        raise error("unknown-candidate", message, value.span, advice)
    if not (same := [name for name in names if name.lower() == value.key]):
        raise SpecError(unknown("candidate", value.text, value.span, names))
    return same[0]


class _Difference(NamedTuple):
    """A setting in which two candidates differ, though a blend or a ranking needs it equal."""

    what: str
    values: tuple[str, ...]  # as the first has it, and as the other does
    settings: tuple[str, ...]  # that may be to blame, the likeliest first
    column: str = ""
    advice: str = "give them all the same"
    bars_ranking: bool = False  # of named candidates, and not only their blend


def find_incompatibilities(
    first: PlannedCandidate, other: PlannedCandidate, blends: bool
) -> Iterator[Diagnostic]:
    """Finds what keeps a candidate from being ranked with the first, or blended with it."""
    names = [f"`{x.context.settings.get('candidate')}`" for x in (first, other)]
    one, another = names if names[0] != names[1] else ("one", "another")
    whole = other.context.place("candidate", "search")
    if blends and (train := other.plan.train).restarts > 1 and train.keep != "average":
        message = f"a blend averages its restarts, so it cannot have `keep {train.keep}`"
        span = next(other.find_setting_spans("train.keep", "train.restarts"), whole)
        yield Diagnostic("conflict", message, span, f"write `train {{ keep average }}`, {_OR_BEST}")
    for head in [x for x in other.fitted.network.output.heads if blends and x.learned][:1]:
        message = f"a blend has one output layer, so `{head.name}` cannot learn a setting there"
        span = next(other.find_setting_spans("output"), whole)
        yield Diagnostic("conflict", message, span, f"use another function, {_OR_BEST}")
    for what, (ours, theirs), settings, column, advice, bars in _find_differences(first, other):
        spans = (x for y in (other, first) for x in y.find_setting_spans(*settings, column=column))
        message = f"share {what}, but {one} has {ours} and {another} has {theirs}"
        if bars and "candidate" in other.context.settings:
            yield Diagnostic("conflict", f"candidates {message}", next(spans, whole), advice)
        elif blends:
            message = f"the candidates of a blend {message}"
            yield Diagnostic("conflict", message, next(spans, whole), f"{advice}, {_OR_BEST}")


def have_common_loss(plans: Sequence[Plan], registry: Registry) -> bool:
    """Tells whether the plans measure `loss` alike, so that their losses can be compared."""
    describe = partial(_describe_scoring, registry=registry)
    meanings = [{x.name: (x.encoder, describe(x.loss)) for x in plan.targets} for plan in plans]
    share_balance = len({plan.train.balance for plan in plans}) < 2
    return share_balance and all(meaning == meanings[0] for meaning in meanings)


def _describe_scoring(call: Call, registry: Registry) -> object:
    """Returns the class and settings of the loss that scores, which has no smoothing."""
    loss = registry.create("loss", call)
    scored = LossTraits.of(loss).scored
    scoring = scored() if scored else loss
    return type(scoring), settings_of(scoring)


def _find_differences(first: PlannedCandidate, other: PlannedCandidate) -> Iterator[_Difference]:
    """Yields the differences that bar blending two candidates, at most one for each target."""
    registry, trains = first.context.registry, (first.plan.train, other.plan.train)

    def spell(*calls: Call | None) -> tuple[str, ...]:
        return tuple(f"`{SpecWriter(first.plan).call(x) if x else 'none'}`" for x in calls)

    if trains[0].restarts != trains[1].restarts:
        counts = tuple(f"{train.restarts:,}" for train in trains)
        yield _Difference("their `restarts`", counts, ("train.restarts",))
    if trains[0].balance != trains[1].balance:
        calls = spell(*(train.balance for train in trains))
        yield _Difference("their `balance`", calls, ("train.balance",))
    for ours, theirs in zip(first.plan.targets, other.plan.targets, strict=True):
        name, kinds = ours.name, (_KINDS[ours.kind], _KINDS[theirs.kind])
        if ours.kind != theirs.kind:
            advice = f"write `predict {as_column(name)} as class` or `as number`"
            what, blamed = f"the kind of `{name}`", ("encode", "train.loss")
            yield _Difference(what, kinds, blamed, name, advice, bars_ranking=True)
        elif ours.function != theirs.function:
            calls = spell(ours.function, theirs.function)
            causes = "output", "encode", "train.loss"
            yield _Difference(f"the output function of `{name}`", calls, causes, name)
        elif ours.encoder != theirs.encoder:
            calls = spell(ours.encoder, theirs.encoder)
            yield _Difference(f"the encoder of `{name}`", calls, ("encode",), name)
        elif _describe_scoring(ours.loss, registry) != _describe_scoring(theirs.loss, registry):
            calls = spell(ours.loss, theirs.loss)
            yield _Difference(f"the loss of `{name}`", calls, ("train.loss", "train.optimiser"))
    ours_are, theirs_are = first.input_kinds, other.input_kinds
    for name in [x for x, kind in ours_are.items() if theirs_are.get(x, kind) != kind][:1]:
        kinds = _KINDS[ours_are[name]], _KINDS[theirs_are[name]]
        advice = "give it encoders of one kind"
        yield _Difference(f"the kind of `{name}`", kinds, ("encode",), name, advice)
