"""What candidates must have in common: to be ranked on the same rows, and to be blended."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from nnspec.compiler.common import values
from nnspec.compiler.common.settings import ENCODING, LAYER, NOWHERE
from nnspec.compiler.context import Context, need
from nnspec.compiler.planning.dry_run import Fitted
from nnspec.compiler.planning.encode import find_strings
from nnspec.compiler.planning.train import optimiser_of
from nnspec.compiler.writer import SpecWriter
from nnspec.diagnostics import Diagnostic, Span
from nnspec.language.tree import Syntax
from nnspec.plan import Call, Plan, Target
from nnspec.protocols import LossTraits
from nnspec.wording import as_column

_OR_BEST = "or write `search { keep best }`"
_KINDS = {"number": "a number", "category": "a category", "string": "a string"}


@dataclass(frozen=True)
class PlannedCandidate:
    """One candidate's plan, with the context in which it was made."""

    context: Context
    plan: Plan
    fitted: Fitted

    @property
    def name(self) -> str | None:
        name = self.context.settings.get("candidate")
        return f"`{name}`" if name else None

    def setting(self, name: str) -> Syntax | None:
        return self.context.settings.line(name)

    @property
    def output(self) -> Syntax | None:
        """Its `output` line, if it has one."""
        lines = (layer.line for layer in self.context.settings.all(LAYER))
        return next((line for line in lines if line.keyword.key == "output"), None)

    def encoding(self, name: str) -> Syntax | None:
        """The line of `encode` that names the column or, for an input, selects its kind."""
        settings, columns = self.context.settings.all(ENCODING), need(self.context.columns)
        pairs = [(x, setting.line) for setting in settings for x in setting.encoding.columns]
        named = (line for x, line in pairs if not values.group_of(x) and name in columns.select(x))
        kind = None if any(name in x.columns for x in self.plan.targets) else columns[name].kind
        return next(named, next((line for x, line in pairs if kind in values.group_of(x)), None))

    def call(self, call: Call | None) -> str:
        return f"`{SpecWriter(self.plan).call(call) if call else 'none'}`"

    @cached_property
    def kinds(self) -> dict[str, str]:
        """What each input column is taken as."""
        kinds = {name: source.kind for source in self.plan.inputs for name in source.columns}
        return {**kinds, **dict.fromkeys(find_strings(self.context, self.plan.inputs), "string")}


@dataclass(frozen=True)
class _Difference:
    """Something that two candidates must share, as the first has it and as the other does."""

    what: str
    first: str
    other: str
    line: Callable[[PlannedCandidate], Syntax | None]
    advice: str = "give them all the same"


def find_disagreements(
    first: PlannedCandidate, other: PlannedCandidate, blends: bool
) -> Iterator[Diagnostic]:
    """Finds what keeps a candidate from being ranked with the first, or blended with it."""
    for ours, theirs in zip(first.plan.targets, other.plan.targets, strict=True):
        if other.name and ours.kind != theirs.kind:
            yield _error("candidates", first, other, _of_kinds(ours, theirs))
    if blends:
        yield from _check_blend(first, other)


def _check_blend(first: PlannedCandidate, other: PlannedCandidate) -> Iterator[Diagnostic]:
    """Refuses what keeps a candidate from standing beside the first, under one output layer."""
    train = other.plan.train
    if train.restarts > 1 and train.keep != "average":
        line = other.setting("train.keep") or other.setting("train.restarts")
        message = f"a blend averages its restarts, so it cannot have `keep {train.keep}`"
        advice = f"write `train {{ keep average }}`, {_OR_BEST}"
        yield Diagnostic("conflict", message, _place(other, line), advice)
    if learning := [head.name for head in other.fitted.network.output.heads if head.learned]:
        message = f"a blend has one output layer, so `{learning[0]}` cannot learn a setting there"
        span = _place(other, other.output)
        yield Diagnostic("conflict", message, span, f"use another function, {_OR_BEST}")
    for difference in _differences(first, other):
        yield _error("the candidates of a blend", first, other, difference, f", {_OR_BEST}")


def share_their_loss(first: PlannedCandidate, other: PlannedCandidate) -> bool:
    """Whether the score `loss` means the same for both."""
    pairs = zip(first.plan.targets, other.plan.targets, strict=True)
    return first.plan.train.balance == other.plan.train.balance and all(
        ours.encoder == theirs.encoder and _score_alike(first.context, ours.loss, theirs.loss)
        for ours, theirs in pairs
    )


