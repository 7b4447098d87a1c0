"""One example's forward and backward passes. The answers are the engine's, the workings ours."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from nnspec.arrays import Floats
from nnspec.formula import Formula, Node, sigmoid
from nnspec.formula.node import variable
from nnspec.formula.tracer import symbol
from nnspec.graph import Operation, computed
from nnspec.graph.operations import Input, Pooling, Weights
from nnspec.network.layers import Head
from nnspec.views.maths import verbatim
from nnspec.views.numbering import NumberedDense, NumberedLayer
from nnspec.views.trace.blocks import Block, Calculation, WorkedTable
from nnspec.views.trace.elements import ArrayElementWorkings, find_source_element
from nnspec.views.trace.encoded import EncodingWorkings
from nnspec.views.trace.flow import StepFlow, derive_by_setting
from nnspec.views.trace.grids import write_channel_grids
from nnspec.views.trace.moments import MomentWorkings
from nnspec.views.trace.notation import Notation, bracket_sum
from nnspec.views.trace.plugin_layers import find_max_pool_winners

# The slopes that textbooks write in terms of the output.
_X: Any = symbol("x")
_SLOPES = {sigmoid(_X).node: "{0} × (1 − {0})", np.tanh(_X).node: "(1 − {0} × {0})", _X.node: ""}
_BY_OUTPUT = "−∂E/∂o_{q}", ""  # an output unit's error, which has no working

Written = tuple[str, str]  # in symbols, and in numbers


class RowWorkings:
    """The base of the classes that write out one example's forward or backward arithmetic."""

    def __init__(self, flow: StepFlow, write: Notation, row: int) -> None:
        self.flow, self.write, self.row = flow, write, row
        self.task, self.step, self.numbering = flow.task, flow.step, flow.numbering
        self.output, self.net = flow.output[row], flow.net[row]
        self.delta, self.kept = flow.delta[row], flow.kept[row]

    def list_heads(self, layer: NumberedLayer) -> list[tuple[Head, range]]:
        return [(head, layer.units[span]) for head, span in layer.layer.spans()][: self.write.limit]

    def transfer_arguments(self, layer: NumberedLayer, q: int) -> dict[str, float]:
        return self.flow.transfer_arguments(layer, q - layer.units.start, self.row)

    def write_grids(self, caption: str, layer: NumberedLayer, values: Floats) -> Iterator[Block]:
        """Yields a grid of values for each channel of a layer that outputs a picture."""
        picture = values[layer.units].reshape(layer.layer.shape)
        return write_channel_grids(self.write, f"{caption} {layer.name}", picture)


