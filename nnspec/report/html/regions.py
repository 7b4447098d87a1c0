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
from nnspec.engines.runner import Runner
from nnspec.model import Answer, Committee, Model
from nnspec.report.candidates import settings_of
from nnspec.report.html.canvas import (
    BLUE,
    INK,
    MOST_VECTOR_POINTS,
    ORANGE,
    SLATE,
    Plot,
    class_key,
    colour,
    frame,
    legend,
    line_look,
    mark_axis,
    marker,
    new_axes,
)
from nnspec.report.html.stages import MOST_FRAMES
from nnspec.report.html.subject import Subject
from nnspec.report.plotted import (
    axis_ends,
    can_be_drawn_whole,
    curved_classes,
    level_name,
    levels,
    table_at,
)
from nnspec.report.tables import label
from nnspec.table import Table

GRID, LINE = 96, 300  # points along each axis
MOST_BOUNDARIES = 64
WORK = 2e10  # multiplications that the frames may take


@dataclass(frozen=True, eq=False)
class Frame:
    """The model at one epoch, over the whole grid."""

    answers: Sequence[Answer]
    nets: Floats  # of the first dense hidden layer


def is_drawn_whole(subject: Subject) -> bool:
    return can_be_drawn_whole(subject.model.encoding) and not subject.is_autoencoder


def regions(subject: Subject) -> Iterator[Plot]:
    fields = subject.model.encoding.fields
    if not is_drawn_whole(subject):
        return
    parts = {part: subject.sample(MOST_VECTOR_POINTS, part) for part in subject.rows}
    rows = np.concatenate(list(parts.values()))
    count = GRID if len(fields) == 2 else LINE
    axes = [np.linspace(*axis_ends(each, subject.places(each, rows)), count) for each in fields]
    points = table_at(fields, np.meshgrid(*axes))
    affordable = WORK / (len(points) * subject.model.network.weight_count)
    slider, committees = subject.stages(int(np.clip(affordable, 4, MOST_FRAMES)))
    stages = [_stage(subject.model, committee, points) for committee in committees]
    for index, target in subject.targets[:3]:
        scene = _Scene(subject, index, target, axes, stages, slider.start if slider else 0, parts)
        title, caption = scene.plane() if len(fields) == 2 else scene.line()
        if len(subject.model.committee.members) > 1 and slider:
            caption += " The slider follows one member, and shows the committee at the kept epoch."
        if subject.result and subject.result.blended and slider:
            first = settings_of(subject.result.blended[0])
            caption += f" The epochs are those of {first}; the other candidates keep in step."
        of = f": {label(target.name)}" if len(subject.targets) > 1 else ""
        yield Plot(title + of, caption, scene.canvas, slider=slider, is_smooth=True)


