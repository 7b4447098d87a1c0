"""What candidates must have in common: to be ranked on the same rows, and to be blended."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from nnspec.compiler.common.settings import ENCODING, LAYER, NOWHERE
from nnspec.compiler.common.values import group_of
from nnspec.compiler.context import Context, need
from nnspec.compiler.planning.dry_run import Fitted
from nnspec.compiler.planning.encode import find_strings
from nnspec.compiler.planning.train import inspect_optimiser
from nnspec.compiler.writer import SpecWriter
from nnspec.diagnostics import Diagnostic, Span
from nnspec.formula.trace import settings_of
from nnspec.language.tree import Statement
from nnspec.plan import Call, Plan
from nnspec.protocols import LossTraits
from nnspec.registry import Registry
from nnspec.wording import as_column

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
        """What each input column is taken as: a number, a category or a string."""
        kinds = {name: source.kind for source in self.plan.inputs for name in source.columns}
        return {**kinds, **dict.fromkeys(find_strings(self.context, self.plan.inputs), "string")}

    def find_spans(self, *names: str, column: str = "") -> Iterator[Span]:
        """Yields the places of those of these settings that the spec states.

        `encode` stands for the line that encodes the `column`, and `output` for the last layer.
        """
        settings = self.context.settings
        for name in names:
            line = self._find_encoding(column) if name == "encode" else settings.line(name)
            if name == "output" and "network.output" not in self.plan.defaults:
                line = settings.all(LAYER)[-1].line
            if name == "train.optimiser":  # which sets the loss only if it is of least squares
                line = (
                    line
                    if inspect_optimiser(
                        self.context, self.plan.train.optimiser
                    ).traits.least_squares
                    else None
                )
            if line and line.span != NOWHERE:
                yield line.span

    def _find_encoding(self, name: str) -> Statement | None:
        """Finds the line of `encode` that names the column or, for an input, selects its kind."""
        settings, columns = self.context.settings.all(ENCODING), need(self.context.columns)
        pairs = [(x, setting.line) for setting in settings for x in setting.encoding.columns]
        named = (line for x, line in pairs if not group_of(x) and name in columns.select(x))
        kind = None if any(name in x.columns for x in self.plan.targets) else columns[name].kind
        return next(named, next((line for x, line in pairs if kind in group_of(x)), None))


class _Difference(NamedTuple):
    """Something that two candidates must share, and do not."""

    what: str
    values: tuple[str, ...]  # as the first has it, and as the other does
    settings: tuple[str, ...]  # that may be to blame, the likeliest first
    column: str = ""
    advice: str = "give them all the same"
    bars_ranking: bool = False  # of named candidates, and not only their blend


def find_disagreements(
    first: PlannedCandidate, other: PlannedCandidate, blends: bool
) -> Iterator[Diagnostic]:
    """Finds what keeps a candidate from being ranked with the first, or blended with it."""
    names = [f"`{x.context.settings.get('candidate')}`" for x in (first, other)]
    one, another = names if names[0] != names[1] else ("one", "another")
    whole = other.context.place("candidate", "search")
    if blends and (train := other.plan.train).restarts > 1 and train.keep != "average":
        message = f"a blend averages its restarts, so it cannot have `keep {train.keep}`"
        span = next(other.find_spans("train.keep", "train.restarts"), whole)
        yield Diagnostic("conflict", message, span, f"write `train {{ keep average }}`, {_OR_BEST}")
    for head in [x for x in other.fitted.network.output.heads if blends and x.learned][:1]:
        message = f"a blend has one output layer, so `{head.name}` cannot learn a setting there"
        span = next(other.find_spans("output"), whole)
        yield Diagnostic("conflict", message, span, f"use another function, {_OR_BEST}")
    for what, (ours, theirs), settings, column, advice, bars in _find_differences(first, other):
        spans = (x for y in (other, first) for x in y.find_spans(*settings, column=column))
        message = f"share {what}, but {one} has {ours} and {another} has {theirs}"
        if bars and "candidate" in other.context.settings:
            yield Diagnostic("conflict", f"candidates {message}", next(spans, whole), advice)
        elif blends:
            message = f"the candidates of a blend {message}"
            yield Diagnostic("conflict", message, next(spans, whole), f"{advice}, {_OR_BEST}")


def share_their_loss(plans: Sequence[Plan], registry: Registry) -> bool:
    """Tells whether the score `loss`, and so the height of a curve, means the same for all."""
    meanings = [
        {x.name: (x.encoder, _describe_scoring(x.loss, registry)) for x in plan.targets}
        for plan in plans
    ]
    return len({plan.train.balance for plan in plans}) < 2 and all(
        meaning == meanings[0] for meaning in meanings
    )


def _describe_scoring(call: Call, registry: Registry) -> object:
    """Returns the class and settings of the loss that scores, which has no smoothing."""
    loss = registry.create("loss", call)
    scored = LossTraits.of(loss).scored
    scoring = scored() if scored else loss
    return type(scoring), settings_of(scoring)


def _find_differences(first: PlannedCandidate, other: PlannedCandidate) -> Iterator[_Difference]:
    """Yields how two candidates differ: for each target only the first way, as others follow."""
    registry, trains = first.context.registry, (first.plan.train, other.plan.train)

    def spell(*calls: Call | None) -> tuple[str, ...]:
        return tuple(f"`{SpecWriter(first.plan).call(x) if x else 'none'}`" for x in calls)

    if trains[0].restarts != trains[1].restarts:
        counts = tuple(f"{train.restarts:,}" for train in trains)
        yield _Difference("their `restarts`", counts, ("train.restarts",))
    if trains[0].balance != trains[1].balance:
        yield _Difference(
            "their `balance`", spell(*(x.balance for x in trains)), ("train.balance",)
        )
    for ours, theirs in zip(first.plan.targets, other.plan.targets, strict=True):
        name, kinds = ours.name, (_KINDS[ours.kind], _KINDS[theirs.kind])
        if ours.kind != theirs.kind:
            advice = f"write `predict {as_column(name)} as class` or `as number`"
            what, blamed = f"the kind of `{name}`", ("encode", "train.loss")
            yield _Difference(what, kinds, blamed, name, advice, bars_ranking=True)
        elif ours.function != theirs.function:
            calls, causes = (
                spell(ours.function, theirs.function),
                ("output", "encode", "train.loss"),
            )
            yield _Difference(f"the output function of `{name}`", calls, causes, name)
        elif ours.encoder != theirs.encoder:
            calls = spell(ours.encoder, theirs.encoder)
            yield _Difference(f"the encoder of `{name}`", calls, ("encode",), name)
        elif _describe_scoring(ours.loss, registry) != _describe_scoring(theirs.loss, registry):
            calls = spell(ours.loss, theirs.loss)
            yield _Difference(f"the loss of `{name}`", calls, ("train.loss", "train.optimiser"))
    ours_are, theirs_are = first.input_kinds, other.input_kinds
    for name in [x for x, kind in ours_are.items() if theirs_are.get(x, kind) != kind][:1]:
        kinds, advice = (
            (_KINDS[ours_are[name]], _KINDS[theirs_are[name]]),
            "give it encoders of one kind",
        )
        yield _Difference(f"the kind of `{name}`", kinds, ("encode",), name, advice)
