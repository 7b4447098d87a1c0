"""How well the positive class is found, and whether its probabilities can be believed."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from nnspec.arrays import Array, Floats
from nnspec.encoding import Output
from nnspec.model import Answer
from nnspec.report.html.canvas import BLUE, GREY, INK, ORANGE, Plot, legend, new_axes
from nnspec.report.tables import label, scored_name
from nnspec.scores import TargetScores

MOST_STEPS = 400  # of a curve
MOST_GROUPS, ROWS_IN_A_GROUP = 10, 30
_TINTS = {"network": BLUE, "linear": ORANGE}


def finding(
    of: str,
    where: str,
    target: Output,
    is_positive: Array,
    weights: Floats | None,
    answers: Mapping[str, Answer],
    scores: Mapping[str, TargetScores],
) -> Iterator[Plot]:
    """The plots for a target of two classes, both of which are among the rows."""
    positive = target.positive
    assert positive is not None
    amounts = np.ones(len(is_positive)) if weights is None else weights
    kept, name = amounts > 0, label(target.classes[positive])
    rows = is_positive[kept], amounts[kept]
    strengths = {
        key: own.strengths[kept, positive]
        for key in _TINTS
        if (own := answers.get(key)) and own.strengths is not None
    }
    yield _precision_and_recall(of, f"For {name}, on {where}.", strengths, *rows, scores)
    if (chances := answers["network"].probabilities) is not None:
        yield _reliability(of, where, target, name, chances[kept, positive], *rows)


def found_so_far(
    strength: Floats, positive: Array, weights: Floats | None
) -> tuple[Floats, Floats]:
    """The false and the true positives, as the threshold falls past each distinct strength."""
    order = np.argsort(-strength)
    ends = np.append(np.flatnonzero(np.diff(strength[order])), len(order) - 1)
    ranked, amounts = positive[order], 1 if weights is None else weights[order]
    return np.cumsum(~ranked * amounts)[ends], np.cumsum(ranked * amounts)[ends]


def _precision_and_recall(
    of: str,
    caption: str,
    strengths: Mapping[str, Floats],
    is_positive: Array,
    weights: Floats,
    scores: Mapping[str, TargetScores],
) -> Plot:
    canvas, axes = new_axes("recall", "precision")
    lines, names = [], []
    for name, own in strengths.items():
        false, true = found_so_far(own, is_positive, weights)
        rises = np.flatnonzero(np.diff(true, prepend=0))
        steps = rises[np.unique(np.linspace(0, len(rises) - 1, MOST_STEPS).astype(int))]
        recall, precision = true[steps] / true[-1], (true / (true + false))[steps]
        look: dict[str, Any] = {"color": _TINTS[name], "zorder": 3 if name == "network" else 2}
        lines += axes.step([0, *recall], [precision[0], *precision], where="pre", **look)
        names.append(scored_name(name, "average_precision", scores))
    share = np.average(is_positive, weights=weights)
    lines.append(axes.axhline(share, color=GREY, linestyle="--", linewidth=1))
    legend(canvas, lines, [*names, f"trivial {share:.3f}"])
    place = scores["network"]["overall_recall"], scores["network"]["overall_precision"]
    caption += " The figures are average precisions."
    if np.isfinite(place).all():
        axes.plot(*place, "o", color=INK, zorder=4)
        caption += " The dot is where the model decides."
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.grid()
    return Plot(f"Precision and recall{of}", caption, canvas)


def reliability(chances: Floats, is_positive: Array, weights: Floats) -> Floats:
    """For groups of rows, in order of probability: its mean, the share found, and their count.

    The groups get smaller towards high probabilities, where the rows of a rare class are.
    """
    order, count = np.argsort(chances, kind="stable"), len(chances) // ROWS_IN_A_GROUP
    count = int(np.clip(count, 2, MOST_GROUPS))
    mass = np.cumsum((weights * (chances + chances.mean()))[order])
    starts = np.searchsorted(mass, mass[-1] * np.arange(1, count) / count)
    starts = np.searchsorted(chances[order], chances[order][starts])  # equal ones stay together
    groups = [own for own in np.split(order, np.unique(starts)) if len(own)]
    means = [
        [np.average(x[own], weights=weights[own]) for own in groups] for x in (chances, is_positive)
    ]
    return np.array([*means, list(map(len, groups))])


def _reliability(
    of: str,
    where: str,
    target: Output,
    name: str,
    chances: Floats,
    is_positive: Array,
    weights: Floats,
) -> Plot:
    canvas, axes = new_axes(f"probability given to {name}", f"share that were {name}")
    given, found, counts = reliability(chances, is_positive, weights)
    luck = 2 * np.sqrt(given * (1 - given) / counts)
    axes.fill_between(
        given, np.maximum(given - luck, 0), given + luck, color=GREY, alpha=0.25, lw=0
    )
    axes.axline((0, 0), slope=1, color=INK, linewidth=0.8)
    axes.plot(given, found, "o-", color=BLUE, markersize=4, clip_on=False)
    caption = (
        f"On {where}, grouped by probability. True probabilities follow the line, "
        "and luck seldom takes them out of the band."
    )
    top = max(given.max(), found.max())
    if target.decision:
        axes.axvline(target.decision.cut, color=ORANGE, linestyle="--", linewidth=1)
        top, caption = max(top, target.decision.cut), f"{caption} The dashes mark the threshold."
    axes.set(xlim=(0, min(1, 1.1 * top)), ylim=(0, min(1, 1.1 * top)))
    axes.grid()
    return Plot(f"Reliability{of}", caption, canvas)
