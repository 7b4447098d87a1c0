"""The network: a diagram if it is small, maps of its weights if not, and pictures for images."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from nnspec.arrays import Floats
from nnspec.model import Model
from nnspec.network import AnyLayer, Layer, Network, PluginLayer
from nnspec.report.html.canvas import (
    BLUE,
    GREY,
    INK,
    MOST_VECTOR_POINTS,
    RED,
    SIGNED,
    WIDE,
    PageTable,
    Piece,
    Plot,
    new_axes,
)
from nnspec.report.html.images import weight_grid
from nnspec.report.html.subject import Subject
from nnspec.report.parameters import indexed, learned_by, rows_and_columns
from nnspec.report.plotted import MOST_PICTURES, Unit, image_weights, sources_of, unit_name
from nnspec.report.tables import label
from nnspec.report.trace.encoded import encoding_notice, encoding_rows
from nnspec.training.raw_weights import RawLayer, raw_layers
from nnspec.wording import counted, visible

MOST_DRAWN_UNITS, MOST_DRAWN_WEIGHTS, MOST_WRITTEN_WEIGHTS = 16, 400, 12
LOOKED_FOR = "What the units look for"
MOST_DRAWN_LAYERS = 24
MOST_MAPS, MOST_NAMED = 9, 24
MOST_PLOTTED_PARAMETERS = 6  # of one layer


def network(subject: Subject) -> Iterator[Piece]:
    model = subject.model
    net, members = model.network, model.committee.members
    values = net.unpack(members[0])
    whose = f" This is the first of the committee's {len(members):,}." if len(members) > 1 else ""
    notice = visible(encoding_notice(model.encoding))
    widest = max(net.inputs, *net.sizes.values())
    is_small = net.weight_count <= MOST_DRAWN_WEIGHTS and len(values) <= MOST_DRAWN_LAYERS
    if is_small and widest <= MOST_DRAWN_UNITS:
        caption = "Blue weights are positive and red negative; a unit shows its bias."
        if len(net.dense) < len(net.layers):
            caption += " A grey box is a plugin's layer, and dashed lines are its inputs."
        yield Plot(
            "Diagram", f"{caption}{whose} {notice}".strip(), _diagram(model), len(values) > 2
        )
        yield from _sheets(model, values, notice)
        return
    width = subject.image_width
    pictures = list(_pictures(model, width, f"{whose} {notice}".rstrip())) if width else []
    is_pictured = any(each.title == LOOKED_FOR for each in pictures)
    for layer in () if subject.is_blend else net.layers[:MOST_MAPS]:  # it has many, side by side
        own = values[layer.name]
        if isinstance(layer, Layer):
            weights, own = own["weights"], {name: own[name] for name in learned_by(layer)}
            caption = f"{counted(layer.size, 'unit')} by {counted(weights.shape[1], 'source')}."
            reads_inputs = any(isinstance(source, range) for source in layer.sources)
            caption += whose + (f" {notice}" if reads_inputs and notice else "")
            if is_pictured and reads_inputs:  # the pictures are these same weights
                is_pictured = False
            else:
                title = f"Weights of {label(layer.name)}"
                yield Plot(title, caption, _weight_map(model, layer, weights))
        yield from _parameter_plots(layer, own, whose)
    yield from pictures


def _sheets(
    model: Model, values: Mapping[str, Mapping[str, Floats]], notice: str
) -> Iterator[PageTable]:
    """The encoding, and a table of each layer's weights, in the data's own units too."""
    if notice:
        rows, caption = encoding_rows(model.encoding)
        rows = [(label(name), formula) for name, formula in rows]
        caption = f"{notice} {caption.replace('`', '')}".strip()
        yield PageTable("Encoding", [], rows, caption, folded=len(rows) > 8)
    raw = raw_layers(model.encoding, model.network, model.committee.members[0])
    for layer in model.network.layers:
        if isinstance(layer, Layer):
            yield _weights_sheet(model, layer, values[layer.name])
        else:
            yield from _parameter_sheets(layer, values[layer.name])
        if layer.name in raw:
            yield _raw_sheet(model, layer, raw[layer.name])


def _raw_sheet(model: Model, layer: AnyLayer, raw: RawLayer) -> PageTable:
    rows = [
        [unit_name(model.encoding, model.network, (layer.name, unit)), *_cells([*row, bias])]
        for unit, (row, bias) in enumerate(zip(raw.weights, raw.biases, strict=True))
    ]
    caption = "These give the same net inputs from the cells as they are."
    if raw.targets:
        caption = f"These give {', '.join(map(label, raw.targets.values()))} with no decoding."
    title = f"Weights of {label(layer.name)}, in the data's own units"
    header = ["unit", *map(label, raw.sources), "bias"]
    return PageTable(title, header, rows, caption, folded=len(raw.sources) > 8)


def _first_member(model: Model) -> list[tuple[Layer, tuple[Floats, Floats]]]:
    """Each dense layer, with its weights and biases."""
    net = model.network
    own = net.unpack(model.committee.members[0])
    return [(x, (own[x.name]["weights"], own[x.name]["biases"])) for x in net.dense]


def _diagram(model: Model) -> Figure:
    net = model.network
    sizes: dict[str | None, int] = {None: net.inputs}
    sizes.update(net.sizes.items())
    tallest = max(sizes.values())
    width = max(WIDE[0], 0.7 * len(sizes)) if len(sizes) > 3 else 4.3
    size = (width, max(2.2, 0.9 + 0.38 * tallest))
    canvas, axes = new_axes(size=size)
    places = {
        (name, index): np.array([column, -(index + 0.5) / count])
        for column, (name, count) in enumerate(sizes.items())
        for index in range(count)
    }
    _draw_weights(axes, model, places)
    for column, plugin in enumerate(net.layers, 1):
        if isinstance(plugin, PluginLayer):
            half = 0.24 * (len(sizes) - 0.5) / (width - 1)  # a little wider than a unit
            _draw_plugin(axes, net, [places[x] for x in sources_of(net, plugin)], column, half)
    x, y = np.array(list(places.values())).T
    axes.scatter(x, y, s=520, c="white", edgecolors=INK, zorder=3)
    for layer, (_, biases) in _first_member(model):
        for index, bias in enumerate(biases):
            x, y = places[layer.name, index]
            axes.text(x, y, _short(bias), size=6.5, ha="center", va="center")
    for unit, place in places.items():
        if unit[0] in (None, net.output.name):
            shift, side = (-15, "right") if unit[0] is None else (15, "left")
            look: dict[str, Any] = {"textcoords": "offset points", "va": "center", "size": 8}
            axes.annotate(
                unit_name(model.encoding, model.network, unit),
                tuple(place),
                (shift, 0),
                ha=side,
                **look,
            )
    titles = [f"{label(layer.name)}\n{label(_function(layer))}" for layer in net.layers]
    axes.set_xticks(range(len(sizes)), ["inputs", *titles], size=8)
    axes.set(yticks=[], xlim=(-0.25, len(sizes) - 0.75), ylim=(-1.03, 0.03), frame_on=False)
    axes.tick_params(length=0)
    return canvas


def _function(layer: AnyLayer) -> str:
    if isinstance(layer, PluginLayer):
        return layer.plugin
    return ", ".join(dict.fromkeys(head.name for head in layer.heads))


def _draw_plugin(axes: Axes, net: Network, sources: list[Floats], column: int, half: float) -> None:
    """A box round its units. The lines end at the box, as any unit may read any input."""
    look: dict[str, Any] = {"facecolor": "#e8ebef", "edgecolor": GREY, "clip_on": False}
    axes.add_patch(Rectangle((column - half, -1.02), 2 * half, 1.04, zorder=1.5, **look))
    ends = (np.array([column - half, (source[1] - 0.5) / 2]) for source in sources)
    lines = [_edge(net, source, end) for source, end in zip(sources, ends, strict=True)]
    axes.add_collection(LineCollection(lines, colors=GREY, linewidths=0.9, linestyles="--"))


def _draw_weights(axes: Axes, model: Model, places: dict[Unit, Floats]) -> None:
    net = model.network
    edges = [
        (_edge(net, places[source], places[layer.name, unit]), float(weight))
        for layer, (weights, _) in _first_member(model)
        for unit, row in enumerate(weights)
        for source, weight in zip(sources_of(net, layer), row, strict=True)
        if weight
    ]
    # One huge weight must not fade all the others.
    large = np.quantile([abs(weight) for _, weight in edges] or [1], 0.95)
    shares = [min(abs(weight) / large, 1) for _, weight in edges]
    tints = [
        (BLUE if w > 0 else RED, 0.3 + 0.6 * s) for (_, w), s in zip(edges, shares, strict=True)
    ]
    widths = [0.4 + 2.8 * share for share in shares]
    lines = [line for line, _ in edges]
    axes.add_collection(LineCollection(lines, colors=tints, linewidths=widths))
    box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    for line, weight in edges if len(edges) <= MOST_WRITTEN_WEIGHTS else ():
        x, y = line[0] + 0.7 * (line[1] - line[0]) if len(line) == 2 else line[len(line) // 2]
        axes.text(x, y, f"{weight:.3g}", size=7, ha="center", va="center", bbox=box)


def _edge(net: Network, start: Floats, end: Floats) -> Floats:
    """A connection's line. A shortcut bows, to pass between the units of the layer halfway."""
    if end[0] - start[0] < 1.2:
        return np.array([start, end])
    column, height = (start + end) / 2
    units, along = net.layers[max(int(column), 1) - 1].size, np.linspace(0, 1, 21)[:, None]
    bow = np.clip(math.floor(height * units + 0.501) / units - height, -0.25, 0.25)
    return np.asarray(start + along * (end - start) + 4 * along * (1 - along) * [0, bow])


