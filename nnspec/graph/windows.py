"""The geometry of windows that slide over a picture, and how to recognise it in an array's places.

A picture has a height, a width and channels, and lies row by row with its channels last.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnspec.arrays import Array, Indexes

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Windows:
    """Every window of `size` that fits in a picture of `shape`, at steps of `stride`."""

    shape: tuple[int, int, int]
    size: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)

    @property
    def channels(self) -> int:
        return self.shape[2]

    @property
    def grid(self) -> tuple[int, int]:
        """The number of positions that a window takes, down and across."""
        down, across = ((self.shape[n] - self.size[n]) // self.stride[n] + 1 for n in (0, 1))
        return down, across

    @property
    def positions(self) -> int:
        return math.prod(self.grid)

    @property
    def taps(self) -> int:
        """The number of pixels in one window."""
        return math.prod(self.size)

    @property
    def depth(self) -> int:
        """The number of values in one window: its pixels times their channels."""
        return self.taps * self.channels

    @property
    def picture_size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def places(self) -> Indexes:
        """Where each value of each window lies in the picture, as positions × taps × channels."""
        picture = np.arange(self.picture_size).reshape(self.shape)
        every = sliding_window_view(picture, self.size, axis=(0, 1))
        chosen = every[:: self.stride[0], :: self.stride[1]].transpose(0, 1, 3, 4, 2)
        return chosen.reshape(self.positions, self.taps, self.channels)

    def merge_neighbours(self, count: int) -> Windows:
        """Returns wider windows, each of which covers `count` of these that lie side by side."""
        (height, width), (down, across) = self.size, self.stride
        return Windows(self.shape, (height, width + (count - 1) * across), (down, count * across))

    def scatter(self, values: Array) -> Array:
        """Adds up values of (..., positions, taps, channels, examples) where each lies."""
        *members, _, _, _, examples = values.shape
        picture = np.zeros((*members, *self.shape, examples), values.dtype)
        (down, across), (rows, columns) = self.stride, self.grid
        for tap, (top, left) in enumerate(np.ndindex(self.size)):
            reached = picture[..., top::down, left::across, :, :][..., :rows, :columns, :, :]
            reached += values[..., tap, :, :].reshape(reached.shape)
        return picture.reshape(*members, self.picture_size, examples)


def find_windows(places: Indexes, shapes: Iterable[Shape], by_channel: bool) -> Windows | None:
    """Finds the windows whose places are the rows of a matrix, in a picture of one of the shapes.

    Each row must be in rising order. It is a whole window or, `by_channel`, one channel of it.
    """
    for shape in shapes:
        # Two axes may be a signal's length and channels, or a grey picture's height and width.
        for picture in [shape] if len(shape) == 3 else [(1, *shape), (*shape, 1)]:
            windows = _guess_windows(places, picture)
            rows = windows.positions * (windows.channels if by_channel else 1)
            if places.shape == (rows, windows.taps if by_channel else windows.depth):
                expected = windows.places.swapaxes(1, 2) if by_channel else windows.places
                if np.array_equal(expected.reshape(places.shape), places):
                    return windows
    return None


def _guess_windows(places: Indexes, shape: Shape) -> Windows:
    """Returns the only windows that could have these places, from the first's size and the gaps."""
    height, width, channels = shape
    rows, columns, _ = np.unravel_index(places[0, -1], shape)
    size = int(rows) + 1, int(columns) + 1
    tops, lefts, _ = np.unravel_index(places[:, 0], shape)
    # One position along an axis tells no stride, so take the least that leaves room for no other.
    down = int(tops[tops > 0].min(initial=height - size[0] + 1))
    across = int(lefts[lefts > 0].min(initial=width - size[1] + 1))
    return Windows((height, width, channels), size, (down, across))
