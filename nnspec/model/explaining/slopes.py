"""The derivative of each row's answer by each number that the model reads, in the user's units."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from nnspec.arrays import Floats
from nnspec.dataset.derived import count_lag_steps, evaluate_formula, operand_values
from nnspec.diagnostics import error
from nnspec.encoding import Output
from nnspec.engines.runner import Runner
from nnspec.formula import Formula
from nnspec.formula.derivative import derivative
from nnspec.formula.node import Node, as_number, constant, substitute, walk
from nnspec.formula.tracer import Tracer, symbol
from nnspec.graph import Graph, Operation
from nnspec.graph import operations as op
from nnspec.graph.builder import elementwise, indicate, zeros
from nnspec.graph.gradients import gradients
from nnspec.model.factors import IndependentInputs
from nnspec.model.parts import ModelParts
from nnspec.model.predicting.predictions import (
    Answered,
    Prediction,
    make_title_prefixes,
    refuse_windowed_model,
)
from nnspec.plan import Calculated, Derived, MadeColumn
from nnspec.table import Table


class SlopeColumns:
    """Makes the columns `slope_COLUMN`: each row's derivative of its answer by each number.

    A vote has no slope, so the members' mean outputs stand in for it.
    """

    def __init__(self, model: ModelParts) -> None:
        self.model, encoding = model, model.encoding
        refuse_windowed_model(encoding, "slopes")
        if not encoding.raw.number_fields:
            message = "only a number has a slope, and the model's inputs are all categories"
            raise error("no-numbers", message, help="`model.explain` gives their effects")
        self._runners = list(
            map(self._build_slope_runner, encoding.targets, model.member_graph.units)
        )
        lineage = model.source.lineage.of(field.name for field in encoding.raw.number_fields)
        self._made = [made for made in lineage.derived if not count_lag_steps(made)]
        calculated = (made for made in self._made if isinstance(made, Calculated))
        self._formulas = {made.name: _differentiate_made_column(made) for made in calculated}
        factors = IndependentInputs(encoding, model.source.data.derived).names
        self._names = list(dict.fromkeys([*factors, *lineage.origins(factors, present=True)]))

    def __call__(self, block: Answered) -> list[Prediction]:
        encoding, committee = self.model.encoding, self.model.committee
        inputs, columns = encoding.raw.read(block.fields, None), list[tuple[str, Floats]]()
        weights = committee.weights.astype(np.float64)
        for number, stem in enumerate(make_title_prefixes("slope", encoding.targets)):
            choices = block.choices(number)
            given = inputs | {"choice": [choices]}
            slopes = self._runners[number](given, None, weights, committee.votes)["slopes"]
            totals = self._apply_chain_rule(block.fields, slopes)
            for name in (name for name in self._names if name in totals):
                is_blank = block.fields[name].missing | (choices < 0)
                columns.append((f"{stem}_{name}", np.where(is_blank, np.nan, totals[name])))
        return block.titled(columns)

    def _apply_chain_rule(self, table: Table, by_input: Floats) -> Mapping[str, Floats]:
        """Returns the answer's derivative by each column, through made columns to their sources."""
        names = (field.name for field in self.model.encoding.raw.number_fields)
        totals = dict(zip(names, by_input, strict=True))
        for made in (made for made in reversed(self._made) if made.name in totals):
            is_flat = table[made.name].missing | (totals[made.name] == 0)
            for source, slope in self._slopes_by_source(table, made):
                passed = totals[made.name] * np.where(is_flat, 0, slope)
                totals[source] = totals.get(source, 0) + passed
        return totals

    def _slopes_by_source(
        self, table: Table, made: MadeColumn
    ) -> Iterator[tuple[str, Floats | float]]:
        """Yields each number column that a made column reads, with the derivative by it."""
        if isinstance(made, Calculated):
            operands = [operand_values(x, table[x.column]) for x in made.operands]
            for operand, formula in zip(made.operands, self._formulas[made.name], strict=True):
                if operand.label is None and operand.part is None:
                    yield operand.column, evaluate_formula(formula, operands)
            return
        assert isinstance(made, Derived)  # no number is made from a cross
        yield made.source, 1
        for other in self.model.source.data.derived if made.operation == "change" else ():
            if count_lag_steps(other) == 1 and other.sources == made.sources:
                yield other.name, -1

    def _build_slope_runner(self, target: Output, units: Operation) -> Runner:
        """Builds the runner that gives the derivative of a target's answer by each input number."""
        committee, mean = self.model.committee, op.Input("mean", units.size, double=True)
        measures = target.build_measures(self.model.encoding.raw)
        decoded = target.decode(mean, measures)
        levels = decoded.strengths or decoded.value
        chosen = indicate("chosen", op.Input("choice", 1), range(levels.size))
        by_mean = _build_gradient(levels, chosen, mean)
        pooled = committee.mean("mean", units)
        seed = op.rewritten([by_mean], lambda step: pooled if step is mean else step)[by_mean]
        count = len(self.model.encoding.raw.number_fields)
        numbers = Graph({"units": units}).inputs.get("numbers")
        if numbers is None:  # no layer reads a number
            return Runner({"slopes": zeros(count)})
        slopes = committee.mean("slopes", _build_gradient(units, seed, numbers))
        if measures:  # the earlier values set the answer's scale too
            direct = _build_gradient(levels, chosen, numbers)
            direct = op.rewritten([direct], lambda step: pooled if step is mean else step)[direct]
            slopes = elementwise("slopes", np.add, slopes, direct)
        return Runner({"slopes": slopes})


def _differentiate_made_column(made: Calculated) -> list[Formula]:
    """Returns a formula for the made column's derivative with respect to each of its operands."""
    outputs = Formula.from_json(made.formula).outputs
    value = outputs["value"]
    while rounding := next(filter(_rounds_to_milliseconds, walk([value])), None):
        value = substitute(value, {rounding: rounding.arguments[0]})
    slopes = (derivative(Tracer(value), symbol(f"x{n}")) for n in range(len(made.operands)))
    return [Formula({"value": as_number(slope.node), "gap": outputs["gap"]}) for slope in slopes]


def _rounds_to_milliseconds(node: Node) -> bool:
    """Tells whether the node rounds days to milliseconds: floor(days × 86,400,000 + 0.5)."""
    terms = node.arguments[0].arguments if node.operation == "floor" else ()
    return any(constant(86_400_000) in term.arguments for term in terms)


def _build_gradient(output: Operation, seed: Operation, source: Operation) -> Operation:
    def detach_choices(step: Operation) -> Operation:
        is_choice = isinstance(step, op.Reduce) and step.reduction == "argmax"
        return replace(step, detached=True) if is_choice or isinstance(step, op.Row) else step

    smooth = op.rewritten([output], detach_choices)[output]
    return gradients(smooth, seed, source).get(source) or zeros(source.size)
