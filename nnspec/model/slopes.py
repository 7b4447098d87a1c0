"""The derivative of each row's answer by each number among the inputs, in the user's units."""

from dataclasses import replace

import numpy as np

from nnspec.arrays import Floats
from nnspec.committee import ALONE
from nnspec.diagnostics import error
from nnspec.encoding import Output
from nnspec.graph import Graph, Operation
from nnspec.graph import operations as op
from nnspec.graph.builder import indicate, zeros
from nnspec.graph.gradients import gradients
from nnspec.model.answered import Answered, refuse_windows, stems
from nnspec.model.answers import AnswerGraph
from nnspec.model.parts import ModelParts
from nnspec.model.predictions import Prediction


class Slopes:
    """Called with a chunk of answered rows, it gives the columns `slope_COLUMN`.

    A vote has no slope, so the members' mean outputs stand in for it.
    """

    def __init__(self, model: ModelParts) -> None:
        self.model, encoding = model, model.encoding
        refuse_windows(encoding, "slopes")
        if not encoding.raw.number_fields:
            message = "only a number has a slope, and the model's inputs are all categories"
            raise error("no-numbers", message, help="`model.explain` gives their effects")
        member = AnswerGraph(model.network, ALONE, encoding.targets, encoding.units)
        self._graphs = list(map(self._graph, encoding.targets, member.units))

    def __call__(self, block: Answered) -> list[Prediction]:
        encoding, committee = self.model.encoding, self.model.committee
        inputs, columns = encoding.raw.read(block.fields, None), list[tuple[str, Floats]]()
        weights = committee.weights.astype(np.float64)
        for number, stem in enumerate(stems("slope", encoding.targets)):
            choices = block.choices(number)
            given = inputs | {"choice": [choices]}
            slopes = self._graphs[number](given, None, weights, committee.votes)["slopes"]
            slopes = np.where(np.isnan(inputs["numbers"]) | (choices < 0), np.nan, slopes)
            titles = (f"{stem}_{field.name}" for field in encoding.raw.number_fields)
            columns += zip(titles, slopes, strict=True)
        return block.titled(columns)

    def _graph(self, target: Output, units: Operation) -> Graph:
        """Goes back through the decoder from the members' mean, and then through each member."""
        committee, mean = self.model.committee, op.Input("mean", units.size, double=True)
        decoded = target.decoder.decode(target.name, mean)
        levels = decoded.strengths or decoded.value
        chosen = indicate("chosen", op.Input("choice", 1), range(levels.size))
        by_mean = _gradient(levels, chosen, mean)
        pooled = committee.mean("mean", units)
        seed = op.rewritten([by_mean], lambda each: pooled if each is mean else each)[by_mean]
        count = len(self.model.encoding.raw.number_fields)
        numbers = Graph({"units": units}).inputs.get("numbers")
        if numbers is None:  # no layer reads a number
            return Graph({"slopes": zeros(count)})
        return Graph({"slopes": committee.mean("slopes", _gradient(units, seed, numbers))})


def _gradient(output: Operation, seed: Operation, source: Operation) -> Operation:
    def held(each: Operation) -> Operation:
        is_choice = isinstance(each, op.Reduce) and each.reduction == "argmax"
        return replace(each, detached=True) if is_choice or isinstance(each, op.Row) else each

    smooth = op.rewritten([output], held)[output]
    return gradients(smooth, seed, source).get(source) or zeros(source.size)
