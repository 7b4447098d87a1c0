"""The error surface of a network with two free weights, and each optimiser's path across it."""

from collections.abc import Iterator, Sequence

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.report.html.canvas import INK, PALETTE, Plot, colour, legend, new_axes
from nnspec.report.html.subject import Subject
from nnspec.report.plotted import TrainingSample, weight_name
from nnspec.training import Result

GRID, LEVELS = 56, 16
FARTHEST = 1e4  # beyond this a path has diverged, and would hide the others


def surface(subject: Subject) -> Iterator[Plot]:
    result = subject.result
    if result is None or result.blended or np.count_nonzero(result.task.free) != 2:
        return
    free, final = np.flatnonzero(result.task.free), subject.model.committee.members[0]
    paths = _paths(result, free, len(final))
    seen = np.vstack([final[free], *(path for _, path in paths)])
    seen = seen[(np.abs(seen - final[free]) < FARTHEST).all(axis=1)]
    margin = 0.25 * np.maximum(np.ptp(seen, axis=0), max(0.3 * np.ptp(seen, axis=0).max(), 1e-3))
    x, y = np.linspace(seen.min(axis=0) - margin, seen.max(axis=0) + margin, GRID).T
    encoding, network = subject.model.encoding, subject.model.network
    sample = TrainingSample(result.task, encoding, subject.table, subject.rows["train"])
    losses = sample.losses_over(final, x, y)
    height = 3.6 + 0.17 * len(paths)
    across, up = (weight_name(encoding, network, each) for each in free.tolist())
    canvas, axes = new_axes(across, up, (4.3, height))
    # Levels at quantiles show a narrow valley as clearly as a plateau.
    levels = np.unique(np.nanquantile(losses, np.linspace(0, 1, LEVELS) ** 1.5))
    if len(levels) > 1:
        shades = [str(shade) for shade in np.linspace(1, 0.62, len(levels) - 1)]
        bands = axes.contourf(x, y, losses, levels, colors=shades)
        axes.contour(bands, colors="#00000030", linewidths=0.4)
        canvas.colorbar(bands, shrink=0.85, label="training loss", format="%.3g")
    lines = []
    for index, (_, path) in enumerate(paths):
        lines += axes.plot(*path.T, ".-", color=colour(index), linewidth=1.1, markersize=4)
        axes.plot(*path[0], "o", color=INK, markerfacecolor="white", zorder=5)
    axes.plot(*final[free], "*", color=INK, markersize=10, zorder=5)
    axes.set(xlim=(x[0], x[-1]), ylim=(y[0], y[-1]))
    if len(paths) <= len(PALETTE):
        legend(canvas, lines, [name for name, _ in paths])
    caption = "Each path starts at a ring, and the star is the model that was kept."
    yield Plot("Error surface", caption, canvas)


def _paths(result: Result, free: Indexes, size: int) -> list[tuple[str, Floats]]:
    runs: Sequence[tuple[str, Sequence[tuple[int, Floats]]]]
    if result.search:
        runs = [
            (", ".join(each.choice.values())[:60], each.path) for each in result.search.candidates
        ]
    else:
        name = result.plan.train.optimiser.name if result.plan.train.optimiser else ""
        restarts, several = result.restarts, len(result.restarts) > 1
        runs = [(f"{name}, restart {x.restart}" if several else name, x.path) for x in restarts]
    return [
        (name, np.array([weights[free] for _, weights in path], np.float64))
        for name, path in runs
        if path and len(path[0][1]) == size
    ]
