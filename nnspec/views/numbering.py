"""The names of units and weights. Units count from the inputs up, and w_pq leads from p to q."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, zip_longest

import numpy as np

from nnspec.arrays import Array, Indexes
from nnspec.encoding import Encoding
from nnspec.graph import Parameter
from nnspec.graph.operations import Convolution, Slice, Take, Weights, Windowed
from nnspec.network.layers import Layer, Network
from nnspec.plan import PlannedLayer
from nnspec.views.maths import verbatim
from nnspec.views.text import LONGEST_LABEL, label


@dataclass(frozen=True, eq=False)
class NumberedLayer:
    """A layer with the network-wide numbers that identify its units and its source units."""

    layer: Layer
    units: range
    sources: Indexes
    parameters: Mapping[str, Parameter]

    @property
    def name(self) -> str:
        return self.layer.name

    @property
    def function(self) -> str:
        """The names of the layer's plugin and of its transfer functions."""
        functions = ", ".join(dict.fromkeys(head.name for head in self.layer.heads))
        return f"{self.layer.plugin} {functions}".strip()

    @property
    def settings(self) -> dict[str, tuple[str, range]]:
        """The transfer functions' learned settings, as {parameter name: (setting, units)}."""
        return {
            name: (setting, range(span.start, span.stop))
            for number, (head, span) in enumerate(self.layer.spans())
            for setting, name in zip(head.learned, self.layer.learned(number), strict=True)
        }

    def learned(self, unit: int) -> dict[str, int]:
        """Returns the index in the flat weights of each of a unit's learned settings, by name."""
        return {
            setting: int(np.take(self.parameters[name].places, units.index(unit), mode="wrap"))
            for name, (setting, units) in self.settings.items()
            if unit in units
        }

    @cached_property
    def window_operation(self) -> Windowed | None:
        """The layer's convolution or pooling operation, or None unless it has exactly one."""
        steps = [step for step in self.layer.steps if isinstance(step, Windowed)]
        is_shaped = len(steps) == 1 and (steps[0].windows.taps > 1 or len(self.layer.shape) == 3)
        return steps[0] if is_shaped else None

    @cached_property
    def kernels(self) -> Indexes | None:
        """A convolution's places in the flat weights, as filters × height × width × channels."""
        if not isinstance(step := self.window_operation, Convolution):
            return None
        source = step.sources[1]
        places: Indexes = np.arange(source.size).reshape(-1, step.filters).T
        while isinstance(source, Take | Slice):
            places = source.places[places] if isinstance(source, Take) else source.start + places
            source = source.source
        if not isinstance(source, Weights):
            return None
        start = self.parameters[source.parameter.name].start
        return start + places.reshape(step.filters, *step.windows.size, -1)


@dataclass(frozen=True, eq=False)
class NumberedDense(NumberedLayer):
    """A numbered dense layer, with each weight's index in the network's flat weight vector."""

    weights: Indexes  # units × sources
    biases: Indexes | None
    wired: Array  # units × sources: false where the mask leaves a connection out

    def columns(self, unit: int) -> Indexes:
        """Returns the columns of the weight matrix that the mask leaves connected to a unit."""
        return np.flatnonzero(self.wired[unit])


@dataclass(frozen=True)
class Weight:
    """One trainable number: a connection, a bias, a learned setting or a plugin's weight."""

    symbol: str  # as mathematics, such as w_{13}
    name: str  # in words, such as "a → hidden1[2]"
    place: int
    units: Sequence[int] = ()  # within its layer: those that use it, unless a plugin's steps do
    source: int | None = None  # the number of the unit that a connection leaves
    setting: str | None = None


