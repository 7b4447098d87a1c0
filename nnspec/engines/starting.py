"""A network's first weights."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
from numpy.random import Generator

from nnspec.arrays import Floats, Indexes, batches
from nnspec.encoding import Encoded
from nnspec.engines.task import LayerInitialisers, Task
from nnspec.graph import computed
from nnspec.network.layers import Layer
from nnspec.protocols import LayerShape
from nnspec.tracing.formulas import bounds
from nnspec.tracing.layers import arrange_inputs, first_parameters


def first_weights(task: Task, randoms: list[Generator], inputs: Encoded, rows: Indexes) -> Floats:
    """Draws flat weights from each generator, as the rows of one array."""
    network = task.network
    flat = np.zeros((len(randoms), network.weight_count), task.dtype)
    parts = network.unpack(flat).values()
    for layer, start, arrays in zip(network.layers, task.starts, parts, strict=True):
        if start is None:
            continue
        learned = {
            name: value
            for number, head in enumerate(layer.heads)
            for name, value in zip(layer.learned(number), head.starts, strict=True)
        }
        for name, value in learned.items():
            arrays[name][:] = value
        if start.plugin:
            shape = arrange_inputs(start.plugin, network.source_shapes(layer.sources)).shape
            shapes = {name: x.shape[1:] for name, x in arrays.items() if name not in learned}
            for index, random in enumerate(randoms):
                drawn = first_parameters(start.plugin, shape, random, shapes)
                for name in shapes:
                    arrays[name][index] = drawn[name]
        if start.init:
            _, units, fan_in = arrays["weights"].shape
            source_range = cache(partial(_source_range, task, layer, fan_in, inputs, rows))
            function = partial(_apply_first_transfer, layer)
            _draw_matrix(start, LayerShape(units, fan_in, source_range, function), randoms, arrays)
            if task.signs is not None and start.weights is None:
                _give_signs(
                    arrays["weights"], network.parameters[layer.name]["weights"].view(task.signs)
                )
    return flat


def _draw_matrix(
    start: LayerInitialisers, shape: LayerShape, randoms: list[Generator], arrays: dict[str, Floats]
) -> None:
    assert start.init
    weights, biases = arrays["weights"], arrays["biases"]
    for index, random in enumerate(randoms):
        weights[index], biases[index] = start.init.draw(random, shape)
        if start.bias_init:
            biases[index] = start.bias_init.draw(random, shape)[1]
    if start.weights is not None:
        weights[:] = start.weights
    if start.biases is not None:
        biases[:] = start.biases
    if start.mask is not None:
        weights[:, start.mask == 0] = 0


def _give_signs(weights: Floats, signs: Floats) -> None:
    """Gives drawn weights the signs that they need, and shrinks them, since they cannot cancel."""
    counts = np.maximum(np.count_nonzero(signs, axis=1, keepdims=True), 1)
    weights[:] = np.where(signs, signs * np.abs(weights) / counts**0.25, weights)


def _apply_first_transfer(layer: Layer, net: Floats) -> Floats:
    if not layer.heads:
        return net
    nets = np.atleast_2d(net)
    head = replace(layer.heads[0], size=nets.shape[1])
    return computed(partial(head.transfer, layer.name), nets).reshape(np.shape(net))


def _source_range(
    task: Task, layer: Layer, fan_in: int, inputs: Encoded, rows: Indexes
) -> tuple[Floats, Floats]:
    """Returns the least and the greatest value that each of a unit's weights multiplies."""
    # Inputs range as the training rows do, and units as their function does, or over ±1.
    size = max(16, 2**21 // (inputs.numbers.shape[1] + len(inputs.codes)))
    ends = np.vstack([inputs[block].unit_extremes() for block in batches(rows, size)])
    low, high = np.empty((2, task.network.fan_in(layer)))
    functions = {x.name: x.heads[0].function for x in task.network.layers if x.heads}
    for source, columns in task.network.source_spans(layer):
        if isinstance(source, str):
            known = bounds(functions[source]) if source in functions else (-1, 1)
            low[columns], high[columns] = np.nan_to_num(known, neginf=-1, posinf=1)
        else:
            low[columns], high[columns] = ends.min(axis=0)[source], ends.max(axis=0)[source]
    if layer.plugin:  # a shared weight may meet any of the sources
        low, high = np.full(fan_in, low.min()), np.full(fan_in, high.max())
    low.flags.writeable = high.flags.writeable = False  # the restarts share them
    return low, high
