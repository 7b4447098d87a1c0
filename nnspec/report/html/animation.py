"""Training as a GIF: the picture that has a slider, beside a curve that is drawn as it goes."""

from io import BytesIO

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.font_manager import findfont
from matplotlib.transforms import Bbox
from PIL import Image, ImageDraw, ImageFont

from nnspec.report.html.canvas import INK, MAIN, SIZE, Plot, lay_out, show_frame
from nnspec.report.html.contents import Contents
from nnspec.report.html.stages import Slider

DPI = 110
HEADING, MARGIN = 44, 12  # pixels
CURVE_FRAMES = 24  # where only the curve moves
FRAME_MS, PAUSE_MS = 200, 1500


def animation(contents: Contents) -> bytes | None:
    """None if no epoch was trained. It leaves the plots fit for nothing else."""
    curve = contents.curve
    main = next((x for x in contents.pieces if isinstance(x, Plot) and x.slider), None)
    if curve is None or not (slider := main.slider if main else _along(curve)):
        return None
    curve.resize((SIZE[0], MAIN[1]) if main else MAIN)
    if main:
        main.resize(MAIN)
    canvases = [_laid_out(plot) for plot in (main, curve) if plot]
    frames = []
    for position, epoch in enumerate(slider.epochs):
        if main:
            show_frame(main.figure, position)
        _draw_until(curve, epoch)
        kept = " (kept)" if position == slider.kept else ""
        frames.append(_frame(canvases, f"epoch {epoch:,}{kept}"))
    stops = (slider.start, len(frames) - 1)
    return _gif(frames, [PAUSE_MS if at in stops else FRAME_MS for at in range(len(frames))])


def _along(curve: Plot) -> Slider | None:
    last = np.nan_to_num(curve.figure.axes[0].dataLim.x1, neginf=0)
    return Slider.over(np.linspace(0, last, CURVE_FRAMES).astype(int).tolist(), None)


def _laid_out(plot: Plot) -> FigureCanvasAgg:
    plot.figure.set_dpi(DPI)
    canvas = FigureCanvasAgg(plot.figure)
    lay_out(plot.figure)
    for image in plot.figure.axes[0].images if plot.is_smooth else ():
        image.set_interpolation("bilinear")
    return canvas


def _draw_until(curve: Plot, epoch: int) -> None:
    axes = curve.figure.axes[0]
    right = axes.get_xaxis_transform().transform((epoch, 0))[0] + 1
    so_far = Bbox.from_extents(axes.bbox.x0, axes.bbox.y0, right, axes.bbox.y1)
    for artist in (*axes.lines, *axes.collections):
        artist.set_clip_box(so_far)


def _frame(canvases: list[FigureCanvasAgg], heading: str) -> Image.Image:
    for canvas in canvases:
        canvas.draw()  # type: ignore[no-untyped-call]
    room = (HEADING, MARGIN), (MARGIN, MARGIN), (0, 0)
    panels = (np.asarray(each.buffer_rgba())[..., :3] for each in canvases)  # type: ignore[no-untyped-call]
    image = Image.fromarray(np.hstack([np.pad(each, room, constant_values=255) for each in panels]))
    font = ImageFont.truetype(str(findfont("DejaVu Sans")), HEADING // 2)
    ImageDraw.Draw(image).text((2 * MARGIN, MARGIN), heading, INK, font)
    return image


def _gif(frames: list[Image.Image], durations: list[int]) -> bytes:
    """All the frames share one palette, so that each stores only what has changed."""
    samples = np.vstack([np.asarray(frames[at])[::2, ::2] for at in (0, len(frames) // 2, -1)])
    palette = Image.fromarray(samples).quantize(255, Image.Quantize.MAXCOVERAGE)
    first, *rest = (each.quantize(palette=palette, dither=Image.Dither.NONE) for each in frames)
    colours, paper = np.reshape(first.getpalette() or [], (-1, 3)), np.asarray(first)[0, 0]
    colours[paper] = 255  # or the background would be a shade off the slide's white
    for each in (first, *rest):
        each.putpalette(colours.ravel().tolist())
    stream = BytesIO()
    first.save(
        stream, "GIF", save_all=True, append_images=rest, duration=durations, loop=0, optimize=False
    )
    return stream.getvalue()
