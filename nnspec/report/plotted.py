"""The numbers and names in the pictures that both the report and the live page draw."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding import Encoding, Examples, Field, Output
from nnspec.engines import Task
from nnspec.engines.numpy_engine import NumpyEngine
from nnspec.engines.runner import Runner
from nnspec.engines.totals import terms
from nnspec.graph import Parameter
from nnspec.model import Answer
from nnspec.model.baselines import example_weights
from nnspec.network import AnyLayer, Layer, Network
from nnspec.report.parameters import indexed, learned_by, rows_and_columns
from nnspec.report.tables import label
from nnspec.scores import loss, scaled
from nnspec.table import Column, NumberColumn, Places, Table, TextColumn, Vocabulary

FEWEST_PIXELS = 36
MOST_PICTURES = 64  # of units' weights
IMAGE_ROWS = 300  # that tell whether the inputs are an image
SURFACE_ROWS = 1000  # that an error surface is worked out from

Unit = tuple[str | None, int]  # its layer's name, which is None for the inputs, and its index


def sample_of(rows: Indexes, most: int) -> Indexes:
    """All the rows if they are few, and otherwise the same random ones each time, in order."""
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def places_on(field: Field, table: Table, rows: Indexes) -> Floats:
    """Where the rows lie on a field's axis: a number, a category's index, or NaN."""
    column = table[field.name].take(rows)
    if field.kind == "number":
        return column.numbers(field.style)
    indexes = field.indexes(column)
    return np.where(indexes < 0, np.nan, indexes)


def can_be_drawn_whole(encoding: Encoding) -> bool:
    """Whether a model's answers make a curve over one input, or a picture over two."""
    has_empty_axis = any(f.kind == "category" and not f.categories for f in encoding.fields)
    return len(encoding.fields) <= 2 and not encoding.windows and not has_empty_axis


def axis_ends(field: Field, places: Floats) -> tuple[float, float]:
    """The ends of an axis that holds these places, and the training rows, with a margin."""
    if field.kind == "category":
        return -0.49, len(field.categories) - 0.51
    known = np.append(places, [field.low, field.high])
    low, high = float(np.nanmin(known)), float(np.nanmax(known))
    margin = (high - low) * (0.25 if len(places) <= 16 else 0.06) or abs(low) or 1
    return low - margin, high + margin


def column_at(field: Field, places: Floats, where: Places) -> Column:
    """A column whose rows lie at these places on the field's axis."""
    if field.kind == "number":
        return NumberColumn(field.name, places, where, is_date=field.style.is_date)
    indexes = np.clip(np.rint(places), 0, len(field.categories) - 1).astype(np.int32)
    return TextColumn(field.name, indexes, where, vocabulary=Vocabulary(field.categories))


def table_at(fields: Sequence[Field], places: Sequence[Floats]) -> Table:
    where = Places.within("", np.arange(places[0].size))
    pairs = zip(fields, places, strict=True)
    return Table(tuple(column_at(field, own.ravel(), where) for field, own in pairs), where)


def shown_class(target: Output) -> int:
    """Of two classes, the one that a plot follows: that which is sought, or else the second."""
    return target.positive if target.is_sought and target.positive is not None else 1


def curved_classes(target: Output) -> list[int]:
    """The columns of `levels` that have a curve. Of two classes, that is the one in its label."""
    count = len(target.classes)
    return [shown_class(target)] if count == 2 else list(range(count or 1))


def levels(answer: Answer) -> Floats:
    """What a curve plots: the number, or each class's probability or strength."""
    options = (answer.probabilities, answer.strengths, answer.value[:, None])
    return next(each for each in options if each is not None)


def level_name(target: Output, answer: Answer) -> str:
    if not target.classes:
        return label(target.name)
    whose = f" of {label(target.classes[shown_class(target)])}" if len(target.classes) == 2 else ""
    return ("probability" if answer.extremes else "strength") + whose


def pixels_of(encoding: Encoding, table: Table, rows: Indexes) -> Floats:
    """Rows × fields: the inputs' numbers, with any gaps filled."""
    pixels = np.column_stack([places_on(each, table, rows) for each in encoding.fields])
    return np.where(np.isnan(pixels), [each.fill for each in encoding.fields], pixels)


def pixel_range(encoding: Encoding) -> tuple[float, float]:
    """The lowest and the highest pixel of the training rows."""
    return min(each.low for each in encoding.fields), max(each.high for each in encoding.fields)


