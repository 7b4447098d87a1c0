"""A network's weights: as a diagram and tables if it is small, as maps if not, and as text."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from nnspec.arrays import Floats
from nnspec.model import Model
from nnspec.model.raw_weights import RawLayer, unscaled_layers
from nnspec.views import plots
from nnspec.views.convolution import plot_feature_maps, plot_kernels, plot_layer_block_diagram
from nnspec.views.images import ImageWeights
from nnspec.views.numbering import (
    NumberedDense,
    NumberedLayer,
    Numbering,
    format_array_index,
    reshape_to_matrix,
)
from nnspec.views.plots import Axis, Curves, Dots, Mark, Note, Plot, xy
from nnspec.views.subject import Subject
from nnspec.views.text import Paragraph, Styled, TextTable, display_width, label
from nnspec.views.trace.encoded import describe_encoding, list_encoding_formulas
from nnspec.wording import counted, visible

MOST_DRAWN_UNITS, MOST_DRAWN_LAYERS, MOST_DRAWN_WEIGHTS, MOST_WRITTEN_WEIGHTS = 16, 24, 400, 12
MOST_MAPS, MOST_NAMED = 9, 24
MOST_ARRAYS = 6  # of one layer's parameters, that are plotted


def plot_and_tabulate_weights(subject: Subject) -> Iterator[Plot | TextTable]:
    """Yields plots and tables of a model's weights. A committee shows its first member's."""
    network, members = subject.model.network, subject.model.committee.members
    numbering, weights = subject.numbering, members[0]
    whose = f" This is the first of the committee's {len(members):,}." if len(members) > 1 else ""
    notice = visible(describe_encoding(subject.model.encoding))

    def extend_caption(plot: Plot, reads_inputs: bool, gives_targets: bool = False) -> Plot:
        encoded = visible(describe_encoding(subject.model.encoding, reads_inputs, gives_targets))
        return replace(plot, caption=f"{plot.caption}{whose} {encoded}".strip())

    is_small = len(weights) <= MOST_DRAWN_WEIGHTS and len(network.layers) <= MOST_DRAWN_LAYERS
    is_small = is_small and max(network.inputs, *network.sizes.values()) <= MOST_DRAWN_UNITS
    kernels = {}
    if network.picture_layers:
        yield from () if subject.is_blend else plot_layer_block_diagram(network, numbering)
        yield extend_caption(plot_feature_maps(subject), False)
        convolutions = [layer for layer in numbering.layers if layer.kernels is not None]
        kernels = {x.name: plot_kernels(network, x, weights) for x in convolutions[:MOST_MAPS]}
        yield from (extend_caption(plot, False) for plot in kernels.values() if plot)
    elif is_small:
        yield extend_caption(_plot_network_diagram(numbering, weights), True, True)
    if is_small:
        yield from _tabulate_encoding_and_weights(subject.model, numbering, notice)
        return
    images = ImageWeights.find(numbering, subject.image) if subject.image else None
    layers = [layer for layer in numbering.layers if layer.parameters]
    for layer in () if subject.is_blend else layers[:MOST_MAPS]:  # many, side by side
        values = {name: parameter.view(weights) for name, parameter in layer.parameters.items()}
        if isinstance(layer, NumberedDense):
            if not (images and images.layer is layer):  # whose images are these same weights
                reads_inputs = layer.sources.min() in numbering.inputs
                heatmap = _plot_weight_heatmap(numbering, layer, values["weights"])
                yield extend_caption(heatmap, reads_inputs, layer is numbering.layers[-1])
            values = {name: values[name] for name in layer.settings}
        elif kernels.get(layer.name) and layer.kernels is not None:  # which need no second plot
            places = layer.parameters.items()
            values = {name: values[name] for name, x in places if x.start not in layer.kernels}
        listed = {name: array.reshape(()) for name, array in values.items() if array.size == 1}
        if layer.layer.axes:  # a number for each channel is clearer in a table
            listed |= {name: x for name, x in values.items() if x.shape == layer.layer.axes[-1:]}
        values = {name: array for name, array in values.items() if name not in listed}
        yield from (extend_caption(plot, False) for plot in _plot_parameters(layer, values))
        yield from _tabulate_parameters(layer, listed)
    if images:
        yield extend_caption(
            images.plot(numbering, weights), True, images.layer is numbering.layers[-1]
        )


def _plot_network_diagram(numbering: Numbering, weights: Floats) -> Plot:
    columns = [numbering.inputs, *(layer.units for layer in numbering.layers)]
    width = max(plots.WIDEST, 0.7 * len(columns)) if len(columns) > 3 else plots.USUAL_SIZE[0]
    heights = [-(np.arange(len(units)) + 0.5) / len(units) for units in columns]
    places = np.vstack([(0, 0), *(xy(x, y) for x, y in enumerate(heights))])  # by a unit's number
    edges = numbering.edges(range(1, numbering.count + 1))
    biases, connections = edges[edges[:, 0] == 0], edges[edges[:, 0] > 0]
    connections = connections[weights[connections[:, 2]] != 0]
    marks: list[Mark] = [
        Note(_format_weight_briefly(weights[x]), places[q], size=6.5) for _, q, x in biases
    ]
    marks += [Note(numbering.name_unit(q), places[q], "left", 15, size=8) for q in columns[0]]
    marks += [Note(numbering.name_unit(q), places[q], "right", 15, size=8) for q in columns[-1]]
    lines = [_route_connection_line(columns, places[p], places[q]) for p, q, _ in connections]
    values = weights[connections[:, 2]]
    if len(lines) <= MOST_WRITTEN_WEIGHTS:
        for line, value in zip(lines, values, strict=True):
            middle = line[0] + 0.7 * (line[1] - line[0]) if len(line) == 2 else line[len(line) // 2]
            marks.append(Note(f"{value:.3g}", middle, size=7, is_backed=True))
    marks.append(Dots(places[1:], 22.8, outline=plots.INK, colour=plots.WHITE))
    caption = "Blue weights are positive and red negative; a unit shows its bias."
    for column, layer in enumerate(numbering.layers, 1):
        if not isinstance(layer, NumberedDense):  # lines end at its box, as any unit may read any
            sides = column + np.array([-0.24, 0.24]) * (len(columns) - 0.5) / (width - 1)
            box = plots.Band(sides, np.full(2, -1.02), np.full(2, 0.02), colour=plots.PALE)
            ends = xy(sides[0], (places[layer.sources, 1] - 0.5) / 2)
            pairs = zip(places[layer.sources], ends, strict=True)
            inputs = [_route_connection_line(columns, start, end) for start, end in pairs]
            marks += [box, Curves(inputs, dashes=plots.DASHED, colour=plots.GREY)]
    if len(numbering.dense) < len(numbering.layers):
        caption += " A grey box is a plugin's layer, and dashed lines are its inputs."
    # One huge weight must not fade all the others.
    shares = np.minimum(np.abs(values) / np.quantile(np.abs(values) if lines else 1, 0.95), 1)
    for colour, has_sign in ((plots.BLUE, values > 0), (plots.RED, values < 0)):
        if chosen := [lines[at] for at in np.flatnonzero(has_sign)]:
            widths, opacities = 0.4 + 2.8 * shares[has_sign], 0.3 + 0.6 * shares[has_sign]
            marks.append(Curves(chosen, widths, colour=colour, opacity=opacities))
    titles = [f"{label(layer.name)}\n{label(layer.function)}" for layer in numbering.layers]
    x = Axis("", (-0.25, len(columns) - 0.75), dict(enumerate(["inputs", *titles])))
    y, size = Axis("", (-1.03, 0.03), {}), (width, max(2.2, 0.9 + 0.38 * max(map(len, columns))))
    return Plot("network", "Diagram", caption, marks, x, y, size, has_spines=False)


def _route_connection_line(columns: list[range], start: Floats, end: Floats) -> Floats:
    """Returns the points of a connection's line, curved if it skips a layer, to miss the units."""
    if end[0] - start[0] < 1.2:
        return np.array([start, end])
    column, height = (start + end) / 2
    units, along = len(columns[max(int(column), 1)]), np.linspace(0, 1, 21)[:, None]
    bow = np.clip(math.floor(height * units + 0.501) / units - height, -0.25, 0.25)
    return np.asarray(start + along * (end - start) + 4 * along * (1 - along) * [0, bow])


