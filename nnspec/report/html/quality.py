"""How good the answers are, target by target, beside the baselines."""

from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm

from nnspec.arrays import Array, Floats, Indexes
from nnspec.encoding import Output
from nnspec.model import Answer
from nnspec.model.baselines import example_weights
from nnspec.report.html.canvas import (
    BLUE,
    GREY,
    INK,
    MOST_VECTOR_POINTS,
    ORANGE,
    PageTable,
    Piece,
    Plot,
    legend,
    new_axes,
)
from nnspec.report.html.finding import finding, found_so_far
from nnspec.report.html.regions import is_drawn_whole
from nnspec.report.html.subject import FEWEST_ROWS, Subject
from nnspec.report.plotted import shown_class
from nnspec.report.tables import CORNER, figure, label, scored_name
from nnspec.scores import TargetScores

MOST_TABULATED_CLASSES = 12
MOST_SCATTERED, MOST_INTERVALS = 5000, 150
FEWEST_DOTS = 8  # of a lone target's answers against its actual values
FEWEST_RANKED = 50  # rows, for a curve of their order
FEWEST_STRENGTHS = 20  # distinct ones, likewise
NEARLY_PERFECT = 0.995  # an AUC
RATES = np.union1d(np.linspace(0, 1, 201), np.geomspace(1e-4, 0.05, 40))


def quality(subject: Subject) -> Iterator[Piece]:
    """Leaves out each plot that has too few rows to show a shape, or that repeats another."""
    if subject.is_autoencoder and (len(subject.targets) > 1 or len(subject.table) < FEWEST_ROWS):
        return
    rows, actual, ours = subject.judged
    baselines = subject.model.baselines
    rivals = baselines.answers(subject.table, rows, subject.naive) if baselines else {}
    column = subject.model.weight_column(subject.table)
    weights = example_weights(subject.model.encoding, subject.table, rows, column)
    for index, target in subject.targets:
        answers = {"network": ours[index], **{k: v[index] for k, v in rivals.items()}}
        parts = {"network": subject.scores[subject.part], **subject.baselines}
        # The plots show one step ahead.
        parts = {name: part.get("steps", [part])[0] for name, part in parts.items()}
        scores = {name: part["targets"][target.name] for name, part in parts.items()}
        of = f": {label(target.name)}" if len(subject.targets) > 1 else ""
        if target.kind == "number":
            own, where = actual[:, index], subject.where
            is_curve = is_drawn_whole(subject) and len(subject.model.encoding.fields) == 1
            fewest = FEWEST_DOTS if len(subject.targets) == 1 else FEWEST_ROWS
            if not is_curve and len(rows) >= fewest:
                yield _against_actual(of, where, target, own, answers, scores)
            if len(rows) >= FEWEST_ROWS:
                yield _residuals(of, target, own, answers["network"].value)
            if target.interval:
                share, name = target.interval.share, label(target.name)
                yield _intervals(of, where, share, name, own, answers["network"], scores)
        else:
            classes = actual[:, index].astype(int)
            present = np.count_nonzero(np.bincount(classes, weights))
            can_be_ranked = present > 1 and len(rows) >= FEWEST_RANKED
            if can_be_ranked and target.is_sought:
                is_positive = classes == target.positive
                yield from finding(of, subject.where, target, is_positive, weights, answers, scores)
            yield from _classes(of, subject.where, scores["network"])
            if can_be_ranked and _has_a_bend(answers["network"], scores):
                yield _roc(of, subject.where, target, classes, weights, answers, scores)


def _has_a_bend(answer: Answer, scores: Mapping[str, TargetScores]) -> bool:
    """Whether a ROC would be more than a few points, or than curves that all hug the corner."""
    if answer.strengths is None or len(np.unique(answer.strengths)) < FEWEST_STRENGTHS:
        return False
    return any(
        scores[x].get("auc", 1) < NEARLY_PERFECT for x in ("network", "linear") if x in scores
    )


def _classes(of: str, where: str, own: TargetScores) -> Iterator[Piece]:
    names, counts = list(map(label, own["classes"])), np.array(own["confusion"])
    recalls = [figure("recall", value) for value in own["recall"]]
    precisions = [figure("precision", value) for value in own["precision"]]
    shares = counts / np.maximum(own["support"], 1)[:, None]
    title, caption = f"Confusion matrix{of}", f"On {where}."
    if own["ambiguous"]:
        caption += f" Another {own['ambiguous']:,} were ambiguous, which counts as wrong."
    if len(names) <= MOST_TABULATED_CLASSES:
        rows = [
            [name, *(f"{count:,}" if count else "·" for count in row), recall]
            for name, row, recall in zip(names, counts.tolist(), recalls, strict=True)
        ]
        shades = np.sqrt(shares) * (2 * np.eye(len(names)) - 1)
        header = [CORNER, *names, "recall"]
        rows.append(["precision", *precisions, ""])
        yield PageTable(title, header, rows, caption, shades=shades.tolist())
        return
    canvas, axes = new_axes("predicted", "actual", (4.3, 3.8))
    image = axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 1), interpolation="nearest")
    canvas.colorbar(image, shrink=0.7, label="share of the actual class")
    if len(names) <= 60:
        size = min(8, 190 / len(names))
        rotation = 90 if max(map(len, names)) > 1 else 0
        axes.set_xticks(range(len(names)), names, size=size, rotation=rotation)
        axes.set_yticks(range(len(names)), names, size=size)
    yield Plot(title, caption, canvas)
    support = [f"{count:,}" for count in own["support"]]
    table = list(zip(names, support, precisions, recalls, strict=True))
    header = ["class", "rows", "precision", "recall"]
    yield PageTable(f"Each class{of}", header, table, folded=True, wide=True)


