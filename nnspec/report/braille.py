"""A learning curve in a few lines of Braille dots."""

from collections.abc import Iterator, Mapping

import numpy as np

from nnspec.arrays import Array, Floats
from nnspec.engines import History
from nnspec.views.text import Paragraph, Phrases, Styled

WIDTH, HEIGHT = 52, 7  # in characters, each of 2 × 4 dots
STYLES = {"train": "blue", "running": "cyan", "validation": "yellow"}
_DOTS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
_BLANK = 0x2800
_MARGIN = 8


def draw_learning_curve(history: History, kept_epoch: int, room: int, whose: str = "") -> Paragraph:
    """Plots the loss on a logarithmic scale, as lines of Braille characters.

    There are no lines if the curve is flat or does not fit.
    """
    width, curves = min(WIDTH, room - _MARGIN - 16), {}
    for part, losses in history.losses.items():
        if np.count_nonzero(known := np.isfinite(losses) & (losses > 0)) >= 3:
            curves[part] = history.epoch[known], np.log10(losses[known])
    logs = np.concatenate([[], *(losses for _, losses in curves.values())])
    if not curves or width < 20 or np.ptp(logs) < 1e-6:
        return []
    low, high, last = logs.min(), logs.max(), int(history.epoch[-1])
    cells = {
        part: _rasterise_curve(epochs / last, (high - losses) / (high - low), width)
        for part, (epochs, losses) in curves.items()
    }
    labels = {0: f"{10**high:.3g}", HEIGHT - 1: f"{10**low:.3g}"}
    lines = [list(_draw_braille_row(row, labels.get(row, ""), cells)) for row in range(HEIGHT)]
    for line, part in zip(lines, cells, strict=False):
        line.append(Styled(f" {part}", STYLES[part]))
    measure = f"{history.measure} of {whose}" if whose else history.measure
    return [*lines, *_draw_epoch_axis(width, last, kept_epoch, measure)]


def _rasterise_curve(across: Floats, down: Floats, width: int) -> Array:
    """Returns a grid of Braille bit patterns for a curve whose coordinates run from 0 to 1."""
    columns = np.arange(round(across[0] * (2 * width - 1)), round(across[-1] * (2 * width - 1)) + 1)
    rows = np.rint(np.interp(columns / (2 * width - 1), across, down) * (4 * HEIGHT - 1))
    dots = np.zeros((4 * HEIGHT, 2 * width), bool)
    for column, row, following in zip(columns, rows, [*rows[1:], rows[-1]], strict=True):
        joined = np.arange(row, following, 1 if following > row else -1)
        dots[[int(row), *joined.astype(int)], column] = True
    cells: Array = (dots.reshape(HEIGHT, 4, width, 2) * _DOTS[:, None, :]).sum(axis=(1, 3))
    return cells


def _draw_braille_row(row: int, label: str, cells: Mapping[str, Array]) -> Iterator[Styled]:
    yield Styled(f"{label:>{_MARGIN}} {'┤' if label else '│'}", "dim")
    for stack in zip(*(characters[row] for characters in cells.values()), strict=True):
        styles = [STYLES[part] for part, dots in zip(cells, stack, strict=True) if dots]
        character = chr(_BLANK + np.bitwise_or.reduce(stack))
        yield Styled(character, styles[-1]) if styles else Styled(" ")


def _draw_epoch_axis(width: int, last: int, kept: int, measure: str) -> Iterator[Phrases]:
    rule, end = f"{'':{_MARGIN}} └{'─' * width}", f"{last:,}"
    if kept == last:
        yield [Styled(rule, "dim")]
    else:
        at = _MARGIN + 2 + round(kept / last * (width - 1))
        before, after = Styled(rule[:at], "dim"), Styled(rule[at + 1 :], "dim")
        yield [before, Styled("▲", "green"), after, Styled(" kept", "green")]
    caption = f"{measure} by epoch".center(width - 2 * len(end))
    yield [Styled(f"{'':{_MARGIN + 2}}{0:<{len(end)}}{caption}{end}", "dim")]
