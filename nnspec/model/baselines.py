"""Simple rivals that a network should beat, fitted on the same training rows."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass, field, fields, replace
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
from nnspec.encoding.examples import examples_of
from nnspec.engines.runner import Runner
from nnspec.formula import Formula
from nnspec.formula.node import variable
from nnspec.graph.builder import constant, part
from nnspec.graph.evaluation import Columns
from nnspec.graph.operations import Input
from nnspec.model.answers import Answer, ModelGraph, answer_outputs, decided, read_answers
from nnspec.model.fitting.linear import Regression
from nnspec.model.fitting.target_loss import TargetLoss
from nnspec.model.scoring.scorer import Scorer
from nnspec.network import Head, Layer, Network
from nnspec.scores import PartScores
from nnspec.table import Table

_IDENTITY = Formula({"value": variable("x")})

# The linear model learns from a sample of this many examples, or of fewer with many classes,
MOST_EXAMPLES, MOST_CLASS_CELLS = 100_000, 1_000_000
# but of enough for each class and each value of a category,
EXAMPLES_EACH = 100
# unless the numbers and indexes would exceed these.
MOST_CELLS, MOST_AXES = 20_000_000, 2_500

TITLES = {
    "linear": "linear model",
    "last_row": "same as the last row",
    "last_season": "same as last season",
    "trivial": "trivial",
}
NAIVE = ("last_row", "last_season")

# By name, the answers that earlier rows give: targets × a table's rows, with NaN for none.
Naive = Mapping[str, Floats]


@dataclass(frozen=True, eq=False)
class Baselines:
    """Both arrays have a column for each number target, and for each class of the others."""

    encoding: Encoding  # the plain one
    trivial: Floats  # each target's mean, or its classes' shares
    linear: Floats  # a row for each input unit, then the biases
    links: Mapping[str, Formula] = field(default_factory=dict)  # by target, after the linear model

    def scores(
        self,
        table: Table,
        parts: Mapping[str, Indexes],
        weight_column: str | None = None,
        naive: Naive | None = None,
    ) -> dict[str, dict[str, PartScores]]:
        """Each baseline's scores on each part's rows."""
        inputs, starts = self.inputs(table, naive or {}), self.encoding.starts(table)
        weights = example_weights(self.encoding, table, np.arange(len(table)), weight_column)
        chosen = {name: examples_of(rows, starts) for name, rows in parts.items()}
        count, found = sum(map(len, chosen.values())), {}
        for name, scorer in self.scorers(naive or ()).items():
            forward = scorer.forward(self.committee, count)
            found[name] = {
                key: scorer(inputs, [(forward, own)], weights) for key, own in chosen.items()
            }
        return found

    def answers(
        self, table: Table, rows: Indexes, naive: Naive | None = None
    ) -> dict[str, list[Answer]]:
        inputs, weights = self.inputs(table, naive or {}), self.committee.weights
        examples = examples_of(rows, self.encoding.starts(table))
        return {
            name: read_answers(Runner(answer_outputs(each))(inputs, examples, weights), each)
            for name, each in self._decoded.items()
            if name in inputs or name not in NAIVE
        }

    def linear_answers(self, table: Table) -> list[Answer]:
        """For rows that need have no targets."""
        decoded, inputs = self._decoded["linear"], self.encoding.raw.read(table, None)
        found = Runner(answer_outputs(decoded))(
            inputs, np.arange(len(table)), self.committee.weights
        )
        return read_answers(found, decoded)

    def scorers(self, naive: Container[str]) -> dict[str, Scorer]:
        """Those of the fitted baselines, and of these naive ones."""
        wanted = (name for name in self._decoded if name not in NAIVE or name in naive)
        for name in (names := list(wanted)):
            if name not in self._scorers:
                self._scorers[name] = Scorer(self.targets, self._decoded[name], np.float64)
        return {name: self._scorers[name] for name in names}

    def __getstate__(self) -> dict[str, Any]:
        """Without what is cached, since machine code cannot be pickled."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def committee(self) -> Committee:
        return Committee.of([np.append(self.linear[:-1].T, self.linear[-1])])

    @cached_property
    def _decoded(self) -> dict[str, list[Decoded]]:
        """Each baseline's answers. The linear model is a network with no hidden layer."""
        heads, plain = [], []
        for target in self.targets:
            count, link = len(target.classes), self.links.get(target.name, _IDENTITY)
            heads.append(Head(count, "softmax", None) if count else Head(1, "link", link))
            plain.append(replace(target, decoder=Winner(count) if count else Linear()))
        size = self.encoding.input_size
        network = Network(size, (Layer("output", (range(size),), tuple(heads)),))
        constants = (
            constant("trivial", self.trivial[x], double=True) for x in columns_of(self.targets)
        )
        found = {
            "trivial": [
                decided(target, target.decoder.decode(target.name, own))
                for target, own in zip(plain, constants, strict=True)
            ],
            "linear": ModelGraph(network, plain, self.encoding.units).decoded,
        }
        if copies_inputs(self.encoding):
            del found["linear"]
        for name in NAIVE:
            earlier = Input(name, len(plain), double=True)
            found[name] = [Decoded(part(earlier, range(n, n + 1))) for n in range(len(plain))]
        return found

    @cached_property
    def _scorers(self) -> dict[str, Scorer]:
        return {}

    def inputs(self, table: Table, naive: Naive) -> dict[str, Columns]:
        """What the scorers read. A row with no naive answer gets the trivial one."""
        usual = [
            [self.trivial[own].argmax() if target.classes else self.trivial[own][0]]
            for target, own in zip(self.targets, columns_of(self.targets), strict=True)
        ]
        earlier = {name: np.where(np.isnan(each), usual, each) for name, each in naive.items()}
        return labelled_inputs(self.encoding, table) | earlier

    @property
    def targets(self) -> tuple[Output, ...]:
        return self.encoding.targets


