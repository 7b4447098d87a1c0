"""The pictures, packed for the page. Each has a fixed part, and a frame for any weights."""

import math
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding import Units
from nnspec.engines.runner import Runner
from nnspec.graph.builder import part
from nnspec.graph.evaluation import Columns, example_count
from nnspec.model import Answer
from nnspec.model.answers import answer_outputs, read_answers
from nnspec.playground.messages import Json
from nnspec.table.numerals import spell
from nnspec.training.live import LiveRun
from nnspec.views import regions
from nnspec.views.convolution import MOST_LAYERS, make_feature_map_galleries, make_kernel_gallery
from nnspec.views.galleries import Gallery
from nnspec.views.images import ImageWeights
from nnspec.views.inputs import ImageInputs, make_column_from_positions, sample_rows
from nnspec.views.maths import split_subscripts
from nnspec.views.numbering import NumberedDense, Numbering
from nnspec.views.plots import Limits, find_padded_axis_limits
from nnspec.views.regions import InputSpace
from nnspec.views.surface import TrainingSample, choose_contour_levels, find_xy_limits
from nnspec.views.text import label
from nnspec.wording import describe_shape

GRID, FEWEST_CELLS, LINE, SURFACE_GRID = 100, 24, 240, 72  # points along each axis
MOST_WIDENING = 4  # times its first width, that the error surface may gain on each side
MULTIPLICATIONS = 5e7  # that a frame's grid may take
MOST_POINTS, MOST_IMAGES = 1000, 24
MOST_INPUTS, MOST_UNITS = 20, (64, 32, 16, 8)  # that a column shows, as the edges allow
MOST_EDGES = 6000
MOST_CHANNELS, MOST_UNITS_BESIDE_MAPS = 6, 16  # that a column shows, in a convolutional network
THUMBNAIL, THUMBNAIL_ROWS = 24, 48  # points along each axis; rows, where there are no axes


def pack_floats_as_base64(values: Any) -> Json:
    """Returns an array as flat float32 values in base64, which unlike JSON can hold NaN."""
    return {"floats": b64encode(np.asarray(values, "<f4").tobytes()).decode()}


def pack_shades_as_bytes(values: Any) -> Json:
    """Packs values from −1 to 1 as bytes from −127 to 127. NaN is −128."""
    steps = np.where(np.isnan(values), -128, np.rint(127 * np.clip(values, -1, 1)))
    return {"shades": b64encode(steps.astype(np.int8).tobytes()).decode()}


def pack_gallery(gallery: Gallery) -> Json:
    count, height, width, channels = gallery.pictures.shape
    shape = {"count": count, "height": height, "width": width, "channels": channels}
    look = {"scale": gallery.scale, "isSignal": gallery.is_signal, "across": gallery.across}
    return shape | look | {"values": pack_shades_as_bytes(gallery.pictures)}


class LivePredictor:
    """Computes one target's answers for a fixed set of examples, given any weights."""

    def __init__(
        self, run: LiveRun, target: int, inputs: Units, columns: Mapping[str, Columns]
    ) -> None:
        self._decoded = replace(run.setup.graph, inputs=inputs).decoded[target : target + 1]
        self._runner, self._columns = Runner(answer_outputs(self._decoded)), columns
        self._answered = 0  # examples in all frames, which come to repay compiling

    @classmethod
    def of_examples(cls, run: LiveRun, target: int, examples: Indexes) -> Self:
        return cls(run, target, run.setup.inputs, run.setup.examples.transposed_at(examples))

    def __call__(self, weights: Floats) -> Answer:
        self._answered += example_count(self._columns)
        forward = self._runner.bind(weights, job_examples=self._answered)
        return read_answers(forward(self._columns), self._decoded)[0]


