"""One example's forward and backward passes. The answers are the engine's, the workings ours."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import starmap
from operator import mul
from typing import Any

import numpy as np

from nnspec.arrays import Floats
from nnspec.engines import Step
from nnspec.formula import Formula, sigmoid
from nnspec.formula.node import variable
from nnspec.formula.tracer import symbol
from nnspec.graph import computed
from nnspec.network import Head
from nnspec.report.trace.document import Block, Givens, Line, WorkedTable
from nnspec.report.trace.notation import Notation, bracketed
from nnspec.report.trace.numbering import Numbering, Placed
from nnspec.training.recording import Recording

# The slopes that textbooks write in terms of the output.
_X: Any = symbol("x")
_SLOPES = {sigmoid(_X).node: "{0} × (1 − {0})", np.tanh(_X).node: "(1 − {0} × {0})", _X.node: ""}

Written = tuple[str, str]  # in symbols, and in numbers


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


class Backward(Working):
    def blocks(self) -> Iterator[Block]:
        *hidden, last = self.numbering.layers
        for index, (head, units) in enumerate(self.heads(last)):
            yield self._table(last, units, partial(self._output_delta, index, head, units))
        for layer in reversed(hidden):
            yield self._table(layer, layer.units, partial(self._hidden_delta, layer))

    def _table(self, layer: Placed, units: range, delta: Callable[[int], Written]) -> WorkedTable:
        formulas, lines = [], []
        for q in units[: self.write.limit]:
            symbols, numbers = delta(q)
            formulas.append(f"δ_{{q}} = {symbols}")
            lines.append(self.write.line(f"δ_{{{q}}}", numbers, self.delta[q]))
        return WorkedTable(f"Deltas of {layer.name}", list(dict.fromkeys(formulas)), lines)

    def _onward(self, q: int) -> list[tuple[float, float]]:
        """The weight to each unit that this one feeds, and that unit's delta."""
        return [(self.step.before[place], self.delta[r]) for place, r in self.numbering.onward(q)]

    def _hidden_delta(self, layer: Placed, q: int) -> Written:
        write, head, drops = self.write, layer.layer.heads[0], layer.name in self.task.dropout
        onward = write.sum(starmap(write.product, self._onward(q)))
        error: Written = "Σ w_{qr} δ_{r}", bracketed(onward or "0")
        if drops:
            error = _times(("m_{q}", write.factor(self.kept(layer, q))), error)
        if head.function is not None:
            return _times(self._slope(head, q, from_output=not drops), error)
        errors = [self.kept(layer, k) * sum(starmap(mul, self._onward(k))) for k in layer.units]
        outputs = computed(partial(head.transfer, layer.name), self.net[None, layer.units])[0]
        symbols, numbers = self._through_softmax(outputs, np.array(errors), q - layer.units.start)
        return f"{symbols}, e_{{q}} = {error[0]}", numbers

    def _output_delta(self, index: int, head: Head, units: range, q: int) -> Written:
        write, criterion, unit = self.write, self.task.criteria[index], q - units.start
        first = self.numbering.layers[-1].units.start
        targets = self.step.targets[self.row, units.start - first : units.stop - first]
        net, outputs = self.net[None, units], self.output[units]
        x = computed(partial(criterion.argument, self.task.network, index), net)[0]
        slopes = np.broadcast_to(criterion.loss.evaluate("slope", x=x, target=targets), x.shape)
        scale = criterion.share * self.recording.row_weight(self.step, self.row)
        errors, misses = -scale * slopes, targets - outputs
        if criterion.reads == "log_probability":
            deltas = errors - outputs * errors.sum()
            general = (
                "e_{q} − o_{q} Σ e_{k}, e_{k} = −∂E/∂log(o_{k})",
                f"{write.factor(errors[unit])} − {write.product(outputs[unit], errors.sum())}",
            )
            return self._as_miss(deltas, misses, scale, targets[unit], q) or general
        if head.function is None:
            symbols, numbers = self._through_softmax(outputs, errors, unit)
            return f"{symbols}, e_{{q}} = −∂E/∂o_{{q}}", numbers
        by = "net" if criterion.reads == "net" else "o"
        general = f"(−∂E/∂{by}_{{q}})", write.factor(errors[unit])
        error = self._as_miss(errors, misses, scale, targets[unit], q) or general
        if by == "net" or self.task.ignores_slope:
            return error
        return _times(error, self._slope(head, q, from_output=True))

    def _as_miss(
        self, errors: Floats, misses: Floats, scale: float, target: float, q: int
    ) -> Written | None:
        """The errors as a multiple of target less output, which the usual losses make them."""
        for multiple in (scale, 2 * scale):
            if np.allclose(errors, multiple * misses, rtol=1e-4, atol=1e-6 * scale):
                numbers = f"({self.write.number(target)} − {self.write.factor(self.output[q])})"
                factor = "" if multiple == 1 else self.write.factor(multiple)
                return _times((factor, factor), ("(d_{q} − o_{q})", numbers))
        return None

    def _through_softmax(self, outputs: Floats, errors: Floats, unit: int) -> Written:
        factor, mean = self.write.factor, self.write.products(outputs, errors)
        numbers = f"{factor(outputs[unit])} × ({factor(errors[unit])} − ({mean}))"
        return "f(net_{q}) × (e_{q} − Σ f(net_{k}) e_{k})", numbers

    def _slope(self, head: Head, q: int, from_output: bool) -> Written:
        assert head.function is not None
        value = head.function.outputs["value"] if isinstance(head.function, Formula) else None
        if from_output and value in _SLOPES:
            template = _SLOPES[value]
            return template.format("o_{q}"), template.format(self.write.factor(self.output[q]))
        slope = head.function.evaluate("slope", x=self.net[q : q + 1])
        return "f'(net_{q})", self.write.factor(np.ravel(slope)[0])


def _times(*factors: Written) -> Written:
    symbols, numbers = (" × ".join(filter(None, side)) for side in zip(*factors, strict=True))
    return symbols, numbers
