"""The main pictures. Each has what stays through a run, and a `frame` for any weights."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding import Field, Units
from nnspec.engines.runner import Runner
from nnspec.graph.evaluation import Columns
from nnspec.model import Answer
from nnspec.model.answers import answer_outputs, read_answers
from nnspec.model.baselines import actual_values_at
from nnspec.network import Layer
from nnspec.play.packing import floats, shades
from nnspec.report import plotted
from nnspec.report.plotted import TrainingSample, sample_of
from nnspec.report.tables import label
from nnspec.table import Places
from nnspec.table.numerals import spell
from nnspec.training.live import LiveRun

GRID, FEWEST_CELLS, LINE = 100, 24, 240  # points along each axis
MULTIPLICATIONS = 5e7  # that a frame's grid may take
MOST_POINTS, MOST_CURVES, MOST_IMAGES = 1000, 10, 24
SURFACE_GRID, SEARCH_GRID = 72, 25

Ends = list[tuple[float, float]]  # of each axis
Json = dict[str, Any]


class Answering:
    """One target's answers for some fixed examples, at any weights."""

    def __init__(
        self, run: LiveRun, target: int, inputs: Units, columns: Mapping[str, Columns]
    ) -> None:
        self._decoded = replace(run.setup.graph, inputs=inputs).decoded[target : target + 1]
        self._runner, self._columns = Runner(answer_outputs(self._decoded)), columns

    @classmethod
    def of_rows(cls, run: LiveRun, target: int, examples: Indexes) -> Self:
        return cls(run, target, run.setup.inputs, run.setup.examples.columns_at(examples))

    def __call__(self, weights: Floats) -> Answer:
        found = self._runner(self._columns, None, weights)
        return read_answers(found, self._decoded)[0]


