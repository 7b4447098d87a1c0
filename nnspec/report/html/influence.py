"""Which inputs matter, and how: permutation importance and response curves."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nnspec.arrays import Floats
from nnspec.dataset.derived import with_derived
from nnspec.encoding import Field
from nnspec.model.explaining.importance import permutation_importance
from nnspec.model.factors import Factors
from nnspec.model.typical import dummy_prefix, flag_levels
from nnspec.report.html.canvas import (
    BLUE,
    INK,
    PALETTE,
    Piece,
    Plot,
    colour,
    legend,
    line_look,
    mark_axis,
    marker,
    new_axes,
)
from nnspec.report.html.regions import is_drawn_whole
from nnspec.report.html.subject import FEWEST_ROWS, Subject
from nnspec.report.plotted import column_at, level_name, levels, shown_class
from nnspec.report.tables import label

MOST_BARS, MOST_CURVES, CURVE_POINTS, CURVE_ROWS = 15, 5, 25, 200


def influence(subject: Subject) -> Iterator[Piece]:
    """Nothing for a lone input or an autoencoder, or where there are too few rows to tell."""
    encoding, rows = subject.model.encoding, subject.rows[subject.part]
    is_lone = len(encoding.fields) == 1 and not encoding.windows
    if len(rows) < FEWEST_ROWS or is_lone or subject.is_autoencoder:
        return
    rises = permutation_importance(subject.model, subject.table.take(rows))
    fields = {each.name: each for each in encoding.fields}
    factors = Factors(encoding, subject.model.source.data.derived)
    teams = subject.model.source.typical.named_teams(factors.names)
    if width := set(factors.names) == fields.keys() and subject.image_width:
        by_pixel = {pixel: rises[name].mean() for name, team in teams.items() for pixel in team}
        yield _pixels(subject, np.array([by_pixel[x] for x in fields]).reshape(-1, width))
        return
    if len(rises) > 1:
        yield _bars(subject, dict(list(rises.items())[:MOST_BARS]), len(rises))
    if encoding.windows or is_drawn_whole(subject):  # whose picture shows each response already
        return
    known = (name for name in rises if fields.keys() >= set(teams[name]))
    inputs = {name: [fields[member] for member in teams[name]] for name in known}
    varied = [name for name, team in inputs.items() if _varies(team[0])]
    curves = {}
    for name in varied[: max(2, MOST_CURVES // len(subject.targets))]:
        dummies = inputs[name] if inputs[name][1:] else []
        field = _category_of(subject, name, dummies) if dummies else fields[name]
        curves[field] = responses(subject, field, dummies)
    for index, _ in subject.targets:
        # One scale for all of a target's curves, so that a slight effect looks slight.
        heights = np.concatenate([[], *(means[index].ravel() for _, means in curves.values())])
        for field, (places, means) in curves.items():
            yield _response(subject, field, index, places, means[index], heights)


def _varies(field: Field) -> bool:
    return len(field.categories) > 1 or field.low < field.high


def _category_of(subject: Subject, name: str, dummies: Sequence[Field]) -> Field:
    """The category that dummies stand for. It ends with "none" if some row has them all off."""
    prefix = dummy_prefix([dummy.name for dummy in dummies])
    values = [dummy.name.removeprefix(prefix) or dummy.name for dummy in dummies]
    rows = np.concatenate(list(subject.rows.values()))
    are_off = [subject.places(dummy, rows) == _flag_places(dummy)[0] for dummy in dummies]
    has_none = np.all(are_off, axis=0).any()
    return Field(name, "category", (*values, "none of these") if has_none else tuple(values))


def _flag_places(dummy: Field) -> list[float]:
    """Where off and on lie on a dummy's axis."""
    cells = flag_levels(dummy) or (0.0, 1.0)
    return [dummy.categories.index(x) if isinstance(x, str) else x for x in cells]


