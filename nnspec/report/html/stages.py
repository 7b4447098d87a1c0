"""The moments of training that a slider steps through."""

from dataclasses import dataclass

import numpy as np

from nnspec.arrays import Floats
from nnspec.training import Result

MOST_FRAMES = 40


@dataclass(frozen=True)
class Slider:
    epochs: tuple[int, ...]
    kept: int | None = None  # the position of the model's epoch, unless training diverged

    @staticmethod
    def over(recorded: list[int], kept: int | None, most: int = MOST_FRAMES) -> "Slider | None":
        """Some of the recorded epochs, with the first, the last and the kept one among them."""
        even = np.linspace(0, len(recorded) - 1, most).round().astype(int) if recorded else ()
        epochs = sorted({recorded[at] for at in even} | ({kept} if kept is not None else set()))
        if len(epochs) < 2:
            return None
        return Slider(tuple(epochs), None if kept is None else epochs.index(kept))

    @property
    def start(self) -> int:
        """The position that is shown first, and on paper."""
        return len(self.epochs) - 1 if self.kept is None else self.kept


def finite_path(result: Result) -> dict[int, Floats]:
    """The kept network's weights by epoch, as long as they were numbers."""
    return {epoch: weights for epoch, weights in result.kept.path if np.isfinite(weights).all()}
