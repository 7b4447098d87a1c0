"""The graph from a model's input units to its answers, and running it on a table's raw columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.encoding import Decoded, Encoding, Output, Units
from nnspec.encoding.forms import RawValues
from nnspec.engines.runner import AdaptiveRunner, Forward, Runner
from nnspec.graph import Graph, Operation
from nnspec.graph.builder import elementwise, join, part, reduce, widened
from nnspec.graph.operations import Input
from nnspec.network.committee import ALONE, Committee
from nnspec.network.layers import LayerValues, Network
from nnspec.network.scores import probabilities
from nnspec.table import Table


class Answer(NamedTuple):
    """One target's prediction for each example."""

    value: Floats  # a number, or a class's index, which is -1 where it is ambiguous
    strengths: Floats | None = None  # examples × classes; the higher, the likelier
    confidence: Floats | None = None  # from 0, where the class would change, to 1
    extremes: tuple[float, float] | None = None  # the strengths of "never" and "surely", if any
    bounds: tuple[Floats, ...] = ()  # the low and the high ends of any interval

    @property
    def probabilities(self) -> Floats | None:
        """Each class's probability for each example, or None if the decoder gives none."""
        if self.strengths is None or self.extremes is None:
            return None
        graph = _build_probability_graph(self.extremes, self.strengths.shape[1])
        return graph({"strengths": self.strengths.T})["probabilities"].T


@lru_cache(16)
def _build_probability_graph(extremes: tuple[float, float], classes: int) -> Graph:
    strengths = Input("strengths", classes, double=True)
    return Graph({"probabilities": probabilities(extremes, strengths)})


@dataclass(frozen=True, eq=False)
class ModelGraph:
    """Builds a model's operations, from its input units to its answers, a stage per property.

    The stages are the layers, the committee, the decoders, and any decision rule or interval.
    From the output layer's net inputs on they are in double precision, since single precision would
    round every confident probability to 1. `replace` gives the graph of a variant of the model.
    """

    network: Network
    targets: Sequence[Output]
    inputs: Units | Operation  # an operation stands for the output layer's net inputs
    committee: Committee = ALONE
    raw: RawValues | None = None  # the columns behind the inputs, unless `Examples` supply those

    @staticmethod
    def of(network: Network, encoding: Encoding, committee: Committee) -> ModelGraph:
        """Returns the graph that reads this encoding's raw columns."""
        return ModelGraph(network, encoding.targets, encoding.units, committee, encoding.raw)

    @cached_property
    def measures(self) -> list[Operation | None]:
        """For each target that is on its series' own scale, the measures of that series."""
        return [target.build_measures(self.raw) for target in self.targets]

    @cached_property
    def layers(self) -> Mapping[str, LayerValues]:
        """Each layer's net inputs and outputs, by its name, for any one member."""
        assert isinstance(self.inputs, Units)
        return self.network.forward(self.inputs)

    @cached_property
    def net(self) -> Operation:
        """The output layer's net inputs, for any one member."""
        if isinstance(self.inputs, Units):
            return widened(self.layers[self.network.output.name].net)
        return widened(self.inputs)

    @property
    def units(self) -> list[Operation]:
        """Each target's output units, averaged over the members."""
        return [units for units, _ in self._units_and_decoded_answers]

    @cached_property
    def decoded(self) -> list[Decoded]:
        """Each target's answer, with its strengths or its interval."""
        answers = []
        parts = zip(self.targets, self._units_and_decoded_answers, self.measures, strict=True)
        for target, (_, decoded), measures in parts:
            if target.interval and isinstance(self.inputs, Units):
                bounds = target.build_interval(decoded.value, self.inputs, measures)
                decoded = decoded._replace(bounds=bounds)
            answers.append(apply_threshold(target, decoded))
        return answers

    @cached_property
    def _units_and_decoded_answers(self) -> list[tuple[Operation, Decoded]]:
        layer, transfer = self.network.output, self.network.transfer
        nets = (part(self.net, units) for _, units in layer.spans())
        outputs = (transfer(layer, number, net) for number, net in enumerate(nets))
        parts = zip(self.targets, outputs, self.measures, strict=True)
        return [self.committee.decide(*part) for part in parts]


