"""The records that describe a plot: its axes, and its marks in the units of those axes."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.support import palette
from nnspec.views.text import CodeListing, TextTable, label

PALETTE = palette.PALETTE  # a class also has its marker, and a curve its dashes
BLUE, ORANGE, RED = palette.BLUE, palette.ORANGE, palette.RED
WHITE, PALE, GREY = palette.WHITE, palette.PALE, palette.GREY
SLATE, INK = palette.SLATE, palette.INK
DASHED, DOTTED = (4, 1.6), (1, 1.6)
USUAL_SIZE, WIDEST = (4.3, 3.2), 8.8  # inches
_MARKERS = "os^DvPX<>*"
_DASHES = ((), (4, 1.2), (1, 1), (5, 1, 1, 1), (8, 2), (2.5, 2.5))

Limits = tuple[float, float]
# By their ColorBrewer names. "RdBu" is red below zero and blue above.
ColourScale = Literal["RdBu", "Blues", "Greys", "Greys_r", "viridis"]
# In their order of preference: the kinds that may lead a page, and those that may stand beside it.
PictureKind = Literal["error surface", "series", "regions", "images", "codes", "fit"]
CurveKind = Literal["lopsided gradients", "training", "candidates"]
PlotKind = PictureKind | CurveKind | Literal["network", "inputs"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Mark:
    """Anything that is drawn within a plot's axes."""

    name: str = ""  # in the legend, if it has one
    colour: str = BLUE
    opacity: float | Floats = 1
    frame: int | None = None  # the only position of the plot's slider at which it shows


@dataclass(frozen=True, eq=False)
class Curve(Mark):
    """A line through some points, with an optional small marker at each point."""

    points: Floats  # points × 2
    width: float = 1.6
    dashes: tuple[float, ...] = ()
    marker: str = ""


@dataclass(frozen=True, eq=False)
class Curves(Mark):
    """A set of lines drawn in one colour. The width and opacity may differ by line."""

    lines: Sequence[Floats]  # each is points × 2
    width: float | Floats = 0.9
    dashes: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class Dots(Mark):
    """A scatter of markers. Any `values` colour them, on a scale that spans `limits`."""

    points: Floats  # points × 2
    size: float = 4
    marker: str = "o"
    outline: str = ""  # a colour
    values: Floats | None = None
    limits: Limits = (0, 1)


@dataclass(frozen=True, eq=False)
class Band(Mark):
    """The area between a low and a high curve."""

    x: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True, eq=False)
class Bars(Mark):
    """A horizontal bar chart, with bars at y = 0, 1, 2 and so on, and optional error bars."""

    lengths: Floats
    spreads: Floats | None = None


@dataclass(frozen=True, eq=False)
class VerticalLine(Mark):
    """A thin line across the plot's whole height."""

    x: float
    width: float = 1
    dashes: tuple[float, ...] = DOTTED


@dataclass(frozen=True, eq=False)
class Raster(Mark):
    """An image, whose first row is at the top. NaN leaves a pixel clear."""

    values: Floats  # rows × columns on the `scale`, or rows × columns × (red, green, blue)
    scale: ColourScale = "RdBu"
    limits: Limits = (-1, 1)
    extent: tuple[float, float, float, float] | None = None  # left, right, bottom and top
    key: str | None = None  # the title of its colour bar, if it has one
    gamma: float = 1  # the power that spreads the values over the scale
    is_smooth: bool = False  # it samples a smooth surface, so its pixels may blur


@dataclass(frozen=True, eq=False)
class Contours(Mark):
    """A filled contour plot of `heights`, with a colour bar titled `key`."""

    x: Floats
    y: Floats
    heights: Floats  # y × x
    levels: Floats
    key: str


@dataclass(frozen=True, eq=False)
class Note(Mark):
    """A text label, drawn on a point or `gap` typographic points to one side of it."""

    text: str
    point: Sequence[float] | Floats
    side: Literal["on", "above", "left", "right"] = "on"
    gap: float = 0
    size: float = 9
    is_backed: bool = False  # by white, to be read over lines
    _: KW_ONLY
    colour: str = INK


