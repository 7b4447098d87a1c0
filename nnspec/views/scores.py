"""The tables of a model's scores: by part, step ahead, target, class and group."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Final, cast

import numpy as np

from nnspec.arrays import Floats
from nnspec.model.baselines import TITLES
from nnspec.network.scores import OF_A_TARGET, PartScores, TargetScores, read_score, target_key
from nnspec.views.text import (
    Phrases,
    Styled,
    TextTable,
    display_width,
    format_score,
    format_score_if_present,
    format_score_name,
    label,
    style_all,
)

CLASS_SCORES = ("accuracy", "auc", "log_loss")
SOUGHT_CLASS_SCORES = ("auc", "average_precision", "precision", "recall")
NUMBER_SCORES = ("mase", "smape", "rmse", "mae", "r2", "coverage", "width")
MOST_ROWS = 12  # of targets, of steps, or of classes without their confusion matrix
_RATES: Final = ("precision", "recall")
_MINOR_SCORES = ("width", "mae", "log_loss", "average_precision", "cost")  # the least first


def main_score_name(scores: PartScores) -> str:
    """Returns the name of a part's most important score, such as "accuracy" or "rmse"."""
    return _choose_score_names_to_show(scores)[0]


def tabulate_parts(
    parts: Mapping[str, PartScores], baselines: Mapping[str, Mapping[str, PartScores]]
) -> TextTable:
    """Returns a table with a row of scores for each part, and rows for any baselines on it."""
    first = next(iter(parts.values()))
    caption = _describe_positive_class(first)
    names = [
        x
        for x in ("rows", *_choose_score_names_to_show(first), "" if caption else "loss")
        if x in first
    ]
    rows = []
    for part, scores in parts.items():
        rows.append(
            _format_score_row(label(part), scores, names, "bold" if part in baselines else "")
        )
        for name, title in TITLES.items():
            if name in baselines.get(part, ()):
                baseline = {**baselines[part][name], "rows": None}
                rows.append(_format_score_row(f"  {title}", baseline, names, "dim"))
    if main_score_name(first) == "mase":
        caption += " In MASE and sMAPE all series count alike; elsewhere the largest count most."
    return TextTable(["", *map(format_score_name, names)], rows, caption=caption.strip())


def tabulate_group_scores(scores: PartScores) -> Iterator[TextTable]:
    """Yields a table for each target, with a row for each group of rows that was scored apart."""
    targets = list(scores["targets"])
    for name in targets[:MOST_ROWS]:
        groups = scores["groups"].items()
        table = tabulate_parts({group: _select_target_scores(x, name) for group, x in groups}, {})
        headings = [label(scores["by"]), *table.headings[1:]]
        yield TextTable(headings, table.rows, label(name) if targets[1:] else "")


def tabulate_score_details(
    part: str, scores: PartScores, baselines: Mapping[str, PartScores], width: int
) -> Iterator[TextTable]:
    """Yields the detailed score tables for one part of the data, such as `test`.

    Scores by forecast step and by target come first, then confusion matrices or scores by class.
    """
    yield from tabulate_forecast_steps(part, scores, baselines)
    yield from tabulate_target_scores(part, scores)
    targets = {name: x for name, x in scores["targets"].items() if "confusion" in x}
    for name, target in list(targets.items())[:3]:
        where = part if len(scores["targets"]) == 1 else f"{part}: {label(name)}"
        matrix, digits = tabulate_confusion(target), len(f"{max(target['support']):,}")
        widths = [max(display_width(heading), digits) + 2 for heading in matrix.headings]
        if max(widths) + sum(widths[1:]) <= width:
            yield replace(matrix, title=f"Confusion ({where})")
        else:
            table = tabulate_scores_by_class(target)
            yield _truncate_table_rows(
                replace(table, title=f"Weakest classes ({where})"), "classes"
            )


def tabulate_forecast_steps(
    part: str, scores: PartScores, baselines: Mapping[str, PartScores]
) -> Iterator[TextTable]:
    """Yields tables of a forecast's scores by steps ahead, if it has several steps."""
    if len(scores.get("steps", ())) < 2:
        return

    def tabulate(columns: Mapping[str, list[str]], title: str, caption: str = "") -> TextTable:
        count = len(columns["network"])
        stride = math.ceil(count / MOST_ROWS)
        steps = sorted({0, *range(stride - 1, count, stride), count - 1})
        rows = [[str(step + 1), *(cells[step] for cells in columns.values())] for step in steps]
        headings = ["steps", *(TITLES.get(name, name) for name in columns)]
        return TextTable(headings, rows, f"{title} ({part})", caption)

    score = main_score_name(scores)
    rivals = {name: baselines[name] for name in TITLES if name in baselines and name != "trivial"}
    scored = {"network": scores, **rivals}.items()
    columns = {
        name: [format_score_if_present(step, score) for step in x["steps"]] for name, x in scored
    }
    caption = f"The other {part} scores take in all the steps."
    yield tabulate(columns, f"{format_score_name(score)} by steps ahead", caption)
    for level, errors in scores.get("levels", {}).items():
        columns = {name: [format_score("rmse", x) for x in rmse] for name, rmse in errors.items()}
        yield tabulate(columns, f"RMSE of {label(level)} itself")


