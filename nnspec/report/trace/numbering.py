"""The textbook's names: units are numbered from the inputs upwards, and w_pq leads from p to q."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.engines import Task
from nnspec.network import Layer
from nnspec.plan import Plan


@dataclass(frozen=True, eq=False)
class Placed:
    """A layer, with the numbers of its units and sources and the places of its weights."""

    layer: Layer
    units: range
    sources: Indexes
    weights: Indexes  # units × sources, into the flat weights
    biases: Indexes | None
    wired: Floats  # 0 where the mask leaves a connection out

    @property
    def name(self) -> str:
        return self.layer.name

    def columns(self, unit: int) -> Indexes:
        return np.flatnonzero(self.wired[unit])


@dataclass(frozen=True)
class Weight:
    symbol: str
    place: int
    unit: int  # within its layer
    source: int | None  # its unit's number; None for a bias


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
        places = network.unpack(np.arange(network.weight_count, dtype=float))
        for layer, stated in zip(network.dense, plan.layers, strict=True):
            weights, biases, *_ = places[layer.name].values()
            runs = [units[run] if isinstance(run, str) else np.add(run, 1) for run in layer.sources]
            self.layers.append(
                Placed(
                    layer,
                    units[layer.name],
                    np.concatenate(runs).astype(int),
                    weights.astype(int),
                    biases.astype(int) if stated.has_biases else None,
                    np.ones_like(weights) if stated.mask is None else np.array(stated.mask),
                )
            )

    def weights(self, layer: Placed, limit: int) -> Iterator[Weight]:
        """The first weights, and the bias, of the layer's first units."""
        comma = "," if self.count > 9 else ""
        for unit, q in enumerate(layer.units[:limit]):
            for column in layer.columns(unit)[:limit]:
                p = int(layer.sources[column])
                yield Weight(f"w_{{{p}{comma}{q}}}", int(layer.weights[unit, column]), unit, p)
            if layer.biases is not None:
                yield Weight(f"b_{{{q}}}", int(layer.biases[unit]), unit, None)

    def onward(self, number: int) -> Iterator[tuple[int, int]]:
        """Each weight that leaves a unit: its place, and the number of the unit that it feeds."""
        for layer in self.layers:
            for column in np.flatnonzero(layer.sources == number):
                for unit in np.flatnonzero(layer.wired[:, column]):
                    yield int(layer.weights[unit, column]), layer.units[unit]
