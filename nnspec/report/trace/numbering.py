"""The textbook's names: units are numbered from the inputs upwards, and w_pq leads from p to q."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.engines import Task
from nnspec.graph import Parameter
from nnspec.network import AnyLayer, Layer
from nnspec.plan import Plan
from nnspec.report.parameters import indexed, learned_by, rows_and_columns
from nnspec.report.trace.document import verbatim


@dataclass(frozen=True, eq=False)
class Placed:
    """Any layer, with the numbers of its units and sources."""

    layer: AnyLayer
    units: range
    sources: Indexes
    parameters: Mapping[str, Parameter]

    @property
    def name(self) -> str:
        return self.layer.name


@dataclass(frozen=True, eq=False)
class Wired(Placed):
    """A dense layer, with the places of its weights."""

    layer: Layer
    weights: Indexes  # units × sources, into the flat weights
    biases: Indexes | None
    wired: Floats  # 0 where the mask leaves a connection out

    def columns(self, unit: int) -> Indexes:
        return np.flatnonzero(self.wired[unit])

    def learned(self, unit: int) -> dict[str, int]:
        """The place of each of a unit's learned settings."""
        return {
            setting: self.parameters[name].start + units.index(unit)
            for name, (setting, units) in learned_by(self.layer).items()
            if unit in units
        }


@dataclass(frozen=True)
class Weight:
    """A connection, a bias, a unit's learned setting, or an element of a plugin's parameter."""

    symbol: str
    place: int
    unit: int | None = None  # within a dense layer
    source: int | None = None  # the number of the unit that a connection leaves
    setting: str | None = None


class Numbering:
    def __init__(self, plan: Plan, task: Task) -> None:
        network = task.network
        starts = accumulate(network.sizes.values(), initial=network.inputs + 1)
        units = {
            name: range(start, start + size)
            for (name, size), start in zip(network.sizes.items(), starts, strict=False)
        }
        self.count = units[network.output.name][-1]
        self.layers: list[Placed] = []
        for layer, stated in zip(network.layers, plan.layers, strict=True):
            runs = [units[run] if isinstance(run, str) else np.add(run, 1) for run in layer.sources]
            own, sources = network.parameters[layer.name], np.concatenate(runs).astype(int)
            if not isinstance(layer, Layer):
                self.layers.append(Placed(layer, units[layer.name], sources, own))
                continue
            weights, biases = own["weights"].places, own["biases"].places
            mask = np.ones(weights.shape) if stated.mask is None else np.array(stated.mask)
            wiring = weights, biases if stated.has_biases else None, mask
            self.layers.append(Wired(layer, units[layer.name], sources, own, *wiring))
        self.dense = [layer for layer in self.layers if isinstance(layer, Wired)]

    def weights(self, layer: Placed, limit: int) -> Iterator[Weight]:
        """The first weights of the layer's first units, or of each parameter's first rows."""
        if not isinstance(layer, Wired):
            for parameter in layer.parameters.values():
                rows = parameter.places.reshape(rows_and_columns(parameter.shape))
                yield from map(self.weight, rows[:limit, :limit].ravel().tolist())
            return
        for unit in range(min(len(layer.units), limit)):
            places = layer.weights[unit, layer.columns(unit)[:limit]].tolist()
            places += [] if layer.biases is None else [int(layer.biases[unit])]
            yield from map(self.weight, [*places, *layer.learned(unit).values()])

    def weight(self, place: int) -> Weight:
        """The one at this place of the flat weights."""
        layer, name, parameter = next(
            (layer, name, parameter)
            for layer in self.layers
            for name, parameter in layer.parameters.items()
            if place < parameter.stop
        )
        index = place - parameter.start
        if not isinstance(layer, Wired):
            return Weight(indexed(verbatim(name), parameter.shape, index), place)
        if name == "weights":
            unit, column = divmod(index, len(layer.sources))
            p, comma = int(layer.sources[column]), "," if self.count > 9 else ""
            return Weight(f"w_{{{p}{comma}{layer.units[unit]}}}", place, unit, p)
        if name == "biases":
            return Weight(f"b_{{{layer.units[index]}}}", place, index)
        setting, units = learned_by(layer.layer)[name]
        unit = units[index]
        return Weight(f"{verbatim(setting)}[{layer.units[unit]}]", place, unit, setting=setting)

    def onward(self, number: int) -> Iterator[tuple[int, int]]:
        """Each weight that leaves a unit: its place, and the number of the unit that it feeds."""
        for layer in self.dense:
            for column in np.flatnonzero(layer.sources == number):
                for unit in np.flatnonzero(layer.wired[:, column]):
                    yield int(layer.weights[unit, column]), layer.units[unit]
