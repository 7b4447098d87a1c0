"""What a report is about: a model and its rows, and perhaps the training that made it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.dataset import Dataset
from nnspec.encoding import Field, Output
from nnspec.model import Answer, Committee, Model
from nnspec.model.baselines import Naive, actual_values_at
from nnspec.model.forecasting import naive_answers
from nnspec.report.html.stages import Slider, finite_path
from nnspec.report.plotted import image_width, places_on, sample_of
from nnspec.report.summary import baselines_on
from nnspec.scores import PartScores
from nnspec.table import Table
from nnspec.training import Result

MOST_ROWS = 20_000  # that a plot is made from; the scores use them all
FEWEST_ROWS = 20  # below which a plot of their statistics shows only chance
MOST_TARGETS = 8


@dataclass(frozen=True, eq=False)
class Subject:
    name: str
    model: Model
    table: Table
    rows: Mapping[str, Indexes]  # by part
    scores: Mapping[str, PartScores]  # by part
    baselines: Mapping[str, PartScores]  # on the rows of `part`, by name
    part: str  # the one that the plots judge
    digests: Mapping[Path, str | None]  # of the files, as they were read
    naive: Naive
    result: Result | None = None

    @staticmethod
    def of_result(result: Result) -> Subject:
        assert result.model
        part = result.pictured_part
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

    @property
    def is_blend(self) -> bool:
        return bool(self.model.source.plan.get("blend"))

    @property
    def is_autoencoder(self) -> bool:
        """Whether the model predicts nothing but its own inputs."""
        encoding = self.model.encoding
        targets = {name for target in encoding.targets for name in target.columns}
        return targets <= {field.name for field in encoding.fields}

    def stages(self, most: int) -> tuple[Slider | None, list[Committee]]:
        """The network at some epochs up to the last. At the kept one it is the finished model."""
        path, final = finite_path(self.result) if self.result else {}, self.model.committee
        kept = self.result.stopped.kept_epoch if self.result else 0
        if (slider := Slider.over(list(path), kept, most)) is None:
            return None, [final]
        return slider, [final if x == kept else Committee.of([path[x]]) for x in slider.epochs]

    def sample(self, most: int, part: str | None = None) -> Indexes:
        return sample_of(self.rows[part or self.part], most)

    def actual(self, rows: Indexes) -> Floats:
        return actual_values_at(self.model.encoding, self.table, rows)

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