def _bars(subject: Subject, rises: dict[str, Floats], count: int) -> Plot:
    losses = {"log loss" if x.extremes else "squared error": None for x in subject.judged[2]}
    canvas, axes = new_axes(f"rise in {' and '.join(losses)}")
    places, values = range(len(rises)), np.array(list(rises.values()))
    spread = values.std(axis=1) if values.shape[1] > 1 else None
    whiskers = {"ecolor": INK, "linewidth": 0.8}
    axes.barh(places, values.mean(axis=1), 0.65, xerr=spread, color=BLUE, error_kw=whiskers)
    axes.set_yticks(places, list(map(label, rises)))
    spare = max(5 - len(rises), 0) / 2 + 0.6
    axes.set_ylim(len(rises) - 1 + spare, -spare)
    axes.grid(axis="x")
    caption = f"What is lost on {subject.where} when one input is shuffled."
    if count > len(rises):
        caption += f" These are the top {len(rises)} of {count:,}."
    return Plot("Permutation importance", caption, canvas)


def _pixels(subject: Subject, rises: Floats) -> Plot:
    canvas, axes = new_axes()
    image = axes.imshow(
        rises, cmap="Blues", vmin=0, vmax=max(rises.max(), 1e-9), interpolation="none"
    )
    canvas.colorbar(image, shrink=0.8)
    axes.set_axis_off()
    caption = f"The rise in loss on {subject.where} when one pixel is shuffled."
    return Plot("Importance of each pixel", caption, canvas)


def responses(
    subject: Subject, field: Field, dummies: Sequence[Field] = ()
) -> tuple[Floats, list[Floats]]:
    """Places on the field's axis, and each target's mean answer with every row moved there.

    If the field is a category that `dummies` stand for, each place has its own dummy on.
    """
    rows = subject.sample(CURVE_ROWS)
    places = np.linspace(field.low, field.high, CURVE_POINTS)
    if field.kind == "category":
        places = np.arange(min(len(field.categories), 2 * CURVE_POINTS), dtype=np.float64)
    model = subject.model
    factors = Factors(model.encoding, model.source.data.derived)
    table = subject.table.select(factors.names)
    table = table.take(np.tile(rows, len(places)))
    at = np.repeat(places, len(rows))
    moves = {x: np.where(at == n, *_flag_places(x)[::-1]) for n, x in enumerate(dummies)}
    moved = {x.name: column_at(x, to, table.places) for x, to in (moves or {field: at}).items()}
    columns = tuple(moved.get(column.name, column) for column in table.columns)
    answers = model.answers(with_derived(replace(table, columns=columns), factors.made, None))
    return places, [
        levels(each).reshape(len(places), len(rows), -1).mean(axis=1) for each in answers
    ]


def _response(
    subject: Subject, field: Field, index: int, places: Floats, means: Floats, heights: Floats
) -> Plot:
    rows, _, answers = subject.judged
    target = subject.model.encoding.targets[index]
    canvas, axes = new_axes(up=level_name(target, answers[index]))
    liveliest = np.sort(np.argsort(-np.ptp(means, axis=0))[: len(PALETTE)])
    shown = [shown_class(target)] if len(target.classes) == 2 else liveliest.tolist()
    numbers = shown if len(target.classes) <= len(PALETTE) else range(len(shown))
    looks = [line_look(n) if len(shown) > 1 else {"color": colour(n)} for n in numbers]
    if field.kind == "category":
        looks = [{"color": colour(n), "marker": marker(n), "linestyle": ""} for n in numbers]
    lines = [
        axes.plot(places, means[:, each], **look)[0]
        for each, look in zip(shown, looks, strict=True)
    ]
    if len(target.classes) > 2:
        legend(canvas, lines, [label(target.classes[each]) for each in shown])
    ends = (0, 1) if answers[index].extremes else (heights.min(), heights.max())
    if target.is_lopsided and answers[index].extremes:  # a rare class's curves would lie flat
        ends = (0, heights.reshape(-1, 2)[:, shown].max())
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
