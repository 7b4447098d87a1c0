"""How one step changes the weights."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from nnspec.engines.engine import AVERAGE
from nnspec.engines.update_rule import Update
from nnspec.formula import Formula, Node
from nnspec.formula.node import variable
from nnspec.formula.tracer import symbol
from nnspec.tensors import ScopedUpdate
from nnspec.tracing import RATE, STATE
from nnspec.views.maths import verbatim
from nnspec.views.numbering import NumberedDense, NumberedLayer, Weight
from nnspec.views.trace.blocks import Block, Calculation, Givens, Prose, WorkedTable
from nnspec.views.trace.elements import change
from nnspec.views.trace.flow import StepValues, derive_by_setting
from nnspec.views.trace.notation import Notation, bracket_sum
from nnspec.views.trace.scoped import ArrayUpdateWorkings

# The new weights that textbooks write with deltas. Any other is shown by its own traced formula.
_DESCENT = symbol(RATE) * symbol("gradient")
_LAST_CHANGE, _MOMENTUM = f"{STATE}change", "setting:momentum"
_CHANGE_WITH_MOMENTUM = symbol(_MOMENTUM) * symbol(_LAST_CHANGE) - _DESCENT
_DELTA_RULE = {"weight": (symbol("weight") - _DESCENT).node}
_MOMENTUM_RULE = {
    "weight": (symbol("weight") + _CHANGE_WITH_MOMENTUM).node,
    _LAST_CHANGE: _CHANGE_WITH_MOMENTUM.node,
}


class UpdateWorkings:
    def __init__(self, flow: StepValues, write: Notation) -> None:
        self.flow, self.write, self.numbering = flow, write, flow.numbering
        self.task, self.step, self.optimiser = flow.task, flow.step, flow.task.optimiser
        assert flow.recording.plan.train.optimiser
        self.call = flow.recording.plan.train.optimiser
        is_scoped = isinstance(self.optimiser, ScopedUpdate)
        self.scoped = ArrayUpdateWorkings(flow, write) if is_scoped else None
        formula = self.optimiser.formula if isinstance(self.optimiser, Update) else None
        outputs = formula.outputs if isinstance(formula, Formula) else {}
        self.has_momentum = outputs == _MOMENTUM_RULE
        self.is_delta_rule = self.has_momentum or outputs == _DELTA_RULE
        self.formula = _with_change(formula) if isinstance(formula, Formula) else None
        # Only the state that the formula reads again matters.
        self.state = [
            x for x in self.step.state_after if self.formula and x in self.formula.variables
        ]

    def blocks(self) -> Iterator[Block]:
        if self.task.clip:
            yield self._clipping(self.task.clip)
        if not self.scoped:
            yield from self._shared_state()
        for layer in reversed(self.numbering.layers):
            weights = self.numbering.weights(layer, self.write.limit)
            if free := [weight for weight in weights if self.task.free[weight.place]]:
                yield from self._changes(layer, free)
                yield self._new_weights(layer, free)
                if self.task.average:
                    yield self._averages(layer, free, 1 - self.task.average)
            elif layer.parameters:
                yield Prose(f"The weights of {layer.name} are frozen.")

    def _changes(self, layer: NumberedLayer, weights: list[Weight]) -> Iterator[Block]:
        formulas = list(dict.fromkeys(self._formula(layer, weight) for weight in weights))
        if self.scoped:
            lines = [self._gradient(layer, weight) for weight in weights]
            yield WorkedTable(f"Gradients of {layer.name}", formulas, lines)
            yield from self.scoped.blocks(weights, self.call.name)
            return
        rule = self._by_deltas if self.is_delta_rule else self._by_gradient
        if not self.is_delta_rule:
            own = [name for name in self.state if np.ndim(self.step.state_after[name])]
            formulas += self._equations([*own, "change"])
        lines = [line for weight in weights for line in rule(layer, weight)]
        yield WorkedTable(f"Changes in {layer.name} ({self.call.name})", formulas, lines)

    def _clipping(self, most: float) -> WorkedTable:
        write, flow = self.write, self.flow
        slopes = flow.replay.gradient[self.task.free]
        squares = write.sum(f"({write.number(slope)})²" for slope in slopes)
        ratio = f"min(1, {write.number(most)} / {write.number(flow.norm)})" if flow.norm else ""
        lines = [
            write.line("norm", f"sqrt({squares})", flow.norm),
            write.line("c", ratio, flow.clipping),
        ]
        formulas = ["norm = sqrt(Σ (∂E/∂w)²)", "c = min(1, clip / norm)"]
        return WorkedTable("Clipping of the gradient", formulas, lines)

    def _shared_state(self) -> Iterator[Block]:
        if isinstance(self.optimiser, Update):
            if shared := [name for name in self.state if not np.ndim(self.step.state_after[name])]:
                lines = [self._state_line(name, "", 0, {}) for name in shared]
                formulas = self._equations(shared)
                yield WorkedTable("State that all the weights share", formulas, lines)
            return
        numbers = {name: x for name, x in self.step.state_after.items() if not np.ndim(x)}
        equations = [f"{verbatim(name)} = {self.write.number(x)}" for name, x in numbers.items()]
        yield Prose(f"{self.call.name} chooses the changes of all the weights together.")
        yield Givens("Its state afterwards", equations)

    def _formula(self, layer: NumberedLayer, weight: Weight) -> str:
        """The gradient or the delta rule, for this kind of weight. A bias shares a connection's."""
        total, own = "Σ " if len(self.step.rows) > 1 else "", "w_{pq}"
        if weight.setting:
            own = f"{verbatim(weight.setting)}[q]"
            pull = f"{total}e_{{q}} × ∂f/∂{own}"
        elif isinstance(layer, NumberedDense):
            pull = f"{total}δ_{{q}} o_{{p}}"
        else:
            own, result = "w", "f" if layer.name in self.task.dropout else "o"
            pull = f"Σ δ_{{q}} × ∂{result}_{{q}}/∂w"
        pull = f"c × {pull}" if self.task.clip else pull
        decays = any(self.task.penalties[each.name].decay for each in layer.parameters.values())
        is_bias = weight.unit is not None and weight.source is None and not weight.setting
        if self.task.decays[weight.place] or (is_bias and decays):
            pull += f" − decay × {own}"
        if not self.is_delta_rule:
            return f"g({own}) = −{bracket_sum(pull)}"
        carried = f" + μ Δ{own}(t − 1)" if self.has_momentum else ""
        return f"Δ{own} = η {bracket_sum(pull)}{carried}"

    def _equations(self, outputs: list[str]) -> list[str]:
        """Writes these outputs in symbols, where a prime marks a new value."""
        if self.formula is None:
            return []
        symbols = {name: _primed(name) for name in self.state} | {"change": "Δw"}
        names: dict[Node, str] = {self.formula.outputs[name]: symbols[name] for name in self.state}
        names |= {variable("gradient"): "g", variable("weight"): "w"}
        return [
            equation
            for name in outputs
            for equation in self.write.symbolic(self.formula, name, names, symbols[name])
        ]

    def _pull(self, layer: NumberedLayer, weight: Weight) -> str:
        """Minus the gradient, written out unless it goes through a large plugin layer."""
        write, text = self.write, self._by_loss(layer, weight)
        if text and self.task.clip:
            text = f"{write.factor(self.flow.clipping)} × {bracket_sum(text)}"
        if text and (decay := self.task.decays[weight.place]):
            text += f" − {write.product(decay, self.step.before[weight.place])}"
        return text

    def _by_loss(self, layer: NumberedLayer, weight: Weight) -> str:
        """Minus the loss's slope by a weight, as a sum over the batch."""
        write, flow, unit = self.write, self.flow, weight.unit
        if unit is None or not isinstance(layer, NumberedDense):
            return self._through_plugin(layer, weight.place)
        if weight.setting:
            slope = derive_by_setting(flow.head_of(layer, unit)[1], weight.setting)
            rows = range(len(self.step.rows))
            errors = (flow.unit_error(layer, unit, row) for row in rows)
            slopes = (slope(**flow.arguments(layer, unit, row))["slope"] for row in rows)
            return write.products(errors, slopes)
        deltas = flow.delta[:, layer.units[unit]]
        if weight.source is None:
            return write.sum(map(write.factor, deltas))
        return write.products(deltas, flow.output[:, weight.source])

    def _through_plugin(self, layer: NumberedLayer, place: int) -> str:
        write, flow, rows = self.write, self.flow, range(len(self.step.rows))
        parameter = next(each for each in layer.parameters.values() if place < each.stop)
        terms: list[str] = []
        for row in rows[: write.limit]:
            if (slopes := flow.slopes(layer, row)) is None:
                return ""
            own = slopes[parameter.name][place - parameter.start]
            terms += write.chained(flow.delta[row, layer.units], own)
        return write.sum(chain(terms or ["0"], ["…"] * (len(rows) > write.limit)))

    def _rate(self, place: int) -> float:
        return self.flow.rate * float(self.task.pace[place])

    def _by_deltas(self, layer: NumberedLayer, weight: Weight) -> Iterator[Calculation]:
        write, pull = self.write, self._pull(layer, weight)
        working = f"{write.factor(self._rate(weight.place))} × {bracket_sum(pull)}"
        if self.has_momentum:
            last = _at(self.step.state_before[_LAST_CHANGE], weight.place)
            working += f" + {write.product(self.call.arguments['momentum'], last)}"
        yield write.line(f"Δ{weight.symbol}", pull and working, self._change(weight))

    def _gradient(self, layer: NumberedLayer, weight: Weight) -> Calculation:
        pull, value = self._pull(layer, weight), self.flow.gradient[weight.place]
        return self.write.line(f"g({weight.symbol})", pull and f"−({pull})", value)

    def _by_gradient(self, layer: NumberedLayer, weight: Weight) -> Iterator[Calculation]:
        write, place, working = self.write, weight.place, ""
        yield self._gradient(layer, weight)
        if self.formula:
            values = {"weight": self.step.before[place], "gradient": self.flow.gradient[place]}
            for name in self.state:
                if np.ndim(self.step.state_after[name]):
                    yield self._state_line(name, f"({weight.symbol})", place, values)
            working = self._filled("change", place, values)
        yield write.line(f"Δ{weight.symbol}", working, self._change(weight))

    def _state_line(self, name: str, owner: str, place: int, values: dict[str, Any]) -> Calculation:
        after = _at(self.step.state_after[name], place)
        return self.write.line(_primed(name) + owner, self._filled(name, place, values), after)

    def _filled(self, output: str, place: int, values: dict[str, Any]) -> str:
        assert self.formula
        known = {name: _at(self.step.state_before[name], place) for name in self.state}
        known |= {"weight": 0.0, "gradient": 0.0, "loss": self.step.loss, RATE: self._rate(place)}
        worked = [self.formula.outputs[name] for name in self.state]
        return self.write.filled(self.formula, output, known | values, worked)

    def _change(self, weight: Weight) -> float:
        return float(self.flow.unpulled[weight.place] - self.flow.weights[weight.place])

    def _new_weights(self, layer: NumberedLayer, weights: list[Weight]) -> WorkedTable:
        write, formulas, lines = self.write, [], []
        for weight in weights:
            place, formula = weight.place, "w ← w + Δw"
            working = " + ".join(map(write.factor, (self.step.before[place], self._change(weight))))
            if pull := self.flow.pulls[place]:
                formula = "w ← max(0, w + Δw − pull) + min(0, w + Δw + pull), pull = η × l1"
                side, sign = ("max", "−") if self.flow.unpulled[place] > 0 else ("min", "+")
                working = f"{side}(0, {working} {sign} {write.number(pull)})"
            formulas.append(formula)
            lines.append(write.line(weight.symbol, working, self.step.after[place]))
        return WorkedTable(f"New weights of {layer.name}", list(dict.fromkeys(formulas)), lines)

    def _averages(self, layer: NumberedLayer, weights: list[Weight], share: float) -> WorkedTable:
        write, step, lines = self.write, self.step, []
        for weight in weights:
            mean = write.factor(step.state_before[AVERAGE][weight.place])
            gap = f"({write.factor(step.after[weight.place])} − {mean})"
            working, new = f"{mean} + {write.number(share)} × {gap}", step.state_after[AVERAGE]
            lines.append(write.line(f"average({weight.symbol})", working, new[weight.place]))
        formula = f"average ← average + {write.number(share)} × (w − average)"
        return WorkedTable(f"Running means of the weights of {layer.name}", [formula], lines)


def _with_change(formula: Formula) -> Formula:
    """Adds the output `change`, which is the new weight less the old."""
    step = change(formula.outputs["weight"], variable("weight"))
    return Formula({**formula.outputs, "change": step}, formula.settings)


def _primed(name: str) -> str:
    return f"{verbatim(name.removeprefix(STATE))}'"


def _at(state: Any, place: int) -> float:
    return float(state[place] if np.ndim(state) else state)
