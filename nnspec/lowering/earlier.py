"""A model that was trained before, from which training goes on."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nnspec.arrays import FLOAT_TYPES, Floats
from nnspec.committee import Committee
from nnspec.dataset.seen import SeenRows
from nnspec.encoding import Encoding
from nnspec.network import Network
from nnspec.plan import Call, Data, Plan
from nnspec.table import Style


@dataclass(frozen=True, eq=False)
class EarlierModel:
    name: str  # as messages give it
    encoding: Encoding
    network: Network
    committee: Committee
    plugins: Mapping[tuple[str, int], Call]  # its untraced activations
    data: Data  # with its reader
    forecast: int | None
    plan: Plan | None  # that trained it, if that is on record; of a blend, the largest share's
    seen: SeenRows
    styles: Mapping[str, Style]  # of the columns that its made columns read


@dataclass(frozen=True, eq=False)
class Inherited:
    """What a task takes from an earlier model."""

    members: Floats  # restarts take them in turn
    network: Network | None  # where the spec states no layers

    def weights(self, plan: Plan, network: Network) -> Floats:
        """The members, less any connections and biases that the plan leaves out."""
        flat = self.members.astype(FLOAT_TYPES[plan.train.precision])
        for layer, own in zip(plan.layers, network.unpack(flat).values(), strict=True):
            if layer.mask is not None:
                own["weights"][:, np.equal(layer.mask, 0)] = 0
            if not layer.has_biases:
                own["biases"][:] = 0
        return flat
