"""Sets of small pictures of one shape, such as a layer's kernels, and how a plot lays them out."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nnspec.arrays import Floats
from nnspec.views import plots
from nnspec.views.plots import Axis, ColourScale, Curves, Mark, Note, Plot, PlotKind, Raster

SIGNED: ColourScale = "RdBu"
FILLED = 0.9  # the share of its cell that a picture takes, each way
MOST_CURVES, MOST_POINTS = (
    len(plots.PALETTE),
    300,
)  # of a signal: its channels, and the steps of each


@dataclass(frozen=True, eq=False)
class Gallery:
    """A set of pictures to show side by side, such as kernels or feature maps.

    Values run from 0 to 1, or from −1 to 1 if `SIGNED`. Three channels are red, green and blue. A
    signal is one row high, and has a curve for each channel.
    """

    pictures: Floats  # count × height × width × channels
    scale: ColourScale  # of a picture with one channel
    is_signal: bool = False
    across: int = 0  # the pictures in each row, where the rows mean something

    @classmethod
    def from_signed_values(cls, values: Floats, is_signal: bool, across: int = 0) -> Self:
        """Makes a gallery in which each picture is scaled to reach 1 or −1."""
        reach = np.abs(values).max(axis=(1, 2, 3), keepdims=True)
        return cls(values / np.where(reach > 0, reach, 1), SIGNED, is_signal, across)

    @property
    def is_colour(self) -> bool:
        return self.pictures.shape[3] == 3 and not self.is_signal

    @property
    def limits(self) -> plots.Limits:
        return -1 if self.scale == SIGNED else 0, 1

    @property
    def key(self) -> str:
        """A caption's words for what the colours of signed pictures mean."""
        if self.is_signal:
            return "the grey line is 0"
        if self.is_colour:
            return "grey is 0, and a colour is brighter where its weight is positive"
        return "blue is positive and red negative"

    def plot(
        self, kind: PlotKind, title: str, caption: str, inches: float, names: Sequence[str] = ()
    ) -> Plot:
        """Plots the pictures in rows that are `inches` wide, with each one's name above it."""
        count, height, width, channels = self.pictures.shape
        across = self.across or count
        lines, down = max((x.count("\n") + 1 for x in names), default=0), math.ceil(count / across)
        if self.is_signal:
            pitch = 1 + 0.3 * lines * across / inches
            corners = [(index % across, pitch * (index // across)) for index in range(count)]
            marks = [x for index, corner in enumerate(corners) for x in self.draw(index, *corner)]
            named = zip(names, corners, strict=False)
            marks += [Note(name, (left + FILLED / 2, top), "above") for name, (left, top) in named]
            x, y = Axis("", (0, across), {}), Axis("", (pitch * (down - 1) + 1, 1 - pitch), {})
            size = inches, 0.7 * pitch * down * inches / across + 0.1
            return Plot(kind, title, caption, marks, x, y, size, has_spines=False)
        # One sheet holds them all, since each raster is slow to draw.
        above = math.ceil(0.2 * lines * width * across / inches)
        gap = np.array([above + height // 14 + 1, width // 14 + 1])
        cell, notes = np.add(gap, (height, width)), []
        sheet = np.full((*(cell * (down, across)), channels), np.nan)
        for index, pixels in enumerate(self.pictures):
            top, left = cell * divmod(index, across) + gap * (1, 0)
            sheet[top : top + height, left : left + width] = pixels
            if names:
                notes.append(Note(names[index], (left + (width - 1) / 2, top - 1), "above"))
        size = inches, inches * sheet.shape[0] / sheet.shape[1] + 0.1
        return Plot(kind, title, caption, [*notes, self.rasterise(sheet)], size=size)

    def draw(self, index: int, left: float, top: float) -> Iterator[Mark]:
        """Yields the marks of one picture, in a cell whose sides are 1, with y pointing down."""
        picture, (low, high) = self.pictures[index], self.limits
        if not self.is_signal:
            height, width = FILLED * np.divide(picture.shape[:2], max(picture.shape[:2]))
            right, bottom = left + width, top + height
            frame = plots.xy([left, right, right, left, left], [top, top, bottom, bottom, top])
            yield Curves([frame], 0.5, colour=plots.GREY)
            yield self.rasterise(picture, (left, right, bottom, top))
            return
        signal = picture[0, :, :MOST_CURVES]
        if len(signal) > MOST_POINTS:  # each run of steps keeps its extremes
            starts = np.linspace(0, len(signal), MOST_POINTS // 2, endpoint=False).astype(int)
            ends = [extreme.reduceat(signal, starts) for extreme in (np.minimum, np.maximum)]
            signal = np.stack(ends, axis=1).reshape(MOST_POINTS, -1)
        places = left + np.linspace(0, FILLED, len(signal))
        for channel, values in enumerate(signal.T):
            heights = top + FILLED * (high - values) / (high - low)
            yield Curves([plots.xy(places, heights)], colour=plots.get_series_colour(channel))
        zero = plots.xy([left, left + FILLED], top + FILLED * high / (high - low))
        yield Curves([zero], 0.5, colour=plots.GREY)

    def rasterise(
        self, picture: Floats, extent: tuple[float, float, float, float] | None = None
    ) -> Raster:
        """Returns an array of height × width × channels as a raster, on this gallery's scale."""
        low, high = self.limits
        if self.is_colour:
            shares = np.nan_to_num((picture - low) / (high - low), nan=1)
            return Raster(shares.clip(0, 1), extent=extent)
        return Raster(picture[..., 0], self.scale, (low, high), extent)
