"""Arrays as the page takes them."""

from base64 import b64encode
from typing import Any

import numpy as np

Json = dict[str, Any]


def pack_floats(values: Any) -> Json:
    """Packs an array flat, in single precision. Unlike JSON's numbers, it may hold NaN."""
    return {"floats": b64encode(np.asarray(values, "<f4").tobytes()).decode()}


def pack_shades(values: Any) -> Json:
    """Packs values from −1 to 1 as bytes from −127 to 127. NaN is −128."""
    steps = np.where(np.isnan(values), -128, np.rint(127 * np.clip(values, -1, 1)))
    return {"shades": b64encode(steps.astype(np.int8).tobytes()).decode()}
