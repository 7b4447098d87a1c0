"""The output layer: its functions, the loss and its slope, and the totals behind the scores."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from nnspec.encoding.decoders import Threshold
from nnspec.engines.native import softmax
from nnspec.engines.native.ir import Cell, Index, Type, Value
from nnspec.engines.native.memory import Buffer
from nnspec.engines.native.passes import Block, Passes
from nnspec.engines.task import Criterion
from nnspec.engines.totals import TALLIED
from nnspec.formula import Formula
from nnspec.network import Head


class _Span(NamedTuple):
    """Output units that one piece of code serves."""

    criterion: Criterion
    head: Head
    target: Index
    start: Index
    size: int


class Heads:
    """Spans are written in order, so the spare lanes of one are overwritten by the next."""

    def __init__(self, passes: Passes) -> None:
        self.passes, self.memory, self.task = passes, passes.memory, passes.task
        self.code, self.lanes = passes.code, passes.lanes
        self.targets = self.memory.plain("targets", self.lanes.kind, self.task.network.output.size)

    def losses(self, block: Block, weighted: bool, scale: Value | None) -> Value:
        """The block's loss, for each network. Training gives the `scale` of the sensitivities."""
        total = Cell(self.code.constant(0, self.lanes.type))
        for row in block.rows():
            examples = block.examples(row)
            importance = self._importance(examples, weighted)
            for span in self._spans(_same_loss, merge=True):
                emit = self._units if span.head.function else self._softmax
                weight = importance * span.criterion.share
                total.value += emit(span, block.slot + row, examples, weight, scale) * weight
        return self.lanes.across(total.value).to("double")

    def tally(self, block: Block, wanted: Collection[str], totals: Buffer) -> None:
        """Adds to each target's row of `totals`, after `losses` has left the outputs."""
        actual = self.memory.plain("actual", "double", len(self.task.criteria))
        for row in block.rows():
            examples = block.examples(row)
            weight = self._importance(examples, bool(self.task.weight_column)).to("double")
            for span in self._spans(lambda criterion, head: (type(criterion.decoder), head.size)):
                output = self._views(span, row)[1]
                truth = self.passes.fetch(actual, examples, span.target)
                found = self._errors(span, output, examples, truth)
                if span.criterion.kind == "category":
                    found["wrong"] = (~self._answer(span, output).equals(truth)).to("double")
                own = totals.row(span.target)
                for place, name in enumerate(TALLIED):
                    if name in wanted and name in found:
                        own.put(place, own.each(place) + found[name] * weight)

    def _importance(self, examples: list[Value], weighted: bool) -> Value:
        if not weighted:
            return self.code.constant(1, Type(self.lanes.kind))
        return self.passes.fetch(self.memory.plain("importance", self.lanes.kind, 1), examples, 0)

    def _spans(
        self, key: Callable[[Criterion, Head], object], merge: bool = False
    ) -> Iterator[_Span]:
        """Alike neighbours share a loop or, if they work unit by unit, may merge into one span."""
        numbered = enumerate(self.task.heads())
        for _, group in groupby(numbered, lambda item: key(*item[1][:2])):
            members = list(group)
            first, (criterion, head, units) = members[0]
            if merge and head.function:
                yield _Span(
                    criterion, head, first, units.start, members[-1][1][2].stop - units.start
                )
                continue
            for step in self.code.range(0, len(members)):
                yield _Span(
                    criterion, head, first + step, units.start + step * head.size, head.size
                )

    def _views(self, span: _Span, slot: Index) -> list[Buffer]:
        views = self.passes.views(self.task.network.output, slot)
        return [replace(view, start=view.start + span.start) for view in views]

    def _loss(self, span: _Span, training: bool, x: Value, target: Value) -> tuple[Value, Value]:
        kind, criterion = self.lanes.kind, span.criterion
        settled = self.memory.vector_scope(criterion.loss if training else criterion.scored)
        scope = settled.given(kind, {"x": x, "target": target})
        return scope.result("error", kind), scope.result("slope", kind)

    def _units(
        self, span: _Span, slot: Index, examples: list[Value], weight: Value, scale: Value | None
    ) -> Value:
        assert isinstance(span.head.function, Formula)
        net, output, _, sensitivity = self._views(span, slot)
        lanes, reads_net = self.lanes, span.criterion.reads == "net"
        total = Cell(self.code.constant(0, lanes.type))
        for unit, valid in self.passes.vectors(span.size):
            x = net.vector(unit)
            function = self.memory.vector_scope(span.head.function).given(lanes.kind, {"x": x})
            value = function.result("value", lanes.kind)
            output.put(unit, lanes.only(valid, value))
            target = self.passes.fetch(self.targets, examples, span.start + unit, valid)
            error, slope = self._loss(span, scale is not None, x if reads_net else value, target)
            total.value += lanes.only(valid, error)
            if scale is not None:
                factor = scale * weight
                if not (reads_net or self.task.ignores_slope):
                    factor = function.result("slope", lanes.kind) * factor
                sensitivity.put(unit, lanes.only(valid, slope * factor))
        return total.value

    def _softmax(
        self, span: _Span, slot: Index, examples: list[Value], weight: Value, scale: Value | None
    ) -> Value:
        net, output, _, sensitivity = self._views(span, slot)
        lanes, reads_log = self.lanes, span.criterion.reads == "log_probability"
        total, slopes = (Cell(self.code.constant(0, lanes.type)) for _ in range(2))
        for unit, valid, share, log_share in softmax.shares(lanes, net, output, span.size):
            output.put(unit, share)
            target = self.passes.fetch(self.targets, examples, span.start + unit, valid)
            error, slope = self._loss(
                span, scale is not None, log_share if reads_log else share, target
            )
            total.value += lanes.only(valid, error)
            if scale is not None:
                by_log = lanes.only(
                    valid, (slope if reads_log else slope * share) * (scale * weight)
                )
                sensitivity.put(unit, by_log)
                slopes.value += by_log
        if scale is not None:
            softmax.pass_back(lanes, output, sensitivity, span.size, slopes.value)
        return total.value

    def _recall(self, span: _Span) -> Buffer:
        """The two numbers of a target's decoder: halfway between its codes, or scale and offset."""
        return self.memory.plain("decoders", "double", 2).row(span.target)

    def _errors(
        self, span: _Span, output: Buffer, examples: list[Value], truth: Value
    ) -> dict[str, Value]:
        if span.criterion.kind == "number":
            recall = self._recall(span)
            miss = output.each(0).to("double") * recall.each(0) + recall.each(1) - truth
            return {"squared": miss * miss, "absolute": abs(miss)}
        zero = self.code.constant(0, Type("double", self.lanes.type.width))
        squared, absolute = Cell(zero), Cell(zero)
        for unit, valid in self.passes.vectors(span.size):
            target = self.passes.fetch(self.targets, examples, span.start + unit, valid)
            miss = self.lanes.only(valid, output.vector(unit).to("double") - target.to("double"))
            squared.value += miss * miss
            absolute.value += abs(miss)
        across = self.lanes.across
        return {"squared": across(squared.value), "absolute": across(absolute.value)}

    def _answer(self, span: _Span, output: Buffer) -> Value:
        """The index of the class that the outputs stand for."""
        if isinstance(span.criterion.decoder, Threshold):
            return (output.each(0).to("double") >= self._recall(span).each(0)).to("double")
        lanes, top = self.lanes, softmax.highest(self.lanes, output, span.size)
        first = Cell(self.code.constant(span.size, Type("i32", lanes.type.width)))
        for unit, _ in self.passes.vectors(span.size):
            wins = output.vector(unit).equals(top)
            first.value = wins.choose(lanes.numbers(self.code, unit), span.size).at_most(
                first.value
            )
        return lanes.across(first.value, Value.at_most).to("double")


def _same_loss(criterion: Criterion, head: Head) -> object:
    """Lowering gives alike heads the very same formulas."""
    return id(criterion.loss), id(head.function), criterion.share
