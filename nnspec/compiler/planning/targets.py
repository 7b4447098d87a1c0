"""Each target's kind, code, output function and loss, and what that loss needs of it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from nnspec.compiler.common.columns import StatedTarget
from nnspec.compiler.context import Context, locate_errors_at, need
from nnspec.compiler.planning.encode import EncodeBlock, EncoderLine
from nnspec.compiler.planning.layers import ProbedActivation, probe_activation
from nnspec.compiler.settings.calls import StatedCall, read_call
from nnspec.compiler.settings.layers import LayerLine
from nnspec.dataset import Dataset, add_made_columns, target_classes, target_kind
from nnspec.diagnostics import Span, error
from nnspec.encoding.encoder import TargetEncoder
from nnspec.plan import Call, Kind, Target
from nnspec.protocols import EncoderTraits, LossTraits, OptimiserTraits
from nnspec.table import Column
from nnspec.wording import counted, listing


class LossRequirements:
    """The encoder, output function and kind of target that a stated loss requires."""

    def __init__(self, context: Context, loss: StatedCall | None) -> None:
        self.context = context
        self.traits = LossTraits.of(loss and context.create("loss", loss.call))
        self._name = loss.call.name if loss else ""
        self._span = loss.value.span if loss else None

    @cached_property
    def encoder(self) -> Call | None:
        names = self.traits.encoders
        return self._build_plugin_call("encoder", names[0]) if names else None

    @cached_property
    def function(self) -> Call | None:
        name = self.traits.activation
        return None if name is None else self._build_plugin_call("activation", name)

    @property
    def kind(self) -> Kind | None:
        """The kind of target that the loss requires, or None if it takes either."""
        if self.encoder is None:
            return "number" if self.traits.nonnegative else None
        kind: Kind = self.context.create("encoder", self.encoder).kind
        return kind

    def accepts_encoder(self, encoder: Call) -> bool:
        return self.encoder is None or encoder.name in self.traits.encoders

    def check_kind(self, name: str, kind: Kind) -> None:
        if self.kind not in (None, kind):
            nouns = {"number": "a number", "category": "a class"}
            message = f"`{self._name}` needs {nouns[self.kind]}, but `{name}` is {nouns[kind]}"
            usual = "cross_entropy" if kind == "category" else "mse"
            advice = f"use `{usual}` for it; `loss` takes one for each target, in their order"
            raise error("wrong-kind", message, self._span, advice)

    def check_values(self, column: Column) -> None:
        """Refuses a negative target, in any part's rows, if the loss is undefined for it."""
        if self.traits.nonnegative and len(rows := np.flatnonzero(column.numbers() < 0)):
            cell = f"`{column.name}` is {column.numbers()[rows[0]]:g} here"
            message = f"`{self._name}` takes no negative target, but {cell}"
            advice = "correct the row, or use `loss mse`"
            raise error("out-of-range", message, column.span(int(rows[0])), advice)

    def check_encoder(self, encoder: Call, span: Span) -> None:
        if not self.accepts_encoder(encoder):
            message = f"`{self._name}` cannot take a target that is encoded by `{encoder.name}`"
            advice = f"remove it, or use {listing(self.traits.encoders, 'or')}"
            raise error("conflict", message, span, advice)

    def check_output_function(self, stated: StatedCall) -> None:
        """Checks that the output function has the range that the loss needs, as `exp` has."""
        if self.function is None or self.function.name == stated.call.name:
            return
        needed = _describe_output_range(probe_activation(self.context, self.function))
        given = _describe_output_range(probe_activation(self.context, stated.call))
        if needed != given:
            message = f"`{self._name}` needs outputs that are {needed}"
            actual = f"those of `{stated.call.name}` are {given}"
            advice = f"leave the function out, or use `{self.function.name}`"
            raise error("conflict", f"{message}, but {actual}", stated.value.span, advice)

    def _build_plugin_call(self, kind: str, name: object) -> Call:
        """Returns a call, with its default settings, of a plugin that the loss names."""
        plugin = self.context.registry.find(kind, name) if isinstance(name, str) else None
        if plugin and not plugin.problems({}):
            call = self.context.call(kind, plugin.name)
            if kind != "encoder" or isinstance(self.context.create(kind, call), TargetEncoder):
                return call
        message = f"the loss `{self._name}` needs the {kind} `{name}`, which cannot serve a target"
        advice = f"its trait `{kind}` takes the name of one that works with its default settings"
        raise error("broken-plugin", message, self._span, advice)


def _describe_output_range(function: ProbedActivation) -> str:
    if function.formula is None:
        return "shares of 1"
    low, high = function.bounds
    values = function.formula.evaluate("value", x=np.linspace(-5, 5, 41))
    lower = f"{'at least' if np.min(values) <= low else 'above'} {low:g}"
    upper = f"{'at most' if np.max(values) >= high else 'below'} {high:g}"
    ends = [lower] * (low > -np.inf) + [upper] * (high < np.inf)
    return " and ".join(ends) or "of any size and sign"


