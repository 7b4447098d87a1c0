"""The graph from a model's input units to its answers, and running it on a table's raw columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.committee import Committee
from nnspec.encoding import Decoded, Encoding, Output, Units
from nnspec.engines.evaluator import Evaluator, Forward
from nnspec.graph import Operation, computed
from nnspec.graph.builder import elementwise, part, reduce, widened
from nnspec.network import Network
from nnspec.scores import probabilities
from nnspec.table import Table

SERVING_CALLS = 20  # after which a model is taken to be in use for many more


@dataclass(frozen=True, eq=False)
class Answer:
    """One target's prediction for each example."""

    value: Floats  # a number, or a class's index, which is -1 where it is ambiguous
    strengths: Floats | None = None  # examples × classes; the higher, the likelier
    confidence: Floats | None = None  # the highest strength less the next
    extremes: tuple[float, float] | None = None  # the strengths of "never" and "surely", if any

    @property
    def probabilities(self) -> Floats | None:
        if self.strengths is None or self.extremes is None:
            return None
        return computed(partial(probabilities, self.extremes), self.strengths)


class AnswerGraph:
    """The layers, the committee and the decoders.

    From the output layer's net inputs on it is in double precision, since single precision would
    round every confident probability to 1.
    """

    def __init__(
        self,
        network: Network,
        committee: Committee,
        targets: Sequence[Output],
        inputs: Units | Operation,
    ) -> None:
        """An operation in place of the input units is the output layer's net inputs."""
        self.targets, layer = targets, network.output
        net = network.forward(inputs)[layer.name].net if isinstance(inputs, Units) else inputs
        self.net = widened(net)
        decisions = [
            committee.decide(target, network.transfer(layer, number, part(self.net, units)))
            for number, (target, (_, units)) in enumerate(zip(targets, layer.spans(), strict=True))
        ]
        self.units = [units for units, _ in decisions]
        self.decoded = [decoded for _, decoded in decisions]


def confidence(name: str, strengths: Operation) -> Operation:
    top = reduce(f"{name}_top", "max", strengths)
    second = reduce(f"{name}_next", "second", strengths) if strengths.size > 1 else top
    return elementwise(f"{name}_confidence", np.subtract, top, second)


def answer_outputs(decoded: Sequence[Decoded]) -> dict[str, Operation]:
    """What `answers_from` reads, in the order of the columns that `predict` adds."""
    outputs = {}
    for number, (value, strengths, _) in enumerate(decoded):
        outputs[f"value{number}"] = value
        if strengths:
            outputs[f"confidence{number}"] = confidence("target", strengths)
            outputs[f"strengths{number}"] = strengths
    return outputs


def answers_from(found: Mapping[str, Array], decoded: Sequence[Decoded]) -> list[Answer]:
    def answer(number: int) -> Answer:
        value, strengths = found[f"value{number}"][0], found.get(f"strengths{number}")
        if strengths is None:
            return Answer(value)
        return Answer(value, strengths.T, found[f"confidence{number}"][0], decoded[number].extremes)

    return list(map(answer, range(len(decoded))))


class Predictor:
    """Answers in NumPy until the examples so far would have repaid compiling, and then compiles."""

    def __init__(self, encoding: Encoding, network: Network, committee: Committee) -> None:
        self.encoding, self.committee, units = encoding, committee, encoding.units
        self.decoded = AnswerGraph(network, committee, encoding.targets, units).decoded
        outputs = {**answer_outputs(self.decoded), "unusual": encoding.raw.unusual(units)}
        self.evaluator = Evaluator(outputs, committee.members.dtype)
        self._calls = self._examples = 0
        self._forwards: dict[bool, Forward] = {}

    def forward(self, examples: int) -> Forward:
        """The function for a job of about this many examples. One job keeps to one function."""
        if True in self._forwards:
            return self._forwards[True]
        committee = self.committee
        self._calls, self._examples = self._calls + 1, self._examples + examples
        repays = self.evaluator.repays(self._examples, len(committee.members))
        compiled = repays or self._calls > SERVING_CALLS
        if compiled not in self._forwards:
            made = self.evaluator.forward(committee.weights, committee.votes, compiled)
            self._forwards[compiled] = made
        return self._forwards[compiled]

    def __call__(
        self, table: Table, forward: Forward | None = None
    ) -> tuple[list[Answer], Indexes]:
        """The answers for rows that have their derived columns, and which rows are unusual."""
        encoding, starts = self.encoding, self.encoding.starts(table)
        forward = forward or self.forward(len(table) if starts is None else int(starts[-1]))
        found = forward(encoding.raw.read(table, starts, checked=False), None)
        rows = np.flatnonzero(found["unusual"][0] > 0)
        if starts is not None:
            rows = np.unique(np.searchsorted(starts, rows, side="right") - 1)
        if len(rows):  # only these can hold an infinity, or a value that has no code
            encoding.inputs(table.take(rows), self.committee.members.dtype)
        return answers_from(found, self.decoded), rows
