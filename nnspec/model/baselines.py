"""Simple rivals that a network should beat, fitted on the same training rows."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.committee import Committee
from nnspec.dataset.synthetic import column_weights
from nnspec.encoding import (
    Affine,
    Decoded,
    Encoding,
    Form,
    Gap,
    Linear,
    OneHot,
    Output,
    Window,
    Winner,
)
from nnspec.formula import Formula
from nnspec.formula.node import variable
from nnspec.graph import Graph
from nnspec.graph.builder import constant, part
from nnspec.graph.evaluation import Columns
from nnspec.graph.operations import Input
from nnspec.model.answers import Answer, AnswerGraph, answer_outputs, answers_from
from nnspec.model.linear import Axes
from nnspec.model.scores import Scorer, Scores
from nnspec.network import Head, Layer, Network
from nnspec.table import Table

_IDENTITY = Formula({"value": variable("x")})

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
        self,
        table: Table,
        rows: Indexes | None = None,
        weight_column: str | None = None,
        threads: int | None = None,
    ) -> dict[str, Scores]:
        """Each baseline's scores on these rows of the table, or on all of them."""
        rows = np.arange(len(table)) if rows is None else rows
        inputs, weights = (
            self._inputs(table, rows),
            weights_of(self.encoding, table, rows, weight_column),
        )
        examples, found = np.arange(len(inputs["actual"][0])), {}
        for name, scorer in self._scorers.items():
            turn = scorer.forward(self._committee, len(examples), threads=threads), examples
            found[name] = scorer(inputs, [turn], weights)
        return found

    def answers(self, table: Table, rows: Indexes) -> dict[str, list[Answer]]:
        inputs, weights = self._inputs(table, rows), self._committee.weights
        return {
            name: answers_from(Graph(answer_outputs(each))(inputs, None, weights), each)
            for name, each in self._decoded.items()
        }

    def __getstate__(self) -> dict[str, Any]:
        """Without what is cached, since machine code cannot be pickled."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def _committee(self) -> Committee:
        return Committee.of([np.append(self.linear[:-1].T, self.linear[-1])])

    @cached_property
    def _decoded(self) -> dict[str, list[Decoded]]:
        """Each baseline's answers. The linear model is a network with no hidden layer."""
        heads, plain = [], []
        for target in self.targets:
            count = len(target.classes)
            heads.append(Head(count, "softmax", None) if count else Head(1, "linear", _IDENTITY))
            plain.append(replace(target, decoder=Winner(count) if count else Linear()))
        size = self.encoding.input_size
        network = Network(size, (Layer("output", (range(size),), tuple(heads)),))
        found = {
            "trivial": [
                target.decoder.decode(
                    target.name, constant("trivial", self.trivial[own], double=True)
                )
                for target, own in zip(plain, columns_of(self.targets), strict=True)
            ],
            "linear": AnswerGraph(network, self._committee, plain, self.encoding.units).decoded,
        }
        if self.in_time_order:
            earlier = Input("earlier", len(plain), double=True)
            found["last_row"] = [Decoded(part(earlier, range(n, n + 1))) for n in range(len(plain))]
        return found

    @cached_property
    def _scorers(self) -> dict[str, Scorer]:
        return {
            name: Scorer(self.targets, each, np.float64) for name, each in self._decoded.items()
        }

    def _inputs(self, table: Table, rows: Indexes) -> dict[str, Columns]:
        inputs = labelled_inputs(self.encoding, table.take(rows))
        if self.in_time_order:
            inputs["earlier"] = earlier = actual_of(self.encoding, table, np.maximum(rows - 1, 0)).T
            for values, target, own in zip(
                earlier, self.targets, columns_of(self.targets), strict=True
            ):
                trivial = self.trivial[own]  # for the first row, which has none before it
                values[rows == 0] = trivial.argmax() if target.classes else trivial[0]
        return inputs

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
    inputs = plain.inputs(table.take(sample)).expanded().numbers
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
    return encoding.actual_values(part)


def labelled_inputs(encoding: Encoding, table: Table) -> dict[str, Any]:
    """What a graph reads to score a table: its raw columns, and its targets' actual values."""
    return {
        **encoding.raw.read(table, encoding.starts(table)),
        "actual": encoding.actual_values(table).T,
    }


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
