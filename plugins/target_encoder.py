"""An encoder that learns each category's code from the targets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nnspec.arrays import Floats
from nnspec.encoding import TargetSample
from nnspec.hookspecs import Definitions, hookimpl
from nnspec.protocols import NotNegative


@dataclass(frozen=True)
class TargetMean:
    """The smoothed mean of each target for each value, and the value's count (Micci-Barreca, 2001).

    A mean is taken as if the value had `smoothing` more rows at the mean of all the rows.
    """

    kind: ClassVar = "category"
    smoothing: NotNegative = 10.0

    def learn_codes(self, sample: TargetSample) -> Mapping[str, Floats]:
        counts = np.bincount(sample.indexes, sample.weights, sample.size)
        divisors, units = np.where(counts > 0, counts + self.smoothing, 1), {}
        for name, values in sample.targets.items():
            weighted = sample.weights * _standardise(values, sample.weights)
            units[f"mean({name})"] = np.bincount(sample.indexes, weighted, sample.size) / divisors
        return units | {"count": np.log1p(counts) / np.log1p(max(1, len(sample.indexes)))}


def _standardise(values: Floats, weights: Floats) -> Floats:
    if not len(values) or values.min() == values.max():
        return np.zeros(len(values))
    centred = values - np.average(values, weights=weights)
    centred /= np.abs(centred).max()  # so that no square underflows
    return np.asarray(centred / np.sqrt(np.average(centred**2, weights=weights)))


@hookimpl
def nnspec_encoders() -> Definitions:
    return [TargetMean]