def _stage(model: Model, committee: Committee, points: Table) -> Frame:
    network, encoding, nets = model.network, model.encoding, np.empty((len(points), 0))
    if len(network.dense) > 1 and len(model.committee.members) == 1:
        first = Runner({"net": model.graph.layers[network.dense[0].name].net})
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
        kept: int,  # the stage of the finished model
        parts: dict[str, Indexes],
    ) -> None:
        self.subject, self.index, self.target = subject, index, target
        self.places, self.stages, self.kept, self.parts = places, stages, kept, parts
        self.fields = subject.model.encoding.fields
        self.canvas, self.axes = new_axes(size=(4.3, 3.9 if len(places) == 2 else 3.2))
        mark_axis(self.axes.xaxis, self.fields[0])

    def _rows(self) -> Iterator[tuple[bool, list[Floats], Floats]]:
        """Whether some rows were held out, their places and their actual values."""
        for part, rows in self.parts.items():
            places = [self.subject.places(field, rows) for field in self.fields]
            is_held_out = part != "train" and len(self.parts) > 1
            yield is_held_out, places, self.subject.actual(rows)[:, self.index]

    def _class_dots(self, x: Floats, y: Floats, actual: Floats, size: float, hollow: bool) -> None:
        for each in np.unique(actual).astype(int).tolist():
            face, edge = ("white", colour(each)) if hollow else (colour(each), "white")
            look: dict[str, Any] = {"mfc": face, "mec": edge, "mew": 0.9 if hollow else size / 14}
            look |= {"marker": marker(each), "ms": 0.8 * size if hollow else size}
            self.axes.plot(x[actual == each], y[actual == each], ls="", zorder=4, **look)

    def line(self) -> tuple[str, str]:
        axes, classes = self.axes, self.target.classes
        shown = curved_classes(self.target)
        key: dict[str, Any] = {"network": Line2D([], [], color=BLUE)}
        for is_held_out, (x,), actual in self._rows():
            if classes:  # of two classes, the rows of the one that the curve follows stand at 1
                heights = (
                    1.0 * (actual == shown[0]) if len(classes) == 2 else np.full(len(x), -0.06)
                )
                self._class_dots(x, heights, actual, 5, is_held_out)
            elif is_held_out:
                key["held out"] = axes.plot(
                    x, actual, "o", ms=3.5, mfc="none", mec=ORANGE, mew=0.8
                )[0]
            else:
                name = "training rows" if self.subject.result else "rows"
                key[name] = axes.plot(x, actual, "o", ms=4.5, color=INK, mew=0, zorder=3.5)[0]
        for number in sorted(range(len(self.stages)), key=lambda each: each != self.kept):
            curves = levels(self.stages[number].answers[self.index])
            for each in shown:
                look = line_look(each) if len(shown) > 1 else {"color": colour(each)}
                frame(axes.plot(self.places[0], curves[:, each], lw=2, zorder=3, **look)[0], number)
            axes.set_ylim(axes.get_ylim())  # the finished curve sets the scale
        axes.set_ylabel(level_name(self.target, self.stages[self.kept].answers[self.index]))
        axes.grid()
        if classes:
            class_key(self.canvas, classes)
        else:
            legend(self.canvas, list(key.values()), list(key))
        return "Fitted curve", "The network's answer for every value of its input."

    def plane(self) -> tuple[str, str]:
        axes, (x, y), classes = self.axes, self.places, self.target.classes
        last = self.stages[self.kept].answers[self.index].value
        scale = Normalize(last.min(), last.max())
        for number, stage in enumerate(self.stages):
            image = self._paint(axes, stage.answers[self.index], scale)
            frame(axes.add_collection(self._boundaries(stage.nets), autolim=False), number)
            for artist in image:
                frame(artist, number)
        area = float(np.clip(7000 / len(self.subject.table), 12, 130))
        for is_held_out, (across, up), actual in self._rows():
            if classes:
                self._class_dots(across, up, actual, area**0.5, is_held_out)
                continue
            look: dict[str, Any] = {"edgecolors": "white", "linewidths": area / 130 + 0.3}
            look |= {"marker": "^" if is_held_out else "o", "norm": scale, "zorder": 4}
            dots = axes.scatter(across, up, s=area, c=actual, **look)
        mark_axis(axes.yaxis, self.fields[1])
        axes.set(xlim=(x[0], x[-1]), ylim=(y[0], y[-1]))
        if classes:
            class_key(self.canvas, classes)
        else:
            self.canvas.colorbar(dots, shrink=0.8, label=label(self.target.name))
        held_out = f"; {'hollow ones' if classes else 'triangles'} were held out"
        caption = f"Dots are the rows{held_out if len(self.parts) > 1 else ''}."
        if self.stages[self.kept].nets.size:
            layer = label(self.subject.model.network.dense[0].name)
            caption += f" Each dashed line is where the net input of a unit in {layer} is 0."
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
            {"linewidth": 1.3} if nets.shape[1] <= 4 else {"linewidth": 0.7, "alpha": 0.6}
        )
        return LineCollection(self._zeros(nets.T), color=SLATE, linestyle="--", zorder=3.5, **look)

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
