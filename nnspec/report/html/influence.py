"""Which inputs matter, and how: permutation importance and response curves."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nnspec.arrays import Floats
from nnspec.encoding import Encoding, Field, Output, Window
from nnspec.model import Answer
from nnspec.report.html.canvas import (
    BLUE,
    INK,
    PALETTE,
    Piece,
    Plot,
    colour,
    legend,
    mark_axis,
    new_axes,
)
from nnspec.report.html.subject import Subject, column_at
from nnspec.report.html.wiring import image_width
from nnspec.report.tables import label

WORK = 1e10  # multiplications that the shuffles may take, unless the rows would be too few
FEWEST_ROWS, MOST_ROWS, SHUFFLES = 100, 2000, 5
MOST_BARS, MOST_CURVES, CURVE_POINTS, CURVE_ROWS = 15, 5, 25, 200


def influence(subject: Subject) -> Iterator[Piece]:
    if len(subject.rows[subject.part]) < 2:
        return
    falls = importance(subject)
    ranked = sorted(falls, key=lambda name: -falls[name].mean())
    yield _bars(subject, {name: falls[name] for name in ranked[:MOST_BARS]}, len(falls))
    fields = {each.name: each for each in subject.model.encoding.fields}
    width = len(falls) == len(fields) and image_width(subject)
    if width:
        yield _pixels(np.array([each.mean() for each in falls.values()]).reshape(-1, width))
    if subject.model.encoding.windows:
        return
    varied = [fields[column] for name in ranked for column in name if _varies(fields[column])]
    shown = varied[: 1 if width else max(2, MOST_CURVES // len(subject.targets))]
    curves = {field: responses(subject, field) for field in shown}
    for index, _ in subject.targets:
        # One scale for all of a target's curves, so that a slight effect looks slight.
        heights = np.concatenate([[], *(means[index].ravel() for _, means in curves.values())])
        for field, (places, means) in curves.items():
            yield _response(subject, field, index, places, means[index], heights)


def _varies(field: Field) -> bool:
    return len(field.categories) > 1 or field.low < field.high


def _groups(encoding: Encoding) -> dict[tuple[str, ...], range]:
    """Each column's units; those of columns encoded together; or those of a window's letter."""
    runs: list[tuple[tuple[str, ...], range]] = []
    for name, units in sorted(encoding.input_units.items(), key=lambda pair: pair[1].start):
        if any(window.column == name for window in encoding.windows):
            continue
        names, last = runs[-1] if runs else ((), range(0))
        if units and units.start in last:
            runs[-1] = (*names, name), range(last.start, max(last.stop, units.stop))
        else:
            runs.append(((name,), units))
    groups = dict(runs)
    for form, units in zip(encoding.forms, encoding.form_units, strict=True):
        if isinstance(form, Window):
            for place, start in enumerate(units[:: len(form.alphabet)]):
                name = f"{form.column}[{place - form.width // 2:+}]"
                groups[name,] = range(start, start + len(form.alphabet))
    return groups


def importance(subject: Subject) -> dict[tuple[str, ...], Floats]:
    """How far the score falls each time that an input's values are shuffled among the rows."""
    model, groups = subject.model, _groups(subject.model.encoding)
    affordable = int(WORK / (len(groups) * model.committee.members.size))
    rows = subject.sample(int(np.clip(affordable, FEWEST_ROWS, MOST_ROWS)))
    encoded = model.encoding.inputs(subject.table.take(rows))
    layer, count = encoded.units("inputs"), len(encoded.numbers)
    scorer = model.scorer(layer, brief=True)
    columns = {name: array.T for name, array in encoded.arrays("inputs").items()}
    columns["actual"] = subject.actual(rows).T
    shuffles = int(np.clip(affordable // count, 1, SHUFFLES))
    forward = scorer.forward(model.committee, count * len(groups) * shuffles)

    def score() -> float:
        each = scorer(columns, [(forward, np.arange(count))])["targets"].values()
        return float(np.mean([own["accuracy"] if "accuracy" in own else own["r2"] for own in each]))

    random, intact = np.random.default_rng(0), score()
    falls, starts = {}, [code.start for code in layer.codes]
    for name, units in groups.items():
        plain = slice(*np.searchsorted(layer.plain, [units.start, units.stop]))
        codes = slice(*np.searchsorted(starts, [units.start, units.stop]))
        numbers, indexes = encoded.numbers[:, plain].copy(), encoded.indexes[:, codes].copy()
        scores = []
        for _ in range(shuffles):
            order = random.permutation(count)
            encoded.numbers[:, plain], encoded.indexes[:, codes] = numbers[order], indexes[order]
            scores.append(score())
        encoded.numbers[:, plain], encoded.indexes[:, codes] = numbers, indexes
        falls[name] = intact - np.array(scores)
    return falls


def _bars(subject: Subject, falls: dict[tuple[str, ...], Floats], count: int) -> Plot:
    kinds = {"accuracy" if each.classes else "R²": None for each in subject.model.encoding.targets}
    canvas, axes = new_axes(f"fall in {' and '.join(kinds)}")
    places, values = range(len(falls)), np.array(list(falls.values()))
    spread = values.std(axis=1) if values.shape[1] > 1 else None
    whiskers = {"ecolor": INK, "linewidth": 0.8}
    axes.barh(places, values.mean(axis=1), 0.65, xerr=spread, color=BLUE, error_kw=whiskers)
    axes.set_yticks(places, [label(", ".join(names)) for names in falls])
    spare = max(5 - len(falls), 0) / 2 + 0.6
    axes.set_ylim(len(falls) - 1 + spare, -spare)
    axes.grid(axis="x")
    caption = f"What is lost on {subject.where} when one input is shuffled."
    if count > len(falls):
        caption += f" These are the top {len(falls)} of {count:,}."
    return Plot("Permutation importance", caption, canvas)


def _pixels(falls: Floats) -> Plot:
    canvas, axes = new_axes()
    image = axes.imshow(
        falls, cmap="Blues", vmin=0, vmax=max(falls.max(), 1e-9), interpolation="none"
    )
    canvas.colorbar(image, shrink=0.8)
    axes.set_axis_off()
    return Plot("Importance of each pixel", "The same falls, laid out as the image.", canvas)


def responses(subject: Subject, field: Field) -> tuple[Floats, list[Floats]]:
    """Places on the field's axis, and each target's mean answer with every row moved there."""
    rows = subject.sample(CURVE_ROWS)
    places = np.linspace(field.low, field.high, CURVE_POINTS)
    if field.kind == "category":
        places = np.arange(min(len(field.categories), 2 * CURVE_POINTS), dtype=np.float64)
    table = subject.table.select([each.name for each in subject.model.encoding.fields])
    table = table.take(np.tile(rows, len(places)))
    moved = column_at(field, np.repeat(places, len(rows)), table.places)
    columns = tuple(moved if each.name == field.name else each for each in table.columns)
    answers = subject.model.answers(replace(table, columns=columns))
    return places, [
        levels(each).reshape(len(places), len(rows), -1).mean(axis=1) for each in answers
    ]


def levels(answer: Answer) -> Floats:
    """What a curve plots: the number, or each class's probability or strength."""
    options = (answer.probabilities, answer.strengths, answer.value[:, None])
    return next(each for each in options if each is not None)


def level_name(target: Output, answer: Answer) -> str:
    if not target.classes:
        return label(target.name)
    whose = f" of {label(target.classes[1])}" if len(target.classes) == 2 else ""
    return ("probability" if answer.extremes else "strength") + whose


def _response(
    subject: Subject, field: Field, index: int, places: Floats, means: Floats, heights: Floats
) -> Plot:
    rows, _, answers = subject.judged
    target = subject.model.encoding.targets[index]
    canvas, axes = new_axes(up=level_name(target, answers[index]))
    liveliest = np.sort(np.argsort(-np.ptp(means, axis=0))[: len(PALETTE)])
    shown = [1] if len(target.classes) == 2 else liveliest.tolist()
    pattern = "o" if field.kind == "category" else "-"
    tints = shown if len(target.classes) <= len(PALETTE) else range(len(shown))
    lines = [
        axes.plot(places, means[:, each], pattern, color=colour(tint))[0]
        for each, tint in zip(shown, tints, strict=True)
    ]
    if len(target.classes) > 2:
        legend(canvas, lines, [label(target.classes[each]) for each in shown])
    ends = (0, 1) if answers[index].extremes else (heights.min(), heights.max())
    axes.update_datalim([(places[0], end) for end in ends])
    caption = "The mean answer as this input moves and the others stay."
    if field.kind == "number":
        seen = subject.places(field, rows[:: -(-len(rows) // CURVE_ROWS)])
        edge = axes.get_xaxis_transform()
        axes.plot(seen, np.full(len(seen), 0.015), "|", color=INK, alpha=0.35, transform=edge)
        caption += " Ticks mark the rows."
    elif len(field.categories) > len(places):
        caption += f" These are the first {len(places)} of {len(field.categories):,} categories."
        field = replace(field, categories=field.categories[: len(places)])
    mark_axis(axes.xaxis, field)
    axes.grid()
    of = f" of {label(target.name)}" if len(subject.targets) > 1 else ""
    return Plot(f"Response{of} to {label(field.name)}", caption, canvas)