class LiveInputSpacePlot:
    """A plot of the network's predictions: a curve over one input, or regions over two."""

    def __init__(self, run: LiveRun, target: int, earlier: "LiveInputSpacePlot | None") -> None:
        """Keeps the `earlier` picture's axes if they fit, so that a new point moves no others."""
        encoding, self.target = run.setup.encoding, run.setup.encoding.targets[target]
        self.space = InputSpace.from_sampled_rows(encoding, run.source.table, run.parts)
        self._actual = self.space.actual[:, target]
        self._range = (
            (-0.1, 1.1) if self.target.classes else find_padded_axis_limits(self._actual, 0.15)
        )
        if earlier and self._can_reuse_axes_of(earlier):
            self.space = replace(self.space, limits=earlier.space.limits)
            self._range = earlier._range
        affordable = int(np.sqrt(MULTIPLICATIONS / run.setup.task.network.weight_count))
        self._count = (
            int(np.clip(affordable, FEWEST_CELLS, GRID)) if self.space.has_two_inputs else LINE
        )
        grid = encoding.raw.read(self.space.grid(self._count), None)
        self._answer = LivePredictor(run, target, encoding.units, grid)
        self._curves = regions.choose_classes_to_plot(self.target)[: regions.MOST_CURVES]

    def find_row_plot_positions(self, places: Floats, actual: Floats) -> Floats:
        """Returns the x and y at which each row is drawn, given its inputs and its actual value."""
        heights = regions.get_actual_y_values(self.target, actual)
        return places if self.space.has_two_inputs else np.column_stack([places, heights])

    def row_from_click(self, x: float, y: float, number: int) -> dict[str, str]:
        """Returns the cells, by column, of the row that a click at (x, y) adds to the data."""
        axes = zip(self.space.fields, (x, y), self.space.limits, strict=False)
        columns = [
            make_column_from_positions(x, np.array([_round_click_coordinate(at, ends)]))
            for x, at, ends in axes
        ]
        classes = self.target.classes
        actual = (
            classes[number % len(classes)]
            if classes
            else spell(_round_click_coordinate(y, self._range))
        )
        return {column.name: column.texts()[0] for column in columns} | {self.target.name: actual}

    def pack(self) -> Json:
        axes = [
            {
                "name": label(field.name),
                "ends": limits,
                "categories": list(map(label, field.labels)) or None,
                "dates": field.kind == "number" and field.style.is_date,
            }
            for field, limits in zip(self.space.fields, self.space.limits, strict=True)
        ]
        return {
            "axes": axes,
            "range": self._range,
            "count": self._count,
            "places": list(
                map(
                    pack_floats_as_base64,
                    self.find_row_plot_positions(self.space.places, self._actual).T,
                )
            ),
            "actual": pack_floats_as_base64(self._actual),
            "heldOut": pack_shades_as_bytes(self.space.is_held_out),
            "curves": self._curves,
        }

    def pack_frame(self, weights: Floats) -> Json:
        answer, (low, high) = self._answer(weights), self._range
        if not self.space.has_two_inputs:
            curves = pack_floats_as_base64(
                regions.get_predicted_y_values(answer)[:, self._curves].T
            )
            return {"curves": curves, "level": regions.make_y_axis_title(self.target, answer)}
        if answer.confidence is None:
            return {"values": pack_shades_as_bytes(2 * (answer.value - low) / (high - low) - 1)}
        return {
            "classes": pack_floats_as_base64(answer.value),
            "confidence": pack_floats_as_base64(answer.confidence),
        }

    def _can_reuse_axes_of(self, earlier: "LiveInputSpacePlot") -> bool:
        def suits(places: Floats, limits: Limits) -> bool:
            low, high = np.nanmin(places), np.nanmax(places)
            return bool(limits[0] <= low <= high <= limits[1] and high - low > 0.5 * np.ptp(limits))

        def identify(picture: LiveInputSpacePlot) -> object:
            axes = [(field.name, field.labels) for field in picture.space.fields]
            return axes, picture.target.name, picture.target.kind

        return (
            identify(self) == identify(earlier)
            and (bool(self.target.classes) or suits(self._actual, earlier._range))
            and all(map(suits, self.space.places.T, earlier.space.limits))
        )


def _round_click_coordinate(place: float, limits: Limits) -> float:
    return round(place, 2 - math.floor(math.log10(limits[1] - limits[0])))


