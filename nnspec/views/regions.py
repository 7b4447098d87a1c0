"""A model of one or two inputs, drawn whole: a fitted curve, a surface or decision regions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.encoding import Encoding, Field, Output
from nnspec.engines.runner import Runner
from nnspec.model import Answer
from nnspec.model.baselines import actual_values_at
from nnspec.network.committee import Committee
from nnspec.table import Table
from nnspec.views import plots
from nnspec.views.inputs import (
    find_axis_positions,
    make_column_from_positions,
    make_input_axis,
    sample_rows,
)
from nnspec.views.plots import Axis, Curve, Curves, Dots, Limits, Mark, Plot, Raster, xy
from nnspec.views.subject import Subject
from nnspec.views.summary import name_candidate
from nnspec.views.text import label

GRID, LINE = 96, 300  # points along each axis of a plane, and along a curve
MOST_ROWS = 1000  # of each part
MOST_CURVES, MOST_BOUNDARIES = 10, 64
WORK = 5e9  # multiplications that the frames may take


def fits_in_one_plot(encoding: Encoding) -> bool:
    """Tells whether a model has at most two inputs, so that one plot shows all its answers."""
    has_empty_axis = any(x.kind == "category" and not x.categories for x in encoding.fields)
    return len(encoding.fields) <= 2 and not encoding.windows and not has_empty_axis


@dataclass(frozen=True, eq=False)
class InputSpace:
    """The axes of a model's one or two inputs, and where some of its rows lie on them."""

    fields: Sequence[Field]
    limits: Sequence[Limits]
    places: Floats  # rows × fields
    actual: Floats  # rows × targets
    is_held_out: Array

    @classmethod
    def from_sampled_rows(
        cls, encoding: Encoding, table: Table, parts: Mapping[str, Indexes]
    ) -> Self:
        """Builds the input space from a sample of each part's rows, with axes that span them."""
        samples = {part: sample_rows(rows, MOST_ROWS) for part, rows in parts.items()}
        rows, fields = np.concatenate(list(samples.values())), encoding.fields
        places = [find_axis_positions(field, table, rows) for field in fields]
        is_held_out = ~np.isin(rows, samples.get("train", rows))
        limits = list(map(_choose_axis_limits, fields, places))
        actual = actual_values_at(encoding, table, rows)
        return cls(fields, limits, np.column_stack(places), actual, is_held_out)

    @property
    def has_two_inputs(self) -> bool:
        return len(self.fields) == 2

    def make_evenly_spaced_inputs(self, count: int) -> list[Floats]:
        """Returns `count` evenly spaced values along each input's axis."""
        return [np.linspace(*limits, count) for limits in self.limits]

    def grid(self, count: int) -> Table:
        """Returns a table of grid points, `count` along each axis, the first varying fastest."""
        places = (axis.ravel() for axis in np.meshgrid(*self.make_evenly_spaced_inputs(count)))
        columns = tuple(map(make_column_from_positions, self.fields, places))
        return Table(columns, columns[0].places)


def _choose_axis_limits(field: Field, places: Floats) -> Limits:
    if field.kind == "category":
        return -0.49, len(field.categories) - 0.51
    known = np.append(places, [field.low, field.high])
    return plots.find_padded_axis_limits(known, 0.25 if len(places) <= 16 else 0.06)


def choose_classes_to_plot(target: Output) -> list[int]:
    """Returns the indexes of the classes to draw curves for. Of two classes, only one is drawn."""
    if len(target.classes) != 2:
        return list(range(len(target.classes) or 1))
    return [target.positive if target.is_sought and target.positive is not None else 1]


def get_predicted_y_values(answer: Answer) -> Floats:
    """Returns the y values to plot for an answer, as rows × curves.

    They are its probabilities if it has any, else its class strengths, else its predictions.
    """
    options = (answer.probabilities, answer.strengths, answer.value[:, None])
    return next(heights for heights in options if heights is not None)


def make_y_axis_title(target: Output, answer: Answer) -> str:
    """Returns the y-axis title for a target's curves, such as "probability of yes"."""
    if not target.classes:
        return label(target.name)
    whose = f" of {label(target.classes[choose_classes_to_plot(target)[0]])}"
    return ("probability" if answer.extremes else "strength") + whose * (len(target.classes) == 2)


def get_actual_y_values(target: Output, actual: Floats) -> Floats:
    """Returns the y value at which to plot each data row: its number, or 0 or 1 for a class."""
    if len(target.classes) == 2:
        return np.asarray(actual == choose_classes_to_plot(target)[0], float)
    return np.full(len(actual), -0.05) if target.classes else actual