def _score_alike(context: Context, first: Call, other: Call) -> bool:
    def scored(call: Call) -> object:
        loss = context.create("loss", call)
        return (LossTraits.of(loss).scored or (lambda: loss))()

    return first == other or scored(first) == scored(other)


def _differences(first: PlannedCandidate, other: PlannedCandidate) -> Iterator[_Difference]:
    ours, theirs = first.plan.train, other.plan.train
    if ours.restarts != theirs.restarts:
        counts = f"{ours.restarts:,}", f"{theirs.restarts:,}"
        yield _Difference("their `restarts`", *counts, lambda x: x.setting("train.restarts"))
    if ours.balance != theirs.balance:
        calls = first.call(ours.balance), other.call(theirs.balance)
        yield _Difference("their `balance`", *calls, lambda x: x.setting("train.balance"))
    for pair in zip(first.plan.targets, other.plan.targets, strict=True):
        if difference := _of_target(first, *pair):
            yield difference
    if difference := _of_inputs(first.kinds, other.kinds):
        yield difference


def _of_target(candidate: PlannedCandidate, ours: Target, theirs: Target) -> _Difference | None:
    """The first difference alone, since the others tend to follow from it."""
    name = ours.name
    if ours.kind != theirs.kind:
        return None if candidate.name else _of_kinds(ours, theirs)  # named ones are told apart
    if ours.function != theirs.function:
        calls = candidate.call(ours.function), candidate.call(theirs.function)
        what = f"the output function of `{name}`"
        return _Difference(
            what,
            *calls,
            lambda x: _output(x) or x.encoding(name) or x.setting("train.loss"),
        )
    if ours.encoder != theirs.encoder:
        calls = candidate.call(ours.encoder), candidate.call(theirs.encoder)
        return _Difference(f"the encoder of `{name}`", *calls, lambda x: x.encoding(name))
    if not _score_alike(candidate.context, ours.loss, theirs.loss):
        calls = candidate.call(ours.loss), candidate.call(theirs.loss)
        return _Difference(f"the loss of `{name}`", *calls, _loss)
    return None


def _of_kinds(ours: Target, theirs: Target) -> _Difference:
    name, kinds = ours.name, (_KINDS[ours.kind], _KINDS[theirs.kind])
    advice = f"write `predict {as_column(name)} as class` or `as number`"
    return _Difference(
        f"the kind of `{name}`", *kinds, lambda x: x.encoding(name) or _loss(x), advice
    )


def _of_inputs(ours: dict[str, str], theirs: dict[str, str]) -> _Difference | None:
    name = next((name for name, kind in ours.items() if theirs.get(name, kind) != kind), None)
    if name is None:
        return None
    kinds, advice = (_KINDS[ours[name]], _KINDS[theirs[name]]), "give it encoders of one kind"
    return _Difference(f"the kind of `{name}`", *kinds, lambda x: x.encoding(name), advice)


def _output(candidate: PlannedCandidate) -> Syntax | None:
    is_default = "network.output" in candidate.plan.defaults
    return None if is_default else candidate.output


def _loss(candidate: PlannedCandidate) -> Syntax | None:
    """The line that sets the loss. Without a `loss`, a least-squares optimiser does."""
    call = candidate.plan.train.optimiser
    sets_loss = optimiser_of(candidate.context, call).traits.least_squares
    return candidate.setting("train.loss") or (
        candidate.setting("train.optimiser") if sets_loss else None
    )


def _error(
    who: str, first: PlannedCandidate, other: PlannedCandidate, found: _Difference, more: str = ""
) -> Diagnostic:
    names = first.name, other.name
    one, another = names if names[0] != names[1] else ("one", "another")
    message = (
        f"{who} share {found.what}, but {one} has {found.first} and {another} has {found.other}"
    )
    lines = found.line(other), found.line(first)
    return Diagnostic("conflict", message, _place(other, *lines), found.advice + more)


def _place(candidate: PlannedCandidate, *lines: Syntax | None) -> Span:
    stated = (line.span for line in lines if line and line.span != NOWHERE)
    return next(stated, candidate.context.place("candidate", "search"))
