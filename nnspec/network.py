"""A network's wiring with every size known, and the textbook forward pass."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnspec.arrays import Array, Floats
from nnspec.formula import Formula, Untraced, softmax


@dataclass(frozen=True)
class Head:
    """A run of a layer's units with one transfer function: a hidden layer, or one target."""

    size: int
    name: str  # of the function
    function: Formula | Untraced | None  # from `x` to `value` and `slope`; None is softmax

    def transfer(self, net: Floats) -> Floats:
        if self.function is None:
            return softmax(net)
        return np.broadcast_to(self.function.evaluate("value", x=net), net.shape).astype(net.dtype)


# An earlier layer's name, or a run of input units.
Source = str | range


@dataclass(frozen=True)
class Layer:
    name: str
    sources: tuple[Source, ...]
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

    def transfer(self, net: Floats) -> Floats:
        return np.hstack([head.transfer(net[:, units]) for head, units in self.spans()])


@dataclass(frozen=True, eq=False)
class Activity:
    """One layer's part in a forward pass; each array has a row for each example."""

    incoming: Floats
    net: Floats
    output: Floats


@dataclass(frozen=True)
class Network:
    """The last layer is the output, with one head for each target.

    All the weights are one flat array: for each layer, a row of weights for each unit, then the
    biases. Masked weights and absent biases are zeros.
    """

    inputs: int
    layers: tuple[Layer, ...]

    @property
    def output(self) -> Layer:
        return self.layers[-1]

    @cached_property
    def sizes(self) -> Mapping[str, int]:
        return {layer.name: layer.size for layer in self.layers}

    def width(self, source: Source) -> int:
        return self.sizes[source] if isinstance(source, str) else len(source)

    def fan_in(self, layer: Layer) -> int:
        return sum(map(self.width, layer.sources))

    def source_spans(self, layer: Layer) -> Iterator[tuple[Source, slice]]:
        """Each source with its columns in the layer's weights."""
        start = 0
        for source in layer.sources:
            yield source, slice(start, start + self.width(source))
            start += self.width(source)

    @cached_property
    def weight_count(self) -> int:
        return sum(layer.size * (self.fan_in(layer) + 1) for layer in self.layers)

    def unpack(self, flat: Array) -> list[tuple[Array, Array]]:
        """Views of each layer's weights (units × fan-in) and biases."""
        views, start = [], 0
        for layer in self.layers:
            biases = start + layer.size * self.fan_in(layer)
            end = biases + layer.size
            views.append((flat[start:biases].reshape(layer.size, -1), flat[biases:end]))
            start = end
        return views

    def forward(
        self,
        weights: Floats,
        inputs: Floats,
        kept: Mapping[str, Floats] | None = None,
    ) -> dict[str, Activity]:
        """Each layer's activity, by name. `kept` multiplies outputs, for dropout."""
        done: dict[str, Activity] = {}
        for layer, (matrix, biases) in zip(self.layers, self.unpack(weights), strict=True):
            parts = [
                done[source].output
                if isinstance(source, str)
                else inputs[:, source.start : source.stop]
                for source in layer.sources
            ]
            incoming = parts[0] if len(parts) == 1 else np.hstack(parts)
            net = incoming @ matrix.T + biases
            output = layer.transfer(net)
            if kept and layer.name in kept:
                output *= kept[layer.name]
            done[layer.name] = Activity(incoming, net, output)
        return done

    def outputs(self, weights: Floats, inputs: Floats) -> Floats:
        return self.forward(weights, inputs)[self.output.name].output
