"""Calibrating a finished model's intervals on the rows that its members held out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding import Output, Rescaled
from nnspec.encoding.intervals import PREDICTION, gather_input_units
from nnspec.encoding.own_scale import measures_input
from nnspec.engines import TrainedNetwork
from nnspec.engines.allowance import check_halt
from nnspec.engines.runner import Runner
from nnspec.graph.builder import constant, join
from nnspec.model.fitting.conformal import HeldOutErrors, fit_interval
from nnspec.training.scoring import Evaluator

MOST_ROWS = 10_000  # which settle a coverage of 90% to within 0.3 points
LATEST_SHARE, FEWEST_LATEST = 1 / 8, 1000  # of the rows of series that are on their own scale
MOST_CELLS = 2**24  # of the input units on those rows
MOST_CATEGORIES = 200  # the commonest, that may each change the width


def with_intervals(
    evaluator: Evaluator, members: Sequence[TrainedNetwork], shares: Sequence[float | None]
) -> Evaluator:
    """Returns the evaluator with a prediction interval fitted for each target that asks for one."""
    held_out = np.concatenate([member.rows.validation for member in members])
    rows = sample_calibration_rows(evaluator, held_out)
    held = np.array([np.isin(rows, member.rows.validation) for member in members])[:, None]
    answers = _predict_with_each_member(evaluator, members, rows)
    with np.errstate(invalid="ignore"):  # a row with an infinite answer is left out
        unseen, seen = (answers * held).sum(axis=0) / held.sum(axis=0), answers.mean(axis=0)
    return _fit_intervals(evaluator, rows, unseen, seen, shares)


def with_intervals_of_stand_ins(
    evaluator: Evaluator,
    network: TrainedNetwork,
    held_out: Indexes,
    answers: Floats,
    shares: Sequence[float | None],
) -> Evaluator:
    """Does as `with_intervals`, for a network that held out no rows.

    `answers` has those of other networks like it, as targets × the rows that they `held_out`.
    """
    rows, order = sample_calibration_rows(evaluator, held_out), np.argsort(held_out)
    unseen = answers[:, order[np.searchsorted(held_out[order], rows)]]
    [seen] = _predict_with_each_member(evaluator, [network], rows)
    return _fit_intervals(evaluator, rows, unseen, seen, shares)


def _fit_intervals(
    evaluator: Evaluator,
    rows: Indexes,
    unseen: Floats,
    seen: Floats,
    shares: Sequence[float | None],
) -> Evaluator:
    """Fits intervals to the answers of networks that held the rows out, and of the whole model."""
    given = evaluator.row_weights
    weights = np.ones(len(evaluator.examples)) if given is None else given.astype(float)
    units, inputs = _read_interval_width_inputs(evaluator, rows)

    def add_interval(number: int, target: Output, share: float | None) -> Output:
        if share is None:
            return target
        check_halt()
        measures = evaluator.examples.measures.get(measures_input(target.start).name)
        sizes = np.ones(len(rows)) if measures is None else measures[rows, 1]
        usable = np.isfinite(unseen[number]) & np.isfinite(seen[number]) & (sizes > 0)
        actual, predicted = evaluator.examples.actual, unseen[number, usable]
        observed, row_weights = actual[rows[usable], number], weights[rows[usable]]
        features = np.append(PREDICTION, units), np.vstack([predicted, inputs[:, usable]])
        if measures is not None:  # the width must not depend on the user's units
            features = units, inputs[:, usable]
        own, joint = (observed - [predicted, seen[number, usable]]) / sizes[usable]
        errors = HeldOutErrors(own, *features, row_weights, joint)
        is_floored = bool(actual[np.union1d(evaluator.train_rows, rows), number].min() >= 0)
        is_floored |= isinstance(target.decoder, Rescaled) and target.decoder.floored
        return replace(target, interval=fit_interval(share, errors, is_floored))

    targets = map(add_interval, range(len(shares)), evaluator.encoding.targets, shares)
    return replace(evaluator, encoding=replace(evaluator.encoding, targets=tuple(targets)))


def sample_calibration_rows(evaluator: Evaluator, held_out: Indexes) -> Indexes:
    """Returns a sample of the held-out rows that have a weight."""
    rows, weights = np.unique(held_out), evaluator.row_weights
    rows = rows if weights is None else rows[weights[rows] > 0]
    # A series' early rows have short windows, and are the least like those to be forecast.
    if evaluator.series and evaluator.examples.measures:
        rows = evaluator.series.pick_latest(rows, max(FEWEST_LATEST, int(LATEST_SHARE * len(rows))))
    return np.sort(np.random.default_rng(0).permutation(rows)[:MOST_ROWS])


def _predict_with_each_member(
    evaluator: Evaluator, members: Sequence[TrainedNetwork], rows: Indexes
) -> Floats:
    """Returns the members' answers, as members × targets × rows."""
    values = join("values", [answer.value for answer in evaluator.graph.decoded])
    weights = np.array([member.weights for member in members])
    runner = Runner({"values": values}, evaluator.task.dtype)
    return runner(evaluator.held_out_columns, rows, weights)["values"]


def _read_interval_width_inputs(evaluator: Evaluator, rows: Indexes) -> tuple[Indexes, Floats]:
    """Returns the input units that may affect an interval's width, and their values by row."""
    inputs, units = evaluator.inputs, evaluator.inputs.plain
    if inputs.codes:
        indexes = Runner({"indexes": inputs.indexes})(evaluator.columns, rows)["indexes"]
        places, counts = np.unique(indexes[indexes >= 0].astype(np.intp), return_counts=True)
        commonest = places[np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]]
        units = np.union1d(units, inputs.coded[commonest])
    units = units[:: 1 + len(units) * len(rows) // MOST_CELLS]
    if not len(units):
        return units, np.empty((0, len(rows)))
    runner = Runner({"units": gather_input_units(constant("unused", 0), inputs, units)})
    return units, runner(evaluator.held_out_columns, rows)["units"]