def _format_weight_briefly(value: float) -> str:
    return format(value, "z.2f" if abs(value) < 1 else ".2g" if abs(value) < 10 else ".0f")


def _tabulate_encoding_and_weights(
    model: Model, numbering: Numbering, notice: str
) -> Iterator[TextTable]:
    """Yields a table of the encoding, then tables of each layer's weights, scaled and unscaled."""
    if notice:
        formulas, more = list_encoding_formulas(model.encoding)
        rows = [(label(name), formula) for name, formula in formulas]
        caption = f"{notice} {more.replace('`', '')}".strip()
        yield TextTable([], rows, "Encoding", caption, is_folded=len(rows) > 8)
    weights = model.committee.members[0]
    raw = unscaled_layers(model.encoding, model.network, weights)
    for layer in numbering.layers:
        if isinstance(layer, NumberedDense):
            yield _tabulate_dense_layer(numbering, layer, weights)
        else:
            yield from _tabulate_parameters(layer, model.network.unpack(weights)[layer.name])
        if layer.name in raw:
            yield _tabulate_unscaled_weights(numbering, layer, raw[layer.name])


def _tabulate_dense_layer(numbering: Numbering, layer: NumberedDense, weights: Floats) -> TextTable:
    settings = dict.fromkeys(setting for setting, _ in layer.settings.values())
    rows, biases = [], layer.parameters["biases"].view(weights)
    for unit, number in enumerate(layer.units):
        learned = layer.learned(unit)
        cells = _format_weights([*weights[layer.weights[unit]], biases[unit]])
        cells += [f"{weights[learned[name]]:.4g}" if name in learned else "" for name in settings]
        rows.append([numbering.name_unit(number), *cells])
    sources = map(numbering.name_unit, layer.sources.tolist())
    headings = ["unit", *sources, "bias", *map(label, settings)]
    title = f"Weights of {label(layer.name)}"
    return TextTable(headings, rows, title, is_folded=len(layer.sources) > 8)


