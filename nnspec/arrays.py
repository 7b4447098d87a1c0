"""The arrays that the stages pass to each other."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Indexes = NDArray[np.integer[Any]]

FLOAT_TYPES: dict[str, type[np.floating[Any]]] = {"single": np.float32, "double": np.float64}


def row_blocks(array: Array) -> Iterator[slice]:
    """Few enough rows at a time that copies of them stay small."""
    step = max(1, 2**18 // max(1, array.shape[1]))
    return (slice(start, start + step) for start in range(0, len(array), step))
