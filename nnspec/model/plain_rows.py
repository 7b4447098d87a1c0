"""A short cut for rows from Python that need no reading, which makes one row take microseconds."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnspec.arrays import Array
from nnspec.graph.evaluation import Columns
from nnspec.model.answers import Answer, Predictor
from nnspec.model.predicting.predictions import predictions_of, titles_for
from nnspec.model.source import Source

MOST_ROWS = 1000  # of an array; with more, reading it costs little beside the answers


class PlainRows:
    """Takes a small array of numbers, or one row whose labels are spelt as in training."""

    @staticmethod
    def of(predictor: Predictor, source: Source, columns: Sequence[str]) -> PlainRows | None:
        """None for a model whose cells or answers may need more than their values."""
        encoding, options = predictor.encoding, source.options
        styles = [each.style for each in encoding.fields] + [x.style for x in encoding.targets]
        is_plain = all(style.noun == "number" and not style.sign for style in styles)
        is_plain &= not any(target.may_be_ambiguous for target in encoding.targets)
        is_plain &= not (
            encoding.windows or source.data.derived or options.missing or options.replace
        )
        return PlainRows(predictor, columns) if is_plain else None

    def __init__(self, predictor: Predictor, columns: Sequence[str]) -> None:
        self.predictor, self.names = predictor, set(columns)
        raw, targets = predictor.encoding.raw, predictor.encoding.targets
        self.numbers = [field.name for field in raw.number_fields]
        self.codes = {
            field.name: {label: code for code, label in enumerate(field.categories)}
            for field in raw.category_fields
        }
        self.takes_arrays = self.numbers == list(columns)
        self.labels: dict[str, Array] = {}
        dtypes = []
        for target, titles in zip(targets, titles_for(targets, columns), strict=True):
            count = max(1, len(target.classes))
            values, strengths = np.arange(count, dtype=float), np.zeros((1, count))
            every = Answer(values, strengths, np.zeros(1), bounds=(values,) * len(titles.bounds))
            added = {
                x.title: x.typed(np.asarray) for x in predictions_of(target, titles, every, None)
            }
            dtypes += [(title, values.dtype) for title, values in added.items()]
            if target.classes:
                self.labels[titles.predicted] = added[titles.predicted]
        self.dtype = np.dtype(dtypes)
        self.titles = [title for title, _ in dtypes]

    def predict(self, data: Any) -> Any:
        """What `Model.predict` gives; or None, unless the rows are plain and need no warning."""
        pandas = sys.modules.get("pandas")
        if pandas and type(data) is pandas.DataFrame and data.shape == (1, len(self.names)):
            row = dict(zip(data.columns.tolist(), data.to_numpy(object).T.tolist(), strict=True))
            found = self.predict(row)
            return None if found is None else pandas.DataFrame(found, index=data.index)
        if (inputs := self._inputs(data)) is None:
            return None
        count = len(data) if type(data) is np.ndarray else 1
        *outputs, unusual = self.predictor.forward(count)(inputs, None).values()
        if np.count_nonzero(unusual):
            return None
        table = np.empty(count, self.dtype)
        rows = (output[place] for output in outputs for place in range(len(output)))
        for title, values in zip(self.titles, rows, strict=True):
            labels = self.labels.get(title)
            table[title] = values if labels is None else labels[values.astype(np.intp)]
        return table

    def _inputs(self, data: Any) -> dict[str, Columns] | None:
        if type(data) is np.ndarray:
            fits = self.takes_arrays and data.shape[1:] == (len(self.numbers),)
            is_plain = fits and data.dtype.kind == "f" and 0 < len(data) <= MOST_ROWS
            return {"numbers": data.T} if is_plain else None
        if type(data) is not dict or data.keys() != self.names:
            return None
        if any(type(cells) is not list or len(cells) != 1 for cells in data.values()):
            return None
        numbers = [data[name][0] for name in self.numbers]
        labels = [data[name][0] for name in self.codes]
        if not {*map(type, numbers)} <= {int, float, np.float64} or {*map(type, labels)} - {str}:
            return None
        pairs = zip(self.codes.values(), labels, strict=True)
        codes = [known.get(label, len(known) + 1) for known, label in pairs]
        try:
            return {"numbers": np.array([numbers], float).T, "codes": np.array([codes], np.int32).T}
        except OverflowError:
            return None
