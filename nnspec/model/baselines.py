"""Simple rivals that a network should beat, fitted on the same training rows."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.dataset import Lineage
from nnspec.dataset.learnt_codes import find_recodings
from nnspec.dataset.synthetic import column_weights
from nnspec.encoding import Decoded, Encoding, Linear, Output, Rescaled, ScaledPast, Winner
from nnspec.encoding.examples import find_example_indexes
from nnspec.encoding.forms import Affine, Form, Gap, OneHot, Window
from nnspec.formula import Formula
from nnspec.formula.node import variable
from nnspec.graph.builder import constant, elementwise, part
from nnspec.graph.operations import Input
from nnspec.model.answers import Answer, ModelGraph, Predictor, apply_threshold, read_answers
from nnspec.network.committee import Committee
from nnspec.network.layers import Head, Layer, Network
from nnspec.plan import MadeColumn
from nnspec.table import Table

_IDENTITY = Formula({"value": variable("x")})

UNLIMITED = "unlimited"  # a run's model as it would be without `max_weights`
TITLES = {
    UNLIMITED: "without the limit",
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
    """The fitted parameters of the constant and linear models that a model is compared with."""

    encoding: Encoding  # the plain one
    trivial: Floats  # each target's mean, or its classes' shares
    linear: Floats  # a row for each input unit, then the biases
    links: Mapping[str, Formula] = field(default_factory=dict)  # by target, after the linear model

    @cached_property
    def predictors(self) -> dict[str, Predictor]:
        """Each baseline by its name. The linear model is a network with no hidden layer."""
        encoding, heads, plain = self.encoding, [], []
        for target in encoding.targets:
            count, link = len(target.classes), self.links.get(target.name, _IDENTITY)
            heads.append(Head(count, "softmax", None) if count else Head(1, "link", link))
            plain.append(replace(target, decoder=Winner(count) if count else Linear()))
        fitted = [
            x if isinstance(x.decoder, Rescaled) else y
            for x, y in zip(encoding.targets, plain, strict=True)
        ]
        usual = [self.trivial[columns] for columns in slice_columns_by_target(plain)]
        constants = [
            apply_threshold(x, x.decoder.decode(x.name, constant("trivial", values, double=True)))
            for x, values in zip(plain, usual, strict=True)
        ]
        predictors = {"trivial": Predictor(encoding, constants)}
        if not has_target_as_input(encoding):
            size = encoding.input_size
            network = Network(size, (Layer("output", (range(size),), tuple(heads)),))
            committee = Committee.of([np.append(self.linear[:-1].T, self.linear[-1])])
            graph = ModelGraph(network, fitted, encoding.units, committee, encoding.raw)
            predictors["linear"] = Predictor.of(encoding, graph)
        for name in NAIVE:  # a row with no naive answer gets the trivial one
            earlier, decoded = Input(name, len(plain), double=True), []
            for number, values in enumerate(usual):
                fill = values.argmax() if plain[number].classes else values[0]
                value = part(earlier, range(number, number + 1))
                decoded.append(Decoded(elementwise(name, _fill_nan, value, fill)))
            predictors[name] = Predictor(encoding, decoded)
        return predictors

    def usable_predictors(self, naive: Container[str]) -> dict[str, Predictor]:
        """Returns the baselines by name. A naive forecast is included only if `naive` lists it."""
        return {k: v for k, v in self.predictors.items() if k not in NAIVE or k in naive}

    def answers(
        self, table: Table, rows: Indexes, naive: Naive | None = None
    ) -> dict[str, list[Answer]]:
        """Returns each baseline's answers for these rows of a labelled table."""
        inputs = {**read_inputs_for_scoring(self.encoding, table), **(naive or {})}
        examples = find_example_indexes(rows, self.encoding.starts(table))
        return {
            name: read_answers(predictor.bind(len(examples))(inputs, examples), predictor.decoded)
            for name, predictor in self.usable_predictors(inputs).items()
        }

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out what is cached, since machine code cannot be pickled."""
        return {part.name: getattr(self, part.name) for part in fields(self)}


def _fill_nan(value: Any, fill: Any) -> Any:
    return np.where(np.isnan(value), fill, value)


def has_target_as_input(encoding: Encoding) -> bool:
    """Tells whether a target is an input too, which a linear model would just copy."""
    inputs = {column.name for column in encoding.fields}
    return any(name in inputs for target in encoding.targets for name in target.columns)


def make_encoding_linear(encoding: Encoding, made: Sequence[MadeColumn]) -> Encoding:
    """Returns the encoding with no curves, bins or learnt crosses, for a linear model."""
    forms, recodings = list[Form](), find_recodings(encoding, Lineage(made))
    pasts = [form for form in encoding.forms if isinstance(form, ScaledPast)]
    forms += {x.past: x for x in sorted(pasts, key=lambda form: form.size)}.values()
    skipped = {*recodings, *encoding.own_scale_columns}
    for column in (x for x in encoding.fields if x.name not in skipped):
        if column.kind == "number":
            width = column.high - column.low
            varies = width > 1e-15 * abs(column.high)
            forms.append(Affine.scaling(column.name, column.fill, 1 / width if varies else 0))
        elif column.kind == "category":
            forms.append(OneHot(column.name, column.categories, missing_unit=True))
    forms += [form for form in encoding.forms if isinstance(form, Gap | Window)]
    targets = tuple(replace(target, interval=None) for target in encoding.targets)
    return replace(encoding, forms=tuple(forms), targets=targets)


def slice_columns_by_target(targets: Sequence[Output]) -> list[slice]:
    """Returns the slice of columns that each target takes in an array of all the targets.

    A number target has one column, and a class target has one for each class.
    """
    edges = accumulate((len(target.classes) or 1 for target in targets), initial=0)
    return [slice(start, stop) for start, stop in pairwise(edges)]


def actual_values_at(encoding: Encoding, table: Table, rows: Indexes) -> Floats:
    """Returns the rows' target values as examples × targets, without encoding any input."""
    names = [name for target in encoding.targets for name in target.columns]
    part = table.select([*names, *(window.column for window in encoding.windows)]).take(rows)
    return encoding.actual_values(part)


def read_inputs_for_scoring(encoding: Encoding, table: Table) -> dict[str, Any]:
    """Returns what a graph reads to score a table: its raw columns and its actual values."""
    inputs = encoding.raw.read(table, encoding.starts(table))
    return inputs | {"actual": encoding.actual_values(table).T}


def example_weights(
    encoding: Encoding, table: Table, rows: Indexes, column: str | None
) -> Floats | None:
    """Returns each example's weight in the scores, or None if no column weights the rows."""
    if column is None:
        return None
    part = table.select([column, *(window.column for window in encoding.windows)]).take(rows)
    weights, starts = column_weights(part[column]), encoding.starts(part)
    return weights if starts is None else np.repeat(weights, np.diff(starts))