def roc_curve(strength: Floats, positive: Array, weights: Floats | None) -> tuple[Floats, Floats]:
    """The false and true positive rates, as the threshold falls past each distinct strength."""
    false, true = (np.append(0, side) for side in found_so_far(strength, positive, weights))
    return false / false[-1], true / true[-1]


def _roc(
    of: str,
    where: str,
    target: Output,
    actual: Indexes,
    weights: Floats | None,
    answers: Mapping[str, Answer],
    scores: Mapping[str, TargetScores],
) -> Plot:
    canvas, axes = new_axes("false positive rate", "true positive rate")
    present = np.flatnonzero(np.bincount(actual, weights)).tolist()
    judged = present if target.positive is None else [shown_class(target)]
    lines, names = [], []
    for name, tint, order in (("network", BLUE, 3), ("linear", ORANGE, 2)):
        if name in answers and (strengths := answers[name].strengths) is not None:
            curves = [roc_curve(strengths[:, each], actual == each, weights) for each in judged]
            mean = np.mean([np.interp(RATES, *curve) for curve in curves], axis=0)
            lines += axes.plot(np.append(0, RATES), np.append(0, mean), color=tint, zorder=order)
            names.append(scored_name(name, "auc", scores))
    lines += axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    axes.legend(lines, [*names, "trivial 0.500"], title="AUC", loc="lower right", alignment="left")
    axes.grid()
    meaning = "the mean of each class against the rest"
    if target.positive is not None:
        meaning = f"{label(target.classes[judged[0]])} is the positive class"
    return Plot(f"ROC{of}", f"On {where}; {meaning}.", canvas)


def _against_actual(
    of: str,
    where: str,
    target: Output,
    actual: Floats,
    answers: Mapping[str, Answer],
    scores: Mapping[str, TargetScores],
) -> Plot:
    name, predicted = label(target.name), answers["network"].value
    tints = {"last_row": GREY, "linear": ORANGE, "network": BLUE}
    shown = {key: tint for key, tint in tints.items() if key in answers}
    canvas, axes = new_axes(f"actual {name}", "predicted")
    dots = [_dots(axes, actual, answers[key].value, key, tint) for key, tint in shown.items()]
    axes.axline((actual[0], actual[0]), slope=1, color=INK, linewidth=0.8)
    # A rival's wild guesses must not shrink the rest.
    low, high = np.nanmin([actual, predicted]), np.nanmax([actual, predicted])
    margin = 0.06 * (high - low) or 1
    axes.set(xlim=(low - margin, high + margin), ylim=(low - margin, high + margin))
    legend(canvas, dots[::-1], [scored_name(key, "rmse", scores) for key in reversed(shown)])
    caption = f"On {where}, with each one's RMSE."
    if "trivial" in scores:
        caption += f" Always giving the mean scores {figure('rmse', scores['trivial']['rmse'])}."
    return Plot(f"Predicted against actual{of}", caption, canvas)


def _residuals(of: str, target: Output, actual: Floats, predicted: Floats) -> Plot:
    canvas, axes = new_axes(f"predicted {label(target.name)}", "actual less predicted")
    _dots(axes, predicted, actual - predicted, "network", BLUE)
    axes.axhline(0, color=INK, linewidth=0.8)
    return Plot(f"Residuals{of}", "A pattern here is something that the network missed.", canvas)


def _intervals(
    of: str,
    where: str,
    share: float,
    name: str,
    actual: Floats,
    answer: Answer,
    scores: Mapping[str, TargetScores],
) -> Plot:
    canvas, axes = new_axes("rows, in order of prediction", name)
    rows = np.argsort(answer.value)[:: -(-len(actual) // MOST_INTERVALS)]
    places, values, (low, high) = (
        np.arange(len(rows)),
        actual[rows],
        (x[rows] for x in answer.bounds),
    )
    axes.vlines(places, low, high, color=BLUE, alpha=0.35, linewidth=1.2)
    is_held = (low <= values) & (values <= high)
    axes.scatter(places, values, s=7, c=np.where(is_held, INK, ORANGE), linewidths=0, zorder=3)
    axes.set_xticks([])
    axes.grid(axis="y")
    coverage = figure("coverage", scores["network"]["coverage"])
    caption = f"Each line is a {100 * share:g}% interval, and its dot is the actual value."
    return Plot(f"Intervals{of}", f"{caption} They hold {coverage} on {where}.", canvas)


def _dots(axes: Axes, x: Floats, y: Floats, name: str, tint: str) -> object:
    every = -(-len(x) // MOST_SCATTERED)
    crowded = len(x) > 300
    axes.grid(True)
    return axes.scatter(
        x[::every],
        y[::every],
        s=7 if crowded else 16,
        color=tint,
        alpha=(0.8 if name == "network" else 0.45) * (0.7 if crowded else 1),
        linewidths=0,
        rasterized=len(x) > MOST_VECTOR_POINTS / 3,
    )
