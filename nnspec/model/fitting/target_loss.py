"""A loss that judges a number target, as the baselines are fitted to it and scored by it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nnspec.arrays import Floats
from nnspec.encoding import Decoded, Linear
from nnspec.engines import Task
from nnspec.engines.backpropagation import sum_loss_terms
from nnspec.formula import Formula
from nnspec.formula.tracer import Tracer
from nnspec.graph import Operation
from nnspec.graph.builder import apply, elementwise, part
from nnspec.graph.operations import Input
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
        """The formula that turns a net input into a number in the user's units."""
        value = Tracer(self.function.bound("value")) * self.decoder.scale + self.decoder.offset
        return Formula({"value": value.node})

    def error(self, answer: Operation, actual: Operation) -> Operation:
        """Returns an example's loss, for an answer in the user's units."""
        x, target = (elementwise("code", self._scale_target, value) for value in (answer, actual))
        return apply("error", self.loss, {"x": x, "target": target}, "error")

    def fit(self, regression: Regression, actual: Floats) -> tuple[Floats, Floats]:
        """Returns the constant answer of least loss, and the weights of the best linear model."""
        codes, sample_weights = self._scale_target(actual), regression.sample_weights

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
        return self.link.evaluate("value", x=high), regression.fit_custom_loss(loss, float(high[0]))

    def _scale_target(self, numbers: Any) -> Any:
        return (numbers - self.decoder.offset) / (self.decoder.scale or 1.0)


def loss_of_answers(task: Task, answers: Sequence[Decoded]) -> Operation | None:
    """Returns the task's loss of one example's answers, if every target has a `TargetLoss`."""
    losses = TargetLoss.of_targets(task).values()
    if len(losses) < len(answers):
        return None
    actual, terms = Input("actual", len(answers), double=True), []
    for number, (loss, answer) in enumerate(zip(losses, answers, strict=True)):
        error = loss.error(answer.value, part(actual, range(number, number + 1)))
        terms.append(elementwise("loss", np.multiply, error, task.criteria[number].share))
    return sum_loss_terms(terms)
