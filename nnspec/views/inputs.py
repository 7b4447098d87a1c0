"""A table's input columns as a picture needs them: as places on an axis, or as pixels."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding import Encoding, Field
from nnspec.table import Column, NumberColumn, Places, Table, TextColumn, Vocabulary
from nnspec.views.plots import Axis, Limits
from nnspec.views.text import label

FEWEST_PIXELS = 36
IMAGE_ROWS = 300  # that tell whether the inputs are an image
MOST_TICKS = 14


def sample_rows(rows: Indexes, most: int) -> Indexes:
    """Returns a sorted, repeatable random sample of `most` rows, or all if there are no more."""
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def place_on_axis(field: Field, table: Table, rows: Indexes) -> Floats:
    """Returns where the rows lie on a field's axis: a number, a category's index, or NaN."""
    column = table[field.name].take(rows)
    if field.kind == "number":
        return column.numbers(field.style)
    indexes = field.indexes(column)
    return np.where(indexes < 0, np.nan, indexes)


def column_from_axis(field: Field, places: Floats) -> Column:
    """Builds a column from positions on a field's axis: numbers, or categories' indexes."""
    where = Places.within("", np.arange(len(places)))
    if field.kind == "number":
        return NumberColumn(field.name, places, where, is_date=field.style.is_date)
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
    """Input columns that are the pixels of an image, with the image's height and width."""

    encoding: Encoding
    table: Table
    shape: tuple[int, int]  # its height and width

    @classmethod
    def find(cls, encoding: Encoding, table: Table, rows: Indexes) -> Self | None:
        """Returns the inputs as an image if they look like rows of pixels, and else None."""
        count = len(encoding.fields)
        if count < FEWEST_PIXELS or any(field.kind != "number" for field in encoding.fields):
            return None
        pixels = cls(encoding, table, (1, count)).read(sample_rows(rows, IMAGE_ROWS))[:, 0]

        def pixel_difference(apart: int) -> float:
            return float(np.abs(pixels[:, apart:] - pixels[:, :-apart]).mean())

        side = math.sqrt(count)
        widths = [w for w in range(max(4, int(side / 2)), int(side * 2) + 1) if count % w == 0]
        width = min(widths, key=pixel_difference, default=None)
        is_image = width and pixel_difference(width) < 0.85 * pixel_difference(width // 2)
        return cls(encoding, table, (count // width, width)) if width and is_image else None

    def read(self, rows: Indexes) -> Floats:
        """Returns rows × height × width: each row's scaled image, with missing pixels filled."""
        fields = self.encoding.fields
        values = np.column_stack([place_on_axis(field, self.table, rows) for field in fields])
        return self.scale_to_images(np.where(np.isnan(values), [x.fill for x in fields], values))

    def scale_to_images(self, values: Floats) -> Floats:
        """Reshapes rows × fields into images, scaled so that training's pixels span 0 to 1."""
        fields = self.encoding.fields
        low, high = min(field.low for field in fields), max(field.high for field in fields)
        return ((values - low) / (high - low or 1)).reshape(-1, *self.shape)