class LiveErrorSurface:
    """The training loss over the values of the two weights that train."""

    def __init__(
        self, run: LiveRun, numbering: Numbering, earlier: "LiveErrorSurface | None"
    ) -> None:
        """Keeps the `earlier` picture's axes, if it is the same surface and holds the start."""
        task, self._run = run.setup.task, run
        self._sample = TrainingSample(task, run.setup.encoding, run.source.table, run.rows.train)
        self._places, start = np.flatnonzero(task.free).tolist(), run.first_weights[task.free]
        self._names = [numbering.weight(place).name for place in self._places]
        self._seen: object = None  # the path, as it was when `widen` last looked
        self._bounds: list[Limits]  # beyond which it is never widened
        if earlier and _are_within(start, earlier._limits):
            self._measure(earlier._limits)
            if self._packed == earlier._packed:
                self._bounds = earlier._bounds
                return
        ends = np.array([start, self._sample.find_low_loss_point(run.first_weights)])
        self._measure(find_xy_limits(ends, 0.4, 0.5))
        self._bounds = find_xy_limits(np.transpose(self._limits), MOST_WIDENING, 0)

    def pack(self) -> Json:
        return self._packed

    def widen(self) -> bool:
        """Widens the axes to hold the path, unless it is far off, and returns whether it did."""
        path = self._run.path
        if self._seen == (seen := (len(path), *path[-1])):
            return False
        self._seen, points = seen, np.array(path)
        if _are_within(points, self._limits) or not _are_within(points, self._bounds):
            return False
        both = np.hstack([self._limits, find_xy_limits(points, 0.15, 0)])
        self._measure([(float(ends.min()), float(ends.max())) for ends in both])
        return True

    def _measure(self, limits: list[Limits]) -> None:
        self._limits: list[Limits] = limits
        losses = self._sample.measure_loss_grid(self._run.first_weights, limits, SURFACE_GRID)
        self._packed: Json = {
            "axes": [{"name": x, "ends": y} for x, y in zip(self._names, limits, strict=True)],
            "places": self._places,
            "count": SURFACE_GRID,
            "losses": pack_floats_as_base64(losses),
            "levels": pack_floats_as_base64(choose_contour_levels(losses)),
        }


def _are_within(points: Floats, limits: list[Limits]) -> bool:
    low, high = np.transpose(limits)
    return bool(((low <= points) & (points <= high)).all())


class LiveScatterPlot:
    """The scatter plot of a numeric target's predictions against its actual values."""

    def __init__(self, run: LiveRun, target: int) -> None:
        examples = sample_rows(run.setup.examples.of_rows(run.parts[run.judged_part]), MOST_POINTS)
        self._actual = run.setup.examples.actual[examples, target]
        self._answer = LivePredictor.of_examples(run, target, examples)

    def pack(self) -> Json:
        return {
            "actual": pack_floats_as_base64(self._actual),
            "ends": find_padded_axis_limits(self._actual, 0.1),
        }

    def pack_frame(self, weights: Floats) -> Json:
        return {"predicted": pack_floats_as_base64(self._answer(weights).value)}


class LiveImages:
    """A picture of sample rows as images, with their predictions and the weights as images."""

    def __init__(self, run: LiveRun, target: int, image: ImageInputs, numbering: Numbering) -> None:
        self._image, self._filters = image, ImageWeights.find(numbering, image)
        self._rows = sample_rows(run.parts[run.judged_part], MOST_IMAGES)
        self._actual = run.setup.examples.actual[self._rows, target]
        self._answer = LivePredictor.of_examples(run, target, self._rows)

    def pack(self) -> Json:
        return {
            "pixels": pack_gallery(self._image.show(self._image.read(self._rows))),
            "actual": pack_floats_as_base64(self._actual),
            "ofUnits": bool(self._filters and isinstance(self._filters.layer, NumberedDense)),
            "layer": self._filters and label(self._filters.layer.name),
        }

    def pack_frame(self, weights: Floats) -> Json:
        filters = self._filters and pack_gallery(self._filters.show(weights))
        return {"predicted": pack_floats_as_base64(self._answer(weights).value), "filters": filters}


class LiveConvolutionLayers:
    """A convolutional network's kernels, and its feature maps for the first of the sample rows."""

    def __init__(self, run: LiveRun, numbering: Numbering) -> None:
        self._network = network = run.setup.task.network
        row = sample_rows(run.parts[run.judged_part], MOST_IMAGES)[:1]
        self._columns = run.setup.examples.transposed_at(row)
        activity, shown = network.forward(run.setup.inputs), network.picture_layers[:MOST_LAYERS]
        self._runner = Runner({layer.name: activity[layer.name].output for layer in shown})
        having = [x for x in numbering.layers if make_kernel_gallery(network, x, run.first_weights)]
        self._convolutions = having[:MOST_LAYERS]

    def pack(self) -> Json:
        return {"hasKernels": bool(self._convolutions)}

    def pack_frame(self, weights: Floats) -> Json:
        kernels = {
            x.name: make_kernel_gallery(self._network, x, weights) for x in self._convolutions
        }
        maps = self.pack_feature_maps(self._runner(self._columns, None, weights))
        return {"kernels": self._pack_named_galleries(kernels), "maps": maps}

    def pack_feature_maps(self, outputs: Mapping[str, Floats]) -> list[Json]:
        """Packs the feature maps of one row, given its outputs by layer."""
        return self._pack_named_galleries(make_feature_map_galleries(self._network, outputs))

    def _pack_named_galleries(self, galleries: Mapping[str, Gallery | None]) -> list[Json]:
        return [{"name": label(name), **pack_gallery(x)} for name, x in galleries.items() if x]