class Numbering:
    """Numbers a network's units from the inputs up, and names its units and weights."""

    def __init__(
        self, encoding: Encoding, network: Network, planned: Sequence[PlannedLayer] = ()
    ) -> None:
        self.encoding, self.inputs = encoding, range(1, network.inputs + 1)
        starts = accumulate(network.sizes.values(), initial=self.inputs.stop)
        spans = zip(network.sizes.items(), starts, strict=False)
        units = {name: range(start, start + size) for (name, size), start in spans}
        self.count = units[network.output.name][-1]
        self.layers: list[NumberedLayer] = []
        for layer, stated in zip_longest(network.layers, planned):
            runs = [units[run] if isinstance(run, str) else np.add(run, 1) for run in layer.sources]
            parameters = network.parameters[layer.name]
            numbers = units[layer.name], np.concatenate(runs).astype(int), parameters
            if layer.plugin:
                self.layers.append(NumberedLayer(layer, *numbers))
                continue
            weights = parameters["weights"].places
            biases = parameters["biases"].places if not stated or stated.has_biases else None
            mask = stated.mask if stated and stated.mask is not None else True
            wired = np.broadcast_to(np.array(mask, bool), weights.shape)
            self.layers.append(NumberedDense(layer, *numbers, weights, biases, wired))
        self.dense = [layer for layer in self.layers if isinstance(layer, NumberedDense)]

    def name_unit(self, number: int) -> str:
        """Returns a unit's label: its input column, its class or target, or as `hidden1[2]`."""
        if number in self.inputs:
            # The lags or the categories of one column differ only at the end.
            return label(self.encoding.unit_names[number - 1], kept_end=LONGEST_LABEL // 2)
        layer = next(layer for layer in self.layers if number < layer.units.stop)
        name, index, count = layer.name, number - layer.units.start, len(layer.units)
        if layer is self.layers[-1]:
            target = next(target for target in self.encoding.targets if index in target.units)
            name, index, count = target.name, index - target.start, len(target.units)
            if count == len(target.classes):
                return label(target.classes[index])
        return f"{label(name)}[{index + 1}]" if count > 1 else label(name)

    def weights(self, layer: NumberedLayer, limit: int) -> Iterator[Weight]:
        """Yields a layer's weights, for up to `limit` units and `limit` sources of each."""
        if not isinstance(layer, NumberedDense):
            for parameter in layer.parameters.values():
                yield from map(
                    self.weight, reshape_to_matrix(parameter.places)[:limit, :limit].flat
                )
            return
        for unit in range(min(len(layer.units), limit)):
            places = layer.weights[unit, layer.columns(unit)[:limit]].tolist()
            places += [] if layer.biases is None else [layer.biases[unit]]
            yield from map(self.weight, [*places, *layer.learned(unit).values()])

    def weight(self, place: int) -> Weight:
        """Returns the symbol and description of the weight at an index of the flat weights."""
        parameters = ((x, name, array) for x in self.layers for name, array in x.parameters.items())
        layer, name, parameter = next(x for x in parameters if place < x[2].stop)
        place, index = int(place), int(place) - parameter.start
        setting, units = layer.settings.get(name, (None, range(len(layer.units))))
        if not isinstance(layer, NumberedDense):
            element = format_array_index(parameter.shape, index)
            words = f"{label(name)}{element} of {label(layer.name)}"
            sharing = units[index :: parameter.stop - parameter.start] if setting else ()
            return Weight(verbatim(setting or name) + element, words, place, sharing, None, setting)
        if name == "weights":
            unit, column = divmod(index, len(layer.sources))
            p, q = int(layer.sources[column]), layer.units[unit]
            words = f"{self.name_unit(p)} → {self.name_unit(q)}"
            return Weight(f"w_{{{p}{',' * (self.count > 9)}{q}}}", words, place, [unit], p)
        q = layer.units[units[index]]
        symbol = f"{verbatim(setting)}[{q}]" if setting else f"b_{{{q}}}"
        words = f"{label(setting or 'bias')} of {self.name_unit(q)}"
        return Weight(symbol, words, place, [units[index]], setting=setting)

    def list_outgoing_weights(self, number: int) -> Iterator[tuple[int, int]]:
        """Yields (index in the flat weights, destination unit) for each weight from a unit."""
        for layer in self.dense:
            for column in np.flatnonzero(layer.sources == number):
                for unit in np.flatnonzero(layer.wired[:, column]):
                    yield int(layer.weights[unit, column]), layer.units[unit]

    def edges(self, shown: Sequence[int]) -> Indexes:
        """Returns (source, destination, flat index) of each weight between the shown units.

        A bias has the source 0.
        """
        edges = []
        for layer in self.dense:
            is_shown = np.isin(layer.sources, shown)
            for unit in np.flatnonzero(np.isin(layer.units, shown)):
                end, columns = layer.units[unit], np.flatnonzero(is_shown & layer.wired[unit])
                edges += [(layer.sources[x], end, layer.weights[unit, x]) for x in columns]
                edges += [] if layer.biases is None else [(0, end, layer.biases[unit])]
        return np.array(edges, int).reshape(-1, 3)


def format_array_index(shape: tuple[int, ...], index: int) -> str:
    """Returns a flat index as the text of an array position from 1, such as "[2,1]"."""
    return f"[{','.join(str(at + 1) for at in np.unravel_index(index, shape))}]" if shape else ""


def reshape_to_matrix(array: Array) -> Array:
    """Reshapes an array of any shape to a matrix whose rows run along its last axis."""
    return array.reshape(math.prod(array.shape[:-1]), math.prod(array.shape[-1:]))
