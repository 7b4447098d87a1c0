"""From a target's output units back to a class's index or a number, in a few closed forms."""

from dataclasses import dataclass

import numpy as np

from nnspec.arrays import Floats


@dataclass(frozen=True)
class Winner:
    """One unit for each class; the highest wins, and ties go to the first."""

    units: int
    off: float = 0.0
    on: float = 1.0

    def decode(self, outputs: Floats) -> Floats:
        return np.asarray(outputs.argmax(axis=1), np.float64)


@dataclass(frozen=True)
class Threshold:
    """One unit; the second class from halfway between the codes."""

    off: float = 0.0
    on: float = 1.0
    units = 1

    @property
    def halfway(self) -> float:
        return (self.off + self.on) / 2

    def decode(self, outputs: Floats) -> Floats:
        return (outputs[:, 0] >= self.halfway).astype(np.float64)


@dataclass(frozen=True)
class Linear:
    """One unit, in the user's units after scaling."""

    scale: float = 1.0
    offset: float = 0.0
    units = 1

    def decode(self, outputs: Floats) -> Floats:
        return outputs[:, 0].astype(np.float64) * self.scale + self.offset


Decoder = Winner | Threshold | Linear
