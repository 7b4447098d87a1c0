"""How good the answers are, target by target, beside those of the baselines."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from nnspec.arrays import Array, Floats
from nnspec.encoding import Output
from nnspec.model import Answer
from nnspec.model.baselines import TITLES, example_weights
from nnspec.network.scores import TargetScores
from nnspec.views import plots
from nnspec.views.plots import BLUE, GREY, INK, ORANGE, Axis, Curve, Dots, Mark, Plot, xy
from nnspec.views.regions import choose_classes_to_plot, fits_in_one_plot
from nnspec.views.scores import (
    compute_confusion_shares,
    tabulate_confusion,
    tabulate_scores_by_class,
)
from nnspec.views.subject import FEWEST_ROWS, Subject
from nnspec.views.text import TextTable, format_score, format_score_if_present, label

MOST_TABULATED_CLASSES, MOST_NAMED_CLASSES = 12, 60
MOST_DOTS, MOST_INTERVALS, MOST_STEPS = 5000, 150, 400
MOST_GROUPS, ROWS_IN_A_GROUP = 10, 30  # of a reliability plot
FEWEST_DOTS = 8  # of a lone target's answers against its actual values
FEWEST_RANKED = 50  # rows, for a curve of their order
FEWEST_STRENGTHS = 20  # distinct ones, likewise
NEARLY_PERFECT = 0.995  # an AUC
RATES = np.union1d(np.linspace(0, 1, 201), np.geomspace(1e-4, 0.05, 40))
_COLOURS = {"network": BLUE, "linear": ORANGE, "last_row": GREY}


@dataclass(frozen=True, eq=False)
class TargetPredictions:
    """One target's actual values, with the network's and the baselines' answers and scores."""

    target: Output
    where: str  # the rows, in words
    actual: Floats
    row_weights: Floats
    answers: Mapping[str, Answer]
    scores: Mapping[str, TargetScores]

    def write_legend_entry(self, name: str, score: str) -> str:
        """Returns a legend's text for the network or a baseline: its name, and then its `score`."""
        score_text = format_score_if_present(self.scores.get(name, {}), score)
        return f"{TITLES.get(name, name)} {score_text}".strip()

    @property
    def strengths(self) -> dict[str, Floats]:
        """The class strengths (rows × classes) of the network and of any linear baseline."""
        ranking = ((name, self.answers.get(name)) for name in ("network", "linear"))
        return {name: x.strengths for name, x in ranking if x and x.strengths is not None}


def plot_and_tabulate_fit(subject: Subject) -> Iterator[Plot | TextTable]:
    """Yields the plots and tables that compare each target's answers with its actual values."""
    if subject.is_autoencoder and (len(subject.targets) > 1 or len(subject.table) < FEWEST_ROWS):
        return
    model, table, (rows, actual, answers) = subject.model, subject.table, subject.judged
    baselines = model.baselines.answers(table, rows, subject.naive) if model.baselines else {}
    weights = example_weights(model.encoding, table, rows, model.weight_column(table))
    row_weights = np.ones(len(actual)) if weights is None else weights
    parts = subject.score_one_step_ahead()
    fewest, where = FEWEST_DOTS if len(subject.targets) == 1 else FEWEST_ROWS, subject.rows_caption
    has_curve = fits_in_one_plot(model.encoding) and len(model.encoding.fields) == 1
    shown: list[Plot | TextTable]
    for index, target in subject.targets:
        answered = {name: x[index] for name, x in {"network": answers, **baselines}.items()}
        scores = {name: part["targets"][target.name] for name, part in parts.items()}
        judged = TargetPredictions(target, where, actual[:, index], row_weights, answered, scores)
        if target.kind == "number":
            shown = (
                [_plot_predicted_against_actual(judged)]
                if len(rows) >= fewest and not has_curve
                else []
            )
            shown += [_plot_residuals(judged)] if len(rows) >= FEWEST_ROWS else []
            shown += [_plot_prediction_intervals(judged)] if target.interval else []
        else:
            shown = list(_plot_and_tabulate_class_fit(judged))
        yield from (replace(x, title=subject.add_target_to_title(x.title, target)) for x in shown)


