"""A network's wiring with every size known, its parameters, and its forward pass as a graph."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from nnspec.arrays import Array, Floats
from nnspec.encoding import Units
from nnspec.formula import Formula, Untraced
from nnspec.graph import Operation, Parameter
from nnspec.graph.builder import apply, elementwise, join, part, softmax
from nnspec.graph.operations import Connection, Dense, Dropout, Input, MatMul, Weights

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


@dataclass(frozen=True)
class Layer:
    """A dense layer: biases plus the sources times the weights, and then a transfer function."""

    name: str
    sources: tuple[LayerSource, ...]
    heads: tuple[Head, ...]

    @cached_property
    def size(self) -> int:
        return sum(head.size for head in self.heads)

    def spans(self) -> Iterator[tuple[Head, slice]]:
        """Yields each head with the slice of the layer's units that it covers."""
        start = 0
        for head in self.heads:
            yield head, slice(start, start + head.size)
            start += head.size

    def learned(self, number: int) -> list[str]:
        """Names the parameters that hold one head's learned settings."""
        prefix = f"target{number + 1}." if len(self.heads) > 1 else ""
        return [prefix + setting for setting in self.heads[number].learned]

    def shapes(self, fan_in: int) -> dict[str, tuple[int, ...]]:
        """Gives each parameter's shape. Masked weights and absent biases are stored as zeros."""
        learned = {x: (head.size,) for n, head in enumerate(self.heads) for x in self.learned(n)}
        return {"weights": (self.size, fan_in), "biases": (self.size,), **learned}


@dataclass(frozen=True)
class PluginLayer:
    """A layer that a plugin defines, as the operations that its `forward` was traced to."""

    name: str
    sources: tuple[LayerSource, ...]
    plugin: str
    steps: tuple[Operation, ...]  # from one Input and some Weights; the last is the output

    @property
    def size(self) -> int:
        return self.steps[-1].size

    def shapes(self, fan_in: int) -> dict[str, tuple[int, ...]]:
        used = [step.parameter for step in self.steps if isinstance(step, Weights)]
        return {array.name: array.shape for array in sorted(used, key=lambda array: array.start)}


AnyLayer = Layer | PluginLayer


class LayerValues(NamedTuple):
    """A layer's net inputs and outputs. A plugin layer's `net` is its output before dropout."""

    net: Operation
    output: Operation


@dataclass(frozen=True)
class Network:
    """A network's layers, of which the last is the output and has one head for each target."""

    inputs: int
    layers: tuple[AnyLayer, ...]

    @cached_property
    def dense(self) -> tuple[Layer, ...]:
        """The layers that no plugin defines."""
        return tuple(layer for layer in self.layers if isinstance(layer, Layer))

    @property
    def output(self) -> Layer:
        return self.dense[-1]

    @cached_property
    def sizes(self) -> Mapping[str, int]:
        return {layer.name: layer.size for layer in self.layers}

    def width(self, source: LayerSource) -> int:
        return self.sizes[source] if isinstance(source, str) else len(source)

    def fan_in(self, layer: AnyLayer) -> int:
        return sum(map(self.width, layer.sources))

    def source_spans(self, layer: AnyLayer) -> Iterator[tuple[LayerSource, slice]]:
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
            for name, shape in layer.shapes(self.fan_in(layer)).items():
                table[layer.name][name] = Parameter(f"{layer.name}.{name}", shape, start)
                start = table[layer.name][name].stop
        return table

    @cached_property
    def values(self) -> dict[Parameter, Operation]:
        """Maps each parameter to the one `Weights` operation that reads its values."""
        parameters = (array for arrays in self.parameters.values() for array in arrays.values())
        return {x: Weights(x.name, x.stop - x.start, parameter=x) for x in parameters}

    def count(self, layer: AnyLayer) -> int:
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
        return layer.heads[number].transfer(layer.name, net, *learned)

    def forward(self, inputs: Units, dropout: Mapping[str, float] = {}) -> dict[str, LayerValues]:
        """Builds each layer's operations. `dropout` has the probabilities, for training."""
        forward = _ForwardPass(self, inputs)
        for number, layer in enumerate(self.layers):
            activity = forward.dense(layer) if isinstance(layer, Layer) else forward.plugin(layer)
            if probability := dropout.get(layer.name):
                name = f"{layer.name}_kept"
                kept = Dropout(name, layer.size, probability=probability, layer=number)
                output = elementwise(layer.name, np.multiply, activity.output, kept)
                activity = LayerValues(activity.net, output)
            forward.done[layer.name] = activity
        return forward.done


class _ForwardPass:
    """Builds a network's operations layer by layer, and keeps the results in `done`."""

    def __init__(self, network: Network, inputs: Units) -> None:
        self.network, self.inputs = network, inputs
        self.done: dict[str, LayerValues] = {}
        self._joins: dict[tuple[str, ...], Operation] = {}

    def dense(self, layer: Layer) -> LayerValues:
        arrays = self.network.parameters[layer.name]
        net = self._multiply(f"{layer.name}_net", layer, arrays["weights"], arrays["biases"])
        nets = (part(net, units) for _, units in layer.spans())
        outputs = [self.network.transfer(layer, number, x) for number, x in enumerate(nets)]
        return LayerValues(net, join(layer.name, outputs))

    def plugin(self, layer: PluginLayer) -> LayerValues:
        """Builds a plugin layer's operations by copying its traced steps onto its real sources.

        A parameter that does nothing but multiply a vector becomes a Dense, which is as fast as a
        built-in layer, and keeps one-hot inputs as indexes.
        """
        arrays, made = self.network.parameters[layer.name], dict[Operation, Operation]()
        readers = Counter(source for step in layer.steps for source in step.sources)
        for step in layer.steps:
            name = layer.name if step is layer.steps[-1] else f"{layer.name}_{step.name}"
            if isinstance(step, Input):
                made[step] = self._join_sources(layer)
            elif isinstance(step, Weights):
                made[step] = self.network.values[arrays[step.parameter.name]]
            elif factors := _matrix_times_vector(step, readers):
                weights, vector, is_transposed = factors
                array, shape = arrays[weights.parameter.name], (step.size, vector.size)
                matrix = replace(array, shape=shape, transposed=is_transposed)
                source = layer if isinstance(vector, Input) else made[vector]
                made[step] = self._multiply(name, source, matrix, np.zeros(step.size))
            else:
                made[step] = replace(step, name=name, sources=tuple(made[x] for x in step.sources))
        return LayerValues(made[layer.steps[-1]], made[layer.steps[-1]])

    def _multiply(
        self, name: str, source: AnyLayer | Operation, matrix: Parameter, biases: Parameter | Floats
    ) -> Dense:
        """Multiplies the matrix by an operation, or by a layer's sources."""
        if isinstance(source, Operation):
            pairs = [(source, Connection(matrix, np.arange(source.size)))]
        else:
            pairs = list(self._connections(source, matrix))
        sources, connections = zip(*pairs, strict=True)
        return Dense(name, matrix.shape[0], sources, connections=connections, biases=biases)

    def _join_sources(self, layer: PluginLayer) -> Operation:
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
        self, layer: AnyLayer, weights: Parameter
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
