"""The pixels of a Pillow image of any mode, as the picture looks on a white page."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import numpy as np

from nnspec.arrays import Array

if TYPE_CHECKING:
    from PIL.Image import Image

_WHITE, _DEEP_WHITE = 255, 65_535


def is_image(value: object) -> bool:
    """Tells whether this is a Pillow image, without importing Pillow."""
    module = sys.modules.get("PIL.Image")
    return isinstance(value, getattr(module, "Image", ()))


def has_colour(image: Image) -> bool:
    return not is_deep(image) and image.mode not in ("1", "L", "LA")


def extract_pixels(image: Image, size: tuple[int, int] | None, is_grey: bool) -> Array:
    """Returns an image upright, as height × width × one or three channels, from 0 to 255.

    The values are bytes, or floats if the image has more bits.
    """
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(image)
    image = _scale_deep_picture(image) if is_deep(image) else _lay_on_white(image, is_grey)
    if size:
        image = image.resize(size[::-1], Image.Resampling.BICUBIC)
    pixels = np.atleast_3d(np.asarray(image))
    return np.broadcast_to(pixels, (*pixels.shape[:2], 1 if is_grey else 3))


def is_deep(image: Image) -> bool:
    """Tells whether an image has more than 8 bits for each value."""
    return image.mode.startswith(("I", "F"))


def _scale_deep_picture(image: Image) -> Image:
    """Puts 16-bit values on the scale of bytes, and keeps their fractions."""
    from PIL import Image

    values = np.array(image, np.float32)
    if image.mode != "F":
        values[values == image.info.get("transparency", np.nan)] = _DEEP_WHITE
        values /= _DEEP_WHITE // _WHITE
    return Image.fromarray(values)


def _lay_on_white(image: Image, is_grey: bool) -> Image:
    from PIL import Image

    if image.has_transparency_data:
        page = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(page, image.convert("RGBA"))
    if image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    return image.convert("L") if is_grey else image
