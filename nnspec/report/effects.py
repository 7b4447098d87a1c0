"""One row's effects on a terminal, and a map of its pixels there or as an image file."""

import math
from collections.abc import Iterable, Iterator
from io import BytesIO
from pathlib import Path

import numpy as np
from rich.console import Console

from nnspec.arrays import Floats
from nnspec.report.console import print_lines, render_table
from nnspec.support.extras import require
from nnspec.support.files import first_bytes
from nnspec.views.effects import EffectMap
from nnspec.views.text import Phrases, Styled, TextTable

MOST_COLUMNS = 64  # of each of the two pictures on a terminal
_TITLE = "Effects of pixels, by nnspec"
_SHADES, _SIGNS = " .:o@", "=- +#"  # for a terminal without colours, in rising order
_POSITIVE, _NEGATIVE = np.array([5, 113, 176]), np.array([202, 0, 32])


def print_effects(targets: Iterable[tuple[TextTable, EffectMap | None]], console: Console) -> None:
    """Prints each target's table of effects, and then any map of them."""
    has_colours = console.color_system in ("256", "truecolor") and not console.no_color
    has_colours = has_colours and not console.options.ascii_only
    for place, (table, shown) in enumerate(targets):
        if place:
            console.print()
        console.print(render_table(table))
        if shown:
            print_lines([[], *_draw_effect_map(shown, console.width, has_colours)], console)


def _draw_effect_map(shown: EffectMap, width: int, has_colours: bool) -> Iterator[Phrases]:
    """Yields lines with the picture on the left and its pixels' effects on the right."""
    picture, effects = shown.picture.pictures[0], shown.effects.pictures[0]
    if shown.picture.is_signal:  # a strip for each channel
        picture, effects = (np.repeat(x.transpose(2, 1, 0), 2, axis=0) for x in (picture, effects))
    step = math.ceil(picture.shape[1] / max(1, min(MOST_COLUMNS, width // 2 - 2)))
    down = 1 if shown.picture.is_signal else step
    picture, effects = (
        _shrink_picture_by_averaging(x, down * (1 if has_colours else 2), step)
        for x in (picture, effects)
    )
    effects /= np.abs(effects).max() or 1
    if not has_colours:
        shades = np.rint(4 * picture.mean(axis=2).clip(0, 1)).astype(int)
        signs = np.rint(2 + 2 * np.sign(effects) * np.sqrt(np.abs(effects)))[..., 0].astype(int)
        for left, right in zip(shades, signs, strict=True):
            yield ["|", *(_SHADES[x] for x in left), "| |", *(_SIGNS[x] for x in right), "|"]
        yield ["+ and # raise the answer, and - and = lower it."]
        return
    light = 1 - picture if shown.picture.scale == "Greys" and picture.shape[2] == 1 else picture
    tints = 255 - np.abs(effects) * (255 - np.where(effects > 0, _POSITIVE, _NEGATIVE))
    halves = (_draw_in_half_blocks(x) for x in (255 * light.clip(0, 1) * np.ones(3), tints))
    yield from ([*left, "  ", *right] for left, right in zip(*halves, strict=True))
    yield [Styled("Blue raises the answer, and red lowers it.", "dim")]


def _shrink_picture_by_averaging(picture: Floats, down: int, across: int) -> Floats:
    """Returns the mean of each tile of a picture."""
    for axis, step in enumerate((down, across)):
        tiles = np.split(picture, range(step, picture.shape[axis], step), axis)
        picture = np.stack([tile.mean(axis) for tile in tiles], axis)
    return picture


def _draw_in_half_blocks(colours: Floats) -> Iterator[list[Styled]]:
    """Draws an RGB picture in half-block characters, two rows of pixels to a line."""
    rows = [["#{:02x}{:02x}{:02x}".format(*x) for x in row] for row in np.rint(colours).astype(int)]
    rows += [["default"] * len(rows[0])] * (len(rows) % 2)
    for upper, lower in zip(rows[::2], rows[1::2], strict=True):
        yield [Styled("▀", f"{top} on {bottom}") for top, bottom in zip(upper, lower, strict=True)]


def render_effect_maps(maps: list[EffectMap], ending: str) -> bytes:
    """Returns an image file, with a row of two pictures for each target."""
    require("matplotlib", "report", "drawing a map of the pixels")
    from nnspec.report.html.drawing import draw_plot, use_plot_style

    stream = BytesIO()
    with use_plot_style():
        figure, _ = draw_plot(EffectMap.plot(maps))
        figure.savefig(stream, format=ending[1:], metadata={"Title": _TITLE})
    return stream.getvalue()


def is_effect_map_file(path: Path) -> bool:
    """Tells whether a file is one that `render_effect_maps` made."""
    return _TITLE.encode() in first_bytes(path, 2**12)
