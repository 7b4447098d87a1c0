"""What a report is about: a model and its rows, and perhaps the training that made it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.dataset import Dataset, TimeSeriesTable
from nnspec.encoding import Output
from nnspec.model import Answer, Model
from nnspec.model.baselines import Naive, actual_values_at
from nnspec.model.scoring.evaluation import Evaluation
from nnspec.model.scoring.forecasts import naive_answers
from nnspec.network.committee import Committee
from nnspec.network.scores import PartScores
from nnspec.table import Table
from nnspec.training import Result
from nnspec.views.inputs import ImageInputs, sample_rows
from nnspec.views.numbering import Numbering
from nnspec.views.plots import Slider
from nnspec.views.summary import baselines_on
from nnspec.views.text import label

MOST_ROWS = 20_000  # that a plot is made from; the scores use them all
FEWEST_ROWS = 20  # below which a plot of their statistics shows only chance
MOST_TARGETS = 8


class AnsweredRows(NamedTuple):
    """Some rows of a table, with each target's actual values and the model's answers."""

    rows: Indexes
    actual: Floats  # rows × targets
    answers: list[Answer]


@dataclass(frozen=True, eq=False)
class Subject:
    """What a report is about: a model, its data and scores, and any training run's result."""

    name: str
    model: Model
    table: Table
    rows: Mapping[str, Indexes]  # by part
    scores: Mapping[str, PartScores]  # by part
    part: str  # the one that the plots judge
    baselines: Mapping[str, PartScores]  # on the rows of `part`, by name
    digests: Mapping[Path, str | None]  # of the files, as they were read
    naive: Naive
    result: Result | None = None
    series: TimeSeriesTable | None = None  # the `table`'s rows in time, where periods are counted

    @classmethod
    def of_result(cls, result: Result) -> Self:
        assert result.model
        part = result.plotted_part
        scored = result.table, result.rows, result.scores, part, baselines_on(result, part)
        return cls(
            result.name, result.model, *scored, result.digests, result.naive, result, result.series
        )

    @classmethod
    def of_model(
        cls, model: Model, name: str, dataset: Dataset, digests: Mapping[Path, str | None]
    ) -> Self:
        """Builds the subject of a report on a saved model, by scoring it on a labelled dataset."""
        table, scores = dataset.table, model.scores(dataset)
        part = Path(table.span.file).name
        scored = table, {part: np.arange(len(table))}, {part: scores}, part, scores["baselines"]
        naive = naive_answers(model, dataset.series)
        return cls(name, model, *scored, digests, naive, series=dataset.series)

    @property
    def rows_caption(self) -> str:
        """A caption's words for the rows that are plotted, such as "the test rows"."""
        ahead = ", one step ahead" if "steps" in self.scores[self.part] else ""
        if self.result is None:
            return f"the rows of {self.part}{ahead}"
        return "the training rows" if self.part == "train" else f"the {self.part} rows{ahead}"

    @property
    def targets(self) -> list[tuple[int, Output]]:
        """The targets that get plots of their own, each with its index."""
        return list(enumerate(self.model.encoding.targets))[:MOST_TARGETS]

    def add_target_to_title(self, title: str, target: Output) -> str:
        """Adds the target's name to a plot's title, if the model has several."""
        return f"{title}: {label(target.name)}" if len(self.targets) > 1 else title

    @property
    def is_blend(self) -> bool:
        return bool(self.model.source.plan.get("blend"))

    @cached_property
    def is_autoencoder(self) -> bool:
        """Whether the model predicts nothing but its own inputs."""
        encoding = self.model.encoding
        targets = {name for target in encoding.targets for name in target.columns}
        return targets <= {field.name for field in encoding.fields}

    @cached_property
    def numbering(self) -> Numbering:
        return Numbering(self.model.encoding, self.model.network)

    @cached_property
    def image(self) -> ImageInputs | None:
        source, rows = self.model.source, self.rows[self.part]
        return ImageInputs.find(self.model.encoding, source.picture, source.data, self.table, rows)

    @cached_property
    def judged(self) -> AnsweredRows:
        """A sample of the rows to plot, with their actual values and the model's answers."""
        rows = sample_rows(self.rows[self.part], MOST_ROWS)
        actual = actual_values_at(self.model.encoding, self.table, rows)
        return AnsweredRows(rows, actual, self.model.answers(self.table.take(rows)))

    def score_one_step_ahead(self) -> dict[str, PartScores]:
        """Returns the scores of the network and of each baseline, on all the plotted rows."""
        parts = {"network": self.scores[self.part], **self.baselines}
        if not (self.model.source.test_last and "steps" in parts["network"]):
            return {name: part.get("steps", [part])[0] for name, part in parts.items()}
        # From one origin, the first step has only the first of each series' rows.
        every, rows = np.arange(len(self.table)), self.rows[self.part]
        dataset = Dataset(self.table, 0 * every, series=self.series, positions=every)
        evaluation = Evaluation(self.model, dataset, self.model.weight_column(self.table), rows)
        predictors = {"network": self.model.predictor, **evaluation.baselines}
        return {name: evaluation.score(x, [rows])[0] for name, x in predictors.items()}

    def make_epoch_slider_and_weights(self, most: int) -> tuple[Slider | None, list[Committee]]:
        """Returns a slider over up to `most` recorded epochs, and the weights at each epoch."""
        path = collect_finite_weights_by_epoch(self.result) if self.result else {}
        kept, final = self.result.stopped.kept_epoch if self.result else 0, self.model.committee
        if (slider := Slider.from_recorded_epochs(list(path), kept, most)) is None:
            return None, [final]
        return slider, [final if x == kept else Committee.of([path[x]]) for x in slider.epochs]


def collect_finite_weights_by_epoch(result: Result) -> dict[int, Floats]:
    """Returns the kept network's recorded weights by epoch, without any that overflowed."""
    return {epoch: weights for epoch, weights in result.kept.path if np.isfinite(weights).all()}
