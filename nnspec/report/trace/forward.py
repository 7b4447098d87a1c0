"""One example's forward pass. Every answer is the engine's; only the workings are made here."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nnspec.engines import Step
from nnspec.formula import Formula
from nnspec.formula.node import variable
from nnspec.network import Head
from nnspec.report.trace.document import Block, Givens, Line, WorkedTable
from nnspec.report.trace.notation import Notation, bracketed
from nnspec.report.trace.numbering import Numbering, Placed
from nnspec.training.recording import Recording


class Working:
    """One row of a step's batch. `net`, `output` and `delta` are indexed by a unit's number."""

    def __init__(
        self, recording: Recording, numbering: Numbering, write: Notation, step: Step, row: int
    ) -> None:
        self.recording, self.numbering, self.write = recording, numbering, write
        self.task, self.step, self.row = recording.task, step, row
        inputs = np.append(0, step.inputs[row])
        signals = [step.layers[layer.name] for layer in numbering.layers]
        self.output = np.concatenate([inputs, *(each.output[row] for each in signals)])
        self.net = np.concatenate([np.zeros_like(inputs), *(each.net[row] for each in signals)])
        self.delta = np.concatenate([np.zeros_like(inputs), *(each.delta[row] for each in signals)])

    def heads(self, layer: Placed) -> list[tuple[Head, range]]:
        return [(head, layer.units[span]) for head, span in layer.layer.spans()][: self.write.limit]

    def kept(self, layer: Placed, q: int) -> float:
        """What dropout multiplied a unit's output by."""
        if layer.name not in self.task.dropout:
            return 1
        return 1 / (1 - self.task.dropout[layer.name]) if self.output[q] or self.delta[q] else 0


class Forward(Working):
    def blocks(self) -> Iterator[Block]:
        inputs, outputs = range(1, self.task.network.inputs + 1), self.numbering.layers[-1].units
        yield self._givens("Inputs", "o", inputs, self.step.inputs[self.row])
        yield self._givens("Targets", "d", outputs, self.step.targets[self.row])
        for layer in self.numbering.layers:
            if layer.name in self.task.dropout:
                kept = [self.kept(layer, q) for q in layer.units]
                yield self._givens(f"Dropout's multipliers in {layer.name}", "m", layer.units, kept)
            yield from (self._table(layer, head, units) for head, units in self.heads(layer))

    def _givens(self, caption: str, letter: str, units: range, values: Any) -> Givens:
        shown = zip(units[: self.write.limit], values, strict=False)
        return Givens(caption, [f"{letter}_{{{q}}} = {self.write.number(x)}" for q, x in shown])

    def _table(self, layer: Placed, head: Head, units: range) -> WorkedTable:
        lines = []
        for q in units[: self.write.limit]:
            lines += [self._net(layer, q), self._output(layer, head, units, q)]
        bias = "" if layer.biases is None else " + b_{q}"
        formulas = [f"net_{{q}} = Σ w_{{pq}} o_{{p}}{bias}", *self._transfer(layer, head)]
        return WorkedTable(f"Net inputs and outputs of {layer.name} ({head.name})", formulas, lines)

    def _transfer(self, layer: Placed, head: Head) -> list[str]:
        symbol = "f(net_{q})" if layer.name in self.task.dropout else "o_{q}"
        dropout = ["o_{q} = m_{q} f(net_{q})"] if layer.name in self.task.dropout else []
        if head.function is None:
            return [f"{symbol} = exp(net_{{q}}) / Σ exp(net_{{k}})", *dropout]
        if isinstance(head.function, Formula):
            names = {variable("x"): "net_{q}"}
            if equations := self.write.symbolic(head.function, "value", names, symbol):
                return equations + dropout
        return dropout or ["o_{q} = f(net_{q})"]

    def _net(self, layer: Placed, q: int) -> Line:
        unit = q - layer.units.start
        columns = layer.columns(unit)
        weights = self.step.before[layer.weights[unit, columns]]
        terms = [self.write.products(weights, self.output[layer.sources[columns]])]
        if layer.biases is not None:
            terms.append(self.write.factor(self.step.before[layer.biases[unit]]))
        return self.write.line(f"net_{{{q}}}", " + ".join(filter(None, terms)), self.net[q])

    def _output(self, layer: Placed, head: Head, units: range, q: int) -> Line:
        write = self.write
        if head.function is None:
            powers = write.sum(f"exp({write.number(self.net[k])})" for k in units)
            working = f"exp({write.number(self.net[q])}) / ({powers})"
        elif isinstance(head.function, Formula):
            working = write.filled(head.function, "value", {"x": self.net[q]})
        else:
            working = f"f({write.number(self.net[q])})"
        if working and layer.name in self.task.dropout:
            working = f"{write.factor(self.kept(layer, q))} × {bracketed(working)}"
        return write.line(f"o_{{{q}}}", working, self.output[q])
