"""A model of one or two inputs, drawn whole, with a slider over the epochs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from contourpy import contour_generator
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize, to_rgb
from matplotlib.lines import Line2D

from nnspec.arrays import Floats, Indexes
from nnspec.encoding import Output
from nnspec.graph import Graph
from nnspec.model import Answer, Committee, Model
from nnspec.report.html.canvas import (
    BLUE,
    GREY,
    INK,
    MOST_VECTOR_POINTS,
    ORANGE,
    PALETTE,
    Plot,
    colour,
    frame,
    legend,
    mark_axis,
    new_axes,
)
from nnspec.report.html.subject import Subject
from nnspec.report.plotted import axis_ends, can_be_drawn_whole, level_name, levels, table_at
from nnspec.report.tables import label
from nnspec.table import Table

PURPLE = "#6a3fc0"
GRID, LINE = 96, 300  # points along each axis
MOST_FRAMES, MOST_BOUNDARIES = 40, 64
WORK = 2e10  # multiplications that the frames may take


@dataclass(frozen=True, eq=False)
class Frame:
    """The model at one epoch, over the whole grid."""

    answers: Sequence[Answer]
    nets: Floats  # of the first dense hidden layer


def regions(subject: Subject) -> Iterator[Plot]:
    encoding = subject.model.encoding
    fields = encoding.fields
    if not can_be_drawn_whole(encoding):
        return
    parts = {part: subject.sample(MOST_VECTOR_POINTS, part) for part in subject.rows}
    rows = np.concatenate(list(parts.values()))
    count = GRID if len(fields) == 2 else LINE
    axes = [np.linspace(*axis_ends(each, subject.places(each, rows)), count) for each in fields]
    points = table_at(fields, np.meshgrid(*axes))
    epochs, committees = _history(subject, len(points))
    stages = [_stage(subject.model, committee, points) for committee in committees]
    for index, target in subject.targets[:3]:
        scene = _Scene(subject, index, target, axes, stages, parts)
        title, caption = scene.plane() if len(fields) == 2 else scene.line()
        if len(subject.model.committee.members) > 1 and epochs:
            caption += " The slider follows one member, and its last step is the committee."
        if subject.result and subject.result.blended and epochs:
            first = label(subject.result.blended[0].name)
            caption += f" It counts the epochs of {first}; the other candidates keep in step."
        of = f": {label(target.name)}" if len(subject.targets) > 1 else ""
        yield Plot(title + of, caption, scene.canvas, epochs=epochs)


def _history(subject: Subject, points: int) -> tuple[list[int], list[Committee]]:
    """The epochs before the kept one, and then the finished model."""
    final, result = subject.model.committee, subject.result
    kept = result.stopped.kept_epoch if result else 0
    path = [step for step in result.kept.path if step[0] < kept] if result else []
    if not path:
        return [], [final]
    count = int(np.clip(WORK / (points * final.members.shape[1]), 4, MOST_FRAMES))
    even = np.linspace(0, len(path) - 1, count).round().astype(int)
    chosen = [path[at] for at in np.unique(even)]
    earlier = [Committee.of([weights]) for _, weights in chosen]
    return [*(epoch for epoch, _ in chosen), kept], [*earlier, final]


def _stage(model: Model, committee: Committee, points: Table) -> Frame:
    network, encoding, nets = model.network, model.encoding, np.empty((len(points), 0))
    if len(network.dense) > 1 and len(model.committee.members) == 1:
        first = Graph({"net": network.forward(encoding.units)[network.dense[0].name].net})
        nets = first(encoding.raw.read(points, None), None, committee.weights)["net"].T
    return Frame(replace(model, committee=committee).answers(points), nets[:, :MOST_BOUNDARIES])


class _Scene:
    def __init__(
        self,
        subject: Subject,
        index: int,
        target: Output,
        places: Sequence[Floats],
        stages: Sequence[Frame],
        parts: dict[str, Indexes],
    ) -> None:
        self.subject, self.index, self.target = subject, index, target
        self.places, self.stages, self.parts = places, stages, parts
        self.fields = subject.model.encoding.fields
        self.canvas, self.axes = new_axes(size=(4.3, 3.9 if len(places) == 2 else 3.2))
        mark_axis(self.axes.xaxis, self.fields[0])

    def _rows(self) -> Iterator[tuple[str, list[Floats], Floats]]:
        for part, rows in self.parts.items():
            places = [self.subject.places(field, rows) for field in self.fields]
            yield part, places, self.subject.actual(rows)[:, self.index]

    def _key(self) -> None:
        names = list(map(label, self.target.classes))
        if len(names) <= len(PALETTE):
            dots = [Line2D([], [], marker="o", linestyle="", color=c) for c in PALETTE]
            legend(self.canvas, dots[: len(names)], names)

    def line(self) -> tuple[str, str]:
        axes, classes, last = self.axes, self.target.classes, self.stages[-1].answers[self.index]
        shown = [1] if len(classes) == 2 else list(range(len(classes) or 1))
        dots = []
        for part, (x,), actual in self._rows():
            tint: Any = GREY if part == "train" else ORANGE
            if classes:  # a row of the second of two classes stands at 1, as do all of more
                tint = [colour(int(each)) for each in actual]
                actual = actual if len(classes) == 2 else np.full(len(x), -0.06)
            dots.append(axes.scatter(x, actual, s=14, c=tint, alpha=0.8, linewidths=0))
        for number, stage in reversed(list(enumerate(self.stages))):
            curves = levels(stage.answers[self.index])
            for each in shown:
                (line,) = axes.plot(self.places[0], curves[:, each], color=colour(each))
                frame(line, number)
            axes.set_ylim(axes.get_ylim())  # the finished curve sets the scale
        axes.set_ylabel(level_name(self.target, last))
        axes.grid()
        if classes:
            self._key()
        else:
            names = ["network", *map(label, self.parts)]
            legend(self.canvas, [Line2D([], [], color=BLUE), *dots], names)
        return "Fitted curve", "The network's answer for every value of its input."

    def plane(self) -> tuple[str, str]:
        axes, (x, y), classes = self.axes, self.places, self.target.classes
        last = self.stages[-1].answers[self.index].value
        scale = Normalize(last.min(), last.max())
        for number, stage in enumerate(self.stages):
            image = self._paint(axes, stage.answers[self.index], scale)
            frame(axes.add_collection(self._boundaries(stage.nets), autolim=False), number)
            for artist in image:
                frame(artist, number)
        size, holds_out = np.clip(3500 / len(self.subject.table), 9, 90), len(self.parts) > 1
        look: dict[str, Any] = {"edgecolors": "white", "linewidths": size / 90 + 0.3}
        look |= {} if classes else {"norm": scale}
        for part, (across, up), actual in self._rows():
            tints = [colour(int(each)) for each in actual] if classes else actual
            shape, area = ("o", size) if part == "train" or not holds_out else ("^", 1.5 * size)
            dots = axes.scatter(across, up, s=area, c=tints, marker=shape, zorder=4, **look)
        mark_axis(axes.yaxis, self.fields[1])
        axes.set(xlim=(x[0], x[-1]), ylim=(y[0], y[-1]))
        if classes:
            self._key()
        else:
            self.canvas.colorbar(dots, shrink=0.8, label=label(self.target.name))
        caption = f"Dots are the rows{'; triangles were held out' if holds_out else ''}."
        if self.stages[-1].nets.size:
            layer = label(self.subject.model.network.dense[0].name)
            caption += f" Each dashed line is the boundary of a unit in {layer}."
        return "Decision regions" if classes else "Fitted surface", caption

    def _paint(self, axes: Axes, answer: Answer, scale: Normalize) -> list[Any]:
        """Paints the answers. A class deepens with the confidence, and a line runs round it."""
        x, y = self.places
        place: dict[str, Any] = {"extent": (x[0], x[-1], y[0], y[-1]), "origin": "lower"}
        # Without interpolation the browser gets the small image, which it enlarges smoothly.
        place |= {"aspect": "auto", "interpolation": "none"}
        if answer.strengths is None or answer.confidence is None:
            return [axes.imshow(answer.value.reshape(GRID, GRID), norm=scale, alpha=0.8, **place)]
        tints = np.array([*map(to_rgb, map(colour, range(len(self.target.classes)))), (1, 1, 1)])
        depth = 0.1 + 0.3 * np.clip(answer.confidence, 0, 1)[:, None]
        pixels = 1 - depth * (1 - tints[answer.value.astype(int)])
        winners = np.unique(answer.value[answer.value >= 0]).astype(int)
        leads = [
            answer.strengths[:, each] - np.delete(answer.strengths, each, 1).max(axis=1)
            for each in winners[1:]
        ]
        if self.target.decision:
            leads = [np.where(answer.value == 1, answer.confidence, -answer.confidence)]
        borders = LineCollection(self._zeros(leads), color=INK, linewidth=1.2, zorder=3)
        image = axes.imshow(np.nan_to_num(pixels).reshape(GRID, GRID, 3), **place)
        return [image, axes.add_collection(borders, autolim=False)]

    def _boundaries(self, nets: Floats) -> LineCollection:
        look: dict[str, Any] = (
            {"linewidth": 1.3} if nets.shape[1] <= 8 else {"linewidth": 0.6, "alpha": 0.5}
        )
        return LineCollection(self._zeros(nets.T), color=PURPLE, linestyle="--", zorder=3.5, **look)

    def _zeros(self, fields: Any) -> list[Any]:
        """The lines along which each field over the grid is zero."""
        x, y = self.places
        contours = (contour_generator(x, y, each.reshape(GRID, GRID)) for each in fields)
        return [_straightened(line) for contour in contours for line in contour.lines(0)]


def _straightened(line: Any) -> Any:
    """Leaves only the ends of a line that is straight."""
    steps = np.diff(line, axis=0)
    chord = line[-1] - line[0]
    across, along = steps[:, 0] * chord[1], steps[:, 1] * chord[0]
    is_straight = np.any(line[0] != line[-1]) and np.allclose(across, along, rtol=1e-4, atol=0)
    return line[[0, -1]] if is_straight else line