def apply_threshold(target: Output, decoded: Decoded) -> Decoded:
    """Returns `decoded` with its class chosen by the target's probability threshold, if any.

    The confidence then runs from 0 at the threshold to 1 at certainty. At a threshold of a
    half, that is the highest probability less the next.
    """
    rule, positive, name = target.decision, target.positive, target.name
    if not (rule and positive is not None and decoded.strengths and decoded.extremes):
        return decoded

    def label(p: Any, cut: Any) -> Any:
        return np.where(p >= cut, positive, 1 - positive)

    def lead(p: Any, cut: Any) -> Any:
        return np.maximum((p - cut) / (1 - cut), (cut - p) / cut)

    chance = part(probabilities(decoded.extremes, decoded.strengths), range(positive, positive + 1))
    return decoded._replace(
        value=elementwise(f"{name}_class", label, chance, rule.cut, double=True),
        confidence=elementwise(f"{name}_confidence", lead, chance, rule.cut, double=True),
    )


def confidence(name: str, decoded: Decoded) -> Operation:
    """Builds a class answer's confidence: by default, the top strength minus the runner-up's."""
    if decoded.confidence:
        return decoded.confidence
    strengths = decoded.strengths
    assert strengths is not None
    top = reduce(f"{name}_top", "max", strengths)
    second = reduce(f"{name}_next", "second", strengths) if strengths.size > 1 else top
    return elementwise(f"{name}_confidence", np.subtract, top, second)


class _OutputNames(NamedTuple):
    """The names of the graph's outputs for one target."""

    value: str
    bounds: str
    confidence: str
    strengths: str


@cache
def _name_outputs(number: int) -> _OutputNames:
    return _OutputNames(*(f"{kind}{number}" for kind in _OutputNames._fields))


def answer_outputs(decoded: Sequence[Decoded]) -> dict[str, Operation]:
    """Returns, by name, the operations whose values `read_answers` needs."""
    outputs = {}
    for number, answer in enumerate(decoded):
        names = _name_outputs(number)
        outputs[names.value] = answer.value
        if answer.bounds:
            outputs[names.bounds] = join("bounds", answer.bounds)
        if answer.strengths:
            outputs[names.confidence] = confidence("target", answer)
            outputs[names.strengths] = answer.strengths
    return outputs


def read_answers(outputs: Mapping[str, Array], decoded: Sequence[Decoded]) -> list[Answer]:
    """Returns each target's answer, from the values of the `answer_outputs`."""
    answers = []
    for number, answer in enumerate(decoded):
        names = _name_outputs(number)
        value = outputs[names.value][0]
        if answer.strengths:
            strengths, leads = outputs[names.strengths], outputs[names.confidence]
            answers.append(Answer(value, strengths.T, leads[0], answer.extremes))
        else:
            answers.append(Answer(value, bounds=tuple(outputs.get(names.bounds, ()))))
    return answers


@dataclass(frozen=True, eq=False)
class Predictor:
    """Whatever gives an answer for each target: a trained model, or one of its baselines."""

    encoding: Encoding
    decoded: Sequence[Decoded]
    committee: Committee = ALONE
    graph: ModelGraph | None = None  # None where the answers do not depend on the input columns

    @staticmethod
    def of(encoding: Encoding, graph: ModelGraph) -> Predictor:
        """Returns the predictor of a graph whose inputs are this encoding's units."""
        return Predictor(encoding, graph.decoded, graph.committee, graph)

    def bind(self, job_examples: float) -> Forward:
        """Returns the function from inputs to answers, tuned for about this many examples."""
        committee = self.committee
        return self._answer_runner.bind(
            committee.weights, committee.votes, job_examples=job_examples
        )

    @cached_property
    def service(self) -> AdaptiveRunner:
        """The runner for repeated predictions. It compiles the graph once that saves time."""
        return AdaptiveRunner(self._answer_runner, self.committee.weights, self.committee.votes)

    def answer(self, table: Table, forward: Forward | None = None) -> tuple[list[Answer], Indexes]:
        """Returns each target's answers, and the rows with values unlike those of training."""
        encoding, starts = self.encoding, self.encoding.starts(table)
        forward = forward or self.service.begin_job(len(table) if starts is None else starts[-1])
        outputs = forward(encoding.raw.read(table, starts, checked=False))
        rows = np.flatnonzero(outputs["unusual"][0] > 0)
        if starts is not None:
            rows = np.unique(np.searchsorted(starts, rows, side="right") - 1)
        if len(rows) and outputs["unusual"].max() > 1:  # this names the value that has no code
            encoding.inputs(table.take(rows), self.committee.members.dtype)
        elif len(rows):  # only these can hold an infinity, which this refuses
            encoding.raw.read(some := table.take(rows), encoding.starts(some))
        return read_answers(outputs, self.decoded), rows

    @cached_property
    def _answer_runner(self) -> Runner:
        outputs = answer_outputs(self.decoded)
        if self.graph:
            outputs["unusual"] = self.encoding.raw.grade_unusual_examples(self.encoding.units)
        return Runner(outputs, self.committee.members.dtype)
