"""How one step changes the weights."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nnspec.arrays import Floats
from nnspec.engines import Step
from nnspec.engines.update_rule import Update
from nnspec.formula import Formula, Node
from nnspec.formula.node import apply, variable
from nnspec.formula.tracer import symbol
from nnspec.protocols import OptimiserTraits
from nnspec.report.trace.document import Block, Givens, Line, Prose, WorkedTable
from nnspec.report.trace.notation import Notation, bracketed
from nnspec.report.trace.numbering import Numbering, Placed, Weight
from nnspec.tracing import RATE, STATE
from nnspec.training.recording import Recording

# The new weights that textbooks write with deltas. Any other is shown by its own traced formula.
_DESCENT = symbol(RATE) * symbol("gradient")
_LAST_CHANGE, _MOMENTUM = f"{STATE}change", "setting:momentum"
_CHANGE_WITH_MOMENTUM = symbol(_MOMENTUM) * symbol(_LAST_CHANGE) - _DESCENT
_DELTA_RULE = {"weight": (symbol("weight") - _DESCENT).node}
_MOMENTUM_RULE = {
    "weight": (symbol("weight") + _CHANGE_WITH_MOMENTUM).node,
    _LAST_CHANGE: _CHANGE_WITH_MOMENTUM.node,
}


class Changes:
    def __init__(
        self, recording: Recording, numbering: Numbering, write: Notation, step: Step
    ) -> None:
        self.recording, self.numbering, self.write, self.step = recording, numbering, write, step
        self.task, self.optimiser = recording.task, recording.task.optimiser
        assert recording.plan.train.optimiser
        self.call = recording.plan.train.optimiser
        formula = self.optimiser.formula if isinstance(self.optimiser, Update) else None
        outputs = formula.outputs if isinstance(formula, Formula) else {}
        self.has_momentum = outputs == _MOMENTUM_RULE
        self.is_delta_rule = self.has_momentum or outputs == _DELTA_RULE
        self.formula = _with_change(formula) if isinstance(formula, Formula) else None
        # Only the state that the formula reads again matters.
        self.state = [
            name for name in step.state_after if self.formula and name in self.formula.variables
        ]

    def blocks(self) -> Iterator[Block]:
        yield from self._shared_state()
        for layer in reversed(self.numbering.layers):
            weights = self.numbering.weights(layer, self.write.limit)
            free = [weight for weight in weights if self.task.free[weight.place]]
            if not free:
                yield Prose(f"The weights of {layer.name} are frozen.")
                continue
            rule = self._by_deltas if self.is_delta_rule else self._by_gradient
            lines = [line for weight in free for line in rule(layer, weight)]
            caption = f"Changes in {layer.name} ({self.call.name})"
            yield WorkedTable(caption, self._formulas(), lines)
            lines = [self._new_weight(weight) for weight in free]
            yield WorkedTable(f"New weights of {layer.name}", ["w ← w + Δw"], lines)

    def _shared_state(self) -> Iterator[Block]:
        if isinstance(self.optimiser, Update):
            if shared := [name for name in self.state if not np.ndim(self.step.state_after[name])]:
                lines = [self._state_line(name, "", 0, {}) for name in shared]
                formulas = self._equations(shared)
                yield WorkedTable("State that all the weights share", formulas, lines)
            return
        numbers = {name: x for name, x in self.step.state_after.items() if not np.ndim(x)}
        equations = [f"{name} = {self.write.number(x)}" for name, x in numbers.items()]
        yield Prose(f"{self.call.name} chooses the changes of all the weights together.")
        yield Givens("Its state afterwards", equations)

    def _formulas(self) -> list[str]:
        total = "Σ " if len(self.step.rows) > 1 else ""
        pull = f"{total}δ_{{q}} o_{{p}}" + (" − decay × w_{pq}" if self.task.decays.any() else "")
        if self.is_delta_rule:
            carried = " + μ Δw_{pq}(t − 1)" if self.has_momentum else ""
            return [f"Δw_{{pq}} = η {bracketed(pull)}{carried}"]
        own = [name for name in self.state if np.ndim(self.step.state_after[name])]
        return [f"g(w_{{pq}}) = −{bracketed(pull)}", *self._equations([*own, "change"])]

    def _equations(self, outputs: list[str]) -> list[str]:
        """Writes these outputs in symbols, where a prime marks a new value."""
        if self.formula is None:
            return []
        symbols = {name: f"{name.removeprefix(STATE)}'" for name in self.state} | {"change": "Δw"}
        names: dict[Node, str] = {self.formula.outputs[name]: symbols[name] for name in self.state}
        names |= {variable("gradient"): "g", variable("weight"): "w"}
        return [
            equation
            for name in outputs
            for equation in self.write.symbolic(self.formula, name, names, symbols[name])
        ]

    def _pull(self, layer: Placed, weight: Weight) -> tuple[str, float]:
        """Minus the gradient, written and as a number."""
        write, deltas = self.write, self.step.layers[layer.name].delta[:, weight.unit]
        if weight.source is None:
            return write.sum(map(write.factor, deltas)), float(deltas.sum())
        carried = self._outputs(weight.source)
        text, value = write.products(deltas, carried), float(deltas @ carried)
        if decay := self.task.penalties[f"{layer.name}.weights"].decay:
            old = self.step.before[weight.place]
            return f"{text} − {write.product(decay, old)}", value - decay * float(old)
        return text, value

    def _outputs(self, number: int) -> Floats:
        for layer in self.numbering.layers:
            if number in layer.units:
                return self.step.layers[layer.name].output[:, number - layer.units.start]
        return self.step.inputs[:, number - 1]

    def _rate(self, place: int) -> float:
        rate = OptimiserTraits.of(self.optimiser).rate or 0
        return rate * float(self.task.pace[place]) * self.step.rate_factor

    def _by_deltas(self, layer: Placed, weight: Weight) -> Iterator[Line]:
        write, pull = self.write, self._pull(layer, weight)[0]
        working = f"{write.factor(self._rate(weight.place))} × {bracketed(pull)}"
        if self.has_momentum:
            last = _at(self.step.state_before[_LAST_CHANGE], weight.place)
            working += f" + {write.product(self.call.arguments['momentum'], last)}"
        yield write.line(f"Δ{weight.symbol}", working, self._change(weight))

    def _by_gradient(self, layer: Placed, weight: Weight) -> Iterator[Line]:
        write, place, working = self.write, weight.place, ""
        text, pull = self._pull(layer, weight)
        yield write.line(f"g({weight.symbol})", f"−({text})", -pull)
        if self.formula:
            values = {"weight": self.step.before[place], "gradient": -pull}
            for name in self.state:
                if np.ndim(self.step.state_after[name]):
                    yield self._state_line(name, f"({weight.symbol})", place, values)
            working = self._filled("change", place, values)
        yield write.line(f"Δ{weight.symbol}", working, self._change(weight))

    def _state_line(self, name: str, owner: str, place: int, values: dict[str, Any]) -> Line:
        after = _at(self.step.state_after[name], place)
        primed = f"{name.removeprefix(STATE)}'{owner}"
        return self.write.line(primed, self._filled(name, place, values), after)

    def _filled(self, output: str, place: int, values: dict[str, Any]) -> str:
        assert self.formula
        known = {name: _at(self.step.state_before[name], place) for name in self.state}
        known |= {"weight": 0.0, "gradient": 0.0, "loss": self.step.loss, RATE: self._rate(place)}
        worked = [self.formula.outputs[name] for name in self.state]
        return self.write.filled(self.formula, output, known | values, worked)

    def _change(self, weight: Weight) -> float:
        return float(self.step.after[weight.place]) - float(self.step.before[weight.place])

    def _new_weight(self, weight: Weight) -> Line:
        terms = self.step.before[weight.place], self._change(weight)
        working = " + ".join(map(self.write.factor, terms))
        return self.write.line(weight.symbol, working, self.step.after[weight.place])


def _with_change(formula: Formula) -> Formula:
    """Adds the output `change`, which is the new weight less the old."""
    new, old = formula.outputs["weight"], variable("weight")
    change = apply("subtract", new, old)
    if new.operation in ("add", "subtract") and new.arguments[0] is old:
        step = new.arguments[1]
        change = step if new.operation == "add" else apply("negative", step)
    return Formula({**formula.outputs, "change": change}, formula.settings)


def _at(state: Any, place: int) -> float:
    return float(state[place] if np.ndim(state) else state)
