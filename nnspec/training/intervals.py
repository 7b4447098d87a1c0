"""Calibrating a finished model's intervals on the rows that its members held out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding import Output
from nnspec.encoding.intervals import PREDICTION, readings
from nnspec.engines import TrainedNetwork
from nnspec.engines.allowance import check_halt
from nnspec.engines.runner import Runner
from nnspec.graph.builder import constant, join
from nnspec.model.fitting.conformal import HeldOutErrors, fit_interval
from nnspec.training.prepare import Testbed

MOST_ROWS = 10_000  # which settle a coverage of 90% to within 0.3 points
MOST_CELLS = 2**24  # of the input units on those rows
MOST_CATEGORIES = 200  # the commonest, that may each change the width


def with_intervals(setup: Testbed, members: Sequence[TrainedNetwork]) -> Testbed:
    """The testbed with each interval that its plan asks for, or the same one if there is none."""
    shares = [target.interval for target in setup.plan.targets]
    if not any(shares):
        return setup
    importance = setup.examples.importance if setup.task.weight_column else None
    weights = np.ones(len(setup.examples)) if importance is None else importance.astype(float)
    rows = _calibrating_rows(members, weights)
    held = np.array([np.isin(rows, each.rows.validation) for each in members])
    answers, (units, inputs) = _answers(setup, members, rows), _inputs(setup, rows)

    def fitted(number: int, target: Output, share: float | None) -> Output:
        if share is None:
            return target
        check_halt()
        usable = np.isfinite(answers[:, number]).all(axis=0)
        each, own, actual = answers[:, number, usable], held[:, usable], setup.examples.actual
        predicted = (each * own).sum(axis=0) / own.sum(axis=0)
        found = HeldOutErrors(
            actual[rows[usable], number] - predicted,
            np.append(PREDICTION, units),
            np.vstack([predicted, inputs[:, usable]]),
            weights[rows[usable]],
            actual[rows[usable], number] - each.mean(axis=0),
        )
        is_floored = bool(actual[np.union1d(setup.rows, rows), number].min() >= 0)
        return replace(target, interval=fit_interval(share, found, is_floored))

    targets = map(fitted, range(len(shares)), setup.encoding.targets, shares)
    return replace(setup, encoding=replace(setup.encoding, targets=tuple(targets)), _scorers={})


def _calibrating_rows(members: Sequence[TrainedNetwork], weights: Floats) -> Indexes:
    rows = np.unique(np.concatenate([each.rows.validation for each in members]))
    rows = rows[weights[rows] > 0]
    return np.sort(np.random.default_rng(0).permutation(rows)[:MOST_ROWS])


def _answers(setup: Testbed, members: Sequence[TrainedNetwork], rows: Indexes) -> Floats:
    """Members × targets × rows."""
    values = join("values", [each.value for each in setup.graph.decoded])
    weights = np.array([member.weights for member in members])
    return Runner({"values": values}, setup.task.dtype)(setup.columns, rows, weights)["values"]


def _inputs(setup: Testbed, rows: Indexes) -> tuple[Indexes, Floats]:
    """The input units that may change a width, and their values as units × rows."""
    inputs, units = setup.inputs, setup.inputs.plain
    if inputs.codes:
        indexes = Runner({"indexes": inputs.indexes})(setup.columns, rows)["indexes"]
        places, counts = np.unique(indexes[indexes >= 0].astype(np.intp), return_counts=True)
        commonest = places[np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]]
        units = np.union1d(units, inputs.coded[commonest])
    units = units[:: 1 + len(units) * len(rows) // MOST_CELLS]
    if not len(units):
        return units, np.empty((0, len(rows)))
    runner = Runner({"units": readings(constant("unused", 0), inputs, units)})
    return units, runner(setup.columns, rows)["units"]