def _short(value: float) -> str:
    return (
        f"{value:z.2f}" if abs(value) < 1 else f"{value:.2g}" if abs(value) < 10 else f"{value:.0f}"
    )


def _weights_sheet(model: Model, layer: Layer, values: Mapping[str, Floats]) -> PageTable:
    """A column for each source, for the bias, and for each learned setting."""
    sources = [
        unit_name(model.encoding, model.network, unit) for unit in sources_of(model.network, layer)
    ]
    learned: dict[str, dict[int, float]] = {}
    for name, (setting, units) in learned_by(layer).items():
        learned.setdefault(setting, {}).update(zip(units, values[name], strict=True))
    rows = [
        [unit_name(model.encoding, model.network, (layer.name, unit)), *_cells([*row, bias])]
        + [f"{own[unit]:.4g}" if unit in own else "" for own in learned.values()]
        for unit, (row, bias) in enumerate(zip(values["weights"], values["biases"], strict=True))
    ]
    header = ["unit", *sources, "bias", *map(label, learned)]
    return PageTable(f"Weights of {label(layer.name)}", header, rows, folded=len(sources) > 8)


def _parameter_sheets(layer: AnyLayer, values: Mapping[str, Floats]) -> Iterator[PageTable]:
    """A table for each parameter with several axes, and one for the rest together."""
    rest: list[list[str]] = []
    for name, array in values.items():
        matrix = array.reshape(rows_and_columns(array.shape))
        names = [indexed(label(name), array.shape[:-1], row) for row in range(len(matrix))]
        rows = [[own, *_cells(row)] for own, row in zip(names, matrix, strict=True)]
        if array.ndim > 1:
            yield _numbered_sheet(f"{label(name)} of {label(layer.name)}", rows)
        else:
            rest += rows
    if rest:
        yield _numbered_sheet(f"Parameters of {label(layer.name)}", rest)


