"""A learning curve in a few lines of Braille dots."""

from collections.abc import Mapping

import numpy as np
from rich.text import Text

from nnspec.arrays import Array, Floats
from nnspec.engines import History

WIDTH, HEIGHT = 52, 7  # in characters, each of 2 × 4 dots
STYLES = {"train": "blue", "running": "cyan", "validation": "yellow"}
_DOTS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
_BLANK = 0x2800
_MARGIN = 8


def learning_curve(history: History, kept_epoch: int, room: int, whose: str = "") -> Text | None:
    """The loss, on a logarithmic scale. None where there is too little to draw."""
    width = min(WIDTH, room - _MARGIN - 16)
    curves = {part: _drawable(history.epoch, losses) for part, losses in history.losses.items()}
    curves = {part: curve for part, curve in curves.items() if len(curve[0]) >= 3}
    if not curves or width < 20:
        return None
    logs = np.concatenate([losses for _, losses in curves.values()])
    low, high, last = logs.min(), logs.max(), int(history.epoch[-1])
    if high - low < 1e-6:
        return None
    cells = {
        part: _cells(epochs / last, (high - losses) / (high - low), width)
        for part, (epochs, losses) in curves.items()
    }
    labels = {0: f"{10**high:.3g}", HEIGHT - 1: f"{10**low:.3g}"}
    lines = [_line(row, labels.get(row), cells) for row in range(HEIGHT)]
    for line, part in zip(lines, cells, strict=False):
        line.append(f" {part}", STYLES[part])
    measure = f"{history.measure} of {whose}" if whose else history.measure
    return Text("\n").join([*lines, *_axis(width, last, kept_epoch, measure)])


def _drawable(epochs: Array, losses: Array) -> tuple[Floats, Floats]:
    known = np.isfinite(losses) & (losses > 0)
    return epochs[known].astype(float), np.log10(losses[known])


def _cells(across: Floats, down: Floats, width: int) -> Array:
    """Each character's dots, for a line through points given from 0 to 1."""
    columns = np.arange(round(across[0] * (2 * width - 1)), round(across[-1] * (2 * width - 1)) + 1)
    rows = np.rint(np.interp(columns / (2 * width - 1), across, down) * (4 * HEIGHT - 1))
    dots = np.zeros((4 * HEIGHT, 2 * width), bool)
    for column, row, following in zip(columns, rows, [*rows[1:], rows[-1]], strict=True):
        joined = np.arange(row, following, 1 if following > row else -1)
        dots[[int(row), *joined.astype(int)], column] = True
    cells: Array = (dots.reshape(HEIGHT, 4, width, 2) * _DOTS[:, None, :]).sum(axis=(1, 3))
    return cells


def _line(row: int, label: str | None, cells: Mapping[str, Array]) -> Text:
    line = Text.assemble((f"{label or '':>{_MARGIN}} {'┤' if label else '│'}", "dim"))
    for stack in zip(*(each[row] for each in cells.values()), strict=True):
        shown = [STYLES[part] for part, dots in zip(cells, stack, strict=True) if dots]
        if shown:
            line.append(chr(_BLANK + np.bitwise_or.reduce(stack)), shown[-1])
        else:
            line.append(" ")
    return line


def _axis(width: int, last: int, kept: int, measure: str) -> list[Text]:
    rule = Text(" " * _MARGIN + " └", "dim")
    if kept == last:
        rule.append("─" * width)
    else:
        before = round(kept / last * (width - 1))
        rule.append("─" * before).append("▲", "not dim green").append("─" * (width - before - 1))
        rule.append(" kept", "not dim green")
    end = f"{last:,}"
    caption = f"{measure} by epoch".center(width - 2 * len(end))
    return [rule, Text(f"{'':{_MARGIN + 2}}{0:<{len(end)}}{caption}{end}", "dim")]