class WholeModel:
    """The answers over all of one input, as a curve, or over two, as regions."""

    def __init__(self, run: LiveRun, target: int, earlier: "WholeModel | None") -> None:
        encoding, self._table = run.setup.encoding, run.source.table
        self.fields, self.target = encoding.fields, encoding.targets[target]
        parts = {k: sample_of(rows, MOST_POINTS) for k, rows in run.parts.items()}
        rows = np.concatenate(list(parts.values()))
        self._held_out, self._places = (
            np.arange(len(rows)) >= len(parts["train"]),
            self.places(rows),
        )
        self._actual = actual_values_at(encoding, self._table, rows)[:, target]
        self.ends = [
            plotted.axis_ends(*each) for each in zip(self.fields, self._places, strict=True)
        ]
        low, high = float(np.nanmin(self._actual)), float(np.nanmax(self._actual))
        margin = 0.15 * (high - low) or abs(low) or 1
        self.range = (-0.1, 1.1) if self.target.classes else (low - margin, high + margin)
        if earlier and self._fits_within(earlier):
            self.ends, self.range = earlier.ends, earlier.range
        affordable = int(np.sqrt(MULTIPLICATIONS / run.setup.task.network.weight_count))
        self._count = int(np.clip(affordable, FEWEST_CELLS, GRID)) if self.is_plane else LINE
        self._answering = Answering(run, target, encoding.units, self.grid(run, self._count))

    @staticmethod
    def suits(run: LiveRun) -> bool:
        fields = run.setup.encoding.fields
        is_listed = len(fields) == 1 and fields[0].kind == "category"
        return plotted.can_be_drawn_whole(run.setup.encoding) and not is_listed

    @property
    def is_plane(self) -> bool:
        return len(self.fields) == 2

    def places(self, rows: Indexes) -> list[Floats]:
        return [plotted.places_on(field, self._table, rows) for field in self.fields]

    def grid(self, run: LiveRun, count: int) -> dict[str, Columns]:
        """The raw columns of evenly spaced points, with the first input changing fastest."""
        axes = np.meshgrid(*(np.linspace(*each, count) for each in self.ends))
        return dict(run.setup.encoding.raw.read(plotted.table_at(self.fields, axes), None))

    def cells_at(self, x: float, y: float, number: int) -> dict[str, str]:
        """The row that a click means: of the class with this number, or on a curve of height y."""
        cells = {}
        for field, place, ends in zip(self.fields, (x, y), self.ends, strict=False):
            nearest = plotted.column_at(
                field, np.array([_rounded(place, ends)]), Places.within("", np.zeros(1, int))
            )
            cells[field.name] = nearest.texts()[0]
        classes = self.target.classes
        actual = classes[number % len(classes)] if classes else spell(_rounded(y, self.range))
        return cells | {self.target.name: actual}

    def described(self) -> Json:
        return {
            "axes": [_axis(*each) for each in zip(self.fields, self.ends, strict=True)],
            "range": self.range,
            "count": self._count,
            "places": list(map(floats, self._places)),
            "actual": floats(self._actual),
            "heldOut": shades(self._held_out),
            "curves": self._curves,
        }

    def frame(self, weights: Floats) -> Json:
        answer = self._answering(weights)
        if not self.is_plane:
            level = plotted.level_name(self.target, answer)
            return {"curves": floats(plotted.levels(answer)[:, self._curves].T), "level": level}
        if answer.confidence is None:
            return {"values": shades(2 * (answer.value - self.range[0]) / np.ptp(self.range) - 1)}
        return {"classes": floats(answer.value), "confidence": floats(answer.confidence)}

    @property
    def _curves(self) -> list[int]:
        """The classes that a curve is drawn for, or 0 for a number."""
        return plotted.curved_classes(self.target)[:MOST_CURVES]

    def _fits_within(self, earlier: "WholeModel") -> bool:
        """Whether the earlier axes still suit, so that adding a point does not move the others."""

        def suits(places: Floats, ends: tuple[float, float]) -> bool:
            low, high = np.nanmin(places), np.nanmax(places)
            return bool(ends[0] <= low <= high <= ends[1] and high - low > 0.5 * np.ptp(ends))

        def names(picture: WholeModel) -> list[object]:
            return [(x.name, x.categories) for x in picture.fields] + [picture.target.name]

        if names(self) != names(earlier) or bool(self.target.classes) != bool(
            earlier.target.classes
        ):
            return False
        holds_target = self.target.classes or suits(self._actual, earlier.range)
        return bool(holds_target) and all(map(suits, self._places, earlier.ends))


def _rounded(place: float, ends: tuple[float, float]) -> float:
    """To as many digits as a click on this axis can mean."""
    return round(place, 2 - math.floor(math.log10(ends[1] - ends[0])))


def _axis(field: Field, ends: tuple[float, float]) -> Json:
    categories = list(map(label, field.categories)) if field.kind == "category" else None
    is_date = field.kind == "number" and field.style.is_date
    return {"name": label(field.name), "ends": ends, "categories": categories, "dates": is_date}


