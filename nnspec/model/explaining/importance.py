"""Permutation importance (Breiman, 2001): how far the loss rises when one input is shuffled."""

from dataclasses import replace

import numpy as np

from nnspec.arrays import Floats
from nnspec.encoding import Decoded, Output
from nnspec.engines.allowance import check_halt
from nnspec.engines.runner import Runner
from nnspec.graph import Operation
from nnspec.graph.builder import elementwise, join, part
from nnspec.model.baselines import example_weights
from nnspec.model.explaining.pixels import divide_into_patches
from nnspec.model.factors import IndependentInputs
from nnspec.model.parts import ModelParts
from nnspec.network import scores
from nnspec.table import Table

WORK = 1e11  # multiplications that the shuffles may take, unless the rows would be too few
FEWEST_ROWS, MOST_ROWS, SHUFFLES = 200, 20_000, 5
MOST_PATCHES = 64


def permutation_importance(model: ModelParts, table: Table) -> dict[str, Floats]:
    """Returns, by input, how much the loss rises in each of several shuffles; largest mean first.

    A category's dummies are shuffled together, and have one entry. So are the pixels of a patch of
    a large picture, which share their rise equally.
    The `table` has rows that `labelled_dataset` gave; a large one is sampled. The loss is the
    log loss of a class, and the squared error of a number or of a code that gives no probabilities.
    With several targets it is their mean, with each squared error as a share of its variance.
    """
    encoding, random = model.encoding, np.random.default_rng(0)
    factors = IndependentInputs(encoding, model.source.data.derived)
    patches = divide_into_patches(model, factors.names, MOST_PATCHES)
    pixels = {name for patch in patches for name in patch}
    teams = model.source.typical.named_dummy_groups([x for x in factors.names if x not in pixels])
    teams |= {patch[0]: list(patch) for patch in patches}
    one_pass = len(model.committee.members) * model.network.multiplications
    affordable = int(WORK / (len(teams) * one_pass))
    if len(table) > (most := int(np.clip(affordable, FEWEST_ROWS, MOST_ROWS))):
        table = table.take(np.sort(random.choice(len(table), most, replace=False)))
    slots, truths = factors.read(table), encoding.actual_values(table).T
    column, examples = model.source.weight_column, truths.shape[1]
    column = column if column and column in table else None
    weights = example_weights(encoding, table, np.arange(len(table)), column)
    weights = np.ones(examples) if weights is None else np.asarray(scores.scaled(weights))
    shuffles = int(np.clip(affordable // examples, 1, SHUFFLES))

    # A vote's shares are too coarse for a log loss, so the members' mean outputs stand in.
    committee = replace(model.committee, voting=False)
    graph = replace(model.graph, committee=committee)
    terms = []
    for number, (target, decoded) in enumerate(zip(encoding.targets, graph.decoded, strict=True)):
        actual = part(encoding.actual, range(number, number + 1))
        spread = scores.spread(target, truths[number], weights) / examples
        scale = spread if len(encoding.targets) > 1 and spread else 1.0
        terms.append(_build_loss(target, graph.units[number], decoded, actual, scale))
    runner = Runner({"loss": join("loss", terms)}, committee.members.dtype)
    inputs = factors.inputs(slots) | {"actual": truths}
    rows, rounds = np.tile(np.arange(examples), shuffles), np.repeat(np.arange(shuffles), examples)
    donors = np.concatenate([random.permutation(examples) for _ in range(shuffles)])
    rises = {name: np.zeros(shuffles) for name in teams}
    blocks = runner.prepare_input_variations(
        inputs, rows, committee.weights, committee.votes, times=len(teams)
    )
    for block, evaluate in blocks:
        intact, shares = evaluate({})["loss"], weights[rows[block]] / truths.size
        for name, team in teams.items():
            check_halt()
            losses = evaluate(factors.shuffle(slots, team, rows[block], donors[block]))["loss"]
            rises[name] += np.bincount(rounds[block], (losses - intact).sum(0) * shares, shuffles)
    rises |= {name: rises[patch[0]] / len(patch) for patch in patches for name in patch}
    return dict(sorted(rises.items(), key=lambda pair: -pair[1].mean()))


def _build_loss(
    target: Output, units: Operation, decoded: Decoded, actual: Operation, scale: float
) -> Operation:
    """Builds an example's log loss, or else its squared error over the `scale`."""
    if decoded.strengths and decoded.extremes:
        given = scores.of_class(scores.probabilities(decoded.extremes, decoded.strengths), actual)
        return elementwise("log_loss", lambda chance: -np.log(chance), given)
    squared = scores.terms(target, units, decoded, actual)["squared"]
    return elementwise("squared", np.divide, squared, scale)