class ForwardWorkings(RowWorkings):
    """Writes out a row's encoding, and then each layer's net inputs and outputs."""

    def write_out(self) -> Iterator[Block]:
        step, outputs = self.step, self.numbering.layers[-1].units
        row = EncodingWorkings(self.flow.recording, self.write, step.rows[[self.row]])
        yield from row.write_out(step.inputs[self.row], step.targets[self.row], outputs)
        if math.prod(shape := self.task.network.input_shape) == len(step.inputs[self.row]):
            yield from write_channel_grids(
                self.write, "The picture", step.inputs[self.row].reshape(shape)
            )
        for layer in self.numbering.layers:
            if layer.name in self.task.dropout:
                caption = f"Dropout's multipliers in {layer.name}"
                yield self.write.make_givens_block(
                    caption, "m", layer.units, self.kept[layer.units]
                )
            if layer.name in self.flow.moments and not self.row:
                yield MomentWorkings(self.flow, self.write, layer).tabulate_batch_moments()
            for head, units in self.list_heads(layer):
                yield self._tabulate_head_forward_pass(layer, head, units)
            if not layer.layer.heads:
                yield self._tabulate_plugin_forward_pass(layer)
            yield from self._write_max_pool_winner_grids(layer)
            yield from self.write_grids("Feature map of", layer, self.output)

    def work_out_plugin_units(
        self, layer: NumberedLayer
    ) -> Iterator[list[tuple[Calculation, str]]]:
        """Yields the worked calculations, with formulas, for each of a plugin's first units."""
        flow, measured = self.flow, {}
        if layer.name in flow.moments:
            measured = MomentWorkings(flow, self.write, layer).make_batch_moment_symbols()

        def name(operation: Operation, index: int) -> str:
            if isinstance(operation, Weights):
                place = operation.parameter.start + index
                return measured.get(place) or self.numbering.weight(place).symbol
            return f"o_{{{layer.sources[index]}}}"

        plugin, inputs = flow.plugins[layer.name], {"x": self.output[layer.sources]}
        weights = flow.forward_weights
        elements = ArrayElementWorkings(self.write, plugin.forward, inputs, weights, name)
        for unit, q in enumerate(layer.units[: self.write.limit]):
            result = f"{flow.name_result(layer)}_{{{q}}}"
            yield list(elements.work_out(result, (plugin.net, unit), self.net[q]))

    def _work_out_first_net_inputs(
        self, layer: NumberedLayer, units: range
    ) -> list[list[Calculation]]:
        """Returns the lines that lead to the net input of each of the first units."""
        if isinstance(layer, NumberedDense):
            return [[self._work_out_net_input(layer, q)] for q in units[: self.write.limit]]
        return [[line for line, _ in unit] for unit in self.work_out_plugin_units(layer)]

    def _tabulate_plugin_forward_pass(self, layer: NumberedLayer) -> WorkedTable:
        formulas, lines = [], list(chain(*self._work_out_first_net_inputs(layer, layer.units)))
        if layer.name in self.task.dropout:
            formulas.append("o_{q} = m_{q} f_{q}")
            for q in layer.units[: self.write.limit]:
                working = self.write.product(self.kept[q], self.net[q])
                lines.append(self.write.line(f"o_{{{q}}}", working, self.output[q]))
        return WorkedTable(f"Outputs of {layer.name}", formulas, lines)

    def _tabulate_head_forward_pass(
        self, layer: NumberedLayer, head: Head, units: range
    ) -> WorkedTable:
        lines, formulas = [], self._write_transfer_equations(layer, head)
        for q, net in zip(units, self._work_out_first_net_inputs(layer, units), strict=False):
            lines += [*net, self._work_out_output(layer, head, units, q)]
        if isinstance(layer, NumberedDense):
            bias = "" if layer.biases is None else " + b_{q}"
            formulas.insert(0, f"net_{{q}} = Σ w_{{pq}} o_{{p}}{bias}")
        return WorkedTable(f"Net inputs and outputs of {layer.name} ({head.name})", formulas, lines)

    def _write_max_pool_winner_grids(self, layer: NumberedLayer) -> Iterator[Block]:
        """Yields, for a max pooling layer, grids that show each window's largest unit."""
        if not (
            isinstance(layer.window_operation, Pooling)
            and layer.window_operation.reduction == "max"
        ):
            return
        values = self.flow.values_within(layer, self.row)
        pooling = next(step for step in values if isinstance(step, Pooling))

        def name_winner(place: int) -> str:
            source, index = find_source_element(pooling.source, place)
            if isinstance(source, Input):
                return f"o_{{{layer.sources[index]}}}"
            return self.write.number(values[pooling.source][place, 0])

        winners = find_max_pool_winners(pooling, values).reshape(*pooling.windows.grid, -1)
        yield from write_channel_grids(self.write, f"Winners in {layer.name}", winners, name_winner)

    def _write_transfer_equations(self, layer: NumberedLayer, head: Head) -> list[str]:
        symbol = "f(net_{q})" if layer.name in self.task.dropout else "o_{q}"
        dropout = ["o_{q} = m_{q} f(net_{q})"] if layer.name in self.task.dropout else []
        if head.function is None:
            return [f"{symbol} = exp(net_{{q}}) / Σ exp(net_{{k}})", *dropout]
        if isinstance(head.function, Formula):
            names, learns = _make_transfer_variable_symbols(head), bool(head.learned)
            if equations := self.write.equation(head.function, "value", names, symbol, learns):
                return equations + dropout
        return dropout or ["o_{q} = f(net_{q})"]

    def _work_out_net_input(self, layer: NumberedDense, q: int) -> Calculation:
        unit = q - layer.units.start
        columns = layer.columns(unit)
        weights = self.step.before[layer.weights[unit, columns]]
        terms = [self.write.products(weights, self.output[layer.sources[columns]])]
        if layer.biases is not None:
            terms.append(self.write.factor(self.step.before[layer.biases[unit]]))
        return self.write.line(f"net_{{{q}}}", " + ".join(filter(None, terms)), self.net[q])

    def _work_out_output(
        self, layer: NumberedLayer, head: Head, units: range, q: int
    ) -> Calculation:
        write = self.write
        if head.function is None:
            powers = write.sum(f"exp({write.number(self.net[k])})" for k in units)
            working = f"exp({write.number(self.net[q])}) / ({powers})"
        elif isinstance(head.function, Formula):
            working = write.fill_in(head.function, "value", self.transfer_arguments(layer, q))
        else:
            working = f"f({write.number(self.net[q])})"
        if working and layer.name in self.task.dropout:
            working = f"{write.factor(self.kept[q])} × {bracket_sum(working)}"
        return write.line(f"o_{{{q}}}", working, self.output[q])


