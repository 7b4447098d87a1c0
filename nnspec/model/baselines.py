"""Simple rivals that a network should beat, fitted on the same training rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.dataset.synthetic import column_weights
from nnspec.encoding import Affine, Encoding, Form, Gap, OneHot, Output, Window
from nnspec.encoding.actual import actual_values
from nnspec.formula import softmax
from nnspec.model.answers import Answer
from nnspec.model.linear import Axes
from nnspec.model.scores import Scores, score_answer, summarise
from nnspec.table import Table

# The linear model learns from a sample of the rows where they would exceed these.
MOST_EXAMPLES = 100_000
MOST_CELLS = 20_000_000
MOST_AXES = 2_500

TITLES = {"linear": "linear model", "last_row": "same as the last row", "trivial": "trivial"}


@dataclass(frozen=True, eq=False)
class Baselines:
    """Both arrays have a column for each number target, and for each class of the others."""

    encoding: Encoding  # the plain one
    trivial: Floats  # each target's mean, or its classes' shares
    linear: Floats  # a row for each input unit, then the biases
    in_time_order: bool = False  # so that "same as the last row" is a rival too

    def scores(
        self, table: Table, rows: Indexes | None = None, weight_column: str | None = None
    ) -> dict[str, Scores]:
        """Each baseline's scores on these rows of the table, or on all of them."""
        rows = np.arange(len(table)) if rows is None else rows
        actual = actual_of(self.encoding, table, rows)
        weights = weights_of(self.encoding, table, rows, weight_column)
        return {
            name: summarise(
                {
                    target.name: score_answer(target, answer, values, weights, brief=False)
                    for target, answer, values in zip(self.targets, answers, actual.T, strict=True)
                },
                len(actual),
            )
            for name, answers in self.answers(table, rows).items()
        }

    def answers(self, table: Table, rows: Indexes) -> dict[str, list[Answer]]:
        step = max(1, MOST_CELLS // (8 * len(self.linear)))
        blocks = (table.take(rows[at : at + step]) for at in range(0, len(rows), step))
        nets = np.vstack([self.encoding.encode_inputs(each) @ self.linear[:-1] for each in blocks])
        nets += self.linear[-1]
        constant = np.broadcast_to(self.trivial, nets.shape)
        found: dict[str, list[Answer]] = {"trivial": [], "linear": []}
        for target, own in zip(self.targets, columns_of(self.targets), strict=True):
            fitted = nets[:, own] if target.kind == "number" else softmax(nets[:, own])
            found["trivial"].append(_answer(target, constant[:, own]))
            found["linear"].append(_answer(target, fitted))
        if self.in_time_order:
            earlier = actual_of(self.encoding, table, np.maximum(rows - 1, 0))
            # The first row has none before it.
            found["last_row"] = [
                Answer(np.where(rows > 0, values, trivial.value))
                for values, trivial in zip(earlier.T, found["trivial"], strict=True)
            ]
        return found

    @property
    def targets(self) -> tuple[Output, ...]:
        return self.encoding.targets


def fit_baselines(
    encoding: Encoding,
    table: Table,
    rows: Indexes,
    in_time_order: bool = False,
    weight_column: str | None = None,
) -> Baselines:
    """Fits the baselines to the training `rows`, on which `encoding` was fitted."""
    plain = plain_encoding(encoding)
    if weight_column:
        rows = rows[column_weights(table[weight_column].take(rows)) > 0]
    actual, weights = actual_of(plain, table, rows), weights_of(plain, table, rows, weight_column)
    sample = _sample(rows, len(actual), plain.input_size)
    inputs = plain.encode_inputs(table.take(sample))
    axes = Axes(inputs, weights_of(plain, table, sample, weight_column))
    sampled = actual if sample is rows else actual_of(plain, table, sample)
    trivial, linear = [], []
    for target, every, some in zip(plain.targets, actual.T, sampled.T, strict=True):
        if target.kind == "number":
            trivial.append(np.average(every, weights=weights, keepdims=True))
            linear.append(axes.ridge(some))
        else:
            count = len(target.classes)
            shares = np.bincount(every.astype(np.intp), weights, count)
            trivial.append(shares / shares.sum())
            linear.append(axes.logistic(some.astype(np.intp), count))
    by_row = in_time_order and not encoding.windows
    return Baselines(plain, np.concatenate(trivial), np.hstack(linear), by_row)


def plain_encoding(encoding: Encoding) -> Encoding:
    """The same columns with no curves or bins, which would make a linear model more than that."""
    forms: list[Form] = []
    for field in encoding.fields:
        if field.kind == "number":
            width = field.high - field.low
            varies = width > 1e-15 * abs(field.high)
            forms.append(Affine.scaling(field.name, field.fill, 1 / width if varies else 0))
        elif field.kind == "category":
            forms.append(OneHot(field.name, field.categories, missing_unit=True))
    forms += [form for form in encoding.forms if isinstance(form, Gap | Window)]
    return replace(encoding, forms=tuple(forms))


def columns_of(targets: tuple[Output, ...]) -> list[slice]:
    """Each target's columns in the baselines' arrays."""
    edges = accumulate((len(target.classes) or 1 for target in targets), initial=0)
    return [slice(start, stop) for start, stop in pairwise(edges)]


def actual_of(encoding: Encoding, table: Table, rows: Indexes) -> Floats:
    """Examples × targets, without encoding any input."""
    names = [name for target in encoding.targets for name in target.columns]
    part = table.select([*names, *(window.column for window in encoding.windows)]).take(rows)
    starts = encoding.starts(part)
    return np.column_stack([actual_values(part, target, starts) for target in encoding.targets])


def weights_of(
    encoding: Encoding, table: Table, rows: Indexes, column: str | None
) -> Floats | None:
    """Each example's weight in the scores, where a column gives the rows weights."""
    if column is None:
        return None
    part = table.select([column, *(window.column for window in encoding.windows)]).take(rows)
    weights, starts = column_weights(part[column]), encoding.starts(part)
    return weights if starts is None else np.repeat(weights, np.diff(starts))


def _sample(rows: Indexes, examples: int, units: int) -> Indexes:
    most = MOST_AXES if units > MOST_AXES else min(MOST_EXAMPLES, MOST_CELLS // max(units, 1))
    if examples <= most:
        return rows
    count = max(1, len(rows) * most // examples)
    return np.sort(np.random.default_rng(0).choice(rows, count, replace=False))


def _answer(target: Output, values: Floats) -> Answer:
    if target.kind == "number":
        return Answer(values[:, 0])
    return Answer(values.argmax(axis=1).astype(np.float64), values, extremes=(0.0, 1.0))