def _numbered_sheet(title: str, rows: list[list[str]]) -> PageTable:
    width = max(map(len, rows))
    header = ["", *map(str, range(1, width))] if width > 2 else ["", "value"]
    rows = [row + [""] * (width - len(row)) for row in rows]
    return PageTable(title, header, rows, folded=width > 9 or len(rows) > MOST_DRAWN_UNITS)


def _cells(values: Iterable[float]) -> list[str]:
    return [f"{value:.4g}" for value in values]


def _parameter_plots(layer: AnyLayer, values: Mapping[str, Floats], whose: str) -> Iterator[Piece]:
    """Of a plugin's parameters or of learned settings. Single numbers go in a table."""
    arrays = {name: array for name, array in values.items() if array.size > 1}
    if len(arrays) > MOST_PLOTTED_PARAMETERS:
        whose += f" The first {MOST_PLOTTED_PARAMETERS} of the layer's {len(arrays):,} are shown."
    for name, array in list(arrays.items())[:MOST_PLOTTED_PARAMETERS]:
        if array.ndim > 1:
            canvas = _map(array.reshape(rows_and_columns(array.shape)), "column", "row")[0]
        else:
            canvas = _dots(array, "unit" if isinstance(layer, Layer) else "element", label(name))
        caption = f"{' × '.join(f'{side:,}' for side in array.shape)} values"
        caption += ", with a column for each place on the last axis." if array.ndim > 2 else "."
        yield Plot(f"{label(name)} of {label(layer.name)}", caption + whose, canvas)
    singles = {name: array.reshape(()) for name, array in values.items() if array.size == 1}
    yield from _parameter_sheets(layer, singles)


