"""Scores as tables of text, which the terminal, the page and the notebook each render."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final, NamedTuple, cast

from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from nnspec.model.baselines import TITLES
from nnspec.scores import OF_A_TARGET, PartScores, TargetScores, read_score, target_key
from nnspec.wording import brief, visible

_HEADINGS = {
    "auc": "AUC",
    "average_precision": "average precision",
    "f1": "F1",
    "mape": "MAPE",
    "mase": "MASE",
    "log_loss": "log loss",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
}
CLASS_SCORES = ("accuracy", "auc", "log_loss")
FINDING_SCORES = ("auc", "average_precision", "precision", "recall")  # where a class is sought
NUMBER_SCORES = ("mase", "rmse", "mae", "r2", "coverage", "width")
PERCENTAGES = ("accuracy", "precision", "recall", "coverage", "mape")
MOST_ROWS = 12  # of targets, or of classes without their confusion matrix
LONGEST_LABEL = 28
CORNER = "actual ↓ predicted →"
_SHARES: Final = ("precision", "recall")
_LESSER = ("width", "mae", "log_loss", "average_precision", "cost")  # the least first


class Styled(NamedTuple):
    """A cell's text, and how it stands out: "bold", "dim", "green" or "red"."""

    text: str
    style: str = ""


@dataclass(frozen=True)
class TextTable:
    """Headings, and rows that may stop short of the last of them."""

    headings: Sequence[str]
    rows: Sequence[Sequence[Styled]]
    title: str = ""
    caption: str = ""
    left: int = 1  # so many columns are aligned left, and the others right

    @property
    def texts(self) -> list[list[str]]:
        """The rows without their styles, each with a cell under every heading."""
        width = len(self.headings)
        return [[cell.text for cell in row] + [""] * (width - len(row)) for row in self.rows]

    def __rich__(self) -> Table:
        table = Table(box=None, header_style="dim", pad_edge=False, padding=(0, 1))
        table.title, table.title_justify = Text(self.title, "bold"), "left"
        table.caption, table.caption_justify = Text(self.caption, "dim"), "left"
        for index, name in enumerate(self.headings):
            is_left = index < self.left
            table.add_column(Text(name), justify="left" if is_left else "right", overflow="fold")
        for row in self.rows:
            table.add_row(*(Text(cell.text, cell.style) for cell in row))
        return table


def heading(score: str) -> str:
    return _HEADINGS.get(score, score)


def figure(score: str, value: float | None) -> str:
    if value is None or math.isnan(value):
        return "" if value is None else "-"
    if score in PERCENTAGES:
        # Rounding must not make a model with errors look perfect.
        return f"{value if value >= 1 else min(value, 0.999):.1%}"
    if score in ("rows", "epoch", "weights") or 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    if score in ("auc", "average_precision", "f1", "r2", "log_loss", "mase") and abs(value) < 10:
        return f"{value:z.3f}"
    return f"{value:z#.4g}" if value else "0"


def score_text(scores: PartScores | TargetScores, name: str) -> str:
    """Writes the named score as a figure, or as nothing if there is no such score."""
    return figure(name, read_score(scores, name)) if name in scores else ""


def scored_name(name: str, score: str, scores: Mapping[str, TargetScores]) -> str:
    """The network or a baseline, with its score, as a legend names it."""
    value = score_text(scores.get(name, {}), score)
    return f"{TITLES.get(name, name)} {value}".strip()


def label(text: str) -> str:
    """A user's name or label, made safe and short."""
    return brief(visible(text), LONGEST_LABEL)


def show(section: RenderableType, console: Console) -> None:
    """Prints it indented, after an empty line and with no spaces at the ends of its lines."""
    lines = [Text()]
    for line in console.render_lines(section, console.options.update_width(console.width - 2)):
        lines.append(Text.assemble("  ", *((piece.text, piece.style or "") for piece in line)))
        lines[-1].rstrip()
    console.print(Text("\n").join(lines), soft_wrap=True)


