"""How training went: its curves, and every restart, fold and candidate."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from nnspec.arrays import Floats
from nnspec.engines import History
from nnspec.engines.epoch_loop import Stopped
from nnspec.report.candidates import figure_name, score_heading, settings_of
from nnspec.report.html.canvas import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    SLATE,
    PageTable,
    Piece,
    Plot,
    legend,
    line_look,
    new_axes,
)
from nnspec.report.tables import figure, heading, headline, score_text
from nnspec.training import Result
from nnspec.training.result import Ranking, TrainedNetwork
from nnspec.wording import visible

SEARCH = "Every candidate"
MOST_POINTS = 600
LARGEST = 1e100  # that an axis holds
MOST_OPEN_ROWS = 12
MOST_COLOURED = 6  # of a search's candidates
_CURVES = {"train": "training", "running": "running", "validation": "validation"}
_TINTS = {"training": BLUE, "running": SLATE, "validation": ORANGE}


def training(result: Result) -> Iterator[Piece]:
    if result.blended:
        yield from _blend(result)
    else:
        # If they all diverged, the one that lasted longest has the most to show.
        run = result.kept if result.model else max(result.restarts, key=lambda x: x.stopped.epoch)
        whose = f" of restart {run.restart}" if len(result.restarts) > 1 else ""
        if len((history := run.history).epoch) > 1 or run.stopped.diverged:
            yield _learning_curve("Learning curve", history, run.stopped, whose)
            if len(np.unique(history.rate[np.isfinite(history.rate)])) > 1:
                yield _rate(history)
        if len(result.restarts) > 1:
            yield from _restarts(result.restarts)
            yield _runs("Restarts", "restart", result.restarts)
    if result.folds:
        yield _runs("Folds", "fold", result.folds, epochs=not _blends(result))
    if result.search and not result.blended:
        yield from _search(result.search)


def _blends(result: Result) -> bool:
    return result.search is not None and result.search.keep == "blend"


def _blend(result: Result) -> Iterator[Piece]:
    """A blend is never trained as a whole, so the curves are those of its candidates."""
    whose = " of its first restart" if len(result.restarts) > 1 else ""
    for each in result.blended[:MOST_COLOURED]:
        if len(each.history.epoch) > 1:
            title = f"Learning curve of {settings_of(each)}"
            yield _learning_curve(title, each.history, each.stopped, whose)
    if len(result.restarts) > 1:
        yield _runs("Restarts", "restart", result.restarts, epochs=False)


def _epoch_ticks() -> MaxNLocator:
    return MaxNLocator(6, steps=[1, 2, 5, 10], integer=True)


def curve_points(history: History, values: Floats) -> Floats:
    """A curve's points, thinned evenly but with the lowest kept."""
    points = np.column_stack([history.epoch, values])[np.abs(values) < LARGEST]
    if len(points) <= MOST_POINTS:
        return points
    even = np.linspace(0, len(points) - 1, MOST_POINTS).astype(int)
    return points[np.union1d(even, points[:, 1].argmin())]


def scale_curves(axes: Axes, curves: Sequence[Floats], whole: bool = False) -> None:
    """Sets the scale, logarithmic if that shows more.

    A curve that blows up flattens no other, unless they must all be seen `whole`.
    """
    axes.xaxis.set_major_locator(_epoch_ticks())
    axes.grid(axis="y")
    values = np.concatenate([[], *(curve[:, 1] for curve in curves)])
    if not len(values) or values.min() <= 0 or values.max() < 8 * values.min():
        return
    start = max(curve[0, 1] for curve in curves if len(curve))
    top = values.max() if whole else min(values.max(), 100 * start)
    room = (top / values.min()) ** 0.05
    axes.set_yscale("log")
    axes.set_ylim(values.min() / room, top * room)
    if top < 300 * values.min():
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_minor_locator(NullLocator())


def _learning_curve(title: str, history: History, stopped: Stopped, whose: str) -> Plot:
    canvas, axes = new_axes("epoch", history.measure)
    curves = {
        _CURVES[name]: curve_points(history, values) for name, values in history.losses.items()
    }
    dots = "o" if len(history.epoch) <= 20 else ""
    lines = {
        name: axes.plot(*curve.T, marker=dots, markersize=3, color=_TINTS[name])[0]
        for name, curve in curves.items()
    }
    if stopped.diverged or stopped.kept_epoch != stopped.epoch:
        name, epoch = (
            ("diverged", stopped.epoch) if stopped.diverged else ("kept", stopped.kept_epoch)
        )
        lines[f"{name}: {epoch:,}"] = axes.axvline(epoch, color=INK, linewidth=1, linestyle=":")
        axes.update_datalim([(0, 0)], updatey=False)
    scale_curves(axes, list(curves.values()), whole=stopped.diverged)
    legend(canvas, list(lines.values()), list(lines))
    caption = f"The {history.measure}{whose} after each epoch."
    if not stopped.diverged:
        caption += f" It stopped on {visible(stopped.reason)}."
    elif not any(stopped.epoch in curve[:, 0] for curve in curves.values()):
        caption += f" At epoch {stopped.epoch:,} it overflowed."
    if "running" in history.losses:
        caption += " The running loss is that of the epoch's batches, each before its update."
    return Plot(title, caption, canvas)