def fit_baselines(
    encoding: Encoding,
    table: Table,
    rows: Indexes,
    weight_column: str | None = None,
    judges: Mapping[str, TargetLoss] | None = None,
) -> Baselines:
    """Fits the baselines to the rows that `encoding` was."""
    plain, judges = plain_encoding(encoding), judges or {}
    if weight_column:
        rows = rows[column_weights(table[weight_column].take(rows)) > 0]
    actual, weights = (
        actual_values_at(plain, table, rows),
        example_weights(plain, table, rows, weight_column),
    )
    sample = _sample(plain, rows, len(actual))
    inputs = plain.inputs(table.take(sample))
    regression = Regression(inputs, example_weights(plain, table, sample, weight_column))
    sampled = actual if sample is rows else actual_values_at(plain, table, sample)
    numbers = [target.kind == "number" and target.name not in judges for target in plain.targets]
    is_needed, nothing = not copies_inputs(plain), np.zeros(plain.input_size + 1)
    ridges = iter(regression.ridge(sampled[:, numbers]).T if is_needed and any(numbers) else ())
    trivial: list[Floats] = []
    linear: list[Floats] = []
    for target, every, some in zip(plain.targets, actual.T, sampled.T, strict=True):
        if target.name in judges:
            best, slopes = judges[target.name].fit(regression, some)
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
    links = {name: judge.link for name, judge in judges.items()}
    return Baselines(plain, np.concatenate(trivial), np.column_stack(linear), links)


def copies_inputs(encoding: Encoding) -> bool:
    """Whether a target is an input too. A linear model would just copy it, so it is no rival."""
    inputs = {each.name for each in encoding.fields}
    return any(name in inputs for target in encoding.targets for name in target.columns)


def plain_encoding(encoding: Encoding) -> Encoding:
    """The same columns with no curves or bins, which would make a linear model more than that."""
    forms: list[Form] = []
    for each in encoding.fields:
        if each.kind == "number":
            width = each.high - each.low
            varies = width > 1e-15 * abs(each.high)
            forms.append(Affine.scaling(each.name, each.fill, 1 / width if varies else 0))
        elif each.kind == "category":
            forms.append(OneHot(each.name, each.categories, missing_unit=True))
    forms += [form for form in encoding.forms if isinstance(form, Gap | Window)]
    targets = tuple(replace(target, interval=None) for target in encoding.targets)
    return replace(encoding, forms=tuple(forms), targets=targets)


def columns_of(targets: tuple[Output, ...]) -> list[slice]:
    """Each target's columns in the baselines' arrays."""
    edges = accumulate((len(target.classes) or 1 for target in targets), initial=0)
    return [slice(start, stop) for start, stop in pairwise(edges)]


def actual_values_at(encoding: Encoding, table: Table, rows: Indexes) -> Floats:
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


def example_weights(
    encoding: Encoding, table: Table, rows: Indexes, column: str | None
) -> Floats | None:
    """Each example's weight in the scores, where a column gives the rows weights."""
    if column is None:
        return None
    part = table.select([column, *(window.column for window in encoding.windows)]).take(rows)
    weights, starts = column_weights(part[column]), encoding.starts(part)
    return weights if starts is None else np.repeat(weights, np.diff(starts))


def _sample(encoding: Encoding, rows: Indexes, examples: int) -> Indexes:
    units, classes = encoding.units, columns_of(encoding.targets)[-1].stop
    needed = EXAMPLES_EACH * max([classes, *map(len, units.codes)])
    most = max(needed, min(MOST_EXAMPLES, MOST_CLASS_CELLS // classes))
    most = min(most, MOST_CELLS // max(1, units.numbers.size + units.indexes.size))
    if units.numbers.size > MOST_AXES:
        most = MOST_AXES
    if examples <= most:
        return rows
    count = max(1, len(rows) * most // examples)
    return np.sort(np.random.default_rng(0).choice(rows, count, replace=False))
