"""What candidates must have in common: to be ranked on the same rows, and to be blended."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from nnspec.compiler import values
from nnspec.compiler.context import Context, is_stated, need
from nnspec.compiler.settings import setting_name
from nnspec.compiler.train import optimiser_of
from nnspec.compiler.writer import SpecWriter
from nnspec.diagnostics import Diagnostic, Span
from nnspec.language.tree import Syntax
from nnspec.network import Network
from nnspec.plan import Call, Plan, Target
from nnspec.protocols import EncoderTraits, LossTraits
from nnspec.wording import as_column

_OR_BEST = "or write `search { keep best }`"
_KINDS = {"number": "a number", "category": "a category", "string": "a string"}


@dataclass(frozen=True)
class Rival:
    """One candidate, with the pass of the compiler that planned it."""

    context: Context
    plan: Plan
    network: Network

    @property
    def name(self) -> str | None:
        statement = self.context.spec.first("candidate")
        return f"`{statement.values[0]}`" if statement else None

    def setting(self, block: str, name: str) -> Syntax | None:
        lines = self.context.spec.block(block)
        return next((line for line in lines if setting_name(line) == name), None)

    def encoding(self, name: str) -> Syntax | None:
        """The line of `encode` that names the column or, for an input, selects its kind."""
        statement, columns = self.context.spec.first("encode"), need(self.context.columns)
        pairs = [
            (x, line) for line in (statement.encodings if statement else ()) for x in line.columns
        ]
        named = (line for x, line in pairs if not values.group_of(x) and name in columns.select(x))
        kind = None if any(name in x.columns for x in self.plan.targets) else columns[name].kind
        return next(named, next((line for x, line in pairs if kind in values.group_of(x)), None))

    def call(self, call: Call | None) -> str:
        return f"`{SpecWriter(self.plan).call(call) if call else 'none'}`"

    def kinds(self) -> dict[str, str]:
        """What each input column is taken as."""
        found: dict[str, str] = {}
        for each in self.plan.inputs:
            traits = EncoderTraits.of(self.context.create("encoder", each.encoders[0]))
            found |= dict.fromkeys(each.columns, "string" if traits.by_character else each.kind)
        return found


@dataclass(frozen=True)
class _Difference:
    """Something that two candidates must share, as the first has it and as the other does."""

    what: str
    first: str
    other: str
    line: Callable[[Rival], Syntax | None]
    advice: str = "give them all the same"


def check_rivals(first: Rival, other: Rival) -> Iterator[Diagnostic]:
    """Refuses named candidates that do not answer the same question on the same rows."""
    for ours, theirs in zip(first.plan.targets, other.plan.targets, strict=True):
        if ours.kind != theirs.kind:
            yield _error("candidates", first, other, _of_kinds(ours, theirs))
    if first.plan.data != other.plan.data:
        message = "candidates share their rows, so all must use the same columns from earlier rows"
        yield Diagnostic(
            "conflict", message, other.context.place("candidate"), "name them in `inputs`"
        )


def check_blend(first: Rival, other: Rival) -> Iterator[Diagnostic]:
    """Refuses what keeps a candidate from standing beside the first, under one output layer."""
    train = other.plan.train
    if train.restarts > 1 and train.keep != "average":
        line = other.setting("train", "keep") or other.setting("train", "restarts")
        message = f"a blend averages its restarts, so it cannot have `keep {train.keep}`"
        advice = f"write `train {{ keep average }}`, {_OR_BEST}"
        yield Diagnostic("conflict", message, _place(other, line), advice)
    if learning := [head.name for head in other.network.output.heads if head.learned]:
        message = f"a blend has one output layer, so `{learning[0]}` cannot learn a setting there"
        span = _place(other, other.setting("network", "output"))
        yield Diagnostic("conflict", message, span, f"use another function, {_OR_BEST}")
    for difference in _differences(first, other):
        yield _error("the candidates of a blend", first, other, difference, f", {_OR_BEST}")


def share_their_loss(first: Rival, other: Rival) -> bool:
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


def _differences(first: Rival, other: Rival) -> Iterator[_Difference]:
    ours, theirs = first.plan.train, other.plan.train
    if ours.restarts != theirs.restarts:
        counts = f"{ours.restarts:,}", f"{theirs.restarts:,}"
        yield _Difference("their `restarts`", *counts, lambda x: x.setting("train", "restarts"))
    if ours.balance != theirs.balance:
        calls = first.call(ours.balance), other.call(theirs.balance)
        yield _Difference("their `balance`", *calls, lambda x: x.setting("train", "balance"))
    for pair in zip(first.plan.targets, other.plan.targets, strict=True):
        if difference := _of_target(first, *pair):
            yield difference
    if difference := _of_inputs(first.kinds(), other.kinds()):
        yield difference


def _of_target(rival: Rival, ours: Target, theirs: Target) -> _Difference | None:
    """The first difference alone, since the others tend to follow from it."""
    name = ours.name
    if ours.kind != theirs.kind:
        return None if rival.name else _of_kinds(ours, theirs)  # `check_rivals` has those
    if ours.function != theirs.function:
        calls = rival.call(ours.function), rival.call(theirs.function)
        what = f"the output function of `{name}`"
        return _Difference(
            what,
            *calls,
            lambda x: _output(x) or x.encoding(name) or x.setting("train", "loss"),
        )
    if ours.encoder != theirs.encoder:
        calls = rival.call(ours.encoder), rival.call(theirs.encoder)
        return _Difference(f"the encoder of `{name}`", *calls, lambda x: x.encoding(name))
    if not _score_alike(rival.context, ours.loss, theirs.loss):
        calls = rival.call(ours.loss), rival.call(theirs.loss)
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


def _output(rival: Rival) -> Syntax | None:
    is_default = "network.output" in rival.plan.defaults
    return None if is_default else rival.setting("network", "output")


def _loss(rival: Rival) -> Syntax | None:
    """The line that sets the loss. Without a `loss`, a least-squares optimiser does."""
    call = rival.plan.train.optimiser
    sets_loss = optimiser_of(rival.context, call).traits.least_squares
    return rival.setting("train", "loss") or (
        rival.setting("train", "optimiser") if sets_loss else None
    )


def _error(who: str, first: Rival, other: Rival, found: _Difference, more: str = "") -> Diagnostic:
    names = first.name, other.name
    one, another = names if names[0] != names[1] else ("one", "another")
    message = (
        f"{who} share {found.what}, but {one} has {found.first} and {another} has {found.other}"
    )
    lines = found.line(other), found.line(first)
    return Diagnostic("conflict", message, _place(other, *lines), found.advice + more)


def _place(rival: Rival, *lines: Syntax | None) -> Span:
    stated = (line.span for line in lines if line and is_stated(line))
    return next(stated, rival.context.place("candidate", "search"))
