"""The loss of a network at any weights: its error surface, and the size of its gradients."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding import Encoding
from nnspec.engines import Task
from nnspec.engines.numpy_engine import NumpyEngine
from nnspec.engines.runner import Runner
from nnspec.engines.totals import build_example_terms
from nnspec.model.baselines import example_weights
from nnspec.network.scores import loss, scaled
from nnspec.table import Table
from nnspec.training import Result
from nnspec.views import plots
from nnspec.views.inputs import sample_rows
from nnspec.views.numbering import Numbering
from nnspec.views.plots import INK, Axis, Contours, Curve, Dots, Limits, Mark, Note, Plot, Slider
from nnspec.views.subject import collect_finite_weights_by_epoch
from nnspec.views.summary import name_candidate, wrap_for_legend

GRID, SEARCH_GRID, LEVELS = 56, 25, 16
FARTHEST = 1e4  # beyond this a path has diverged, and would hide the others
DIVERGING_STEPS = 8  # that are in view, if every path diverged


class TrainingSample:
    """A sample of up to `most` training rows, for estimating the loss and its gradient."""

    def __init__(
        self, task: Task, encoding: Encoding, table: Table, rows: Indexes, most: int = 1000
    ) -> None:
        chosen = sample_rows(rows, most)
        weights = scaled(example_weights(encoding, table, chosen, task.weight_column))
        self.task, self._scale = task, 1 if task.averaged else len(rows) / len(chosen)
        self._examples = replace(encoding.examples(table.take(chosen)), sample_weights=weights)
        self._engine: NumpyEngine | None = None

    def measure_loss_grid(self, weights: Floats, limits: Sequence[Limits], count: int) -> Floats:
        """Returns the loss on a `count` × `count` grid of the two free weights' values."""
        task, examples = self.task, self._examples
        runner = Runner(build_example_terms(task, examples, ["loss"]))
        x, y = (np.linspace(*ends, count) for ends in limits)
        networks, losses = np.tile(weights.astype(np.float64), (count, 1)), np.empty((count, count))
        for row, height in enumerate(y):
            networks[:, task.free] = plots.xy(x, height)
            total = runner(examples.columns, None, networks)["loss"].sum(axis=(1, 2))
            losses[row] = loss(total, len(examples), task.averaged)
        return np.where(np.isfinite(losses), losses * self._scale, np.nan)

    def find_low_loss_point(self, weights: Floats) -> Floats:
        """Returns values of the two free weights at which the loss is low, by grid search."""

        def search(centre: Floats, reach: float) -> tuple[float, Floats]:
            limits = [(middle - reach, middle + reach) for middle in centre]
            losses = np.nan_to_num(self.measure_loss_grid(weights, limits, SEARCH_GRID), nan=np.inf)
            up, across = np.unravel_index(losses.argmin(), losses.shape)
            return losses.min(), centre + np.linspace(-reach, reach, SEARCH_GRID)[[across, up]]

        start, reaches = weights[self.task.free].astype(np.float64), 4.0 ** np.arange(7)
        losses, points = zip(*(search(start, reach) for reach in reaches), strict=True)
        # On a plateau, further and further is ever so slightly lower.
        nearest = int(np.argmax(np.array(losses) <= min(losses) + 0.01 * np.ptp(losses)))
        return search(points[nearest], reaches[nearest] / 4)[1]

    def measure_layer_gradient_sizes(self, weights: Floats) -> dict[str, float]:
        """Returns the root mean square of each layer's gradient, by the layer's name."""
        task, sizes = self.task, {}
        engine = self._engine = self._engine or NumpyEngine(task, self._examples, weights)
        engine.weights = weights
        gradient = engine.loss_and_gradient(np.arange(len(self._examples)))[1]
        for name, parameters in task.network.parameters.items():
            spans = [slice(parameter.start, parameter.stop) for parameter in parameters.values()]
            slopes = np.concatenate([[], *(gradient[span][task.free[span]] for span in spans)])
            if len(slopes):
                sizes[name] = self._scale * float(np.sqrt(np.mean(np.square(slopes))))
        return sizes


def find_xy_limits(points: Floats, margin: float, least_span: float) -> list[Limits]:
    """Returns x and y limits that hold the points, with a margin round them."""
    spans = np.ptp(points, axis=0)
    room = margin * np.maximum(spans, max(0.4 * spans.max(), least_span))
    return list(zip(*np.array([points.min(0) - room, points.max(0) + room]).tolist(), strict=True))


