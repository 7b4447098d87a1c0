"""The outputs of a model's hidden layers, as columns to add to its rows."""

from collections.abc import Iterable

import numpy as np

from nnspec.diagnostics import error, nearest
from nnspec.engines.runner import Runner
from nnspec.graph.builder import join
from nnspec.model.parts import ModelParts
from nnspec.model.predicting.predictions import Answered, Prediction, refuse_windowed_model
from nnspec.network.layers import Network
from nnspec.wording import listing


class ActivationColumns:
    """Makes the columns `LAYER_1`, `LAYER_2`... for a chunk of rows, a set for each member.

    A feature map's are `LAYER_ROW_COLUMN_CHANNEL`.
    """

    def __init__(self, model: ModelParts, layers: Iterable[str] | None) -> None:
        """Prepares the outputs of these `layers`, or with None of all the hidden ones."""
        refuse_windowed_model(model.encoding, "one set of hidden outputs")
        self.model, network = model, model.network
        hidden = [layer.name for layer in network.layers[:-1]]
        names = hidden if layers is None else [_find_layer(network, hidden, str(x)) for x in layers]
        if not (names := list(dict.fromkeys(names))):
            cause = "no layer is named" if hidden else "the model has no hidden layer"
            raise error("unknown-layer", cause)
        activities = model.graph.layers
        self._runner = Runner({"units": join("units", [activities[x].output for x in names])})
        count = len(model.committee.members)  # a unit means something else in each member
        self._titles = [
            "_".join([f"{owner}{name}", *(str(index + 1) for index in place)])
            for owner in ([f"member{number}_" for number in range(count)] if count > 1 else [""])
            for name in names
            for place in np.ndindex(network.shape_of(name))
        ]
        self.width = len(self._titles)  # the columns that it adds

    def __call__(self, block: Answered) -> list[Prediction]:
        inputs = self.model.encoding.raw.read(block.fields, None)
        members = self.model.committee.members.astype(np.float64)
        units = np.concatenate([self._runner(inputs, None, member)["units"] for member in members])
        return block.titled(zip(self._titles, np.where(block.is_blank, np.nan, units), strict=True))


def _find_layer(network: Network, hidden: list[str], name: str) -> str:
    """Returns the layer of this name in any letter case, or raises an error."""
    if match := next((layer for layer in network.sizes if layer.lower() == name.lower()), None):
        return match
    advice = f"its hidden layers are {listing(hidden, most=20)}"
    if len(hidden) < 2:
        advice = f"its hidden layer is `{hidden[0]}`" if hidden else "it has no hidden layer"
    elif len(hidden) > 20 and (near := nearest(name, hidden)):
        advice = f"the nearest name is `{near}`"
    raise error("unknown-layer", f"the model has no layer `{name}`", help=advice)
