"""One update, a row at a time: the trace's lines, and the weights that each concerns."""

from collections.abc import Iterator

import numpy as np

from nnspec.arrays import Floats
from nnspec.engines import Step
from nnspec.play.pictures import Json
from nnspec.report.trace.changes import Changes
from nnspec.report.trace.document import (
    Block,
    Givens,
    Heading,
    Line,
    Prose,
    WorkedTable,
    subscripted,
)
from nnspec.report.trace.flow import Flow, plugins_of
from nnspec.report.trace.notation import Notation
from nnspec.report.trace.numbering import Numbering, Wired
from nnspec.report.trace.passes import Backward, Forward
from nnspec.training.live import LiveRun
from nnspec.wording import visible

_NOTATION = Notation(digits=4, limit=10)


class Arithmetic:
    def __init__(self, run: LiveRun, step: Step) -> None:
        self._numbering = numbering = Numbering(run.setup.plan, run.setup.task)
        plugins = plugins_of(numbering)
        self._flow = Flow(run.source, numbering, plugins, step)
        self.step, self.row = step, 0

    @property
    def is_at_last_row(self) -> bool:
        return self.row == len(self.step.rows) - 1

    @property
    def weights(self) -> Floats:
        """They change only after the batch's last row."""
        return self.step.after if self.is_at_last_row else self.step.before

    def described(self) -> Json:
        step, title = self.step, self._flow.recording.describe(int(self.step.rows[self.row]))
        if len(step.rows) > 1:
            title += f", {self.row + 1:,} of {len(step.rows):,} in its batch"
        marks = dict(self._marks())
        return {
            "title": f"{title}, in epoch {step.epoch:,}"
            if step.epoch
            else f"{title}, forwards only",
            "blocks": [_described(block, marks) for block in self._blocks()],
            "last": self.is_at_last_row,
        }

    def _blocks(self) -> Iterator[Block]:
        flow, limit = self._flow, _NOTATION.limit
        network = flow.task.network
        if max(network.inputs, *network.sizes.values()) > limit:
            yield Prose(f"Only the first {limit} units and terms are shown.")
        yield from Forward(flow, _NOTATION, self.row).blocks()
        if not self.step.epoch:
            return
        yield from Backward(flow, _NOTATION, self.row).blocks()
        if self.is_at_last_row:
            yield Heading(3, "Update")
            yield from Changes(flow, _NOTATION).blocks()
        else:
            yield Prose("The weights change after the batch's last row.")

    def _marks(self) -> Iterator[tuple[str, Json]]:
        """By a line's symbol, the unit that it is about and the places of the weights in it."""
        numbering, limit = self._numbering, _NOTATION.limit
        for layer in numbering.layers:
            for index, q in enumerate(layer.units[:limit]):
                feeding = []
                if isinstance(layer, Wired):
                    biases = [] if layer.biases is None else [layer.biases[index]]
                    feeding = np.append(layer.weights[index, layer.columns(index)], biases).tolist()
                yield f"net_{{{q}}}", {"unit": q, "places": feeding}
                yield f"o_{{{q}}}", {"unit": q, "places": []}
                yield f"δ_{{{q}}}", {"unit": q, "places": [at for at, _ in numbering.onward(q)]}
            for weight in numbering.weights(layer, limit):
                yield weight.symbol, {"places": [weight.place]}


def _described(block: Block, marks: dict[str, Json]) -> Json:
    match block:
        case Heading(_, text):
            return {"heading": visible(text)}
        case Prose(text):
            return {"prose": visible(text)}
        case Givens(caption, equations):
            return {"caption": visible(caption), "givens": subscripted(", ".join(equations))}
        case WorkedTable(caption, formulas, lines):
            return {
                "caption": visible(caption),
                "formulas": list(map(subscripted, formulas)),
                "lines": [_line(line, marks) for line in lines],
            }


def _line(line: Line, marks: dict[str, Json]) -> Json:
    """A line such as `Δw_{13}` or `g(w_{13})` concerns the weight that it names."""
    named = (
        line.symbol,
        line.symbol.removeprefix("Δ"),
        line.symbol.partition("(")[2].partition(")")[0],
    )
    cells = [subscripted(each) for each in (line.symbol, line.working, line.value)]
    return {"cells": cells, "marks": next((marks[x] for x in named if x in marks), None)}
