"""Hidden codes: what a hidden layer makes of each row."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.engines.runner import Runner
from nnspec.model.baselines import actual_values_at
from nnspec.views import plots
from nnspec.views.inputs import sample_rows
from nnspec.views.numbering import NumberedLayer
from nnspec.views.plots import Axis, Mark, Note, Plot, Raster
from nnspec.views.subject import Subject
from nnspec.views.text import label
from nnspec.wording import brief

MOST_LISTED = 16  # rows, and units of a layer, that each get a cell
MOST_WRITTEN = 6  # hidden units whose outputs are written out
MOST_DOTS, FRAMES = 240, 16
CODE_WIDTH = 1.7  # of a hidden unit's cell, where an output's is 1


def plot_codes(subject: Subject, has_slider: bool) -> Iterator[Plot]:
    """Yields a plot of each row's outputs in the last hidden layer, or an autoencoder's code."""
    model, encoding = subject.model, subject.model.encoding
    *hidden, output = subject.numbering.layers
    if not hidden or encoding.windows or subject.is_blend:
        return
    layer = min(hidden, key=lambda x: len(x.units)) if subject.is_autoencoder else hidden[-1]
    size, has_key = len(layer.units), bool(plots.make_class_legend(encoding.targets[0].classes))
    is_listed = len(subject.table) <= MOST_LISTED and size != 2 and size <= MOST_LISTED
    if not (has_key or subject.is_autoencoder) or (size < 2 and not is_listed):
        return
    slider, committees = subject.make_epoch_slider_and_weights(FRAMES if has_slider else 0)
    rows = sample_rows(np.unique(np.concatenate(list(subject.rows.values()))), MOST_DOTS)
    layers = [layer, output] if is_listed and len(output.units) <= MOST_LISTED else [layer]
    runner = Runner({x.name: model.graph.layers[x.name].output for x in layers})
    raw, job = encoding.raw.read(subject.table.take(rows), None), len(rows) * len(committees)
    frames = [runner.bind(x.members[0], job_examples=job)(raw) for x in committees]
    outputs = [np.nan_to_num([frame[x.name].T for frame in frames]) for x in layers]
    classes = actual_values_at(encoding, subject.table, rows)[:, 0]
    kept = slider.start if slider else 0
    if is_listed:
        plot = _plot_activation_grid(subject, layers, rows, classes, outputs, kept)
    else:
        plot = _plot_hidden_scatter(subject, layer, rows, classes * has_key, outputs[0], kept)
    whose = " This is the committee's first member." * (len(model.committee.members) > 1)
    yield replace(plot, caption=plot.caption + whose, slider=slider)


def _make_row_labels(subject: Subject, rows: Indexes) -> list[str]:
    """Returns a label for each row: its inputs if they are short, or else its number."""
    columns = [subject.table[x.name].take(rows).texts() for x in subject.model.encoding.fields]
    names = [", ".join(cell or "?" for cell in cells) for cells in zip(*columns, strict=True)]
    names = [f"({name})" for name in names] if len(columns) > 1 else names
    is_short = max(map(len, names)) <= MOST_LISTED
    return list(map(label, names)) if is_short else [f"row {row + 1}" for row in rows]


def _plot_activation_grid(
    subject: Subject,
    layers: list[NumberedLayer],
    rows: Indexes,
    classes: Floats,
    outputs: list[Floats],  # of each layer: frames × rows × units
    kept: int,
) -> Plot:
    marks: list[Mark] = []
    ticks, left = dict[float, str](), 0.0
    for layer, frames, width in zip(layers, outputs, (CODE_WIDTH, 1), strict=False):
        is_code, count = layer is layers[0], len(layer.units)
        reach, places = max(1, np.abs(frames[kept]).max()), left + width * (np.arange(count) + 0.5)
        names = range(1, count + 1) if is_code else map(subject.numbering.name_unit, layer.units)
        ticks |= {place: brief(name, 12) for place, name in zip(places, names, strict=True)}
        if is_code and count <= MOST_WRITTEN:
            for (row, unit), x in np.ndenumerate(frames[kept]):
                colour = plots.WHITE if abs(x) > 0.65 * reach else plots.INK
                point = float(places[unit]), row
                marks.append(Note(f"{x:z.2f}", point, colour=colour, frame=kept))
        limits = -1.15 * reach, 1.15 * reach
        extent = left, left + width * count, len(rows) - 0.5, -0.5
        marks += [Raster(x, limits=limits, extent=extent, frame=n) for n, x in enumerate(frames)]
        left = extent[1] + 0.5
    row_names, target = _make_row_labels(subject, rows), subject.model.encoding.targets[0]
    if not subject.is_autoencoder:
        pairs = zip(row_names, classes.astype(int), strict=True)
        row_names = [f"{name} → {label(target.classes[index])}" for name, index in pairs]
    caption = f"The outputs of {label(layers[0].name)} for each row"
    caption += ", and then those of the output layer." if layers[1:] else "."
    caption += " White is 0, blue is positive and red negative."
    across = Axis(", then ".join(label(layer.name) for layer in layers), (0, left - 0.5), ticks)
    down = Axis(ticks=dict(enumerate(row_names)))
    return Plot("codes", "Hidden codes", caption, marks, across, down, has_spines=False)


def _plot_hidden_scatter(
    subject: Subject, layer: NumberedLayer, rows: Indexes, classes: Floats, codes: Floats, kept: int
) -> Plot:
    """Plots each row as a dot, placed by a layer's two outputs or two principal components."""
    name, count = label(layer.name), len(layer.units)
    who = "Each row" if len(rows) == len(subject.table) else f"{len(rows):,} of the rows"
    if count == 2:
        titles = f"{name}[1]", f"{name}[2]"
        caption = f"{who}, placed by the outputs of the two units of {name}."
    else:
        codes = codes - codes.mean(axis=1, keepdims=True)
        directions = np.linalg.svd(codes[kept], full_matrices=False)[2][:2]
        codes = codes @ np.pad(directions, ((0, 2 - len(directions)), (0, 0))).T
        titles = "first principal component", "second principal component"
        caption = f"{who}, placed by the outputs of the {count:,} units of {name}, "
        caption += "along the two directions in which they vary most."
    marks: list[Mark] = [*plots.make_class_legend(subject.model.encoding.targets[0].classes)]
    caption += " The next layer has to tell the classes apart from these outputs." if marks else ""
    if is_few := len(rows) <= MOST_LISTED:
        marks += _label_dots(codes[kept], _make_row_labels(subject, rows), kept)
    for frame, points in enumerate(codes):
        marks += plots.make_dots_by_class(
            points, classes, 9 if is_few else 5, opacity=0.85, frame=frame
        )
    limits = (
        plots.find_padded_axis_limits(codes[..., axis], 0.15 if is_few else 0.05) for axis in (0, 1)
    )
    x, y = (Axis(*axis, has_grid=True) for axis in zip(titles, limits, strict=True))
    return Plot("codes", "Hidden codes", caption, marks, x, y)


def _label_dots(points: Floats, names: list[str], frame: int) -> Iterator[Note]:
    """Yields a text label for each dot. Dots that lie close together share one label."""
    groups, near = dict[int, list[str]](), 0.12 * np.ptp(points, axis=0)
    for point, name in zip(points, names, strict=True):
        first = int((np.abs(points - point) <= near).all(axis=1).argmax())
        groups.setdefault(first, []).append(name)
    for first, members in groups.items():
        yield Note(brief(" ".join(members), 24), points[first], "above", 6, size=8, frame=frame)
