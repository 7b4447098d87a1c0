"""What a loss needs of its target: a kind, an encoder, an output function, and no negatives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnspec.compiler.context import Context
from nnspec.compiler.planning.layers import ActivationShape, probe_activation
from nnspec.compiler.settings.calls import StatedCall
from nnspec.diagnostics import Span, error
from nnspec.encoding.encoder import TargetEncoder
from nnspec.plan import Call, Kind
from nnspec.protocols import LossTraits
from nnspec.table import Column
from nnspec.wording import listing


@dataclass(frozen=True)
class LossNeeds:
    """The needs of a target's loss. A loss that the spec leaves to the defaults has none."""

    context: Context
    loss: StatedCall | None

    @cached_property
    def traits(self) -> LossTraits:
        return LossTraits.of(self.loss and self.context.create("loss", self.loss.call))

    @cached_property
    def encoder(self) -> Call | None:
        names = self.traits.encoders
        return self._call_plugin("encoder", names[0]) if names else None

    @cached_property
    def function(self) -> Call | None:
        name = self.traits.activation
        return None if name is None else self._call_plugin("activation", name)

    @property
    def kind(self) -> Kind | None:
        """The kind that its encoder takes."""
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

    def check_function(self, stated: StatedCall) -> None:
        """Checks that the output function has the range that the loss needs, as `exp` has."""
        if self.function is None or self.function.name == stated.call.name:
            return
        needed, given = (
            _describe_range(probe_activation(self.context, x)) for x in (self.function, stated.call)
        )
        if needed != given:
            message = f"`{self._name}` needs outputs that are {needed}"
            actual = f"those of `{stated.call.name}` are {given}"
            advice = f"leave the function out, or use `{self.function.name}`"
            raise error("conflict", f"{message}, but {actual}", stated.value.span, advice)

    @property
    def _name(self) -> str:
        return self.loss.call.name if self.loss else ""

    @property
    def _span(self) -> Span | None:
        return self.loss.value.span if self.loss else None

    def _call_plugin(self, kind: str, name: object) -> Call:
        """Returns a call, with its default settings, of a plugin that the loss names."""
        plugin = self.context.registry.find(kind, name) if isinstance(name, str) else None
        if plugin and not plugin.problems({}):
            call = self.context.call(kind, plugin.name)
            if kind != "encoder" or isinstance(self.context.create(kind, call), TargetEncoder):
                return call
        message = f"the loss `{self._name}` needs the {kind} `{name}`, which cannot serve a target"
        advice = f"its trait `{kind}` takes the name of one that works with its default settings"
        raise error("broken-plugin", message, self._span, advice)


def _describe_range(function: ActivationShape) -> str:
    """Says in words which values an output function gives."""
    if function.formula is None:
        return "shares of 1"
    low, high = function.bounds
    values = function.formula.evaluate("value", x=np.linspace(-5, 5, 41))
    ends = [
        *[f"{'at least' if np.min(values) <= low else 'above'} {low:g}"] * (low > -np.inf),
        *[f"{'at most' if np.max(values) >= high else 'below'} {high:g}"] * (high < np.inf),
    ]
    return " and ".join(ends) or "of any size and sign"
