"""A network that keeps its picture's shape: its layers as blocks, its kernels and its maps."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from nnspec.arrays import Floats
from nnspec.engines.runner import Runner
from nnspec.graph.windows import Shape
from nnspec.network.layers import Layer, Network
from nnspec.views import plots
from nnspec.views.galleries import FILLED, Gallery
from nnspec.views.numbering import NumberedLayer, Numbering
from nnspec.views.plots import Axis, Band, Curves, Mark, Note, Plot, xy
from nnspec.views.subject import Subject
from nnspec.views.text import label
from nnspec.wording import brief, counted, describe_shape

MOST_KERNELS, MOST_KERNEL_CHANNELS = 32, 8
MOST_LAYERS, MOST_MAPS, MOST_SIGNALS = 8, 16, 8  # whose feature maps are shown, and of each
MOST_PIXELS = 10_000  # of a feature map; a larger one is thinned
MOST_BLOCKS = 40


def make_kernel_gallery(network: Network, layer: NumberedLayer, weights: Floats) -> Gallery | None:
    """Returns a convolution's first kernels, unless they are only 1 × 1.

    Those that read a colour picture are in colour. Others have a row of pictures for each channel.
    """
    if layer.kernels is None or layer.kernels[0, ..., 0].size == 1:
        return None
    kernels = weights[layer.kernels[:MOST_KERNELS, ..., :MOST_KERNEL_CHANNELS]]
    count, height, width, channels = kernels.shape
    gallery = Gallery.from_signed_values(
        kernels, network.shape_of(layer.layer.sources[0])[0] == 1 == height
    )
    is_colour = channels == 3 and _reads_input_channels(network, layer.layer)
    if is_colour or channels == 1 or gallery.is_signal:
        return gallery
    by_channel = np.moveaxis(gallery.pictures, 3, 0).reshape(-1, height, width, 1)
    return Gallery(by_channel, gallery.scale, across=count)


def _reads_input_channels(network: Network, layer: Layer) -> bool:
    """Tells whether a layer reads the input picture with no convolution in between."""
    while isinstance(source := layer.sources[0], str):
        layer = next(earlier for earlier in network.layers if earlier.name == source)
        if network.count(layer) and not layer.moments:
            return False
    return True


def make_feature_map_galleries(
    network: Network, outputs: Mapping[str, Floats]
) -> dict[str, Gallery]:
    """Returns the first feature maps of the first layers, given one row's outputs of each."""
    galleries = {}
    for layer in network.picture_layers[:MOST_LAYERS]:
        height, width, _ = layer.shape
        step = math.ceil((height * width / MOST_PIXELS) ** (1 if height == 1 else 0.5))
        maps = np.moveaxis(outputs[layer.name].reshape(layer.shape), 2, 0)[:, ::step, ::step, None]
        most = MOST_SIGNALS if height == 1 else MOST_MAPS
        galleries[layer.name] = Gallery.from_signed_values(np.nan_to_num(maps[:most]), height == 1)
    return galleries


def plot_kernels(network: Network, layer: NumberedLayer, weights: Floats) -> Plot | None:
    """Plots a layer's kernels, or returns None if it has none to show."""
    if layer.kernels is None or not (gallery := make_kernel_gallery(network, layer, weights)):
        return None
    count, *shape = layer.kernels.shape
    caption = f"{counted(count, 'kernel')} of {describe_shape(tuple(shape))}"
    if count > MOST_KERNELS or shape[2] > MOST_KERNEL_CHANNELS:
        most = min(count, MOST_KERNELS), min(shape[2], MOST_KERNEL_CHANNELS)
        caption += f", of which these are the first {most[0]}, on {counted(most[1], 'channel')}"
    if gallery.across:
        caption += ". Each is a column, with a row for each channel"
    elif gallery.is_signal and shape[2] > 1:
        caption += ", with a curve for each channel"
    across = gallery.across or min(len(gallery.pictures), 8 if gallery.is_signal else 16)
    gallery = replace(gallery, across=across)
    is_wide = across > (3 if gallery.is_signal else 8)
    inches = plots.WIDEST if is_wide else min(plots.USUAL_SIZE[0], 1.4 * across)
    caption += f". Each has its own scale: {gallery.key}."
    return gallery.plot("network", f"Kernels of {label(layer.name)}", caption, inches)


