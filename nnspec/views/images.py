"""Pictures of image inputs: those that the model gets wrong or rebuilds, and its weights."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.graph import Parameter
from nnspec.views.galleries import Gallery
from nnspec.views.inputs import ImageInputs
from nnspec.views.numbering import (
    NumberedDense,
    NumberedLayer,
    Numbering,
    format_array_index,
    reshape_to_matrix,
)
from nnspec.views.plots import WIDEST, Plot, spaced_indexes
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
    if [(x.name, x.kind) for x in encoding.targets] == [(x.name, x.kind) for x in image.fields]:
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
    title = f"Misclassified {'signals' if image.is_signal else 'images'}"
    gallery = replace(image.show(image.read(rows[shown])), across=across)
    yield gallery.plot("images", subject.add_target_to_title(title, target), caption, 5, names)


def _plot_reconstructions(subject: Subject, image: ImageInputs) -> Plot:
    rows, actual, answers = subject.judged
    across = min(REBUILT_ACROSS, len(rows))
    shown = spaced_indexes(len(rows), min(2, len(rows) // across) * across)
    outputs = np.column_stack([answer.value[shown] for answer in answers])
    bands = [x.reshape(-1, across, len(answers)) for x in (actual[shown], outputs)]
    images = replace(image.show(np.stack(bands, axis=1)), across=across)
    caption = f"Some of {subject.rows_caption}, and under each what the network made of it."
    return images.plot(
        "images", f"Rebuilt {'signals' if image.is_signal else 'images'}", caption, 5
    )


@dataclass(frozen=True, eq=False)
class ImageWeights:
    """A parameter whose rows each have a value for every pixel, and so can be shown as images."""

    image: ImageInputs
    layer: NumberedLayer
    name: str
    parameter: Parameter
    columns: (
        Indexes  # in the image's shape: each pixel's column, or −1 if the layer does not read it
    )

    @classmethod
    def find(cls, numbering: Numbering, image: ImageInputs) -> Self | None:
        """Returns the first parameter that has a weight for each pixel, or None."""
        # A pixel with several units is shown by its first.
        spans = (numbering.encoding.input_units.get(field.name) for field in image.fields)
        pixels = [units[0] + 1 if units else 0 for units in spans]
        for layer in (x for x in numbering.layers if np.isin(pixels, x.sources).any()):
            column = {number: index for index, number in enumerate(layer.sources.tolist())}
            columns = np.reshape([column.get(pixel, -1) for pixel in pixels], image.shape)
            for name, parameter in layer.parameters.items():
                if parameter.shape[-1:] == layer.sources.shape:
                    return cls(image, layer, name, parameter, columns)
        return None

    def show(self, weights: Floats) -> Gallery:
        """Returns the parameter's first rows as images, each scaled to reach 1 or −1."""
        rows = reshape_to_matrix(self.parameter.view(weights))[:MOST_FILTERS]
        images = np.pad(rows, ((0, 0), (0, 1)))[:, self.columns]
        return Gallery.from_signed_values(self.image.mix_channels(images), self.image.is_signal)

    def plot(self, numbering: Numbering, weights: Floats) -> Plot:
        """Plots the weights as a grid of images, which are named if they are few."""
        images, layer, shape = self.show(weights), label(self.layer.name), self.parameter.shape
        count, is_cut = len(images.pictures), math.prod(shape[:-1]) > MOST_FILTERS
        if isinstance(self.layer, NumberedDense):
            title = "What the units look for"
            names = list(map(numbering.name_unit, self.layer.units[:count]))
            some = f"the first {count} units" if is_cut else "each unit"
            caption = f"The weights from the inputs to {some} of {layer}: {images.key}."
        else:
            title = f"{label(self.name)} of {layer}, as images"
            names = [label(self.name) + format_array_index(shape[:-1], row) for row in range(count)]
            some = f"The first {count} rows" if is_cut else "Each row"
            caption = f"{some}, laid out as the inputs are: {images.key}."
        across = count if count <= 6 else min(16, max(5, math.ceil(2 * math.sqrt(count))))
        names, inches = names if count <= 12 else [], min(WIDEST, 2.2 * across)
        return replace(images, across=across).plot("network", title, caption, inches, names)