def part_scores(
    parts: Mapping[str, PartScores], baselines: Mapping[str, Mapping[str, PartScores]]
) -> TextTable:
    """A row for each part. Those that `baselines` has stand out, with their rivals beneath."""
    first = next(iter(parts.values()))
    caption = _sought_note(first)
    names = [name for name in ("rows", *_shown(first), "" if caption else "loss") if name in first]
    rows = []
    for part, scores in parts.items():
        rows.append(_row(label(part), scores, names, "bold" if part in baselines else ""))
        rivals = baselines.get(part, {})
        rows += [
            _row(f"  {title}", {**rivals[name], "rows": None}, names, "dim")
            for name, title in TITLES.items()
            if name in rivals
        ]
    if "mase" in names:
        caption += " In MASE each series counts alike; in the others, the largest count most."
    return TextTable(["", *map(heading, names)], rows, caption=caption.strip())


def step_scores(
    part: str, scores: PartScores, rivals: Mapping[str, PartScores]
) -> Iterator[TextTable]:
    """Gives the headline score by steps ahead beside the baselines', and each level's error."""
    if (count := len(scores.get("steps", ()))) < 2:
        return
    score = headline(scores)
    own = {"network": scores, **{x: rivals[x] for x in TITLES if x in rivals and x != "trivial"}}
    rows = [
        [
            Styled(str(at + 1)),
            *(Styled(score_text(x["steps"][at], score)) for x in own.values()),
        ]
        for at in _shown_steps(count)
    ]
    headings = ["steps", *(TITLES.get(name, name) for name in own)]
    caption = f"The other {part} scores take in all the steps."
    yield TextTable(headings, rows, f"{heading(score)} by steps ahead ({part})", caption)
    for name, errors in scores.get("levels", {}).items():
        rows = [
            [Styled(str(at + 1)), *(Styled(figure("rmse", own[at])) for own in errors.values())]
            for at in _shown_steps(len(errors["network"]))
        ]
        headings = ["steps", *(TITLES.get(who, who) for who in errors)]
        yield TextTable(headings, rows, f"RMSE of {label(name)} itself ({part})")


def _shown_steps(count: int) -> list[int]:
    stride = math.ceil(count / MOST_ROWS)
    return sorted({0, *range(stride - 1, count, stride), count - 1})


def headline(scores: PartScores) -> str:
    """The one score to quote."""
    return _shown(scores)[0]


def of_one_target(scores: PartScores, name: str) -> PartScores:
    """A part's scores as they would be with only this target."""
    own = scores["targets"][name]
    found = {x: read_score(own, target_key(x)) for x in OF_A_TARGET if target_key(x) in own}
    return cast(PartScores, found) | {"rows": scores["rows"], "targets": {name: own}}


def target_scores(part: str, scores: PartScores) -> TextTable | None:
    """A row for each target, where there are several."""
    targets = scores["targets"]
    if len(targets) == 1:
        return None
    alone = {name: of_one_target(scores, name) for name in targets}
    shown = {name: {k: read_score(own, k) for k in _shown(own)} for name, own in alone.items()}
    every = dict.fromkeys(
        [*CLASS_SCORES[:1], *FINDING_SCORES, "cost", *CLASS_SCORES, *NUMBER_SCORES]
    )
    names = _fewer([n for n in every if any(n in own for own in shown.values())], most=6)
    rows = [_row(label(name), own, names, "") for name, own in shown.items()]
    return TextTable([part, *map(heading, names)], _first(rows, "targets"))


def class_scores(part: str, scores: PartScores, width: int) -> Iterator[TextTable]:
    """Each class target's confusion matrix or, where that is too wide, its weakest classes."""
    targets = {name: own for name, own in scores["targets"].items() if "confusion" in own}
    for name, own in list(targets.items())[:3]:
        title = part if len(scores["targets"]) == 1 else f"{part}: {label(name)}"
        classes = list(map(label, own["classes"]))
        digits = len(f"{max(own['support']):,}")
        headings = [max([CORNER, *classes], key=cell_len), *_confusion_headings(classes, own)]
        fits = sum(max(cell_len(each), digits) + 2 for each in headings) <= width
        yield (_confusion if fits else _weakest)(title, classes, own)


