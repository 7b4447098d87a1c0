"""One example's forward and backward pass. Every answer is the engine's; only workings are made."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nnspec.arrays import Floats
from nnspec.engines import Step
from nnspec.engines.backpropagation import loss_argument
from nnspec.formula import Formula
from nnspec.formula.node import variable
from nnspec.network import Head
from nnspec.report.trace.document import Block, Givens, Line, Table
from nnspec.report.trace.notation import Notation, bracketed
from nnspec.report.trace.numbering import Numbering, Placed
from nnspec.training.recording import Recording

# The slopes that textbooks write in terms of the output.
_SLOPES = {"sigmoid": "{0} × (1 − {0})", "tanh": "(1 − {0} × {0})", "linear": ""}

Written = tuple[str, str]  # in symbols, and in numbers


class Passes:
    def __init__(
        self, recording: Recording, numbering: Numbering, write: Notation, step: Step, row: int
    ) -> None:
        self.recording, self.numbering, self.write = recording, numbering, write
        self.task, self.step, self.row = recording.task, step, row
        # Each of these is indexed by a unit's number.
        unused = np.zeros(self.task.network.inputs + 1)
        signals = [step.layers[layer.name] for layer in numbering.layers]
        self.net = np.concatenate([unused, *(each.net[row] for each in signals)])
        self.delta = np.concatenate([unused, *(each.delta[row] for each in signals)])
        self.output = np.concatenate(
            [[0], step.inputs[row], *(each.output[row] for each in signals)]
        )

    def forward(self) -> Iterator[Block]:
        last = self.numbering.layers[-1]
        yield self._givens(
            "Inputs", "o", range(1, self.task.network.inputs + 1), self.step.inputs[self.row]
        )
        yield self._givens("Targets", "d", last.units, self.step.targets[self.row])
        for layer in self.numbering.layers:
            if layer.name in self.task.dropout:
                kept = [self._kept(layer, q) for q in layer.units]
                yield self._givens(f"Dropout's multipliers in {layer.name}", "m", layer.units, kept)
            for head, units in self._heads(layer):
                lines = [
                    line
                    for q in units[: self.write.limit]
                    for line in self._unit(layer, head, units, q)
                ]
                bias = "" if layer.biases is None else " + b_{q}"
                formulas = [f"net_{{q}} = Σ w_{{pq}} o_{{p}}{bias}", *self._transfer(layer, head)]
                yield Table(
                    f"Net inputs and outputs of {layer.name} ({head.name})", formulas, lines
                )

    def backward(self) -> Iterator[Block]:
        for layer in reversed(self.numbering.layers):
            for index, (head, units) in enumerate(self._heads(layer)):
                is_output = layer is self.numbering.layers[-1]
                written = {
                    q: self._output_delta(index, head, units, q)
                    if is_output
                    else self._hidden_delta(layer, head, q)
                    for q in units[: self.write.limit]
                }
                lines = [
                    self.write.line(f"δ_{{{q}}}", written[q][1], self.delta[q]) for q in written
                ]
                formulas = list(
                    dict.fromkeys(f"δ_{{q}} = {symbols}" for symbols, _ in written.values())
                )
                yield Table(f"Deltas of {layer.name}", formulas, lines)

    def _givens(self, caption: str, letter: str, units: range, values: Any) -> Givens:
        shown = zip(units[: self.write.limit], values, strict=False)
        return Givens(caption, [f"{letter}_{{{q}}} = {self.write.number(x)}" for q, x in shown])

    def _heads(self, layer: Placed) -> list[tuple[Head, range]]:
        return [(head, layer.units[span]) for head, span in layer.layer.spans()][: self.write.limit]

    def _kept(self, layer: Placed, q: int) -> float:
        return 1 / (1 - self.task.dropout[layer.name]) if self.output[q] or self.delta[q] else 0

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

    def _unit(self, layer: Placed, head: Head, units: range, q: int) -> Iterator[Line]:
        write, weights, unit = self.write, self.step.before, q - layer.units.start
        columns = layer.columns(unit)
        terms = [
            write.products(
                weights[layer.weights[unit, columns]], self.output[layer.sources[columns]]
            )
        ]
        if layer.biases is not None:
            terms.append(write.factor(weights[layer.biases[unit]]))
        yield write.line(f"net_{{{q}}}", " + ".join(filter(None, terms)), self.net[q])
        if head.function is None:
            powers = write.sum(f"exp({write.number(self.net[k])})" for k in units)
            working = f"exp({write.number(self.net[q])}) / ({powers})"
        elif isinstance(head.function, Formula):
            working = write.filled(head.function, "value", {"x": self.net[q]})
        else:
            working = f"f({write.number(self.net[q])})"
        if working and layer.name in self.task.dropout:
            working = f"{write.factor(self._kept(layer, q))} × {bracketed(working)}"
        yield write.line(f"o_{{{q}}}", working, self.output[q])

    def _hidden_delta(self, layer: Placed, head: Head, q: int) -> Written:
        write, weights, dropped = self.write, self.step.before, layer.name in self.task.dropout
        onward = write.sum(
            write.product(weights[at], self.delta[r]) for at, r in self.numbering.onward(q)
        )
        error: Written = "Σ w_{qr} δ_{r}", bracketed(onward or "0")
        if dropped:
            error = _times(("m_{q}", write.factor(self._kept(layer, q))), error)
        if head.function is not None:
            return _times(self._slope(head, q, from_output=not dropped), error)
        errors = np.array(
            [
                sum(weights[at] * self.delta[r] for at, r in self.numbering.onward(k))
                * (self._kept(layer, k) if dropped else 1)
                for k in layer.units
            ]
        )
        outputs = head.transfer(self.net[None, layer.units])[0]
        symbols, numbers = self._through_softmax(outputs, errors, q - layer.units.start)
        return f"{symbols}, e_{{q}} = {error[0]}", numbers

    def _output_delta(self, index: int, head: Head, units: range, q: int) -> Written:
        write, criterion, unit = self.write, self.task.criteria[index], q - units.start
        first = self.numbering.layers[-1].units.start
        targets = self.step.targets[self.row, units.start - first : units.stop - first]
        net, outputs = self.net[None, units], self.output[units]
        x = loss_argument(criterion, net, outputs[None])[0]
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
        if (
            from_output
            and head.name in _SLOPES
            and self.recording.is_built_in("activation", head.name)
        ):
            template = _SLOPES[head.name]
            return template.format("o_{q}"), template.format(self.write.factor(self.output[q]))
        slope = head.function.evaluate("slope", x=self.net[q : q + 1])
        return "f'(net_{q})", self.write.factor(np.ravel(slope)[0])


def _times(*factors: Written) -> Written:
    symbols, numbers = (" × ".join(filter(None, side)) for side in zip(*factors, strict=True))
    return symbols, numbers
