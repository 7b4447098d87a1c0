"""All that the page draws of a run: what stays, and a frame for each moment."""

import time
from contextlib import suppress

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding.warping import EncodedPicture
from nnspec.engines import Step
from nnspec.playground import pictures
from nnspec.playground.messages import Json
from nnspec.playground.pictures import (
    LiveConvolutionLayers,
    LiveErrorSurface,
    LiveImages,
    LiveInputSpacePlot,
    LiveScatterPlot,
    pack_floats_as_base64,
)
from nnspec.training.live import LiveRun
from nnspec.views.inputs import ImageInputs, find_axis_positions
from nnspec.views.numbering import Numbering
from nnspec.views.plots import PALETTE
from nnspec.views.regions import fits_in_one_plot
from nnspec.views.scores import tabulate_confusion, tabulate_parts
from nnspec.views.surface import TrainingSample
from nnspec.views.text import label

GRADIENT_ROWS, GRADIENT_WORK = (16, 300), 1e7  # the fewest and the most, and their multiplications
MOST_CONFUSED_CLASSES = 40
SCORING_SHARE = 0.1  # of the time while training; a large table's scores skip some frames


class Scene:
    """All the live page's pictures for one target of a run."""

    def __init__(self, run: LiveRun, target: int, earlier: "Scene | None") -> None:
        self.run, self._index, self._target = run, target, run.setup.encoding.targets[target]
        encoding, table, task = run.setup.encoding, run.source.table, run.setup.task
        self.numbering = numbering = Numbering(encoding, task.network, run.setup.plan.layers)
        affordable = int(np.clip(GRADIENT_WORK / task.network.multiplications, *GRADIENT_ROWS))
        self._sample = TrainingSample(task, encoding, table, run.rows.train, affordable)
        self.regions: LiveInputSpacePlot | None = None
        self._surface: LiveErrorSurface | None = None
        if fits_in_one_plot(encoding) and [x.kind for x in encoding.fields] != ["category"]:
            self.regions = LiveInputSpacePlot(run, target, earlier.regions if earlier else None)
        if run.has_two_weights:
            surface = earlier._surface if earlier else None
            self._surface = LiveErrorSurface(run, numbering, surface)
        data = run.setup.plan.data
        self._image = image = ImageInputs.find(encoding, table.picture, data, table, run.rows.train)
        space = self.regions.space if self.regions else None
        self._diagram = pictures.LiveNetworkDiagram(run, target, numbering, space, bool(image))
        self._layers = (
            LiveConvolutionLayers(run, numbering) if task.network.picture_layers else None
        )
        self._moving: dict[str, LiveInputSpacePlot | LiveImages | LiveScatterPlot | None] = {
            "fit": self.regions,
            "images": LiveImages(run, target, image, numbering) if image else None,
            "agreement": None if self._target.classes else LiveScatterPlot(run, target),
        }
        self._scores: Json = {}
        self._scores_due = 0.0

    def pack(self) -> Json:
        """Returns, as JSON, the parts of the pictures that stay the same through the run."""
        return {
            **{name: picture and picture.pack() for name, picture in self._moving.items()},
            "surface": self._surface and self._surface.pack(),
            "diagram": self._diagram.pack(),
            "layers": self._layers and self._layers.pack(),
            "palette": PALETTE,
            "target": label(self._target.name),
            "classes": list(map(label, self._target.classes)),
            "judged": self.run.judged_part.replace("train", "training"),
            "loss": ", ".join(dict.fromkeys(x.loss.name for x in self.run.plan.targets)),
        }

    def widen_surface(self) -> bool:
        """Widens any error surface that the path has left, and returns whether it did."""
        return self._surface is not None and self._surface.widen()

    def pack_frame(self, weights: Floats, is_moving: bool) -> Json:
        """Returns the pictures, curves and scores at these weights, as JSON."""
        run = self.run
        outcome, sizes = run.network(), self._sample.measure_layer_gradient_sizes(weights)
        history = outcome.history
        # The answers are the model's, while the diagram shows the weights that are being trained.
        answering = run.calibrated_weights(weights) if any(self._moving.values()) else weights
        curves = {name: pack_floats_as_base64(values) for name, values in history.losses.items()}
        return {
            **{name: x and x.pack_frame(answering) for name, x in self._moving.items()},
            "diagram": self._diagram.pack_frame(weights),
            "layers": self._layers and self._layers.pack_frame(weights),
            **self._scores_json(weights, is_moving),
            "epoch": run.epoch,
            "curves": {
                "epochs": pack_floats_as_base64(history.epoch),
                "losses": curves,
                "measure": history.measure,
                "diverged": outcome.stopped.diverged,
            },
            "changes": run.changes,
            "kept": outcome.stopped.kept_epoch if run.done and not run.has_diverged else None,
            "gradients": {
                "layers": [*map(label, sizes)],
                "sizes": pack_floats_as_base64([*sizes.values()]),
            },
            "path": pack_floats_as_base64(run.path) if self._surface else None,
        }

    def batch_row_json(self, step: Step, row: int) -> Json:
        """Returns one batch row's plot position and pixels, and the step's weights, as JSON."""
        rows, place, image = step.rows[[row]], None, self._image
        outputs = {name: signals.output[row] for name, signals in step.layers.items()}
        if regions := self.regions:
            places = [
                find_axis_positions(x, self.run.source.table, rows) for x in regions.space.fields
            ]
            actual = self.run.setup.examples.actual[rows, self._index]
            place = pack_floats_as_base64(
                regions.find_row_plot_positions(np.column_stack(places), actual)
            )
        return {
            "weights": pack_floats_as_base64(step.before[self._diagram.places]),
            "place": place,
            "pixels": image
            and pictures.pack_gallery(image.show(self._read_pixels(image, step, rows))),
            "maps": self._layers and self._layers.pack_feature_maps(outputs),
        }

    def _read_pixels(self, image: ImageInputs, step: Step, rows: Indexes) -> Floats:
        """Returns a row's pixels as the network was given them, after any augmentation."""
        if self.run.plan.train.augment and step.fed:
            with suppress(ValueError):  # the pixels are encoded together
                names = [field.name for field in image.fields]
                picture = EncodedPicture.of(self.run.setup.encoding, names, image.shape)
                if (pixels := picture.find_given_pixels(step.fed[rows])) is not None:
                    return pixels
        return image.read(rows)

    def _scores_json(self, weights: Floats, is_moving: bool) -> Json:
        began, run = time.perf_counter(), self.run
        if is_moving and began < self._scores_due:
            return self._scores
        self._scores = {"scores": [], "confusion": None}
        if scores := run.scores(weights):  # a run that has diverged has none
            table = tabulate_parts(scores, {})
            self._scores["scores"] = [table.headings, *table.texts]
            judged = scores[run.judged_part]["targets"][self._target.name]
            if "confusion" in judged and len(self._target.classes) <= MOST_CONFUSED_CLASSES:
                table = tabulate_confusion(judged)
                rows = [table.headings, *table.texts]
                self._scores["confusion"] = {"rows": rows, "shades": table.shades}
        self._scores_due = began + (time.perf_counter() - began) / SCORING_SHARE
        return self._scores