class BackwardWorkings(RowWorkings):
    """Writes out a row's deltas, from the output layer back."""

    def write_out(self) -> Iterator[Block]:
        *hidden, last = self.numbering.layers
        assert isinstance(last, NumberedDense)
        for index, (head, units) in enumerate(self.list_heads(last)):
            write_delta = partial(self._write_output_delta, last, index, head, units)
            yield self._tabulate_deltas(last, units, write_delta)
            yield from self._tabulate_learned_setting_slopes(last, head, units)
        for layer in reversed(hidden):
            yield self._tabulate_deltas(
                layer, layer.units, partial(self._write_hidden_delta, layer)
            )
            yield from self.write_grids("Map of the deltas of", layer, self.delta)
            for head in layer.layer.heads:
                yield from self._tabulate_learned_setting_slopes(layer, head, layer.units)
            if layer.layer.plugin:
                yield from self._tabulate_plugin_errors(layer)

    def _tabulate_deltas(
        self, layer: NumberedLayer, units: range, delta: Callable[[int], Written]
    ) -> WorkedTable:
        formulas, lines = [], []
        for q in units[: self.write.limit]:
            symbols, numbers = delta(q)
            formulas.append(f"δ_{{q}} = {symbols}")
            lines.append(self.write.line(f"δ_{{{q}}}", numbers, self.delta[q]))
        return WorkedTable(f"Deltas of {layer.name}", list(dict.fromkeys(formulas)), lines)

    def _tabulate_plugin_errors(self, layer: NumberedLayer) -> Iterator[Block]:
        """Yields a table of the errors that a plugin layer propagates back to hidden units."""
        flow, write, lines = self.flow, self.write, []
        columns = np.flatnonzero(layer.sources > self.task.network.inputs)[: write.limit]
        if not len(columns):
            return
        formula = f"back_{{p}} = Σ δ_{{q}} × ∂{flow.name_result(layer)}_{{q}}/∂o_{{p}}"
        if moments := layer.name in flow.moments and MomentWorkings(flow, write, layer):
            formula += moments.SHARE_OF_ERRORS
            yield from () if self.row else [moments.tabulate_moment_errors()]
        for column in columns:
            units, slopes = flow.slopes(layer, self.row, flow.plugins[layer.name].inputs, column)
            working = write.chain_rule(self.delta[layer.units.start + units], slopes)
            working += moments.write_input_moment_error(self.row, column) if moments else ""
            value = flow.passed_back[layer.name][self.row, column]
            lines.append(write.line(f"back_{{{layer.sources[column]}}}", working, value))
        yield WorkedTable(f"Passed back by {layer.name}", [formula], lines)

    def _tabulate_learned_setting_slopes(
        self, layer: NumberedLayer, head: Head, units: range
    ) -> Iterator[Block]:
        """Yields a table of each unit's error, and its derivative by each learned setting."""
        if not head.learned:
            return
        write, is_hidden = self.write, layer is not self.numbering.layers[-1]
        slopes = {f"∂f/∂{verbatim(name)}": derive_by_setting(head, name) for name in head.learned}
        formulas, lines, variables = [], [], _make_transfer_variable_symbols(head)
        for q in units[: write.limit]:
            symbols, numbers = self._write_hidden_error(layer, q) if is_hidden else _BY_OUTPUT
            formulas.append(f"e_{{q}} = {symbols}")
            error = self.flow.unit_error(layer, q - layer.units.start, self.row)
            lines.append(write.line(f"e_{{{q}}}", numbers, error))
            for name, slope in slopes.items():
                values = self.transfer_arguments(layer, q)
                working, value = write.fill_in(slope, "slope", values), slope(**values)["slope"]
                lines.append(write.line(f"{name}[{q}]", working, value))
        for name, slope in slopes.items():
            formulas += write.equation(slope, "slope", variables, f"{name}[q]", always=True)
        caption = f"Slopes by the learned settings of {layer.name}"
        yield WorkedTable(caption, list(dict.fromkeys(formulas)), lines)

    def _write_hidden_error(self, layer: NumberedLayer, q: int) -> Written:
        """Returns the error propagated back to a hidden unit, in symbols and in numbers."""
        write, before = self.write, self.step.before
        onward = [
            (before[place], self.delta[r]) for place, r in self.numbering.list_outgoing_weights(q)
        ]
        passed = list(self.flow.errors_passed_back_by_plugins(q, self.row))
        symbols = ["Σ w_{qr} δ_{r}"] if onward or not passed else []
        symbols += [f"{'Σ ' * (len(passed) > 1)}back_{{q}}"] if passed else []
        numbers = [write.sum(write.product(*pair) for pair in onward), *map(write.factor, passed)]
        error = " + ".join(symbols), " + ".join(filter(None, numbers)) or "0"
        if layer.name in self.task.dropout:
            return _write_product_of_factors(("m_{q}", write.factor(self.kept[q])), error)
        return error

    def _write_hidden_delta(self, layer: NumberedLayer, q: int) -> Written:
        error = self._write_hidden_error(layer, q)
        if not layer.layer.heads:
            return error
        if (head := layer.layer.heads[0]).function is not None:
            return _write_product_of_factors(self._write_transfer_slope(layer, head, q), error)
        errors = self.flow.error[self.row, layer.units]
        outputs = computed(partial(head.transfer, layer.name), self.net[None, layer.units])[0]
        symbols, numbers = self._write_softmax_delta(outputs, errors, q - layer.units.start)
        return f"{symbols}, e_{{q}} = {error[0]}", numbers

    def _write_output_delta(
        self, layer: NumberedDense, index: int, head: Head, units: range, q: int
    ) -> Written:
        write, criterion, unit = self.write, self.task.criteria[index], q - units.start
        targets, outputs = self.step.targets[self.row, criterion.target.units], self.output[units]
        (errors, scale), misses = self.flow.loss_errors(index, self.row), targets - outputs
        if criterion.reads == "log_probability":
            deltas = errors - outputs * errors.sum()
            working = f"{write.factor(errors[unit])} − {write.product(outputs[unit], errors.sum())}"
            general = "e_{q} − o_{q} Σ e_{k}, e_{k} = −∂E/∂log(o_{k})", working
            return (
                self._write_error_as_difference(deltas, misses, scale, targets[unit], q) or general
            )
        if head.function is None:
            symbols, numbers = self._write_softmax_delta(outputs, errors, unit)
            return f"{symbols}, e_{{q}} = −∂E/∂o_{{q}}", numbers
        by = "net" if criterion.reads == "net" else "o"
        general = f"(−∂E/∂{by}_{{q}})", write.factor(errors[unit])
        error = self._write_error_as_difference(errors, misses, scale, targets[unit], q) or general
        if by == "net" or self.task.ignores_slope:
            return error
        return _write_product_of_factors(error, self._write_transfer_slope(layer, head, q))

    def _write_error_as_difference(
        self, errors: Floats, misses: Floats, scale: float, target: float, q: int
    ) -> Written | None:
        """Writes the error as k × (target − output), or returns None if it has another form."""
        for multiple in (scale, 2 * scale):
            if np.allclose(errors, multiple * misses, rtol=1e-4, atol=1e-6 * scale):
                numbers = f"({self.write.number(target)} − {self.write.factor(self.output[q])})"
                factor = "" if multiple == 1 else self.write.factor(multiple)
                return _write_product_of_factors((factor, factor), ("(d_{q} − o_{q})", numbers))
        return None

    def _write_softmax_delta(self, outputs: Floats, errors: Floats, unit: int) -> Written:
        factor, mean = self.write.factor, self.write.products(outputs, errors)
        numbers = f"{factor(outputs[unit])} × ({factor(errors[unit])} − ({mean}))"
        return "f(net_{q}) × (e_{q} − Σ f(net_{k}) e_{k})", numbers

    def _write_transfer_slope(self, layer: NumberedLayer, head: Head, q: int) -> Written:
        assert head.function is not None
        value = head.function.outputs["value"] if isinstance(head.function, Formula) else None
        if layer.name not in self.task.dropout and value in _SLOPES:
            template = _SLOPES[value]
            return template.format("o_{q}"), template.format(self.write.factor(self.output[q]))
        arguments: dict[str, Any] = {**self.transfer_arguments(layer, q), "x": self.net[[q]]}
        slope = head.function.evaluate("slope", **arguments)
        return "f'(net_{q})", self.write.factor(np.ravel(slope)[0])


def _make_transfer_variable_symbols(head: Head) -> dict[Node, str]:
    learned = {variable(f"setting:{name}"): f"{verbatim(name)}[q]" for name in head.learned}
    return {variable("x"): "net_{q}", **learned}


def _write_product_of_factors(*factors: Written) -> Written:
    sides = zip(*factors, strict=True)
    symbols, numbers = (" × ".join(map(bracket_sum, filter(None, side))) for side in sides)
    return symbols, numbers
