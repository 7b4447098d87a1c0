"""A comparison's page: the entries' learning curves over one another, and their scores."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from nnspec.arrays import Floats
from nnspec.report.comparison import differences, footnotes, score_tables
from nnspec.report.html.canvas import (
    PageTable,
    Piece,
    Plot,
    legend,
    line_look,
    new_axes,
    plot_style,
)
from nnspec.report.html.contents import Contents
from nnspec.report.html.curves import MOST_POINTS, curve_points, scale_curves
from nnspec.report.html.page import laid_out
from nnspec.report.html.tables import listing
from nnspec.training.comparison import Comparison, Record, SeedRun
from nnspec.wording import brief, visible

MOST_CURVES = 10  # in one plot, which has as many colours
_SIZE = (8.8, 4.4)  # inches
_LEGEND_LINE = 56  # characters
_PARTS = {"train": "training", "validation": "validation"}


def comparison_page(comparison: Comparison) -> str:
    specs = comparison.lineup.specs
    with plot_style():
        sections: dict[str, list[Piece]] = {
            "Scores": list(_tables(comparison)),
            "Curves": [plot for part in _PARTS for plot in _plots(comparison, part)],
            "Specs": [listing(visible(spec.name), spec.text) for spec in specs],
        }
        title = ", ".join(Path(spec.name).name for spec in specs)
        return laid_out(Contents(title, None, sections))


def _tables(comparison: Comparison) -> Iterator[PageTable]:
    notes = [each.message.replace("`", "") for each in comparison.lineup.shared]
    caption = " ".join([*footnotes(comparison), *(f"Note: {visible(each)}." for each in notes)])
    for table in score_tables(comparison):
        yield PageTable(
            "On the same rows and seeds", table.headings, table.texts, caption, wide=True
        )
    if settings := differences(comparison):
        yield PageTable("Where the specs differ", [], settings.texts, wide=True)


def _plots(comparison: Comparison, part: str) -> Iterator[Plot]:
    records = [x for x in comparison.records if any(len(_curve(run, part)) for run in x.runs)]
    for start in range(0, len(records), MOST_CURVES):
        some = records[start : start + MOST_CURVES]
        measure = some[0].runs[0].history.measure
        canvas, axes = new_axes("epoch", f"{_PARTS[part]} {measure}", _SIZE)
        drawn = [x for at, record in enumerate(some) for x in _draw(axes, record, part, at)]
        scale_curves(axes, drawn)
        keys = [Line2D([], [], **line_look(index)) for index in range(len(some))]
        legend(canvas, keys, list(map(_key, some)))
        title = f"{_PARTS[part].capitalize()} loss"
        yield Plot(title, " ".join(_caption(comparison, some)), canvas, wide=True)


def _curve(run: SeedRun, part: str) -> Floats:
    return curve_points(run.history, getattr(run.history, part))


def _draw(axes: Axes, record: Record, part: str, index: int) -> list[Floats]:
    """Draws the median in a band, and each diverged run alone. Gives what sets the scale."""
    look, drawn = line_look(index), []
    for run in (each for each in record.runs if not each.scores):
        drawn.append(curve := _curve(run, part))
        axes.plot(*curve.T, **look, linewidth=0.8, marker="x", markevery=[-1] if len(curve) else [])
    if curves := [own for run in record.finished if len(own := _curve(run, part))]:
        epochs, low, middle, high = spread(curves)
        axes.fill_between(epochs, low, high, color=look["color"], alpha=0.18, linewidth=0)
        axes.plot(epochs, middle, **look, marker="o", markersize=3, markevery=[-1])
        drawn += [np.column_stack([epochs, each]) for each in (low, high)]
    return drawn


def spread(curves: Sequence[Floats]) -> Floats:
    """The epochs, and the lowest, median and highest loss at each.

    A run that has stopped keeps its last loss, or the later epochs would show only the slow runs.
    """
    epochs = np.unique(np.concatenate([each[:, 0] for each in curves]))
    epochs = epochs[np.unique(np.linspace(0, len(epochs) - 1, MOST_POINTS).astype(int))]
    losses = [np.interp(epochs, *each.T) for each in curves]
    return np.vstack([epochs, np.quantile(losses, [0, 0.5, 1], axis=0)])


def _key(record: Record) -> str:
    lost = f" ({record.diverged} of {len(record.runs)} diverged)" if record.diverged else ""
    return textwrap.fill(brief(visible(record.name), 3 * _LEGEND_LINE) + lost, _LEGEND_LINE)


def _caption(comparison: Comparison, records: Sequence[Record]) -> Iterator[str]:
    if (count := len(comparison.seeds)) > 1:
        yield f"Each line is the median of {count} seeds, in a band from the lowest to the highest."
        yield "A run that has stopped keeps its last loss."
    if any(record.diverged for record in records):
        yield "A run that diverged has a thin line of its own."
    if any(record.entry.plan.train.restarts > 1 for record in records):
        yield "A run of several networks has the curve of the first one that it kept."
    if not comparison.lineup.share_their_loss:
        yield "The losses are not all measured alike, so compare only their shapes."