def plot_input_space(subject: Subject) -> Iterator[Plot]:
    """Yields each target's fitted curve, surface or decision regions, for one or two inputs."""
    model, result = subject.model, subject.result
    if subject.is_autoencoder or not fits_in_one_plot(model.encoding):
        return
    space = InputSpace.from_sampled_rows(model.encoding, subject.table, subject.rows)
    grid = space.grid(GRID if space.has_two_inputs else LINE)
    affordable = WORK / (len(grid) * model.network.weight_count)
    slider, committees = subject.make_epoch_slider_and_weights(int(np.clip(affordable, 4, 40)))
    answers = [replace(model, committee=committee).answers(grid) for committee in committees]
    boundaries, remarks = list(_draw_hidden_unit_boundaries(subject, space, grid, committees)), ""
    if boundaries:
        layer = label(model.network.dense[0].name)
        remarks += f" Each dashed line is where the net input of a unit in {layer} is 0."
    on_slider = ""
    if len(model.committee.members) > 1 and slider:
        on_slider += " The slider follows one member, and shows the committee at the kept epoch."
    if result and result.blended and slider:
        first = name_candidate(result.blended[0])
        on_slider += f" The epochs are those of {first}; the other candidates keep in step."
    for index, target in subject.targets[:3]:
        frames, kept = [frame[index] for frame in answers], slider.start if slider else 0
        actual = space.actual[:, index]
        if space.has_two_inputs:
            plot = _plot_over_two_inputs(space, target, actual, frames, kept, boundaries)
        else:
            plot = _plot_fitted_curve(space, target, actual, frames, kept)
        title = subject.add_target_to_title(plot.title, target)
        caption = plot.caption + remarks
        yield replace(plot, title=title, caption=caption, slider=slider, slider_caption=on_slider)


def _plot_fitted_curve(
    space: InputSpace, target: Output, actual: Floats, frames: list[Answer], kept: int
) -> Plot:
    [x], shown = space.make_evenly_spaced_inputs(LINE), choose_classes_to_plot(target)[:MOST_CURVES]
    rows, held_out = xy(space.places[:, 0], get_actual_y_values(target, actual)), space.is_held_out
    marks: list[Mark] = []  # the curves come first, or a crowd of rows would hide them
    if target.classes:
        behind = [*_make_class_dots(target, rows, actual, held_out, 5)]
    else:
        name = "training rows" if held_out.any() else "rows"
        behind = [Dots(rows[~held_out], 4.5, name=name, colour=plots.INK)]
        hollow: dict[str, Any] = {"colour": "none", "outline": plots.ORANGE, "name": "held out"}
        behind += [Dots(rows[held_out], 3.5, **hollow)] if held_out.any() else []
    for frame, heights in enumerate(map(get_predicted_y_values, frames)):
        for n in shown:
            style = (
                plots.get_series_line_style(n)
                if shown[1:]
                else {"colour": plots.get_series_colour(n)}
            )
            name = "network" if frame == kept and not target.classes else ""
            marks.append(Curve(xy(x, heights[:, n]), 2, name=name, frame=frame, **style))
    seen = np.append(
        rows[:, 1], get_predicted_y_values(frames[kept])[:, shown]
    )  # the finished curve alone
    y = Axis(
        make_y_axis_title(target, frames[kept]), plots.find_padded_axis_limits(seen), has_grid=True
    )
    caption = "The network's answer for every value of its input."
    return Plot(
        "regions", "Fitted curve", caption, [*marks, *behind], make_input_axis(space.fields[0]), y
    )


def _plot_over_two_inputs(
    space: InputSpace,
    target: Output,
    actual: Floats,
    frames: list[Answer],
    kept: int,
    boundaries: list[Curves],
) -> Plot:
    size, held_out = float(np.clip(7000 / len(actual), 12, 130)) ** 0.5, space.is_held_out
    image: dict[str, Any] = {"extent": (*space.limits[0], *space.limits[1]), "is_smooth": True}
    if target.classes:
        marks: list[Mark] = [*_make_class_dots(target, space.places, actual, held_out, size)]
        marks += boundaries
        for frame, answer in enumerate(frames):
            borders = _find_zero_contours(space, _measure_class_margins(target, answer))
            marks.append(Curves(borders, 1.2, colour=plots.INK, frame=frame))
            marks.append(
                Raster(
                    _reshape_grid_to_image(_colour_by_predicted_class(target, answer)),
                    frame=frame,
                    **image,
                )
            )
    else:
        limits = frames[kept].value.min(), frames[kept].value.max()
        groups = {"^": held_out, "o": ~held_out}.items()
        marks = [Dots(space.places[x], size, k, plots.WHITE, actual[x], limits) for k, x in groups]
        marks += boundaries
        for frame, answer in enumerate(frames):
            image |= {"key": label(target.name) if frame == kept else None, "frame": frame}
            marks.append(
                Raster(
                    _reshape_grid_to_image(answer.value), "viridis", limits, opacity=0.8, **image
                )
            )
    others = f"; {'hollow ones' if target.classes else 'triangles'} were held out"
    caption = f"Dots are the rows{others if held_out.any() else ''}."
    x, y = map(make_input_axis, space.fields, space.limits, (False, False))
    title = "Decision regions" if target.classes else "Fitted surface"
    return Plot("regions", title, caption, marks, x, y, (4.3, 3.9))


