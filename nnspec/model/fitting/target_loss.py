"""A loss that judges a number target, as the baselines are fitted to it and scored by it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nnspec.arrays import Floats
from nnspec.encoding import Linear
from nnspec.engines import Task
from nnspec.formula import Formula
from nnspec.formula.tracer import Tracer
from nnspec.model.fitting.linear import Regression

HALVINGS = 60


@dataclass(frozen=True)
class TargetLoss:
    """The network's own loss, output function and decoder for one target."""

    loss: Formula
    function: Formula
    decoder: Linear

    @classmethod
    def of_targets(cls, task: Task) -> dict[str, Self]:
        """Returns the targets' losses by name. An output that is no fixed formula has none."""
        pairs = zip(task.criteria, task.network.output.heads, strict=True)
        return {
            criterion.target.name: cls(criterion.scored, head.function, criterion.target.decoder)
            for criterion, head in pairs
            if criterion.judges
            and criterion.reads == "output"
            and isinstance(criterion.target.decoder, Linear)
            and isinstance(head.function, Formula)
            and head.function.variables == {"x"}
        }

    @property
    def link(self) -> Formula:
        """From a net input to a number in the user's units."""
        value = Tracer(self.function.bound("value")) * self.decoder.scale + self.decoder.offset
        return Formula({"value": value.node})

    def errors(self, answers: Floats, actual: Floats) -> Floats:
        """Returns each example's loss, for answers in the user's units."""
        x, target = self._encode(answers), self._encode(actual)
        return np.asarray(self.loss.evaluate("error", x=x, target=target))

    def fit(self, regression: Regression, actual: Floats) -> tuple[Floats, Floats]:
        """Returns the constant answer of least loss, and the linear model that `link` follows."""
        codes, sample_weights = self._encode(actual), regression.sample_weights

        def loss(net: Floats, block: slice) -> tuple[Floats, Floats]:
            output = self.function(x=net)
            losses = self.loss(x=output["value"], target=codes[None, block])
            amounts = sample_weights[None, block]
            return np.sum(losses["error"] * amounts), losses["slope"] * output["slope"] * amounts

        high = 30 + np.abs(codes).max(keepdims=True)
        low = -high
        for _ in range(HALVINGS):
            middle = (low + high) / 2
            rises = loss(middle[None], slice(None))[1].sum() > 0
            low, high = (low, middle) if rises else (middle, high)
        return self.link.evaluate("value", x=high), regression.general(loss, float(high[0]))

    def _encode(self, numbers: Floats) -> Floats:
        return (numbers - self.decoder.offset) / (self.decoder.scale or 1.0)
