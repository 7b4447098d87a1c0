"""Each target's kind, code, output function and loss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nnspec.compiler.block import Block
from nnspec.compiler.calls import plugin_call
from nnspec.compiler.context import Context, blaming, is_stated, need
from nnspec.compiler.encoders import Coding, Codings, check_kind
from nnspec.compiler.functions import Function, function_of
from nnspec.compiler.layers import OutputLine
from nnspec.compiler.optimiser import Optimiser
from nnspec.compiler.selection import Goal
from nnspec.dataset import Dataset, target_classes, target_kind, with_derived
from nnspec.diagnostics import error
from nnspec.language.tree import Value
from nnspec.plan import Call, Kind, Target
from nnspec.table.wording import counted

Stated = tuple[Call, Value]


def kind_of(context: Context, goal: Goal, codings: Codings) -> Kind:
    columns, coding = need(context.columns), codings.named.get(goal.name)
    if goal.stated in ("number", "winner"):
        for name in (name for name in goal.columns if columns.kind(name) != "number"):
            message = f"`as {goal.stated}` takes numbers, but `{name}` holds categories"
            raise error("wrong-kind", message, goal.value.span, "write `as class`")
    if goal.stated:
        return "number" if goal.stated == "number" else "category"
    if coding or codings.by_character:
        return coding.kind if coding else "category"
    table = (
        with_derived(columns.table, list(columns.derived.values()))
        if goal.name in columns.derived
        else columns.table
    )
    kind = context.memo.recall(
        "kind", (columns.table, goal.name), lambda: target_kind(table[goal.name])
    )
    if kind is None:
        count = len(table[goal.name].labels().present)
        message = (
            f"`{goal.name}` holds {count} different whole numbers, which may be classes or amounts"
        )
        advice = f"write `predict {goal.value} as class` or `predict {goal.value} as number`"
        raise error("ambiguous-target", message, goal.value.span, advice)
    return context.default("predict.as", kind)


def read_losses(context: Context, block: Block) -> tuple[Stated, ...]:
    written = block["loss"].values if "loss" in block else ()
    calls = context.each(lambda value: plugin_call(context, "loss", value), written)
    return tuple(zip(calls, written, strict=True))


@dataclass(frozen=True)
class TargetMaker:
    """Settles the targets from what the spec states; each default depends on the other choices."""

    context: Context
    dataset: Dataset
    codings: Codings
    output: OutputLine
    losses: tuple[Stated, ...]
    by_hand: bool  # some weights are set in the spec
    optimiser: Optimiser

    def make(self, goals: list[Goal], kinds: list[Kind]) -> list[Target]:
        functions = _for_each_goal(self.output.functions, goals, "function")
        losses = _for_each_goal(self.losses, goals, "loss")
        classes = self.context.each(lambda i: self._classes(goals[i], kinds[i]), range(len(goals)))
        size = self.output.size
        is_narrow = size is not None and size.value < sum(len(each) or 1 for each in classes)

        def target(index: int) -> Target:
            goal, stated = goals[index], functions[index]
            function = function_of(self.context, stated[0]) if stated else None
            encoder = self._encoder(
                goal, kinds[index], function, is_narrow and len(classes[index]) == 2
            )
            call = stated[0] if stated else self._function(encoder)
            loss = self._loss(losses[index], kinds[index], function_of(self.context, call))
            return Target(
                goal.name, goal.columns, kinds[index], classes[index], encoder, call, loss
            )

        targets = self.context.each(target, range(len(goals)))
        self._check_reductions(targets)
        return targets

    def _classes(self, goal: Goal, kind: Kind) -> tuple[str, ...]:
        context, coding = self.context, self._coding(goal, kind)
        if goal.stated == "winner":
            return goal.columns
        if kind == "number":
            return ()
        arguments = self.dataset, goal.name, coding.calls[0] if coding else None
        with blaming(coding.line.span if coding else goal.value.span):
            return target_classes(
                *arguments, context.registry, context.folder, self.codings.by_character
            )

    def _coding(self, goal: Goal, kind: Kind) -> Coding | None:
        coding = next(filter(None, map(self.codings.named.get, goal.columns)), None)
        if self.codings.by_character and (kind == "number" or goal.stated == "winner"):
            message = "with `window`, each target is a string with a class for each character"
            raise error("wrong-kind", message, goal.value.span, "write `as class`")
        if coding is None:
            return None
        name, (first, *others) = coding.calls[0].name, coding.line.encoders
        if goal.stated == "winner":
            message = "the columns of `as winner` already are a code, and take no encoder"
            raise error("conflict", message, first.span, "remove this line")
        if others:
            raise error("conflict", f"the target `{goal.name}` takes one encoder", others[0].span)
        if not hasattr(coding.plugins[0], "encode_target"):
            message = f"`{name}` encodes only inputs, and `{goal.name}` is a target"
            raise error("wrong-kind", message, first.span)
        check_kind(coding, goal.name, need(self.context.columns).kind(goal.name))
        if coding.kind != kind:
            message = f"`{name}` cannot encode a target that is predicted `as {goal.stated}`"
            raise error("wrong-kind", message, first.span, "change the encoder, or the kind")
        return coding

    def _encoder(
        self, goal: Goal, kind: Kind, function: Function | None, one_unit: bool
    ) -> Call | None:
        if goal.stated == "winner":
            return None
        codes = {"off": -1.0, "on": 1.0} if function and function.is_like_tanh else {}
        if coding := self.codings.named.get(goal.name):
            return plugin_call(self.context, "encoder", coding.line.encoders[0], codes)
        self.context.default(f"encode.{goal.name}", None)
        if kind == "category":
            return self.context.call("encoder", "binary" if one_unit else "onehot", **codes)
        if self.by_hand:
            return self.context.call("encoder", "raw")
        if function is None or function.bounds == (-math.inf, math.inf):
            return self.context.call("encoder", "standard")
        return self.context.call("encoder", "minmax", **_inner_range(*function.bounds))

    def _function(self, encoder: Call | None) -> Call:
        name = "softmax"
        if encoder:
            name = getattr(self.context.create("encoder", encoder), "activation", "linear")
        name = "hardlim" if self.optimiser.ignores_slope and name != "linear" else name
        return self.context.default("network.output", self.context.call("activation", name))

    def _loss(self, stated: Stated | None, kind: Kind, function: Function) -> Call:
        is_choice = kind == "category" and function.gives_probabilities
        if stated and is_stated(stated[1]):
            return stated[0]
        self.context.default("train.loss", None)
        if stated and (is_choice or not self._is_logarithmic(stated[0])):
            return stated[0]
        if self.optimiser.ignores_slope:
            return self.context.call("loss", "sse")  # which makes the step Rosenblatt's
        is_choice = is_choice and not self.optimiser.least_squares
        return self.context.call("loss", "cross_entropy" if is_choice else "mse")

    def _is_logarithmic(self, loss: Call) -> bool:
        return bool(getattr(self.context.create("loss", loss), "logarithmic", False))

    def _check_reductions(self, targets: list[Target]) -> None:
        sums = {self.context.create("loss", each.loss).reduction == "sum" for each in targets}
        if len(sums) > 1:
            message = "a loss that is summed over rows cannot be added to one that is averaged"
            raise error("conflict", message, self.losses[0][1].span, "use `mse` in place of `sse`")


def _for_each_goal(
    stated: Sequence[Stated], goals: list[Goal], noun: str
) -> Sequence[Stated | None]:
    if len(stated) <= 1:
        return [stated[0] if stated else None] * len(goals)
    if len(stated) != len(goals):
        given = f"{len(stated)} {noun}{'es' if noun == 'loss' else 's'}"
        message = f"there are {given} for {counted(len(goals), 'target')}"
        advice = "give one for all the targets, or one for each in the order of `predict`"
        raise error("wrong-size", message, stated[1][1].span, advice)
    return stated


def _inner_range(low: float, high: float) -> dict[str, float]:
    """The inner 80% of a function's range or, where one end is open, of one unit of it."""
    low, high = (high - 1 if math.isinf(low) else low), (low + 1 if math.isinf(high) else high)
    margin = (high - low) / 10
    return {"low": round(low + margin, 9), "high": round(high - margin, 9)}
