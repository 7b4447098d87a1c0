"""All that the page draws of a run: what stays, and a frame for each moment."""

import time

import numpy as np

from nnspec.arrays import Floats
from nnspec.engines import Step
from nnspec.play.diagram import Diagram
from nnspec.play.packing import floats, shades
from nnspec.play.pictures import Agreement, Images, Json, Surface, WholeModel
from nnspec.report.plotted import TrainingSample, image_width
from nnspec.report.tables import label, part_scores
from nnspec.training.live import LiveRun

GRADIENT_ROWS = 300
MOST_CONFUSED_CLASSES = 40
SCORING_SHARE = 0.1  # of the time while training; a large table's scores skip some frames


class Scene:
    def __init__(self, run: LiveRun, target: int, earlier: "Scene | None") -> None:
        """The pictures keep the axes of the `earlier` scene where those still suit."""
        self.run, self._index, self._target = run, target, run.setup.encoding.targets[target]
        encoding, table = run.setup.encoding, run.source.table
        training = run.setup.task, encoding, table, run.rows.train
        self._sample = TrainingSample(*training, GRADIENT_ROWS)
        self.whole: WholeModel | None = None
        self.surface: Surface | None = None
        if WholeModel.suits(run):
            self.whole = WholeModel(run, target, earlier.whole if earlier else None)
        if run.has_two_weights:
            self.surface = Surface(
                run, TrainingSample(*training), earlier.surface if earlier else None
            )
        width = image_width(encoding, table, run.rows.train)
        self._images = Images(run, target, width) if width else None
        self._diagram = Diagram(run, target, self.whole, bool(width))
        agreement = None if self._target.classes else Agreement(run, target)
        self._moving = {"fit": self.whole, "images": self._images, "agreement": agreement}
        self._scores: Json = {}
        self._scores_due = 0.0

    def described(self) -> Json:
        pictures = {**self._moving, "surface": self.surface, "diagram": self._diagram}
        return {
            **{name: each and each.described() for name, each in pictures.items()},
            "target": label(self._target.name),
            "classes": list(map(label, self._target.classes)),
            "judged": self.run.judged_part.replace("train", "training"),
            "loss": ", ".join(dict.fromkeys(each.loss.name for each in self.run.plan.targets)),
        }

    def frame(self, weights: Floats, is_moving: bool) -> Json:
        run = self.run
        outcome, sizes = run.outcome(), self._sample.gradient_sizes(weights)
        history = outcome.history
        # The answers are the model's, while the diagram shows the weights that are being trained.
        answering = run.model_weights(weights) if any(self._moving.values()) else weights
        curves = {name: floats(values) for name, values in history.losses.items()}
        return {
            **{name: each and each.frame(answering) for name, each in self._moving.items()},
            "diagram": self._diagram.frame(weights),
            **self._scored(weights, is_moving),
            "epoch": run.epoch,
            "curves": {
                "epochs": floats(history.epoch),
                "losses": curves,
                "measure": history.measure,
                "diverged": outcome.stopped.diverged,
            },
            "changes": run.changes,
            "kept": outcome.stopped.kept_epoch if run.done else None,
            "gradients": {"layers": list(map(label, sizes)), "sizes": floats([*sizes.values()])},
            "path": floats(run.path) if self.surface else None,
        }

    def row(self, step: Step, row: int) -> Json:
        """Where the pictures show one row of a batch, and the weights that it meets."""
        rows = step.rows[[row]]
        return {
            "weights": floats(step.before[self._diagram.places]),
            "place": self.whole and floats(np.ravel(self.whole.places(rows))),
            "actual": floats(self.run.setup.examples.actual[rows, self._index]),
            "pixels": self._images and shades(self._images.pixels(rows)),
        }

    def _scored(self, weights: Floats, is_moving: bool) -> Json:
        began, run = time.perf_counter(), self.run
        if is_moving and began < self._scores_due:
            return self._scores
        self._scores = {"scores": [], "confusion": None}
        if scores := run.scores(weights):  # a run that has diverged has none
            table = part_scores(scores, {})
            self._scores["scores"] = [table.headings, *table.texts]
            judged = scores[run.judged_part]["targets"][self._target.name]
            if "confusion" in judged and len(self._target.classes) <= MOST_CONFUSED_CLASSES:
                self._scores["confusion"] = np.asarray(judged["confusion"]).tolist()
        self._scores_due = began + (time.perf_counter() - began) / SCORING_SHARE
        return self._scores