def find_target_kinds(context: Context, encode: EncodeBlock) -> dict[str, Kind]:
    """Finds whether each target is a number or a class."""
    targets, muted = need(need(context.columns).targets), context.fork(context.settings)

    def ask_losses() -> dict[str, Kind | None]:
        losses = _match_calls_to_targets(muted.value("train.loss", ()), targets, "loss")
        return {name: LossRequirements(muted, loss).kind for name, loss in losses.items()}

    wanted = muted.attempt(ask_losses) or {}  # a wrong loss is reported with the targets
    if context.earlier:
        wanted |= {target.name: target.kind for target in context.earlier.encoding.targets}
    kinds = context.attempt_all(partial(_find_target_kind, context, encode, wanted), targets)
    return {target.name: kind for target, kind in zip(targets, kinds, strict=True)}


def _find_target_kind(
    context: Context, encode: EncodeBlock, wanted: Mapping[str, Kind | None], target: StatedTarget
) -> Kind:
    """Returns a target's kind: as stated, as `wanted` by its loss, or as its values suggest."""
    columns, encoders = need(context.columns), encode.targets.get(target.name)
    if target.alias in ("number", "winner"):
        for name in (name for name in target.columns if columns[name].kind != "number"):
            message = f"`as {target.alias}` takes numbers, but `{name}` holds categories"
            raise error("wrong-kind", message, target.value.span, "write `as class`")
    if target.alias:
        return "number" if target.alias == "number" else "category"
    if encoders or encode.by_character:
        return encoders.kind if encoders else "category"
    if (kind := wanted.get(target.name)) and columns[target.name].kind == "number":
        return context.default("predict.as", kind)
    if target.name in columns.raw.pixels:
        return context.default("predict.as", "number")
    table = columns.table
    if target.name not in table:
        table, _, picked = add_made_columns(columns.raw, columns.data_for_columns([target.name]))
        table = table.select([target.name]).take(picked)
    key = columns.table, target.name
    kind = context.memo.cached("kind", key, lambda: target_kind(table[target.name]))
    if kind != "number" and "forecast" in context.settings:  # few values are usual among counts
        is_choice = kind and ("decide" in context.settings or _is_label_or_flag(table[target.name]))
        kind = kind if is_choice else "number"
    if kind is None:
        count = len(table[target.name].labels().present)
        holds = f"holds {count} different whole numbers"
        message = f"`{target.name}` {holds}, which may be classes or amounts"
        advice = f"write `predict {target.value} as class` or `predict {target.value} as number`"
        raise error("ambiguous-target", message, target.value.span, advice)
    return context.default("predict.as", kind)


def _is_label_or_flag(column: Column) -> bool:
    return column.kind == "category" or column.extremes.tolist() == [0, 1]


