"""Pictures as the rows of a table, with a column for each pixel's channel."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nnspec.arrays import Array
from nnspec.diagnostics import Span, error
from nnspec.table.column import NumberColumn, Places
from nnspec.table.limits import MOST_UNITS
from nnspec.table.pillow import extract_pixels, has_colour, is_image
from nnspec.wording import describe_shape

_MOST_COLOURS = 4
_ROWS_TURNED = 256  # at a time, so that the cache holds what is read


@dataclass(frozen=True)
class Picture:
    """A reader's declaration that some columns of each row are one picture."""

    shape: tuple[int, int, int]  # the height, the width and the channels
    columns: tuple[str, ...]  # row by row, with channels last
    is_tabular: bool = False  # exports take its pixels one by one, unless a layer uses the shape

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(self.columns)


def check_picture_size(shape: tuple[int, ...], span: Span, advice: str | None = None) -> None:
    """Refuses a picture with more values than a network may have inputs."""
    if (count := math.prod(shape)) > MOST_UNITS:
        finding = f"a picture of {describe_shape(shape)} has {count:,} values"
        raise error("too-large", f"{finding}, and the limit is {MOST_UNITS:,}", span, advice)


def holds_pictures(values: Any) -> bool:
    """Tells whether this is an array of three or four dimensions, or a picture in each cell."""
    first = peek_first_cell(values)
    is_picture = is_image(first) or getattr(first, "ndim", 0) in (2, 3)
    return is_picture or getattr(values, "ndim", 0) in (3, 4)


def peek_first_cell(values: Any) -> Any:
    """Returns the first object in a list, or in a column of objects. Other data gives None."""
    dtype = getattr(values, "dtype", None)
    are_objects = isinstance(dtype, np.dtype) and dtype.kind == "O" and values.ndim == 1
    return next(iter(values), None) if are_objects or isinstance(values, list | tuple) else None


def convert_images(
    cells: Iterable[Any], size: tuple[int, int] | None = None, is_grey: bool | None = None
) -> list[Any]:
    """Returns the cells with each Pillow image as an array: grey, by default, if they all are."""
    cells = list(cells)
    if is_grey is None:
        is_grey = not any(map(has_colour, filter(is_image, cells)))
    try:
        return [extract_pixels(x, size, is_grey) if is_image(x) else x for x in cells]
    except (OSError, ValueError) as fault:  # Pillow reads a file only when its pixels are needed
        message = "a Pillow image cannot be read: its file is damaged, or was closed"
        raise error("damaged-picture", message) from fault


def check_picture_array(values: Any, span: Span) -> Array:
    """Returns pictures from Python as one array of numbers, or says why they cannot be."""
    if peek_first_cell(values) is not None:
        values = convert_images(values)
        shapes = [np.shape(picture) for picture in values]
        if () in shapes:
            message = f"row {shapes.index(()) + 1:,} holds no picture"
            raise error("not-a-table", message, span, "leave the row out")
        if len(set(shapes)) > 1:
            raise error("picture-size", "the pictures have several shapes", span, "resize them")
    pictures = np.asarray(values)
    if np.ma.is_masked(values):
        pictures = values.astype(np.float64).filled(np.nan)
    if not pictures.size:
        raise error("no-rows", "the array holds no pixel", span)
    if pictures.dtype.kind not in "buif":
        message = f"an array of {pictures.ndim} dimensions is pictures, and must hold numbers"
        raise error("not-a-table", message, span, "convert it with `astype(float)`")
    height, width, channels = (*pictures.shape, 1)[1:4]
    if min(width, channels) > _MOST_COLOURS and (
        height == 3 or (height == 1 and width == channels)
    ):
        message = (
            f"the pictures are {describe_shape(pictures.shape[1:])}, with their channels first"
        )
        raise error("picture-size", message, span, "put them last, with `transpose(0, 2, 3, 1)`")
    check_picture_size(pictures.shape[1:], span)
    is_usual = pictures.dtype in (np.uint8, np.float32, np.float64)
    return pictures if is_usual else pictures.astype(np.uint8 if pictures.dtype == bool else float)


def make_pixel_columns(pictures: Array, places: Places) -> tuple[tuple[NumberColumn, ...], Picture]:
    """Makes the columns `x1`, `x2`... of an array of pictures × height × width [× channels].

    The cells keep the array's type, so that bytes stay bytes.
    """
    count, height, width, channels = (*pictures.shape, 1)[:4]
    by_column = np.empty((height * width * channels, count), pictures.dtype)
    for start in range(0, count, _ROWS_TURNED):
        block = pictures[start : start + _ROWS_TURNED]
        by_column[:, start : start + len(block)] = block.reshape(len(block), -1).T
    columns = tuple(NumberColumn(f"x{at}", cells, places) for at, cells in enumerate(by_column, 1))
    return columns, Picture((height, width, channels), tuple(column.name for column in columns))


def check_same_shape(picture: Picture | None, trained: Picture | None, span: Span) -> None:
    """Refuses pictures whose shape is not that of the training pictures."""
    if picture and trained and picture.shape != trained.shape:
        ours, theirs = describe_shape(picture.shape), describe_shape(trained.shape)
        message = f"the pictures are {ours}, and the training pictures are {theirs}"
        advice = "give them the same height, width and channels, in that order"
        raise error("picture-size", message, span, advice)
