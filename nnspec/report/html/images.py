"""Rows whose inputs are images: those that the model gets wrong, and those that it rebuilds."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure

from nnspec.arrays import Floats
from nnspec.report.html.canvas import SIGNED, WIDE, Plot, new_axes
from nnspec.report.html.subject import Subject
from nnspec.report.plotted import pixel_range, pixels_of
from nnspec.report.tables import label
from nnspec.wording import brief

MOST_MISTAKES, REBUILT_ACROSS = 24, 6


def images(subject: Subject) -> Iterator[Plot]:
    if not (width := subject.image_width):
        return
    encoding = subject.model.encoding
    if [(x.name, x.kind) for x in encoding.targets] == [(x.name, x.kind) for x in encoding.fields]:
        yield _rebuilt(subject, width)
    for index, target in subject.targets:
        if target.classes and not subject.is_autoencoder:
            yield from _mistakes(subject, index, width)


def _mistakes(subject: Subject, index: int, width: int) -> Iterator[Plot]:
    rows, actual, answers = subject.judged
    target, answer = subject.model.encoding.targets[index], answers[index]
    wrong = np.flatnonzero(answer.value != actual[:, index])
    if not len(wrong):
        return
    assert answer.confidence is not None
    shown = wrong[np.argsort(-answer.confidence[wrong], kind="stable")][:MOST_MISTAKES]
    classes = [*(brief(label(each), 12) for each in target.classes), "ambiguous"]
    arrow = " → " if max(map(len, target.classes)) <= 4 else " →\n"
    names = [classes[int(actual[n, index])] + arrow + classes[int(answer.value[n])] for n in shown]
    pixels = pixels_of(subject.model.encoding, subject.table, rows[shown])
    caption = f"On {subject.where}, {len(wrong):,} of {len(rows):,} were wrong. "
    some = (
        f"These {len(shown)} were the surest" if len(shown) < len(wrong) else "The surest is first"
    )
    caption += f"{some}, and each is marked actual → predicted."
    down = math.ceil(math.sqrt(len(shown) / 1.5))
    of = f": {label(target.name)}" if len(subject.targets) > 1 else ""
    figure = _image_grid(subject, pixels, width, names, math.ceil(len(shown) / down))
    yield Plot(f"Misclassified images{of}", caption, figure)


def _rebuilt(subject: Subject, width: int) -> Plot:
    rows, actual, answers = subject.judged
    across = min(REBUILT_ACROSS, len(rows))
    bands = min(2, len(rows) // across)
    shown = np.linspace(0, len(rows) - 1, bands * across).astype(int)
    outputs = np.column_stack([answer.value[shown] for answer in answers])
    pairs = np.stack([x.reshape(bands, across, -1) for x in (actual[shown], outputs)], axis=1)
    figure = _image_grid(subject, pairs.reshape(2 * len(shown), -1), width, (), across)
    caption = f"Some of {subject.where}, and under each what the network made of it."
    return Plot("Rebuilt images", caption, figure)


def _image_grid(
    subject: Subject, pixels: Floats, width: int, names: Sequence[str], across: int
) -> Figure:
    ends = pixel_range(subject.model.encoding)
    pictures = pixels.reshape(len(pixels), -1, width)
    return _sheet(pictures, names, min(across, len(pixels)), 5 / across, "Greys", ends)


def weight_grid(pictures: Floats, names: Sequence[str]) -> Figure:
    """One image of them all, on a scale from −1 to 1."""
    count = len(pictures)
    across = count if count <= 6 else min(16, max(5, math.ceil(2 * math.sqrt(count))))
    return _sheet(pictures, names if count <= 12 else (), across, 2.2, SIGNED, (-1, 1))


def _sheet(
    pictures: Floats,
    names: Sequence[str],
    across: int,
    most_inches: float,  # for each picture
    colours: str,
    ends: tuple[float, float],
) -> Figure:
    count, height, width = pictures.shape
    inches = min(WIDE[0], most_inches * across)
    lines = max((name.count("\n") + 1 for name in names), default=0)
    above = math.ceil(0.2 * lines * width * across / inches)
    gap = np.array([above + height // 14 + 1, width // 14 + 1])
    cell = np.add(gap, (height, width))
    sheet = np.full(cell * (-(-count // across), across), np.nan)
    canvas, axes = new_axes(size=(inches, inches * sheet.shape[0] / sheet.shape[1] + 0.1))
    for index, picture in enumerate(pictures):
        top, left = cell * divmod(index, across) + gap * (1, 0)
        sheet[top : top + height, left : left + width] = picture
        if names:
            axes.text(left + (width - 1) / 2, top - 1, names[index], ha="center", va="bottom")
    axes.imshow(sheet, cmap=colours, vmin=ends[0], vmax=ends[1], interpolation="none")
    axes.set_axis_off()
    return canvas