def _plot_and_tabulate_class_fit(judged: TargetPredictions) -> Iterator[Plot | TextTable]:
    present = np.unique(judged.actual[judged.row_weights > 0]).astype(int).tolist()
    can_be_ranked = len(present) > 1 and len(judged.actual) >= FEWEST_RANKED
    scores = judged.scores["network"]
    if can_be_ranked and judged.target.is_sought:
        yield from _plot_precision_recall_and_reliability(judged)
    caption, classes = f"On {judged.where}.", list(map(label, scores["classes"]))
    if scores["ambiguous"]:
        caption += f" Another {scores['ambiguous']:,} were ambiguous, which counts as wrong."
    if len(classes) <= MOST_TABULATED_CLASSES:
        yield replace(tabulate_confusion(scores), title="Confusion matrix", caption=caption)
    else:
        key = "share of the actual class"
        shares = plots.Raster(compute_confusion_shares(scores), "Blues", (0, 1), key=key, gamma=0.5)
        ticks = dict[float, str](enumerate(classes)) if len(classes) <= MOST_NAMED_CLASSES else None
        x, y = Axis("predicted", ticks=ticks), Axis("actual", ticks=ticks)
        yield Plot("fit", "Confusion matrix", caption, [shares], x, y, (4.3, 3.8))
        yield replace(
            tabulate_scores_by_class(scores), title="Each class", is_folded=True, is_wide=True
        )
    # A ROC must be more than a few points, and than curves that all hug the corner.
    is_graded = len(np.unique(judged.strengths.get("network", ()))) >= FEWEST_STRENGTHS
    aucs = [judged.scores[name].get("auc", 1) for name in judged.strengths if name in judged.scores]
    if can_be_ranked and is_graded and any(auc < NEARLY_PERFECT for auc in aucs):
        yield _plot_roc(judged, present)


def count_roc_positives(strengths: Floats, is_positive: Array, weights: Floats) -> Floats:
    """Returns two rows: the weighted counts of false and true positives at each threshold."""
    order = np.argsort(-strengths)
    order = order[weights[order] > 0]
    ends = np.append(np.flatnonzero(np.diff(strengths[order])), len(order) - 1)
    sides = np.array([~is_positive[order], is_positive[order]])
    return np.asarray(np.cumsum(sides * weights[order], axis=1)[:, ends])


def _make_trivial_baseline_curve(points: Floats, score: float) -> Curve:
    return Curve(points, 1, plots.DASHED, name=f"trivial {score:.3f}", colour=GREY)


def _plot_roc(judged: TargetPredictions, present: list[int]) -> Plot:
    target, marks = judged.target, []
    classes = present if target.positive is None else choose_classes_to_plot(target)
    for name, strengths in judged.strengths.items():
        curves = []
        for n in classes:
            counts = count_roc_positives(strengths[:, n], judged.actual == n, judged.row_weights)
            curves.append(np.interp(RATES, *np.pad(counts / counts[:, -1:], ((0, 0), (1, 0)))))
        points = xy([0, *RATES], [0, *np.mean(curves, axis=0)])
        entry = judged.write_legend_entry(name, "auc")
        marks.append(Curve(points, name=entry, colour=_COLOURS[name]))
    marks.append(_make_trivial_baseline_curve(xy([0, 1], [0, 1]), 0.5))
    meaning = "the mean of each class against the rest"
    if target.positive is not None:
        meaning = f"{label(target.classes[classes[0]])} is the positive class"
    x, y = (Axis(f"{side} positive rate", has_grid=True) for side in ("false", "true"))
    return Plot("fit", "ROC", f"On {judged.where}; {meaning}. The figures are AUCs.", marks, x, y)


def _plot_precision_recall_and_reliability(judged: TargetPredictions) -> Iterator[Plot]:
    positive, weights, scores = judged.target.positive, judged.row_weights, judged.scores["network"]
    assert positive is not None
    is_positive, name = judged.actual == positive, label(judged.target.classes[positive])
    caption = f"For {name}, on {judged.where}. The figures are average precisions."
    marks: list[Mark] = []
    if np.isfinite(place := xy(scores["overall_recall"], scores["overall_precision"])).all():
        marks.append(Dots(place, 6, colour=INK))
        caption += " The dot is where the model decides."
    for model, strengths in judged.strengths.items():
        false, true = count_roc_positives(strengths[:, positive], is_positive, weights)
        rises = np.flatnonzero(np.diff(true, prepend=0))
        steps = rises[plots.spaced_indexes(len(rises), MOST_STEPS)]
        recall, precision = true[steps] / true[-1], (true / (true + false))[steps]
        stairs = xy(np.append(0, recall.repeat(2))[:-1], precision.repeat(2))
        entry = judged.write_legend_entry(model, "average_precision")
        marks.append(Curve(stairs, name=entry, colour=_COLOURS[model]))
    share = np.average(is_positive, weights=weights)
    marks.append(_make_trivial_baseline_curve(xy([0, 1], share), share))
    x, y = (Axis(title, (-0.02, 1.02), has_grid=True) for title in ("recall", "precision"))
    yield Plot("fit", "Precision and recall", caption, marks, x, y)
    if (chances := judged.answers["network"].probabilities) is not None:
        kept = weights > 0
        groups = group_by_probability(chances[kept, positive], is_positive[kept], weights[kept])
        yield _plot_reliability(judged, name, *groups)


