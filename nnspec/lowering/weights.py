"""How each weight starts, how fast it learns, and what draws it towards 0."""

import numpy as np

from nnspec.arrays import FLOAT_TYPES, Floats
from nnspec.engines.task import LayerInitialisers, Penalty
from nnspec.network.layers import Network
from nnspec.plan import Matrix, Plan, PlannedLayer
from nnspec.registry import Registry


def make_start(layer: PlannedLayer, registry: Registry) -> LayerInitialisers:
    """Returns the layer's plugin, its initialisers and its stated weights."""
    return LayerInitialisers(
        plugin=registry.create("layer", layer.plugin) if layer.plugin else None,
        init=registry.create("initialiser", layer.init) if layer.has_matrix else None,
        bias_init=registry.create("initialiser", layer.bias_init) if layer.bias_init else None,
        weights=_as_array(layer.weights),
        biases=_as_array(layer.biases) if layer.has_biases else np.zeros(1),
        mask=_as_array(layer.mask),
    )


def weight_paces(plan: Plan, network: Network, registry: Registry) -> Floats:
    """Returns each weight's multiple of the rate: 0 where it is masked, frozen or absent."""
    flat = np.empty(network.weight_count, FLOAT_TYPES[plan.train.precision])
    rule = registry.create("pace", plan.train.pace) if plan.train.pace else None
    unpacked = zip(plan.layers, network.layers, network.unpack(flat).values(), strict=True)
    for number, (layer, wired, arrays) in enumerate(unpacked):
        units, fan_in = arrays["weights"].shape if layer.has_matrix else (1, network.fan_in(wired))
        kept = np.ones((1, fan_in)) if layer.mask is None else np.array(layer.mask)
        by_unit = np.full(units, layer.pace, flat.dtype)
        if rule:
            connections = np.resize(np.maximum(kept.sum(axis=1), 1), units).astype(flat.dtype)
            by_unit *= rule(connections, len(plan.layers) - 1 - number)
        moving = by_unit * 0 if layer.frozen_weights else by_unit
        for part in arrays.values():
            part[...] = moving[0]
        for name in wired.moments[:2] if wired.moments else ():  # no gradient moves them
            arrays[name][:] = 0
        if not layer.has_matrix:
            continue
        arrays["weights"][:] = kept * moving[:, None]
        arrays["biases"][:] = by_unit if layer.bias_pace is None else layer.bias_pace
        if layer.frozen_biases or not layer.has_biases:
            arrays["biases"][:] = 0
        for head, (_, span) in enumerate(wired.spans()):
            for name in wired.learned(head):
                arrays[name][:] = np.resize(moving[span], arrays[name].shape)
    return flat


def absent_weights(plan: Plan, network: Network) -> int:
    """Counts the network's parameters that a mask or `biases none` fixes at 0."""
    return sum(count_absent_weights(layer, network) for layer in plan.layers)


def count_absent_weights(layer: PlannedLayer, network: Network) -> int:
    """Counts one layer's parameters that a mask or `biases none` fixes at 0."""
    masked = sum(row.count(0) for row in layer.mask or ())
    return masked + (0 if layer.has_biases else network.parameters[layer.name]["biases"].shape[0])


def parameter_penalties(plan: Plan, network: Network) -> dict[str, Penalty]:
    """Returns the decay and the L1 pull on each parameter, by its name.

    They act on matrices alone, but a plugin layer's own `l1` acts on all its parameters.
    """
    penalties, train = {}, plan.train
    for layer in plan.layers:
        for parameter in network.parameters[layer.name].values():
            is_matrix = len(parameter.shape) > 1
            is_pulled = is_matrix or (not layer.has_matrix and layer.l1 is not None)
            l1 = train.l1 if layer.l1 is None else layer.l1
            decay = train.decay if is_matrix else 0
            penalties[parameter.name] = Penalty(decay, l1 if is_pulled else 0)
    return penalties


def _as_array(values: Matrix | tuple[float, ...] | None) -> Floats | None:
    return None if values is None else np.array(values, np.float64)
