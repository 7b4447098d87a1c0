"""One example's deltas."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import starmap
from operator import mul
from typing import Any

import numpy as np

from nnspec.arrays import Floats
from nnspec.formula import Formula, sigmoid
from nnspec.formula.tracer import symbol
from nnspec.graph import computed
from nnspec.network import Head
from nnspec.report.trace.document import Block, WorkedTable
from nnspec.report.trace.forward import Working
from nnspec.report.trace.notation import bracketed
from nnspec.report.trace.numbering import Placed

# The slopes that textbooks write in terms of the output.
_X: Any = symbol("x")
_SLOPES = {sigmoid(_X).node: "{0} × (1 − {0})", np.tanh(_X).node: "(1 − {0} × {0})", _X.node: ""}

Written = tuple[str, str]  # in symbols, and in numbers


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
        x = computed(partial(criterion.argument, head), net)[0]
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
