"""Which of a model's columns are the pixels of its picture, and how they group into patches."""

import math
from collections.abc import Collection
from itertools import count

import numpy as np

from nnspec.encoding import Encoding
from nnspec.model.parts import ModelParts
from nnspec.table import Picture

MOST_SEPARATE = 2000  # values of a picture that a network with no feature maps has one by one


def find_picture(declared: Picture | None, encoding: Encoding) -> Picture | None:
    """Returns the picture that the rows hold, if the model reads all its pixels as numbers."""
    numbers = {field.name for field in encoding.fields if field.kind == "number"}
    return declared if declared and declared.names <= numbers else None


def divide_into_patches(
    model: ModelParts, factors: Collection[str], most: int
) -> list[tuple[str, ...]]:
    """Returns the columns of each of up to `most` square patches that cover the picture.

    There are none where each column can be treated alone, as in a small picture.
    """
    picture = find_picture(model.source.picture, model.encoding)
    separate = most if model.network.picture_layers else MOST_SEPARATE
    if not picture or len(picture.columns) <= separate or not picture.names <= set(factors):
        return []
    (height, width, _), names = picture.shape, np.reshape(picture.columns, picture.shape)
    side = next(n for n in count(1) if math.ceil(height / n) * math.ceil(width / n) <= most)
    corners = ((top, left) for top in range(0, height, side) for left in range(0, width, side))
    return [tuple(names[y : y + side, x : x + side].ravel().tolist()) for y, x in corners]
