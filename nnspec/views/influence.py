"""Which inputs matter, and how: permutation importance and response curves."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nnspec.arrays import Floats
from nnspec.dataset.derived import with_derived
from nnspec.encoding import Field
from nnspec.model.explaining.importance import MOST_PATCHES, permutation_importance
from nnspec.model.explaining.pixels import divide_into_patches
from nnspec.model.factors import IndependentInputs
from nnspec.model.typical import binary_values, dummy_prefix
from nnspec.views import plots
from nnspec.views.inputs import (
    ImageInputs,
    find_axis_positions,
    make_column_from_positions,
    make_input_axis,
    sample_rows,
)
from nnspec.views.plots import PALETTE, Axis, Curve, Dots, Mark, Plot, xy
from nnspec.views.regions import (
    choose_classes_to_plot,
    fits_in_one_plot,
    get_predicted_y_values,
    make_y_axis_title,
)
from nnspec.views.subject import FEWEST_ROWS, Subject
from nnspec.views.text import label

MOST_BARS, MOST_CURVES, CURVE_POINTS, CURVE_ROWS = 15, 5, 25, 200


def plot_input_influence(subject: Subject) -> Iterator[Plot]:
    """Yields plots of the inputs' importance, and of how answers vary with the top inputs."""
    model, encoding, rows = subject.model, subject.model.encoding, subject.rows[subject.part]
    is_lone = len(encoding.fields) == 1 and not encoding.windows
    if len(rows) < FEWEST_ROWS or is_lone or subject.is_autoencoder:
        return
    rises = permutation_importance(model, subject.table.take(rows))
    fields = {field.name: field for field in encoding.fields}
    factors = IndependentInputs(encoding, model.source.data.derived)
    teams = model.source.typical.named_dummy_groups(factors.names)
    if (image := subject.image) and {x.name for x in image.fields} <= set(factors.names):
        by_name = {x: rises[name].mean() for name, team in teams.items() for x in team}
        yield _plot_pixel_importance(subject, image, [by_name[x.name] for x in image.fields])
        pixels = {field.name for field in image.fields}
        rises = {name: rise for name, rise in rises.items() if teams[name][0] not in pixels}
    if len(rises) > (0 if image else 1):
        yield _plot_input_importance(subject, rises)
    if encoding.windows or fits_in_one_plot(encoding):  # whose picture shows each response
        return
    varying = {x.name for x in encoding.fields if len(x.categories) > 1 or x.low < x.high}
    varied = [x for x in rises if fields.keys() >= set(teams[x]) and teams[x][0] in varying]
    curves = {}
    for name in varied[: max(2, MOST_CURVES // len(subject.targets))]:
        dummies = [fields[member] for member in teams[name]] if teams[name][1:] else []
        field = _merge_dummies_into_category(subject, name, dummies) if dummies else fields[name]
        curves[field] = _compute_partial_dependence(subject, factors, field, dummies)
    for index, _ in subject.targets if curves else ():
        # One scale for all of a target's curves, so that a slight effect looks slight.
        heights = np.vstack([means[index] for _, means in curves.values()])
        for field, (places, means) in curves.items():
            yield _plot_partial_dependence(subject, field, index, places, means[index], heights)


def _plot_pixel_importance(subject: Subject, image: ImageInputs, rises: list[float]) -> Plot:
    names = [field.name for field in image.fields]
    values, noun = np.reshape(rises, image.shape).sum(2), "position" if image.is_signal else "pixel"
    shuffled = f"one {noun} is shuffled"
    if divide_into_patches(subject.model, names, MOST_PATCHES):
        shuffled = f"a patch is shuffled, shared among its {noun}s"
    title = f"Importance of each {noun}"
    caption = f"The rise in loss on {subject.rows_caption} when {shuffled}."
    if image.is_signal:
        curve = Curve(xy(range(1, values.size + 1), values[0]))
        axes = Axis("position", scale="whole"), Axis("rise in loss", has_grid=True)
        return Plot("inputs", title, caption, [curve], *axes)
    raster = plots.Raster(values, "Blues", (0, max(values.max(), 1e-9)), key="")
    return Plot("inputs", title, caption, [raster])


def _merge_dummies_into_category(subject: Subject, name: str, dummies: Sequence[Field]) -> Field:
    """Returns one categorical field that stands for a set of one-hot (dummy) columns."""
    prefix = dummy_prefix([dummy.name for dummy in dummies])
    values = [dummy.name.removeprefix(prefix) or dummy.name for dummy in dummies]
    rows = np.concatenate(list(subject.rows.values()))
    are_off = [
        find_axis_positions(x, subject.table, rows) == _get_dummy_off_and_on_values(x)[0]
        for x in dummies
    ]
    has_none = np.all(are_off, axis=0).any()
    return Field(name, "category", (*values, "none of these") if has_none else tuple(values))


def _get_dummy_off_and_on_values(dummy: Field) -> list[float]:
    cells = binary_values(dummy) or (0.0, 1.0)
    return [dummy.categories.index(x) if isinstance(x, str) else x for x in cells]


def _plot_input_importance(subject: Subject, rises: dict[str, Floats]) -> Plot:
    names, shuffles = list(rises)[:MOST_BARS], np.array(list(rises.values())[:MOST_BARS])
    bars = plots.Bars(shuffles.mean(axis=1), shuffles.std(axis=1) if shuffles[0, 1:].size else None)
    losses = {"log loss" if x.extremes else "squared error": None for x in subject.judged.answers}
    spare = max(5 - len(names), 0) / 2 + 0.6
    x = Axis(f"rise in {' and '.join(losses)}", has_grid=True)
    y = Axis("", (len(names) - 1 + spare, -spare), dict(enumerate(map(label, names))))
    caption = f"What is lost on {subject.rows_caption} when one input is shuffled."
    if len(rises) > len(names):
        caption += f" These are the top {len(names)} of {len(rises):,}."
    return Plot("inputs", "Permutation importance", caption, [bars], x, y)


def _compute_partial_dependence(
    subject: Subject, factors: IndependentInputs, field: Field, dummies: Sequence[Field]
) -> tuple[Floats, list[Floats]]:
    """Returns partial dependence: values of the field, and each target's mean answer at each.

    If the field stands for the one-hot columns `dummies`, each value turns one of them on.
    """
    rows = sample_rows(subject.rows[subject.part], CURVE_ROWS)
    places = np.linspace(field.low, field.high, CURVE_POINTS)
    if field.kind == "category":
        places = np.arange(min(len(field.categories), 2 * CURVE_POINTS), dtype=np.float64)
    table = subject.table.select(factors.names).take(np.tile(rows, len(places)))
    at = np.repeat(places, len(rows))
    moves = {
        x: np.where(at == n, *_get_dummy_off_and_on_values(x)[::-1]) for n, x in enumerate(dummies)
    }
    moved = {x.name: make_column_from_positions(x, to) for x, to in (moves or {field: at}).items()}
    table = replace(table, columns=tuple(moved.get(x.name, x) for x in table.columns))
    answers = subject.model.answers(with_derived(table, factors.made, None))
    return places, [
        get_predicted_y_values(x).reshape(len(places), len(rows), -1).mean(1) for x in answers
    ]


def _plot_partial_dependence(
    subject: Subject, field: Field, index: int, places: Floats, means: Floats, heights: Floats
) -> Plot:
    target, answer = subject.model.encoding.targets[index], subject.judged.answers[index]
    liveliest = np.sort(np.argsort(-np.ptp(means, axis=0))[: len(PALETTE)]).tolist()
    shown = liveliest if len(target.classes) > 2 else choose_classes_to_plot(target)
    marks: list[Mark] = []
    for rank, column in enumerate(shown):
        n = column if len(target.classes) <= len(PALETTE) else rank
        points, colour = xy(places, means[:, column]), plots.get_series_colour(n)
        name = label(target.classes[column]) if shown[1:] else ""
        if field.kind == "category":
            marks.append(Dots(points, 6, plots.get_series_marker(n), name=name, colour=colour))
        else:
            style = plots.get_series_line_style(n) if shown[1:] else {"colour": colour}
            marks.append(Curve(points, name=name, **style))
    top = heights[:, shown].max() if target.is_lopsided else 1  # or a rare class would lie flat
    low, high = plots.find_padded_axis_limits([0, top] if answer.extremes else heights)
    caption = "The mean answer as this input moves and the others stay."
    if field.kind == "number":
        seen = find_axis_positions(
            field, subject.table, sample_rows(subject.judged.rows, CURVE_ROWS)
        )
        ticks = xy(seen, low + 0.015 * (high - low))
        marks.append(Dots(ticks, 6, "|", plots.INK, opacity=0.35))
        caption += " Ticks mark the rows."
    elif len(field.labels) > len(places):
        caption += f" These are the first {len(places)} of {len(field.categories):,} categories."
        field = replace(field, categories=field.categories[: len(places)])
    whose = f" of {label(target.name)}" if len(subject.targets) > 1 else ""
    x, y = (
        make_input_axis(field),
        Axis(make_y_axis_title(target, answer), (low, high), has_grid=True),
    )
    return Plot("inputs", f"Response{whose} to {label(field.name)}", caption, marks, x, y)
