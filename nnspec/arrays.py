"""The arrays that the stages pass to each other."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Indexes = NDArray[np.integer[Any]]

FLOAT_TYPES: dict[str, type[np.floating[Any]]] = {"single": np.float32, "double": np.float64}


@dataclass(frozen=True, eq=False)
class Partition:
    """The table's rows in each part, some of which may be empty.

    Rotating validation rows are among `train` until each restart is given its turn.
    """

    train: Indexes
    validation: Indexes
    test: Indexes


def batches(examples: Indexes, size: int) -> Iterator[Indexes]:
    return (examples[start : start + size] for start in range(0, len(examples), size))
