"""Permutation importance (Breiman, 2001): how far the loss rises when one input is shuffled."""

from dataclasses import replace

import numpy as np

from nnspec import scores
from nnspec.arrays import Floats
from nnspec.encoding import Decoded, Encoding, Output
from nnspec.engines.evaluator import Evaluator
from nnspec.graph import Operation
from nnspec.graph.builder import elementwise, join, part
from nnspec.model.answers import AnswerGraph
from nnspec.model.baselines import labelled_inputs, weights_of
from nnspec.model.parts import ModelParts
from nnspec.table import Table

WORK = 1e11  # multiplications that the shuffles may take, unless the rows would be too few
FEWEST_ROWS, MOST_ROWS, SHUFFLES = 200, 20_000, 5


def permutation_importance(model: ModelParts, table: Table) -> dict[str, Floats]:
    """Each input's rise in the loss at each shuffle, the largest mean first.

    The `table` has rows that `Model.labelled` gave, and a large one is sampled. The loss is the
    log loss of a class, and the squared error of a number or of a code that gives no probabilities.
    With several targets it is their mean, with each squared error as a share of its variance.
    """
    encoding, random, places = model.encoding, np.random.default_rng(0), _places(model.encoding)
    affordable = int(WORK / (len(places) * model.committee.members.size))
    if len(table) > (most := int(np.clip(affordable, FEWEST_ROWS, MOST_ROWS))):
        table = table.take(np.sort(random.choice(len(table), most, replace=False)))
    inputs, column = labelled_inputs(encoding, table), model.source.weight_column
    examples = inputs["actual"].shape[1]
    weights = weights_of(
        encoding, table, np.arange(len(table)), column if column and column in table else None
    )
    weights = np.ones(examples) if weights is None else scores.scaled(weights)
    shuffles = int(np.clip(affordable // examples, 1, SHUFFLES))

    # A vote's shares are too coarse for a log loss, so the members' mean outputs stand in.
    committee = replace(model.committee, voting=False)
    graph = AnswerGraph(model.network, committee, encoding.targets, encoding.units)
    terms = []
    for number, (target, decoded) in enumerate(zip(encoding.targets, graph.decoded, strict=True)):
        actual = part(encoding.actual, range(number, number + 1))
        spread = scores.spread(target, inputs["actual"][number], weights) / examples
        scale = spread if len(encoding.targets) > 1 and spread else 1.0
        terms.append(_loss(target, graph.units[number], decoded, actual, scale))
    evaluator = Evaluator({"loss": join("loss", terms)}, committee.members.dtype)
    compiled = evaluator.repays(examples * len(places) * shuffles, len(committee.members))
    forward = evaluator.forward(committee.weights, committee.votes, compiled)

    def loss() -> float:
        return float(np.mean(forward(inputs, None)["loss"] * weights))

    intact, rises = loss(), {}
    orders = [random.permutation(examples) for _ in range(shuffles)]
    for name, (kind, place) in places.items():
        values, losses = inputs[kind][place], []
        for order in orders:
            inputs[kind][place] = values[order]
            losses.append(loss())
        inputs[kind][place], rises[name] = values, np.array(losses) - intact
    return dict(sorted(rises.items(), key=lambda pair: -pair[1].mean()))


def _places(encoding: Encoding) -> dict[str, tuple[str, int]]:
    """Where each field, and each letter of a window, lies among the graph's inputs."""
    raw = encoding.raw
    letters = [f"{window.column}[{at:+}]" for window in raw.windows for at in window.offsets]
    names = {
        "numbers": [field.name for field in raw.number_fields],
        "codes": [*(field.name for field in raw.category_fields), *letters],
    }
    return {name: (kind, place) for kind, own in names.items() for place, name in enumerate(own)}


def _loss(
    target: Output, units: Operation, decoded: Decoded, actual: Operation, scale: float
) -> Operation:
    if decoded.strengths and decoded.extremes:
        given = scores.of_class(scores.probabilities(decoded.extremes, decoded.strengths), actual)
        return elementwise("log_loss", lambda chance: -np.log(chance), given)
    squared = scores.terms(target, units, decoded, actual)["squared"]
    return elementwise("squared", np.divide, squared, scale)
