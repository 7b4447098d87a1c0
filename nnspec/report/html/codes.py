"""What a hidden layer makes of each row."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nnspec.arrays import Floats, Indexes
from nnspec.engines.runner import Runner
from nnspec.network import AnyLayer
from nnspec.report.html.canvas import (
    INK,
    PALETTE,
    SIGNED,
    SIZE,
    Plot,
    class_key,
    colour,
    frame,
    marker,
    new_axes,
)
from nnspec.report.html.stages import Slider
from nnspec.report.html.subject import Subject
from nnspec.report.plotted import sample_of, unit_name
from nnspec.report.tables import label
from nnspec.wording import brief

MOST_LISTED = 16  # rows, and units of a layer, that each get a cell
MOST_WRITTEN = 6  # hidden units whose outputs are written out
MOST_DOTS, FRAMES = 240, 16


def codes(subject: Subject, moving: bool) -> Iterator[Plot]:
    """With `moving`, the picture has a slider."""
    model = subject.model
    *hidden, _ = model.network.layers
    if not hidden or model.encoding.windows or subject.is_blend:
        return
    layer = min(hidden, key=lambda each: each.size) if subject.is_autoencoder else hidden[-1]
    is_tiny = len(subject.table) <= MOST_LISTED
    has_classes = 0 < len(model.encoding.targets[0].classes) <= len(PALETTE)
    is_listed = is_tiny and layer.size != 2 and layer.size <= MOST_LISTED
    if not (has_classes or subject.is_autoencoder) or (layer.size < 2 and not is_listed):
        return
    slider, committees = subject.stages(FRAMES if moving else 0)
    rows = sample_of(np.unique(np.concatenate(list(subject.rows.values()))), MOST_DOTS)
    stages = layer_outputs(subject, layer, rows, [each.members[0] for each in committees])
    draw = _grid if is_listed else _dots
    figure, caption = draw(subject, layer, rows, stages, slider)
    if len(model.committee.members) > 1:
        caption += " This is the committee's first member."
    yield Plot("Hidden codes", caption, figure, slider=slider)


def layer_outputs(
    subject: Subject, layer: AnyLayer, rows: Indexes, weights: Sequence[Floats]
) -> list[dict[str, Floats]]:
    """At each of the weights, rows × units: the layer's `code`, and the network's `output`."""
    encoding, network = subject.model.encoding, subject.model.network
    passes = subject.model.graph.layers
    runner = Runner(
        {"code": passes[layer.name].output, "output": passes[network.output.name].output}
    )
    raw = encoding.raw.read(subject.table.take(rows), None)
    return [
        {name: np.nan_to_num(values.T) for name, values in runner(raw, None, each).items()}
        for each in weights
    ]


def _row_names(subject: Subject, rows: Indexes) -> list[str]:
    """A row's inputs if they are short, and otherwise its number."""
    columns = [subject.table[x.name].take(rows).texts() for x in subject.model.encoding.fields]
    names = [", ".join(cell or "?" for cell in cells) for cells in zip(*columns, strict=True)]
    names = [f"({name})" for name in names] if len(columns) > 1 else names
    is_short = max(map(len, names)) <= MOST_LISTED
    return list(map(label, names)) if is_short else [f"row {row + 1}" for row in rows]


def _grid(
    subject: Subject,
    layer: AnyLayer,
    rows: Indexes,
    stages: list[dict[str, Floats]],
    slider: Slider | None,
) -> tuple[Figure, str]:
    """A line of cells for each row: its code, and then its outputs if they are few."""
    encoding, network = subject.model.encoding, subject.model.network
    panels = {"code": layer} | ({"output": network.output} if network.output.size <= 16 else {})
    canvas, kept = Figure(SIZE, layout="constrained"), slider.start if slider else 0
    widths = [1.7 * layer.size, network.output.size][: len(panels)]
    every = canvas.subplots(1, len(panels), sharey=True, width_ratios=widths, squeeze=False)[0]
    for axes, (key, own) in zip(every, panels.items(), strict=True):
        shares = _shaded(axes, [stage[key] for stage in stages], kept)
        names = [str(unit + 1) for unit in range(own.size)]
        if key == "output":
            names = [
                brief(unit_name(encoding, network, (own.name, n)), 12) for n in range(own.size)
            ]
        elif own.size <= MOST_WRITTEN:
            _write_cells(axes, stages[kept][key], shares, kept)
        is_long = own.size > 2 and max(map(len, names)) > 2
        axes.set_xticks(range(own.size), names, rotation=90 if is_long else 0)
        axes.set(xlabel=label(own.name), frame_on=False)
        axes.tick_params(length=0)
    names, classes = _row_names(subject, rows), encoding.targets[0].classes
    if not subject.is_autoencoder:
        actual = subject.actual(rows)[:, 0].astype(int)
        names = [f"{name} → {label(classes[n])}" for name, n in zip(names, actual, strict=True)]
    every[0].set_yticks(range(len(rows)), names)
    caption = f"The outputs of {label(layer.name)} for each row"
    caption += ", and then those of the output layer." if len(panels) > 1 else "."
    return canvas, f"{caption} White is 0, blue is positive and red negative."


