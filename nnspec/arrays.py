"""The arrays that the stages pass to each other."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Indexes = NDArray[np.integer[Any]]

FLOAT_TYPES: dict[str, type[np.floating[Any]]] = {"single": np.float32, "double": np.float64}


def batches(examples: Indexes, size: int) -> Iterator[Indexes]:
    return (examples[start : start + size] for start in range(0, len(examples), size))