class Surface:
    """The training loss over the two free weights."""

    def __init__(self, run: LiveRun, sample: TrainingSample, earlier: "Surface | None") -> None:
        self._sample, self._weights = sample, run.first_weights
        self.places: list[int] = np.flatnonzero(run.setup.task.free).tolist()
        setup, start = run.setup, run.first_weights[self.places].astype(np.float64)
        self.names = [
            plotted.weight_name(setup.encoding, setup.task.network, x) for x in self.places
        ]
        is_kept = earlier and self._fits_within(earlier, start)
        self.ends: Ends = earlier.ends if earlier and is_kept else self._ends_round(start)

    def described(self) -> Json:
        axes = [
            {"name": name, "ends": ends} for name, ends in zip(self.names, self.ends, strict=True)
        ]
        losses = floats(self._over(self.ends, SURFACE_GRID))
        return {"axes": axes, "places": self.places, "count": SURFACE_GRID, "losses": losses}

    def _fits_within(self, earlier: "Surface", start: Floats) -> bool:
        """Whether the earlier picture is of the same surface, and holds this start."""
        low, high = np.transpose(earlier.ends)
        if earlier.names != self.names or not ((low <= start) & (start <= high)).all():
            return False
        return np.array_equal(earlier._over(earlier.ends, 3), self._over(earlier.ends, 3))

    def _ends_round(self, start: Floats) -> Ends:
        """Axes that hold the start and a low point, with a margin."""
        corners = np.array([start, self._search(start)])
        reach = np.maximum(np.ptp(corners, axis=0), max(0.5 * np.ptp(corners, axis=0).max(), 0.5))
        low, high = corners.min(axis=0) - 0.4 * reach, corners.max(axis=0) + 0.4 * reach
        return list(zip(low.tolist(), high.tolist(), strict=True))

    def _over(self, ends: Ends, count: int) -> Floats:
        return self._sample.losses_over(self._weights, *(np.linspace(*x, count) for x in ends))

    def _search(self, start: Floats) -> Floats:
        """A low point, from grids that widen while that pays, and then close in."""

        def lowest(centre: Floats, reach: float) -> tuple[float, Floats]:
            losses = np.nan_to_num(
                self._over([(x - reach, x + reach) for x in centre], SEARCH_GRID), nan=np.inf
            )
            up, across = np.unravel_index(losses.argmin(), losses.shape)
            return losses.min(), centre + np.linspace(-reach, reach, SEARCH_GRID)[[across, up]]

        reaches = 4.0 ** np.arange(7)
        found = [lowest(start, reach) for reach in reaches]
        # On a plateau, further and further is ever so slightly lower.
        least, gain = min(loss for loss, _ in found), np.ptp([loss for loss, _ in found])
        number = next((n for n, (x, _) in enumerate(found) if x <= least + 0.01 * gain), 0)
        return lowest(found[number][1], reaches[number] / 4)[1]


class Agreement:
    """A number's predictions against its actual values."""

    def __init__(self, run: LiveRun, target: int) -> None:
        examples = sample_of(run.setup.examples.of_rows(run.parts[run.judged_part]), MOST_POINTS)
        self._actual = run.setup.examples.actual[examples, target]
        self._answering = Answering.of_rows(run, target, examples)

    def described(self) -> Json:
        return {"actual": floats(self._actual)}

    def frame(self, weights: Floats) -> Json:
        return {"predicted": floats(self._answering(weights).value)}


class Images:
    """Some rows as images, with their answers, and the weights of the units that read them."""

    def __init__(self, run: LiveRun, target: int, width: int) -> None:
        self._run, self.width = run, width
        self._rows = sample_of(run.parts[run.judged_part], MOST_IMAGES)
        self._actual = run.setup.examples.actual[self._rows, target]
        self._answering = Answering.of_rows(run, target, self._rows)
        self.filters = plotted.image_weights(run.setup.encoding, run.setup.task.network)

    def pixels(self, rows: Indexes) -> Floats:
        """From 0 to 1."""
        encoding = self._run.setup.encoding
        low, high = plotted.pixel_range(encoding)
        return (plotted.pixels_of(encoding, self._run.source.table, rows) - low) / (high - low or 1)

    def described(self) -> Json:
        return {
            "width": self.width,
            "size": len(self._run.setup.encoding.fields),
            "pixels": shades(self.pixels(self._rows)),
            "actual": floats(self._actual),
            "ofUnits": bool(self.filters and isinstance(self.filters.layer, Layer)),
            "layer": self.filters and label(self.filters.layer.name),
        }

    def frame(self, weights: Floats) -> Json:
        filters = self.filters.pictures(weights) if self.filters else np.empty((0, 1))
        predicted = floats(self._answering(weights).value)
        return {"predicted": predicted, "filters": shades(filters)}
