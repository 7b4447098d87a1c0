"""Reading one picture's file with Pillow, as the picture looks on a white page."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from nnspec.arrays import Array
from nnspec.diagnostics import Span, SpecError, error
from nnspec.table.limits import MOST_FILE_PIXELS
from nnspec.table.pillow import extract_pixels, has_colour, is_deep

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".jp2", ".avif"),
)
UNREADABLE_SUFFIXES = (
    *(".heic", ".heif", ".jxl", ".svg", ".eps", ".psd", ".xcf", ".exr", ".dcm", ".tga", ".ico"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"),
)
# Pillow has other formats, among them EPS, for which it would run a program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")
_DRAFT_MARGIN = 4  # a JPEG is decoded at no less than this many times the size that is wanted


class Header(NamedTuple):
    """What a picture's file states before its pixels."""

    height: int  # as stored, before any rotation tag is followed
    width: int
    has_colour: bool
    is_deep: bool  # it has more than 8 bits for each value


@contextmanager
def silence_pillow() -> Iterator[None]:
    """Hides Pillow's warnings of odd tags, and of sizes that `read_header` judges itself."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        yield


def read_header(path: Path) -> Header:
    """Reads a picture's size and kind, and checks its limit and any checksums, without decoding."""
    with _open_picture(path) as image:
        if image.width * image.height > MOST_FILE_PIXELS:
            raise _make_size_error(path, f"{image.height:,} × {image.width:,} pixels")
        header = Header(image.height, image.width, has_colour(image), is_deep(image))
        image.verify()
        return header


def read_pixels(path: Path, size: tuple[int, int] | None, is_grey: bool) -> Array:
    """Reads a picture as height × width × channels, from 0 to 255.

    A grey picture has one channel. The values are bytes, or floats if the file has more bits.
    """
    from PIL import Image

    with _open_picture(path) as image:
        least = _DRAFT_MARGIN * max(size or image.size)
        if draft := image.draft(None, (least, least)):
            # The last row and column of a draft may stand for less than the others.
            image = image.resize(image.size, Image.Resampling.BICUBIC, draft[1])
        return extract_pixels(image, size, is_grey)


def is_unreadable(path: Path) -> bool:
    """Tells whether a picture's file is damaged, or is otherwise refused."""
    try:
        read_header(path)
        read_pixels(path, (1, 1), is_grey=True)
    except SpecError:
        return True
    return False


@contextmanager
def _open_picture(path: Path) -> Iterator[Image]:
    """Opens a picture, and turns whatever goes wrong with it into an error that names it."""
    from PIL import Image

    span, advice = Span(str(path)), "replace it, or move it out of the folder"
    if path.suffix.lower() in UNREADABLE_SUFFIXES:
        message = f"`{path.name}` is in a format that cannot be read"
        raise error("picture-format", message, span, "convert it to PNG or JPEG")
    try:
        with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
            yield image
    except (SpecError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise _make_size_error(path, "too many pixels") from None
    except Exception as fault:  # Pillow's decoders raise many kinds
        message = f"`{path.name}` is damaged, or is not in a format that can be read"
        if isinstance(fault, PermissionError):
            message = f"`{path.name}` cannot be read: permission denied"
        raise error("damaged-picture", message, span, advice) from fault


def _make_size_error(path: Path, finding: str) -> SpecError:
    message = f"`{path.name}` has {finding}, and the limit is {MOST_FILE_PIXELS:,}"
    advice = "shrink it in another program, since it is too large to open even with `size`"
    return error("too-large", message, Span(str(path)), advice)