def choose_contour_levels(losses: Floats) -> Floats:
    """Returns contour levels at quantiles, which show a narrow valley as clearly as a plateau."""
    known = losses[np.isfinite(losses)]
    return np.unique(np.quantile(known, np.linspace(0, 1, LEVELS) ** 1.5) if len(known) else known)


class WeightPath(NamedTuple):
    """The values that a network's two trainable weights took, epoch by epoch."""

    name: str
    epochs: Indexes
    points: Floats  # epochs × 2


def plot_error_surface(result: Result) -> Iterator[Plot]:
    """Yields a contour plot of the loss with training's paths, if just two weights train."""
    model, free = result.model, np.flatnonzero(result.task.free)
    if result.blended or len(free) != 2 or not (model or collect_finite_weights_by_epoch(result)):
        return
    weights = (
        model.committee.members[0]
        if model
        else next(iter(collect_finite_weights_by_epoch(result).values()))
    )
    paths, most = list(_list_weight_paths(result, free)), None if model else DIVERGING_STEPS
    seen = np.vstack([weights[free], *(path.points[:most] for path in paths)])
    limits = find_xy_limits(seen[(np.abs(seen - weights[free]) < FARTHEST).all(axis=1)], 0.25, 1e-3)
    epochs = sorted({epoch for path in paths for epoch in path.epochs.tolist()})
    slider = Slider.from_recorded_epochs(epochs, result.stopped.kept_epoch if model else None)
    marks: list[Mark] = []
    caption = "Each path starts at a ring"
    caption += ", and its marker shows how far it has come." if slider else "."
    if model:
        marks.append(Dots(weights[None, free], 11, "*", colour=INK))
        caption += " The star is the model that was kept."
    elif len(paths) == 1:
        steps = paths[0].points[1:DIVERGING_STEPS]
        numbered = zip(paths[0].epochs[1:], steps, strict=False)
        marks += [Note(str(epoch), point, "above", 5) for epoch, point in numbered]
        marks.append(Dots(steps, 5))
        caption += " The first epochs are numbered."
    marks += _draw_weight_paths(paths, slider)
    sample = TrainingSample(result.task, result.encoding, result.table, result.rows["train"])
    losses = sample.measure_loss_grid(weights, limits, GRID)
    if len(levels := choose_contour_levels(losses)) > 1:
        across, up = (np.linspace(*ends, GRID) for ends in limits)
        marks.append(Contours(across, up, losses, levels, "training loss"))
    numbering = Numbering(result.encoding, result.network)
    x, y = map(Axis, (numbering.weight(place).name for place in free.tolist()), limits)
    yield Plot("error surface", "Error surface", caption, marks, x, y, slider=slider)


def _draw_weight_paths(paths: list[WeightPath], slider: Slider | None) -> Iterator[Mark]:
    for n, (_, epochs, points) in enumerate(paths[: len(plots.PALETTE)]):
        style: dict[str, Any] = {"colour": plots.get_series_colour(n), "outline": INK}
        for frame, epoch in enumerate(slider.epochs if slider else ()):
            reached = max(int(np.searchsorted(epochs, epoch, side="right")) - 1, 0)
            yield Dots(points[[reached]], 9, plots.get_series_marker(n), frame=frame, **style)
    yield from (Dots(path.points[:1], 6, outline=INK, colour=plots.WHITE) for path in paths)
    for n, path in enumerate(paths):
        name = wrap_for_legend(path.name) if len(paths) <= len(plots.PALETTE) else ""
        yield Curve(path.points, 1.3, marker=".", name=name, **plots.get_series_line_style(n))


def _list_weight_paths(result: Result, free: Indexes) -> Iterator[WeightPath]:
    if result.search:
        runs = [(name_candidate(x), x.path) for x in result.search.candidates]
    else:
        name = result.plan.train.optimiser.name if result.plan.train.optimiser else ""
        restarts, several = result.restarts, len(result.restarts) > 1
        runs = [(f"{name}, restart {x.restart}" if several else name, x.path) for x in restarts]
    for name, path in runs:
        if path and len(path[0][1]) == len(result.task.free):
            points = np.array([weights[free] for _, weights in path], np.float64)
            if (is_near := (np.abs(points) < FARTHEST**3).all(axis=1)).any():
                yield WeightPath(name, np.array([x for x, _ in path])[is_near], points[is_near])
