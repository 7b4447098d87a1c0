"""How training went: its curves over the epochs, and every restart, fold and candidate."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nnspec.arrays import Floats
from nnspec.engines import History, TrainedNetwork
from nnspec.engines.epoch_loop import Stopped
from nnspec.training import Result
from nnspec.training.result import Ranking
from nnspec.views import plots
from nnspec.views.plots import Axis, Curve, Curves, Mark, Plot, VerticalLine, spaced_indexes, xy
from nnspec.views.scores import main_score_name
from nnspec.views.subject import collect_finite_weights_by_epoch
from nnspec.views.summary import name_candidate, tabulate_candidates, wrap_for_legend
from nnspec.views.surface import TrainingSample
from nnspec.views.text import TextTable, format_score_if_present, format_score_name, label
from nnspec.wording import visible

EPOCHS = Axis("epoch", scale="whole")
PART_NAMES = {"train": "training", "running": "running", "validation": "validation"}
MOST_POINTS = 600
LARGEST = 1e100  # that an axis holds
MOST_OPEN_ROWS = 12
MOST_COLOURED = 6  # of a search's candidates
GRADIENT_EPOCHS, FEWEST_ROWS, MOST_ROWS = 30, 20, 500
GRADIENT_WORK = 3e8  # multiplications that the forward passes may take
LOPSIDED = 100  # the ratio between two layers' gradients that is worth a remark
_COLOURS = {"train": plots.BLUE, "running": plots.SLATE, "validation": plots.ORANGE}


def plot_training(result: Result) -> Iterator[Plot]:
    """Yields the learning curve first, and then the other plots over the epochs."""
    restarts = result.restarts
    # A blend is never trained as a whole, so the curves are those of its candidates.
    for candidate in result.blended[:MOST_COLOURED]:
        if len(candidate.history.epoch) > 1:
            whose = " of its first restart" if len(restarts) > 1 else ""
            plot = plot_learning_curve(candidate.history, candidate.stopped, whose)
            yield replace(plot, title=f"{plot.title} of {name_candidate(candidate)}")
    if result.blended:
        return
    # If they all diverged, the one that lasted longest has the most to show.
    run = result.kept if result.model else max(restarts, key=lambda x: x.stopped.epoch)
    if len(run.history.epoch) > 1 or run.stopped.diverged:
        whose = f" of restart {run.restart}" if len(restarts) > 1 else ""
        yield plot_learning_curve(run.history, run.stopped, whose)
        yield from _plot_learning_rate(run.history)
    yield from _plot_restart_losses(restarts) if len(restarts) > 1 else ()
    yield from _plot_candidate_losses(result.search) if result.search else ()
    yield from plot_gradients(result)


def tabulate_training(result: Result) -> Iterator[TextTable]:
    """Yields the tables of the restarts, the folds and the candidates, where there are several."""
    keeps_blend = result.search is not None and result.search.keep == "blend"
    if len(result.restarts) > 1:
        yield _tabulate_restarts_or_folds("restart", result.restarts, has_epochs=not result.blended)
    if result.folds:
        yield _tabulate_restarts_or_folds("fold", result.folds, has_epochs=not keeps_blend)
    if result.search and not keeps_blend:  # whose table is in the summary
        yield replace(tabulate_candidates(result.search, most=None), title="Candidates")


def downsample_curve(history: History, values: Floats) -> Floats:
    """Returns a curve's finite (epoch, value) points, thinned evenly but keeping the lowest."""
    points = xy(history.epoch, values)[np.abs(values) < LARGEST]
    lowest = np.argsort(points[:, 1])[:1]
    return np.asarray(points[np.union1d(spaced_indexes(len(points), MOST_POINTS), lowest)])


def make_loss_axis(title: str, curves: Sequence[Floats], is_whole: bool = False) -> Axis:
    """Returns a y axis for loss curves, which is logarithmic if that shows more detail.

    A curve that blows up is cut off, so that it flattens no other, unless the axis `is_whole`.
    """
    values = np.concatenate([[], *(curve[:, 1] for curve in curves)])
    if not len(values) or values.min() <= 0 or values.max() < 8 * values.min():
        return Axis(title, has_grid=True)
    start = max(curve[0, 1] for curve in curves if len(curve))
    top = values.max() if is_whole else min(values.max(), 100 * start)
    room = (top / values.min()) ** 0.05
    return Axis(title, (values.min() / room, top * room), scale="log", has_grid=True)