def group_by_probability(chances: Floats, is_positive: Array, weights: Floats) -> Floats:
    """Sorts rows into groups, and returns each one's mean probability, share positive and size.

    The groups get smaller towards high probabilities, where the rows of a rare class are.
    """
    order = np.argsort(chances, kind="stable")
    count = int(np.clip(len(chances) // ROWS_IN_A_GROUP, 2, MOST_GROUPS))
    mass = np.cumsum((weights * (chances + chances.mean()))[order])
    starts = np.searchsorted(mass, mass[-1] * np.arange(1, count) / count)
    starts = np.searchsorted(chances[order], chances[order][starts])  # equal ones stay together
    groups = [rows for rows in np.split(order, np.unique(starts)) if len(rows)]
    values = np.array([chances, is_positive])
    return np.array([[*np.average(values[:, x], 1, weights[x]), len(x)] for x in groups]).T


def _plot_reliability(
    judged: TargetPredictions, name: str, given: Floats, shares: Floats, counts: Floats
) -> Plot:
    luck = 2 * np.sqrt(given * (1 - given) / counts)
    band = plots.Band(given, np.maximum(given - luck, 0), given + luck, colour=GREY, opacity=0.25)
    diagonal = Curve(xy([0, 1], [0, 1]), 0.8, colour=INK)
    marks: list[Mark] = [Curve(xy(given, shares), marker="o"), diagonal, band]
    caption = f"On {judged.where}, grouped by probability. True probabilities follow the line, "
    caption += "and luck seldom takes them out of the band."
    top = max(given.max(), shares.max())
    if rule := judged.target.decision:
        marks.append(plots.VerticalLine(rule.cut, dashes=plots.DASHED, colour=ORANGE))
        top, caption = max(top, rule.cut), f"{caption} The dashes mark the threshold."
    titles = f"probability given to {name}", f"share that were {name}"
    x, y = (Axis(title, (-0.02 * top, min(1.02, 1.1 * top)), has_grid=True) for title in titles)
    return Plot("fit", "Reliability", caption, marks, x, y)


def _make_prediction_dots(x: Floats, y: Floats, model: str = "network", name: str = "") -> Dots:
    is_crowded, points = len(x) > 300, xy(x, y)[plots.spaced_indexes(len(x), MOST_DOTS)]
    opacity = (0.8 if model == "network" else 0.45) * (0.7 if is_crowded else 1)
    size = 2.7 if is_crowded else 4
    return Dots(points, size, name=name, colour=_COLOURS[model], opacity=opacity)


def _plot_predicted_against_actual(judged: TargetPredictions) -> Plot:
    # A baseline's wild guesses must not shrink the rest.
    limits = plots.find_padded_axis_limits([judged.actual, judged.answers["network"].value])
    marks: list[Mark] = [Curve(xy(limits, limits), 0.8, colour=INK)]
    for model in filter(judged.answers.get, _COLOURS):
        name = judged.write_legend_entry(model, "rmse")
        marks.append(_make_prediction_dots(judged.actual, judged.answers[model].value, model, name))
    caption = f"On {judged.where}, with each one's RMSE."
    if trivial := judged.scores.get("trivial"):
        caption += f" Always giving the mean scores {format_score_if_present(trivial, 'rmse')}."
    titles = f"actual {label(judged.target.name)}", "predicted"
    x, y = (Axis(title, limits, has_grid=True) for title in titles)
    return Plot("fit", "Predicted against actual", caption, marks, x, y)


def _plot_residuals(judged: TargetPredictions) -> Plot:
    predicted = judged.answers["network"].value
    limits = plots.find_padded_axis_limits(predicted)
    marks = [
        Curve(xy(limits, 0), 0.8, colour=INK),
        _make_prediction_dots(predicted, judged.actual - predicted),
    ]
    x = Axis(f"predicted {label(judged.target.name)}", limits, has_grid=True)
    caption = "A pattern here is something that the network missed."
    return Plot("fit", "Residuals", caption, marks, x, Axis("actual less predicted", has_grid=True))


def _plot_prediction_intervals(judged: TargetPredictions) -> Plot:
    answer, interval = judged.answers["network"], judged.target.interval
    assert interval
    rows = np.argsort(answer.value)[plots.spaced_indexes(len(answer.value), MOST_INTERVALS)]
    actual, bounds = judged.actual[rows], np.array(answer.bounds)[:, rows]
    points, is_held = xy(range(len(rows)), actual), (bounds[0] <= actual) & (actual <= bounds[1])
    lines = plots.Curves([xy(at, ends) for at, ends in enumerate(bounds.T)], 1.2, opacity=0.35)
    misses = Dots(points[~is_held], 2.7, colour=ORANGE)
    marks = [misses, Dots(points[is_held], 2.7, colour=INK), lines]
    coverage = format_score("coverage", judged.scores["network"]["coverage"])
    caption = f"Each line is a {100 * interval.share:g}% interval, and its dot is the actual value."
    caption += f" They hold {coverage} on {judged.where}."
    x, y = Axis("rows, in order of prediction", ticks={}), Axis(label(judged.target.name))
    return Plot("fit", "Intervals", caption, marks, x, replace(y, has_grid=True))