def _make_class_dots(
    target: Output, points: Floats, actual: Floats, held_out: Array, size: float
) -> Iterator[Dots]:
    """Yields the classes' legend, hollow dots for held-out rows, and solid ones for the rest."""
    yield from plots.make_class_legend(target.classes)
    for dots in plots.make_dots_by_class(points[held_out], actual[held_out], 0.8 * size):
        yield replace(dots, colour=plots.WHITE, outline=dots.colour)
    yield from plots.make_dots_by_class(
        points[~held_out], actual[~held_out], size, outline=plots.WHITE
    )


def _reshape_grid_to_image(values: Floats) -> Floats:
    return values.reshape(GRID, GRID, *values.shape[1:])[::-1]


def _colour_by_predicted_class(target: Output, answer: Answer) -> Floats:
    """Returns each point's red, green and blue: its class's colour, deeper with the confidence."""
    assert answer.confidence is not None
    colours = [*map(plots.get_series_colour, range(len(target.classes))), plots.WHITE]
    tints = np.array([list(bytes.fromhex(colour[1:])) for colour in colours]) / 255
    depth = 0.1 + 0.3 * np.clip(answer.confidence, 0, 1)[:, None]
    return np.asarray(np.nan_to_num(1 - depth * (1 - tints[answer.value.astype(int)])))


def _measure_class_margins(target: Output, answer: Answer) -> list[Floats]:
    """Returns, for each predicted class but the first, its lead over the best other class."""
    assert answer.strengths is not None and answer.confidence is not None
    if target.decision:
        return [np.where(answer.value == 1, answer.confidence, -answer.confidence)]
    winners, strengths = np.unique(answer.value[answer.value >= 0]).astype(int), answer.strengths
    second, top = np.sort(strengths, axis=1)[:, -2:].T if winners[1:].size else (0, 0)
    return [strengths[:, n] - np.where(strengths[:, n] == top, second, top) for n in winners[1:]]


def _draw_hidden_unit_boundaries(
    subject: Subject, space: InputSpace, grid: Table, committees: list[Committee]
) -> Iterator[Curves]:
    """Yields, for each committee, the lines where the first hidden units' net inputs are 0."""
    model = subject.model
    if not space.has_two_inputs or len(model.network.dense) < 2 or len(model.committee.members) > 1:
        return
    runner = Runner({"net": model.graph.layers[model.network.dense[0].name].net})
    raw = model.encoding.raw.read(grid, None)
    for frame, committee in enumerate(committees):
        nets = runner(raw, None, committee.weights)["net"][:MOST_BOUNDARIES]
        width, opacity = (1.3, 1.0) if len(nets) <= 4 else (0.7, 0.6)
        lines = _find_zero_contours(space, nets)
        yield Curves(lines, width, plots.DASHED, colour=plots.SLATE, opacity=opacity, frame=frame)


def _find_zero_contours(space: InputSpace, surfaces: Iterable[Floats]) -> list[Floats]:
    from contourpy import contour_generator  # comes with matplotlib, which the live page may lack

    x, y = space.make_evenly_spaced_inputs(GRID)
    contours = (contour_generator(x, y, surface.reshape(GRID, GRID)) for surface in surfaces)
    return [_simplify_straight_line(line) for contour in contours for line in contour.lines(0)]


def _simplify_straight_line(line: Any) -> Any:
    steps, chord = np.diff(line, axis=0), line[-1] - line[0]
    across, along = steps[:, 0] * chord[1], steps[:, 1] * chord[0]
    is_straight = np.any(line[0] != line[-1]) and np.allclose(across, along, rtol=1e-4, atol=0)
    return line[[0, -1]] if is_straight else line