def plot_learning_curve(history: History, stopped: Stopped, whose: str = "") -> Plot:
    """Plots each part's loss by epoch, with a line at the epoch that was kept or that diverged."""
    curves = {part: downsample_curve(history, values) for part, values in history.losses.items()}
    marker = "o" if len(history.epoch) <= 20 else ""
    marks: list[Mark] = []
    for part, points in curves.items():
        marks.append(Curve(points, marker=marker, name=PART_NAMES[part], colour=_COLOURS[part]))
    if stopped.diverged or stopped.kept_epoch != stopped.epoch:
        epoch = stopped.epoch if stopped.diverged else stopped.kept_epoch
        name = f"{'diverged' if stopped.diverged else 'kept'}: {epoch:,}"
        marks.append(VerticalLine(epoch, name=name, colour=plots.INK))
    caption = f"The {history.measure}{whose} after each epoch."
    if not stopped.diverged:
        caption += f" Training stopped at epoch {stopped.epoch:,}: {visible(stopped.reason)}."
    elif not any(stopped.epoch in points[:, 0] for points in curves.values()):
        caption += f" At epoch {stopped.epoch:,} it overflowed."
    if "running" in curves:
        caption += " The running loss is that of the epoch's batches, each before its update."
    x = replace(EPOCHS, limits=plots.find_padded_axis_limits([0, stopped.epoch]))
    y = make_loss_axis(history.measure, list(curves.values()), is_whole=stopped.diverged)
    return Plot("training", "Learning curve", caption, marks, x, y)


def _plot_learning_rate(history: History) -> Iterator[Plot]:
    points = downsample_curve(history, history.rate)
    if len(np.unique(points[:, 1])) > 1:
        y = Axis("rate", (0, 1.1 * points[:, 1].max()), has_grid=True)
        caption = "The optimiser's rate, with any schedule."
        yield Plot("training", "Learning rate", caption, [Curve(points)], EPOCHS, y)


def _choose_loss_curves(histories: Sequence[History]) -> tuple[str, list[Floats]]:
    """Returns an axis title and each network's loss curve: validation if any, else training."""
    if any("validation" in history.losses for history in histories):
        measure = " or ".join(sorted({history.measure for history in histories}))
        return f"validation {measure}", [downsample_curve(x, x.validation) for x in histories]
    names = {PART_NAMES[part] for history in histories for part in history.losses}
    return f"{' or '.join(sorted(names))} loss", [downsample_curve(x, x.train) for x in histories]


def _make_curve_bundle_marks(
    name: str, curves: Sequence[Floats], colour: str, width: float = 0.9
) -> list[Curves]:
    opacity = 0.4 if len(curves) > 20 else 0.9
    return [Curves(curves, width, name=name, colour=colour, opacity=opacity)] if curves else []


def _plot_restart_losses(runs: Sequence[TrainedNetwork]) -> Iterator[Plot]:
    measure, curves = _choose_loss_curves([run.history for run in runs])
    if max(map(len, curves)) < 2:
        return
    fates = ["diverged" if x.stopped.diverged else "kept" if x.kept else "others" for x in runs]
    styles = {"kept": (plots.BLUE, 1.4), "diverged": (plots.ORANGE, 1), "others": (plots.GREY, 1)}
    marks = []
    for name, style in styles.items():
        marks += _make_curve_bundle_marks(
            name, [curves[n] for n, fate in enumerate(fates) if fate == name], *style
        )
    x, lengths = EPOCHS, [run.stopped.epoch for run in runs]
    if max(lengths) > 10 * max(np.median(lengths), 10):  # a few long runs must not hide the rest
        x = Axis("epoch", (0, 1.2 * max(lengths)), scale="symlog")
    y = make_loss_axis(measure, curves, is_whole=set(fates) == {"diverged"})
    caption = f"{len(runs):,} networks from different starting weights."
    yield Plot("training", "Every restart", caption, marks, x, y)