def tabulate_target_scores(corner: str, scores: PartScores) -> Iterator[TextTable]:
    """Yields a table with a row of scores for each target, if there are several."""
    if len(scores["targets"]) == 1:
        return
    alone = {name: _select_target_scores(scores, name) for name in scores["targets"]}
    shown = {
        name: {k: read_score(x, k) for k in _choose_score_names_to_show(x)}
        for name, x in alone.items()
    }
    order = dict.fromkeys(["accuracy", *SOUGHT_CLASS_SCORES, "cost", *CLASS_SCORES, *NUMBER_SCORES])
    names = _drop_minor_score_names(
        [name for name in order if any(name in x for x in shown.values())], most=6
    )
    rows = [_format_score_row(label(target), values, names, "") for target, values in shown.items()]
    yield _truncate_table_rows(TextTable([corner, *map(format_score_name, names)], rows), "targets")


def compute_confusion_shares(scores: TargetScores) -> Floats:
    """Returns actual × predicted classes: the share of each class's rows that got each answer."""
    return np.asarray(scores["confusion"] / np.maximum(scores["support"], 1)[:, None])


def tabulate_confusion(scores: TargetScores) -> TextTable:
    """Returns the confusion matrix as a table, with each class's precision and recall."""
    classes, rows = list(map(label, scores["classes"])), list[Phrases]()
    for actual, counts in enumerate(scores["confusion"]):
        ambiguous = [scores["support"][actual] - sum(counts)] if scores["ambiguous"] else []
        cells: list[str | Styled] = [classes[actual]]
        for said, count in enumerate([*counts, *ambiguous]):
            colour = "green" if said == actual else "red"
            cells.append(Styled(f"{count:,}", colour) if count else Styled("·", "dim"))
        rows.append([*cells, *style_all(_format_precision_recall(scores, actual), "dim")])
    headings = ["actual ↓ predicted →", *classes, *["ambiguous"] * bool(scores["ambiguous"])]
    shades = np.sqrt(compute_confusion_shares(scores)) * (2 * np.eye(len(classes)) - 1)
    return TextTable([*headings, *_RATES], rows, shades=shades.tolist())


def tabulate_scores_by_class(scores: TargetScores) -> TextTable:
    """Returns a table of the classes, lowest recall first, with each one's commonest error."""
    classes, rows = list(map(label, scores["classes"])), []
    present = [index for index, count in enumerate(scores["support"]) if count]
    for index in sorted(present, key=scores["recall"].__getitem__):
        mistakes = [0 if said == index else n for said, n in enumerate(scores["confusion"][index])]
        most = max(mistakes)
        taken_for = f"{classes[mistakes.index(most)]} ({most:,})" if most else ""
        support = f"{scores['support'][index]:,}"
        rows.append([classes[index], support, *_format_precision_recall(scores, index), taken_for])
    return TextTable(["class", "rows", *_RATES, "most often taken for"], rows)


def _format_precision_recall(scores: TargetScores, index: int) -> list[str]:
    return [format_score(rate, scores[rate][index]) for rate in _RATES]


def _select_target_scores(scores: PartScores, name: str) -> PartScores:
    target = scores["targets"][name]
    values = {x: read_score(target, target_key(x)) for x in OF_A_TARGET if target_key(x) in target}
    return cast(PartScores, values) | {"rows": scores["rows"], "targets": {name: target}}


def _choose_score_names_to_show(scores: PartScores) -> list[str]:
    """Returns the names of the scores to show for a part, the most important first."""
    targets = scores["targets"].values()
    numbers = [target for target in targets if "accuracy" not in target]
    of_classes: Sequence[str] = CLASS_SCORES
    if _describe_positive_class(scores):
        has_cost = any("cost" in target for target in targets)
        of_classes = (*SOUGHT_CLASS_SCORES, "cost" if has_cost else "log_loss")
    # A mean of several targets' errors, each in its own units, would mean nothing.
    of_numbers: Sequence[str] = NUMBER_SCORES
    of_numbers = of_numbers if len(targets) == 1 else ("mase", "smape", "r2", "coverage")
    if all(target.get("series", 1) == 1 for target in numbers):
        # One series' errors are clearest in its own units, and a table's rows have no scale.
        scaled = ["mase"] if len(targets) == 1 else []
        of_numbers = (*(x for x in of_numbers if x not in ("mase", "smape")), *scaled)
    names = [name for name in of_classes if any(target_key(name) in x for x in targets)]
    names += [name for name in of_numbers if any(name in target for target in numbers)]
    return _drop_minor_score_names(names, most=5)


def _drop_minor_score_names(names: list[str], most: int) -> list[str]:
    """Returns the score names, dropping the least important while there are over `most`."""
    spare = [name for name in _MINOR_SCORES if name in names][: max(0, len(names) - most)]
    return [name for name in names if name not in spare]


def _describe_positive_class(scores: PartScores) -> str:
    """Returns a sentence that names the class that precision and recall are for, or else ""."""
    targets = [target for target in scores["targets"].values() if "accuracy" in target]
    if not targets or not all(target.get("sought") for target in targets):
        return ""
    if len(targets) > 1:
        return "Precision and recall are means over the targets' positive classes."
    return f'Precision and recall are for the class "{label(targets[0]["positive"])}".'


def _format_score_row(
    title: str, scores: Mapping[str, Any], names: Sequence[str], style: str
) -> Phrases:
    return style_all([title, *(format_score(name, scores.get(name)) for name in names)], style)


def _truncate_table_rows(table: TextTable, noun: str) -> TextTable:
    if (rest := len(table.rows) - MOST_ROWS) <= 1:
        return table
    more = [Styled(f"and {rest:,} more {noun}", "dim")]
    return replace(table, rows=[*table.rows[:MOST_ROWS], more])