def _shown(scores: PartScores) -> list[str]:
    """The scores to show. With several targets, a mean of errors in different units is not one."""
    targets = scores["targets"].values()
    numbers = [own for own in targets if "accuracy" not in own]
    of_classes: Sequence[str] = CLASS_SCORES
    if _sought_note(scores):
        of_classes = (*FINDING_SCORES, "cost" if any("cost" in x for x in targets) else "log_loss")
    of_numbers = NUMBER_SCORES if len(targets) == 1 else ("mase", "r2", "coverage")
    names = [name for name in of_classes if any(target_key(name) in own for own in targets)]
    names += [name for name in of_numbers if any(name in own for own in numbers)]
    return _fewer(names, most=5)


def _fewer(names: list[str], most: int) -> list[str]:
    """Drops the lesser scores, where targets of both kinds have too many for a terminal's width."""
    spare = [name for name in _LESSER if name in names][: max(0, len(names) - most)]
    return [name for name in names if name not in spare]


def _sought_note(scores: PartScores) -> str:
    """Says what precision and recall are about. Empty unless every class target seeks a class."""
    targets = [own for own in scores["targets"].values() if "accuracy" in own]
    if not targets or not all(own.get("sought") for own in targets):
        return ""
    if len(targets) > 1:
        return "Precision and recall are means over the targets' positive classes."
    return f'Precision and recall are for the class "{label(targets[0]["positive"])}".'


def _row(title: str, scores: Mapping[str, Any], names: Sequence[str], style: str) -> list[Styled]:
    return [Styled(cell, style) for cell in (title, *(figure(n, scores.get(n)) for n in names))]


def _first(rows: list[list[Styled]], noun: str) -> list[list[Styled]]:
    if len(rows) <= MOST_ROWS + 1:
        return rows
    return [*rows[:MOST_ROWS], [Styled(f"and {len(rows) - MOST_ROWS:,} more {noun}", "dim")]]


def _confusion_headings(classes: Sequence[str], own: TargetScores) -> list[str]:
    return [*classes, "ambiguous", *_SHARES] if own["ambiguous"] else [*classes, *_SHARES]


def _confusion(title: str, classes: Sequence[str], own: TargetScores) -> TextTable:
    def cell(count: int, right: bool) -> Styled:
        return Styled(f"{count:,}", "green" if right else "red") if count else Styled("·", "dim")

    rows = []
    for actual, (name, counts) in enumerate(zip(classes, own["confusion"], strict=True)):
        cells = [cell(count, said == actual) for said, count in enumerate(counts)]
        if own["ambiguous"]:
            cells.append(cell(own["support"][actual] - sum(counts), False))
        shares = [Styled(figure(share, own[share][actual]), "dim") for share in _SHARES]
        rows.append([Styled(name), *cells, *shares])
    return TextTable([CORNER, *_confusion_headings(classes, own)], rows, f"Confusion ({title})")


def _weakest(title: str, classes: Sequence[str], own: TargetScores) -> TextTable:
    def row(index: int) -> list[Styled]:
        mistakes = [0 if said == index else n for said, n in enumerate(own["confusion"][index])]
        most = max(mistakes)
        shares = [figure(name, own[name][index]) for name in _SHARES]
        taken_for = f"{classes[mistakes.index(most)]} ({most:,})" if most else ""
        return list(map(Styled, [classes[index], f"{own['support'][index]:,}", *shares, taken_for]))

    present = [index for index, count in enumerate(own["support"]) if count]
    rows = [row(index) for index in sorted(present, key=own["recall"].__getitem__)]
    headings = ["class", "rows", *_SHARES, "most often taken for"]
    return TextTable(headings, _first(rows, "classes"), f"Weakest classes ({title})")
