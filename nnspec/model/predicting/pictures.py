"""Pictures that Python gives a model: arrays of them, and the names of those in a folder."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnspec.arrays import Array
from nnspec.diagnostics import Diagnostic
from nnspec.model.parts import ModelParts
from nnspec.model.predicting.predictions import Prediction
from nnspec.table import Table
from nnspec.table.frames import holds_vectors, wrap_single_row
from nnspec.table.literals import is_read_in_place
from nnspec.table.pictures import convert_images, peek_first_cell
from nnspec.table.pillow import is_image

_BRIGHT = 100  # a pixel above this is on the scale of bytes


class PictureArrays:
    """Prepares pictures in memory for a model. Other data passes through unchanged."""

    def __init__(self, model: ModelParts) -> None:
        picture, fields = model.source.picture, model.encoding.raw.number_fields
        self._shapes: list[tuple[int, ...]] = []  # that one picture may have
        if picture:
            self._shapes = [picture.shape, *([picture.shape[:2]] if picture.shape[2] == 1 else [])]
        reader = model.source.reader
        size = reader.arguments.get("size") if reader and reader.name == "images" else None
        self._size = (size[0], size[1]) if size else None
        self._reads_only_pixels = bool(picture and picture.columns == model.columns)
        pixels = (field for field in fields if picture and field.name in picture.names)
        self._brightest = max((field.high for field in pixels), default=0.0)
        self._learnt_from_bytes = self._brightest > _BRIGHT

    def stack(self, data: Any) -> Any:
        """Returns the data with its pictures, or its one picture, as an array for each row."""
        if not self._shapes:
            return data
        if isinstance(data, np.ndarray) and data.shape in self._shapes:
            return data[None]
        if isinstance(data, Mapping):
            return {name: self._convert_cells(x) for name, x in wrap_single_row(data).items()}
        if hasattr(type(data), "assign"):  # a frame of pandas
            named = [x for x, kind in data.dtypes.items() if kind.kind == "O" and type(x) is str]
            columns = {x: cells for x in named if peek_first_cell(cells := data[x]) is not None}
            return data.assign(**{x: self._convert_cells(cells) for x, cells in columns.items()})
        return self._convert_cells([data] if is_image(data) else data)

    def _convert_cells(self, cells: Any) -> Any:
        """Reads a column's Pillow images as training's files were, and shapes its flat arrays."""
        shape = self._shapes[0]
        if is_image(peek_first_cell(cells)):
            return convert_images(cells, self._size, is_grey=shape[2] == 1)
        is_flat = hasattr(cells, "dtype") and holds_vectors(cells)
        if is_flat and all(np.size(cell) == math.prod(shape) for cell in cells):
            return [np.reshape(cell, shape) for cell in cells]
        return cells

    def flatten(self, data: Any) -> Any:
        """Returns pictures as rows of floats or bytes, which need no table."""
        if not (self._reads_only_pixels and type(data) is np.ndarray):
            return data
        pictures = data[None] if data.shape in self._shapes else data
        is_plain = pictures.shape[1:] in self._shapes and pictures.dtype.kind in "uif"
        if not (is_plain and len(pictures)):
            return pictures
        rows = pictures.reshape(len(pictures), -1)
        if self._learnt_from_bytes and not _is_bright(rows[0]) and _is_dim(rows.max()):
            return pictures
        return rows if is_read_in_place(rows) else rows.astype(np.float64)

    def check_scale(self, table: Table) -> tuple[Diagnostic, ...]:
        """Warns of pixels from 0 to 1, where the model learnt from bytes."""
        pixels = (table[name].cells for name in table.pixels)
        if not (self._learnt_from_bytes and _is_dim(max(cells.max() for cells in pixels))):
            return ()
        message = f"no pixel is above 1, and the training pixels go up to {self._brightest:g}"
        advice = "the model scales them itself, so do not divide them by 255"
        return (Diagnostic("picture-scale", message, None, advice, "warning"),)


def _is_dim(brightest: float) -> bool:
    return 0 < brightest <= 1


def _is_bright(picture: Array) -> bool:
    """Tells whether a pixel is above 1, which spares a look at the other pictures."""
    return bool(picture.item(picture.argmax()) > 1)  # `max` takes far longer to start


def name_pictures(chunk: Table) -> list[Prediction]:
    """Returns the output columns that identify pictures read from files: `file` and any `label`."""
    if not (chunk.picture and "file" in chunk.auxiliary):
        return []
    named = {name: chunk[name].labels() for name in chunk.names if name not in chunk.pixels}
    return [
        Prediction(name, labels.indexes, labels.names, are_strings=name == "file")
        for name, labels in named.items()
    ]
