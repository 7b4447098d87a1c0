"""Places that nested loops can count through, so that no table need list them."""

from typing import NamedTuple

import numpy as np

from nnspec.arrays import Indexes


class Strides(NamedTuple):
    """The places of an array of `shape`, which move from `start` by a step along each axis."""

    start: int
    shape: tuple[int, ...]
    steps: tuple[int, ...]

    @property
    def places(self) -> Indexes:
        places = np.array([self.start], np.intp)
        for length, step in zip(self.shape, self.steps, strict=True):
            places = (places[:, None] + step * np.arange(length)).ravel()
        return places


def find_strides(places: Indexes) -> Strides | None:
    """Finds the strides that give these places, as any transposing, slicing or tiling has."""
    shape: tuple[int, ...] = ()
    steps: tuple[int, ...] = ()
    while len(places) > 1:
        gaps = np.diff(places)
        length = int(np.gcd.reduce(np.flatnonzero(gaps != gaps[0]) + 1, initial=len(places)))
        if length == 1:
            return None
        shape, steps, places = (length, *shape), (int(gaps[0]), *steps), places[::length]
    return Strides(int(places[0]), shape, steps)
