"""A network's wiring with every size known, its parameters, and its forward pass as a graph."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnspec.arrays import Array
from nnspec.encoding import Units
from nnspec.formula import Formula, Untraced
from nnspec.graph import Operation, Parameter
from nnspec.graph.builder import apply, elementwise, join, part, softmax
from nnspec.graph.operations import Connection, Dense, Dropout

MOST_PRODUCTS = 3  # from other layers into one; more would make the code grow with their square


@dataclass(frozen=True)
class Head:
    """A run of a layer's units with one transfer function: a hidden layer, or one target."""

    size: int
    name: str  # of the function
    function: Formula | Untraced | None  # from `x` to `value` and `slope`; None is softmax

    def transfer(self, name: str, net: Operation) -> Operation:
        """The outputs for the net inputs of this head, or of several like it side by side."""
        if self.function is None:
            return softmax(name, net, net.size // self.size)[0]
        return apply(name, self.function, {"x": net})


# An earlier layer's name, or a run of input units.
LayerSource = str | range


@dataclass(frozen=True)
class Layer:
    name: str
    sources: tuple[LayerSource, ...]
    heads: tuple[Head, ...]

    @cached_property
    def size(self) -> int:
        return sum(head.size for head in self.heads)

    def spans(self) -> Iterator[tuple[Head, slice]]:
        """Each head with its units."""
        start = 0
        for head in self.heads:
            yield head, slice(start, start + head.size)
            start += head.size

    def transfer(self, net: Operation) -> Operation:
        outputs = [head.transfer(self.name, part(net, units)) for head, units in self.spans()]
        return join(self.name, outputs)


class Activity(NamedTuple):
    """One layer's part in a forward pass."""

    net: Dense
    output: Operation


@dataclass(frozen=True)
class Network:
    """The last layer is the output, with one head for each target."""

    inputs: int
    layers: tuple[Layer, ...]

    @property
    def output(self) -> Layer:
        return self.layers[-1]

    @cached_property
    def sizes(self) -> Mapping[str, int]:
        return {layer.name: layer.size for layer in self.layers}

    def width(self, source: LayerSource) -> int:
        return self.sizes[source] if isinstance(source, str) else len(source)

    def fan_in(self, layer: Layer) -> int:
        return sum(map(self.width, layer.sources))

    def source_spans(self, layer: Layer) -> Iterator[tuple[LayerSource, slice]]:
        """Each source with its columns in the layer's weights."""
        start = 0
        for source in layer.sources:
            yield source, slice(start, start + self.width(source))
            start += self.width(source)

    @cached_property
    def parameters(self) -> dict[str, tuple[Parameter, Parameter]]:
        """Each layer's weights (units × fan-in) and biases, in the order of the flat weights.

        Masked weights and absent biases are zeros.
        """
        table, start = {}, 0
        for layer in self.layers:
            weights = Parameter(f"{layer.name}.weights", (layer.size, self.fan_in(layer)), start)
            biases = Parameter(f"{layer.name}.biases", (layer.size,), weights.stop)
            table[layer.name], start = (weights, biases), biases.stop
        return table

    @cached_property
    def weight_count(self) -> int:
        return self.parameters[self.output.name][1].stop

    def unpack(self, flat: Array) -> list[tuple[Array, Array]]:
        """Views of each layer's weights and biases."""
        return [
            (weights.view(flat), biases.view(flat)) for weights, biases in self.parameters.values()
        ]

    def forward(self, inputs: Units, dropout: Mapping[str, float] = {}) -> dict[str, Activity]:
        """Each layer's operations, by name. `dropout` has the probabilities, for training."""
        done: dict[str, Activity] = {}
        joins: dict[tuple[str, ...], Operation] = {}

        def joined(names: tuple[str, ...]) -> Operation:
            """In a cascade, each layer adds just one output to the join of the layer before."""
            earlier = [joins[names[:-1]]] if names[:-1] in joins else []
            outputs = [done[name].output for name in (names[-1:] if earlier else names)]
            return joins.setdefault(names, join("sources", earlier + outputs))

        for number, layer in enumerate(self.layers):
            _, biases = self.parameters[layer.name]
            sources, connections = zip(*self._connections(layer, inputs, joined), strict=True)
            net = Dense(
                f"{layer.name}_net", layer.size, sources, connections=connections, biases=biases
            )
            output = layer.transfer(net)
            if probability := dropout.get(layer.name):
                name = f"{layer.name}_kept"
                kept = Dropout(name, layer.size, probability=probability, layer=number)
                output = elementwise(layer.name, np.multiply, output, kept)
            done[layer.name] = Activity(net, output)
        return done

    def _connections(
        self, layer: Layer, inputs: Units, joined: Callable[[tuple[str, ...]], Operation]
    ) -> Iterator[tuple[Operation, Connection]]:
        weights = self.parameters[layer.name][0]
        spans = [(each, np.arange(own.start, own.stop)) for each, own in self.source_spans(layer)]
        layers = [(each, columns) for each, columns in spans if isinstance(each, str)]
        for group in [layers] if len(layers) > MOST_PRODUCTS else ([each] for each in layers):
            names, columns = zip(*group, strict=True)
            yield joined(names), Connection(weights, np.concatenate(columns))
        if runs := [(each, columns) for each, columns in spans if isinstance(each, range)]:
            units, places = (
                np.concatenate(each).astype(np.intp) for each in zip(*runs, strict=True)
            )
            coded = np.isin(units, inputs.coded)
            if coded.any():
                yield inputs.indexes_of(units[coded]), Connection(weights, places[coded], True)
            if not coded.all():
                yield inputs.numbers_of(units[~coded]), Connection(weights, places[~coded])
