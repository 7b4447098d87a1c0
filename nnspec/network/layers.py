"""A network's wiring with every size known, its parameters, and its forward pass as a graph."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.encoding import Units
from nnspec.formula import Formula, Untraced
from nnspec.graph import Operation, Parameter
from nnspec.graph.builder import (
    apply,
    batch_mean,
    detached,
    elementwise,
    join,
    part,
    softmax,
    take,
    tile,
)
from nnspec.graph.operations import (
    Connection,
    Convolution,
    Dense,
    Dropout,
    Input,
    MatMul,
    Slice,
    Weights,
)
from nnspec.graph.views import View, reduced
from nnspec.graph.windows import Shape
from nnspec.wording import describe_shape

BATCH_SIZE = Input("batch_size", 1)
MOST_PRODUCTS = 3  # from other layers into one; more would make the code grow with their square


@dataclass(frozen=True)
class Head:
    """A run of a layer's units with one transfer function: a hidden layer, or one target."""

    size: int
    name: str  # of the function
    function: Formula | Untraced | None  # from `x` to `value` and `slope`; None is softmax
    learned: tuple[str, ...] = ()  # the function's settings that each unit trains for itself

    @property
    def starts(self) -> list[float]:
        """The starting value of each learned setting."""
        settings = self.function.settings if isinstance(self.function, Formula) else {}
        return [settings[f"setting:{name}"] for name in self.learned]

    def transfer(self, name: str, net: Operation, *learned: Operation) -> Operation:
        """Applies the transfer function to the net inputs of one head, or of several like it.

        Without their values, the learned settings are as they start.
        """
        if self.function is None:
            return softmax(name, net, net.size // self.size)[0]
        if not learned:
            return apply(name, self.function, {"x": net})
        assert isinstance(self.function, Formula)
        values = {f"setting:{key}": x for key, x in zip(self.learned, learned, strict=True)}
        fixed = {key: x for key, x in self.function.settings.items() if key not in values}
        return apply(name, replace(self.function, settings=fixed), {"x": net, **values})


# An earlier layer's name, or a run of input units.
LayerSource = str | range


class Moments(NamedTuple):
    """The two parameters of a layer that hold its inputs' running mean and variance by channel."""

    means: str
    variances: str
    momentum: float  # the batch's share in each update


@dataclass(frozen=True)
class Layer:
    """Net inputs that are worked out from the sources, and then any transfer function.

    The net inputs are the result of a plugin's `steps` or, in a dense layer, which has none, the
    biases plus the sources times the weights.
    """

    name: str
    sources: tuple[LayerSource, ...]
    heads: tuple[Head, ...]  # a plugin's layer has at most one
    plugin: str = ""
    steps: tuple[Operation, ...] = ()  # from one Input and some Weights; the last is the result
    axes: Shape = ()  # the shape of the outputs, unless they are one flat vector
    moments: Moments | None = None

    @cached_property
    def size(self) -> int:
        return self.steps[-1].size if self.steps else sum(head.size for head in self.heads)

    @property
    def shape(self) -> Shape:
        return self.axes or (self.size,)

    def spans(self) -> Iterator[tuple[Head, slice]]:
        """Yields each head with the slice of the layer's units that it covers."""
        start = 0
        for head in self.heads:
            yield head, slice(start, start + head.size)
            start += head.size

    def learned(self, number: int) -> list[str]:
        """Names the parameters that hold one head's learned settings."""
        head = self.heads[number]
        owner = f"target{number + 1}." if len(self.heads) > 1 else ""
        return [f"{head.name}.{x}" if self.plugin else owner + x for x in head.learned]

    def parameter_shapes(self, fan_in: int) -> dict[str, Shape]:
        """Gives each parameter's shape. Masked weights and absent biases are stored as zeros."""
        own: dict[str, Shape] = {"weights": (self.size, fan_in), "biases": (self.size,)}
        if self.plugin:
            used = [step.parameter for step in self.steps if isinstance(step, Weights)]
            own = {x.name: x.shape for x in sorted(used, key=lambda array: array.start)}
        for number, head in enumerate(self.heads):  # all positions share a channel's settings
            own |= dict.fromkeys(self.learned(number), self.axes[-1:] or (head.size,))
        return own


class LayerValues(NamedTuple):
    """A layer's net inputs and outputs, and any running moments as one more batch leaves them."""

    net: Operation
    output: Operation
    moments: Mapping[Parameter, Operation] = {}


@dataclass(frozen=True)
class Network:
    """A network's layers, of which the last is the output and has one head for each target."""

    inputs: int
    layers: tuple[Layer, ...]
    input_shape: Shape = ()  # height, width and channels, if the inputs are a picture

    @cached_property
    def dense(self) -> tuple[Layer, ...]:
        """The layers that no plugin defines."""
        return tuple(layer for layer in self.layers if not layer.plugin)

    @cached_property
    def picture_layers(self) -> tuple[Layer, ...]:
        """The layers whose outputs are feature maps: pictures or signals of several positions."""
        return tuple(x for x in self.layers if len(x.shape) == 3 and x.size > x.shape[2])

    @cached_property
    def multiplications(self) -> int:
        """About how many an example takes: one for each weight, at each position that shares it."""
        steps = (x for layer in self.layers for x in layer.steps if isinstance(x, Convolution))
        return self.weight_count + sum(step.size * step.windows.depth for step in steps)

    @property
    def output(self) -> Layer:
        return self.layers[-1]

    @cached_property
    def sizes(self) -> Mapping[str, int]:
        return {layer.name: layer.size for layer in self.layers}

    @property
    def outline(self) -> str:
        """The inputs and each layer in a word: `4-8-3`, or `8×8×1-6×6×4-10` if any has a shape."""
        inputs = str(self.inputs)
        if self.input_shape and any(layer.axes for layer in self.layers):
            beside = self.inputs - math.prod(self.input_shape)
            inputs = describe_shape(self.input_shape, "×") + (f"+{beside}" if beside else "")
        return "-".join([inputs, *(describe_shape(layer.shape, "×") for layer in self.layers)])

    def shape_of(self, source: LayerSource) -> Shape:
        """Returns a source's shape. A run of inputs as long as the picture has the picture's."""
        if isinstance(source, str):
            return next(layer.shape for layer in self.layers if layer.name == source)
        is_picture = self.input_shape and math.prod(self.input_shape) == len(source)
        return self.input_shape if is_picture else (len(source),)

    def source_shapes(self, sources: Iterable[LayerSource]) -> list[Shape]:
        return list(map(self.shape_of, sources))

    def arrange_channels(self, layer: Layer) -> Indexes:
        """Returns the inputs of a layer that has moments, as positions × the moments' channels."""
        assert layer.moments
        [channels] = self.parameters[layer.name][layer.moments.means].shape
        places, shapes = np.arange(self.fan_in(layer)), self.source_shapes(layer.sources)
        if sum(shape[-1] for shape in shapes) != channels:  # its sources are stacked, or flattened
            return places.reshape(-1, channels)
        spans = zip(self.source_spans(layer), shapes, strict=True)
        return np.hstack([places[span].reshape(-1, shape[-1]) for (_, span), shape in spans])

    def width(self, source: LayerSource) -> int:
        return self.sizes[source] if isinstance(source, str) else len(source)

    def fan_in(self, layer: Layer) -> int:
        return sum(map(self.width, layer.sources))

    def source_spans(self, layer: Layer) -> Iterator[tuple[LayerSource, slice]]:
        """Yields each of the layer's sources with the slice of the layer's inputs that it fills."""
        start = 0
        for source in layer.sources:
            yield source, slice(start, start + self.width(source))
            start += self.width(source)

    @cached_property
    def parameters(self) -> dict[str, dict[str, Parameter]]:
        """Each layer's parameters by their own names, in the order of the flat weights."""
        table: dict[str, dict[str, Parameter]] = {layer.name: {} for layer in self.layers}
        start = 0
        for layer in self.layers:
            for name, shape in layer.parameter_shapes(self.fan_in(layer)).items():
                table[layer.name][name] = Parameter(f"{layer.name}.{name}", shape, start)
                start = table[layer.name][name].stop
        return table

    @cached_property
    def values(self) -> dict[Parameter, Operation]:
        """Maps each parameter to the one `Weights` operation that reads its values."""
        parameters = (array for arrays in self.parameters.values() for array in arrays.values())
        return {x: Weights(x.name, x.stop - x.start, parameter=x) for x in parameters}

    def count(self, layer: Layer) -> int:
        """Counts the numbers in the layer's parameters."""
        return sum(array.stop - array.start for array in self.parameters[layer.name].values())

    @cached_property
    def weight_count(self) -> int:
        return max(array.stop for array in self.parameters[self.output.name].values())

    def unpack(self, flat: Array) -> dict[str, dict[str, Array]]:
        """Splits flat weights into views, by the layer's name and then the parameter's."""
        layers = self.parameters.items()
        return {layer: {name: x.view(flat) for name, x in named.items()} for layer, named in layers}

    def transfer(self, layer: Layer, number: int, net: Operation) -> Operation:
        """Builds the outputs of one of a layer's heads from that head's net inputs."""
        learned = (self.values[self.parameters[layer.name][name]] for name in layer.learned(number))
        return layer.heads[number].transfer(layer.name, net, *(tile(x, net.size) for x in learned))

    def forward(
        self, inputs: Units, dropout: Mapping[str, float] = {}, by_batch: Collection[str] = ()
    ) -> dict[str, LayerValues]:
        """Builds each layer's operations.

        For training, `dropout` has the probabilities, and `by_batch` names the layers that use
        the batch's moments in place of their running ones.
        """
        forward = _ForwardPass(self, inputs)
        for number, layer in enumerate(self.layers):
            values = forward.layer(layer, layer.name in by_batch)
            if probability := dropout.get(layer.name):
                name = f"{layer.name}_kept"
                kept = Dropout(name, layer.size, probability=probability, layer=number)
                output = elementwise(layer.name, np.multiply, values.output, kept)
                values = values._replace(output=output)
            forward.done[layer.name] = values
        return forward.done


class _ForwardPass:
    """Builds a network's operations layer by layer, and keeps the results in `done`."""

    def __init__(self, network: Network, inputs: Units) -> None:
        self.network, self.inputs = network, inputs
        self.done: dict[str, LayerValues] = {}
        self._joins: dict[tuple[str, ...], Operation] = {}

    def layer(self, layer: Layer, by_batch: bool) -> LayerValues:
        arrays, moments = self.network.parameters[layer.name], dict[Parameter, Operation]()
        if layer.plugin:
            x = self._join_sources(layer)
            values = {name: self.network.values[array] for name, array in arrays.items()}
            if by_batch and layer.moments:
                joined = take(x, self.network.arrange_channels(layer).ravel())
                measured, running = _measure_moments(layer.name, layer.moments, joined, values)
                values, moments = values | measured, {arrays[k]: v for k, v in running.items()}
            net = self._copy_steps(layer, x, values)
        else:
            net = self._multiply(f"{layer.name}_net", layer, arrays["weights"], arrays["biases"])
        nets = (part(net, units) for _, units in layer.spans())
        outputs = [self.network.transfer(layer, number, x) for number, x in enumerate(nets)]
        return LayerValues(net, join(layer.name, outputs or [net]), moments)

    def _copy_steps(self, layer: Layer, x: Operation, values: Mapping[str, Operation]) -> Operation:
        """Builds a plugin layer's net inputs by copying its traced steps onto its real sources.

        A parameter that does nothing but multiply a vector becomes a Dense, which is as fast as a
        built-in layer, and keeps one-hot inputs as indexes.
        """
        arrays, made = self.network.parameters[layer.name], dict[Operation, Operation]()
        readers = Counter(source for step in layer.steps for source in step.sources)
        last = f"{layer.name}_net" if layer.heads else layer.name
        for step in layer.steps:
            name = last if step is layer.steps[-1] else f"{layer.name}_{step.name}"
            if isinstance(step, Input):
                made[step] = x
            elif isinstance(step, Weights):
                made[step] = values[step.parameter.name]
            elif isinstance(step, Slice) and isinstance(step.source, Input):
                made[step] = part(x, range(step.start, step.start + step.size))
            elif factors := _matrix_times_vector(step, readers):
                weights, vector, is_transposed = factors
                array, shape = arrays[weights.parameter.name], (step.size, vector.size)
                matrix = replace(array, shape=shape, transposed=is_transposed)
                source = layer if isinstance(vector, Input) else made[vector]
                made[step] = self._multiply(name, source, matrix, np.zeros(step.size))
            else:
                made[step] = replace(step, name=name, sources=tuple(made[x] for x in step.sources))
        return made[layer.steps[-1]]

    def _multiply(
        self, name: str, source: Layer | Operation, matrix: Parameter, biases: Parameter | Floats
    ) -> Dense:
        """Multiplies the matrix by an operation, or by a layer's sources."""
        if isinstance(source, Operation):
            pairs = [(source, Connection(matrix, np.arange(source.size)))]
        else:
            pairs = list(self._connections(source, matrix))
        sources, connections = zip(*pairs, strict=True)
        return Dense(name, matrix.shape[0], sources, connections=connections, biases=biases)

    def _join_sources(self, layer: Layer) -> Operation:
        parts: list[Operation] = []
        for are_layers, group in groupby(layer.sources, lambda source: isinstance(source, str)):
            if are_layers:
                parts += [self.done[str(name)].output for name in group]
            else:  # in a blend, there may be a run for each column
                parts.append(self.inputs.write_out(np.concatenate(list(group)).astype(np.intp)))
        name = f"{layer.name}_inputs"
        return elementwise(name, np.positive, join(name, parts), double=False)

    def _join_outputs(self, names: tuple[str, ...]) -> Operation:
        """Joins layers' outputs. In a cascade, each layer adds one to the join before it."""
        earlier = [self._joins[names[:-1]]] if names[:-1] in self._joins else []
        outputs = [self.done[name].output for name in (names[-1:] if earlier else names)]
        return self._joins.setdefault(names, join("sources", earlier + outputs))

    def _connections(
        self, layer: Layer, weights: Parameter
    ) -> Iterator[tuple[Operation, Connection]]:
        inputs, spans = self.inputs, self.network.source_spans(layer)
        sources = [(source, np.arange(span.start, span.stop)) for source, span in spans]
        layers = [(source, columns) for source, columns in sources if isinstance(source, str)]
        for group in [layers] if len(layers) > MOST_PRODUCTS else ([pair] for pair in layers):
            names, columns = zip(*group, strict=True)
            yield self._join_outputs(names), Connection(weights, np.concatenate(columns))
        if runs := [(source, columns) for source, columns in sources if isinstance(source, range)]:
            units = np.concatenate([run for run, _ in runs]).astype(np.intp)
            places = np.concatenate([columns for _, columns in runs]).astype(np.intp)
            coded = np.isin(units, inputs.coded)
            if coded.any():
                yield inputs.indexes_of(units[coded]), Connection(weights, places[coded], True)
            if not coded.all():
                yield inputs.take_numeric_units(units[~coded]), Connection(weights, places[~coded])


def _measure_moments(
    name: str, moments: Moments, x: Operation, values: Mapping[str, Operation]
) -> tuple[dict[str, Operation], dict[str, Operation]]:
    """Builds each channel's mean and variance over the batch, and then their new running values.

    As in PyTorch, the running variance takes the unbiased estimate.
    """
    old_means, old_variances = values[moments.means], values[moments.variances]
    positions, share = x.size // old_means.size, moments.momentum

    def average(label: str, source: Operation) -> Operation:
        sums = reduced(name, "sum", View.of(source, positions, -1).transposed)
        return batch_mean(f"{name}_{label}", elementwise(name, np.divide, sums, positions))

    def track_variance(old: Any, new: Any, examples: Any) -> Any:
        count = examples * positions
        return np.where(count > 1, old + share * (new * count / (count - 1) - old), old)

    means = average("means", x)
    # The deviations add up to 0, so no gradient reaches the mean through them.
    centres = detached(tile(means, x.size)) if positions > 1 else means
    squares = elementwise(name, lambda x, mean: (x - mean) ** 2, x, centres)
    variances = average("variances", squares)
    new_means = elementwise(name, lambda old, new: old + share * (new - old), old_means, means)
    new_variances = elementwise(name, track_variance, old_variances, variances, BATCH_SIZE)
    measured = {moments.means: means, moments.variances: variances}
    return measured, {moments.means: new_means, moments.variances: new_variances}


def _matrix_times_vector(
    step: Operation, readers: Mapping[Operation, int]
) -> tuple[Weights, Operation, bool] | None:
    """Returns (matrix, vector, is_transposed) if the step is a matrix's only use, on a vector."""
    if isinstance(step, MatMul) and not step.is_turned:
        (left, right), (count, rows, _, columns) = step.sources, step.shape
        for matrix, vector, vectors in ((left, right, columns), (right, left, rows)):
            if isinstance(matrix, Weights) and count == vectors == readers[matrix] == 1:
                return matrix, vector, matrix is right
    return None