def plot_feature_maps(subject: Subject) -> Plot:
    """Plots each layer's feature maps for the first of the sampled rows."""
    model, row = subject.model, subject.rows[subject.part][:1]
    layers = model.network.picture_layers[:MOST_LAYERS]
    runner = Runner({layer.name: model.graph.layers[layer.name].output for layer in layers})
    raw = model.encoding.raw.read(subject.table.take(row), None)
    maps = make_feature_map_galleries(model.network, runner(raw, None, model.committee.members[0]))
    rows = [(_format_layer_block_label(x.name, x.shape), maps[x.name]) for x in layers]
    caption = f"What the layers make of one of {subject.rows_caption}, channel by channel. "
    caption += f"Each map has its own scale: {rows[0][1].key}."
    across = max(len(gallery.pictures) for _, gallery in rows)
    if any(x.shape[2] > across for x in layers) or model.network.picture_layers[MOST_LAYERS:]:
        caption += f" These are the first {across} channels of the first {len(layers)} layers."
    if image := subject.image:
        rows.insert(
            0, (_format_layer_block_label("inputs", image.shape), image.show(image.read(row)))
        )
    marks = [
        mark
        for top, (_, gallery) in enumerate(rows)
        for index in range(len(gallery.pictures))
        for mark in gallery.draw(index, index, top)
    ]
    across = max(across, MOST_SIGNALS)
    names = {top + FILLED / 2: name for top, (name, _) in enumerate(rows)}
    x, y = Axis("", (-0.05, across), {}), Axis("", (len(rows), -0.05), names)
    size = plots.WIDEST, (plots.WIDEST - 1) * len(rows) / across + 0.1
    return Plot("network", "Feature maps", caption, marks, x, y, size, has_spines=False)


def plot_layer_block_diagram(network: Network, numbering: Numbering) -> Iterator[Plot]:
    """Yields a diagram with a block for each layer, unless the layers are too many."""
    if len(network.layers) > MOST_BLOCKS:
        return
    shapes = [network.input_shape or (network.inputs,), *(x.shape for x in network.layers)]
    columns = {layer.name: column for column, layer in enumerate(network.layers, 1)}
    marks: list[Mark] = []
    lines = []
    for column, shape in enumerate(shapes):
        marks += [Note(describe_shape(shape), (column, 0.52), "above", size=8)]
        marks += _draw_layer_block(column, shape, shapes)
    for column, layer in enumerate(network.layers, 1):
        for start in {columns[x] if isinstance(x, str) else 0 for x in layer.sources}:
            along = np.linspace(0, 1, 21)
            dip = 0 if start == column - 1 else -0.58 * np.sin(np.pi * along) ** 0.4
            lines.append(xy(start + along * (column - start), np.nan_to_num(dip)))
    names = ["inputs\n\n"]
    for numbered in numbering.layers:
        count = network.count(numbered.layer)
        weights = counted(count, "weight") if count else ""
        name, function = (brief(label(text), 16) for text in (numbered.name, numbered.function))
        names.append(f"{name}\n{function}\n{weights}")
    marks += [Note(name, (column, -0.9), size=8) for column, name in enumerate(names)]
    marks.append(Curves(lines, colour=plots.GREY))
    x = Axis("", (-0.5, len(shapes) - 0.5), {})
    size = max(plots.WIDEST, 1.1 * len(shapes)), 2.1
    caption = "Each block is a layer's outputs: height × width × channels, or a count of units."
    y = Axis("", (-1.2, 0.72), {})
    yield Plot("network", "Diagram", caption, marks, x, y, size, has_spines=False)


def _draw_layer_block(column: int, shape: Shape, shapes: list[Shape]) -> Iterator[Mark]:
    """Yields the marks of one layer: a stack of sheets for a picture, or a bar for a vector.

    Its size is relative to the other layers' `shapes`.
    """
    alike = [other for other in shapes if len(other) == len(shape)]
    longest = max(max(other[:2]) for other in alike)
    height, width = np.maximum(0.08, 0.62 * np.sqrt(np.divide([*shape, 0][:2], longest)))
    sheets = min(shape[2], 2 + shape[2].bit_length()) if shape[2:] else 1
    for sheet in range(sheets):
        shift, ends = 0.035 * (sheet - (sheets - 1) / 2), np.array([-0.5, 0.5])
        sides, (low, high) = column + shift + width * ends, shift + height * ends
        outline = xy(sides[[0, 1, 1, 0, 0]], [low, low, high, high, low])
        yield Curves([outline], 0.7, colour=plots.SLATE)
        yield Band(sides, np.full(2, low), np.full(2, high), colour=plots.PALE)


def _format_layer_block_label(name: str, shape: Shape) -> str:
    return f"{brief(label(name), 16)}\n{describe_shape(shape)}"
