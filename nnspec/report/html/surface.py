"""The error surface of a network with two free weights, and each optimiser's path across it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from nnspec.arrays import Floats, Indexes
from nnspec.report.candidates import settings_of
from nnspec.report.html.canvas import (
    INK,
    PALETTE,
    Plot,
    colour,
    frame,
    legend,
    line_look,
    marker,
    new_axes,
)
from nnspec.report.html.stages import Slider
from nnspec.report.plotted import TrainingSample, weight_name
from nnspec.training import Result

TITLE = "Error surface"
GRID, LEVELS = 56, 16
FARTHEST = 1e4  # beyond this a path has diverged, and would hide the others
DIVERGING_STEPS = 8  # that are in view, if every path diverged

Path = tuple[str, Indexes, Floats]  # its name, its epochs, and the two weights at each


def surface(result: Result) -> Iterator[Plot]:
    free = np.flatnonzero(result.task.free)
    if result.blended or len(free) != 2:
        return
    paths = _paths(result, free)
    known = [weights for _, weights in result.kept.path if np.isfinite(weights).all()]
    if not result.model and not known:
        return
    anchor = result.model.committee.members[0] if result.model else known[0]
    most = None if result.model else DIVERGING_STEPS
    x, y = _grid(anchor[free], [points[:most] for _, _, points in paths])
    encoding, network = result.encoding, result.task.network
    sample = TrainingSample(result.task, encoding, result.table, result.rows["train"])
    across, up = (weight_name(encoding, network, each) for each in free.tolist())
    canvas, axes = new_axes(across, up)
    _contours(axes, x, y, sample.losses_over(anchor, x, y))
    epochs = sorted({epoch for _, own, _ in paths for epoch in own.tolist()})
    slider = Slider.over(epochs, result.stopped.kept_epoch if result.model else None)
    lines = [_draw_path(axes, index, path, slider) for index, path in enumerate(paths)]
    caption = "Each path starts at a ring"
    caption += ", and its marker shows where it is at this epoch." if slider else "."
    if result.model:
        axes.plot(*anchor[free], "*", color=INK, markersize=11, zorder=7)
        caption += " The star is the model that was kept."
    elif len(paths) == 1:
        _number_steps(axes, paths[0])
        caption += " The first epochs are numbered."
    axes.set(xlim=(x[0], x[-1]), ylim=(y[0], y[-1]))
    if 0 < len(paths) <= len(PALETTE):
        legend(canvas, lines, [name for name, _, _ in paths])
    yield Plot(TITLE, caption, canvas, slider=slider)


def _grid(anchor: Floats, paths: list[Floats]) -> Floats:
    """The places along both axes, which hold the paths with a margin."""
    seen = np.vstack([anchor, *paths])
    seen = seen[(np.abs(seen - anchor) < FARTHEST).all(axis=1)]
    margin = 0.25 * np.maximum(np.ptp(seen, axis=0), max(0.3 * np.ptp(seen, axis=0).max(), 1e-3))
    return np.asarray(np.linspace(seen.min(axis=0) - margin, seen.max(axis=0) + margin, GRID).T)


def _contours(axes: Axes, x: Floats, y: Floats, losses: Floats) -> None:
    # Levels at quantiles show a narrow valley as clearly as a plateau.
    levels = np.unique(np.nanquantile(losses, np.linspace(0, 1, LEVELS) ** 1.5))
    if len(levels) > 1:
        shades = [str(shade) for shade in np.linspace(1, 0.7, len(levels) - 1)]
        bands = axes.contourf(x, y, losses, levels, colors=shades)
        axes.contour(bands, colors="#00000030", linewidths=0.4)
        axes.figure.colorbar(bands, shrink=0.85, label="training loss", format="%.3g")


def _draw_path(axes: Axes, index: int, path: Path, slider: Slider | None) -> Any:
    _, epochs, points = path
    [line] = axes.plot(*points.T, marker=".", markersize=3, linewidth=1.3, **line_look(index))
    axes.plot(*points[0], "o", color=INK, markerfacecolor="white", zorder=5)
    look: dict[str, Any] = {"color": colour(index), "mec": INK, "ms": 9, "zorder": 6}
    for position, epoch in enumerate(slider.epochs if slider and index < len(PALETTE) else ()):
        reached = points[max(int(np.searchsorted(epochs, epoch, side="right")) - 1, 0)]
        frame(axes.plot(*reached, marker(index), **look)[0], position)
    return line


def _number_steps(axes: Axes, path: Path) -> None:
    _, epochs, points = path
    axes.plot(*points[1:DIVERGING_STEPS].T, "o", color=colour(0), markersize=5)
    for epoch, point in zip(epochs[1:DIVERGING_STEPS], points[1:], strict=False):
        axes.annotate(str(epoch), tuple(point), (-4, 6), textcoords="offset points")


def _paths(result: Result, free: Indexes) -> list[Path]:
    runs: Sequence[tuple[str, Sequence[tuple[int, Floats]]]]
    if result.search:
        runs = [(settings_of(each, wrapped=True), each.path) for each in result.search.candidates]
    else:
        name = result.plan.train.optimiser.name if result.plan.train.optimiser else ""
        restarts, several = result.restarts, len(result.restarts) > 1
        runs = [(f"{name}, restart {x.restart}" if several else name, x.path) for x in restarts]
    paths: list[Path] = []
    for name, path in runs:
        if path and len(path[0][1]) == len(result.task.free):
            points = np.array([weights[free] for _, weights in path], np.float64)
            is_near = (np.abs(points) < FARTHEST**3).all(axis=1)
            if is_near.any():
                paths.append((name, np.array([x for x, _ in path])[is_near], points[is_near]))
    return paths