def _rate(history: History) -> Plot:
    canvas, axes = new_axes("epoch", "rate")
    curve = curve_points(history, history.rate)
    axes.plot(*curve.T)
    axes.xaxis.set_major_locator(_epoch_ticks())
    axes.set_ylim(0, 1.1 * curve[:, 1].max() or 1)
    axes.grid(axis="y")
    return Plot("Learning rate", "The optimiser's rate, with any schedule.", canvas)


def _judged(histories: Sequence[History]) -> tuple[str, list[Floats]]:
    if any("validation" in each.losses for each in histories):
        measure = " or ".join(sorted({each.measure for each in histories}))
        return f"validation {measure}", [curve_points(each, each.validation) for each in histories]
    names = {_CURVES[name] for each in histories for name in each.losses}
    return f"{' or '.join(sorted(names))} loss", [
        curve_points(each, each.train) for each in histories
    ]


def _bundle(axes: Axes, curves: Sequence[Floats], colour: str, width: float) -> LineCollection:
    many = len(curves) > 20
    lines = LineCollection(curves, color=colour, linewidth=width, alpha=0.4 if many else 0.9)
    lines.set_rasterized(many)
    axes.add_collection(lines)
    axes.autoscale_view()
    return lines


def _restarts(runs: Sequence[TrainedNetwork]) -> Iterator[Plot]:
    name, curves = _judged([run.history for run in runs])
    if max(map(len, curves)) < 2:
        return
    canvas, axes = new_axes("epoch", name)
    groups: dict[tuple[str, str, float], list[Floats]] = {}
    for run, curve in sorted(zip(runs, curves, strict=True), key=lambda pair: pair[0].kept):
        left_out = ("diverged", ORANGE, 0.9) if run.stopped.diverged else ("others", GREY, 0.9)
        groups.setdefault(("kept", BLUE, 1.4) if run.kept else left_out, []).append(curve)
    lines = [_bundle(axes, own, colour, width) for (_, colour, width), own in groups.items()]
    scale_curves(axes, curves, whole=all(run.stopped.diverged for run in runs))
    lengths = [run.stopped.epoch for run in runs]
    if max(lengths) > 10 * max(np.median(lengths), 10):  # a few long runs must not hide the rest
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)
        axes.set_xlim(0, 1.2 * max(lengths))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    legend(canvas, lines, [title for title, _, _ in groups])
    yield Plot("Every restart", f"{len(runs):,} networks from different starting weights.", canvas)


def _runs(
    title: str, number: str, runs: Sequence[TrainedNetwork], epochs: bool = True
) -> PageTable:
    scored = next((run.scores for run in runs if run.scores), {})
    columns = [(part, headline(scores)) for part, scores in scored.items()]
    rows = [
        [
            f"{getattr(run, number)}{' (kept)' if run.kept else ''}",
            *(score_text(run.scores.get(part, {}), name) for part, name in columns),
            *(f"{epoch:,}" for epoch in (run.stopped.kept_epoch, run.stopped.epoch)),
            run.stopped.reason,
        ]
        for run in runs
    ]
    scores = [f"{part} {heading(name)}" for part, name in columns]
    header = [number, *scores, "kept epoch", "last epoch", "stopped on"]
    if not epochs:  # each candidate of a blend has its own
        header, rows = header[:-3], [row[:-3] for row in rows]
    return PageTable(title, header, rows, folded=len(rows) > MOST_OPEN_ROWS, wide=True)


def _search(ranking: Ranking) -> Iterator[Piece]:
    name, curves = _judged([each.history for each in ranking.candidates])
    canvas, axes = new_axes("epoch", name)
    best, rest = curves[:MOST_COLOURED], curves[MOST_COLOURED:]
    lines = [axes.plot(*xy.T, zorder=9 - n, **line_look(n))[0] for n, xy in enumerate(best)]
    names = [settings_of(each, wrapped=True) for each in ranking.candidates[:MOST_COLOURED]]
    others = {"others": _bundle(axes, rest, GREY, 0.8)} if rest else {}
    scale_curves(axes, curves, whole=all(each.stopped.diverged for each in ranking.candidates))
    legend(canvas, [*lines, *others.values()], [*names, *others])
    rows_of_text = sum(name.count("\n") + 1 for name in names)
    canvas.set_figheight(canvas.get_figheight() + 0.15 * max(rows_of_text - 3, 0))
    if max(map(len, curves)) > 1:
        yield Plot(SEARCH, f"The {name} of each, with the best first in the legend.", canvas)
    settings = list({key: None for each in ranking.candidates for key in each.choice})
    score = figure_name(ranking)
    rows = [
        [
            str(rank),
            *(each.choice.get(key, "") for key in settings),
            *(figure(score, value) for value in (each.score, each.mean, each.deviation)),
        ]
        for rank, each in enumerate(ranking.candidates, 1)
    ]
    header = ["rank", *settings, score_heading(ranking), "mean", "deviation"]
    caption = "The mean and deviation are over each candidate's restarts."
    if all(each.plan.train.restarts == 1 for each in ranking.candidates):
        header, rows, caption = header[:-2], [row[:-2] for row in rows], ""
    yield PageTable("Candidates", header, rows, caption, bold=[0])
