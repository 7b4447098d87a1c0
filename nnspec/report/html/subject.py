"""What a report is about: a model and its rows, and perhaps the training that made it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.dataset import Dataset
from nnspec.diagnostics import error
from nnspec.encoding import Field, Output
from nnspec.model import Answer, Model, Scores
from nnspec.model.baselines import Naive, actual_of
from nnspec.model.forecasting import naive_answers
from nnspec.report.plotted import image_width, places_on, sample_of
from nnspec.report.summary import baselines_on
from nnspec.table import Table
from nnspec.training import Result

MOST_ROWS = 20_000  # that a plot is made from; the scores use them all
MOST_TARGETS = 8


@dataclass(frozen=True, eq=False)
class Subject:
    name: str
    model: Model
    table: Table
    rows: Mapping[str, Indexes]  # by part
    scores: Mapping[str, Scores]  # by part
    baselines: Mapping[str, Scores]  # on the rows of `part`, by name
    part: str  # the one that the plots judge
    digests: Mapping[Path, str | None]  # of the files, as they were read
    naive: Naive
    result: Result | None = None

    @staticmethod
    def of_result(result: Result) -> Subject:
        if result.model is None:
            raise error("no-model", "training diverged, so there is no model to report on")
        part = next(name for name in ("test", "validation", "train") if name in result.rows)
        name, model, rivals = result.name, result.model, baselines_on(result, part)
        table, rows, scores, digests = result.table, result.rows, result.scores, result.digests
        return Subject(
            name, model, table, rows, scores, rivals, part, digests, result.naive, result
        )

    @staticmethod
    def of_model(
        model: Model, name: str, dataset: Dataset, digests: Mapping[Path, str | None]
    ) -> Subject:
        """A saved model as the subject. `dataset` is what `Model.labelled` made of the files."""
        table, scores, naive = (
            dataset.table,
            model.scores(dataset),
            naive_answers(model, dataset.series),
        )
        part, rivals = Path(table.span.file).name, scores["baselines"]
        rows = {part: np.arange(len(table))}
        return Subject(name, model, table, rows, {part: scores}, rivals, part, digests, naive)

    @property
    def where(self) -> str:
        """The judged rows, in words."""
        ahead = ", one step ahead" if "steps" in self.scores[self.part] else ""
        if self.result is None:
            return f"the rows of {self.part}{ahead}"
        return "the training rows" if self.part == "train" else f"the {self.part} rows{ahead}"

    @property
    def targets(self) -> list[tuple[int, Output]]:
        """The targets that get plots of their own, each with its index."""
        return list(enumerate(self.model.encoding.targets))[:MOST_TARGETS]

    def sample(self, most: int, part: str | None = None) -> Indexes:
        return sample_of(self.rows[part or self.part], most)

    def actual(self, rows: Indexes) -> Floats:
        return actual_of(self.model.encoding, self.table, rows)

    @cached_property
    def judged(self) -> tuple[Indexes, Floats, list[Answer]]:
        """Rows of the judged part, their actual values, and the model's answers."""
        rows = self.sample(MOST_ROWS)
        return rows, self.actual(rows), self.model.answers(self.table.take(rows))

    def places(self, field: Field, rows: Indexes) -> Floats:
        return places_on(field, self.table, rows)

    @cached_property
    def image_width(self) -> int | None:
        return image_width(self.model.encoding, self.table, self.rows[self.part])
