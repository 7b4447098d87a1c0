"""Names for the array types that the stages pass to each other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Indexes = NDArray[np.integer[Any]]

FLOAT_TYPES: dict[str, type[np.floating[Any]]] = {"single": np.float32, "double": np.float64}