def _dots(values: Floats, across: str, up: str) -> Figure:
    canvas, axes = new_axes(across, up)
    is_crowd = len(values) > MOST_VECTOR_POINTS
    places = np.arange(1, len(values) + 1)
    axes.plot(places, values, ".", markersize=2 if is_crowd else 6, rasterized=is_crowd)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.grid()
    return canvas


def _signed(axes: Axes, values: Floats, **options: Any) -> Any:
    reach = float(np.quantile(np.abs(values), 0.995)) or 1.0
    return axes.imshow(values, cmap=SIGNED, vmin=-reach, vmax=reach, **options)


def _map(weights: Floats, across: str, up: str) -> tuple[Figure, Axes]:
    canvas, axes = new_axes(across, up)
    rows, columns = weights.shape
    extent = (0.5, columns + 0.5, rows + 0.5, 0.5)
    image = _signed(axes, weights, aspect="auto", extent=extent, interpolation="nearest")
    canvas.colorbar(image, shrink=0.8).outline.set_visible(False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    return canvas, axes


def _weight_map(model: Model, layer: Layer, weights: Floats) -> Figure:
    (canvas, axes), (rows, columns) = _map(weights, "source", "unit"), weights.shape
    sources = sources_of(model.network, layer)
    if columns <= MOST_NAMED and sources[0][0] is None:
        names = [unit_name(model.encoding, model.network, unit) for unit in sources]
        axes.set_xticks(range(1, columns + 1), names, rotation=90, size=7)
    if layer is model.network.output and rows <= 16:
        names = [
            unit_name(model.encoding, model.network, (layer.name, index)) for index in range(rows)
        ]
        axes.set_yticks(range(1, rows + 1), names)
    return canvas


def _pictures(model: Model, width: int, whose: str) -> Iterator[Plot]:
    """Of the first array that has a value for each input of a layer that reads the image."""
    net = model.network
    if found := image_weights(model.encoding, net):
        layer, name, shape = found.layer, found.name, found.parameter.shape
        pictures = found.pictures(model.committee.members[0])
        shown, of = range(len(pictures)), label(layer.name)
        is_cut = rows_and_columns(shape)[0] > MOST_PICTURES
        if isinstance(layer, Layer):
            title = LOOKED_FOR
            names = [unit_name(model.encoding, model.network, (layer.name, unit)) for unit in shown]
            some = f"the first {MOST_PICTURES} units" if is_cut else "each unit"
            caption = f"The weights from the image to {some} of {of}: blue excites, red inhibits."
        else:
            title = f"{label(name)} of {of}, as images"
            names = [indexed(label(name), shape[:-1], row) for row in shown]
            some = f"The first {MOST_PICTURES} rows" if is_cut else "Each row"
            caption = f"{some}, laid out as the inputs are: blue is positive and red negative."
        canvas = weight_grid(pictures.reshape(len(pictures), -1, width), names)
        yield Plot(title, caption + whose, canvas, wide=True)