@dataclass(frozen=True)
class Axis:
    """One axis of a plot. Without `limits`, its range is fitted to the marks."""

    title: str = ""
    limits: Limits | None = None
    ticks: Mapping[float, str] | None = None  # the text at each place, if they are not numbers
    scale: Literal["linear", "whole", "date", "log", "symlog"] = "linear"
    has_grid: bool = False


@dataclass(frozen=True)
class Slider:
    """The epochs that a plot can be shown at."""

    epochs: tuple[int, ...]
    kept: int | None = None  # the position of the model's epoch, unless training diverged

    @classmethod
    def from_recorded_epochs(
        cls, recorded: Sequence[int], kept: int | None, most: int = 40
    ) -> Self | None:
        """Returns a slider of evenly spaced epochs plus `kept`, or None if fewer than two."""
        epochs = {recorded[at] for at in spaced_indexes(len(recorded), most)}
        if len(ordered := sorted(epochs if kept is None else epochs | {kept})) < 2:
            return None
        return cls(tuple(ordered), None if kept is None else ordered.index(kept))

    @property
    def start(self) -> int:
        """The slider's initial position: the kept epoch, or else the last."""
        return len(self.epochs) - 1 if self.kept is None else self.kept


@dataclass(frozen=True, eq=False)
class Plot:
    """A titled picture: two axes, and the marks to draw in them from front to back."""

    kind: PlotKind
    title: str
    caption: str
    marks: Sequence[Mark]
    x: Axis | None = None  # None for an image, which has square pixels and no axes
    y: Axis | None = None
    size: tuple[float, float] = USUAL_SIZE
    slider: Slider | None = None
    has_spines: bool = True
    slider_caption: str = ""  # follows the caption only where the slider is shown

    @property
    def is_wide(self) -> bool:
        return self.size[0] >= WIDEST

    @property
    def without_slider(self) -> Self:
        """The plot as it is at the kept epoch, without a slider."""
        shown = (None, self.slider.start if self.slider else 0)
        return replace(self, marks=[x for x in self.marks if x.frame in shown], slider=None)


Exhibit = Plot | TextTable | CodeListing


def xy(x: Any, y: Any) -> Floats:
    """Pairs coordinates as points × 2. Either may be a single number."""
    return np.column_stack(np.broadcast_arrays(np.atleast_1d(x), y)).astype(float)


def find_padded_axis_limits(values: Any, share: float = 0.05) -> Limits:
    """Returns axis limits that span the values, with a margin of `share` times their range."""
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    margin = share * (high - low) or abs(low) or 1
    return low - margin, high + margin


def spaced_indexes(count: int, most: int) -> Indexes:
    """Returns up to `most` evenly spaced indexes below `count`, from the first to the last."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def get_series_colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def get_series_marker(index: int) -> str:
    return _MARKERS[index % len(_MARKERS)]


def get_series_line_style(index: int) -> dict[str, Any]:
    """Returns the `colour` and `dashes` of one of several curves."""
    return {"colour": get_series_colour(index), "dashes": _DASHES[index % len(_DASHES)]}


def make_dots_by_class(points: Floats, classes: Array, size: float, **style: Any) -> list[Dots]:
    """Returns a `Dots` mark for each class's points, in that class's colour and marker."""
    groups = {n: points[classes == n] for n in np.unique(classes).astype(int).tolist()}
    return [
        Dots(x, size, get_series_marker(n), colour=get_series_colour(n), **style)
        for n, x in groups.items()
    ]


def make_class_legend(classes: Sequence[str]) -> list[Dots]:
    """Returns a legend entry for each class, or none if the classes outnumber the colours."""
    names = enumerate(map(label, classes if len(classes) <= len(PALETTE) else ()))
    return [
        Dots(xy([], []), 6, get_series_marker(n), name=x, colour=get_series_colour(n))
        for n, x in names
    ]
