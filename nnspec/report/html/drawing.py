"""Draws any plot with matplotlib, and writes it as SVG."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO, StringIO
from typing import Any

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text

from nnspec.views import plots
from nnspec.views.plots import INK, Axis, Mark, Plot

MAIN, BESIDE = (6.2, 4.4), (4.3, 2.7)  # inches of the main picture, and of the curve next to it
MOST_VECTOR_DOTS, MOST_VECTOR_POINTS = 500, 10_000  # of one mark, which is otherwise an image
_IDENTIFIED = re.compile(r'(<(?:g|image)\b[^<>]*?) id="(?:frame-(\d+)|[^"]*)"')
_PIXELATED = re.compile(r'(<image\b[^<>]*?) style="image-rendering:[^"]*"')
_FONT_SIZE = re.compile(r'(<text\b[^<>]*? style="[^"]*?font(?:-size)?: )([\d.]+px)')
_LACKING_FONT = "Glyph .* missing|Matplotlib currently does not support"  # its warnings
_SIDES = {  # the direction in which a note moves, and its alignment
    "on": ((0, 0), "center", "center"),
    "above": ((0, 1), "center", "bottom"),
    "left": ((-1, 0), "right", "center"),
    "right": ((1, 0), "left", "center"),
}
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a label with dollar signs is only text
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    "text.color": INK,
    "axes.edgecolor": plots.GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": plots.PALE,
    "xtick.color": plots.SLATE,
    "ytick.color": plots.SLATE,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "savefig.dpi": 160,
}


@contextmanager
def use_plot_style() -> Iterator[None]:
    """Sets matplotlib to the report's look, whatever the user's own settings are."""
    with matplotlib.rc_context(), warnings.catch_warnings(), np.errstate(all="ignore"):
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        # The browser draws the text, with fonts that matplotlib may lack.
        warnings.filterwarnings("ignore", _LACKING_FONT)
        yield


def draw_plot(plot: Plot, dpi: int = 100, text_scale: float = 1) -> tuple[Figure, dict[Mark, Any]]:
    """Returns a matplotlib figure of the plot, and each mark's artist. Needs `use_plot_style`."""
    figure = Figure(plot.size, dpi, layout="constrained")
    axes = figure.add_subplot(frame_on=plot.has_spines)
    artists = {mark: _draw_mark(axes, mark) for mark in plot.marks}
    for depth, (mark, artist) in enumerate(artists.items()):
        artist.set(zorder=2 - depth / len(artists), alpha=mark.opacity)
        if mark.frame is not None:
            artist.set(gid=f"frame-{mark.frame}", in_layout=False)  # which saves measuring it
    if plot.x and plot.y:
        axes.set_aspect("auto")
        axes.autoscale_view()
        axes.tick_params(length=3.5 if plot.has_spines else 0)
        _configure_axis(axes, "x", plot.x, plot.size[0])
        _configure_axis(axes, "y", plot.y, plot.size[1])
    else:
        axes.set_axis_off()
    if named := [mark for mark in plot.marks if mark.name]:
        longest = max(len(line) for mark in named for line in mark.name.splitlines())
        place: dict[str, Any] = {"loc": "outside upper left", "columnspacing": 1.2}
        columns = max(1, int(plot.size[0] / text_scale * 15 // (longest + 7)))
        names = [mark.name for mark in named]
        figure.legend([artists[mark] for mark in named], names, ncols=columns, **place)
    for text in set(figure.findobj(Text)) if text_scale != 1 else ():
        text.set_fontsize(text_scale * float(text.get_fontsize()))
    # Left to itself, matplotlib would draw everything twice to settle the layout.
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine(None)
    return figure, artists


def _draw_mark(axes: Axes, mark: Mark) -> Any:
    """Adds a mark to the axes, and returns its artist."""
    look: dict[str, Any] = {"color": mark.colour}
    if isinstance(mark, plots.Curve | plots.Curves | plots.VerticalLine):
        look |= {"linewidth": mark.width, "linestyle": (0, mark.dashes) if mark.dashes else "-"}
    match mark:
        case plots.Curve(points):
            return axes.plot(*points.T, marker=mark.marker, markersize=3, **look)[0]
        case plots.VerticalLine(x):
            return axes.axvline(x, **look)
        case plots.Curves(lines):
            is_crowd = sum(map(len, lines)) > MOST_VECTOR_POINTS
            return axes.add_collection(LineCollection(lines, rasterized=is_crowd, **look))
        case plots.Dots(points, size, marker, outline, None):
            look |= {"mec": outline or "none", "mew": 0.9 if outline != plots.WHITE else size / 14}
            is_crowd = len(points) > MOST_VECTOR_DOTS
            return axes.plot(*points.T, marker, ms=size, rasterized=is_crowd, **look)[0]
        case plots.Dots(points, size, marker, outline, values, limits):
            look = {"edgecolors": outline, "linewidths": size / 10, "norm": Normalize(*limits)}
            return axes.scatter(points[:, 0], points[:, 1], size**2, values, marker=marker, **look)
        case plots.Band(x, low, high):
            return axes.fill_between(x, low, high, linewidth=0, **look)
        case plots.Bars(lengths, spreads):
            if spreads is not None:
                whiskers = range(len(lengths)), lengths - spreads, lengths + spreads
                axes.hlines(*whiskers, INK, linewidth=0.8, zorder=3)
            tops = np.arange(len(lengths)).repeat(2) + np.tile([-0.32, 0.32], len(lengths))
            steps = np.column_stack([lengths, 0 * lengths]).ravel()
            return axes.fill_betweenx(tops, steps, step="post", linewidth=0, **look)
        case plots.Raster(values, scale, limits, extent, key, gamma):
            norm = Normalize(*limits) if gamma == 1 else PowerNorm(gamma, *limits)
            # Without interpolation the browser gets the image's own pixels, and enlarges them.
            how = "none" if values.size < 100_000 else "nearest"
            image = axes.imshow(values, scale, norm, extent=extent, interpolation=how)
            if key is not None:
                axes.figure.colorbar(image, shrink=0.8, label=key).outline.set_visible(False)
            return image
        case plots.Contours(x, y, heights, levels, key):
            shades = [str(shade) for shade in np.linspace(1, 0.7, len(levels) - 1)]
            bands = axes.contourf(x, y, heights, levels, colors=shades)
            axes.figure.colorbar(bands, shrink=0.85, label=key, format="%.3g")
            bands.set(edgecolor="#b8b8b8", linewidth=0.4)
            return bands
        case plots.Note(text, point, side, gap, size, is_backed):
            direction, look["ha"], look["va"] = _SIDES[side]
            look["bbox"] = {"fc": "white", "ec": "none", "pad": 1} if is_backed else None
            look |= {"xytext": np.multiply(direction, gap), "textcoords": "offset points"}
            return axes.annotate(text, (point[0], point[1]), size=size, **look)
    raise TypeError(mark)


def _configure_axis(axes: Axes, name: str, axis: Axis, inches: float) -> None:
    drawn = getattr(axes, f"{name}axis")
    if axis.scale == "symlog":
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)
        drawn.set_major_formatter("{x:,.0f}")
    elif axis.scale == "log" and axis.limits:
        axes.set_yscale("log")
        if axis.limits[1] < 500 * axis.limits[0]:
            drawn.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        drawn.set(major_formatter="{x:g}", minor_locator=ticker.NullLocator())
    elif axis.scale == "date":  # matplotlib too counts days from 1970
        drawn.axis_date()
        drawn.set_tick_params(labelsize=7, labelrotation=30 if name == "x" else 0)
    elif axis.scale == "whole":
        drawn.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    elif name == "x":
        axes.locator_params("x", nbins=5)  # or long numbers run into each other
    if axis.ticks is not None:
        texts = list(axis.ticks.values())
        longest = max((len(line) for text in texts for line in text.splitlines()), default=0)
        room = 50 * inches / max(len(texts), 1)  # in points, for each text
        is_crowded = name == "x" and 5 * longest > room and longest > 1
        slant = {"rotation": 60, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
        drawn.set_ticks(list(axis.ticks), texts, size=min(8, 0.9 * room), **slant)
    drawn.set_label_text(axis.title)
    drawn.grid(axis.has_grid)
    axes.set(**{f"{name}lim": axis.limits} if axis.limits else {})


def render_inline_svg(plot: Plot, number: int, text_scale: float = 1) -> str:
    """Returns the plot as an inline `<svg>` element, whose ids `number` makes unique.

    Its text has room to be `text_scale` times the usual size, for a phone. The page's style
    gives it that size where it sets `--enlarged` to 1.
    """
    text = _render_svg(plot, f"plot{number}", {}, text_scale)
    opening = rf'<svg \1 role="img" style="--inches: {plot.size[0]:.3g}">'
    text = re.sub(r'<svg [^>]*(viewBox="[^"]*")[^>]*>', opening, text[text.index("<svg") :])
    if text_scale != 1:
        share = f"({1 / text_scale:.3f} + {1 - 1 / text_scale:.3f} * var(--enlarged))"
        text = _FONT_SIZE.sub(rf"\1calc(\2 * {share})", text)

    def tag_frame(element: re.Match[str]) -> str:
        opening, frame = element.groups()
        if not (frame and plot.slider):
            return str(opening)
        hidden = "" if int(frame) == plot.slider.start else ' class="off"'
        return f'{opening} data-frame="{frame}"{hidden}'

    return _IDENTIFIED.sub(tag_frame, text)


def render_svg_file(plot: Plot) -> bytes:
    """Returns the bytes of an SVG file that shows the plot at the kept epoch."""
    return _IDENTIFIED.sub(
        r"\1", _render_svg(plot.without_slider, "plot", {"Title": plot.title})
    ).encode()


def render_image(plot: Plot, dpi: int) -> tuple[str, bytes]:
    """Returns the media type and the bytes of a picture of the plot at the kept epoch.

    It is a PNG, which every viewer shows, unless its text needs the fonts of a browser.
    """
    stream = BytesIO()
    with use_plot_style(), warnings.catch_warnings(record=True, action="always") as caught:
        figure = draw_plot(plot.without_slider, dpi)[0]
        for image in figure.axes[0].images:
            image.set_interpolation("bilinear" if _has_smooth_raster(plot) else "nearest")
        figure.savefig(stream, format="png", dpi=dpi, metadata={"Software": None})
    if any(re.match(_LACKING_FONT, str(warning.message)) for warning in caught):
        return "image/svg+xml", render_svg_file(plot)
    return "image/png", stream.getvalue()


def _has_smooth_raster(plot: Plot) -> bool:
    return any(isinstance(mark, plots.Raster) and mark.is_smooth for mark in plot.marks)


def _render_svg(plot: Plot, salt: str, metadata: dict[str, str], text_scale: float = 1) -> str:
    stream, nothing = StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with use_plot_style(), matplotlib.rc_context({"svg.hashsalt": salt}):
        figure, _ = draw_plot(plot, text_scale=text_scale)
        figure.savefig(stream, format="svg", metadata=nothing | metadata)
    text = stream.getvalue()
    return _PIXELATED.sub(r"\1", text) if _has_smooth_raster(plot) else text