class LiveNetworkDiagram:
    """The network diagram, with each layer's first few units numbered as in the trace.

    A layer of feature maps is a block of its first channels, from which no edge is drawn.
    """

    def __init__(
        self,
        run: LiveRun,
        target: int,
        numbering: Numbering,
        space: InputSpace | None,
        is_image: bool,
    ) -> None:
        setup, self._numbering, self._free = run.setup, numbering, run.setup.task.free
        shown_inputs = numbering.inputs[: 0 if is_image else MOST_INPUTS]
        network = setup.task.network
        self._input_shape, self._blocks = network.input_shape, network.picture_layers
        for most in [MOST_UNITS_BESIDE_MAPS] if self._blocks else MOST_UNITS:
            self._shown, self._numbers = [shown_inputs], list(shown_inputs)
            for layer in numbering.layers:
                is_block = layer.layer in self._blocks
                count = min(layer.layer.shape[-1], MOST_CHANNELS) if is_block else most
                self._shown.append(layer.units[:count])
                self._numbers += [] if is_block else layer.units[:count]
            if len(edges := numbering.edges(self._numbers)) <= MOST_EDGES:
                break
        self._sources, self._ends, self.places = edges[:MOST_EDGES].T
        self._kind, self._classes = "rows", np.empty(0)
        self._columns: Mapping[str, Columns]
        if space:
            self._kind, inputs = "plane" if space.has_two_inputs else "curve", setup.encoding.units
            self._columns = setup.encoding.raw.read(space.grid(THUMBNAIL), None)
        else:
            examples = sample_rows(setup.examples.of_rows(run.rows.train), THUMBNAIL_ROWS)
            examples = examples[np.argsort(setup.examples.actual[examples, target], kind="stable")]
            self._classes = setup.examples.actual[examples, target]
            inputs, self._columns = setup.inputs, setup.examples.transposed_at(examples)
        activity = network.forward(inputs)
        outputs = [inputs.write_out(np.arange(len(shown_inputs)))] if shown_inputs else []
        for layer, units in zip(numbering.layers, self._shown[1:], strict=True):
            outputs.append(part(activity[layer.name].output, range(len(units))))
        self._runner = Runner({str(number): output for number, output in enumerate(outputs)})

    def pack(self) -> Json:
        numbering = self._numbering
        inputs = {"name": "", "title": "inputs", "first": 1, "size": len(numbering.inputs)}
        columns: list[Json] = [inputs | {"shape": describe_shape(self._input_shape)}]
        places = {layer.name: place for place, layer in enumerate(numbering.layers, 1)}
        blocks = [layer.name for layer in self._blocks]
        for layer in numbering.layers:
            reads = [] if isinstance(layer, NumberedDense) else layer.sources.tolist()
            columns.append({"name": label(layer.name), "title": label(layer.function)})
            columns[-1] |= {"first": layer.units[0], "size": len(layer.units)}
            columns[-1]["reads"] = [number for number in reads if number in self._numbers]
            sources = [x if isinstance(x, str) else "" for x in layer.layer.sources]
            is_block = layer.name in blocks
            joined = [x for x in sources if x in blocks or (is_block and not x)]
            columns[-1]["follows"] = [places.get(source, 0) for source in joined]
            columns[-1]["shape"] = describe_shape(layer.layer.shape) if is_block else ""
        for column, units in zip(columns, self._shown, strict=True):
            column["names"] = list(map(numbering.name_unit, units))
        return {
            "columns": columns,
            "thumbnails": self._kind,
            "classes": pack_floats_as_base64(self._classes),
            "sources": self._sources.tolist(),
            "ends": self._ends.tolist(),
            "places": self.places.tolist(),
            "frozen": pack_shades_as_bytes(~self._free[self.places]),
            "symbols": [split_subscripts(numbering.weight(place).symbol) for place in self.places],
        }

    def pack_frame(self, weights: Floats) -> Json:
        outputs = np.vstack(list(self._runner(self._columns, None, weights).values()))
        thumbnails = outputs / np.maximum(1, np.abs(outputs).max(axis=1, keepdims=True))
        return {
            "weights": pack_floats_as_base64(weights[self.places]),
            "thumbnails": pack_shades_as_bytes(thumbnails),
        }