def _tabulate_unscaled_weights(
    numbering: Numbering, layer: NumberedLayer, raw: RawLayer
) -> TextTable:
    units = zip(layer.units, raw.weights, raw.biases, strict=True)
    rows = [[numbering.name_unit(q), *_format_weights([*row, bias])] for q, row, bias in units]
    caption = "These give the same net inputs from the cells as they are."
    if raw.targets:
        caption = f"These give {', '.join(map(label, raw.targets.values()))} with no decoding."
    title = f"Weights of {label(layer.name)}, in the data's own units"
    headings = ["unit", *map(label, raw.sources), "bias"]
    return TextTable(headings, rows, title, caption, is_folded=len(raw.sources) > 8)


def _tabulate_parameters(layer: NumberedLayer, values: Mapping[str, Floats]) -> Iterator[TextTable]:
    """Yields a table for each parameter with several axes, and one for the rest together."""
    tables: dict[str, list[list[str]]] = {}
    for name, array in sorted(values.items(), key=lambda pair: pair[1].ndim < 2):
        rows = tables.setdefault(label(name) if array.ndim > 1 else "Parameters", [])
        for index, row in enumerate(reshape_to_matrix(array)):
            rows.append(
                [label(name) + format_array_index(array.shape[:-1], index), *_format_weights(row)]
            )
    for title, rows in tables.items():
        width = max(map(len, rows))
        headings = ["", *map(str, range(1, width))] if width > 2 else ["", "value"]
        is_large = width > 9 or len(rows) > MOST_DRAWN_UNITS
        yield TextTable(headings, rows, f"{title} of {label(layer.name)}", is_folded=is_large)


def _format_weights(values: Iterable[float]) -> list[str]:
    return [f"{value:.4g}" for value in values]