def image_width(encoding: Encoding, table: Table, rows: Indexes) -> int | None:
    """The inputs' width as an image, if values that far apart are alike, as rows of pixels are."""
    count = len(encoding.fields)
    if count < FEWEST_PIXELS or any(each.kind != "number" for each in encoding.fields):
        return None
    pixels = pixels_of(encoding, table, sample_of(rows, IMAGE_ROWS))

    def unlike(apart: int) -> float:
        return float(np.abs(pixels[:, apart:] - pixels[:, :-apart]).mean())

    side = math.sqrt(count)
    widths = [w for w in range(max(4, int(side / 2)), int(side * 2) + 1) if count % w == 0]
    width = min(widths, key=unlike, default=None)
    return width if width and unlike(width) < 0.85 * unlike(width // 2) else None


def sources_of(network: Network, layer: AnyLayer) -> list[Unit]:
    units: list[Unit] = []
    for source in layer.sources:
        if isinstance(source, str):
            units += [(source, index) for index in range(network.sizes[source])]
        else:
            units += [(None, index) for index in source]
    return units


def unit_name(encoding: Encoding, network: Network, unit: Unit) -> str:
    layer, index = unit
    if layer is None:
        return label(encoding.unit_names[index])
    if layer != network.output.name:
        return f"{label(layer)}[{index + 1}]" if network.sizes[layer] > 1 else label(layer)
    target = next(each for each in encoding.targets if index in each.units)
    own, count = index - target.start, len(target.units)
    if count == len(target.classes):
        return label(target.classes[own])
    return f"{label(target.name)}[{own + 1}]" if count > 1 else label(target.name)


def weight_name(encoding: Encoding, network: Network, place: int) -> str:
    """The weight at this place of the flat weights, by the units that it joins."""
    for layer in network.layers:
        for name, parameter in network.parameters[layer.name].items():
            if not parameter.start <= place < parameter.stop:
                continue
            index = place - parameter.start
            if not isinstance(layer, Layer):
                return f"{indexed(label(name), parameter.shape, index)} of {label(layer.name)}"
            if name == "weights":
                unit, source = divmod(index, parameter.shape[1])
                ends = sources_of(network, layer)[source], (layer.name, unit)
                return " → ".join(unit_name(encoding, network, end) for end in ends)
            setting, units = learned_by(layer).get(name, ("bias", range(layer.size)))
            return f"{label(setting)} of {unit_name(encoding, network, (layer.name, units[index]))}"
    raise IndexError(place)


@dataclass(frozen=True, eq=False)
class ImageWeights:
    """A parameter whose rows each have a value for every pixel."""

    layer: AnyLayer
    name: str
    parameter: Parameter
    columns: list[int]  # of each pixel; -1 for one that the layer does not read

    def pictures(self, weights: Floats) -> Floats:
        """Pictures × pixels, for its first rows. Each is scaled to reach 1 or −1."""
        rows = self.parameter.view(weights).reshape(rows_and_columns(self.parameter.shape))
        pictures = np.pad(rows[:MOST_PICTURES], ((0, 0), (0, 1)))[:, self.columns]
        reach = np.abs(pictures).max(axis=1, keepdims=True)
        return np.asarray(pictures / np.where(reach > 0, reach, 1))


def image_weights(encoding: Encoding, network: Network) -> ImageWeights | None:
    """The first parameter that has a value for each input of a layer that reads the image."""
    for layer in network.layers:
        column = {unit: index for index, unit in enumerate(sources_of(network, layer))}
        reads_image = any(isinstance(source, range) for source in layer.sources)
        for name, parameter in network.parameters[layer.name].items():
            if reads_image and parameter.shape[-1:] == (network.fan_in(layer),):
                # A pixel with several units is shown by its first.
                units = encoding.input_units.values()
                columns = [column.get((None, own[0]), -1) if own else -1 for own in units]
                return ImageWeights(layer, name, parameter, columns)
    return None


class TrainingSample:
    """The loss and its gradient at any weights, estimated from some of the training rows."""

    def __init__(
        self, task: Task, encoding: Encoding, table: Table, rows: Indexes, most: int = SURFACE_ROWS
    ) -> None:
        chosen = sample_of(rows, most)
        examples = encoding.examples(table.take(chosen))
        importance = example_weights(encoding, table, chosen, task.weight_column)
        self.task = task
        self._examples: Examples = replace(examples, importance=scaled(importance))
        self._scale = 1 if task.averaged else len(rows) / len(chosen)
        self._engine: NumpyEngine | None = None

    def losses_over(self, weights: Floats, x: Floats, y: Floats) -> Floats:
        """y × x: the loss, with the two free weights at each pair of values."""
        task, examples = self.task, self._examples
        runner = Runner(terms(task, examples, ["loss"]))
        networks = np.tile(weights.astype(np.float64), (len(x), 1))

        def across(up: float) -> Floats:
            networks[:, task.free] = np.column_stack([x, np.full(len(x), up)])
            total = runner(examples.columns, None, networks)["loss"].sum(axis=(1, 2))
            return np.asarray(loss(total, len(examples), task.averaged))

        losses = np.array([across(up) for up in y])
        return np.where(np.isfinite(losses), losses * self._scale, np.nan)

    def gradient_sizes(self, weights: Floats) -> dict[str, float]:
        """For each layer that trains, the root mean square of the loss's slopes by its weights."""
        task, network = self.task, self.task.network
        engine = self._engine = self._engine or NumpyEngine(task, self._examples, weights)
        engine.weights = weights
        gradient = engine.loss_and_gradient(np.arange(len(self._examples)))[1]
        sizes = {}
        for name, parameters in network.parameters.items():
            spans = [slice(each.start, each.stop) for each in parameters.values()]
            slopes = np.concatenate([[], *(gradient[span][task.free[span]] for span in spans)])
            if len(slopes):
                sizes[name] = self._scale * float(np.sqrt(np.mean(np.square(slopes))))
        return sizes