def _plot_candidate_losses(ranking: Ranking) -> Iterator[Plot]:
    measure, curves = _choose_loss_curves([candidate.history for candidate in ranking.candidates])
    names = [wrap_for_legend(name_candidate(x)) for x in ranking.candidates[:MOST_COLOURED]]
    best = [
        Curve(curves[n], name=name, **plots.get_series_line_style(n))
        for n, name in enumerate(names)
    ]
    marks = [*best, *_make_curve_bundle_marks("others", curves[MOST_COLOURED:], plots.GREY)]
    y = make_loss_axis(measure, curves, all(x.stopped.diverged for x in ranking.candidates))
    (width, height), lines = plots.USUAL_SIZE, sum(name.count("\n") + 1 for name in names)
    size = width, height + 0.15 * max(lines - 3, 0)
    if max(map(len, curves)) > 1:
        caption = f"The {measure} of each, with the best first in the legend."
        yield Plot("candidates", "Every candidate", caption, marks, EPOCHS, y, size)


def plot_gradients(result: Result) -> Iterator[Plot]:
    """Yields a plot of each layer's gradient size by epoch, if several layers train."""
    path, task = collect_finite_weights_by_epoch(result), result.task
    epochs = [list(path)[at] for at in spaced_indexes(len(path), GRADIENT_EPOCHS)]
    if result.blended or len(epochs) < 2 or len(task.network.layers) < 2 or not task.optimiser:
        return
    affordable = GRADIENT_WORK / (len(epochs) * task.network.multiplications)
    rows = int(np.clip(affordable, FEWEST_ROWS, MOST_ROWS))
    sample = TrainingSample(task, result.encoding, result.table, result.rows["train"], rows)
    by_epoch = [sample.measure_layer_gradient_sizes(path[epoch]) for epoch in epochs]
    layers, sizes = list(map(label, by_epoch[0])), np.array([[*x.values()] for x in by_epoch]).T
    shown = spaced_indexes(len(layers), len(plots.PALETTE))
    curves = [xy(epochs, values)[(values > 0) & (values < LARGEST)] for values in sizes[shown]]
    if len(curves) < 2 or not any(map(len, curves)):
        return
    names = [layers[at] for at in shown]
    marks = [
        Curve(x, name=names[n], **plots.get_series_line_style(n)) for n, x in enumerate(curves)
    ]
    remark = _describe_gradient_imbalance(layers[0], layers[-1], sizes[-1] / sizes[0])
    slopes = "the loss's slopes by each layer's weights and biases"
    caption = f"The root mean square of {slopes}.{remark}"
    y = make_loss_axis("size of the gradient", curves, is_whole=True)
    kind: plots.PlotKind = "lopsided gradients" if remark else "training"
    yield Plot(kind, "Gradients by layer", caption, marks, EPOCHS, y)


def _describe_gradient_imbalance(first: str, last: str, ratios: Floats) -> str:
    """Returns a sentence if the first and last layers' gradients differ greatly, else ""."""
    ratios = ratios[np.isfinite(ratios) & (ratios > 0)]
    ratio = float(np.median(ratios)) if len(ratios) else 1.0
    if 1 / LOPSIDED < ratio < LOPSIDED:
        return ""
    times = float(f"{max(ratio, 1 / ratio):.1g}")
    how = f"{times:,.0f}" if times < 1e9 else f"{times:g}"
    side = "smaller" if ratio > 1 else "larger"
    return f" That of {first} is about {how} times {side} than that of {last}."


def _tabulate_restarts_or_folds(
    noun: str, runs: Sequence[TrainedNetwork], has_epochs: bool
) -> TextTable:
    """Returns a table with a row for each restart or fold: its scores, and how it stopped."""
    scored = next((run.scores for run in runs if run.scores), {})
    columns = [(part, main_score_name(scores)) for part, scores in scored.items()]
    headings = [noun, *(f"{part} {format_score_name(name)}" for part, name in columns)]
    headings += ["kept epoch", "last epoch", "why it stopped"] * has_epochs  # a blend has none
    rows = []
    for run in runs:
        cells = [f"{getattr(run, noun)}{' (kept)' if run.kept else ''}"]
        cells += [format_score_if_present(run.scores.get(part, {}), name) for part, name in columns]
        kept = "-" if run.stopped.diverged else f"{run.stopped.kept_epoch:,}"
        ending = kept, f"{run.stopped.epoch:,}", run.stopped.reason
        rows.append([*cells, *ending] if has_epochs else cells)
    is_long = len(rows) > MOST_OPEN_ROWS
    return TextTable(headings, rows, f"{noun.title()}s", is_folded=is_long, is_wide=True)
