"""Pictures as the rows of a table, with a column for each pixel's channel."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nnspec.arrays import Array
from nnspec.diagnostics import Span, error
from nnspec.table.column import NumberColumn, Places
from nnspec.table.limits import MOST_UNITS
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
    """Tells whether this is an array of three or four dimensions, or a list that stacks to one."""
    is_list = isinstance(values, list | tuple) and len(values) > 0
    return (
        getattr(values[0], "ndim", 0) in (2, 3) if is_list else getattr(values, "ndim", 0) in (3, 4)
    )


def check_picture_array(values: Any, span: Span) -> Array:
    """Returns pictures from Python as one array of numbers, or says why they cannot be."""
    if isinstance(values, list | tuple) and len({np.shape(picture) for picture in values}) > 1:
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