def _plot_parameters(layer: NumberedLayer, values: Mapping[str, Floats]) -> Iterator[Plot]:
    """Yields a plot of each of a layer's parameter arrays that has more than one value."""
    arrays = {name: array for name, array in values.items() if array.size > 1}
    for name, array in list(arrays.items())[:MOST_ARRAYS]:
        title = f"{label(name)} of {label(layer.name)}"
        caption = f"{' × '.join(f'{side:,}' for side in array.shape)} values"
        caption += ", with a column for each place on the last axis." if array.ndim > 2 else "."
        if len(arrays) > MOST_ARRAYS:
            caption += f" The first {MOST_ARRAYS} of the layer's {len(arrays):,} are shown."
        if array.ndim > 1:
            yield _plot_heatmap(
                title, caption, reshape_to_matrix(array), Axis("column"), Axis("row")
            )
            continue
        dots = Dots(xy(range(1, len(array) + 1), array), 1 if len(array) > 1500 else 3)
        noun = "unit" if isinstance(layer, NumberedDense) else "element"
        x = Axis(noun, scale="whole", has_grid=True)
        yield Plot("network", title, caption, [dots], x, Axis(label(name), has_grid=True))


def _plot_weight_heatmap(numbering: Numbering, layer: NumberedDense, weights: Floats) -> Plot:
    x, y, (units, sources) = Axis("source"), Axis("unit"), weights.shape
    if sources <= MOST_NAMED and layer.sources[0] in numbering.inputs:
        x = replace(x, ticks=dict(enumerate(map(numbering.name_unit, layer.sources.tolist()), 1)))
    if layer is numbering.layers[-1] and units <= MOST_DRAWN_UNITS:
        y = replace(y, ticks=dict(enumerate(map(numbering.name_unit, layer.units), 1)))
    caption = f"{counted(units, 'unit')} by {counted(sources, 'source')}."
    caption += " Each cell is one weight: blue is positive, and red negative."
    return _plot_heatmap(f"Weights of {label(layer.name)}", caption, weights, x, y)


def _plot_heatmap(title: str, caption: str, values: Floats, x: Axis, y: Axis) -> Plot:
    reach, (rows, columns) = float(np.quantile(np.abs(values), 0.995)) or 1.0, values.shape
    extent = (0.5, columns + 0.5, rows + 0.5, 0.5)
    raster = plots.Raster(values, limits=(-reach, reach), extent=extent, key="")
    x, y = (replace(axis, scale="whole") for axis in (x, y))
    return Plot("network", title, caption, [raster], x, y)


def format_weights_as_spec(model: Model) -> Iterator[Paragraph]:
    """Yields a paragraph of text for each layer's parameters, in a spec's syntax."""
    members = model.committee.members
    if notice := describe_encoding(model.encoding):
        formulas, more = list_encoding_formulas(model.encoding)
        lines = [notice, *(f"{name}: {formula}" for name, formula in formulas), more]
        yield [[visible(line)] for line in lines if line]
    for number, weights in enumerate(members):
        raw = unscaled_layers(model.encoding, model.network, weights)
        for name, parameters in model.network.unpack(weights).items():
            title = visible(name) + (f" of member {number}" if len(members) > 1 else "")
            yield [[Styled(title, "bold")], [_format_arrays_as_spec(parameters) or "no parameters"]]
            if layer := raw.get(name):
                gives = f"; gives {', '.join(layer.targets.values())}" if layer.targets else ""
                sources = visible(f" (from {', '.join(layer.sources)}{gives})")
                arrays = _format_arrays_as_spec({"weights": layer.weights, "biases": layer.biases})
                yield [[Styled(f"{title}, in the data's own units", "bold"), sources], [arrays]]


def _format_arrays_as_spec(arrays: Mapping[str, Floats]) -> str:
    named = ((f"{visible(name)} ", values) for name, values in arrays.items())
    return "\n".join(
        name + _format_array_as_spec(values, display_width(name)) for name, values in named
    )


def _format_array_as_spec(values: Floats, indent: int) -> str:
    """Writes an array in brackets as a spec does, with a line for each row."""
    if not values.ndim:
        return f"{values:.6g}"
    if values.ndim == 1:
        return f"[{', '.join(f'{value:.6g}' for value in values.tolist())}]"
    between = ",\n" + " " * (indent + 1)
    return f"[{between.join(_format_array_as_spec(row, indent + 1) for row in values)}]"
