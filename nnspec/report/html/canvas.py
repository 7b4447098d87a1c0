"""The pieces of a page, and the look that its plots share."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import StringIO
from typing import Any

import matplotlib
import numpy as np
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

from nnspec.encoding import Field
from nnspec.report.html.stages import Slider
from nnspec.report.tables import label

# Petroff's ten colours ("Accessible color sequences for data visualization", 2021), in an order
# that puts the darker ones first. A class also has its marker, and a curve its dashes.
PALETTE = (
    *("#3f90da", "#e76300", "#832db6", "#b9ac70", "#717581"),
    *("#bd1f01", "#ffa90e", "#92dadd", "#a96b59", "#94a4a2"),
)
BLUE, ORANGE, RED = PALETTE[0], PALETTE[1], PALETTE[5]
GREY, SLATE, INK = "#98a0aa", "#5c6670", "#1f2630"
_MARKERS = "os^DvPX<>*"
_DASHES = ((), (4, 1.2), (1, 1), (5, 1, 1, 1), (8, 2), (2.5, 2.5))
SIGNED = "RdBu"  # red below zero and blue above
SIZE, WIDE = (4.3, 3.2), (8.8, 3.2)  # inches
MAIN, BESIDE = (6.2, 4.4), (4.3, 2.7)  # of the main picture, and of the curve next to it
MOST_VECTOR_POINTS = 1500

_IDENTIFIED = re.compile(r'(<(?:g|image)\b[^<>]*?) id="(?:frame-(\d+)|[^"]*)"')
_PIXELATED = re.compile(r'(<image\b[^<>]*?) style="image-rendering:[^"]*"')
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a label with dollar signs is only text
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    "text.color": INK,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ebef",
    "xtick.color": SLATE,
    "ytick.color": SLATE,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.6,
    "savefig.dpi": 160,
}


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    figure: Figure
    wide: bool = False
    slider: Slider | None = None  # which the artists that are marked by `frame` follow
    is_smooth: bool = False  # its images are of a smooth surface, so their pixels may blur
    is_striking: bool = False  # it says more about this run than the learning curve does

    def resize(self, size: tuple[float, float]) -> None:
        """Gives it another size, in inches, and its legend as many columns as now fit."""
        self.figure.set_size_inches(size)
        for old in list(self.figure.legends):
            old.remove()
            legend(self.figure, old.legend_handles, [text.get_text() for text in old.texts])


@dataclass(frozen=True)
class PageTable:
    """A table, whose first column names its rows."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    bold: Sequence[int] = ()  # rows
    faint: Sequence[int] = ()  # likewise
    shades: Sequence[Sequence[float]] = ()  # of the first cells: up to 1 if right, -1 if wrong
    folded: bool = False
    wide: bool = False


@dataclass(frozen=True)
class Listing:
    title: str
    text: str
    folded: bool = False


Piece = Plot | PageTable | Listing


@contextmanager
def plot_style() -> Iterator[None]:
    with matplotlib.rc_context(), warnings.catch_warnings(), np.errstate(all="ignore"):
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        # The browser draws the text, with fonts that matplotlib may lack.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def new_axes(
    across: str = "", up: str = "", size: tuple[float, float] = SIZE
) -> tuple[Figure, Axes]:
    figure = Figure(size, layout="constrained")
    axes = figure.add_subplot(xlabel=across, ylabel=up)
    axes.locator_params("x", nbins=5)  # or long numbers run into each other
    return figure, axes


def colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def marker(index: int) -> str:
    return _MARKERS[index % len(_MARKERS)]


def line_look(index: int) -> dict[str, Any]:
    """The colour and dashes of one of several curves."""
    dashes = _DASHES[index % len(_DASHES)]
    return {"color": colour(index), "linestyle": (0, dashes) if dashes else "-"}


def class_key(figure: Figure, classes: Sequence[str]) -> None:
    """A legend of the classes' dots, if each has a colour of its own."""
    if len(classes) <= len(PALETTE):
        dots = [
            Line2D([], [], ls="", marker=marker(n), color=colour(n)) for n in range(len(classes))
        ]
        legend(figure, dots, list(map(label, classes)))


def legend(figure: Figure, artists: Sequence[Any], names: Sequence[str]) -> None:
    """Puts a legend above the plot, where it hides nothing."""
    longest = max((len(line) for name in names for line in name.splitlines()), default=1)
    columns = max(1, int(figure.get_figwidth() * 15 // (longest + 7)))
    place: Any = "outside upper left"
    figure.legend(artists, names, loc=place, ncols=columns, handlelength=2, columnspacing=1.2)


def mark_axis(axis: Any, field: Field) -> None:
    """Names the axis after its field, and spells its categories or dates."""
    axis.set_label_text(label(field.name))
    if field.kind == "category":
        names = list(map(label, field.categories))
        every = -(-len(names) // 14)
        crowded = axis.axis_name == "x" and len(names[::every]) * max(map(len, names)) > 36
        slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
        axis.set_ticks(range(0, len(names), every), names[::every], **slant)
    elif field.style.is_date:  # matplotlib too counts days from 1970
        axis.axis_date()
        rotation = 30 if axis.axis_name == "x" else 0
        axis.axes.tick_params(axis.axis_name, labelsize=7, labelrotation=rotation)


def frame(artist: Any, index: int) -> None:
    """Shows the artist at one position of its plot's slider alone."""
    artist.set_gid(f"frame-{index}")
    artist.set_in_layout(False)  # which saves measuring it


def lay_out(figure: Figure) -> None:
    """Settles the layout once. Left to itself, matplotlib would draw everything twice for it."""
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine(None)


def show_frame(figure: Figure, index: int) -> None:
    """Hides what belongs to the slider's other positions."""
    for artist in (each for axes in figure.axes for each in axes.get_children()):
        if (artist.get_gid() or "").startswith("frame-"):
            artist.set_visible(artist.get_gid() == f"frame-{index}")


def svg(plot: Plot, number: int, shown: int | None) -> str:
    """Draws the plot as an element of a page, with identifiers that no other plot has.

    `shown` is the frame that is on at first, where a slider moves it.
    """
    text = _drawn(plot, f"plot{number}", {})
    opening = r'<svg \1 role="img">'
    text = re.sub(r'<svg [^>]*(viewBox="[^"]*")[^>]*>', opening, text[text.index("<svg") :])

    def unnamed(element: re.Match[str]) -> str:
        opening, index = element.groups()
        if not index or shown is None:
            return str(opening)
        hidden = "" if int(index) == shown else ' class="off"'
        return f'{opening} data-frame="{index}"{hidden}'

    return _IDENTIFIED.sub(unnamed, text)


def svg_file(plot: Plot) -> bytes:
    """Draws the plot as a file of its own, as it is at the kept epoch."""
    if plot.slider:
        show_frame(plot.figure, plot.slider.start)
    return _IDENTIFIED.sub(r"\1", _drawn(plot, "plot", {"Title": plot.title})).encode()


def _drawn(plot: Plot, salt: str, metadata: dict[str, str]) -> str:
    stream, nothing = StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
    lay_out(plot.figure)
    with matplotlib.rc_context({"svg.hashsalt": salt}):
        plot.figure.savefig(stream, format="svg", metadata=nothing | metadata)
    return _PIXELATED.sub(r"\1", stream.getvalue()) if plot.is_smooth else stream.getvalue()
