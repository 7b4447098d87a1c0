"""How each weight starts, and how fast it learns."""

import numpy as np

from nnspec.arrays import FLOAT_TYPES, Floats
from nnspec.engines.task import Start
from nnspec.network import Network
from nnspec.plan import Matrix, Plan, PlannedLayer
from nnspec.registry import Registry


def start_of(layer: PlannedLayer, registry: Registry) -> Start:
    return Start(
        init=registry.create("initialiser", layer.init),
        bias_init=registry.create("initialiser", layer.bias_init) if layer.bias_init else None,
        weights=_array(layer.weights),
        biases=_array(layer.biases) if layer.has_biases else np.zeros(1),
        mask=_array(layer.mask),
    )


def paces(plan: Plan, network: Network, registry: Registry) -> Floats:
    """Each weight's multiple of the rate, which is 0 where it is masked, frozen or absent."""
    flat = np.empty(network.weight_count, FLOAT_TYPES[plan.train.precision])
    rule = registry.create("pace", plan.train.pace) if plan.train.pace else None
    for number, (layer, (weights, biases)) in enumerate(
        zip(plan.layers, network.unpack(flat), strict=True)
    ):
        weights[:] = 1 if layer.mask is None else np.not_equal(layer.mask, 0)
        biases[:] = layer.pace
        if rule:
            biases *= rule(np.maximum(weights.sum(axis=1), 1), len(plan.layers) - 1 - number)
        weights *= 0 if layer.frozen_weights else biases[:, None]
        if layer.bias_pace is not None:
            biases[:] = layer.bias_pace
        if layer.frozen_biases or not layer.has_biases:
            biases[:] = 0
    return flat


def _array(values: Matrix | tuple[float, ...] | None) -> Floats | None:
    return None if values is None else np.array(values, np.float64)
