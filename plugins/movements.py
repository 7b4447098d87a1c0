"""Augmentations that move a picture: `shift`, `rotate` and `flip`."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nnspec.arrays import Floats
from nnspec.hookspecs import Definitions, hookimpl
from nnspec.protocols import ColumnNames, Count, Moves


@dataclass(frozen=True)
class Shift:
    """Moves each picture by up to `pixels` across and down, afresh each epoch.

    With `columns` and `width`, it moves sideways only. The edge pixels fill the space that is
    left. A number target changes by `target_change` for each pixel to the right; a picture stays
    where it is if that would take its target outside the range that training covers.
    """

    columns: ColumnNames = ()
    width: Count | None = None
    pixels: Count = 1
    target_change: float = 0.0

    def __post_init__(self) -> None:
        if self.width and self.pixels >= self.width:
            raise ValueError("`pixels` must be below `width`")

    def move(self, random: np.random.Generator, count: int, shape: tuple[int, int, int]) -> Moves:
        lengths = shape[1], 1 if self.width else shape[0]
        axes = [axis for axis, length in enumerate(lengths) if length > 1]
        if self.pixels >= (least := min((lengths[axis] for axis in axes), default=1)):
            raise ValueError(f"`pixels` must be below {least}, the picture's shorter side")
        maps = _stay(count)
        for axis in axes:
            maps[:, axis, 2] = random.integers(-self.pixels, self.pixels + 1, count)
        return _change_target(maps, maps[:, axes[0], 2], self.target_change)


@dataclass(frozen=True)
class Rotate:
    """Turns each picture about its centre by up to `degrees` either way, afresh each epoch.

    The edge pixels fill the corners. A number target changes by `target_change` for each degree
    clockwise; a picture stays as it is if that would take its target outside the range that
    training covers.
    """

    degrees: Annotated[float, {"exclusiveMinimum": 0, "maximum": 180}] = 10.0
    target_change: float = 0.0
    columns: ColumnNames = ()
    width: Count | None = None

    def move(self, random: np.random.Generator, count: int, shape: tuple[int, int, int]) -> Moves:
        if 1 in shape[:2]:
            raise ValueError("a signal has only a length, so it cannot turn; `shift` moves it")
        degrees, maps = random.uniform(-self.degrees, self.degrees, count), _stay(count)
        maps[:, 0, 0] = maps[:, 1, 1] = np.cos(np.radians(degrees))
        maps[:, 1, 0] = np.sin(np.radians(degrees))
        maps[:, 0, 1] = -maps[:, 1, 0]
        return _change_target(maps, degrees, self.target_change)


@dataclass(frozen=True)
class Flip:
    """Mirrors half of the pictures from left to right, afresh each epoch.

    With `target_centre`, a mirrored picture's number target is mirrored about that value; a
    picture stays as it is if that would take its target outside the range that training covers.
    """

    columns: ColumnNames = ()
    width: Count | None = None
    target_centre: float | None = None

    def move(self, random: np.random.Generator, count: int, shape: tuple[int, int, int]) -> Moves:
        if shape[1] == 1:
            raise ValueError("the picture is one pixel wide, so it has no left and right")
        is_mirrored, maps, centre = random.random(count) < 0.5, _stay(count), self.target_centre
        maps[is_mirrored, 0, 0] = -1
        if centre is None:
            return Moves(maps)
        return Moves(maps, lambda target: np.where(is_mirrored, 2 * centre - target, target))


def _stay(count: int) -> Floats:
    """Returns maps that leave each picture where it is."""
    return np.tile(np.eye(2, 3), (count, 1, 1))


def _change_target(maps: Floats, amounts: Floats, change: float) -> Moves:
    return Moves(maps, (lambda target: target + amounts * change) if change else None)


@hookimpl
def nnspec_augmentations() -> Definitions:
    return [Shift, Rotate, Flip]
