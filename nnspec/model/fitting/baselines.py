"""Fitting the trivial and the linear baseline to a model's training rows."""

from collections.abc import Mapping, Sequence

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.dataset.synthetic import column_weights
from nnspec.encoding import Encoding, Rescaled
from nnspec.model.baselines import (
    Baselines,
    actual_values_at,
    example_weights,
    has_target_as_input,
    make_encoding_linear,
    slice_columns_by_target,
)
from nnspec.model.fitting.linear import Regression
from nnspec.model.fitting.target_loss import TargetLoss
from nnspec.plan import MadeColumn
from nnspec.table import Table
from nnspec.table.limits import MOST_CATEGORIES

# The linear model learns from a sample of this many examples, or of fewer with many classes,
MOST_EXAMPLES, MOST_CLASS_CELLS = 100_000, 1_000_000
# but of enough for each class and each value of a category,
EXAMPLES_EACH = 100
# unless the numbers and indexes would exceed these.
MOST_CELLS, MOST_AXES = 20_000_000, 2_500
# Of pictures it takes this many values or, if each has more than so many, that many pictures.
MOST_PIXELS, MOST_PICTURE_AXES = 6_000_000, 1_500


def fit_baselines(
    encoding: Encoding,
    table: Table,
    rows: Indexes,
    weight_column: str | None = None,
    losses: Mapping[str, TargetLoss] | None = None,
    made: Sequence[MadeColumn] = (),
) -> Baselines:
    """Fits the baselines to the rows that `encoding` was fitted to, under any targets' `losses`."""
    plain, losses = make_encoding_linear(encoding, made), losses or {}
    if weight_column:
        rows = rows[column_weights(table[weight_column].take(rows)) > 0]
    actual = actual_values_at(plain, table, rows)
    weights = example_weights(plain, table, rows, weight_column)
    is_picture = any(field.name in table.pixels for field in plain.fields)
    sample = _sample_linear_baseline_rows(plain, rows, len(actual), is_picture)
    regression = Regression(
        plain.inputs(table.take(sample), np.float32 if is_picture else np.float64),
        example_weights(plain, table, sample, weight_column),
        standardises=not is_picture,  # a pixel that is seldom lit would weigh too much
    )
    sampled = actual if sample is rows else actual_values_at(plain, table, sample)
    sampled = _encode_own_scale_targets(plain, table, sample, sampled)
    numbers = [target.kind == "number" and target.name not in losses for target in plain.targets]
    is_needed, nothing = not has_target_as_input(plain), np.zeros(plain.input_size + 1)
    ridges = iter(regression.fit_ridge(sampled[:, numbers]).T if is_needed and any(numbers) else ())
    trivial: list[Floats] = []
    linear: list[Floats] = []
    for target, every, some in zip(plain.targets, actual.T, sampled.T, strict=True):
        if target.name in losses:
            best, slopes = losses[target.name].fit(regression, some)
            trivial.append(best)
            linear.append(slopes)
        elif target.kind == "number":
            trivial.append(np.average(every, weights=weights, keepdims=True))
            linear.append(next(ridges, nothing))
        else:
            count = len(target.classes)
            shares = np.bincount(every.astype(np.intp), weights, count)
            trivial.append(shares / shares.sum())
            classes = some.astype(np.intp)
            linear += [regression.logistic(classes, count)] if is_needed else [nothing] * count
    links = {name: loss.link for name, loss in losses.items()}
    weights = np.column_stack(linear)
    are_many = is_picture or plain.input_size > MOST_CATEGORIES
    if are_many and abs(weights).max() < np.finfo(np.float32).max:  # which halves them on disk
        weights = weights.astype(np.float32).astype(np.float64)
    return Baselines(plain, np.concatenate(trivial), weights, links)


def _encode_own_scale_targets(
    encoding: Encoding, table: Table, rows: Indexes, actual: Floats
) -> Floats:
    """Returns the rows' `actual` values, but as output units where a target has its own scale."""
    if not any(isinstance(target.decoder, Rescaled) for target in encoding.targets):
        return actual
    units = encoding.examples(table.take(rows)).targets
    pairs = zip(encoding.targets, actual.T, strict=True)
    return np.column_stack(
        [units[:, x.start] if isinstance(x.decoder, Rescaled) else y for x, y in pairs]
    )


def _sample_linear_baseline_rows(
    encoding: Encoding, rows: Indexes, examples: int, is_picture: bool
) -> Indexes:
    """Returns the rows to fit the linear baseline to: all, or a random sample if too many."""
    units, classes = encoding.units, slice_columns_by_target(encoding.targets)[-1].stop
    needed = EXAMPLES_EACH * max([classes, *map(len, units.codes)])
    most = max(needed, min(MOST_EXAMPLES, MOST_CLASS_CELLS // classes))
    most = min(most, MOST_CELLS // max(1, units.numbers.size + units.indexes.size))
    if units.numbers.size > MOST_AXES:
        most = MOST_AXES
    if is_picture:
        size = encoding.input_size
        most = min(most, MOST_PIXELS // size if size <= MOST_PICTURE_AXES else MOST_PICTURE_AXES)
    if examples <= most:
        return rows
    count = max(1, len(rows) * most // examples)
    return np.sort(np.random.default_rng(0).choice(rows, count, replace=False))
