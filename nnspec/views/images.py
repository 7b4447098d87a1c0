"""Pictures of image inputs: those that the model gets wrong or rebuilds, and its weights."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.graph import Parameter
from nnspec.views.inputs import ImageInputs
from nnspec.views.numbering import NumberedDense, NumberedLayer, Numbering, as_matrix, subscript
from nnspec.views.plots import WIDEST, Note, Plot, Raster, spaced_indexes
from nnspec.views.subject import Subject
from nnspec.views.text import label
from nnspec.wording import brief

MOST_MISTAKES, REBUILT_ACROSS = 24, 6
MOST_FILTERS = 64


def plot_images(subject: Subject) -> Iterator[Plot]:
    """Yields plots of an autoencoder's rebuilt images, or of a classifier's misclassified ones."""
    if not (image := subject.image):
        return
    encoding = subject.model.encoding
    if [(x.name, x.kind) for x in encoding.targets] == [(x.name, x.kind) for x in encoding.fields]:
        yield _plot_reconstructions(subject, image)
    for index, target in subject.targets:
        if target.classes and not subject.is_autoencoder:
            yield from _plot_misclassified(subject, image, index)


def _plot_misclassified(subject: Subject, image: ImageInputs, index: int) -> Iterator[Plot]:
    rows, actual, answers = subject.judged
    target, answer = subject.model.encoding.targets[index], answers[index]
    if not len(wrong := np.flatnonzero(answer.value != actual[:, index])):
        return
    assert answer.confidence is not None
    shown = wrong[np.argsort(-answer.confidence[wrong], kind="stable")][:MOST_MISTAKES]
    classes = [*(brief(label(name), 12) for name in target.classes), "ambiguous"]
    arrow = " → " if max(map(len, target.classes)) <= 4 else " →\n"
    names = [classes[int(actual[n, index])] + arrow + classes[int(answer.value[n])] for n in shown]
    caption = f"On {subject.rows_caption}, {len(wrong):,} of {len(rows):,} were wrong. "
    is_cut = len(shown) < len(wrong)
    caption += f"These {len(shown)} were the surest" if is_cut else "The surest is first"
    caption += ", and each is marked actual → predicted."
    across = math.ceil(len(shown) / math.ceil(math.sqrt(len(shown) / 1.5)))
    title, images = subject.title_for("Misclassified images", target), image.read(rows[shown])
    yield _tile_images(title, caption, Raster(images, "Greys", (0, 1)), names, across, inches=5)


def _plot_reconstructions(subject: Subject, image: ImageInputs) -> Plot:
    rows, actual, answers = subject.judged
    across = min(REBUILT_ACROSS, len(rows))
    shown = spaced_indexes(len(rows), min(2, len(rows) // across) * across)
    outputs = np.column_stack([answer.value[shown] for answer in answers])
    bands = [x.reshape(-1, across, len(answers)) for x in (actual[shown], outputs)]
    images = Raster(image.scale_to_images(np.stack(bands, axis=1)), "Greys", (0, 1))
    caption = f"Some of {subject.rows_caption}, and under each what the network made of it."
    return _tile_images("Rebuilt images", caption, images, (), across, inches=5)


@dataclass(frozen=True, eq=False)
class ImageWeights:
    """A parameter whose rows each have a value for every pixel, and so can be shown as images."""

    layer: NumberedLayer
    name: str
    parameter: Parameter
    columns: Indexes  # height × width: each pixel's column, or −1 if the layer does not read it

    @classmethod
    def find(cls, numbering: Numbering, image: ImageInputs) -> Self | None:
        """Returns the first parameter that has a weight for each pixel, or None."""
        for layer in (x for x in numbering.layers if x.sources.min() in numbering.inputs):
            column = {number: index for index, number in enumerate(layer.sources.tolist())}
            for name, parameter in layer.parameters.items():
                if parameter.shape[-1:] == layer.sources.shape:
                    # A pixel with several units is shown by its first.
                    pixels = image.encoding.input_units.values()
                    columns = [column.get(units[0] + 1, -1) if units else -1 for units in pixels]
                    return cls(layer, name, parameter, np.reshape(columns, image.shape))
        return None

    def read(self, weights: Floats) -> Floats:
        """Returns the parameter's first rows as images, each scaled to reach 1 or −1."""
        rows = as_matrix(self.parameter.view(weights))[:MOST_FILTERS]
        images = np.pad(rows, ((0, 0), (0, 1)))[:, self.columns]
        reach = np.abs(images).max(axis=(1, 2), keepdims=True)
        return np.asarray(images / np.where(reach > 0, reach, 1))

    def plot(self, numbering: Numbering, weights: Floats) -> Plot:
        """Plots the weights as a grid of images, which are named if they are few."""
        images, layer, shape = self.read(weights), label(self.layer.name), self.parameter.shape
        count, is_cut = len(images), math.prod(shape[:-1]) > MOST_FILTERS
        if isinstance(self.layer, NumberedDense):
            title = "What the units look for"
            names = list(map(numbering.name_unit, self.layer.units[:count]))
            some = f"the first {count} units" if is_cut else "each unit"
            caption = f"The weights from the image to {some} of {layer}: "
            caption += "blue excites, red inhibits."
        else:
            title = f"{label(self.name)} of {layer}, as images"
            names = [label(self.name) + subscript(shape[:-1], row) for row in range(count)]
            some = f"The first {count} rows" if is_cut else "Each row"
            caption = f"{some}, laid out as the inputs are: blue is positive and red negative."
        across = count if count <= 6 else min(16, max(5, math.ceil(2 * math.sqrt(count))))
        names, inches = names if count <= 12 else [], min(WIDEST, 2.2 * across)
        plot = _tile_images(title, caption, Raster(images), names, across, inches)
        return replace(plot, kind="network")


def _tile_images(
    title: str, caption: str, images: Raster, names: Sequence[str], across: int, inches: float
) -> Plot:
    """Plots images in a grid that is `across` images wide, with each one's name above it."""
    count, height, width = images.values.shape
    lines = max((name.count("\n") + 1 for name in names), default=0)
    above = math.ceil(0.2 * lines * width * across / inches)
    gap = np.array([above + height // 14 + 1, width // 14 + 1])
    cell = np.add(gap, (height, width))
    sheet, notes = np.full(cell * (math.ceil(count / across), across), np.nan), []
    for index, pixels in enumerate(images.values):
        top, left = cell * divmod(index, across) + gap * (1, 0)
        sheet[top : top + height, left : left + width] = pixels
        notes += [Note(names[index], (left + (width - 1) / 2, top - 1), "above")] if names else []
    size = inches, inches * sheet.shape[0] / sheet.shape[1] + 0.1
    return Plot("images", title, caption, [*notes, replace(images, values=sheet)], size=size)