def _shaded(axes: Axes, stages: list[Floats], kept: int) -> Floats:
    """Paints each stage on one scale. Gives the depth of each cell of the kept one, up to 1."""
    reach = max(1.0, float(np.abs(stages[kept]).max()))
    look: dict[str, Any] = {"cmap": SIGNED, "vmin": -1.15 * reach, "vmax": 1.15 * reach}
    for number, values in enumerate(stages):
        frame(axes.imshow(values, aspect="auto", interpolation="none", **look), number)
    return np.abs(stages[kept]) / reach


def _write_cells(axes: Axes, values: Floats, depths: Floats, kept: int) -> None:
    for (row, unit), value in np.ndenumerate(values):
        tint = "white" if depths[row, unit] > 0.65 else INK
        frame(axes.text(unit, row, f"{value:z.2f}", ha="center", va="center", color=tint), kept)


def _dots(
    subject: Subject,
    layer: AnyLayer,
    rows: Indexes,
    stages: list[dict[str, Floats]],
    slider: Slider | None,
) -> tuple[Figure, str]:
    """Each row as a dot, in the plane of two units or in that where the kept codes spread most."""
    target, name = subject.model.encoding.targets[0], label(layer.name)
    kept = slider.start if slider else 0
    places = [stage["code"] for stage in stages]
    who = "Each row" if len(rows) == len(subject.table) else f"{len(rows):,} of the rows"
    if layer.size == 2:
        canvas, axes = new_axes(f"{name}[1]", f"{name}[2]")
        caption = f"{who}, placed by the outputs of the two units of {name}."
    else:
        directions = np.zeros((2, layer.size))
        found = np.linalg.svd(places[kept] - places[kept].mean(axis=0), full_matrices=False)[2][:2]
        directions[: len(found)] = found
        places = [(each - each.mean(axis=0)) @ directions.T for each in places]
        canvas, axes = new_axes("first principal component", "second principal component")
        caption = f"{who}, placed by the outputs of the {layer.size:,} units of {name}, "
        caption += "along the two directions in which they vary most."
    has_key = 0 < len(target.classes) <= len(PALETTE)
    classes = subject.actual(rows)[:, 0].astype(int) if has_key else np.zeros(len(rows), int)
    size = 9 if len(rows) <= MOST_LISTED else 5
    for number, points in enumerate(places):
        for each in np.unique(classes).tolist():
            look: dict[str, Any] = {"color": colour(each), "marker": marker(each), "ms": size}
            frame(
                axes.plot(*points[classes == each].T, ls="", mew=0, alpha=0.85, **look)[0], number
            )
    if len(rows) <= MOST_LISTED:
        _name_dots(axes, places[kept], _row_names(subject, rows), kept)
    if has_key:
        class_key(canvas, target.classes)
        caption += " The next layer has to tell the classes apart from these outputs."
    axes.grid()
    return canvas, caption


def _name_dots(axes: Axes, points: Floats, names: list[str], kept: int) -> None:
    """Rows with much the same code share one label."""
    groups: dict[int, list[str]] = {}
    near = 0.12 * np.ptp(points, axis=0)
    for point, name in zip(points, names, strict=True):
        groups.setdefault(int((np.abs(points - point) <= near).all(axis=1).argmax()), []).append(
            name
        )
    for first, own in groups.items():
        text = brief(" ".join(own), 24)
        look: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "size": 8}
        frame(axes.annotate(text, tuple(points[first]), (0, 8), **look), kept)
    axes.margins(0.15)