@dataclass(frozen=True)
class TargetPlanner:
    """Chooses each target's classes, encoder, output function and loss, where unstated."""

    context: Context
    dataset: Dataset
    encode: EncodeBlock
    output: LayerLine
    by_hand: bool  # some weights are set in the spec
    optimiser: OptimiserTraits

    def plan_targets(self, kinds: Mapping[str, Kind]) -> list[Target]:
        context, size = self.context, self.output.size
        targets = need(need(context.columns).targets)
        stated_losses = context.settings.get("train.loss", ())
        functions = _match_calls_to_targets(self.output.calls, targets, "function")
        losses = _match_calls_to_targets(stated_losses, targets, "loss")
        labels = context.attempt_all(lambda x: self._find_classes(x, kinds[x.name]), targets)
        classes = {target.name: names for target, names in zip(targets, labels, strict=True)}
        is_narrow = size is not None and size.value < sum(len(names) or 1 for names in labels)

        def settled(target: StatedTarget) -> Target:
            name, kind, stated = target.name, kinds[target.name], functions.get(target.name)
            needs = LossRequirements(context, losses.get(name))
            needs.check_kind(name, kind)
            needs.check_values(self.dataset.table[name])
            if stated:
                needs.check_output_function(stated)
            function = stated.call if stated else needs.function
            shape = probe_activation(context, function) if function else None
            one_unit = is_narrow and len(classes[name]) == 2
            encoder = self._choose_encoder(target, kind, shape, one_unit, needs)
            if not stated:
                context.default("network.output", None)
            function = function or self._choose_activation(encoder)
            loss = self._choose_loss(losses.get(name), kind, function)
            return Target(name, target.columns, kind, classes[name], encoder, function, loss)

        planned = context.attempt_all(settled, targets)
        if len({context.create("loss", target.loss).reduction == "sum" for target in planned}) > 1:
            message = "a loss that is summed over rows cannot be added to one that is averaged"
            advice = "use `mse` in place of `sse`"
            raise error("conflict", message, stated_losses[0].value.span, advice)
        return planned

    def _find_classes(self, target: StatedTarget, kind: Kind) -> tuple[str, ...]:
        context, encoders = self.context, self._check_encoder_line(target, kind)
        if target.alias == "winner":
            return target.columns
        if kind == "number":
            return ()
        encoder, by_character = encoders.calls[0] if encoders else None, self.encode.by_character
        dataset, registry, folder = self.dataset, context.registry, context.folder
        with locate_errors_at(encoders.line.span if encoders else target.value.span):
            return target_classes(dataset, target.name, encoder, registry, folder, by_character)

    def _check_encoder_line(self, target: StatedTarget, kind: Kind) -> EncoderLine | None:
        encoders = next(filter(None, map(self.encode.targets.get, target.columns)), None)
        if self.encode.by_character and (kind == "number" or target.alias == "winner"):
            message = "with `window`, each target is a string with a class for each character"
            raise error("wrong-kind", message, target.value.span, "write `as class`")
        if encoders is None:
            return None
        name, (first, *others) = encoders.calls[0].name, encoders.line.encoders
        if target.alias == "winner":
            message = "the columns of `as winner` already are a code, and take no encoder"
            raise error("conflict", message, first.span, "remove this line")
        if others:
            raise error("conflict", f"the target `{target.name}` takes one encoder", others[0].span)
        if not isinstance(encoders.plugins[0], TargetEncoder):
            message = f"`{name}` encodes only inputs, and `{target.name}` is a target"
            raise error("wrong-kind", message, first.span)
        encoders.check_kind(target.name, need(self.context.columns)[target.name].kind)
        if encoders.kind != kind:
            message = f"`{name}` cannot encode a target that is predicted `as {target.alias}`"
            raise error("wrong-kind", message, first.span, "change the encoder, or the kind")
        return encoders

    def _choose_encoder(
        self,
        target: StatedTarget,
        kind: Kind,
        function: ProbedActivation | None,
        one_unit: bool,
        needs: LossRequirements,
    ) -> Call | None:
        if target.alias == "winner":
            return None
        codes = {"off": -1.0, "on": 1.0} if function and function.is_like_tanh else {}
        if encoders := self.encode.targets.get(target.name):
            stated = read_call(self.context, "encoder", encoders.line.encoders[0], codes)
            needs.check_encoder(stated, encoders.line.encoders[0].span)
            return stated
        self.context.default(f"encode.{target.name}", None)
        if kind == "category":
            usual = self.context.call("encoder", "binary" if one_unit else "onehot", **codes)
        elif self.by_hand:
            usual = self.context.call("encoder", "raw")
        elif function is None or function.bounds == (-math.inf, math.inf):
            usual = self.context.call("encoder", "standard")
        else:
            usual = self.context.call("encoder", "minmax", **_shrink_range(*function.bounds))
        return usual if needs.accepts_encoder(usual) else needs.encoder

    def _choose_activation(self, encoder: Call | None) -> Call:
        context, name = self.context, "softmax"
        if encoder:
            name = EncoderTraits.of(context.create("encoder", encoder)).activation
        function = context.call("activation", name)
        if self.optimiser.ignores_slope and not probe_activation(context, function).is_linear:
            function = context.call("activation", "hardlim")
        return function

    def _choose_loss(self, stated: StatedCall | None, kind: Kind, function: Call) -> Call:
        shape = probe_activation(self.context, function)
        is_choice = kind == "category" and shape.gives_probabilities
        if stated and self.context.settings.states("train.loss"):
            return stated.call
        self.context.default("train.loss", None)
        if stated:  # by the recipe
            traits = LossTraits.of(self.context.create("loss", stated.call))
            if is_choice or not traits.logarithmic:
                return stated.call
        if self.optimiser.ignores_slope:
            return self.context.call("loss", "sse")  # which makes the step Rosenblatt's
        is_choice = is_choice and not self.optimiser.least_squares
        return self.context.call("loss", "cross_entropy" if is_choice else "mse")


def _match_calls_to_targets(
    stated: Sequence[StatedCall], targets: list[StatedTarget], noun: str
) -> dict[str, StatedCall]:
    """Returns each target's call by name, given one call for all, one for each, or none."""
    if len(stated) <= 1:
        return {target.name: call for target in targets for call in stated}
    if len(stated) != len(targets):
        given = f"{len(stated)} {noun}{'es' if noun == 'loss' else 's'}"
        message = f"there are {given} for {counted(len(targets), 'target')}"
        advice = "give one for all the targets, or one for each in the order of `predict`"
        raise error("wrong-size", message, stated[1].value.span, advice)
    return {target.name: call for target, call in zip(targets, stated, strict=True)}


def _shrink_range(low: float, high: float) -> dict[str, float]:
    """Returns the bounds of the middle 80% of a range. A half-infinite range counts as 1 wide."""
    low, high = (high - 1 if math.isinf(low) else low), (low + 1 if math.isinf(high) else high)
    margin = (high - low) / 10
    return {"low": round(low + margin, 9), "high": round(high - margin, 9)}
