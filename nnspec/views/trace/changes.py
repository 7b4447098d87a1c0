"""How one step changes the weights."""

from collections.abc import Iterator
from itertools import chain, starmap
from typing import Any

import numpy as np

from nnspec.engines.engine import AVERAGE
from nnspec.engines.update_rule import Update
from nnspec.formula import Formula, Node
from nnspec.formula.node import variable
from nnspec.formula.tracer import symbol
from nnspec.tracing.formulas import CURVATURE, RATE, STATE
from nnspec.tracing.optimisers import ScopedUpdate
from nnspec.views.maths import verbatim
from nnspec.views.numbering import NumberedDense, NumberedLayer, Weight
from nnspec.views.trace.blocks import Block, Calculation, Givens, Prose, WorkedTable
from nnspec.views.trace.elements import GroupWorkings, difference_formula
from nnspec.views.trace.flow import StepFlow, derive_by_setting
from nnspec.views.trace.grids import write_kernels
from nnspec.views.trace.moments import MomentWorkings
from nnspec.views.trace.notation import Notation, bracket_sum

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
    """Writes out how one step changes the weights, layer by layer."""

    def __init__(self, flow: StepFlow, write: Notation) -> None:
        self.flow, self.write, self.numbering = flow, write, flow.numbering
        self.task, self.step, self.optimiser = flow.task, flow.step, flow.task.optimiser
        assert flow.recording.plan.train.optimiser
        self.call = flow.recording.plan.train.optimiser
        self.groups: list[GroupWorkings] = []  # of an optimiser that takes whole arrays
        if isinstance(update := self.optimiser, ScopedUpdate):
            self.groups = [GroupWorkings(flow, write, update, n) for n in range(len(update.groups))]
        formula = self.optimiser.formula if isinstance(self.optimiser, Update) else None
        outputs = formula.outputs if isinstance(formula, Formula) else {}
        self.has_momentum = outputs == _MOMENTUM_RULE
        self.is_delta_rule = self.has_momentum or outputs == _DELTA_RULE
        self.formula = _add_weight_change_output(formula) if isinstance(formula, Formula) else None
        # Only the state that the formula reads again matters.
        variables = self.formula.variables if self.formula else ()
        self.state = [x for x in self.step.state_after if x in variables and x != CURVATURE]
        self.curvature = self.step.state_before.get(CURVATURE)

    def write_out(self) -> Iterator[Block]:
        if self.task.clip:
            yield self._tabulate_clipping(self.task.clip)
        if not self.groups:
            yield from self._tabulate_shared_state()
        if self.curvature is not None:
            yield Prose(
                "A weight's curvature h estimates the second derivative of the loss by it. It is "
                "passed back like the gradient, with every slope, weight and input squared, and "
                "is averaged over a sample of the training rows before an epoch begins."
            )
        for layer in reversed(self.numbering.layers):
            weights = self.numbering.weights(layer, self.write.limit)
            if free := [weight for weight in weights if self.task.free[weight.place]]:
                yield from self._tabulate_changes(layer, free)
                yield self._tabulate_new_weights(layer, free)
                yield from write_kernels(self.write, layer, self.step.after, is_given=False)
                if self.task.average:
                    yield self._tabulate_weight_averages(layer, free, 1 - self.task.average)
            elif layer.parameters and layer.name not in self.flow.moments:
                yield Prose(f"The weights of {layer.name} are frozen.")
            if layer.name in self.flow.moments:
                yield MomentWorkings(self.flow, self.write, layer).tabulate_running()

    def _tabulate_changes(self, layer: NumberedLayer, weights: list[Weight]) -> Iterator[Block]:
        formulas = list(dict.fromkeys(self._write_update_rule(layer, weight) for weight in weights))
        if self.groups:
            lines = [self._work_out_gradient(layer, weight) for weight in weights]
            yield WorkedTable(f"Gradients of {layer.name}", formulas, lines)
            for group in self.groups:
                yield from group.write_out(weights, self.call.name)
            return
        if self.curvature is not None:
            stated = [
                f"h({x.symbol}) = {self.write.number(self.curvature[x.place])}" for x in weights
            ]
            yield Givens(f"Curvatures in {layer.name}", stated)
        rule = self._work_out_delta_rule if self.is_delta_rule else self._work_out_update
        if not self.is_delta_rule:
            per_weight = [name for name in self.state if np.ndim(self.step.state_after[name])]
            formulas += self._write_equations([*per_weight, "change"])
        lines = [line for weight in weights for line in rule(layer, weight)]
        yield WorkedTable(f"Changes in {layer.name} ({self.call.name})", formulas, lines)

    def _tabulate_clipping(self, most: float) -> WorkedTable:
        write, flow = self.write, self.flow
        slopes = flow.replay.gradient[self.task.free]
        squares = write.sum(f"({write.number(slope)})²" for slope in slopes)
        ratio = f"min(1, {write.number(most)} / {write.number(flow.norm)})" if flow.norm else ""
        norm_line = write.line("norm", f"sqrt({squares})", flow.norm)
        lines = [norm_line, write.line("c", ratio, flow.clipping)]
        formulas = ["norm = sqrt(Σ (∂E/∂w)²)", "c = min(1, clip / norm)"]
        return WorkedTable("Clipping of the gradient", formulas, lines)

    def _tabulate_shared_state(self) -> Iterator[Block]:
        if isinstance(self.optimiser, Update):
            if shared := [name for name in self.state if not np.ndim(self.step.state_after[name])]:
                lines = [self._work_out_optimiser_state(name, "", 0, {}) for name in shared]
                formulas = self._write_equations(shared)
                yield WorkedTable("State that all the weights share", formulas, lines)
            return
        numbers = {name: x for name, x in self.step.state_after.items() if not np.ndim(x)}
        equations = [f"{verbatim(name)} = {self.write.number(x)}" for name, x in numbers.items()]
        yield Prose(f"{self.call.name} chooses the changes of all the weights together.")
        yield Givens("Its state afterwards", equations)

    def _write_update_rule(self, layer: NumberedLayer, weight: Weight) -> str:
        """Returns, in symbols, a weight's delta rule or, for other optimisers, its gradient."""
        total, term = "Σ " if len(self.step.rows) > 1 else "", "w_{pq}"
        if weight.setting:
            term = f"{verbatim(weight.setting)}[q]"
            pull = f"{'Σ ' if weight.units[1:] else total}e_{{q}} × ∂f/∂{term}"
        elif isinstance(layer, NumberedDense):
            pull = f"{total}δ_{{q}} o_{{p}}"
        else:
            term, result = "w", self.flow.name_result(layer)
            pull = f"Σ δ_{{q}} × ∂{result}_{{q}}/∂w"
        pull = f"c × {pull}" if self.task.clip else pull
        decays = any(self.task.penalties[x.name].decay for x in layer.parameters.values())
        is_bias = weight.units and weight.source is None and not weight.setting
        if self.task.weight_decays[weight.place] or (is_bias and decays):
            pull += f" − decay × {term}"
        if not self.is_delta_rule:
            return f"g({term}) = −{bracket_sum(pull)}"
        carried = f" + μ Δ{term}(t − 1)" if self.has_momentum else ""
        return f"Δ{term} = η {bracket_sum(pull)}{carried}"

    def _write_equations(self, outputs: list[str]) -> list[str]:
        """Returns the optimiser's equations for these outputs. A prime marks a new value."""
        if self.formula is None:
            return []
        symbols = {name: _primed_symbol(name) for name in self.state} | {"change": "Δw"}
        names: dict[Node, str] = {self.formula.outputs[name]: symbols[name] for name in self.state}
        names |= {variable("gradient"): "g", variable("weight"): "w", variable(CURVATURE): "h"}
        written = (self.write.equation(self.formula, x, names, symbols[x]) for x in outputs)
        return list(chain.from_iterable(written))

    def _write_negative_gradient(self, layer: NumberedLayer, weight: Weight) -> str:
        """Returns the arithmetic for minus a weight's gradient, or "" if it is too long."""
        write, text = self.write, self._write_loss_slope(layer, weight)
        if text and self.task.clip:
            text = f"{write.factor(self.flow.clipping)} × {bracket_sum(text)}"
        if text and (decay := self.task.weight_decays[weight.place]):
            text += f" − {write.product(decay, self.step.before[weight.place])}"
        return text

    def _write_loss_slope(self, layer: NumberedLayer, weight: Weight) -> str:
        """Returns the arithmetic for −∂loss/∂weight, as a sum over the batch's examples."""
        write, flow, rows = self.write, self.flow, range(len(self.step.rows))
        if not weight.units:
            factors = flow.chain_to_weight(layer, weight.place, write.limit)
            return write.chain_rule(*factors, has_more=len(rows) > write.limit)
        if weight.setting:
            slope = derive_by_setting(flow.head_of(layer, weight.units[0])[1], weight.setting)
            uses = [(layer, unit, row) for row in rows for unit in weight.units]
            slopes = (slope(**flow.transfer_arguments(*use))["slope"] for use in uses)
            return write.products(starmap(flow.unit_error, uses), slopes)
        deltas = flow.delta[:, layer.units[weight.units[0]]]
        if weight.source is None:
            return write.sum(map(write.factor, deltas))
        return write.products(deltas, flow.output[:, weight.source])

    def _learning_rate_at(self, place: int) -> float:
        return self.flow.rate * float(self.task.pace[place])

    def _work_out_delta_rule(self, layer: NumberedLayer, weight: Weight) -> Iterator[Calculation]:
        write, pull = self.write, self._write_negative_gradient(layer, weight)
        working = f"{write.factor(self._learning_rate_at(weight.place))} × {bracket_sum(pull)}"
        if self.has_momentum:
            last = _read_state(self.step.state_before[_LAST_CHANGE], weight.place)
            working += f" + {write.product(self.call.arguments['momentum'], last)}"
        change = self.flow.weight_change(weight.place)
        yield write.line(f"Δ{weight.symbol}", pull and working, change)

    def _work_out_gradient(self, layer: NumberedLayer, weight: Weight) -> Calculation:
        pull, value = self._write_negative_gradient(layer, weight), self.flow.gradient[weight.place]
        return self.write.line(f"g({weight.symbol})", pull and f"−({pull})", value)

    def _work_out_update(self, layer: NumberedLayer, weight: Weight) -> Iterator[Calculation]:
        write, place, working = self.write, weight.place, ""
        yield self._work_out_gradient(layer, weight)
        if self.formula:
            values = {"weight": self.step.before[place], "gradient": self.flow.gradient[place]}
            values |= {} if self.curvature is None else {CURVATURE: self.curvature[place]}
            for name in self.state:
                if np.ndim(self.step.state_after[name]):
                    yield self._work_out_optimiser_state(name, f"({weight.symbol})", place, values)
            working = self._substitute_numbers("change", place, values)
        yield write.line(f"Δ{weight.symbol}", working, self.flow.weight_change(weight.place))

    def _work_out_optimiser_state(
        self, name: str, owner: str, place: int, values: dict[str, Any]
    ) -> Calculation:
        after = _read_state(self.step.state_after[name], place)
        working = self._substitute_numbers(name, place, values)
        return self.write.line(_primed_symbol(name) + owner, working, after)

    def _substitute_numbers(self, output: str, place: int, values: dict[str, Any]) -> str:
        assert self.formula
        known = {name: _read_state(self.step.state_before[name], place) for name in self.state}
        known |= {"weight": 0.0, "gradient": 0.0, "loss": self.step.loss}
        known[RATE] = self._learning_rate_at(place)
        worked = [self.formula.outputs[name] for name in self.state]
        return self.write.fill_in(self.formula, output, known | values, worked)

    def _tabulate_new_weights(self, layer: NumberedLayer, weights: list[Weight]) -> WorkedTable:
        write, formulas, lines = self.write, [], []
        for weight in weights:
            place, formula = weight.place, "w ← w + Δw"
            terms = self.step.before[place], self.flow.weight_change(weight.place)
            working = " + ".join(map(write.factor, terms))
            if pull := self.flow.pulls[place]:
                formula = "w ← max(0, w + Δw − pull) + min(0, w + Δw + pull), pull = η × l1"
                is_positive = self.flow.weights_before_l1[place] > 0
                side, sign = ("max", "−") if is_positive else ("min", "+")
                working = f"{side}(0, {working} {sign} {write.number(pull)})"
            formulas.append(formula)
            if (signs := self.task.signs) is not None and signs[place]:
                side, barred = ("max", "negative") if signs[place] > 0 else ("min", "positive")
                formulas.append(f"w ← {side}(0, w), where monotone lets no w be {barred}")
                working = f"{side}(0, {working})"
            lines.append(write.line(weight.symbol, working, self.step.after[place]))
        return WorkedTable(f"New weights of {layer.name}", list(dict.fromkeys(formulas)), lines)

    def _tabulate_weight_averages(
        self, layer: NumberedLayer, weights: list[Weight], share: float
    ) -> WorkedTable:
        write, step, lines = self.write, self.step, []
        for weight in weights:
            mean = write.factor(step.state_before[AVERAGE][weight.place])
            gap = f"({write.factor(step.after[weight.place])} − {mean})"
            working, new = f"{mean} + {write.number(share)} × {gap}", step.state_after[AVERAGE]
            lines.append(write.line(f"average({weight.symbol})", working, new[weight.place]))
        formula = f"average ← average + {write.number(share)} × (w − average)"
        return WorkedTable(f"Running means of the weights of {layer.name}", [formula], lines)


def _add_weight_change_output(formula: Formula) -> Formula:
    step = difference_formula(formula.outputs["weight"], variable("weight"))
    return Formula({**formula.outputs, "change": step}, formula.settings)


def _primed_symbol(name: str) -> str:
    return f"{verbatim(name.removeprefix(STATE))}'"


def _read_state(state: Any, place: int) -> float:
    return float(state[place] if np.ndim(state) else state)
