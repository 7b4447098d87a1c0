"""One update, a row at a time: the trace's lines, and the weights that each concerns."""

from collections.abc import Iterator

import numpy as np

from nnspec.arrays import Floats
from nnspec.engines import Step
from nnspec.playground.messages import Json
from nnspec.playground.scene import Scene
from nnspec.views.maths import split_subscripts
from nnspec.views.numbering import NumberedDense
from nnspec.views.trace.blocks import Block, Calculation, Givens, Grid, Heading, Prose, WorkedTable
from nnspec.views.trace.changes import UpdateWorkings
from nnspec.views.trace.flow import StepFlow
from nnspec.views.trace.notation import Notation
from nnspec.views.trace.passes import BackwardWorkings, ForwardWorkings
from nnspec.views.trace.plugin_layers import build_plugin_graphs
from nnspec.views.trace.walkthrough import WHOLE, choose_most_units_to_show
from nnspec.wording import visible

DIGITS = 4


class LiveTrace:
    """The trace of one update, shown for one `row` of its batch at a time."""

    def __init__(self, scene: Scene, step: Step) -> None:
        numbering, network = scene.numbering, scene.run.setup.task.network
        plugins = build_plugin_graphs(network, numbering)
        self._flow = StepFlow(scene.run.source, numbering, plugins, step)
        self._write = Notation(DIGITS, choose_most_units_to_show(network, WHOLE))
        self.step, self.row = step, 0

    @property
    def is_at_last_row(self) -> bool:
        return self.row == len(self.step.rows) - 1

    @property
    def weights(self) -> Floats:
        """The network's weights before the update or, once the last row is shown, after it."""
        return self.step.after if self.is_at_last_row else self.step.before

    def pack(self) -> Json:
        step, title = self.step, self._flow.recording.describe(int(self.step.rows[self.row]))
        if len(step.rows) > 1:
            title += f", {self.row + 1:,} of {len(step.rows):,} in its batch"
        title += f", in epoch {step.epoch:,}" if step.epoch else ", forwards only"
        marks = dict(self._list_symbol_highlights())
        blocks = [_trace_block_to_json(block, marks) for block in self._write_out_current_row()]
        return {"title": title, "blocks": blocks, "last": self.is_at_last_row}

    def _write_out_current_row(self) -> Iterator[Block]:
        flow, limit = self._flow, self._write.limit
        network = flow.task.network
        if max(network.inputs, *network.sizes.values()) > limit:
            yield Prose(f"Only the first {limit} units and terms are shown.")
        yield from ForwardWorkings(flow, self._write, self.row).write_out()
        if not self.step.epoch:
            return
        yield from BackwardWorkings(flow, self._write, self.row).write_out()
        if self.is_at_last_row:
            yield Heading(3, "Update")
            yield from UpdateWorkings(flow, self._write).write_out()
        else:
            yield Prose("The weights change after the batch's last row.")

    def _list_symbol_highlights(self) -> Iterator[tuple[str, Json]]:
        """Yields each symbol of the trace, with the unit and the weights to highlight for it."""
        numbering, limit = self._flow.numbering, self._write.limit
        for layer in numbering.layers:
            for index, q in enumerate(layer.units[:limit]):
                feeding = []
                if isinstance(layer, NumberedDense):
                    biases = [] if layer.biases is None else [layer.biases[index]]
                    feeding = np.append(layer.weights[index, layer.columns(index)], biases).tolist()
                yield f"net_{{{q}}}", {"unit": q, "places": feeding}
                yield f"o_{{{q}}}", {"unit": q, "places": []}
                yield (
                    f"δ_{{{q}}}",
                    {"unit": q, "places": [at for at, _ in numbering.list_outgoing_weights(q)]},
                )
            for weight in numbering.weights(layer, limit):
                yield weight.symbol, {"places": [weight.place]}


def _trace_block_to_json(block: Block, marks: dict[str, Json]) -> Json:
    match block:
        case Heading(_, text):
            return {"heading": visible(text)}
        case Prose(text):
            return {"prose": visible(text)}
        case Givens(caption, equations):
            return {"caption": visible(caption), "givens": split_subscripts(", ".join(equations))}
        case WorkedTable(caption, formulas, lines):
            return {
                "caption": visible(caption),
                "formulas": list(map(split_subscripts, formulas)),
                "lines": [_calculation_to_json(line, marks) for line in lines],
            }
        case Grid(caption, rows):
            grid = [list(map(split_subscripts, row)) for row in rows]
            return {"caption": visible(caption), "grid": grid}


def _calculation_to_json(line: Calculation, marks: dict[str, Json]) -> Json:
    """Returns a line of the trace as JSON, with the unit and the weights that it highlights."""
    in_brackets = line.symbol.partition("(")[2].partition(")")[0]
    named = line.symbol, line.symbol.removeprefix("Δ"), in_brackets
    cells = [split_subscripts(cell) for cell in (line.symbol, line.working, line.value)]
    return {"cells": cells, "marks": next((marks[x] for x in named if x in marks), None)}
