"""A report's plots as SVG files, and its training as a GIF."""

from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.font_manager import findfont
from matplotlib.transforms import Bbox
from PIL import Image, ImageDraw, ImageFont

from nnspec.arrays import Array
from nnspec.report.html.drawing import BESIDE, MAIN, draw_plot, render_svg_file, use_plot_style
from nnspec.views.plots import INK, Curve, Plot, Raster, Slider
from nnspec.views.report import Report

DPI = 110
HEADING, MARGIN = 44, 12  # pixels
CURVE_FRAMES = 24  # where only the curve moves
FRAME_MS, PAUSE_MS = 200, 1500


def render_figures(report: Report) -> Iterator[tuple[str, str, bytes]]:
    """Yields (title, suffix, content) for each plot's SVG file and for the training GIF."""
    plots = [exhibit for exhibit in report.all_exhibits if isinstance(exhibit, Plot)]
    for plot in plots:
        size = MAIN if plot is report.main else plot.size
        yield plot.title, ".svg", render_svg_file(replace(plot, size=size))
    if curve := report.curve:
        main = next((plot for plot in plots if plot.slider), None)
        ends = [mark.points[:, 0].max(initial=0) for mark in curve.marks if isinstance(mark, Curve)]
        epochs = np.linspace(0, max(ends, default=0), CURVE_FRAMES).astype(int).tolist()
        if slider := main.slider if main else Slider.from_recorded_epochs(epochs, None):
            yield "Training", ".gif", _render_training_gif(main, curve, slider)


@use_plot_style()
def _render_training_gif(main: Plot | None, curve: Plot, slider: Slider) -> bytes:
    """Returns a GIF of the main plot changing by epoch, beside a growing learning curve."""
    panels = [_draw_animation_frames(replace(main, size=MAIN), slider)] if main else []
    panels.append(
        _draw_animation_frames(replace(curve, size=(BESIDE[0], MAIN[1]) if main else MAIN), slider)
    )
    font = ImageFont.truetype(str(findfont("DejaVu Sans")), HEADING // 2)
    frames, room = [], ((HEADING, MARGIN), (MARGIN, MARGIN), (0, 0))
    for position, pixels in enumerate(zip(*panels, strict=True)):
        padded = [np.pad(panel, room, constant_values=255) for panel in pixels]
        frames.append(Image.fromarray(np.hstack(padded)))
        heading = f"epoch {slider.epochs[position]:,}{' (kept)' * (position == slider.kept)}"
        ImageDraw.Draw(frames[-1]).text((2 * MARGIN, MARGIN), heading, INK, font)
    stops = (slider.start, len(frames) - 1)
    return _encode_gif(frames, [PAUSE_MS if at in stops else FRAME_MS for at in range(len(frames))])


def _draw_animation_frames(plot: Plot, slider: Slider) -> Iterator[Array]:
    """Yields an image of the plot for each epoch. A static plot is cropped at that epoch."""
    figure, artists = draw_plot(plot, DPI)
    canvas: Any = FigureCanvasAgg(figure)
    for mark, artist in artists.items():
        artist.set_visible(False)
        if isinstance(mark, Raster) and mark.is_smooth:
            artist.set_interpolation("bilinear")
    canvas.draw()  # the axes and their text are slow to draw, and never change
    axes, background = figure.axes[0], canvas.copy_from_bbox(figure.bbox)
    for position, epoch in enumerate(slider.epochs):
        canvas.restore_region(background)
        right = axes.get_xaxis_transform().transform((epoch, 0))[0] + 1
        so_far = Bbox.from_extents(axes.bbox.x0, axes.bbox.y0, right, axes.bbox.y1)
        for mark in reversed([x for x in plot.marks if x.frame in (None, position)]):
            artists[mark].set(visible=True, clip_box=axes.bbox if plot.slider else so_far)
            axes.draw_artist(artists[mark])
        yield np.array(canvas.buffer_rgba())[..., :3]


def _encode_gif(frames: list[Image.Image], durations: list[int]) -> bytes:
    """Returns the frames as a GIF, with one palette so that each stores only what changed."""
    samples = np.vstack([np.asarray(frames[at])[::2, ::2] for at in (0, len(frames) // 2, -1)])
    palette = Image.fromarray(samples).quantize(255, Image.Quantize.MAXCOVERAGE)
    first, *rest = (x.quantize(palette=palette, dither=Image.Dither.NONE) for x in frames)
    colours, paper = np.reshape(first.getpalette() or [], (-1, 3)), np.asarray(first)[0, 0]
    colours[paper] = 255  # or the background would be a shade off the slide's white
    for frame in (first, *rest):
        frame.putpalette(colours.ravel().tolist())
    stream = BytesIO()
    first.save(
        stream, "GIF", save_all=True, append_images=rest, duration=durations, loop=0, optimize=False
    )
    return stream.getvalue()
