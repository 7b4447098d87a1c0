"""A table's input columns as a picture needs them: as places on an axis, or as pixels."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding import Encoding, Field
from nnspec.model.explaining.pixels import find_picture
from nnspec.plan import Data
from nnspec.table import Column, NumberColumn, Picture, Places, Table, TextColumn, Vocabulary
from nnspec.views.galleries import Gallery
from nnspec.views.plots import Axis, ColourScale, Limits
from nnspec.views.text import label

FEWEST_PIXELS = 36
IMAGE_ROWS = 300  # that tell whether the inputs are an image
MOST_TICKS = 14


def sample_rows(rows: Indexes, most: int) -> Indexes:
    """Returns a sorted, repeatable random sample of `most` rows, or all if there are no more."""
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def find_axis_positions(field: Field, table: Table, rows: Indexes) -> Floats:
    """Returns where the rows lie on a field's axis: a number, a category's index, or NaN."""
    column = table[field.name].take(rows)
    if field.kind == "number":
        return column.numbers(field.style)
    indexes = field.indexes(column)
    return np.where(indexes < 0, np.nan, indexes)


def make_column_from_positions(field: Field, places: Floats) -> Column:
    """Builds a column from positions on a field's axis: numbers, or categories' indexes."""
    where = Places.within("", np.arange(len(places)))
    if field.kind == "number":
        style = field.style
        return NumberColumn(field.name, places, where, is_date=style.is_date, is_time=style.is_time)
    indexes = np.clip(np.rint(places), 0, len(field.categories) - 1).astype(np.int32)
    return TextColumn(field.name, indexes, where, vocabulary=Vocabulary(field.categories))


def make_input_axis(field: Field, limits: Limits | None = None, has_grid: bool = True) -> Axis:
    """Builds the plot axis for an input column, with ticks for any categories or dates."""
    if field.kind != "category":
        scale = "date" if field.style.is_date else "linear"
        return Axis(label(field.name), limits, None, scale, has_grid)  # type: ignore[arg-type]
    places = range(0, len(field.categories), math.ceil(len(field.categories) / MOST_TICKS))
    ticks: dict[float, str] = {place: label(field.categories[place]) for place in places}
    return Axis(label(field.name), limits, ticks, has_grid=has_grid)


@dataclass(frozen=True, eq=False)
class ImageInputs:
    """Input columns that are the pixels of an image, or the values of a signal."""

    fields: tuple[Field, ...]  # row by row, with channels last
    table: Table
    shape: tuple[int, int, int]  # its height, width and channels
    scale: ColourScale = "Greys"  # of one channel: ink on paper, or else the pixels' own light

    @classmethod
    def find(
        cls, encoding: Encoding, declared: Picture | None, data: Data, table: Table, rows: Indexes
    ) -> Self | None:
        """Returns the input columns that form an image, or None if there are none.

        They are the `declared` picture, or else the inputs if those look like rows of pixels.
        Lags and other made columns may look so too, but never are.
        """
        if picture := find_picture(declared, encoding):
            by_name = {field.name: field for field in encoding.fields}
            fields = tuple(by_name[name] for name in picture.columns)
            is_drawing = np.median([x.fill for x in fields]) == min(x.low for x in fields)
            return cls(fields, table, picture.shape, "Greys" if is_drawing else "Greys_r")
        fields, count = tuple(encoding.fields), len(encoding.fields)
        if count < FEWEST_PIXELS or any(field.kind != "number" for field in fields):
            return None
        if {made.name for made in data.derived} & {field.name for field in fields}:
            return None
        pixels = cls(fields, table, (1, count, 1)).read(sample_rows(rows, IMAGE_ROWS))

        def pixel_difference(apart: int) -> float:
            return float(np.abs(pixels[:, apart:] - pixels[:, :-apart]).mean())

        side = math.sqrt(count)
        widths = [w for w in range(max(4, int(side / 2)), int(side * 2) + 1) if count % w == 0]
        width = min(widths, key=pixel_difference, default=None)
        is_image = width and pixel_difference(width) < 0.85 * pixel_difference(width // 2)
        return cls(fields, table, (count // width, width, 1)) if width and is_image else None

    @property
    def is_signal(self) -> bool:
        return self.shape[0] == 1

    def read(self, rows: Indexes) -> Floats:
        """Returns rows × pixels, with missing ones filled."""
        values = np.column_stack([find_axis_positions(x, self.table, rows) for x in self.fields])
        return np.where(np.isnan(values), [field.fill for field in self.fields], values)

    def show(self, values: Floats) -> Gallery:
        """Makes a gallery from rows of pixels, scaled so that the training pixels span 0 to 1."""
        pictures = values.reshape(-1, *self.shape)
        low, high = np.min([x.low for x in self.fields]), np.max([x.high for x in self.fields])
        if self.is_signal:  # each channel has a range of its own, since their units may differ
            low, high = pictures.min(axis=(0, 1, 2)), pictures.max(axis=(0, 1, 2))
        shares = (pictures - low) / np.where(high > low, high - low, 1)
        return Gallery(self.mix_channels(shares), self.scale, self.is_signal)

    def mix_channels(self, pictures: Floats) -> Floats:
        """Averages the pictures' channels into one, unless they are red, green and blue."""
        is_drawn = self.is_signal or self.shape[2] == 3
        return pictures if is_drawn else pictures.mean(axis=3, keepdims=True)
