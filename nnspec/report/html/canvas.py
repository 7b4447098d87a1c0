"""The pieces of a page, and the look that its plots share."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import StringIO
from typing import Any

import matplotlib
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nnspec.encoding import Field
from nnspec.report.tables import label

BLUE, ORANGE, GREEN, GREY, INK = "#0b6fb4", "#e0701a", "#17966b", "#98a0aa", "#1f2630"
PINK, VIOLET, GOLD, SKY, BROWN = "#c2457f", "#7a5bc0", "#b79400", "#3fb1d6", "#8a5a3c"
SLATE, LIME = "#5c6670", "#86b82a"
PALETTE = (BLUE, ORANGE, GREEN, PINK, VIOLET, GOLD, SKY, BROWN, SLATE, LIME)
SIGNED = "RdBu"  # red below zero and blue above
SIZE, WIDE = (4.3, 3.2), (8.8, 3.2)  # inches
MOST_VECTOR_POINTS = 1500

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
    epochs: Sequence[int] = ()  # with these, artists marked by `frame` follow a slider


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
    with matplotlib.rc_context(), warnings.catch_warnings():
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


def legend(figure: Figure, artists: Sequence[Any], names: Sequence[str]) -> None:
    """Puts a legend above the plot, where it hides nothing."""
    longest = max(map(len, names), default=1)
    columns = max(1, int(figure.get_figwidth() * 15 // (longest + 6)))
    place: Any = "outside upper left"
    figure.legend(artists, names, loc=place, ncols=columns, handlelength=1.5, columnspacing=1.2)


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


def svg(plot: Plot, number: int) -> str:
    """Draws the plot as an element of a page, with identifiers that no other plot has."""
    stream = StringIO()
    with matplotlib.rc_context({"svg.hashsalt": f"plot{number}"}):
        nothing = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        plot.figure.savefig(stream, format="svg", metadata=nothing)
    text = stream.getvalue()
    text = re.sub(
        r'<svg [^>]*(viewBox="[^"]*")[^>]*>', r'<svg \1 role="img">', text[text.index("<svg") :]
    )

    def unnamed(element: re.Match[str]) -> str:
        opening, index = element.groups()
        if not index:
            return str(opening)
        hidden = ' class="off"' if int(index) + 1 < len(plot.epochs) else ""
        return f'{opening} data-frame="{index}"{hidden}'

    return re.sub(r'(<(?:g|image)\b[^<>]*?) id="(?:frame-(\d+)|[^"]*)"', unnamed, text)
